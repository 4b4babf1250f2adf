"""The block and the subgroup of a neuron's input from one operand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from lit_grok.groups import Group, Subgroup, TooManySubgroups, left_cosets, right_cosets
from lit_grok.instruments.result import Result, because

INSIDE_SHARE = 0.01
CONSTANT = "the neuron's input from this operand is constant"


@dataclass(frozen=True)
class Side(Result):
    """`block` holds the largest `share` of the input's variance.

    `subgroup` names the class of H, the largest subgroup with under 1% of the variance `inside` its
    cosets; H is `group.lattice.subgroups[subgroup_number]`. `kernel_only` marks an H that is
    normal. That is an intersection of kernels, and any sum over their blocks would have it.
    """

    block: str | None
    share: float | None
    subgroup: str | None
    subgroup_number: int | None
    inside: float | None
    kernel_only: bool | None


def sides(group: Group, inputs: Float[np.ndarray, "element neuron"], operand: str) -> list[Side]:
    """For centred inputs. Cosets are Hg where `operand` is "a", and gH where it is "b"."""
    squares = (inputs**2).sum(0)
    varying = np.flatnonzero(squares)
    unit = inputs[:, varying] / np.sqrt(squares[varying])
    shares = np.array([((block.basis.T @ unit) ** 2).sum(0) for block in group.blocks])
    blocks = [group.blocks[i] for i in shares.argmax(0)]
    found = [Side.lacking(CONSTANT)] * len(squares)
    for j, block, share, cosets in zip(
        varying, blocks, shares.max(0), _coset_fields(group, unit, operand), strict=True
    ):
        found[j] = Side(block.name, float(share), *cosets)
    return found


def _coset_fields(
    group: Group, unit: Float[np.ndarray, "element neuron"], operand: str
) -> list[tuple[Any, ...]]:
    try:
        lattice = group.lattice
    except TooManySubgroups as error:
        return [(because(str(error)),) * 4] * unit.shape[1]
    inside = np.array([_inside(group, unit, h, operand) for h in lattice.subgroups])
    orders = np.array([h.order for h in lattice.subgroups])
    # Orders are whole and `inside` is below 1, so it only breaks ties.
    best = np.where(inside < INSIDE_SHARE, orders[:, None] - inside, -np.inf).argmax(0)
    fields = []
    for j, number in enumerate(best.tolist()):
        conjugates = lattice.classes[lattice.subgroups[number].class_index]
        fields.append((conjugates.name, number, float(inside[number, j]), conjugates.normal))
    return fields


def _inside(
    group: Group, unit: Float[np.ndarray, "element neuron"], h: Subgroup, operand: str
) -> Float[np.ndarray, " neuron"]:
    """The sum of squares about each coset's own mean."""
    labels = {"a": right_cosets, "b": left_cosets}[operand](group, h)
    by_coset = unit[np.argsort(labels, kind="stable")].reshape(h.index, h.order, unit.shape[1])
    return by_coset.var(1).sum(0) * h.order
