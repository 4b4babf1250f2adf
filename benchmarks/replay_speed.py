"""What `replay` costs for one snapshot, in training epochs of that run, and what more cores gain.

It trains an order-104 `mlp` until it has grokked. Costs are CPU time on one thread, with nothing
stored, beyond a replay's fixed cost. They include reading the snapshot, which is most of `energy`.
The gain from cores is in the wall time of the whole command.

Usage: python -m benchmarks.replay_speed [GROUP]
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

USERS_ENVIRONMENT = dict(os.environ)
# BLAS reads these when NumPy is first imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import analysis.run
from analysis.replaying.command import replay_paths
from benchmarks.short_and_lone import on_cores
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.provenance import cpu_name
from sweeps import train

# Of "FIRST then SECOND", only the second is timed. It finds the first's results stored.
LIMITS = {"energy": "", "fit": "8", "ablation": "8", "ablation then fit": "", "probes": "200"}
SNAPSHOTS = 8
SWEEP_RUNS = 8


def copy_with(run: RunFolder, epochs: list[int], path: Path) -> Path:
    """The run with only these snapshots, and no stored result."""
    copy = RunFolder(path)
    copy.snapshots_dir.mkdir(parents=True)
    shutil.copy(run.manifest_path, copy.manifest_path)
    for epoch in epochs:
        shutil.copy(run.snapshot_path(epoch), copy.snapshot_path(epoch))
    return path


def replay_seconds(run: RunFolder, epochs: list[int], callback: str) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = copy_with(run, epochs, Path(folder))
        for name in callback.split(" then "):
            start = time.process_time()
            if replay_paths([path], [name], workers=1):
                sys.exit(f"{name} failed")
        return time.process_time() - start


def snapshot_seconds(run: RunFolder, epochs: list[int], callback: str) -> float:
    """For each of SNAPSHOTS that are spread over `epochs`, beyond a replay of the last alone."""
    last = max(run.snapshot_paths())
    earlier = [epoch for epoch in epochs if epoch < last]
    chosen = earlier[:: max(1, len(earlier) // SNAPSHOTS)][-SNAPSHOTS:]
    alone = min(replay_seconds(run, [last], callback) for _ in range(2))
    return (replay_seconds(run, [*chosen, last], callback) - alone) / len(chosen)


def command_seconds(run: RunFolder, epochs: list[int], callback: str, cores: list[int]) -> float:
    """Of a sweep of SWEEP_RUNS copies of the run, start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        for index in range(SWEEP_RUNS):
            copy_with(run, epochs, Path(folder, f"run{index}"))
        words = [sys.executable, analysis.run.__file__, "replay", folder, "--callback", callback]
        start = time.perf_counter()
        subprocess.run(
            words,
            check=True,
            stdout=subprocess.DEVNULL,
            env=USERS_ENVIRONMENT,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        return time.perf_counter() - start


def show_costs(run: RunFolder, epoch_seconds: float) -> None:
    epochs, grok = sorted(run.snapshot_paths()), run.manifest().epoch_of("grok")
    if grok is None:
        sys.exit(f"{run.name} did not grok")
    stages = [[e for e in epochs if e >= grok], [e for e in epochs if e < grok]]
    print("| Callback | Grokked, ms | In epochs | Limit | Before, ms | In epochs |")
    print("| --- " * 6 + "|")
    for callback, limit in LIMITS.items():
        after, before = (snapshot_seconds(run, stage, callback) for stage in stages)
        cells = [f"{1000 * s:.0f} | {s / epoch_seconds:.1f}" for s in (after, before)]
        print(f"| {callback} | {cells[0]} | {limit} | {cells[1]} |", flush=True)


def show_cores(run: RunFolder) -> None:
    cores, epochs = sorted(os.sched_getaffinity(0)), sorted(run.snapshot_paths())
    print(f"\n| Sweep | 1 core, s | {len(cores)} cores, s | Gain | Limit |\n" + "| --- " * 5 + "|")
    for callback, chosen, limit in [("ablation", epochs, "1.7 on 2"), ("energy", epochs[:2], "1")]:
        one, every = (command_seconds(run, chosen, callback, own) for own in (cores[:1], cores))
        name = f"`{callback}`, {SWEEP_RUNS} runs of {len(chosen)} snapshots"
        print(f"| {name} | {one:.1f} | {every:.1f} | {one / every:.2f} | {limit} |", flush=True)


def main() -> None:
    group = sys.argv[1] if sys.argv[1:] else "D52"
    with tempfile.TemporaryDirectory() as folder:
        common = {"group": group, "model": "mlp", "device": "cpu", "progress": False}
        train(out=Path(folder, "warm"), epochs=50, **common)  # type: ignore[arg-type]
        start = time.process_time()
        with on_cores(1):
            trained = train(out=Path(folder, "run"), **common)  # type: ignore[arg-type]
        run = RunFolder(trained.path)
        epoch_seconds = (time.process_time() - start) / max(run.snapshot_paths())
        print(f"{cpu_name()}\n{group}: an epoch takes {1000 * epoch_seconds:.2f} ms\n")
        show_costs(run, epoch_seconds)
        if sys.platform == "linux":
            show_cores(run)


if __name__ == "__main__":
    main()
