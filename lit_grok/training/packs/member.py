"""One run of a pack, on the host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from lightning import Callback
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from lit_grok.events import Evaluation
from lit_grok.training.logger import RunLogger
from lit_grok.training.module import GrokModule
from lit_grok.training.optimizers import build_optimizer
from lit_grok.training.packs.slots import RING, Slots
from lit_grok.training.schedules import Scaled, build_scheduler

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Member:
    """Holds for a run in a pack what a Trainer does for one alone, under the same names.

    Its module's weights and its optimiser are up to date only after `pull`.
    """

    gradient_clip_val = None
    is_alone = steps_singly = False
    slots: Slots
    slot: int

    def __init__(
        self, module: GrokModule, callbacks: Sequence[Callback], logger: RunLogger
    ) -> None:
        self.module, self.callbacks, self.logger = module, list(callbacks), logger
        self.by_kind: dict[type, Any] = {type(callback): callback for callback in callbacks}
        optimizer = build_optimizer(module.config, module.model)
        self.schedule = cast(Scaled | None, build_scheduler(module.config, optimizer, 0))
        self.optimizers = [optimizer]
        self.lr_scheduler_configs = [LRSchedulerConfig(self.schedule)] if self.schedule else []
        self.should_stop = self.has_diverged = False
        self.error: BaseException | None = None

        assert module.split is not None
        accuracies = module.data.accuracy_sets
        self.sets = [module.split.train, module.split.test, *accuracies.values()]
        self._columns = ["train_loss", "test_loss", *accuracies]
        self._sizes = [len(pairs) for pairs in self.sets]
        self._blocks, self._evaluations, self._pulled_at = len(module.group.blocks), 0, 0
        self._logged: Mapping[str, float | None] = {}

    @property
    def trainer(self) -> Any:
        return self

    @property
    def callback_metrics(self) -> dict[str, Tensor]:
        known = ((tag, value) for tag, value in self._logged.items() if value is not None)
        return {tag: torch.tensor(value, dtype=torch.float64) for tag, value in known}

    def log(self, values: Mapping[str, float | None]) -> None:
        self._logged = values
        self.logger.record(values)

    def decayed(self) -> list[Tensor]:
        """For each weight, 1 where it has decay, and 0 where `no_decay` names it."""
        first = set(self.optimizers[0].param_groups[0]["params"])
        return [torch.full_like(w, w in first) for w in self.module.model.parameters()]

    def settings(self) -> list[float]:
        """The rate that its schedule scales, its decay, both betas and eps."""
        group = self.optimizers[0].param_groups[0]
        lr = group["initial_lr"] if self.schedule else group["lr"]
        return [lr, group["weight_decay"], *group["betas"], group["eps"]]

    def push(self) -> None:
        """Send its weights and moments to its slot."""
        rows = [self.slots.engine.flat(tensors) for tensors in self._tensors()]
        self.slots.state[:, self.slot] = torch.stack(rows)
        self._pulled_at = self.module.epoch

    def pull(self) -> None:
        """Bring its module, its optimiser and its schedule up to its epoch."""
        if not (steps := self.module.epoch - self._pulled_at):
            return
        for tensors, row in zip(self._tensors(), self.slots.state[:, self.slot].cpu(), strict=True):
            for tensor, values in zip(tensors, self.slots.engine.named(row).values(), strict=True):
                tensor.copy_(values)
        for state in self.optimizers[0].state.values():
            state["step"].fill_(self.module.epoch)
        if self.schedule:
            self.schedule.skip(steps)
        self.module.engines_used[self.slots.engine.name] = None
        self._pulled_at = self.module.epoch

    def evaluated(
        self, sums: list[float], norm: float, energies: Float[np.ndarray, "side block"]
    ) -> int:
        """Take its row of an evaluation, and return the place in the ring for its weights."""
        means: list[Any] = [
            x / size if size else None for x, size in zip(sums, self._sizes, strict=False)
        ]
        row = dict(zip(self._columns, means, strict=True))
        evaluation = Evaluation(epoch=self.module.epoch, weight_norm=norm, **row)
        self.module.evaluation, self.has_diverged = evaluation, not evaluation.is_finite
        self._energies, self._evaluations = energies, self._evaluations + 1
        return self._evaluations % RING

    def energies(self) -> dict[str, list[float] | None]:
        rows = zip(self.slots.sides, self._energies[:, : self._blocks].tolist(), strict=True)
        return {side: row if row[0] == row[0] else None for side, row in rows}

    def hold(self) -> Callable[[], tuple[dict[str, Tensor], None]]:
        place = self._evaluations % RING

        def fetch() -> tuple[dict[str, Tensor], None]:
            row = self.slots.ring[place, self.slot].cpu()
            return {name: w.clone() for name, w in self.slots.engine.named(row).items()}, None

        return fetch

    def _tensors(self) -> list[list[Tensor]]:
        """The module's own weights and moments, which start as AdamW would start them."""
        weights, state = [*self.module.model.parameters()], self.optimizers[0].state
        for weight in weights:
            if not state[weight]:
                zeros = {key: torch.zeros_like(weight) for key in _MOMENTS}
                state[weight] = {"step": torch.tensor(0.0), **zeros}
        return [[w.detach() for w in weights], *([state[w][k] for w in weights] for k in _MOMENTS)]
