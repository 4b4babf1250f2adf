"""Guesses at a column that keeps a file's rows from being a Cayley table."""

from collections import Counter
from collections.abc import Iterator

from lit_grok.groups.rows import Row

Suspect = tuple[str, list[Row]]


def suspects(rows: list[Row]) -> Iterator[Suspect]:
    """Each possible cause, with the rows as they would be without it."""
    lines_with = Counter(cell for row in rows for cell in set(row.cells))
    # A remark may stand in every line too, but always at its end.
    inner = {cell for row in rows for cell in row.cells[:-1]}
    elements = {cell for cell in inner if lines_with[cell] >= len(rows) - 1}
    if len(rows) > 1 and elements:
        yield from _misplaced_labels(rows, elements)
        yield from _remarks(rows, elements)


def _misplaced_labels(rows: list[Row], elements: set[str]) -> Iterator[Suspect]:
    """They stand under the header's first cell that is no element, or past its end."""
    header = rows[0].cells
    at = next((i for i, cell in enumerate(header) if cell not in elements), len(header))
    if 0 < at < len(rows[1].cells):
        moved = [Row(line, [*c[at : at + 1], *c[:at], *c[at + 1 :]]) for line, c in rows]
        yield f"the rows' labels seem to be in column {at + 1}; move them to the first", moved


def _remarks(rows: list[Row], elements: set[str]) -> Iterator[Suspect]:
    def end(cells: list[str]) -> int:
        return next((i for i in range(len(cells), 0, -1) if cells[i - 1] in elements), 0)

    if first := next((row for row in rows if row.cells and row.cells[-1] not in elements), None):
        cause = f"line {first.line} ends in {first.cells[-1][:40]!r}, which is not an element"
        trimmed = [Row(line, cells[: end(cells)]) for line, cells in rows]
        yield f"{cause}; remove what stands to the right of the table", trimmed
