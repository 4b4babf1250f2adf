"""Finding the weights, the config and the epoch in what a file holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from analysis.importing.files import NoModel, Unreadable
from lit_grok.errors import InputError

_WRAPPERS = ("model_state_dict", "state_dict", "model")
# A list of earlier weights, and the list of their epochs: Nanda's names, then sn-grok's.
_HISTORIES = {"state_dicts": "epochs", "checkpoints": "checkpoint_epochs"}


@dataclass(frozen=True)
class Checkpoint:
    """`tensors` are under the file's own names, and `about` is all that it holds beside them."""

    tensors: dict[str, Tensor]
    about: Mapping[str, Any]
    epoch: int | None


def checkpoints_in(stored: object) -> tuple[list[Checkpoint], list[str]]:
    """The checkpoints of one file, and a warning about any that have to be left out."""
    if not isinstance(stored, Mapping):
        raise NoModel(f"it holds a {type(stored).__name__}; save the model's state_dict()")
    wrapper = next((key for key in _WRAPPERS if _holds_tensors(stored.get(key))), None)
    listed = next((key for key in _HISTORIES if _is_history(stored.get(key))), None)
    if wrapper is None and listed is None:
        return [Checkpoint(_tensors(stored), {}, None)], []
    about = {key: value for key, value in stored.items() if key not in (wrapper, listed)}
    main = [] if wrapper is None else [_checkpoint(stored[wrapper], about, about.get("epoch"))]
    if listed is None:
        return main, []

    epochs = about.get(_HISTORIES[listed])
    if not isinstance(epochs, list | tuple) or len(epochs) != len(stored[listed]):
        reason = f"`{_HISTORIES[listed]}` does not give an epoch for each of its `{listed}`"
        if not main:
            raise InputError(reason)
        return main, [f"only its `{wrapper}` is imported, because {reason}"]
    history = [_checkpoint(w, about, e) for w, e in zip(stored[listed], epochs, strict=True)]
    if not main or main[0].epoch is not None:
        return history + main, []
    if _are_equal(main[0].tensors, history[-1].tensors):
        return history, []
    return main, [
        f"only its `{wrapper}` is imported, because without an `epoch` that has no place among "
        f"its {len(history)} `{listed}`; save it again with one to import them all"
    ]


def without_prefixes(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """The tensors as they are named, and then without each prefix, such as `model.`, in turn."""
    prefixes = {""} | {name[: i + 1] for name in tensors for i, c in enumerate(name) if c == "."}
    for prefix in sorted(prefixes):
        inner = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
        if len(inner) == len(tensors):
            yield inner


def _holds_tensors(value: object) -> bool:
    return isinstance(value, Mapping) and any(isinstance(v, Tensor) for v in value.values())


def _is_history(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_holds_tensors, value))


def _are_equal(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def _checkpoint(weights: Mapping[Any, Any], about: Mapping[str, Any], epoch: Any) -> Checkpoint:
    if epoch is not None and (type(epoch) is not int or epoch < 0):
        raise InputError(f"`epoch` is {epoch!r}, but should be a whole number from 0")
    return Checkpoint(_tensors(weights), about, epoch)


def _tensors(weights: Mapping[Any, Any]) -> dict[str, Tensor]:
    for name, tensor in weights.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
            has_weights = any(isinstance(w, Tensor) and w.ndim > 1 for w in weights.values())
            raise (Unreadable if has_weights else NoModel)(
                f"`{name}` is not an array of numbers; save the model's state_dict()"
            )
    return {str(name): tensor.detach() for name, tensor in weights.items()}
