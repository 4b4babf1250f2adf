"""Too long for every commit. Run them with `pytest -m soak -s`."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
from support.board import tensorboard
from support.lab import TINY, callback, only_run, record, sweep
from support.processes import command, running, visits

pytestmark = pytest.mark.soak


def test_thirty_kills_at_random_moments(tmp_path):
    rng = random.Random(0)
    settings = ("group=Dic12", "seed=0..5", "epochs=6000", "settle=null", "d_mlp=128")
    flags = [*callback("Dawdle"), *callback("SaveOften"), "--workers", "2"]
    words = command(tmp_path / "out", *settings, flags=flags)

    def seen():
        return [visit for seed in range(6) for visit in visits(tmp_path, seed)]

    def fresh_workers(known):
        return sorted({pid for pid, _ in seen()} - known)

    for last in ["interrupt", "driver", "terminate"] * 5:
        with running(words, tmp_path) as started:
            known = {pid for pid, _ in seen()}
            workers = started.until(lambda known=known: fresh_workers(known))
            time.sleep(rng.uniform(0, 1.5))
            os.kill(rng.choice(workers), signal.SIGKILL)
            time.sleep(rng.uniform(0, 1.5))
            started.family()
            if last == "interrupt":
                os.killpg(started.process.pid, signal.SIGINT)
            else:
                started.process.kill() if last == "driver" else started.process.terminate()
            expected = {"interrupt": 130, "driver": -9, "terminate": 143}[last]
            assert started.finish() == expected, started.output
        print(f"killed a worker, then {last}; {len(seen())} evaluations so far", flush=True)

    with running(words, tmp_path) as started:
        assert started.finish() == 0, started.output
    assert sweep(tmp_path / "straight", *settings) == 0
    assert record(tmp_path / "out") == record(tmp_path / "straight")


def test_a_million_epochs(tmp_path):
    words = command("out", *TINY, "epochs=1000000", flags=["--in-process"])
    memory = []
    with running(words, tmp_path) as started:
        while started.process.poll() is None:
            with suppress(psutil.Error):
                memory.append(psutil.Process(started.process.pid).memory_info().rss / 1e6)
            time.sleep(2)
        assert started.finish() == 0, started.output
    run = only_run(tmp_path / "out")
    early, late = max(memory[: len(memory) // 4]), max(memory[len(memory) // 4 :])
    megabytes = sum(path.stat().st_size for path in run.path.glob("events.*")) / 1e6
    print(f"memory {early:.0f} MB in the first quarter, {late:.0f} MB after it")
    print(f"{len(run.snapshot_paths())} snapshots, {megabytes:.1f} MB for TensorBoard")
    assert late < 1.1 * early
    assert len(run.snapshot_paths()) <= 200

    start = time.monotonic()
    with tensorboard("out", tmp_path) as ask:
        query = {"run": run.name, "tag": "weight_norm"}
        ask("scalars/scalars", lambda points: points[-1][1] == 1_000_000, **query)
    print(f"TensorBoard served the last point {time.monotonic() - start:.1f} s after its launch")
