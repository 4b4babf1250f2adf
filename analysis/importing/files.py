"""Opening other people's files, without running anything in them."""

import json
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from lit_grok.errors import InputError

SUFFIXES = (".pt", ".pth", ".ckpt", ".npz", ".safetensors")
KINDS = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"


class Unreadable(InputError):
    """A file that does not open, and so may or may not be a checkpoint."""


class NoModel(InputError):
    """A file that opens, and holds no weights that we know."""


def load(path: Path) -> object:
    """What the file holds. A safetensors file's metadata stands beside its `state_dict`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise Unreadable(f"only a {KINDS} file can be imported")
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if start and not start.startswith(b"version https://git-lfs"):
            return {".npz": _npz, ".safetensors": _safetensors}.get(suffix, _torch)(path)
    except pickle.UnpicklingError as error:
        if (named := re.search(r"GLOBAL (\S+)", str(error))) is None:
            raise Unreadable("it is damaged, or is not a file that torch.save wrote") from None
        raise Unreadable(
            f"it holds a Python object, `{named[1]}`, and such objects can run code when opened; "
            'where you trust it, save it again as {"model": model.state_dict(), "config": a dict}'
        ) from None
    except Exception as error:  # bad bytes can raise nearly anything in a reader
        cause = re.split(r"\. |\n", str(error))[0] or type(error).__name__
        raise Unreadable(f"it is not a readable {suffix} file of plain arrays ({cause})") from None
    if not start:
        raise Unreadable("it is empty")
    raise Unreadable("it is a Git LFS pointer, and not the weights; fetch them with `git lfs pull`")


def _npz(path: Path) -> object:
    with np.load(path, allow_pickle=False) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays}


def _safetensors(path: Path) -> object:
    def parsed(text: str) -> object:
        try:
            return json.loads(text)
        except ValueError:
            return text

    with safe_open(path, framework="pt") as file:
        about = {key: parsed(text) for key, text in (file.metadata() or {}).items()}
        names = file.keys()
        return about | {"state_dict": {name: file.get_tensor(name) for name in names}}


def _torch(path: Path) -> object:
    # The warnings are of pickle protocols, before a refusal.
    with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_STAND_INS):
        return torch.load(path, map_location="cpu", weights_only=True)


class _NumberType:
    """Stands in for a pickled NumPy dtype, so that none of NumPy's own unpickling is reached."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


def _number(kind: _NumberType, data: bytes) -> object:
    if not re.fullmatch(r"[<>|][biuf]\d", kind.code):
        raise ValueError("it holds a NumPy scalar that is not a number")
    return np.frombuffer(data, kind.code).item()


# TransformerLens's config has NumPy scalars, `attn_scale` among them.
_STAND_INS: list[Any] = [
    (_NumberType, "numpy.dtype"),
    (_number, "numpy.core.multiarray.scalar"),
    (_number, "numpy._core.multiarray.scalar"),
]
