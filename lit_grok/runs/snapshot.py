"""A model at one epoch, in a file that stands alone and that opens without running code."""

import io
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from lit_grok.config import RunConfig
from lit_grok.errors import DamagedFile, InputError, RunError, Undefined
from lit_grok.experiment import Experiment
from lit_grok.groups import Group
from lit_grok.models import Network, build_model
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.manifest import FORMAT_VERSION, check_format
from lit_grok.runs.migrations import migrated
from lit_grok.tasks.formulas import Table
from lit_grok.tasks.split import Split
from lit_grok.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`split_seed` is None for an imported model whose split is unknown, and `labels` for a·b.

    In an `altered` one, a callback had changed the model's code, which no file holds.
    """

    weights: Mapping[str, Tensor]
    epoch: int
    config: RunConfig
    group: Group
    split_seed: int | None
    name: str = ""  # of the file that it was read from
    labels: Table | None = None
    altered: bool = False

    def __post_init__(self) -> None:
        network = Network(self.config, self.task, dict(self.weights), cache(self.model))
        object.__setattr__(self, "weights", network)

    @property
    def network(self) -> Network:
        """`weights`, under the name of its type."""
        return cast(Network, self.weights)

    @cached_property
    def task(self) -> Task:
        return Task(self.group, self.labels)

    @property
    def identity(self) -> str:
        return Experiment(self.config, self.task).identity

    @cached_property
    def split(self) -> Split | None:
        if self.split_seed is None:
            return None
        return Split.draw(self.task, self.config.train_frac, self.split_seed)

    def model(self) -> nn.Module:
        """In evaluation mode. A user's class must have been named in this process."""
        self.check_unaltered()
        model = build_model(self.config, self.group.order)
        model.load_state_dict(self.weights)
        return model.eval()

    def activations(self, names: Collection[str] | str | None = None) -> dict[str, Tensor]:
        """Over all pairs: "logits" is [a, b, c], and "pattern" [a, b, head, query, key]."""
        return self.network.activations(names)

    def check_unaltered(self) -> None:
        if self.altered:
            raise Undefined(
                "a callback changed the code of this run's model, so its weights do not tell what "
                "it computes; to analyse such a model, write it as a class, under the key `model`"
            )

    def header(self) -> dict[str, Any]:
        """All that is stored but the weights."""
        return {
            "format_version": FORMAT_VERSION,
            "epoch": self.epoch,
            "config": self.config.model_dump(),
            "table": torch.tensor(self.group.table),
            "labels": None if self.labels is None else torch.tensor(self.labels),
            "split_seed": self.split_seed,
            "altered": self.altered,
        }

    def save(self, path: Path, **more: Any) -> None:
        """`more` holds further entries, made of tensors and built-in types."""
        weights = {name: w.detach().contiguous().clone() for name, w in self.weights.items()}
        buffer = io.BytesIO()
        torch.save(more | self.header() | {"state_dict": weights}, buffer)
        write_atomic(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_stored(read_checkpoint(path), path)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], path: Path) -> Self:
        try:
            config = RunConfig.parse(stored["config"])
            group = Group.of(stored["table"].numpy(), config.group)
            weights, epoch = stored["state_dict"], stored["epoch"]
            labels = None if stored.get("labels") is None else stored["labels"].numpy()
            rest = path.name, Task(group, labels).labels, stored.get("altered", False)
            return cls(weights, epoch, config, group, stored["split_seed"], *rest)
        except (KeyError, TypeError, ValueError, AttributeError, InputError) as error:
            raise DamagedFile(f"{path} is not a lit-grok snapshot ({error!r})") from error


def read_checkpoint(path: Path, contents: bytes | None = None) -> dict[str, Any]:
    """Everything in a snapshot or in last.ckpt."""
    data = io.BytesIO(path.read_bytes() if contents is None else contents)
    try:
        # torch does not verify the archive's checksums, so a flipped bit would load as a weight.
        if member := zipfile.ZipFile(data).testzip():
            raise zipfile.BadZipFile(f"bad checksum in {member}")
        data.seek(0)
        stored = migrated(torch.load(data, map_location="cpu", weights_only=True))
    except Exception as error:  # bad bytes can raise nearly anything in an unpickler
        raise DamagedFile(f"{path} is damaged ({str(error).partition(chr(10))[0]})") from error
    check_format(stored, path)
    return stored


def snapshots(
    run: RunFolder, on_damage: Callable[[DamagedFile], None], *, reverse: bool = False
) -> Iterator[Snapshot]:
    """Every readable snapshot, one at a time by rising epoch, with last.ckpt among them."""

    def read(path: Path) -> Snapshot | None:
        try:
            return Snapshot.load(path)
        except DamagedFile as error:
            on_damage(error)
            return None

    files = run.snapshot_paths()
    last = read(run.checkpoint_path) if run.checkpoint_path.exists() else None
    for epoch in sorted({*files, *([last.epoch] if last else [])}, reverse=reverse):
        snapshot = read(files[epoch]) if epoch in files else None
        if snapshot is None and last is not None and epoch == last.epoch:
            snapshot = last
        if snapshot is not None:
            yield snapshot


def open_snapshot(
    run: RunFolder | Path | str,
    epoch: int | None = None,
    on_damage: Callable[[DamagedFile], None] | None = None,
) -> Snapshot:
    """A run's snapshot at `epoch`, or its last.

    With `on_damage`, "its last" means the last that can be read.
    """

    def refuse(error: DamagedFile) -> None:
        raise error

    run = run if isinstance(run, RunFolder) else RunFolder(Path(run))
    files = run.snapshot_paths()
    if epoch is not None and epoch in files:
        return Snapshot.load(files[epoch])
    last = next(snapshots(run, on_damage or refuse, reverse=True), None)
    if last is None:
        raise RunError(f"{run.path} has no readable snapshot")
    if epoch is None or epoch == last.epoch:
        return last
    nearest = sorted(sorted({*files, last.epoch}, key=lambda e: abs(e - epoch))[:4])
    raise InputError(f"{run.path} has no snapshot at epoch {epoch}; the nearest are {nearest}")
