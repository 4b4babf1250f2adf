"""The step of a pack: runs of one shape, stacked on a leading axis, on any device.

No operation mixes two runs, so a NaN in one stays there. On CUDA the step is one replayed graph,
and the evaluation another.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import TypeVar, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from lit_grok.errors import RunError
from lit_grok.losses import measured
from lit_grok.models import PIECES, GroupModel
from lit_grok.tasks.data import Scores
from lit_grok.training.module import GrokModule
from lit_grok.training.schedules import Scaled

MOST_EPOCHS = 100  # in one `advance`
MOST_ERROR = 0.01  # of a gradient. A ReLU that rounds to its other side moves one by about 0.001
_MOMENTS = ("exp_avg", "exp_avg_sq")
T = TypeVar("T")


class _Stack:
    """The modules' models and training pairs, as one function of their stacked weights."""

    def __init__(self, modules: Sequence[GrokModule], device: str) -> None:
        self.modules, model = modules, cast(GroupModel, modules[0].model)
        self._compute = torch.vmap(partial(model.compute, activation=model.activation))
        self._loss = modules[0].loss
        self._shapes = {name: weight.shape for name, weight in model.named_parameters()}
        train = _stacked([module.data.train_pairs for module in modules], device)
        self._count = train[0].shape[1]
        self._train = [pad(column, (0, -self._count % PIECES)) for column in train]

    def gradients(self, flat: Float[Tensor, "run weight"]) -> Float[Tensor, "run weight"]:
        weights, (a, b, labels) = flat.detach().requires_grad_(), self._train
        with torch.enable_grad():
            logits = self._compute(self.named(weights), a, b).logits
            losses = self._loss(logits.flatten(0, 1), labels.flatten()).view_as(labels)
            return torch.autograd.grad(losses[:, : self._count].mean(1).sum(), weights)[0]

    def named(self, flat: Float[Tensor, "*run weight"]) -> dict[str, Tensor]:
        """Views of flat weights, by name."""
        parts = flat.split([shape.numel() for shape in self._shapes.values()], dim=-1)
        shaped = zip(self._shapes.items(), parts, strict=True)
        return {name: part.unflatten(-1, shape) for (name, shape), part in shaped}


def check_gradients(modules: Sequence[GrokModule], device: str) -> None:
    """Raises unless the pack's, on the device, are those of each module alone on the CPU."""
    stack = _Stack(modules, device)
    (weights,) = _stacked([[_flat(module.parameters())] for module in modules], device)
    for module, row in zip(modules, stack.gradients(weights).cpu(), strict=True):
        module.engine().backward(module.data.train_pairs)
        wanted = {name: cast(Tensor, w.grad) for name, w in module.model.named_parameters()}
        if not (whole := _flat(wanted.values()).norm()).isfinite():
            continue  # it diverges on any device
        for name, found in stack.named(row).items():
            error = (found - wanted[name]).norm() / (wanted[name].norm() + 1e-3 * whole + 1e-30)
            if not error <= MOST_ERROR:
                raise RunError(f"its gradient of {name} is {error:.1%} away from the CPU's")


class PackStep(_Stack):
    """Trains copies of `modules`, whose configs `can_pack` and whose Trainers have optimisers.

    It hands its results back, and never reads the modules again: one that changes must leave.
    """

    def __init__(self, modules: Sequence[GrokModule], device: str) -> None:
        super().__init__(modules, device)
        self._all = _stacked([module.data.all_pairs for module in modules], device)
        flat = [[*map(_flat, _state(module))] for module in modules]
        self._state = torch.stack(_stacked(flat, device))  # weights and the two moments
        groups = [module.trainer.optimizers[0].param_groups[0] for module in modules]
        rows = [
            [*group["betas"], group["weight_decay"], group["eps"], module.epoch]
            for group, module in zip(groups, modules, strict=True)
        ]
        self._settings = torch.tensor(rows, dtype=torch.float64, device=device).T[..., None].clone()
        self._rates = self._settings.new_zeros(MOST_EPOCHS, len(modules), 1)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self._host = torch.empty(self._state.shape, pin_memory=device == "cuda")
        self._on_host = [
            [view for row in block for view in self.named(row).values()]
            for block in self._host.unbind(1)
        ]
        self._step, self._score = self._eager_step, self._eager_score
        if device == "cuda":
            state, settings = self._state.clone(), self._settings.clone()
            self._step, self._score = _replayed(self._step), _replayed(self._score)
            self._state.copy_(state)  # take the trial steps back
            self._settings.copy_(settings)

    def advance(self, epochs: int) -> None:
        """Take the steps, with no wait on the host between them, and update the modules."""
        rates = [_rates(module, epochs) for module in self.modules]
        self._rates[:epochs, :, 0] = torch.tensor(rates, dtype=torch.float64).T
        self._cursor.zero_()
        for _ in range(epochs):
            self._step()
        self._host.copy_(self._state)
        for module, views in zip(self.modules, self._on_host, strict=True):
            for tensor, values in zip(chain(*_state(module)), views, strict=True):
                tensor.copy_(values)
            module.epoch += epochs
            module.engines_used["pack"] = None
            for state in module.trainer.optimizers[0].state.values():
                state["step"].fill_(module.epoch)
            if schedule := _schedule(module):
                schedule.skip(epochs)

    def evaluate(self) -> list[Scores]:
        scores, results = [], (result.cpu() for result in self._score())
        for module, own, guesses in zip(self.modules, *results, strict=True):
            assert module.split is not None
            train, test = (float(own[x].mean()) for x in (module.split.train, module.split.test))
            scores.append(Scores(train, test, guesses))
        return scores

    @torch.no_grad()
    def _eager_score(self) -> tuple[Float[Tensor, "run pair"], Int[Tensor, "run pair"]]:
        a, b, labels = self._all
        logits = self._compute(self.named(self._state[0]), a, b).logits
        losses = measured(self._loss, logits.flatten(0, 1), labels.flatten())
        return losses.view_as(labels), logits.argmax(-1)

    def _eager_step(self) -> None:
        """torch's AdamW, with settings and a step count for each run."""
        gradient = self.gradients(self._state[0])
        weights, mean, square = self._state
        beta1, beta2, decay, eps, step = self._settings
        lr = self._rates.index_select(0, self._cursor)[0]
        self._cursor += 1
        step += 1
        weights.mul_((1 - lr * decay).float())
        mean.lerp_(gradient, (1 - beta1).float())
        square.lerp_(gradient.square(), (1 - beta2).float())
        deviation = square.sqrt() / (1 - beta2**step).sqrt().float() + eps.float()
        weights.sub_((lr / (1 - beta1**step)).float() * mean / deviation)


def _replayed(work: Callable[[], T]) -> Callable[[], T]:
    """As a CUDA graph, which writes each result over the last. The work is done once meanwhile."""
    side = _side_stream(torch.cuda.current_device())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # the libraries set themselves up outside the capture
        work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = work()

    def replay() -> T:
        graph.replay()
        return result

    return replay


@cache
def _side_stream(card: int) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for good for each stream that it has met."""
    return torch.cuda.Stream(card)


def _stacked(rows: Sequence[Sequence[Tensor]], device: str) -> list[Tensor]:
    return [torch.stack(column).to(device) for column in zip(*rows, strict=True)]


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def _state(module: GrokModule) -> list[list[Tensor]]:
    """The module's own weights and moments, which start as AdamW would start them."""
    weights, state = list(module.model.parameters()), module.trainer.optimizers[0].state
    for weight in weights:
        if not state[weight]:
            zeros = {key: torch.zeros_like(weight) for key in _MOMENTS}
            state[weight] = {"step": torch.tensor(0.0), **zeros}
    return [[w.detach() for w in weights], *([state[w][key] for w in weights] for key in _MOMENTS)]


def _schedule(module: GrokModule) -> Scaled | None:
    return next((cast(Scaled, c.scheduler) for c in module.trainer.lr_scheduler_configs), None)


def _rates(module: GrokModule, epochs: int) -> list[float]:
    group, schedule = module.trainer.optimizers[0].param_groups[0], _schedule(module)
    if schedule is None:
        return [group["lr"]] * epochs
    return [group["initial_lr"] * schedule.factor(module.epoch + k) for k in range(epochs)]
