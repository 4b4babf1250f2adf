"""The transformer's step: weights to tables, and the tables' gradients back to the weights.

Only `=` is read, so one query serves every pair, and a token's score and value depend on that
token alone. Each head's value is pushed through W_O and W_in once a token. Softmax ignores a shift
and its weights sum to 1, so tokens are taken relative to `=`, whose own part is a constant.
"""

from functools import partial

import numpy as np

from lit_grok.kernels import transformer_kernel
from lit_grok.kernels.jit import Array, pad, zeros
from lit_grok.kernels.tiles import TILE, Pairs, TiledStep
from lit_grok.kernels.transformer_kernel import Tables, Tile, Transposes
from lit_grok.models import GroupModel
from lit_grok.tasks.data import GroupData

WORTH_SHARING = 5e6  # multiply-adds in the table of rows; fewer take less than waking a thread


class TransformerStep(TiledStep):
    def __init__(self, model: GroupModel, data: GroupData) -> None:
        super().__init__(model, data)
        n = self.n
        self.heads, self.d, self.d_head = self.shapes["W_Q"]
        self.m = model.W_in.shape[1]
        # Where it is less work for each pair, W_U is folded into W_out and into the tables, and
        # the residual is kept as logits. That is so for small groups and for wide models.
        self.folded = pad(self.m) * pad(n) < pad(self.d) * (pad(self.m) + pad(n))
        self.r = n if self.folded else self.d
        neurons, residual = pad(self.m), pad(self.r)
        self._residual = slice(neurons, neurons + self.r)
        columns = neurons + residual

        self._tables, self._d = (
            Tables(
                scores=zeros(2 * n, self.heads),
                rows=zeros(2 * n + 1, self.heads, columns),  # the last token is `=`
                constant=zeros(columns),
                out=zeros(neurons, residual),
                unembed=zeros(residual, n),
            )
            for _ in range(2)
        )
        self._back = Transposes(zeros(residual, neurons), zeros(n, residual))
        self._lift = zeros(self.d, columns)  # from the stream after attention to a pair's row
        self._lift[:, self._residual] = np.eye(self.d, self.r)
        self._parts = [slice(at, at + self.d_head) for at in range(0, self.d, self.d_head)]
        self._is_small = 2 * n * self.d * columns < WORTH_SHARING
        self._lifted_o, self._d_lifted_o = (zeros(self.d, columns) for _ in range(2))

    def _prepare(self, w: dict[str, Array]) -> None:
        n, t, product = self.n, self._tables, self._product
        equals = w["W_E"][n] + w["W_pos"][2]
        operands = w["W_E"][:n] + (w["W_pos"][:2, None] - equals)
        self._tokens = np.concatenate([*operands, equals[None]])
        self._query = np.einsum("d,hde->he", equals, w["W_Q"]) / self.d_head**0.5
        self._key = np.einsum("hde,he->hd", w["W_K"], self._query)
        product("scores", self._tokens[:-1], self._key.T, t.scores)

        self._values = product("values", self._tokens, np.concatenate(w["W_V"], axis=1))
        self._lift[:, : self.m] = w["W_in"]
        if self.folded:
            self._lift[:, self._residual] = w["W_U"]

        def outputs() -> None:
            out = product("out", w["W_out"], w["W_U"]) if self.folded else w["W_out"]
            t.out[: self.m, : self.r] = out
            self._back.out[: self.r, : self.m] = out.T
            if not self.folded:
                t.unembed[: self.d, :n] = w["W_U"]
                self._back.unembed[:, : self.d] = w["W_U"].T

        def head(h: int, part: slice) -> None:
            product("lifted_o", w["W_O"][h], self._lift, self._lifted_o[part])
            product("rows", self._values[:, part], self._lifted_o[part], t.rows[:, h])

        heads = (partial(head, *each) for each in enumerate(self._parts))
        self._team.share(outputs, *heads, alone=self._is_small)
        t.constant[:] = product("constant", equals[None], self._lift)[0] + t.rows[-1].sum(0)

    def _new_tile(self) -> Tile:
        x, d_x = (zeros(TILE, len(self._tables.constant)) for _ in range(2))
        return Tile(zeros(TILE, 2, self.heads), x, d_x, zeros(TILE, self.n))

    def _kernel(self, pairs: Pairs, scale: float, turns: Array, tile: Tile) -> None:
        tables = self._tables, self._d, self._back
        transformer_kernel.run(pairs, scale, turns, tile, *tables, self.folded)

    def _to_weights(self, w: dict[str, Array]) -> dict[str, Array]:
        n, d, product = self.n, self._d, self._product
        equals = self._tokens[-1]

        d.rows[-1] = d.constant
        d_out, d_lifted_o = d.out[: self.m, : self.r], self._d_lifted_o

        def outputs() -> tuple[Array, Array]:
            if not self.folded:
                return d_out, d.unembed[: self.d, :n]
            return product("d_out", d_out, w["W_U"].T), product("d_unembed", w["W_out"].T, d_out)

        def head(h: int, part: slice) -> Array:
            product("d_lifted_o", self._values[:, part].T, d.rows[:, h], d_lifted_o[part])
            return product(f"d_values{h}", d.rows[:, h], self._lifted_o[part].T)

        heads = (partial(head, *each) for each in enumerate(self._parts))
        (d_out, d_unembed), *by_head = self._team.share(outputs, *heads, alone=self._is_small)
        d_values = np.hstack(by_head)
        d_o, d_lift, d_v, d_tokens = self._team.share(
            lambda: product("d_o", d_lifted_o, self._lift.T),
            lambda: product("d_lift", w["W_O"].reshape(self.d, self.d).T, d_lifted_o),
            lambda: product("d_v", self._tokens.T, d_values),
            lambda: product("d_tokens", d_values, w["W_V"].transpose(0, 2, 1).reshape(self.d, -1)),
            alone=self._is_small,
        )
        d_lift += np.outer(equals, d.constant)
        if self.folded:
            d_unembed = d_lift[:, self._residual] + d_unembed

        d_scores = d.scores[:, : self.heads]
        d_key = product("d_key", d_scores.T, self._tokens[:-1])
        d_query = np.einsum("hde,hd->he", w["W_K"], d_key) / self.d_head**0.5
        d_operands = (d_tokens[:-1] + product("via_key", d_scores, self._key)).reshape(2, n, -1)
        d_positions = d_operands.sum(1)
        d_equals = (
            d_tokens[-1]
            - d_positions.sum(0)
            + np.einsum("hde,he->d", w["W_Q"], d_query)
            + np.einsum("dc,c->d", self._lift, d.constant)
        )
        return {
            "W_E": np.vstack([d_operands.sum(0), d_equals]),
            "W_pos": np.vstack([d_positions, d_equals]),
            "W_Q": equals[:, None] * d_query[:, None],
            "W_K": d_key[:, :, None] * self._query[:, None],
            "W_V": d_v.reshape(self.d, self.heads, -1).transpose(1, 0, 2),
            "W_O": d_o.reshape(w["W_O"].shape),
            "W_in": d_lift[:, : self.m],
            "W_out": d_out,
            "W_U": d_unembed,
        }
