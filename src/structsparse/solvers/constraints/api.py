"""`solve` with a radius or a number of groups: what each accepts, and where it goes."""

from numpy.typing import ArrayLike

from ..._base.checks import finite_array, integer, is_dask, nonnegative
from ..._base.types import Integer
from ...structures import L1, Entropy, Groups, Structure
from ...structures.base import checked
from ..combinations import refuse, refuse_options
from ..fitter import Fitter
from ..options import Options
from ..results import Fit
from .radius import fit_in_ball
from .subsets import fit_on_groups


def require_one(**amounts: object) -> None:
    given = [name for name, amount in amounts.items() if amount is not None]
    if len(given) != 1:
        error = ValueError if given else TypeError
        raise error(f"solve needs exactly one of alpha, radius and max_groups, got {' and '.join(given) or 'none'}")


def require_supported(X: object, structure: Structure, options: Options, counts_groups: bool) -> None:
    problem = "max_groups" if counts_groups else "radius"
    refuse(problem, {"a Dask array": is_dask(X), "Entropy": isinstance(checked(structure), Entropy)})
    refuse_options(problem, options, standardize=True, q=1 if counts_groups else options.q)
    if counts_groups:
        refuse(problem, {f"{type(structure).__name__}: it needs L1 or Groups": not isinstance(structure, L1 | Groups)})


def fit_constrained(
    fitter: Fitter, radius: float | None, max_groups: Integer | None, start: Fit | ArrayLike | None
) -> Fit:
    """The fitter has checked `start`, and begins from it."""
    if max_groups is None:
        return fit_in_ball(fitter, nonnegative(radius, "radius"), start.alpha if isinstance(start, Fit) else None)
    coef = None if start is None else finite_array(start.coef if isinstance(start, Fit) else start, "warm_start")
    return fit_on_groups(fitter, integer(max_groups, "max_groups", 0), None if coef is None else coef.ravel())
