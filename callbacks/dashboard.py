"""What TensorBoard shows besides plain curves: grouped charts, the events, and the HParams tab."""

from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams

from callbacks.base import RunCallback, RunView
from lit_grok.config import BUDGET, RunConfig
from lit_grok.runs.event_file import EventFile

_CHARTS = {
    "Learning": {
        "accuracy": ["Multiline", ["^accuracy/"]],
        "loss": ["Multiline", ["^loss/"]],
    },
    "Which irreps the embedding holds": {
        "energy by dimension and type of irrep": ["Multiline", ["^by_kind/share/"]],
        "concentration: 0 for noise": ["Multiline", ["^by_kind/concentration"]],
    },
    "Energy of every block": {
        "embedding": ["Multiline", ["^energy/embed(_right)?/"]],
        "unembedding": ["Multiline", ["^energy/unembed/"]],
    },
}
# A column has one type in every run, so a key that may be null is text.
_TEXT, _NUMBER = api_pb2.DATA_TYPE_STRING, api_pb2.DATA_TYPE_FLOAT64
_TYPES = {(int,): _NUMBER, (float,): _NUMBER, (bool,): api_pb2.DATA_TYPE_BOOL}
_SHOWN_FIRST = ("group", "seed", "lr", "weight_decay", "train_frac")  # the tab opens with five
_COMPARED = ("events/grok", "events/onset", "events/fit", "accuracy/test", "accuracy/leak_free")


class Dashboard(RunCallback):
    """Logs each event as `events/NAME`, whose value is its epoch, and in a list as text."""

    def __init__(self) -> None:
        self.events_seen = 0

    def on_evaluation(self, run: RunView) -> None:
        if run.module.epoch == 0:
            self._introduce(run.trainer.logger.experiment, run.module.config)
        self._show_events(run)

    def on_run_end(self, run: RunView) -> None:
        run.trainer.logger.plot_latest()
        self._show_events(run)

    def _show_events(self, run: RunView) -> None:
        module, writer = run.module, run.trainer.logger.experiment
        for event in module.history.events[self.events_seen :]:
            writer.add_values((f"events/{event.name}",), [event.epoch], event.epoch)
            text = f"{event.name.replace('_', ' ')} at epoch {event.epoch:,}"
            writer.add_text(f"events/{event.name}", text, event.epoch)
            self.events_seen += 1

    def _introduce(self, writer: EventFile, config: RunConfig) -> None:
        # The budget is left out, since a later command may raise it.
        values = config.model_dump(exclude={*config.marked(BUDGET)})
        types = {key: _TYPES.get(config.types_of(key), _TEXT) for key in values}
        settings = {
            key: value if types[key] != _TEXT else "null" if value is None else str(value)
            for key, value in values.items()
        }
        # TensorBoard takes one run's word for the columns, so no column may list its values.
        columns = [
            api_pb2.HParamInfo(name=key, type=kind, differs=key in _SHOWN_FIRST)
            for key, kind in types.items()
        ]
        metrics = [api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in _COMPARED]
        table = api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
        about = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(experiment=table)
        )
        writer.add_summary(
            Summary(value=[Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=about)])
        )
        writer.add_summary(hparams.hparams_pb(settings, trial_id=writer.file.path.parent.name))
        writer.add_custom_scalars(_CHARTS)

    def state_dict(self) -> dict[str, Any]:
        return {"events_seen": self.events_seen}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.events_seen = state_dict["events_seen"]
