"""The search for every subgroup, one conjugacy class at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from lit_grok.errors import InputError

if TYPE_CHECKING:
    from lit_grok.groups.group import Group

MAX_SUBGROUPS = 10_000

# A subgroup as its ascending elements, with some elements that generate it.
Generated = tuple[Int[np.ndarray, " member"], list[int]]


class TooManySubgroups(InputError):
    """The group has more than MAX_SUBGROUPS subgroups. All but its lattice is still at hand."""


def membership(group: Group, elements: np.ndarray | Sequence[int]) -> Bool[np.ndarray, " element"]:
    inside = np.zeros(group.order, dtype=bool)
    inside[elements] = True
    return inside


def closure(group: Group, generators: Sequence[int]) -> Int[np.ndarray, " member"]:
    """The least subgroup that holds the generators."""
    inside = membership(group, [group.identity])
    size = 0
    while size < len(members := np.flatnonzero(inside)):
        size = len(members)
        # The generators alone would do; a few members besides make the growth geometric.
        steps = [*generators, *members[:: 1 + size // 8]]
        inside[group.table[members[:, None], steps]] = True
    return members


def generating_set(group: Group, elements: Int[np.ndarray, " member"]) -> list[int]:
    """At most log₂ n of the elements, which generate what all of them do."""
    generators: list[int] = []
    while len(outside := elements[~membership(group, closure(group, generators))[elements]]):
        generators.append(int(outside[0]))
    return generators


def prime_divisors(n: int) -> list[int]:
    return [p for p in range(2, n + 1) if n % p == 0 and all(p % q for q in range(2, p))]


def subgroup_classes(group: Group) -> list[list[Generated]]:
    """Every subgroup, by conjugacy class.

    A subgroup K ≠ 1 is ⟨H, g⟩ for a smaller H and a g with gᵖ in H, p prime. Unless K is perfect,
    H can be taken normal in K; and a perfect K lies in the last term of G's derived series.
    """
    power_maps = {p: _power_map(group, p) for p in prime_divisors(group.order)}
    in_core = membership(group, _perfect_core(group))
    trivial = np.array([group.identity])
    classes: list[list[Generated]] = [[(trivial, [])]]
    known = {trivial.tobytes()}
    for conjugates in classes:  # grows as it is read
        for larger in _extensions(group, conjugates[0], power_maps, in_core):
            if larger[0].tobytes() in known:
                continue
            classes.append(list(_conjugates(group, larger)))
            known.update(elements.tobytes() for elements, _ in classes[-1])
            if len(known) > MAX_SUBGROUPS:
                raise TooManySubgroups(
                    f"{group.name} has more than {MAX_SUBGROUPS:,} subgroups, the most that are "
                    "listed; training and the instruments on irreps do not need them"
                )
    return classes


def _extensions(
    group: Group,
    subgroup: Generated,
    power_maps: dict[int, Int[np.ndarray, " element"]],
    in_core: Bool[np.ndarray, " element"],
) -> Iterator[Generated]:
    elements, generators = subgroup
    inside = membership(group, elements)
    normalises = _normalises(group, subgroup)
    eligible = (normalises | in_core if in_core[elements].all() else normalises) & ~inside
    for p, power in power_maps.items():
        untried = eligible & inside[power]
        while untried[g := int(untried.argmax())]:
            if normalises[g]:
                cosets = [elements]
                for _ in range(p - 1):
                    cosets.append(group.table[g, cosets[-1]])
                larger = np.sort(np.concatenate(cosets))
                untried[larger] = False
            else:
                larger = closure(group, [*generators, g])
                # Conjugating g by H's normaliser, or multiplying it by H, gives no new class.
                alike = np.unique(group.conjugates([g])[normalises])
                untried[group.table[elements[:, None], alike]] = False
            yield larger, [*generators, g]


def _normalises(group: Group, subgroup: Generated) -> Bool[np.ndarray, " element"]:
    elements, generators = subgroup
    return np.all(membership(group, elements)[group.conjugates(generators)], axis=1)


def _conjugates(group: Group, subgroup: Generated) -> Iterator[Generated]:
    """One for each left coset of the normaliser."""
    elements, generators = subgroup
    normaliser = np.flatnonzero(_normalises(group, subgroup))
    untried = np.ones(group.order, dtype=bool)
    while untried[g := int(untried.argmax())]:
        untried[group.table[g, normaliser]] = False
        image = group.table[group.table[g], group.inverse[g]]
        yield np.sort(image[elements]), image[generators].tolist()


def _power_map(group: Group, exponent: int) -> Int[np.ndarray, " element"]:
    power = elements = np.arange(group.order)
    for _ in range(exponent - 1):
        power = group.table[power, elements]
    return power


def _perfect_core(group: Group) -> Int[np.ndarray, " member"]:
    """The last term of the derived series."""
    term = np.arange(group.order)
    while True:
        products = group.table[np.ix_(term, term)]
        commutators = np.flatnonzero(
            membership(group, group.table[products, group.inverse[products.T]])
        )
        derived = closure(group, generating_set(group, commutators))
        if len(derived) == len(term):
            return term
        term = derived
