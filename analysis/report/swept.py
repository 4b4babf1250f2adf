"""The outcome along each key that was swept, and over each two that were swept together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from analysis.report.ranking import MANY_GROUPS
from analysis.report.runs import ReportedRun, observations
from analysis.report.selection import FairSample
from analysis.report.settings import Setting, Value, sortable
from analysis.stats.survival import median
from lit_grok.config import RunConfig

Points = dict[tuple[Value, ...], list[ReportedRun]]  # by the values of the swept keys


@dataclass(frozen=True)
class Outcome:
    at: tuple[Value, ...]
    runs: int
    grokked: int
    median_grok_epoch: float | None
    mean_peak_test_acc: float | None


@dataclass(frozen=True)
class Slice:
    """One group's outcomes, or those of many together, with every other swept key `fixed`."""

    group: str | None
    fixed: dict[str, Value]
    points: list[Outcome]


@dataclass
class Swept:
    keys: list[str]
    slices: list[Slice]
    figure: str | None = None


def swept(settings: Sequence[Setting], sample: FairSample) -> list[Swept]:
    """One entry for each key that varies, and one for each two.

    Few groups each have their own slices. Many are pooled: those that every point has, since
    groups differ in difficulty. A point whose runs were chosen by their outcomes is left out,
    and so is one with no test pairs.
    """
    defaults = RunConfig.defaults()
    settings = [setting for setting in settings if any(run.is_tested for run in setting.runs)]
    configs = [defaults | setting.config for setting in settings]
    varying = [key for key in defaults if len({config[key] for config in configs}) > 1]
    is_pooled = len({run.label for setting in settings for run in setting.runs}) >= MANY_GROUPS
    found = []
    for keys in (*combinations(varying, 1), *combinations(varying, 2)):
        slices: dict[tuple[str | None, tuple[tuple[str, Value], ...]], Points] = {}
        for setting, config in zip(settings, configs, strict=True):
            fixed = tuple((key, config[key]) for key in varying if key not in keys)
            for run in setting.runs:
                points = slices.setdefault((None if is_pooled else run.label, fixed), {})
                points.setdefault(tuple(config[key] for key in keys), []).append(run)
        wide = []
        for (group, fixed), points in slices.items():
            fair = {at: runs for at, runs in points.items() if sample.is_fair(runs, is_pooled)}
            if outcomes := _outcomes(fair):
                wide.append(Slice(group, dict(fixed), outcomes))
        if wide:
            found.append(Swept([*keys], wide))
    return found


def _outcomes(points: Mapping[tuple[Value, ...], list[ReportedRun]]) -> list[Outcome]:
    """The outcome at each point, or none unless each key varies, and not in step with the other."""
    counts = [len(set(values)) for values in zip(*points, strict=True)]
    if not points or min(counts) == 1 or (len(counts) > 1 and len(points) == max(counts)):
        return []
    shared = set.intersection(*({run.label for run in runs} for runs in points.values()))
    return [
        _outcome(at, [run for run in points[at] if run.label in shared])
        for at in sorted(points, key=lambda at: [*map(sortable, at)])
        if shared
    ]


def _outcome(at: tuple[Value, ...], runs: Sequence[ReportedRun]) -> Outcome:
    peaks = [run.manifest.peak_test_acc for run in runs if run.manifest.peak_test_acc is not None]
    grokked = sum(run.outcome == "grokked" for run in runs)
    epoch = median([*observations(runs).values()]).value
    return Outcome(at, len(runs), grokked, epoch, fmean(peaks) if peaks else None)
