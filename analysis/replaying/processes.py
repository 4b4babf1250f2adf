"""Work that is shared among forked processes, one a core.

A fork starts at once, with torch and the user's files already loaded. Only Linux forks safely.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

from analysis.worker import serve
from lit_grok import allowance
from lit_grok.command import Terminated
from lit_grok.threads import THREADS

Answer = TypeVar("Answer")


def usable_cores() -> int:
    """Within the process's affinity and its container's limit."""
    return allowance.cores() if sys.platform == "linux" else 1


@contextmanager
def forked(jobs: Sequence[Callable[[], Answer]], workers: int) -> Iterator[list[Future[Answer]]]:
    """A future for each job. Only the answers are pickled.

    An exception in the block, such as Ctrl-C, interrupts the jobs and waits for them to clean up.
    """
    others, fork = set(multiprocessing.active_children()), multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, fork, _Worker.start, (jobs, os.getpid()))
    try:
        yield [pool.submit(_Worker.work, index) for index in range(len(jobs))]
    except BaseException:
        own = set(multiprocessing.active_children()) - others
        for process in own:
            process.terminate()
        try:
            pool.shutdown()
        finally:  # at a second Ctrl-C
            for process in own:
                process.kill()
        raise
    pool.shutdown()


class _Worker:
    """The state of a worker process. At SIGTERM it unwinds its job, if it has one, and ends."""

    jobs: Sequence[Callable[[], Any]] = ()
    is_busy = is_stopping = False

    @classmethod
    def start(cls, jobs: Sequence[Callable[[], Any]], command: int) -> None:
        cls.jobs = jobs
        signal.signal(signal.SIGTERM, cls._stop)
        serve(command)
        THREADS.set(1)
        torch.set_num_threads(1)  # OpenMP would wait for threads that a fork does not have

    @classmethod
    def work(cls, index: int) -> Any:
        try:
            cls.is_busy = True
            return cls.jobs[index]()
        finally:
            cls.is_busy = False
            with suppress(OSError):
                sys.stdout.flush()
            if cls.is_stopping:
                os._exit(1)

    @classmethod
    def _stop(cls, *_: object) -> None:
        if not cls.is_busy:
            os._exit(1)
        if not cls.is_stopping:
            cls.is_stopping = True
            raise Terminated(signal.SIGTERM)
