"""Ray Tune schedules the trials. It holds no state that matters: the run folders do."""

import uuid
from functools import partial
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from lit_grok.runs.atomic import write_atomic
from sweeps.execution.stopping import StopRequest
from sweeps.planning.job import Job, Listener, Settings, Update
from sweeps.planning.trials import Allocation
from sweeps.tune.trial import run_trial

RETRIES = 2  # of a trial whose worker dies. A run that raises an error is not retried.


def tune_trials(
    scratch: Path,
    cores: int,
    memory: int,
    allocation: Allocation,
    stop: StopRequest,
    listen: Listener,
) -> None:
    """Run trials until all have ended, or until those that are running have saved and stopped.

    When no trial waits, those that run share `cores`. On a cluster it is 1, as they lie apart,
    and each asks its node for `memory`.
    """
    stop_file, settings = scratch / "stop", allocation.settings
    watcher = _Watcher(stop, stop_file, listen)
    trial = tune.with_parameters(_trial, scratch=scratch, settings=settings, stop_file=stop_file)
    tune.Tuner(
        tune.with_resources(trial, {"cpu": 1, "gpu": allocation.card_share, "memory": memory}),
        tune_config=tune.TuneConfig(
            search_alg=_AsAllocated(allocation, scratch, cores),
            num_samples=-1,
            max_concurrent_trials=allocation.at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,  # Tune's holds the whole config
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=str(scratch),
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            callbacks=[watcher],
            stop=_WhenIdle(watcher),
            verbose=0,
        ),
    ).fit()


def _trial(config: dict[str, Any], scratch: Path, settings: Settings, stop_file: Path) -> None:
    def report(updates: list[Update]) -> None:
        tune.report({"updates": updates})

    jobs = cloudpickle.loads(_jobs_file(scratch, config["runs"][0]).read_bytes())
    run_trial(jobs, settings, report, stop_file.exists, partial(_share_of_cores, scratch))
    if stop_file.exists():
        report([])  # Tune prints a line about a trial that never reported


def _share_of_cores(scratch: Path) -> int:
    try:
        return int((scratch / "cores").read_text())
    except FileNotFoundError:
        return 1


def _jobs_file(scratch: Path, first_run: str) -> Path:
    """The file of a trial's jobs. In its config, Tune would copy their tables into each report."""
    return scratch / f"{first_run}.jobs"


class _AsAllocated(Searcher):
    """Hands Tune the sweep's trials, and waits while a running one may yet lead to more.

    It searches nothing. A searcher is Tune's one public way to take trials that are not known
    at the start.
    """

    def __init__(self, allocation: Allocation, scratch: Path, cores: int) -> None:
        super().__init__()
        self._allocation, self._scratch = allocation, scratch
        self._cores, self._share = cores, 1
        self._running: dict[str, list[Job]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()  # Tune pickles its searcher, for a restore that we never ask for

    def suggest(self, trial_id: str) -> Any:
        jobs = self._allocation.take(self._running.values())
        sharing = self._allocation.at_once if jobs else len(self._running)
        share = max(1, self._cores // max(1, sharing))
        if share != self._share:
            write_atomic(self._scratch / "cores", str(share))
            self._share = share
        if not jobs:
            return None if self._running else Searcher.FINISHED
        self._running[trial_id] = jobs
        _jobs_file(self._scratch, jobs[0].name).write_bytes(cloudpickle.dumps(jobs))
        return {"runs": [job.name for job in jobs]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if jobs := self._running.pop(trial_id, None):
            _jobs_file(self._scratch, jobs[0].name).unlink(missing_ok=True)

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for this, for a restore that we never ask for."""


class _Watcher(tune.Callback):
    """Passes the trials' reports on, and the request to stop back."""

    def __init__(self, stop: StopRequest, stop_file: Path, listen: Listener) -> None:
        self.stop, self.stop_file, self.listen = stop, stop_file, listen
        self.training: set[str] = set()  # the runs that have work to save

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, for a restore that we never ask for

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.stop():
            try:
                self.stop_file.touch()
            except OSError:
                self.training.clear()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self._hear(result["updates"])

    def on_trial_recover(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._hear([Update(run, "waiting") for run in self.training & {*trial.config["runs"]}])

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        error = f"its worker died {RETRIES + 1} times; Ray's messages above say how"
        self._hear([Update(run, "lost", error=error) for run in trial.config["runs"]])

    def _hear(self, updates: list[Update]) -> None:
        states = {update.run: update.state for update in updates if not update.note}
        self.training -= states.keys()
        self.training |= {run for run, state in states.items() if state == "training"}
        self.listen(updates)


class _WhenIdle(tune.Stopper):
    """Stops Tune once the runs have saved, since it kills workers without waiting for them."""

    def __init__(self, watcher: _Watcher) -> None:
        self.watcher = watcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.watcher.stop() and not self.watcher.training
