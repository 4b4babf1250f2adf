"""The MLPs' step. The pre-activation at (a, b) is the sum of two table rows."""

from typing import NamedTuple

import numpy as np

from lit_grok.kernels.jit import LANES, Array, kernel, pad, zeros
from lit_grok.kernels.matmul import matmul
from lit_grok.kernels.neurons import activate
from lit_grok.kernels.simd import load, store, where_positive
from lit_grok.kernels.softmax import cross_entropy
from lit_grok.kernels.tiles import TILE, Pairs, TiledStep
from lit_grok.kernels.turns import await_turn, claim_tile, end_turn
from lit_grok.models import GroupModel
from lit_grok.tasks.data import GroupData


class _Tables(NamedTuple):
    rows: Array  # [side, element, neuron]
    unembed: Array


class _Tile(NamedTuple):
    hidden: Array
    d_hidden: Array
    logits: Array


@kernel
def _run(
    pairs: Pairs,
    scale: float,
    turns: Array,
    tile: _Tile,
    t: _Tables,
    d: _Tables,
    unembed_t: Array,
    square: bool,
) -> None:
    width = tile.hidden.shape[1]
    while True:
        index = claim_tile(turns)
        if index * TILE >= len(pairs.a):
            return
        span = slice(index * TILE, (index + 1) * TILE)
        a, b = pairs.a[span], pairs.b[span]
        hidden, logits = tile.hidden[: len(a)], tile.logits[: len(a)]
        activate(hidden, t.rows[0], t.rows[1], a, b, square)
        matmul(logits, hidden, t.unembed, False)
        cross_entropy(logits, pairs, span, scale)
        if not scale:
            continue

        await_turn(turns, 0, index)
        matmul(d.unembed, hidden.T, logits, True)
        end_turn(turns, 0)
        matmul(tile.d_hidden[: len(a)], logits[:, : len(unembed_t)], unembed_t, False)
        await_turn(turns, 1, index)
        for p in range(len(a)):
            left, right, row, d_row = d.rows[0, a[p]], d.rows[1, b[p]], hidden[p], tile.d_hidden[p]
            for j in range(0, width, LANES):
                if square:
                    pre = load(t.rows, (0, a[p], j)) + load(t.rows, (1, b[p], j))
                    gradient = load(d_row, (j,)) * (pre + pre)
                else:
                    gradient = where_positive(load(d_row, (j,)), load(row, (j,)))
                store(left, (j,), load(left, (j,)) + gradient)
                store(right, (j,), load(right, (j,)) + gradient)
        end_turn(turns, 1)


class MLPStep(TiledStep):
    def __init__(self, model: GroupModel, data: GroupData) -> None:
        super().__init__(model, data)
        n, self.m = self.n, len(model.W_U)
        self._embeddings = ("W_E",) * 2 if "W_E" in self.shapes else ("W_E_left", "W_E_right")
        width = pad(self.m)
        self._tables, self._d = (_Tables(zeros(2, n, width), zeros(width, n)) for _ in range(2))
        self._unembed_t = zeros(n, width)

    def _prepare(self, w: dict[str, Array]) -> None:
        for side, half in enumerate(w["W_in"].reshape(2, -1, self.m)):
            self._product("rows", w[self._embeddings[side]], half, self._tables.rows[side])
        self._tables.unembed[: self.m, : self.n] = w["W_U"]
        self._unembed_t[:, : self.m] = w["W_U"].T

    def _new_tile(self) -> _Tile:
        return _Tile(zeros(TILE, self.m), zeros(TILE, self.m), zeros(TILE, self.n))

    def _kernel(self, pairs: Pairs, scale: float, turns: Array, tile: _Tile) -> None:
        square = self.model.activation == "square"
        _run(pairs, scale, turns, tile, self._tables, self._d, self._unembed_t, square)

    def _to_weights(self, w: dict[str, Array]) -> dict[str, Array]:
        gradients = {"W_U": self._d.unembed[: self.m, : self.n]}
        halves = []
        for side, half in enumerate(w["W_in"].reshape(2, -1, self.m)):
            name, d_rows = self._embeddings[side], self._d.rows[side, :, : self.m]
            gradients[name] = gradients.get(name, 0) + self._product("d_E", d_rows, half.T)
            halves.append(self._product(f"d_in{side}", w[name].T, d_rows))
        return gradients | {"W_in": np.concatenate(halves)}
