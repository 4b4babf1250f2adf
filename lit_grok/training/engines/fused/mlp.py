"""The MLPs' passes. Their tables are each operand's share of the pre-activations, and W_U."""

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import pad

from lit_grok.models import GroupModel, Weights
from lit_grok.training.engines.fused import tiles
from lit_grok.training.engines.fused.kernels import mlp as kernels
from lit_grok.training.engines.fused.passes import Passes, Tables


class MLPPasses(Passes):
    def __init__(
        self, model: GroupModel, slots: int, most_pairs: int, device: str, card: tiles.Capability
    ) -> None:
        super().__init__(model, slots, most_pairs, device)
        self._embeddings = model.embedding_weights[0], model.embedding_weights[-1]
        self._neurons = tiles.round_up(len(model.W_U), tiles.NEURONS)
        self.tiles = tiles.mlp_tiles(self.order, self._neurons, card)
        self._rows = tiles.round_up(self.order, self.tiles["backward"]["BB"])
        is_square = model.activation == "square"
        self._sizes = {"M": self._neurons, "NC": self.classes, "SQUARE": is_square}
        self._d_logits = self.empty(2, self.order, self._rows, self.classes, dtype=self.plane_type)
        self._d_logits.zero_()

    def load(self, slot: int, labels: Int[Tensor, "pair"], train: Int[Tensor, "row"]) -> None:
        super().load(slot, labels, train)
        self._d_logits[slot].zero_()  # a step writes only the run's own training pairs

    def tables(self, w: Weights) -> Tables:
        both = torch.stack([w[name] for name in self._embeddings], 1)
        both = pad(both, (0, 0, 0, self._rows - self.order))
        spare = self._neurons - w["W_in"].shape[2]
        w_in = pad(w["W_in"], (0, spare)) if spare else w["W_in"]
        w_u = pad(w["W_U"], (0, self.classes - self.order, 0, spare))
        return (both @ w_in.unflatten(1, (2, -1))).contiguous(), w_u.contiguous()

    def gradients(self, tables: Tables) -> Tables:
        (t, u), n, rows, neurons = self._forward(tables), self.order, self._rows, self._neurons
        blocks = rows // self.tiles["backward"]["BB"]
        d_u, d_left = self.empty(blocks, neurons, self.classes), self.empty(blocks, n, neurons)
        d_right = self.empty(rows, neurons)
        grid = neurons // self.tiles["backward"]["BM"], blocks
        args = t, u, self._d_logits, d_u, d_left, d_right, self.scale, n, rows
        self.launch(kernels.backward, grid, *args, **self._sizes)
        return torch.stack([pad(d_left.sum(1), (0, 0, 0, rows - n)), d_right], 1), d_u.sum(1)

    def score(self, tables: Tables, odds: Tensor, guesses: Tensor) -> None:
        self._forward(tables, odds, guesses)

    def _forward(
        self, tables: Tables, odds: Tensor | None = None, guesses: Tensor | None = None
    ) -> Tables:
        t, u, pairs = tables[0], self.planes(tables[1]), self.train if odds is None else self.all
        count = pairs.shape[2]
        grid = (count // self.tiles["forward"]["BP"],)
        args = t, u, pairs, self._d_logits, odds, guesses, self.order, count, self._rows
        self.launch(kernels.forward, grid, *args, TRAIN=odds is None, **self._sizes)
        return t, u
