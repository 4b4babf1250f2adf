"""The engine of a pack: runs of one shape on a leading axis, as one function of their weights.

No operation mixes two runs, so a NaN in one stays there. An engine's tensors stay where they are,
and it never waits for the device, so that a CUDA graph can replay any method but `load`.
"""

from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from lit_grok.losses import Loss, measured
from lit_grok.models import PIECES, GroupModel
from lit_grok.training.engines.choice import EngineName

Flat = Float[Tensor, "run weight"]

ALIGNED = 64  # a run's row is padded to a multiple, so that its place does not decide its rounding


class Rates(NamedTuple):
    """AdamW's numbers for one step of each run. With `shrink` to `size` at 0, a run stays still."""

    shrink: Float[Tensor, "run 1"]  # lr · weight_decay
    first: Float[Tensor, "run 1"]  # 1 − β₁
    second: Float[Tensor, "run 1"]  # 1 − β₂
    size: Float[Tensor, "run 1"]  # lr / (1 − β₁ᵗ)
    root: Float[Tensor, "run 1"]  # √(1 − β₂ᵗ)
    eps: Float[Tensor, "run 1"]


class VmapEngine:
    """Runs any built-in model under `vmap`, in `slots` of at most `most_pairs` training pairs.

    It is also the interface of the fused engine. `model` gives only the code and the shapes.
    """

    name: EngineName = "pack"

    def __init__(
        self, model: GroupModel, loss: Loss, slots: int, most_pairs: int, device: str
    ) -> None:
        self.model, self.loss, self.slots, self.most_pairs = model, loss, slots, most_pairs
        self.shapes = {name: weight.shape for name, weight in model.named_parameters()}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self.width = sum(self._sizes) + -sum(self._sizes) % ALIGNED
        self._allocate(device)

    def _allocate(self, device: str) -> None:
        n, padded = self.model.order, self.most_pairs + -self.most_pairs % PIECES
        self._compute = torch.vmap(partial(self.model.compute, activation=self.model.activation))
        self._train = torch.zeros(3, self.slots, padded, dtype=torch.int64, device=device)
        self._shares = torch.zeros(self.slots, padded, device=device)  # of a run's mean loss
        self._labels = torch.zeros(self.slots, n * n, dtype=torch.int64, device=device)
        pairs = torch.arange(n * n, device=device).expand(self.slots, -1)
        self._all = pairs // n, pairs % n

    def load(self, slot: int, labels: Int[Tensor, "pair"], train: Int[Tensor, "row"]) -> None:
        """Give a slot a run's labels for all n² pairs, and the indices of its training pairs."""
        n, spare = self.model.order, (0, self._train.shape[2] - len(train))
        self._labels[slot] = labels
        self._train[:, slot] = pad(torch.stack([train // n, train % n, labels[train]]), spare)
        self._shares[slot] = pad(torch.full((len(train),), 1 / len(train)), spare)

    def gradients(self, flat: Flat) -> Flat:
        """Each run's gradient of its mean loss over its training pairs."""
        weights, (a, b, labels) = flat.detach().requires_grad_(), self._train
        with torch.enable_grad():
            logits = self._compute(self.named(weights), a, b).logits
            losses = self.loss(logits.flatten(0, 1), labels.flatten()).view_as(labels)
            return torch.autograd.grad(losses, weights, self._shares.to(losses.dtype))[0]

    @torch.no_grad()
    def scores(self, flat: Flat) -> tuple[Float[Tensor, "run pair"], Int[Tensor, "run pair"]]:
        """The loss at each of the n² pairs, right however small it is, and the first best guess."""
        logits = self._compute(self.named(flat), *self._all).logits
        losses = measured(self.loss, logits.flatten(0, 1), self._labels.flatten())
        return losses.view_as(self._labels), logits.argmax(-1)

    def update(
        self,
        state: Float[Tensor, "3 run weight"],
        gradient: Flat,
        rates: Rates,
        decayed: Float[Tensor, "weight"],
    ) -> None:
        """Take torch's AdamW step, on the weights and both moments. `decayed` is 1 or 0."""
        weights, mean, square = state
        weights.mul_(1 - rates.shrink * decayed)
        mean.lerp_(gradient, rates.first)
        square.lerp_(gradient.square(), rates.second)
        weights.sub_(rates.size * mean / (square.sqrt() / rates.root + rates.eps))

    def named(self, flat: Float[Tensor, "*run weight"]) -> dict[str, Tensor]:
        """Views of flat weights, by name."""
        parts = flat.split([*self._sizes, self.width - sum(self._sizes)], dim=-1)
        shaped = zip(self.shapes.items(), parts, strict=False)
        return {name: part.unflatten(-1, shape) for (name, shape), part in shaped}

    def flat(self, tensors: list[Tensor]) -> Float[Tensor, "weight"]:
        """One run's row, from a tensor for each weight."""
        row = torch.cat([tensor.detach().flatten() for tensor in tensors])
        return pad(row, (0, self.width - len(row)))
