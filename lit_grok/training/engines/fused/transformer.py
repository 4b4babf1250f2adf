"""The transformer's passes. Only `=` is read, so one query serves all pairs."""

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import pad

from lit_grok.models import GroupModel, Weights
from lit_grok.training.engines.fused import tiles
from lit_grok.training.engines.fused.kernels import transformer as kernels
from lit_grok.training.engines.fused.passes import Passes, Tables
from lit_grok.training.engines.fused.tiles import SLAB, round_up


class TransformerPasses(Passes):
    def __init__(
        self, model: GroupModel, slots: int, most_pairs: int, device: str, card: tiles.Capability
    ) -> None:
        super().__init__(model, slots, most_pairs, device)
        d_model, d_mlp = model.W_in.shape
        self._stream, self._relus = tiles.held_whole(d_model), round_up(d_mlp, tiles.NEURONS)
        self._sizes = {"M": self._relus + self._stream, "D": self._stream}
        self._starts = self.empty(2 * self.order + 1, dtype=torch.int32).zero_()
        self._members = self.empty(2, 2 * self.train.shape[2], dtype=torch.int32).zero_()
        self.tiles = tiles.transformer_tiles(self.order, self._stream, card)

    def load(self, slot: int, labels: Int[Tensor, "pair"], train: Int[Tensor, "row"]) -> None:
        """Also list the training pairs of each token: a is the left operand, n + b the right."""
        super().load(slot, labels, train)
        left, right = train // self.order, self.order + train % self.order
        tokens, order = torch.cat([left, right]).sort(stable=True)
        self._starts[slot] = torch.searchsorted(tokens, torch.arange(2 * self.order + 1))
        members = torch.stack([order % len(train), torch.cat([right, left])[order]])
        self._members[slot, :, : len(order)] = members

    def tables(self, w: Weights) -> Tables:
        """Each token's values and scores, the neurons' inputs, biases and outputs, and W_U."""
        n, stream, relus, d_head = self.order, self._stream, self._relus, w["W_Q"].shape[3]
        equals = w["W_E"][:, n:] + w["W_pos"][:, 2:]
        tokens = (w["W_E"][:, None, :n] + (w["W_pos"][:, :2] - equals)[:, :, None]).flatten(1, 2)
        query = (equals[..., None] * w["W_Q"]).sum(2, keepdim=True) / d_head**0.5
        key = (w["W_K"] * query).sum(3, keepdim=True).expand(-1, -1, -1, d_head)
        to_values, to_scores = (x.transpose(1, 2).flatten(2) for x in (w["W_V"], key))
        join = w["W_O"].flatten(1, 2)
        constant = equals + equals @ to_values @ join
        rows = torch.cat([_padded(join, stream, join.shape[2]), constant], 1)
        parts = _padded(rows @ w["W_in"], stream + 1, relus), _padded(rows, stream + 1, stream)
        rows = torch.cat(parts, 2)
        residual = torch.eye(stream, device=self.device).expand(self.slots, -1, -1)
        tables = (
            *(_padded(tokens @ x, 2 * n, stream) for x in (to_values, to_scores)),
            rows[:, :stream].mT,
            rows[:, stream],
            torch.cat([_padded(w["W_out"], relus, stream), residual], 1),
            _padded(w["W_U"], stream, self.classes),
        )
        return tuple(table.contiguous() for table in tables)

    def gradients(self, tables: Tables) -> Tables:
        z, d_y, d_u, *mlp = self._forward(tables)
        n, count, slabs, sizes = self.order, self.train.shape[2], d_u.shape[1], self._sizes
        neurons, stream = sizes["M"], sizes["D"]

        d_in, d_out = self.empty(slabs, neurons, stream), self.empty(slabs, neurons, stream)
        d_bias = self.empty(slabs, neurons)
        grid = neurons // self.tiles["block_weights"]["BM"], slabs
        args = z, d_y, *mlp, d_in, d_bias, d_out, self.scale, count
        self.launch(kernels.block_weights, grid, *args, SLAB=SLAB, **sizes)

        d_z, programs = self.empty(count, stream), count // self.tiles["block_inputs"]["BP"]
        self.launch(kernels.block_inputs, (programs,), z, d_y, *mlp, d_z, count, **sizes)

        d_v, d_s = self.empty(2 * n, stream), self.empty(2 * n, stream)
        args = *tables[:2], d_z, self._starts, self._members, d_v, d_s, self.scale, n, count
        self.launch(kernels.attention_backward, (2 * n,), *args, D=stream)
        return d_v, d_s, d_in.sum(1), d_bias.sum(1), d_out.sum(1), d_u.sum(1)

    def score(self, tables: Tables, odds: Tensor, guesses: Tensor) -> None:
        self._forward(tables, odds, guesses)

    def _forward(
        self, tables: Tables, odds: Tensor | None = None, guesses: Tensor | None = None
    ) -> Tables:
        """Go as far as the loss, and in training back to the final stream."""
        (v, s, w_in, bias, w_out, u), pairs = tables, self.train if odds is None else self.all
        n, count, stream = self.order, pairs.shape[2], self._stream
        mlp = self.planes(w_in), bias, self.planes(w_out)
        z, y = (self.empty(2, count, stream, dtype=self.plane_type) for _ in range(2))
        grid = (count // self.tiles["block_forward"]["BP"],)
        self.launch(kernels.block_forward, grid, v, s, pairs, *mlp, z, y, n, count, **self._sizes)

        slabs = round_up(count, SLAB) // SLAB
        d_y, d_u = torch.empty_like(y) if odds is None else y, self.empty(slabs, *u.shape[1:])
        args = y, self.planes(u), pairs, d_y, d_u, odds, guesses, self.scale, n, count
        sizes = {"D": stream, "NC": self.classes, "SLAB": SLAB, "TRAIN": odds is None}
        parts = stream // self.tiles["unembed"]["BD"] if odds is None else 1
        self.launch(kernels.unembed, (slabs, parts), *args, **sizes)
        return z, d_y, d_u, *mlp


def _padded(x: Tensor, rows: int, columns: int) -> Tensor:
    """Each run's matrix with zeros added up to this shape, at no cost where it has that shape."""
    spare = 0, columns - x.shape[2], 0, rows - x.shape[1]
    return pad(x, spare) if any(spare) else x
