"""CPU seconds beyond start-up, and peak memory, of `inspect --full` on one thread.

Each case runs in a fresh process with nothing stored, on a model at its initial weights.

Usage: python -m benchmarks.inspect_speed [GROUP...]
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    group: str
    model: str
    d_model: int
    d_mlp: int
    only: str | None
    limit: str = ""


CASES = [
    Case("Heis5", "transformer", 64, 256, "blocks,fit", "5 s"),
    Case("Heis5", "transformer", 128, 512, "blocks,fit", "5 s"),
    Case("C125", "transformer", 64, 256, "blocks,fit", "5 s"),
    Case("D52", "transformer", 64, 256, None, "120 s"),
    Case("Heis5", "mlp", 128, 512, None),
    Case("S6", "mlp2", 512, 256, "blocks,fit,neurons", "300 s, 2 GB"),
]


def write_run(case: Case, path: Path) -> None:
    from lit_grok.config import RunConfig
    from lit_grok.experiment import Experiment
    from lit_grok.groups import load_group
    from lit_grok.models import build_model
    from lit_grok.runs.folder import RunFolder
    from lit_grok.runs.manifest import Manifest
    from lit_grok.runs.snapshot import Snapshot
    from lit_grok.tasks.task import Task

    keys = ("group", "model", "d_model", "d_mlp")
    config = RunConfig.parse({key: getattr(case, key) for key in keys})
    group, run = load_group(case.group), RunFolder(path)
    run.snapshots_dir.mkdir()
    run.write_manifest(Manifest.new(Experiment(config, Task(group))))
    weights = dict(build_model(config, group.order).state_dict())
    Snapshot(weights, 0, config, group, config.seed).save(run.snapshot_path(0))


def measure(path: Path, only: str | None) -> tuple[float, float]:
    """CPU seconds, and the process's peak resident gigabytes."""
    from analysis.inspecting.command import inspect_run

    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        inspect_run(path, None, only, as_json=False, full=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    # BLAS reads these when NumPy is first imported.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    from lit_grok.runs.provenance import cpu_name

    print(cpu_name(), end="\n\n")
    print("| Group | Model | Parts | Seconds | Peak GB | Limit |\n" + "| --- " * 6 + "|")
    for case in CASES:
        if sys.argv[1:] and case.group not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as folder:
            write_run(case, Path(folder))
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                seconds, peak = fresh.apply(measure, (Path(folder), case.only))
        model = f"`{case.model}` {case.d_model}/{case.d_mlp}"
        cells = [case.group, model, case.only or "all", f"{seconds:.1f}", f"{peak:.2f}", case.limit]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
