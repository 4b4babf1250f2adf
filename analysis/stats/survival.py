"""The grok epochs of one group, where a run that has not grokked is censored, not missing."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from analysis.stats.estimate import LEVEL, Estimate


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
    return np.array([r.epoch for r in runs], float), np.array([r.grokked for r in runs], bool)


def censored_data(runs: Sequence[Observation]) -> Any:
    epochs, grokked = arrays(runs)
    return stats.CensoredData.right_censored(epochs, ~grokked)


def kaplan_meier(runs: Sequence[Observation]) -> list[Step]:
    """One step an epoch seen, with Greenwood's log-log interval where the share is in (0, 1)."""
    if not runs:
        return []
    epochs, grokked = arrays(runs)
    curve = stats.ecdf(censored_data(runs)).sf
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The confidence interval is undefined")
        band = curve.confidence_interval(LEVEL, method="log-log")
    steps = []
    for i, epoch in enumerate(curve.quantiles):
        here, waiting = epochs == epoch, float(curve.probabilities[i])
        ends = [float(1 - side.probabilities[i]) for side in (band.high, band.low)]
        low, high = ends if 0 < waiting < 1 else (None, None)
        at_risk, done = int((epochs >= epoch).sum()), int((here & grokked).sum())
        censored = int(here.sum()) - done
        steps.append(Step(int(epoch), at_risk, done, censored, 1 - waiting, low, high))
    return steps


def median(runs: Sequence[Observation]) -> Estimate:
    """Where the Kaplan-Meier curve passes ½. With no censoring it is the ordinary median.

    The interval is the exact one from order statistics. Its lower end takes each censored run to
    grok at once and its upper end never, so it holds whatever the reason for the censoring.
    """
    n, steps = len(runs), kaplan_meier(runs)
    if n == 0:
        return Estimate(0, note="no run has been evaluated")
    reached = [step.epoch for step in steps if step.share > 0.5 - 1e-9]
    passed = [step.epoch for step in steps if step.share > 0.5 + 1e-9]
    value = (reached[0] + (passed or reached)[0]) / 2 if reached else None

    epochs, grokked = arrays(runs)
    low = stats.quantile_test(epochs).confidence_interval(LEVEL).low
    high = stats.quantile_test(np.where(grokked, epochs, np.inf)).confidence_interval(LEVEL).high
    notes = [f"not reached by epoch {steps[-1].epoch:,}"] * (value is None)
    notes += ["an interval needs 6 seeds"] * math.isnan(low)
    return Estimate(n, value, low, high, note="; ".join(notes))


def supported_until(runs: Sequence[Observation]) -> float:
    """The last epoch at which the Kaplan-Meier curve is known. Once it reaches 1, it stays."""
    last = max(runs, key=lambda run: (run.epoch, not run.grokked))
    return math.inf if last.grokked else last.epoch


def restricted_mean(
    epochs: Float[np.ndarray, "... run"], grokked: Bool[np.ndarray, "... run"], horizon: float
) -> Float[np.ndarray, "..."]:
    """The mean of min(grok epoch, horizon): the area under the share that has yet to grok."""
    order = np.lexsort((~grokked, epochs))  # a run censored at an epoch was at risk there
    epochs, grokked = (np.take_along_axis(x, order, -1) for x in (epochs, grokked))
    waiting = np.cumprod(1 - grokked / np.arange(epochs.shape[-1], 0, -1), axis=-1)
    edges = np.minimum(epochs, horizon)
    return edges[..., 0] + (waiting * np.diff(edges, append=horizon, axis=-1)).sum(-1)
