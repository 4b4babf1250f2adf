"""One run: its blocks at the measured snapshot, and their energy and the fits over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from analysis.inspecting.inspection import Inspection
from analysis.report.figures import style
from analysis.report.figures.heatmap import add_scale, draw_energy, figure_height
from analysis.report.record import BlockRise, BlockUse, Curves, Energy, Fits, Record
from analysis.report.runs import ReportedRun
from analysis.user_models import name_models
from lit_grok.errors import Undefined
from lit_grok.events import EventName
from lit_grok.groups import Group
from lit_grok.instruments.roles import KEPT_FACTOR, USED_NATS
from lit_grok.runs.snapshot import open_snapshot

Keys = dict[str, Line2D | Patch]  # of the legend

_ROLES = {"used, and kept": "#b2182b", "used, not kept": "#f4a582", "unused": "#c8c8c8"}
_EVENTS: dict[EventName, str] = {"fit": ":", "onset": "--", "grok": "-"}
_WORDS = {"abc": "o", "bca": "s", "cab": "^", "trace": "x"}
_NAMES = {"abc": "R² of ρ(a·b·c⁻¹)", "bca": "R² of ρ(b·c⁻¹·a)", "cab": "R² of ρ(c⁻¹·a·b)"}
_NAMES["trace"] = "R² of their trace"
_UNMEASURED = "not measured"


def of_instrument(run: ReportedRun, part: str, epoch: int, models: Sequence[str]) -> Figure:
    """The figure that an instrument draws of one of the run's snapshots."""
    name_models(models)
    inspection = Inspection(run.folder, open_snapshot(run.folder, epoch), [part], brief=True)
    figure = style.new_figure(3.5, 7.0)
    try:
        inspection.draw(inspection.parts[0], figure)
    except Undefined as error:
        figure.clear()
        style.say(figure.subplots(), f"Nothing is drawn, since {error}.")
    return figure


def draw(run: ReportedRun, record: Record) -> Figure:
    """The run's own figure. The three upper panels share their rows, one a block."""
    group, energy, curves = run.group(), record.energy, record.curves
    if energy and len(energy.epochs) == 1:
        energy = None
    height = figure_height(group.blocks if group else [])
    figure = style.new_figure(height + 2.1)
    layout: Any = [["heat", "energy", "cost"], ["fits", "key", "key"]]
    ratios = {"width_ratios": [2.6, 1, 1], "height_ratios": [height - 0.7, 1.7]}
    axes = figure.subplot_mosaic(layout, gridspec_kw=ratios)
    for name in ("heat", "fits"):
        style.epoch_axis(axes[name])

    keys: Keys = {}
    if energy and group:
        keys |= _heat_map(axes["heat"], run, group, energy, record.rises or [])
    else:
        style.say(axes["heat"], "there is only one snapshot" if record.energy else _UNMEASURED)
    if record.blocks:
        keys |= _bars(axes["energy"], axes["cost"], record.blocks, named=not (energy and group))
    else:
        style.say(axes["energy"], _UNMEASURED)
        style.say(axes["cost"], _UNMEASURED)
    if record.fits_over_time and len(record.fits_over_time) == 1 and not curves:
        _one_fit(axes["fits"], record.fits_over_time[0])
    elif record.fits_over_time:
        keys |= _fits(axes["fits"], run, record.fits_over_time)
        if energy and group:
            axes["fits"].set_xlim(axes["heat"].get_xlim())
    elif not curves:
        style.say(axes["fits"], _UNMEASURED)
    if curves:
        keys |= _accuracies(axes["fits"], curves)
    axes["key"].set_axis_off()
    if keys:
        legend = axes["key"].legend(keys.values(), keys, loc="upper right", ncols=2)
        legend.set_in_layout(False)
    seed = "imported" if run.imported else f"seed {run.seed}"
    heading = f"{style.shown(run.label)}, {run.manifest.config.model}, {seed}"
    if record.point:
        heading += f"; measured at epoch {record.point.epoch:,}"
    figure.suptitle(heading, x=0.01, ha="left")
    return figure


def _heat_map(
    axes: Axes, run: ReportedRun, group: Group, energy: Energy, rises: Sequence[BlockRise]
) -> Keys:
    shares, names = np.array(energy.shares), [block.name for block in group.blocks]
    add_scale(axes, draw_energy(axes, energy.epochs, shares, group.blocks, run.manifest.events))
    dated = {names.index(r.name): r.contrast.epoch for r in rises if r.contrast.epoch is not None}
    (marks,) = axes.plot(
        [*dated.values()], [*dated], "o", ms=4, mfc="#ffe100", mec="black", mew=0.6
    )
    return {"rises for good": marks} if dated else {}


def _bars(energy: Axes, cost: Axes, blocks: Sequence[BlockUse], named: bool) -> Keys:
    kept, used, unused = _ROLES.values()
    rows = np.arange(len(blocks))
    colours = [kept if b.kept else used if b.used else unused for b in blocks]
    sides = np.array([block.energies for block in blocks], float).T / [b.baseline for b in blocks]
    for side, offset in zip(sides, style.spread(len(sides), 0.6), strict=True):
        energy.barh(rows + offset, side, 0.9 / len(sides) - 0.1, color=colours)
    energy.axvline(1, color="black", linewidth=0.7)
    energy.axvline(KEPT_FACTOR, color="black", linewidth=0.7, linestyle="--")
    energy.set_xlabel("energy ÷ baseline" + ("\n(left, then right)" if len(sides) > 1 else ""))

    nats = np.array([block.ablation_nats for block in blocks], float)
    cost.barh(rows, nats, 0.8, color=colours)
    cost.axvline(USED_NATS, color="black", linewidth=0.7, linestyle="--")
    cost.set_xscale("symlog", linthresh=USED_NATS, linscale=0.5)
    low, high = np.nanmin([*nats, 0]), np.nanmax([*nats, 1])
    cost.set_xticks([t for t in (-10, -1, 0, 0.1, 1, 10, 100, 1000) if low <= t <= 1.5 * high])
    cost.set(xlim=(1.2 * low, 1.5 * high), xlabel="loss added without it, nats")
    style.plain_numbers(cost.xaxis)
    for axes in (energy, cost):
        axes.set(ylim=(len(blocks) - 0.5, -0.5), yticks=[])
    if named:
        every = -(-len(blocks) // 64)
        energy.set_yticks(rows[::every], [block.name for block in blocks[::every]], fontsize=7)
    return {role: Patch(color=colour) for role, colour in _ROLES.items()}


def _accuracies(axes: Axes, curves: Curves) -> Keys:
    looks = {"train": ("training accuracy", "#dddddd"), "test": ("test accuracy", "black")}
    looks |= {"held_out": ("held-out accuracy", "#8c510a"), "noisy": ("on wrong labels", "#c51b7d")}
    return {
        label: axes.plot(
            *np.array([curves["epoch"], curves[f"{side}_acc"]], float),
            color=colour,
            linewidth=1.4,
            zorder=1,
        )[0]
        for side, (label, colour) in looks.items()
        if any(value is not None for value in curves.get(f"{side}_acc", ()))
    }


def _fits(axes: Axes, run: ReportedRun, trace: Sequence[Fits]) -> Keys:
    keys: Keys = {}
    epochs, blocks = [s.epoch for s in trace], "used" if trace[-1].used else "all"
    shares = np.array([s.product_share for s in trace], float)
    (keys["R² of any function of (a·b, c)"],) = axes.plot(
        epochs, shares, ".-", color=style.GREY, clip_on=False
    )
    for i, (word, marker) in enumerate(_WORDS.items()):
        values = np.array([getattr(getattr(s, blocks), word, None) for s in trace], float)
        look: dict[str, Any] = {
            "color": style.colour(i),
            "ms": 3.5,
            "mfc": "none",
            "mew": 0.8,
            "lw": 1,
        }
        (keys[_NAMES[word]],) = axes.plot(epochs, values, marker=marker, clip_on=False, **look)
    for name, line in _EVENTS.items():
        if (epoch := run.manifest.epoch_of(name)) is not None:
            axes.axvline(epoch, color="black", linestyle=line, linewidth=1)
    axes.set(ylim=(0, 1.02), ylabel=f"accuracy, and R²\n({blocks} blocks)")
    return keys


def _one_fit(axes: Axes, fits: Fits) -> None:
    values = np.array([getattr(fits.used or fits.all, word, None) for word in _NAMES], float)
    axes.barh([*_NAMES.values()], values, color=[*map(style.colour, range(len(values)))])
    axes.set(xlim=(0, 1), xticks=np.linspace(0, 1, 6), ylim=(len(values) - 0.5, -0.5))
    axes.set_xlabel(f"over {'the used' if fits.used else 'all'} blocks")
