"""The one shape of every statistic: a number, its n, its interval, and why any is missing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

LEVEL = 0.95
ALPHA = 0.05
# With fewer there is no interval and no test: an interval would rest on a shape that we cannot
# check, and at three seeds against three no ordering of the runs is rarer than 1 in 10.
MIN_SEEDS = 5
TOO_FEW = f"an interval or a test needs {MIN_SEEDS} seeds"
SEED = 0  # of every resampling


@dataclass(slots=True)
class Estimate:
    """A statistic of `n` seeds. A number that is undefined or infinite is None, never NaN.

    Where only one of `low` and `high` is None, the interval is open on that side. Below MIN_SEEDS,
    a mean or a median has the seeds' own `values` in place of an interval. `multiple.correct`
    fills in `p_corrected`, and the number of `tests` that it allows for.
    """

    n: int
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    note: str = ""
    values: Sequence[float | None] = ()
    p_corrected: float | None = None
    tests: int | None = None

    def __post_init__(self) -> None:
        self.value, self.low, self.high, self.p = map(
            finite, (self.value, self.low, self.high, self.p)
        )

    @property
    def is_clear(self) -> bool:
        """Whether the test rejects chance, allowing for the other tests of its family."""
        return self.p_corrected is not None and self.p_corrected < ALPHA


def finite(number: float | None) -> float | None:
    """The number as a plain float, or None if it is infinite or NaN."""
    return float(number) if number is not None and math.isfinite(number) else None
