"""A file's rows of cells, rid of all that is not the table."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from lit_grok.errors import InputError
from lit_grok.groups.axioms import MAX_ORDER

MAX_SIDE = MAX_ORDER + 100  # room for a header and titles
_MAX_PAIR_ORDER = 720
MAX_PAIR_ROWS = _MAX_PAIR_ORDER**2 + 100
TOO_LARGE = (
    f"the table is too large: the largest accepted order is {MAX_ORDER:,} "
    f"({_MAX_PAIR_ORDER} with a line for each pair)"
)

_NUMBER = re.compile(r"[+-]?[0-9]{1,15}([.,][0-9]*)?([eE][+-][0-9]{1,2})?")
_MARKED_UP = re.compile(r"(\*\*|\$|`)(.{1,200})\1")  # Markdown's bold, mathematics and code


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_integer(cell: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,15}", cell) is not None


def table_rows(found: Iterable[Row]) -> list[Row]:
    """The rows without titles, notes or empty ends, and with one spelling of a whole number."""
    rows: list[Row] = []
    spell = cache(_spelling)
    for line, cells in found:
        if not (filled := [i for i, cell in enumerate(cells) if cell.strip()]):
            continue
        if len(filled) > MAX_ORDER + 1:
            raise InputError(f"{TOO_LARGE}, and line {line} has {len(filled):,} cells")
        rows.append(Row(line, list(map(spell, cells[filled[0] : filled[-1] + 1]))))
        if len(rows) > (MAX_PAIR_ROWS if len(rows[len(rows) // 2].cells) == 3 else MAX_SIDE):
            raise InputError(f"{TOO_LARGE}, and this file has over {len(rows) - 1:,} rows")
    rows = _without_prose(rows)
    if short := next((row for row in rows if "..." in row.cells), None):
        raise InputError(
            f"line {short.line} has `...` for cells that were left out: this is a shortened print, "
            "as NumPy makes of a large array; save all of it, with numpy.save or numpy.savetxt"
        )
    return rows


def spelt_rows(found: Iterable[Row]) -> list[Row]:
    """Every row, with one spelling of each whole number. Far from any table, empty cells go."""
    rows: list[Row] = []
    spell, cells_left = cache(_spelling), 2 * MAX_SIDE**2
    for line, cells in found:
        if any(cell.strip() for cell in cells[MAX_SIDE:]):
            raise InputError(f"{TOO_LARGE}, and line {line} has {len(cells):,} cells")
        if len(rows) < MAX_SIDE or any(cells):
            rows.append(Row(line, list(map(spell, cells[:MAX_SIDE]))))
            cells_left -= len(rows[-1].cells)
        if cells_left < 0 or len(rows) > MAX_PAIR_ROWS:
            raise InputError(f"{TOO_LARGE}, and this file has over {len(rows) - 1:,} rows")
    return rows


def _spelling(cell: str) -> str:
    cell = cell.strip()
    if marked := _MARKED_UP.fullmatch(cell):
        return _spelling(marked[2])
    if _NUMBER.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return str(int(value))
    return cell


def _without_prose(rows: list[Row]) -> list[Row]:
    """Most of a table row's cells are numbers, or names that recur on other lines.

    A row that is dropped by mistake leaves a table that is not square, which is refused.
    """
    lines_with = Counter(cell for row in rows for cell in set(row.cells))
    elements = {cell for cell, count in lines_with.items() if count > 1 or is_integer(cell)}
    tabular = [
        i
        for i, (_, cells) in enumerate(rows)
        if 2 * sum(map(elements.__contains__, cells)) > len(cells) > 1
    ]
    if not tabular:
        return []
    first, last = tabular[0], tabular[-1]
    if first and last - first > 3 and len(rows[first - 1].cells) == len(rows[last].cells) == 3:
        first -= 1  # the names of the columns, in a list of pairs
    return rows[first : last + 1]
