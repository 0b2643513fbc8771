"""The least loss with norm <= radius, by a search for the constraint's multiplier along the penalised path.

If D is at most the least of loss + alpha * norm, then no model in the ball has a loss below D - alpha * radius.
So a penalised fit is within its own gap, plus alpha * (radius - norm), of the best in the ball. By convexity, a mixture
of two fits is within the mixture of those excesses, and one from each side of the surface can be mixed to lie on it.
Without a ridge, a model is also within its own loss of the best, since no loss is negative. Its gap is added to that,
because the gap covers the rounding of the loss. Here "loss" includes the ridge.

All this needs only a convex penalty, so the relative entropy may stand for the norm.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats
from ..._matrix.nonzeros import Sparse, SparseRows
from ...structures.base import lp_norm
from ...structures.wedge import WedgeFamily
from ..methods.base import relative
from ..methods.kernel_weights import KernelMethod
from ..methods.multipliers import Multipliers
from ..solutions import Solutions
from ..solver import Direct, Solver

INNER_SHARE = 0.1  # of tol, for each penalised fit
DESCENT = 3  # alpha falls by this factor until the ball is left
MIN_ALPHA = 1e-140  # of alpha_max
MAX_FITS = 200
TRY_UNPENALIZED = 1e-2  # of alpha_max: still inside the ball there, the constraint may be idle
INSIDE = 1e-12  # of the radius, left free for the rounding of the norm and of the change of units
ENTROPY_ROUNDING = 1e-14  # absolute, since the terms of a relative entropy cancel
MAX_ENTROPY = 745  # no model is further from a prior whose entries are floats
NARROWEST = 1e-14  # relative width of the bracket on alpha


class Probe(NamedTuple):
    """A model and its multiplier. `excess` bounds how far its loss is above the best in the ball.

    It is relative, and may be negative outside the ball.
    """

    alpha: float
    found: Solutions  # at that alpha alone
    norm: float
    excess: float


def _dense(rows: SparseRows) -> Floats:
    return rows.row(0).dense()


def _as_rows(vector: Floats) -> SparseRows:
    return SparseRows.of([Sparse.of(vector)])


class RadiusSearch:
    """`best` is the model in the ball that has the least excess so far."""

    def __init__(self, solver: Solver, radius: float, tol: float, max_iter: int) -> None:
        self.solver = solver
        self.problem = problem = solver.problem
        self.radius = radius
        self.reach = radius * (1 - INSIDE)
        self.tol = tol
        self.max_iter = max_iter
        self.n_iter = 0
        self.has_diverged = False
        method = solver.method if isinstance(solver, Direct) else None
        method = method.inner if isinstance(method, Multipliers) else method
        self.kernels = method if isinstance(method, KernelMethod) else None
        if problem.design is not None:  # the penalty scales the coefficients by these
            scale = problem.design.scale
            self.stds = np.divide(problem.design.unit, scale, out=np.ones(len(scale)), where=scale > 0)
        self.prior = problem.terms.prior
        if self.prior is not None:
            self.reach = max(self.reach - ENTROPY_ROUNDING, 0.0)
        self.best = self.inside = self._probe(solver.alpha_max) if self.prior is None else self._at_prior()
        self.outside: Probe | None = None

    @property
    def is_done(self) -> bool:
        return self.best.excess <= self.tol or self.n_iter >= self.max_iter or self.has_diverged

    def run(self, first_alpha: float | None) -> tuple[float, Solutions]:
        """The multiplier and the model. `first_alpha` is a guess at the former."""
        self._leave_ball(first_alpha)
        if self.outside is not None:
            self._close_in()
        found = replace(self.best.found, gaps=np.maximum([self.best.excess], 0.0), n_iter=np.array([self.n_iter]))
        if self.kernels:
            found.norms = self.kernels.norms_of(_dense(found.coefs))[0][None]
        return self.best.alpha, found

    def _leave_ball(self, first_alpha: float | None) -> None:
        problem, largest = self.problem, self.inside.alpha
        alpha = first_alpha if first_alpha and first_alpha < largest else largest / DESCENT
        is_tall = problem.design is not None and problem.data.d < problem.response.rows
        may_be_idle = problem.terms.has_ridge or is_tall or self.prior is not None
        while self.outside is None and not self.is_done and alpha > MIN_ALPHA * largest:
            if may_be_idle and alpha < TRY_UNPENALIZED * self.solver.alpha_max:
                may_be_idle = False
                probe = self._probe(0.0)
                # Classes that it finds separable are no obstacle within the ball.
                probe.found.diagnoses = self.inside.found.diagnoses
                self._offer(probe)
                continue
            if self._bracket(alpha).found.gaps[0] > max(self.tol, self.best.excess):
                return  # rounding has overtaken the search
            alpha /= DESCENT

    def _close_in(self) -> None:
        """Regula falsi on the norm. An end that stays has its weight halved, as in the Illinois method."""
        weights = [1.0, 1.0]
        last_side = None
        for _ in range(MAX_FITS):
            inside, outside = self.inside, self.outside
            assert outside is not None
            self._offer(self._mixture(inside, outside))
            if self.is_done or inside.alpha - outside.alpha <= NARROWEST * inside.alpha:
                return
            short = weights[0] * (self.reach - inside.norm)
            over = weights[1] * (outside.norm - self.reach)
            alpha = inside.alpha + (outside.alpha - inside.alpha) * short / (short + over)
            side = int(self._bracket(alpha).norm > self.reach)
            weights[side] = 1.0
            if side == last_side:
                weights[1 - side] /= 2
            last_side = side

    def _probe(self, alpha: float) -> Probe:
        solver = self.solver
        found = solver.path(np.array([alpha]), INNER_SHARE * self.tol, max(self.max_iter - self.n_iter, 1), True)
        self.n_iter += found.n_iter.item()
        gap, norm = found.gaps.item(), self._norm(found)
        slack = alpha * (self.radius - norm) / solver.yardstick if alpha and solver.yardstick else 0.0
        if self.kernels:  # their norms are rounded, and the model must lie in the ball all the same
            norm = lp_norm(self.kernels.norms_of(_dense(found.coefs))[1], self.problem.terms.q)
        self.has_diverged = bool(alpha and found.diagnoses[0].diverging) and gap > self.tol
        return Probe(alpha, found, norm, gap + slack)

    def _at_prior(self) -> Probe:
        """No finite alpha gives the prior, but Hoeffding's lemma bounds its gap by spread**2 / (8 alpha).

        The spread is the range of the loss's gradient there. This alpha makes the excess least, and the multiplier
        is at most as large.
        """
        solver = self.solver
        found = solver.path(np.array([np.inf]), self.tol, 1, True)
        spread = solver.alpha_max
        radius = min(self.radius, MAX_ENTROPY)
        alpha = spread / (8 * radius) ** 0.5 if radius else np.inf
        return Probe(alpha, found, 0.0, relative(spread * (radius / 2) ** 0.5, solver.yardstick))

    def _bracket(self, alpha: float) -> Probe:
        probe = self._probe(alpha)
        if probe.norm > self.reach:
            self.outside = probe
        else:
            self.inside = probe
            self._offer(probe)
        return probe

    def _offer(self, probe: Probe) -> None:
        """Keeps this model, if it is in the ball and the best so far."""
        if probe.norm > self.reach:
            return
        found = probe.found
        whole = relative(found.losses.item(), self.solver.yardstick) + found.gaps.item()  # the gap to the dual point 0
        if not self.problem.terms.has_ridge and whole < probe.excess:
            probe = Probe(0.0, replace(found, duals=[0 * found.dual(0)]), probe.norm, whole)
        if probe.excess <= self.best.excess:
            self.best = probe

    def _norm(self, found: Solutions) -> float:
        if self.prior is not None:
            from scipy.special import rel_entr

            return float(rel_entr(_dense(found.coefs), self.prior).sum())
        return lp_norm(self._penalties(found), self.problem.terms.q)

    def _penalties(self, found: Solutions) -> Floats:
        """Each part's share of the norm."""
        if found.norms is not None:
            return found.norms[0]
        family = self.problem.linear[1]
        if found.orthonormal:
            return family.penalties(_dense(found.orthonormal))
        return family.penalties(family.rescaled(_dense(found.latents), self.stds, 1))

    def _mixture(self, inside: Probe, outside: Probe) -> Probe:
        """On the surface. Its loss and its kernels' norms are upper bounds, which are tight to within its excess."""
        share = (self.reach - inside.norm) / (outside.norm - inside.norm)

        def mixed(read: Callable[[Solutions], Floats]) -> Floats:
            return (1 - share) * read(inside.found) + share * read(outside.found)

        found = replace(
            outside.found,
            coefs=_as_rows(mixed(lambda end: _dense(end.coefs))),
            latents=_as_rows(mixed(lambda end: _dense(end.latents))),
            intercepts=mixed(lambda end: end.intercepts),
            losses=mixed(lambda end: end.losses),
            gaps=mixed(lambda end: end.gaps),
            duals=[mixed(lambda end: end.dual(0))],
        )
        if found.norms is not None:
            found.norms = mixed(self._penalties)[None]
        if (near := inside.found.orthonormal) and (far := outside.found.orthonormal):
            found.orthonormal = _as_rows((1 - share) * _dense(near) + share * _dense(far))
        if isinstance(family := self.problem.family, WedgeFamily):  # its latent vector is not linear in the parts
            eta = mixed(self._penalties) ** (2 - self.problem.terms.q)
            latent = family.split(eta, _dense(found.coefs) * self.stds)[1]
            found.latents = _as_rows(family.rescaled(latent, 1 / self.stds, 1))
        alpha = inside.alpha + share * (outside.alpha - inside.alpha)
        return Probe(alpha, found, self.reach, inside.excess + share * (outside.excess - inside.excess))
