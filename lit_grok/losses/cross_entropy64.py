"""Cross-entropy in float64, which puts off the collapse of the softmax."""

from jaxtyping import Float
from torch import Tensor

from lit_grok.losses import Labels, Logits
from lit_grok.losses.cross_entropy import CrossEntropy

__all__ = ["CrossEntropy64"]


class CrossEntropy64(CrossEntropy):
    def __call__(self, logits: Logits, labels: Labels) -> Float[Tensor, "pair"]:
        return super().__call__(logits.double(), labels)
