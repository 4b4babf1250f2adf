"""Work on a card, as a CUDA graph that is captured once and then replayed."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")


def replayed(work: Callable[[], T]) -> Callable[[], T]:
    """`work` as a graph, which writes each result over the last. It is done once meanwhile."""
    side = _side_stream(torch.cuda.current_device())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # the libraries set themselves up outside the capture
        work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = work()

    def replay() -> T:
        graph.replay()
        return result

    return replay


@cache
def _side_stream(card: int) -> torch.cuda.Stream:
    """One stream a card, since cuBLAS keeps a workspace for good for each that it has met."""
    return torch.cuda.Stream(card)
