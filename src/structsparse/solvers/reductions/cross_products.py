"""The cross products of X and y, which are all that least squares needs of the rows."""

from dataclasses import dataclass

import numpy as np

from structsparse_ext._matrix import Matrix

from ..._base.checks import Floats, Indices
from ..._base.threads import ordered_map, spans
from ..._matrix.byte_products import byte_products
from ..._matrix.data import CHUNK, Data
from ..._matrix.scores import PRODUCT_WORK
from ...structures.linear import UNIT_ROUNDOFF

BLOCK_ROWS = 4096  # a sum's worst rounding grows with its length
CONSTANT = 1e-15  # a spread below this share of its mean is rounding
MIN_PIVOT = 1e-3
MERGE_ROUNDINGS = 6  # of a product, in one merge
MEAN_ROUNDINGS = 3  # of a mean, in one merge
BAND = 128  # rows of a square matrix that are updated at once, to keep temporaries small


@dataclass
class CrossProducts:
    """Of the columns of [X, y]: `products` sums weight * outer(row - means, row - means).

    Rounding has changed entry (i, j) by at most sqrt(errors[i] * errors[j]).
    """

    weight: float
    means: Floats
    products: Floats
    errors: Floats
    merges: int = 0  # the most that any row's sums have been through; each has rounded the means

    def merge(self, other: "CrossProducts", sign: int = 1) -> "CrossProducts":
        """Chan's update. With a sign of -1 it takes out rows that are counted here."""
        if not (weight := self.weight + sign * other.weight):
            return self
        with np.errstate(all="ignore"):
            difference = other.means - self.means
            share = sign * other.weight / weight
            products = self.products + other.products if sign > 0 else self.products - other.products
            add_outer(products, difference * (self.weight * share), difference)
            # The means' rounding enters through their difference, and is large beside a small spread.
            merges = max(self.merges, other.merges) + 1
            between = np.abs(self.weight * share)
            squares = self.products.diagonal() + other.products.diagonal() + between * difference**2
            blur = MEAN_ROUNDINGS * merges * UNIT_ROUNDOFF * (np.abs(self.means) + np.abs(other.means))
            errors = self.errors + other.errors + MERGE_ROUNDINGS * UNIT_ROUNDOFF * squares
            errors += 2 * blur * np.sqrt(between * np.maximum(squares, 0))
            return CrossProducts(weight, self.means + share * difference, products, errors, merges)

    def move_to_origin(self) -> None:
        """Makes these the products about 0, for a model without an intercept."""
        with np.errstate(all="ignore"):
            add_outer(self.products, self.weight * self.means, self.means)
            # The means err by no more than the sums that they come from, and each merge has rounded them.
            roundings = MERGE_ROUNDINGS + 2 * MEAN_ROUNDINGS * (self.merges + 1)
            self.errors = self.errors + roundings * UNIT_ROUNDOFF * self.products.diagonal()
        self.means = np.zeros(len(self.means))

    def square_root(self) -> tuple[Floats, float]:
        """Rows whose mean outer product is products / weight, by Cholesky's method, which uses them up.

        Also what those may miss of a true cross product, relative to its two columns' spreads.
        """
        stds = np.sqrt(np.maximum(self.products.diagonal(), 0))
        stds[stds <= CONSTANT * np.abs(self.means) * np.sqrt(self.weight)] = 0
        norming = np.divide(1, stds, out=np.zeros(len(stds)), where=stds > 0)
        self.products *= norming
        self.products *= norming[:, None]
        rows = _cholesky(self.products.T)
        del self.products
        lost = np.abs((stds > 0) - np.einsum("ij,ij->j", rows, rows)).max()
        rows *= stds * np.sqrt(len(rows) / self.weight)
        return rows, float(lost + (self.errors * norming * norming).max())


def _cholesky(correlations: Floats) -> Floats:
    """Rows with these column products, which it may overwrite. Pivoting is slower, and needed only near singularity."""
    from scipy.linalg.lapack import dpotrf, dpstrf

    rows, failed = dpotrf(correlations)
    if not failed and rows.diagonal().min() > MIN_PIVOT:
        return rows
    del rows
    factor, order, rank, _ = dpstrf(correlations, overwrite_a=True)
    rows = np.zeros((max(rank, 1), len(order)), order="F")
    for band in spans(len(order), BAND):
        height = min(band.stop, rank)
        rows[:height, order[band] - 1] = np.triu(factor[:height, band], -band.start)
    return rows


def add_outer(matrix: Floats, left: Floats, right: Floats) -> None:
    for band in spans(len(left), BAND):
        matrix[band] += left[band, None] * right


def cross_products(
    data: Data, y: Floats, weights: Floats | None, origin: Floats | None, rows: Indices | None = None, workers: int = 1
) -> CrossProducts:
    """Over `rows`, or all of them. Sums are taken about `origin`, or about 0; the nearer the means, the less cancels.

    y has one response or a column for each, and should be near 0. A sparse X stays sparse only without an origin.
    """
    d = data.d
    side = d + y[0].size
    count = data.n if rows is None else len(rows)
    sparse = data.is_sparse and origin is None
    height = count if sparse else max(min(BLOCK_ROWS, PRODUCT_WORK // side**2, 2 * CHUNK // side), 1)

    def of_block(span: slice) -> tuple[Floats, Floats, Floats]:
        chosen = span if rows is None else rows[span]
        part = data.array if sparse and rows is None else data.array[chosen]
        roots = np.ones(part.shape[0]) if weights is None else np.sqrt(weights[chosen])
        others = np.vstack([y[chosen].T * roots, roots])
        with np.errstate(all="ignore"):
            if sparse:
                return Matrix(part.tocsr()).row_products(roots**2), (others * roots) @ part, others @ others.T
            if data.is_bytes and origin is None and weights is None:
                return *byte_products(part, others), others @ others.T
            part = part.toarray() if data.is_sparse else part
            part = part.astype(np.float64, copy=False) if origin is None else part - origin
            part = part if weights is None else part * roots[:, None]
            return part.T @ part, others @ part, others @ others.T

    products = np.zeros((side, side))
    sums = np.zeros(side + 1)  # of X, y and 1
    blocks = spans(count, height)
    with np.errstate(all="ignore"):
        for square, sides, corner in ordered_map(of_block, blocks, workers):
            products[:d, :d] += square
            products[d:] += np.hstack([sides[:-1], corner[:-1, :-1]])
            sums += np.append(sides[-1], corner[-1])
            del square
        products[:d, d:] = products[d:, :d].T
        # A sum of k terms errs by at most k roundings of their sizes. Centring triples that, and factoring adds side.
        errors = products.diagonal() * (3 * (min(height, count) + len(blocks)) + 2 * side + 30) * UNIT_ROUNDOFF
        means = sums[:-1] / (sums[-1] or 1)
        add_outer(products, -sums[:-1], means)
    if origin is not None:
        means[:d] += origin
    return CrossProducts(float(sums[-1]), means, products, errors)
