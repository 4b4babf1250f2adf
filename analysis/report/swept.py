"""The outcome along each key that was swept, and over each two that were swept together."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from analysis.report.ranking import MANY_GROUPS
from analysis.report.runs import Run
from analysis.report.selection import Selection
from analysis.stats.survival import median
from lit_grok.config import RunConfig
from lit_grok.instruments.result import Json


def sortable(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("-inf"), str(value))


def swept(runs: Sequence[Run], selection: Selection) -> list[Json]:
    """One entry for each key, and one for each two. A slice holds every other key fixed.

    Few groups each have their own slices. Many are pooled: those that every point has, since
    groups differ in difficulty. A point whose runs were chosen by their outcomes is left out.
    """
    blank = RunConfig.defaults() | {"changed_by": "none"}
    settings = {run.id: blank | run.setting for run in runs}
    varying = [key for key in blank if len({setting[key] for setting in settings.values()}) > 1]
    is_pooled = len({run.label for run in runs}) >= MANY_GROUPS
    found = []
    for keys in (*combinations(varying, 1), *combinations(varying, 2)):
        slices: dict[tuple[Any, ...], dict[tuple[Any, ...], list[Run]]] = {}
        for run in runs:
            own = settings[run.id]
            fixed = tuple((key, own[key]) for key in varying if key not in keys)
            points = slices.setdefault((None if is_pooled else run.label, fixed), {})
            points.setdefault(tuple(own[key] for key in keys), []).append(run)
        fair = {
            name: {at: own for at, own in points.items() if selection.is_fair(own, is_pooled)}
            for name, points in slices.items()
        }
        if wide := [*_slices({name: points for name, points in fair.items() if points})]:
            found.append({"keys": [*keys], "slices": wide})
    return found


def _slices(slices: Mapping[Any, Mapping[tuple[Any, ...], list[Run]]]) -> Iterator[Json]:
    """Those in which each key takes two values, and not merely in step with the other."""
    for (group, fixed), points in slices.items():
        counts = [len(set(values)) for values in zip(*points, strict=True)]
        shared = set.intersection(*({run.label for run in runs} for runs in points.values()))
        if shared and min(counts) > 1 and (len(counts) == 1 or len(points) > max(counts)):
            ordered = sorted(points, key=lambda at: [*map(sortable, at)])
            rows = [
                {"at": [*at], **_outcome([run for run in points[at] if run.label in shared])}
                for at in ordered
            ]
            yield {"group": group, "fixed": dict(fixed), "points": rows}


def _outcome(runs: Sequence[Run]) -> Json:
    peaks = [run.manifest.peak_test_acc for run in runs if run.manifest.peak_test_acc is not None]
    return {
        "runs": len(runs),
        "grokked": sum(run.outcome == "grokked" for run in runs),
        "median_grok_epoch": median([run.observation for run in runs if run.observation]).value,
        "mean_peak_test_acc": sum(peaks) / len(peaks) if peaks else None,
    }
