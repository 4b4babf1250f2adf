about: The order-104 twins on the MLP
grid:
  seed: 0..5
  group: [D52, Dic26]
  model: mlp
  weight_decay: 1.0
