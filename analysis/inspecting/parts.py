"""The parts of an inspection. Each gives the top-level keys that it adds to the JSON.

Any instrument is a part under its own name. Four parts join several, block by block or row by row.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lit_grok.command import describe
from lit_grok.errors import InputError, RunError, Undefined
from lit_grok.instruments import Context
from lit_grok.instruments.ablation import (
    measure_excluded,
    measure_restricted,
    measure_score,
    pairs_to_ablate,
)
from lit_grok.instruments.coset_ablation import measure_coset_ablation
from lit_grok.instruments.energy import measure_energy
from lit_grok.instruments.equivariance import measure_equivariance
from lit_grok.instruments.fit import Fit, block_fit, measure_fit
from lit_grok.instruments.forward import held_out
from lit_grok.instruments.interventions import measure_interventions
from lit_grok.instruments.neurons import measure_neurons
from lit_grok.instruments.probes import measure_probes
from lit_grok.instruments.rank import measure_rank
from lit_grok.instruments.readout import TARGETS, Target
from lit_grok.instruments.registry import Instrument, built_in, find_instrument
from lit_grok.instruments.result import Json, as_json, because, record
from lit_grok.instruments.roles import measure_ablation
from lit_grok.naming.spec import split_outside_brackets

# The instruments that each joined part shows.
JOINED = {
    "blocks": ("energy", "rank", "ablation", "restricted", "excluded", "block_fit"),
    "fit": ("fit", "equivariance"),
    "probes": ("probes", "all_probes", "coset_ablation"),
    "neurons": ("neurons", "neuron_blocks", "circuits", "unembedding", "interventions"),
}
_TAKEN = {
    *("run", "group", "order", "model", "snapshot", "epoch", "undefined", "traces", "none"),
    *("accuracy", "loss", "test_accuracy", "test_loss", "product_share", "residual", *JOINED),
}


@dataclass(frozen=True)
class Part:
    """`instrument` is None for a joined part. `given` names it to another process."""

    name: str
    instrument: Instrument[Any] | None = None
    typed: str = ""

    @property
    def given(self) -> str:
        return self.typed or self.name

    def __str__(self) -> str:
        return self.name


def default_parts() -> list[Part]:
    """Between them they show every built-in instrument."""
    shown = {"score", *(name for names in JOINED.values() for name in names)}
    alone = (Part(name, found) for name, found in built_in().items() if name not in shown)
    return [*map(Part, JOINED), *alone]


def find_parts(
    given: Iterable[str | Part | Instrument[Any]], also: Sequence[str] = ()
) -> list[Part]:
    """`also` are further names that the caller understands."""
    parts: dict[str, Part] = {}
    for one in given:
        if isinstance(one, str) and one.strip().lower() in (*JOINED, *also):
            one = Part(one.strip().lower())
        elif not isinstance(one, Part):
            found = find_instrument(one, Path.cwd(), [*JOINED, *also])
            if found.code and found.name in _TAKEN:
                raise InputError(
                    f"an instrument of yours cannot be called `{found.name}`; rename it"
                )
            one = Part(found.label, found, one if isinstance(one, str) else "")
        known = parts.setdefault(one.name, one)
        if (known.instrument and known.instrument.code) != (one.instrument and one.instrument.code):
            raise InputError(f"two instruments are called `{one.name}`; rename one")
    return [*parts.values()]


def chosen_parts(
    only: str | None, instruments: Sequence[str], also: Sequence[str] = ()
) -> list[Part]:
    """What `--only` names, or else the default parts and `also`; and each `--instrument`."""
    try:
        named = [*default_parts(), *also] if only is None else split_outside_brackets(only, ",")
        return find_parts([*named, *instruments], also)
    except InputError as error:
        raise InputError(f"{'--instrument' if only is None else '--only'}: {error}") from None


def measure_part(c: Context, part: Part, normal_only: bool, targets: Sequence[Target]) -> Json:
    """A part that does not apply is null, with its reason."""
    joiners: dict[str, Callable[[Context], Json]] = {
        "blocks": _blocks,
        "fit": _fit,
        "probes": partial(_probes, normal_only=normal_only, targets=targets),
        "neurons": _neurons,
    }
    try:
        if part.instrument is None:
            return joiners[part.name](c)
        found = as_json(part.instrument(c))
        return record(
            **{part.name: because("it gives no finite number") if found is None else found}
        )
    except Undefined as error:
        return record(**{part.name: because(str(error))})
    except (Exception, SystemExit) as error:
        if part.instrument and part.instrument.code:
            raise RunError(f"your instrument `{part.name}` failed: {describe(error)}") from error
        raise


def score_part(c: Context) -> Json:
    """Every inspection starts with this."""
    scores = measure_score(c)
    return record(**scores["all"].carried_as("{}"), **scores["test"].carried_as("test_{}"))


def _blocks(c: Context) -> Json:
    roles, ranks, shares = measure_ablation(c), measure_rank(c), measure_energy(c)
    try:
        fits = block_fit(c).blocks
    except Undefined as error:
        fits = {block.name: Fit.lacking(str(error)) for block in c.group.blocks}
    keys = {"embed": "energy", "embed_right": "energy_right", "unembed": "energy_unembed"}
    rows = []
    for block, role in zip(c.group.blocks, roles, strict=True):
        row: Json = {"name": block.name, "irrep_dim": block.irrep_dim, "indicator": block.indicator}
        row |= {"kind": block.kind, "block_dim": block.block_dim, "baseline": block.baseline}
        for side in (*ranks, "unembed"):
            found = shares.carried(side)
            row[keys[side]] = found[block.name] if isinstance(found, dict) else found
        for side in ranks:
            row |= ranks[side][block.name].carried_as("{}" + side.removeprefix("embed"))
        rows.append(record(**row | role.carried_as("{}"), fit=asdict(fits[block.name])))

    part: Json = {"blocks": rows}
    if (ablated := len(pairs_to_ablate(c.group, c.split))) < len(held_out(c.group, c.split)):
        part["ablated_pairs"] = ablated
    for instrument in (measure_restricted, measure_excluded):
        for measure in ("accuracy", "loss"):
            values = {name: found.carried(measure) for name, found in instrument(c).items()}
            part[f"{instrument.name}_{measure}"] = record(**values)
    return part


def _fit(c: Context) -> Json:
    sums, found = as_json(measure_fit(c)), block_fit(c)
    rest = {key: found.carried(key) for key in ("product_share", "residual_total", "residual")}
    if found.residual is not None:
        rest["residual"] = as_json(found.residual)
    return record(fit=record(**sums, **rest), **rest, equivariance=as_json(measure_equivariance(c)))


def _probes(c: Context, normal_only: bool, targets: Sequence[Target]) -> Json:
    chosen = {"normal_only": normal_only, "targets": tuple(t for t in TARGETS if t in targets)}
    found, ablations = measure_probes.using(**chosen)(c), measure_coset_ablation.using(**chosen)(c)
    rows = [
        asdict(probe)
        | {"ablation": {k: asdict(ablation)[k] for k in ("intact", "coset", "control")}}
        for probe, ablation in zip(found.probes, ablations, strict=True)
    ]
    return {"probes": rows, "probes_note": found.note, "probed_pairs": found.pairs}


def _neurons(c: Context) -> Json:
    return {
        "neurons": asdict(measure_neurons(c)),
        "interventions": asdict(measure_interventions(c)),
    }
