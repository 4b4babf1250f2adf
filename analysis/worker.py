"""How a worker of the report or of replay starts. Its imports are few, so it starts at once."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

_WATCH_SECONDS = 0.5


def serve(command: int) -> None:
    """Leave Ctrl-C to the command, which stops its workers, and end if the command is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(command)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
