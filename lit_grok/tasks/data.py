"""A task's pairs, as a LightningDataModule. An epoch is one step, so each loader has one batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from lightning import LightningDataModule
from torch import Tensor

from lit_grok.tasks.split import Split
from lit_grok.tasks.task import Task


class Batch(NamedTuple):
    a: Int[Tensor, "pair"]
    b: Int[Tensor, "pair"]
    label: Int[Tensor, "pair"]

    def take(self, rows: Int[Tensor, "row"]) -> "Batch":
        return Batch(*(column[rows] for column in self))

    def to(self, device: torch.device | str) -> "Batch":
        return Batch(*(column.to(device) for column in self))


class Scores(NamedTuple):
    """What an engine makes of the pairs in an evaluation."""

    train_loss: float
    test_loss: float | None
    guesses: Int[Tensor, "pair"]  # for all n² pairs, and right at least at those of the split


class OneBatch:
    """A loader that asks for its batch only when it is read."""

    def __init__(self, batch: Callable[[], Batch]) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch()


class GroupData(LightningDataModule):
    """A run's pairs. `split` is None where it is unknown, and `step` counts the steps taken."""

    def __init__(
        self, task: Task, split: Split | None, batch_size: int | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        self.task, self.split, self.seed, self.step = task, split, seed, 0
        n = task.group.order
        pairs = torch.arange(n * n)
        known = split or Split(pairs, pairs, pairs)
        self.all_pairs = Batch(pairs // n, pairs % n, known.labels(task))
        self.train_pairs = self.all_pairs.take(known.train)
        self.test_pairs = self.all_pairs.take(known.test)
        self.held_out_pairs = self.all_pairs.take(known.held_out)
        # An evaluation takes these, since a modifier may change the batch that it is given.
        self.true_train_pairs = self.all_pairs.take(known.train)
        is_smaller = batch_size is not None and batch_size < len(self.train_pairs.a)
        self.minibatch = batch_size if is_smaller else None
        self._shuffled: dict[int, Tensor] = {}

    @property
    def accuracy_sets(self) -> dict[str, Int[Tensor, "pair"]]:
        """The pairs behind each accuracy in metrics.csv, which is empty where there are none."""
        assert self.split is not None
        s = self.split
        sets = {"train_acc": s.train, "test_acc": s.test, "leak_free_acc": s.leak_free}
        optional = {"held_out_acc": s.held_out, "noisy_acc": s.noisy}
        return sets | {name: pairs for name, pairs in optional.items() if len(pairs)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # a copy of a module does not copy its Trainer

    def batch(self) -> Batch:
        """The next step's batch, which depends on the seed and the step alone.

        Minibatches pass through a new shuffle of the training pairs; a pass's last may be short.
        """
        if self.minibatch is None:
            return self.train_pairs
        count = len(self.train_pairs.a)
        lap, place = divmod(self.step, math.ceil(count / self.minibatch))
        if lap not in self._shuffled:
            order = np.random.default_rng([self.seed, lap + 1]).permutation(count)
            self._shuffled = {lap: torch.from_numpy(order)}
        start = place * self.minibatch
        return self.train_pairs.take(self._shuffled[lap][start : start + self.minibatch])

    def train_dataloader(self) -> OneBatch:
        return OneBatch(self.batch)

    def val_dataloader(self) -> OneBatch:
        """All n² pairs, since an evaluation reports both sides of the split."""
        return OneBatch(lambda: self.all_pairs)
