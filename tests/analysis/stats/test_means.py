"""Against Student's sleep data (1908), with the figures that R's `t.test` prints for them."""

import numpy as np
import pytest

from analysis.stats.means import mean, paired, proportion, welch

FIRST = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def numbers(found):
    return found.n, found.value, found.low, found.high, found.p


def test_welch():
    expected = (10, 1.58, -0.20548, 3.36548, 0.07939)
    assert numbers(welch(FIRST, SECOND)) == pytest.approx(expected, abs=1e-5)


def test_paired():
    expected = (10, 1.58, 0.700114, 2.459886, 0.002833)
    assert numbers(paired(np.subtract(SECOND, FIRST).tolist())) == pytest.approx(expected, abs=1e-6)


def test_mean_and_proportion():
    assert numbers(mean([1, 3]))[:4] == pytest.approx((2, 2, 2 - 12.7062, 2 + 12.7062), abs=1e-4)
    assert numbers(mean([4])) == (1, 4, None, None, None)
    assert numbers(mean([])) == (0, None, None, None, None)
    assert proportion(0, 6).high == pytest.approx(1 - 0.025 ** (1 / 6))


def test_rounding_is_not_a_difference():
    noise = np.linspace(1e-17, 2e-17, 8)
    assert welch(list(noise), list(-noise)).p is None
    assert welch([0.0] * 8, list(noise * 1e16)).p < 1e-4


def test_too_few_seeds_give_the_difference_and_no_test():
    for found in (welch([1, 2, 3], [11, 12, 13]), paired([9, 10, 11])):
        assert numbers(found) == (3, 10, None, None, None)
        assert found.note == "3 seeds: too few for a test, which needs 5"
