"""Read the sweeps, measure what is not stored, then write the figures and the page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from analysis.inspecting.parts import chosen_parts, default_parts
from analysis.report.findings import findings
from analysis.report.gallery import (
    FOLDER,
    Drawing,
    page_drawings,
    save_figures,
    setting_drawings,
    swept_drawings,
)
from analysis.report.measures import titles
from analysis.report.page import render_page
from analysis.report.pool import Pool
from analysis.report.record import TRACES, run_record, stored_record
from analysis.report.runs import Run, read_sweeps
from lit_grok.command import tell
from lit_grok.errors import DamagedFile, InputError
from lit_grok.events import COMPARED_AT
from lit_grok.instruments.result import Json
from lit_grok.runs.answers import Answer, read_answers
from lit_grok.runs.atomic import write_atomic
from lit_grok.wording import counted


@dataclass(frozen=True)
class Report:
    """`found` is the JSON. Figures, by setting and kind and by swept keys, are not drawn yet."""

    found: Json
    runs: list[Run]
    records: dict[str, Json]
    of_settings: dict[str, dict[str, Drawing]]
    of_swept: dict[str, Drawing]
    pool: Pool


def write_report(
    sweeps: list[Path],
    only: str | None,
    as_json: bool,
    workers: int | None = None,
    models: Sequence[str] = (),
    instruments: Sequence[str] = (),
    at: float | None = None,
) -> int:
    """Returns the exit status: 1 if a file was damaged. The page is written all the same."""
    report = make_report(sweeps, only, workers, models, instruments, at)
    found = report.found
    drawings = page_drawings(
        found, report.runs, report.records, report.of_settings, report.of_swept
    )
    previews = save_figures(sweeps[0] / FOLDER, drawings, report.pool)
    page = sweeps[0] / "report.html"
    # A file's name may hold bytes that are not text.
    write_atomic(page, render_page(found, previews).encode(errors="replace"))
    if as_json:
        tell(f"wrote {page}")
        print(json.dumps(found, allow_nan=False))
    else:
        print(*found["summary"], sep="\n")
        print(
            f"Wrote {page}, and its {counted(len(previews), 'figure')} as PDF and PNG in {FOLDER}/"
        )
    return 1 if found["problems"] else 0


def make_report(
    sweeps: Sequence[Path],
    only: str | None,
    workers: int | None = None,
    models: Sequence[str] = (),
    instruments: Sequence[str] = (),
    at: float | None = None,
) -> Report:
    at = COMPARED_AT if at is None else at
    if not 1 <= at < math.inf:
        raise InputError(f"--at {at}: give a multiple of the grok epoch, from 1")
    parts = chosen_parts(only, instruments, [TRACES] if only is None else [TRACES, "none"])
    if only and "none" in map(str, parts) and "," in only:
        raise InputError("--only: `none` cannot be given together with a part")
    parts = [part for part in parts if part.name != "none"]
    pool = Pool(workers if parts else 1)  # with no part, a process costs more than it saves
    runs, problems, repeats = read_sweeps(sweeps)
    answers: dict[str, Answer] = {}
    for sweep in sweeps:
        try:
            answers |= {answer.id: answer for answer in read_answers(sweep)}
        except DamagedFile as error:
            problems.append(str(error).replace(str(sweep), sweep.resolve().name, 1))
    records = {run.id: record for run in runs if (record := stored_record(run, parts, at))}
    lacking = [run for run in runs if run.id not in records]
    measure = partial(run_record, parts=[part.given for part in parts], models=models, at=at)
    measured = pool.map(measure, lacking, "measuring runs")
    records |= {run.id: record for run, record in zip(lacking, measured, strict=True)}
    problems += [problem for run in runs for problem in records[run.id]["problems"]]
    for note in dict.fromkeys(record["note"] for record in records.values() if record["note"]):
        tell(f"warning: some runs are {note}")
    for problem in problems:
        tell(f"error: {problem}")

    names = [part.name for part in parts]
    found = {
        "sweeps": list(dict.fromkeys(path.resolve().name for path in sweeps)),
        "measured": names,
        "not_measured": [
            name for name in (*map(str, default_parts()), TRACES) if name not in names
        ],
        "compared_at": at,
        "problems": problems,
        "repeats": repeats,
        **findings(runs, records, [*answers.values()]),
    }
    found |= titles(parts, found["runs"])
    rows = {row["id"]: row for row in found["runs"]}
    of_settings = {s["id"]: setting_drawings(s, rows, records) for s in found["settings"]}
    return Report(found, runs, records, of_settings, swept_drawings(found["swept"]), pool)
