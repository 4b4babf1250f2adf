"""What every instrument returns: numbers, or None with the reason that there is none."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

NOT_FINITE = "the weights, or what they compute, are not finite"

Item = TypeVar("Item")
Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Shows progress through some items, under a description. `rich.progress.track` is one."""


def silently(items: Sequence[Item], description: str) -> Iterable[Item]:
    return items


@dataclass(frozen=True)
class Reason:
    text: str


def because(reason: str) -> Any:
    """Given as a field of a `Result`, makes that field None for this reason."""
    return Reason(reason)


@dataclass(frozen=True)
class Result:
    """A field is None exactly when `undefined` holds its name and the reason. No field is NaN."""

    undefined: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for name in self._names():
            value = getattr(self, name)
            if isinstance(value, Reason):
                self.undefined[name] = value.text
                object.__setattr__(self, name, None)
            elif value is None or (isinstance(value, float) and not math.isfinite(value)):
                raise ValueError(f"{type(self).__name__}.{name} is {value}, with no reason given")

    @classmethod
    def lacking(cls, reason: str, **known: Any) -> Self:
        """The result in which all but the `known` fields are undefined."""
        return cls(**dict.fromkeys(cls._names(), because(reason)) | known)

    def carried(self, name: str) -> Any:
        """A field as another result takes it: its value, or its reason."""
        return because(self.undefined[name]) if name in self.undefined else getattr(self, name)

    def carried_as(self, pattern: str) -> dict[str, Any]:
        """Every field so, under its name put into `pattern`."""
        return {pattern.format(name): self.carried(name) for name in self._names()}

    def numbers(self) -> dict[str, Any]:
        """The fields by name, without the reasons."""
        return {name: getattr(self, name) for name in self._names()}

    @classmethod
    def _names(cls) -> list[str]:
        return [f.name for f in fields(cls) if f.init]
