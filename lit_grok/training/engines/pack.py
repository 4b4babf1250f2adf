"""The step of a pack: runs of one shape, stacked on a leading axis, on any device.

No operation mixes two runs, so a NaN in one stays there. On CUDA the step is one replayed graph.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from lit_grok.errors import RunError
from lit_grok.models import GroupModel
from lit_grok.training.evaluation import Scores
from lit_grok.training.losses import measured
from lit_grok.training.module import GrokModule
from lit_grok.training.schedules import Scaled

MOST_EPOCHS = 100  # in one `advance`
MOST_ERROR = 0.01  # of a gradient. A ReLU that rounds to its other side moves one by about 0.001
_MOMENTS = ("exp_avg", "exp_avg_sq")


class _Stack:
    """The modules' models and training pairs, as one function of their stacked weights."""

    def __init__(self, modules: Sequence[GrokModule], device: str) -> None:
        self.modules, model = modules, cast(GroupModel, modules[0].model)
        self._compute = torch.vmap(partial(model.compute, activation=model.activation))
        self._loss = modules[0].loss
        self._shapes = {name: weight.shape for name, weight in model.named_parameters()}
        self._train = _stacked([module.data.train_pairs for module in modules], device)

    def gradients(self, flat: Float[Tensor, "run weight"]) -> Float[Tensor, "run weight"]:
        weights, (a, b, labels) = flat.detach().requires_grad_(), self._train
        with torch.enable_grad():
            logits = self._compute(self.named(weights), a, b).logits
            losses = self._loss(logits.flatten(0, 1), labels.flatten()).view_as(labels)
            return torch.autograd.grad(losses.mean(1).sum(), weights)[0]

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
        self._step = self._captured() if device == "cuda" else self._eager_step

    def advance(self, epochs: int) -> None:
        """Take the steps, with no wait on the host between them, and update the modules."""
        rates = [_rates(module, epochs) for module in self.modules]
        self._rates[:epochs, :, 0] = torch.tensor(rates, dtype=torch.float64).T
        self._cursor.zero_()
        for _ in range(epochs):
            self._step()
        for module, block in zip(self.modules, self._state.cpu().unbind(1), strict=True):
            for tensors, row in zip(_state(module), block, strict=True):
                for tensor, values in zip(tensors, self.named(row).values(), strict=True):
                    tensor.copy_(values)
            module.epoch += epochs
            module.engines_used["pack"] = None
            for state in module.trainer.optimizers[0].state.values():
                state["step"].fill_(module.epoch)
            if schedule := _schedule(module):
                schedule.skip(epochs)

    @torch.no_grad()
    def evaluate(self) -> list[Scores]:
        a, b, labels = self._all
        logits = self._compute(self.named(self._state[0]), a, b).logits
        losses = measured(self._loss, logits.flatten(0, 1), labels.flatten()).view_as(labels).cpu()
        scores = []
        for module, own, guesses in zip(self.modules, losses, logits.argmax(-1).cpu(), strict=True):
            assert module.split is not None
            train, test = (float(own[x].mean()) for x in (module.split.train, module.split.test))
            scores.append(Scores(train, test, guesses))
        return scores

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

    def _captured(self) -> Callable[[], None]:
        state, settings = self._state.clone(), self._settings.clone()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # the libraries set themselves up outside the capture
            for _ in range(3):
                self._eager_step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._eager_step()
        self._state.copy_(state)  # take the warm-up steps back
        self._settings.copy_(settings)
        return graph.replay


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
