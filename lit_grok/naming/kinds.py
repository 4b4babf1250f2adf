"""The kinds of thing that a run names, and the built-ins of each."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

_CALLABLE = "collections.abc.Callable"


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of class. Each file of `package` that has no leading `_` gives one: `__all__[0]`.

    A class derives from one of `bases`, which gives the number of arguments that the run puts
    before the user's. They are text, since planning must not wait for torch.
    """

    noun: str
    package: str | None
    bases: dict[str, int]

    @property
    def base(self) -> str:
        return [*self.bases][-1].replace(_CALLABLE, "class with __call__")

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.package is None:
            return ()
        folder = Path(__file__).parents[2].joinpath(*self.package.split("."))
        return tuple(sorted(path.stem for path in folder.glob("[a-z]*.py")))

    def built_in(self, name: str) -> type:
        module = import_module(f"{self.package}.{name}")
        return getattr(module, module.__all__[0])

    def accepts(self, value: object) -> bool:
        bases = tuple(map(resolve_name, self.bases))
        return isinstance(value, type) and issubclass(value, bases) and value not in bases


MODEL = Kind("model", "lit_grok.models", {"lit_grok.models.GroupModel": 2, "torch.nn.Module": 1})
LOSS = Kind("loss", "lit_grok.losses", {_CALLABLE: 0})
OPTIMIZER = Kind("optimizer", "lit_grok.training.optimizers", {"torch.optim.Optimizer": 1})
SCHEDULE = Kind(
    "schedule",
    "lit_grok.training.schedules",
    {"torch.optim.lr_scheduler.LRScheduler": 1, _CALLABLE: 0},
)
MODIFIER = Kind("modifier", "callbacks.modifiers", {"lightning.Callback": 0})
# These two take no part in a step. What they give is worked out once, when a config is resolved.
SPLIT = Kind("split", None, {_CALLABLE: 0})
START = Kind("starting point", "lit_grok.training.starts", {_CALLABLE: 0})
