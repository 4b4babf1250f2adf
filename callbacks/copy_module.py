"""The module that watchers are given: a copy of a run, at one snapshot after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lit_grok.experiment import Experiment
from lit_grok.runs.snapshot import Snapshot
from lit_grok.tasks.data import Scores
from lit_grok.tasks.split import Split
from lit_grok.training.module import GrokModule


class CopyModule(GrokModule):
    """Stands for a run at the snapshot that it was last shown. It never takes a step."""

    def __init__(self, experiment: Experiment, split: Split | None = None) -> None:
        super().__init__(replace(experiment, initial={}), split=split)
        self.modifiers = []
        self._own_hooks = {key for table in self._hook_tables() for key in table}

    def show(self, snapshot: Snapshot) -> None:
        with self.unhooked():
            snapshot.load_into(self.model, self.attributes)
        self.epoch = snapshot.epoch

    def record_evaluation(self, scores: Scores | None = None) -> None:
        """Publish the evaluation that it was given."""
        if self.evaluation:
            self.log_dict(self.evaluation.model_dump(), logger=False)

    def set_optimizer_mode(self, mode: str) -> None:
        """Do nothing, since a snapshot is already at the point where the run was evaluated."""

    def added_hooks(self) -> set[int]:
        """The keys of the forward hooks that watchers have put on it."""
        return {key for table in self._hook_tables() for key in table} - self._own_hooks

    @contextmanager
    def unhooked(self) -> Iterator[None]:
        """Take the watchers' forward hooks out for a while."""
        kept = [(table, dict(table)) for table in self._hook_tables()]
        for table, hooks in kept:
            for key in hooks.keys() - self._own_hooks:
                del table[key]
        try:
            yield
        finally:
            for table, hooks in kept:
                table.clear()
                table.update(hooks)

    def _hook_tables(self) -> Iterator[dict[int, Any]]:
        for part in self.modules():  # torch has no public way to ask for them
            yield from (part._forward_pre_hooks, part._forward_hooks)
