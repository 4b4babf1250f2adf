"""Each live neuron as three functions on the group: of a, of b, and onto the logits."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int

from lit_grok.errors import Undefined
from lit_grok.groups import Group
from lit_grok.instruments import needs
from lit_grok.instruments.forward import all_pairs, on_cpu, run
from lit_grok.models import ACTIVATIONS, Network

LIVE_SHARE = 1e-3
# A variance under this share of a neuron's mean square is float32's rounding.
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class NeuronInputs:
    """The live neurons, which have the numbers `indices` among `total`.

    `left` is the pre-activation averaged over b, and `right` over a. Both are centred, since the
    constant belongs to neither operand, and are exactly zero where they do not vary. `output` is
    the neuron's row of W_U, or of W_out W_U for the transformer.
    """

    total: int
    indices: Int[np.ndarray, " neuron"]
    left: Float[np.ndarray, "a neuron"]
    right: Float[np.ndarray, "b neuron"]
    output: Float[np.ndarray, "c neuron"]


def neuron_inputs(group: Group, weights: Network) -> NeuronInputs | None:
    """The live neurons of a network of one layer, or None where its weights are not finite.

    A neuron is live when its activation's deviation times its output row's norm is above 1e-3 of
    the largest.
    """
    outputs = on_cpu(weights).double().neuron_outputs
    if outputs is None or weights.activation is None:
        raise Undefined(needs.one_layer(weights))
    n, output = group.order, outputs.T.numpy()
    total = output.shape[1]
    lefts, right = [], torch.zeros(n, total, dtype=torch.float64)
    power, first, second = torch.zeros(3, total, dtype=torch.float64)
    for _, found in run(group, weights, all_pairs(group)):
        pre = found.pre.double().view(-1, n, total)
        lefts.append(pre.mean(1))
        right += pre.sum(0) / n
        power += pre.square().sum((0, 1)) / n**2
        post = ACTIVATIONS[weights.activation](pre)
        first += post.sum((0, 1)) / n**2
        second += post.square_().sum((0, 1)) / n**2
    if not (power.isfinite().all() and np.isfinite(output).all()):
        return None

    variance = (second - first**2).numpy()
    variance[variance <= ROUNDING * second.numpy()] = 0
    importance = np.sqrt(variance) * np.linalg.norm(output, axis=0)
    live = np.flatnonzero(importance > LIVE_SHARE * importance.max())

    def centred(side: torch.Tensor) -> Float[np.ndarray, "element neuron"]:
        varies = side.var(0, correction=0) > ROUNDING * power
        return ((side - side.mean(0)) * varies).numpy()[:, live]

    return NeuronInputs(total, live, centred(torch.cat(lefts)), centred(right), output[:, live])
