"""Matrix products to 16 bits, from three products of 8 bits each on the tensor cores.

An operand is stored as two bfloat16 planes, hi and lo, whose sum is its float32 value to 16 bits.
The interpreter cannot multiply bfloat16, so its planes are float32, rounded to the same 8 bits.
"""

# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def split(x, like):
    if like.dtype.element_ty == tl.bfloat16:
        hi = x.to(tl.bfloat16)
        lo = (x - hi.to(tl.float32)).to(tl.bfloat16)
    else:  # Veltkamp's splitting, by 2¹⁶ + 1
        hi = x * 65537.0 - (x * 65537.0 - x)
        lo = x - hi
        lo = lo * 65537.0 - (lo * 65537.0 - lo)
    return hi, lo


@triton.jit
def load2(at, plane):
    return tl.load(at), tl.load(at + plane)


@triton.jit
def store2(at, plane, x, mask):
    hi, lo = split(x, at)
    tl.store(at, hi, mask)
    tl.store(at + plane, lo, mask)


@triton.jit
def product(ah, al, bh, bl, acc):
    """acc + a @ b, without lo @ lo."""
    acc = tl.dot(al, bh, acc)
    acc = tl.dot(ah, bl, acc)
    return tl.dot(ah, bh, acc)


@triton.jit
def to_planes(X, OUT, size, B: tl.constexpr):
    run, i = tl.program_id(1).to(tl.int64), tl.program_id(0) * B + tl.arange(0, B)
    store2(OUT + run * 2 * size + i, size, tl.load(X + run * size + i, i < size), i < size)
