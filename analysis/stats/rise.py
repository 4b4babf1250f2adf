"""When a block's energy rises for good, by two rules that fail in different ways.

Both read a trace that ends at the snapshot where the block was found to be used.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from lit_grok.instruments.roles import KEPT_FACTOR

MIN_RISE = 0.1  # of the final energy; a smaller rise has no midpoint worth dating

Trace = Float[np.ndarray, " evaluation"]


@dataclass(frozen=True)
class Rise:
    """`epoch` is None where the rise cannot be dated, and `note` then says why."""

    epoch: int | None
    note: str = ""


def by_contrast(epochs: Trace, block: Trace, unused: Trace) -> Rise:
    """The first evaluation from which `block` stays above twice `unused`.

    Both are energy over baseline, `unused` being that of the unused blocks together. This is the
    rule for "kept", with the baseline moved down to what the model has left in the blocks that it
    discards. So it dates a large block too, even one whose own share only falls.
    """
    above = block > KEPT_FACTOR * unused
    if not above[-1]:
        return Rise(None, "it does not end above twice the level of the unused blocks")
    if above.all():
        return Rise(None, "it stood out from the first evaluation")
    return _for_good(epochs, above)


def by_half_rise(epochs: Trace, block: Trace) -> Rise:
    """The first evaluation from which `block` stays over halfway from its lowest to its last."""
    lowest, last = block.min(), block[-1]
    if last - lowest <= MIN_RISE * last:
        return Rise(None, "it ends within a tenth of its lowest energy")
    return _for_good(epochs, block > (lowest + last) / 2)


def _for_good(epochs: Trace, above: Bool[np.ndarray, " evaluation"]) -> Rise:
    return Rise(int(epochs[np.flatnonzero(~above)[-1] + 1]))
