"""Orthonormal bases for the images of projectors, without forming the projectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Inexact

from lit_grok.groups.arrays import require_close

if TYPE_CHECKING:
    from lit_grok.groups.group import Group


def cholesky_basis(
    column: Callable[[int], Inexact[np.ndarray, " element"]],
    diagonal: Float[np.ndarray, " element"],
) -> tuple[Inexact[np.ndarray, "element vector"], list[int]]:
    """B with B·B* = P and B*·B = 1, from rank-many columns of P; and rows at which B is invertible.

    The Cholesky factor of an orthogonal projector is orthonormal, and depends on P alone.
    """
    rank = round(diagonal.sum())
    vectors = np.zeros((rank, len(diagonal)), dtype=column(0).dtype)
    remaining, pivots = diagonal.copy(), []
    for k in range(rank):
        # The first large pivot, because rounding would choose among equal largest ones.
        pivot = int((remaining > remaining.max() * np.pi / 4).argmax())
        vector = column(pivot) - vectors[:k, pivot].conj() @ vectors[:k]
        vectors[k] = vector / np.sqrt(vector[pivot].real)
        remaining -= np.abs(vectors[k]) ** 2
        pivots.append(pivot)
    require_close(vectors.conj() @ vectors.T, np.eye(rank), "an orthonormal basis")
    return vectors.T, pivots


def isotypic_basis(
    group: Group, idempotent: Inexact[np.ndarray, " element"]
) -> Inexact[np.ndarray, "element vector"]:
    """A basis for P[a, b] = e(a·b⁻¹), where e is a sum of terms (d/n)·χ."""
    diagonal = np.full(group.order, idempotent[group.identity].real)
    return cholesky_basis(lambda b: idempotent[group.table[:, group.inverse[b]]], diagonal)[0]
