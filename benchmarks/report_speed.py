"""The report of a census: every non-abelian group of order 64, at 3 seeds, with `--only none`.

python benchmarks/report_speed.py

The runs are made up, with curves of a real run's length, since training them would take an hour.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

import numpy as np

from lit_grok import RunConfig
from lit_grok.events import Evaluation, EventDetector
from lit_grok.experiment import Resolver
from lit_grok.groups import Group
from lit_grok.groups.catalogue import count_groups, small_group
from lit_grok.models import build_model
from lit_grok.runs.cells import csv_text
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import Manifest
from lit_grok.runs.snapshot import Snapshot


def write_run(out: Path, group: Group, seed: int, grok: float) -> None:
    config = RunConfig(group=group.name, model="mlp", seed=seed, epochs=3000, train_frac=0.7)
    manifest, history = Manifest.new(Resolver()(config, group=group)), EventDetector()
    rows: list[tuple[float, ...]] = []
    while not history.is_over(config):
        epoch = 10 * len(rows)
        test = min(1.0, (epoch / grok) ** 4)
        rows.append((epoch, 1 / (1 + epoch), float(epoch > 0), 1.1 - test, test, test, 30.0))
        row = dict(zip(Evaluation.model_fields, rows[-1], strict=True))
        history.observe(Evaluation.model_validate(row))
    manifest.events, manifest.last = history.events, history.last
    manifest.status = manifest.outcome()
    run = RunFolder(out / manifest.config_hash[:12])
    run.path.mkdir()
    run.write_manifest(manifest)
    run.metrics_path.write_text(csv_text([Evaluation.model_fields, *rows]))
    weights = build_model(config, group.order).state_dict()
    Snapshot(weights, epoch, config, group, seed).save(run.checkpoint_path)


def main() -> None:
    groups = (small_group(64, number) for number in range(1, count_groups(64) + 1))
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for group in (group for group in groups if len(group.centre) < group.order):
            for seed in range(3):
                write_run(out, group, seed, rng.lognormal(6.5, 0.8))
        for turn in ("first", "again"):
            start = time.perf_counter()
            words = [
                sys.executable,
                str(ROOT / "analysis/run.py"),
                "report",
                folder,
                "--only",
                "none",
            ]
            subprocess.run(words, check=True, capture_output=True)
            size = (out / "report.html").stat().st_size / 1e6
            print(f"{turn}: {time.perf_counter() - start:.0f} s, and a page of {size:.1f} MB")


if __name__ == "__main__":
    main()
