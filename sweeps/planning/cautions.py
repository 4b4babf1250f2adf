"""What is worth knowing of a plan before its runs are trained."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from lit_grok.events import least_budget
from lit_grok.tasks.task import Task
from sweeps.planning.job import Job
from sweeps.planning.plan import Plan


def cautions(plan: Plan) -> list[str]:
    """Each caution once, with the number of runs that it is about."""
    counts = Counter(text for job in plan.jobs for text in _about(job, plan))
    total = len(plan.jobs)
    return [f"{n} of {total} runs: {text}" if total > 1 else text for text, n in counts.items()]


def _about(job: Job, plan: Plan) -> Iterator[str]:
    config, stored = job.config, plan.stored.get(job.name)
    if stored and stored.config.snapshots != config.snapshots:
        yield "only events were kept so far; for dense snapshots of those epochs, use another --out"
    if plan.is_done(job):
        return
    for key, owner in job.experiment.idle.items():
        yield f"{owner} takes no `{key}`, so it has no effect"
    for step in (step for step in config.interventions() if step >= config.budget):
        yield f"a modifier is to act at step {step:,}, which {config.budget:,} epochs do not reach"
    if config.budget < (least := least_budget(config.eval_every)):
        yield (
            f"{config.budget:,} epochs can never be called grokked; at `eval_every` "
            f"{config.eval_every:,}, confirming it takes at least {least:,}"
        )
    # Each pair that leaks has its own mirror among the training pairs.
    if config.train_frac >= 0.45 and _all_leak(
        job.experiment.task, config.train_frac, config.seed_of_split
    ):
        yield (
            f"{config.group} can never be called grokked at `train_frac` {config.train_frac}: "
            "every test pair leaks, as its mirror (b, a) is trained on with the same label"
        )


@cache
def _all_leak(task: Task, train_frac: float, seed: int) -> bool:
    return not task.draw(train_frac, seed)[1].any()
