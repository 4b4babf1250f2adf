"""Cross-entropy on a tile of logits, [pair, class], of whose NC classes the first n are real."""

# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def logit_gradient(logits, label, n, NC: tl.constexpr):
    """Softmax less the label, and 0 on padding. As in torch, 1 − p is lost below 6e-8."""
    c = tl.arange(0, NC)[None, :]
    logits = tl.where(c < n, logits, -float("inf"))
    e = tl.exp(logits - tl.max(logits, 1)[:, None])
    g = e * (1 / tl.sum(e, 1))[:, None] - (c == label[:, None]).to(tl.float32)
    return tl.where(label[:, None] >= 0, g, 0.0)


@triton.jit
def odds_and_guess(logits, label, n, NC: tl.constexpr):
    """The log odds against the label, which are NaN unless all logits are finite, and the first
    best guess. The loss is log(1 + exp(odds)), so the odds keep its digits however small it is.
    """
    c = tl.arange(0, NC)[None, :]
    not_finite = tl.sum(tl.where(tl.abs(logits) < float("inf"), 0, 1), 1)
    logits = tl.where(c < n, logits, -float("inf"))
    guess = tl.min(tl.where(logits < tl.max(logits, 1)[:, None], NC, c), 1)
    own = tl.sum(tl.where(c == label[:, None], logits, 0.0), 1)
    others = tl.where(c == label[:, None], -float("inf"), logits)
    top = tl.maximum(tl.max(others, 1), -3e38)  # a group of order 1 has no other class
    odds = top - own + tl.log(tl.sum(tl.exp(others - top[:, None]), 1))
    return tl.where(not_finite > 0, float("nan"), odds), guess
