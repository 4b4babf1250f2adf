"""Arrays that many callers share, and the run-time checks on what was computed."""

import numpy as np
from numpy.typing import ArrayLike

# Errors are near 1e-13 at order 2,048, and a wrong answer is off by 1/n or more.
TOLERANCE = 1e-9


def frozen(array: np.ndarray) -> np.ndarray:
    """The same array, read-only: a group is cached, so one caller's write would reach all."""
    array.setflags(write=False)
    return array


def require_close(
    actual: ArrayLike, expected: ArrayLike, law: str, tolerance: float = TOLERANCE
) -> None:
    """Raise ArithmeticError unless the two agree everywhere. A NaN agrees with nothing."""
    error = np.abs(np.subtract(actual, expected)).max()
    if not error <= tolerance:
        raise ArithmeticError(f"the check of {law} failed, with an error of {error:.3g}")
