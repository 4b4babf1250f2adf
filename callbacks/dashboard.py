"""What TensorBoard shows besides plain curves: grouped charts, the events, and the HParams tab."""

from typing import Any, cast

from lightning import LightningModule, Trainer
from tensorboard.plugins.hparams import summary_v2 as hparams

from callbacks.base import RunCallback
from lit_grok.config import RunConfig
from lit_grok.module import GrokModule
from lit_grok.runs.event_file import EventFile
from lit_grok.runs.logger import RunLogger

_CHARTS = {
    "Learning": {
        "accuracy": ["Multiline", ["^(train|test|leak_free)_acc$"]],
        "loss": ["Multiline", ["^(train|test)_loss$"]],
    },
    "Energy of every block": {
        "embedding": ["Multiline", ["^energy/embed/"]],
        "unembedding": ["Multiline", ["^energy/unembed/"]],
        "right embedding (mlp2)": ["Multiline", ["^energy/embed_right/"]],
    },
}
_COMPARED = ("events/grok", "events/onset", "events/fit", "test_acc", "leak_free_acc")


class Dashboard(RunCallback):
    """Logs each event as `events/NAME`, whose value is its epoch, and in a list as text."""

    def __init__(self) -> None:
        self.events_seen = 0

    def on_evaluation(self, trainer: Trainer, module: GrokModule) -> None:
        if module.epoch == 0:
            self._introduce(_writer(trainer), module.config)
        self._show_events(trainer, module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        cast(RunLogger, trainer.logger).plot_latest()
        self._show_events(trainer, cast(GrokModule, pl_module))

    def _show_events(self, trainer: Trainer, module: GrokModule) -> None:
        for event in module.history.events[self.events_seen :]:
            _writer(trainer).add_values({f"events/{event.name}": event.epoch}, event.epoch)
            text = f"{event.name.replace('_', ' ')} at epoch {event.epoch:,}"
            _writer(trainer).add_text(f"events/{event.name}", text, event.epoch)
        self.events_seen = len(module.history.events)

    def _introduce(self, writer: EventFile, config: RunConfig) -> None:
        # The budget is left out, since a later command may raise it.
        settings = config.model_dump(exclude={"epochs", "settle"})
        metrics = [hparams.Metric(tag) for tag in _COMPARED]
        writer.add_summary(hparams.hparams_config_pb([], metrics))
        writer.add_summary(hparams.hparams_pb(settings, trial_id=writer.file.path.parent.name))
        writer.add_custom_scalars(_CHARTS)

    def state_dict(self) -> dict[str, Any]:
        return {"events_seen": self.events_seen}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.events_seen = state_dict["events_seen"]


def _writer(trainer: Trainer) -> EventFile:
    return cast(RunLogger, trainer.logger).experiment
