"""Keeps work on the CPU away from a card, which may be someone else's."""

from collections.abc import Iterator
from contextlib import contextmanager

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
