"""What all solvers share: their solutions, the duality gap and the empty model.

Solvers work in the normalised units of `BoundLoss` and `Design`. With z = design.T @ residual - 2 * ridges * coef and
s = min(1, alpha / dual_norm(z)), the dual point is s * residual, and

    gap = loss.excess(s) + alpha * norm - s * z @ coef + (1 - s)**2 * ridges @ coef**2

The unpenalised columns are minimised out first, so z is 0 on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from .._base.checks import Floats, Indices, conjugate
from .._matrix.nonzeros import Sparse, SparseRows  # released pickles look for Sparse in this module
from ..losses import BoundLoss, Point
from ..losses.base import Intercept
from ..structures.linear import NO_COLUMNS, LinearFamily
from .design import Design
from .methods.nonnegative import minimizer_over
from .methods.unpenalized import Unpenalized
from .terms import Terms, ridge_term

STRETCH = 10  # solutions that are held at once, each with its rows
PERFECT = 1e-20  # of the loss without features; what the unpenalised columns leave of it below this is rounding
WILD = 100  # yardsticks; a larger loss is mostly that of wild residuals
MARGIN_SHARE = 0.5  # of tol, which is then spent on aiming below alpha


@dataclass(slots=True)
class Solution:
    coef: Sparse
    latent: Sparse
    point: Point
    gap: float  # relative to the solver's yardstick
    shrink: float
    n_iter: int = 0
    norms: Floats | None = None  # of the functions, for kernels

    @classmethod
    def of(cls, coef: Floats, latent: Floats, point: Point, gap: float, shrink: float, n_iter: int = 0) -> "Solution":
        return cls(Sparse.of(coef), Sparse.of(latent), point, gap, shrink, n_iter)


@dataclass(slots=True)
class Solutions:
    """A stretch of a path, with a row or an entry for each alpha."""

    coefs: SparseRows
    latents: SparseRows
    intercepts: Floats
    losses: Floats
    gaps: Floats
    shrinks: Floats
    n_iter: Indices
    duals: Floats | None
    norms: Floats | None = None

    @classmethod
    def of(cls, solutions: list[Solution], duals: bool) -> "Solutions":
        return cls(
            SparseRows.of([each.coef for each in solutions]),
            SparseRows.of([each.latent for each in solutions]),
            np.array([each.point.intercept for each in solutions]),
            np.array([each.point.value for each in solutions]),
            np.array([each.gap for each in solutions]),
            np.array([each.shrink for each in solutions]),
            np.array([each.n_iter for each in solutions]),
            np.array([each.shrink * each.point.residual for each in solutions]) if duals else None,
            None if solutions[0].norms is None else np.array([each.norms for each in solutions]),
        )


def relative(gap: float, yardstick: float) -> float:
    """Where the model without features has no loss, no model does better."""
    return max(gap, 0) / yardstick if yardstick else 0.0


def yardstick_after(null: float, left: float) -> float:
    """From the objective without features, and what the unpenalised columns leave of it."""
    return left if left > PERFECT * null else null


def aim_below(alpha: float, tol: float, loss: float, norm: float, yardstick: float) -> float:
    """The alpha for the steps. It is alpha itself, unless the loss is mostly that of wild residuals.

    Shrinking the dual point costs that share of the loss. The solution at a slightly smaller alpha needs no
    shrinking, and its gap is only that difference times its norm.
    """
    if loss <= WILD * yardstick:
        return alpha
    return alpha * (1 - MARGIN_SHARE * min(tol, 1) / max(alpha * norm / yardstick, 1))


class Solver(ABC):
    """Solves for one alpha after another, each from the solutions before it."""

    unit: float  # the user's norm is this times the solver's
    separating: frozenset[int] = frozenset()  # unpenalised columns whose best coefficients are infinite
    always_separating: frozenset[int] = frozenset()  # those of weight 0 that do so without any others
    obstacle: str | None = None  # why rounding may stop this solver short, and the repair, where it knows

    def __init__(self, loss: BoundLoss, null: Point, terms: Terms) -> None:
        self.loss = loss
        self.null = null
        self.terms = terms
        self.q = terms.q
        self.p = conjugate(terms.q)
        self.yardstick = loss.capped_value(null)  # gaps are relative to it

    @property
    @abstractmethod
    def alpha_max(self) -> float: ...

    @abstractmethod
    def empty(self) -> Solution:
        """The solution for every alpha from `alpha_max` up."""

    @abstractmethod
    def without_norm(self, ridges: Floats | float) -> Solution:
        """The least of the loss and these ridges."""

    @abstractmethod
    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution: ...

    @abstractmethod
    def start_from(self, coef: Floats, latent: Floats | None) -> None: ...

    def ridges(self, alpha: float) -> Floats | float:
        return self.terms.ridges(alpha, 0, NO_COLUMNS)

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if not self.terms.has_norm:
            return self.without_norm(self.ridges(alpha))
        if alpha >= self.alpha_max:
            return self.empty()
        return self.without_norm(self.terms.ridge) if alpha == 0 else self.iterate(alpha, tol, max_iter)

    def solve_each(self, alphas: Floats, tol: float, max_iter: int) -> list[Solution]:
        return [self.solve(alpha, tol, max_iter) for alpha in alphas.tolist()]

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        """The solutions at decreasing alphas, in one or more stretches."""
        for first in range(0, len(alphas), STRETCH):
            yield Solutions.of(self.solve_each(alphas[first : first + STRETCH], tol, max_iter), duals)

    def gap(
        self, point: Point, alpha: float, norm: float, dual_norm: float, aligned: float, squares: float
    ) -> tuple[float, float]:
        """The relative gap and the shrink s. `aligned` is z @ coef, and `squares` is ridges @ coef**2."""
        shrink = alpha / dual_norm if dual_norm > alpha else 1.0
        gap = self.loss.excess(point, shrink) + alpha * norm - shrink * aligned + (1 - shrink) ** 2 * squares
        objective = point.value + alpha * norm + squares
        if not gap < objective:  # the dual point 0 is always feasible
            gap, shrink = objective, 0.0
        return relative(gap, self.yardstick), shrink


class LinearSolver(Solver):
    def __init__(self, design: Design, family: LinearFamily, loss: BoundLoss, null: Point, terms: Terms) -> None:
        super().__init__(loss, null, terms)
        self.design = design
        self.family = family
        self.unit = design.unit
        self.free = self.minimizer(family.free, terms.ridge)
        # The solution at alpha_max.
        self.first_coef = np.zeros(design.d)
        self.first_point = null
        self.first_gradient = design.null_gradient
        self.first_is_optimal = True
        if len(self.free.columns):
            self._fit_unpenalized()

    def _fit_unpenalized(self) -> None:
        """Gaps are relative to what the unpenalised columns leave, so that strong ones do not make them empty."""
        self.first_point, self.first_is_optimal = self.minimize_unpenalized(self.null, self.first_coef)
        self.first_gradient = self.design.correlate(self.first_point.residual)
        self.first_gradient[self.family.free] = 0
        left = self.loss.capped_value(self.first_point) + ridge_term(self.terms.ridge, self.first_coef)
        self.yardstick = yardstick_after(self.yardstick, left)
        self.always_separating = self.separating

    def ridges(self, alpha: float) -> Floats | float:
        return self.terms.ridges(alpha, self.design.d, self.family.free)

    def minimizer(self, columns: Indices, ridges: Floats | float) -> Unpenalized:
        return minimizer_over(self.design, self.loss, self.null, columns, ridges)

    def minimize_unpenalized(self, point: Point, coef: Floats, free: Unpenalized | None = None) -> tuple[Point, bool]:
        """Changes the unpenalised entries of `coef` in place. Returns the new point, and whether they are the best."""
        free = free or self.free
        point, coef[free.columns], is_optimal = free.minimize(point, coef[free.columns])
        self.separating |= free.separating
        return point, is_optimal

    @cached_property
    def alpha_max(self) -> float:
        return self.family.vector_dual_norm(self.design.feasible(self.first_gradient), self.p)

    def _exact(self, coef: Floats, latent: Floats, point: Point, ridges: Floats | float, is_optimal: bool) -> Solution:
        # Unless the coefficients are the best, the only dual point known to be feasible is 0.
        gap, shrink = self.gap(point, 0.0, 0.0, 0.0 if is_optimal else inf, 0.0, ridge_term(ridges, coef))
        return Solution.of(coef, latent, point, gap, shrink)

    @cached_property
    def _empty(self) -> Solution:
        latent = self.family.latent(np.zeros(self.family.count), np.zeros(self.design.d))
        latent = self.family.with_free(latent, self.first_coef)
        return self._exact(self.first_coef, latent, self.first_point, self.terms.ridge, self.first_is_optimal)

    def empty(self) -> Solution:
        return replace(self._empty)

    def without_norm(self, ridges: Floats | float) -> Solution:
        coef = np.zeros(self.design.d)
        point, is_optimal = self.minimize_unpenalized(self.null, coef, self.minimizer(self.family.reachable, ridges))
        return self._exact(coef, self.family.any_latent(coef), point, ridges, is_optimal)

    def point_at(self, coef: Floats, intercept: Intercept = 0.0) -> Point:
        used = np.flatnonzero(coef)
        return self.loss.at(self.design.times(used, coef[used]), intercept)
