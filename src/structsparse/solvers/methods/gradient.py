"""Accelerated proximal gradients: for norms that do not split into blocks, and for an X that has only products."""

from dataclasses import replace
from math import inf, log
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats
from ...losses import Point
from ...structures.blocks import BlockSteps, blocks_of
from ...structures.sets import is_sets
from ..problem import Problem
from ..solutions import Solution, Start
from ..terms import ridge_term
from .base import LinearMethod, aim_below
from .linear_systems import backtrack
from .patience import Patience
from .working_model import SolverFor
from .working_newton import Schedule, WorkingNewton

LENGTHEN = 0.97  # of the Lipschitz estimate, at each step; a step that proves too long costs a product
SHORTEN = (1.2, 10)  # the range of its growth then
MAX_TRIALS = 60
SCORE_ROUNDING = 8  # epsilons, of the terms of a product
SINGLE_ALLOWANCE = 2  # epsilons, added to the gap where the products are rounded to float32
FASTEST_GAIN = 3  # by which a step divides the gap; the steps that it must still take need no estimate
CLOSELY_WATCHED = 20  # steps; after each so many, looks at the gap are one step further apart
MAX_STEPS_PER_LOOK = 10
PATIENCE = 200  # looks
LONGEST_EXTRAPOLATION = 2  # of the last stretch of the path
NEWTON_SHARE = 0.01  # of tol, to which a Newton step's quadratic model is minimised
NEWTON_HALVINGS = 4


class Iterate(NamedTuple):
    x: Floats
    coef: Floats
    point: Point


class GradientMethod(LinearMethod):
    """FISTA with restarts, at one product with X and one with its transpose for each step.

    Scores are linear, so those of an extrapolated point need no product. The gradient there also estimates the gap,
    and a product is spent on the proof only when that estimate is below tol. Where the steps are slow, as on a blur,
    Newton steps on the columns in use come between them. Steps are taken in the metric of the columns' curvatures,
    so their scales do not slow it.
    """

    def __init__(self, problem: Problem, solver_for: SolverFor) -> None:
        super().__init__(problem)
        design, family, terms = self.design, self.family, self.terms
        self.by_blocks = terms.q == 1 and blocks_of(family) is not None
        self.newton = WorkingNewton(self, solver_for) if self.by_blocks else None
        self._set_ridges(terms.ridge)
        self.start: Start | None = None
        self.sizes = design.stds + np.abs(design.means) * design.scale
        self.allowance = 0.0
        if design.epsilon > np.finfo(float).eps:
            self.allowance = (
                SINGLE_ALLOWANCE * design.epsilon * (self.null.value / self.yardstick if self.yardstick else 1) ** 0.5
            )
            self.obstacle = "X rounds its products to float32; raise tol, or compute them in float64"

    def _set_ridges(self, ridges: Floats | float) -> None:
        """The metric follows them, and the norm's variables follow the metric."""
        design, family = self.design, self.family
        self.ridge = ridges
        curvatures = self.null.curvature.sum() / design.outputs * design.stds**2 + 2 * ridges
        self.norm = norm = BlockSteps(family, curvatures) if self.by_blocks else family.proximal(self.q, curvatures)
        self.first = Iterate(norm.variables(self.first_coef), self.first_coef, self.first_point)
        self.solved: list[tuple[float, Iterate]] = [(self.alpha_max, self.first)]  # the last two
        # These norms grow with each entry's size, so a step under the sign constraints is one from the clipped point.
        self.bounded = None if design.positive is None else norm.from_gradient(design.positive.astype(np.float64)) > 0
        self.lipschitz = max(float((norm.from_gradient(np.sqrt(curvatures)) ** 2 / norm.metric).max()), 1e-100)

    def gap(
        self, point: Point, alpha: float, norm: float, dual_norm: float, aligned: float, squares: float
    ) -> tuple[float, float]:
        gap, dual_scale = super().gap(point, alpha, norm, dual_norm, aligned, squares)
        return gap + self.allowance, dual_scale

    def start_from(self, start: Start) -> None:
        self.start = start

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
        given, self.start = self.start, None
        if self.terms.ridge_per_alpha:
            self._set_ridges(self.ridges(alpha))
        if given is not None:
            start = self._at(self._variables(given.coef, given.latent))
            if start.point.value + alpha * self._rough_norm(start.coef) <= 2 * self.null.value:
                return start
        (before, old), (last, new) = self.solved[0], self.solved[-1]
        share = (last - alpha) / (before - last) if before > last else 0.0
        guess = self._beyond(old, new, share if 0 < share <= LONGEST_EXTRAPOLATION else 0.0)
        return guess if guess.point.value <= new.point.value else new

    def _rough_norm(self, coef: Floats) -> float:
        """A lower bound: the penalised coefficients, as their own dual direction."""
        penalized = coef.copy()
        penalized[self.family.free] = 0
        return float(penalized @ penalized) / (self.family.vector_dual_norm(penalized, self.p) or 1)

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
        for _ in range(MAX_TRIALS):
            x = norm.step(self._feasible(ahead.x + slope / self.lipschitz), alpha / self.lipschitz, accuracy)
            new = self._at(self._feasible(x), ahead.point)  # an inexact step may stray
            length = norm.length(new.x - ahead.x)
            bend = (ahead.point.residual - new.point.residual) @ (new.point.scores - ahead.point.scores)
            bend += 2 * ridge_term(self.ridge, new.coef - ahead.coef)
            if bend <= self.lipschitz * length**2 + noise or not length:
                break
            self.lipschitz *= float(np.clip(np.nan_to_num(bend / length**2 / self.lipschitz, nan=inf), *SHORTEN))
        return new, length

    def _objective(self, at: Iterate, alpha: float, size: float) -> float:
        return at.point.value + alpha * size + ridge_term(self.ridge, at.coef)

    def _newton_step(self, at: Iterate, objective: float, alpha: float, tol: float) -> Iterate | None:
        """A better iterate, if the step finds one."""
        assert self.newton is not None
        latent = self.family.with_free(self.norm.to_latent(at.x).copy(), at.coef)
        found = self.newton.least(at.coef, latent, at.point, alpha, self.ridge, NEWTON_SHARE * tol * self.yardstick)
        goal = self._at(self._variables(*found), at.point)

        def trial_at(length: float) -> tuple[float, Iterate]:
            trial = goal if length == 1 else self._at(at.x + length * (goal.x - at.x), at.point)
            return self._objective(trial, alpha, self.norm.value(trial.x)), trial

        return backtrack(trial_at, objective, NEWTON_HALVINGS)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        current = ahead = self._origin(alpha)
        patience = Patience(PATIENCE)
        age = steps = next_proof = 0
        next_look = 0.0
        schedule = Schedule(self.newton, tol)
        length = 0.0
        aim = alpha
        while True:
            gradient = self._gradient(ahead)
            new, length = self._step(ahead, gradient, aim, length / 100)
            steps += 1
            if steps >= min(next_look, max_iter):
                next_look = steps + min(1 + steps // CLOSELY_WATCHED, MAX_STEPS_PER_LOOK)
                size = self.norm.value(new.x)
                objective = self._objective(new, alpha, size)
                estimate = self._estimate(new, size, ahead, gradient, alpha)
                aim = aim_below(alpha, tol, new.point.value, size, self.yardstick)
                last = steps >= max_iter or patience.exhausted(estimate, objective)
                if last or (estimate <= tol and steps >= next_proof):
                    solution = self._prove(new, self.norm.to_latent(new.x).copy(), size, alpha)
                    if last or solution.gap <= tol:
                        self.solved = [self.solved[-1], (alpha, new)]
                        if self.terms.ridge_per_alpha:
                            self.start = Start(solution.coef.dense(), solution.latent.dense())
                        return replace(solution, n_iter=steps)
                    next_proof = steps + 2 + steps // 4
                if self.newton is None and estimate > tol:
                    next_look = max(next_look, steps + min(log(estimate / tol, FASTEST_GAIN), MAX_STEPS_PER_LOOK))
                is_due = schedule.is_due(steps, estimate, new.coef, new.point)
                if is_due and (better := self._newton_step(new, self._objective(new, aim, size), aim, tol)):
                    current = ahead = better
                    age = next_look = 0
                    continue
            age = 0 if (self.norm.metric * (new.x - ahead.x)) @ (new.x - current.x) < 0 else age + 1
            ahead = self._beyond(current, new, age / (age + 3))
            current = new

    def _gap_at(self, at: Iterate, size: float, gradient: Floats, alpha: float) -> tuple[float, float]:
        """It holds if `gradient` is 0 on the unpenalised columns."""
        z = gradient.copy()
        z[self.family.free] = 0
        dual_norm = self.norm.dual_bound(self.design.feasible(z), at.x, alpha)
        return self.gap(at.point, alpha, size, dual_norm, float(z @ at.coef), ridge_term(self.ridge, at.coef))

    def _estimate(self, new: Iterate, size: float, ahead: Iterate, gradient: Floats, alpha: float) -> float:
        """The gap to the residual at `ahead`, as though that were orthogonal to the unpenalised columns."""
        gap = self._gap_at(new._replace(point=ahead.point), size, gradient, alpha)[0]
        # That counted the tangent at `ahead` in the place of the loss, which lies above it by about this.
        moves = new.point.scores - ahead.point.scores
        rise = float((ahead.point.residual - new.point.residual) @ moves) / 2
        return gap + max(rise, 0) / self.yardstick

    def _prove(self, at: Iterate, latent: Floats, size: float, alpha: float) -> Solution:
        coef = at.coef.copy()
        point, is_optimal = self.minimize_unpenalized(at.point, coef)
        best = Iterate(at.x, coef, point)
        if is_optimal:
            gap, dual_scale = self._gap_at(best, size, self._gradient(best), alpha)
        else:
            gap, dual_scale = self._objective(best, alpha, size) / self.yardstick, 0.0
        return Solution.of(coef, self.family.with_free(latent, coef), point, gap, dual_scale)
