about: A test of the census's prediction, on groups that played no part in making it
# The prediction, committed before any of these runs:
# 1. At order 96, mean_real_dim and faithful_real_dim each have a rank correlation of 0.7 or more
#    with the grok epoch, and both beat the largest irrep. The quaternionic share has under 0.4.
# 2. Of its twins that differ in mean_real_dim, the larger is slower in 80% or more of the pairs
#    that are not tied.
# 3. At order 81, which has no quaternionic irrep, the groups with the larger of its two
#    mean_real_dim have the later median, and the correlation is 0.7 or more.
# 4. Though its table is larger, its median group is slower than that of order 64.
grid:
  model: mlp
  lr: 1e-2
  epochs: 3000
  snapshots: events
arms:
  order81: {seed: 0..2, group: "SmallGroups(81, abelian=false)", train_frac: 0.7}
  order96:  # the non-abelian groups whose ids 3 does not divide; a pilot had seen the others
    train_frac: 0.6
    group: [
      SmallGroup(96,1), SmallGroup(96,4), SmallGroup(96,5), SmallGroup(96,7), SmallGroup(96,8),
      SmallGroup(96,10), SmallGroup(96,11), SmallGroup(96,13), SmallGroup(96,14),
      SmallGroup(96,16), SmallGroup(96,17), SmallGroup(96,19), SmallGroup(96,20),
      SmallGroup(96,22), SmallGroup(96,23), SmallGroup(96,25), SmallGroup(96,26),
      SmallGroup(96,28), SmallGroup(96,29), SmallGroup(96,31), SmallGroup(96,32),
      SmallGroup(96,34), SmallGroup(96,35), SmallGroup(96,37), SmallGroup(96,38),
      SmallGroup(96,40), SmallGroup(96,41), SmallGroup(96,43), SmallGroup(96,44),
      SmallGroup(96,47), SmallGroup(96,49), SmallGroup(96,50), SmallGroup(96,52),
      SmallGroup(96,53), SmallGroup(96,55), SmallGroup(96,56), SmallGroup(96,58),
      SmallGroup(96,61), SmallGroup(96,62), SmallGroup(96,64), SmallGroup(96,65),
      SmallGroup(96,67), SmallGroup(96,68), SmallGroup(96,70), SmallGroup(96,71),
      SmallGroup(96,73), SmallGroup(96,74), SmallGroup(96,76), SmallGroup(96,77),
      SmallGroup(96,79), SmallGroup(96,80), SmallGroup(96,82), SmallGroup(96,83),
      SmallGroup(96,85), SmallGroup(96,86), SmallGroup(96,88), SmallGroup(96,89),
      SmallGroup(96,91), SmallGroup(96,92), SmallGroup(96,94), SmallGroup(96,95),
      SmallGroup(96,97), SmallGroup(96,98), SmallGroup(96,100), SmallGroup(96,101),
      SmallGroup(96,103), SmallGroup(96,104), SmallGroup(96,106), SmallGroup(96,107),
      SmallGroup(96,109), SmallGroup(96,110), SmallGroup(96,112), SmallGroup(96,113),
      SmallGroup(96,115), SmallGroup(96,116), SmallGroup(96,118), SmallGroup(96,119),
      SmallGroup(96,121), SmallGroup(96,122), SmallGroup(96,124), SmallGroup(96,125),
      SmallGroup(96,127), SmallGroup(96,128), SmallGroup(96,130), SmallGroup(96,131),
      SmallGroup(96,133), SmallGroup(96,134), SmallGroup(96,136), SmallGroup(96,137),
      SmallGroup(96,139), SmallGroup(96,140), SmallGroup(96,142), SmallGroup(96,143),
      SmallGroup(96,145), SmallGroup(96,146), SmallGroup(96,148), SmallGroup(96,149),
      SmallGroup(96,151), SmallGroup(96,152), SmallGroup(96,154), SmallGroup(96,155),
      SmallGroup(96,157), SmallGroup(96,158), SmallGroup(96,160), SmallGroup(96,163),
      SmallGroup(96,164), SmallGroup(96,166), SmallGroup(96,167), SmallGroup(96,169),
      SmallGroup(96,170), SmallGroup(96,172), SmallGroup(96,173), SmallGroup(96,175),
      SmallGroup(96,178), SmallGroup(96,179), SmallGroup(96,181), SmallGroup(96,182),
      SmallGroup(96,184), SmallGroup(96,185), SmallGroup(96,187), SmallGroup(96,188),
      SmallGroup(96,190), SmallGroup(96,191), SmallGroup(96,193), SmallGroup(96,194),
      SmallGroup(96,196), SmallGroup(96,197), SmallGroup(96,199), SmallGroup(96,200),
      SmallGroup(96,202), SmallGroup(96,203), SmallGroup(96,205), SmallGroup(96,206),
      SmallGroup(96,208), SmallGroup(96,209), SmallGroup(96,211), SmallGroup(96,212),
      SmallGroup(96,214), SmallGroup(96,215), SmallGroup(96,217), SmallGroup(96,218),
      SmallGroup(96,221), SmallGroup(96,223), SmallGroup(96,224), SmallGroup(96,226),
      SmallGroup(96,227), SmallGroup(96,229), SmallGroup(96,230)
    ]
