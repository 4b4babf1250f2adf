"""Which of a group's n² pairs are trained on. Pair (a, b) has index a·n + b."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from lit_grok.groups import Group
from lit_grok.tasks.task import Mask, Task


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted pair indices.

    `leak_free` is `test` without the pairs whose mirror (b, a) is trained on with the same label,
    which a model that ignores order gets from memory.
    """

    train: Int[Tensor, "pair"]
    test: Int[Tensor, "pair"]
    leak_free: Int[Tensor, "pair"]

    @classmethod
    def draw(cls, task: Task | Group, train_frac: float, seed: int) -> Self:
        """Draw the training pairs at random. A group stands for the task a·b."""
        trained, leak_free = (task if isinstance(task, Task) else Task(task)).draw(train_frac, seed)
        return cls(_indices(trained), _indices(~trained), _indices(leak_free))

    @classmethod
    def of_roles(cls, roles: Int[Tensor, "a b"]) -> Self:
        """The inverse of `roles`."""
        return cls(*(_indices(roles.numpy() & bit > 0) for bit in (1, 2, 4)))

    def roles(self, order: int) -> Int[Tensor, "a b"]:
        """For each pair, the sum of 1 if it is trained on, 2 if tested, and 4 if leak-free."""
        roles = torch.zeros(order * order, dtype=torch.uint8)
        for bit, pairs in ((1, self.train), (2, self.test), (4, self.leak_free)):
            roles[pairs] |= bit
        return roles.view(order, order)


def _indices(mask: Mask) -> Int[Tensor, "pair"]:
    return torch.from_numpy(np.flatnonzero(mask))
