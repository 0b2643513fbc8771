"""Harrell's concordance, in O(n log n) time and O(n) memory."""

import numpy as np

from structsparse_ext._matrix import codes_of
from structsparse_ext._scoring import concordant_weights, late_concordant_weights

from .._base.checks import Floats, Indices
from ..losses.survival import Outcomes

NO_PAIRS = "no event is known to come before another row's time in its stratum, while that row is at risk"


class Pairs:
    """Each event against the rows of its stratum that outlast it, as one censored at the same time does.

    A row is compared only with the events after its start. A pair weighs the product of its rows' weights.
    """

    def __init__(self, y: Outcomes, weights: Floats | None) -> None:
        self.order = order = np.lexsort((-y.events, y.times, y.codes))
        each = np.ones(len(order)) if weights is None else weights[order]
        self.rows = each, y.times[order], y.events[order], y.codes[order]
        self.starts = None if y.starts is None else y.starts[order]
        self.entering = None if self.starts is None else np.lexsort((self.starts, y.codes[order]))
        self.total = self._weights(np.zeros(len(order), np.int64))[1]

    def _weights(self, ranks: Indices) -> tuple[float, float]:
        if self.starts is None or self.entering is None:
            return concordant_weights(ranks, *self.rows)
        return late_concordant_weights(ranks, *self.rows, self.starts, self.entering)

    def concordance(self, risks: Floats) -> float:
        """The share of the pairs in which the event has the higher risk. Equal risks count half."""
        if not self.total:
            raise ValueError(f"the concordance needs a pair of rows to compare, but in y {NO_PAIRS}")
        return min(self._weights(codes_of(risks[self.order]))[0] / self.total, 1.0)
