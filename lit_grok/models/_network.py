"""What instruments measure: a model, its weights and its task, as one value."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor, nn

from lit_grok.config import RunConfig
from lit_grok.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Network(Mapping[str, Tensor]):
    """A network reads as its weights by name, and `network | {"W_E": new}` is a changed copy.

    `module` gives the code that computes. It may be a module in training, so its own weights are
    never read or changed. It raises where that code cannot be had, or cannot be trusted.
    """

    config: RunConfig
    task: Task
    weights: Mapping[str, Tensor]
    module: Callable[[], nn.Module]

    def __getitem__(self, name: str) -> Tensor:
        return self.weights[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.weights)

    def __len__(self) -> int:
        return len(self.weights)

    def __or__(self, other: Mapping[str, Tensor]) -> "Network":
        return replace(self, weights={**self.weights, **other})

    @cached_property
    def model(self) -> nn.Module:
        """A module of its own, in evaluation mode, that holds these weights."""
        model = copy.deepcopy(self.module())
        model.load_state_dict(self.weights)
        return model.eval()
