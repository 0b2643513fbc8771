"""The least loss with norm <= radius, by a search for the constraint's multiplier along the penalised path.

If D is at most the least of loss + alpha * norm, then no model in the ball has a loss below D - alpha * radius.
So every penalised fit gives a lower bound, and scaled to the ball's surface it gives a model. Both are off by
only the square of the error in alpha. Here "loss" includes the ridge.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeVar

import numpy as np

from ..._base.checks import ConvergenceWarning, Floats, warn
from ...losses.base import Intercept
from ...structures.base import lp_norm
from ...structures.kernel_factors import FactoredKernels
from ...structures.kernel_spaces import FullKernels, KernelSpaces
from ...structures.wedge import WedgeFamily
from ..base import LinearSolver, Solution, Solutions, Solver, relative
from ..fitter import SMALLEST_ALPHA, Fitter
from ..methods.kernel_weights import KernelSolver
from ..results import Fit
from ..terms import ridge_term
from .threads import threads

INNER_SHARE = 0.1  # of tol, for each penalised fit
DESCENT = 3  # alpha falls by this factor until the ball is left
MOST_FITS = 200
TRY_UNPENALIZED = 1e-2  # of alpha_max: still inside the ball there, the constraint may be idle
INSIDE = 1e-12  # of the radius, left free for the rounding of the norm and of the change of units
NARROWEST = 1e-14  # relative width of the bracket on alpha

Blended = TypeVar("Blended", float, Floats, Intercept)


class Probe(NamedTuple):
    """A penalised fit, and the lower bound that it gives."""

    alpha: float
    solution: Solution
    norm: float
    lower: float


def _function_norms(kernels: KernelSpaces, coef: Floats) -> Floats:
    if isinstance(kernels, FactoredKernels):
        return np.linalg.norm(kernels.slopes(coef[:, None])[:, 0], axis=1)
    assert isinstance(kernels, FullKernels)
    return kernels.functions(coef).norms


class RadiusSearch:
    """In the solver's units. `best` is the best model found in the ball, and `proof` the best lower bound."""

    def __init__(self, solver: Solver, radius: float, tol: float, max_iter: int) -> None:
        self.solver = solver
        self.radius = radius
        self.reach = radius * (1 - INSIDE)
        self.tol = tol
        self.max_iter = max_iter
        self.n_iter = 0
        self.best = solver.empty()
        self.upper = self._loss(self.best)
        self.proof = Probe(0.0, replace(self.best, shrink=0.0), 0.0, 0.0)  # no loss is negative
        self.inside = self._record(solver.alpha_max, self.best)
        self.outside: Probe | None = None

    @property
    def gap(self) -> float:
        return relative(self.upper - self.proof.lower, self.solver.yardstick)

    @property
    def is_done(self) -> bool:
        return self.gap <= self.tol or self.n_iter >= self.max_iter

    def run(self, first_alpha: float | None) -> None:
        self._leave_ball(first_alpha)
        if self.outside is not None:
            self._close_in()

    def _leave_ball(self, first_alpha: float | None) -> None:
        largest = self.solver.alpha_max
        alpha = first_alpha if first_alpha and first_alpha < largest else largest / DESCENT
        may_be_idle = self._has_unpenalized_fit()
        while self.outside is None and not self.is_done and alpha > SMALLEST_ALPHA:
            if may_be_idle and alpha < TRY_UNPENALIZED * largest:
                may_be_idle = False
                self._try_unpenalized()
                continue
            probe = self._probe(alpha)
            if probe.solution.gap > max(self.tol, self.gap):  # rounding has overtaken the search
                return
            alpha /= DESCENT

    def _close_in(self) -> None:
        """Regula falsi on the norm. An end that stays has its pull halved, as in the Illinois method."""
        pulls = [1.0, 1.0]
        last_side = None
        for _ in range(MOST_FITS):
            inside, outside = self.inside, self.outside
            assert outside is not None
            self._blend(inside, outside)
            if self.is_done or inside.alpha - outside.alpha <= NARROWEST * inside.alpha:
                return
            short = pulls[0] * (self.reach - inside.norm)
            over = pulls[1] * (outside.norm - self.reach)
            alpha = inside.alpha + (outside.alpha - inside.alpha) * short / (short + over)
            side = int(self._probe(alpha).norm > self.reach)
            pulls[side] = 1.0
            if side == last_side:
                pulls[1 - side] /= 2
            last_side = side

    def _has_unpenalized_fit(self) -> bool:
        solver = self.solver
        return bool(solver.terms.ridge) or (isinstance(solver, LinearSolver) and solver.design.d < solver.loss.size)

    def _try_unpenalized(self) -> None:
        """Classes that it finds separable are no obstacle within the ball."""
        solver = self.solver
        separating = solver.separating
        self._record(0.0, solver.without_norm(solver.terms.ridge))
        solver.separating = separating

    def _probe(self, alpha: float) -> Probe:
        solution = self.solver.solve(alpha, INNER_SHARE * self.tol, self.max_iter - self.n_iter)
        self.n_iter += solution.n_iter
        probe = self._record(alpha, solution)
        if probe.norm > self.reach:
            self.outside = probe
        else:
            self.inside = probe
        return probe

    def _record(self, alpha: float, solution: Solution) -> Probe:
        solver = self.solver
        norm = self._norm(solution)
        loss = self._loss(solution)
        excess = solution.gap * solver.yardstick
        lower = loss - excess + (alpha * (norm - self.radius) if alpha else 0.0)
        probe = Probe(alpha, solution, norm, lower)
        if not isinstance(solver, LinearSolver):
            if norm <= self.reach:
                self._keep_whole(probe)
            return probe
        if lower >= self.proof.lower:
            self.proof = probe
        if norm <= self.reach and loss <= self.upper:
            self.best, self.upper = solution, loss
        if alpha and norm:
            self._offer(solution.coef.dense(), solution.latent.dense())
        return probe

    def _keep_whole(self, probe: Probe) -> None:
        """A kernel fit's gap allows for the rounding of its own loss, so its model and its proof stay together."""
        loss = self._loss(probe.solution)
        if loss - probe.lower <= self.upper - self.proof.lower:
            self.best, self.upper, self.proof = probe.solution, loss, probe

    def _blend_kernels(self, solver: KernelSolver, inside: Probe, outside: Probe, share: float) -> None:
        """By convexity, the mixture of two fits has at most the mixture of their gaps."""

        def mixed(first: Blended, second: Blended) -> Blended:
            return (1 - share) * first + share * second

        first, second = inside.solution, outside.solution
        coef = mixed(first.coef.dense(), second.coef.dense())
        point = replace(
            first.point,
            intercept=mixed(first.point.intercept, second.point.intercept),
            value=mixed(first.point.value, second.point.value),
            residual=mixed(first.shrink * first.point.residual, second.shrink * second.point.residual),
        )
        solution = Solution.of(coef, coef.ravel(), point, inf, 1.0)
        solution.norms = _function_norms(solver.kernels, coef)
        excess = mixed(self._loss(first) - inside.lower, self._loss(second) - outside.lower)
        alpha = mixed(inside.alpha, outside.alpha)
        self._keep_whole(Probe(alpha, solution, self._norm(solution), self._loss(solution) - excess))

    def _blend(self, inside: Probe, outside: Probe) -> None:
        """Where the loss has flat pieces the norm jumps, and only a mixture of two fits lies on the surface."""
        solver = self.solver
        if self.is_done:
            return
        share = (self.reach - inside.norm) / (outside.norm - inside.norm)
        if isinstance(solver, KernelSolver):
            self._blend_kernels(solver, inside, outside, share)
            return
        assert isinstance(solver, LinearSolver)
        family = solver.family
        coef = (1 - share) * inside.solution.coef.dense() + share * outside.solution.coef.dense()
        first, second = inside.solution.latent.dense(), outside.solution.latent.dense()
        if isinstance(family, WedgeFamily):  # its latent vector is not linear in the parts
            sizes = (1 - share) * family.penalties(first) + share * family.penalties(second)
            self._offer(coef, family.split(sizes ** (2 - solver.q), coef)[1])
        else:
            self._offer(coef, (1 - share) * first + share * second)

    def _offer(self, coef: Floats, latent: Floats) -> None:
        """Keeps this model, scaled to the surface, if it is the best so far."""
        solver = self.solver
        assert isinstance(solver, LinearSolver)
        norm = lp_norm(solver.family.penalties(latent), solver.q)
        if not self.reach / DESCENT < norm < inf:
            return
        factor = self.reach / norm
        coef = factor * coef
        latent = solver.family.rescaled(latent, np.full(len(coef), factor), factor)
        model = Solution.of(coef, latent, solver.point_at(coef, self.best.point.intercept), inf, 0.0)
        if (loss := self._loss(model)) < self.upper:
            self.best, self.upper = model, loss

    def _norm(self, solution: Solution) -> float:
        solver = self.solver
        if isinstance(solver, LinearSolver):
            return lp_norm(solver.family.penalties(solution.latent.dense()), solver.q)
        assert solution.norms is not None
        return lp_norm(solution.norms, solver.q)

    def _loss(self, solution: Solution) -> float:
        sizes = solution.coef.values if solution.norms is None else solution.norms
        return solution.point.value + ridge_term(self.solver.terms.ridge, sizes)


def fit_in_ball(fitter: Fitter, radius: float, first_alpha: float | None) -> Fit:
    """`first_alpha` is a guess at the multiplier."""
    solver, options = fitter.solver, fitter.options
    alpha_unit = solver.unit * solver.loss.slope_unit
    guess = None if first_alpha is None else first_alpha * alpha_unit
    scaled = min(radius * solver.loss.unit / solver.unit, np.finfo(float).max)
    with threads(fitter):
        search = RadiusSearch(solver, scaled, options.tol, options.max_iter)
        search.run(guess)
    proof = search.proof
    solutions = Solutions.of([replace(search.best, gap=search.gap, n_iter=search.n_iter)], False)
    solutions.duals = Solutions.of([proof.solution], True).duals
    (fit,) = fitter.to_fits(np.array([proof.alpha / alpha_unit]), solutions)
    if message := fitter.failure([fit]):
        warn(message, ConvergenceWarning)
    return replace(fit, radius=radius)
