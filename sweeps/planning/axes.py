"""One key's values in a space, as text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lit_grok.config import RunConfig
from lit_grok.errors import InputError, unknown
from lit_grok.groups.selections import select_groups

MAX_RUNS = 20_000


@dataclass(frozen=True)
class Axis:
    """One key's values, where they were typed, and the `folder` at which their paths start."""

    values: tuple[str, ...]
    origin: str
    folder: Path


Grid = dict[str, Axis]


def make_axis(key: str, items: Sequence[str], origin: str, folder: Path) -> Axis:
    if key not in RunConfig.model_fields:
        raise InputError(f"{origin}: {unknown('key', key, RunConfig.model_fields)}")
    if not items or not all(item.strip() for item in items):
        raise InputError(f"{origin}: `{key}` has an empty value")
    values: list[str] = []
    for item in items:
        if ends := re.fullmatch(r"\s*(\d{1,99})\s*\.\.\s*(\d{1,99})\s*", item):
            first, last = map(int, ends.groups())
            if last < first:
                raise InputError(f"{origin}: the range {item} is empty; write {last}..{first}")
            if len(values) + last - first >= MAX_RUNS:
                raise InputError(f"{origin}: `{key}` {item} passes the limit of {MAX_RUNS:,} runs")
            values += map(str, range(first, last + 1))
        elif key == "group":
            try:
                values += select_groups(item.strip(), folder)
            except InputError as error:
                raise InputError(f"{origin}: `group` {item.strip()[:200]}: {error}") from None
            values = list(dict.fromkeys(values))
            if len(values) > MAX_RUNS:
                raise InputError(f"{origin}: `group` passes the limit of {MAX_RUNS:,} runs")
        else:
            values.append(item.strip())
    return Axis(tuple(dict.fromkeys(values)), origin, folder)
