"""How a command was asked to train, apart from what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lit_grok.allowance import process_limit
from lit_grok.errors import InputError, unknown
from sweeps.planning.hardware import Hardware, check_memory
from sweeps.planning.job import Job, Settings

if TYPE_CHECKING:
    from callbacks.loading import Given, Watcher

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    address: str | None = None
    callbacks: tuple["Given", ...] = ()
    in_process: bool = False
    workers: int | None = None
    pack: int | None = None

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise InputError(unknown("device", self.device, DEVICES))

    @cached_property
    def watchers(self) -> list["Watcher"]:
        if not self.callbacks:
            return []
        from callbacks.loading import load_watchers
        from sweeps.planning.rehearsal import check_state_keys

        watchers = load_watchers(self.callbacks, Path.cwd())
        check_state_keys([watcher.sample for watcher in watchers])
        return watchers

    @property
    def callback_names(self) -> list[str]:
        return [watcher.name for watcher in self.watchers]

    def settings(self, hardware: Hardware, wait_for_locks: bool = False) -> Settings:
        """Workers get the callbacks with their pins, so that an edit in mid-sweep is noticed."""
        wants_packs = bool(hardware.cards) or (self.pack or 1) > 1
        packed = wants_packs and not any(watcher.step_hooks for watcher in self.watchers)
        callbacks = tuple(w.given or str(w.spec) for w in self.watchers)
        device = "cuda" if hardware.cards else "cpu"
        # Ray shows each worker one card.
        card = hardware.cards[0].number if hardware.cards and self.in_process else 0
        may_use_cpu = self.device != "cuda"
        return Settings(Path.cwd(), callbacks, device, packed, wait_for_locks, card, may_use_cpu)

    def hardware(self, jobs: Sequence[Job]) -> Hardware:
        """This machine's, for these jobs. One that its memory cannot hold is refused."""
        device = self.device if jobs or self.device == "cuda" else "cpu"
        found = Hardware.local(device, jobs, self.workers, with_ray=not self.in_process)
        if self.in_process:
            found = replace(found, cards=found.cards[:1])
        check_memory(jobs, min(found.memory, process_limit()), self.settings(found), "this machine")
        return found
