"""An MLP's neurons from its two tables. Instruments use it too, so it imports no Lightning."""

from lit_grok.kernels.jit import LANES, Array, kernel
from lit_grok.kernels.simd import load, maximum, splat, store


@kernel
def activate(hidden: Array, lefts: Array, rights: Array, a: Array, b: Array, square: bool) -> None:
    """Row p of `hidden` becomes the neurons at the pair (a[p], b[p])."""
    for p in range(len(a)):
        left, right, row = lefts[a[p]], rights[b[p]], hidden[p]
        for j in range(0, len(row), LANES):
            pre = load(left, (j,)) + load(right, (j,))
            store(row, (j,), pre * pre if square else maximum(splat(0), pre))
