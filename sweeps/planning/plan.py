"""From a space and what `--out` already holds to the runs that remain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from lit_grok.allowance import free_memory, process_limit
from lit_grok.config import SHAPE, RunConfig
from lit_grok.errors import InputError
from lit_grok.experiment import Experiment, Resolver
from lit_grok.naming.kinds import MODEL
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import Manifest
from lit_grok.runs.results import read_manifests
from sweeps.planning.cost import size_of
from sweeps.planning.job import Job
from sweeps.planning.names import run_name
from sweeps.planning.size import Size
from sweeps.planning.space import Space


@dataclass(frozen=True)
class Plan:
    """Each job has the largest budget that anyone has asked of its run. Nothing is written."""

    out: Path
    manifests: dict[RunFolder, Manifest]  # of every trained run in `out`
    callbacks: Sequence[str] = ()  # by the names that manifests know them by
    by_identity: dict[str, Job] = field(default_factory=dict)
    stored: dict[str, Manifest] = field(default_factory=dict)  # of the jobs, by their names
    _done: dict[str, bool] = field(default_factory=dict, init=False)

    @classmethod
    def empty(cls, out: Path, callbacks: Sequence[str] = ()) -> Self:
        if not (existing := next(p for p in (out, *out.parents) if p.exists())).is_dir():
            raise InputError(f"--out {out}: {existing} is a file; name a folder")
        found = read_manifests(out)[0]
        return cls(out, {f: m for f, m in found.items() if not m.imported_from}, callbacks)

    def holds(self, experiment: Experiment) -> bool:
        """Whether `out` has that run, finished or not."""
        return experiment.identity in self._folders

    def job(self, arm: str, experiment: Experiment) -> Job:
        """As it would be if it were new."""
        return Job(experiment, arm, RunFolder(self.out / run_name(experiment)))

    def add(self, arm: str, experiment: Experiment) -> Job:
        identity = experiment.identity
        if not (job := self.by_identity.get(identity)):
            job = self.job(arm, experiment)
            # Found by identity, not by name: a run survives the renaming of its folder or table.
            if copies := self._folders.get(identity):
                folder = job.folder if job.folder in copies else copies[0]
                self.stored[folder.path.name] = manifest = self.manifests[folder]
                job = Job(replace(experiment, config=manifest.config), arm, folder)
        asked = experiment.config
        if job.name in self.stored and "settle" not in asked.model_fields_set:
            asked = asked.model_copy(update={"settle": job.config.settle})  # it keeps its own
        job = replace(job, experiment=job.experiment.with_larger_budget(asked))
        self.by_identity[identity] = job
        self._done.pop(job.name, None)
        self.__dict__.pop("varying", None)
        return job

    @cached_property
    def _folders(self) -> dict[str, list[RunFolder]]:
        folders: dict[str, list[RunFolder]] = {}
        for folder, manifest in self.manifests.items():
            folders.setdefault(manifest.config_hash, []).append(folder)
        return folders

    @property
    def jobs(self) -> list[Job]:
        return [*self.by_identity.values()]

    def is_done(self, job: Job) -> bool:
        if job.name not in self._done:
            manifest = self.stored.get(job.name)
            try:
                asked = manifest and manifest.asked_for(job.config, self.callbacks)
            except InputError as error:
                raise InputError(f"{job.folder.path}: {error}") from None
            self._done[job.name] = asked is not None and asked.finished
        return self._done[job.name]

    def epoch_reached(self, job: Job) -> int:
        manifest = self.stored.get(job.name)
        return manifest.last.epoch if manifest and manifest.last else 0

    @property
    def remaining(self) -> list[Job]:
        return [job for job in self.jobs if not self.is_done(job)]

    @cached_property
    def varying(self) -> list[str]:
        """The keys that differ between runs, apart from the group and the seed."""
        keys = [key for key in RunConfig.model_fields if key not in ("group", "seed")]
        return [key for key in keys if len({getattr(job.config, key) for job in self.jobs}) > 1]

    def setting(self, job: Job) -> str:
        return " ".join(f"{key}={getattr(job.config, key)}" for key in self.varying)

    def rehearse(self) -> None:
        """Once for each shape and set of classes. The default classes need none, nor torch."""
        keys, defaults = RunConfig.kinds(), RunConfig.defaults()
        sizes: dict[tuple[object, ...], Size | None] = {}
        for job in self.remaining:
            named = {key: getattr(job.config, key) for key in keys}
            if all(text in (defaults[key], *MODEL.names) for key, text in named.items()):
                continue
            shape = (getattr(job.config, key) for key in RunConfig.marked(SHAPE))
            if (case := (job.group.order, *named.values(), *shape)) not in sizes:
                if 16 * size_of(job).weights > min(free_memory(), process_limit()):
                    continue  # it is about to be refused, with its figures
                from sweeps.planning.rehearsal import rehearse

                sizes[case] = rehearse(job.experiment)
            self.by_identity[job.experiment.identity] = replace(job, measured=sizes[case])


def make_plan(space: Space, out: Path, callbacks: Sequence[str] = ()) -> Plan:
    """Checks every run of the space's grid."""
    return plan_experiments(_experiments(space), out, callbacks)


def plan_experiments(
    experiments: Iterable[tuple[str, Experiment]], out: Path, callbacks: Sequence[str] = ()
) -> Plan:
    """Each comes with its arm."""
    plan = Plan.empty(out, callbacks)
    for arm, experiment in experiments:
        plan.add(arm, experiment)
    plan.rehearse()
    return plan


def _experiments(space: Space) -> Iterator[tuple[str, Experiment]]:
    resolve = Resolver()
    for arm, config in space.configs():
        with space.locating_errors(arm):
            experiment = resolve(config, space.folders(arm))
        yield arm, experiment
