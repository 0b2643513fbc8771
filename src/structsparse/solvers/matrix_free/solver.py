"""Accelerated proximal gradients, where the products with X are what costs."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats
from ...losses import BoundLoss, Point
from ...structures.linear import LinearFamily
from ...structures.sets import is_sets
from ..base import LinearSolver, Patience, Solution, Solver
from ..problem import Problem
from .design import OperatorDesign
from .newton import Schedule, WorkingNewton
from .steps import BlockSteps

LENGTHEN = 0.97  # of the Lipschitz estimate, at each step; a step that proves too long costs a product
SHORTEN = (1.2, 10)  # the range of its growth then
MOST_TRIALS = 60
SCORE_ROUNDING = 8  # epsilons, of the terms of a product
SINGLE_ALLOWANCE = 2  # epsilons, added to the gap where the products are rounded to float32
CLOSELY_WATCHED = 20  # steps; after each so many, looks at the gap are one step further apart
MOST_STEPS_PER_LOOK = 10
PATIENCE = 100  # looks
LONGEST_EXTRAPOLATION = 2  # of the last stretch of the path
NEWTON_SHARE = 0.01  # of tol, to which a Newton step's quadratic model is minimised
NEWTON_LENGTHS = (1, 0.5, 0.25, 0.1)


class Iterate(NamedTuple):
    x: Floats
    coef: Floats
    point: Point


class OperatorSolver(LinearSolver):
    """FISTA with restarts, at one product with X and one with its transpose for each step.

    Scores are linear, so those of an extrapolated point need no product. The gradient there also estimates the gap,
    and a product is spent on the proof only when that estimate is below tol. Where the steps are slow, as on a blur,
    Newton steps on the columns in use come between them.
    """

    design: OperatorDesign

    def __init__(
        self,
        design: OperatorDesign,
        family: LinearFamily,
        loss: BoundLoss,
        null: Point,
        ridge: float,
        q: float,
        solver_for: Callable[[Problem], Solver],
    ) -> None:
        super().__init__(design, family, loss, null, ridge, q)
        curvatures = null.curvature.sum() / design.outputs * design.spreads**2 + 2 * ridge
        by_blocks = q == 1 and family.block_form is not None
        self.norm = norm = BlockSteps(family, curvatures) if by_blocks else family.proximal(q, curvatures)
        self.newton = WorkingNewton(self, solver_for) if by_blocks else None
        self.first = Iterate(norm.variables(self.first_coef), self.first_coef, self.first_point)
        self.solved: list[tuple[float, Iterate]] = [(self.alpha_max, self.first)]  # the last two
        self.start: Iterate | None = None
        # These norms grow with each entry's size, so a step under the sign constraints is one from the clipped point.
        self.bounded = None if design.positive is None else norm.from_gradient(design.positive.astype(np.float64)) > 0
        self.lipschitz = max(float((norm.from_gradient(np.sqrt(curvatures)) ** 2 / norm.metric).max()), 1e-100)
        self.sizes = design.spreads + np.abs(design.means) * design.scale
        self.allowance = 0.0
        if design.epsilon > np.finfo(float).eps:
            self.allowance = SINGLE_ALLOWANCE * design.epsilon
            self.obstacle = "X rounds its products to float32; raise tol, or compute them in float64"

    def gap(self, point: Point, alpha: float, norm: float, dual_norm: float, squares: float) -> tuple[float, float]:
        gap, shrink = super().gap(point, alpha, norm, dual_norm, squares)
        return gap + self.allowance, shrink

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        self.start = self._at(self._variables(coef, latent))

    def _variables(self, coef: Floats, latent: Floats | None) -> Floats:
        if latent is not None and isinstance(self.norm, BlockSteps) and is_sets(self.family):
            return self._feasible(self.norm.from_latent(latent, coef))
        return self.norm.variables(coef)

    def _feasible(self, x: Floats) -> Floats:
        return x if self.bounded is None else np.where(self.bounded & (x < 0), 0, x)

    def _at(self, x: Floats, near: Point | None = None) -> Iterate:
        coef = self.norm.to_coef(x)
        return Iterate(x, coef, self.point_at(coef, (near or self.null).intercept))

    def _beyond(self, old: Iterate, new: Iterate, share: float) -> Iterate:
        if not share:
            return new
        x = new.x + share * (new.x - old.x)
        return Iterate(
            x, self.norm.to_coef(x), self.loss.moved(new.point, share * (new.point.scores - old.point.scores))
        )

    def _origin(self, alpha: float) -> Iterate:
        """The given start, unless it is worse than none; or else the path's last stretch, continued."""
        start, self.start = self.start, None
        if start is not None and start.point.value <= self.null.value:
            return start
        (before, old), (last, new) = self.solved[0], self.solved[-1]
        share = (last - alpha) / (before - last) if before > last else 0.0
        guess = self._beyond(old, new, share if 0 < share <= LONGEST_EXTRAPOLATION else 0.0)
        return guess if guess.point.value <= new.point.value else new

    def _gradient(self, at: Iterate) -> Floats:
        if at is self.first:
            return self.first_gradient
        return self.design.correlate(at.point.residual) - 2 * self.ridge * at.coef

    def _step(self, ahead: Iterate, gradient: Floats, alpha: float, accuracy: float) -> tuple[Iterate, float]:
        """The next iterate, and the length of the move to it."""
        norm = self.norm
        slope = norm.from_gradient(gradient) / norm.metric
        rounding = SCORE_ROUNDING * self.design.epsilon * np.linalg.norm(ahead.coef * self.sizes)
        noise = ahead.point.curvature.sum() * rounding**2 + 1e-28
        self.lipschitz *= LENGTHEN
        for _ in range(MOST_TRIALS):
            x = norm.step(self._feasible(ahead.x + slope / self.lipschitz), alpha / self.lipschitz, accuracy)
            new = self._at(self._feasible(x), ahead.point)  # an inexact step may stray
            length = norm.length(new.x - ahead.x)
            bend = (ahead.point.residual - new.point.residual) @ (new.point.scores - ahead.point.scores)
            if self.ridge:
                bend += 2 * self.ridge * np.sum((new.coef - ahead.coef) ** 2)
            if bend <= self.lipschitz * length**2 + noise or not length:
                break
            self.lipschitz *= float(np.clip(np.nan_to_num(bend / length**2 / self.lipschitz, nan=inf), *SHORTEN))
        return new, length

    def _objective(self, at: Iterate, alpha: float, size: float) -> float:
        return at.point.value + alpha * size + self.ridge * float(at.coef @ at.coef)

    def _newton_step(self, at: Iterate, objective: float, alpha: float, tol: float) -> Iterate | None:
        """A better iterate, if the step finds one."""
        assert self.newton is not None
        latent = self.family.with_free(self.norm.to_latent(at.x).copy(), at.coef)
        found = self.newton.least(at.coef, latent, at.point, alpha, NEWTON_SHARE * tol * self.null.value)
        goal = self._at(self._variables(*found), at.point)
        for length in NEWTON_LENGTHS:
            trial = goal if length == 1 else self._at(at.x + length * (goal.x - at.x), at.point)
            if self._objective(trial, alpha, self.norm.value(trial.x)) < objective:
                return trial
        return None

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        current = ahead = self._origin(alpha)
        patience = Patience(PATIENCE)
        age = steps = next_look = next_proof = 0
        schedule = Schedule(self.newton, tol)
        length = 0.0
        while True:
            gradient = self._gradient(ahead)
            new, length = self._step(ahead, gradient, alpha, length / 100)
            steps += 1
            if steps >= min(next_look, max_iter):
                next_look = steps + min(1 + steps // CLOSELY_WATCHED, MOST_STEPS_PER_LOOK)
                size = self.norm.value(new.x)
                latent = self.norm.to_latent(new.x).copy()
                objective = self._objective(new, alpha, size)
                estimate = self._estimate(objective, ahead, gradient, new.x, alpha)
                last = steps >= max_iter or patience.exhausted(estimate, objective)
                if last or (estimate <= tol and steps >= next_proof):
                    solution = self._prove(new, latent, size, alpha)
                    if last or solution.gap <= tol:
                        self.solved = [self.solved[-1], (alpha, new)]
                        return replace(solution, n_iter=steps)
                    next_proof = steps + 2 + steps // 4
                is_due = schedule.is_due(steps, estimate, new.coef, new.point)
                if is_due and (better := self._newton_step(new, objective, alpha, tol)):
                    current = ahead = better
                    age = next_look = 0
                    continue
            age = 0 if (self.norm.metric * (new.x - ahead.x)) @ (new.x - current.x) < 0 else age + 1
            ahead = self._beyond(current, new, age / (age + 3))
            current = new

    def _dual_norm(self, gradient: Floats, x: Floats, alpha: float) -> float:
        z = self.design.feasible(gradient).copy()
        z[self.family.free] = 0
        return self.norm.dual_bound(z, x, alpha)

    def _estimate(self, objective: float, ahead: Iterate, gradient: Floats, x: Floats, alpha: float) -> float:
        """The gap to the residual at `ahead`, as though that were orthogonal to the unpenalised columns."""
        shrink = alpha / max(self._dual_norm(gradient, x, alpha), alpha)
        dual = self.loss.dual_value(ahead.point, shrink) - self.ridge * shrink**2 * float(ahead.coef @ ahead.coef)
        dual -= shrink * float(gradient[self.family.free] @ ahead.coef[self.family.free])
        return float(objective - max(dual, 0)) / self.null.value + self.allowance

    def _prove(self, at: Iterate, latent: Floats, size: float, alpha: float) -> Solution:
        coef, point = at.coef.copy(), at.point
        if len(self.free.columns):
            point = self.settle(point, coef)
        dual_norm = self._dual_norm(self._gradient(Iterate(at.x, coef, point)), at.x, alpha)
        gap, shrink = self.gap(point, alpha, size, dual_norm, float(coef @ coef))
        return Solution.of(coef, self.family.with_free(latent, coef), point, gap, shrink)
