"""How a job meets what its folder already holds."""

from collections.abc import Sequence
from contextlib import suppress

from lit_grok.errors import DamagedFile, InputError
from lit_grok.runs.manifest import Manifest
from sweeps.planning.job import Job


def claim(job: Job, callbacks: Sequence[str]) -> Manifest:
    """The run's manifest, as this command asks for it. The caller holds the lock."""
    return _stored(job).asked_for(job.config, callbacks)


def with_larger_budget(job: Job) -> Manifest:
    manifest = _stored(job)
    manifest.config = manifest.config.with_larger_budget(job.config)
    return manifest


def record_failure(job: Job, cause: str) -> None:
    """Mark a run as failed, as far as its folder allows. The summary names it in any case."""
    with suppress(OSError, DamagedFile, InputError):
        manifest = with_larger_budget(job)
        manifest.status, manifest.error = "failed", cause
        job.folder.write_manifest(manifest)


def _stored(job: Job) -> Manifest:
    if not job.folder.manifest_path.exists():
        return Manifest.new(job.experiment, job.arm)
    manifest = job.folder.manifest()
    if manifest.config_hash != job.experiment.identity or manifest.imported_from:
        raise InputError(f"{job.folder.path} holds another run; move it out of the way")
    return manifest
