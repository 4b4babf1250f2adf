"""One number a seed for each measure, and the tables by subgroup. The seed is the unit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean

from analysis.inspect_parts import Json
from analysis.stats.means import mean

_SETS = ("kept", "used", "all")
_WORDS = {"gap": "gap", "abc": "fit abc", "bca": "fit bca", "cab": "fit cab", "trace": "trace fit"}
_PROBE_FIELDS = {
    "excess_over_irrep_kept": "excess_over_irrep",
    "excess_over_irrep_used": "excess_over_irrep_used",
    "irreps_span_kept": "irreps_span",
    "irreps_span_used": "irreps_span_used",
    "irrep_reference_kept": "irrep_reference",
    "irrep_reference_used": "irrep_reference_used",
    "probe_accuracy": "accuracy",
    "probe_null": "null",
}
_BY_ORDER = "neurons_order_"

TITLES = {
    **{f"{w}_{s}": f"{title}, {s} blocks" for s in _SETS for w, title in _WORDS.items()},
    "product_share": "product share",
    **{f"excess_over_irrep_{s}": f"excess over irrep, {s} blocks" for s in _SETS[:2]},
    **{f"irreps_span_{s}": f"share of subgroups that the {s} blocks span" for s in _SETS[:2]},
    **{f"irrep_reference_{s}": f"irrep reference, {s} blocks" for s in _SETS[:2]},
    "probe_accuracy": "probe accuracy",
    "probe_null": "probe on shuffled labels",
    **{f"blocks_{s}": f"number of {s} blocks" for s in _SETS[:2]},
    **{f"energy_{s}": f"energy in the {s} blocks" for s in _SETS[:2]},
    **{f"restricted_accuracy_{s}": f"accuracy with only the {s} blocks" for s in _SETS[:2]},
    "neurons_live": "live neurons",
    "neurons_coset": "neurons: share on a subgroup that is not normal",
    "neurons_kernel_only": "neurons: share that is kernel only",
    "neurons_unassigned": "neurons: share whose sides disagree",
}


def title(measure: str) -> str:
    order = measure.removeprefix(_BY_ORDER)
    return TITLES.get(measure, f"neurons: share on a subgroup of order {order}")


def seed_measures(inspection: Json) -> dict[str, float | None]:
    """Those of the parts that were measured, in the order of TITLES. None is undefined."""
    found = dict(_measures(inspection))
    return {name: found[name] for name in TITLES if name in found} | found


def probes_by_subgroup(inspections: Sequence[Json]) -> list[Json]:
    """Each field is a mean over seeds. For `irreps_span_*` that is the share of seeds that span."""
    probes: dict[str, list[Json]] = {}
    for inspection in inspections:
        for probe in inspection.get("probes", []):
            probes.setdefault(probe["subgroup"], []).append(probe)
    return [
        {"name": name, "order": rows[0]["subgroup_order"], "index": rows[0]["index"]}
        | {
            measure: asdict(mean([float(row[key]) for row in rows if row[key] is not None]))
            for measure, key in _PROBE_FIELDS.items()
        }
        for name, rows in probes.items()
    ]


def neurons_by_subgroup(inspections: Sequence[Json]) -> list[Json]:
    """Shares of the live neurons. A seed with no neuron on a class counts as 0 there."""
    counted = [found["neurons"] for found in inspections if _has_census(found)]
    classes = {row["name"]: row for census in counted for row in census["by_subgroup"]}
    rows = []
    for name, first in sorted(classes.items(), key=lambda item: (item[1]["order"], item[0])):
        own: list[Json] = [
            next((r for r in c["by_subgroup"] if r["name"] == name), {}) for c in counted
        ]
        row = {key: first[key] for key in ("name", "order", "normal")}
        row["count"] = asdict(mean([r.get("count", 0) for r in own]))
        for measure, key in (("share", "count"), ("kernel_only_share", "kernel_only_count")):
            shares = [r.get(key, 0) / c["live"] for r, c in zip(own, counted, strict=True)]
            row[measure] = asdict(mean(shares))
        rows.append(row)
    return rows


def _has_census(inspection: Json) -> bool:
    census = inspection.get("neurons")
    return bool(census and census["live"] and census["by_subgroup"] is not None)


def _measures(found: Json) -> Iterator[tuple[str, float | None]]:
    if "fit" in found:
        yield from ((f"{w}_{s}", found["fit"][s][w]) for s in _SETS for w in _WORDS)
        yield "product_share", found["product_share"]
    if "probes" in found:
        for measure, key in _PROBE_FIELDS.items():
            values = [probe[key] for probe in found["probes"]]
            yield measure, fmean(values) if values and None not in values else None
    if "blocks" in found:
        for role in _SETS[:2]:
            energies = [block["energy"] for block in found["blocks"] if block[role]]
            yield f"blocks_{role}", len(energies)
            yield f"energy_{role}", None if None in energies else sum(energies)
            yield f"restricted_accuracy_{role}", found["restricted_accuracy"][role]
    if "neurons" in found:
        yield "neurons_live", found["neurons"]["live"]
    if _has_census(found):
        live, rows = found["neurons"]["live"], found["neurons"]["by_subgroup"]
        marked = sum(row["kernel_only_count"] for row in rows)
        yield "neurons_coset", (sum(row["count"] for row in rows) - marked) / live
        yield "neurons_kernel_only", marked / live
        yield "neurons_unassigned", found["neurons"]["unassigned"] / live
        # Two groups' subgroups need not match by name, but their orders can be compared.
        by_order = Counter[int]()
        for row in rows:
            by_order[row["order"]] += row["count"]
        divisors = (k for k in range(1, found["order"] + 1) if found["order"] % k == 0)
        yield from ((f"{_BY_ORDER}{k}", by_order[k] / live) for k in divisors)
