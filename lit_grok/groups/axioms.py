"""The check that a table is a group's, with a witness when it is not."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from lit_grok.errors import InputError

MAX_ORDER = 2048


def as_table(table: ArrayLike) -> Int[np.ndarray, "a b"]:
    """A private, read-only int64 copy of a square array whose cells are among 0 … n − 1."""
    try:
        cells = np.asarray(table)
    except ValueError:
        raise InputError("a Cayley table is square, but these rows differ in length") from None
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1] or cells.size == 0:
        raise InputError(f"a Cayley table is square and not empty, but its shape is {cells.shape}")
    n = len(cells)
    if n > MAX_ORDER:
        raise InputError(f"the table has order {n:,}; the largest accepted is {MAX_ORDER:,}")
    if cells.dtype.kind not in "iuf":
        raise InputError(f"a Cayley table holds whole numbers, but this one holds {cells.dtype}")
    valid = (cells >= 0) & (cells < n)
    if cells.dtype.kind == "f":
        valid &= cells == np.floor(cells)
    if not valid.all():
        a, b = np.argwhere(~valid)[0]
        raise InputError(
            f"not a group: row {a}, column {b} holds {cells[a, b]}, "
            f"but the elements are the whole numbers 0 to {n - 1}"
        )
    copy = np.array(cells, dtype=np.int64, order="C")
    copy.setflags(write=False)
    return copy


def check_axioms(table: Int[np.ndarray, "a b"], labels: Sequence[str] | None = None) -> None:
    """A finite table is a group's exactly when it is an associative Latin square.

    The witness calls element i `labels[i]`, so that it can be found in the user's own file.
    """
    labels = labels or [str(g) for g in range(len(table))]
    for lines, line, cells in ((table, "row", "columns"), (table.T, "column", "rows")):
        if repeat := _repeated_cell(lines):
            at, first, second = repeat
            raise InputError(
                f"not a group: {line} {labels[at]} holds {labels[lines[at, first]]} twice, in "
                f"{cells} {labels[first]} and {labels[second]}; every {line} must hold each "
                "element once"
            )
    if triple := _unassociative_triple(table):
        a, b, c = triple
        left, right = labels[table[table[a, b], c]], labels[table[a, table[b, c]]]
        raise InputError(
            f"not a group: a = {labels[a]}, b = {labels[b]}, c = {labels[c]} do not associate: "
            f"(a·b)·c = {left} but a·(b·c) = {right}; row a, column b must hold a·b"
        )


def _repeated_cell(lines: Int[np.ndarray, "line cell"]) -> tuple[int, int, int] | None:
    seen = np.zeros(lines.shape, dtype=bool)
    seen[np.arange(len(lines))[:, None], lines] = True
    if seen.all():
        return None
    at = int(seen.all(axis=1).argmin())
    first, second = np.flatnonzero(lines[at] == np.bincount(lines[at]).argmax())[:2]
    return at, int(first), int(second)


def _unassociative_triple(table: Int[np.ndarray, "a b"]) -> tuple[int, int, int] | None:
    """Light's test: the b with (a·b)·c = a·(b·c) for all a and c are closed under products.

    In a Latin square they form a group, which each new b at least doubles: log₂ n tests suffice.
    """
    table = table.astype(np.int16)  # a quarter of the memory traffic
    cleared = np.zeros(len(table), dtype=bool)
    while not cleared.all():
        b = int(cleared.argmin())
        differs = table[table[:, b]] != table.take(table[b], axis=1)
        if differs.any():
            a, c = np.argwhere(differs)[0]
            return int(a), b, int(c)
        cleared[b] = True
        size = 0
        while size < len(members := np.flatnonzero(cleared)) < len(table):
            size = len(members)
            cleared[table[np.ix_(members, members)]] = True
    return None
