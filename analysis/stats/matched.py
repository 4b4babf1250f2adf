"""Two groups' grok epochs at matched seeds. A pair is one seed's run of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from analysis.stats import permutations
from analysis.stats.estimate import LEVEL, MIN_SEEDS, TOO_FEW, Estimate
from analysis.stats.means import sign_test
from analysis.stats.survival import Observation, restricted_mean, supported_until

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
        odds = Estimate(n, note=TOO_FEW)
    else:
        table = [[second, n - second], [first, n - first]]
        found = stats.contingency.odds_ratio(table)
        low, high = found.confidence_interval(LEVEL)
        note = "every run had one outcome" if first == second in (0, n) else ""
        odds = Estimate(n, found.statistic, low, high, stats.fisher_exact(table).pvalue, note)
    return Counts(horizon, first, second, len(pairs) - n, odds)


def restricted_means(pairs: Sequence[Pair]) -> RestrictedMeans:
    """Each group's mean grok epoch, counted up to the last epoch at which both curves are known.

    If both curves reach 1, the horizon is the last grok epoch and nothing is cut off. The ratio's
    p-value is from permutations of the runs. Its interval is Student's on the logarithm, with the
    error from leaving out one seed at a time; a bootstrap's covers only 93% at 5 seeds.
    """
    n, groups = len(pairs), list(zip(*pairs, strict=True))
    runs = [*groups[0], *groups[1]]
    horizon = int(min(max(run.epoch for run in runs), *map(supported_until, groups)))
    first, second = (float(restricted_mean(group, np.ones(n), horizon)) for group in groups)
    if not any(run.grokked and run.epoch < horizon for run in runs):
        found = Estimate(n, note=f"no run grokked before epoch {horizon:,}")
    elif any(run.grokked and run.epoch == 0 for run in runs):
        found = Estimate(n, note="a run grokked at epoch 0, so a ratio may divide by 0")
    elif n < MIN_SEEDS:
        found = Estimate(n, second / first, note=TOO_FEW)
    else:
        a, b = (restricted_mean(group, 1 - np.eye(n), horizon) for group in groups)
        error = math.sqrt((n - 1) * np.log(b / a).var())
        factor = math.exp(stats.t.isf((1 - LEVEL) / 2, n - 1) * error)
        dealt = permutations.splits(n, n)
        a, b = (restricted_mean(runs, counts, horizon) for counts in (1 - dealt, dealt))
        p = permutations.p_value(np.log(b / a).round(12))
        found = Estimate(n, second / first, second / first / factor, second / first * factor, p)
    return RestrictedMeans(horizon, first, second, found)


def order(pairs: Sequence[Pair]) -> Order:
    """The sign test: exact at any n, and the one test here that uses the pairing alone."""

    def sooner(a: Observation, b: Observation) -> bool:
        return a.grokked and (a.epoch < b.epoch or (a.epoch == b.epoch and not b.grokked))

    first, second = sum(sooner(a, b) for a, b in pairs), sum(sooner(b, a) for a, b in pairs)
    return Order(first, second, len(pairs) - first - second, sign_test(first, second))
