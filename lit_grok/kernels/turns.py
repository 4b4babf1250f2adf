"""How threads share the tiles of one step, and still add their gradients in the tiles' order.

Each claims the next tile, and works on it alone but for the sums over tiles. At each of those it
waits its turn. So any number of threads gives the bits that one does.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lit_grok.kernels.jit import Array, kernel
from lit_grok.kernels.simd import emit_address

_SUMS = 3  # the most that a kernel has
_APART = 16  # counters never share a cache line
_SPINS = 2000  # looks at a counter before the core is offered to another thread
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def new_turns() -> Array:
    """The count of claimed tiles, and then for each sum the tile whose turn it is."""
    return np.zeros((1 + _SUMS) * _APART, np.int64)


def _counter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return emit_address(context, builder, signature.args[0], args[0], [args[1]])


@intrinsic
def _increment(typing: Any, turns: Any, index: Any) -> Any:
    """Add 1 to a counter, atomically, and return its value before."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        one = ir.IntType(64)(1)
        return builder.atomic_rmw("add", _counter(context, builder, *call), one, "acq_rel")

    return types.int64(turns, types.intp), emit


@intrinsic
def _read(typing: Any, turns: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, *call), "acquire", 8)

    return types.int64(turns, types.intp), emit


@intrinsic
def _offer_core(typing: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> None:
        signature = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, signature, _YIELD), [])

    return types.none(), emit


@kernel
def claim_tile(turns: Array) -> int:
    return _increment(turns, 0)


@kernel
def await_turn(turns: Array, which: int, tile: int) -> None:
    looks = 0
    while _read(turns, (1 + which) * _APART) != tile:
        looks += 1
        if looks > _SPINS:
            _offer_core()


@kernel
def end_turn(turns: Array, which: int) -> None:
    _increment(turns, (1 + which) * _APART)
