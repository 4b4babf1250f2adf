"""The report's runs and figures, shared among the cores."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib

from analysis.inspecting.command import ProgressLines
from analysis.worker import serve
from lit_grok import allowance

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Pool:
    def __init__(self, workers: int | None) -> None:
        self._workers = workers or allowance.cores()
        self._track = ProgressLines()

    def map(self, work: Callable[[Item], Answer], items: Sequence[Item], what: str) -> list[Answer]:
        """In order. One worker, or one item, starts no process."""
        workers = max(1, min(self._workers, len(items)))
        start = {"initializer": serve, "initargs": (os.getpid(),)}
        with joblib.Parallel(workers, return_as="generator", max_nbytes=None, **start) as parallel:
            answers = parallel(joblib.delayed(work)(item) for item in items)
            return [answer for _, answer in zip(self._track(items, what), answers, strict=True)]
