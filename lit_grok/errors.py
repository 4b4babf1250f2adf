"""Errors that the commands print as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file, key or cell, and what would be right."""


class NotNamed(InputError):
    """A stored run needs a user's class, and opening a run never imports one."""

    def __init__(self, noun: str, source: str, name: str) -> None:
        super().__init__(noun, source, name)

    def __str__(self) -> str:
        noun, source, name = self.args
        flag = f"--model {source}:{name}, or " if noun == "model" else ""
        return (
            f"the run's {noun} is `{name}` from {source}, and opening a run never imports code; "
            "name that file, with it and its local imports as they were in training: "
            f'{flag}{noun}="{source}:{name}" in Python'
        )


class RunError(Exception):
    """Work that could not be done, for a reason that the message gives in full."""


class DamagedFile(RunError):
    """A stored file that cannot be read. It is named, and never deleted."""


class Undefined(RunError):
    """An instrument has no meaning for this model or task. The message is the reason."""


class NotRepeated(RunError):
    """A resumed run is not the one that was saved. The message says how that shows."""


class Diverged(Exception):
    """A run's loss or weights are no longer finite. That is a result, not a failure."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`."""
    names = list(known)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(names) or 'none'}"
    return f"unknown {kind} `{name}`; {hint}"
