"""The one definition of fit, onset, grok and a sharp change, and of when a run is over."""

import math
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

from lit_grok.config import RunConfig

SOLVED = 0.99
SOLVED_LEAK_FREE = 0.9
GROK_STREAK = 5  # evaluations in a row that confirm grokking ...
GROK_SPAN = 40  # ... or the epochs that a shorter streak must span
COMPARISON_POINTS = (1.25, 2, 4)  # times the grok epoch: where runs are compared
ONSET_RISE = 0.1
SHARP_FACTOR = 2.0
MAX_SHARP_CHANGES = 200  # that are listed; a long run can oscillate without end

OPTIONAL_COLUMNS = ("held_out_acc", "noisy_acc")  # of metrics.csv, in runs that have such pairs

EventName = Literal["fit", "onset", "grok", "sharp_change", "diverged"]


class Evaluation(BaseModel):
    """One row of metrics.csv. A measure of no pairs is None.

    A run that has held-out pairs, or wrong labels, also has those of `OPTIONAL_COLUMNS`.
    """

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, float]

    epoch: int
    train_loss: float
    train_acc: float
    test_loss: float | None
    test_acc: float | None
    leak_free_acc: float | None
    weight_norm: float

    @classmethod
    def columns(cls, accuracies: Iterable[str]) -> list[str]:
        """The keys of `row`, in a run that has these accuracies."""
        return [key for key in dict.fromkeys([*cls.model_fields, *accuracies]) if key != "epoch"]

    def row(self) -> dict[str, float | None]:
        """Its cells in metrics.csv, after the epoch."""
        cells = vars(self) | self.__pydantic_extra__
        del cells["epoch"]
        return cells

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.train_loss + (self.test_loss or 0.0) + self.weight_norm)

    @property
    def generalises(self) -> bool:
        return (self.test_acc or 0.0) >= SOLVED and (self.leak_free_acc or 0.0) >= SOLVED_LEAK_FREE


class Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: EventName
    epoch: int


def _confirms(streak: list[int]) -> bool:
    return len(streak) == GROK_STREAK or (bool(streak) and streak[-1] - streak[0] >= GROK_SPAN)


def least_budget(eval_every: int) -> int:
    """The fewest epochs in which grokking can be confirmed, at this spacing of evaluations."""
    streak = [eval_every]
    while not _confirms(streak):
        streak.append(streak[-1] + eval_every)
    return streak[-1]


class History(BaseModel):
    """What the evaluations so far amount to."""

    events: list[Event] = []
    last: Evaluation | None = None
    peak_test_acc: float | None = None

    def epoch_of(self, name: EventName) -> int | None:
        """The epoch of the first such event, if there was one."""
        return self._firsts().get(name)

    def is_over(self, config: RunConfig) -> bool:
        """Whether a run with this budget stops here."""
        firsts, last = self._firsts(), self.last
        if "diverged" in firsts or last is None:
            return "diverged" in firsts
        settle = config.settle_epoch(firsts.get("grok"))
        settled = settle is not None and last.epoch >= settle and (last.test_acc or 0.0) >= SOLVED
        return settled or last.epoch >= config.budget

    def _firsts(self) -> dict[EventName, int]:
        return {event.name: event.epoch for event in reversed(self.events)}


class EventDetector(History):
    """Finds the events in a run's evaluations, given in order."""

    lowest_since_fit: float | None = None
    streak: list[int] = []

    def observe(self, now: Evaluation) -> list[Event]:
        """The events that `now` reveals. Grok is dated to the start of its streak."""
        firsts, found = self._firsts(), list[Event]()
        if is_fit := now.train_acc >= SOLVED and "fit" not in firsts:
            found.append(Event(name="fit", epoch=now.epoch))
        if "onset" not in firsts and self._has_risen(now):
            found.append(Event(name="onset", epoch=now.epoch))
        if self._is_sharp(now):
            found.append(Event(name="sharp_change", epoch=now.epoch))
        if now.generalises:
            self.streak = [*self.streak, now.epoch][-GROK_STREAK:]
            if "grok" not in firsts and _confirms(self.streak):
                found.append(Event(name="grok", epoch=self.streak[0]))
        elif self.streak:
            self.streak = []
        self.events.extend(found)

        free, lowest = now.leak_free_acc, self.lowest_since_fit
        if free is not None and (is_fit or "fit" in firsts) and (lowest is None or free < lowest):
            self.lowest_since_fit = free
        if now.test_acc is not None and now.test_acc >= (self.peak_test_acc or 0.0):
            self.peak_test_acc = now.test_acc
        self.last = now
        return found

    def _has_risen(self, now: Evaluation) -> bool:
        if self.lowest_since_fit is None or now.leak_free_acc is None:
            return False
        # In floating point, 0.3 − 0.2 falls short of 0.1.
        return now.leak_free_acc - self.lowest_since_fit >= ONSET_RISE - 1e-12

    def _is_sharp(self, now: Evaluation) -> bool:
        before, after = self.last.test_loss if self.last else None, now.test_loss
        if before is None or after is None:
            return False
        low, high = (before, after) if before < after else (after, before)
        if high == 0 or high < SHARP_FACTOR * low:
            return False
        return sum(event.name == "sharp_change" for event in self.events) < MAX_SHARP_CHANGES
