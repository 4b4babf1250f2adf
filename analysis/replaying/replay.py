"""Drives callbacks through a Lightning Trainer over a run's stored snapshots, with no training."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import torch
from lightning import Callback

from callbacks.energy import IsotypicEnergy
from callbacks.instruments import InstrumentCallback
from callbacks.loading import Watcher
from callbacks.supervision import Supervisor
from lit_grok.devices import cpu_only
from lit_grok.errors import DamagedFile, RunError
from lit_grok.experiment import Experiment
from lit_grok.instruments import Context
from lit_grok.losses import Loss
from lit_grok.randomness import isolated
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.cells import UNDEFINED, csv_text
from lit_grok.runs.event_file import PREFIX
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import Manifest
from lit_grok.runs.provenance import provenance
from lit_grok.runs.snapshot import Snapshot, open_snapshot, snapshots
from lit_grok.runs.store import Store
from lit_grok.tasks.data import Batch, Scores
from lit_grok.threads import one_thread
from lit_grok.training.logger import EpochLogger
from lit_grok.training.module import GrokModule
from lit_grok.training.trainer import GrokTrainer


class ReplayModule(GrokModule):
    """Where training would take its steps, this loads the next snapshot."""

    def __init__(
        self, run: RunFolder, last: Snapshot, manifest: Manifest, stored: Iterator[Snapshot]
    ) -> None:
        last.check_unaltered()
        super().__init__(Experiment(last.config, last.task), split=last.split)
        self.automatic_optimization, self.split = False, last.split
        self._run, self._store, self.is_exhausted = run, Store(run), False
        self._final = Context.of(last, store=self._store)
        self.history, self.final_weights = manifest, last.weights
        self.snapshot_names: dict[int, str] = {}
        self._stored, self.is_evaluated = stored, True
        self._load(next(stored))

    @property
    def evaluation_due(self) -> bool:
        return self._due

    def context(self) -> Context:
        source: dict[str, Any] = {"epoch": self.epoch, "snapshot": self.snapshot_names[self.epoch]}
        weights, store = self.weights, self._store
        return Context(self.group, weights, self.split, final=self._final, store=store, **source)

    def configure_optimizers(self) -> None:
        return None

    @cached_property
    def modifiers(self) -> list[Callback]:
        return []

    @cached_property
    def loss(self) -> Loss:
        """A user's is never imported. Its values come from metrics.csv."""
        if self.config.spec("loss").source:
            return lambda logits, labels: logits.new_full((), torch.nan)
        return super().loss

    def record_evaluation(self, scores: Scores | None = None) -> None:
        if not self.is_evaluated:
            return
        if self.config.spec("loss").source:
            logged = self._run.metrics()
            losses = (logged[key][logged["epoch"] == self.epoch] for key in Scores._fields[:2])
            train, test = (float(found[0]) if len(found) else math.nan for found in losses)
            scores = Scores(train, test, self.engine().evaluate().guesses)
        super().record_evaluation(scores)

    def training_step(self, batch: Batch, batch_index: int) -> None:
        if (snapshot := next(self._stored, None)) is None:
            self.trainer.should_stop = self.is_exhausted = True
        else:
            self._load(snapshot)

    def on_validation_end(self) -> None:
        self._due = False

    def _load(self, snapshot: Snapshot) -> None:
        self.model.load_state_dict(snapshot.weights)
        self.epoch, self._due = snapshot.epoch, True
        self.snapshot_names[snapshot.epoch] = snapshot.name


class ReplayLogger(EpochLogger):
    """One callback's values. They replace an earlier replay's only once they are complete."""

    def __init__(self, module: ReplayModule, folder: Path, label: str) -> None:
        super().__init__(module, folder, label)
        self.label, self.snapshot_names = label, module.snapshot_names
        self.rows: dict[int, dict[str, float | None]] = {}

    def record(self, values: Mapping[str, float | None]) -> None:
        self.rows.setdefault(self.module.epoch, {}).update(values)
        self.experiment.add_values(values, self.module.epoch)

    def keep(self, training_commit: str) -> Path:
        tags = list(dict.fromkeys(tag for row in self.rows.values() for tag in row))
        table: list[Sequence[object]] = [
            ["epoch", "snapshot", "training_commit", "analysis_commit", *tags]
        ]
        for epoch, name in self.snapshot_names.items():
            cells = [self.rows.get(epoch, {}).get(tag, "") for tag in tags]
            source = [epoch, name, training_commit, provenance().revision]
            table.append([*source, *(UNDEFINED if cell is None else cell for cell in cells)])
        path = self.folder / f"{self.label}.csv"
        write_atomic(path, csv_text(table))
        for earlier in self.folder.glob(f"{PREFIX}.*.{self.label}"):
            if earlier.name < self.experiment.file.path.name:
                earlier.unlink(missing_ok=True)
        return path


def replay(
    run: RunFolder,
    watcher: Watcher,
    on_damage: Callable[[DamagedFile], None],
    on_progress: Callable[[int], None] = lambda total: None,
    may_change: bool = True,
) -> tuple[Path, Callback]:
    """Trace one callback over one run, and return its CSV file, analysis/LABEL.csv, and itself.

    A change to the weights lasts only until the next snapshot. Unless `may_change`, it is an error.
    """
    manifest = run.manifest()
    last = open_snapshot(run, on_damage=on_damage)
    total = sum(epoch < last.epoch for epoch in run.snapshot_paths()) + 1

    def in_turn() -> Iterator[Snapshot]:
        # A live run may go on meanwhile, but "the last snapshot" has to stay the last.
        earlier = takewhile(lambda snapshot: snapshot.epoch < last.epoch, snapshots(run, on_damage))
        for snapshot in chain(earlier, [last]):
            yield snapshot
            on_progress(total)

    module = ReplayModule(run, last, manifest, in_turn())
    run.analysis_dir.mkdir(exist_ok=True)
    logger = ReplayLogger(module, run.analysis_dir, watcher.label)
    callback = watcher.make()
    # These read only a context, and an evaluation costs more than an epoch of training.
    module.is_evaluated = type(callback) not in (InstrumentCallback, IsotypicEnergy)
    trainer = GrokTrainer(module, [callback], logger)

    def refuse_change(name: str) -> None:
        raise RunError("it changes training, which a replay cannot; put it under `modifiers`")

    supervisor = Supervisor(trainer, refuse_change, lambda name: None)
    if watcher.spec.source and not may_change:
        supervisor.follow(callback, watcher.name)
    try:
        with one_thread(), isolated(), cpu_only():
            trainer.run()
        if not module.is_exhausted:
            raise RunError(f"it set should_stop at epoch {module.epoch:,}, before the end")
        return logger.keep(manifest.training_revision), callback
    except BaseException:
        logger.experiment.file.path.unlink(missing_ok=True)
        raise
    finally:
        supervisor.release()
