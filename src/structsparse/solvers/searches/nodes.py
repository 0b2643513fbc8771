"""The nodes of branch and bound: fits for any loss, and triangular factors for least squares or a quadratic model."""

from dataclasses import dataclass, replace

import numpy as np

from structsparse_ext._solver.subset import SquaresNode

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..methods.linear_systems import triangle_of, upper_root
from ..methods.spectrum import FLAT_ROUNDING, MEAN_ROUNDING
from .supports import Choice, Support, Supports

MIN_GRAM_PRODUCTS = 2e7  # on fewer, a QR factorisation is cheap enough
MIN_EIGENVALUE = 1e-5  # of the columns' correlations; with less, their Gram matrix keeps too few digits of a loss
DAMPING = 1e-10  # of the diagonal of a model's Hessian


@dataclass(frozen=True, slots=True)
class FittedNode:
    """It has `chosen` some groups, and must add `missing` more of the `rest`. Its fits begin at `start`."""

    supports: Supports
    chosen: Choice
    rest: Indices
    missing: int
    lower: float
    start: Support

    def split(self, cutoff: float) -> list["FittedNode"]:
        """The node without the first of the rest, if enough are left, and then the one with it."""
        taken = replace(self, chosen=(*self.chosen, int(self.rest[0])), rest=self.rest[1:], missing=self.missing - 1)
        if taken.missing <= 1:  # for a choice, or for the many that differ from it by one group
            fit = self.supports.fit(taken.chosen, self.start, not taken.missing)
            taken = replace(taken, start=fit, lower=self.lower if taken.missing else max(self.lower, fit.lower))
        if len(self.rest) == self.missing:
            return [taken]
        other = replace(self, rest=self.rest[1:])
        if self.missing > 1 and self.supports.has_bound(groups := [*self.chosen, *other.rest.tolist()]):
            fit = self.supports.fit(groups, self.start, goal=cutoff)
            other = replace(other, start=fit, lower=max(self.lower, fit.lower))
        return [other, taken]


def squares_root(supports: Supports, k: int) -> SquaresNode:
    """For least squares with one output and free signs."""
    method, design, columns = supports.method, supports.method.design, supports.every_column
    distances = np.abs(design.means * design.scale)[columns] / design.stds[columns]
    triangle = None
    if len(columns) < design.n and design.n * len(columns) ** 2 > MIN_GRAM_PRODUCTS:
        # A sparse matrix is centred after its products, and strong free columns leave a small yardstick.
        cancellation = (1 + design.data.is_sparse * distances.max() ** 2) * method.null.value / method.yardstick
        triangle = _from_gram(supports, MIN_EIGENVALUE * cancellation)
    rounding = FLAT_ROUNDING + MEAN_ROUNDING * float(np.linalg.norm(distances))
    return _root(supports, _from_rows(supports) if triangle is None else triangle, supports.candidates, k, rounding)


def model_root(supports: Supports, best: Support, whole: Support, order: Indices, k: int) -> tuple[SquaresNode, float]:
    """The tree of the quadratic model at `best`, which branches in this order, and the model's value at `best`."""
    from scipy.linalg import solve_triangular

    point, slopes = supports.slopes(best)
    if supports.method.design.positive is not None:  # the multipliers of the signs stand in for them
        slopes -= np.minimum(supports.slopes(whole)[1], 0)
    hessian = supports.hessian(point, supports.every_column)
    factor = upper_root(hessian + np.diag(DAMPING * hessian.diagonal() + 1e-200))
    residual = solve_triangular(factor, slopes[supports.every_column], "T")
    triangle = np.column_stack([factor, residual + factor @ best.coef[supports.every_column]])
    return _root(supports, triangle, order, k, 10 * DAMPING**0.5, True), float(residual @ residual) / 2


def _from_gram(supports: Supports, min_eigenvalue: float) -> Floats | None:
    """R in the QR factorisation of the columns and the target, unless the columns are too near to being dependent."""
    from scipy.linalg.lapack import dpocon, dpotrf, dtrtrs

    method, columns = supports.method, supports.every_column
    gram = supports.hessian(method.null, columns)
    factor, failed = dpotrf(gram)
    if failed or not dpocon(factor / np.sqrt(gram.diagonal()), 1.0)[0] > min_eigenvalue:
        return None
    target = dtrtrs(factor, method.design.correlate(method.null.residual, columns), trans=1)[0]
    triangle = np.pad(factor, (0, 1))
    triangle[:, -1] = np.append(target, max(2 * method.null.value - target @ target, 0) ** 0.5)
    return triangle


def _from_rows(supports: Supports) -> Floats:
    design, null, columns = supports.method.design, supports.method.null, supports.every_column
    count = len(columns)
    roots = np.sqrt(null.curvature)
    target = np.divide(null.residual, roots, out=np.zeros(len(roots)), where=roots > 0)
    blocks = (
        np.column_stack([design.block(rows, columns) * roots[rows, None], target[rows]])
        for rows in spans(design.n, max(CHUNK // count, count))
    )
    return triangle_of(blocks, np.sqrt(2 * supports.ridge) * np.eye(count if supports.ridge else 0, count + 1))


def _root(
    supports: Supports, triangle: Floats, groups: Indices, k: int, rounding: float, keeps_order: bool = False
) -> SquaresNode:
    """From a triangle with each column once, to one with the free columns and then those of each group."""
    free = supports.method.free.columns
    lengths = np.linalg.norm(triangle[:, :-1], axis=0)
    triangle[:, :-1] /= np.where(lengths > 0, lengths, 1)
    places = np.searchsorted(supports.every_column, np.append(free, supports.members(groups)))
    if (np.diff(places) != 1).any():
        triangle = np.asarray(np.linalg.qr(triangle[:, np.append(places, -1)], mode="r"))
    sizes = supports.sizes[groups]
    return SquaresNode.root(np.ascontiguousarray(triangle), groups, sizes, len(free), k, rounding, keeps_order)
