"""From a file to its rows of cells. The extension names the container; any other is text."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np

from lit_grok.errors import InputError
from lit_grok.groups.tables.rows import MAX_SIDE, TOO_LARGE, Row, spelt_rows, table_rows
from lit_grok.groups.tables.text import split_text

# numpy.savetxt's default format takes 105 MB at the largest order.
MAX_FILE_BYTES = 128_000_000
_LIMIT = f"larger than the limit of {MAX_FILE_BYTES // 10**6} MB"

Entry = TypeVar("Entry")


def read_rows(path: Path) -> list[Row]:
    """The table's rows, headers included. Nothing in the file is run."""
    return _read(path, table_rows, False)


def read_cells(path: Path) -> list[Row]:
    """All of the file's rows, with its notes and with each empty cell in its place."""
    return _read(path, spelt_rows, True)


def _read(path: Path, tidy: Callable[[Iterable[Row]], list[Row]], keep_empty: bool) -> list[Row]:
    text = partial(_text, keep_empty=keep_empty)
    kind, read = _CONTAINERS.get(path.suffix.lower(), ("text", text))
    data = _read_bytes(path)
    try:
        return tidy(read(data))
    except InputError:
        raise
    except Exception as error:  # bad bytes can raise nearly anything in a library's parser
        raise InputError(f"this cannot be read as {kind}: {str(error)[:200]}") from None


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_FILE_BYTES:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
            if len(data) <= MAX_FILE_BYTES:
                return data
    except OSError as error:
        raise InputError(f"cannot read this table: {error.strerror}") from None
    raise InputError(f"the file is {_LIMIT}")


def _text(data: bytes, keep_empty: bool) -> Iterable[Row]:
    from bs4 import UnicodeDammit

    # A byte-order mark comes first. Detection by statistics would misread a table's few symbols.
    encodings = ["utf-8", "cp1252", "latin-1"]
    text = UnicodeDammit(data or b"\n", user_encodings=encodings).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"this is not text; save the table as CSV, or as {', '.join(_CONTAINERS)}")
    return split_text(text, keep_empty)


def _npy(data: bytes) -> Iterable[Row]:
    return _array(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))


def _npz(data: bytes) -> Iterable[Row]:
    arrays = np.load(_zipped(data), allow_pickle=False)
    return _array(_the_table({k: a for k, a in arrays.items() if a.ndim == 2}, "2-D array"))


def _array(array: np.ndarray) -> Iterable[Row]:
    if array.ndim != 2:
        raise InputError(f"a table has two axes, but this array's shape is {array.shape}")
    if array.size > MAX_SIDE**2:
        raise InputError(f"{TOO_LARGE}, and this array's shape is {array.shape}")
    return _numbered(row.tolist() for row in array)


def _json(data: bytes) -> Iterable[Row]:
    found = json.loads(data)
    entries = found if isinstance(found, dict) else {"": found}
    nested = {
        key: value
        for key, value in entries.items()
        if isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    }
    rows, names = _the_table(nested, "list of rows"), entries.get("elements")
    if isinstance(names, list) and sorted(map(str, names)) == sorted(map(str, rows[0])):
        sided = ([name, *row] for name, row in zip(names, rows, strict=True))
        return _numbered([names, *sided], start=0)
    return _numbered(rows)


def _xml(data: bytes) -> Iterable[Row]:
    """Group Explorer's `<row> 0 1 2 </row>`, or rows with an element for each cell."""
    rows = ElementTree.fromstring(data).iterfind(".//{*}row")
    return _numbered([cell.text for cell in row] or (row.text or "").split() for row in rows)


def _workbook(data: bytes) -> Iterable[Row]:
    from openpyxl import load_workbook

    sheets = {}
    for sheet in load_workbook(_zipped(data), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        rows = spelt_rows(_numbered(sheet.values))
        if table_rows(rows):  # a sheet leaves out the empty cells at a row's end
            width = max(len(row.cells) for row in rows)
            sheets[sheet.title] = [Row(at, row + [""] * (width - len(row))) for at, row in rows]
    return _the_table(sheets, "sheet of rows")


def _zipped(data: bytes) -> io.BytesIO:
    if sum(member.file_size for member in ZipFile(io.BytesIO(data)).infolist()) > MAX_FILE_BYTES:
        raise InputError(f"unpacked, the file is {_LIMIT}")
    return io.BytesIO(data)


def _the_table(entries: Mapping[str, Entry], what: str) -> Entry:
    named = [key for key in entries if "table" in key.lower()] or list(entries)
    if not named:
        raise InputError(f"found no table: the file holds no {what}")
    if len(named) > 1:
        raise InputError(
            f"the file holds more than one {what} ({', '.join(named)[:200]}); keep one, or have "
            "`table` in the name of only one"
        )
    return entries[named[0]]


def _numbered(rows: Iterable[Iterable[Any]], start: int = 1) -> Iterator[Row]:
    for line, cells in enumerate(rows, start):
        yield Row(line, ["" if cell is None else str(cell) for cell in cells])


_CONTAINERS: dict[str, tuple[str, Callable[[bytes], Iterable[Row]]]] = {
    ".npy": ("a NumPy array of numbers or text", _npy),
    ".npz": ("NumPy arrays of numbers or text", _npz),
    ".json": ("JSON", _json),
    ".xml": ("XML", _xml),
    ".group": ("XML", _xml),
    ".xlsx": ("a workbook", _workbook),
}
