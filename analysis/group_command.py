"""The `group` command: what is known of a group before any training, for a person or as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from rich.console import Console

from lit_grok.groups import Group, SubgroupClass, TooManySubgroups, fixed_dims, load_group
from lit_grok.groups.catalogue import small_group_id, small_group_name
from lit_grok.groups.invariants import Invariants, invariants

# Past these sizes a table is no longer read by eye; the JSON is always whole.
MAX_ROWS = 200
MAX_CHARACTERS = 40

Table = list[list[str]]


def show_group(spec: str, as_json: bool) -> None:
    group = load_group(spec)
    facts = group_facts(group)
    if as_json:
        print(json.dumps(facts))
        return
    # Names come from users' files, and subgroup names hold colons: neither is markup or emoji.
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(f"{group.name}: a group of order {group.order}", style="bold")
    if facts["small_group_id"]:
        console.print(f"It is isomorphic to {small_group_name(*facts['small_group_id'])}.")
    console.print(f"The identity is element {group.identity}.")
    console.print(f"The centre has order {facts['centre_order']}.")
    orders = ", ".join(f"{k}×{count}" for k, count in facts["element_orders"].items())
    console.print(f"Element orders (order×how many): {orders}", soft_wrap=False)

    values = ([field.name, f"{facts[field.name]:.4g}"] for field in fields(Invariants))
    _section(console, "Invariants", [["name", "value"], *values])
    _section(console, f"Conjugacy classes: {facts['n_classes']}", _class_table(facts))
    irreps = [["dimension", "indicator", "how many"], *(map(str, row) for row in facts["irreps"])]
    _section(console, f"Irreps: {facts['n_classes']}", [list(row) for row in irreps])
    _characters(console, group)
    _section(console, f"Real blocks: {facts['n_real_blocks']}", _block_table(facts))
    if facts["subgroup_classes"] is None:
        _section(console, "Subgroups: not listed", [])
        console.print(f"{facts['subgroups_not_listed']}.", soft_wrap=False)
    else:
        title = (
            f"Subgroups: {facts['n_subgroups']} in {facts['n_subgroup_classes']} classes, "
            f"{facts['n_normal_subgroups']} normal"
        )
        _section(console, title, _subgroup_table(facts))


def group_facts(group: Group) -> dict[str, Any]:
    """The command's JSON. `irreps` lists [dimension, Frobenius-Schur indicator, how many]."""
    irreps = Counter((irrep.dim, irrep.indicator) for irrep in group.irreps)
    return {
        "name": group.name,
        "order": group.order,
        "small_group_id": list(found) if (found := small_group_id(group)) else None,
        "digest": group.digest,
        "identity": group.identity,
        "n_classes": len(group.classes),
        "irreps": [[*kind, count] for kind, count in sorted(irreps.items())],
        "n_real_blocks": len(group.blocks),
        **asdict(invariants(group)),
        "element_orders": {
            str(order): count
            for order, count in sorted(Counter(group.element_orders.tolist()).items())
        },
        "classes": [
            {"element_order": int(group.element_orders[members[0]]), "elements": members.tolist()}
            for members in group.classes
        ],
        "blocks": [
            {
                "name": block.name,
                "irrep_dim": block.irrep_dim,
                "indicator": block.indicator,
                "kind": block.kind,
                "block_dim": block.block_dim,
                "baseline": block.baseline,
                "kernel_order": len(block.kernel),
            }
            for block in group.blocks
        ],
    } | _subgroup_facts(group)


def _subgroup_facts(group: Group) -> dict[str, Any]:
    try:
        lattice = group.lattice
    except TooManySubgroups as error:
        keys = ("n_subgroups", "n_subgroup_classes", "n_normal_subgroups", "subgroup_classes")
        return dict.fromkeys(keys) | {"subgroups_not_listed": str(error)}
    return {
        "n_subgroups": len(lattice.subgroups),
        "n_subgroup_classes": len(lattice.classes),
        "n_normal_subgroups": sum(c.normal for c in lattice.classes),
        "subgroup_classes": [_subgroup_class_facts(group, c) for c in lattice.classes],
        "subgroups_not_listed": None,
    }


def _subgroup_class_facts(group: Group, subgroups: SubgroupClass) -> dict[str, Any]:
    fixed = fixed_dims(group, subgroups.representative)
    return {
        "name": subgroups.name,
        "order": subgroups.order,
        "normal": subgroups.normal,
        "n_conjugates": len(subgroups.members),
        "n_cosets": subgroups.index,
        "n_double_cosets": int(fixed @ fixed),
        "representative": subgroups.representative.elements.tolist(),
    }


def _class_table(facts: dict[str, Any]) -> Table:
    table = [["class", "size", "order", "elements"]]
    for number, c in enumerate(facts["classes"]):
        size = len(c["elements"])
        elements = " ".join(map(str, c["elements"][:8])) + (" …" if size > 8 else "")
        table.append([f"c{number}", str(size), str(c["element_order"]), elements])
    return table


def _block_table(facts: dict[str, Any]) -> Table:
    table = [["block", "type", "irrep dim", "indicator", "block dim", "baseline", "kernel order"]]
    for b in facts["blocks"]:
        sizes = [str(b[key]) for key in ("irrep_dim", "indicator", "block_dim")]
        table.append([b["name"], b["kind"], *sizes, f"{b['baseline']:.4f}", str(b["kernel_order"])])
    return table


def _subgroup_table(facts: dict[str, Any]) -> Table:
    table = [["subgroup", "order", "conjugates", "cosets", "double cosets", "normal"]]
    for c in facts["subgroup_classes"]:
        counts = [str(c[key]) for key in ("order", "n_conjugates", "n_cosets", "n_double_cosets")]
        table.append([c["name"], *counts, "yes" if c["normal"] else "no"])
    return table


def _characters(console: Console, group: Group) -> None:
    """One row a block, in panels of columns that fit the terminal."""
    count = len(group.classes)
    shown = count if count <= MAX_CHARACTERS else 6
    blocks = group.blocks[:MAX_ROWS]
    values = group.characters.values[[block.irrep_indices[0] for block in blocks], :shown]
    columns = [[f"c{c}", *map(_character_text, values[:, c])] for c in range(shown)]
    names = ["block", *(block.name for block in blocks)]

    _section(console, "Character table, to three decimals", [])
    if any(block.kind == "complex" for block in blocks):
        console.print("A block whose name ends in c also holds the conjugate of its row.")
    if shown < count or len(blocks) < len(group.blocks):
        console.print(
            f"The first {shown} of {count} classes; Group.characters has the whole table."
        )
    for number, panel in enumerate(_panels(columns, console.width - max(map(len, names)) - 2)):
        if number:
            console.print()
        _print_table(console, [list(row) for row in zip(names, *panel, strict=True)])


def _panels(columns: Table, width: int) -> Iterator[Table]:
    panel: Table = []
    for column in columns:
        if panel and sum(max(map(len, c)) + 2 for c in [*panel, column]) > width:
            yield panel
            panel = []
        panel.append(column)
    yield panel


def _character_text(value: complex) -> str:
    real, imag = np.round([value.real, value.imag], 3) + 0.0  # adding 0.0 turns −0 into 0
    if not imag:
        return f"{real:g}"
    return (f"{real:g}{imag:+g}i" if real else f"{imag:g}i").replace("1i", "i", int(abs(imag) == 1))


def _section(console: Console, title: str, table: Table) -> None:
    console.print(f"\n{title}", style="bold")
    if table:
        _print_table(console, table[: MAX_ROWS + 1])
    if len(table) > MAX_ROWS + 1:
        console.print(f"… and {len(table) - MAX_ROWS - 1:,} more, which --json lists.")


def _print_table(console: Console, table: Sequence[Sequence[str]]) -> None:
    """Padded by hand: rich's own tables cut digits off when the terminal is narrow."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    left = [i == 0 or title in ("type", "elements") for i, title in enumerate(table[0])]
    header, *rows = (
        "  ".join(
            cell.ljust(width) if flush else cell.rjust(width)
            for cell, width, flush in zip(row, widths, left, strict=True)
        ).rstrip()
        for row in table
    )
    console.print(f"  {header}", style="dim")
    console.print("\n".join(f"  {row}" for row in rows))
