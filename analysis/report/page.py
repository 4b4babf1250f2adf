"""report.html: one file that holds its own style and pictures, and has no script."""

from base64 import b64encode
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.inspect_parts import Json
from analysis.report.gallery import FOLDER
from analysis.report.measures import title
from analysis.report.traces import FIT_SNAPSHOTS


def render_page(found: Json, previews: Mapping[str, bytes]) -> str:
    environment = Environment(
        loader=PackageLoader("analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "p": p_value, "measure": title}
    environment.globals |= {
        "pictures": {name: b64encode(data).decode() for name, data in previews.items()},
        "folder": FOLDER,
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


def p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
