"""The grok epochs of one group, where a run that has not grokked is censored, not missing."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy import special, stats

from analysis.stats.estimate import LEVEL, MIN_SEEDS, Estimate, finite


@dataclass(frozen=True)
class Observation:
    """A run that grokked at `epoch`, or else is known only not to have grokked by then.

    `horizon` is the epoch to which it is meant to be followed.
    """

    epoch: int
    grokked: bool
    horizon: int


@dataclass(frozen=True)
class Step:
    """`share` is of the runs that have grokked by `epoch`. `at_risk` were followed that far."""

    epoch: int
    at_risk: int
    grokked: int
    censored: int
    share: float
    low: float | None
    high: float | None


def arrays(runs: Sequence[Observation]) -> tuple[Float[np.ndarray, "run"], Bool[np.ndarray, "run"]]:
    """The runs' epochs, and whether each grokked there."""
    return np.array([r.epoch for r in runs], float), np.array([r.grokked for r in runs], bool)


def kaplan_meier(runs: Sequence[Observation]) -> list[Step]:
    """The share that has grokked by each epoch seen, with an interval from MIN_SEEDS on.

    The interval is Clopper and Pearson's. A run that was censored earlier counts as not grokked
    for its lower end, and as grokked for its upper. Greenwood's covers only 91% at 6 seeds.
    """
    n, counts = len(runs), Counter((run.epoch, run.grokked) for run in runs)
    steps, at_risk, waiting, so_far = [], n, 1.0, 0
    for epoch in sorted({run.epoch for run in runs}):
        done, censored = counts[epoch, True], counts[epoch, False]
        waiting, so_far = waiting * (1 - done / at_risk), so_far + done
        low = high = None
        if n >= MIN_SEEDS:
            low, high = _least_share(so_far, n), 1 - _least_share(at_risk - done, n)
        steps.append(Step(epoch, at_risk, done, censored, 1 - waiting, low, high))
        at_risk -= done + censored
    return steps


def _least_share(count: int, n: int) -> float:
    return float(special.betaincinv(count, n - count + 1, (1 - LEVEL) / 2)) if count else 0.0


def median_of(values: Sequence[float]) -> float | None:
    """The median of values that are infinite for "never". It needs more than half to be finite."""
    return finite(statistics.median(values)) if values else None


def median(runs: Sequence[Observation]) -> Estimate:
    """Where the Kaplan-Meier curve passes ½, provided that more than half of the runs grokked.

    With no censoring it is the ordinary median. The interval is the exact one from order
    statistics. Its lower end takes each censored run to grok at once and its upper end never, so
    it holds whatever the reason for the censoring.
    """
    if (n := len(runs)) == 0:
        return Estimate(0, note="no run has been evaluated")
    steps, value, notes = kaplan_meier(runs), None, []
    if 2 * sum(run.grokked for run in runs) > n:
        halves = (0.5 - 1e-9, 0.5 + 1e-9)
        value = sum(next(s.epoch for s in steps if s.share > half) for half in halves) / 2
    else:
        notes.append(f"not reached by epoch {steps[-1].epoch:,}")
    latest = [run.epoch if run.grokked else math.inf for run in runs]
    if n <= MIN_SEEDS:  # the range of 5 values holds the median only 15 times in 16
        note = "; ".join([*notes, "an interval needs 6 seeds"])
        return Estimate(n, value, note=note, values=[*map(finite, latest)])
    outside = int(stats.binom.ppf((1 - LEVEL) / 2, n, 0.5))
    low = sorted(run.epoch for run in runs)[outside - 1]
    return Estimate(n, value, low, sorted(latest)[-outside], note="; ".join(notes))


def supported_until(runs: Sequence[Observation]) -> float:
    """The last epoch at which the Kaplan-Meier curve is known. Once it reaches 1, it stays."""
    last = max(runs, key=lambda run: (run.epoch, not run.grokked))
    return math.inf if last.grokked else last.epoch


def restricted_mean(
    runs: Sequence[Observation], counts: Float[np.ndarray, "... run"], horizon: float
) -> Float[np.ndarray, "..."]:
    """The mean of min(grok epoch, horizon) in samples that hold each run `counts` times.

    It is the area under the Kaplan-Meier share that has yet to grok.
    """
    epochs, grokked = arrays(runs)
    order = np.lexsort((~grokked, epochs))  # a run censored at an epoch was at risk there
    counts, edges = counts[..., order], np.minimum(epochs[order], horizon)
    at_risk = counts @ np.tri(len(runs))
    waiting = np.cumprod(1 - counts * grokked[order] / np.maximum(at_risk, 1), axis=-1)
    return edges[0] + waiting @ np.diff(edges, append=horizon)
