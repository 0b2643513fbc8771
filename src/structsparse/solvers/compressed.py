"""Least squares on tall data, through a square root of the Gram matrix: the same problem on d + 1 rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import limits
from .._checks import Floats
from .._data import CHUNK
from .._threads import spans
from ..structures.base import Structure
from .problem import Problem
from .results import Fit, Setting

LEAST_FITS = 10  # the Gram matrix pays for itself from about this many


@dataclass
class CrossProducts:
    """Of the columns of [X, y]: `products` sums weight * outer(row - means, row - means)."""

    weight: float
    means: Floats
    products: Floats

    def merge(self, other: "CrossProducts") -> "CrossProducts":
        """Chan's update, which does not cancel."""
        if not (weight := self.weight + other.weight):
            return self
        with np.errstate(all="ignore"):
            difference, share = other.means - self.means, other.weight / weight
            between = np.outer(difference * (self.weight * share), difference)
            return CrossProducts(weight, self.means + share * difference, self.products + other.products + between)

    def square_root(self) -> Floats:
        """Rows whose mean outer product is products / weight, by Cholesky's method with pivoting."""
        from scipy.linalg.lapack import dpstrf

        spreads = np.sqrt(np.maximum(self.products.diagonal(), 0))
        spreads[spreads <= 1e-15 * np.abs(self.means) * np.sqrt(self.weight)] = 0  # constant, but for rounding
        norming = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
        factor, order, rank, _ = dpstrf((self.products * norming * norming[:, None]).T, overwrite_a=True)
        rows = np.zeros((max(rank, 1), len(spreads)), order="F")
        rows[:rank, order - 1] = np.triu(factor[:rank])
        return rows * (spreads * np.sqrt(len(rows) / self.weight))


class CompressedProblem(Problem):
    """`duals(fits, shrinks)` gives each fit's dual point on the original rows."""

    def __init__(self, sums: CrossProducts, setting: Setting, duals: Callable[[list[Fit], Floats], Any]) -> None:
        rows = sums.square_root()
        options: dict[str, Any] = {"ridge": setting.ridge, "standardize": setting.standardize, "q": setting.q}
        structure: Structure = setting.structure
        super().__init__(rows[:, :-1], rows[:, -1], structure, fit_intercept=False, **options)
        self.means, self.setting, self.duals = sums.means, setting, duals

    def fits(self, alphas: list[float], tol: float, max_iter: int, watch: Any = iter) -> list[Fit]:
        fits, shrinks = [], []
        for alpha in watch(alphas):
            fit = self.fit(alpha, solution := self.solve(alpha, tol, max_iter), tol)
            intercept = self.means[-1] - self.means[fit._coef.places] @ fit._coef.values
            fits.append(replace(fit, intercept=float(intercept)))
            shrinks.append(solution.shrink)
        return [replace(fit, dual=dual) for fit, dual in zip(fits, self.duals(fits, np.array(shrinks)), strict=True)]


def compressed_if_faster(problem: Problem, alphas: Floats, tol: float) -> Problem:
    """Squaring the condition number is harmless only with a penalty, and well above rounding."""
    design, loss = problem.design, problem.loss
    if design is None or not loss.is_quadratic or len(alphas) < LEAST_FITS or design.data.is_sparse:
        return problem
    if design.n < max(8 * design.d, 2000) or design.d > 1000 or problem.family.unpenalized:
        return problem
    units = np.r_[design.scale[design.scale > 0], loss.unit]
    if tol < 1e-10 or alphas.min() <= 1e-6 * problem.alpha_max or not 1e-100 < units.min() <= units.max() < 1e100:
        return problem
    limits.require(len(alphas) * design.n, limits.DENSE_ENTRIES, "the number of entries in the dual points")
    X, weights, null = design.data.array, loss.weights, problem.solver.null
    direct = weights is None and X.dtype == np.float64 and not design.far_from_origin

    def block(rows: slice) -> Floats:
        return X[rows] if direct else X[rows] - design.means

    offsets = design.means if direct else np.zeros(design.d)
    chunks = spans(design.n, (4 if direct else 2) * CHUNK // design.d)
    products = np.zeros((design.d + 1, design.d + 1))
    for rows in chunks:
        part = block(rows)
        if weights is not None:
            part *= np.sqrt(weights[rows] * design.n)[:, None]
        products[:-1, :-1] += part.T @ part
    live = design.scale > 0
    products[:-1, :-1] = (products[:-1, :-1] / design.n - np.outer(offsets, offsets)) * np.outer(live, live)
    products[-1, :-1] = products[:-1, -1] = design.probed / np.where(live, design.scale, 1) / loss.unit
    products[-1, -1] = 2 * null.value / loss.unit**2
    origin, y = loss.origin + null.intercept / loss.unit, (loss.y - null.intercept) / loss.unit  # type: ignore[attr-defined]

    def duals(fits: list[Fit], shrinks: Floats) -> Floats:
        coefs = np.array([fit._coef.dense() for fit in fits]) * -shrinks[:, None]
        out = np.empty((len(fits), design.n))
        for rows in chunks:
            np.matmul(coefs, block(rows).T, out=out[:, rows])
        for dual, shrink, offset in zip(out, shrinks, coefs @ offsets, strict=True):
            dual += shrink * y - offset
        return out if weights is None else np.multiply(out, weights * design.n, out=out)

    return CompressedProblem(CrossProducts(1.0, np.r_[design.means, origin], products), problem.setting, duals)
