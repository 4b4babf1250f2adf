about: Modular addition, where the answer is known
grid:
  group: C113
  train_frac: 0.3
  epochs: 30000
  settle: 0.25
