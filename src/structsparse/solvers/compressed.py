"""Least squares on tall data, through a square root of the Gram matrix: the same problem on d + 1 rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._checks import Floats
from ..structures.base import Structure
from .lifted import LiftedSolver
from .problem import Problem
from .proximal import ProximalSolver
from .results import NO_DUAL, Fit, Setting
from .tall import covariances, dual_points, suits_covariances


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

    empty_from = np.inf  # alpha_max of the original rows, which differs from this problem's by rounding

    def __init__(self, sums: CrossProducts, setting: Setting, duals: Callable[[list[Fit], Floats], Any]) -> None:
        rows = sums.square_root()
        options: dict[str, Any] = {"ridge": setting.ridge, "standardize": setting.standardize, "q": setting.q}
        structure: Structure = setting.structure
        super().__init__(rows[:, :-1], rows[:, -1], structure, fit_intercept=False, **options)
        self.means, self.setting, self.duals = sums.means, setting, duals

    def fits(self, alphas: list[float], tol: float, max_iter: int, watch: Any = iter, duals: bool = True) -> list[Fit]:
        fits, shrinks = [], []
        for alpha in watch(alphas):
            solution = self.solver.empty() if alpha >= self.empty_from else self.solve(alpha, tol, max_iter)
            fit = self.fit(alpha, solution, tol, NO_DUAL)
            intercept = self.means[-1] - self.means[fit._coef.places] @ fit._coef.values
            fits.append(replace(fit, intercept=float(intercept)))
            shrinks.append(solution.shrink)
        if not duals:
            return fits
        return [replace(fit, dual=dual) for fit, dual in zip(fits, self.duals(fits, np.array(shrinks)), strict=True)]


def compressed_if_faster(problem: Problem, alphas: Floats, tol: float) -> Problem:
    """For the solvers that cannot work on covariances. Squaring the condition number needs a penalty above rounding."""
    solver = problem.solver
    if not isinstance(solver, ProximalSolver | LiftedSolver) or not suits_covariances(solver, len(alphas), tol):
        return problem
    design, loss, null = solver.design, solver.loss, solver.null
    if design.n < max(8 * design.d, 2000) or alphas.min() <= 1e-6 * problem.alpha_max:
        return problem
    products = np.pad(covariances(design, loss.weights), (0, 1))
    products[-1, :-1] = products[:-1, -1] = design.probed / np.where(design.scale > 0, design.scale, 1) / loss.unit
    products[-1, -1] = 2 * null.value / loss.unit**2
    sums = CrossProducts(1.0, np.r_[design.means, loss.origin + null.intercept / loss.unit], products)
    compressed = CompressedProblem(
        sums, problem.setting, lambda fits, shrinks: dual_points(solver, [fit._coef for fit in fits], shrinks)
    )
    compressed.empty_from = problem.alpha_max
    return compressed
