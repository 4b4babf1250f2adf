about: The least data on which a group groks, for every second non-abelian group of order 48
grid:
  seed: 0..2
  group:
    - SmallGroup(48,1)
    - SmallGroup(48,4)
    - SmallGroup(48,6)
    - SmallGroup(48,8)
    - SmallGroup(48,10)
    - SmallGroup(48,12)
    - SmallGroup(48,14)
    - SmallGroup(48,16)
    - SmallGroup(48,18)
    - SmallGroup(48,21)
    - SmallGroup(48,24)
    - SmallGroup(48,26)
    - SmallGroup(48,28)
    - SmallGroup(48,30)
    - SmallGroup(48,32)
    - SmallGroup(48,34)
    - SmallGroup(48,36)
    - SmallGroup(48,38)
    - SmallGroup(48,40)
    - SmallGroup(48,42)
    - SmallGroup(48,45)
    - SmallGroup(48,47)
    - SmallGroup(48,49)
    - SmallGroup(48,51)
  model: mlp
  lr: 1e-2
  epochs: 1500
  snapshots: events
threshold: {key: train_frac, between: [0.3, 0.9], to_within: 0.04}
