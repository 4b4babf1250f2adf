"""A finite group, given by its Cayley table."""

from __future__ import annotations

import hashlib
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from lit_grok.groups.arrays import frozen
from lit_grok.groups.axioms import as_table, check_axioms
from lit_grok.groups.blocks import Block, find_blocks
from lit_grok.groups.characters import CharacterTable, character_table
from lit_grok.groups.irreps import Irrep, build_irreps
from lit_grok.groups.lattice import Lattice, build_lattice
from lit_grok.groups.subgroups import TooManySubgroups, generating_set


class Group:
    """The elements are 0 … n − 1, and `table[a, b]` is a·b. The identity may stand anywhere.

    All that derives from the table is computed on first use and kept. Arrays are read-only.
    """

    def __init__(self, table: ArrayLike, name: str = "G") -> None:
        self.table: Int[np.ndarray, "a b"] = as_table(table)
        check_axioms(self.table)
        self.name = name
        self.order = len(self.table)
        self.identity = int(np.flatnonzero(self.table[0] == 0)[0])

    @staticmethod
    def of(table: ArrayLike, name: str = "G") -> Group:
        """As `Group(table, name)`, but equal arguments share one instance and what it has kept."""
        cells = as_table(table)
        return _shared(cells.astype(np.int16).tobytes(), len(cells), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Group.of, (self.table.astype(np.int16), self.name)

    def __repr__(self) -> str:
        return f"Group({self.name!r}, order={self.order})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and (self.name, self.digest) == (other.name, other.digest)

    def __hash__(self) -> int:
        return hash((self.name, self.digest))

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the cells, row by row, as little-endian 64-bit integers."""
        return hashlib.sha256(self.table.astype("<i8").tobytes()).hexdigest()

    @cached_property
    def inverse(self) -> Int[np.ndarray, " element"]:
        """g · inverse[g] is the identity."""
        return frozen((self.table == self.identity).argmax(axis=1))

    @cached_property
    def element_orders(self) -> Int[np.ndarray, " element"]:
        """The least k > 0 with gᵏ the identity."""
        elements = np.arange(self.order)
        orders = np.zeros(self.order, dtype=np.int64)
        power, k = elements, 1
        while not orders.all():
            orders[(power == self.identity) & (orders == 0)] = k
            power, k = self.table[power, elements], k + 1
        return frozen(orders)

    @cached_property
    def generators(self) -> tuple[int, ...]:
        """At most log₂ n elements whose products give all."""
        return tuple(generating_set(self, np.arange(self.order)))

    def powers(self, g: int) -> Int[np.ndarray, " exponent"]:
        """g⁰, g¹, g², … up to the last before the identity returns."""
        powers = [self.identity]
        while (power := int(self.table[powers[-1], g])) != self.identity:
            powers.append(power)
        return np.array(powers)

    def conjugates(self, elements: ArrayLike) -> Int[np.ndarray, "by element"]:
        """Row g holds g·x·g⁻¹ for each x in `elements`."""
        return self.table[self.table[:, np.asarray(elements, dtype=int)], self.inverse[:, None]]

    @cached_property
    def class_of(self) -> Int[np.ndarray, " element"]:
        """Each element's conjugacy class: the identity's is 0, the rest go by least element."""
        least = self.conjugates(np.arange(self.order)).min(axis=0)
        least[self.identity] = -1
        return frozen(np.unique(least, return_inverse=True)[1])

    @cached_property
    def classes(self) -> tuple[Int[np.ndarray, " member"], ...]:
        """The elements of each conjugacy class, ascending."""
        count = int(self.class_of.max()) + 1
        return tuple(frozen(np.flatnonzero(self.class_of == c)) for c in range(count))

    @cached_property
    def centre(self) -> Int[np.ndarray, " member"]:
        """The elements that commute with all."""
        return frozen(np.flatnonzero((self.table == self.table.T).all(axis=1)))

    @cached_property
    def characters(self) -> CharacterTable:
        return character_table(self)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return find_blocks(self)

    @cached_property
    def block_basis(self) -> Float[np.ndarray, "element vector"]:
        """The blocks' bases side by side: an orthogonal n × n matrix."""
        return frozen(np.hstack([block.basis for block in self.blocks]))

    @cached_property
    def irreps(self) -> tuple[Irrep, ...]:
        """In the order of the character table's rows."""
        return build_irreps(self)

    @property
    def lattice(self) -> Lattice:
        """All subgroups. Raises TooManySubgroups past MAX_SUBGROUPS."""
        if isinstance(self._lattice_or_refusal, str):
            raise TooManySubgroups(self._lattice_or_refusal)
        return self._lattice_or_refusal

    @cached_property
    def _lattice_or_refusal(self) -> Lattice | str:
        # A refusal is kept too, or every snapshot of a run would repeat the search.
        try:
            return build_lattice(self)
        except TooManySubgroups as error:
            return str(error)


@lru_cache(maxsize=8)
def _shared(cells: bytes, order: int, name: str) -> Group:
    return Group(np.frombuffer(cells, dtype=np.int16).reshape(order, order), name)
