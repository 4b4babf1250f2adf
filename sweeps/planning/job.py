"""What the command hands to whoever trains, and what it hears back. Neither needs torch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lit_grok.config import RunConfig
from lit_grok.events import Evaluation, History
from lit_grok.experiment import Experiment
from lit_grok.groups import Group
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import Manifest
from lit_grok.training.engines.choice import EngineName, engine_for
from sweeps.planning.size import Size

if TYPE_CHECKING:
    from callbacks.loading import Given


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a space. `measured` is the size of a user's model."""

    experiment: Experiment
    arm: str
    folder: RunFolder
    measured: Size | None = None

    @property
    def config(self) -> RunConfig:
        return self.experiment.config

    @property
    def group(self) -> Group:
        return self.experiment.group

    @cached_property
    def name(self) -> str:
        return self.folder.path.name


@dataclass(frozen=True)
class Settings:
    """What holds for every run of one command."""

    working_folder: Path
    callbacks: tuple["Given", ...] = ()
    device: str = "cpu"
    packed: bool = False  # where a run's config allows it
    wait_for_locks: bool = False  # else a run that another command holds is reported as busy
    card: int = 0  # torch's index, in the process that trains
    may_use_cpu: bool = True  # where the card fails its check
    pack: int | None = None  # the most runs that a pack is asked to hold at once
    host_bytes: float = math.inf  # that each pack may take
    card_bytes: float = math.inf
    most_frac: float = 0.0  # of a question about `train_frac`, whose runs then share packs
    loggers: tuple[Any, ...] = ()  # as text, or a script's own
    instances: Mapping[str, Any] = field(default_factory=dict)  # a script's modifiers, by spec key

    def engine(self, job: Job) -> EngineName:
        return engine_for(job.config, self.device, self.packed)


@dataclass(frozen=True)
class Update:
    """News of one run.

    `state` is a manifest's status, `training`, `busy` (another command has it),
    `waiting` (for a worker), or `lost` (its workers keep dying). `ends_sweep` marks a failure
    that every other run would meet, and `note` is for the user.
    """

    run: str
    state: str
    epoch: int = 0
    last: Evaluation | None = None
    peak_test_acc: float | None = None
    grok_epoch: int | None = None
    epochs_per_second: float | None = None
    error: str | None = None
    ends_sweep: bool = False
    note: str | None = None

    @classmethod
    def of(cls, job: Job, history: History, rate: float | None = None) -> Self:
        """The news of a run in training, or from a manifest, which has a state of its own."""
        last, grok = history.last, history.epoch_of("grok")
        state = history.status if isinstance(history, Manifest) else "training"
        return cls(
            job.name, state, last.epoch if last else 0, last, history.peak_test_acc, grok, rate
        )

    @property
    def test_acc(self) -> float | None:
        return self.last.test_acc if self.last else None


Listener = Callable[[list[Update]], None]
