"""Read the sweeps, measure what is not stored, then write the figures and the page."""

import json
from pathlib import Path

from analysis.inspect_command import Progress
from analysis.report.findings import findings
from analysis.report.gallery import FOLDER, draw_figures
from analysis.report.page import render_page
from analysis.report.record import PARTS, run_record
from analysis.report.runs import read_sweeps
from lit_grok.command import tell
from lit_grok.errors import InputError, unknown
from lit_grok.runs.atomic import write_atomic
from lit_grok.threads import one_thread


def write_report(sweeps: list[Path], only: str | None, as_json: bool) -> int:
    """Returns the exit status: 1 if a file was damaged. The page is written all the same."""
    parts, track = _parts(only), Progress()
    runs, problems, repeats = read_sweeps(sweeps)
    records = {}
    with one_thread():
        for run in track(runs, "measuring runs"):
            records[run.id] = run_record(run, parts)
            problems += records[run.id]["problems"]
    for problem in problems:
        tell(f"error: {problem}")

    found = {
        "sweeps": list(dict.fromkeys(path.resolve().name for path in sweeps)),
        "measured": parts,
        "not_measured": [part for part in PARTS if part not in parts],
        "problems": problems,
        "repeats": repeats,
        **findings(runs, records),
    }
    previews = draw_figures(sweeps[0] / FOLDER, found, runs, records, track)
    page = sweeps[0] / "report.html"
    # A file's name may hold bytes that are not text.
    write_atomic(page, render_page(found, previews).encode(errors="replace"))
    if as_json:
        tell(f"wrote {page}")
        print(json.dumps(found, allow_nan=False))
    else:
        print(f"Wrote {page}, and its {len(previews)} figures as PDF and PNG in {FOLDER}/")
    return 1 if problems else 0


def _parts(only: str | None) -> list[str]:
    asked = list(PARTS) if only is None else [part.strip().lower() for part in only.split(",")]
    for part in asked:
        if part not in (*PARTS, "none"):
            raise InputError(f"--only: {unknown('part', part, (*PARTS, 'none'))}")
    if "none" in asked and len(set(asked)) > 1:
        raise InputError("--only: `none` cannot be given together with a part")
    return [part for part in PARTS if part in asked]
