"""Whole runs through `train`: one on two cores against one, and many short against one long.

python benchmarks/short_and_lone.py [--rounds N] [lone] [short]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

sys.path[0] = str(Path(__file__).resolve().parents[1])

import psutil

from lit_grok.kernels.tiles import TiledStep
from lit_grok.runs.provenance import cpu_name
from sweeps import train

LONE: list[dict[str, Any]] = [
    {"group": "D52", "d_model": 128, "d_mlp": 512, "epochs": 600},
    {"group": "D52", "epochs": 1000},
    {"group": "Heis5", "model": "mlp", "d_model": 128, "d_mlp": 512, "epochs": 300},
    {"group": "D12", "model": "mlp", "epochs": 4000},
]
SHORT: dict[str, Any] = {"group": "D32", "model": "mlp", "train_frac": 0.7, "lr": 1e-2}


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    allowed = (process := psutil.Process()).cpu_affinity()
    process.cpu_affinity(allowed[:count])
    try:
        yield
    finally:
        process.cpu_affinity(allowed)


def trained(cores: int, runs: int = 1, **settings: Any) -> tuple[float, str, float]:
    """Seconds in all, and the last run's metrics and megabytes."""
    with tempfile.TemporaryDirectory() as out, on_cores(cores):
        start = time.perf_counter()
        for seed in range(runs):
            own: dict[str, Any] = {"out": f"{out}/{seed}", "seed": seed, "settle": None}
            run = train(progress=False, **own | settings)
        seconds = time.perf_counter() - start
        size = sum(path.stat().st_size for path in run.path.rglob("*") if path.is_file())
        return seconds, (run.path / "metrics.csv").read_text(), size / 1e6


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def lone(rounds: int) -> None:
    for settings in LONE:
        trained(2, **settings | {"epochs": 50})
        pairs = [(trained(1, **settings), trained(2, **settings)) for _ in range(rounds)]
        bits = "the same bits" if all(one[1] == two[1] for one, two in pairs) else "OTHER BITS"
        print(f"{settings}: two cores are {spread([a[0] / b[0] for a, b in pairs])}×, {bits}")


def short(rounds: int) -> None:
    inside, run_kernel = [0.0], TiledStep._run

    def timed(*args: Any) -> None:
        inside[0] -= time.perf_counter()
        run_kernel(*args)
        inside[0] += time.perf_counter()

    events = trained(1, **SHORT, epochs=400, snapshots="events", settle=0.25)[2]
    ratios, shares = [], []
    with mock.patch.object(TiledStep, "_run", timed):
        for _ in range(rounds):
            long, inside[0] = trained(1, **SHORT, epochs=8000)[0], 0.0
            many, _, dense = trained(1, 20, **SHORT, epochs=400)
            ratios.append(many / long)
            shares.append(inside[0] / many)
    print(f"20 runs of 400 epochs take {spread(ratios)} times as long as one of 8,000")
    print(f"share in the kernel {spread(shares)}; {dense:.1f} MB a run, or {events:.2f} for events")


def main() -> None:
    parts = {"lone": lone, "short": short}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(cpu_name())
    for name in args.parts:
        parts[name](args.rounds)


if __name__ == "__main__":
    main()
