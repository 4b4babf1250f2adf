"""The figures that `inspect` writes, into a run's analysis/figures."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from analysis.inspecting.choice import Part
from analysis.inspecting.inspection import Inspection
from analysis.pictures import head_figure, neuron_figure
from analysis.report.figures import style
from lit_grok.errors import Undefined
from lit_grok.runs.atomic import write_atomic

HEIGHT = 3.5  # inches, unless the instrument sets another


def write_figures(
    inspection: Inspection, parts: Sequence[Part], neurons: Sequence[int], heads: Sequence[int]
) -> Iterator[Path]:
    """Draw these parts where they apply, these neurons, and these heads in every layer."""
    s = inspection.snapshot

    def drawn(part: Part) -> Figure:
        inspection.draw(part, figure := style.new_figure(HEIGHT))
        return figure

    for part in parts:
        with suppress(Undefined):  # its text has said why
            yield _write(inspection, part.label, partial(drawn, part))
    for neuron in neurons:
        yield _write(inspection, f"neuron_{neuron}", partial(neuron_figure, s, neuron))
    for head in heads:
        for layer in range(s.config.n_layers):
            name = f"head_{head}_layer_{layer}" if s.config.n_layers > 1 else f"head_{head}"
            yield _write(inspection, name, partial(head_figure, s, head, layer))


def _write(inspection: Inspection, name: str, draw: Callable[[], Figure]) -> Path:
    with style.applied():
        draw().savefig(png := io.BytesIO(), format="png")
    folder = inspection.run.analysis_dir / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(
        path := folder / f"epoch_{inspection.snapshot.epoch:07d}.{name}.png", png.getvalue()
    )
    return path
