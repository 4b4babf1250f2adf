"""The Triton kernels. Arrays and compile-time sizes have capitals, and only those sizes a type.

Every array has a leading run axis, and is padded so that loads need no mask. No kernel uses an
atomic or reads another run, so they treat a run alike in any pack. PAIRS[run] has three rows of
length P: a, b, and the label, which is −1 on padding. SCALE[run] is 1 / its training pairs.
"""
