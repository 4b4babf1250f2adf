"""Two groups' grok epochs at matched seeds. A pair is one seed's run of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from analysis.stats.estimate import LEVEL, MIN_SEEDS, Estimate, too_few
from analysis.stats.means import sign_test
from analysis.stats.survival import Observation, arrays, restricted_mean, supported_until

RESAMPLES = 19_999
BOOTSTRAP_SEED = 0

Pair = tuple[Observation, Observation]


@dataclass(frozen=True)
class Counts:
    """How many of each group grokked by `horizon`, and the second's odds over the first's."""

    horizon: int
    first: int
    second: int
    left_out: int
    odds_ratio: Estimate


@dataclass(frozen=True)
class RestrictedMeans:
    """`ratio` is `second` over `first`: above 1 if the second group is slower."""

    horizon: int
    first: float
    second: float
    ratio: Estimate


@dataclass(frozen=True)
class Order:
    """At how many seeds each group grokked sooner. `undecided` are ties, or hidden by censoring."""

    first: int
    second: int
    undecided: int
    first_share: Estimate


def fisher(pairs: Sequence[Pair], horizon: int | None = None) -> Counts:
    """Fisher's exact test on "grokked by the horizon".

    That is unknown for a run that was censored earlier, so its seed is left out of both groups.
    The default horizon is the shortest among the runs that have not grokked.
    """
    runs = [run for pair in pairs for run in pair]
    if horizon is None:
        longest = max(run.horizon for run in runs)
        horizon = min((run.horizon for run in runs if not run.grokked), default=longest)
    known = [pair for pair in pairs if all(run.grokked or run.epoch >= horizon for run in pair)]
    n = len(known)
    first, second = (sum(p[i].grokked and p[i].epoch <= horizon for p in known) for i in (0, 1))
    if n < MIN_SEEDS:
        odds = Estimate(n, note=too_few(n))
    else:
        table = [[second, n - second], [first, n - first]]
        found = stats.contingency.odds_ratio(table)
        low, high = found.confidence_interval(LEVEL)
        note = "every run had one outcome" if first == second in (0, n) else ""
        odds = Estimate(n, found.statistic, low, high, stats.fisher_exact(table).pvalue, note)
    return Counts(horizon, first, second, len(pairs) - n, odds)


def restricted_means(pairs: Sequence[Pair]) -> RestrictedMeans:
    """Up to the last epoch at which both curves are known, with a bootstrap over seeds.

    If both curves reach 1, the horizon is the last grok epoch and nothing is cut off.
    """
    n, groups = len(pairs), list(zip(*pairs, strict=True))
    last = max(run.epoch for pair in pairs for run in pair)
    horizon = int(min(last, *map(supported_until, groups)))
    data = [arrays(runs) for runs in groups]
    first, second = (float(restricted_mean(*group, horizon)) for group in data)

    def ratio(seeds: np.ndarray, axis: int = -1) -> np.ndarray:
        a, b = (restricted_mean(epochs[seeds], grokked[seeds], horizon) for epochs, grokked in data)
        return b / a

    if not any(run.grokked and run.epoch < horizon for pair in pairs for run in pair):
        found = Estimate(n, note=f"no run grokked before epoch {horizon:,}")
    elif any(run.grokked and run.epoch == 0 for pair in pairs for run in pair):
        found = Estimate(n, note="a run grokked at epoch 0, so a ratio may divide by 0")
    elif n < MIN_SEEDS:
        found = Estimate(n, second / first, note=too_few(n))
    else:
        low, high = stats.bootstrap(
            (np.arange(n),),
            ratio,
            n_resamples=RESAMPLES,
            batch=2000,
            confidence_level=_expanded_level(n),
            method="percentile",
            rng=np.random.default_rng(BOOTSTRAP_SEED),
        ).confidence_interval
        found = Estimate(n, second / first, low, high)
    return RestrictedMeans(horizon, first, second, found)


def order(pairs: Sequence[Pair]) -> Order:
    """The sign test: exact at any n, and the one test here that uses the pairing alone."""

    def sooner(a: Observation, b: Observation) -> bool:
        return a.grokked and (a.epoch < b.epoch or (a.epoch == b.epoch and not b.grokked))

    first, second = sum(sooner(a, b) for a, b in pairs), sum(sooner(b, a) for a, b in pairs)
    return Order(first, second, len(pairs) - first - second, sign_test(first, second))


def _expanded_level(n: int) -> float:
    """Plain percentiles are too narrow for few seeds, as ±1.96 σ/√n is beside Student's t."""
    width = math.sqrt(n / (n - 1)) * stats.t.isf((1 - LEVEL) / 2, n - 1)
    return float(1 - 2 * stats.norm.sf(width))
