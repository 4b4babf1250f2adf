"""What a researcher writes for many runs on a GPU: the textbook under `vmap`, in torch and in JAX.

Each gives the seconds of a bare AdamW step for one run, with no evaluation and no files.
"""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from benchmarks.textbook import Textbook
from lit_grok.config import RunConfig

Arrays = Mapping[str, Any]
EPS = 1e-8


class Stack(NamedTuple):
    """Runs of one bare layer of ReLUs, on a leading axis. They differ only in weights and pairs."""

    config: RunConfig
    weights: dict[str, np.ndarray]
    pairs: list[np.ndarray]  # a, b and the label


def torch_seconds(stack: Stack, device: str, steps: int) -> float:
    train = _torch_trainer(stack, device)
    return _timed(lambda: train(steps)) / steps / len(stack.pairs[0])


def jax_has(device: str) -> bool:
    import jax

    return device == "cpu" or jax.default_backend() == "gpu"


def jax_seconds(stack: Stack, device: str, steps: int, precision: str) -> float:
    """`precision` is float32 or tensorfloat32. Its losses are first compared with torch's."""
    import jax

    with jax.default_device(jax.devices(device)[0]):
        with jax.default_matmul_precision("float32"):
            found = _jax_trainer(stack)(3)
        np.testing.assert_allclose(found, _torch_trainer(stack, "cpu", runs=1)(3), rtol=1e-4)
        with jax.default_matmul_precision(precision):
            train = _jax_trainer(stack)
            return _timed(lambda: train(steps)) / steps / len(stack.pairs[0])


def _timed(work: Callable[[], object]) -> float:
    """The median of three rounds, after one that may compile."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def _torch_trainer(stack: Stack, device: str, runs: int | None = None) -> Callable[[int], Any]:
    """A function that takes so many steps, and gives the first run's loss before each."""
    c = stack.config
    weights = {name: torch.tensor(w[:runs], device=device) for name, w in stack.weights.items()}
    pairs = [torch.tensor(column[:runs], device=device) for column in stack.pairs]
    model = Textbook(c, {name: w[0] for name, w in weights.items()})
    trained = [w.requires_grad_() for w in weights.values()]
    adam = torch.optim.AdamW(trained, c.lr, (c.beta1, c.beta2), EPS, c.weight_decay)

    def loss(own: dict[str, Tensor], a: Tensor, b: Tensor, label: Tensor) -> Tensor:
        return cross_entropy(functional_call(model, own, (a, b)), label)

    def train(steps: int) -> np.ndarray:
        seen = []
        for _ in range(steps):
            adam.zero_grad()
            losses = torch.vmap(loss)(weights, *pairs)
            losses.sum().backward()
            adam.step()
            seen.append(losses[0].detach())
        return torch.stack(seen).cpu().numpy()

    return train


def _jax_trainer(stack: Stack) -> Callable[[int], Any]:
    """As `_torch_trainer`, with all the steps in one `scan`, and each call from the start."""
    import jax
    from jax import numpy as jnp

    c = stack.config

    def features(w: Arrays, a: Any, b: Any) -> Any:
        if c.model == "mlp":
            return jax.nn.relu(jnp.concatenate([w["W_E"][a], w["W_E"][b]], 1) @ w["W_in"])
        x = w["W_E"][jnp.stack([a, b, jnp.full_like(a, len(w["W_E"]) - 1)], 1)] + w["W_pos"]
        q, k, v = (jnp.einsum("ptd,hde->phte", x, w[f"W_{part}"]) for part in "QKV")
        scores = jnp.where(jnp.tri(3, dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf)
        x += jnp.einsum("phte,hed->ptd", jax.nn.softmax(scores) @ v, w["W_O"])
        return (x + jax.nn.relu(x @ w["W_in"]) @ w["W_out"])[:, -1]

    def loss(w: Arrays, a: Any, b: Any, label: Any) -> Any:
        logs = jax.nn.log_softmax(features(w, a, b) @ w["W_U"])
        return -jnp.take_along_axis(logs, label[:, None], 1).mean()

    @jax.jit
    @jax.vmap
    def train(start: Arrays, pairs: Any, times: Any) -> Any:
        def step(state: tuple[Arrays, ...], t: Any) -> Any:
            def moved(w: Any, mean: Any, square: Any) -> Any:
                deviation = jnp.sqrt(square / (1 - c.beta2**t)) + EPS
                return w - c.lr * (c.weight_decay * w + mean / (1 - c.beta1**t) / deviation)

            w, mean, square = state
            value, gradient = jax.value_and_grad(loss)(w, *pairs)
            mean = jax.tree.map(lambda m, g: m + (1 - c.beta1) * (g - m), mean, gradient)
            square = jax.tree.map(lambda s, g: s + (1 - c.beta2) * (g * g - s), square, gradient)
            return (jax.tree.map(moved, w, mean, square), mean, square), value

        zeros = jax.tree.map(jnp.zeros_like, start)
        return jax.lax.scan(step, (start, zeros, zeros), times)

    given = jax.device_put((stack.weights, stack.pairs))

    def losses(steps: int) -> np.ndarray:
        times = np.tile(np.arange(1.0, steps + 1), (len(stack.pairs[0]), 1))
        return np.asarray(jax.block_until_ready(train(*given, times))[1][0])

    return losses
