"""The transformer's kernels, for a stream of width D.

V and S are [run, token, column]: values, and each head's score repeated over its columns, both
relative to `=`. IN and OUT are [run, plane, neuron, D]. Of their M neurons the last D are linear,
and carry the residual. Z and Y are [run, plane, pair, D]: attention's mix, and the final stream.
"""

# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl

from lit_grok.training.engines.fused.kernels.loss import logit_gradient, odds_and_guess
from lit_grok.training.engines.fused.kernels.planes import load2, product, split, store2


@triton.jit
def attention(V, S, one, other, d, D: tl.constexpr):
    """The share of attention that the token `one` gets, and the mix of both tokens' values."""
    one, other = one * D + d, other * D + d
    s, t = tl.load(S + one), tl.load(S + other)
    top = tl.maximum(tl.maximum(s, t), 0.0)
    s, t = tl.exp(s - top), tl.exp(t - top)
    total = 1 / (s + t + tl.exp(-top))
    return s * total, (s * tl.load(V + one) + t * tl.load(V + other)) * total


@triton.jit
def block_forward(
    V, S, PAIRS, IN, BIAS, OUT, Z, Y, n, P, M: tl.constexpr, D: tl.constexpr, BP: tl.constexpr,
    BM: tl.constexpr,
):  # fmt: skip
    """Take a tile of pairs through attention and the MLP, to Z and Y."""
    run, p = tl.program_id(1).to(tl.int64), tl.program_id(0) * BP + tl.arange(0, BP)
    d = tl.arange(0, D)
    a, b = tl.load(PAIRS + run * 3 * P + p), tl.load(PAIRS + run * 3 * P + P + p)
    V, S = V + run * 2 * n * D, S + run * 2 * n * D
    _, z = attention(V, S, a[:, None], n + b[:, None], d[None, :], D)
    rows = run * 2 * P * D + p[:, None] * D + d[None, :]
    store2(Z + rows, P * D, z, None)
    zh, zl = split(z, Z)
    y = tl.zeros((BP, D), tl.float32)
    for j in range(0, M, BM):
        k = j + tl.arange(0, BM)
        at = run * 2 * M * D + k[:, None] * D + d[None, :]
        ih, il = load2(IN + at, M * D)
        oh, ol = load2(OUT + at, M * D)
        pre = product(zh, zl, tl.trans(ih), tl.trans(il), tl.zeros((BP, BM), tl.float32))
        pre += tl.load(BIAS + run * M + k)[None, :]
        hh, hl = split(tl.where((pre < 0) & (j < M - D), 0.0, pre), Z)
        y = product(hh, hl, oh, ol, y)
    store2(Y + rows, P * D, y, None)


@triton.jit
def unembed(
    Y, U, PAIRS, DY, DU, ODDS, GUESS, SCALE, n, P, D: tl.constexpr, NC: tl.constexpr,
    BP: tl.constexpr, BD: tl.constexpr, SLAB: tl.constexpr, TRAIN: tl.constexpr,
):  # fmt: skip
    """Take a slab of pairs through W_U and the loss, and in training back to BD columns.

    BD is D where all of W_U fits in shared memory. Otherwise several programs compute each logit.
    """
    run, slab, c = tl.program_id(2).to(tl.int64), tl.program_id(0), tl.arange(0, NC)
    d = tl.program_id(1) * BD + tl.arange(0, BD)
    uh, ul = load2(U + run * 2 * D * NC + d[:, None] * NC + c[None, :], D * NC)
    d_u = tl.zeros((BD, NC), tl.float32)
    for start in range(slab * SLAB, tl.minimum(P, slab * SLAB + SLAB), BP):
        p = start + tl.arange(0, BP)
        rows = run * 2 * P * D + p[:, None] * D + d[None, :]
        yh, yl = load2(Y + rows, P * D)
        logits = tl.zeros((BP, NC), tl.float32)
        if BD == D:
            logits = product(yh, yl, uh, ul, logits)
        else:
            for j in range(0, D, BD):
                k = j + tl.arange(0, BD)
                ah, al = load2(Y + run * 2 * P * D + p[:, None] * D + k[None, :], P * D)
                bh, bl = load2(U + run * 2 * D * NC + k[:, None] * NC + c[None, :], D * NC)
                logits = product(ah, al, bh, bl, logits)
        label = tl.load(PAIRS + run * 3 * P + 2 * P + p)
        if TRAIN:
            gh, gl = split(logit_gradient(logits, label, n, NC), Y)
            d_y = product(gh, gl, tl.trans(uh), tl.trans(ul), tl.zeros((BP, BD), tl.float32))
            store2(DY + rows, P * D, d_y, None)
            d_u = product(tl.trans(yh), tl.trans(yl), gh, gl, d_u)
        else:
            odds, guess = odds_and_guess(logits, label, n, NC)
            tl.store(ODDS + run * P + p, odds)
            tl.store(GUESS + run * P + p, guess)
    if TRAIN:
        part = run * tl.num_programs(0) + slab
        tl.store(DU + part * D * NC + d[:, None] * NC + c[None, :], d_u * tl.load(SCALE + run))


@triton.jit
def block_weights(
    Z, DY, IN, BIAS, OUT, DIN, DBIAS, DOUT, SCALE, P, M: tl.constexpr, D: tl.constexpr,
    BP: tl.constexpr, BM: tl.constexpr, SLAB: tl.constexpr,
):  # fmt: skip
    """Sum a chunk of neurons' gradients over a slab of pairs, computing their activations again."""
    run, slab, j = tl.program_id(2).to(tl.int64), tl.program_id(1), tl.program_id(0) * BM
    k, d = j + tl.arange(0, BM), tl.arange(0, D)
    at = k[:, None] * D + d[None, :]
    ih, il = load2(IN + run * 2 * M * D + at, M * D)
    oh, ol = load2(OUT + run * 2 * M * D + at, M * D)
    bias = tl.load(BIAS + run * M + k)[:, None]
    d_in, d_out = tl.zeros((BM, D), tl.float32), tl.zeros((BM, D), tl.float32)
    d_bias = tl.zeros((BM,), tl.float32)
    for start in range(slab * SLAB, tl.minimum(P, slab * SLAB + SLAB), BP):
        rows = run * 2 * P * D + (start + tl.arange(0, BP))[:, None] * D + d[None, :]
        zh, zl = load2(Z + rows, P * D)
        gh, gl = load2(DY + rows, P * D)
        pre = product(ih, il, tl.trans(zh), tl.trans(zl), tl.zeros((BM, BP), tl.float32)) + bias
        d_pre = product(oh, ol, tl.trans(gh), tl.trans(gl), tl.zeros((BM, BP), tl.float32))
        off = (pre <= 0) & (j < M - D)
        hh, hl = split(tl.where(off, 0.0, pre), Z)
        d_out = product(hh, hl, gh, gl, d_out)
        d_pre = tl.where(off, 0.0, d_pre)
        ph, pl = split(d_pre, Z)
        d_in = product(ph, pl, zh, zl, d_in)
        d_bias += tl.sum(d_pre, 1)
    part, scale = run * tl.num_programs(1) + slab, tl.load(SCALE + run)
    tl.store(DIN + part * M * D + at, d_in * scale)
    tl.store(DOUT + part * M * D + at, d_out * scale)
    tl.store(DBIAS + part * M + k, d_bias * scale)


@triton.jit
def block_inputs(
    Z, DY, IN, BIAS, OUT, DZ, P, M: tl.constexpr, D: tl.constexpr, BP: tl.constexpr,
    BM: tl.constexpr,
):  # fmt: skip
    """Take a tile of pairs' gradients back through the MLP, from Y to Z."""
    run, p = tl.program_id(1).to(tl.int64), tl.program_id(0) * BP + tl.arange(0, BP)
    d = tl.arange(0, D)
    rows = p[:, None] * D + d[None, :]
    zh, zl = load2(Z + run * 2 * P * D + rows, P * D)
    gh, gl = load2(DY + run * 2 * P * D + rows, P * D)
    d_z = tl.zeros((BP, D), tl.float32)
    for j in range(0, M, BM):
        k = j + tl.arange(0, BM)
        at = run * 2 * M * D + k[:, None] * D + d[None, :]
        ih, il = load2(IN + at, M * D)
        oh, ol = load2(OUT + at, M * D)
        pre = product(zh, zl, tl.trans(ih), tl.trans(il), tl.zeros((BP, BM), tl.float32))
        d_pre = product(gh, gl, tl.trans(oh), tl.trans(ol), tl.zeros((BP, BM), tl.float32))
        off = (pre + tl.load(BIAS + run * M + k)[None, :] <= 0) & (j < M - D)
        ph, pl = split(tl.where(off, 0.0, d_pre), Z)
        d_z = product(ph, pl, ih, il, d_z)
    tl.store(DZ + run * P * D + rows, d_z)


@triton.jit
def attention_backward(
    V, S, DZ, STARTS, MEMBERS, DV, DS, SCALE, n, P, D: tl.constexpr, B: tl.constexpr
):
    """Gather one token's gradients from the pairs that hold it.

    Those are the columns of MEMBERS[run] from STARTS[run, token] on: a pair, and its other token.
    """
    run, token, d = tl.program_id(1).to(tl.int64), tl.program_id(0), tl.arange(0, D)
    V, S, MEMBERS = V + run * 2 * n * D, S + run * 2 * n * D, MEMBERS + run * 4 * P
    STARTS += run * (2 * n + 1) + token
    first, last = tl.load(STARTS), tl.load(STARTS + 1)
    d_v, d_s = tl.zeros((B, D), tl.float32), tl.zeros((B, D), tl.float32)
    own = tl.load(V + token * D + d)[None, :]
    for start in range(first, last, B):
        i = start + tl.arange(0, B)
        p, other = tl.load(MEMBERS + i, i < last, 0), tl.load(MEMBERS + 2 * P + i, i < last, 0)
        share, z = attention(V, S, token, other[:, None], d[None, :], D)
        g = share * tl.load(DZ + run * P * D + p[:, None] * D + d[None, :], i[:, None] < last, 0.0)
        d_v += g
        d_s += g * (own - z)
    scale = tl.load(SCALE + run)
    tl.store(DV + (run * 2 * n + token) * D + d, tl.sum(d_v, 0) * scale)
    tl.store(DS + (run * 2 * n + token) * D + d, tl.sum(d_s, 0) * scale)
