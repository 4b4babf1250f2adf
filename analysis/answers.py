"""Thresholds and searches in words and rows, for the sweep's summary and for the report."""

import statistics
from collections.abc import Sequence
from typing import Any

from lit_grok.runs.answers import Answer, Trial
from lit_grok.wording import counted

Json = dict[str, Any]
BEST_SHOWN = 3


def over_seeds(answers: Sequence[Answer]) -> list[Json]:
    """One entry for the points that differ only in their seed, with a row for each seed."""
    varying = [
        key
        for key in dict.fromkeys(key for answer in answers for key in answer.point)
        if key not in ("group", "seed")
        and len({answer.point[key] for answer in answers if key in answer.point}) > 1
    ]
    pooled: dict[tuple[str, ...], list[Answer]] = {}
    for answer in answers:
        setting = (f"{key}={answer.point[key]}" for key in varying if key in answer.point)
        title = " ".join([answer.point["group"], *setting])
        pooled.setdefault((title, answer.kind, answer.objective or "", *answer.keys), []).append(
            answer
        )
    return [
        {"title": title, "kind": kind, **(_threshold if kind == "threshold" else _search)(seeds)}
        for (title, kind, *_), seeds in pooled.items()
    ]


def _threshold(seeds: Sequence[Answer]) -> Json:
    key, ended = seeds[0].keys[0], [answer for answer in seeds if answer.finished]
    found = sorted(a.groks_at for a in ended if a.groks_at is not None and a.fails_at is not None)
    parts = []
    if len(found) == 1:
        parts = [f"begins to grok at {key} {found[0]:g} in 1 of {counted(len(seeds), 'seed')}"]
    elif found:
        parts = [
            f"begins to grok at {key} {statistics.median(found):g}, the median of {len(found)} of "
            f"{counted(len(seeds), 'seed')} (from {found[0]:g} to {found[-1]:g})"
        ]
    others = {
        f"groks at both ends of {key}": sum(answer.fails_at is None for answer in ended),
        f"groks at neither end of {key}": sum(answer.groks_at is None for answer in ended),
        "is unfinished": len(seeds) - len(ended),
        "is not monotone": sum(not answer.is_monotone for answer in seeds),
    }
    parts += [f"{text} in {counted(count, 'seed')}" for text, count in others.items() if count]
    rows = [
        [
            answer.point["seed"],
            *(_listed([end]) for end in (answer.fails_at, answer.groks_at)),
            *(_listed(answer.tried(grokked)) for grokked in (False, True)),
            ", ".join(
                ["unfinished"] * (not answer.finished) + ["not monotone"] * (not answer.is_monotone)
            ),
        ]
        for answer in seeds
    ]
    return {
        "sentence": "; ".join(parts) + ".",
        "header": ["seed", "fails at", "groks at", "all that failed", "all that grokked", ""],
        "rows": rows,
    }


def _search(seeds: Sequence[Answer]) -> Json:
    trials = [trial for answer in seeds for trial in answer.trials]
    grokked = sum(trial.grok_epoch is not None for trial in trials)
    sentence = f"grokked in {grokked} of {len(trials)} trials"
    if len(seeds) == 1 and trials:
        sentence += f", and did best at {_setting(trials[0])}"
    if unfinished := sum(not answer.finished for answer in seeds):
        sentence += f"; the search is unfinished in {counted(unfinished, 'seed')}"
    rows = [
        [
            *(answer.point["seed"], rank, _setting(trial)),
            "none" if trial.grok_epoch is None else f"{trial.grok_epoch:,}",
            f"{trial.peak_test_acc:.3f}",
        ]
        for answer in seeds
        for rank, trial in enumerate(answer.trials[:BEST_SHOWN], 1)
    ]
    return {
        "sentence": f"{sentence}.",
        "header": ["seed", "rank", "setting", "grok epoch", "peak test accuracy"],
        "rows": rows,
    }


def _setting(trial: Trial) -> str:
    return " ".join(f"{key}={value}" for key, value in trial.values.items())


def _listed(values: Sequence[float | None]) -> str:
    return " ".join(str(value) for value in values if value is not None)
