"""The parts of an inspection, as the report still names them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.inspecting import choice
from lit_grok.errors import InputError
from lit_grok.instruments.registry import Instrument, find_instrument
from lit_grok.naming.spec import split_outside_brackets

JOINED = ("blocks", "fit", "probes", "neurons")
_TAKEN = {
    *("run", "group", "order", "model", "snapshot", "epoch", "undefined", "traces", "none"),
    *("accuracy", "loss", "test_accuracy", "test_loss", "product_share", "residual", *JOINED),
}


@dataclass(frozen=True)
class Part:
    """`instrument` is None for a joined part. `given` names it to another process."""

    name: str
    instrument: Instrument[Any] | None = None
    typed: str = ""

    @property
    def given(self) -> str:
        return self.typed or self.name

    def __str__(self) -> str:
        return self.name


def default_parts() -> list[Part]:
    return [Part(p.name, None if p.name in JOINED else p) for p in choice.default_parts()]


def find_parts(
    given: Iterable[str | Part | Instrument[Any]], also: Sequence[str] = ()
) -> list[Part]:
    """`also` are further names that the caller understands."""
    parts: dict[str, Part] = {}
    for one in given:
        if isinstance(one, str) and one.strip().lower() in (*JOINED, *also):
            one = Part(one.strip().lower())
        elif not isinstance(one, Part):
            found = find_instrument(one, Path.cwd(), [*JOINED, *also])
            if found.code and found.name in _TAKEN:
                raise InputError(
                    f"an instrument of yours cannot be called `{found.name}`; rename it"
                )
            one = Part(found.label, found, one if isinstance(one, str) else "")
        known = parts.setdefault(one.name, one)
        if (known.instrument and known.instrument.code) != (one.instrument and one.instrument.code):
            raise InputError(f"two instruments are called `{one.name}`; rename one")
    return [*parts.values()]


def chosen_parts(
    only: str | None, instruments: Sequence[str], also: Sequence[str] = ()
) -> list[Part]:
    """What `--only` names, or else the default parts and `also`; and each `--instrument`."""
    try:
        named = [*default_parts(), *also] if only is None else split_outside_brackets(only, ",")
        return find_parts([*named, *instruments], also)
    except InputError as error:
        raise InputError(f"{'--instrument' if only is None else '--only'}: {error}") from None
