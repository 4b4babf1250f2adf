"""report.html: one file that holds its own style and pictures, and has no script."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.report.gallery import FOLDER
from analysis.report.ranking import INVARIANTS
from analysis.report.traces import FIT_SNAPSHOTS
from lit_grok.config import FIRST_KEYS, RunConfig
from lit_grok.instruments.result import Json


def render_page(found: Json, previews: Mapping[str, bytes]) -> str:
    environment = Environment(
        loader=PackageLoader("analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "p": p_value,
        "ranked": _ranked,
        "most_unequal": _most_unequal,
    }
    environment.globals |= {
        "pictures": {name: b64encode(data).decode() for name, data in previews.items()},
        "folder": FOLDER,
        "invariants": INVARIANTS,
        "defaults": RunConfig.defaults(),
        "first_keys": FIRST_KEYS,
        "fit_snapshots": FIT_SNAPSHOTS,
    }
    return environment.get_template("report.html").render(found)


def number(value: float | None, decimals: int | None = 3) -> str:
    """With `decimals=None`, three significant digits: a ratio of 0.0004 is not 0.000."""
    if value is None:
        return "undefined"
    if decimals is None:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{round(value, decimals) + 0.0:,.{decimals}f}".replace("-", "−")


def p_value(estimate: Json) -> str:
    """Corrected for the number of tests in its family."""
    if (p := estimate["p_corrected"] or estimate["p"]) is None:
        return ""
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def _ranked(groups: Sequence[Json], ranking: Sequence[str]) -> list[Json]:
    places = {name: place for place, name in enumerate(ranking)}
    return sorted(groups, key=lambda group: places.get(group["group"], len(places)))


def _most_unequal(pairs: Sequence[Json]) -> list[Json]:
    def distance(pair: Json) -> float:
        return abs(math.log(pair["grok"]["restricted_mean"]["ratio"]["value"] or 1))

    return sorted(pairs, key=distance, reverse=True)
