"""How far each run has turned to cosets, against the time since it grokked."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from analysis.report.figures import style
from analysis.report.ranking import MANY_GROUPS
from analysis.report.record import CosetShare


def over_time(
    title: str, groups: Mapping[str, Sequence[Sequence[CosetShare]]], at: float, chance: float
) -> Figure:
    """One line a run. A dot is filled where the coset account holds."""
    figure = style.new_figure(2.9, 7.0)
    axes, keys, is_many = figure.subplots(), {}, len(groups) >= MANY_GROUPS
    for i, (name, runs) in enumerate(groups.items()):
        colour, alpha = (style.colour(0), 0.35) if is_many else (style.colour(i), 0.9)
        for run in filter(None, runs):
            x, y = [point.multiple for point in run], [point.coset_share for point in run]
            faces = [colour if point.answer in ("cosets", "both") else "white" for point in run]
            axes.plot(x, y, color=colour, linewidth=1, alpha=alpha)
            axes.scatter(x, y, 16, faces, edgecolors=colour, linewidths=0.9, alpha=alpha, zorder=3)
            keys["one run" if is_many else style.shown(name)] = Line2D([], [], color=colour)
    for label, face in (("cosets alone solve it", "black"), ("they do not", "white")):
        keys[label] = Line2D([], [], marker="o", ms=4, ls="", mec="black", mfc=face)
    keys["chance, at most"] = axes.axhline(chance, color=style.GREY, linewidth=1, linestyle="--")
    keys["compared here"] = axes.axvline(at, color=style.GREY, linewidth=1, linestyle=":")
    axes.set_xscale("log", base=2)
    style.plain_numbers(axes.xaxis)
    if axes.get_xlim()[1] < 3:
        axes.set_xticks([1, 1.25, 1.5, 2])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title=style.shown(title, 70), ylim=(-0.04, 1.04), xlabel="epoch ÷ grok epoch")
    axes.set_ylabel("coset share")
    figure.legend(keys.values(), keys, loc="outside right upper")
    return figure
