"""Ctrl-C and SIGTERM ask the runs to save and stop. A second signal does not wait for them."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

from lit_grok.command import tell

PATIENCE = 30.0  # seconds for the runs to save and for Ray to shut down
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """`status` is the command's exit status once it has been asked to stop."""

    def __init__(self) -> None:
        self.status: int | None = None
        self._watchdog = threading.Timer(PATIENCE, self._abandon)
        self._watchdog.daemon = True

    def __call__(self) -> bool:
        return self.status is not None

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = [signal.getsignal(number) for number in _SIGNALS]
        self.listen()
        try:
            yield
        finally:
            self._watchdog.cancel()
            for number, handler in zip(_SIGNALS, before, strict=True):
                signal.signal(number, handler)

    def listen(self) -> None:
        """Again after `ray.init`, which installs a handler of its own."""
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)

    def request(self, status: int) -> None:
        if self.status is None:
            self.status = status
            self._watchdog.start()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.status is not None and number == signal.SIGINT:
            self._abandon()
        self.request(128 + number)

    def _abandon(self) -> None:
        """As safe as `kill -9`: every file is whole, and last.ckpt is recent."""
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        with suppress(OSError, RuntimeError):
            tell("\x1b[?25h" * os.isatty(2) + "stopped without waiting; the same command resumes")
        os._exit(self.status or 1)
