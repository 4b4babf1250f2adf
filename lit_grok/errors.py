"""Errors that the commands print as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file, key or cell, and what would be right."""


class RunError(Exception):
    """Work that could not be done, for a reason that the message gives in full."""


class DamagedFile(RunError):
    """A stored file that cannot be read. It is named, and never deleted."""


class Diverged(Exception):
    """A run's loss or weights are no longer finite. That is a result, not a failure."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`."""
    names = list(known)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(names) or 'none'}"
    return f"unknown {kind} `{name}`; {hint}"
