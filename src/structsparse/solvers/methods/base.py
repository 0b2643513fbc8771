"""What all methods share: the duality gap, the empty model, and the way along a path.

Methods work in the normalised units of `BoundLoss` and `Design`. With z = design.T @ residual - 2 * ridges * coef and
s = min(1, alpha / dual_norm(z)), the dual point is s * residual, and

    gap = loss.excess(s) + alpha * norm - s * z @ coef + (1 - s)**2 * ridges @ coef**2

The unpenalised columns are minimised out first, so z is 0 on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from ..._base.cached import cached_property
from ..._base.checks import Floats, Indices, conjugate
from ...losses import Point
from ...losses.base import Intercept
from ..problem import Problem
from ..solutions import Diagnosis, Solution, Solutions, Start
from ..terms import Terms, ridge_term
from ..units import Units
from .nonnegative import minimizer_over
from .spectrum import column_roundings
from .unpenalized import Unpenalized

HELD_SOLUTIONS = 10  # at once, each with its rows
PERFECT = 1e-20  # of the loss without features; no yardstick is smaller, since rounding would fill its gaps
WILD = 100  # yardsticks; a larger loss is mostly that of wild residuals
SPAN_GROWTH = 10  # of the slope that is left on the unpenalised columns, in a column that they span
MAX_SPAN_SLOPE = 1e-12  # of a column's spread times the residuals' size
MARGIN_SHARE = 0.5  # of tol, which is then spent on aiming below alpha


def relative(gap: float, yardstick: float) -> float:
    """Where the model without features has no loss, no model does better."""
    return max(gap, 0) / yardstick if yardstick else 0.0


def yardstick_after(null: float, left: float) -> float:
    """From the objective without features, and what the unpenalised columns leave of it."""
    return max(left, PERFECT * null)


def aim_below(alpha: float, tol: float, loss: float, norm: float, yardstick: float) -> float:
    """The alpha for the steps. It is alpha itself, unless the loss is mostly that of wild residuals.

    Shrinking the dual point costs that share of the loss. The solution at a slightly smaller alpha needs no
    shrinking, and its gap is only that difference times its norm.
    """
    if loss <= WILD * yardstick:
        return alpha
    return alpha * (1 - MARGIN_SHARE * min(tol, 1) / max(alpha * norm / yardstick, 1))


class Method(ABC):
    """A numerical loop. It solves for one alpha after another, each from the solutions before it."""

    unit: float  # the user's norm is this times the method's
    batch = 1  # see `Solver`
    separating: frozenset[int] = frozenset()  # unpenalised columns whose best coefficients are infinite
    always_separating: frozenset[int] = frozenset()  # those of weight 0 that do so without any others
    obstacle: str | None = None  # why rounding may stop this method short, and the repair, where it knows

    def __init__(self, problem: Problem, terms: Terms | None = None) -> None:
        self.problem = problem
        self.loss = problem.loss
        self.null = problem.null
        self.terms = terms or problem.terms
        self.q = self.terms.q
        self.p = conjugate(self.q)

    @cached_property
    def yardstick(self) -> float:
        """Gaps are relative to it."""
        return self.loss.capped_value(self.null)

    @cached_property
    def units(self) -> Units:
        return Units.of_columns(self.loss, *self.problem.linear)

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
    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        """Its proof must evaluate the loss afresh, since `Multipliers` changes that between calls."""

    @abstractmethod
    def start_from(self, start: Start) -> None: ...

    def ridges(self, alpha: float) -> Floats | float:
        return self.terms.ridges(alpha, self.problem.family)

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if self.terms.has_norm and alpha >= self.alpha_max:
            return self.diagnosed(self.empty())
        if self.terms.has_norm and alpha:
            return self.diagnosed(self.iterate(alpha, tol, max_iter))
        separating = self.separating  # what separates without the norm does not once it is back
        solution = self.diagnosed(self.without_norm(self.ridges(alpha)))
        self.separating = separating
        return solution

    def diagnosis(self) -> Diagnosis:
        """Of the latest solution."""
        return Diagnosis(self.separating, bool(self.always_separating), self.obstacle)

    def diagnosed(self, solution: Solution) -> Solution:
        solution.diagnosis = self.diagnosis()
        return solution

    def solve_each(self, alphas: Floats, tol: float, max_iter: int) -> list[Solution]:
        return [self.solve(alpha, tol, max_iter) for alpha in alphas.tolist()]

    def by_kind(self, alphas: Floats) -> tuple[Floats, Floats, Floats]:
        """Decreasing alphas, as those that give the empty model, those that need steps, and those without the norm."""
        first = np.count_nonzero(alphas >= self.alpha_max)
        stop = max(np.count_nonzero(alphas) * self.terms.has_norm, first)
        return alphas[:first], alphas[first:stop], alphas[stop:]

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        """The solutions at decreasing alphas, in one or more stretches."""
        for first in range(0, len(alphas), HELD_SOLUTIONS):
            yield Solutions.of(self.solve_each(alphas[first : first + HELD_SOLUTIONS], tol, max_iter), duals)

    def gap(
        self, point: Point, alpha: float, norm: float, dual_norm: float, aligned: float, squares: float
    ) -> tuple[float, float]:
        """The relative gap and s. `aligned` is z @ coef, and `squares` is ridges @ coef**2."""
        dual_scale = alpha / dual_norm if dual_norm > alpha else 1.0
        gap = (
            self.loss.excess(point, dual_scale) + alpha * norm - dual_scale * aligned + (1 - dual_scale) ** 2 * squares
        )
        objective = point.value + alpha * norm + squares
        if not gap < objective:  # the dual point 0 is always feasible
            gap, dual_scale = objective, 0.0
        return relative(gap, self.yardstick), dual_scale


class LinearMethod(Method):
    """A method on a design. It minimises over the unpenalised columns exactly, as its dual points need."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.design, self.family = problem.linear
        design = self.design
        self.unit = design.unit
        self.free = self.minimizer(self.family.free, self.terms.ridge)
        # The solution at alpha_max.
        self.first_coef = np.zeros(design.d)
        self.first_point = self.null
        self.first_gradient = design.null_gradient
        self.first_is_optimal = True
        if len(self.free.columns):
            self._fit_unpenalized()

    def _fit_unpenalized(self) -> None:
        """Gaps are relative to what the unpenalised columns leave, so that strong ones do not make them empty."""
        self.first_point, self.first_is_optimal = self.minimize_unpenalized(self.null, self.first_coef)
        self.first_gradient = self.penalized_gradient(self.first_point)
        left = self.loss.capped_value(self.first_point) + ridge_term(self.terms.ridge, self.first_coef)
        self.yardstick = yardstick_after(self.yardstick, left)
        self.always_separating = self.separating

    def minimizer(self, columns: Indices, ridges: Floats | float) -> Unpenalized:
        return minimizer_over(self.design, self.loss, self.null, columns, ridges)

    def minimize_unpenalized(self, point: Point, coef: Floats, free: Unpenalized | None = None) -> tuple[Point, bool]:
        """Changes the unpenalised entries of `coef` in place. Returns the new point, and whether they are the best."""
        free = free or self.free
        point, coef[free.columns], is_optimal = free.minimize(point, coef[free.columns])
        self.separating |= free.separating
        return point, is_optimal

    def penalized_gradient(self, point: Point) -> Floats:
        """At the best unpenalised coefficients. It is 0 if it is all rounding, as when those columns span the rest."""
        design, free = self.design, self.free.columns
        gradient, size = design.correlate(point.residual), float(np.abs(point.residual).sum())
        left = min(SPAN_GROWTH * np.abs(gradient[free] / design.stds[free]).max(), MAX_SPAN_SLOPE * size)
        gradient[self.family.free] = 0
        return gradient * (np.abs(gradient) > size * column_roundings(design) + left * design.stds).any()

    def dual_norm(self, gradient: Floats) -> float:
        return self.family.vector_dual_norm(self.design.feasible(gradient), self.p)

    @cached_property
    def alpha_max(self) -> float:
        return self.dual_norm(self.first_gradient)

    def _exact(self, coef: Floats, latent: Floats, point: Point, ridges: Floats | float, is_optimal: bool) -> Solution:
        # Unless the coefficients are the best, the only dual point known to be feasible is 0.
        gap, dual_scale = self.gap(point, 0.0, 0.0, 0.0 if is_optimal else inf, 0.0, ridge_term(ridges, coef))
        return Solution.of(coef, latent, point, gap, dual_scale)

    @cached_property
    def _empty(self) -> Solution:
        latent = self.family.latent(np.zeros(self.family.count), np.zeros(self.design.d))
        latent = self.family.with_free(latent, self.first_coef)
        return self._exact(self.first_coef, latent, self.first_point, self.terms.ridge, self.first_is_optimal)

    def empty(self) -> Solution:
        return replace(self._empty)

    def without_norm(self, ridges: Floats | float) -> Solution:
        return self.minimum_over(self.minimizer(self.family.reachable, ridges), self.null, np.zeros(self.design.d))

    def minimum_over(self, free: Unpenalized, point: Point, coef: Floats) -> Solution:
        """From `coef`, which gives `point` and is changed in place. The other columns stay at zero."""
        point, is_optimal = self.minimize_unpenalized(point, coef, free)
        return self._exact(coef, self.family.any_latent(coef), point, free.all_ridges, is_optimal)

    def point_at(self, coef: Floats, intercept: Intercept = 0.0) -> Point:
        used = np.flatnonzero(coef)
        return self.loss.at(self.design.times(used, coef[used]), intercept)
