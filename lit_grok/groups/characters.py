"""The character table, from the Cayley table alone (Burnside's method, then made exact)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Int

from lit_grok.groups.arrays import frozen, require_close

if TYPE_CHECKING:
    from lit_grok.groups.group import Group


@dataclass(frozen=True, eq=False)
class CharacterTable:
    """One row an irrep, by dimension, the trivial one first; one column a conjugacy class.

    `indicators` are Frobenius-Schur's, (1/n) Σ χ(g²). Row `conjugate[i]` is row i's conjugate.
    """

    values: Complex[np.ndarray, "irrep conjugacy_class"]
    dims: Int[np.ndarray, " irrep"]
    indicators: Int[np.ndarray, " irrep"]
    conjugate: Int[np.ndarray, " irrep"]

    def __len__(self) -> int:
        return len(self.dims)


def character_table(group: Group, seed: int = 0) -> CharacterTable:
    """The rows are orthonormal and Σd² = n. The result does not depend on `seed`."""
    if len(group.classes) == group.order:
        estimate = _by_extension(group)  # at order 2,048 the eigensolver would take 13 s
    else:
        estimate = _by_eigenvectors(group, np.random.default_rng(seed))
    values, spectra = _made_exact(group, estimate)
    dims = np.rint(values[:, 0].real).astype(np.int64)
    # Integer keys, so that no rounding can reorder two rows. Putting low frequencies first makes
    # row k of a cyclic group the character g → exp(2πi·kg/n).
    rank = np.lexsort([*-spectra.T[::-1], dims])
    values, dims = values[rank], dims[rank]

    weights = np.bincount(group.class_of) / group.order
    products = (values * weights) @ values.T  # ⟨χᵢ, conj χⱼ⟩
    conjugate = products.real.argmax(axis=0)
    require_close(products[conjugate], np.eye(len(dims)), "the characters' orthonormality")
    require_close(dims @ dims, group.order, "Σd² = n")

    squares = np.bincount(group.class_of[group.table.diagonal()], minlength=len(dims))
    sums = values @ squares / group.order
    indicators = np.rint(sums.real).astype(np.int64)
    require_close(sums, indicators, "whole Frobenius-Schur indicators")
    values.imag[indicators != 0] = 0
    return CharacterTable(frozen(values), frozen(dims), frozen(indicators), frozen(conjugate))


def _by_extension(group: Group) -> Complex[np.ndarray, "irrep conjugacy_class"]:
    """In an abelian group, if gᵐ is g's first power in H, each χ of H extends to ⟨H, g⟩ in m ways:
    χ(g) is any m-th root of χ(gᵐ).
    """
    members, turns = np.array([group.identity]), np.zeros((1, 1))
    for g in group.generators:
        powers = group.powers(g)
        m = len(powers) // np.isin(powers, members).sum()
        roots = (turns[:, members == powers[m % len(powers)]] + np.arange(m)) / m
        members = group.table[powers[:m, None], members].ravel()
        turns = turns[:, None, None, :] + roots[:, :, None, None] * np.arange(m)[:, None]
        turns = turns.reshape(len(members), -1) % 1
    return np.exp(2j * np.pi * turns[:, np.argsort(group.class_of[members])])


def _by_eigenvectors(
    group: Group, rng: np.random.Generator
) -> Complex[np.ndarray, "irrep conjugacy_class"]:
    """Characters are the eigenvectors of convolution with a generic class function f.

    With f(g⁻¹) = conj f(g), convolution is Hermitian in the basis of normalised class indicators.
    """
    sizes = np.bincount(group.class_of)
    draw = rng.normal(size=len(sizes)) + 1j * rng.normal(size=len(sizes))
    f = draw[group.class_of] + draw[group.class_of[group.inverse]].conj()

    representatives = [members[0] for members in group.classes]
    quotients = group.table[np.ix_(representatives, group.inverse[np.concatenate(group.classes)])]
    convolution = np.add.reduceat(f[quotients], np.cumsum(sizes) - sizes, axis=1)
    root = np.sqrt(sizes)
    vectors = np.linalg.eigh(convolution * root[:, None] / root)[1].T
    phase = vectors[:, :1] / np.abs(vectors[:, :1])  # χ(identity) is positive
    return vectors / phase * np.sqrt(group.order) / root


def _made_exact(
    group: Group, estimate: Complex[np.ndarray, "irrep conjugacy_class"]
) -> tuple[Complex[np.ndarray, "irrep conjugacy_class"], Int[np.ndarray, "irrep root"]]:
    """χ(gᵗ) = Σⱼ mⱼ ζʲᵗ, where the whole number mⱼ counts the eigenvalue ζʲ of ρ(g).

    Rounding the mⱼ removes the eigensolver's error. They are returned too, for enough elements g
    that their powers meet every class.
    """
    values = np.zeros_like(estimate)
    done = np.zeros(len(estimate), dtype=bool)
    spectra = []
    for c, members in enumerate(group.classes):
        if done[c]:
            continue
        cycle = group.class_of[group.powers(members[0])]
        counts = np.fft.fft(estimate[:, cycle], norm="forward")
        whole = np.rint(counts.real)
        # The estimate's error is 1e-16 over the least gap between eigenvalues, about 1/classes².
        require_close(counts, whole, "whole eigenvalue counts", tolerance=1e-3)
        spectra.append(whole.astype(np.int16))
        values[:, cycle] = np.fft.ifft(spectra[-1], norm="forward")
        done[cycle] = True
    return values, np.hstack(spectra)
