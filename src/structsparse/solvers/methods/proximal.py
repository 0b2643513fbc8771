"""Accelerated proximal gradients, for the norms that do not split into blocks."""

import numpy as np

from ..._base.checks import Floats
from ...losses import BoundLoss, Point
from ...structures.linear import LinearFamily
from ..base import LinearSolver, Patience, Solution
from ..design import Design

STEPS_PER_CHECK = 10


class ProximalSolver(LinearSolver):
    """FISTA with a step size that adapts both ways, restarted when the momentum points uphill.

    Steps are taken in the metric of the columns' curvatures, so their scales do not slow it.
    """

    given_start = False

    def __init__(
        self, design: Design, family: LinearFamily, loss: BoundLoss, null: Point, ridge: float, q: float
    ) -> None:
        super().__init__(design, family, loss, null, ridge, q)
        self.norm = family.proximal(q, null.curvature.sum() * design.spreads**2 + 2 * ridge)
        self.x = self.norm.variables(self.first_coef)
        # These norms grow with each entry's size, so a step under the sign constraints is one from the clipped point.
        self.floor = np.full(len(self.x), -np.inf)
        if design.positive is not None:
            self.floor[self.norm.from_gradient(design.positive.astype(np.float64)) > 0] = 0
        self.lipschitz = max(float((self.norm.from_gradient(design.spreads) ** 2 / self.norm.metric).max()), 1e-100)

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        self.x, self.given_start = self.norm.variables(coef), True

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
            x = norm.variables(self.first_coef)
            point = self.point_at(coef := norm.to_coef(x))
        self.given_start = False
        ahead, ahead_coef, ahead_point = x, coef, point
        age, steps, distance = 0, 0, 0.0
        while True:
            slope = norm.from_gradient(self._gradient(ahead_point, ahead_coef)) / norm.metric
            self.lipschitz *= 0.95
            for _ in range(1000):
                target = np.maximum(ahead + slope / self.lipschitz, self.floor)
                new = norm.step(target, alpha / self.lipschitz, distance / 100)
                new = np.maximum(new, self.floor)  # an inexact step may stray
                new_coef = norm.to_coef(new)
                new_point, move, shift = self.point_at(new_coef, point.intercept), new - ahead, new_coef - ahead_coef
                length = norm.length(move)
                bend = (ahead_point.residual - new_point.residual) @ (new_point.scores - ahead_point.scores)
                if bend + 2 * self.ridge * shift @ shift <= self.lipschitz * length**2 + 1e-28:
                    break
                self.lipschitz *= 1.5
            steps += 1
            distance = length
            age = 0 if (norm.metric * move) @ (new - x) < 0 else age + 1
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
        gap, shrink = self.gap(point, alpha, size, self.norm.dual_bound(self.design.feasible(z), x, alpha), squares)
        return Solution.of(coef, latent, point, gap, shrink), point.value + alpha * size + self.ridge * squares
