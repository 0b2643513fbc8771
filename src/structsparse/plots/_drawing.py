"""What the plots share: their Axes, and names that stay text, short and distinct."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from .._base.report import cell

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

LONGEST_NAME = 40
CONTEXT = 8  # characters before the place where two long names differ
WIDTH, HEIGHT = 6.5, 4.5  # inches, as are the next four
ROW_HEIGHT = 0.21
MARGINS = 1.2
LETTER_WIDTH = 0.075
KEY_WIDTH = 0.6  # of a legend's column, without its names
LEGEND_ROWS = 21
USUAL_NAME = 12  # characters
FEW_DOUBLINGS, MANY_DOUBLINGS = 3, 8  # across a log axis
POINTS = 72  # in an inch
COLORS = 10  # in matplotlib's cycle
Dashes = Literal["-", "--", "-.", ":"]
DASHES: tuple[Dashes, ...] = ("-", "--", "-.", ":")
FAINT = "0.8"
PLAIN = {"parse_math": False, "usetex": False}  # names are text, whatever they contain


class Style(TypedDict):
    color: str
    linestyle: Dashes
    linewidth: float


UNNAMED = Style(color=FAINT, linestyle="-", linewidth=0.6)


def axes(ax: "Axes | None", *, rows: Sequence[str] | None = None, entries: Sequence[str] = ()) -> "Axes":
    """The user's, or new ones with room for these names of rows, or in a legend."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError(
            "plots need matplotlib: install structsparse with its 'plot' extra, structsparse[plot]"
        ) from error
    if ax is not None:
        require(ax, "ax", isinstance(ax, Axes), "one matplotlib Axes")
        return ax
    from matplotlib import pyplot

    longest = max([USUAL_NAME, *map(len, rows or entries)])
    width = WIDTH + (KEY_WIDTH + LETTER_WIDTH * longest) * (1 + (len(entries) + 1) // LEGEND_ROWS)
    height = HEIGHT if rows is None else MARGINS + ROW_HEIGHT * max(len(rows), 4)
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def require(value: object, name: str, fitting: bool, kind: str) -> None:
    if not fitting:
        raise TypeError(f"{name} must be {kind}, got {type(value).__name__}")


def style(rank: int) -> Style:
    """Of a named line. Dashes tell lines apart once the colours repeat."""
    return Style(color=f"C{rank % COLORS}", linestyle=DASHES[rank // COLORS % len(DASHES)], linewidth=1.6)


def sample_line(look: Style) -> "Artist":
    """For a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **look)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


def short(names: Iterable[Hashable]) -> list[str]:
    """Long names lose their middle. Those that would then look alike show the place where they differ."""
    texts = [cell(name) for name in names]
    half = LONGEST_NAME // 2
    shown = {text: text if len(text) <= LONGEST_NAME else f"{text[:half]}\u2026{text[1 - half :]}" for text in texts}
    for _ in range(len(shown)):
        label, count = Counter(shown.values()).most_common(1)[0]
        if count == 1:
            break
        alike = [text for text in shown if shown[text] == label]
        shared = sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False)))
        start = max(shared, half) - CONTEXT
        for text in alike:
            end = start + half + CONTEXT - 2
            shown[text] = f"{text[: half - CONTEXT]}\u2026{text[start:end]}" + "\u2026" * (end < len(text))
    return [shown[text] for text in texts]


def legend(ax: "Axes", handles: Sequence["Artist"], names: Sequence[str], *, above: bool = False) -> None:
    """Outside the Axes, where it hides nothing."""
    # The names go in afterwards, since a leading underscore would hide an entry.
    box = ax.legend(
        handles,
        ["-"] * len(names),
        loc="lower right" if above else "upper left",
        bbox_to_anchor=(1, 1),
        ncols=len(names) if above else -(-len(names) // LEGEND_ROWS),
        frameon=False,
        fontsize="small",
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN)


def log_axis(ax: "Axes") -> None:
    """With plain numbers, since matplotlib's own labels collide on a short range."""
    from matplotlib import ticker

    ax.set_xscale("log")
    doublings = np.ptp(np.log2(ax.get_xlim()))
    if doublings >= MANY_DOUBLINGS:
        return
    few = doublings < FEW_DOUBLINGS
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]) if few else ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:.10g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def row_font(ax: "Axes", rows: int) -> float:
    """The small font, or a smaller one if the user's Axes have no room for so many rows."""
    from matplotlib.font_manager import FontProperties

    room = POINTS * ax.bbox.height / ax.figure.dpi / rows
    return float(np.clip(room, 1, FontProperties(size="small").get_size_in_points()))


def name_rows(ax: "Axes", names: Sequence[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(names)), names, fontsize=row_font(ax, len(names)), **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
