"""Forms that stand for several groups: `SmallGroups(64)`, `Twins(D52)`, `tables/*.csv`."""

import re
from glob import iglob
from pathlib import Path

from lit_grok.errors import InputError
from lit_grok.groups import catalogue
from lit_grok.groups.load import is_table_path, load_group

_RANGE = r"([0-9]{1,9})(?:\.\.([0-9]{1,9}))?"
_FILTERS = {
    "ids": rf"{_RANGE}(?:by([1-9][0-9]{{0,8}}))?",
    "abelian": "true|false",
    "every": "[1-9][0-9]{0,8}",
}
_USAGE = (
    "write SmallGroups(64) or SmallGroups(24..48, abelian=false, ids=1..50 by 3, every=2); "
    "one group is SmallGroup(32,19)"
)


def select_groups(text: str, base: Path) -> list[str]:
    """Names and paths for `load_group`, which are relative to `base`. Any other text is kept."""
    if match := re.fullmatch(r"smallgroups\s*\((.*)\)", text, re.IGNORECASE):
        return _of_orders("".join(match[1].lower().split()))
    if match := re.fullmatch(r"twins\s*\((.*)\)", text, re.IGNORECASE):
        return _with_twins(match[1].strip(), base)
    if is_table_path(text) and ("*" in text or "?" in text):
        return _files(text, base)
    return [text]


def _of_orders(arguments: str) -> list[str]:
    """Within each order, `ids` and `abelian` apply first, and `every` to what is left."""
    orders, *items = arguments.split(",")
    given = {
        key: re.fullmatch(_FILTERS[key], value)
        for key, _, value in (item.partition("=") for item in items)
        if key in _FILTERS
    }
    filters = {key: match for key, match in given.items() if match}
    if not (ends := re.fullmatch(_RANGE, orders)) or len(filters) < len(items):
        raise InputError(_USAGE)
    names, every = [], int(filters["every"][0]) if "every" in filters else 1
    for order in _numbers(*ends.groups()):
        numbers = [*range(1, catalogue.count_groups(order) + 1)]
        if "ids" in filters:
            wanted = _numbers(*filters["ids"].groups())
            numbers = [number for number in numbers if number in wanted]
        if "abelian" in filters:
            abelian, is_wanted = catalogue.abelian_numbers(order), filters["abelian"][0] == "true"
            numbers = [number for number in numbers if (number in abelian) == is_wanted]
        names += [catalogue.small_group_name(order, number) for number in numbers[::every]]
    if not names:
        raise InputError("there is no such group")
    return names


def _numbers(first: str, last: str | None, step: str | None = None) -> range:
    return range(int(first), int(last or first) + 1, int(step or 1))


def _with_twins(spec: str, base: Path) -> list[str]:
    group = load_group(spec, base)
    if not (numbers := catalogue.twin_numbers(group)):
        raise InputError(f"no other group has the character table of {group.name}")
    return [spec, *(catalogue.small_group_name(group.order, number) for number in numbers)]


def _files(pattern: str, base: Path) -> list[str]:
    """With g2 before g10. Square brackets are themselves, as names such as [32,19] hold them."""
    pattern = str(Path.home() / pattern[2:]) if pattern.startswith("~/") else pattern
    found = iglob(pattern.replace("[", "[[]"), root_dir=base, recursive=True)  # noqa: PTH207
    paths = [path if is_table_path(path) else f"./{path}" for path in found]
    if not (files := [path for path in paths if (base / path).is_file()]):
        raise InputError(f"no file matches {base / pattern}")
    return sorted(files, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), path), path))
