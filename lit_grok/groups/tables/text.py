"""From text to its lines of cells, whatever wrote it."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from lit_grok.errors import InputError
from lit_grok.groups.tables.rows import MAX_PAIR_ROWS, Row

_LINE = re.compile(r"([^\n]+)")
_LIST = re.compile(r"\[([^][]*)\]")
_RULE = re.compile(r"[\s+|:]*[-=]{2}[-=\s+|:]*|[\s|:-]+")  # Sage's +---, Markdown's |:-:|
_ENCLOSED = re.compile(r'"[^"]*"|\([^()]*\)|\[[^][]*\]')
# Two opening brackets, before any quote on their line: a quoted name may hold brackets too.
_NESTED_LIST = re.compile(r'^[^"\[\n]*+\[(?=\s*+\[)', re.MULTILINE)
_NESTED_BRACES = re.compile(r"^(?:[^=\n]*+=)? *+\{\s*+\{\s*+[0-9]", re.MULTILINE)


def split_text(text: str, keep_empty: bool = False) -> Iterator[Row]:
    """The text's rows. With `keep_empty`, a separator at a line's end stands beside a cell."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _NESTED_BRACES.search(text):
        text = text.replace("{", "[").replace("}", "]")
    nested = _NESTED_LIST.search(text)
    ends = " " if keep_empty and not nested else " \t,;"
    found = _matches(_LIST if nested else _LINE, text, nested.end() if nested else 0, ends)
    lines = list(islice(found, MAX_PAIR_ROWS + 1))  # one more than is ever accepted
    filled = [line for _, line in lines if line.strip(' \t,;"')]
    separator = _separator(filled[len(filled) // 2 :][-10:])
    return (Row(at, _cells(at, line, separator)) for at, line in lines)


def _matches(
    pattern: re.Pattern[str], text: str, start: int, ends: str
) -> Iterator[tuple[int, str]]:
    """Each match that holds cells, with its line number, and without the characters `ends`."""
    line, position = 1, 0
    for match in pattern.finditer(text, start):
        if match[1].strip(ends + '"') and not _RULE.fullmatch(match[1].strip("\t") or "."):
            line, position = line + text.count("\n", position, match.start()), match.start()
            yield line, _unwrapped(match[1].strip(ends))


def _unwrapped(row: str) -> str:
    """GAP breaks long lines, and may print a row as `1 .. 8`. Sage puts each row in brackets."""
    row = row.replace("\\\n", "").replace("\n", " ")
    if match := re.fullmatch(r"\s*1 \.\. ([0-9]{1,4})\s*", row):
        return ",".join(str(g + 1) for g in range(int(match[1])))
    return match[1] if (match := _LIST.fullmatch(row)) else row


def _separator(lines: list[str]) -> str:
    """Commas and spaces occur within names and numbers too, and Sage has one bar in a line."""
    bare = [_ENCLOSED.sub("", line[:10_000]) for line in lines]
    for separator, least in (("\t", 1), (";", 1), (",", 1), ("|", 4)):
        if 2 * sum(line.count(separator) >= least for line in bare) >= len(bare):
            return separator
    return " "


def _cells(at: int, line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.replace("|", " ").split())
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {at} is not a row of a table: {error}") from None
