"""Cayley tables from files."""

from pathlib import Path

import numpy as np

from lit_grok.errors import InputError


def read_table(path: Path) -> np.ndarray:
    try:
        return np.loadtxt(path, delimiter=",", dtype=np.int64, ndmin=2)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
