"""Unitary matrices for every complex irrep, cut out of the regular representation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex

from lit_grok.groups.arrays import frozen, require_close
from lit_grok.groups.projectors import cholesky_basis, isotypic_basis

if TYPE_CHECKING:
    from lit_grok.groups.group import Group


@dataclass(frozen=True, eq=False)
class Irrep:
    """ρ(a)·ρ(b) = ρ(a·b), each ρ(g) is unitary, and `character[g]` is its trace."""

    dim: int
    indicator: int
    character: Complex[np.ndarray, " element"] = field(repr=False)
    matrices: Complex[np.ndarray, "element row column"] = field(repr=False)


def build_irreps(group: Group, seed: int = 0) -> tuple[Irrep, ...]:
    """One irrep for each row of the character table. `seed` chooses only each one's basis."""
    table = group.characters
    commutant = _averaged_hermitian(group, np.random.default_rng(seed))
    irreps: list[Irrep] = []
    for row, dim in enumerate(table.dims.tolist()):
        character = table.values[row, group.class_of]
        if dim == 1:
            matrices = character.reshape(-1, 1, 1)
        elif table.conjugate[row] < row:
            matrices = irreps[table.conjugate[row]].matrices.conj()
        else:
            matrices = _one_copy(group, character, dim, commutant)
        irreps.append(Irrep(dim, int(table.indicators[row]), frozen(character), frozen(matrices)))
    check_irreps(group, irreps)
    return tuple(irreps)


def check_irreps(group: Group, irreps: list[Irrep]) -> None:
    """Raise ArithmeticError unless these are unitary irreps with their characters and Σd² = n."""
    for irrep in irreps:
        rho = irrep.matrices
        require_close(rho @ rho.conj().swapaxes(1, 2), np.eye(irrep.dim), "unitarity")
        # By induction on the length of b, the generators stand for every b.
        for b in (group.identity, *group.generators):
            products = (rho.reshape(-1, irrep.dim) @ rho[b]).reshape(rho.shape)
            require_close(products, rho[group.table[:, b]], "the homomorphism law")
        trace = np.trace(rho, axis1=1, axis2=2)
        require_close(trace, irrep.character, "traces against the character table")
        require_close(np.vdot(trace, trace) / group.order, 1, "⟨χ, χ⟩ = 1")
    require_close(sum(irrep.dim**2 for irrep in irreps), group.order, "Σd² = n")


def _averaged_hermitian(group: Group, rng: np.random.Generator) -> Complex[np.ndarray, "a b"]:
    """Averaged over left translations, a Gaussian Hermitian matrix is h(a⁻¹·b) with h Gaussian.

    So h is drawn directly. The result commutes with the left regular representation.
    """
    draw = rng.normal(size=group.order) + 1j * rng.normal(size=group.order)
    return (draw + draw[group.inverse].conj())[group.table[group.inverse]]


def _one_copy(
    group: Group,
    character: Complex[np.ndarray, " element"],
    dim: int,
    commutant: Complex[np.ndarray, "a b"],
) -> Complex[np.ndarray, "element row column"]:
    """The isotypic component holds d copies of ρ: the eigenspaces of `commutant` within it."""
    component = isotypic_basis(group, dim * character.conj() / group.order)
    vectors = np.linalg.eigh(component.conj().T @ (commutant @ component))[1]
    # The lowest eigenvalue lies at the spectrum's edge, where the gaps are widest.
    copy = component @ vectors[:, :dim]
    # The eigensolver's basis within an eigenspace differs between machines; this one does not.
    copy, rows = cholesky_basis(lambda b: copy @ copy[b].conj(), (np.abs(copy) ** 2).sum(axis=1))
    # copy[g⁻¹·x] = copy[x]·ρ(g) for every x, and d independent rows x determine ρ(g).
    return np.linalg.inv(copy[rows]) @ copy[group.table[group.inverse[:, None], rows]]
