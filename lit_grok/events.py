"""The one definition of fit, onset, grok and a sharp change, and of when a run is over."""

import math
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

EventName = Literal["fit", "onset", "grok", "sharp_change", "diverged"]


class Evaluation(BaseModel):
    """One row of metrics.csv. `leak_free_acc` is None where every test pair leaks."""

    model_config = ConfigDict(frozen=True)

    epoch: int
    train_loss: float
    train_acc: float
    test_loss: float
    test_acc: float
    leak_free_acc: float | None
    weight_norm: float

    def row(self) -> dict[str, float | None]:
        """Its cells in metrics.csv, after the epoch."""
        return {key: value for key, value in vars(self).items() if key != "epoch"}

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.train_loss + self.test_loss + self.weight_norm)

    @property
    def generalises(self) -> bool:
        return self.test_acc >= SOLVED and (self.leak_free_acc or 0.0) >= SOLVED_LEAK_FREE


class Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: EventName
    epoch: int


def _confirms(streak: list[int]) -> bool:
    return len(streak) == GROK_STREAK or (bool(streak) and streak[-1] - streak[0] >= GROK_SPAN)


def least_budget(eval_every: int) -> int:
    """In which grokking can be confirmed, if it has come by the first evaluation after epoch 0."""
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
        return next((event.epoch for event in self.events if event.name == name), None)

    def is_over(self, config: RunConfig) -> bool:
        """Whether a run with this budget stops here."""
        if self.epoch_of("diverged") is not None:
            return True
        if self.last is None:
            return False
        settle = config.settle_epoch(self.epoch_of("grok"))
        settled = settle is not None and self.last.epoch >= settle and self.last.test_acc >= SOLVED
        return settled or self.last.epoch >= config.budget


class EventDetector(History):
    """Finds the events in a run's evaluations, given in order."""

    lowest_since_fit: float | None = None
    streak: list[int] = []

    def observe(self, now: Evaluation) -> list[Event]:
        """The events that `now` reveals. Grok is dated to the start of its streak."""
        happened: dict[EventName, bool] = {
            "fit": now.train_acc >= SOLVED and self.epoch_of("fit") is None,
            "onset": self._is_onset(now),
            "sharp_change": self._is_sharp(now),
        }
        found = [Event(name=name, epoch=now.epoch) for name in happened if happened[name]]
        self.streak = [*self.streak, now.epoch][-GROK_STREAK:] if now.generalises else []
        if _confirms(self.streak) and self.epoch_of("grok") is None:
            found.append(Event(name="grok", epoch=self.streak[0]))
        self.events.extend(found)

        if now.leak_free_acc is not None and self.epoch_of("fit") is not None:
            lowest = 1.0 if self.lowest_since_fit is None else self.lowest_since_fit
            self.lowest_since_fit = min(lowest, now.leak_free_acc)
        self.peak_test_acc = max(self.peak_test_acc or 0.0, now.test_acc)
        self.last = now
        return found

    def _is_onset(self, now: Evaluation) -> bool:
        if self.lowest_since_fit is None or now.leak_free_acc is None:
            return False
        # In floating point, 0.3 − 0.2 falls short of 0.1.
        risen = now.leak_free_acc - self.lowest_since_fit >= ONSET_RISE - 1e-12
        return risen and self.epoch_of("onset") is None

    def _is_sharp(self, now: Evaluation) -> bool:
        if self.last is None:
            return False
        low, high = sorted([self.last.test_loss, now.test_loss])
        if high == 0 or high < SHARP_FACTOR * low:
            return False
        return sum(event.name == "sharp_change" for event in self.events) < MAX_SHARP_CHANGES
