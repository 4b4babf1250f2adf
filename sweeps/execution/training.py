"""One run in training: its folder, module, callbacks and Trainer, from the lock to the manifest."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from callbacks.checkpoint import LastCheckpoint
from callbacks.dashboard import Dashboard
from callbacks.energy import IsotypicEnergy, energy_tags
from callbacks.events import Events
from callbacks.loading import Watcher
from callbacks.snapshots import DenseSnapshots
from callbacks.supervision import Supervisor
from lit_grok.errors import DamagedFile, Diverged, RunError
from lit_grok.events import Evaluation, Event
from lit_grok.experiment import Experiment
from lit_grok.naming.user_code import is_library_class
from lit_grok.runs.atomic import remove_partial_writes
from lit_grok.runs.manifest import FORMAT_VERSION, Manifest, keys
from lit_grok.runs.provenance import provenance
from lit_grok.runs.snapshot import Snapshot, read_checkpoint
from lit_grok.training.logger import RunLogger
from lit_grok.training.module import GrokModule
from lit_grok.training.trainer import BetweenSteps, GrokTrainer
from sweeps.planning.job import Job

IN_PACK = ", in a pack"  # after a device's name; the rounding then depends on the pack's size


class StoredRunChanged(RunError):
    """A callback changed a run that has a past without it. Nothing of the change is stored."""


class _Stopper(BetweenSteps):
    """Calls `check` where a run can be left cleanly, and stops the run if it answers True."""

    def __init__(self, check: Callable[[], bool], manifest: Manifest) -> None:
        self.check, self.manifest = check, manifest

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.manifest.stopped_by is not None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.check():
            trainer.should_stop = True


class Training:
    """The caller holds the folder's lock. Creating this resumes from last.ckpt.

    `device` is its name for the manifest, and `offload` torch's, unless it is the CPU.
    """

    def __init__(
        self,
        job: Job,
        manifest: Manifest,
        device: str,
        watchers: Sequence[Watcher] = (),
        should_stop: Callable[[], bool] = lambda: False,
        offload: str | None = None,
    ) -> None:
        self.job, self.folder, self.manifest = job, job.folder, manifest
        self.module = module = GrokModule(Experiment(manifest.config, job.experiment.task))
        module.offload = offload
        module.hooks_only_watch = all(is_library_class(type(m)) for m in module.modifiers)
        metrics = [key for key in Evaluation.model_fields if key != "epoch"]
        energies = energy_tags(module)
        tables = {self.folder.metrics_path.name: metrics, self.folder.energy_path.name: energies}
        self.logger = RunLogger(module, self.folder.path, tables)
        self.events, self.snapshots = Events(), DenseSnapshots(self.folder)
        self.checkpoint = LastCheckpoint(self.folder, manifest)
        self._watcher_names = [watcher.name for watcher in watchers]
        extra = [(watcher, watcher.make()) for watcher in watchers if watcher.name != "energy"]
        callbacks: list[Callback] = [
            LambdaCallback(on_fit_start=self.checkpoint.restore_after_setup),
            *(self.events, self.snapshots, IsotypicEnergy(), Dashboard()),
            *module.modifiers,
            *(callback for _, callback in extra),
            *(_Stopper(should_stop, manifest), self.checkpoint),
        ]
        self.trainer = GrokTrainer(module, callbacks, self.logger)
        self.supervisor = Supervisor(self.trainer, self._note_change, self._note_stop)
        for spec, modifier in zip(module.config.specs("modifiers"), module.modifiers, strict=True):
            if spec.source:
                self.supervisor.follow(modifier, str(spec), may_change=True)
        for watcher, callback in extra:
            if watcher.spec.source:
                self.supervisor.follow(callback, watcher.name)

        self.closed = False
        self._found = self.folder.manifest() if self.folder.manifest_path.exists() else None
        self._resume(device)
        self.folder.error_path.unlink(missing_ok=True)
        manifest.status, manifest.error = "unfinished", None
        manifest.format_version = FORMAT_VERSION
        self.checkpoint.write_manifest(module)

    def train(self) -> None:
        """Train alone, to the end or until told to stop."""
        try:
            self.trainer.run()
        except Diverged:
            self.record_divergence()
        self.close()

    def record_divergence(self) -> None:
        """last.ckpt takes the last finite evaluation's weights, which can still be analysed."""
        module = self.module
        module.history.events.append(Event(name="diverged", epoch=module.epoch))
        if latest := self.snapshots.latest():
            module.epoch, weights = latest
            module.model.load_state_dict(weights)
        self.checkpoint.save(self.trainer)
        for callback in self.trainer.callbacks:
            if isinstance(callback, Dashboard | IsotypicEnergy):
                callback.on_fit_end(self.trainer, module)

    def close(self) -> None:
        """The status is written last, so a run that is killed before this is taken up again."""
        self.manifest.status = self.manifest.outcome()
        self.manifest.has_finished |= self.manifest.finished
        self.checkpoint.write_manifest(self.module)
        self.closed = True

    def _note_stop(self, name: str) -> None:
        self.manifest.stopped_by = name

    def _note_change(self, name: str) -> None:
        manifest = self.manifest
        if keys([name]) <= keys(manifest.changed_by):
            return
        if manifest.has_finished or not keys([name]) <= keys(manifest.watched_by):
            self._return_to_checkpoint()
            raise StoredRunChanged(
                f"the callback {name} changed training at epoch {self.module.epoch:,}, and this "
                "run was stored without that change, so none of it is saved; put the callback "
                "under the key `modifiers`, or give it an --out of its own"
            )
        manifest.changed_by.append(name)
        self.folder.write_manifest(manifest)

    def _return_to_checkpoint(self) -> None:
        if not self.folder.checkpoint_path.exists():
            return
        stored = read_checkpoint(self.folder.checkpoint_path)
        self.logger.rewind(stored["logs"])
        for epoch, path in self.folder.snapshot_paths().items():
            if epoch > stored["epoch"]:
                path.unlink()
        if self._found and self._found.last == self.manifest.last:  # with its status and budget
            self.folder.write_manifest(self._found)

    def _resume(self, device: str) -> None:
        folder, manifest = self.folder, self.manifest
        for written_to in (folder.path, folder.snapshots_dir):
            remove_partial_writes(written_to)
        try:
            self._restore()
        except DamagedFile as error:
            kept = self._set_aside([folder.checkpoint_path, *self.logger.csv_paths()])
            manifest.notes.append(
                f"{error}; trained again from epoch 0, with the old files in {kept}"
            )
            manifest.stopped_by = None
            self.logger.rewind({})
        self.module.history = self.events.detector
        self.module.evaluation = self.events.detector.last

        # Snapshots that are newer than last.ckpt will come again with the same bits, unless the
        # arithmetic has changed. Then they belong to a history that the run no longer has.
        manifest.note_use(provenance(), device)
        is_mixed = manifest.devices != [device] or "+" in manifest.engine
        if manifest.resumed_with or is_mixed or device.endswith(IN_PACK):
            stored = folder.snapshot_paths().items()
            if newer := [path for epoch, path in stored if epoch not in self.snapshots.written]:
                self._set_aside(newer)

    def _restore(self) -> None:
        path, manifest = self.folder.checkpoint_path, self.manifest
        if not path.exists():
            if manifest.last is not None:
                raise DamagedFile(f"{path} is missing")
            self.logger.rewind({})
            return
        stored = read_checkpoint(path)
        if (
            Snapshot.from_stored(stored, path).identity != manifest.config_hash
            or "logs" not in stored
        ):
            raise DamagedFile(f"{path} is not this run's checkpoint")
        self.checkpoint.restore(self.trainer, stored)
        # last.ckpt is written before the manifest, and so may know more.
        known = stored.get("interference", {}) | {"last": self.events.detector.last}
        known = manifest.model_copy(update=known).asked_for(manifest.config, self._watcher_names)
        manifest.changed_by = [*dict.fromkeys([*known.changed_by, *manifest.changed_by])]
        manifest.stopped_by = known.stopped_by

    def _set_aside(self, paths: Sequence[Path]) -> Path:
        kept = self.folder.path / "set_aside" / str(time.time_ns())
        kept.mkdir(parents=True)
        for path in paths:
            if path.exists():
                path.rename(kept / path.name)
        return kept.relative_to(self.folder.path)
