"""Thresholds on `train_frac` over many groups: which invariants follow them, and Tian's formula."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import median

from analysis.report.ranking import MANY_GROUPS, correlations
from analysis.stats.correlation import ceiling
from lit_grok.groups import Group
from lit_grok.groups.invariants import invariants
from lit_grok.instruments.result import Json
from lit_grok.runs.answers import Answer


def tian(order: int, largest_irrep: int) -> float:
    """The least share of the table, as Tian's code takes it for square neurons under MSE."""
    return 2.75 * largest_irrep / 2 * math.log(order) / order


def least_data(answers: Sequence[Answer], group: Callable[[str], Group | None]) -> list[Json]:
    """An entry for each setting and order with many groups. One that never groks ranks last."""
    settings: dict[tuple[object, ...], dict[Group, dict[int, float]]] = {}
    for answer in answers:
        is_wanted = answer.kind == "threshold" and answer.keys == ["train_frac"] and answer.finished
        if is_wanted and (table := group(answer.point["group"])):
            rest = (value for key, value in answer.point.items() if key not in ("group", "seed"))
            seeds = settings.setdefault((table.order, *rest), {}).setdefault(table, {})
            seeds[answer.point["seed"]] = answer.groks_at or math.inf
    return [_entry(groups) for groups in settings.values() if len(groups) >= MANY_GROUPS]


def _entry(groups: dict[Group, dict[int, float]]) -> Json:
    known = {group.name: median(seeds.values()) for group, seeds in groups.items()}
    shared = sorted(set.intersection(*map(set, groups.values())))
    rows = []
    for group in sorted(groups, key=lambda group: known[group.name]):
        own, least = invariants(group), known[group.name]
        rows.append(
            {"group": group.name, "invariants": asdict(own) | {"order": group.order}}
            | {"groks_at": least if math.isfinite(least) else None}
            | {"tian": tian(group.order, own.largest_irrep)}
        )
    return {
        "order": next(iter(groups)).order,
        "groups": rows,
        "correlations": correlations(rows, known),
        "ceiling": asdict(ceiling([[own[seed] for own in groups.values()] for seed in shared])),
    }
