"""Which runs are no fair sample, because a threshold or a search chose them by other outcomes.

Bisection tries a low value only for the groups and seeds that grokked at a higher one. Whatever is
pooled or compared at that value is therefore of the easy ones alone.
"""

from collections.abc import Sequence

from analysis.report.runs import Run
from lit_grok.runs.answers import Answer


class Selection:
    def __init__(self, answers: Sequence[Answer]) -> None:
        questions: dict[tuple[object, ...], set[tuple[str, int]]] = {}
        self._asked: dict[str, set[tuple[str, int]]] = {}  # by run: all who were asked with it
        for answer in answers:
            rest = (item for item in answer.point.items() if item[0] not in ("group", "seed"))
            asked = questions.setdefault((answer.kind, *rest), set())
            asked.add((answer.point["group"], answer.point["seed"]))
            self._asked |= {trial.run: asked for trial in answer.trials}

    def is_fair(self, runs: Sequence[Run], across_groups: bool = True) -> bool:
        """Whether these runs of one setting hold every seed, and group, that might be there."""
        present = {(run.manifest.config.group, run.manifest.config.seed) for run in runs}
        groups = {group for group, _ in present}
        asked = set().union(*(self._asked.get(run.folder.name, ()) for run in runs))
        return not any(across_groups or group in groups for group, _ in asked - present)
