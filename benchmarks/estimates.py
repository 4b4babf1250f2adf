"""What a plan expects of a run's time and memory, over what the run then takes on one core.

python benchmarks/estimates.py [unseen]

The factors in sweeps/planning/cost.py were fitted to FITTED, and never to UNSEEN. Linux only.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

import psutil
from lightning import Callback

from lit_grok.config import RunConfig
from lit_grok.experiment import Resolver
from lit_grok.runs.provenance import cpu_name
from sweeps import train
from sweeps.planning.cost import epoch_seconds, trial_bytes
from sweeps.planning.job import Job, Settings
from sweeps.planning.plan import plan_experiments

FITTED = [
    "group=S3",
    "group=S3 model=mlp",
    "group=S3 d_model=1024",
    "group=D16 d_model=256 d_mlp=512 train_frac=0.8",
    "group=D32 model=mlp train_frac=0.7",
    "group=D32 model=mlp eval_every=1",
    "group=D52",
    "group=Heis5 model=mlp d_model=128 d_mlp=512 train_frac=0.8",
    "group=C251 n_heads=8",
    "group=S6 model=mlp2 d_model=512 d_mlp=256 eval_every=2",
    "group=Q16 model=mlp optimizer=muon",
    "group=S3 activation=gelu",
    "group=S3 activation=gelu d_model=1024",
    "group=D52 activation=gelu",
    "group=D52 n_layers=2",
    "group=Heis5 model=mlp d_mlp=512 n_layers=2",
    "group=C97 n_layers=2 d_model=128 d_mlp=512 layer_norm=true batch_size=512",
]
UNSEEN = [
    "group=S4 d_model=512 d_mlp=2048",
    "group=A5 model=mlp2 d_mlp=4096",
    "group=S5 d_model=32 d_mlp=64",
    "group=S6 eval_every=2",
    "group=D20 d_model=128 optimizer=muon",
    "group=D52 modifiers=grokfast",
    "group=A5 model=mlp loss=stablemax",
    "group=A5 n_layers=3 layer_norm=true bias=true",
    f"group=C113 model={ROOT}/sweeps/spaces/one_hot.py:OneHot",
]
SECONDS = 1.5  # of each run, at least
TIMES: list[float] = []


class Clock(Callback):
    def on_validation_end(self, *_: Any) -> None:
        TIMES.append(time.perf_counter())


def keys_of(case: str) -> dict[str, Any]:
    return dict(word.split("=") for word in case.split()) | {"settle": None, "snapshots": "events"}


def planned(case: str, **more: Any) -> Job:
    experiment = Resolver()(RunConfig.parse(keys_of(case) | more))
    return plan_experiments([("", experiment)], Path("unwritten").absolute()).jobs[0]


def measured(case: str, epochs: int) -> tuple[float, int]:
    """Seconds an epoch from the second evaluation on, and this process's peak bytes."""
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
    TIMES.clear()
    with tempfile.TemporaryDirectory() as out:
        run = train(out=out, epochs=epochs, callbacks=Clock, progress=False, **keys_of(case))
        seconds = (TIMES[-1] - TIMES[1]) / (len(TIMES) - 2) / run.config.eval_every
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    warnings.filterwarnings("ignore", ".*never be called grokked")
    for case in FITTED[:2]:  # compiles the kernels
        measured(case, 20)
    print(cpu_name())
    for case in UNSEEN if "unseen" in sys.argv else FITTED + UNSEEN:
        job = planned(case)
        expected, every = epoch_seconds(job), job.config.eval_every
        epochs = max(3 * every, int(SECONDS / expected))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            seconds, peak = pool.apply(measured, (case, epochs))
        memory = trial_bytes([planned(case, epochs=epochs)], Settings(ROOT))
        print(
            f"{case.replace(f'{ROOT}/', ''):76}{1000 * seconds:8.2f} ms ×{expected / seconds:.2f}"
            f"{peak / 1e9:7.2f} GB ×{memory / peak:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
