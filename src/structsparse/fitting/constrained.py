"""`solve` with a radius or a number of groups in the place of alpha."""

from dataclasses import replace

from numpy.typing import ArrayLike

from .._base.checks import ConvergenceWarning, finite_array, warn
from ..solvers.searches.radius import RadiusSearch
from ..solvers.searches.subsets import best_subset
from ..solvers.solver import Direct
from .fit import Fit
from .fitter import Fitter


def fit_in_ball(fitter: Fitter, radius: float, start: Fit | ArrayLike | None) -> Fit:
    """An earlier fit's alpha is a guess at the multiplier."""
    search = RadiusSearch(fitter.solver, radius, fitter.options.tol, fitter.options.max_iter)
    alpha, found = search.run(start.alpha if isinstance(start, Fit) else None)
    fit = fitter.fit_of(alpha, found)
    fitter.warn_of_failure([fit])
    return replace(fit, radius=radius)


def fit_on_groups(fitter: Fitter, count: int, start: Fit | ArrayLike | None) -> Fit:
    assert isinstance(fitter.solver, Direct)
    coef = (
        None if start is None else finite_array(start.coef if isinstance(start, Fit) else start, "warm_start").ravel()
    )
    found, is_complete = best_subset(fitter.solver, count, coef, fitter.options.max_iter)
    fit = fitter.fit_of(0.0, found)
    if found.diagnoses[0].diverging:
        cause = fitter.separable(found.diagnoses[0])
        warn(f"{cause}, so those have no finite best coefficients; the gap holds; use ridge > 0", ConvergenceWarning)
    elif is_complete and not fit.converged:
        warn(f"the fits on some supports did not converge, which leaves a gap of {fit.gap:.3g}", ConvergenceWarning)
    return replace(fit, max_groups=count, search="exact" if is_complete else "swaps")
