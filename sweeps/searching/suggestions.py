"""Settings to try, from Optuna."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from sweeps.planning.questions import Domain, Range, Values

FIRST_TRIALS = 10  # that are drawn at random, since nothing is known yet


class Suggester:
    """Draws settings that promise a small loss, away from those that are being trained."""

    def __init__(self, over: Mapping[str, Domain]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = {key: _distribution(domain) for key, domain in over.items()}
        with warnings.catch_warnings(action="ignore"):  # some releases call the liar experimental
            sampler = TPESampler(seed=0, n_startup_trials=FIRST_TRIALS, constant_liar=True)
        self._guided = optuna.create_study(sampler=sampler)
        self._blind = optuna.create_study(sampler=RandomSampler(seed=0))
        self._begun: dict[Hashable, optuna.Trial] = {}

    def draw(self, is_blind: bool) -> dict[str, Any]:
        """A setting. It may yet be rounded or passed over, so it counts only once it is begun."""
        study = self._blind if is_blind else self._guided
        trial = study.ask(self._space)
        study.tell(trial, state=TrialState.FAIL)
        return trial.params

    def begin(self, name: Hashable, values: Values) -> None:
        self._guided.enqueue_trial(dict(values))
        self._begun[name] = self._guided.ask({key: self._space[key] for key in values})

    def end(self, name: Hashable, loss: float | None) -> None:
        """`loss` is None for a run that failed, which is no evidence."""
        state = TrialState.FAIL if loss is None else TrialState.COMPLETE
        self._guided.tell(self._begun.pop(name), loss, state)


def _distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if isinstance(domain.low, int):
        return IntDistribution(domain.low, int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)
