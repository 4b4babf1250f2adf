about: S5 on the two-embedding MLP of Stander et al.
grid:
  group: S5
  seed: 0..3
  model: mlp2
  d_model: 256
  d_mlp: 128
  epochs: 250000
