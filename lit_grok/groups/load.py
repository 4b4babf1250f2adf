"""From what a user typed to a group."""

from functools import cache
from pathlib import Path

from lit_grok.errors import InputError
from lit_grok.groups.group import Group
from lit_grok.groups.names import named_table
from lit_grok.groups.tables.cayley import read_table


def is_table_path(spec: str) -> bool:
    """A path holds a dot or a slash, and a name never does: the disk's contents do not matter."""
    return any(mark in spec for mark in "./\\")


def load_group(spec: str, base: Path | None = None) -> Group:
    """The group with this name, or in this file (relative to `base`, else the working folder)."""
    if is_table_path(spec):
        path = Path.home() / spec[2:] if spec.startswith("~/") else (base or Path()) / spec
        table = read_table(path)
        digest = Group.of(table, path.stem).digest
        return Group.of(table, table_label(path.stem, digest, path.name))
    name, table = named_table(spec)
    return Group.of(table, name)


@cache
def table_label(stem: str, digest: str, otherwise: str) -> str:
    """A table is labelled `stem`, unless a config with that label would load another table."""
    try:
        return stem if is_table_path(stem) or load_group(stem).digest == digest else otherwise
    except InputError:
        return stem
