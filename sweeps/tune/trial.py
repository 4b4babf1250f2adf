"""A trial as Tune sees it: a run's settings go in, and flat metrics come out."""

import gc
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ray import tune

from lit_grok.config import RunConfig
from lit_grok.errors import RunError
from lit_grok.events import Evaluation
from lit_grok.experiment import Resolver
from lit_grok.lazy import import_for_good
from sweeps.planning.job import Job, Settings, Update
from sweeps.planning.plan import plan_experiments

_PLAIN = [field.name for field in fields(Update) if field.name != "last"]
_EVALUATED = [key for key in Evaluation.model_fields if key != "epoch"]


def trainable(out: str | Path, **fixed: Any) -> Callable[[dict[str, Any]], None]:
    """For your own Tuner, whose `param_space` has config keys. Each trial is a run in `out`."""
    here = Path.cwd()

    def trial(config: dict[str, Any]) -> None:
        os.chdir(here)
        experiment = Resolver()(RunConfig.parse(fixed | config))
        (job,) = plan_experiments([("", experiment)], here / Path(out).expanduser()).jobs
        job.folder.path.parent.mkdir(parents=True, exist_ok=True)
        last = run_trial([job], Settings(here, wait_for_locks=True), lambda: False)
        if last and last[0].error:
            raise RunError(last[0].error)

    return trial


def trial_config(jobs: Sequence[Job]) -> dict[str, Any]:
    """Every config key, and `run`. Where the runs of a pack differ, a tuple has each one's."""
    rows = [{"run": job.name, **job.config.model_dump()} for job in jobs]
    columns = {key: tuple(row[key] for row in rows) for key in rows[0]}
    return {key: values if len(set(values)) > 1 else values[0] for key, values in columns.items()}


def run_trial(
    jobs: Sequence[Job],
    settings: Settings,
    stopping: Callable[[], bool],
    cores: Callable[[], int] = lambda: 1,
) -> list[Update]:
    """Returns each run's last update."""
    import_for_good("sweeps.execution.worker")  # only workers pay for importing Lightning
    from sweeps.execution.worker import Worker

    latest: dict[str, Update] = {}

    def report(updates: list[Update]) -> None:
        latest.update((update.run, update) for update in updates)
        tune.report(metrics_of([latest.get(job.name) for job in jobs]))

    with suppress(OSError):  # a callback's relative paths mean what they do at the user's prompt
        os.chdir(settings.working_folder)
    Worker(settings, report, stopping, cores=cores).train(jobs)
    gc.collect()  # a worker is reused, and a Trainer's cycles would hold each run's buffers
    if not latest:
        tune.report({"stopped": True})  # Tune prints a line about a trial that never reported
    return [*latest.values()]


def metrics_of(updates: Sequence[Update | None]) -> dict[str, Any]:
    """A pack's Nth run has `N/` first. A searcher needs numbers: what is unknown is NaN, and
    the grok epoch of a run that has not grokked is infinite, so that it ranks last.
    """
    metrics = {}
    for index, update in enumerate(updates):
        if update is None:
            continue
        row = (update.last.model_dump() if update.last else dict.fromkeys(_EVALUATED)) | {
            key: value for key, value in asdict(update).items() if key in _PLAIN
        }
        blanks = {"error": "", "note": "", "grok_epoch": math.inf}
        for key, value in row.items():
            name = f"{index}/{key}" if len(updates) > 1 else key
            metrics[name] = blanks.get(key, math.nan) if value is None else value
    return metrics


def updates_in(metrics: Mapping[str, Any]) -> Iterator[Update]:
    """The inverse of `metrics_of`."""
    for prefix in (key[:-3] for key in metrics if key.rpartition("/")[2] == "run"):
        row = {key: metrics[prefix + key] for key in (*_PLAIN, *_EVALUATED)}
        for key, value in row.items():
            if value == "" or (isinstance(value, float) and not math.isfinite(value)):
                row[key] = None
        last = None if row["test_acc"] is None else Evaluation.model_validate(row)
        yield Update(last=last, **{key: row[key] for key in _PLAIN})
