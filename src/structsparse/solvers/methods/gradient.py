"""Accelerated proximal gradients: for norms that do not split into blocks, and for an X that has only products."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.proximal import ProximalDescent

from ..._base.checks import Floats, Indices
from ...losses import Point
from ...structures.blocks import BlockSteps, blocks_of
from ..problem import Problem
from ..solutions import Solution, Start
from ..terms import ridge_term
from .base import LinearMethod, aim_below
from .linear_systems import backtrack
from .patience import Patience
from .trend import Trend
from .working_model import SolverFor
from .working_newton import Schedule, WorkingNewton

SCORE_ROUNDING = 8  # epsilons, of the terms of a product
SINGLE_ALLOWANCE = 2  # epsilons, added to the gap where the products are rounded to float32
PATIENCE = 200  # stretches of steps
MARGIN = 0.95  # of alpha: the columns that would enter there are in the working set
MAX_WORKING_SHARE = 0.6  # of the columns; a larger working set saves too little
FIRST_REVIEW = 40  # steps, after which the working set is chosen again; the number doubles each time
TRIAL_ACCURACY = 0.01  # of a step over all columns, relative to its radius or to the last move
NEWTON_SHARE = 0.01  # of tol, to which a Newton step's quadratic model is minimised
NEWTON_HALVINGS = 4


class Iterate(NamedTuple):
    x: Floats
    coef: Floats
    point: Point


class GradientMethod(LinearMethod):
    """It gives the compiled steps a start and a working set, and proves the gap once they estimate it below tol.

    Where the steps are slow, as on a blur, Newton steps on the columns in use come between them. Steps are taken in
    the metric of the columns' curvatures, so their scales do not slow them.
    """

    def __init__(self, problem: Problem, solver_for: SolverFor) -> None:
        super().__init__(problem)
        design, family, terms = self.design, self.family, self.terms
        self.by_blocks = terms.q == 1 and blocks_of(family) is not None
        self.newton = WorkingNewton(self, solver_for) if self.by_blocks else None
        self.start: Start | None = None
        self.gradient = self.first_gradient  # the latest one on all columns
        self.is_free = np.isin(design.every, family.free)
        self.allowance = 0.0
        if design.epsilon > np.finfo(float).eps:
            self.allowance = (
                SINGLE_ALLOWANCE * design.epsilon * (self.null.value / self.yardstick if self.yardstick else 1) ** 0.5
            )
            self.obstacle = "X rounds its products to float32; raise tol, or compute them in float64"
        self._set_ridges(terms.ridge)

    def _set_ridges(self, ridges: Floats | float) -> None:
        """The metric follows them, and the norm's variables follow the metric."""
        design, family = self.design, self.family
        self.ridge = ridges
        curvatures = self.null.curvature.sum() / design.outputs * design.stds**2 + 2 * ridges
        self.norm = norm = BlockSteps(family, curvatures) if self.by_blocks else family.proximal(self.q, curvatures)
        self.first = self.last = Iterate(norm.variables(self.first_coef), self.first_coef, self.first_point)
        self.trend = Trend(self.alpha_max, np.append(self.first.x, self.first.point.scores))
        self.steps = norm.compiled()
        is_positive = np.zeros(design.d, bool) if design.positive is None else design.positive
        self.is_bounded = norm.from_gradient(is_positive.astype(np.float64)) > 0
        self.descent = ProximalDescent(
            design.compiled,
            self.loss.compiled,
            self.steps,
            np.full(self.steps.size, norm.metric),
            np.full(design.d, ridges, float),
            SCORE_ROUNDING * design.epsilon * (design.stds + np.abs(design.means) * design.scale),
            self.is_free,
            is_positive,
            self.is_bounded,
            max(float((norm.from_gradient(np.sqrt(curvatures)) ** 2 / norm.metric).max()), 1e-100),
            self.yardstick,
            self.allowance,
        )

    def gap(
        self, point: Point, alpha: float, norm: float, dual_norm: float, aligned: float, squares: float
    ) -> tuple[float, float]:
        gap, dual_scale = super().gap(point, alpha, norm, dual_norm, aligned, squares)
        return gap + self.allowance, dual_scale

    def start_from(self, start: Start) -> None:
        self.start = start

    def _feasible(self, x: Floats) -> Floats:
        return np.where(self.is_bounded & (x < 0), 0, x)

    def _at(self, x: Floats, near: Point | None = None) -> Iterate:
        coef = self.norm.to_coef(x)
        return Iterate(x, coef, self.point_at(coef, (near or self.null).intercept))

    def _current(self) -> Iterate:
        x, scores, intercepts = self.descent.current()
        return Iterate(x, self.norm.to_coef(x), self.loss.at(scores, intercepts))

    def _origin(self, alpha: float) -> Iterate:
        """The given start, unless it is worse than none; or else the path so far, continued."""
        given, self.start = self.start, None
        if self.terms.ridge_per_alpha:
            self._set_ridges(self.ridges(alpha))
        if given is not None:
            start = self._at(self._feasible(self.norm.variables(given.coef, given.latent)))
            if start.point.value + alpha * self._rough_norm(start.coef) <= 2 * self.null.value:
                return start
        last = self.last
        if (guess := self.trend.continued(alpha)) is None:
            return last
        x, scores = guess[: len(last.x)], guess[len(last.x) :]
        point = self.loss.at(scores, last.point.intercept)
        return Iterate(x, self.norm.to_coef(x), point) if point.value <= last.point.value else last

    def _rough_norm(self, coef: Floats) -> float:
        """A lower bound: the penalised coefficients, as their own dual direction."""
        penalized = coef.copy()
        penalized[self.family.free] = 0
        return float(penalized @ penalized) / (self.family.vector_dual_norm(penalized, self.p) or 1)

    def _trial(self, x: Floats, alpha: float) -> tuple[Floats, float]:
        """The point and the radius of a step on all columns, from x with the latest gradient."""
        lipschitz = self.descent.lipschitz
        return self._feasible(x + self.gradient / (lipschitz * self.norm.metric)), alpha / lipschitz

    def _focus(self, x: Floats, alpha: float, margin: float) -> Indices:
        """The working set: the columns in use, and those that a step would bring in at `margin` times alpha."""
        wanted = np.ones(self.design.d, bool)
        if self.steps.narrows and np.count_nonzero(x) < MAX_WORKING_SHARE * len(x):
            point, radius = self._trial(x, alpha)
            wanted = self.is_free | (x != 0) | self.steps.reach(point, radius, margin, TRIAL_ACCURACY * radius)
        return self.steps.focus(wanted | (np.count_nonzero(wanted) > MAX_WORKING_SHARE * len(wanted)))

    def _go_to(self, at: Iterate, columns: Indices) -> None:
        gradient = self.first_gradient if at is self.first else None
        self.descent.start(columns, at.x, at.point.scores, np.atleast_1d(at.point.intercept), gradient)

    def _objective(self, at: Iterate, alpha: float, size: float) -> float:
        return at.point.value + alpha * size + ridge_term(self.ridge, at.coef)

    def _newton_step(self, at: Iterate, alpha: float, tol: float) -> Iterate | None:
        """A better iterate, if the step finds one."""
        assert self.newton is not None
        latent = self.family.with_free(self.norm.to_latent(at.x).copy(), at.coef)
        found = self.newton.least(at.coef, latent, at.point, alpha, self.ridge, NEWTON_SHARE * tol * self.yardstick)
        goal = self._at(self._feasible(self.norm.variables(*found)), at.point)

        def trial_at(length: float) -> tuple[float, Iterate]:
            trial = goal if length == 1 else self._at(at.x + length * (goal.x - at.x), at.point)
            return self._objective(trial, alpha, self.steps.value(trial.x)), trial

        return backtrack(trial_at, self._objective(at, alpha, self.descent.norm), NEWTON_HALVINGS)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        origin = self._origin(alpha)
        descent = self.descent
        margin = MARGIN
        self._go_to(origin, columns := self._focus(origin.x, alpha, margin))
        patience = Patience(PATIENCE)
        schedule = Schedule(self.newton, tol)
        next_review = FIRST_REVIEW if self.steps.narrows else max_iter
        steps = next_proof = 0
        aim = alpha
        while True:
            steps += descent.advance(alpha, aim, tol, min(schedule.stretch(steps), max_iter - steps))
            aim = aim_below(alpha, tol, descent.loss_value, descent.norm, self.yardstick)
            last = steps >= max_iter or patience.exhausted(descent.estimate, descent.objective)
            seems_done = descent.estimate <= tol and steps >= next_proof
            if last or seems_done or steps >= next_review:
                new = self._current()
                solution = self._prove(new, alpha)
                if last or solution.gap <= tol:
                    break
                if seems_done:  # columns may be missing, and a falling margin lets them all in at last
                    next_proof = steps + 2 + steps // 4
                    margin *= MARGIN**2
                next_review = max(next_review, 2 * steps)
                if not np.array_equal(columns, columns := self._focus(new.x, alpha, margin)):
                    self._go_to(new, columns)
            if schedule.is_due(steps, descent.estimate):
                new = self._current()
                if schedule.prepare(new.coef, new.point) and (better := self._newton_step(new, aim, tol)):
                    self._go_to(better, columns)
        self.last = new
        self.trend.add(alpha, np.append(new.x, new.point.scores))
        if self.terms.ridge_per_alpha:
            self.start = Start(solution.coef.dense(), solution.latent.dense())
        return replace(solution, n_iter=steps)

    def _prove(self, at: Iterate, alpha: float) -> Solution:
        """The gap on all columns, which are in focus afterwards."""
        latent = self.norm.to_latent(at.x).copy()
        size = self.descent.norm
        coef = at.coef.copy()
        point, is_optimal = self.minimize_unpenalized(at.point, coef)
        z = self.gradient = self.design.correlate(point.residual) - 2 * self.ridge * coef
        z[self.family.free] = 0
        if self.steps.width < self.design.d:  # the bound may rest on the last step, which has not seen all columns
            self.steps.focus(np.ones(self.design.d, bool))
            self.steps.step(*self._trial(at.x, alpha), TRIAL_ACCURACY * self.descent.length)
        if is_optimal:
            dual_norm = self.steps.dual_bound(self.design.feasible(z), at.x, alpha)
            proof = self.gap(point, alpha, size, dual_norm, float(z @ coef), ridge_term(self.ridge, coef))
        else:
            proof = self._objective(Iterate(at.x, coef, point), alpha, size) / self.yardstick, 0.0
        return Solution.of(coef, self.family.with_free(latent, coef), point, *proof)
