"""The block solver's Python side: it hands a problem to the compiled loop, and does that loop's factorisations."""

from collections.abc import Iterator
from functools import cached_property
from weakref import proxy

import numpy as np

from structsparse_ext._solver.path import BlockDescent
from structsparse_ext._solver.penalty import GroupPenalty, Penalty, SparseGroupPenalty

from ..._base.checks import Floats, Indices
from ...losses import BoundLoss, Point
from ...structures.linear import LinearFamily
from ...structures.sets import SetFamily
from ..base import LinearSolver, Solution, Solutions, Sparse, SparseRows
from ..design import Design
from ..options import TUNING
from ..terms import Terms, ridge_term
from .hessian import Hessian
from .member_hessian import MemberHessian
from .newton import Support, newton_step
from .proximal_point import ProximalPoints

PLAIN_STEPS = 4  # Newton steps on the nonzero groups at one alpha; if they fall short, a sturdier method takes over
CorePoint = tuple[Floats, Floats, Floats, Floats, float]


def _point(core: CorePoint, loss: BoundLoss) -> Point:
    scores, residual, curvature, intercepts, value = core
    return Point(scores, intercepts if loss.outputs else float(intercepts[0]), value, residual, curvature)


class BlockSolver(LinearSolver):
    """Its variables x have an entry for each member of `blocks`: the penalised sets, then all the free columns."""

    def __init__(self, design: Design, family: LinearFamily, loss: BoundLoss, null: Point, terms: Terms) -> None:
        super().__init__(design, family, loss, null, terms)
        assert family.block_form is not None
        self.sets, self.l1_weights = family.block_form
        if self.l1_weights is None and design.positive is not None:  # like an l1 term, signs forbid rotating a block
            self.l1_weights = np.zeros(len(self.sets.members))
        self.blocks = sets = self.sets
        self.penalized = slice(0, len(sets.members))
        self.unpenalized = slice(len(sets.members), None)
        self.given_start = False
        free = self.free.columns
        if len(free) or not sets.weights.all():
            self.blocks = SetFamily(
                design.d,
                np.append(sets.starts, sets.starts[-1] + len(free)),
                np.append(sets.members, free),
                np.append(np.where(sets.weights > 0, sets.weights, np.inf), 0 if len(free) else np.inf),
            )
            if self.l1_weights is not None:
                self.l1_weights = np.append(self.l1_weights, np.zeros(len(free)))

    @cached_property
    def core(self) -> BlockDescent:
        blocks = self.blocks
        penalty: Penalty = GroupPenalty(blocks.kernel, blocks.weights)
        if self.l1_weights is not None:
            positive = None if self.design.positive is None else self.design.positive[blocks.members]
            penalty = SparseGroupPenalty(blocks.kernel, blocks.weights, self.l1_weights, positive)
        hooks = Hooks(proxy(self))  # a cycle would keep the cache alive until the next collection
        fixed = np.full(self.design.d, self.terms.ridge) if np.any(self.terms.ridge) else None
        growth = None
        if self.terms.ridge_per_alpha:
            growth = np.full(self.design.d, self.terms.ridge_per_alpha)
            growth[self.family.free] = 0
        design, loss = self.design.compiled, self.loss.compiled
        core = BlockDescent(design, loss, penalty, self.yardstick, hooks, TUNING, fixed, growth)
        self._start_empty(core)
        return core

    def _start_empty(self, core: BlockDescent) -> None:
        x = np.zeros(len(self.blocks.members))
        x[self.unpenalized] = self.first_coef[self.free.columns]
        core.start(x, None if len(self.free.columns) else self.first_gradient, self.alpha_max)

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        if self.sets is not self.family:
            latent = coef[self.sets.members]
        elif latent is None:
            latent = self.sets.any_latent(coef)
        x = np.zeros(len(self.blocks.members))
        x[self.penalized] = np.where((self.blocks.weights < np.inf)[self.sets.owners], latent, 0)
        x[self.unpenalized] = (coef - self.blocks.assemble(x))[self.free.columns]
        if self.design.positive is not None:
            x[self.design.positive[self.blocks.members] & (x < 0)] = 0
        self.core.start(x)
        self.given_start = True

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        found = self._descend(np.array([alpha]), tol, max_iter, False)
        proof = float(found.gaps[0]), float(found.shrinks[0]), int(found.n_iter[0])
        return Solution(found.coefs.rows()[0], found.latents.rows()[0], _point(self.core.current(), self.loss), *proof)

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Iterator[Solutions]:
        first = np.count_nonzero(alphas >= self.alpha_max)
        stop = max(np.count_nonzero(alphas) * self.terms.has_norm, first)
        yield from super().path(alphas[:first], tol, max_iter, duals)
        if first < stop:
            yield self._descend(alphas[first:stop], tol, max_iter, duals)
        yield from super().path(alphas[stop:], tol, max_iter, duals)

    def _descend(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        core = self.core
        empty_objective = self.first_point.value + ridge_term(self.terms.ridge, self.first_coef)
        if self.given_start and not core.objective_at(alphas[0]) <= empty_objective:  # a start worse than none
            self._start_empty(core)
        self.given_start = False
        points = np.empty((len(alphas), self.loss.size)) if duals else None
        rows, intercepts, *rest = core.solve(alphas, tol, max_iter, points)
        x = SparseRows(self.blocks.members.shape, *rows)
        coefs = self._coefs(x)
        intercepts = intercepts if self.loss.outputs else intercepts[:, 0]
        return Solutions(coefs, self._latents(x, coefs), intercepts, *rest, points)  # type: ignore[call-arg, arg-type]

    def _coefs(self, x: SparseRows) -> SparseRows:
        blocks = self.blocks
        if blocks.is_ordered and blocks.factors is None and x.shape == (blocks.width,):
            return x
        values = x.values * (1 if blocks.factors is None else blocks.factors[x.places])
        coefs = SparseRows((blocks.width,), x.pointers, blocks.members[x.places], values)
        return coefs if blocks.is_ordered else coefs.summed()

    def _latents(self, x: SparseRows, coefs: SparseRows) -> SparseRows:
        if self.sets is not self.family:  # a sum of groups has no parts but its coefficients
            return coefs
        if self.blocks is self.sets:
            return x
        pairs = zip(x.rows(), coefs.rows(), strict=True)
        return SparseRows.of([Sparse.of(self.sets.with_free(a.dense()[self.penalized], b.dense())) for a, b in pairs])


class Hooks:
    """The two steps of the compiled loop that need LAPACK."""

    def __init__(self, solver: BlockSolver) -> None:
        self.solver = solver
        self.alpha = 0.0  # of the last Newton step
        self.plain_steps_left = 0  # at that alpha
        self.wait = 1

    def settle(self, x: Floats, coef: Floats, point: CorePoint) -> tuple[Floats, CorePoint, bool]:
        solver = self.solver
        before = coef[solver.free.columns]
        best, is_optimal = solver.minimize_unpenalized(_point(point, solver.loss), coef)
        x[solver.unpenalized] += coef[solver.free.columns] - before
        found = best.scores, best.residual, best.curvature, np.atleast_1d(best.intercept), best.value
        return x, found, is_optimal and best.balanced

    def newton_step(
        self, x: Floats, working: Indices, gradient: Floats, point: CorePoint, alpha: float
    ) -> Floats | None:
        solver = self.solver
        design, ridges = solver.design, np.broadcast_to(solver.ridges(alpha), solver.design.d)
        at = _point(point, solver.loss)
        if not at.curvature.any():
            return None
        if alpha != self.alpha:  # where the last alpha needed the sturdier method, this one is likely to
            self.plain_steps_left = 1 if self.plain_steps_left < 0 else PLAIN_STEPS
            self.alpha, self.wait = alpha, 1
        self.plain_steps_left -= 1
        if self.plain_steps_left < 0:
            working.sort()
            method = ProximalPoints(solver.blocks, solver.l1_weights, design.positive, working, alpha)
            hessian = Hessian(design, solver.loss, at, method.distinct)
            if MemberHessian.is_affordable(hessian, len(working), int(method.owners[-1]) + 1):
                x[working], is_near = method.minimize(hessian, ridges[method.distinct], x[working], gradient)
                if not is_near:  # rounding may defeat it every time, so each failure doubles the wait
                    self.plain_steps_left, self.wait = self.wait, 2 * self.wait
                return x
        support = Support(solver.blocks, solver.l1_weights, design.positive, x, alpha)
        if not len(support.at):
            return None
        x[support.at] = newton_step(design, solver.loss, at, support, gradient, ridges)
        return x
