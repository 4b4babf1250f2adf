"""Outlives a sweep's driver, however it dies, and clears away its Ray.

After `kill -9`, some of Ray's helpers would stay for a minute, and its scratch folder for good.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def cleared_afterwards(scratch: str) -> Iterator[None]:
    """The janitor waits on a pipe, which closes at the end of this block or of this process."""
    words = [sys.executable, "-P", __file__, scratch]
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _clear(scratch: str) -> None:
    """Ray's servers and helpers name its folder in their arguments. Workers die with them."""
    ours = []
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        if any(word.startswith("--") and f"={scratch}/session_" in word for word in words):
            with suppress(psutil.Error):
                ours += [process, *process.children(recursive=True)]
    for process in ours:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ours, timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _clear(sys.argv[1])
