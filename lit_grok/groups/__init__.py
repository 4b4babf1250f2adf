"""Finite groups from their Cayley tables: characters, blocks, irreps, subgroups and cosets."""

from lit_grok.groups.axioms import MAX_ORDER
from lit_grok.groups.blocks import Block, block_energy
from lit_grok.groups.characters import CharacterTable
from lit_grok.groups.group import Group
from lit_grok.groups.load import is_table_path, load_group

__all__ = [
    "MAX_ORDER",
    "Block",
    "CharacterTable",
    "Group",
    "block_energy",
    "is_table_path",
    "load_group",
]
