"""How a checkpoint was trained, where its writer is one whose split we can draw again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from analysis.importing.layouts.short_names import MODELS
from analysis.importing.settings import ForeignSettings
from lit_grok.config import MAX_SEED
from lit_grok.errors import InputError
from lit_grok.groups.axioms import as_table
from lit_grok.runs.manifest import FORMAT_VERSION
from lit_grok.runs.witness import Witness
from lit_grok.tasks.formulas import Table
from lit_grok.tasks.split import Split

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
    """`keys` are our config's. Only lit-grok's own files have a `table`, or other `labels`."""

    keys: dict[str, Any] = field(default_factory=dict)
    split_seed: int | None = None
    table: Table | None = None
    labels: Table | None = None
    split: Split | None = None  # one that no seed draws
    witness: Witness | None = None


def read_training(about: Mapping[str, Any], settings: ForeignSettings) -> TrainingRecord:
    ours = about.get(EXPORT_KEY, about)
    if isinstance(ours, Mapping) and {"format_version", "config", "table"} <= ours.keys():
        return _of_lit_grok(ours)
    return _of_the_study(settings.values)


def _of_lit_grok(header: Mapping[str, Any]) -> TrainingRecord:
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError("a later release of lit-grok wrote it; upgrade lit-grok to open it")
    if not isinstance(header["config"], Mapping):
        raise InputError("its record of the run is damaged: `config` is not a dict")
    if (model := str(header["config"].get("model", "transformer"))) not in MODELS:
        whose = "a user's model" if ":" in model else f"the model `{model[:50]}`"
        raise InputError(f"it holds {whose}, whose weights do not tell what it computes")
    table = as_table(header["table"])
    labels = None if header.get("labels") is None else as_table(header["labels"])
    seed = _seed("split_seed", header.get("split_seed"))
    try:
        roles, seen = header.get("split"), header.get("witness")
        split = None if roles is None else Split.of_roles(torch.as_tensor(roles).view(table.shape))
        witness = None if seen is None else Witness(torch.as_tensor(seen["logits"]), {})
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"its record of the run is damaged: {error}") from None
    return TrainingRecord(dict(header["config"]), seed, table, labels, split, witness)


def _of_the_study(config: Mapping[str, Any]) -> TrainingRecord:
    """It draws its split as we do, from `split_seed`, or else from the run's seed."""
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
