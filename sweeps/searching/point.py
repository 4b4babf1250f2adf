"""One point of a grid, at which a question is asked. The run folders are its only memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from lit_grok.config import RunConfig
from lit_grok.errors import InputError
from lit_grok.events import least_budget
from lit_grok.experiment import Experiment
from lit_grok.runs.answers import Answer, Trial
from sweeps.planning.cost import pack_bytes
from sweeps.planning.job import Job, Update
from sweeps.planning.plan import Plan
from sweeps.planning.questions import Question, Values

At = tuple[Any, ...]  # a value for each searched key


class GridPoint(ABC):
    """A question at one point of a grid. `resolve` makes its experiment with some keys replaced.

    Every run that has been asked for is in `jobs`. Once it has ended it is in `trials` too, as
    None if it failed.
    """

    def __init__(
        self, question: Question, plan: Plan, arm: str, resolve: Callable[[Values], Experiment]
    ) -> None:
        self.question, self.plan, self.arm, self.resolve = question, plan, arm, resolve
        self.keys = [*question.samples]
        self.base = resolve({})
        self.jobs: dict[At, Job] = {}
        self.trials: dict[At, Trial | None] = {}
        # Which keys have an effect, and some of their defaults, depend on the classes.
        choices = {k: values for k, values in question.samples.items() if k in RunConfig.kinds()}
        self._classes = [dict(zip(choices, c, strict=True)) for c in product(*choices.values())]
        self.meanings = {
            key: {self._meaning(key, value): value for value in values}
            for key, values in question.samples.items()
        }
        configs = [experiment.config for experiment in self._with_each_class({})]
        self._varying = self.keys + [
            key
            for key in RunConfig.defaults()
            if key not in self.keys and len({getattr(config, key) for config in configs}) > 1
        ]
        blank = self.base.config.model_copy(
            update={key: RunConfig.defaults()[key] for key in self._varying}
        )
        # Equal for two points that would share their runs.
        self.id = " ".join([replace(self.base, config=blank).identity[:16], *sorted(self._varying)])

    @abstractmethod
    def needed(self) -> Iterable[At]:
        """The places that must be trained next. Some of them may be under way."""

    @abstractmethod
    def spare(self) -> At | None:
        """One more run, for a core that would be idle."""

    @abstractmethod
    def to_come(self) -> int:
        """The most runs that the point may need beyond `jobs`."""

    @abstractmethod
    def place_of(self, config: RunConfig) -> At | None:
        """The one place in the question's range that could mean this stored run."""

    @abstractmethod
    def answer(self) -> Answer: ...

    def experiment(self, at: At) -> Experiment:
        return self.resolve(dict(zip(self.keys, at, strict=True)))

    def largest(self) -> Job:
        """The run that needs the most room, of those that the point may ask for."""
        chosen: dict[str, Any] = {}
        for key, values in self.question.samples.items():
            needs = {}
            for value in values:
                with suppress(InputError):  # it does not go with those chosen so far
                    needs[value] = pack_bytes(
                        self.plan.job(self.arm, self.resolve(chosen | {key: value}))
                    )
            chosen |= {key: max(needs, key=needs.__getitem__)} if needs else {}
        return self.plan.job(self.arm, self.resolve(chosen))

    def recall(self, stored: Sequence[RunConfig]) -> None:
        """Take in those of these runs that are the point's own, finished or not."""
        recalled = set()
        for at in dict.fromkeys(filter(None, map(self.place_of, stored))):
            try:
                experiment = self.experiment(at)
            except InputError:  # another point's run, whose values do not suit this one
                continue
            if self.plan.holds(experiment) and experiment.identity not in recalled:
                recalled.add(experiment.identity)
                self.start(at)

    def start(self, at: At) -> Job:
        job = self.jobs[at] = self.plan.add(self.arm, self.experiment(at))
        if self.plan.is_done(job):
            self.hear(at, Update.of(job, self.plan.stored[job.name]))
        return job

    def hear(self, at: At, update: Update) -> None:
        """Record how a run ended. One that went on for longer is judged at the point's budget."""
        if update.state == "failed":
            self.trials[at] = None
            return
        job, config = self.jobs[at], self.base.config
        grok, peak = update.grok_epoch, update.peak_test_acc or 0.0
        if update.epoch > config.budget:
            metrics = job.folder.metrics()
            peak = metrics["test_acc"][metrics["epoch"] <= config.budget].max(initial=0.0)
            confirming = least_budget(job.config.eval_every) - job.config.eval_every
            grok = grok if grok is not None and grok + confirming <= config.budget else None
        self.trials[at] = Trial(
            run=job.name,
            values={key: getattr(job.config, key) for key in self._varying if self.uses(at, key)},
            grok_epoch=grok,
            peak_test_acc=peak,
            diverged=update.state == "diverged" and update.epoch < config.budget,
        )

    def uses(self, at: At, key: str) -> bool:
        """Whether the classes at this place have a use for a key, as SGD has none for `beta2`."""
        values = dict(zip(self.keys, at, strict=True))
        for value in self.question.samples.get(key, ()) if len(self._classes) > 1 else ():
            with suppress(InputError):
                if key in self.resolve(values | {key: value}).idle:
                    return False
        return True

    def under_way(self) -> Iterator[At]:
        return (at for at in self.jobs if at not in self.trials)

    def _meaning(self, key: str, value: Any) -> Any:
        """What a stored config makes of a typed value. One that no class would use is refused."""
        experiments = self._with_each_class({key: value})
        if not all(experiment.has_test_pairs for experiment in experiments):
            raise InputError(
                f"at `{key}` {value} a run has no test pair, and so can neither grok nor fail to; "
                "keep `train_frac` below 1"
            )
        if used := next((e for e in experiments if key not in e.idle), None):
            return getattr(used.config, key)
        raise InputError(f"{experiments[0].idle[key]} takes no `{key}`, so it cannot be searched")

    def _with_each_class(self, values: Values) -> list[Experiment]:
        """The experiments at these values, under each choice of classes that allows them."""
        experiments = []
        for classes in self._classes:
            with suppress(InputError):
                experiments.append(self.resolve(classes | dict(values)))
        return experiments or [self.resolve(values)]

    def _answer(self, **found: Any) -> Answer:
        config = self.base.config
        return Answer(
            id=f"{self.id} {found['kind']} {config.budget} {self.question}",
            asked=str(self.question),
            arm=self.arm,
            point=config.model_dump(exclude={*self._varying}),
            table_hash=self.base.group.digest,
            chance=None if "task" in self.keys else self.base.task.chance,
            keys=self.keys,
            **found,
        )
