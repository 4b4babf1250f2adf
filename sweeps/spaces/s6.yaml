about: S6 on the two-embedding MLP of Stander et al.; for a GPU
grid:
  group: S6
  model: mlp2
  d_model: 512
  d_mlp: 256
