"""The one shape of every statistic: a number, its n, its interval, and why any is missing."""

import math
from dataclasses import dataclass, fields

LEVEL = 0.95
# With fewer, the large-sample tests mislead: three seeds against three can give a log-rank p of
# 0.025, where no ordering of six runs is rarer than 1 in 10.
MIN_SEEDS = 5


@dataclass(frozen=True)
class Estimate:
    """`n` counts seeds. A number that is undefined or infinite is None, never NaN.

    Where only one of `low` and `high` is None, the interval is open on that side.
    """

    n: int
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    note: str = ""

    def __post_init__(self) -> None:
        for field in fields(self):
            number = getattr(self, field.name)
            if field.name not in ("n", "note") and number is not None:
                finite = float(number) if math.isfinite(number) else None
                object.__setattr__(self, field.name, finite)


def too_few(n: int) -> str:
    return f"{n or 'no'} seed{'s' * (n > 1)}: too few for a test, which needs {MIN_SEEDS}"
