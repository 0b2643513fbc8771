"""Least squares on tall data, through a square root of the Gram matrix: the same problem on d + 1 rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.checks import Floats
from ..._matrix.data import Data
from ...structures.base import lp_norm
from ..base import LinearSolver, Solution
from ..methods.lifted import LiftedSolver
from ..methods.proximal import ProximalSolver
from ..problem import Problem
from ..results import NO_DUAL, Fit, Setting
from .products import ROUNDING, covariances, dual_points, suits_covariances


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

    def square_root(self) -> tuple[Floats, float]:
        """Rows whose mean outer product is products / weight, by Cholesky's method with pivoting.

        Also the largest share of a column's variance that they miss, where it stopped short of full rank.
        """
        from scipy.linalg.lapack import dpstrf

        spreads = np.sqrt(np.maximum(self.products.diagonal(), 0))
        spreads[spreads <= 1e-15 * np.abs(self.means) * np.sqrt(self.weight)] = 0  # constant, but for rounding
        norming = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
        factor, order, rank, _ = dpstrf((self.products * norming * norming[:, None]).T, overwrite_a=True)
        rows = np.zeros((max(rank, 1), len(spreads)), order="F")
        rows[:rank, order - 1] = np.triu(factor[:rank])
        lost = np.abs((spreads > 0) - np.einsum("ij,ij->j", rows, rows)).max()
        return rows * (spreads * np.sqrt(len(rows) / self.weight)), float(lost)


class CompressedProblem(Problem):
    """`duals(fits, shrinks)` gives each fit's dual point on the original rows.

    If those are at hand, as the problem `original`, they take the fits that need more than this one's precision.
    """

    solver: LinearSolver

    def __init__(
        self,
        sums: CrossProducts,
        setting: Setting,
        duals: Callable[[list[Fit], Floats], Any],
        original: Problem | None = None,
    ) -> None:
        from scipy import sparse

        rows, lost = sums.square_root()
        options: dict[str, Any] = {"ridge": setting.ridge, "standardize": setting.standardize, "q": setting.q}
        super().__init__(rows[:, :-1], rows[:, -1], setting.structure, fit_intercept=False, **options)
        self.means, self.setting, self.duals, self.original = sums.means, setting, duals, original
        self.rounding = 4 * ROUNDING + lost  # in a cross product, relative to its two columns' spreads
        reaches = self.family.hs_norms(Data.of(sparse.diags_array(self.solver.design.spreads, format="csr")))
        self.reach = lp_norm(np.where(reaches < np.inf, reaches, 0), self.solver.p)

    def _allowing_for_rounding(self, solution: Solution, alpha: float) -> Solution:
        """The dual point shrinks by what rounding may hide of its dual norm, and the gap grows to match."""
        solver, coef, shrink = self.solver, solution.coef, solution.shrink
        if not solver.null.value or not len(coef.places):
            return solution
        size = solver.design.spreads[coef.places] @ np.abs(coef.values) + np.sqrt(2 * solver.null.value)
        if alpha:
            shrink /= 1 + shrink * self.rounding * size * self.reach / self._scaled(alpha)
        before, after = (
            solver.dual_value(solution.point, s) - solver.ridge * s * s * (coef.values @ coef.values)
            for s in (solution.shrink, shrink)
        )
        hidden = max(before - after, 0) + self.rounding * size**2 / 2
        return replace(solution, gap=solution.gap + hidden / solver.null.value, shrink=shrink)

    def _one_fit(self, alpha: float, tol: float, max_iter: int) -> tuple[Fit, float]:
        solution = self._allowing_for_rounding(self.solve(alpha, 0.9 * tol, max_iter), alpha)
        fit = self.fit(alpha, solution, tol, NO_DUAL)
        intercept = self.means[-1] - self.means[fit._coef.places] @ fit._coef.values
        return replace(fit, intercept=float(intercept)), solution.shrink

    def fits(self, alphas: list[float], tol: float, max_iter: int, watch: Any = iter, duals: bool = True) -> list[Fit]:
        fits: list[Fit] = []
        shrinks, original = dict[int, float](), self.original
        for alpha in watch(alphas):
            if original is None or 0 < alpha < original.alpha_max:
                fit, shrink = self._one_fit(alpha, tol, max_iter)
                if original is None or fit.converged or fit.n_iter >= max_iter:
                    shrinks[len(fits)] = shrink
                    fits.append(fit)
                    continue
                original.start_from(fit)
            fits += original.fits([alpha], tol, max_iter, duals=duals)
        if duals and shrinks:
            points = self.duals([fits[place] for place in shrinks], np.array(list(shrinks.values())))
            for place, point in zip(shrinks, points, strict=True):
                fits[place] = replace(fits[place], dual=point)
        return fits


def compressed_if_faster(problem: Problem, alphas: Floats, tol: float) -> Problem:
    """For the solvers that cannot work on covariances."""
    solver = problem.solver
    if not isinstance(solver, ProximalSolver | LiftedSolver) or not suits_covariances(solver, len(alphas), tol):
        return problem
    design, loss, null = solver.design, solver.loss, solver.null
    if design.n < max(8 * design.d, 2000):
        return problem
    products = np.pad(covariances(design, loss.weights), (0, 1))
    products[-1, :-1] = products[:-1, -1] = (
        design.null_gradient / np.where(design.scale > 0, design.scale, 1) / loss.unit
    )
    products[-1, -1] = 2 * null.value / loss.unit**2
    sums = CrossProducts(1.0, np.r_[design.means, loss.origin + null.intercept / loss.unit], products)

    def duals(fits: list[Fit], shrinks: Floats) -> Floats:
        return dual_points(solver, [fit._coef for fit in fits], shrinks)

    return CompressedProblem(sums, problem.setting, duals, problem)
