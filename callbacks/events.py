"""Finds fit, onset, grok and sharp changes as they happen, and stops a run that is over."""

from typing import Any, cast

from lightning import LightningModule, Trainer

from callbacks.base import RunCallback, RunView
from lit_grok.errors import Diverged
from lit_grok.events import EventDetector
from lit_grok.training.logger import RunLogger
from lit_grok.training.module import GrokModule


class Events(RunCallback):
    """Keeps `pl_module.history`, which the callbacks after it read."""

    def __init__(self) -> None:
        self.detector = EventDetector()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        cast(GrokModule, pl_module).history = self.detector

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self.detector.is_over(cast(GrokModule, pl_module).config)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        evaluation = cast(GrokModule, pl_module).evaluation
        if evaluation and not evaluation.is_finite:
            raise Diverged(f"the loss or a weight is not finite at epoch {evaluation.epoch}")

    def on_evaluation(self, run: RunView) -> None:
        module, trainer = run.module, run.trainer
        assert module.evaluation is not None
        if isinstance(trainer.logger, RunLogger):
            trainer.logger.record(module.evaluation.row())
        self.detector.observe(module.evaluation)
        if self.detector.is_over(module.config):
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return self.detector.model_dump()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.detector = EventDetector.model_validate(state_dict)
