"""The exact ways to redraw a sample so that columns which are independent of y keep their law."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from structsparse_ext._inference import centred, centred_squares
from structsparse_ext._matrix import Matrix

from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.data import CHUNK, EVERY, Data, reciprocal_power_of_two
from .._matrix.repeats import group_means
from .._sampler.flips import FlipGroup
from ..fitting.likelihood import FLAT
from .responses import Response

if TYPE_CHECKING:
    from scipy.sparse import csc_array

Squares = Callable[[Indices], Floats]
MAX_ENTRY = 2.0**1022  # so that the difference of two is finite
LEAST_SQUARES = 1e-250  # of the differences of a column whose largest entry is near 1; less counts as 0
ROUND_RANGE = (16, 1024)  # of the permutations that are multiplied at once
PLAIN_RANGE = 2.0**100  # columns whose sizes lie within it, and its reciprocal, need no scaling before a product
SPARSE_SHARE = 1 / 16  # of the entries; with more that are stored, dense products are faster
PLAIN_MEAN = 4  # in standard deviations; a column with a larger mean is centred before a product


class Resampling(ABC):
    """`draws` versions of the sample, in rounds of `per_round`. The first is the sample itself.

    A column's *square* in a draw is that of its product with the scores, scaled to a mean of about 1.
    """

    draws: int
    per_round: int
    width: int  # columns to take at once
    reach: float  # a bound on the sum of the sizes of the terms in a scaled product
    terms: int  # the most terms in any one sum

    def __init__(self, data: Data) -> None:
        peaks = data.peaks(np.arange(data.d), np.zeros(data.d))
        if peaks.max() > MAX_ENTRY:
            raise data.too_large()
        self.units = reciprocal_power_of_two(peaks)
        self.data = Data(data.array.tocsc()) if data.is_sparse else data
        # A constant column becomes exactly 0 when one of its entries is subtracted.
        first = self.data.full_columns_at(0)
        sums, squares, _ = self.data.moments(first, self.units)
        self.means = first + sums / data.n / self.units
        self.varies = squares > 0

    @abstractmethod
    def squares_in(self, round: int) -> Squares:
        """For one thread: from increasing columns to their squares, (columns, draws of the round)."""

    def _block(self, rows: slice, columns: Indices) -> Floats:
        """Of a dense matrix; a view where that is possible."""
        adjacent = columns[-1] - columns[0] == len(columns) - 1
        return self.data.raw(rows, slice(columns[0], columns[-1] + 1) if adjacent else columns)


class Permutations(Resampling):
    """The scores in independent, uniformly random orders, within their strata."""

    def __init__(self, data: Data, response: Response, draws: int, key: int) -> None:
        super().__init__(data)
        self.response = response
        self.key = key
        self.draws = draws
        n, outputs = response.scores.shape
        self.per_round = min(int(np.clip(2 * CHUNK // (n * outputs), *ROUND_RANGE)), draws)
        self.width = max(CHUNK // 4 // (self.per_round * outputs), 1)
        self.terms = n + outputs

        variances = self.data.moments(self.means, self.units)[1] / n
        self.factors = self.varies / np.where(self.varies, variances, 1)
        # The scores sum to 0, so columns are centred only to save digits. That would fill a sparse column with gaps.
        offsets = (self.means * self.units) ** 2 * self.factors
        centred = (offsets > PLAIN_MEAN**2) & (self.data.column_counts == n)
        self.shift = np.where(centred, self.means, 0)
        self.plain = ~centred & (self.units < PLAIN_RANGE) & (self.units > 1 / PLAIN_RANGE)
        self.reach = float(np.sqrt(n * (1 + offsets[~centred].max(initial=0))))

    def orders(self, round: int) -> Indices:
        """Shape (draws of the round, n)."""
        rows = np.arange(self.data.n)
        orders = np.tile(rows, (min(self.per_round, self.draws - round * self.per_round), 1))
        np.random.default_rng([self.key, round]).permuted(orders, axis=1, out=orders)
        if (strata := self.response.strata) is not None:
            places = np.argsort(strata, kind="stable")
            for order in orders:
                order[places] = order[np.argsort(strata[order], kind="stable")]
        if round == 0:
            orders[0] = rows
        return orders

    def squares_in(self, round: int) -> Squares:
        scores = self.response.scores.T.take(self.orders(round), axis=1)
        outputs, draws, n = scores.shape
        right = scores.reshape(-1, n).T
        if self.data.is_sparse:
            right = np.ascontiguousarray(right)

        def squares(columns: Indices) -> Floats:
            products = self._products(columns, right)
            products *= products
            summed = products if outputs == 1 else products.reshape(-1, outputs, draws).sum(1)
            summed *= self.factors[columns, None]
            return summed

        return squares

    def _products(self, columns: Indices, right: Floats) -> Floats:
        shift = self.shift[columns]
        units = self.units[columns]
        if self.data.is_sparse:
            block = self.data.array[:, columns].astype(np.float64)
            counts = np.diff(block.indptr)
            block.data = (block.data - np.repeat(shift, counts)) * np.repeat(units, counts)
            return block.T @ right
        plain = self.plain[columns].all()
        products = np.zeros((len(columns), right.shape[1]))
        for rows in spans(self.data.n, CHUNK // len(columns)):
            block = self._block(rows, columns)
            if not plain:
                block = block - shift
                block *= units
            products += block.T @ right[rows]
        if plain:
            products *= units[:, None]
        return products


class LogRank(Permutations):
    """Each draw is divided by its own variance, which is larger in a column that goes with a longer follow-up."""

    def __init__(self, data: Data, response: Response, draws: int, key: int) -> None:
        super().__init__(data, response, draws, key)
        self.width = max(CHUNK // max(data.n, 4 * self.per_round), 1)
        self.reach = float(np.sqrt(np.sum(response.scores[:, 0] ** 2 / np.maximum(response.variances, LEAST_SQUARES))))
        self.reads_nonzeros = data.is_sparse and data.entries <= SPARSE_SHARE * data.n * data.d
        if self.reads_nonzeros:
            self.width = max(CHUNK // 4 // self.per_round, 1)

    def squares_in(self, round: int) -> Squares:
        orders = self.orders(round)
        scores, variances = self.response.scores[orders, 0].T, self.response.variances[orders].T
        if self.reads_nonzeros:
            return partial(self._sparse_squares, np.ascontiguousarray(scores), np.ascontiguousarray(variances))
        return partial(self._dense_squares, scores, variances)

    def _dense_squares(self, scores: Floats, variances: Floats, columns: Indices) -> Floats:
        block = centred(self.data.matrix, columns, self.means, self.units)
        if (strata := self.response.strata) is not None:
            block -= np.array([group_means(column, strata) for column in block])[:, strata]
        return (block @ scores) ** 2 / np.maximum(block**2 @ variances, LEAST_SQUARES)

    def _sparse_squares(self, scores: Floats, variances: Floats, columns: Indices) -> Floats:
        """In each stratum the scores add up to 0, and no draw changes the variances' sum. So zeros need no reading."""
        block = self.data.array[:, columns].astype(np.float64)
        block.data *= np.repeat(self.units[columns], np.diff(block.indptr))
        gains, of_zeros, is_far = centred_squares(Matrix(block), self.response.strata, self.response.variances)
        squares = (block.T @ scores) ** 2
        block.data = gains
        squares /= np.maximum(block.T @ variances + of_zeros[:, None], FLAT * of_zeros[:, None] + LEAST_SQUARES)
        far = np.flatnonzero(is_far)
        for span in spans(len(far), CHUNK // self.data.n):
            squares[far[span]] = self._dense_squares(scores, variances, columns[far[span]])
        return squares


def ranked_pairs(order: Indices) -> tuple[Indices, Indices]:
    """The lowest row with the highest, and so on inwards. Of an odd number, the middle one is left out."""
    half = len(order) // 2
    return order[:half], order[::-1][:half]


def kept_by_pairing(scores: Floats) -> float:
    """The share of the scores' sum of squares that lies within the pairs: 1 if they are symmetric."""
    low, high = ranked_pairs(np.argsort(scores))
    return float(np.sum((scores[high] - scores[low]) ** 2) / 2)


class Pairs(Resampling):
    """Rows of low and high score in pairs, which swap their columns by the signs of a `FlipGroup`."""

    def __init__(self, data: Data, response: Response, draws: int, key: int) -> None:
        super().__init__(data)
        scores = response.scores[:, 0]
        shuffled = np.random.default_rng(key).permutation(data.n)  # breaks the ties
        low, high = ranked_pairs(shuffled[np.argsort(scores[shuffled], kind="stable")])
        in_memory_order = np.argsort(low)
        self.low = low[in_memory_order]
        self.high = high[in_memory_order]
        self.gaps = scores[self.high] - scores[self.low]
        self.flips = FlipGroup(draws, len(self.gaps), key)
        self.draws = self.flips.draws
        self.per_round = self.flips.per_round
        self.width = max(2 * CHUNK // max(8 * self.per_round, 1 if data.is_sparse else data.n), 1)
        self.terms = data.n
        self.reach = float(np.sqrt(len(self.gaps)))

    def squares_in(self, round: int) -> Squares:
        sampler = self.flips.sampler(round, self.gaps)

        def squares(columns: Indices) -> Floats:
            sums, totals = self.flips.sums(sampler, Data(self._differences(columns)), self.units[columns])
            sums = sums * np.sqrt((totals > LEAST_SQUARES) / np.maximum(totals, LEAST_SQUARES))[:, None]
            sums *= sums
            return sums

        return squares

    def _differences(self, columns: Indices) -> "Floats | csc_array":
        if self.data.is_sparse:
            block = self.data.array[:, columns].astype(np.float64)
            return block[self.high] - block[self.low]
        block = self._block(EVERY, columns)
        differences = block[self.high]
        differences -= block[self.low]
        return differences
