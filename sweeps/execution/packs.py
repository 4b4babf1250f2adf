"""Trains a queue of runs of one shape as a pack: one module, under one `Trainer.fit`."""

import time
from collections import deque
from collections.abc import Sequence
from typing import cast

from lightning import Callback, LightningModule, Trainer

from callbacks import checkpoint
from callbacks.base import OverRuns
from callbacks.dashboard import Dashboard
from callbacks.energy import IsotypicEnergy
from callbacks.events import Events
from callbacks.snapshots import DenseSnapshots
from callbacks.watching import Watching
from lit_grok.training.engines.stacked import VmapEngine
from lit_grok.training.packs.member import Member
from lit_grok.training.packs.module import PackModule
from lit_grok.training.trainer import QuietTrainer
from sweeps.execution.ledger import Ledger
from sweeps.execution.training import RunInTraining
from sweeps.planning.job import Job

SAVING_SHARE = 0.1  # of a large pack's time, which may make checkpoints rarer than every INTERVAL


def train_pack(jobs: Sequence[Job], slots: int, engine: type[VmapEngine], ledger: Ledger) -> None:
    """Train `slots` of the jobs at a time. An error in the step that they share fails those."""
    kinds = Events, DenseSnapshots, IsotypicEnergy, Dashboard, Watching
    queue = _Queue(jobs, slots, ledger)
    try:
        trainer = QuietTrainer([*map(OverRuns, kinds), queue])
        trainer.fit_quietly(PackModule(engine, ledger.settings.device, ledger.settings.most_frac))
    except Exception as error:  # such as a card that is out of memory
        for job in (*(run.job for run in queue.runs.values()), *queue.waiting):
            ledger.fail(job, error)


class _Queue(Callback):
    """Fills a pack's free slots from the jobs that wait, saves its runs, and lets ended ones go."""

    def __init__(self, jobs: Sequence[Job], slots: int, ledger: Ledger) -> None:
        self.waiting, self.slots, self.ledger = deque(jobs), slots, ledger
        self.runs: dict[Member, RunInTraining] = {}
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ledger, new, busy = self.ledger, [], []
        while self.waiting and len(self.runs) < self.slots and not ledger.stopping():
            # To wait for another command while holding runs could make both wait for ever.
            if not ledger.take(job := self.waiting.popleft(), may_wait=not self.runs):
                if ledger.settings.wait_for_locks and job.name not in ledger.errors:
                    busy.append(job)
                continue
            with ledger.guard(job):
                if run := ledger.open(job):
                    self.runs[member := run.enter_pack()] = run
                    new.append(member)
        self.waiting += busy
        ledger.send()
        cast(PackModule, pl_module).admit(new, may_shrink=not self.waiting)
        self._let_go(cast(PackModule, pl_module))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_stopping = self.ledger.between_steps()
        for member in self.runs if is_stopping else ():
            member.should_stop = True
        self._let_go(cast(PackModule, pl_module))
        interval = max(checkpoint.INTERVAL, self._saving_seconds / SAVING_SHARE)
        if time.monotonic() - self._saved_at > interval:
            self._save()
            self._let_go(cast(PackModule, pl_module))
        trainer.should_stop = is_stopping or not (self.runs or self.waiting)

    def _save(self) -> None:
        start = time.monotonic()
        for member, run in self.runs.items():
            try:
                member.pull()
                run.checkpoint.save()
            except Exception as error:
                member.error = error
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - start

    def _let_go(self, pack: PackModule) -> None:
        for member in [m for m in self.runs if m.should_stop or m.has_diverged or m.error]:
            run = self.runs.pop(member)
            with self.ledger.guard(run.job):
                run.leave_pack()
                self.ledger.close(run)
            pack.dismiss(member)
        self.ledger.send()
