"""Means over seeds and their differences, from one number a seed."""

import math
import warnings
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy import stats

from analysis.stats.estimate import LEVEL, MIN_SEEDS, Estimate, too_few

# The gap of an abelian group is 0 but for rounding, and a t-test would find structure in that.
ROUNDING = 1e-9
NO_SPREAD = "every seed gives the same value, so there is no interval"


def mean(values: Sequence[float], least: float = -math.inf, most: float = math.inf) -> Estimate:
    """With Student's interval, cut off at the bounds that the true mean cannot pass."""
    n = len(values)
    if n == 0:
        return Estimate(0, note="no seed gives a value")
    if n == 1:
        return Estimate(1, values[0], note="one seed gives no interval")
    if _constant(values):
        return Estimate(n, fmean(values), note=NO_SPREAD)
    low, high = stats.ttest_1samp(values, 0).confidence_interval(LEVEL)
    return Estimate(n, fmean(values), max(least, low), min(most, high))


def welch(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The second mean minus the first, by Welch's test. `n` is the smaller sample's."""
    n = min(len(first), len(second))
    difference = fmean(second) - fmean(first) if n else None
    if n < MIN_SEEDS:
        return Estimate(n, difference, note=too_few(n))
    if _constant(first) and _constant(second):
        return Estimate(n, difference, note=NO_SPREAD)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss")  # one sample may be constant
        test = stats.ttest_ind(second, first, equal_var=False)
    low, high = test.confidence_interval(LEVEL)
    return Estimate(n, difference, low, high, test.pvalue)


def paired(differences: Sequence[float]) -> Estimate:
    """The mean of one difference a seed, by the paired t-test."""
    n, found = len(differences), mean(differences)
    if n < MIN_SEEDS:
        return Estimate(n, found.value, note=too_few(n))
    if _constant(differences):
        return found
    return Estimate(n, found.value, found.low, found.high, stats.ttest_1samp(differences, 0).pvalue)


def proportion(count: int, n: int) -> Estimate:
    """With Clopper and Pearson's exact interval."""
    if n == 0:
        return Estimate(0, note="no seed gives a value")
    return Estimate(n, count / n, *stats.binomtest(count, n).proportion_ci(LEVEL))


def sign_test(count: int, against: int) -> Estimate:
    """The share that `count` has of the seeds that went one way or the other, tested against ½."""
    n = count + against
    found = proportion(count, n)
    if n < MIN_SEEDS:
        return Estimate(n, found.value, note=too_few(n))
    return Estimate(n, found.value, found.low, found.high, stats.binomtest(count, n).pvalue)


def _constant(values: Sequence[float]) -> bool:
    return bool(np.ptp(values) <= ROUNDING)
