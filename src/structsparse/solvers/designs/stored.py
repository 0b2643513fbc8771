"""The design as the solvers see it: columns centred and scaled implicitly, whatever their storage."""

import numpy as np
from numpy.typing import NDArray

from structsparse_ext._matrix import Matrix, outside, peak, spreads
from structsparse_ext._solver import design as compiled
from structsparse_ext._solver.dense import DenseDesign
from structsparse_ext._solver.runtime import Team
from structsparse_ext._solver.settled import SettledDesign
from structsparse_ext._solver.sparse import SparseDesign

from ..._base.cached import cached_property
from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK, Data, reciprocal_power_of_two
from ..._matrix.filled import far_but_for_zeros, filled

SQUARES_RANGE = (1e-200, 1e200)  # sums of squares outside it are computed again, rescaled
NEAR_ORIGIN = 4  # spreads; a mean that is nearer cancels little if it is subtracted after a product
FAR = 100  # spreads; a sparse column with such a mean loses too many digits to implicit centring
COPIED_SHARE = 0.45  # of a float64 matrix; with its cache and its sketch, that stays under 1.2 times its size
COPIED_BYTES_SHARE = 0.1  # of a matrix of bytes, beside its working set
SPARE_BYTES = 36e6  # for all three, if that allows more
CACHE_AND_SKETCH_BYTES = 5  # an entry
DROWNED = 1e-12  # of a column's spread; if the middle half of its cells lie closer, centring rounds them away
SUSPECT = 1e9  # times the least spread, or times 1; only columns with a larger spread are looked at for that
DIRT = 1e-9  # of their size; cells that differ by less are the same but for rounding
SAMPLED_ROWS = 64
MIN_SKETCHED = (2**17, 64)  # entries and columns; a smaller matrix is simply read


class DrownedColumnError(ValueError):
    """Its one argument is the column's name, or its index in a matrix without names."""

    def __str__(self) -> str:
        return (
            f"X: column {self.args[0]!r} has a value over 1e12 times the range of most of its cells, which float64 "
            "cannot fit beside them; replace it, if it is a code for a missing value, or transform the column"
        )


class Design:
    """(X - means) * scale, whose largest column has a root mean square near 1. A constant column's scale is 0.

    `unit` is the one scale of all columns; under `standardize` each has its own, and `unit` is 1.
    `weights` sum to 1, with None for equal ones. The first pass also yields `null_residual @ design`.
    """

    positive: NDArray[np.bool_] | None = None  # the columns whose coefficients may not be negative
    epsilon = float(np.finfo(float).eps)  # to which its products are rounded

    def __init__(
        self, data: Data, weights: Floats | None, center: bool, standardize: bool, null_residual: Floats
    ) -> None:
        self._set_shape(data)
        self._measure(data, weights, center, standardize, null_residual)
        if center and data.is_sparse:
            far = np.flatnonzero(np.abs(self.means) * np.where(self.scale, self.scale, 1) > FAR * self.stds)
            if len(far) and (full := filled(data, far)) is not data:
                self._measure(full, weights, center, standardize, null_residual)

    def _set_shape(self, data: Data, outputs: int = 1, positive: NDArray[np.bool_] | None = None) -> None:
        """With several outputs, column k * d + j is column j of X in output k."""
        self.data = data
        self.outputs = outputs
        self.n = data.n
        self.d = data.d * outputs
        self.every = np.arange(self.d)
        self.team = Team()
        self.positive = None if positive is None else np.tile(positive, outputs)

    def _measure(
        self, data: Data, weights: Floats | None, center: bool, standardize: bool, null_residual: Floats
    ) -> None:
        self.data = data
        # Any row is near enough to the means to keep the variances from cancelling.
        shift = data.full_columns_at(0 if weights is None else int(weights.argmax())) if center else np.zeros(self.d)
        norming = np.ones(self.d)
        moments = data.moments(shift, norming, weights, null_residual)
        doubtful = outside(moments[1], *SQUARES_RANGE)
        if len(doubtful) and (peaks := data.peaks(doubtful, shift)).any():
            norming[doubtful] = reciprocal_power_of_two(peaks)
            moments = data.moments(shift, norming, weights, null_residual)
        weight = self.n if weights is None else 1
        self.means, stds, slopes, live = spreads(moments, shift, norming, weight, center, null_residual)
        self._set_scale(stds, live, standardize)
        self.null_gradient = slopes * (self.scale / norming)

    def _set_scale(self, stds: Floats, live: NDArray[np.bool_], standardize: bool) -> None:
        self.unit = 1.0 if standardize else float(reciprocal_power_of_two(peak(stds)))
        self.scale: Floats = np.divide(live, np.where(live, stds, 1) if standardize else 1 / self.unit)
        self.stds = stds * self.scale

    def user_stds(self) -> Floats:
        """In the units of X."""
        return self.stds / (self.scale + (self.scale == 0))

    def require_no_drowned_column(self) -> None:
        """Centring a column on a mean that one cell has made huge leaves no digits of its other cells.

        Most losses can come to ignore that cell's row, and the best model then rests on the digits that are gone.
        """
        stds = self.user_stds()
        suspects = np.flatnonzero(stds > SUSPECT * stds.min(initial=1, where=stds > 0))
        rows = slice(None, None, -(-self.n // SAMPLED_ROWS))
        for span in spans(len(suspects), CHUNK // SAMPLED_ROWS):
            cells = self.data.raw(rows, suspects[span])
            lower, upper = np.quantile(cells, [0.25, 0.75], axis=0)
            is_drowned = (upper - lower > DIRT * np.abs(upper)) & (upper - lower < DROWNED * stds[suspects[span]])
            if is_drowned.any():
                column = int(suspects[span][is_drowned.argmax()])
                raise DrownedColumnError(column if self.data.names is None else self.data.names[column])

    @cached_property
    def by_columns(self) -> Data:
        """The data, with CSR copied to CSC."""
        return Data(self.data.array.tocsc()) if self.data.is_sparse and self.data.by_rows else self.data

    @cached_property
    def _sparse(self) -> tuple[Matrix, Matrix | None]:
        """By columns, and by rows if that is at hand."""
        # A logistic fit may come to give no weight to the rows that a far column lacks.
        data = filled(self.by_columns, far_but_for_zeros(self.by_columns))
        return data.matrix, self.data.matrix if self.data.by_rows and data is self.by_columns else None

    def _compiled(self, team: Team, copies: int, may_sketch: bool) -> compiled.Design:
        if self.data.is_sparse:
            return SparseDesign(self._sparse[0], self.means, self.scale, self.stds, team, self._sparse[1])
        sketched = may_sketch and self.n * self.d >= MIN_SKETCHED[0] and self.d >= MIN_SKETCHED[1]
        return DenseDesign(self.data.matrix, self.means, self.scale, self.stds, team, copies, sketched)

    @cached_property
    def compiled(self) -> compiled.Design:
        """Its cache, copies and sketch stay under the larger of 64 MB and 1.2 times X."""
        data = self.data
        if data.is_sparse or data.is_bytes:
            return self._compiled(self.team, int(COPIED_BYTES_SHARE * self.d), True)
        spare = 0 if data.is_mapped else int((SPARE_BYTES / self.n - CACHE_AND_SKETCH_BYTES * self.d) / 8)
        double = data.array.itemsize == 8  # otherwise the cache alone may be as large as X, and is the copy
        copies = max(spare, int(COPIED_SHARE * self.d) * double)
        return self._compiled(self.team, copies, spare > 0 or double or self.d > 2 * self.n)

    def settled(self) -> SettledDesign:
        """Another compiled design, for one thread's share of a batch."""
        team = Team()
        is_small = (CACHE_AND_SKETCH_BYTES + 8) * self.n * self.d <= SPARE_BYTES
        return SettledDesign(self._compiled(team, self.d * is_small, False), self._compiled(team, 0, True))

    def bar(self, columns: Indices) -> None:
        """Makes them count as constant. It comes before any product."""
        self.scale[columns] = self.stds[columns] = self.null_gradient[columns] = 0

    def feasible(self, vector: Floats) -> Floats:
        """Coefficients or slopes, with zeros where they are negative and may not be."""
        return vector if self.positive is None else np.where(self.positive & (vector < 0), 0, vector)

    def times(self, columns: Indices, coefs: Floats) -> Floats:
        """design[:, columns] @ coefs, for distinct columns."""
        return self.compiled.times(columns, coefs)

    def correlate(self, vector: Floats, columns: Indices | None = None) -> Floats:
        """vector @ design[:, columns], for distinct columns."""
        return self.compiled.correlations(self.every if columns is None else columns, vector)

    @property
    def stored(self) -> "Design | None":
        """The design of one output, if its entries are at hand. Only that has the methods below."""
        return self

    def transposed(self, columns: Indices) -> Floats:
        """design[:, columns].T"""
        return self.compiled.transposed(columns)

    def block(self, rows: slice, columns: Indices) -> Floats:
        block = self.by_columns.raw(rows, columns)
        block -= self.means[columns]
        block *= self.scale[columns]
        return block

    def weighted_columns(self, columns: Indices, offsets: Floats, weights: Floats) -> Floats:
        """(design[:, columns] - offsets).T * sqrt(weights)"""
        block = self.transposed(columns)
        if offsets.any():
            block -= offsets[:, None]
        block *= np.sqrt(weights)
        return block

    def gram(self, columns: Indices, offsets: Floats, weights: Floats) -> Floats:
        """The weighted Gram matrix of design[:, columns] - offsets."""
        if not self.data.is_sparse and self.n * len(columns) <= CHUNK:
            block = self.weighted_columns(columns, offsets, weights)
            return block @ block.T
        scale = self.scale[columns]
        shift = self.means[columns] + offsets / np.where(scale > 0, scale, 1)
        return self.by_columns.grams(columns[None], shift[None], scale[None], weights)[0]
