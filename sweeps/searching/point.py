"""One point of a grid, at which a question is asked. The run folders are its only memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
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


class Point(ABC):
    """`resolve` makes the point's experiment with some keys replaced.

    Every run that has been asked for is in `jobs`. Once it has ended it is in `trials` too, as
    None if it failed.
    """

    def __init__(
        self, question: Question, plan: Plan, arm: str, resolve: Callable[[Values], Experiment]
    ) -> None:
        self.plan, self.arm, self.resolve = plan, arm, resolve
        self.keys = [*question.samples]
        self.base = resolve({})
        self.jobs: dict[At, Job] = {}
        self.trials: dict[At, Trial | None] = {}
        self._samples = question.samples
        for key, values in question.samples.items():
            for value in values:
                if owner := resolve({key: value}).idle.get(key):
                    raise InputError(f"{owner} takes no `{key}`, so it cannot be searched")
        blank = self.base.config.model_copy(update={k: RunConfig.defaults()[k] for k in self.keys})
        # Equal for two points that would share their runs.
        self.id = " ".join([replace(self.base, config=blank).identity[:16], *sorted(self.keys)])

    @abstractmethod
    def needed(self) -> Iterable[At]:
        """What must be trained next. Some of it may be under way."""

    @abstractmethod
    def spare(self) -> At | None:
        """One more run, for a core that would be idle."""

    @abstractmethod
    def to_come(self) -> int:
        """The most runs that it may need beyond `jobs`."""

    @abstractmethod
    def place_of(self, config: RunConfig) -> At | None:
        """Where a stored run would lie in the question's range, if at all."""

    @abstractmethod
    def answer(self) -> Answer: ...

    def experiment(self, at: At) -> Experiment:
        return self.resolve(dict(zip(self.keys, at, strict=True)))

    def largest(self) -> Job:
        """The run that needs the most room, of those that it may ask for."""
        chosen: dict[str, Any] = {}
        for key, values in self._samples.items():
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
        for at in dict.fromkeys(filter(None, map(self.place_of, stored))):
            try:
                experiment = self.experiment(at)
            except InputError:  # another point's run, whose values do not suit this one
                continue
            if self.plan.holds(experiment):
                self.start(at)

    def start(self, at: At) -> Job:
        job = self.jobs[at] = self.plan.add(self.arm, self.experiment(at))
        if self.plan.is_done(job):
            self.hear(at, Update.of(job, self.plan.stored[job.name]))
        return job

    def hear(self, at: At, update: Update) -> None:
        """A run that another command trained for longer is judged at this point's budget."""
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
        values = {key: getattr(job.config, key) for key in self.keys}
        self.trials[at] = Trial(run=job.name, values=values, grok_epoch=grok, peak_test_acc=peak)

    def under_way(self) -> Iterator[At]:
        return (at for at in self.jobs if at not in self.trials)

    def _answer(self, **found: Any) -> Answer:
        point = self.base.config.model_dump(exclude={*self.keys})
        name = f"{self.id} {found['kind']} {self.base.config.budget}"
        return Answer(id=name, arm=self.arm, point=point, keys=self.keys, **found)
