"""Kernels of low rank as a group Lasso on their factors, and the choice between that and whole matrices."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ... import limits
from ..._base.checks import Floats
from ..._matrix.data import Data
from ...structures.kernel_factors import FactoredKernels, factored
from ...structures.kernel_spaces import FullKernels, Functions
from ...structures.multiple_kernels import KernelFamily
from ..problem import Problem, pose
from ..solutions import Solution, Start
from .blocks import BlockMethod
from .kernel_weights import KernelMethod, WeightMethod

SHARP = 1e-5  # factors that blur alpha_max by the square of this have lost too much
SPARE_STEPS = 200  # of max_iter, kept for whole matrices, which need far fewer steps than there are sweeps
SPARE_ENTRIES = 6e6  # that factors may take, if whole matrices have fewer
BLOCK_SHARE = 0.9  # of tol; the rest is for what the factors leave out


def most_rank(count: int, n: int, fits: int) -> int:
    """The highest at which the factors of so many kernels are the cheaper way to so many fits, and fit in memory.

    The work is in nominal nanoseconds. Factors cost little once they are made, and whole matrices much for each fit.
    """
    ranks = np.arange(1.0, n + 1)
    factor_work = count * ranks**2 * (60 + 0.25 * n + 0.4 * ranks)
    whole_work = (fits + 1) * (2e6 + n**2 * (4 * count + 0.08 * n))
    # The factors are held twice while they are joined, and later beside a few square matrices for each kernel.
    entries = count * ranks * (2 * n + 3 * ranks)
    return int(np.count_nonzero((factor_work <= whole_work) & (entries <= max(SPARE_ENTRIES, count * n**2))))


def kernel_method(problem: Problem, fits: int) -> KernelMethod:
    family, loss = problem.family, problem.loss
    assert isinstance(family, KernelFamily)
    limits.require(family.width, limits.GRAM_SIDE, "the number of rows in a kernel fit")
    limits.require(family.computed_entries, limits.DENSE_ENTRIES, "the number of entries in the Gram matrices")
    most = most_rank(len(family.grams), family.width, fits)
    if problem.terms.q == 1 and (factors := factored(family.grams, loss.fit_intercept, loss.weights, most)):
        method = FactorMethod(problem, factors)
        if factors.error_bounds(problem.null.residual).max() <= SHARP * method.alpha_max:
            return method
    return WeightMethod(problem, FullKernels(family.grams, loss.fit_intercept))


class FactorMethod(KernelMethod):
    kernels: FactoredKernels

    def __init__(self, problem: Problem, kernels: FactoredKernels) -> None:
        super().__init__(problem, kernels, kernels.norms(kernels.features @ problem.null.residual))
        features, groups = kernels.as_groups()
        inner = pose(Data(features), groups, problem.response, replace(problem.options, ridge=0.0), None)
        assert inner.design is not None
        self.block_unit = inner.design.unit
        self.blocks = BlockMethod(replace(inner, terms=self.terms.scaled(self.block_unit)))

    @cached_property
    def fallback(self) -> WeightMethod:
        whole = FullKernels(self.kernels.grams, self.loss.fit_intercept, self.unit)
        return WeightMethod(self.problem, whole)

    def _slopes(self, coef: Floats) -> Floats:
        return self.kernels.slopes(coef[None], np.flatnonzero(coef.any(1)))

    def start_from(self, start: Start) -> None:
        self.blocks.start_from(Start(self._slopes(start.coef)[0] / self.block_unit))

    def _functions(self, coef: Floats) -> Functions:
        return self.kernels.functions(coef[None], self._slopes(coef))[0]

    def without_norm(self, ridges: Floats | float) -> Solution:
        solution = self.fallback.without_norm(ridges)
        self.obstacle = self.fallback.obstacle
        return solution

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        return self.solve_each(np.array([alpha]), tol, max_iter)[0]

    def solve_each(self, alphas: Floats, tol: float, max_iter: int) -> list[Solution]:
        above, between, without = self.by_kind(alphas)
        sweeps = max_iter - min(max_iter // 2, SPARE_STEPS)
        found = [self.blocks.iterate(alpha * self.block_unit, BLOCK_SHARE * tol, sweeps) for alpha in between.tolist()]
        solutions = super().solve_each(above, tol, max_iter)
        for solution, alpha in zip(self._in_dual_form(found, between) if found else [], between.tolist(), strict=True):
            solutions.append(self.diagnosed(self._or_fallback(solution, alpha, tol, max_iter)))
        return solutions + super().solve_each(without, tol, max_iter)

    def _or_fallback(self, solution: Solution, alpha: float, tol: float, max_iter: int) -> Solution:
        if solution.gap <= tol or solution.n_iter >= max_iter:
            return solution
        other = self.fallback.solve(alpha, tol, max_iter - solution.n_iter)
        other.n_iter += solution.n_iter
        self.obstacle = self.fallback.obstacle
        return other if other.gap < solution.gap else solution

    def _in_dual_form(self, found: list[Solution], alphas: Floats) -> list[Solution]:
        """At the optimum each kernel's coefficients are a multiple of the residual; near it, they nearly are."""
        kernels = self.kernels
        residuals = np.array([each.point.residual for each in found])
        wanted = np.array([each.coef.dense() for each in found]) * self.block_unit
        norms = kernels.norms(wanted)
        used = np.flatnonzero(norms.any(0))
        ridges = np.array([[self.ridges(alpha)] for alpha in alphas.tolist()])
        mix = norms / (alphas[:, None] + 2 * ridges * norms)
        correlations = residuals @ kernels.features.T
        coefs = kernels.dual_coefficients(mix, residuals, wanted - mix.repeat(kernels.ranks, 1) * correlations, used)
        slopes = kernels.slopes(coefs, used)
        scores = kernels.norms(correlations - 2 * ridges * slopes)
        solutions = []
        for k, f in enumerate(kernels.functions(coefs, slopes)):
            self.ridge = float(ridges[k, 0])
            solutions.append(self.proved(coefs[k], f, found[k].point, scores[k], float(alphas[k]), found[k].n_iter))
        return solutions
