"""The report's runs and figures, shared among the cores."""

import os
from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path
from typing import TypeVar

import joblib

from analysis.inspecting.command import ProgressLines
from analysis.worker import serve
from lit_grok import allowance
from lit_grok.threads import threads_at_most

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def _as_here(folder: Path, threads: int, work: Callable[[Item], Answer], item: Item) -> Answer:
    """A worker outlives its report, and the next may come from another working folder."""
    with chdir(folder), threads_at_most(threads):
        return work(item)


class Pool:
    def __init__(self, workers: int | None) -> None:
        self._workers = workers or allowance.cores()
        self._track = ProgressLines()

    def map(self, work: Callable[[Item], Answer], items: Sequence[Item], what: str) -> list[Answer]:
        """In order. One worker, or one item, starts no process."""
        workers = max(1, min(self._workers, len(items)))
        start = {"initializer": serve, "initargs": (os.getpid(),)}
        with joblib.Parallel(workers, return_as="generator", max_nbytes=None, **start) as parallel:
            task, threads = joblib.delayed(_as_here), self._workers // workers
            answers = parallel(task(Path.cwd(), threads, work, item) for item in items)
            return [answer for _, answer in zip(self._track(items, what), answers, strict=True)]
