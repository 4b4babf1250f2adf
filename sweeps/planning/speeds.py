"""Three speeds of one core of this machine, measured in a twentieth of a second."""

import timeit
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info, threadpool_limits


class Speeds(NamedTuple):
    """The seconds that this machine takes for one operation of each kind."""

    multiply_add: float  # in a matrix product
    value: float  # a float that is read from memory, and written back
    call: float  # from Python into an array library


@cache
def speeds() -> Speeds:
    square, long, short = (np.ones(shape, np.float32) for shape in ((256, 256), 2**23, 4))
    with threadpool_limits(1):
        return Speeds(
            _least(lambda: square @ square, 5) / 256**3 / (2 if _blas_is_narrow() else 1),
            _least(lambda: np.negative(long, out=long), 1) / len(long),
            _least(lambda: short.sum() + short, 500),
        )


def _blas_is_narrow() -> bool:
    """Whether OpenBLAS takes this processor for one with half our kernels' width."""
    cores = {library.get("architecture") for library in threadpool_info()}
    return bool(cores & {"Haswell", "Zen"}) and get_host_cpu_features().get("avx512f", False)


def _least(work: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(work, number=number, repeat=5)) / number
