"""What the models' passes share: the runs' pairs on the device, and the launching of kernels."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import pad

from lit_grok.models import GroupModel, Weights
from lit_grok.training.engines.fused.kernels.planes import to_planes
from lit_grok.training.engines.fused.tiles import OPTIONS, PAIRS, ROW, Tile, held_whole, round_up

Tables = tuple[Tensor, ...]


class Passes:
    """One model's forward and backward passes, for `slots` runs at once.

    torch computes `tables`, the small part that is the same for all pairs, and differentiates it.
    The kernels do the rest. Padded neurons and columns have weights of 0, so they add nothing.
    """

    tiles: Mapping[str, Tile]

    def __init__(self, model: GroupModel, slots: int, most_pairs: int, device: str) -> None:
        self.slots, self.device = slots, device
        self.order, self.classes = model.order, held_whole(model.order)
        self.plane_type = torch.float32 if device == "cpu" else torch.bfloat16
        self.train, self.all = (
            self.empty(3, round_up(count, PAIRS), dtype=torch.int32).zero_()
            for count in (most_pairs, model.order**2)
        )
        self.train[:, 2] = -1
        self.scale = self.empty().zero_()

    def load(self, slot: int, labels: Int[Tensor, "pair"], train: Int[Tensor, "row"]) -> None:
        for listed, pairs in (self.train, train), (self.all, torch.arange(len(labels))):
            rows = torch.stack([pairs // self.order, pairs % self.order, labels[pairs]])
            rows = pad(rows, (0, listed.shape[2] - len(pairs)))
            rows[2, len(pairs) :] = -1
            listed[slot] = rows
        self.scale[slot] = 1 / len(train)

    def tables(self, w: Weights) -> Tables:
        """What the kernels read, from the stacked weights. Each is contiguous."""
        raise NotImplementedError

    def gradients(self, tables: Tables) -> Tables:
        """The gradient of each run's mean training loss, for each table."""
        raise NotImplementedError

    def score(self, tables: Tables, odds: Tensor, guesses: Tensor) -> None:
        """Write the log odds against the label, and the guess, for each pair of `all`."""
        raise NotImplementedError

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An array of this shape for each run."""
        return torch.empty(self.slots, *shape, dtype=dtype, device=self.device)

    def planes(self, x: Tensor) -> Tensor:
        """Each run's matrix as its two planes."""
        out, size = self.empty(2, *x.shape[1:], dtype=self.plane_type), x[0].numel()
        to_planes[round_up(size, ROW) // ROW, self.slots](x, out, size, B=ROW, **OPTIONS)
        return out

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **sizes: int) -> None:
        """Run a kernel with its tile, on this grid of programs for each run."""
        kernel[*grid, self.slots](*args, **sizes, **self.tiles[kernel.__name__], **OPTIONS)
