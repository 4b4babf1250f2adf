"""The matrix product of the CPU step.

A BLAS packs its operands at every call, and MKL runs at a third of the peak on AMD's AVX-512. Our
operands are already small and padded, so one block of registers, looped over, does better.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lit_grok.kernels.jit import FEATURES, LANES, Array, kernel, zeros
from lit_grok.kernels.simd import (
    VECTOR,
    emit_address,
    emit_fma,
    emit_load,
    emit_splat,
    emit_store,
)

# A block of sums, ROWS by VECTORS, fills three quarters of the registers: 12 of AVX2's 16, and 24
# of AVX-512's or NEON's 32. DEPTH rows of the right operand stay in the first-level cache.
ROWS = 6
VECTORS, DEPTH = (4, 128) if "+avx512f" in FEATURES else (1, 256)


@intrinsic
def _block(typing: Any, c: Any, a: Any, b: Any, i: Any, j: Any, k: Any, end: Any, add: Any) -> Any:
    """c[i:i+ROWS, j:j+16·VECTORS] (+)= a[i:i+ROWS, k:end] @ b[k:end, j:j+16·VECTORS], cut to c."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i, j, k, end, add = args[3:]
        number = i.type

        def address(operand: int, *index: Any) -> Any:
            return emit_address(context, builder, signature.args[operand], args[operand], index)

        def at_most(x: Any, limit: Any) -> Any:
            return builder.select(builder.icmp_signed("<", x, limit), x, limit)

        shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
        height, width = cgutils.unpack_tuple(builder, shape)
        # Past the last row, that row is computed again, which stores the same values twice.
        last = builder.sub(height, number(1))
        rows = [at_most(builder.add(i, number(r)), last) for r in range(ROWS)]
        left = at_most(builder.sdiv(builder.sub(width, j), number(LANES)), number(VECTORS))

        for vectors in range(1, VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", left, number(vectors))):
                columns = [builder.add(j, number(v * LANES)) for v in range(vectors)]
                cells = [address(0, row, column) for row in rows for column in columns]
                sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in cells]
                with builder.if_then(add):
                    for cell, total in zip(cells, sums, strict=True):
                        builder.store(emit_load(builder, cell), total)
                with cgutils.for_range(builder, end, start=k) as loop:
                    first = address(2, loop.index, j)
                    starts = [builder.gep(first, [number(v * LANES)]) for v in range(vectors)]
                    panel = [emit_load(builder, start) for start in starts]
                    for r, row in enumerate(rows):
                        factor = emit_splat(builder, builder.load(address(1, row, loop.index)))
                        for y, total in zip(panel, sums[r * vectors :], strict=False):
                            builder.store(emit_fma(builder, factor, y, builder.load(total)), total)
                for cell, total in zip(cells, sums, strict=True):
                    emit_store(builder, builder.load(total), cell)

    return types.none(c, a, b, *[types.intp] * 4, types.boolean), emit


@kernel
def matmul(c: Array, a: Array, b: Array, add: bool) -> None:
    """c = a @ b, or c += a @ b. `c` and `b` are laid out by `zeros`; `a` may have any strides."""
    depth = a.shape[1]
    for k in range(0, depth, DEPTH):
        for i in range(0, c.shape[0], ROWS):
            for j in range(0, c.shape[1], VECTORS * LANES):
                _block(c, a, b, i, j, k, min(k + DEPTH, depth), add or k > 0)


# One signature for every layout, compiled once.
matmul.compile(types.none(*[types.float32[:, :]] * 3, types.boolean))
matmul.disable_compile()


class Products:
    """`a @ b` for any float32 matrices, in buffers that are allocated once for each name.

    Threads may work at once under different names.
    """

    def __init__(self) -> None:
        self._results: dict[str, Array] = {}
        self._operands: dict[str, Array] = {}

    def __call__(self, name: str, a: Array, b: Array, out: Array | None = None) -> Array:
        """The result is valid until `name` is used again. `out` must come from `zeros`."""
        width = b.shape[1]
        if out is None:
            if name not in self._results:
                self._results[name] = zeros(len(a), width)
            out = self._results[name]
        if width % LANES or b.strides[1] != b.itemsize:
            if name not in self._operands:
                self._operands[name] = zeros(*b.shape)
            self._operands[name][:, :width] = b
            b = self._operands[name]
        matmul(out, a, b, False)
        return out[:, :width]
