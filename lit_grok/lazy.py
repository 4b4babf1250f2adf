"""Imports that wait for their first use, so that `--help` never waits for torch."""

import atexit
import gc
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazily(package: str, **homes: str) -> Callable[[str], Any]:
    """The package's `__getattr__`, from each name's module."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    return find


def import_for_good(name: str) -> None:
    """Import a module that brings torch and Lightning, into a process of our own.

    A quarter of their import is the collector's search of their objects, which never die.
    """
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
            atexit.register(_thaw_for_triton)


def _thaw_for_triton() -> None:
    """torch imports Triton where it is installed, which lists all that is not freed at exit."""
    if "triton" in sys.modules:
        gc.unfreeze()
