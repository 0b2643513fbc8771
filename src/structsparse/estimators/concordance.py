"""Harrell's concordance, in O(n log n) time and O(n) memory."""

import numpy as np

from .._base.checks import Floats, Indices
from ..losses.survival import Outcomes

NO_PAIRS = "no event is known to come before another row's time in its stratum"


def _before(values: Floats) -> Floats:
    """Entry k is the sum of the first k values."""
    return np.concatenate([[0], np.cumsum(values)])


class Pairs:
    """Each event against the rows of its stratum that outlast it, as one censored at the same time does.

    A pair weighs the product of its rows' weights. In `order`, an event's rivals run from its start to its end.
    """

    def __init__(self, y: Outcomes, weights: Floats | None) -> None:
        order = np.lexsort((-y.events, y.times, y.codes))
        self.order = order if weights is None else order[weights[order] > 0]
        self.weights = np.ones(len(order)) if weights is None else weights[self.order]
        times, events, codes = y.times[self.order], y.events[self.order], y.codes[self.order]
        ties = np.cumsum(np.append(True, (np.diff(times) != 0) | (np.diff(events) != 0) | (np.diff(codes) != 0)))
        self.events = np.flatnonzero(events)
        self.starts = np.searchsorted(ties, ties[self.events], "right")
        self.ends = np.searchsorted(codes, codes[self.events], "right")
        before = _before(self.weights)
        self.total = float(self.weights[self.events] @ (before[self.ends] - before[self.starts]))

    def concordance(self, risks: Floats) -> float:
        """The share of the pairs in which the event has the higher risk. Equal risks count half."""
        if not self.total:
            raise ValueError(f"the concordance needs a pair of rows to compare, but in y {NO_PAIRS}")
        ranks = np.unique(risks[self.order], return_inverse=True)[1]
        return min(float(self.weights[self.events] @ self._beaten(ranks)) / self.total, 1.0)

    def _beaten(self, ranks: Indices) -> Floats:
        """For each event, the weight of its rivals of lower rank, and half that of those of equal rank.

        This is a wavelet matrix. From the highest bit down, the rows are stably sorted by that bit of their rank,
        and each event's range narrows to the rivals that have agreed with it so far.
        """
        weights, starts, ends = self.weights, self.starts, self.ends
        own = ranks[self.events]
        lower = np.zeros(len(own))
        for bit in reversed(range(int(ranks.max()).bit_length())):
            low = (ranks >> bit) & 1 == 0
            high = (own >> bit) & 1 == 1
            counts, masses = _before(low), _before(weights * low)
            lower += high * (masses[ends] - masses[starts])
            starts, ends = (np.where(high, counts[-1] + at - counts[at], counts[at]) for at in (starts, ends))
            moved = np.concatenate([np.flatnonzero(low), np.flatnonzero(~low)])
            ranks, weights = ranks[moved], weights[moved]
        masses = _before(weights)
        return lower + (masses[ends] - masses[starts]) / 2
