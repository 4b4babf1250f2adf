"""Holm's correction, within each family of a report's tests."""

from collections.abc import Iterator, Sequence
from typing import Any

from analysis.stats.multiple import holm
from lit_grok.instruments.result import Json


def correct(settings: Sequence[Json], least_data: Sequence[Json]) -> None:
    """Gives each estimate that has a `p` its `p_corrected`, and its family's number of `tests`."""
    pairs = [pair for setting in settings for pair in setting["comparisons"]]
    families = [
        [(pair["grok"] or {}).get(test) for pair in pairs]
        for test in ("log_rank", "fisher", "fisher_all_seeds", "sooner")
    ]
    families.append([pair["measures"] for pair in pairs])
    families.append([group["formation"] for setting in settings for group in setting["groups"]])
    orders = [entry for setting in settings for entry in setting["by_order"]]
    families += [[one["correlations"] for one in some] for some in (settings, orders, least_data)]
    for family in families:
        tests = [*_tests_in(family)]
        for test, p in zip(tests, holm([test["p"] for test in tests]), strict=True):
            test.update(p_corrected=p, tests=len(tests))


def _tests_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict) and isinstance(value.get("p"), float):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tests_in(item)
