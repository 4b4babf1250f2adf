"""Which runs share a trial, what each trial asks for, and which may start next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lit_grok.config import SHAPE, RunConfig
from sweeps.planning.cost import CONTEXT_BYTES, PROCESS_BYTES, pack_bytes, run_bytes, trial_bytes
from sweeps.planning.hardware import USABLE_ON_CARD, Hardware
from sweeps.planning.job import Job, Settings

MOST_IN_PACK = 64
MOST_PACKS_ON_CARD = 16  # while one pack's callbacks run on the host, the card steps another

Jobs = list[Job]  # of one trial


@dataclass(frozen=True)
class Allocation:
    """The trials that wait, and their room. `more` is asked when they have all been taken."""

    trials: list[Jobs]
    settings: Settings
    at_once: int
    memory: float = math.inf
    card_share: float = 0.0
    more: Callable[[], list[Jobs]] = list

    def take(self, running: Iterable[Jobs] = ()) -> Jobs | None:
        """The first trial that memory holds beside those. None is final only if there are none."""
        self.trials.extend([] if self.trials else self.more())
        used = sum(trial_bytes(trial, self.settings) for trial in running)
        for index, trial in enumerate(self.trials[:1000]):
            if not used or used + trial_bytes(trial, self.settings) <= self.memory:
                return self.trials.pop(index)
        return None


def allocate(
    jobs: Sequence[Job], hardware: Hardware, pack: int | None, settings: Settings
) -> Allocation:
    """Make trials: one run a core, in order; or packs, of `pack` runs or sized to the cards.

    A run that no pack takes is a trial of its own, on the same device.
    """
    cards, least = hardware.cards, min(trial_bytes([job], settings) for job in jobs)
    at_once = max(1, int(min(hardware.cores, hardware.memory / least)))
    on_card, card_bytes = 0, math.inf
    if cards:
        usable = USABLE_ON_CARD * min(card.free_bytes for card in cards)
        most = 1 if any(card.is_exclusive for card in cards) else MOST_PACKS_ON_CARD
        fit = int(usable // (CONTEXT_BYTES + max(2 * CONTEXT_BYTES, *map(pack_bytes, jobs))))
        on_card = max(1, min(most, at_once // len(cards), fit))
        at_once, card_bytes = min(at_once, len(cards) * on_card), usable / on_card - CONTEXT_BYTES

    def largest_pack(job: Job) -> int:
        on_host = (hardware.memory / at_once - PROCESS_BYTES) / run_bytes(job, settings)
        asked = pack or (MOST_IN_PACK if cards else 1)
        return max(1, int(min(asked, on_host, card_bytes / pack_bytes(job))))

    alone = [[job] for job in jobs if settings.engine(job) != "pack"]
    packable = [job for job in jobs if settings.engine(job) == "pack"]
    # Each pack costs the card about what four runs cost the host. This balances the two.
    balanced = min(at_once, math.ceil(math.sqrt(len(packable) * len(cards) / 4)))
    trials = _packs(packable, 1 if pack else balanced, largest_pack) + alone
    share = math.floor(1000 / on_card) / 1000 if cards else 0.0
    return Allocation(trials, settings, at_once, hardware.memory, share)


def _packs(jobs: Sequence[Job], at_least: int, largest: Callable[[Job], int]) -> list[Jobs]:
    shapes: dict[tuple[object, ...], list[Job]] = {}
    for job in jobs:
        setting = job.config.setting()
        shape = job.group.order, *map(setting.get, RunConfig.marked(SHAPE))
        shapes.setdefault(shape, []).append(job)
    packs = []
    for alike in shapes.values():
        count = math.ceil(len(alike) / min(map(largest, alike)))
        size = math.ceil(len(alike) / max(count, at_least * len(alike) // len(jobs)))
        packs += [alike[start : start + size] for start in range(0, len(alike), size)]
    return packs
