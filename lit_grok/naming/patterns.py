"""Weights that are named by a name, a pattern such as W_E*, or a list of those."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from lit_grok.errors import InputError


def matching(patterns: str | Sequence[str], names: Collection[str]) -> list[str]:
    """The names that any pattern matches, in their own order. Each pattern must match one."""
    listed = [patterns] if isinstance(patterns, str) else patterns or [""]
    for pattern in listed:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"unknown weight `{pattern}`; choose from {', '.join(names)[:400]}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in listed)]
