"""The one driver of paths: starts on the way into a solver, and `Fit`s and one message on the way out."""

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import ConvergenceWarning, Floats, finite_array, format_some, warn
from .._base.progress import with_progress
from .._base.report import at_most
from .._base.stored import changed
from .._base.threads import spans
from ..solvers.options import Options
from ..solvers.solutions import Diagnosis, Solutions, Start
from ..solvers.solver import Solver
from ..structures import Structure
from ..structures.sets import SetFamily
from .fit import Fit
from .kept import kept_columns
from .paths import Path
from .prepare import Call, Prepared, prepare
from .records import Records

NEGLIGIBLE_ALPHA = 1e-9  # of alpha_max
PROGRESS_STEPS = 200


class Fitter:
    """It fits one alpha after another, each call going on from the last."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self.solver = prepared.solver
        self.setting = prepared.setting
        self.options = prepared.options
        self.coef_shape = prepared.coef_shape
        self.column_names = prepared.setting.feature_names  # for messages
        self.diagnoses: dict[float, Diagnosis] = {}  # of the stretches in which a fit did not converge

    @property
    def alpha_max(self) -> float:
        return alpha_max_of(self.solver)

    def start_from(self, start: Fit | ArrayLike) -> None:
        if isinstance(start, Path):
            raise TypeError("warm_start must be a Fit or coefficients, got a Path; pass one of its fits, as path[0]")
        coef = finite_array(start.coef if isinstance(start, Fit) else start, "warm_start")
        if coef.shape != self.coef_shape:
            raise ValueError(f"warm_start must have coefficients of shape {self.coef_shape}, got {coef.shape}")
        problem = self.solver.problem
        if problem.design is None:
            self.solver.start_from(Start(coef))
            return
        latent = intercept = dual = None
        if isinstance(start, Fit):
            # Only a decomposition into sets of columns means the same under any scaling of the columns.
            is_scaled = self.setting.standardize or start.setting.standardize
            if start.structure == self.setting.structure and (isinstance(problem.family, SetFamily) or not is_scaled):
                latent = start._latent.dense()
            if self.setting.fit_intercept and start.setting.fit_intercept:
                intercept = start.intercept
            if start.setting.loss_function.has_corner and start.dual.shape == (problem.loss.n,):
                dual = start.dual
        self.solver.start_from(Start(coef.ravel(), latent, intercept, dual))

    def fits(self, alphas: Floats) -> Records[Fit]:
        """At decreasing alphas."""
        options, solver = self.options, self.solver
        if not options.progress:
            return self._fits_of(alphas, solver.path(alphas, options.tol, options.max_iter, options.duals))
        steps = spans(len(alphas), max(len(alphas) // PROGRESS_STEPS, solver.batch))
        found = (solver.path(alphas[span], options.tol, options.max_iter, options.duals) for span in steps)
        stretches = list(with_progress(found, "path", len(alphas), "fit", True, len))
        return self._fits_of(alphas, Solutions.joined(stretches))

    def fit_of(self, alpha: float, found: Solutions) -> Fit:
        return self.readable(self._fits_of(np.array([alpha]), found))[0]

    def readable(self, fits: Records[Fit], count: int = 0) -> Records[Fit]:
        """With what `df` needs of X. That may cost a share of the work of `count` fits, by default of these."""
        kept = kept_columns(self.solver.problem, fits.found.coefs, count or len(fits))
        fits.setting = changed(fits.setting, kept=kept)
        return fits

    def _fits_of(self, alphas: Floats, found: Solutions) -> Records[Fit]:
        fits = self.prepared.records(Fit, alphas, found)
        if not all(fits.converged):
            self.diagnoses |= dict(zip(alphas.tolist(), found.diagnoses, strict=True))
        return fits

    def failure(self, fits: Records[Fit] | list[Fit]) -> str | None:
        """One message for all the fits that did not converge."""
        if not (self.diagnoses and (failed := [fit for fit in fits if not fit.converged])):
            return None
        worst = max(failed, key=lambda fit: fit.gap)
        which = "the fit" if len(fits) == 1 else f"{len(failed)} of {len(fits)} fits"
        gap = f"duality gap {at_most(worst.gap, 3, 'e')} at alpha = {worst.alpha:.3g}, for tol = {self.options.tol:g}"
        diverged = [fit for fit in failed if self.diagnoses[fit.alpha].diverging]
        message = (
            f"{which} did not converge ({gap}): {self._separation(diverged[-1]) if diverged else self._cause(worst)}"
        )
        if worst.stationarity is None:
            return message
        return f"{message}. The largest stationarity is {at_most(max(fit.stationarity or 0 for fit in fits), 3, 'e')}"

    def warn_of_failure(self, fits: Records[Fit] | list[Fit]) -> None:
        if message := self.failure(fits):
            warn(message, ConvergenceWarning)

    def separable(self, diagnosis: Diagnosis, which: str = "") -> str:
        names = self.column_names
        indices = sorted({j % self.coef_shape[-1] for j in diagnosis.diverging})
        columns = format_some([j if names is None else names[j] for j in indices])
        return f"{self.setting.loss_function.divergence}, on some rows or all, by the {which}columns {columns}"

    def _separation(self, fit: Fit) -> str:
        diagnosis = self.diagnoses[fit.alpha]
        if fit.stationarity is not None and not diagnosis.is_forced:
            return (
                f"{self.separable(diagnosis)}, and penalty={self.options.penalty!r} does not keep their coefficients "
                "finite; raise alpha, or use mix < 1"
            )
        repair = "use alpha > 0"
        if diagnosis.is_forced or fit.alpha:
            repair = "give them a positive penalty weight, drop or merge them"
        return (
            f"{self.separable(diagnosis, 'unpenalised ')}, so those have no finite best coefficients; "
            f"the gap holds, and covers the others; {repair}, or use ridge > 0"
        )

    def _cause(self, fit: Fit) -> str:
        if fit.n_iter >= self.options.max_iter:
            return f"max_iter = {self.options.max_iter} was reached; raise it or tol"
        if obstacle := self.diagnoses[fit.alpha].obstacle:
            return obstacle
        cause = "rounding error stops further progress; raise tol or alpha"
        if self.options.mix and 0 < fit.alpha < NEGLIGIBLE_ALPHA * self.alpha_max:
            return cause + ", or use alpha=0 for no penalty"
        may_standardize = self.solver.problem.design and not self.setting.standardize
        return cause + ", or use standardize=True" if may_standardize else cause


def alpha_max_of(solver: Solver) -> float:
    if not solver.problem.options.mix:
        raise ValueError("mix=0 is a ridge, which has no alpha_max and no default path; give alphas, or mix > 0")
    return solver.alpha_max


def fitter_for(
    X: object,
    y: ArrayLike,
    structure: Structure,
    sample_weight: ArrayLike | None,
    options: Options,
    fits: int = 1,
    offset: ArrayLike | None = None,
    task: str | None = None,
    least_alpha: float = 0.0,
) -> Fitter:
    return Fitter(prepare(Call(X, y, structure, sample_weight, options, offset, task), fits, least_alpha))


def fit_path(fitter: Fitter, alphas: Floats, is_read: bool = False) -> Path:
    """Fits from the largest alpha down, returned in the order given. Warns once of those that did not converge."""
    order = (-alphas).argsort(kind="stable")
    fits = fitter.fits(alphas[order])
    if is_read:
        fitter.readable(fits)
    fitter.warn_of_failure(fits)
    return Path(tuple(map(fits.each.__getitem__, order.argsort().tolist())))
