"""How large a run's model is.

Any model can be measured, but that needs torch, which takes longer to import than a plan takes to
make, and it cannot see into a kernel. So the models that have kernels have formulas too.
"""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from lit_grok.config import SHAPE, RunConfig

if TYPE_CHECKING:
    from torch import Tensor, nn


class Size(NamedTuple):
    """Multiply-adds are those of a forward pass. `values` are the floats that a pair gives."""

    weights: int
    multiply_adds_a_pair: float
    multiply_adds_a_step: float
    values: float


def planned_size(c: RunConfig, n: int, in_kernel: bool) -> Size:
    """The model's size at order n. A user's counts as an `mlp` until its rehearsal measures it."""
    if c.model == "transformer":
        return _of_transformer(c, n, in_kernel)
    if c.model in ("mlp", "mlp2") or c.spec("model").source:
        return _of_mlp(c, n)
    return _of_built_in(n, **{key: getattr(c, key) for key in RunConfig.marked(SHAPE)})


def measured_size(model: "nn.Module", order: int) -> Size:
    """Any model's size. What one more pair adds tells a pair's part from the step's."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def forward(count: int) -> tuple[float, int]:
        pairs, kept = torch.arange(count) % order**2, []

        def keep(tensor: "Tensor") -> "Tensor":
            kept.append(tensor.numel())
            return tensor

        saving = torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x)
        with torch.enable_grad(), FlopCounterMode(display=False) as counter, saving:
            model(pairs // order, pairs % order)
        return counter.get_total_flops() / 2, sum(kept)

    (work, values), (more_work, more_values) = forward(3), forward(4)
    a_pair, weights = more_work - work, sum(weight.numel() for weight in model.parameters())
    return Size(weights, a_pair, work - 3 * a_pair, more_values - values + 2 * order)


@cache
def _of_built_in(n: int, **shape: object) -> Size:
    from lit_grok.models import build_model

    return measured_size(build_model(RunConfig.parse({"group": "G"} | shape), n), n)


def _of_mlp(c: RunConfig, n: int) -> Size:
    d, m, later = c.d_model, c.d_mlp, c.n_layers - 1
    weights = d * (n * (2 if c.model == "mlp2" else 1) + 2 * m) + later * m * m + m * n
    a_pair = m * n + later * m * m + c.layer_norm * 2 * d * m
    return Size(weights, a_pair, 2 * n * d * m, (2 + c.layer_norm) * c.n_layers * m + 2 * n)


def _of_transformer(c: RunConfig, n: int, in_kernel: bool) -> Size:
    d, m, later = c.d_model, c.d_mlp, c.n_layers - 1
    block = d * (4 * d + 2 * m)
    weights = c.n_layers * block + d * (2 * n + 4)
    if in_kernel:
        columns = m + min(d, n)
        a_step = d * (2 * n * d + (d + 2 * n) * columns + m * n * (n < d))
        return Size(weights, min(m * n, d * (m + n)), a_step, c.n_heads * columns + 2 * n)
    a_pair = d * (d + 2 * m + n)
    if later:  # at all three positions, and so are the last block's keys and values
        a_pair += later * 3 * block + 7 * d * d
    values = (2 * m + (8 + 2 * c.layer_norm) * d) * (1 + 3.5 * later) + 2 * n
    return Size(weights, a_pair, 4 * n * d * d, values)
