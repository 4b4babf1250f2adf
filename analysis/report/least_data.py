"""Thresholds on `train_frac` over many groups: which invariants follow them, and Tian's formula."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from analysis.report.groups import invariants_of
from analysis.report.ranking import MANY_GROUPS, Correlation, correlations
from analysis.stats.correlation import ceiling
from analysis.stats.estimate import Estimate, finite
from lit_grok.groups import Group
from lit_grok.runs.answers import Answer


@dataclass(frozen=True)
class Least:
    """`groks_at` is the median over seeds, or None unless more than half of them grokked."""

    group: str
    invariants: dict[str, int | float]
    groks_at: float | None
    tian: float


@dataclass(frozen=True)
class LeastData:
    """One threshold, whose range is `asked`, over the groups of one order."""

    order: int
    asked: str
    groups: list[Least]
    correlations: list[Correlation]
    ceiling: Estimate


def tian(order: int, largest_irrep: float) -> float:
    """The least share of the table, as Tian's code takes it for square neurons under MSE."""
    return 2.75 * largest_irrep / 2 * math.log(order) / order


def least_data(
    answers: Sequence[Answer], labels: Mapping[str, str], group: Callable[[str], Group | None]
) -> list[LeastData]:
    """An entry for each threshold and order with many groups. `labels` are by the table's hash.

    A group with an unfinished seed is left out, since the easy seeds finish first.
    """
    questions: dict[tuple[object, ...], dict[str, list[Answer]]] = {}
    tables = {}
    for answer in answers:
        label = labels.get(answer.table_hash)
        is_wanted = answer.kind == "threshold" and answer.keys == ["train_frac"]
        if is_wanted and label and (table := group(label)):
            tables[label] = table
            own = questions.setdefault((table.order, answer.question), {})
            own.setdefault(label, []).append(answer)
    finished = (
        {label: seeds for label, seeds in groups.items() if all(one.finished for one in seeds)}
        for groups in questions.values()
    )
    return [_entry(groups, tables) for groups in finished if len(groups) >= MANY_GROUPS]


def _least(answer: Answer) -> float:
    return min(answer.tried(True)) if answer.stops else answer.groks_at or math.inf


def _entry(groups: Mapping[str, Sequence[Answer]], tables: Mapping[str, Group]) -> LeastData:
    seeds = {label: {a.point["seed"]: _least(a) for a in own} for label, own in groups.items()}
    rows = []
    for least, label in sorted((median(own.values()), label) for label, own in seeds.items()):
        facts = invariants_of(tables[label])
        formula = tian(tables[label].order, facts["largest_irrep"])
        rows.append(Least(label, facts, finite(least), formula))
    shared = sorted(set.intersection(*map(set, seeds.values())))
    return LeastData(
        order=tables[rows[0].group].order,
        asked=groups[rows[0].group][0].asked,
        groups=rows,
        correlations=correlations([(row.invariants, row.groks_at or math.inf) for row in rows]),
        ceiling=ceiling([[own[seed] for own in seeds.values()] for seed in shared]),
    )
