"""Checks packs on a GPU, then times a sweep there beside the textbook model under `vmap`.

python benchmarks/gpu.py [--runs N] [--epochs N] [--no-checks] [further flags of the sweep]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

import torch
from torch import Tensor
from torch.func import functional_call, stack_module_state
from torch.nn.functional import cross_entropy

from benchmarks.textbook import Textbook
from lit_grok.training.module import GrokModule
from sweeps.planning.job import Job
from sweeps.planning.plan import make_plan
from sweeps.planning.space import Space

# They use any GPU.
CHECKS = ["tests/lit_grok/training/test_steps.py", "tests/sweeps/test_packs.py"]
AXES = ["group=D52", "weight_decay=1", "settle=null"]
SHORT = 50


def textbook_rate(jobs: list[Job], device: str, steps: int) -> float:
    c = jobs[0].config
    modules = [GrokModule(job.experiment) for job in jobs]
    models = [Textbook(c, module.weights).to(device) for module in modules]
    weights, _ = stack_module_state(models)
    columns = zip(*(module.data.train_pairs for module in modules), strict=True)
    pairs = [torch.stack(column).to(device) for column in columns]
    adam = torch.optim.AdamW(weights.values(), c.lr, (c.beta1, c.beta2), 1e-8, c.weight_decay)

    def loss(own: dict[str, Tensor], a: Tensor, b: Tensor, product: Tensor) -> Tensor:
        return cross_entropy(functional_call(models[0], own, (a, b)), product)

    def train(count: int) -> float:
        for _ in range(count):
            adam.zero_grad()
            torch.vmap(loss)(weights, *pairs).sum().backward()
            adam.step()
        weights["W_U"].sum().item()  # waits for the device
        return time.perf_counter()

    start = train(3)
    return len(jobs) * steps / (train(steps) - start)


def command_seconds(axes: list[str], flags: list[str]) -> float:
    """The whole command: start-up, evaluations, callbacks and files are all included."""
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, str(ROOT / "sweeps/run.py"), "--space", "pair", "--out", folder]
        words += [word for axis in axes for word in ("--set", axis)]
        start = time.perf_counter()
        subprocess.run([*words, "--device", "cuda", *flags], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=38)
    parser.add_argument("--epochs", type=int, default=5000)
    parser.add_argument("--no-checks", action="store_true")
    args, flags = parser.parse_known_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device")
    print(torch.cuda.get_device_name(), flush=True)
    if not args.no_checks:
        subprocess.run([sys.executable, "-m", "pytest", "-q", *CHECKS], cwd=ROOT, check=True)

    axes = [*AXES, f"seed=0..{args.runs - 1}"]
    with tempfile.TemporaryDirectory() as folder:
        jobs = make_plan(Space.load("pair").select([], axes), Path(folder)).jobs
    textbook = textbook_rate(jobs, "cuda", 100)
    torch.cuda.empty_cache()
    short, whole = (command_seconds([*axes, f"epochs={n}"], flags) for n in (SHORT, args.epochs))
    rates = {
        "the textbook's bare step": textbook,
        f"the whole command ({whole:.0f} s)": args.runs * args.epochs / whole,
        f"less a command of {SHORT} epochs ({short:.0f} s)": (
            args.runs * (args.epochs - SHORT) / (whole - short)
        ),
    }
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} run-epochs a second, {rate / textbook:.1f}×")


if __name__ == "__main__":
    main()
