"""Descent to a stationary point of a concave penalty on the groups' norms.

The penalty lies below its tangent, which is a group Lasso with other weights. So solving that group Lasso lowers the
objective (Zou and Li, 2008), and decides which groups are zero. Newton's method on the nonzero groups does the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..._base.checks import Floats, Indices, sum_by
from ...losses import Point
from ...structures.sets import SetFamily
from ..options import TUNING
from ..problem import Problem
from ..solutions import Diagnosis, Solution, Start
from ..terms import Terms, ridge_term
from .base import LinearMethod
from .blocks import BlockMethod
from .linear_systems import backtrack
from .newton import Support, newton_step
from .patience import Patience

STRETCH_RANGE = (1e-200, 1e200)
NEWTON_STEPS = 8  # between two convex problems
NEWTON_MARGIN = 1e-2  # of tol; the gap is of first order in the gradient's error
HALVINGS = 6
LARGEST_STEP = 1e50
LITTLE = 0.01  # of a flat group's threshold, or of the distance from stationarity if that is less
ROUGH_SWEEPS = 200
IDLE_ROUNDS = 4
FINEST_GAP = 1e-15
OBJECTIVE_NOISE = 1e-14


@dataclass
class State:
    """A model at one alpha. `slopes` are the penalty's derivatives at the groups' norms: the tangent's thresholds."""

    latent: Floats
    coef: Floats
    point: Point
    norms: Floats
    slopes: Floats
    objective: float
    gradient: Floats | None = None  # of minus the loss and the ridge, once it is needed


class ConcaveMethod(LinearMethod):
    """`stationarity` and `separating` describe the last solution. Its gap is that of the tangent there."""

    family: SetFamily
    stationarity = 0.0

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        design, family, loss, terms = self.design, self.family, self.loss, self.terms
        assert terms.shape is not None
        self.ridge = terms.ridge  # at the alpha in hand
        # It takes a norm to the units of a threshold.
        self.stretch = design.unit * design.unit * (loss.slope_unit / loss.unit)
        if not STRETCH_RANGE[0] < self.stretch < STRETCH_RANGE[1]:
            raise ValueError("a concave penalty needs X on a scale from 1e-100 to 1e100; rescale or standardize it")
        self.shape = terms.shape
        self.kept = family.weights < np.inf
        self.weights = np.where(self.kept, family.weights, 0)
        self.bounded = None if design.positive is None else design.positive[family.members]
        self.latent = self._empty.latent.dense()
        self.given_start = False
        self.newton_steps = 0

    def start_from(self, start: Start) -> None:
        latent = self.family.any_latent(start.coef) if start.latent is None else start.latent
        self.latent = latent if self.bounded is None else np.where(self.bounded & (latent < 0), 0, latent)
        self.given_start = True

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        self.ridge = self.ridges(min(alpha, self.alpha_max) if self.terms.has_norm else alpha)
        if 0 < alpha < self.alpha_max and self.terms.has_norm:
            return self.diagnosed(self.iterate(alpha, tol, max_iter))
        self.separating = self.always_separating
        solution = super().solve(alpha, tol, max_iter)
        finite = min(alpha, self.alpha_max) * self.terms.has_norm
        distance = self._stationarity(self._state(solution.latent.dense(), finite, solution.point))
        solution.diagnosis = solution.diagnosis._replace(stationarity=distance)
        return solution

    def diagnosis(self) -> Diagnosis:
        return super().diagnosis()._replace(stationarity=self.stationarity)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        state = self._state(self.latent, alpha)
        if self.given_start:
            empty = self._state(self._empty.latent.dense(), alpha, self.first_point)
            state = state if state.objective <= empty.objective else empty
            self.separating = self.always_separating
            self.given_start = False
        patience = Patience(IDLE_ROUNDS)
        spent = 0
        while True:
            state, steps = self._polish(state, alpha, tol, min(NEWTON_STEPS, max_iter - spent))
            spent += steps
            distance = self._stationarity(state)
            last = spent >= max_iter or patience.exhausted(distance, state.objective)
            if distance <= tol or last:
                state, gap, dual_scale = self._certify(state, alpha)
                self.stationarity = self._stationarity(state)
                if max(gap, self.stationarity) <= tol or last:
                    self.latent = state.latent
                    return Solution.of(state.coef, state.latent, state.point, gap, dual_scale, spent)
            state, sweeps = self._reweight(state, alpha, distance, tol, max_iter - spent)
            spent += sweeps

    def _state(self, latent: Floats, alpha: float, point: Point | None = None) -> State:
        coef = self.family.assemble(latent)
        point = point or self.point_at(coef)
        norms = self.family.part_norms(latent)
        arguments = norms * self.stretch, alpha * self.weights
        penalty = self.shape.value(*arguments).sum() / self.stretch + ridge_term(self.ridge, coef)
        slopes = np.where(self.kept, self.shape.slope(*arguments), np.inf)
        return State(latent, coef, point, norms, slopes, point.value + float(penalty))

    def _gradient(self, state: State) -> Floats:
        if state.gradient is None:
            state.gradient = self.design.correlate(state.point.residual) - 2 * self.ridge * state.coef
        return state.gradient

    def _tangent(self, slopes: Floats, alpha: float) -> SetFamily:
        family = self.family
        return SetFamily(family.width, family.starts, family.members, slopes / alpha)

    @cached_property
    def null_slope(self) -> float:
        """The largest norm of a group's gradient in the best model on the unpenalised columns."""
        gradient = (
            self.first_gradient if self.yardstick != self.null.value and self.alpha_max else self.design.null_gradient
        )
        norms = self.family.part_norms(gradient[self.family.members])
        return float(norms[self.kept].max(initial=0)) or 1.0

    def _stationarity(self, state: State) -> float:
        """The largest distance of a group's gradient from its penalty's subdifferential, over `null_slope`."""
        family = self.family
        nonzero = state.norms > 0
        pulls = np.divide(state.slopes, state.norms, out=np.zeros(family.count), where=nonzero)
        errors = self._gradient(state)[family.members] - pulls[family.owners] * state.latent
        if self.bounded is not None:
            errors[self.bounded & (state.latent == 0) & (errors < 0)] = 0
        lengths = family.part_norms(errors)
        distances = np.where(nonzero, lengths, lengths - state.slopes)
        return float(distances.max(initial=0)) / self.null_slope

    def _reweight(self, state: State, alpha: float, distance: float, tol: float, most: int) -> tuple[State, int]:
        """Solves the tangent. Columns without a penalty cost factorisations, so it first tries giving them a little."""
        goal = max(min(tol, distance**2) / 100, FINEST_GAP)  # a gap may be of second order in that distance
        flat = state.slopes == 0
        spent = 0
        if TUNING.newton and distance > tol and (flat & (self.weights > 0)).any():
            little = np.minimum(LITTLE * alpha * self.weights, LITTLE * distance * self.null_slope)
            slopes = np.where(flat, little, state.slopes)
            solution = self._solve_convex(state, slopes, alpha, goal, min(most, ROUGH_SWEEPS))
            spent = max(solution.n_iter, 1)
            trial = self._state(solution.latent.dense(), alpha, solution.point)
            if trial.objective < state.objective * (1 - OBJECTIVE_NOISE):
                return trial, spent
        if spent >= most:
            return state, spent
        solution = self._solve_convex(state, state.slopes, alpha, goal, most - spent)
        latent = solution.latent.dense()
        if self.family.overlaps:  # the block solver gives a shared column to the first group
            members = flat[self.family.owners]
            latent = self._with_flat(np.where(members, state.latent, latent), solution.coef.dense(), members)
        return self._state(latent, alpha, solution.point), spent + max(solution.n_iter, 1)

    def _solve_convex(self, state: State, slopes: Floats, alpha: float, tol: float, max_iter: int) -> Solution:
        tangent = replace(self.problem, family=self._tangent(slopes, alpha), terms=Terms(ridge=self.ridge))
        method = BlockMethod(tangent)
        method.yardstick = self.yardstick
        method.start_from(Start(state.coef, state.latent))
        solution = method.solve(alpha, tol, max_iter)
        self.separating |= method.separating
        return solution

    def _with_flat(self, latent: Floats, coef: Floats, flat: NDArray[np.bool_]) -> Floats:
        """`latent`, changed on its `flat` members so as to add up to `coef` on their columns."""
        places = np.flatnonzero(flat)
        columns, first = np.unique(self.family.members[places], return_index=True)
        latent = latent.copy()
        if self.bounded is not None:  # one part takes all, since a share of the change could make it negative
            latent[places[self.bounded[places]]] = 0
        latent[places[first]] += (coef - self.family.assemble(latent))[columns]
        return latent

    def _certify(self, state: State, alpha: float) -> tuple[State, float, float]:
        """Minimises over the groups on the penalty's flat part, as a dual point needs. Also its gap and dual_scale."""
        flat = (state.slopes == 0)[self.family.owners]
        columns = np.unique(self.family.members[flat])
        is_optimal = True
        if len(columns):
            coef = state.coef.copy()
            point, is_optimal = self.minimize_unpenalized(state.point, coef, self.minimizer(columns, self.ridge))
            state = self._state(self._with_flat(state.latent, coef, flat), alpha, point)
            if self._falls_for_ever(state, columns):
                self.separating |= set(columns[state.coef[columns] != 0].tolist())
        gradient = self._gradient(state).copy()
        gradient[columns] = 0
        tangent = self._tangent(state.slopes, alpha)
        norm = float(tangent.weights[self.kept] @ state.norms[self.kept])
        dual_norm = tangent.vector_dual_norm(self.design.feasible(gradient), np.inf) if is_optimal else np.inf
        aligned = float(gradient @ state.coef)
        return state, *self.gap(state.point, alpha, norm, dual_norm, aligned, ridge_term(self.ridge, state.coef))

    def _falls_for_ever(self, state: State, columns: Indices) -> bool:
        """Whether these columns' coefficients can double at no cost. Steps can get so far out that none shows it."""
        if self.separating or np.any(self.ridge) or not self.loss.may_diverge:
            return False
        change = self.design.times(columns, state.coef[columns])
        return bool(np.ptp(change) > 1 and self.loss.moved(state.point, change).value <= state.point.value)

    def _polish(self, state: State, alpha: float, tol: float, most: int) -> tuple[State, int]:
        """Newton steps on the nonzero groups, for as long as they lower the objective and are needed."""
        l1_weights = None if self.bounded is None else np.zeros(len(self.bounded))  # so that steps stop at the bounds
        most *= TUNING.newton
        for steps in range(most):
            support = Support(self._tangent(state.slopes, alpha), l1_weights, self.design.positive, state.latent, alpha)
            distinct = support.distinct
            gradient = -2 * self.ridge * state.coef
            gradient[distinct] += self.design.correlate(state.point.residual, distinct)
            slope = gradient[support.columns] - support.thresholds[support.owners] * support.directions
            if np.linalg.norm(slope) <= NEWTON_MARGIN * tol * self.null_slope:
                return state, steps
            bends = self.shape.bend(state.norms * self.stretch, alpha * self.weights)
            support.bends = self.stretch * bends[support.groups]
            with np.errstate(all="ignore"):  # an indefinite system may give anything
                step = newton_step(self.design, self.loss, state.point, support, gradient, self.ridge) - support.x
            self.newton_steps += 1
            if (better := self._search(state, alpha, support.at, step)) is None:
                return state, steps + 1
            state = better
        return state, most

    def _search(self, state: State, alpha: float, at: Indices, step: Floats) -> State | None:
        distinct, which = np.unique(self.family.members[at], return_inverse=True)
        if not np.abs(step).max() < LARGEST_STEP:
            return None
        change = self.design.times(distinct, sum_by(which, step))

        def trial_at(length: float) -> tuple[float, State]:
            latent = state.latent.copy()
            latent[at] += length * step
            trial = self._state(latent, alpha, self.loss.moved(state.point, length * change))
            return trial.objective, trial

        return backtrack(trial_at, state.objective * (1 + OBJECTIVE_NOISE), HALVINGS)
