"""Cosets and double cosets, and how a subgroup looks in the irreps (after Stander et al., 2024).

A subgroup is a `Subgroup` or just its elements, such as a block's kernel. A partition is a label
for each element: 0 for the part that holds the identity, the rest in order of least element.
"""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from lit_grok.groups.arrays import require_close
from lit_grok.groups.group import Group
from lit_grok.groups.lattice import Subgroup
from lit_grok.groups.subgroups import membership

AnySubgroup = Subgroup | ArrayLike


def left_cosets(group: Group, h: AnySubgroup) -> Int[np.ndarray, " element"]:
    """x and y share a label exactly when xH = yH."""
    return _labels(group, group.table[:, _elements(group, h)].min(axis=1))


def right_cosets(group: Group, h: AnySubgroup) -> Int[np.ndarray, " element"]:
    """x and y share a label exactly when Hx = Hy."""
    return _labels(group, group.table[_elements(group, h)].min(axis=0))


def double_cosets(group: Group, h: AnySubgroup, k: AnySubgroup) -> Int[np.ndarray, " element"]:
    """x and y share a label exactly when HxK = HyK."""
    return _labels(group, left_cosets(group, k)[group.table[_elements(group, h)]].min(axis=0))


def conjugators(group: Group, h: AnySubgroup, k: AnySubgroup) -> Int[np.ndarray, " pairing"]:
    """One g for each coset with Hg = gK: the double cosets HgK that are a single coset.

    There are none unless H and K are conjugate, and then as many as H's index in its normaliser.
    """
    h_elements, k_elements = _elements(group, h), _elements(group, k)
    fits = membership(group, h_elements)[group.conjugates(k_elements)].all(axis=1)
    firsts = np.unique(right_cosets(group, h), return_index=True)[1]
    return firsts[fits[firsts] & (len(h_elements) == len(k_elements))]


def pair_cosets(
    group: Group, h: AnySubgroup, k: AnySubgroup, g: int | None = None
) -> Int[np.ndarray, " right_coset"]:
    """For each right coset Hx, the label of the left coset x⁻¹gK.

    a·b lies in Hg = gK exactly when b's left coset is paired with a's right coset. Each of
    `conjugators` gives a different pairing; the default is the first.
    """
    choices, right = conjugators(group, h, k), right_cosets(group, h)
    if not len(choices):
        raise ValueError("the subgroups are not conjugate, so their cosets do not pair")
    if g is not None and right[g] not in right[choices]:
        raise ValueError(f"g = {g} does not satisfy Hg = gK")
    xs = np.unique(right, return_index=True)[1]
    return left_cosets(group, k)[group.table[group.inverse[xs], choices[0] if g is None else g]]


def fixed_dims(group: Group, h: AnySubgroup) -> Int[np.ndarray, " irrep"]:
    """The dimension of each irrep's H-fixed vectors: the mean of χ over H.

    By Frobenius reciprocity it counts the irrep in G/H, and its squares add up to |H\\G/H|.
    """
    elements = _elements(group, h)
    met, counts = np.unique(group.class_of[elements], return_counts=True)
    means = group.characters.values[:, met] @ counts / len(elements)
    dims = np.rint(means.real).astype(np.int64)
    require_close(means, dims, "whole dimensions of fixed vectors")
    return dims


def indicator_spectrum(group: Group, h: AnySubgroup) -> Float[np.ndarray, " irrep"]:
    """Each irrep's share of the non-constant energy of 1_H: d·dim(H-fixed) / (index − 1).

    Every left or right coset of H has the same shares. The trivial irrep's is 0.
    """
    weights = group.characters.dims * fixed_dims(group, h)
    weights[0] = 0
    if not weights.any():
        raise ValueError("the whole group's indicator is constant, so it has no spectrum")
    return weights / weights.sum()


def counting_function(group: Group, h: AnySubgroup, sigma: int) -> Int[np.ndarray, " element"]:
    """How many cosets σHᵢ hold each element, over H's k conjugates: k / index on average."""
    elements = _elements(group, h)
    # Conjugating by all of G lists each Hᵢ once for every element of the normaliser.
    counts = np.bincount(group.conjugates(elements).ravel(), minlength=group.order)
    normaliser_order = len(conjugators(group, h, h)) * len(elements)
    return counts[group.table[group.inverse[sigma]]] // normaliser_order


def _elements(group: Group, h: AnySubgroup) -> Int[np.ndarray, " member"]:
    if isinstance(h, Subgroup):
        return h.elements
    elements = np.unique(np.asarray(h))
    if not (
        len(elements)
        and elements.dtype.kind in "iu"
        and 0 <= elements[0] <= elements[-1] < group.order
        and membership(group, elements)[group.table[np.ix_(elements, elements)]].all()
    ):
        raise ValueError(f"the elements {elements} are not a subgroup of {group.name}")
    return elements


def _labels(group: Group, keys: Int[np.ndarray, " element"]) -> Int[np.ndarray, " element"]:
    return np.unique(np.where(keys == keys[group.identity], -1, keys), return_inverse=True)[1]
