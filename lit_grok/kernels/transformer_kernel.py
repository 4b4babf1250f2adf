"""The transformer's work for each pair, on the tables that `transformer.py` prepares.

A pair's row is [pre-activation | residual]. It is a constant plus, for each head, the table rows
of its two tokens weighted by their attention.
"""

from typing import NamedTuple

from lit_grok.kernels.jit import LANES, Array, kernel
from lit_grok.kernels.matmul import matmul
from lit_grok.kernels.simd import (
    exp,
    fma,
    lane_sum,
    load,
    maximum,
    splat,
    store,
    where_positive,
)
from lit_grok.kernels.softmax import cross_entropy
from lit_grok.kernels.tiles import TILE, Pairs
from lit_grok.kernels.turns import await_turn, claim_tile, end_turn


class Tables(NamedTuple):
    """Token a is the left operand a, and token n + b the right operand b."""

    scores: Array  # [token, head], relative to that of `=`
    rows: Array  # [token, head, column], likewise
    constant: Array  # [column]
    out: Array  # [neuron, residual]
    unembed: Array  # [residual, class]; unused where the residual is already the logits


class Tile(NamedTuple):
    """The buffers of one thread."""

    pattern: Array  # [pair, side, head]
    x: Array  # [pair, column]
    d_x: Array
    logits: Array


class Transposes(NamedTuple):
    out: Array
    unembed: Array


@kernel
def _gather(a: Array, b: Array, t: Tables, tile: Tile) -> None:
    n, neurons = len(t.scores) // 2, len(t.out)
    for p in range(len(a)):
        for h in range(0, t.scores.shape[1], LANES):
            first, second = load(t.scores, (a[p], h)), load(t.scores, (n + b[p], h))
            top = maximum(maximum(splat(0), first), second)
            first, second = exp(first - top), exp(second - top)
            total = first + second + exp(splat(0) - top)
            store(tile.pattern, (p, 0, h), first / total)
            store(tile.pattern, (p, 1, h), second / total)
    for p in range(len(a)):
        left, right, pattern, x = t.rows[a[p]], t.rows[n + b[p]], tile.pattern[p], tile.x[p]
        for j in range(0, len(x), LANES):
            first, second = load(t.constant, (j,)), splat(0)
            for h in range(len(left)):
                first = fma(splat(pattern[0, h]), load(left, (h, j)), first)
                second = fma(splat(pattern[1, h]), load(right, (h, j)), second)
            total = first + second
            store(x, (j,), maximum(splat(0), total) if j < neurons else total)


@kernel
def _scatter(a: Array, b: Array, t: Tables, d: Tables, tile: Tile) -> None:
    n, neurons = len(t.scores) // 2, len(t.out)
    for p in range(len(a)):
        x, d_x, pattern = tile.x[p], tile.d_x[p], tile.pattern[p]
        for j in range(0, len(x), LANES):
            gradient = load(d_x, (j,))
            if j < neurons:
                gradient = where_positive(gradient, load(x, (j,)))
                store(d_x, (j,), gradient)
            store(d.constant, (j,), load(d.constant, (j,)) + gradient)

        for h in range(t.rows.shape[1]):
            left, right = t.rows[a[p], h], t.rows[n + b[p], h]
            d_left, d_right = d.rows[a[p], h], d.rows[n + b[p], h]
            on_left, on_right = splat(pattern[0, h]), splat(pattern[1, h])
            first, second = splat(0), splat(0)
            for j in range(0, len(x), LANES):
                gradient = load(d_x, (j,))
                first = fma(gradient, load(left, (j,)), first)
                second = fma(gradient, load(right, (j,)), second)
                store(d_left, (j,), fma(on_left, gradient, load(d_left, (j,))))
                store(d_right, (j,), fma(on_right, gradient, load(d_right, (j,))))
            d_first, d_second = lane_sum(first), lane_sum(second)
            mean = pattern[0, h] * d_first + pattern[1, h] * d_second
            d.scores[a[p], h] += pattern[0, h] * (d_first - mean)
            d.scores[n + b[p], h] += pattern[1, h] * (d_second - mean)


@kernel
def run(
    pairs: Pairs,
    scale: float,
    turns: Array,
    tile: Tile,
    t: Tables,
    d: Tables,
    back: Transposes,
    folded: bool,
) -> None:
    neurons = len(t.out)
    while True:
        index = claim_tile(turns)
        if index * TILE >= len(pairs.a):
            return
        span = slice(index * TILE, (index + 1) * TILE)
        a, b = pairs.a[span], pairs.b[span]
        hidden, residual = tile.x[: len(a), :neurons], tile.x[: len(a), neurons:]
        logits = residual if folded else tile.logits[: len(a)]
        _gather(a, b, t, tile)
        matmul(residual, hidden, t.out, True)
        if not folded:
            matmul(logits, residual, t.unembed, False)
        cross_entropy(logits, pairs, span, scale)
        if not scale:
            continue

        d_hidden, d_residual = tile.d_x[: len(a), :neurons], tile.d_x[: len(a), neurons:]
        if folded:
            for p in range(len(a)):
                for j in range(0, logits.shape[1], LANES):
                    store(d_residual, (p, j), load(logits, (p, j)))
        else:
            await_turn(turns, 0, index)
            matmul(d.unembed, residual.T, logits, True)
            end_turn(turns, 0)
            matmul(d_residual, logits[:, : len(back.unembed)], back.unembed, False)
        await_turn(turns, 1, index)
        matmul(d.out, hidden.T, d_residual, True)
        end_turn(turns, 1)
        matmul(d_hidden, d_residual, back.out, False)
        await_turn(turns, 2, index)
        _scatter(a, b, t, d, tile)
        end_turn(turns, 2)
