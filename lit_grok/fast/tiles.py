"""What the CPU steps share: pairs go through forward and backward a tile at a time, in cache."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from lit_grok.fast.jit import Array, pad
from lit_grok.fast.matmul import Products
from lit_grok.groups import Group
from lit_grok.models import GroupModel
from lit_grok.split import Split

TILE = 96  # pairs; a multiple of the matrix product's 6 rows
BAND = 16  # pairs are taken in bands of this many b, whose table rows then stay in cache


class Pairs(NamedTuple):
    """Pairs in the order that they are computed, with room for their results."""

    a: Array
    b: Array
    labels: Array
    padding: Array
    losses: Array
    guesses: Array


def _pairs(group: Group, indices: Array) -> tuple[Pairs, Array]:
    n = group.order
    indices = indices[np.argsort(indices % n // BAND, kind="stable")]
    a, b = np.divmod(indices, n)
    padding = np.where(np.arange(pad(n)) < n, 0, -np.inf).astype(np.float32)
    losses, guesses = np.zeros(len(a), np.float32), np.zeros(len(a), np.int64)
    return Pairs(a, b, group.table[a, b], padding, losses, guesses), indices


class TiledStep:
    """The loss and gradients of one model on one CPU core. Weights are read afresh at each call."""

    def __init__(self, model: GroupModel, group: Group, split: Split | None) -> None:
        self.model = model
        self.n = group.order
        self.gradients = {name: torch.zeros_like(w) for name, w in model.named_parameters()}
        self._product = Products()
        self._train = _pairs(group, split.train.numpy())[0] if split else None
        self._all, indices = _pairs(group, np.arange(self.n**2))
        self._position = np.argsort(indices)

    def loss_and_gradients(self) -> float:
        """The training loss. Its gradients are left in `gradients`."""
        assert self._train is not None, "training needs a split"
        weights = self._weights()
        self._prepare(weights)
        self._run(self._train, 1 / len(self._train.a))
        for name, gradient in self._to_weights(weights).items():
            self.gradients[name].numpy()[...] = gradient
        return float(self._train.losses.mean(dtype=np.float64))

    def evaluate(self) -> tuple[Float[Tensor, "pair"], Int[Tensor, "pair"]]:
        """The loss and the guess at each of the n² pairs."""
        self._prepare(self._weights())
        self._run(self._all, 0.0)
        # A row of NaN has no largest logit, and leaves its guess in the padding.
        guesses = self._all.guesses[self._position].clip(max=self.n - 1)
        return torch.from_numpy(self._all.losses[self._position]), torch.from_numpy(guesses)

    def _weights(self) -> dict[str, Array]:
        return {name: w.detach().numpy() for name, w in self.model.named_parameters()}

    def _prepare(self, w: dict[str, Array]) -> None:
        """Compute the tables, which hold all that depends on one token."""
        raise NotImplementedError

    def _run(self, pairs: Pairs, scale: float) -> None:
        """Forward over the pairs; with a `scale`, backward too, into the tables' gradients."""
        raise NotImplementedError

    def _to_weights(self, w: dict[str, Array]) -> dict[str, Array]:
        """Carry the tables' gradients back to the weights."""
        raise NotImplementedError
