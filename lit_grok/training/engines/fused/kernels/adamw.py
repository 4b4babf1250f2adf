"""AdamW's step in one pass over memory."""

# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def adamw(W, MEAN, SQUARE, G, RATES, DECAYED, size, B: tl.constexpr):
    """RATES[run] has the six fields of `Rates`, in their order."""
    run, i = tl.program_id(1).to(tl.int64), tl.program_id(0) * B + tl.arange(0, B)
    at, ok, r = run * size + i, i < size, RATES + run * 6
    g, mean, square = tl.load(G + at, ok), tl.load(MEAN + at, ok), tl.load(SQUARE + at, ok)
    mean += tl.load(r + 1) * (g - mean)
    square += tl.load(r + 2) * (g * g - square)
    w = tl.load(W + at, ok) * (1 - tl.load(r) * tl.load(DECAYED + i, ok))
    w -= tl.load(r + 3) * mean / (tl.sqrt(square) / tl.load(r + 4) + tl.load(r + 5))
    tl.store(W + at, w, ok)
    tl.store(MEAN + at, mean, ok)
    tl.store(SQUARE + at, square, ok)
