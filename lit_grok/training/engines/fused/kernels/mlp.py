"""The MLPs' kernels, for M neurons and n elements, which are padded to NB.

T[run, side, element, neuron] are the tables whose rows sum to a pre-activation. U[run, plane,
neuron, class] unembeds. G[run, plane, a, b, class] is the logits' gradient, and 0 at test pairs.
"""

# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl

from lit_grok.training.engines.fused.kernels.loss import logit_gradient, odds_and_guess
from lit_grok.training.engines.fused.kernels.planes import load2, product, split, store2


@triton.jit
def forward(
    T, U, PAIRS, G, ODDS, GUESS, n, P, NB, M: tl.constexpr, NC: tl.constexpr, BP: tl.constexpr,
    BM: tl.constexpr, SQUARE: tl.constexpr, TRAIN: tl.constexpr,
):  # fmt: skip
    """Take a tile of pairs to their rows of G in training, and otherwise to their scores."""
    run, p = tl.program_id(1).to(tl.int64), tl.program_id(0) * BP + tl.arange(0, BP)
    c = tl.arange(0, NC)
    PAIRS += run * 3 * P + p
    a, b, label = tl.load(PAIRS), tl.load(PAIRS + P), tl.load(PAIRS + 2 * P)
    T, U = T + run * 2 * NB * M, U + run * 2 * M * NC
    logits = tl.zeros((BP, NC), tl.float32)
    for j in range(0, M, BM):
        k = j + tl.arange(0, BM)
        pre = tl.load(T + a[:, None] * M + k[None, :])
        pre += tl.load(T + (NB + b)[:, None] * M + k[None, :])
        hh, hl = split(pre * pre if SQUARE else tl.maximum(pre, 0.0, tl.PropagateNan.ALL), U)
        uh, ul = load2(U + k[:, None] * NC + c[None, :], M * NC)
        logits = product(hh, hl, uh, ul, logits)
    if TRAIN:
        g, plane = logit_gradient(logits, label, n, NC), n * NB * NC
        at = G + run * 2 * plane + (a * NB + b)[:, None] * NC + c[None, :]
        store2(at, plane, g, label[:, None] >= 0)
    else:
        odds, guess = odds_and_guess(logits, label, n, NC)
        tl.store(ODDS + run * P + p, odds)
        tl.store(GUESS + run * P + p, guess)


@triton.jit
def backward(
    T, U, G, DU, DL, DR, SCALE, n, NB, M: tl.constexpr, NC: tl.constexpr, BB: tl.constexpr,
    BM: tl.constexpr, SQUARE: tl.constexpr,
):  # fmt: skip
    """Take a chunk of neurons and a block of right operands over every left operand."""
    run, block, c = tl.program_id(2).to(tl.int64), tl.program_id(1), tl.arange(0, NC)
    k, b = tl.program_id(0) * BM + tl.arange(0, BM), block * BB + tl.arange(0, BB)
    part, plane, scale = run * (NB // BB) + block, n * NB * NC, tl.load(SCALE + run)
    T, G = T + run * 2 * NB * M, G + run * 2 * plane
    right = tl.load(T + (NB + b)[None, :] * M + k[:, None])
    uh, ul = load2(U + run * 2 * M * NC + k[:, None] * NC + c[None, :], M * NC)
    d_u, d_right = tl.zeros((BM, NC), tl.float32), tl.zeros((BM, BB), tl.float32)
    for a in range(n):
        gh, gl = load2(G + (a * NB + b)[:, None] * NC + c[None, :], plane)
        d_h = product(uh, ul, tl.trans(gh), tl.trans(gl), tl.zeros((BM, BB), tl.float32))
        pre = tl.load(T + a * M + k)[:, None] + right
        hh, hl = split(pre * pre if SQUARE else tl.maximum(pre, 0.0), U)
        d_u = product(hh, hl, gh, gl, d_u)
        d_pre = 2 * pre * d_h if SQUARE else tl.where(pre > 0, d_h, 0.0)
        d_right += d_pre
        tl.store(DL + (part * n + a) * M + k, tl.sum(d_pre, 1) * scale)
    tl.store(DU + part * M * NC + k[:, None] * NC + c[None, :], d_u * scale)
    tl.store(DR + (run * NB + b[None, :]) * M + k[:, None], d_right * scale)
