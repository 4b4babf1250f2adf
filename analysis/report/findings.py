"""Every number of the report, as JSON: by setting, then by group and by pair of groups."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import combinations

from analysis.answers import over_seeds
from analysis.report.census import by_order
from analysis.report.comparisons import compare
from analysis.report.corrections import correct
from analysis.report.formation import formation
from analysis.report.least_data import least_data
from analysis.report.measures import neurons_by_subgroup, probes_by_subgroup, seed_measures
from analysis.report.ranking import MANY_GROUPS, correlations, difficulties, ranking
from analysis.report.runs import OUTCOMES, Run, message
from analysis.report.selection import Selection
from analysis.report.summary import summary
from analysis.report.swept import sortable, swept
from analysis.stats.estimate import LEVEL, MIN_SEEDS, SEED
from analysis.stats.matched import RESAMPLES
from analysis.stats.means import mean
from analysis.stats.survival import kaplan_meier, median
from lit_grok.config import FIRST_KEYS, RunConfig
from lit_grok.groups import Group
from lit_grok.groups.invariants import invariants
from lit_grok.groups.twins import families, share_character_table
from lit_grok.instruments.result import Json
from lit_grok.runs.answers import Answer
from lit_grok.runs.provenance import provenance


def findings(
    runs: Sequence[Run], records: Mapping[str, Json], answers: Sequence[Answer] = ()
) -> Json:
    """Imported runs are listed in `runs`, and belong to no setting."""
    rows = {run.id: run_row(run, records[run.id]) for run in runs}
    settings: dict[str, list[Run]] = {}
    for run in runs:
        if not run.imported:
            settings.setdefault(_setting_id(run), []).append(run)

    @cache
    def group(label: str) -> Group | None:
        return next(filter(None, (run.group() for run in runs if run.label == label)), None)

    selection = Selection(answers)
    found = [_setting(own, rows, group, selection.is_fair(own)) for own in settings.values()]
    found.sort(key=lambda s: (-len(s["runs"]), *map(sortable, s["config"].values())))
    _add_titles(found)
    searches, least = over_seeds(answers), least_data(answers, group)
    correct(found, least)
    return {
        "analysis_commit": provenance().revision,
        "training_commits": sorted({run.manifest.training_revision for run in runs}),
        "level": LEVEL,
        "min_seeds": MIN_SEEDS,
        "bootstrap": {"resamples": RESAMPLES, "seed": SEED},
        "summary": summary(found, [*rows.values()], searches, least),
        "answers": [answer.model_dump() for answer in answers],
        "searches": searches,
        "least_data": least,
        "swept": swept([run for run in runs if not run.imported], selection),
        "settings": found,
        "runs": list(rows.values()),
    }


def _setting_id(run: Run) -> str:
    """The same in every report, so that a figure keeps its file name."""
    defaults = RunConfig.defaults()
    own = {k: v for k, v in run.setting.items() if k in FIRST_KEYS or v != defaults.get(k)}
    model = run.manifest.config.spec("model").name
    return f"{model}-{hashlib.sha256(json.dumps(own).encode()).hexdigest()[:8]}"


def run_row(run: Run, record: Json) -> Json:
    manifest, inspection = run.manifest, record["inspection"]
    grok = manifest.epoch_of("grok")
    return {
        "id": run.id,
        "group": run.label,
        "setting": None if run.imported else _setting_id(run),
        "seed": None if run.imported else manifest.config.seed,
        **manifest.model_dump(include={"arm", "config_hash", "table_hash", "status"}),
        **manifest.model_dump(include={"engine", "changed_by", "stopped_by"}),
        "outcome": run.outcome,
        "error": manifest.error and message(run.folder, manifest.error),
        "budget": None if run.imported else manifest.config.budget,
        **{
            f"{name}_epoch": manifest.epoch_of(name)
            for name in ("fit", "onset", "grok", "diverged")
        },
        "measured_at": inspection["epoch"] / grok
        if grok and "epoch" in (inspection or {})
        else None,
        "last": manifest.last and json.loads(manifest.last.model_dump_json()),  # NaN becomes null
        "peak_test_acc": manifest.peak_test_acc,
        "measures": seed_measures(inspection) | record["numbers"] if inspection else {},
        **{key: record[key] for key in ("note", "inspection", "rises", "fits_over_time")},
    }


def _setting(
    runs: Sequence[Run],
    rows: Mapping[str, Json],
    group: Callable[[str], Group | None],
    is_fair: bool,
) -> Json:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.label, []).append(run)
    is_many, comparisons = len(groups) >= MANY_GROUPS, []
    for (first, second), shared in _pairs(groups, group, is_many).items() if is_fair else ():
        found = compare(groups[first], groups[second], rows)
        comparisons.append({"same_character_table": shared} | found)
    listed = [_group(members, rows) for members in groups.values()]
    for row in listed if is_many else ():
        if table := group(row["group"]):
            row["invariants"] = asdict(invariants(table)) | {"order": table.order}
    comparisons.sort(key=lambda comparison: not comparison["same_character_table"])
    return {
        "id": _setting_id(runs[0]),
        "config": runs[0].setting,
        "arms": sorted({run.manifest.arm for run in runs} - {""}),
        "runs": [run.id for run in runs],
        "provisional": any(run.manifest.outcome() == "unfinished" for run in runs),
        "chosen_by_outcome": not is_fair,
        "median_grok_epoch": asdict(median([run.observation for run in runs if run.observation])),
        "groups": listed,
        "ranking": ranking(listed) if is_many else None,
        "correlations": correlations(listed, difficulties(listed)) if is_many and is_fair else [],
        "by_order": by_order(listed, comparisons, rows) if is_many and is_fair else [],
        "comparisons": comparisons,
    }


def _pairs(
    groups: Mapping[str, Sequence[Run]], group: Callable[[str], Group | None], only_twins: bool
) -> dict[tuple[str, str], bool | None]:
    """The pairs to compare, and whether each shares a character table."""
    if only_twins:
        labels = {table: label for label in groups if (table := group(label))}
        return {
            (labels[a], labels[b]): True for f in families(labels) for a, b in combinations(f, 2)
        }

    def shared(first: str, second: str) -> bool | None:
        if groups[first][0].manifest.order != groups[second][0].manifest.order:
            return False
        a, b = group(first), group(second)
        return share_character_table(a, b) if a and b else None

    return {pair: shared(*pair) for pair in combinations(groups, 2)}


def _group(runs: Sequence[Run], rows: Mapping[str, Json]) -> Json:
    outcomes = [run.outcome for run in runs]
    observed = [run.observation for run in runs if run.observation]
    grokked = [rows[run.id] for run in runs if run.outcome == "grokked"]
    inspections = [row["inspection"] for row in grokked if row["inspection"]]
    measures = [row["measures"] for row in grokked]
    rises = [row["rises"] for row in grokked if row["rises"] is not None]
    ended = [run for run in runs if run.outcome in ("near_threshold", "partial", "stuck")]
    return {
        "group": runs[0].label,
        "table_hash": runs[0].manifest.table_hash,
        "order": runs[0].manifest.order,
        "invariants": None,
        "measured_at": asdict(mean([row["measured_at"] for row in grokked if row["measured_at"]])),
        "runs": [run.id for run in runs],
        "outcomes": {name: outcomes.count(name) for name in OUTCOMES},
        "never_fit": sum(run.manifest.epoch_of("fit") is None for run in ended),
        "median_grok_epoch": asdict(median(observed)),
        "mean_grok_epoch_of_grokked": asdict(
            mean([row["grok_epoch"] for row in grokked], (0, float("inf")))
        ),
        "kaplan_meier": [asdict(step) for step in kaplan_meier(observed)],
        "measures": {
            name: asdict(mean([seed[name] for seed in measures if seed.get(name) is not None]))
            for name in dict.fromkeys(name for seed in measures for name in seed)
        },
        "probes_by_subgroup": probes_by_subgroup(inspections),
        "neurons_by_subgroup": neurons_by_subgroup(inspections),
        "formation": formation(rises) if rises else None,
    }


def _add_titles(settings: Sequence[Json]) -> None:
    """The model, and the keys that tell this report's settings apart."""
    for setting in settings:
        differing = [
            f"{key} {value}"
            for key, value in setting["config"].items()
            if key == "changed_by"
            or (key != "model" and any(s["config"].get(key, value) != value for s in settings))
        ]
        setting["title"] = ", ".join([setting["config"]["model"], *differing])
