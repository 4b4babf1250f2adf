"""Reading other people's files, without running anything in them."""

import pickle
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_grok.errors import InputError

_WRAPPERS = ("model_state_dict", "state_dict", "model")
_STEP = re.compile(r"(grokked_)?step_\d+\.pt")


@dataclass(frozen=True)
class Foreign:
    """A file's tensors under their own names. `config` is empty where it holds none."""

    tensors: dict[str, Tensor]
    config: Mapping[str, Any]
    epoch: int


def checkpoint_files(source: Path) -> list[Path]:
    """One file, or the step_N.pt files of a run's folder or of its checkpoints/."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source} does not exist; give a .pt or .npz file, or a run's folder")
    folder = source / "checkpoints" if (source / "checkpoints").is_dir() else source
    files = sorted(path for path in folder.iterdir() if _STEP.fullmatch(path.name))
    if not files:
        raise InputError(f"{source} holds no checkpoints/step_N.pt; name one .pt or .npz file")
    return files


def read_foreign(path: Path) -> Foreign:
    stored = _load(path)
    if not isinstance(stored, Mapping):
        raise InputError(f"it holds a {type(stored).__name__}; save the model's state_dict()")
    wrapper = next((key for key in _WRAPPERS if isinstance(stored.get(key), Mapping)), None)
    tensors, about = (stored, {}) if wrapper is None else (stored[wrapper], stored)
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
            raise InputError(f"`{name}` is not an array of numbers; save the model's state_dict()")
    config, epoch = about.get("config", about.get("cfg", {})), about.get("epoch", 0)
    if not isinstance(config, Mapping):
        raise InputError(f"`config` is a {type(config).__name__}, but should be a dict")
    if type(epoch) is not int or epoch < 0:
        raise InputError(f"`epoch` is {epoch!r}, but should be a whole number from 0")
    return Foreign({str(name): tensor for name, tensor in tensors.items()}, config, epoch)


def _load(path: Path) -> object:
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".pt", ".pth"):
        raise InputError("only .pt and .npz files can be imported")
    try:
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return {name: torch.from_numpy(arrays[name]) for name in arrays}
        with warnings.catch_warnings(action="ignore"):  # of pickle protocols, before a refusal
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            "it is damaged, or holds Python objects that could run code when opened; "
            "save plain tensors with torch.save(model.state_dict(), path)"
        ) from None
    except Exception as error:  # bad bytes can raise nearly anything in a reader
        cause = re.split(r"\. |\n", str(error))[0] or type(error).__name__
        raise InputError(f"it is not a readable {suffix} file of plain arrays ({cause})") from None
