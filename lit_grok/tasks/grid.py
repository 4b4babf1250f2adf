"""Finds an n × n table in a file, among headers and notes, where a cell may be blank."""

from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lit_grok.errors import InputError
from lit_grok.groups.tables.containers import read_cells
from lit_grok.groups.tables.rows import Row, is_integer

BLANKS = ("", "-", "–", "—", ".", "?", "-1", "nan", "na", "n/a", "#n/a", "none", "null")
_WORDS = frozenset({*BLANKS, "true", "false"})


class Cell(NamedTuple):
    line: int
    text: str


class Grid(NamedTuple):
    cells: list[Cell]  # row by row
    counts_from_1: bool  # in a header, or in the a and b of a list of pairs


def read_grid(path: Path, n: int) -> Grid:
    """A header counts the elements in order, so a lost or an extra line cannot pass for one."""
    found = [Row(line, [cell.lower() for cell in cells]) for line, cells in read_cells(path)]
    tabular = [i for i, row in enumerate(found) if _is_tabular(row.cells)]
    if not tabular:
        raise InputError("found no table of numbers in it")
    rows = found[tabular[0] : tabular[-1] + 1]
    filled = [row for row in rows if any(row.cells)]
    above = [row.cells for row in found[: tabular[0]] if any(row.cells)]
    if len(filled) > n + 1 and (columns := _pair_columns(filled, above[-1] if above else [])):
        return _of_pairs(filled, columns, n)

    # A row with no value is a blank row of the table only if the table needs it.
    runs = (list(run) for _, run in groupby(found, lambda row: _is_prose(row.cells)))
    with_edges = next((run for run in runs if rows[0] in run and rows[-1] in run), rows)
    for candidate in (rows, filled, with_edges):
        if len(candidate) == n:
            if _counts(_trimmed(candidate[0].cells)[-n:], n) and with_edges[-1] != candidate[-1]:
                raise InputError(_unclear("row"))
            return _of_rows(candidate, None, n)
        if len(candidate) == n + 1 and _counts(_trimmed(candidate[0].cells)[-n:], n):
            return _of_rows(candidate[1:], candidate[0], n)
    hint = ""
    if len(filled) == n + 1:
        hint = f", which line {filled[0].line} does not"
    elif len(filled) > 2 * n:
        hint = "; a list of pairs has just three columns: a, b and the value"
    raise InputError(f"it has {len(filled)} rows, but {_wanted(n)}{hint}")


def _wanted(n: int) -> str:
    return f"the group's order calls for {n}, apart from any header that counts them in order"


def _unclear(line: str) -> str:
    return (
        f"its first {line} counts in order and its last is empty, so it is unclear which of them "
        f"is the table's; delete the empty {line}, or put - in its cells if they are blank"
    )


def _is_prose(cells: list[str]) -> bool:
    return any(cells) and not _is_tabular(cells)


def _is_tabular(cells: list[str]) -> bool:
    """Whether most of a line's values are numbers. A lone number may be a title."""
    values = [cell for cell in cells if cell]
    known = sum(cell in _WORDS or is_integer(cell) for cell in values)
    return len(cells) > 1 and 2 * known > len(values)


def _counts(cells: list[str], n: int) -> bool:
    return any(cells == [str(g + first) for g in range(n)] for first in (0, 1))


def _span(rows: list[Row]) -> range:
    """The columns from the first that holds a value to the last."""
    used = {i for row in rows for i, cell in enumerate(row.cells) if cell}
    return range(min(used, default=0), max(used, default=-1) + 1)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: _span([Row(0, cells)]).stop]


def _of_rows(rows: list[Row], header: Row | None, n: int) -> Grid:
    """Cut out the columns: under the header, beside a column that counts, or all that there are."""
    used, top = _span(rows), _trimmed(header.cells) if header else []
    side = [row.cells[used.start] if len(row.cells) > used.start else "" for row in rows]
    if header and len(top) - n <= used.start and used.stop <= len(top):
        start = len(top) - n
    elif len(used) == n and not header:
        start = used.start
        if _counts(side, n) and all(len(row.cells) > used.stop for row in rows):
            raise InputError(_unclear("column"))
    elif _counts(side, n) and max(len(row.cells) for row in rows) > used.start + n:
        start = used.start + 1
    elif len(used) < n and all(len(row.cells) == n for row in rows):
        start = 0
    else:
        start = used.start
        if len(used) < n < len(rows[0].cells):
            raise InputError(
                f"{len(used)} of its columns hold values, and it is unclear which others are the "
                "table's; put - in the blank cells"
            )
    for line, cells in rows:
        if len(cells) < start + n or any(cells[start + n :]):
            count = len(cells if len(cells) < start + n else _trimmed(cells)) - start
            raise InputError(f"line {line} has {count} cells, but {_wanted(n)}")
    numbers = top[-1:] + (side[-1:] if used.start < start else [])
    found = [Cell(line, text) for line, cells in rows for text in cells[start : start + n]]
    return Grid(found, str(n) in numbers)


def _pair_columns(rows: list[Row], header: list[str]) -> list[int]:
    """The columns of a, b and the value, if the rows list pairs. An index column has no name."""
    others = [i for i, name in enumerate(header) if name not in ("a", "b", "")]
    if {"a", "b"} <= set(header) and len(others) == 1:
        return [header.index("a"), header.index("b"), *others]
    return [*used] if len(used := _span(rows)) == 3 else []


def _of_pairs(rows: list[Row], columns: list[int], n: int) -> Grid:
    """Lines of a, b and a value. A pair that has no line is blank."""
    lines = {at: [cells[i] if i < len(cells) else "" for i in columns] for at, cells in rows}
    first = int(any(str(n) in cells[:2] for cells in lines.values()))
    elements = {str(g + first): g for g in range(n)}
    found: dict[int, Cell] = {}
    for line, (a, b, value) in lines.items():
        if a not in elements or b not in elements:
            raise InputError(
                f"line {line} gives the pair {a[:40]}, {b[:40]}, but a and b are numbers from "
                f"{first} to {n - 1 + first}"
            )
        if (pair := elements[a] * n + elements[b]) in found:
            raise InputError(
                f"line {line} gives the pair {a}, {b} a second time; each line holds a, b and "
                "their value, in that order"
            )
        found[pair] = Cell(line, value)
    if len({pair // n for pair in found} | {pair % n for pair in found}) < n:
        raise InputError(f"its pairs hold fewer elements than the group's {n}")
    return Grid([found.get(pair, Cell(0, "")) for pair in range(n * n)], bool(first))
