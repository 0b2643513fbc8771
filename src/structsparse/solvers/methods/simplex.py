"""Newton's method for loss + alpha * sum(b * log(b / prior)) on the simplex.

Its steps move log(b), so b stays positive, and an entry that has underflowed can return. The loss is convex, so
it lies above its tangent, whose slope is -z. Minimising the tangent plus the penalty gives

    gap = alpha * sum(b * log(b / prior)) - z @ b + alpha * log(prior @ exp(z / alpha))

and at alpha = 0, max(z) - z @ b. Here the loss includes the ridge.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from ..._base.cached import cached_property
from ..._base.checks import Floats
from ..._matrix.nonzeros import Sparse
from ...losses import Point
from ..options import MAX_ITER
from ..problem import Problem
from ..solutions import Solution, Start
from ..terms import Terms
from ..units import Units
from .base import Method
from .hessian import Hessian
from .linear_systems import backtrack, conjugate_gradients
from .patience import Patience

STAGE = 4  # a far alpha is reached by way of others, each this many times smaller
STAGE_GAP = 0.01  # of alpha, at which one of those is left
STEP_RTOL = 1e-8
STEP_PRODUCTS = 500
HALVINGS = 60
ROUNDING = 1e-14  # of the objective
IDLE_STEPS = 20
SCALES = (1e-50, 1e50)
MIN_ALPHA = 1e-30  # of the gradient's range at the prior; it stands for any smaller one


class State(NamedTuple):
    logs: Floats  # log(b / prior)
    b: Floats
    point: Point
    loss: float
    entropy: float


def _log_mean_exp(values: Floats, prior: Floats) -> float:
    """log(prior @ exp(values)), with all its digits when the values are small."""
    top = float(values.max())
    below = float(prior @ np.expm1(values - top))
    return top + float(np.log1p(below) if below > -0.5 else np.log(prior @ np.exp(values - top)))


class SimplexMethod(Method):
    """Its coefficients b are the user's own, and the design's are `stretch` * b."""

    obstacle = "rounding error stops further progress; raise tol"
    given_start: Floats | None = None

    def __init__(self, problem: Problem) -> None:
        design, loss, null, prior = problem.design, problem.loss, problem.null, problem.terms.prior
        assert design is not None and prior is not None
        self.ridge = problem.options.ridge * loss.unit * loss.slope_unit
        super().__init__(problem, Terms(ridge=self.ridge))
        self.design = design
        self.unit = loss.unit
        self.stretch = loss.unit / design.unit
        if not all(SCALES[0] < scale < SCALES[1] for scale in (self.stretch, loss.unit, loss.slope_unit)):
            raise ValueError("Entropy needs the sizes of y, and of X over y, between 1e-50 and 1e50; rescale them")
        self.columns = np.flatnonzero(prior)
        self.prior = prior[self.columns]
        self.log_prior = np.log(self.prior)
        self.state = self.first_state = self._at(np.zeros(len(self.prior)), null)
        if not np.isfinite(self.state.loss):
            raise ValueError("X is too large for Entropy: the loss of the prior overflows float64; rescale X")
        self.yardstick = self.yardstick or self.state.loss or 1.0
        self.first_range = float(np.ptp(self._slopes(self.state)))
        self.level = self.first_range  # the alpha that the state suits

    @property
    def alpha_max(self) -> float:
        """Where a default path starts: no coefficient is much more than a factor of e from the prior."""
        return self.first_range

    @cached_property
    def units(self) -> Units:
        return Units(self.loss, self.unit, np.asarray(1.0), self.design)

    def empty(self) -> Solution:
        return self._solution(self.first_state, 0.0, 0)

    def without_norm(self, ridges: Floats | float) -> Solution:
        return self.iterate(0.0, ROUNDING, MAX_ITER)

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        return self.diagnosed(self.empty() if alpha == inf else self.iterate(alpha, tol, max_iter))

    def start_from(self, start: Start) -> None:
        self.given_start = start.coef

    def _try_start(self, coef: Floats, alpha: float) -> None:
        """A start that is far from the optimum at `alpha` is no better than the way there from the prior."""
        b = np.maximum(coef[self.columns], np.finfo(float).tiny)
        state = self._at(np.log(b) - self.log_prior, self.state.point)
        if self._gap(state, self._slopes(state), alpha) <= alpha < self.level:
            self.state = state
            self.level = alpha

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if self.given_start is not None:
            self._try_start(self.given_start, alpha)
            self.given_start = None
        state = self.state
        floor = max(alpha, MIN_ALPHA * self.first_range)
        level = max(self.level, floor)
        patience = Patience(IDLE_STEPS)
        steps = 0
        while True:
            slopes = self._slopes(state)
            gap = self._gap(state, slopes, alpha)
            objective = state.loss + alpha * state.entropy
            if gap <= tol * self.yardstick or steps >= max_iter or not level:
                break
            if level > floor and self._gap(state, slopes, level) <= STAGE_GAP * level:
                level = max(level / STAGE, floor)
                patience = Patience(IDLE_STEPS)
            elif patience.exhausted(gap, objective):
                break
            state = self._searched(state, self._direction(state, slopes, level), level)
            steps += 1
        self.state = state
        self.level = min(level, self.first_range)
        return self._solution(state, gap, steps)

    def _solution(self, state: State, gap: float, steps: int) -> Solution:
        coef = np.zeros(self.design.d)
        coef[self.columns] = state.b
        return Solution(Sparse.of(coef), Sparse.of(coef), state.point, gap / self.yardstick, 1.0, steps, coef)

    def _at(self, logs: Floats, near: Point) -> State:
        logs = logs - _log_mean_exp(logs, self.prior)
        b = np.exp(logs + self.log_prior)
        b /= b.sum()
        point = self.loss.at(self.design.times(self.columns, self.stretch * b), near.intercept)
        return State(logs, b, point, point.value + self.ridge * float(b @ b), float(b @ logs))

    def _slopes(self, state: State) -> Floats:
        """z, less the constant that makes z @ b zero."""
        slopes = self.stretch * self.design.correlate(state.point.residual, self.columns) - 2 * self.ridge * state.b
        return slopes - slopes @ state.b

    def _gap(self, state: State, slopes: Floats, alpha: float) -> float:
        if not state.point.intercept_optimal:
            return inf
        top = float(slopes.max())
        if alpha:
            with np.errstate(over="ignore"):
                top += alpha * (state.entropy + _log_mean_exp((slopes - top) / alpha, self.prior))
        return max(top, 0.0)

    def _hessian_times(self, state: State, move: Floats) -> Floats:
        return self.stretch**2 * Hessian(self.design, self.loss, state.point, self.columns).times(move)

    def _direction(self, state: State, slopes: Floats, alpha: float) -> Floats:
        """Newton's step along the simplex, divided by b."""
        b = state.b
        gradient = slopes - alpha * state.logs
        own = alpha + 2 * self.ridge * b
        bend = b * (self.stretch * self.design.stds[self.columns]) ** 2 * state.point.curvature.sum()
        norming = np.sqrt(b) / np.sqrt(own + bend)
        normal = norming / np.linalg.norm(norming)

        def along(v: Floats) -> Floats:
            return v - (v @ normal) * normal

        def times(v: Floats) -> Floats:
            u = along(v)
            return along(norming * self._hessian_times(state, norming * u) + own / (own + bend) * u) + (v - u)

        right = along(norming * (gradient - gradient @ b))
        size = float(np.linalg.norm(right)) or 1.0
        move = size * norming * along(conjugate_gradients(times, None, right / size, STEP_RTOL, STEP_PRODUCTS)[0])
        # An entry too small to bend the loss has lost its digits in `move`, but its own equation gives them.
        pull = gradient - self._hessian_times(state, move)
        multiplier = normal**2 @ pull - (own / (own + bend)) @ move / (norming @ norming)
        return np.divide(move, b, out=(pull - multiplier) / own, where=bend > own)

    def _searched(self, state: State, direction: Floats, alpha: float) -> State:
        def trial_at(length: float) -> tuple[float, State]:
            trial = self._at(state.logs + length * direction, state.point)
            return trial.loss + alpha * trial.entropy, trial

        objective = state.loss + alpha * state.entropy
        return backtrack(trial_at, objective + ROUNDING * (objective + alpha), HALVINGS) or state
