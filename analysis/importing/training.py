"""How a checkpoint was trained, where its writer is one whose split we can draw again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from analysis.importing.settings import ForeignSettings
from lit_grok.config import MAX_SEED, RunConfig
from lit_grok.errors import DamagedFile, InputError
from lit_grok.groups import Group
from lit_grok.models import Weights
from lit_grok.runs.manifest import FORMAT_VERSION
from lit_grok.runs.snapshot import Snapshot

EXPORT_KEY = "lit_grok"
"""Under this an exported file has what a snapshot has beside its weights."""

# Our key for each of Stefanou's. A later one counts over an earlier one.
_STUDY = {
    "data.train_frac": "train_frac",
    "experiment.seed": "seed",
    "optim.lr": "lr",
    "optim.lr_effective": "lr",
    "optim.weight_decay": "weight_decay",
    "optim.epochs": "epochs",
    "optim.log_every": "eval_every",
}


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """`keys` are our config's. Only lit-grok's own files have a `record`: their snapshot, but for
    its weights. It is carried whole, whatever a snapshot holds.
    """

    keys: dict[str, Any] = field(default_factory=dict)
    split_seed: int | None = None
    record: Snapshot | None = None

    def snapshot(self, weights: Weights, epoch: int, config: RunConfig, group: Group) -> Snapshot:
        if self.record is None:
            return Snapshot(weights, epoch, config, group, self.split_seed)
        return replace(self.record, weights=weights, epoch=epoch, config=config, group=group)

    def facts(self) -> object:
        """A value that is equal for two checkpoints that were trained on the same data."""
        header = self.record.header() if self.record else {}
        own = {key: x for key, x in header.items() if key not in ("epoch", "config")}
        return self.split_seed, json.dumps(own, default=Tensor.tolist)


def read_training(about: Mapping[str, Any], settings: ForeignSettings) -> TrainingRecord:
    ours = about.get(EXPORT_KEY, about)
    if isinstance(ours, Mapping) and {"format_version", "config", "table"} <= ours.keys():
        return _of_lit_grok(ours)
    return _of_the_study(settings.values)


def _of_lit_grok(header: Mapping[str, Any]) -> TrainingRecord:
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError("a later release of lit-grok wrote it; upgrade lit-grok to open it")
    # An export is JSON, in which each tensor of the header has become a list.
    known = {key: _restored(value) for key, value in header.items()}
    try:
        record = Snapshot.from_stored({"epoch": 0} | known | {"state_dict": {}}, Path("its record"))
    except DamagedFile as error:
        raise InputError(f"its record of the run is damaged: {error.__cause__}") from None
    if record.own_split and known["split"].shape != record.group.table.shape:
        raise InputError("its record of the run is damaged: its split does not fit its table")
    record = replace(record, name="", logged=None, altered=False)
    return TrainingRecord(dict(header["config"]), _seed("split_seed", record.split_seed), record)


def _restored(value: Any) -> Any:
    with suppress(TypeError, ValueError, RuntimeError):
        return torch.tensor(value) if isinstance(value, list) else value
    return value


def _of_the_study(config: Mapping[str, Any]) -> TrainingRecord:
    """The record in the study's config. Its split is ours, from `split_seed` or else the seed."""
    keys = {ours: config[k] for k, ours in _STUDY.items() if config.get(k) is not None}
    betas = config.get("optim.betas")
    if isinstance(betas, list | tuple) and len(betas) == 2:
        keys["beta1"], keys["beta2"] = betas
    if "train_frac" not in keys:
        return TrainingRecord(keys)
    if "seed" not in keys and config.get("seed") is not None:  # where its later code has it
        keys["seed"] = config["seed"]
    seed = _seed("data.split_seed", config.get("data.split_seed"))
    if seed is None:
        return TrainingRecord(keys, _seed("seed", keys.get("seed")))
    if seed != keys.get("seed", 0) and seed <= MAX_SEED:
        keys["split_seed"] = seed
    return TrainingRecord(keys, seed)


def _seed(key: str, seed: Any) -> int | None:
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**63):
        raise InputError(f"its config has `{key}` = {seed!r}, but a seed is a whole number from 0")
    return seed
