"""The tests that docs/results quotes, worked out again from its tables."""

import csv
from pathlib import Path

import pytest

from analysis.stats.logrank import log_rank
from analysis.stats.matched import restricted_means
from analysis.stats.survival import Observation

RESULTS = Path(__file__).parents[3] / "docs/results"


def runs(sweep, group):
    with (RESULTS / sweep / "results.csv").open() as table:
        rows = {int(row["seed"]): row for row in csv.DictReader(table) if row["group"] == group}
    return [
        Observation(int(row["grok_epoch"] or row["last_epoch"]), bool(row["grok_epoch"]), 0)
        for row in map(rows.get, range(6))
    ]


@pytest.mark.parametrize(
    ("sweep", "first", "second", "deals"),
    [("triplets", "D16", "Q32", 48), ("triplets", "D16", "QD32", 48), ("twins", "D48", "Dic24", 2)],
)
def test_log_rank_counts_among_the_924_deals_of_six_against_six(sweep, first, second, deals):
    found = log_rank(runs(sweep, first), runs(sweep, second))
    assert found.p == pytest.approx(deals / 924)
    assert (found.high < 1) == (found.p < 0.05)
    assert f"log-rank p = {found.p:.2g}" in (RESULTS / "twins.md").read_text()


def test_the_transformers_ratio_is_as_quoted():
    ratio = restricted_means([*zip(runs("pair", "D52"), runs("pair", "Dic26"), strict=True)]).ratio
    quoted = f"{ratio.value:.2f} [{ratio.low:.2f}, {ratio.high:.2f}]; p = {ratio.p:.2g}"
    assert quoted in (RESULTS / "published.md").read_text()
