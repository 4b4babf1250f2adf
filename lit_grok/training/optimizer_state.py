"""What last.ckpt holds of the optimiser, which a modifier may have changed or replaced."""

from collections.abc import Mapping
from typing import Any

from lit_grok.errors import NotRepeated
from lit_grok.training.trainer import GrokTrainer


def optimizer_state(trainer: GrokTrainer) -> dict[str, Any]:
    (optimizer,), weights = trainer.optimizers, dict(trainer.module.model.named_parameters())
    return {
        "class": type(optimizer).__name__,
        "weights": _names(trainer),
        "state_dict": optimizer.state_dict(),
        "schedulers": [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
        "frozen": [name for name, weight in weights.items() if not weight.requires_grad],
        "clip": trainer.gradient_clip_val,
    }


def is_same_optimizer(trainer: GrokTrainer, stored: Mapping[str, Any]) -> bool:
    present = type(trainer.optimizers[0]).__name__, _names(trainer)
    return present == (stored["class"], stored["weights"])


def load_optimizer_state(trainer: GrokTrainer, stored: Mapping[str, Any]) -> None:
    if not is_same_optimizer(trainer, stored):
        raise NotRepeated(f"a modifier had replaced its optimiser with a {stored['class']}")
    (optimizer,), state = trainer.optimizers, stored["state_dict"]
    both = zip(optimizer.param_groups, state["param_groups"], strict=True)
    optimizer.load_state_dict({**state, "param_groups": [own | kept for own, kept in both]})
    for config, kept in zip(trainer.lr_scheduler_configs, stored["schedulers"], strict=False):
        config.scheduler.load_state_dict(kept)
    for name, weight in trainer.module.model.named_parameters():
        weight.requires_grad_(name not in stored["frozen"])
    trainer.gradient_clip_val = stored["clip"]


def _names(trainer: GrokTrainer) -> list[list[str]]:
    names = {weight: name for name, weight in trainer.module.model.named_parameters()}
    groups = trainer.optimizers[0].param_groups
    return [[names.get(weight, "") for weight in group["params"]] for group in groups]
