"""The design as the solvers see it: columns centred and scaled implicitly, whatever their storage."""

import numpy as np

from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.data import EVERY, Data, reciprocal_power_of_two

LONG_CALL = 2**25  # entries read by one kernel call; Ctrl-C is seen between calls


class Design:
    """(X - means) * scale, whose largest column has a root mean square near 1.

    `unit` is the one scale of all columns; under `standardize` each has its own, and `unit` is 1.
    `weights` sum to 1, with None for equal ones. The first pass also yields `probe @ design`.
    """

    def __init__(self, data: Data, weights: Floats | None, center: bool, standardize: bool, probe: Floats) -> None:
        self.data, self.n, self.d = data, data.n, data.d
        self.every = np.arange(self.d)
        shift, norming = np.zeros(self.d), np.ones(self.d)
        if center:  # any row is near enough to the means to keep the variances from cancelling
            row = 0 if weights is None else int(weights.argmax())
            shift = data.raw(slice(row, row + 1))[0].copy()
            shift[data.column_counts < self.n] = 0
        moments = data.moments(shift, norming, weights, probe)
        doubtful = np.flatnonzero(~((moments[1] > 1e-200) & (moments[1] < 1e200)))
        if len(doubtful) and (peaks := data.peaks(doubtful, shift)).any():
            norming[doubtful] = reciprocal_power_of_two(peaks)
            moments = data.moments(shift, norming, weights, probe)
        sums, squares = moments[:2] / (self.n if weights is None else 1)
        if not center:
            sums = np.zeros(self.d)
        self.means = shift + sums / norming
        variances = squares - sums**2
        spreads = np.sqrt(np.where(variances > 1e-14 * squares, variances, 0)) / norming
        live = spreads > np.maximum(1e-15 * np.abs(self.means), 1e-300)  # the rest are constant
        self.unit = 1.0 if standardize else float(reciprocal_power_of_two(spreads.max()))
        self.scale = np.divide(1, spreads, out=np.zeros(self.d), where=live) if standardize else live * self.unit
        self.spreads = spreads * self.scale
        self.far_from_origin = bool((np.abs(self.means) > 4 * spreads)[live].any())
        self.null_gradient = (moments[2] - sums * probe.sum()) * (self.scale / norming)

    def _batches(self, count: int) -> list[slice]:
        whole = self.data.is_sparse or count * self.n <= LONG_CALL
        return [EVERY] if whole else spans(count, max(LONG_CALL // self.n, 64 if self.data.by_rows else 1))

    def times(self, columns: Indices, coefs: Floats) -> Floats:
        """design[:, columns] @ coefs, for distinct columns."""
        scaled = coefs * self.scale[columns]
        first, *rest = self._batches(len(columns))
        out = self.data.matrix.combine(columns[first], scaled[first])
        for batch in rest:
            out += self.data.matrix.combine(columns[batch], scaled[batch])
        out -= self.means[columns] @ scaled
        return out

    def correlate(self, vector: Floats, columns: Indices | None = None, balanced: bool = False) -> Floats:
        """vector @ design[:, columns]. A `balanced` vector sums to 0, up to rounding, if columns are centred."""
        chosen, at = (self.every, EVERY) if columns is None else (columns, columns)
        pieces = [self.data.matrix.dots(chosen[batch], vector) for batch in self._batches(len(chosen))]
        out = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if self.far_from_origin or not balanced:
            out -= self.means[at] * vector.sum()
        out *= self.scale[at]
        return out

    def block(self, rows: slice, columns: Indices) -> Floats:
        block = self.data.raw(rows, columns)
        block -= self.means[columns]
        block *= self.scale[columns]
        return block

    def grams(self, columns: Indices, factors: Floats, offsets: Floats, weights: Floats | None) -> Floats:
        """The weighted Gram matrix of (design[:, c] - offsets) * factors, for each row c of `columns`."""
        scale = self.scale[columns]
        shift = self.means[columns] + offsets / np.where(scale > 0, scale, 1)
        return self.data.grams(columns, shift, scale * factors * (self.n**-0.5 if weights is None else 1), weights)
