"""Many groups at one setting: their order of difficulty, and which invariants follow it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from analysis.stats.correlation import lead, spearman
from lit_grok.instruments.result import Json

MANY_GROUPS = 9  # from here on groups are ranked, and only twins are compared in pairs
INVARIANTS = {
    "mean_real_dim": "mean real dimension of the irreps",
    "faithful_real_dim": "least faithful real dimension",
    "largest_irrep": "largest irrep's dimension",
    "complex_share": "share in complex irreps",
    "quaternionic_share": "share in quaternionic irreps",
    "commuting_share": "share of pairs that commute",
    "centre_order": "order of the centre",
    "exponent": "exponent",
    "order": "order",
}


def difficulties(groups: Sequence[Json]) -> dict[str, float]:
    """Each group's median grok epoch, which is infinite where that was not reached.

    Such a group is left out if it was not followed as far as every other's median.
    """
    medians = {group["group"]: group["median_grok_epoch"]["value"] for group in groups}
    slowest = max((value for value in medians.values() if value is not None), default=0)
    return {
        group["group"]: math.inf if medians[group["group"]] is None else medians[group["group"]]
        for group in groups
        if medians[group["group"]] is not None
        or (group["kaplan_meier"] and group["kaplan_meier"][-1]["epoch"] >= slowest)
    }


def ranking(groups: Sequence[Json]) -> list[str]:
    """Easiest first."""
    known = difficulties(groups)
    return sorted(known, key=known.__getitem__)


def correlations(groups: Sequence[Json], known: Mapping[str, float]) -> list[Json]:
    """With each group's `known` difficulty, strongest first. What does not vary is left out."""
    ranked = [group for group in groups if group["group"] in known and group["invariants"]]
    difficulty = [known[group["group"]] for group in ranked]
    columns = {name: [group["invariants"][name] for group in ranked] for name in INVARIANTS}
    found = {name: spearman(x, difficulty) for name, x in columns.items() if len(set(x)) > 1}
    names = sorted(found, key=lambda name: -abs(found[name].value or 0))
    behind = {
        name: asdict(lead(columns[names[0]], columns[name], difficulty)) for name in names[1:]
    }
    return [
        {"invariant": name, "spearman": asdict(found[name]), "behind_best": behind.get(name)}
        for name in names
    ]
