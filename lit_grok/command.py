"""What the two commands share: the console, and how an error becomes an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from lit_grok.errors import InputError, RunError


class Terminated(BaseException):
    """SIGTERM, as `KeyboardInterrupt` is SIGINT."""


def count(text: str) -> int:
    """An argument type: a whole number from 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def tell(message: object) -> None:
    """One line for the user, on standard error, so that standard output can be piped."""
    print(message, file=sys.stderr, flush=True)


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Exit with the command's status: 2 for bad input, 130 or 143 after a signal, else 1."""

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    try:
        status = command()
        sys.stdout.flush()
    except BrokenPipeError:  # the reader left, as `head` does; Python would complain at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except (InputError, RunError, OSError) as error:
        tell(f"error: {describe(error)}")
        status = 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Terminated:
        status = 128 + signal.SIGTERM
    sys.exit(status)


def describe(error: BaseException) -> str:
    """An error's cause, in one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, InputError | RunError):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
