"""One number a seed for each measure, and the tables by subgroup. The seed is the unit."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean

from analysis.inspecting.parts import Part
from analysis.stats.means import mean
from lit_grok.instruments.result import Json, Tags, numbers_in

_SETS = ("used", "kept", "all")
_WORDS = {
    "gap": "matrix structure beyond the trace (gap)",
    "abc": "logits explained by ρ(a·b·c⁻¹)",
    "bca": "logits explained by ρ(b·c⁻¹·a)",
    "cab": "logits explained by ρ(c⁻¹·a·b)",
    "trace": "logits explained by the trace",
}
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
    **{f"blocks_{s}": f"number of {s} blocks" for s in _SETS[:2]},
    **{f"restricted_accuracy_{s}": f"accuracy with only the {s} blocks" for s in _SETS[:2]},
    **{f"energy_{s}": f"energy in the {s} blocks" for s in _SETS[:2]},
    **{f"{w}_{s}": f"{title}, {s} blocks" for s in _SETS for w, title in _WORDS.items()},
    "product_share": "share of the logits that depends only on a·b and c",
    **{f"excess_over_irrep_{s}": f"coset probe's lead over the {s} irreps" for s in _SETS[:2]},
    **{
        f"irreps_span_{s}": f"share of subgroups whose cosets the {s} blocks span"
        for s in _SETS[:2]
    },
    **{f"irrep_reference_{s}": f"coset accuracy from the {s} irreps alone" for s in _SETS[:2]},
    "probe_accuracy": "coset probe's accuracy",
    "probe_null": "coset probe on shuffled labels",
    "neurons_live": "live neurons",
    "neurons_coset": "share of neurons on a subgroup that is not normal",
    "neurons_kernel_only": "share of neurons on a normal subgroup (no sign of cosets)",
    "neurons_unassigned": "share of neurons whose two inputs disagree",
}
# Joined parts hold these whole, under their own names.
_WITHIN_PARTS = ("equivariance", "interventions")


def titles(parts: Sequence[Part], runs: Sequence[Json]) -> Json:
    """`titles` has each measure in words, and `own_measures` lists those of users' instruments."""
    named = {
        _column(part.name, path): getattr(title, "text", title)
        for part in parts
        if part.instrument
        for path, title in part.instrument.titles.items()
    }
    measures = dict.fromkeys(name for run in runs for name in run["measures"])
    users = tuple(part.name for part in parts if part.instrument and part.instrument.code)
    return {
        "titles": {name: named.get(name) or title(name) for name in measures},
        "own_measures": [
            name for name in measures if name.startswith(users) and name not in TITLES
        ],
    }


def title(measure: str) -> str:
    if measure.startswith(_BY_ORDER):
        return f"share of neurons on a subgroup of order {measure.removeprefix(_BY_ORDER)}"
    if kind := re.fullmatch(r"by_kind_share_d(\d+)_(\w+)", measure):
        return f"energy in {kind[2]} irreps of dimension {kind[1]}"
    return TITLES.get(measure, measure.replace("_", " "))


def own_numbers(inspection: Json, parts: Sequence[Part]) -> Tags:
    """The numbers of each instrument that is a part by itself, as NAME_FIELD."""
    names = [part.name for part in parts if part.instrument]
    return {
        _column(name, path): value
        for name in (*names, *(name for name in _WITHIN_PARTS if name in inspection))
        for path, value in numbers_in(inspection[name], "").items()
    }


def _column(name: str, path: str) -> str:
    return f"{name}/{path}".rstrip("/").replace("/", "_")


def seed_measures(inspection: Json) -> dict[str, float | None]:
    """Those of the parts that were measured, in the order of TITLES. None is undefined."""
    found = dict(_measures(inspection))
    return {name: found[name] for name in TITLES if name in found} | found


def probes_by_subgroup(inspections: Sequence[Json]) -> list[Json]:
    """Each field is a mean over seeds. For `irreps_span_*` that is the share of seeds that span."""
    probes: dict[str, list[Json]] = {}
    for inspection in inspections:
        for probe in inspection.get("probes") or []:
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
    if found.get("fit"):
        yield from ((f"{w}_{s}", found["fit"][s][w]) for s in _SETS for w in _WORDS)
        yield "product_share", found["product_share"]
    if found.get("probes") is not None:
        for measure, key in _PROBE_FIELDS.items():
            values = [probe[key] for probe in found["probes"]]
            yield measure, fmean(values) if values and None not in values else None
    if found.get("blocks"):
        for role in _SETS[:2]:
            energies = [block["energy"] for block in found["blocks"] if block[role]]
            yield f"blocks_{role}", len(energies)
            yield f"energy_{role}", None if None in energies else sum(energies)
            yield f"restricted_accuracy_{role}", found["restricted_accuracy"][role]
    if found.get("neurons"):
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
