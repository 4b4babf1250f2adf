"""What an instrument must know of some weights that their names do not tell."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from lit_grok.models._base import Weights
from lit_grok.models._network import Network
from lit_grok.tasks.formulas import Table


@dataclass(frozen=True, eq=False)
class About:
    """`labels` is None for a·b. `module` gives the network, unless that is a built-in one."""

    activation: str = "relu"
    labels: Table | None = None
    module: Callable[[], nn.Module] | None = None

    def attach(self, weights: Weights) -> dict[str, Tensor]:
        """A plain dict stands for a built-in ReLU network on a·b."""
        if self.activation == "relu" and self.labels is None and self.module is None:
            return dict(weights)
        described = _Described(weights)
        described.about = self
        return described


class _Described(dict[str, Tensor]):
    about: About

    def copy(self) -> dict[str, Tensor]:
        return self.about.attach(self)

    def __or__(self, other: Weights) -> dict[str, Tensor]:  # type: ignore[override]
        return self.about.attach({**self, **other})


def about(weights: Weights) -> About:
    if isinstance(weights, Network):
        is_known = not weights.config.spec("model").source
        return About(
            weights.config.activation, weights.task.labels, None if is_known else weights.module
        )
    return weights.about if isinstance(weights, _Described) else About()
