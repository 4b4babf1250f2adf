"""What the report found, in a few plain sentences. Each restates numbers that the page shows."""

from collections import Counter
from collections.abc import Iterator, Sequence

from analysis.report.ranking import INVARIANTS
from analysis.report.runs import NEAR_THRESHOLD
from lit_grok.instruments.result import Json
from lit_grok.wording import counted

ALPHA = 0.05
MOST_PAIRS = 3
MOST_SEARCHES = 4


def summary(
    settings: Sequence[Json],
    runs: Sequence[Json],
    searches: Sequence[Json],
    least_data: Sequence[Json],
) -> list[str]:
    sentences = [_outcomes(runs)]
    if least_data:
        return sentences + [text for entry in least_data for text in _best(entry, "the least data")]
    if searches:  # their runs were chosen by their outcomes, so no setting is a fair sample
        sentences += [f"{entry['title']} {entry['sentence']}" for entry in searches[:MOST_SEARCHES]]
        left = len(searches) - MOST_SEARCHES
        return sentences + [f"The page has {left:,} more."] * (left > 0)
    if len(settings) > 1:
        sentences += _best_setting(settings)
    if settings:
        main = settings[0]
        about = [*(_many(main) if main["ranking"] is not None else _pairs(main)), *_mechanism(main)]
        if about and len(settings) > 1:
            about[0] = f"At {main['title']}: {about[0]}"
        sentences += about
    for other in [setting for setting in settings[1:] if setting["by_order"]][:MOST_SEARCHES]:
        found = [text for entry in other["by_order"] for text in _best(entry, "difficulty")]
        sentences += [f"At {other['title']}: {' '.join(found)}"] * bool(found)
    return sentences


def _outcomes(runs: Sequence[Json]) -> str:
    counts = Counter(run["outcome"] for run in runs)
    if (trained := len(runs) - counts["imported"]) == 0:
        return f"There {'is' if len(runs) == 1 else 'are'} {counted(len(runs), 'imported model')}."
    rest = {
        "near_threshold": "ended near the threshold",
        "partial": "learned part of the table",
        "stuck": "ended stuck",
        "diverged": "diverged",
        "unfinished": "had not finished",
        "failed": "failed",
    }
    others = ", ".join(f"{counts[key]:,} {text}" for key, text in rest.items() if counts[key])
    ends = (run["last"]["test_acc"] for run in runs if run["outcome"] == "grokked")
    fallen = sum(accuracy < NEAR_THRESHOLD for accuracy in ends)
    back = f", of which {fallen:,} fell back below {NEAR_THRESHOLD} by the end" * bool(fallen)
    grokked = f"{counts['grokked']:,} of {counted(trained, 'run')} grokked{back}"
    return f"{grokked}{'; ' * bool(others)}{others}."


def _best_setting(settings: Sequence[Json]) -> Iterator[str]:
    """Only among settings that trained the same groups, since groups differ in difficulty."""
    alike = [s for s in settings if _names(s) == _names(settings[0]) and not s["provisional"]]

    def score(setting: Json) -> tuple[float, float]:
        grokked = sum(group["outcomes"]["grokked"] for group in setting["groups"])
        return -grokked / len(setting["runs"]), setting["median_grok_epoch"]["value"] or float(
            "inf"
        )

    if len(alike) > 1 and score(best := min(alike, key=score))[0] < 0:
        grokked, epoch = (
            round(-score(best)[0] * len(best["runs"])),
            best["median_grok_epoch"]["value"],
        )
        when = f", at a median epoch of {epoch:,.0f}" if epoch else ""
        yield (
            f"The best of {len(alike)} settings was {best['title']}: {grokked} of its "
            f"{counted(len(best['runs']), 'run')} grokked{when}."
        )


def _names(setting: Json) -> list[str]:
    return [group["group"] for group in setting["groups"]]


def _pairs(setting: Json) -> Iterator[str]:
    pairs = [pair for pair in setting["comparisons"] if pair["grok"]]
    twins = [pair for pair in pairs if pair["same_character_table"]]
    for pair in (twins or pairs * (len(pairs) == 1))[:MOST_PAIRS]:
        yield from _pair(pair)
    if not twins and len(pairs) != 1:
        yield from _range(setting)


def _pair(pair: Json) -> Iterator[str]:
    means, test = pair["grok"]["restricted_mean"], pair["grok"]["log_rank"]
    if not (ratio := means["ratio"])["value"]:
        return
    slower, faster = (pair["second"], pair["first"])[:: 1 if ratio["value"] >= 1 else -1]
    times = max(ratio["value"], 1 / ratio["value"])
    kin = ", which has the same character table" * bool(pair["same_character_table"])
    seeds = counted(len(pair["seeds"]), "seed")
    factor = f"{times:,.{int(times < 10)}f} times" if times >= 1.05 else "about"
    text = f"{slower} took {factor} as long to grok as {faster}{kin}."
    if pair["seeds_both_grokked"] != pair["seeds"]:
        text = f"Counted up to epoch {means['horizon']:,}, {text}"
    if test["p"] is None:
        yield f"{text} With {seeds} there is no test of that."
    elif test["p_corrected"] < ALPHA:
        yield f"{text} Over {seeds}, the difference is unlikely to be chance."
    else:
        yield f"{text} Over {seeds}, any difference could be chance."
    # Kept blocks need not solve the task, so a difference in them may be the rule's.
    rows = (row for name, row in pair["measures"].items() if not name.endswith("_kept"))
    tested = [row["difference"] for row in rows if row["difference"]["p"] is not None]
    if tested:
        differing = sum(test["p_corrected"] < ALPHA for test in tested)
        yield (
            f"Their networks differ clearly in {differing or 'none'} of {len(tested)} measures, "
            "allowing for the number of tests."
        )


def _range(setting: Json) -> Iterator[str]:
    medians = {group["group"]: group["median_grok_epoch"]["value"] for group in setting["groups"]}
    known = sorted((name for name in medians if medians[name] is not None), key=medians.__getitem__)
    if len(known) == 1:
        yield f"{known[0]} grokked at a median epoch of {medians[known[0]]:,.0f}."
    elif known:
        yield (
            f"Median grok epochs run from {medians[known[0]]:,.0f} for {known[0]} to "
            f"{medians[known[-1]]:,.0f} for {known[-1]}."
        )
    if known and len(known) < len(medians):
        others = counted(len(medians) - len(known), "other group")
        yield f"In {others}, under half of the runs grokked."


def _many(setting: Json) -> Iterator[str]:
    yield from _range(setting)
    for entry in setting["by_order"] or [setting]:
        yield from _best(entry, "difficulty")


def _best(entry: Json, what: str) -> Iterator[str]:
    for row in entry["correlations"][:1]:
        found, name = row["spearman"], INVARIANTS[row["invariant"]]
        if found["value"] is None:
            return
        verdict = "" if (found["p_corrected"] or 1) < ALPHA else " That could be chance."
        order = f" of order {entry['order']}" if "order" in entry else ""
        yield (
            f"Over {found['n']} groups{order}, the invariant that best follows {what} is the "
            f"{name}, with a rank correlation of {found['value']:.2f} "
            f"[{found['low']:.2f}, {found['high']:.2f}].{verdict}"
        )


def _mechanism(setting: Json) -> Iterator[str]:
    def mean(name: str) -> float | None:
        found = [
            group["measures"][name] for group in setting["groups"] if name in group["measures"]
        ]
        count = sum(estimate["n"] for estimate in found)
        return sum(e["n"] * (e["value"] or 0) for e in found) / count if count else None

    blocks, accuracy, coset = map(
        mean, ("blocks_used", "restricted_accuracy_used", "neurons_coset")
    )
    if blocks is not None and accuracy is not None:
        yield (
            f"A grokked network uses {blocks:.1f} blocks of irreps on average, and scores "
            f"{accuracy:.3f} with those alone."
        )
    if coset is not None:
        yield (
            f"{coset:.0%} of the neurons read the cosets of a subgroup that is not normal, as a "
            "coset circuit would."
        )
