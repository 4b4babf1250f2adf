"""The plain attributes of users' objects, such as a scale or a count, which no state_dict holds."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import nn

from lit_grok.naming.spec import is_literal

Changes = dict[str, dict[str, Any]]  # by the owner's name, and then the attribute's

_TORCHS = frozenset(vars(nn.Module()))


class Attributes:
    """Follows the literal attributes of some named objects, from their values at its making."""

    def __init__(self, owners: Mapping[str, object]) -> None:
        self._owners = {name: x for name, x in owners.items() if hasattr(x, "__dict__")}
        self._first: Changes = {}
        self._first = self.changes()

    @classmethod
    def of_model(cls, model: nn.Module) -> "Attributes":
        return cls(dict(model.named_modules()))

    def changes(self) -> Changes:
        """A copy of those that are new, or have another value."""
        found: Changes = {}
        for name, owner in self._owners.items():
            own, first = vars(owner), self._first.get(name, {})
            for key in own.keys() - _TORCHS:
                if is_literal(own[key]) and (key not in first or first[key] != own[key]):
                    found.setdefault(name, {})[key] = copy.deepcopy(own[key])
        return found

    def restore(self, changes: Changes) -> None:
        """Give the objects their first values, but for `changes`. A list stays the same object."""
        for name in (self.changes().keys() | changes.keys()) & self._owners.keys():
            own = vars(self._owners[name])
            for key, value in (self._first.get(name, {}) | changes.get(name, {})).items():
                if type(own.get(key)) is type(value) is list:
                    own[key][:] = copy.deepcopy(value)
                elif key not in _TORCHS and is_literal(own.get(key)):
                    own[key] = copy.deepcopy(value)
