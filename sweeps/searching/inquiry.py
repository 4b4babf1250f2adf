"""A space's question at every point of its grid: which runs to train next, and the answers."""

from collections.abc import Callable
from functools import partial

from lit_grok.config import RunConfig
from lit_grok.errors import InputError
from lit_grok.experiment import Experiment, Resolver
from lit_grok.runs.answers import Answer, read_answers
from sweeps.planning.axes import MAX_RUNS
from sweeps.planning.job import Job, Update
from sweeps.planning.plan import Plan
from sweeps.planning.questions import Question, Threshold, Values
from sweeps.planning.space import Space
from sweeps.searching.bisection import Bisection
from sweeps.searching.point import At, GridPoint


class Inquiry:
    """A question in progress at every point of a grid.

    Creating one puts the stored runs and the next ones in the plan, and writes nothing.
    """

    def __init__(self, space: Space, question: Question, plan: Plan) -> None:
        self.plan = plan
        self._ended: dict[str, Update] = {}
        self._waiting: dict[str, list[tuple[GridPoint, At]]] = {}  # by the run's name
        read_answers(plan.out)  # a damaged file is told of before the training, not after it
        if space.size * question.most_runs > MAX_RUNS:
            raise InputError(
                f"space `{space.name}` may take {space.size * question.most_runs:,} runs; "
                f"the limit is {MAX_RUNS:,}"
            )
        stored: dict[tuple[str, int], list[RunConfig]] = {}
        for manifest in plan.manifests.values():
            alike = stored.setdefault((manifest.table_hash, manifest.config.seed), [])
            alike.append(manifest.config)

        plan.varied.update(space.varied)
        self.points: dict[str, GridPoint] = {}
        resolver = Resolver(plan.out)
        for arm, config in space.configs():
            with space.locating_errors(arm):
                point = _point(question, plan, arm, partial(_varied, space, resolver, arm, config))
            first = self.points.setdefault(point.id, point)
            if first.base.config.budget != config.budget:
                raise InputError(
                    f"space `{space.name}` asks one question at two values of `epochs`, which "
                    "would share their runs; ask for one, and then for the other"
                )
            if first is point:
                point.recall(stored.get((point.base.group.digest, config.seed), []))
                for at in point.under_way():
                    self._waiting.setdefault(point.jobs[at].name, []).append((point, at))
        self._stirred = dict(self.points)  # those that may need a run
        self._needed()
        plan.rehearse()

    def more(self) -> list[Job]:
        """Runs for a free core: those that are needed now, or else one that may be."""
        if jobs := self._needed():
            return jobs
        busy = {point.id: point for asked in self._waiting.values() for point, _ in asked}
        for point in sorted(busy.values(), key=lambda point: len([*point.under_way()])):
            while at := point.spare():
                if jobs := self._start(point, at):
                    return jobs
        return []

    def hear(self, update: Update) -> None:
        """Pass the end of a run to the points that wait for it."""
        self._ended[update.run] = update
        for point, at in self._waiting.pop(update.run, []):
            point.hear(at, update)
            self._stirred[point.id] = point

    def to_come(self) -> int:
        return sum(point.to_come() for point in self.points.values())

    def largest(self) -> list[Job]:
        return [point.largest() for point in self.points.values() if point.to_come()]

    def answers(self) -> list[Answer]:
        return [point.answer() for point in self.points.values()]

    def _needed(self) -> list[Job]:
        jobs = []
        for point in self._stirred.values():
            while new := [at for at in point.needed() if at not in point.jobs]:
                jobs += [job for at in new for job in self._start(point, at)]
        self._stirred = {}
        return jobs

    def _start(self, point: GridPoint, at: At) -> list[Job]:
        """The job to train, unless it is done or under way: two values may mean one run."""
        job = point.start(at)
        if at in point.trials:
            return []
        if job.name in self._ended:
            point.hear(at, self._ended[job.name])
            return []
        asked = self._waiting.setdefault(job.name, [])
        asked.append((point, at))
        return [job] if len(asked) == 1 else []


def _point(
    question: Question, plan: Plan, arm: str, resolve: Callable[[Values], Experiment]
) -> GridPoint:
    if isinstance(question, Threshold):
        return Bisection(question, plan, arm, resolve)
    from sweeps.searching.optimisation import Optimisation  # imports Optuna

    return Optimisation(question, plan, arm, resolve)


def _varied(
    space: Space, resolver: Resolver, arm: str, config: RunConfig, values: Values
) -> Experiment:
    """A point's experiment at some values. A default may follow them, so none is passed on."""
    named = config.model_dump(exclude_unset=True)
    return resolver(RunConfig.parse(named | dict(values)), space.folders(arm))
