"""The method of multipliers, by which any other method solves a loss with a corner.

That method fits the loss with its corner rounded about a guess at the dual point. Its residuals are the next guess.
The dual constraints do not depend on the loss, so each of its dual points also proves a gap for the exact problem.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter

from structsparse_ext._solver.loss import CornerLoss, RoundedLoss

from ..._base.cached import cached_property
from ..._base.checks import Floats
from ..._base.stored import changed
from ..options import MAX_ITER
from ..problem import Problem
from ..solutions import Solution, Start
from ..terms import ridge_term
from ..units import Units
from .base import LinearMethod, Method, relative
from .patience import Patience

MAX_STEPS = 100
IDLE_STEPS = 10
# The widths of the rounded corner are in units of the residuals' spread.
FIRST_WIDTH = 0.3  # times the square of the jump in alpha
MAX_WIDTH = 10
WIDTH_PER_COLUMN = (
    30  # over the rows, as a limit; steps are slow while fewer rows lie in the corner than columns are in use
)
NARROW = 0.01  # from here on the steps get dearer, so the width shrinks only if the gap has failed to halve
MIN_WIDTH = 1e-6
SHRINK = 0.3
FIRST_GAP = 0.1
STEP_ITERATIONS = 1000  # at first; a rounded problem that needs more is often easier about the next centre
LESS_DAMPING = 0.03  # after such a step, which has crept along an edge where only the damping curves the loss
GAP_SHARE = 0.1  # of the exact gap, to which the next rounded problem is solved;
TOL_SHARE = 0.3  # or of tol, if that is more
EXACT = 1e-10  # the gap of a fit without the norm, and of the empty model at alpha_max, whatever tol is
PERFECT = 1e-7  # of the loss without features; no yardstick is smaller, since rounding would fill its gaps
SHARP = 0.99  # the ratio of the ends at which the bisection of alpha_max stops
LEAST_SHARE = 1e-3  # of its first bound, below which it does not look
PROBE_ITERATIONS = 300  # at one alpha; a fit that needs more lies too near alpha_max to be told from it
Step = Callable[[float, int], Solution]  # from tol and max_iter
GAP = attrgetter("gap")


class Multipliers(Method):
    """`inner` works on the rounded loss, which changes between its calls. `first` is best from `threshold` up."""

    def __init__(self, problem: Problem, method_for: Callable[[Problem], Method]) -> None:
        super().__init__(problem)
        assert isinstance(self.loss.compiled, CornerLoss)
        self.exact = self.loss.compiled
        self.rounded = RoundedLoss(self.exact)
        self.last = null = self.null  # its residual is the next centre
        self.spread = self.exact.spread(null.fitted)
        self.far_width = min(max(WIDTH_PER_COLUMN * problem.data.d / problem.data.n, FIRST_WIDTH), MAX_WIDTH)
        self.rounded.recentre(null.fitted, null.residual, FIRST_WIDTH * self.spread)
        loss = changed(self.loss, compiled=self.rounded)
        response = changed(problem.response, loss=loss, null=loss.at(null.scores, null.intercept))
        self.inner = inner = method_for(changed(problem, response=response))
        self.unit = inner.unit
        self.terms = inner.terms
        self.first = replace(inner.empty(), point=null, gap=0.0, dual_scale=1.0)
        self.threshold = self.last_alpha = inner.alpha_max
        if isinstance(inner, LinearMethod) and len(inner.free.columns):
            self._fit_unpenalized(inner)

    def _fit_unpenalized(self, inner: LinearMethod) -> None:
        """The other method's fit of them is to the rounded loss, and serves as a start."""
        self.last = inner.first_point
        self.spread = max(self.exact.spread(self.last.fitted), PERFECT * self.spread)
        least = PERFECT * self.yardstick
        self.yardstick = rough = max(inner.yardstick, least)
        coef = inner.first_coef.copy()
        self.first = self._least(lambda *_: inner.minimum_over(inner.free, inner.point_at(coef), coef))
        left = self.loss.capped_value(self.first.point) + ridge_term(self.terms.ridge, self.first.coef.dense())
        self.yardstick = max(left, least)
        self.first.gap = relative(self.first.gap * rough, self.yardstick)
        self.threshold = inner.dual_norm(inner.penalized_gradient(self.first.point))
        if left <= PERFECT * least:  # no model does better, as the dual point 0 proves
            self.first = replace(self.first, gap=relative(left, least), dual_scale=0.0)
            self.threshold = 0.0

    @property
    def units(self) -> Units:
        return self.inner.units

    @cached_property
    def alpha_max(self) -> float:
        """Rows that tie at the corner leave a choice of dual points. One gives only a bound, which is bisected."""
        low, alpha, least = 0.0, SHARP * self.threshold, LEAST_SHARE * self.threshold
        while low < SHARP * self.threshold and self.threshold > least:
            for found in self._steps(partial(self.inner.iterate, alpha), FIRST_WIDTH, EXACT, PROBE_ITERATIONS):
                empty = self._empty_with(found, alpha)
                if not EXACT < empty.gap <= found.gap:  # it is proved or beaten
                    break
            if empty.gap <= EXACT:
                self.first, self.threshold = replace(empty, n_iter=0), alpha
            else:
                low = alpha
            alpha = (low + self.threshold) / 2
        return self.threshold

    def empty(self) -> Solution:
        return replace(self.first)

    def start_from(self, start: Start) -> None:
        self.inner.start_from(start)
        if start.dual is not None:
            self.last = replace(self.last, residual=start.dual)

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if self.terms.has_norm and alpha >= self.threshold:
            return self.empty()
        if self.terms.has_norm and alpha:
            return self.inner.diagnosed(self.iterate(alpha, tol, max_iter))
        return self.inner.diagnosed(self.without_norm(self.inner.ridges(alpha)))

    def without_norm(self, ridges: Floats | float) -> Solution:
        inner = self.inner
        if not isinstance(inner, LinearMethod):
            return self._least(lambda *_: inner.without_norm(ridges))
        every, coef = inner.minimizer(inner.family.reachable, ridges), inner.first_coef.copy()
        return self._least(lambda *_: inner.minimum_over(every, inner.point_at(coef), coef))

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        width = min(FIRST_WIDTH * min(max(self.last_alpha / alpha, 1), MAX_WIDTH) ** 2, self.far_width)
        self.last_alpha = alpha
        steps = list(self._steps(partial(self.inner.iterate, alpha), width, tol, max_iter))
        found = replace(min(steps, key=GAP), n_iter=steps[-1].n_iter)
        empty = self._empty_with(found, alpha)
        return empty if empty.gap <= tol else found

    def _least(self, step: Step) -> Solution:
        return min(self._steps(step, self.far_width, EXACT, MAX_ITER), key=GAP)

    def _empty_with(self, found: Solution, alpha: float) -> Solution:
        """The empty model, with another solution's dual point. Where it is the best, the steps only come near it."""
        first, residual, scale = self.first, found.point.residual, found.dual_scale
        gap = self.exact.slack(first.point.fitted, residual, scale)
        if self.terms.has_ridge:
            apart = scale * found.coef.dense() - first.coef.dense() if found.norms is None else found.norms
            gap += ridge_term(self.inner.ridges(alpha), apart)
        point = replace(first.point, residual=residual)
        return replace(first, point=point, gap=relative(gap, self.yardstick), dual_scale=scale, n_iter=found.n_iter)

    def _steps(self, step: Step, width: float, tol: float, max_iter: int) -> Iterator[Solution]:
        """Each has the exact loss and gap, and the iterations so far."""
        gap, spent, unit = FIRST_GAP, 0, self.inner.yardstick
        patience, allowed, damping = Patience(IDLE_STEPS), STEP_ITERATIONS, 1.0
        for _ in range(MAX_STEPS):
            self.rounded.recentre(self.last.fitted, self.last.residual, width * self.spread, damping)
            goal = max(GAP_SHARE * min(gap, FIRST_GAP), TOL_SHARE * tol)
            found = step(relative(goal * self.yardstick, unit), min(allowed, max_iter - spent))
            spent += found.n_iter
            self.last = point = found.point
            value, exact = self.rounded.unrounded(found.gap * unit, point.fitted, point.residual, found.dual_scale)
            previous, gap = gap, relative(exact, self.yardstick)
            yield replace(found, point=replace(point, value=value), gap=gap, n_iter=spent)
            if gap <= tol or spent >= max_iter:
                return
            if found.n_iter >= allowed:
                allowed *= 2
                damping *= LESS_DAMPING
            elif patience.exhausted(gap, 0.0):
                return
            elif SHRINK * width >= NARROW or gap > previous / 2:
                width = max(SHRINK * width, MIN_WIDTH)
