"""Writes that leave a file whole, whenever the process dies or the disk fills."""

import os
import uuid
from pathlib import Path

from lit_grok.errors import DamagedFile

_SUFFIX = ".partial"


def write_atomic(path: Path, data: bytes | str) -> None:
    """Write a file, which afterwards holds all of `data`, or else what it held before."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{_SUFFIX}")
    try:
        with scratch.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_writes(folder: Path) -> None:
    """Clear what a killed writer left. Only the holder of the folder's lock may call this."""
    for scratch in folder.glob(f".*{_SUFFIX}"):
        scratch.unlink()


class AppendOnlyFile:
    """A file of records, which is open only while it is written. A write that fails is taken back.

    If it `is_buffered`, records wait for `flush`. If it `is_guarded`, another program's change to
    its length is an error.
    """

    def __init__(self, path: Path, is_buffered: bool = False, is_guarded: bool = False) -> None:
        self.path, self.is_buffered, self.is_guarded = path, is_buffered, is_guarded
        self.reset()

    def reset(self) -> None:
        """Drop the records that wait, and go on from the file as it is now."""
        self.size = self._length()
        self._waiting: list[bytes] = []

    @property
    def is_empty(self) -> bool:
        return not (self.size or self._waiting)

    def write(self, record: bytes) -> None:
        self._waiting.append(record)
        if not self.is_buffered:
            self.flush()

    def flush(self, sync: bool = False) -> None:
        """Write the records that wait. With `sync`, make all of them survive a power cut."""
        if self.is_guarded and self.size != self._length():
            raise DamagedFile(f"{self.path} was changed by another program during the run")
        records, self._waiting = b"".join(self._waiting), []
        if not (records or (sync and self.size)):
            return
        try:
            with self.path.open("ab") as file:
                file.write(records)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            if self._length() > self.size:
                os.truncate(self.path, self.size)
            raise OSError(error.errno, error.strerror, str(self.path)) from error
        self.size += len(records)

    def _length(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0
