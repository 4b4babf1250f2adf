"""Which runs are no fair sample, because a threshold or a search chose them by other outcomes.

Bisection tries a low value only for the groups and seeds that grokked at a higher one. Whatever is
pooled or compared at that value is therefore of the easy ones alone.
"""

from collections.abc import Sequence

from analysis.report.runs import ReportedRun
from lit_grok.runs.answers import Answer


class FairSample:
    """Tells whether the runs of a setting are all that a threshold or a search was asked about."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._asked: dict[object, set[tuple[str, int]]] = {}  # by question: its tables and seeds
        self._questions: dict[str, set[object]] = {}  # by run: those of which it is a trial
        for answer in answers:
            question = answer.question
            self._asked.setdefault(question, set()).add((answer.table_hash, answer.point["seed"]))
            for trial in answer.trials:
                self._questions.setdefault(trial.run, set()).add(question)

    def is_fair(self, runs: Sequence[ReportedRun], across_groups: bool = True) -> bool:
        """Whether these runs of one setting hold every seed, and group, that might be there."""
        present = {(run.manifest.table_hash, run.manifest.config.seed) for run in runs}
        tables = {table for table, _ in present}
        questions = set().union(*(self._questions.get(run.folder.name, ()) for run in runs))
        asked = set().union(*(self._asked[question] for question in questions))
        return not any(across_groups or table in tables for table, _ in asked - present)
