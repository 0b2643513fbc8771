"""Results that print as a short table, in a terminal or a notebook."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np

from .checks import format_some
from .stored import State, Stored

Rows = Sequence[Sequence[object]]


def cell(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def _rounded(value: float, digits: int, rounding: str) -> float:
    # From the shortest decimal that reads back as this float, so that 0.1 stays 0.1.
    return float(Context(digits, rounding).create_decimal(repr(float(value))))


def at_most(value: float, digits: int = 4, style: str = "g") -> str:
    """An upper limit as text, rounded up to so many significant digits, so that it is still a limit."""
    return f"{_rounded(value, digits, ROUND_CEILING):.{digits - (style == 'e')}{style}}"


def at_least(value: float, digits: int = 4) -> str:
    """A lower limit as text, rounded down."""
    return f"{_rounded(value, digits, ROUND_FLOOR):.{digits}g}"


def interval(lower: float, upper: float) -> str:
    return f"[{at_least(lower, 9)}, {at_most(upper, 9)}]"


def confidence(delta: float) -> str:
    """1 - delta as a percentage, rounded down."""
    context = Context(10, ROUND_FLOOR)
    return f"{float(context.subtract(1, Decimal(repr(float(delta)))).scaleb(2, context)):.10g}%"


def listing(names: Sequence[object], max_count: int = 8) -> str:
    return format_some(names, max_count, str) or "none"


class Report(Stored):
    """Base of the result dataclasses: read-only arrays, and a title above rows."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self).copy()  # another thread may fill a cached property while this is pickled

    def _restore(self, state: State) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _table(self) -> tuple[str, Rows]:
        raise NotImplementedError

    def _notes(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        title, rows = self._table()
        cells = [[cell(value) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([title, *lines, *self._notes()])

    def _repr_html_(self) -> str:
        from html import escape

        title, rows = self._table()
        left = '<td style="text-align: left">'
        body = "".join(f"<tr>{''.join(f'{left}{escape(cell(v))}</td>' for v in row)}</tr>" for row in rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        # The classes keep MathJax away from dollar signs in names.
        table = f"<table><caption>{escape(title)}</caption>{body}</table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'
