"""The tables that the command prints: the shipped spaces, a dry run, and a sweep's outcome."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from analysis.answers import over_seeds
from lit_grok.runs.answers import Answer
from lit_grok.wording import counted, duration
from sweeps.planning.cost import disk_bytes
from sweeps.planning.job import Job, Settings
from sweeps.planning.plan import Plan
from sweeps.planning.space import Space, shipped_spaces
from sweeps.terminal.progress import SweepProgress

_STATES = ("grokked", "not_grokked", "diverged", "unfinished", "not_begun", "failed")
MOST_GROUPS = 12  # at one setting, with a row each
MOST_TABLES = 4  # of answers, seed by seed


def print_spaces(console: Console) -> None:
    table = Table("space", "runs", "arms", "about", box=box.SIMPLE)
    for space in map(Space.load, shipped_spaces()):
        table.add_row(space.name, str(space.size), ", ".join(space.arms), space.about)
    console.print(table)


def print_dry_run(progress: SweepProgress, settings: Settings, start_seconds: float) -> None:
    console, plan, forecast, lines = progress.console, progress.plan, progress.forecast, []
    for job in plan.jobs:
        if plan.is_done(job):
            state = f"done ({plan.stored[job.name].status.replace('_', ' ')})"
        else:
            update = progress.latest[job.name]
            state = f"resume from epoch {update.epoch:,}" if update.epoch else "new"
            state += f", up to {duration(forecast.seconds_at_most(update))}"
            state += f", {settings.engine(job)} engine"
        lines.append("  ".join(filter(None, [job.name, job.arm, plan.setting(job), state])))
    console.out("\n".join(lines))

    remaining, to_come, cores = plan.remaining, progress.to_come, progress.at_once
    done = len(plan.jobs) - len(remaining)
    console.out(f"\n{counted(len(plan.jobs), 'run')} in {plan.out}: {done} done")
    if remaining:
        time = forecast.left([*progress.latest.values()], cores, to_come, start_seconds)
        size = statistics.mean(map(disk_bytes, remaining))
        disk = filesize.decimal(int(size * (len(remaining) + to_come)))
        later = f", and up to {to_come} that depend on them" * bool(to_come)
        console.out(
            f"{len(remaining)} to train{later}: {time} on {counted(cores, 'CPU core')}, and up to "
            f"{disk} of disk; a run that groks stops early"
        )


def print_outcome(console: Console, plan: Plan, failed: Mapping[str, str]) -> None:
    """A row for each group at each setting, or one for all of a setting's many groups."""
    by_group: dict[tuple[str, str, str], list[Job]] = {}
    for job in plan.jobs:
        changers = plan.stored[job.name].changed_by if job.name in plan.stored else []
        setting = " ".join([plan.setting(job), *(f"changed_by={c}" for c in changers)]).strip()
        by_group.setdefault((job.config.group, job.group.digest, setting), []).append(job)
    rows: dict[tuple[str, str, str], list[Job]] = {}
    groups = Counter(setting for *_, setting in by_group)
    for (group, digest, setting), jobs in by_group.items():
        if groups[setting] > MOST_GROUPS:
            group, digest = f"{groups[setting]:,} groups", ""
        rows.setdefault((group, digest, setting), []).extend(jobs)
    has_settings = any(setting for *_, setting in rows)

    def state(job: Job) -> str:
        if job.name in failed:
            return "failed"
        if not job.folder.manifest_path.exists():
            return "not_begun"
        return plan.stored[job.name].status if plan.is_done(job) else "unfinished"

    seen = {state(job) for job in plan.jobs}
    states = [name for name in _STATES if name in seen or name == "grokked"]
    table = Table("group", *["setting"] * has_settings, "runs", box=box.SIMPLE)
    for name in [*states, "grok epoch of those that grokked: median (range)"]:
        table.add_column(name.replace("_", " "), max_width=27)
    for (group, _, setting), jobs in rows.items():
        counts = Counter(map(state, jobs))
        grokked = [plan.stored[job.name] for job in jobs if state(job) == "grokked"]
        epochs = sorted(manifest.epoch_of("grok") or 0 for manifest in grokked)
        cells = [
            group,
            *[setting] * has_settings,
            len(jobs),
            *(counts[name] for name in states),
        ]
        table.add_row(*map(str, cells), _spread(epochs))
    console.print(table)


def print_answers(console: Console, answers: Sequence[Answer]) -> None:
    console.print()
    for entry in (entries := over_seeds(answers)):
        console.print(f"{entry['title']} {entry['sentence']}")
        if len(entries) > MOST_TABLES:
            continue
        table = Table(*entry["header"], box=box.SIMPLE)
        for row in entry["rows"]:
            table.add_row(*map(str, row))
        console.print(table)


def _spread(epochs: Sequence[int]) -> str:
    if len(epochs) < 2:
        return "".join(f"{epoch:,}" for epoch in epochs)
    return f"{statistics.median(epochs):,.0f} ({epochs[0]:,} to {epochs[-1]:,})"
