"""This machine's GPUs, as a process that has tried each of them finds them.

That process is this file, run as a script, so that the command itself holds no CUDA context: a
card in exclusive mode has room for only one.
"""

import json
import os
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple

PATIENCE = 120.0  # seconds
VISIBLE = "CUDA_VISIBLE_DEVICES"


class Card(NamedTuple):
    """A GPU. `number` is torch's index of it, and `fault` says why it cannot be used at all."""

    number: int
    name: str
    free_bytes: int = 0
    is_exclusive: bool = False
    fault: str = ""


def find_cards() -> list[Card]:
    if sys.platform == "darwin" or "+cpu" in metadata.version("torch") or _visible() == [""]:
        return []
    torch = sys.modules.get("torch")
    if torch and (torch.cuda.is_initialized() or not torch.cuda.is_available()):
        return _try_all()
    words = [sys.executable, "-P", __file__]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return [Card(0, "CUDA", fault=f"gave no answer in {PATIENCE:.0f} s")]
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return [Card(0, "CUDA", fault=f"could not be started ({cause})")]
    return [Card(*values) for values in json.loads(done.stdout.splitlines()[-1])]


def showing_only(cards: tuple[Card, ...]) -> dict[str, str]:
    """The environment in which a new process sees just these cards."""
    visible = _visible()
    return {VISIBLE: ",".join(visible[c.number] if visible else str(c.number) for c in cards)}


def _visible() -> list[str] | None:
    return os.environ[VISIBLE].split(",") if VISIBLE in os.environ else None


def _try_all() -> list[Card]:
    import torch

    return [*map(_try, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))]


def _try(number: int) -> Card:
    """Try a card out. `is_available` is true even for one that this torch has no code for."""
    import torch

    about = torch.cuda.get_device_properties(number)
    try:
        ones = torch.ones(8, 8, device=f"cuda:{number}")
        (ones @ ones).sum().item()
        free = torch.cuda.mem_get_info(number)[0]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" in cause:
            built = ", ".join(torch.cuda.get_arch_list())
            cause = f"it is sm_{about.major}{about.minor}, and this torch has code for {built}"
        return Card(number, about.name, fault=f"cannot be used: {cause}")
    return Card(number, about.name, free, _is_exclusive(str(about.uuid)))


def _is_exclusive(uuid: str) -> bool:
    """Whether a card takes only one process, which torch does not tell. If unknown, it does."""
    words = ["nvidia-smi", f"--id=GPU-{uuid}", "--query-gpu=compute_mode", "--format=csv,noheader"]
    try:
        return subprocess.run(words, capture_output=True, text=True).stdout.strip() != "Default"
    except OSError:
        return True


if __name__ == "__main__":
    print(json.dumps(_try_all()))
