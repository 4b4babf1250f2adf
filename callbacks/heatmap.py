"""The picture of each block's energy over time, against its baseline, for TensorBoard.

It is painted with Pillow: a Matplotlib figure takes as long as a short run's training.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps, get_data_path
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from lit_grok.events import Event
from lit_grok.groups import Block

RANGE = 16
COLOUR_MAP = "RdBu_r"  # white is the baseline
SCALE = {1 / 16: "1/16", 1 / 4: "1/4", 1: "1", 2: "2", 4: "4", 16: "16"}
DATED_EVENTS = ("fit", "onset", "grok")
MOST_LABELS = 64
_KINDS = {"real": ("R", "black"), "complex": ("C", "#1b7837"), "quaternionic": ("H", "#9c27b0")}

_LEFT, _TOP, _WIDTH, _RIGHT, _BOTTOM, _LINE = 76, 46, 512, 92, 38, 13  # pixels
# The picture's palette: shades of the colour map, and then the inks.
_SHADES = 240
_INKS = ["white", *(colour for _, colour in _KINDS.values())]


def over_baseline(
    energy: Float[np.ndarray, "epoch block"], blocks: Sequence[Block]
) -> Float[np.ndarray, "block epoch"]:
    return np.maximum(energy / [block.baseline for block in blocks], 1 / RANGE).T


def row_labels(blocks: Sequence[Block]) -> dict[int, tuple[str, str]]:
    """Text and colour by row. R is real, C complex and H quaternionic."""
    rows = range(0, len(blocks), -(-len(blocks) // MOST_LABELS))
    kinds = {row: _KINDS[blocks[row].kind] for row in rows}
    return {row: (f"{blocks[row].name} {mark}", colour) for row, (mark, colour) in kinds.items()}


def paint_energy(
    epochs: Sequence[int],
    energy: Float[np.ndarray, "epoch block"],
    blocks: Sequence[Block],
    events: Sequence[Event],
) -> Image.Image:
    height = max(200, _LINE * min(len(blocks), MOST_LABELS))
    first, last = epochs[0], max(epochs[-1], epochs[0] + 1)
    bottom, bar = _TOP + height, _LEFT + _WIDTH + 14
    picture = Image.new("P", (_LEFT + _WIDTH + _RIGHT, bottom + _BOTTOM), _ink("white"))
    picture.putpalette(_palette())
    pen = ImageDraw.Draw(picture)

    def x_of(epoch: float) -> int:
        return _LEFT + round((epoch - first) / (last - first) * (_WIDTH - 1))

    def write(text: str, x: float, y: float, align: float, colour: str = "black") -> None:
        """`align` is 0 for text that starts at x, and 1 for text that ends there."""
        mask = _lettering(text)
        picture.paste(_ink(colour), (round(x - align * mask.width), round(y - _LINE / 2)), mask)

    times = np.asarray(epochs)
    columns = np.searchsorted((times[1:] + times[:-1]) / 2, np.linspace(first, last, _WIDTH))
    # Where blocks outnumber the rows of pixels, a row shows the strongest of its blocks.
    starts = np.arange(height) * len(blocks) // height
    ratios = np.maximum.reduceat(over_baseline(energy, blocks), starts)
    picture.paste(Image.fromarray(_shades(ratios)[:, columns]), (_LEFT, _TOP))
    for row, (text, colour) in row_labels(blocks).items():
        write(text, _LEFT - 5, _TOP + (row + 0.5) * height / len(blocks), 1, colour)

    for tick in MaxNLocator(7, integer=True, steps=[1, 2, 5]).tick_values(first, last):
        if first <= tick <= last:
            pen.line([(x_of(tick), bottom), (x_of(tick), bottom + 3)], _ink("black"))
            write(f"{tick:,.0f}", x_of(tick), bottom + 12, 0.5)
    write("epoch", _LEFT + _WIDTH / 2, bottom + 28, 0.5)
    for event in (event for event in events if event.name in DATED_EVENTS):
        x, y = x_of(min(event.epoch, last)), 9 + _LINE * DATED_EVENTS.index(event.name)
        pen.line([(x, _TOP), (x, bottom)], _ink("white"), 3)
        pen.line([(x, y), (x, bottom)], _ink("black"))
        write(f"{event.name} {event.epoch:,}", x + 3, y, 0)

    legend = _shades(np.geomspace(RANGE, 1 / RANGE, height))[:, None].repeat(12, axis=1)
    picture.paste(Image.fromarray(legend), (bar, _TOP))
    for ratio, text in SCALE.items():
        write(text, bar + 16, bottom - height * _shades(np.array([ratio]))[0].item() / _SHADES, 0)
    write("energy ÷ baseline", picture.width - 2, bottom + 28, 1)
    return picture


def _shades(ratios: np.ndarray) -> np.ndarray:
    levels = np.nan_to_num(LogNorm(1 / RANGE, RANGE, clip=True)(ratios.ravel()).filled(0))
    return (levels.reshape(ratios.shape) * (_SHADES - 1)).round().astype(np.uint8)


def _ink(colour: str) -> int:
    return _SHADES + _INKS.index(colour)


@cache
def _palette() -> bytes:
    shades = colormaps[COLOUR_MAP](np.linspace(0, 1, _SHADES), bytes=True)[:, :3]
    return shades.tobytes() + b"".join(Image.new("RGB", (1, 1), ink).tobytes() for ink in _INKS)


@lru_cache(maxsize=1024)
def _lettering(text: str) -> Image.Image:
    font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", _LINE - 2)
    mask = Image.new("1", (int(font.getlength(text, "1")) + 1, _LINE + 1))
    ImageDraw.Draw(mask).text((0, 0), text, 1, font)
    return mask
