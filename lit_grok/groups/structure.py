"""The usual name of each subgroup's isomorphism type. Every rule here is a proof, not a guess."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from lit_grok.groups.subgroups import Generated, membership, prime_divisors

if TYPE_CHECKING:
    from lit_grok.groups.group import Group

# No other group of the same order has these element orders: {element order: how many}.
_BY_ELEMENT_ORDERS = {
    "S3": {1: 1, 2: 3, 3: 2},
    "A4": {1: 1, 2: 3, 3: 8},
    "S4": {1: 1, 2: 9, 3: 8, 4: 6},
    "A5": {1: 1, 2: 15, 3: 20, 5: 24},
    "S5": {1: 1, 2: 25, 3: 20, 4: 30, 5: 24, 6: 20},
    "A6": {1: 1, 2: 45, 3: 80, 4: 90, 5: 144},
    "S6": {1: 1, 2: 75, 3: 80, 4: 180, 5: 144, 6: 240},
}


@dataclass(frozen=True)
class _Named:
    """Sets are the bits of an int, because the search for direct factors compares many pairs."""

    elements: int
    centraliser: int
    order: int
    structure: str


def structures(group: Group, classes: list[list[Generated]]) -> list[str]:
    """A name for each class, given in ascending order; `G72` is an unrecognised one of order 72."""
    commutes = group.table == group.table.T
    names: list[str] = []
    named: list[_Named] = []
    for conjugates in classes:
        elements, generators = conjugates[0]
        if commutes[np.ix_(generators, generators)].all():
            name = _abelian(group.element_orders[elements])
        else:
            name = (
                _family(group, elements)
                or _direct_product(_bits(membership(group, elements)), named)
                or _semidirect_product(group, conjugates[0])
                or f"G{len(elements)}"
            )
        names.append(name)
        for elements, generators in conjugates:
            inside, centraliser = membership(group, elements), np.all(commutes[generators], axis=0)
            named.append(_Named(_bits(inside), _bits(centraliser), len(elements), name))
    return names


def _bits(inside: Bool[np.ndarray, " element"]) -> int:
    return int.from_bytes(np.packbits(inside).tobytes(), "big")


def _abelian(orders: Int[np.ndarray, " member"]) -> str:
    """The invariant factors. Each Cₘ multiplies the number of solutions of xᵏ = 1 by gcd(k, m)."""
    ks = np.unique(orders)
    solutions = (ks[:, None] % orders == 0).sum(axis=1)
    factors: Counter[int] = Counter()
    while solutions[-1] > 1:
        exponent = int(ks[solutions.argmax()])
        factors[exponent] += 1
        solutions //= np.gcd(ks, exponent)
    parts = [f"C{m}^{k}" if k > 2 else "x".join([f"C{m}"] * k) for m, k in factors.items()]
    return "x".join(parts) or "C1"


def _family(group: Group, elements: Int[np.ndarray, " member"]) -> str | None:
    """For a subgroup that is not abelian."""
    n, orders = len(elements), group.element_orders[elements]
    counts = Counter(orders.tolist())
    for name, expected in _BY_ELEMENT_ORDERS.items():
        if counts == expected:
            return name
    exponent = max(counts)
    if n == exponent**3 and prime_divisors(n) == [exponent]:
        return f"Heis{exponent}"
    if n == 2 * exponent:
        x = elements[orders.argmax()]
        y = np.setdiff1d(elements, group.powers(x))[0]
        if group.table[y, x] == group.table[group.inverse[x], y]:
            if group.element_orders[y] == 2:
                return f"D{n // 2}"
            return f"Dic{n // 4}" if n & (n - 1) else f"Q{n}"
    return None


def _direct_product(whole: int, named: list[_Named]) -> str | None:
    """H = A × B when A and B commute, meet only in the identity, and |A|·|B| = |H|."""
    order = whole.bit_count()
    parts = [part for part in named if part.elements | whole == whole]
    for a in parts:
        centre = (a.centraliser & a.elements).bit_count()
        room = a.centraliser & whole
        if centre == a.order or room.bit_count() * a.order != order * centre:
            continue
        for b in parts:
            if (
                a.order * b.order == order
                and b.elements | room == room
                and (a.elements & b.elements).bit_count() == 1
            ):
                return f"{a.structure}x{b.structure}"
    return None


def _semidirect_product(group: Group, subgroup: Generated) -> str | None:
    """Cm:Ck@r for the largest m and then the least r. The affine group modulo a prime is Fn."""
    elements, generators = subgroup
    orders = group.element_orders[elements]
    untried = membership(group, elements)
    found = []
    for x in elements[np.argsort(-orders, kind="stable")]:
        if not untried[x]:
            continue
        powers = group.powers(x)
        m, k = len(powers), len(elements) // len(powers)
        untried[powers[group.element_orders[powers] == m]] = False
        logarithm = np.full(group.order, -1)
        logarithm[powers] = np.arange(m)
        action = logarithm[group.conjugates([x])[:, 0]]
        if (action[generators] < 0).any():
            continue
        ys = power = elements[orders == k]
        for _ in range(k - 1):
            outside = logarithm[power] < 0
            ys, power = ys[outside], group.table[power[outside], ys[outside]]
        if len(ys):
            found.append((m, k, int(action[ys].min())))
    if not found:
        return None
    m, k, r = min(found, key=lambda triple: (-triple[0], triple[2]))
    if k == m - 1 == len({pow(r, power, m) for power in range(k)}):
        return f"F{m * k}"
    return f"C{m}:C{k}@{r}"
