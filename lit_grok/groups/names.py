"""Group names: `C113`, `Dih(104)`, `C25:C5@6`, `Q8xD7`, `C2^5`, `SL(2,3)`, `SmallGroup(32,19)`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial, reduce
from math import factorial, prod

import numpy as np

from lit_grok.errors import InputError
from lit_grok.groups import catalogue, families, matrices
from lit_grok.groups.axioms import MAX_ORDER
from lit_grok.groups.permutations import parse_permutations, permutation_table
from lit_grok.groups.subgroups import prime_divisors

FORMS = (
    "C113 (cyclic), D52 or Dih(104) (dihedral, order 104), Dic26 or Dic(104) (dicyclic), Q8, "
    "QD32, S5, A5, F20, Heis5, C25:C5@6 (semidirect), SL(2,3), GL(2,3), PSL(2,7), PGL(2,5), "
    "GAP's SmallGroup(32,19), DihedralGroup(8) or Group((1,2,3),(1,2)), products such as Q8xD7 or "
    "C2^5, or the path of a Cayley table such as ./table.csv"
)

# Any factorial from 8! on is over the limit, so a larger one is never worked out.
_FAMILIES: dict[str, tuple[Callable[[int], int], Callable[[int], np.ndarray]]] = {
    "C": (lambda n: n, families.cyclic),
    "D": (lambda n: 2 * n, families.dihedral),
    "Dic": (lambda n: 4 * n, families.dicyclic),
    "Q": (lambda n: n, lambda n: families.dicyclic(n // 4)),
    "QD": (lambda n: n, families.quasidihedral),
    "S": (lambda n: factorial(min(n, 8)), families.symmetric),
    "A": (lambda n: max(1, factorial(min(n, 8)) // 2), families.alternating),
    "Heis": (lambda n: n**3, families.heisenberg),
}
# NAME(k) is the family's member k / step. So it is in GAP, whose dihedral groups go by their order.
_CALLS = {
    **dict.fromkeys(("dih", "dihedralgroup"), ("D", 2)),
    **dict.fromkeys(("dic", "dicyclicgroup", "quaterniongroup"), ("Dic", 4)),
    "cyclicgroup": ("C", 1),
    "symmetricgroup": ("S", 1),
    "alternatinggroup": ("A", 1),
}
_PREFIXES = {family.lower(): family for family in _FAMILIES} | {"sd": "QD", "z": "C"}
_WORDS = _PREFIXES | {
    "cyclic": "C",
    "dihedral": "D",
    "dicyclic": "Dic",
    "quaternion": "Q",
    "quasidihedral": "QD",
    "semidihedral": "QD",
    "frobenius": "F",
    "sym": "S",
    "symmetric": "S",
    "alt": "A",
    "alternating": "A",
    "h": "Heis",
    "heisenberg": "Heis",
}
_MAX_LENGTH = 2000


@dataclass(frozen=True)
class _Factor:
    name: str
    order: int
    build: Callable[[], np.ndarray]


def named_table(spec: str) -> tuple[str, np.ndarray]:
    """The canonical name and the table. No table past the largest order is ever built."""
    text = spec.lower().replace("_", " ")
    if "group" in text:  # (1 2 3) is a cycle, and not the point 123
        text = re.sub(r"(?<=[0-9])\s+(?=[0-9])", ",", text)
    text = "".join(text.split())
    if len(text) > _MAX_LENGTH:
        raise InputError(f"group {spec[:20]!r}…: a name has at most {_MAX_LENGTH:,} characters")
    factors = [_power(part, spec) for part in re.split("[x×]", text)]
    if prod(factor.order for factor in factors) > MAX_ORDER:
        raise InputError(
            f"group {spec!r} is too large: the largest accepted order is {MAX_ORDER:,} "
            "(S6 has order 720, and S7 5,040)"
        )
    table = reduce(families.direct_product, [factor.build() for factor in factors])
    return "x".join(factor.name for factor in factors), table


def _power(text: str, spec: str) -> _Factor:
    match = re.fullmatch(r"(.+)\^([1-9][0-9]*)", text)
    if not match:
        return _factor(text, spec)
    base, exponent = _factor(match[1], spec), int(match[2])
    # From this exponent on, a power is either trivial or over the limit.
    copies = min(exponent, MAX_ORDER.bit_length())
    return _Factor(
        base.name if exponent == 1 else f"{base.name}^{exponent}",
        base.order**copies,
        lambda: reduce(families.direct_product, [base.build()] * copies),
    )


def _factor(text: str, spec: str) -> _Factor:
    if match := re.fullmatch(r"c([0-9]+):c([0-9]+)(?:@(-?[0-9]+))?", text):
        return _semidirect(int(match[1]), int(match[2]), match[3], spec)
    if (match := re.fullmatch(r"([a-z]+)\(([0-9]+)\)", text)) and match[1] in _CALLS:
        family, step = _CALLS[match[1]]
        n, remainder = divmod(int(match[2]), step)
        if match[1] == "quaterniongroup" and n > 1 and not (remainder or n & (n - 1)):
            return _member("Q", 4 * n, spec)
        if remainder or (not n and step > 1):
            raise InputError(
                f"group {spec!r}: the number in brackets is the order, which must be a positive "
                f"multiple of {step}; {family}n has order {step}n"
            )
        return _member(family, n, spec)
    match = re.fullmatch(r"([a-z]+)([0-9]+)", text)
    if match and match[1] in _PREFIXES:
        return _member(_PREFIXES[match[1]], int(match[2]), spec)
    for pattern, make in _OTHER_FORMS.items():
        if match := re.fullmatch(pattern, text):
            try:
                return make(*match.groups())
            except InputError as error:
                raise InputError(f"group {spec!r}: {error}") from None
    raise InputError(f"unknown group {spec!r}{_suggestion(text)} Accepted forms: {FORMS}")


def _member(family: str, n: int, spec: str) -> _Factor:
    if n < 1:
        raise InputError(f"group {spec!r}: the number after {family} must be 1 or more")
    if family == "Q" and (n < 8 or n & (n - 1)):
        raise InputError(
            f"group {spec!r}: the quaternion groups are Q8, Q16, Q32 and so on; "
            "Dic(n) is the dicyclic group of any order n that 4 divides"
        )
    if family == "QD" and (n < 16 or n & (n - 1)):
        raise InputError(f"group {spec!r}: the quasidihedral groups are QD16, QD32, QD64 and so on")
    order, build = _FAMILIES[family]
    return _Factor(f"{family}{n}", order(n), lambda: build(n))


def _semidirect(m: int, k: int, action: str | None, spec: str) -> _Factor:
    if m < 2 or k < 1:
        raise InputError(f"group {spec!r}: Cm:Ck@r needs m ≥ 2 and k ≥ 1")
    r = int(action or 0) % m
    if m * k <= MAX_ORDER and pow(r, k, m) != 1:
        choices = [str(s) for s in range(1, m) if pow(s, k, m) == 1]
        raise InputError(
            f"group {spec!r}: in C{m}:C{k}@r the generator of C{k} acts as x → x^r, so r^{k} must "
            f"be 1 modulo {m}; r can be {', '.join(choices[:12])}{', …' * (len(choices) > 12)}"
        )
    return _Factor(f"C{m}:C{k}@{r}", m * k, lambda: families.metacyclic(m, k, r))


def _frobenius(order: str) -> _Factor:
    """Cp:Ck with a faithful action, which its order fixes: p is the largest prime factor."""
    n = int(order)
    if n > MAX_ORDER:
        raise InputError(f"the largest accepted order is {MAX_ORDER:,}")
    p = max(prime_divisors(n), default=2)
    k = n // p
    for r in range(2, p):
        if pow(r, k, p) == 1 and len({pow(r, power, p) for power in range(k)}) == k:
            return _Factor(f"F{n}", n, partial(families.metacyclic, p, k, r))
    raise InputError(
        "the number after F is the order p·k, for a prime p and a k > 1 that divides p − 1, as in "
        "F20 (the affine group modulo 5), F21 or F42"
    )


def _linear(kind: str, size: str, field: str) -> _Factor:
    kind, n, q = kind.upper(), int(size), int(field)
    if n < 2 or q < 2 or (q <= MAX_ORDER and len(prime_divisors(q)) > 1):
        raise InputError(f"{kind}(n,q) needs n ≥ 2, and a prime or a prime's power as q")
    # From n = 4 on all are over the limit, so a larger one's order is never worked out.
    order = matrices.order(kind, min(n, 4), q)
    return _Factor(f"{kind}({n},{q})", order, lambda: matrices.table(kind, n, q))


def _catalogued(order: str, number: str) -> _Factor:
    table = catalogue.small_group_table(int(order), int(number))
    return _Factor(catalogue.small_group_name(int(order), int(number)), len(table), lambda: table)


def _generated(generators: str) -> _Factor:
    table = permutation_table(parse_permutations(generators))
    return _Factor(f"Group({generators.strip('[]')})", len(table), lambda: table)


_OTHER_FORMS: dict[str, Callable[..., _Factor]] = {
    r"f([0-9]+)": _frobenius,
    r"(p?[sg]l)\(([0-9]+),([0-9]+)\)": _linear,
    r"smallgroup\(\[?([0-9]+),([0-9]+)\]?\)": _catalogued,
    r"group\((.*)\)": _generated,
}


def _suggestion(text: str) -> str:
    if text.startswith(("smallgroups(", "twins(")):
        return "; that form stands for several groups, in a space or --set, and here one is needed."
    match = re.fullmatch(r"([a-z]+)[^a-z0-9]*([0-9]+)\W*", text)
    if not match:
        return "."
    word, n = match[1].removesuffix("group"), match[2]
    close = get_close_matches(word, [*_WORDS, "dih"], n=1)
    if not close:
        return "."
    family, k = _WORDS.get(close[0], "D"), int(n)
    if family == "Q" and k & (k - 1):
        return f"; did you mean Dic({k}) (order {k})?" if k % 4 == 0 else "."
    if (step := {"D": 2, "Dic": 4}.get(family)) and k % step == 0:  # authors count them both ways
        by_order = "Dih" if family == "D" else family
        return f"; did you mean {family}{k} (order {step * k}) or {by_order}({k}) (order {k})?"
    return f"; did you mean {family}{k}?"
