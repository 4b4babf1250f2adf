"""How the kernels are compiled, and the memory layout that they all assume."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

# Floats in one vector, and in one cache line. LLVM splits a vector over narrower registers, so
# every processor does the same sums in the same order.
LANES = 16

Array = np.ndarray[Any, Any]

FEATURES = numba.config.CPU_FEATURES or get_host_cpu_features()

# Part of each kernel's file name. Numba's cache notices edits to a function's own file, but not to
# the kernels that it calls. And its index takes no lock, so where unlike nodes write to one index
# at once, one's entry can name the other's code.
_STAMP = hashlib.sha256(
    f"{numba.config.CPU_NAME or get_host_cpu_name()} {FEATURES}".encode()
    + b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile at first use, and keep the machine code beside the package or in the home folder."""
    function.__qualname__ += f"_{_STAMP}"
    compiled = numba.njit(error_model="numpy", nogil=True, _nrt=False)(function)
    with suppress(RuntimeError):  # neither can be written, so each process compiles its own
        compiled.enable_caching()
    return compiled


def pad(width: int) -> int:
    """`width`, rounded up to whole vectors."""
    return -(-width // LANES) * LANES


def zeros(*shape: int) -> Array:
    """float32 zeros whose rows are padded to whole vectors and start on a cache line.

    Rows lie an odd number of lines apart: at a power of two, a column falls into a few cache sets.
    They never touch, so that Numba sees one layout at every width, and compiles once.
    """
    *rows, width = shape
    stride = (pad(width) // LANES + 1 | 1) * LANES
    size = int(np.prod(rows)) * stride
    memory = np.zeros(size + LANES, dtype=np.float32)
    start = -memory.ctypes.data // 4 % LANES
    return memory[start : start + size].reshape(*rows, stride)[..., : pad(width)]
