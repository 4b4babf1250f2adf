"""Many groups of one order at one setting: what makes one hard, and how its network solves it.

A larger group has more pairs to learn from, so orders are kept apart. Intervals are over groups.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from statistics import fmean, median

from analysis.report.formation import RULES
from analysis.report.ranking import MANY_GROUPS, correlations, difficulties
from analysis.stats.correlation import ceiling
from analysis.stats.means import mean
from lit_grok.groups.blocks import real_dim
from lit_grok.instruments.result import Json

Runs = Mapping[str, Json]
MOST_EXCEPTIONS = 8
_ENDED = ("grokked", "near_threshold", "partial", "stuck")


def by_order(groups: Sequence[Json], comparisons: Sequence[Json], runs: Runs) -> list[Json]:
    """An entry for each order that has many groups."""
    orders: dict[int, list[Json]] = {}
    for group in groups:
        orders.setdefault(group["order"], []).append(group)
    found = []
    for order, own in sorted(orders.items()):
        known = difficulties(own)
        if len(ranked := [g for g in own if g["group"] in known and g["invariants"]]) < MANY_GROUPS:
            continue
        epochs = {g["group"]: _grok_epochs(g, runs) for g in ranked}
        seeds = sorted(set.intersection(*map(set, epochs.values())))
        found.append(
            {
                "order": order,
                "groups": len(ranked),
                "correlations": correlations(ranked, known),
                "ceiling": asdict(ceiling([[e[s] for e in epochs.values()] for s in seeds])),
                "levels": _levels(ranked, known),
                "twins": _twins(comparisons, ranked, known, epochs),
                "blocks": _blocks([[runs[r] for r in g["runs"]] for g in ranked]),
            }
        )
    return found


def _grok_epochs(group: Json, runs: Runs) -> dict[int, float]:
    ended = (runs[run] for run in group["runs"] if runs[run]["outcome"] in _ENDED)
    return {run["seed"]: run["grok_epoch"] or math.inf for run in ended}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _levels(groups: Sequence[Json], known: Mapping[str, float]) -> list[Json]:
    """At each mean real dimension, the typical group, and the easiest and the hardest."""
    levels: dict[float, list[str]] = {}
    for group in sorted(groups, key=lambda group: known[group["group"]]):
        levels.setdefault(group["invariants"]["mean_real_dim"], []).append(group["group"])
    return [
        {"mean_real_dim": level, "groups": len(names)}
        | {"median": _finite(median(known[name] for name in names))}
        | {
            end: {"group": names[at], "median": _finite(known[names[at]])}
            for end, at in (("easiest", 0), ("hardest", -1))
        }
        for level, names in sorted(levels.items())
    ]


def _twins(
    comparisons: Sequence[Json],
    groups: Sequence[Json],
    known: Mapping[str, float],
    epochs: Mapping[str, Mapping[int, float]],
) -> Json:
    """Two twins are `apart` if every seed of one grokked before every seed of the other.

    `by_chance` is how many would be if they were equally hard. Pairs of one family share their
    runs, so there are counts and no tests.
    """
    dims = {group["group"]: group["invariants"]["mean_real_dim"] for group in groups}
    named = ((pair["first"], pair["second"]) for pair in comparisons)
    pairs = [sorted(two, key=dims.__getitem__) for two in named if all(map(epochs.get, two))]

    def is_sooner(first: str, second: str) -> bool:
        return max(epochs[first].values()) < min(epochs[second].values())

    def counts(some: Sequence[list[str]]) -> Json:
        some = [two for two in some if min(known[name] for name in two) < math.inf]
        ratios = [max(known[a] / known[b], known[b] / known[a]) for a, b in some]
        sizes = ([len(epochs[name]) for name in two] for two in some)
        return {
            "pairs": len(some),
            "median_ratio": _finite(median(ratios)) if some else None,
            "apart": sum(is_sooner(a, b) or is_sooner(b, a) for a, b in some),
            "by_chance": sum(2 / math.comb(a + b, a) for a, b in sizes),
        }

    equal = [[a, b] for a, b in pairs if dims[a] == dims[b]]
    unequal = [[a, b] for a, b in pairs if dims[a] != dims[b]]
    against = [[b, a] for a, b in unequal if is_sooner(b, a)]
    against += [[a, b] for two in equal for a, b in (two, two[::-1]) if is_sooner(a, b)]
    against.sort(key=lambda two: known[two[0]] / known[two[1]])
    return {
        "equal": counts(equal),
        "unequal": counts(unequal),
        "larger_is_slower": sum(known[b] > known[a] for a, b in unequal),
        "larger_is_sooner": sum(known[b] < known[a] for a, b in unequal),
        "exceptions": [
            [{"group": g, "mean_real_dim": dims[g], "median": _finite(known[g])} for g in two]
            for two in against[:MOST_EXCEPTIONS]
        ],
    }


def _blocks(groups: Sequence[Sequence[Json]]) -> Json:
    """Shares of a group's grokked runs, as means over the groups."""

    def over_groups(values: Sequence[Sequence[float | None]]) -> Json:
        defined = ([value for value in own if value is not None] for own in values)
        return asdict(replace(mean([fmean(own) for own in defined if own], (0, 1)), note=""))

    def equals(run: Json, **wanted: int) -> bool | None:
        found = [run["measures"].get(f"faithfulness_{name}") for name in wanted]
        return None if None in found else found == [*wanted.values()]

    def has_choice(run: Json) -> bool:
        """Whether its group has a block of more than the least faithful real dimension."""
        dims = map(_real_dim, (run["inspection"] or {}).get("blocks") or [])
        return max(dims, default=0) > (run["measures"].get("faithfulness_faithful_real_dim") or 0)

    grokked = [[run for run in own if run["outcome"] == "grokked"] for own in groups]
    values = {
        "faithful": [[equals(r, kernel_order=1) for r in own] for own in grokked],
        "cheapest": [
            [equals(r, kernel_order=1, excess_real_dim=0) for r in filter(has_choice, own)]
            for own in grokked
        ],
    }
    return {name: over_groups(own) for name, own in values.items()} | {
        "larger_later": {
            rule: {
                name: over_groups([[_later(r, rule, least) for r in own] for own in grokked])
                for name, least in (("all", 1), ("from_2", 2))
            }
            for rule in RULES
        }
    }


def _real_dim(block: Json) -> int:
    return real_dim(block["irrep_dim"], block["kind"])


def _later(run: Json, rule: str, least_irrep: int) -> float | None:
    """Of its pairs of used blocks that differ in real dimension, the share in which the larger
    rose later. A tie counts half.
    """
    dated = sorted(
        (_real_dim(block), block[rule]["epoch"])
        for block in run["rises"] or []
        if block[rule]["epoch"] is not None and block["irrep_dim"] >= least_irrep
    )
    wins = [(t < u) + (t == u) / 2 for (d, t), (e, u) in combinations(dated, 2) if d < e]
    return fmean(wins) if wins else None
