"""Trains several runs as one pack, while each run's callbacks see that run alone."""

import math
from collections.abc import Callable
from functools import partial

from lightning.pytorch.trainer.states import TrainerFn

from lit_grok.errors import Diverged, RunError
from lit_grok.tasks.data import Scores
from lit_grok.threads import denormals_flushed
from lit_grok.training.engines.pack import MOST_EPOCHS, PackStep
from sweeps.execution.training import Training

# Does some of one run's work, and tells whether the run goes on.
Advance = Callable[[Training, Callable[[], None]], bool]


def train_pack(runs: list[Training], device: str, advance: Advance) -> None:
    """A run that ends, diverges or fails leaves the pack, and the rest are stacked again.

    One that a callback changes or hooks takes its further steps alone, in turn with the pack's.
    """
    runs = [run for run in runs if advance(run, partial(_guarded, run, partial(_start, run)))]
    step: PackStep | None = None
    while runs:
        stacked = [run for run in runs if _can_stack(run)]
        modules = [run.module for run in stacked]
        scores: dict[Training, Scores] = {}
        if stacked:
            if step is None or step.modules != modules:
                step = None  # its memory is free before the next takes any
                step = PackStep(modules, device)
            with denormals_flushed():
                if not any(module.evaluation_due for module in modules):
                    step.advance(
                        min(MOST_EPOCHS, *(r.trainer.steps_to_evaluation for r in stacked))
                    )
                scores = dict(zip(stacked, step.evaluate(), strict=True))
        visits = {run: partial(_visit, run, scores.get(run)) for run in runs}
        runs = [run for run in runs if advance(run, partial(_guarded, run, visits[run]))]


def _can_stack(run: Training) -> bool:
    (optimizer,) = run.trainer.optimizers
    is_hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return run.module.is_plain() and not (run.manifest.changed_by or is_hooked)


def _start(run: Training) -> None:
    """What Lightning does before a fit's first epoch."""
    trainer, module = run.trainer, run.module
    trainer.state.fn, trainer.training = TrainerFn.FITTING, True
    trainer.datamodule = module.data  # type: ignore[attr-defined]
    for callback in trainer.callbacks:
        vars(callback).update(log=module.log, log_dict=module.log_dict)
    trainer.seed()
    trainer.fire("setup", stage=TrainerFn.FITTING)
    trainer.strategy.setup_optimizers(trainer)
    trainer.fire("on_fit_start")
    if not trainer.should_stop:
        trainer.fire("on_train_start")
        if module.evaluation_due:
            trainer.evaluate()


def _visit(run: Training, scores: Scores | None) -> None:
    """What it does from the end of one batch to the next."""
    trainer = run.trainer
    if not trainer.can_run_ahead():
        raise RunError("a callback has hooked each step in mid-run; train this run without a pack")
    if scores is None:
        trainer.run_ahead(min(MOST_EPOCHS, trainer.steps_to_evaluation), math.inf)
    trainer.seed(-1)
    if run.module.evaluation_due:
        trainer.evaluate(scores)
    trainer.fire("on_train_epoch_end")  # only our own callbacks have this hook in a pack


def _guarded(run: Training, work: Callable[[], None]) -> None:
    """Then ends the run if it has stopped or diverged."""
    try:
        work()
        if run.trainer.should_stop:
            run.trainer.fire("on_train_end")
            run.trainer.fire("on_fit_end")
            run.trainer.fire("teardown", stage=TrainerFn.FITTING)
            run.close()
    except Exception as error:
        run.trainer.fire("on_exception", error)
        if not isinstance(error, Diverged):
            raise
        run.record_divergence()
        run.close()
