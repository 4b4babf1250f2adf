"""What training logs: CSV files, which are the record, and TensorBoard, which is the view."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from lit_grok.errors import DamagedFile
from lit_grok.runs.atomic import AppendOnlyFile
from lit_grok.runs.cells import UNDEFINED, csv_text
from lit_grok.runs.event_file import PREFIX, EventFile
from lit_grok.training.logged import as_numbers
from lit_grok.training.module import GrokModule

OTHER_VALUES = "callbacks.csv"
FULL_CURVE_BITS = 8
# TensorBoard groups charts by their first word, and sorts the groups: accuracy then comes first.
TAGS = {
    "train_acc": "accuracy/train",
    "test_acc": "accuracy/test",
    "leak_free_acc": "accuracy/leak_free",
    "held_out_acc": "accuracy/held_out",
    "noisy_acc": "accuracy/noisy",
    "train_loss": "loss/train",
    "test_loss": "loss/test",
}

Values = Callable[[], Sequence[float | None]]


def is_plotted(evaluation_index: int) -> bool:
    """Whether TensorBoard gets it: the first 256 evaluations, then 128 in each doubling.

    It draws only 1,000 points of a curve, and the default budget then has 890.
    """
    return evaluation_index % 2 ** max(0, evaluation_index.bit_length() - FULL_CURVE_BITS) == 0


class EpochLogger(Logger):
    """Logs at the run's epoch, whatever step it is given. `experiment` is a SummaryWriter."""

    def __init__(
        self, epoch: Callable[[], int], folder: Path, label: str, is_buffered: bool = False
    ) -> None:
        super().__init__()
        self.epoch, self.folder = epoch, folder
        self.experiment = EventFile(folder, label, is_buffered)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        """`ModelCheckpoint` writes under `save_dir`/`name`."""
        return str(self.folder.parent)

    @property
    def log_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the manifest holds the settings."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.record({tag: x for name, v in metrics.items() for tag, x in as_numbers(str(name), v)})

    def record(self, values: Mapping[str, float | None]) -> None:
        raise NotImplementedError


class RunLogger(EpochLogger):
    """A run's logs. `tables` gives CSV files and their columns; the rest goes to callbacks.csv.

    If it `is_buffered`, nothing reaches the disk before `position` or `flush`. `followers` are
    given each row too.
    """

    def __init__(
        self,
        module: GrokModule,
        folder: Path,
        tables: Mapping[str, Sequence[str]],
        is_buffered: bool = False,
    ) -> None:
        data = module.data
        super().__init__(lambda: data.step, folder, "train", is_buffered)
        self.followers: Sequence[Callable[[Mapping[str, float | None], int], None]] = ()
        self._eval_every = module.config.eval_every
        self._tables = {
            tuple(columns): (name, tuple(TAGS.get(key, key) for key in columns))
            for name, columns in tables.items()
        }
        self._reserved = {tag for _, tags in self._tables.values() for tag in tags}
        self._lines = dict.fromkeys([*tables, OTHER_VALUES], 0)
        self._files = {
            name: AppendOnlyFile(folder / name, is_buffered, True) for name in self._lines
        }
        self._unplotted: dict[tuple[str, ...], tuple[Values, int]] = {}

    def record(self, values: Mapping[str, float | None]) -> None:
        epoch = self.epoch()
        if table := self._tables.get(tuple(values)):
            (name, tags), row = table, [*values.values()]
            # Numbers need no quotes, and a pack writes thousands of such rows a second.
            self._append(name, values, f"{epoch},{','.join(map(str, row))}\n".replace("None", ""))
            self.plot(tags, row.copy)
        else:
            # A callback's own `weight_norm` must not write into the run's curve.
            values = {f"callback/{t}" if t in self._reserved else t: v for t, v in values.items()}
            rows = [(epoch, tag, UNDEFINED if v is None else v) for tag, v in values.items()]
            self._append(OTHER_VALUES, ("tag", "value"), csv_text(rows))
            self.experiment.add_values(tuple(values), [*values.values()], epoch)
        for follower in self.followers:
            follower(values, epoch)

    def plot(self, tags: tuple[str, ...], values: Values) -> None:
        """Log to TensorBoard alone. In a long run, `values` is not called at every evaluation."""
        epoch = self.epoch()
        if is_plotted(epoch // self._eval_every):
            self._unplotted.pop(tags, None)
            self.experiment.add_values(tags, values(), epoch)
        else:
            self._unplotted[tags] = values, epoch

    def plot_latest(self) -> None:
        """Bring TensorBoard's curves up to the last evaluation."""
        while self._unplotted:
            tags, (values, epoch) = self._unplotted.popitem()
            self.experiment.add_values(tags, values(), epoch)

    def flush(self, sync: bool = False) -> None:
        for file in (*self._files.values(), self.experiment.file):
            file.flush(sync)

    def position(self) -> dict[str, int]:
        """How far each file goes, in lines for CSV and bytes for TensorBoard; all safely stored."""
        self.flush(sync=True)
        return self._lines | {path.name: path.stat().st_size for path in self._event_files()}

    def rewind(self, position: Mapping[str, int]) -> None:
        """Cut every file back to `position`: the epochs after it are about to be logged again."""
        ends = {name: self._end_of_line(name, position.get(name, 0)) for name in self._lines}
        ends |= {path.name: position.get(path.name, 0) for path in self._event_files()}
        for name, end in ends.items():
            path = self.folder / name
            if end == 0:
                path.unlink(missing_ok=True)
            elif path.stat().st_size > end:
                os.truncate(path, end)
        self._lines = {name: position.get(name, 0) for name in self._lines}
        for file in (*self._files.values(), self.experiment.file):
            file.reset()

    def csv_paths(self) -> list[Path]:
        return [file.path for file in self._files.values() if file.path.exists()]

    def _append(self, name: str, header: Iterable[str], lines: str) -> None:
        if not self._lines[name]:
            lines = csv_text([("epoch", *header)]) + lines
        self._files[name].write(lines.encode())
        self._lines[name] += lines.count("\n")

    def _event_files(self) -> list[Path]:
        return list(self.folder.glob(f"{PREFIX}.*.train"))

    def _end_of_line(self, name: str, count: int) -> int:
        path = self.folder / name
        if count == 0:
            return 0
        if path.exists():
            with path.open("rb") as file:
                if all(file.readline().endswith(b"\n") for _ in range(count)):
                    return file.tell()
        raise DamagedFile(f"{path} is damaged (it should have at least {count} lines)")
