"""The elastic net where the compiled loop cannot follow its ridge: a problem for each alpha."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..._base.checks import Floats
from ..base import LinearSolver
from ..fitter import Fitter
from ..problem import Problem
from ..results import Fit

SCAN_RATIO = 0.8  # between the alphas that are tried on the way down to the first nonzero group
SCAN_STEPS = 150
HEADROOM = 4  # of the first of those, over the alphas at which a group enters with no ridge and with an infinite one
ACCURACY = 1e-12


class MixedFitter(Fitter):
    """`plain` sets up a problem that has mix = 1."""

    def __init__(self, problem: Problem, plain: Callable[[Problem], Fitter]) -> None:
        self.plain = plain
        self.unmixed = plain(problem.unmixed(0.0))
        super().__init__(problem, self.unmixed.solver)
        self.start: Fit | ArrayLike | None = None
        self.failed: Fitter = self.unmixed

    def _at(self, alpha: float) -> Fitter:
        return self.plain(self.problem.unmixed(alpha))

    @cached_property
    def alpha_max(self) -> float:
        if not self.options.mix:
            raise ValueError("mix=0 is a ridge, which has no alpha_max and no default path; give alphas, or mix > 0")
        return self._last_entry() if self.problem.family.unpenalized else super().alpha_max

    def _last_entry(self) -> float:
        """The ridge shrinks the unpenalised columns too, so what they leave to the others depends on alpha."""
        from scipy.optimize import brentq

        def excess(alpha: float) -> float:
            return self._at(alpha).alpha_max - alpha * self.options.mix

        high = self.unmixed.alpha_max
        if isinstance(solver := self.solver, LinearSolver):
            shrunk = solver.family.largest_dual_norm(np.abs(solver.design.null_gradient), solver.p)
            high = max(high, shrunk / solver.unit / self.problem.loss.slope_unit)
        high *= HEADROOM / self.options.mix
        if not high:
            return 0.0
        while excess(high) > 0:
            high /= SCAN_RATIO
        for _ in range(SCAN_STEPS):
            if excess(low := high * SCAN_RATIO) > 0:
                root = float(brentq(excess, low, high, xtol=ACCURACY * low))
                nudge = ACCURACY
                while root < high and excess(root) > 0:
                    root *= 1 + nudge
                    nudge *= 10
                return min(root, high)
            high = low
        return 0.0

    def start_from(self, start: Fit | ArrayLike) -> None:
        self.unmixed.start_from(start)  # checks it
        self.start = start

    def fits(self, alphas: Floats) -> list[Fit]:
        fits = []
        for alpha in alphas.tolist():
            fitter = self._at(alpha)
            if self.start is not None:
                fitter.start_from(self.start)
            (fit,) = fitter.fits(np.array([alpha * self.options.mix]))
            vars(fit)["alpha"] = alpha
            if not fit.converged:
                self.failed = fitter
            fits.append(fit)
            self.start = fit
        return fits

    def failure(self, fits: list[Fit]) -> str | None:
        self.failed.column_names = self.column_names
        return self.failed.failure(fits)
