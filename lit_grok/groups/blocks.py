"""Real isotypic components of the functions on a group, and a signal's energy in each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from lit_grok.groups.arrays import frozen
from lit_grok.groups.projectors import isotypic_basis

if TYPE_CHECKING:
    from lit_grok.groups.group import Group

KINDS = {1: "real", 0: "complex", -1: "quaternionic"}
_SUFFIXES = {1: "", 0: "c", -1: "q"}


def real_dim(irrep_dim: int, kind: str) -> int:
    """Of an irrep over the real numbers: d, or 2d if it is complex or quaternionic."""
    return irrep_dim * (1 if kind == "real" else 2)


@dataclass(frozen=True, eq=False)
class Block:
    """The real functions spanned by the entries of an irrep and of its conjugate.

    The name is the irrep's dimension, a number, and `c` if complex or `q` if quaternionic. In a
    named cyclic or dihedral group the number is the frequency: `d1_16c` in C113, `d2_05` in D59.
    """

    name: str
    irrep_dim: int
    indicator: int
    irrep_indices: tuple[int, ...]
    kernel: Int[np.ndarray, " member"] = field(repr=False)
    basis: Float[np.ndarray, "element block_dim"] = field(repr=False)

    @property
    def kind(self) -> str:
        return KINDS[self.indicator]

    @property
    def block_dim(self) -> int:
        """d², or 2d² for a complex irrep."""
        return int(self.basis.shape[1])

    @property
    def real_dim(self) -> int:
        return real_dim(self.irrep_dim, self.kind)

    @property
    def baseline(self) -> float:
        """The expected energy of white noise: block_dim / n."""
        return self.block_dim / len(self.basis)

    def project(self, x: ArrayLike) -> Float[np.ndarray, "element ..."]:
        """P x along axis 0, where P = basis basisᵀ."""
        return np.tensordot(self.basis, np.tensordot(self.basis.T, np.asarray(x), 1), 1)


def block_energy(group: Group, x: ArrayLike) -> Float[np.ndarray, " block"]:
    """‖P x‖² / ‖x‖² for each block, with axis 0 of the real array x over the group.

    The shares sum to 1. They are NaN where x is all zero or not finite.
    """
    signal = np.asarray(x, dtype=np.float64)
    if signal.shape[:1] != (group.order,):
        raise ValueError(f"axis 0 must have length {group.order}, but the shape is {signal.shape}")
    dims = np.array([block.block_dim for block in group.blocks])
    with np.errstate(invalid="ignore"):
        coordinates = group.block_basis.T @ signal.reshape(group.order, -1)
        squares = np.einsum("ij,ij->i", coordinates, coordinates)
        return np.add.reduceat(squares, np.cumsum(dims) - dims) / squares.sum()


def find_blocks(group: Group) -> tuple[Block, ...]:
    """One block for each irrep up to conjugation, in the character table's order."""
    table = group.characters
    firsts = [i for i in range(len(table)) if i <= table.conjugate[i]]
    numbers = _numbers([int(table.dims[i]) for i in firsts])
    blocks = []
    for first, number in zip(firsts, numbers, strict=True):
        rows = tuple(sorted({first, int(table.conjugate[first])}))
        dim, indicator = int(table.dims[first]), int(table.indicators[first])
        character = table.values[first].real[group.class_of]
        # Outside the kernel, d − Re χ(g) ≥ 1 − cos(2π/2048) = 4.7e-6.
        kernel = np.flatnonzero(dim - character < 1e-6)
        basis = isotypic_basis(group, len(rows) * dim * character / group.order)
        name = number + _SUFFIXES[indicator]
        blocks.append(Block(name, dim, indicator, rows, frozen(kernel), frozen(basis)))
    return tuple(blocks)


def _numbers(dims: list[int]) -> list[str]:
    """Counts from 1 within each dimension (the trivial block is 0), padded so as to sort."""
    seen = Counter({1: -1})
    counts = []
    for dim in dims:
        seen[dim] += 1
        counts.append(seen[dim])
    dim_width, width = len(str(max(dims))), len(str(max(counts)))
    return [f"d{d:0{dim_width}}_{k:0{width}}" for d, k in zip(dims, counts, strict=True)]
