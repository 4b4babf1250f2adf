"""TensorBoard files whose length is known at every moment, so that a resume can cut them back."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import FileWriter, SummaryWriter

from lit_grok.runs.atomic import AppendOnlyFile

PREFIX = "events.out.tfevents"


class _DirectWriter(FileWriter):
    """Writes each event at once. torch's own writer has a thread that hides a full disk."""

    def __init__(self, file: AppendOnlyFile) -> None:
        self._file = file
        self._records = RecordWriter(file)

    def add_event(
        self, event: Event, step: int | None = None, walltime: float | None = None
    ) -> None:
        now = walltime or time.time()
        if not self._file.size:
            self._records.write(
                Event(wall_time=now, file_version="brain.Event:2").SerializeToString()
            )
        event.wall_time = now
        if step is not None:
            event.step = int(step)
        self._records.write(event.SerializeToString())

    def get_logdir(self) -> str:
        return str(self._file.path.parent)

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        """Nothing is held open."""


class EventFile(SummaryWriter):
    """A `SummaryWriter` on one new file in `folder`, which is created by the first event."""

    def __init__(self, folder: Path, label: str) -> None:
        seconds, fraction = divmod(time.time_ns(), 10**9)  # TensorBoard reads files in name order
        self.file = AppendOnlyFile(folder / f"{PREFIX}.{seconds}.{fraction:09d}.{label}")
        self._direct = _DirectWriter(self.file)
        super().__init__(str(folder))
        self.file_writer: Any = self._direct

    def _get_file_writer(self) -> FileWriter:
        return self._direct

    def add_summary(self, summary: Summary, epoch: int | None = None) -> None:
        self._direct.add_summary(summary, epoch)

    def add_values(self, values: Mapping[str, float | None], epoch: int) -> None:
        """Many scalars in one event. Undefined ones are left out."""
        summary = Summary()
        for tag, value in values.items():
            if value is not None:
                summary.value.add(tag=tag, simple_value=value)
        self.add_summary(summary, epoch)
