"""Where a run's files are, and the reading of those that need no torch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock
from jaxtyping import Float

from lit_grok.errors import InputError
from lit_grok.events import OPTIONAL_COLUMNS, Evaluation
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.columns import read_columns, read_header
from lit_grok.runs.manifest import Manifest


@dataclass(frozen=True, order=True)
class RunFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def energy_path(self) -> Path:
        return self.path / "energy.csv"

    @property
    def error_path(self) -> Path:
        return self.path / "error.txt"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def snapshots_dir(self) -> Path:
        return self.path / "snapshots"

    @property
    def analysis_dir(self) -> Path:
        return self.path / "analysis"

    def snapshot_path(self, epoch: int) -> Path:
        return self.snapshots_dir / f"epoch_{epoch:07d}.ckpt"

    def snapshot_paths(self) -> dict[int, Path]:
        """The files in snapshots/, by rising epoch. last.ckpt is not among them."""
        named = (re.fullmatch(r"epoch_(\d+)\.ckpt", p.name) for p in self.snapshots_dir.glob("*"))
        found = {int(match[1]): self.snapshots_dir / match[0] for match in named if match}
        return dict(sorted(found.items()))

    def lock(self) -> BaseFileLock:
        """Held for a moment by a process that takes the run. See `Locks`."""
        return FileLock(self.path / ".lock", thread_local=False)

    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_path)

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomic(self.manifest_path, manifest.model_dump_json(indent=2) + "\n")

    def metrics(self) -> dict[str, Float[np.ndarray, "evaluation"]]:
        """The columns of metrics.csv, empty before the first row. NaN stands for an empty cell."""
        own = [name for name in OPTIONAL_COLUMNS if name in read_header(self.metrics_path)]
        names = [*Evaluation.model_fields, *own]
        return dict(zip(names, read_columns(self.metrics_path, names).T, strict=True))


def runs_in(out: Path) -> list[RunFolder]:
    """The runs of one sweep, by name."""
    return sorted(RunFolder(manifest.parent) for manifest in out.glob("*/manifest.json"))


def find_runs(paths: Iterable[Path]) -> list[RunFolder]:
    """The runs that a user means by some run folders and sweep folders, each once."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; give a run's folder or a sweep's")
        runs = [RunFolder(path)] if RunFolder(path).manifest_path.exists() else runs_in(path)
        if not runs:
            raise InputError(f"{path} holds no run: no manifest.json in it or one level down")
        found |= {run.path.resolve(): run for run in runs}
    return list(found.values())
