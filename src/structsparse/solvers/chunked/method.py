"""Paths on chunks: several alphas descend at once, each a step behind the last, and share the passes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf

import numpy as np

from ..._base.checks import Floats, Indices
from ..._matrix.nonzeros import Sparse
from ...losses import Point
from ...structures.base import NO_COLUMNS
from ...structures.linear import LinearFamily
from ...structures.sets import is_sets
from ..methods.base import Method, yardstick_after
from ..methods.working_model import SolverFor
from ..problem import Problem
from ..solutions import Solution, Solutions, Start
from ..terms import ridge_term
from .descent import ROUNDING, Descent, DescentContext, Goal, Iterate
from .design import NO_ROWS, ChunkedDesign
from .quadratic import Hessian, Model
from .tasks import Request, Sums, added, dual_point, evaluate
from .working_set import WorkingSets

MAX_AT_ONCE = 8  # alphas
MAX_HELD = 2**23  # numbers in one task, beyond which no further alpha joins a pass
LOOKAHEAD_RANGE = (0.3, 0.9)
VALUE_RANGE = (1e-280, 1e280)


class ChunkedMethod(Method):
    """Its solutions have no rows in their points. `solver_for` chooses the solver of each quadratic model."""

    context: DescentContext
    obstacle = (
        "Newton's steps make no further progress, because of rounding or because the working set is full; "
        "raise tol or alpha, or use standardize=True"
    )

    batch = 10  # its alphas share passes only within a call

    def __init__(self, problem: Problem, solver_for: SolverFor) -> None:
        super().__init__(problem)
        assert isinstance(problem.design, ChunkedDesign) and isinstance(problem.family, LinearFamily)
        self.design = problem.design
        self.family = problem.family
        self.unit = self.design.unit
        self.sets = WorkingSets(problem)
        self.solver_for = solver_for
        self.outputs = self.loss.outputs or 1
        self.start: Model | None = None
        self.first = self._first_descent(self._fit_null())
        self.always_separating = self.separating
        model, sums, _ = self.first.iterate
        self.yardstick = yardstick_after(self.context.yardstick, sums.capped + ridge_term(self.terms.ridge, model.coef))
        self.context = replace(self.context, yardstick=self.yardstick)
        self.latest = self.first.iterate

    @cached_property
    def alpha_max(self) -> float:
        return self.family.vector_dual_norm(self.first.z, self.p)

    def request(self, coef: Floats, intercept: Floats, columns: Indices | None = None) -> Request:
        return Request(Sparse.of((coef * self.design.scale).reshape(self.outputs, -1)), intercept, columns)

    def _pass(self, wishes: list[tuple[Model, Indices | None]], reads_X: bool = True) -> list[Sums]:
        requests = [self.request(model.coef, model.intercept, columns) for model, columns in wishes]
        found = self.design.rows.total(evaluate, (self.design.context, requests), added, reads_X)
        return [replace(sums, slopes=sums.slopes * self.design.scale.reshape(self.outputs, -1)) for sums in found]

    def _hessian(self, sums: Sums, columns: Indices, curvature: float) -> Hessian:
        """Takes the Gram matrix out of `sums`."""
        assert sums.gram is not None
        scale = np.tile(np.append(1, self.design.scale[columns]), self.sets.copies)
        typical = curvature * np.tile(np.append(1, self.design.stds[columns] ** 2), self.sets.copies)
        gram, sums.gram = sums.gram, None
        return Hessian(columns, gram * scale * scale[:, None], typical, self.outputs)

    def _advance(self, descents: list[Descent], reads_X: bool = True) -> None:
        found = self._pass([(each.trial, each.columns) for each in descents], reads_X)
        for each, sums in zip(descents, found, strict=True):
            each.take(sums, None if each.columns is None else self._hessian(sums, each.columns, each.context.curvature))

    def _finish(self, descent: Descent, reads_X: bool = True) -> Descent:
        while not descent.done:
            self._advance([descent], reads_X)
        return descent

    def _context_at(self, model: Model, columns: Indices, reads_X: bool) -> Iterate:
        """Evaluates a model without features, and takes its numbers as the yardsticks."""
        (sums,) = self._pass([(model, columns)], reads_X)
        if sums.size <= sums.noise:  # no model does better, as for a constant y
            sums = replace(
                sums, value=0.0, capped=0.0, slopes=0 * sums.slopes, intercept_slopes=0 * sums.intercept_slopes
            )
        elif not VALUE_RANGE[0] < sums.value < VALUE_RANGE[1]:
            raise ValueError("y or offset is too large or too small: the loss leaves the range of float64")
        curvature = sums.curvature or 1.0
        self.context = DescentContext(
            self.problem, self.sets, self.solver_for, sums.value, sums.capped, sums.size, curvature
        )
        return Iterate(model, sums, self._hessian(sums, columns, curvature))

    def _fit_null(self) -> Iterate:
        """Where the survey's intercept is only a guess, it is found in passes that leave X alone."""
        problem, zeros = self.problem, np.zeros(self.design.d)
        model = Model(zeros, np.zeros(self.outputs), self.family.latent(np.zeros(self.family.count), zeros))
        function = problem.options.loss_function
        if problem.options.fit_intercept and (self.design.rows.offset is not None or not function.is_mean_best):
            start = self._context_at(model, NO_COLUMNS, False)
            descent = self._finish(Descent(self.context, Goal(inf, 0.0, NO_COLUMNS), start), False)
            if not (descent.free_is_fitted or len(self.sets.free)):  # with those, the search goes on beside them
                raise ValueError(
                    f"the passes found no best intercept for the {function.name} loss; either there is none, or y has "
                    "a value so wild that X must be in memory"
                )
            model = descent.iterate.model
        sets = self.sets
        iterate = self._context_at(model, sets.checked(sets.reachable if sets.is_whole else sets.free), True)
        self.null = replace(self._point(iterate), curvature=np.full(self.outputs, iterate.sums.curvature))
        self.problem = replace(problem, response=replace(problem.response, null=self.null))
        return iterate

    def _first_descent(self, null: Iterate) -> Descent:
        descent = self._finish(Descent(self.context, Goal(inf, self.terms.ridge, self.sets.free), null))
        self.separating |= descent.separating
        return descent

    def _point(self, iterate: Iterate) -> Point:
        intercept = iterate.model.intercept
        return Point(
            NO_ROWS, intercept if self.loss.outputs else float(intercept[0]), iterate.sums.value, NO_ROWS, NO_ROWS
        )

    def _solution(self, descent: Descent) -> Solution:
        coef, _, latent = descent.iterate.model
        if descent.goal.alpha == 0:
            latent = self.family.any_latent(coef)
        self.separating |= descent.separating
        steps = 0 if descent is self.first else descent.steps
        return Solution.of(coef, latent, self._point(descent.iterate), descent.gap, descent.dual_scale, steps)

    def empty(self) -> Solution:
        return self._solution(self.first)

    def without_norm(self, ridges: Floats | float) -> Solution:
        options = self.problem.options
        goal = Goal(0.0, ridges, self.sets.checked(self.sets.reachable), options.tol, options.max_iter)
        descent = self._finish(self._begin(goal))
        model = descent.iterate.model  # its steps have left the latent vector behind
        self.latest = descent.iterate._replace(model=model._replace(latent=self.family.any_latent(model.coef)))
        return self._solution(descent)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        return next(self._descend([alpha], tol, max_iter))

    def start_from(self, start: Start) -> None:
        """The best intercept cannot be found without a pass, so the start's own is used if it has one."""
        (coef, latent, intercept, _), family, design = start, self.family, self.design
        if latent is None or not is_sets(family) or not np.allclose(family.assemble(latent), coef, ROUNDING, 0):
            latent = family.any_latent(coef)
        if intercept is None or not design.is_centred:
            uncentred = (design.true_means - design.means[: design.data.d]) * design.scale[: design.data.d]
            first = self.first.iterate.model
            intercept = first.intercept - (coef - first.coef).reshape(self.outputs, -1) @ uncentred
        self.start = Model(coef, np.atleast_1d(intercept), latent)

    def _goal(self, alpha: float, following: float, tol: float, max_iter: int) -> Goal:
        """The working set looks ahead by the strong rule, since the next alpha starts with it."""
        lookahead = float(np.clip(2 * following / alpha - 1, *LOOKAHEAD_RANGE))
        return Goal(alpha, self.ridges(alpha), None, tol, max_iter, lookahead)

    def _begin(self, goal: Goal) -> Descent:
        """From the given start, unless that is worse than none; or else from the latest place."""
        start, self.start = self.start, None
        plain = Descent(self.context, goal, self.latest)
        if start is None:
            return plain
        columns = self.sets.reachable if self.sets.is_whole else self.sets.in_use(start.coef)
        if not self.sets.fits(columns):
            return plain
        (sums,) = self._pass([(start, columns)])
        if not plain.objective(start, sums) <= plain.primal:
            return plain
        return Descent(self.context, goal, Iterate(start, sums, self._hessian(sums, columns, self.context.curvature)))

    def _has_room(self, running: list[Descent]) -> bool:
        sides = [(len(each.columns) + 1) * self.sets.copies for each in running if each.columns is not None]
        each = self.design.d + self.outputs * max(self.design.rows.X.chunks[0])  # slopes and scores
        return len(running) < MAX_AT_ONCE and sum(side**2 for side in sides) + len(running) * each < MAX_HELD

    def _descend(self, alphas: list[float], tol: float, max_iter: int) -> Iterator[Solution]:
        waiting = list(zip(alphas, alphas[1:] + alphas[-1:], strict=True))[::-1]
        begun: list[Descent] = []
        while waiting or begun:
            running = [each for each in begun if not each.done]
            if waiting and (not running or (begun[-1].is_near and self._has_room(running))):
                begun.append(self._begin(self._goal(*waiting.pop(), tol, max_iter)))
            elif running:
                self._advance(running)
            self.latest = begun[-1].iterate
            while begun and begun[0].done:
                yield self.diagnosed(self._solution(begun.pop(0)))

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        above, between, without = self.by_kind(alphas)
        solutions = self.solve_each(above, tol, max_iter)
        solutions += self._descend(between.tolist(), tol, max_iter)
        solutions += self.solve_each(without, tol, max_iter)
        found = Solutions.of(solutions, False)
        found.duals = list(map(self._lazy_dual, solutions)) if duals else None
        yield found

    def _lazy_dual(self, solution: Solution) -> Floats:
        """Computing it would take a pass, and a number for every row."""
        design = self.design
        request = self.request(solution.coef.dense(), np.atleast_1d(solution.point.intercept))
        return design.rows.lazily(
            dual_point, (design.context, request, solution.dual_scale * design.n), self.loss.outputs
        )
