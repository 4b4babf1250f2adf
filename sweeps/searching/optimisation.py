"""A search for the best setting. Every stored run of the point within its range is a trial."""

from collections.abc import Callable
from contextlib import suppress

from lit_grok.config import RunConfig
from lit_grok.errors import InputError
from lit_grok.experiment import Experiment
from lit_grok.runs.answers import Answer, Trial
from sweeps.planning.job import Job, Update
from sweeps.planning.plan import Plan
from sweeps.planning.questions import Range, Search, Values
from sweeps.searching.point import At, GridPoint
from sweeps.searching.suggestions import FIRST_TRIALS, Suggester

# Optuna comes back to settings that it has tried. After this many in a row, draws are blind ...
GUIDED_DRAWS = 20
BLIND_DRAWS = 20  # ... and after this many for each trial so far, no setting is left.


class Optimisation(GridPoint):
    """A search at one point.

    Only its first trials are drawn blind, so further ones wait for their results, and from then
    on no more are under way than have ended.
    """

    def __init__(
        self, question: Search, plan: Plan, arm: str, resolve: Callable[[Values], Experiment]
    ) -> None:
        super().__init__(question, plan, arm, resolve)
        self.search, self.is_exhausted = question, False
        self._suggester = Suggester(question.over)
        self._identities: set[str] = set()  # of its jobs: two places may mean one run

    def needed(self) -> list[At]:
        return [*self.under_way()] or [*filter(None, [self.spare()])]

    def spare(self) -> At | None:
        ended = len(self.trials)
        allowed = FIRST_TRIALS if ended < FIRST_TRIALS else 2 * ended
        if not self.to_come() or len(self.jobs) >= allowed:
            return None
        for draw in range(GUIDED_DRAWS + BLIND_DRAWS * (len(self.jobs) + 10)):
            drawn = self._suggester.draw(is_blind=draw >= GUIDED_DRAWS)
            at = tuple(
                domain.rounded(drawn[key]) if isinstance(domain, Range) else drawn[key]
                for key, domain in self.search.over.items()
            )
            with suppress(InputError):  # values that do not go together
                if at not in self.jobs and self.experiment(at).identity not in self._identities:
                    return at
        self.is_exhausted = True
        return None

    def to_come(self) -> int:
        return 0 if self.is_exhausted else max(0, self.search.trials - len(self.jobs))

    def place_of(self, config: RunConfig) -> At:
        """A value outside its domain may have had no effect, so one from within stands for it."""
        at = []
        for key, domain in self.search.over.items():
            value = getattr(config, key)
            if isinstance(domain, Range):
                at.append(value if value in domain else domain.low)
            else:
                at.append(self.meanings[key].get(value, domain[0]))
        return tuple(at)

    def start(self, at: At) -> Job:
        values = zip(self.keys, at, strict=True)
        self._suggester.begin(at, {key: value for key, value in values if self.uses(at, key)})
        self._identities.add(self.experiment(at).identity)
        return super().start(at)

    def hear(self, at: At, update: Update) -> None:
        super().hear(at, update)
        trial = self.trials[at]
        self._suggester.end(at, self._losses(trial)[0] if trial else None)

    def answer(self) -> Answer:
        trials = sorted(filter(None, self.trials.values()), key=lambda t: (self._losses(t), t.run))
        finished = len(trials) == len(self.jobs) and not self.to_come()
        objective = self.search.objective
        return self._answer(kind="search", finished=finished, trials=trials, objective=objective)

    def _losses(self, trial: Trial) -> tuple[float, float]:
        """A trial's loss by the objective, and another to break a tie.

        A run that does not grok ranks by its peak, and after all others if it diverged.
        """
        missed = 1 - trial.peak_test_acc + trial.diverged
        late = trial.grok_epoch
        late_or_never = 1 + missed if late is None else late / (self.base.config.budget + 1)
        pair = late_or_never, missed
        return pair if self.search.objective == "grok_epoch" else (pair[1], pair[0])
