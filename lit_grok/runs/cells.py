"""Rows of the CSV files that we write, which people open in spreadsheets."""

import csv
import io
from collections.abc import Iterable

UNDEFINED = "undefined"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a leading `'`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    line = " ".join(cell.splitlines())
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line
