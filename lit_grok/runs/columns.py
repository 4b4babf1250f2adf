"""The numbers in a CSV file that training writes, and may be writing now."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lit_grok.errors import DamagedFile


def read_header(path: Path) -> list[str]:
    """The names of the columns; none before the first line is written."""
    if not path.exists():
        return []
    with path.open(errors="replace") as file:
        return file.readline().rstrip("\n").split(",")


def read_columns(path: Path, names: Sequence[str]) -> Float[np.ndarray, "row column"]:
    """Empty before the first row is written. NaN stands for an empty cell."""
    text = path.read_text(errors="replace") if path.exists() else ""
    lines = text.split("\n")[:-1]  # the last is empty, or a live run is writing it
    if not lines:
        return np.empty((0, len(names)))
    header = lines[0].split(",")
    if missing := [name for name in names if name not in header]:
        raise DamagedFile(f"{path} is damaged at line 1: it has no column {missing[0]}")
    wanted = [header.index(name) for name in names]
    table = np.empty((len(lines) - 1, len(names)))
    for row, line in enumerate(lines[1:]):
        cells = line.split(",")
        try:
            if len(cells) != len(header):
                raise ValueError(f"it has {len(cells)} cells, not {len(header)}")
            table[row] = [float(cells[i] or "nan") for i in wanted]
        except ValueError as error:
            raise DamagedFile(f"{path} is damaged at line {row + 2}") from error
    return table
