"""Spearman's rank correlation over groups. Every interval resamples the groups, in one way."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import stats

from analysis.stats import permutations
from analysis.stats.estimate import LEVEL, SEED, Estimate

RESAMPLES = 1999
MIN_GROUPS = 8

Values = Sequence[float]


def spearman(x: Values, y: Values) -> Estimate:
    """The rank correlation, in which infinite values tie for last place. `n` counts groups.

    The p-value is from permutations at any n, since ties defeat the large-sample one: where one
    group of 40 groks, it can give 0 for what is 1 in 40.
    """
    if reason := _obstacle(x, y):
        return Estimate(len(x), note=reason)
    first, second = stats.rankdata([x, y], axis=-1) - (len(x) + 1) / 2
    batches = np.array_split(permutations.orders(len(x)), 20)
    p = permutations.p_value(np.concatenate([first[batch] @ second for batch in batches]))
    return _estimate(len(x), _correlations(x, y), p)


def lead(first: Values, second: Values, y: Values) -> Estimate:
    """By how much `first` follows y more closely than `second` does, in either direction."""
    if reason := _obstacle(first, second, y):
        return Estimate(len(y), note=reason)
    return _estimate(len(y), abs(_correlations(first, y)) - abs(_correlations(second, y)))


def ceiling(seeds: Sequence[Values]) -> Estimate:
    """About the correlation that the groups' true difficulty would have with these seeds' average.

    If two seeds correlate at r, the mean of k has reliability kr / (1 + (k − 1)r), by Spearman and
    Brown's formula. The ceiling is its square root.
    """
    if (k := len(seeds)) < 2:
        return Estimate(0, note="it needs two seeds that every group has")
    if reason := _obstacle(*seeds):
        return Estimate(len(seeds[0]), note=reason)
    r = np.mean([_correlations(*two) for two in combinations(seeds, 2)], axis=0).clip(0)
    return _estimate(len(seeds[0]), np.sqrt(k * r / (1 + (k - 1) * r)))


def _obstacle(*columns: Values) -> str:
    if len(columns[0]) < MIN_GROUPS:
        return f"a correlation needs {MIN_GROUPS} groups"
    if any(len(set(column)) == 1 for column in columns):
        return "one of the two is the same in every group"
    return ""


def _correlations(x: Values, y: Values) -> np.ndarray:
    """The rank correlation of the groups as they are, and then of each resample."""
    n = len(x)
    drawn = np.random.default_rng(SEED).integers(n, size=(RESAMPLES, n))
    data = np.array([x, y], float)[:, np.vstack([np.arange(n), drawn])]
    ranks = stats.rankdata(data, axis=-1) - (n + 1) / 2
    scale = np.sqrt((ranks**2).sum(-1).prod(0))
    # A resample in which one of them is constant shows no relation.
    return ranks.prod(0).sum(-1) / np.where(scale > 0, scale, 1)


def _estimate(n: int, values: np.ndarray, p: float | None = None) -> Estimate:
    low, high = np.quantile(values[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(n, values[0], low, high, p)
