"""Where work runs: on one card, with bits that repeat, or away from every card."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def cpu_only() -> Iterator[None]:
    """torch's optimisers and Lightning's fit open a CUDA context wherever one is available.

    CUDA_VISIBLE_DEVICES would hide the cards from a user's notebook for good.
    """
    is_available = torch.cuda.is_available
    if not torch.cuda.is_initialized():
        torch.cuda.is_available = lambda: False
    try:
        yield
    finally:
        torch.cuda.is_available = is_available


@contextmanager
def on_card(number: int) -> Iterator[None]:
    """Left alone, CUDA sums a large embedding's gradient in whatever order its threads arrive.

    Where a user's model has an operation with no repeatable form, torch warns.
    """
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    settings: Any = torch.utils.deterministic
    filled, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
    try:
        with torch.cuda.device(number):
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        settings.fill_uninitialized_memory = filled
