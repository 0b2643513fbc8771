"""Accelerated proximal gradients, for the norms that do not split into blocks."""

from itertools import islice
from typing import Protocol

import numpy as np

from ..._base.checks import Floats
from ...losses import BoundLoss, Point
from ...structures.base import lp_norm
from ...structures.linear import LinearFamily
from ...structures.reweighting import reweight
from ..base import LinearSolver, Patience, Solution
from ..design import Design

STEPS_PER_CHECK = 10


class Proximal(Protocol):
    """A norm on variables x, which a linear map takes to the coefficients."""

    def to_coef(self, x: Floats) -> Floats: ...

    def from_gradient(self, z: Floats) -> Floats:
        """The transpose of `to_coef`."""

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        """argmin(|x - point|**2 / 2 + radius * norm(x)), to within about `accuracy`."""

    def value(self, x: Floats) -> float:
        """An upper bound on the norm of the last result of `step`."""

    def to_latent(self, x: Floats) -> Floats: ...

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        """An upper bound on the dual norm of z, and a tight one if x is optimal."""


class ReweightedProximal:
    """q > 1. For fixed operator weights the step is a rescaling, and the weights carry over between steps."""

    def __init__(self, family: LinearFamily, q: float) -> None:
        self.family, self.q, self.p = family, q, q / (q - 1)
        self.to_coef, self.from_gradient = family.to_coef, family.from_gradient
        self.diagonal = family.diagonal_form
        self.eta, self.norm = np.ones(family.count), 0.0

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family, q = self.diagonal, self.q
        penalized = point.copy()
        penalized[family.free] = 0
        x, self.norm = np.zeros(len(point)), 0.0
        self.latent = family.latent(np.zeros(family.count), x)

        def evaluate(eta: Floats) -> tuple[Floats, Floats]:
            spread = family.covariance(eta)
            z = penalized / (spread + radius)
            self.latent = family.latent(eta, z)
            sizes = family.penalties(self.latent)
            self.norm = lp_norm(sizes, q)
            self.eta = (sizes / self.norm) ** (2 - q) * self.norm
            return self.eta, spread * z

        if family.vector_dual_norm(penalized, self.p) > radius:
            for new in islice(reweight(evaluate, self.eta, 1e-30, normalize=False), 50):
                x, change = new, np.linalg.norm(new - x)
                if change <= accuracy * (q - 1):
                    break
        x[family.free] = point[family.free]
        return x

    def value(self, x: Floats) -> float:
        return self.norm

    def to_latent(self, x: Floats) -> Floats:
        return self.diagonal.with_free(self.latent, x)

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.family.vector_dual_norm(z, self.p)


class ProximalSolver(LinearSolver):
    """FISTA with a step size that adapts both ways, restarted when the momentum points uphill."""

    given_start = False

    def __init__(
        self, design: Design, family: LinearFamily, loss: BoundLoss, null: Point, ridge: float, q: float
    ) -> None:
        super().__init__(design, family, loss, null, ridge, q)
        self.norm: Proximal = family.proximal() if q == 1 else ReweightedProximal(family, q)
        self.x = family.variables(self.first_coef)
        self.lipschitz = max(float(np.abs(self.norm.from_gradient(design.spreads)).max()) ** 2, 1e-100)

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        self.x, self.given_start = self.family.variables(coef), True

    def _rough_norm(self, coef: Floats) -> float:
        """A lower bound: the penalised coefficients, as their own dual direction."""
        penalized = coef.copy()
        penalized[self.family.free] = 0
        return float(penalized @ penalized) / (self.family.vector_dual_norm(penalized, self.p) or 1)

    def _gradient(self, point: Point, coef: Floats) -> Floats:
        return self.design.correlate(point.residual) - 2 * self.ridge * coef

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        norm, x, patience = self.norm, self.x, Patience(200)
        coef = norm.to_coef(x)
        point = self.point_at(coef)
        if self.given_start and point.value + alpha * self._rough_norm(coef) > 2 * self.null.value:  # worse than none
            x = self.family.variables(self.first_coef)
            point = self.point_at(coef := norm.to_coef(x))
        self.given_start = False
        ahead, ahead_coef, ahead_point = x, coef, point
        age, steps, distance = 0, 0, 0.0
        while True:
            slope = norm.from_gradient(self._gradient(ahead_point, ahead_coef))
            self.lipschitz *= 0.95
            for _ in range(1000):
                new = norm.step(ahead + slope / self.lipschitz, alpha / self.lipschitz, distance / 100)
                new_coef = norm.to_coef(new)
                new_point, move, shift = self.point_at(new_coef), new - ahead, new_coef - ahead_coef
                bend = (ahead_point.residual - new_point.residual) @ (new_point.scores - ahead_point.scores)
                if bend + 2 * self.ridge * shift @ shift <= self.lipschitz * (move @ move) + 1e-28:
                    break
                self.lipschitz *= 1.5
            steps, distance = steps + 1, float(np.linalg.norm(move))
            age = 0 if move @ (new - x) < 0 else age + 1
            momentum = age / (age + 3)
            ahead, ahead_coef = new + momentum * (new - x), new_coef + momentum * (new_coef - coef)
            ahead_point = self.loss.moved(new_point, momentum * (new_point.scores - point.scores))
            x, coef, point = new, new_coef, new_point
            if steps % STEPS_PER_CHECK == 1 or steps >= max_iter:
                solution, objective = self._certify(x, coef.copy(), point, alpha)
                if solution.gap <= tol or steps >= max_iter or patience.exhausted(solution.gap, objective):
                    self.x, solution.n_iter = x, steps
                    return solution

    def _certify(self, x: Floats, coef: Floats, point: Point, alpha: float) -> tuple[Solution, float]:
        size = self.norm.value(x)
        if len(self.free.columns):
            point = self.settle(point, coef)
        latent = self.family.with_free(self.norm.to_latent(x).copy(), coef)
        z, squares = self._gradient(point, coef), float(coef @ coef)
        z[self.family.free] = 0
        gap, shrink = self.gap(point, alpha, size, self.norm.dual_bound(z, x, alpha), squares)
        return Solution.of(coef, latent, point, gap, shrink), point.value + alpha * size + self.ridge * squares
