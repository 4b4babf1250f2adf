"""The host's time for one run's evaluation: in a pack of 500 on a CPU, against a run alone.

All that a card would compute is left out: the steps, the forward pass, and in a pack the sums and
the copy to the ring. A short sweep is taken from a long one, which leaves out each run's start
and end. Every one of these evaluations goes to TensorBoard.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import sweeps.run
from callbacks import checkpoint
from lit_grok.kernels.tiles import TiledStep
from lit_grok.training.packs.slots import Slots
from lit_grok.training.trainer import GrokTrainer

SHORT, LONG = 20, 120  # evaluations
DEVICE_WORK = [
    *((Slots, name) for name in ("advance", "measure", "remember")),
    *((TiledStep, name) for name in ("loss_and_gradients", "evaluate")),
    (GrokTrainer, "run_ahead"),
]


class Stopwatch:
    """Adds up the CPU time within some methods, which may call each other."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def around(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            start, self._depth = time.process_time(), self._depth + 1
            try:
                return method(*args, **kwargs)
            finally:
                self._depth -= 1
                self.seconds += 0 if self._depth else time.process_time() - start

        return timed


def host_seconds(group: str, runs: int, evaluations: int, pack: int, device: Stopwatch) -> float:
    keys = {"group": group, "model": "mlp", "d_model": 8, "d_mlp": 16, "seed": f"1..{runs}"}
    keys |= {"epochs": 2 * evaluations, "eval_every": 2, "snapshots": "events", "lr": "1e-4"}
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        words = ["--space", "quick", "--out", out, "--in-process", "--workers", "1"]
        words += ["--device", "cpu", "--pack", str(pack)]
        words += [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
        start = time.process_time() - device.seconds
        if sweeps.run.dispatch(sweeps.run.parser().parse_args(words)):
            raise SystemExit("the sweep failed")
        return time.process_time() - device.seconds - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", default=["D6", "D12"])
    parser.add_argument("--runs", type=int, default=500)
    args, device = parser.parse_args(), Stopwatch()
    checkpoint.INTERVAL = 1e9  # its cost goes by the clock, and not by the evaluation
    for cls, name in DEVICE_WORK:
        setattr(cls, name, device.around(getattr(cls, name)))
    print("| Group | Alone, µs | In a pack, µs | Ratio |\n| --- | --- | --- | --- |")
    for group in args.groups:
        each = []
        for runs, pack in ((20, 1), (args.runs, args.runs)):
            host_seconds(group, 2, SHORT, pack, device)  # compiles and imports
            short, long = (host_seconds(group, runs, n, pack, device) for n in (SHORT, LONG))
            each.append(1e6 * (long - short) / runs / (LONG - SHORT))
        print(f"| {group} | {each[0]:,.0f} | {each[1]:,.0f} | 1/{each[0] / each[1]:.0f} |")


if __name__ == "__main__":
    main()
