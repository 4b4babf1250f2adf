"""A snapshot that can draw its neurons and its heads."""

from dataclasses import fields
from typing import Self

from matplotlib.figure import Figure

from analysis.pictures import head_figure, neuron_figure
from lit_grok.runs.snapshot import Snapshot


class DrawableSnapshot(Snapshot):
    """The snapshot that a notebook gets from `Run.snapshot`."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        return cls(**{f.name: getattr(snapshot, f.name) for f in fields(snapshot) if f.init})

    def __repr__(self) -> str:
        return f"<Snapshot of {self.config.model} on {self.group.name} at epoch {self.epoch:,}>"

    def plot_neuron(self, neuron: int) -> Figure:
        """Draw a neuron: its activation sorted by its own cosets, its blocks, and its output."""
        return neuron_figure(self, neuron)

    def plot_head(self, head: int, layer: int = 0) -> Figure:
        """Draw where `=` attends in this head of a transformer, over (a, b)."""
        return head_figure(self, head, layer)
