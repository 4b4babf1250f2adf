"""The arguments of an instance that a script hands over, which are then part of its name."""

import inspect
from typing import Any

from lit_grok.command import describe
from lit_grok.errors import InputError
from lit_grok.naming.spec import is_literal

_LIGHTNINGS = ("log", "log_dict")  # which a fit leaves on each callback


def named_attributes(instance: object) -> dict[str, Any]:
    """The attributes that its `__init__` names, or that of a base to which it hands **options."""
    names: dict[str, None] = {}
    for base in type(instance).__mro__:
        parameters = [*inspect.signature(base.__init__).parameters.values()][1:]  # type: ignore[misc]
        names |= {p.name: None for p in parameters if p.kind != p.VAR_KEYWORD}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return {name: vars(instance)[name] for name in names if name in vars(instance)}


def arguments_of(instance: object) -> dict[str, Any]:
    """Its named attributes. They must be literals, and make the same instance again."""
    name = type(instance).__name__
    advice = f'name it as text, as in "FILE.py:{name}(...)"'
    arguments = named_attributes(instance)
    for key in (key for key, value in arguments.items() if not is_literal(value)):
        raise InputError(
            f"its argument `{key}` is no number, text or list of those, so it cannot be part of "
            f"the run's identity; give {name} such arguments only"
        )
    try:
        again = type(instance)(**arguments)
    except Exception as error:
        raise InputError(
            f"{name} cannot be made again from the attributes that its __init__ names "
            f"({describe(error)}); keep each argument under its own name, or {advice}"
        ) from error
    own, fresh = (
        {k: _compared(v) for k, v in vars(x).items() if k not in _LIGHTNINGS}
        for x in (instance, again)
    )
    for key in sorted(key for key in own.keys() | fresh.keys() if own.get(key) != fresh.get(key)):
        raise InputError(
            f"its attribute `{key}` does not follow from the attributes that {name}.__init__ "
            f"names, so the run's identity would miss it; give a new instance, or {advice}"
        )
    return arguments


def _compared(value: Any) -> object:
    """Values as far as they can be compared. A file or a function counts by its type."""
    if isinstance(value, list | tuple):
        return [*map(_compared, value)]
    if isinstance(value, dict):
        return {key: _compared(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return repr(value.tolist())
    return repr(value) if is_literal(value) else type(value)
