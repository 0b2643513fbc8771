"""Exact minimisation over the columns that carry no penalty. A dual point must be orthogonal to them."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Indices
from ..._matrix.data import CHUNK
from ...losses import BoundLoss, Point
from ..designs.stored import Design
from ..terms import ridge_term
from .hessian import Hessian
from .linear_systems import backtrack, conjugate_gradients
from .patience import Patience
from .spectrum import EPSILON, Spectrum

MAX_FACTORED = 2048  # columns, or rows if they are fewer; past it the steps are iterative
MAX_FACTORED_ENTRIES = 32 * CHUNK  # of a wide block
MAX_IGNORED = 300  # columns, among which the directions that a coupled loss ignores are looked for
MAX_STEPS = 300
IDLE_STEPS = 8
HALVINGS = 100  # a step along a direction without curvature is very long
MIN_SIZE = 1e-10  # of the residuals without features; separated rows leave less, and it is of no account
VALUE_NOISE = 1e-13
# Newton decrements, relative to the squared size of the residuals.
DONE = 1e-26  # the method stops here,
OPTIMAL = 1e-15  # or from here on when it stalls, and the coefficients then count as the best
NEARLY = 1e-11  # from here on, a step that still moves scores is heading for infinity
FAR = 50  # Newton steps towards an infimum at infinity; each moves the separated rows' margins by about 1
MOVING = 0.1  # of a score, in such a step
SEPARATING_SHARE = 1e-3  # of the largest move, from which a column is named
SEPARATED = 1e-5  # of the loss without features; below it, all rows may be separated
NO_LOSS = 1e-28  # of the same
# Conjugate gradients.
MAX_ITERATIVE_STEPS = 30  # of Newton's, after which the Hessian is factored if it can be
ITERATIVE_RTOL = 1e-7
ITERATIVE_DAMPING = 1e-13
ITERATIVE_SLOPE = 1e-12  # of the residuals' size; a damped step can hide a larger slope
ITERATIONS = (50, 2000)  # fewer than the first are not worth trying
CALL_TIME = 30_000  # nanoseconds, in which the costs below are counted


class Minimum(NamedTuple):
    point: Point
    coefs: Floats
    is_optimal: bool


class Unpenalized:
    """`null` is the loss without features, and `ridges` is one number, or one for each column of the design.

    `separating` gathers the columns that turned out to have no finite best coefficients.
    """

    def __init__(self, design: Design, loss: BoundLoss, null: Point, columns: Indices, ridges: Floats | float) -> None:
        self.design = design
        self.loss = loss
        self.null = null
        self.columns = columns[design.scale[columns] > 0] if len(columns) else columns
        self.all_ridges = ridges
        self.separating: set[int] = set()
        self.spectrum: Spectrum | None = None
        self.prefers_iterations = True
        if len(self.columns):
            self.stds = design.stds[self.columns]
            if self.stds.min() < 1e-100:
                raise ValueError("an unpenalised column of X is 1e100 times smaller than another; rescale it")
            self.ridges = np.broadcast_to(ridges, design.d)[self.columns]
            self.mass = float(null.curvature.sum()) / design.outputs or 1.0
            self.null_size = float(np.abs(null.residual).sum())

    def minimize(self, point: Point, coefs: Floats) -> Minimum:
        """By Newton's method, from these coefficients of `columns` and the point that they give.

        Rows that the columns separate are sent so far out that they no longer count, and the rest are fitted.
        """
        if not (len(coefs) and self.null_size):
            return Minimum(point, coefs, True)
        patience = Patience(IDLE_STEPS)
        previous = decrement = np.inf
        sent_to, sent_by = np.zeros((2, len(coefs)))  # for each column, of its last step far out
        for taken in range(MAX_STEPS):
            if separated := self._all_separated(point, coefs):
                return separated
            size = max(float(np.abs(point.residual).sum()), MIN_SIZE * self.null_size)
            # A factorisation is kept only at the very end, and while it converges quickly.
            if not self.loss.is_quadratic and not decrement < min(previous / 100, 1e-12):
                self.spectrum = None
            gradient = self.design.correlate(point.residual, self.columns) - 2 * self.ridges * coefs
            step, hidden = self._step(point, gradient, size)
            mass = max(self.mass, float(point.curvature.sum()) / self.design.outputs)
            previous, decrement = decrement, abs(float(step @ gradient)) * mass / size**2
            is_optimal = decrement < OPTIMAL and not hidden
            value = self._objective(point, coefs)
            is_over = (
                decrement < DONE or (is_optimal and decrement > previous / 2) or patience.exhausted(decrement, value)
            )
            if hidden and self.prefers_iterations and (is_over or taken >= MAX_ITERATIVE_STEPS):
                self.prefers_iterations = False  # their damping hides a direction, as between nearly collinear columns
                patience = Patience(IDLE_STEPS)
                continue
            if is_over:
                break
            change = self.design.times(self.columns, step)
            if decrement * size**2 < NEARLY * self.null_size**2 and (far := self._far_along(point, change)):
                point, coefs, decrement = far, coefs + FAR * step, np.inf
                moves = np.abs(step) * self.stds
                sent = moves > SEPARATING_SHARE * moves.max()
                sent_to[sent], sent_by[sent] = coefs[sent], FAR * np.abs(step[sent])
                patience = Patience(IDLE_STEPS)
                continue
            noise = VALUE_NOISE * value + EPSILON * float(np.abs(point.residual) @ np.abs(point.scores))
            found = backtrack(partial(self._trial, point, coefs, step, change), value + noise, HALVINGS)
            if found is None:
                break
            point, coefs = found
        # Behind one wild cell lies a finite minimum, which the later steps have gone on to.
        if self.loss.may_diverge:
            self.separating.update(self.columns[np.abs(coefs - sent_to) < sent_by / 2].tolist())
        return Minimum(*self._without_drift(point, coefs), is_optimal)

    def _objective(self, point: Point, coefs: Floats) -> float:
        return point.value + ridge_term(self.ridges, coefs)

    def _trial(
        self, point: Point, coefs: Floats, step: Floats, change: Floats, length: float
    ) -> tuple[float, tuple[Point, Floats]]:
        moved = self.loss.moved(point, length * change), coefs + length * step
        return self._objective(*moved) if moved[0].intercept_optimal else np.inf, moved

    def _all_separated(self, point: Point, coefs: Floats) -> Minimum | None:
        """If a multiple of these coefficients leaves no loss, nothing does better. Newton's steps take far longer."""
        left = point.value / self.null.value
        if not (self.loss.may_diverge and left < SEPARATED) or self.ridges.any():
            return None
        # The loss falls exponentially with the multiple.
        growth = 2 * np.log(NO_LOSS) / np.log(max(left, NO_LOSS))
        change = self.design.times(self.columns, (growth - 1) * coefs)
        far = self.loss.at(point.scores + change, growth * point.intercept)
        if not far.value <= NO_LOSS * self.null.value:
            return None
        sizes = np.abs(coefs) * self.stds
        self.separating.update(self.columns[sizes > SEPARATING_SHARE * sizes.max()].tolist())
        return Minimum(*self._without_drift(*((point, coefs) if left <= NO_LOSS else (far, growth * coefs))), True)

    def _far_along(self, point: Point, change: Floats) -> Point | None:
        """The point FAR steps on, if the loss seems to fall for ever: a long step that gains next to nothing."""
        if not self.loss.may_diverge or np.ptp(np.append(change[point.curvature > 0], 0)) < MOVING:
            return None
        if self.ridges.all():
            return None
        far = self.loss.moved(point, FAR * change)
        if far.value > point.value + NEARLY * self.null.value:
            return None
        # A small count among huge ones costs too little to show in the loss, but its residual does not vanish.
        moved = np.abs(change + (np.ravel(far.intercept)[0] - np.ravel(point.intercept)[0]) / FAR) > 0.5
        if (
            self.loss.has_diagonal_hessian
            and np.abs(far.residual[moved]).sum() > 1e-9 * np.abs(point.residual[moved]).sum()
        ):
            return None
        return far

    def _step(self, point: Point, gradient: Floats, size: float) -> tuple[Floats, bool]:
        """Newton's step, and whether it may hide a slope. Iterations are tried for as long as factoring would take."""
        # A row that has gained curvature since, as on entering the hinge's margin, gives a flat axis an endless step.
        if self.spectrum is not None and not point.curvature[self.spectrum.hessian.point.curvature == 0].any():
            return self.spectrum.step(gradient, size), False
        hessian = Hessian(self.design, self.loss, point, self.columns)
        if (self.prefers_iterations or not self._can_factor(hessian)) and (budget := self._iterations_worth(hessian)):
            damping = 2 * self.ridges + ITERATIVE_DAMPING * hessian.rough_diagonal
            diagonal = self.mass * self.stds**2 + 2 * self.ridges
            step, is_solved = conjugate_gradients(
                lambda vector: hessian.times(vector) + damping * vector, diagonal, gradient, ITERATIVE_RTOL, budget
            )
            hidden = bool((np.abs(gradient) > ITERATIVE_SLOPE * size * np.sqrt(diagonal / self.mass)).any())
            if is_solved or not self._can_factor(hessian):
                return step, hidden
            self.prefers_iterations = False
        self.spectrum = Spectrum(hessian, self.ridges, self.mass, self.null_size)
        return self.spectrum.step(gradient, size), False

    def _can_factor(self, hessian: Hessian) -> bool:
        count, n = len(self.columns), self.design.n
        if Spectrum.is_wide(hessian):
            return n <= MAX_FACTORED and n * count <= MAX_FACTORED_ENTRIES
        return count <= MAX_FACTORED

    def _iterations_worth(self, hessian: Hessian) -> int:
        """How many products take the time of one factorisation; 0 if they are too few to try."""
        if not self._can_factor(hessian):
            return ITERATIONS[1]
        count, data = len(self.columns), self.design.data
        entries = data.entries / data.d * count
        product = CALL_TIME + entries + 10 * self.loss.size
        side = min(count, data.n) if Spectrum.is_wide(hessian) else count
        factoring = 0.5 * side**2 * count + (entries**2 / data.n / 20 if hessian.has_blocks else count * product)
        budget = int(factoring / product)
        return min(budget, ITERATIONS[1]) if budget >= ITERATIONS[0] else 0

    @cached_property
    def _ignored(self) -> Floats:
        """Orthonormal columns along which a coupled loss never changes, as for one that is constant in each stratum."""
        if len(self.columns) > MAX_IGNORED:
            return np.zeros((len(self.columns), 0))
        spectrum = Spectrum(
            Hessian(self.design, self.loss, self.null, self.columns), self.ridges, self.mass, self.null_size
        )
        return np.linalg.qr((spectrum.flat_directions() * self.stds).T)[0]

    def _without_drift(self, point: Point, coefs: Floats) -> tuple[Point, Floats]:
        """Steps let the coefficients wander along the directions that the loss ignores."""
        if not (self.loss.is_coupled and coefs.any() and self._ignored.size):
            return point, coefs
        drift = self._ignored @ (coefs * self.stds @ self._ignored) / self.stds
        return self.loss.moved(point, -self.design.times(self.columns, drift)), coefs - drift
