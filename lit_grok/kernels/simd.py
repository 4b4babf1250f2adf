"""A vector of 16 floats for Numba, with arithmetic, loads and stores.

It becomes LLVM's own vector type, so the kernels need no C compiler and name no instruction set.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from lit_grok.kernels.jit import LANES

VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def emit_address(context: Any, builder: Any, kind: Any, array: Any, index: Sequence[Any]) -> Any:
    """A pointer to one element of a Numba array."""
    array = context.make_array(kind)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, kind, array, list(index))


def emit_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)


def emit_store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.bitcast(address, VECTOR.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def emit_fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    signature = ir.FunctionType(VECTOR, [VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [x, y, z])


def _indexed(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kinds, values = signature.args[1], cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, v, k, types.intp) for v, k in zip(values, kinds, strict=True)]
    row = emit_address(
        context, builder, signature.args[0], args[0], [*index[:-1], index[0].type(0)]
    )
    return builder.gep(row, index[-1:])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The 16 floats that start at `array[index]`, where `index` is a tuple. Rows are dense."""
    return _vector(array, index), lambda c, b, s, args: emit_load(b, _indexed(c, b, s, args))


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, args[2], _indexed(context, builder, signature, args))

    return types.none(array, index, _vector), emit


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    return _vector(types.float32), lambda c, builder, s, args: emit_splat(builder, args[0])


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """x·y + z."""
    return _vector(x, y, z), lambda c, builder, s, args: emit_fma(builder, *args)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def typer(typing: Any, x: Any, y: Any) -> Any:
        return _vector(x, y), lambda c, builder, s, args: emit(builder, *args)

    return intrinsic(typer)


def _as_operator(symbol: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    apply = _binary(emit)
    overload(symbol, inline="always")(
        lambda x, y: (lambda x, y: apply(x, y)) if x == y == _vector else None
    )


def _reduction(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def fold(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, lanes = args[0], LANES
        while (lanes := lanes // 2) > 0:
            half = ir.VectorType(ir.IntType(32), lanes)
            halves = [half(list(range(start, start + lanes))) for start in (0, lanes)]
            x = emit(builder, *(builder.shuffle_vector(x, x, part) for part in halves))
        return builder.extract_element(x, ir.IntType(32)(0))

    return intrinsic(lambda typing, x: (types.float32(x), fold))


def _emit_maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _emit_gate(builder: Any, x: Any, gate: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", gate, VECTOR(None)), x, VECTOR(None))


_as_operator(operator.add, ir.IRBuilder.fadd)
_as_operator(operator.iadd, ir.IRBuilder.fadd)
_as_operator(operator.sub, ir.IRBuilder.fsub)
_as_operator(operator.mul, ir.IRBuilder.fmul)
_as_operator(operator.truediv, ir.IRBuilder.fdiv)
maximum = _binary(_emit_maximum)  # keeps a NaN in its second argument
where_positive = _binary(_emit_gate)  # x where gate > 0, and 0 elsewhere
lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_emit_maximum)


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """eˣ for x ≤ 0, to about one unit in the last place; 0 below −87, where float32 runs out."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: float) -> Any:
            return VECTOR([value] * LANES)

        # eˣ = 2ᵏ eʳ, with k the integer nearest x / ln 2. Adding 1.5·2²³ rounds, and leaves k in
        # the low bits; the further 127 is the exponent's bias.
        magic = constant(1.5 * 2**23 + 127)
        shifted = emit_fma(builder, args[0], constant(1.4426950408889634), magic)
        k = builder.fsub(shifted, magic)
        r = emit_fma(builder, k, constant(-0.693359375), args[0])  # ln 2, in two parts
        r = emit_fma(builder, k, constant(2.1219444005469057e-4), r)
        series = constant(1 / 5040)
        for factorial in (720, 120, 24, 6, 2, 1, 1):
            series = emit_fma(builder, series, r, constant(1 / factorial))
        power = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * LANES))
        value = builder.fmul(series, builder.bitcast(power, VECTOR))
        tiny = builder.fcmp_ordered("<", args[0], constant(-87.0))
        return builder.select(tiny, VECTOR(None), value)

    return _vector(x), emit
