"""A config with all that it names looked up: the group, the labels and the classes."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from lit_grok.config import RunConfig
from lit_grok.errors import InputError
from lit_grok.groups import Group, load_group
from lit_grok.naming import registry
from lit_grok.naming.kinds import MODEL, OPTIMIZER
from lit_grok.tasks.formulas import PRODUCT
from lit_grok.tasks.task import Task, load_task

_WIDTHS = ("d_model", "d_mlp", "n_heads")
_ARCHITECTURE = ("activation", "n_layers", "layer_norm", "bias")
# An optimiser's arguments that config keys fill.
OPTIMIZER_KEYS = {"lr": ("lr",), "betas": ("beta1", "beta2"), "weight_decay": ("weight_decay",)}


@dataclass(frozen=True, eq=False)
class Experiment:
    """One run's config and task.

    `sources` tells, by its pin, where a user's class was loaded from. `idle` holds the keys that
    were set, with the class that has no use for each.
    """

    config: RunConfig
    task: Task
    sources: Mapping[str, tuple[str, Path]] = field(default_factory=dict)
    idle: Mapping[str, str] = field(default_factory=dict)

    @property
    def group(self) -> Group:
        return self.task.group

    @property
    def identity(self) -> str:
        """A hash that is equal for two runs exactly when one is the start of the other."""
        config, task = self.config, self.task
        is_full = (config.batch_size or 0) >= task.train_count(config.train_frac)
        meant = {
            "task": PRODUCT if task.is_product else task.digest,
            "batch_size": None if is_full else config.batch_size,
        }
        return config.model_copy(update=meant).identity(self.group.digest)

    def with_larger_budget(self, other: RunConfig) -> Self:
        return replace(self, config=self.config.with_larger_budget(other))

    def load_classes(self) -> None:
        """Load the users' classes, in another process than the one that resolved them."""
        for key, kind in RunConfig.kinds().items():
            for spec in self.config.specs(key):
                if spec.pin in self.sources:
                    source, folder = self.sources[spec.pin]
                    registry.load(kind, replace(spec, source=source), folder)


class Resolver:
    """Turns what users typed into experiments. It reads each file once, so it is short-lived."""

    def __init__(self) -> None:
        self._group, self._task = cache(load_group), cache(load_task)
        self._pin = cache(_pin)

    def __call__(
        self,
        config: RunConfig,
        folders: Mapping[str, Path] | None = None,
        group: Group | None = None,
    ) -> Experiment:
        """`folders` tells where each key's relative path starts; by default the working folder."""
        here = Path.cwd()

        def folder(key: str) -> Path:
            return here / (folders or {}).get(key, "")

        try:
            group = group or self._group(config.group, (folders or {}).get("group"))
        except InputError as error:
            raise InputError(f"`group`: {error}") from None
        name, task = self._task(config.task, group, folder("task"))
        _check_split(config, task)
        changes: dict[str, Any] = {"group": group.name, "task": name}
        sources: dict[str, tuple[str, Path]] = {}
        for key in RunConfig.kinds():
            text = getattr(config, key)
            if text != RunConfig.defaults()[key] and text not in MODEL.names:  # spares torch
                changes[key], found = self._pin(key, text, folder(key))
                sources |= found
        config = RunConfig.parse(config.model_dump(exclude_unset=True) | changes)

        unused = _unused_keys(config)
        blank = {key: 0.0 if key == "weight_decay" else RunConfig.defaults()[key] for key in unused}
        idle = {key: unused[key] for key in unused if getattr(config, key) != blank[key]}
        return Experiment(config.model_copy(update=blank), task, sources, idle)


def _pin(key: str, text: str, folder: Path) -> tuple[str, dict[str, tuple[str, Path]]]:
    """A key's text with pins, and their sources. A published config holds no folder's name."""
    kind, texts, sources = RunConfig.kinds()[key], [], {}
    for spec in RunConfig.parse({"group": "G", key: text}).specs(key):
        if kind is OPTIMIZER and (own := spec.kwargs.keys() & OPTIMIZER_KEYS or spec.args):
            keys = ", ".join(name for names in OPTIMIZER_KEYS.values() for name in names)
            cause = f"set {keys} as keys" if isinstance(own, set) else "name each argument"
            raise InputError(f"`optimizer` {spec}: {cause}")
        try:
            pinned = registry.pin(kind, spec, folder)
        except InputError as error:
            raise InputError(f"`{key}`: {str(error).removeprefix(kind.noun + ' ')}") from error
        if pinned.source:
            sources[pinned.pin] = spec.source, folder
        texts.append(str(replace(pinned, source=Path(pinned.source).name)))
    return "+".join(texts), sources


def optimizer_arguments(cls: type) -> list[str]:
    """Those of OPTIMIZER_KEYS that an optimiser takes, itself or through **options."""
    found: set[str] = set()
    for base in cls.__mro__:
        parameters = inspect.signature(base.__init__).parameters  # type: ignore[misc]
        found |= parameters.keys()
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return [name for name in OPTIMIZER_KEYS if name in found]


def _unused_keys(config: RunConfig) -> dict[str, str]:
    """The keys that a class has no use for. They are blanked, so that a config stays true."""
    unused: dict[str, str] = {}
    if (optimizer := config.spec("optimizer")).name != "adamw":
        taken = optimizer_arguments(registry.find(OPTIMIZER, optimizer))
        keys = (key for name, keys in OPTIMIZER_KEYS.items() if name not in taken for key in keys)
        unused |= dict.fromkeys(keys, optimizer.name)
    if (model := config.spec("model")).source:
        from lit_grok.models import GroupModel

        if not issubclass(registry.find(MODEL, model), GroupModel):
            unused |= dict.fromkeys(_WIDTHS, model.name)
            for key in config.departures().keys() & _ARCHITECTURE:
                raise InputError(
                    f"`{key}` shapes only the built-in models; give {model.name} an argument "
                    f"of its own, as in {model.source}:{model.name}({key}=...)"
                )
    return unused


def _check_split(config: RunConfig, task: Task) -> None:
    pairs, trained = task.group.order**2, task.train_count(config.train_frac)
    if not 0 < trained < pairs:
        raise InputError(
            f"`train_frac` {config.train_frac} puts {trained} of {task.group.name}'s {pairs} pairs "
            "in the training set; training and testing each need at least one"
        )
