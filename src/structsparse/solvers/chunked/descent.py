"""Proximal Newton steps towards the minimum at one alpha. Each asks for one evaluation, which shares a pass."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Indices, conjugate
from ...structures.base import lp_norm
from ..methods.base import aim_below, relative
from ..methods.patience import Patience
from ..methods.working_model import SolverFor
from ..problem import Problem
from ..terms import ridge_term
from .quadratic import Hessian, Model, Quadratic
from .tasks import DUAL_SCALES, Sums
from .working_set import WorkingSets

MAX_STEPS = 500
NEAR = 0.1  # a gap
PATIENCE = 10  # steps
# Slopes along the intercept and the unpenalised columns, relative to their terms: those that are rounding, and those
# that may be, if Newton's method no longer lowers them.
FLAT, STALLED = 1e-13, 1e-9
OPTIMAL = 1e-14  # of the loss; a Newton step along those columns may promise no more
SEPARATED = 1e-10  # of the loss without features; with less left, separated rows are far enough out
ROUNDED_AWAY = 1e-28  # of the same
STALLING = 0.8  # of the last slope
ROUNDING = 1e-13  # of an objective
SCORE_ROUNDING = 1e-15  # of a score
INNER_SHARE = 0.01  # of tol, to which the quadratic model is minimised at first
TIGHTENING = 0.1  # of that, after a step that did not halve the gap
HARMLESS = 1e-4  # of the gap's square; a model that is minimised so closely is not what holds the gap up
STALE = 0.03  # the scores' moves, in spreads of the residual, after which the Gram matrix is measured again
DAMPING_GROWTH = (3, 30)
DAMPING_DECAY = 0.25
SEPARATING_SHARE = 1e-3  # of the largest move, from which a column is named
SEPARATING_GAIN = 2  # times that of the step before; on the way to infinity the gains fall
SEPARATING_MOVE = 0.1  # of the largest score, in a step that gains nothing
SEPARATING_GROWTH = 1.001  # of the same; the score of a wild cell is so large that any step moves it


@dataclass(frozen=True)
class DescentContext:
    """What the descents of one problem share. The numbers but `yardstick` are those of the model without features."""

    problem: Problem
    working_sets: WorkingSets
    solver_for: SolverFor
    null: float
    yardstick: float
    size: float  # of its residuals
    curvature: float


class Goal(NamedTuple):
    alpha: float
    ridges: Floats | float
    free: Indices | None  # if given, these columns are fitted without a penalty, and no others
    tol: float = inf
    max_iter: int = MAX_STEPS
    lookahead: float = 1.0  # the share of alpha down to which the working set looks ahead


class Iterate(NamedTuple):
    """A model, what a pass found there in the solver's units, and a Hessian from near it."""

    model: Model
    sums: Sums
    hessian: Hessian


class Descent:
    """Until it is `done`, it wants `trial` evaluated, with the Gram matrix of `columns` if those are not None.

    The dual point is the residual, shrunk. It is feasible only once the residual is orthogonal to the intercept and
    the unpenalised columns, so the last steps move those alone, until their slopes are rounding.
    """

    def __init__(self, context: DescentContext, goal: Goal, start: Iterate) -> None:
        self.context = context
        self.problem = context.problem
        self.design, self.family = context.problem.linear
        self.goal = goal
        self.iterate = start
        self.free = context.working_sets.free if goal.free is None else goal.free
        self.is_free = np.isin(self.design.every % self.problem.data.d, self.free)
        self.patience = Patience(PATIENCE, goal.tol * context.yardstick if goal.free is None else 0.0)
        self.accuracy = INNER_SHARE * goal.tol * context.yardstick
        self.damping = self.slack = 0.0
        self.steps = 0
        self.aim = goal.alpha
        self.has_moved = self.done = self.is_stuck = self.only_free = False
        self.imbalance = self.estimate = self.last_gain = inf
        self.separating: frozenset[int] = frozenset()
        self._judge()
        self._propose()

    @property
    def is_near(self) -> bool:
        """Whether the next alpha may start from here."""
        return self.done or (self.has_moved and self.estimate <= NEAR)

    def objective(self, model: Model, sums: Sums) -> float:
        """At the alpha that the steps aim for."""
        norm = self._norm(model)
        return sums.value + (self.aim * norm if norm else 0) + ridge_term(self.goal.ridges, model.coef)

    def _norm(self, model: Model) -> float:
        return lp_norm(self.family.penalties(model.latent), self.problem.options.q) if self.goal.free is None else 0.0

    def _has_free_variables(self) -> bool:
        return self.problem.options.fit_intercept or bool(np.isin(self.free, self.iterate.hessian.columns).any())

    def _has_little_to_gain(self) -> bool:
        """Small slopes are not enough, since the loss may hardly curve along nearly collinear columns."""
        model, sums, hessian = self.iterate
        if not self._has_free_variables():
            return True
        quadratic = Quadratic(self.problem, model, self._slopes(sums), hessian, None)
        best = quadratic.least_over(self.free, self.goal.ridges)
        step = hessian.pack(best.coef, best.intercept) - quadratic.start
        slopes = hessian.pack(sums.slopes.ravel() - 2 * self.goal.ridges * model.coef, sums.intercept_slopes)
        return abs(float(np.vdot(slopes, step))) <= OPTIMAL * sums.capped

    def _judge(self) -> None:
        """Finds the gap at `iterate`."""
        (model, sums, _), goal, design = self.iterate, self.goal, self.design
        z = sums.slopes.ravel() - 2 * goal.ridges * model.coef
        loose = np.where(model.coef > 0, z, design.feasible(z))[self.is_free] / design.stds[self.is_free]
        loose = np.append(loose, sums.intercept_slopes * self.problem.options.fit_intercept)
        before, self.imbalance = self.imbalance, float(np.abs(loose).max()) / (self.context.size or 1)
        has_stalled = self.only_free and STALLING * before < self.imbalance <= STALLED
        is_flat = self.imbalance <= FLAT or has_stalled
        is_feasible = is_flat and self._has_little_to_gain()
        # With next to no loss left the steps may end, but only the dual point 0 is then known to be feasible.
        is_spent = sums.value <= self.context.null * (SEPARATED if self.separating else ROUNDED_AWAY)
        self.free_is_fitted = is_feasible or (is_flat and is_spent)
        z[self.family.free] = 0
        self.z = design.feasible(z)
        self.dual_scale = 1.0
        norm, squares, yardstick = self._norm(model), ridge_term(goal.ridges, model.coef), self.context.yardstick
        gap = penalty = 0.0
        if goal.free is None:
            dual_norm = self.family.vector_dual_norm(self.z, conjugate(self.problem.options.q))
            self.dual_scale = goal.alpha / max(dual_norm, goal.alpha)
            self.aim = aim_below(goal.alpha, goal.tol, sums.value, norm, yardstick)
            penalty = goal.alpha * norm
            gap = float(np.interp(self.dual_scale, DUAL_SCALES, sums.excesses)) + (1 - self.dual_scale) ** 2 * squares
            gap += penalty - self.dual_scale * float(z @ model.coef)
        self.primal = self.objective(model, sums)
        whole = sums.value + penalty + squares  # the gap to the dual point 0, which is always feasible
        before, self.estimate = self.estimate, relative(min(gap, whole), yardstick)
        self.is_slow = self.estimate > max(before / 2, goal.tol)
        # Beside wild residuals the least shrinking of the dual point makes a large gap, however close the model is.
        if self.is_slow and (self.aim < goal.alpha or self.accuracy > HARMLESS * self.estimate**2 * yardstick):
            self.accuracy *= TIGHTENING
        self.gap = self.estimate
        if not (is_feasible and gap <= whole):
            self.gap, self.dual_scale = relative(whole, yardstick), 0.0

    def _propose(self) -> None:
        (model, sums, hessian), goal, context = self.iterate, self.goal, self.context
        only_free = goal.free is not None or self.estimate <= goal.tol or self.is_stuck
        if self.patience.exhausted(self.imbalance if only_free else self.estimate, self.primal):
            self.done = only_free
            self.is_stuck = only_free = True
            self.patience = Patience(PATIENCE)
        if self.done or (only_free and self.free_is_fitted) or self.steps >= min(goal.max_iter, MAX_STEPS):
            self.done = True
            return
        self.only_free = only_free
        quadratic = Quadratic(self.problem, model, self._slopes(sums), hessian, self.damping)
        self.trial, self.slack = model, 0.0
        if not only_free and len(hessian.columns):
            self.trial, self.slack = quadratic.least(self.aim, goal.ridges, self.accuracy, context.solver_for)
        elif self._has_free_variables():
            self.trial = quadratic.least_over(self.free, goal.ridges)
        self.step = hessian.pack(self.trial.coef, self.trial.intercept) - quadratic.start
        self.drift = hessian.drift
        if not self.problem.loss.is_quadratic:
            self.drift += np.sqrt(max(hessian.along(self.step), 0) / (2 * sums.value or 1))
        self.columns = self._wanted()

    def _wanted(self) -> Indices | None:
        (model, _, hessian), goal, context = self.iterate, self.goal, self.context
        sets = context.working_sets
        # Near the corners of a Huber loss the curvature changes over moves that are tiny beside the residuals.
        is_stale = self.drift > STALE or (self.is_slow and self.drift > 0)
        if self.only_free:
            columns = np.union1d(self.free, sets.in_use(self.trial.coef))
            return sets.checked(columns) if is_stale or not np.isin(columns, hessian.columns).all() else None
        if not is_stale and not sets.lacks(hessian.columns, model.coef, self.z, goal.alpha, context.curvature):
            return None
        return sets.choose(self.trial.coef, self.z, goal.alpha, goal.alpha * goal.lookahead, context.curvature)

    def _slopes(self, sums: Sums) -> Floats:
        return self.iterate.hessian.pack(sums.slopes, sums.intercept_slopes)

    def take(self, sums: Sums, measured: Hessian | None) -> None:
        """What the pass found at `trial`."""
        self.steps += 1
        old = self.iterate
        noise = (
            self.slack
            + ROUNDING * (self.context.yardstick + self.primal)
            + SCORE_ROUNDING * old.sums.peak * old.sums.size
        )
        if self.objective(self.trial, sums) <= self.primal + noise and np.isfinite(sums.slopes).all():
            hessian = measured or replace(old.hessian, drift=self.drift)
            if measured is None and not self.problem.loss.is_quadratic:
                hessian = hessian.corrected(self.step, self._slopes(old.sums) - self._slopes(sums))
            self.iterate = Iterate(self.trial, sums, hessian)
            self.has_moved = True
            self.damping *= DAMPING_DECAY
            was_flat = self.imbalance <= STALLED**0.5
            self._judge()
            if was_flat:
                self._note_separation(old)
            self.last_gain = old.sums.value - sums.value
        else:
            self.damping = self._damping_for(sums.value)
        self._propose()

    def _damping_for(self, value: float) -> float:
        """After a step that failed, the damping under which the model would have foreseen the loss `value` there."""
        _, sums, hessian = self.iterate
        modelled = hessian.along(self.step)
        seen = 2 * (value - sums.value + float(np.vdot(self._slopes(sums), self.step)))
        needed = (seen - modelled) / (modelled + hessian.flat_along(self.step) or 1)
        least, most = DAMPING_GROWTH[0] * self.damping, DAMPING_GROWTH[1] * max(self.damping, 1)
        return max(needed, least) if needed < most else most

    def _note_separation(self, old: Iterate) -> None:
        """Scores that still run away when the slopes have all but vanished are heading for infinity."""
        if (
            self.goal.free is None
            or np.all(self.goal.ridges)
            or not self.problem.loss.may_diverge
            or self.imbalance > STALLED
        ):
            return
        gain = old.sums.value - self.iterate.sums.value
        if gain > SEPARATING_GAIN * self.last_gain + ROUNDING * old.sums.value:  # a wild cell was hiding the other rows
            self.separating = frozenset()
        elif self.iterate.sums.peak > old.sums.peak * SEPARATING_GROWTH + SEPARATING_MOVE:
            moves = np.abs(self.iterate.model.coef - old.model.coef) * self.design.stds
            self.separating = frozenset(np.flatnonzero(moves > SEPARATING_SHARE * moves.max()).tolist())
