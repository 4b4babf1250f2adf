"""The two places where Tune can run trials: a private Ray, or a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sweeps.execution.runners import Runner, make_writable_folder
from sweeps.execution.stopping import StopRequest
from sweeps.planning.hardware import Hardware
from sweeps.planning.job import Job
from sweeps.planning.options import Options
from sweeps.tune.cluster import death_watch, joined_ray, local_ray


@contextmanager
def on_this_machine(out: Path, hardware: Hardware, stop: StopRequest) -> Iterator[Runner]:
    make_writable_folder(out)
    with local_ray(hardware.cores, hardware.cards) as scratch:
        from sweeps.tune.tuner import tune_trials

        stop.is_broken = death_watch()
        try:
            yield Runner(hardware, partial(tune_trials, scratch, hardware.cores, 0))
        finally:
            stop.is_broken = None  # Ray's servers are about to be ended on purpose


@contextmanager
def on_cluster(out: Path, address: str, options: Options, jobs: list[Job]) -> Iterator[Runner]:
    with joined_ray(address, out) as scratch:
        from sweeps.tune.nodes import survey
        from sweeps.tune.tuner import tune_trials

        hardware, memory = survey(scratch, options, jobs)
        yield Runner(hardware, partial(tune_trials, scratch, 1, memory))
