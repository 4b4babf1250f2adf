"""TensorBoard files whose length is known at every moment, so that a resume can cut them back."""

import struct
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter, SummaryWriter

from lit_grok.runs.atomic import AppendOnlyFile

PREFIX = "events.out.tfevents"


def _record(event: Event) -> bytes:
    """An event as a TFRecord. TensorBoard's own writer works its checksums out in Python."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return b"".join([length, _checksum(length), data, _checksum(data)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@lru_cache(maxsize=4096)
def _event_of(tags: tuple[str, ...]) -> tuple[Event, list[Summary.Value]]:
    """An event with these scalars, to be filled in again and again."""
    event = Event(summary=Summary(value=[Summary.Value(tag=tag) for tag in tags]))
    return event, [*event.summary.value]


class _DirectWriter(FileWriter):
    """Hands each event to its file. torch's own writer has a thread that hides a full disk."""

    def __init__(self, file: AppendOnlyFile) -> None:
        self._file = file

    def add_event(
        self, event: Event, step: int | None = None, walltime: float | None = None
    ) -> None:
        now = walltime or time.time()
        if self._file.is_empty:
            self._file.write(_record(Event(wall_time=now, file_version="brain.Event:2")))
        event.wall_time = now
        if step is not None:
            event.step = int(step)
        self._file.write(_record(event))

    def get_logdir(self) -> str:
        return str(self._file.path.parent)

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        """Nothing is held open."""


class EventFile(SummaryWriter):
    """A `SummaryWriter` on one new file in `folder`, which is created by the first event."""

    def __init__(self, folder: Path, label: str, is_buffered: bool = False) -> None:
        seconds, fraction = divmod(time.time_ns(), 10**9)  # TensorBoard reads files in name order
        path = folder / f"{PREFIX}.{seconds}.{fraction:09d}.{label}"
        self.file = AppendOnlyFile(path, is_buffered)
        self._direct = _DirectWriter(self.file)
        super().__init__(str(folder))
        self.file_writer: Any = self._direct

    def _get_file_writer(self) -> FileWriter:
        return self._direct

    def add_summary(self, summary: Summary, epoch: int | None = None) -> None:
        self._direct.add_summary(summary, epoch)

    def add_values(self, tags: tuple[str, ...], values: Sequence[float | None], epoch: int) -> None:
        """Write many scalars in one event. Undefined ones are left out."""
        if None in values:
            tags = tuple(tag for tag, x in zip(tags, values, strict=True) if x is not None)
            values = [x for x in values if x is not None]
        event, scalars = _event_of(tags)
        for scalar, value in zip(scalars, values, strict=True):
            scalar.simple_value = value
        self._direct.add_event(event, epoch)
