"""The block solver's Python side: it hands a problem to the compiled loop, and does that loop's factorisations."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from weakref import proxy

import numpy as np

from structsparse_ext._solver.loss import RoundedLoss
from structsparse_ext._solver.path import BlockDescent

from ..._base.cached import cached_property
from ..._base.checks import Floats, Indices
from ..._matrix.nonzeros import SparseRows
from ...losses import BoundLoss, Point
from ...structures.blocks import blocks_of
from ..options import TUNING
from ..problem import Problem
from ..solutions import Diagnosis, Solution, Solutions, Start
from ..terms import ridge_term
from .base import WILD, LinearMethod
from .hessian import Hessian
from .member_hessian import MemberHessian
from .newton import Support, newton_step
from .proximal_point import ProximalPoints

if TYPE_CHECKING:
    from structsparse_ext._solver.path import Found

PLAIN_STEPS = 4  # Newton steps on the nonzero groups at one alpha; if they fall short, a sturdier method takes over
CORNER_STEPS = 60  # the same for a loss with a corner, whose steps fall short because its quadratic models are poor
CORNER_MODELS = 50  # of those in a row that gain little, before a Newton step is tried at all
LANE_BATCH = 25  # alphas; on a tall X, several share each pass
# Of an unpenalised column's curvature without features. Where neither the loss nor the penalty curves, as beyond the
# hinge's margin, Newton's step would be the ratio of two rounding errors.
NEWTON_DAMPING = 1e-12
CorePoint = tuple[Floats, Floats, Floats, Floats, float]


def from_core(core: CorePoint, loss: BoundLoss) -> Point:
    scores, residual, curvature, intercepts, value = core
    return Point(scores, intercepts if loss.outputs else float(intercepts[0]), value, residual, curvature)


def to_core(point: Point) -> CorePoint:
    return point.scores, point.residual, point.curvature, np.atleast_1d(point.intercept), point.value


class BlockMethod(LinearMethod):
    """Its variables x have an entry for each member of `blocks`: the penalised sets, then all the free columns."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        design, family = self.design, self.family
        form = blocks_of(family, design.stds)
        assert form is not None
        self.sets = form.sets
        self.form = form.with_constraints(self.free.columns, design.positive)
        self.blocks = self.form.sets
        self.unpenalized = slice(len(self.sets.members), None)
        self.given_start = False
        self.is_rounded = isinstance(self.loss.compiled, RoundedLoss)  # few rows curve it, so sweeps are slow
        if self.loss.compiled.corrects_residual and design.n >= 2 * design.d:
            self.batch = LANE_BATCH

    @cached_property
    def core(self) -> BlockDescent:
        penalty = self.form.penalty(self.design.positive)
        fixed = np.full(self.design.d, self.terms.ridge) if self.terms.has_fixed_ridge else None
        growth = None
        if self.terms.ridge_per_alpha:
            growth = np.full(self.design.d, self.terms.ridge_per_alpha)
            growth[self.family.free] = 0
        design, loss = self.design.compiled, self.loss.compiled
        descent, hooks = self.loop()
        core = descent(design, loss, penalty, self.yardstick, hooks, TUNING, fixed, growth)
        core.is_damped = self.is_rounded
        # Beside a wild residual the gap needs more digits of the gradient than sweeps give.
        if self.is_rounded and self.first_point.value < WILD * self.yardstick:
            core.max_slow_models = CORNER_MODELS
        self._start_empty(core)
        return core

    @cached_property
    def null_mass(self) -> float:
        """The curvature along an intercept, in the model without features."""
        return float(self.null.curvature.sum()) / self.design.outputs or 1.0

    def damped_ridges(self, alpha: float, unpenalized: Indices) -> Floats:
        ridges = np.full(self.design.d, self.ridges(alpha))
        ridges[unpenalized] += NEWTON_DAMPING * self.null_mass * self.design.stds[unpenalized] ** 2
        return ridges

    def loop(self) -> tuple[Callable[..., BlockDescent], "Hooks"]:
        """The compiled loop's constructor, and its hooks."""
        return BlockDescent, Hooks(proxy(self))  # a cycle would keep the cache alive until the next collection

    def _start_empty(self, core: BlockDescent) -> None:
        x = np.zeros(len(self.blocks.members))
        if len(self.free.columns):
            x[self.unpenalized] = self.first_coef[self.free.columns]
        core.start(x, None if len(self.free.columns) else self.first_gradient, self.alpha_max)

    def start_from(self, start: Start) -> None:
        coef, latent = start.coef, start.latent
        if self.sets is not self.family:
            latent = coef[self.sets.members]
        elif latent is None:
            latent = self.sets.any_latent(coef)
        x = self.form.variables(latent, coef)
        if self.design.positive is not None:
            x[self.design.positive[self.blocks.members] & (x < 0)] = 0
        self.core.start(x)
        self.given_start = True

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        found = self._descend(np.array([alpha]), tol, max_iter, False)
        proof = float(found.gaps[0]), float(found.dual_scales[0]), int(found.n_iter[0])
        return Solution(
            found.coefs.rows()[0], found.latents.rows()[0], from_core(self.core.current(), self.loss), *proof
        )

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        if self.terms.has_norm and 0 < alphas[-1] <= alphas[0] < self.alpha_max:
            yield self._descend(alphas, tol, max_iter, duals)
            return
        above, between, without = self.by_kind(alphas)
        yield from super().path(above, tol, max_iter, duals)
        if len(between):
            yield self._descend(between, tol, max_iter, duals)
        yield from super().path(without, tol, max_iter, duals)

    def _descend(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        core = self.core
        if self.given_start:
            empty_objective = self.first_point.value + ridge_term(self.terms.ridge, self.first_coef)
            if not core.objective_at(alphas[0]) <= empty_objective:  # a start worse than none
                self._start_empty(core)
        self.given_start = False
        if self.is_rounded:  # the loss changes between calls
            core.reevaluate()
        points = np.empty((len(alphas), self.loss.size)) if duals else None
        return self.solutions(core.solve(alphas, tol, max_iter, points), points, self.diagnosis())

    def solutions(self, found: "Found", points: Floats | None, diagnosis: Diagnosis) -> Solutions:
        """From what the compiled loop gives."""
        rows, intercepts, losses, gaps, dual_scales, n_iter = found
        x = SparseRows(self.blocks.members.shape, *rows)
        coefs = self._coefs(x)
        intercepts = intercepts if self.loss.outputs else intercepts[:, 0]
        diagnoses = [diagnosis] * len(gaps)
        return Solutions(
            coefs, self._latents(x, coefs), intercepts, losses, gaps, dual_scales, n_iter, diagnoses, points
        )

    def _coefs(self, x: SparseRows) -> SparseRows:
        blocks = self.blocks
        if blocks.is_ordered and blocks.factors is None and x.shape == (blocks.width,):
            return x
        values = x.values * (1 if blocks.factors is None else blocks.factors[x.indices])
        coefs = SparseRows((blocks.width,), x.pointers, blocks.members[x.indices], values)
        return coefs if blocks.is_ordered else coefs.summed()

    def _latents(self, x: SparseRows, coefs: SparseRows) -> SparseRows:
        if self.sets is not self.family:  # a sum of groups has no parts but its coefficients
            return coefs
        if self.blocks is self.sets:
            return x
        # An unpenalised column's coefficient goes to its first member of weight 0.
        places = np.arange(len(self.blocks.members))
        if len(self.free.columns):
            places[self.unpenalized] = self.sets.free_positions[self.sets.free.searchsorted(self.free.columns)]
        return SparseRows(self.sets.members.shape, x.pointers, places[x.indices], x.values).summed()


class Hooks:
    """The two steps of the compiled loop that need LAPACK."""

    def __init__(self, method: BlockMethod) -> None:
        self.method = method
        self.alpha = 0.0  # of the last Newton step
        self.plain_steps = CORNER_STEPS if method.is_rounded else PLAIN_STEPS
        self.plain_steps_left = 0  # at that alpha
        self.wait = 1

    def minimize_unpenalized(self, x: Floats, coef: Floats, point: CorePoint) -> tuple[Floats, CorePoint, bool]:
        method = self.method
        before = coef[method.free.columns]
        best, is_optimal = method.minimize_unpenalized(from_core(point, method.loss), coef)
        x[method.unpenalized] += coef[method.free.columns] - before
        if isinstance(loss := method.loss.compiled, RoundedLoss):
            best.curvature = loss.damped_curvature(best.fitted)
        return x, to_core(best), is_optimal and best.intercept_optimal

    def newton_step(
        self, x: Floats, working: Indices, gradient: Floats, point: CorePoint, alpha: float
    ) -> Floats | None:
        method = self.method
        design, ridges = method.design, method.damped_ridges(alpha, method.free.columns)
        at = from_core(point, method.loss)
        if not ((method.form.takes_newton_steps or method.is_rounded) and at.curvature.any()):
            return None
        l1_weights, squares = method.form.majorant(x)
        ridges = ridges + alpha * squares
        gradient = gradient - 2 * alpha * squares * method.blocks.assemble(x)
        if alpha != self.alpha:  # where the last alpha needed the sturdier method, this one is likely to
            self.plain_steps_left = 1 if self.plain_steps_left < 0 else self.plain_steps
            self.alpha, self.wait = alpha, 1
        self.plain_steps_left -= 1
        if self.plain_steps_left < 0:
            working.sort()
            points = ProximalPoints(method.blocks, l1_weights, design.positive, working, alpha)
            hessian = Hessian(design, method.loss, at, points.distinct)
            if MemberHessian.is_affordable(hessian, len(working), int(points.owners[-1]) + 1):
                x[working], is_near = points.minimize(hessian, ridges[points.distinct], x[working], gradient)
                if not is_near:  # rounding may defeat it every time, so each failure doubles the wait
                    self.plain_steps_left, self.wait = self.wait, 2 * self.wait
                return x
        support = Support(method.blocks, l1_weights, design.positive, x, alpha)
        if not len(support.at):
            return None
        x[support.at] = newton_step(design, method.loss, at, support, gradient, ridges)
        return x
