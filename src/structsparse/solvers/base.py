"""What all solvers share: their solutions, the duality gap, the empty model, and the rule for giving up.

Solvers work in the normalised units of `BoundLoss` and `Design`. With s = min(1, alpha / dual_norm(z)) and
z = design.T @ residual - 2 * ridge * coef, the dual point is s * residual, and

    gap = loss + alpha * norm + ridge * |coef|**2 - (-conjugate(s * residual) - s**2 * ridge * |coef|**2)
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from structsparse_ext._solver.cancel import poll

from .._base.checks import Floats, Indices, conjugate
from .._matrix.nonzeros import Sparse, SparseRows  # released pickles look for Sparse in this module
from ..losses import BoundLoss, Point
from ..losses.base import Intercept
from ..structures.linear import LinearFamily
from .design import Design
from .methods.nonnegative import minimizer_over
from .methods.unpenalized import Unpenalized

STRETCH = 10  # solutions that are held at once, each with its rows
OBJECTIVE_NOISE = 1e-14


@dataclass(slots=True)
class Solution:
    coef: Sparse
    latent: Sparse
    point: Point
    gap: float  # relative to the objective of the intercept-only model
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


class Patience:
    """Says when neither the gap nor the objective still improves, which is where rounding stops a solver."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.idle = 0
        self.gap = self.objective = inf

    def exhausted(self, gap: float, objective: float) -> bool:
        poll()  # every loop in Python asks here, so each can be cancelled
        self.idle += 1
        if gap < 0.9 * self.gap:
            self.gap = gap
            self.idle = 0
        if objective + OBJECTIVE_NOISE * abs(objective) < self.objective:  # rounding can make it negative
            self.objective = objective
            self.idle = 0
        return self.idle >= self.rounds


class Solver(ABC):
    """Solves for one alpha after another, each from the solutions before it."""

    unit: float  # the user's norm is this times the solver's
    separating: frozenset[int] = frozenset()  # unpenalised columns whose best coefficients are infinite
    obstacle: str | None = None  # why rounding may stop this solver short, and the repair, where it knows

    def __init__(self, loss: BoundLoss, null: Point, ridge: float, q: float) -> None:
        self.loss = loss
        self.null = null
        self.ridge = ridge
        self.q = q
        self.p = conjugate(q)

    @property
    @abstractmethod
    def alpha_max(self) -> float: ...

    @abstractmethod
    def empty(self) -> Solution:
        """The solution for every alpha from `alpha_max` up."""

    @abstractmethod
    def without_penalty(self) -> Solution: ...

    @abstractmethod
    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution: ...

    @abstractmethod
    def start_from(self, coef: Floats, latent: Floats | None) -> None: ...

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if alpha >= self.alpha_max:
            return self.empty()
        return self.without_penalty() if alpha == 0 else self.iterate(alpha, tol, max_iter)

    def solve_each(self, alphas: Floats, tol: float, max_iter: int) -> list[Solution]:
        return [self.solve(alpha, tol, max_iter) for alpha in alphas.tolist()]

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        """The solutions at decreasing alphas, in one or more stretches."""
        for first in range(0, len(alphas), STRETCH):
            yield Solutions.of(self.solve_each(alphas[first : first + STRETCH], tol, max_iter), duals)

    def gap(self, point: Point, alpha: float, norm: float, dual_norm: float, squares: float) -> tuple[float, float]:
        """The relative gap and the shrink s. `squares` is the squared l2 norm of the coefficients."""
        shrink = alpha / dual_norm if dual_norm > alpha else 1.0
        primal = point.value + alpha * norm + self.ridge * squares
        dual = self.loss.dual_value(point, shrink) - self.ridge * squares * shrink**2
        if dual < 0:
            dual = shrink = 0.0
        return (max(primal - dual, 0) / self.null.value if self.null.value else 0.0), shrink


class LinearSolver(Solver):
    def __init__(
        self, design: Design, family: LinearFamily, loss: BoundLoss, null: Point, ridge: float, q: float
    ) -> None:
        super().__init__(loss, null, ridge, q)
        self.design = design
        self.family = family
        self.unit = design.unit
        self.free = minimizer_over(design, loss, family.free, ridge)
        # The solution at alpha_max.
        self.first_coef = np.zeros(design.d)
        self.first_point = null
        self.first_gradient = design.null_gradient
        self.settled = True
        if len(self.free.columns):
            self.first_point = self.settle(null, self.first_coef)
            self.first_gradient = design.correlate(self.first_point.residual)
            self.first_gradient[family.free] = 0
        self.first_settled = self.settled

    def settle(self, point: Point, coef: Floats, free: Unpenalized | None = None) -> Point:
        """Minimises over the unpenalised entries of `coef`, in place."""
        free = free or self.free
        point, coef[free.columns], self.settled = free.settle(point, coef[free.columns])
        self.separating |= free.separating
        return point

    def gap(self, point: Point, alpha: float, norm: float, dual_norm: float, squares: float) -> tuple[float, float]:
        # Unless the unpenalised columns are settled, the only dual point known to be feasible is 0.
        return super().gap(point, alpha, norm, dual_norm if self.settled else inf, squares)

    @cached_property
    def alpha_max(self) -> float:
        return self.family.vector_dual_norm(self.design.feasible(self.first_gradient), self.p)

    def _exact(self, coef: Floats, latent: Floats, point: Point) -> Solution:
        gap, shrink = self.gap(point, 0.0, 0.0, 0.0, float(coef @ coef))
        return Solution.of(coef, latent, point, gap, shrink)

    @cached_property
    def _empty(self) -> Solution:
        self.settled = self.first_settled
        latent = self.family.latent(np.zeros(self.family.count), np.zeros(self.design.d))
        return self._exact(self.first_coef, self.family.with_free(latent, self.first_coef), self.first_point)

    def empty(self) -> Solution:
        return replace(self._empty)

    def without_penalty(self) -> Solution:
        coef = np.zeros(self.design.d)
        point = self.settle(self.null, coef, minimizer_over(self.design, self.loss, self.family.reachable, self.ridge))
        return self._exact(coef, self.family.any_latent(coef), point)

    def point_at(self, coef: Floats, intercept: Intercept = 0.0) -> Point:
        used = np.flatnonzero(coef)
        return self.loss.at(self.design.times(used, coef[used]), intercept)
