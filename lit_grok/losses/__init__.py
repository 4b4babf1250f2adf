"""The built-in losses, one a file. A loss maps logits and labels to each pair's loss, or a mean."""

from collections.abc import Callable

from jaxtyping import Float, Int
from torch import Tensor

Logits = Float[Tensor, "pair c"]
Labels = Int[Tensor, "pair"]
Loss = Callable[[Logits, Labels], Tensor]


def measured(loss: Loss, logits: Logits, labels: Labels) -> Tensor:
    """The value that is logged: in float64, or by the loss's own `measure` where it has one."""
    if hasattr(loss, "measure"):
        return loss.measure(logits, labels)
    return loss(logits.double(), labels)
