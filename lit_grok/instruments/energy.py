"""Isotypic energy: the share ‖P W‖² / ‖W‖² of a weight that lies in each block."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from lit_grok.fast.factored import operand_tables
from lit_grok.groups import Group, block_energy
from lit_grok.models import Weights


@dataclass(frozen=True)
class Energy:
    """Shares in the order of `group.blocks`. They sum to 1, and are None for a weight of zeros.

    For `mlp2`, `embed` is the left side's. The other models have no `embed_right`.
    """

    embed: Float[np.ndarray, "block"] | None
    unembed: Float[np.ndarray, "block"] | None
    embed_right: Float[np.ndarray, "block"] | None = None


def element_rows(weights: Weights) -> dict[str, Float[Tensor, "element width"]]:
    """The functions on the group whose energy is measured, under the names of `Energy`."""
    rows = {"unembed": weights["W_U"].T}
    if "W_E" in weights:
        return {"embed": weights["W_E"][: len(rows["unembed"])], **rows}
    left, right = operand_tables({name: weight.double() for name, weight in weights.items()})
    return {"embed": left, "embed_right": right, **rows}


def energy(group: Group, weights: Weights) -> Energy:
    """Random weights give each block about its baseline, block_dim / n."""
    shares = {}
    for side, rows in element_rows(weights).items():
        x = rows.detach().cpu().double().numpy()
        shares[side] = block_energy(group, x) if x.any() else None
    return Energy(**shares)
