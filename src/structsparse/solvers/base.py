"""What all solvers share: the duality gap, the empty model, and the rule for giving up.

Solvers work in the normalised units of `Loss` and `Design`. With s = min(1, alpha / dual_norm(z)) and
z = design.T @ residual - 2 * ridge * coef, the dual point is s * residual, and

    gap = loss + alpha * norm + ridge * |coef|**2 - (-conjugate(s * residual) - s**2 * ridge * |coef|**2)
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .._base.checks import Floats, Indices
from ..structures.linear import LinearFamily
from .design import Design
from .losses import Loss, Point
from .methods.unpenalized import Unpenalized


class Sparse(NamedTuple):
    """An array as its nonzero entries."""

    shape: tuple[int, ...]
    places: Indices
    values: Floats

    @classmethod
    def of(cls, array: Floats) -> "Sparse":
        places = np.flatnonzero(array != 0)
        return cls(array.shape, places, array.ravel()[places])

    def scaled(self, factors: Floats) -> "Sparse":
        return Sparse(self.shape, self.places, self.values * (factors[self.places] if factors.ndim else factors))

    def dense(self) -> Floats:
        array = np.zeros(self.shape)
        array.flat[self.places] = self.values
        return array


@dataclass(slots=True)
class Solution:
    coef: Sparse
    latent: Sparse
    point: Point
    gap: float  # relative to the objective of the intercept-only model
    shrink: float
    n_iter: int = 0

    @classmethod
    def of(cls, coef: Floats, latent: Floats, point: Point, gap: float, shrink: float, n_iter: int = 0) -> "Solution":
        return cls(Sparse.of(coef), Sparse.of(latent), point, gap, shrink, n_iter)


class Patience:
    """Says when neither the gap nor the objective still improves, which is where rounding stops a solver."""

    def __init__(self, rounds: int) -> None:
        self.rounds, self.idle, self.gap, self.objective = rounds, 0, inf, inf

    def exhausted(self, gap: float, objective: float) -> bool:
        improved = gap < 0.9 * self.gap or objective < self.objective * (1 - 1e-14)
        self.gap, self.objective = (gap if gap < 0.9 * self.gap else self.gap), min(objective, self.objective)
        self.idle = 0 if improved else self.idle + 1
        return self.idle >= self.rounds


class Solver(ABC):
    """Solves for one alpha after another, each from the solutions before it."""

    separates = False  # the unpenalised columns separate the classes
    obstacle: str | None = None  # why rounding may stop this solver short, and the repair, where it knows

    def __init__(self, loss: Loss, null: Point, ridge: float, q: float) -> None:
        self.loss, self.null, self.ridge, self.q = loss, null, ridge, q
        self.p = inf if q == 1 else q / (q - 1)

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

    def dual_value(self, point: Point, shrink: float) -> float:
        return self.loss.dual_value(point, shrink)

    def gap(self, point: Point, alpha: float, norm: float, dual_norm: float, squares: float) -> tuple[float, float]:
        """The relative gap and the shrink s. `squares` is the squared l2 norm of the coefficients."""
        shrink = alpha / dual_norm if dual_norm > alpha else 1.0
        primal = point.value + alpha * norm + self.ridge * squares
        dual = self.dual_value(point, shrink) - self.ridge * squares * shrink**2
        if dual < 0:
            dual = shrink = 0.0
        return (max(primal - dual, 0) / self.null.value if self.null.value else 0.0), shrink


class LinearSolver(Solver):
    def __init__(self, design: Design, family: LinearFamily, loss: Loss, null: Point, ridge: float, q: float) -> None:
        super().__init__(loss, null, ridge, q)
        self.design, self.family = design, family
        self.free = Unpenalized(design, loss, family.free, ridge)
        self.first_coef, self.first_point, self.first_gradient = np.zeros(design.d), null, design.null_gradient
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
        self.separates |= free.separates
        return point

    def gap(self, point: Point, alpha: float, norm: float, dual_norm: float, squares: float) -> tuple[float, float]:
        # Unless the unpenalised columns are settled, the only dual point known to be feasible is 0.
        return super().gap(point, alpha, norm, dual_norm if self.settled else inf, squares)

    @cached_property
    def alpha_max(self) -> float:
        return self.family.vector_dual_norm(self.first_gradient, self.p)

    def _exact(self, coef: Floats, latent: Floats, point: Point) -> Solution:
        gap, shrink = self.gap(point, 0.0, 0.0, 0.0, float(coef @ coef))
        return Solution.of(coef, latent, point, gap, shrink)

    def empty(self) -> Solution:
        self.settled = self.first_settled
        latent = self.family.latent(np.zeros(self.family.count), np.zeros(self.design.d))
        return self._exact(self.first_coef, self.family.with_free(latent, self.first_coef), self.first_point)

    def without_penalty(self) -> Solution:
        coef = np.zeros(self.design.d)
        point = self.settle(self.null, coef, Unpenalized(self.design, self.loss, self.family.reachable, self.ridge))
        return self._exact(coef, self.family.any_latent(coef), point)

    def point_at(self, coef: Any) -> Point:
        used = np.flatnonzero(coef)
        return self.loss.at(self.design.times(used, coef[used]))
