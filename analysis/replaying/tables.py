"""Reads one run's table of a replay, and writes the table of a whole sweep."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from analysis.run_labels import run_labels
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.cells import UNDEFINED, csv_text
from lit_grok.runs.folder import RunFolder

_SOURCE = ("epoch", "snapshot", "training_commit", "analysis_commit")


@dataclass(frozen=True)
class SnapshotRow:
    """One snapshot's line: its `source` columns, and by tag a number, `undefined` or nothing."""

    source: dict[str, str]
    values: dict[str, float | str]

    @property
    def epoch(self) -> int:
        return int(self.source["epoch"])


def read_table(path: Path) -> list[SnapshotRow]:
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    tags = header[len(_SOURCE) :]
    return [
        SnapshotRow(
            dict(zip(_SOURCE, line, strict=False)),
            dict(zip(tags, map(_number, line[len(_SOURCE) :]), strict=True)),
        )
        for line in lines
    ]


def write_sweep_table(sweep: Path, label: str, written: Mapping[RunFolder, Path]) -> Path:
    """Join the runs' tables, with a row a run and snapshot. A tag that a run lacks is blank."""
    rows = []
    for run, path in written.items():
        labels = run_labels(run)
        for row in read_table(path):
            taken = labels | row.source
            rows.append(taken | {f"tag/{k}" if k in taken else k: x for k, x in row.values.items()})
    columns = [*dict.fromkeys(column for row in rows for column in row)]
    path = sweep / "analysis" / f"{label}.csv"
    path.parent.mkdir(exist_ok=True)
    write_atomic(path, csv_text([columns, *(map(row.get, columns) for row in rows)]))
    return path


def _number(cell: str) -> float | str:
    """A cell as a number if it is one, so that a negative one is not marked as text again."""
    return cell if cell in ("", UNDEFINED) else float(cell)
