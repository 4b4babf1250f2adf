from pathlib import Path

import numpy as np
import pytest

from lit_grok.groups import Group, load_group

GAP = Path(__file__).parents[2] / "data" / "gap"
# All three kinds of irrep, solvable or not, and tables whose identity is not element 0.
NAMES = ["C12", "C4xC2", "D6", "Dic6", "A4", "A5", "Heis3", "C7:C3@2"]
TABLES = ["sg_16_9.csv", "sg_42_1.csv", "sg_48_28.csv"]


@pytest.fixture(scope="session", params=NAMES + TABLES)
def group(request):
    return load_group(request.param, GAP)


@pytest.fixture(scope="session")
def shuffled():
    def relabel(group):
        """The same group with element g called new[g], and new."""
        new = np.random.default_rng(0).permutation(group.order)
        old = np.argsort(new)
        return Group(new[group.table[np.ix_(old, old)]]), new

    return relabel
