"""Gives each run folder to one process at a time, however many runs that process holds."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from lit_grok.runs.folder import RunFolder

_HOLDER = ".holder-"


class Locks:
    """The runs of `out` that this process holds, with one open file for all of them.

    A run's `.owner` names that file. The system unlocks it if the process dies.
    """

    def __init__(self, out: Path) -> None:
        self._own = FileLock(out / f"{_HOLDER}{uuid.uuid4().hex}", thread_local=False)
        self._held: set[RunFolder] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for run in [*self._held]:
            self.give_back(run)
        if self._own.is_locked:
            self._own.release(force=True)
            Path(self._own.lock_file).unlink(missing_ok=True)

    def take(self, run: RunFolder) -> bool:
        """Hold the run, unless another process does. It does not wait."""
        if not self._own.is_locked:
            self._own.acquire()
        run.path.mkdir(exist_ok=True)
        owner = run.path / ".owner"
        try:
            with run.lock().acquire(timeout=0):
                if owner.exists():
                    key = "".join(filter(str.isalnum, owner.read_text(errors="ignore")))[:32]
                    with FileLock(holder := run.path.parent / f"{_HOLDER}{key}").acquire(timeout=0):
                        pass
                    holder.unlink(missing_ok=True)
                owner.write_text(Path(self._own.lock_file).name.removeprefix(_HOLDER))
        except Timeout:
            return False
        self._held.add(run)
        return True

    def holds(self, run: RunFolder) -> bool:
        return run in self._held

    def give_back(self, run: RunFolder) -> None:
        if run in self._held:
            self._held.remove(run)
            with suppress(OSError):  # it is free in any case once this process has ended
                (run.path / ".owner").unlink()
