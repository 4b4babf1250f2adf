"""Group names: `C113`, `Dih(104)`, `C25:C5@6`, `Q8xD7`, `C2^5`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from math import factorial, prod

import numpy as np

from lit_grok.errors import InputError
from lit_grok.groups import families
from lit_grok.groups.axioms import MAX_ORDER

FORMS = (
    "C113 (cyclic), D52 or Dih(104) (dihedral, order 104), Dic26 or Dic(104) (dicyclic), Q8, S5, "
    "A5, Heis5, C25:C5@6 (semidirect), products such as Q8xD7 or C2^5, or the path of a Cayley "
    "table such as ./table.csv"
)

# Any factorial from 8! on is over the limit, so a larger one is never worked out.
_FAMILIES: dict[str, tuple[Callable[[int], int], Callable[[int], np.ndarray]]] = {
    "C": (lambda n: n, families.cyclic),
    "D": (lambda n: 2 * n, families.dihedral),
    "Dic": (lambda n: 4 * n, families.dicyclic),
    "Q": (lambda n: n, lambda n: families.dicyclic(n // 4)),
    "S": (lambda n: factorial(min(n, 8)), families.symmetric),
    "A": (lambda n: max(1, factorial(min(n, 8)) // 2), families.alternating),
    "Heis": (lambda n: n**3, families.heisenberg),
}
_BY_ORDER = {"dih": ("D", 2), "dic": ("Dic", 4)}
_WORDS = {family.lower(): family for family in _FAMILIES} | {
    "z": "C",
    "cyclic": "C",
    "dihedral": "D",
    "dicyclic": "Dic",
    "quaternion": "Q",
    "sym": "S",
    "symmetric": "S",
    "alt": "A",
    "alternating": "A",
    "h": "Heis",
    "heisenberg": "Heis",
}
_MAX_LENGTH = 200


@dataclass(frozen=True)
class _Factor:
    name: str
    order: int
    build: Callable[[], np.ndarray]


def named_table(spec: str) -> tuple[str, np.ndarray]:
    """The canonical name and the table. Nothing is built until the order is known to be allowed."""
    text = "".join(spec.lower().split())
    if len(text) > _MAX_LENGTH:
        raise InputError(f"group {spec[:20]!r}…: a name has at most {_MAX_LENGTH} characters")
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
    if match := re.fullmatch(r"(dih|dic)\(([0-9]+)\)", text):
        family, step = _BY_ORDER[match[1]]
        n, remainder = divmod(int(match[2]), step)
        if remainder or not n:
            raise InputError(
                f"group {spec!r}: the number in brackets is the order, which must be a positive "
                f"multiple of {step}; {family}n has order {step}n"
            )
        return _member(family, n, spec)
    match = re.fullmatch(r"([a-z]+)([0-9]+)", text)
    if match and match[1].capitalize() in _FAMILIES:
        return _member(match[1].capitalize(), int(match[2]), spec)
    raise InputError(f"unknown group {spec!r}{_suggestion(text)} Accepted forms: {FORMS}")


def _member(family: str, n: int, spec: str) -> _Factor:
    if n < 1:
        raise InputError(f"group {spec!r}: the number after {family} must be 1 or more")
    if family == "Q" and (n < 8 or n & (n - 1)):
        raise InputError(
            f"group {spec!r}: the quaternion groups are Q8, Q16, Q32 and so on; "
            "Dic(n) is the dicyclic group of any order n that 4 divides"
        )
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


def _suggestion(text: str) -> str:
    match = re.fullmatch(r"([a-z]+)[^a-z0-9]*([0-9]+)\W*", text)
    if not match:
        return "."
    word, n = match[1].removesuffix("group"), match[2]
    close = get_close_matches(word, [*_WORDS, "dih"], n=1)
    if not close:
        return "."
    if close[0] in ("dih", "dihedral") and int(n) % 2 == 0:
        return f"; did you mean D{n} (order {2 * int(n)}) or Dih({n}) (order {n})?"
    return f"; did you mean {_WORDS.get(close[0], 'D')}{n}?"
