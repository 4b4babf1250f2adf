about: Can groups with 5-dimensional irreps be learned?
grid:
  seed: 0..2
  group: [Heis5, C25:C5@6]
  settle: 0.25
arms:
  half:
    model: mlp2
    activation: square
    d_model: 128
    d_mlp: 512
    train_frac: 0.5
    lr: 3e-2
    weight_decay: 3
    schedule: cosine(epochs=1500)
    epochs: 1500
  reach: {model: mlp, d_model: 128, d_mlp: 512, train_frac: 0.8, lr: 1e-2, epochs: 10000}
  transformer: {d_model: 128, d_mlp: 512, train_frac: 0.9, lr: 1e-2, epochs: 30000}
  # The settings at which Heis5 did not grok in Stefanou's study
  probes: {group: Heis5, seed: 0, weight_decay: [1, 2], train_frac: [0.5, 0.7], epochs: 80000}
