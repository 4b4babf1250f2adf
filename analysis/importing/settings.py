"""What a checkpoint's own config says: whether we can compute its model, and how it was trained."""

from collections.abc import Mapping
from typing import Any

from lit_grok.errors import InputError

# Settings that leave no trace in the weights, and the value under which the model is ours.
_REQUIRED: dict[str, object] = {
    "model.activation": "relu",
    "activation": "relu",
    "act_fn": "relu",
    "normalization_type": None,
    "use_attn_scale": True,
    "positional_embedding_type": "standard",
    "parallel_attn_mlp": False,
}
_TRAINING = {
    "train_frac": "data.train_frac",
    "seed": "experiment.seed",
    "lr": "optim.lr",
    "weight_decay": "optim.weight_decay",
    "epochs": "optim.epochs",
    "eval_every": "optim.log_every",
}


def flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """{"data": {"group": g}} becomes {"data.group": g}."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat |= {f"{key}.{k}": v for k, v in value.items()} if nested else {key: value}
    return flat


def check_computable(config: Mapping[str, Any]) -> None:
    for key, allowed in _REQUIRED.items():
        value = config.get(key, allowed)
        if (value.lower() if isinstance(value, str) else value) != allowed:
            raise InputError(
                f"its config has `{key}` = {value}, and lit-grok computes only {allowed}"
            )


def training_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Our config keys, from the study's."""
    settings = {ours: config[theirs] for ours, theirs in _TRAINING.items() if theirs in config}
    betas = config.get("optim.betas")
    if isinstance(betas, list | tuple) and len(betas) == 2:
        settings["beta1"], settings["beta2"] = betas
    return settings


def split_seed(config: Mapping[str, Any]) -> int | None:
    """The study draws its split as we do, from `split_seed`, or else from `seed`."""
    if "data.train_frac" not in config:
        return None
    key = "experiment.seed" if config.get("data.split_seed") is None else "data.split_seed"
    seed = config.get(key)
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**63):
        raise InputError(f"its config has `{key}` = {seed!r}, but a seed is a whole number from 0")
    return seed
