"""Isotypic energy of the embedding and the unembedding, at every evaluation or snapshot."""

import io
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter, SummaryWriter

from callbacks.base import RunCallback
from callbacks.heatmap import paint_energy
from lit_grok.instruments.energy import by_kind, measure_energy
from lit_grok.training.logger import RunLogger
from lit_grok.training.module import GrokModule

MOST_COLUMNS = 512  # of the heat map; then every other one is dropped
FIRST_PICTURE = 128  # evaluations; another follows at each doubling


def energy_tags(module: GrokModule) -> list[str]:
    """The columns of energy.csv."""
    return [*measure_energy.tags(module.context())]


class IsotypicEnergy(RunCallback):
    """Logs `energy/SIDE/BLOCK` and the same by kind, and draws a heat map of it over time."""

    def __init__(self) -> None:
        self.columns: dict[int, torch.Tensor] = {}
        self.count, self.stride = 0, 1

    def on_evaluation(self, trainer: Trainer, module: GrokModule) -> None:
        context = module.context()
        measured = measure_energy(context)
        if tags := measure_energy.tags(context):
            module.log_dict(tags)
        if measured.embed is not None and isinstance(module.logger, RunLogger):
            # They follow from energy.csv, so they need no file.
            module.logger.plot(by_kind.name, by_kind.tags(context))

        if self.count % self.stride == 0 and measured.embed is not None:
            self.columns[module.epoch] = torch.tensor(
                [*measured.embed.values()], dtype=torch.float64
            )
            if len(self.columns) > MOST_COLUMNS:
                self.columns = dict(list(self.columns.items())[::2])
                self.stride *= 2
        self.count += 1
        if self.count >= FIRST_PICTURE and self.count.bit_count() == 1:
            self._draw(module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw(cast(GrokModule, pl_module))

    def _draw(self, module: GrokModule) -> None:
        writer = getattr(module.logger, "experiment", None)
        if not (self.columns and isinstance(writer, SummaryWriter)):
            return
        shares = torch.stack(list(self.columns.values())).numpy()
        picture = paint_energy([*self.columns], shares, module.group.blocks, module.history.events)
        picture.save(png := io.BytesIO(), "PNG", compress_level=1)
        image = Summary.Image(
            height=picture.height, width=picture.width, encoded_image_string=png.getvalue()
        )
        # `add_image` would encode three channels at a slow setting.
        summary = Summary(value=[Summary.Value(tag="energy_over_time/embed", image=image)])
        cast(FileWriter, writer.file_writer).add_summary(summary, module.epoch)

    def state_dict(self) -> dict[str, Any]:
        shares = torch.stack(list(self.columns.values())) if self.columns else torch.empty(0)
        return {
            "epochs": [*self.columns],
            "shares": shares,
            "count": self.count,
            "stride": self.stride,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.columns = dict(zip(state_dict["epochs"], state_dict["shares"], strict=True))
        self.count, self.stride = state_dict["count"], state_dict["stride"]
