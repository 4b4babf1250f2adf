"""How large a run's model is, from its config alone. A user's is measured in its rehearsal."""

from typing import NamedTuple

from lit_grok.config import RunConfig


class Size(NamedTuple):
    """Multiply-adds are those of a forward pass. `values` are the floats that a pair gives."""

    weights: int
    multiply_adds_a_pair: float
    multiply_adds_a_step: float
    values: float


def built_in_size(c: RunConfig, n: int, in_kernel: bool) -> Size:
    d, m, later = c.d_model, c.d_mlp, c.n_layers - 1
    if c.model != "transformer":
        weights = d * (n * (2 if c.model == "mlp2" else 1) + 2 * m) + later * m * m + m * n
        a_pair = m * n + later * m * m + c.layer_norm * 2 * d * m
        return Size(weights, a_pair, 2 * n * d * m, (2 + c.layer_norm) * c.n_layers * m + 2 * n)
    block = d * (4 * d + 2 * m)
    weights = c.n_layers * block + d * (2 * n + 4)
    if in_kernel:
        columns = m + min(d, n)
        a_step = d * (2 * n * d + (d + 2 * n) * columns + m * n * (n < d))
        return Size(weights, min(m * n, d * (m + n)), a_step, c.n_heads * columns + 2 * n)
    a_pair = d * (d + 2 * m + n) + later * (3 * block + 2 * d * d)
    values = (2 * m + (8 + 2 * c.layer_norm) * d) * (1 + 3.5 * later) + 2 * n
    return Size(weights, a_pair, 4 * n * d * d, values)
