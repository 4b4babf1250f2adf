"""Any checkpoint of a run, in the form that Lightning's `load_from_checkpoint` reads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import lightning

from lit_grok.config import RunConfig
from lit_grok.experiment import Experiment, Resolver
from lit_grok.runs.snapshot import Snapshot, read_checkpoint


def read_for_lightning(
    source: str | Path | IO[bytes], keys: Mapping[str, Any]
) -> tuple[dict[str, Any], Experiment, Snapshot]:
    """What Lightning is to load, and the run that it holds. Only classes in `keys` are imported."""
    path = Path(source if isinstance(source, str | Path) else "the checkpoint")
    stored = read_checkpoint(path, None if isinstance(source, str | Path) else source.read())
    snapshot = Snapshot.from_stored(stored | stored.get("lit_grok", {}), path)
    if is_a_run_folders := "lit_grok" not in stored:
        stored = {
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": {f"model.{name}": weight for name, weight in snapshot.weights.items()},
            "lit_grok": snapshot.header() | {"witness": stored.get("witness")},
        }
    own = snapshot.config.model_dump()
    shape = {key: own[key] for key in ("group", "train_frac")}
    asked = Resolver()(RunConfig.parse(shape | dict(keys)), group=snapshot.group)
    given = {key: getattr(asked.config, key) for key in keys}
    for key in keys.keys() & RunConfig.kinds():
        # A class that is named with no arguments keeps the stored ones.
        named, old = asked.config.specs(key), snapshot.config.specs(key)
        if [(s.name, s.pin, s.kwargs) for s in named] == [(s.name, s.pin, {}) for s in old]:
            given[key] = own[key]
    experiment = replace(asked, config=RunConfig.parse(own | given))
    if is_a_run_folders and experiment.config.model == snapshot.config.model:
        snapshot.model()  # raises unless it is the network that trained
    if "task" not in keys:
        experiment = replace(experiment, task=snapshot.task)
    return stored, experiment, snapshot
