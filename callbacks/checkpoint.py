"""last.ckpt and the manifest: written between steps, and all that an exact resume needs."""

import copy
import io
import pickle
import time
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_grok.errors import RunError
from lit_grok.naming.user_code import is_library_class
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import Manifest
from lit_grok.training.logger import RunLogger
from lit_grok.training.module import GrokModule
from lit_grok.training.optimizer_state import (
    is_same_optimizer,
    load_optimizer_state,
    optimizer_state,
)
from lit_grok.training.trainer import BetweenSteps, GrokTrainer

INTERVAL = 20.0  # seconds; a step or a callback may then take 40 more within the promised minute


class LastCheckpoint(Checkpoint, BetweenSteps):
    """Comes after the other callbacks, so that it stores what they made of this epoch."""

    def __init__(self, folder: RunFolder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.saved_at = time.monotonic()
        self.idle_states: dict[str, Any] = {}  # of callbacks that this command does not run
        self._resumed: dict[str, Any] | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if cast(GrokModule, pl_module).epoch == 0:
            self.save(cast(GrokTrainer, trainer))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.should_stop or time.monotonic() - self.saved_at > INTERVAL:
            self.save(cast(GrokTrainer, trainer))

    def save(self, trainer: GrokTrainer) -> None:
        module = trainer.module
        states = {state_key(callback): callback.state_dict() for callback in trainer.callbacks}
        stored = {
            "optimizer": optimizer_state(trainer),
            "callbacks": self.idle_states | {key: state for key, state in states.items() if state},
            "logs": cast(RunLogger, trainer.logger).position(),
            "interference": self.manifest.model_dump(include={"changed_by", "stopped_by"}),
        }
        own = {*stored}
        if module.config.has_user_code or self.manifest.changed_by:
            check_storable(stored["optimizer"], "the optimizer or its schedule")
        for callback in trainer.callbacks:
            callback.on_save_checkpoint(trainer, module, stored)
            added = {key: stored[key] for key in stored.keys() - own}
            if not _is_ours(callback) and (states[state_key(callback)] or added):
                what = f"callback `{type(callback).__name__}`"
                check_storable([states[state_key(callback)], added], what)
        module.snapshot().save(self.folder.checkpoint_path, **stored)
        self.write_manifest(module)

    def restore(self, trainer: GrokTrainer, stored: dict[str, Any]) -> None:
        """Before the fit. `restore_after_setup` and `on_train_start` then finish the work."""
        module = trainer.module
        cast(RunLogger, trainer.logger).rewind(stored["logs"])
        module.model.load_state_dict(stored["state_dict"], strict=False)
        module.epoch = stored["epoch"]
        self.idle_states, self._resumed = dict(stored["callbacks"]), stored
        self._restore_callbacks(trainer, ours=True)

    def restore_after_setup(self, trainer: GrokTrainer, module: GrokModule) -> None:
        """Users' callbacks, as in Lightning; and the optimiser, unless it is yet to be replaced."""
        if self._resumed:
            self._restore_callbacks(trainer, ours=False)
            if is_same_optimizer(trainer, self._resumed["optimizer"]):
                load_optimizer_state(trainer, copy.deepcopy(self._resumed["optimizer"]))

    def _restore_callbacks(self, trainer: GrokTrainer, ours: bool) -> None:
        assert self._resumed is not None
        for callback in trainer.callbacks:
            if _is_ours(callback) == ours:
                callback.on_load_checkpoint(trainer, trainer.module, self._resumed)
                if state_key(callback) in self.idle_states:
                    callback.load_state_dict(self.idle_states.pop(state_key(callback)))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The checkpoint already holds what callbacks do at a start, so it is loaded over that."""
        module, stored, self._resumed = cast(GrokModule, pl_module), self._resumed, None
        if stored is None:
            return
        lacks_code = stored.get("altered") and not (module.altered or module.added_hooks)
        if lacks_code or stored["state_dict"].keys() != module.model.state_dict().keys():
            raise RunError(
                "a callback changed the model's code in mid-run, which a resume cannot repeat; "
                "have it do so in `setup`, or write the model as a class, under the key `model`"
            )
        module.hooks_only_watch &= not stored.get("altered")
        module.model.load_state_dict(stored["state_dict"])
        load_optimizer_state(cast(GrokTrainer, trainer), stored["optimizer"])

    def write_manifest(self, module: GrokModule) -> None:
        now, history, manifest = time.monotonic(), module.history, self.manifest
        manifest.seconds = round(manifest.seconds + now - self.saved_at, 3)
        self.saved_at = now
        manifest.events = list(history.events)
        manifest.last, manifest.peak_test_acc = history.last, history.peak_test_acc
        engines = dict.fromkeys([*filter(None, manifest.engine.split("+")), *module.engines_used])
        manifest.engine = "+".join(engines)
        self.folder.write_manifest(manifest)


def state_key(callback: Callback) -> str:
    """A user's own class called `Events` must not take the place of ours."""
    return callback.state_key if _is_ours(callback) else f"user:{callback.state_key}"


def check_storable(state: object, owner: str) -> None:
    """A state that `weights_only` refuses would make the whole checkpoint unreadable."""
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise RunError(
            f"{owner} has a state that cannot be stored safely; "
            "it may hold only tensors and built-in types"
        ) from error


def _is_ours(callback: Callback) -> bool:
    cls = type(callback)
    return cls.__module__.partition(".")[0] == "callbacks" and is_library_class(cls)
