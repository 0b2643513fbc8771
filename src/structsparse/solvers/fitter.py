"""Between the user's units and a solver's: warm starts on the way in, and `Fit`s and warnings on the way out."""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, finite_array, some
from .._base.report import at_most
from .._base.threads import helped
from ..losses.cox import BoundCox
from ..structures.sets import SetFamily
from .base import LinearSolver, Solutions, Solver, SparseRows
from .problem import Problem
from .results import Fit, Path, fits_from

LARGEST_START = 1e30  # larger coefficients are no use as a start, and their squares could overflow
SMALLEST_ALPHA = 1e-150
LARGEST_SCALE = 1e290
NEGLIGIBLE_ALPHA = 1e-9  # of alpha_max
LEAST_SHARED_ENTRIES = 2**17  # of X; on fewer, starting a thread costs more than it saves


class Fitter:
    def __init__(self, problem: Problem, solver: Solver) -> None:
        self.problem = problem
        self.solver = solver
        self.options = problem.options
        self.setting = problem.setting
        self.column_names = problem.setting.feature_names  # for messages

    @property
    def alpha_max(self) -> float:
        if not self.options.mix:
            raise ValueError("mix=0 is a ridge, which has no alpha_max and no default path; give alphas, or mix > 0")
        threshold = self.solver.alpha_max / self.solver.unit / self.problem.loss.slope_unit
        if (value := threshold / self.options.mix) == np.inf:
            raise ValueError("X and y are too large: alpha_max would overflow float64; rescale them")
        return value if value * self.options.mix >= threshold else float(np.nextafter(value, np.inf))

    @property
    def coef_shape(self) -> tuple[int, ...]:
        problem = self.problem
        if problem.design is None:
            return problem.family.count, problem.data.n
        return (problem.loss.outputs, problem.data.d) if problem.loss.outputs else (problem.data.d,)

    @cached_property
    def scale(self) -> Floats:
        """The user's coefficients over the solver's."""
        solver = self.solver
        if not isinstance(solver, LinearSolver):
            scale = np.asarray(solver.unit**2)
        elif solver.family.mixes_columns:  # a constant column's coefficient is tied to the others
            scale = np.where(solver.design.scale > 0, solver.design.scale, solver.unit)
        else:
            scale = solver.design.scale
        with np.errstate(over="ignore"):
            scale = scale / self.problem.loss.unit
        if not scale.max() < LARGEST_SCALE:
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        return scale

    @cached_property
    def latent_scale(self) -> Floats:
        solver = self.solver
        if not isinstance(solver, LinearSolver):
            return self.scale
        ones = np.ones(solver.empty().latent.shape)
        return solver.family.rescaled(ones, self.scale, solver.unit / self.problem.loss.unit)

    def checked_start(self, start: Fit | ArrayLike) -> Floats:
        if isinstance(start, Path):
            raise TypeError("warm_start must be a Fit or coefficients, got a Path; pass one of its fits, as path[0]")
        coef = finite_array(start.coef if isinstance(start, Fit) else start, "warm_start")
        if coef.shape != self.coef_shape:
            raise ValueError(f"warm_start must have coefficients of shape {self.coef_shape}, got {coef.shape}")
        return coef

    def start_from(self, start: Fit | ArrayLike) -> None:
        coef = self.checked_start(start)
        solver = self.solver
        latent = None
        with np.errstate(over="ignore", invalid="ignore"):
            inverse = np.divide(1, self.scale, out=np.zeros(self.scale.shape), where=self.scale > 0)
            if isinstance(solver, LinearSolver):
                inverse[np.setdiff1d(solver.design.every, solver.family.reachable, assume_unique=True)] = 0
                alike = isinstance(start, Fit) and start.structure == self.setting.structure
                scaled = self.setting.standardize or (isinstance(start, Fit) and start.setting.standardize)
                if isinstance(start, Fit) and alike and (isinstance(solver.family, SetFamily) or not scaled):
                    latent = solver.family.rescaled(
                        start._latent.dense(), inverse, self.problem.loss.unit / solver.unit
                    )
            coef = (
                solver.design.feasible(coef.ravel() * inverse) if isinstance(solver, LinearSolver) else coef * inverse
            )
        if np.abs(coef).max() < LARGEST_START:
            solver.start_from(coef, latent)

    def scaled(self, alphas: Floats) -> Floats:
        """The norm's share of these alphas, in the solver's units."""
        with np.errstate(over="ignore"):
            scaled = alphas * self.options.norm_share * self.solver.unit * self.problem.loss.slope_unit
        if self.problem.design and (growth := self.solver.terms.ridge_per_alpha):
            largest = float(scaled.max(initial=0))
            self.problem.require_modest(growth * (min(largest, self.solver.alpha_max) if self.options.mix else largest))
        if (tiny := (alphas > 0) & (scaled < min(SMALLEST_ALPHA, self.solver.alpha_max))).any():
            raise ValueError(
                f"alpha = {alphas[tiny][0]:g} is below 1e-150 in the units of X and y; use 0, or rescale them"
            )
        return scaled

    def stretches(self, alphas: Floats, tol: float, duals: bool) -> Iterator[tuple[Floats, Solutions]]:
        """The solver's path over the user's decreasing alphas."""
        design = self.problem.design
        large = design is not None and design.data.entries >= LEAST_SHARED_ENTRIES
        done = 0
        with helped(design.team if design and large else None, self.options.workers):
            for solutions in self.solver.path(self.scaled(alphas), tol, self.options.max_iter, duals):
                yield alphas[done : done + len(solutions.gaps)], solutions
                done += len(solutions.gaps)

    def fits(self, alphas: Floats) -> list[Fit]:
        """At decreasing alphas, each call going on from the last."""
        stretches = self.stretches(alphas, self.options.tol, self.options.duals)
        return [fit for stretch in stretches for fit in self.to_fits(*stretch)]

    def to_fits(self, alphas: Floats, solutions: Solutions) -> list[Fit]:
        """Takes `solutions` over."""
        loss = self.problem.loss
        solutions.coefs.scale(self.scale)
        if solutions.latents is not solutions.coefs:
            solutions.latents.scale(self.latent_scale)
        solutions.intercepts = self.intercepts(solutions.intercepts, solutions.coefs)
        if solutions.duals is not None:
            solutions.duals *= loss.n / loss.slope_unit
        if solutions.norms is not None:
            solutions.norms *= self.solver.unit / loss.unit
        converged = (solutions.gaps <= self.options.tol) & (not self.solver.separating)
        losses = list(map(loss.in_user_units, solutions.losses.tolist()))
        fits = fits_from(alphas, solutions, converged, losses, self.setting)
        if isinstance(loss, BoundCox) and self.options.duals:
            X = cast(ArrayLike, self.problem.X)
            for fit, scores in zip(fits, Path(tuple(fits)).decision_function(X, 0).T, strict=True):
                vars(fit)["_baseline"] = loss.baseline(scores)
        return fits

    def intercepts(self, centred: Floats, coefs: SparseRows) -> Floats:
        loss, design = self.problem.loss, self.problem.design
        intercepts = loss.origin + centred / loss.unit
        if design and loss.outputs:
            outputs = design.every // design.data.d
            intercepts -= np.transpose([coefs.times(design.means * (outputs == k)) for k in range(loss.outputs)])
        elif design:
            intercepts -= coefs.times(design.means)
        return loss.intercepts(intercepts)

    def failure(self, fits: list[Fit]) -> str | None:
        """One message for all the fits that did not converge."""
        failed = [fit for fit in fits if not fit.converged]
        if not failed:
            return None
        worst = max(failed, key=lambda fit: fit.gap)
        which = "the fit" if len(fits) == 1 else f"{len(failed)} of {len(fits)} fits"
        gap = f"duality gap {at_most(worst.gap, 3, 'e')} at alpha = {worst.alpha:.3g}, for tol = {self.options.tol:g}"
        return f"{which} did not converge ({gap}): {self._cause(worst)}"

    def _cause(self, worst: Fit) -> str:
        solver = self.solver
        if solver.separating:
            names = self.column_names
            places = sorted({j % self.problem.data.d for j in solver.separating})
            columns = [j if names is None else names[j] for j in places]
            free = solver.always_separating or worst.alpha
            repair = "give them a positive penalty weight, drop or merge them" if free else "use alpha > 0"
            return (
                f"{self.setting.loss_function.divergence}, on some rows or all, by the unpenalised columns "
                f"{some(columns)}, so those have no finite best coefficients; the gap holds, and covers the others; "
                f"{repair}, or use ridge > 0"
            )
        if worst.n_iter >= self.options.max_iter:
            return f"max_iter = {self.options.max_iter} was reached; raise it or tol"
        if solver.obstacle:
            return solver.obstacle
        cause = "rounding error stops further progress; raise tol or alpha"
        if 0 < worst.alpha < NEGLIGIBLE_ALPHA * self.alpha_max:
            return cause + ", or use alpha=0 for no penalty"
        return cause + ", or use standardize=True" if self.problem.design and not self.setting.standardize else cause
