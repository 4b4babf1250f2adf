"""Outlives a sweep's driver, however it dies, and clears away its Ray.

After `kill -9`, some of Ray's helpers would stay for a minute, and its scratch folder for good.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def cleared_afterwards(scratch: str) -> Iterator[None]:
    """Start the janitor. It waits on a pipe, which closes when this block or process ends."""
    words = [sys.executable, "-P", __file__, scratch, str(os.getpid())]
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _clear(scratch: str, driver: int) -> None:
    """Kill the processes that write a log in the scratch folder, and remove the folder."""
    logs = f"{os.path.realpath(scratch)}{os.sep}session_"
    for process in psutil.process_iter(["open_files"]):
        written = (
            f.path for f in process.info["open_files"] or () if getattr(f, "mode", "w") != "r"
        )
        if process.pid != driver and any(path.startswith(logs) for path in written):
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to a job's every process
    sys.stdin.read()
    _clear(sys.argv[1], int(sys.argv[2]))
