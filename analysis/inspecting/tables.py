"""An inspection in full, written out for a person."""

import re
from collections.abc import Sequence
from statistics import median

from analysis.inspecting.page import Page
from analysis.inspecting.parts import Part
from analysis.inspecting.summary import print_numbers, print_parts
from lit_grok.instruments.result import Json

MAX_IDLE_BLOCKS = 5  # shown beside the used ones; --json has them all
MAX_ROWS = 40
_TARGETS = {"a": "a", "b": "b", "ab": "a·b"}
_EDITS = {
    "intact": "none",
    "swap_embeddings": "swap the two embeddings",
    "negate_left": "negate a's embedding",
    "negate_right": "negate b's embedding",
    "negate_both": "negate both",
    "absolute_value": "|x| in place of ReLU",
    "small_noise": "noise at 0.1 of each neuron's deviation",
    "large_noise": "noise at each neuron's deviation",
}


def print_header(page: Page, found: Json) -> None:
    page.console.print(f"{found['run']}: {found['model']} on {found['group']}", style="bold")
    commits = [found[f"{stage}_commit"] for stage in ("training", "analysis")]
    trained, analysed = (re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30}\b", r"\1", c) for c in commits)
    page.say(f"Snapshot {found['snapshot']}, epoch {found['epoch']}.")
    page.say(f"Training commit: {trained}. Analysis commit: {analysed}.")
    page.say(
        f"Accuracy on all pairs: {page.show(found, 'accuracy')}; on test pairs: "
        f"{page.show(found, 'test_accuracy')}. Chance is {1 / found['order']:.3f}."
    )


def print_tables(page: Page, found: Json, parts: Sequence[Part]) -> None:
    sections = {"blocks": _blocks, "fit": _fit, "neurons": _neurons, "probes": _probes}
    print_parts(page, found, parts, sections, _instrument)


def _instrument(page: Page, found: Json, part: Part) -> None:
    """Any instrument's numbers, and its lists of rows unless one is too long to read."""
    print_numbers(page, found, part)
    result = found[part.name]
    for name, rows in result.items() if isinstance(result, dict) else [("", result)]:
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
            keys = [key for key, x in rows[0].items() if not isinstance(x, list | dict)]
            if len(rows) > MAX_ROWS:
                page.say(f"--json has the {len(rows)} rows of `{name}`.")
            else:
                header = [key.replace("_", "\n") for key in keys]
                page.table(header, ([page.show(row, key) for key in keys] for row in rows))


def _held_out(found: Json) -> str:
    return "all pairs" if found["test_accuracy"] is None else "test pairs"


def _blocks(page: Page, found: Json) -> None:
    blocks = sorted(found["blocks"], key=lambda b: (not b["used"], -(b["energy"] or 0)))
    kept, used = (sum(bool(block[role]) for block in blocks) for role in ("kept", "used"))
    page.heading("Which blocks carry the model")
    page.say(
        f"Of {len(blocks)} blocks, {kept} kept (embedding energy above twice the baseline) and "
        f"{used} used (kept, or ablation costs over 0.1 nat on {_held_out(found)}, or needed for "
        "the rest to solve the task)."
    )
    if "ablated_pairs" in found:
        page.say(f"Ablation is on a sample of {found['ablated_pairs']:,} of those pairs.")
    sides = {"energy": "energy"}
    if "energy_right" in blocks[0]:
        sides = {"energy": "energy\nleft", "energy_right": "energy\nright"}
    columns = {"baseline": "baseline", **sides, "energy_unembed": "energy\nunembed"}
    columns |= {"ablation_nats": "ablation\nnats", "kept": "kept", "used": "used"}
    shown, rest = blocks[: used + MAX_IDLE_BLOCKS], blocks[used + MAX_IDLE_BLOCKS :]
    page.table(
        ["block", "type", "rank/dim", *columns.values()],
        (
            [b["name"], b["kind"], f"{page.show(b, 'rank')}/{b['block_dim']}"]
            + [page.show(b, key) for key in columns]
            for b in shown
        ),
    )
    if rest and all(b["ablation_nats"] is not None and b["energy"] is not None for b in rest):
        page.say(
            f"The other {len(rest)} hold {sum(b['energy'] for b in rest):.3f} of the energy, and "
            f"none costs more than {max(b['ablation_nats'] for b in rest):z.3f} nats."
        )
    for role in ("used", "kept"):
        page.say(
            f"With only the {role} blocks, accuracy on {_held_out(found)} is "
            f"{page.show(found['restricted_accuracy'], role)}. Without them, training loss is "
            f"{page.show(found['excluded_loss'], role)}."
        )


def _fit(page: Page, found: Json) -> None:
    fit, words = found["fit"], ("abc", "bca", "cab", "trace", "gap")
    page.heading("How well each word fits the logits")
    page.say("R² on the entries of ρ(word), or on its trace alone. The gap is a·b·c⁻¹ minus trace.")
    rows = {f"{name} blocks": fit[name] for name in ("all", "kept", "used")}
    rows |= {f"  {b['name']}": b["fit"] for b in found.get("blocks") or [] if b["used"]}
    page.table(
        ["", "a·b·c⁻¹", "b·c⁻¹·a", "c⁻¹·a·b", "trace", "gap"],
        ([name, *(page.show(row, word) for word in words)] for name, row in rows.items()),
    )
    page.say(
        f"Share of the logits that is a function of (a·b, c): {page.show(fit, 'product_share')}."
    )
    if terms := [term for term in (fit["residual"] or [])[:3] if term["share"] >= 0.0005]:
        named = (f"({t['product_block']}, {t['logit_block']}) {t['share']:.3f}" for t in terms)
        page.say(
            f"Of that, a·b·c⁻¹ leaves {fit['residual_total']:.3f}; most in the blocks "
            f"{', '.join(named)}."
        )
    logit, margin = (page.show(found["equivariance"][k], "variation") for k in ("logit", "margin"))
    page.say(f"Deviation over mean, across pairs: the right logit {logit}, its margin {margin}.")


def _neurons(page: Page, found: Json) -> None:
    census = found["neurons"]
    page.heading("Which subgroups the neurons belong to")
    if census["live"] is None:
        page.say(f"Live neurons: {page.show(census, 'live')}.")
        return
    page.say(f"{census['live']} of {census['total']} neurons are live.")
    if census["by_block"]:
        ranked = sorted(census["by_block"], key=lambda row: -row["count"])
        named = [f"{row['count']} in {row['name']} ({row['share']:.2f})" for row in ranked]
        more = f", and more in {len(named) - 8} others" if len(named) > 8 else ""
        page.say(f"By block (and its mean share of their input): {', '.join(named[:8])}{more}.")
    if census["by_subgroup"] is None:
        page.say(f"By subgroup: {page.show(census, 'by_subgroup')}.")
    elif census["live"]:
        _subgroups(page, census)
    if found["model"] != "transformer":
        edits = found["interventions"]
        page.say("Coset circuits survive negating both embeddings, but not negating only one.")
        page.table(
            ["intervention", f"accuracy on {_held_out(found)}"],
            ([label, page.show(edits, key)] for key, label in _EDITS.items()),
        )


def _subgroups(page: Page, census: Json) -> None:
    rows = []
    for row in sorted(census["by_subgroup"], key=lambda row: -row["count"]):
        circuits = [c for c in census["circuits"] or [] if c["subgroup"] == row["name"]]
        mismatch = f"{median(c['mismatch'] for c in circuits):.3f}" if circuits else "no circuit"
        numbers = [page.show(row, key) for key in ("order", "normal", "count")]
        rows.append([row["name"], *numbers, mismatch])
    if rows:
        page.table(["subgroup", "order", "normal", "neurons", "mismatch"], rows)
        page.say(
            "A normal subgroup is kernel only: any sum over some blocks has one, so it is no "
            "evidence for cosets. Mismatch (median) is 0 where a neuron's two inputs cancel on one "
            "coset of a·b, as in a coset circuit, and about 1 where they are unrelated."
        )
    if census["unassigned"]:
        page.say(f"Neurons whose two inputs do not fall in one class: {census['unassigned']}.")
    if census["unembedding"] is None:
        page.say(f"Coset circuits: {page.show(census, 'circuits')}.")
        return
    labels = {"same_coset": "same coset", "same_class": "same class", "all": "all live neurons"}
    page.table(
        ["correlation of output rows", "pairs", "mean", "deviation"],
        (
            [labels[key], str(row["pairs"]), page.show(row, "mean"), page.show(row, "deviation")]
            for key, row in census["unembedding"].items()
        ),
    )


def _probes(page: Page, found: Json) -> None:
    page.heading("What the coset probes add to their controls")
    if found["probes_note"]:
        page.say(f"{found['probes_note']}.")
    if not found["probes"]:
        return
    if found["probed_pairs"] < found["order"] ** 2:
        page.say(f"On a sample of {found['probed_pairs']:,} of the {found['order'] ** 2:,} pairs.")

    def label(p: Json) -> list[str]:
        return [
            p["subgroup"] + ("*" if p["normal"] else ""),
            str(p["index"]),
            _TARGETS[p["target"]],
        ]

    page.say(
        "Accuracy of a linear probe for the target's coset (* marks a normal subgroup). The null "
        "has shuffled labels. The excess is over a probe that reads the kept, or the used, irreps "
        "at the target itself. Where those span the cosets that probe is a ceiling, so an excess "
        "at or below 0 does not rule out coset circuits. Where they do not, a positive excess may "
        "only mean that a block was missed."
    )
    columns = {"accuracy": "probe", "null": "null"}
    for role, suffix in (("kept", ""), ("used", "_used")):
        columns[f"irrep_reference{suffix}"] = f"{role}\nirreps"
        columns[f"excess_over_irrep{suffix}"] = "excess"
        columns[f"irreps_span{suffix}"] = "span"
    ordered = sorted(found["probes"], key=lambda p: ["ab", "a", "b"].index(p["target"]))
    page.table(
        ["subgroup", "cosets", "target", *columns.values()],
        (label(p) + [page.show(p, key) for key in columns] for p in ordered),
    )
    page.say(
        "Coset ablation projects the span of the coset means of a·b out of what W_U reads. The "
        "control does so for a shuffled partition. Errors are within the answer's coset or across. "
        f"The intact loss is {page.show(ordered[0]['ablation']['intact'], 'loss')}."
    )
    measures = ("loss", "within_error", "across_error")
    page.table(
        ["subgroup", "cosets"]
        + [f"{kind}\n{m}" for kind in ("", "control") for m in ("loss", "within", "across")],
        (
            label(p)[:2]
            + [page.show(p["ablation"][kind], m) for kind in ("coset", "control") for m in measures]
            for p in ordered
            if p["target"] == "ab"
        ),
    )
