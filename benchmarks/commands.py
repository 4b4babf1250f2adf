"""Seconds for every command and Python call, on a default `mlp` with three snapshots.

A command's time includes its start-up, and a call's leaves out the imports. Nothing is stored
beforehand but the compiled kernels.

python benchmarks/commands.py [GROUP...] [--only WORD]
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

from analysis import load_sweep, open_run
from lit_grok.runs.provenance import cpu_name
from sweeps import train

SETTINGS: dict[str, Any] = {"model": "mlp", "epochs": 2, "eval_every": 1}
COMMANDS = [
    "sweeps/run.py --space space.yaml --out dry --dry-run",
    "sweeps/run.py --space space.yaml --out plain --in-process",
    "sweeps/run.py --space space.yaml --out ray",
    "analysis/run.py group {group}",
    "analysis/run.py twins 24",
    "analysis/run.py replay runs --callback energy",
    "analysis/run.py inspect {run}",
    "analysis/run.py report runs",
    "analysis/run.py export {run} --out model.safetensors",
    "analysis/run.py import model.safetensors --group {group} --out imported",
]
CALLS = [
    "train(group=group, out='more', progress=False, **SETTINGS)",
    "open_run(run).trace('energy')",
    "open_run(run).measure('fit')",
    "open_run(run).snapshot().activations('post')",
    "open_run(run).plot()",
    "load_sweep('runs').metrics",
]


def measure(group: str, only: str) -> None:
    first = train(group=group, out="runs", progress=False, **SETTINGS)
    shutil.copytree("runs", "fresh")
    Path("space.yaml").write_text(f"grid: {SETTINGS | {'group': group}}")
    names = {"group": group, "run": first.path}
    known = {"train": train, "open_run": open_run, "load_sweep": load_sweep, "SETTINGS": SETTINGS}
    for line in (line for line in COMMANDS + CALLS if only in line):
        shutil.rmtree("runs")
        shutil.copytree("fresh", "runs")
        start, note = time.perf_counter(), ""
        if line in CALLS:
            eval(line, known | names)
        else:
            script, *words = (word.format(**names) for word in shlex.split(line))
            done = subprocess.run([sys.executable, ROOT / script, *words], capture_output=True)
            note = done.stderr.decode().strip()[-200:] if done.returncode else ""
        print(f"{group:>6} {time.perf_counter() - start:7.2f}  {line}  {note}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["S4", "S6"])
    parser.add_argument("--only", default="", metavar="WORD", help="the lines that have it")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*can never be called grokked")
    print(cpu_name())
    for group in args.groups:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            measure(group, args.only)


if __name__ == "__main__":
    main()
