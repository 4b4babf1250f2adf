"""Files that give a label, or a side of the split, for each pair. They obey no group's laws."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from lit_grok.errors import InputError
from lit_grok.tasks.formulas import BLANK, Table
from lit_grok.tasks.grid import BLANKS, Grid, read_grid

_SIDES = {"0": 0, "1": 1, "false": 0, "true": 1}


def read_pinned(text: str, folder: Path, read: Callable[[Path], Table]) -> tuple[str, Table]:
    """The table at a path, and its name in a config: the file's, with a hash of its values."""
    typed, pin = re.split(r"@(?=[0-9a-f]{8}$)|$", text)[:2]
    path = folder / Path(typed).expanduser()
    try:
        table = read(path)
    except InputError as error:
        raise InputError(f"{error}" if str(path) == typed else f"{path}: {error}") from None
    digest = hashlib.sha256(table.astype("<i8").tobytes()).hexdigest()[:8]
    if pin not in ("", digest):
        raise InputError(f"{path} now holds other values; name it without @{pin} for a new run")
    return f"{path.name}@{digest}", table


def read_labels(path: Path, n: int) -> Table:
    """Row a, column b holds an element's number, or is blank."""
    grid = read_grid(path, n)
    first = int(grid.counts_from_1 or any(cell.text == str(n) for cell in grid.cells))
    meanings = {str(g + first): g for g in range(n)} | dict.fromkeys(BLANKS, BLANK)
    rule = (
        f"the labels here are {first} to {n - 1 + first}: they count from 1 in a table that has "
        f"the number {n} in a header or a cell, and otherwise from 0"
    )
    return _values(grid, meanings, rule).reshape(n, n)


def read_sides(path: Path, n: int) -> Table:
    """Row a, column b holds 1 for a training pair and 0 for a test pair, or is blank."""
    meanings = _SIDES | dict.fromkeys(BLANKS, BLANK)
    rule = "a split has 1 for a training pair and 0 for a test pair"
    return _values(read_grid(path, n), meanings, rule).reshape(n, n)


def _values(grid: Grid, meanings: Mapping[str, int], rule: str) -> Table:
    for line, text in grid.cells:
        if text not in meanings:
            raise InputError(f"line {line} holds {text[:40]!r}, but {rule}")
    return np.array([meanings[cell.text] for cell in grid.cells])
