"""From a table file's text to its rows of cells, whatever wrote it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from lit_grok.errors import InputError
from lit_grok.groups.axioms import MAX_ORDER

_MAX_LINES = MAX_ORDER + 100  # room for a header and titles
_TOO_LARGE = f"the table is too large: the largest accepted order is {MAX_ORDER:,}"
_LINE = re.compile(r"([^\n]+)")
_LIST = re.compile(r"\[([^][]*)\]")
_NUMBER = re.compile(r"[+-]?[0-9]{1,15}([.,][0-9]*)?([eE][+-][0-9]{1,2})?")
_RULE = re.compile(r"[\s+|:]*[-=]{2}[-=\s+|:]*")  # Sage's +---, Markdown's |---|
_ENCLOSED = re.compile(r'"[^"]*"|\([^()]*\)|\[[^][]*\]')
# Two opening brackets, before any quote on their line: a quoted name may hold brackets too.
_NESTED_LIST = re.compile(r'^[^"\[\n]*+\[(?=\s*+\[)', re.MULTILINE)


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_integer(cell: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,15}", cell) is not None


def split_rows(text: str) -> list[Row]:
    """The table's rows, header included, without the titles above it or the notes below.

    Empty cells at a row's ends are dropped, and every spelling of a whole number becomes one.
    """
    if nested := _NESTED_LIST.search(text):
        lines = [(at, _unwrapped(row)) for at, row in _matches(_LIST, text, nested.end())]
    else:
        lines = [(at, _unbracketed(line)) for at, line in _matches(_LINE, text, 0)]
    separator = _separator([line for _, line in lines[len(lines) // 2 :][-10:]])
    spell = cache(_spelling)
    rows = [Row(at, list(map(spell, _cells(at, line, separator)))) for at, line in lines]
    return rows if nested else _without_prose(rows)


def _unwrapped(row: str) -> str:
    """GAP breaks long lines, at times with a backslash, and may print a row as `1 .. 8`."""
    row = row.replace("\\\n", "").replace("\n", " ")
    if match := re.fullmatch(r"\s*1 \.\. ([0-9]{1,4})\s*", row):
        return ",".join(str(g + 1) for g in range(int(match[1])))
    return row


def _unbracketed(line: str) -> str:
    """Sage prints each row of a matrix in brackets."""
    match = _LIST.fullmatch(line)
    return match[1] if match else line


def _matches(pattern: re.Pattern[str], text: str, start: int) -> Iterator[tuple[int, str]]:
    """Each match that holds cells, with its line number."""
    matches = (
        match
        for match in pattern.finditer(text, start)
        if match[1].strip(' \t,;"') and not _RULE.fullmatch(match[1])
    )
    line, position = 1, 0
    for match in islice(matches, _MAX_LINES):
        line, position = line + text.count("\n", position, match.start()), match.start()
        yield line, match[1].strip(" \t,;")
    if next(matches, None):
        raise InputError(f"{_TOO_LARGE}, and this file has more than {_MAX_LINES:,} rows")


def _separator(lines: list[str]) -> str:
    """Commas and spaces also occur within names and numbers, so they are tried last."""
    bare = [_ENCLOSED.sub("", line[:10_000]) for line in lines]
    for separator in "\t;,":
        if 2 * sum(separator in line for line in bare) >= len(bare):
            return separator
    return " "


def _cells(at: int, line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("|", " ").replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {at} is not a row of a table: {error}") from None
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    if len(filled) > MAX_ORDER + 1:
        raise InputError(f"{_TOO_LARGE}, and line {at} has {len(filled):,} cells")
    return cells[filled[0] : filled[-1] + 1] if filled else []


def _spelling(cell: str) -> str:
    cell = cell.strip()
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
    return rows[tabular[0] : tabular[-1] + 1] if tabular else []
