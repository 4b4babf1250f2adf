about: The order-104 twins at two weight decays
grid:
  seed: 0..37  # first, so that a sweep that is stopped early holds matched seeds
  weight_decay: [1.0, 0.5]
  group: [D52, Dic26]
  epochs: 80000
  settle: 0.25
