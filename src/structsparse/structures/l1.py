"""The Lasso norm: one coordinate projection per column."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices
from .._base.frames import Names, entry_names
from .base import require_width
from .labelled import Labelled
from .membership import penalty_weights
from .sets import SetFamily

MAX_SHARED = 4096  # columns


def _singles(width: int, weights: Floats | None = None) -> SetFamily:
    return SetFamily(width, np.arange(width + 1), np.arange(width), np.ones(width) if weights is None else weights)


# Callers write L1() anew for each fit, and its family takes a tenth of a small one.
_shared_singles = lru_cache(maxsize=8)(_singles)


class L1(Labelled):
    """The norm sum(weights * abs(beta)).

    `weights` has one entry in [0, inf] per column: 0 leaves the column unpenalised, and inf drops it.
    A Series is matched to the columns of a table by its index.

    Parameters
    ----------
    weights : array_like of shape (d,), optional
        The default is 1 for every column.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, -4.0], ss.L1([1, 2])), 4)
    11.0
    """

    weights: Floats | None
    _what = "weights"

    def __init__(self, weights: ArrayLike | None = None) -> None:
        unit = weights is None or (isinstance(weights, str) and weights == "sqrt_size")
        self._set(weights=None if unit else penalty_weights(weights, None), _labels=entry_names(weights))

    def __repr__(self) -> str:
        return "L1()" if self.weights is None else f"L1({len(self.weights)} weights)"

    def _has_all_weights(self) -> bool:
        return self.weights is not None

    def _reordered(self, order: Indices) -> dict[str, object]:
        assert self.weights is not None
        return {"weights": self.weights[order]}

    def _build(self, width: int) -> SetFamily:
        if self.weights is None:
            return _shared_singles(width) if width <= MAX_SHARED else _singles(width)
        require_width(width, len(self.weights), "weights")
        return _singles(width, self.weights)

    def _operator_names(self, operators: Indices, columns: Names | None) -> list[Hashable]:
        return [j if columns is None else columns[j] for j in operators.tolist()]
