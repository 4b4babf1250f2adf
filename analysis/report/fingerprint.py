"""Keys under which the report's own work is stored. They change with the code that did it."""

import hashlib
from functools import cache
from pathlib import Path

from pydantic_core import to_json

import callbacks.heatmap
import lit_grok.instruments


def fingerprint(*data: object) -> str:
    """A hash of the report's code, and of any numbers, texts, containers and dataclasses."""
    return hashlib.sha256(_code() + to_json(data, fallback=ascii)).hexdigest()[:20]


@cache
def _code() -> bytes:
    """Instruments count by their source, since they word their numbers and draw their figures."""
    here = Path(__file__).parent
    folders = here, here.with_name("stats"), Path(lit_grok.instruments.__file__).parent
    files = [Path(callbacks.heatmap.__file__), *(x for one in folders for x in one.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).digest()
