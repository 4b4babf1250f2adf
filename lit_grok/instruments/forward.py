"""Running a model over pairs, a few thousand at a time, and scoring what comes out."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from lit_grok.groups import Group
from lit_grok.instruments import needs
from lit_grok.instruments.network import activations, logits
from lit_grok.instruments.result import NOT_FINITE, Result
from lit_grok.losses.cross_entropy import exact_cross_entropy
from lit_grok.models import Activations, Weights, about
from lit_grok.tasks.formulas import Table
from lit_grok.tasks.split import Split

if TYPE_CHECKING:
    from lit_grok.instruments.kernels.mlp import TabledMLP

Pairs = Int[Tensor, "pair"]
"""Pair (a, b) has index a·n + b."""


@dataclass(frozen=True)
class Score(Result):
    """`loss` is the mean cross-entropy, in nats."""

    accuracy: float | None
    loss: float | None


def on_cpu(weights: Weights) -> dict[str, Tensor]:
    """A copy that no gradient reaches; in float32, unless the model is a user's."""
    kind = None if about(weights).module else torch.float32
    copies = {name: w.detach().to("cpu", kind, copy=True) for name, w in weights.items()}
    for w in copies.values():
        # Decay leaves dead neurons near 1e-30. They change no sum, but their products are
        # subnormal, which some processors multiply many times more slowly.
        if kind and math.isfinite(largest := (size := np.abs(w.numpy())).max()):
            w.numpy()[size < 1e-15 * largest] = 0
    return about(weights).attach({name: w.contiguous() for name, w in copies.items()})


def weights_digest(weights: Weights) -> str:
    """Equal exactly for weights with the same names, shapes and bits."""
    digest = hashlib.sha256()
    for name, weight in sorted(weights.items()):
        digest.update(f"{name}{tuple(weight.shape)}".encode())
        digest.update(
            weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        )
    return digest.hexdigest()


def all_pairs(group: Group) -> Pairs:
    return torch.arange(group.order**2)


def held_out(group: Group, split: Split | None) -> Pairs:
    """The test pairs, or all pairs where the split is unknown."""
    return all_pairs(group) if split is None else split.test


def products(group: Group, pairs: Pairs) -> Int[Tensor, "pair"]:
    return torch.from_numpy(group.table.ravel()[pairs.numpy()]).long()


def in_chunks(group: Group, pairs: Pairs) -> tuple[Pairs, ...]:
    """Pieces that stay in the cache. Of all pairs, each holds whole rows (a, ·)."""
    return pairs.cpu().split(group.order * max(4, 2048 // group.order))


def run(group: Group, weights: Weights, pairs: Pairs) -> Iterator[tuple[Pairs, Activations]]:
    """The model's activations, chunk by chunk."""
    weights = on_cpu(weights)
    for chunk in in_chunks(group, pairs):
        yield chunk, activations(weights, chunk // group.order, chunk % group.order)


def _tabled(weights: Weights) -> "TabledMLP | None":
    """The compiled forward pass, for the models that have one."""
    is_mlp = not needs.one_layer(weights) and not weights.keys() & {"W_pos", "ln_w"}
    if not is_mlp or about(weights).activation not in ("relu", "square"):
        return None
    from lit_grok.instruments.kernels.mlp import TabledMLP

    return TabledMLP(weights)


def logit_rows(group: Group, weights: Weights) -> Iterator[Float[Tensor, "b c"]]:
    """L[a] for a = 0, 1, …: all the logits, without ever holding n³ of them."""
    weights, n = on_cpu(weights), group.order
    model = tabled.logits if (tabled := _tabled(weights)) else partial(logits, weights)
    for chunk in in_chunks(group, all_pairs(group)):
        yield from model(chunk // n, chunk % n).split(n)


class Scorer:
    """One model on one set of pairs, to be scored under many embeddings."""

    def __init__(self, group: Group, weights: Weights, pairs: Pairs) -> None:
        self.group, self.weights, self.pairs = group, on_cpu(weights), pairs.cpu()
        self._labels = about(weights).labels
        self._tabled = _tabled(self.weights)
        a, b = np.divmod(self.pairs.numpy(), group.order)
        self._columns = a, b, (group.table if self._labels is None else self._labels)[a, b]

    def __call__(self, embeddings: Weights) -> Score:
        """With these in place of the model's own."""
        if self._tabled is None:
            model = partial(logits, on_cpu(self.weights | dict(embeddings)))
            return score_logits(self.group, model, self.pairs, self._labels)
        self._tabled.embed(on_cpu(embeddings))
        return _mean_score(*self._tabled.totals(*self._columns), len(self.pairs))


def score(group: Group, weights: Weights, pairs: Pairs) -> Score:
    """The model's accuracy and loss on these pairs."""
    return Scorer(group, weights, pairs)({})


def score_logits(
    group: Group,
    model: Callable[[Tensor, Tensor], Float[Tensor, "pair c"]],
    pairs: Pairs,
    labels: Table | None = None,
) -> Score:
    """The same for any function from operands to logits."""
    right, loss = 0, 0.0
    table = (group.table if labels is None else labels).ravel()
    for chunk in filter(len, in_chunks(group, pairs)):
        found, answers = model(chunk // group.order, chunk % group.order), table[chunk.numpy()]
        right += int((found.numpy().argmax(1) == answers).sum())
        loss += float(exact_cross_entropy(found, torch.from_numpy(answers)).sum())
    return _mean_score(right, loss, len(pairs))


def _mean_score(right: int, loss: float, count: int) -> Score:
    if not count:
        return Score.lacking("there are no such pairs")
    if not math.isfinite(loss):
        return Score.lacking(NOT_FINITE)
    return Score(right / count, loss / count)
