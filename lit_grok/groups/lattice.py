"""A group's subgroups and their conjugacy classes, ordered and named from the table alone."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from lit_grok.groups.arrays import frozen
from lit_grok.groups.structure import structures
from lit_grok.groups.subgroups import subgroup_classes

if TYPE_CHECKING:
    from lit_grok.groups.group import Group


@dataclass(frozen=True, eq=False)
class Subgroup:
    """`elements` ascend, `index` counts the cosets, and `class_index` is into `Lattice.classes`."""

    elements: Int[np.ndarray, " member"]
    index: int
    normal: bool
    class_index: int

    @property
    def order(self) -> int:
        return len(self.elements)


@dataclass(frozen=True, eq=False)
class SubgroupClass:
    """Conjugate subgroups. Classes that share a `structure` are named `S5_1`, `S5_2` and so on."""

    name: str
    structure: str
    members: tuple[Subgroup, ...] = field(repr=False)

    @property
    def representative(self) -> Subgroup:
        return self.members[0]

    @property
    def order(self) -> int:
        return self.representative.order

    @property
    def index(self) -> int:
        return self.representative.index

    @property
    def normal(self) -> bool:
        return self.representative.normal


@dataclass(frozen=True, eq=False)
class Lattice:
    """Classes ascend by order, then by their elements; `subgroups` lists them class by class."""

    classes: tuple[SubgroupClass, ...]
    subgroups: tuple[Subgroup, ...] = field(repr=False)


def build_lattice(group: Group) -> Lattice:
    found = [sorted(c, key=lambda member: member[0].tolist()) for c in subgroup_classes(group)]
    found.sort(key=lambda conjugates: (len(conjugates[0][0]), conjugates[0][0].tolist()))
    types = structures(group, found)
    totals, seen = Counter(types), Counter[str]()
    classes = []
    for class_index, (conjugates, structure) in enumerate(zip(found, types, strict=True)):
        seen[structure] += 1
        members = tuple(
            Subgroup(frozen(h), group.order // len(h), len(conjugates) == 1, class_index)
            for h, _ in conjugates
        )
        name = structure if totals[structure] == 1 else f"{structure}_{seen[structure]}"
        classes.append(SubgroupClass(name, structure, members))
    return Lattice(tuple(classes), tuple(member for c in classes for member in c.members))
