"""A threshold, by bisection. Its answer does not depend on how many cores there are."""

import math
from collections import deque
from collections.abc import Callable

from lit_grok.config import RunConfig
from lit_grok.experiment import Experiment
from lit_grok.runs.answers import Answer
from sweeps.planning.plan import Plan
from sweeps.planning.questions import Threshold, Values
from sweeps.searching.point import At, GridPoint


class Bisection(GridPoint):
    """A threshold at one point. Both ends are trained first, and tell on which side runs grok."""

    def __init__(
        self, question: Threshold, plan: Plan, arm: str, resolve: Callable[[Values], Experiment]
    ) -> None:
        super().__init__(question, plan, arm, resolve)
        self.steps = question.steps

    def needed(self) -> list[At]:
        return [self._at(step) for step in self._bracket()[2]]

    def spare(self) -> At | None:
        """The nearest run that the bisection may yet come to."""
        low, high, waiting = self._bracket()
        if not waiting or any(self._at(step) in self.trials for step in waiting):
            return None
        brackets = deque([(low, high)])
        while brackets:
            low, high = brackets.popleft()
            if high - low > 1:
                if self._at(middle := (low + high) // 2) not in self.jobs:
                    return self._at(middle)
                brackets += [(low, middle), (middle, high)]
        return None

    def to_come(self) -> int:
        low, high, waiting = self._bracket()
        is_halving = waiting == [(low + high) // 2] and high - low > 1
        return math.ceil(math.log2(high - low)) - is_halving if waiting else 0

    def place_of(self, config: RunConfig) -> At | None:
        value = getattr(config, self.keys[0])
        return (value,) if value in self.steps else None

    def answer(self) -> Answer:
        low, high, waiting = self._bracket()
        # Where both ends grok it is the lower that is told, and where neither does the higher.
        groks = [self.steps[step] for step in (low, high) if self._groks(step)]
        fails = [self.steps[step] for step in (low, high) if self._groks(step) is False]
        return self._answer(
            kind="threshold",
            finished=not waiting,
            trials=[trial for at in sorted(self.trials) if (trial := self.trials[at])],
            groks_at=min(groks, default=None),
            fails_at=max(fails, default=None),
        )

    def _bracket(self) -> tuple[int, int, list[int]]:
        """The steps between which the threshold lies, and those whose runs it waits for."""
        low, high = 0, len(self.steps) - 1
        if waiting := [end for end in (low, high) if self._groks(end) is None]:
            return low, high, waiting
        while self._groks(low) != self._groks(high) and high - low > 1:
            middle = (low + high) // 2
            if self._groks(middle) is None:
                return low, high, [middle]
            low, high = (middle, high) if self._groks(middle) == self._groks(low) else (low, middle)
        return low, high, []

    def _groks(self, step: int) -> bool | None:
        trial = self.trials.get(self._at(step))
        return None if trial is None else trial.grok_epoch is not None

    def _at(self, step: int) -> At:
        return (self.steps[step],)
