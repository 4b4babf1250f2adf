"""Corrects p-values for the number of tests that were made."""

from collections.abc import Iterable, Sequence

import numpy as np

from analysis.stats.estimate import Estimate


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's corrected p-values, under which any false rejection at α has a chance below α."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()


def correct(family: Iterable[Estimate]) -> None:
    """Give each estimate that has a `p` its `p_corrected`, and the family's number of `tests`."""
    tests = [(estimate, estimate.p) for estimate in family if estimate.p is not None]
    for (estimate, _), p in zip(tests, holm([p for _, p in tests]), strict=True):
        estimate.p_corrected, estimate.tests = p, len(tests)
