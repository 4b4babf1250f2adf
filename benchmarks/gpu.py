"""Checks packs on a GPU, then times sweeps there, beside the textbook's bare step in torch and JAX.

python benchmarks/gpu.py [--only checks transformer mlp pair census] [further flags of the sweep]
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

import numpy as np
import torch

from benchmarks import peers
from benchmarks.sweep_speed import run_together
from lit_grok.runs.folder import runs_in
from lit_grok.training.engines import fused
from lit_grok.training.module import GrokModule
from sweeps.planning.plan import make_plan
from sweeps.planning.space import Space

CHECKS = ["tests/lit_grok/training/test_steps.py", "tests/sweeps/test_packs.py"]  # on any GPU
FUSED_CHECKS = "tests/lit_grok/training/fused/on_device.py"
# A space, its arms and its axes. `RATES` have no stop, and this many seeds.
RATES = {
    "transformer": ("pair", [], ["group=D52", "weight_decay=1"], 38),
    "mlp": ("census", ["order64"], ["group=D32"], 256),
}
SWEEPS = {"pair": ("pair", [], ["weight_decay=1"]), "census": ("census", ["order64"], [])}
SHORT = 50  # the epochs of a command that stands for start-up


def command(space: str, arms: list[str], axes: list[str], flags: list[str]) -> tuple[float, str]:
    """The seconds of a whole sweep, with its evaluations and files, and what became of its runs."""
    with tempfile.TemporaryDirectory() as out:
        words = [f"--arm={arm}" for arm in arms] + [f"--set={axis}" for axis in axes]
        seconds, _ = run_together(["--space", space, "--out", out, *words, *flags])
        manifests = [run.manifest() for run in runs_in(Path(out))]
    ends = Counter(f"{m.status} on engine `{m.engine}`" for m in manifests)
    return seconds, ", ".join(f"{count} {end}" for end, count in ends.items())


def stacked(space: str, arms: list[str], axes: list[str]) -> peers.Stack:
    """The sweep's own initial weights and training pairs."""
    with tempfile.TemporaryDirectory() as out:
        jobs = make_plan(Space.load(space).select(arms, axes), Path(out)).jobs
    modules = [GrokModule(job.experiment) for job in jobs]
    weights = {name: np.stack([m.weights[name] for m in modules]) for name in modules[0].weights}
    columns = zip(*(module.data.train_pairs for module in modules), strict=True)
    return peers.Stack(jobs[0].config, weights, [np.stack(column) for column in columns])


def apart(work: Callable[..., Any], *args: Any) -> Any:
    """Call `work` in a process of its own, which gives the card back when it ends."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def compare(name: str, args: argparse.Namespace, flags: list[str]) -> None:
    """Print the time of one run's epoch, in the product without its start-up and in each peer."""
    space, arms, axes, runs = RATES[name]
    runs = args.runs or runs
    axes = [*axes, "settle=null", f"seed=0..{runs - 1}"]
    # The first command fills Triton's cache, which would otherwise count as start-up only once.
    _, (short, _), (whole, ends) = (
        command(space, arms, [*axes, f"epochs={n}"], flags) for n in (SHORT, SHORT, args.epochs)
    )
    ours = (whole - short) / (args.epochs - SHORT) / runs
    print(f"{name}: {ends}; {whole:.0f} s, and {short:.0f} s for {SHORT} epochs")
    if whole < 1.2 * short:
        raise SystemExit("start-up hides the training; give more --epochs")
    print(f"  the command, less start-up: {1e6 * ours:,.1f} µs for one epoch of one run")

    def show(peer: str, seconds: float) -> None:
        print(f"  {peer}: {1e6 * seconds:,.1f} µs, or {seconds / ours:.1f} times ours", flush=True)

    given = stacked(space, arms, axes), args.device, args.steps
    show("torch's bare step", apart(peers.torch_seconds, *given))
    if not find_spec("jax") or not apart(peers.jax_has, args.device):
        print(f"  JAX is skipped: none is installed for {args.device}")
        return
    for label, precision in ("float32", "float32"), ("TF32", "tensorfloat32"):
        show(f"JAX's bare step in {label}", apart(peers.jax_seconds, *given, precision))


def main() -> None:
    parts = ["checks", *RATES, *SWEEPS]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--runs", type=int, help="of `transformer` and `mlp`; default: 38 and 256")
    parser.add_argument("--epochs", type=int, default=5000, help="of those two")
    parser.add_argument("--steps", type=int, default=100, help="in a round of a peer")
    args, flags = parser.parse_known_args()
    flags += ["--device", args.device]
    if args.epochs <= SHORT:
        parser.error(f"--epochs must be above {SHORT}")
    if args.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("torch finds no CUDA device")
        print(apart(torch.cuda.get_device_name), flush=True)
    for part in args.only:
        if part in RATES:
            compare(part, args, flags)
        elif part in SWEEPS:
            seconds, ends = command(*SWEEPS[part], flags)
            print(f"{part}: {seconds:.0f} s with start-up; {ends}", flush=True)
        else:
            files = CHECKS if apart(fused.why_not, args.device) else [*CHECKS, FUSED_CHECKS]
            subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
