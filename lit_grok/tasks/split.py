"""Which of a group's n² pairs are trained on, and on which labels. Pair (a, b) is a·n + b."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from lit_grok.groups import Group
from lit_grok.tasks.split_rule import HELD_OUT, LEAK_FREE, TEST, TRAIN, WRONG, PairRoles, SplitRule
from lit_grok.tasks.task import Task

_SETS = {"train": TRAIN, "test": TEST, "leak_free": LEAK_FREE, "held_out": HELD_OUT}


def _nothing() -> Tensor:
    return torch.empty(0, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted pair indices. Any set but `train` may be empty, and none has a pair with no label.

    `leak_free` is `test` without the pairs whose mirror (b, a) is trained on with the same label,
    which a model that ignores order gets from memory. `held_out` is apart from `train` and `test`.
    `noisy` is the part of `train` that is trained on the labels `wrong`.
    """

    train: Int[Tensor, "pair"]
    test: Int[Tensor, "pair"]
    leak_free: Int[Tensor, "pair"]
    held_out: Int[Tensor, "pair"] = field(default_factory=_nothing)
    noisy: Int[Tensor, "noisy"] = field(default_factory=_nothing)
    wrong: Int[Tensor, "noisy"] = field(default_factory=_nothing)

    @classmethod
    def draw(cls, task: Task | Group, train_frac: float, seed: int) -> Self:
        """Draw the training pairs at random. A group stands for the task a·b."""
        task = task if isinstance(task, Task) else Task(task)
        return cls.of_roles(SplitRule().draw(task, train_frac, seed))

    @classmethod
    def of_roles(cls, roles: Int[Tensor, "a b"] | PairRoles) -> Self:
        """The inverse of `roles`."""
        flat = np.asarray(roles).astype(np.int64).ravel()
        noisy = np.flatnonzero(flat >= WRONG)
        sets = [np.flatnonzero(flat & bit) for bit in _SETS.values()]
        return cls(*map(torch.from_numpy, [*sets, noisy, flat[noisy] // WRONG - 1]))

    def roles(self, order: int) -> Int[Tensor, "a b"]:
        """For each pair, the sum of 1 if it is trained on, 2 if tested, 4 if leak-free, 8 if held
        out, and 16 · (c + 1) if it is trained on the wrong label c.
        """
        roles = torch.zeros(order * order, dtype=torch.int32)
        for name, bit in _SETS.items():
            roles[getattr(self, name)] |= bit
        roles[self.noisy] += (WRONG * (self.wrong + 1)).int()
        return roles.view(order, order)

    def labels(self, task: Task) -> Int[Tensor, "pair"]:
        """For each of the n² pairs, the label that it is trained on or scored by; 0 if blank."""
        labels = torch.tensor(task.table).flatten().clamp(min=0)
        labels[self.noisy] = self.wrong.to(labels.dtype)
        return labels
