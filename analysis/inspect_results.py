"""A snapshot's inspection, and a run's traces, as JSON. Only what is not stored is computed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from analysis.inspecting.parts import Part, default_parts, find_parts, measure_part, score_part
from lit_grok.errors import DamagedFile, InputError, Undefined, unknown
from lit_grok.instruments import VERSION, Context
from lit_grok.instruments.energy import element_rows, measure_energy
from lit_grok.instruments.fit import block_fit
from lit_grok.instruments.readout import TARGETS, Target
from lit_grok.instruments.registry import Instrument
from lit_grok.instruments.result import Json, Track, as_json, record, silently
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.provenance import provenance
from lit_grok.runs.snapshot import Snapshot, snapshots
from lit_grok.runs.store import Store


def inspection(
    run: RunFolder,
    snapshot: Snapshot,
    parts: Iterable[str | Part | Instrument[Any]] | None = None,
    *,
    normal_only: bool = False,
    targets: Sequence[Target] = TARGETS,
    track: Track = silently,
) -> Json:
    """What `inspect --json` prints for these parts, by default all, of one of the run's snapshots.

    `normal_only=True, targets=["ab"]` gives just the probes that the study reports.
    """
    for target in set(targets) - set(TARGETS):
        raise InputError(unknown("target", target, TARGETS))
    wanted, store, s = default_parts() if parts is None else find_parts(parts), Store(run), snapshot
    c = Context.of(s, store=store, track=track)
    entries = [score_part(c)]
    entries += [measure_part(c, part, normal_only, targets) for part in track(wanted, "measuring")]

    found: Json = {"run": run.name, "group": s.group.name, "order": s.group.order}
    found |= {"model": s.config.model, "snapshot": s.name, "epoch": s.epoch}
    found |= _origin(store, c.commits)
    undefined: dict[str, str] = {}
    for entry in entries:
        found |= entry
        undefined |= found.pop("undefined", {})
    return found | {"undefined": undefined}


def traces(run: RunFolder, on_damage: Callable[[DamagedFile], None], *, fits: bool = True) -> Json:
    """The energy, and the logit fits, at every readable snapshot.

    `snapshots` rises by epoch. Each has `energy`, whose lists follow `blocks`, and `fit`, whose
    `blocks` add up to the fit over any set of them. `fit` is left out where the task is not a·b.
    """
    store, rows, names = Store(run), [], []
    commits: dict[str, None] = {}
    for s in snapshots(run, on_damage):
        names, c = [block.name for block in s.group.blocks], Context.of(s, store=store)
        shares = {
            side: measure_energy(c).carried(side) for side in element_rows(s.group, s.network)
        }
        listed = {side: [*x.values()] if isinstance(x, dict) else x for side, x in shares.items()}
        rows.append({"snapshot": s.name, "epoch": s.epoch, "energy": record(**listed)})
        with suppress(Undefined):
            if fits and (found := block_fit(c)):
                whole, share = found.over(s.group.blocks), found.carried("product_share")
                rows[-1]["fit"] = record(
                    all=as_json(whole), blocks=as_json(found.blocks), product_share=share
                )
        commits |= c.commits
    return {"run": run.name, **_origin(store, commits), "blocks": names, "snapshots": rows}


def _origin(store: Store, commits: Iterable[str]) -> Json:
    """Parts that were stored at different commits list them all."""
    return {
        "training_commit": store.training_commit,
        "analysis_commit": "+".join(commits) or provenance().revision,
        "instruments_version": VERSION,
    }
