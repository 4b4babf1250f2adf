"""Trains the jobs of one trial, in a Ray worker or in the command's own process."""

import errno
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import torch
from filelock import Timeout

from callbacks.loading import load_watchers
from lit_grok.command import describe
from lit_grok.devices import cpu_only, full_float32, on_card
from lit_grok.errors import RunError
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.provenance import cpu_name
from lit_grok.threads import THREADS, one_thread, threads_at_most
from lit_grok.training.engines.pack import check_gradients
from lit_grok.training.module import GrokModule
from sweeps.execution.claims import claim, record_failure, with_larger_budget
from sweeps.execution.packs import train_pack
from sweeps.execution.training import IN_PACK, Training
from sweeps.planning.job import Job, Listener, Settings, Update

REPORT_SECONDS = 2.0  # Tune takes about 8 ms over a report


class Worker:
    """Trains jobs in this process.

    `report` hears how the runs are doing. `stopping` tells whether the command wants out, and
    `cores` how many a run may use just now.
    """

    def __init__(
        self,
        settings: Settings,
        report: Listener,
        stopping: Callable[[], bool],
        report_seconds: float = REPORT_SECONDS,
        cores: Callable[[], int] = lambda: 1,
    ) -> None:
        self.settings, self.report, self.stopping = settings, report, stopping
        self.report_seconds, self.cores = report_seconds, cores
        self.errors: dict[str, BaseException] = {}  # by the run's name
        self._active: dict[Training, int] = {}  # with the epoch last reported
        self._reported_at, self._is_warm = time.monotonic(), False

    def train(self, jobs: Sequence[Job]) -> None:
        """Train the jobs. A run that fails is recorded as failed, and disturbs no other."""
        if self.settings.device == "cpu":
            with cpu_only():
                return self._train(jobs)
        with on_card(self.settings.card):
            if not (fault := self._fault_of_card(jobs)):
                return self._train(jobs)
        if not self.settings.may_use_cpu:
            cause = f"--device cuda: {fault}"
            return self.report(
                [Update(j.name, "failed", error=cause, ends_sweep=True) for j in jobs]
            )
        self.report([Update(jobs[0].name, "waiting", note=f"{fault}; training on the CPU")])
        self.settings = replace(self.settings, device="cpu", packed=False)
        for job in jobs:
            self.train([job])

    def _fault_of_card(self, jobs: Sequence[Job]) -> str | None:
        """Why the card cannot train this pack, if its gradients fail their check."""
        if self.settings.engine(jobs[0]) != "pack":
            return None
        try:
            with one_thread(), full_float32():
                check_gradients([GrokModule(job.experiment) for job in jobs], self.settings.device)
        except (RuntimeError, RunError) as error:
            return f"the GPU failed its check: {describe(error)}"
        return None

    def _train(self, jobs: Sequence[Job]) -> None:
        with ExitStack() as held, one_thread(), full_float32():
            held.enter_context(threads_at_most(self.cores()))
            for job in jobs:
                with self._guard(job):
                    self._open(job, held)
            self._report_progress(measured=False)
            if self.settings.engine(jobs[0]) == "pack":
                self._train_together()
            else:
                for run in list(self._active):
                    self._advance(run, run.train)

    def _train_together(self) -> None:
        try:
            train_pack(list(self._active), self.settings.device, self._advance)
        except Exception as error:  # in the step that they share, such as a card out of memory
            for run in self._active:
                self._fail(run.job, error)

    def _open(self, job: Job, held: ExitStack) -> None:
        if not self._lock(job, held):
            return
        settings = self.settings
        watchers = load_watchers(settings.callbacks, settings.working_folder)
        manifest = claim(job, [watcher.name for watcher in watchers])
        if manifest.finished:  # by another command, meanwhile
            job.folder.write_manifest(with_larger_budget(job))
            self.report([Update.of(job, manifest)])
            return
        job.experiment.load_classes()
        offload = None if settings.device == "cpu" else settings.device
        device = f"cuda: {torch.cuda.get_device_name()}" if offload else cpu_name()
        device += IN_PACK if settings.engine(job) == "pack" else ""
        run = Training(
            job, manifest, device, watchers, self._between_steps, offload, settings.instances
        )
        held.callback(run.release)
        self._active[run] = run.module.epoch

    def _lock(self, job: Job, held: ExitStack) -> bool:
        while not self.stopping():
            job.folder.path.mkdir(exist_ok=True)
            try:
                held.enter_context(job.folder.lock().acquire(timeout=REPORT_SECONDS))
                return True
            except Timeout:
                self.report([Update(job.name, "busy")])
                if not self.settings.wait_for_locks:
                    break
        return False

    def _advance(self, run: Training, work: Callable[[], None]) -> bool:
        """Do some of a run's work, and say whether the run goes on."""
        with self._guard(run.job):
            work()
            if not run.closed:
                return True
            self.report([Update.of(run.job, run.manifest)])
        del self._active[run]
        return False

    @contextmanager
    def _guard(self, job: Job) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and self.stopping():  # how Tune ends a trial
                raise
            self._fail(job, error)

    def _fail(self, job: Job, error: BaseException) -> None:
        cause, self.errors[job.name] = describe(error), error
        with suppress(OSError):  # the folder may be the very thing that is wrong
            write_atomic(job.folder.error_path, "".join(traceback.format_exception(error)))
        record_failure(job, cause)
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        self.report([Update(job.name, "failed", error=cause, ends_sweep=full)])

    def _between_steps(self) -> bool:
        THREADS.set(self.cores())
        if not self._is_warm:  # the first steps compile, so they tell nothing of the pace
            self._active.update({run: run.module.epoch for run in self._active})
            self._reported_at, self._is_warm = time.monotonic(), True
        if time.monotonic() - self._reported_at > self.report_seconds:
            self._report_progress(measured=True)
        return self.stopping()

    def _report_progress(self, measured: bool) -> None:
        now, updates = time.monotonic(), []
        for run, before in self._active.items():
            epoch = self._active[run] = run.module.epoch
            rate = (epoch - before) / (now - self._reported_at) if measured else None
            updates.append(Update.of(run.job, run.module.history, rate))
        self._reported_at = now
        if updates:
            self.report(updates)
