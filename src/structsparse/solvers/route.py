"""The one place that chooses how a problem is solved."""

from collections.abc import Callable

import numpy as np

from structsparse_ext._solver.loss import CornerLoss

from .. import limits
from .._base.checks import Mask
from ..structures.blocks import blocks_of
from ..structures.linear import LinearFamily
from ..structures.operators import MatrixFamily
from .chunked.design import chunked_problem
from .chunked.method import ChunkedMethod
from .chunked.rows import ChunkedRows
from .chunked.squares import streamed_covariances
from .methods.base import Method
from .methods.blocks import BlockMethod
from .methods.concave import ConcaveMethod
from .methods.gradient import GradientMethod
from .methods.kernel_factors import kernel_method
from .methods.multipliers import Multipliers
from .methods.simplex import SimplexMethod
from .options import TUNING, Options
from .problem import Problem
from .reductions.covariances import Covariances, first_spoilt
from .reductions.lifted import Lifted
from .reductions.orthonormal import Orthonormal
from .reductions.row_products import row_covariances
from .solutions import Solutions
from .solver import Direct, Reduced, Relay, Solver

MAX_LIFTED_ENTRIES = 2**23  # 64 MB; a larger lifted design is left implicit, to proximal gradients

# Covariances are used for at least so many fits, rows per column and entries, and at most so many columns per fit.
MIN_FITS = 10
DEEP = 0.01  # of alpha_max; a single fit at so small an alpha costs as much as a path of MIN_FITS
MIN_ROWS_PER_COLUMN = 2.5
MIN_ENTRIES = 2**15
MAX_COLUMNS_PER_FIT = 20
MIN_STORED_PER_COVARIANCE = 0.2  # in a sparse X
MIN_TOL = 1e-8
GRAM_BYTES = 26  # at once, per covariance
SPARE_BYTES = 60e6  # or as many as X has
UNIT_RANGE = (1e-100, 1e100)
COVARIANCE_BATCH = 10  # alphas; each call on covariances reads X once more, for the dual points
# With more columns than this a path starts on the rows, and looks after every few fits whether covariances would pay.
MAX_COLUMNS_AT_ONCE = 1000
FITS_BETWEEN_LOOKS = 5
# Of an entry of a column in use, in one fit on the rows, counted in the products that covariances are made of. It is
# about 250, but more columns will enter.
ROW_COST = 1000


def method_for(problem: Problem, fits: int = 1) -> Method:
    """The loop that runs on the problem as it stands."""
    design, family, terms = problem.design, problem.family, problem.terms
    if isinstance(problem.loss.compiled, CornerLoss):
        return Multipliers(problem, lambda rounded: method_for(rounded, fits))
    if design is None:
        return kernel_method(problem, fits)
    assert isinstance(family, LinearFamily)
    if terms.prior is not None:
        return SimplexMethod(problem)
    if terms.shape is not None:
        return ConcaveMethod(problem)
    if terms.q == 1 and design.stored is not None and blocks_of(family, design.stds) is not None:
        return BlockMethod(problem)
    return GradientMethod(problem, on_rows)


def on_rows(problem: Problem, fits: int = 1) -> Solver:
    """`fits` is the number of alphas that are expected."""
    design, family, terms = problem.design, problem.family, problem.terms
    if problem.options.standardize == "groups":
        orthonormal = Orthonormal(problem)
        return Reduced(problem, orthonormal, solver_for(orthonormal.problem, fits))
    is_liftable = design is not None and design.stored is not None and terms.q == 1 and not terms.has_ridge
    if is_liftable and isinstance(family, MatrixFamily) and problem.data.n * family.size <= MAX_LIFTED_ENTRIES:
        lifted = Lifted(problem)
        return Reduced(problem, lifted, on_rows(lifted.problem))
    return Direct(method_for(problem, fits))


def suits_covariances(problem: Problem, fits: int) -> bool:
    """Whether they are the faster way to least squares, and stay well inside the range and precision of float64."""
    design, options, data = problem.design, problem.options, problem.data
    if fits < MIN_FITS or design is None or design.stored is None or problem.loss.targets is None:
        return False
    if not TUNING.covariances or problem.family.unpenalized or problem.terms.prior is not None:
        return False
    if options.standardize == "groups" or options.penalty != "lasso" or not options.mix or options.tol < MIN_TOL:
        return False
    side = data.d + problem.loss.outputs
    if data.entries < MIN_ENTRIES or side > min(
        data.n / MIN_ROWS_PER_COLUMN, MAX_COLUMNS_PER_FIT * fits, limits.GRAM_SIDE
    ):
        return False
    if GRAM_BYTES * side**2 > max(SPARE_BYTES, data.entries * data.array.dtype.itemsize):
        return False
    if data.is_sparse and data.entries < MIN_STORED_PER_COVARIANCE * data.d**2:
        return False
    units = np.append(design.scale[design.scale > 0], problem.loss.unit)
    return bool(UNIT_RANGE[0] < units.min() and units.max() < UNIT_RANGE[1])


def on_covariances(covariances: Covariances, rows: Callable[[], Solver], alpha_max: float | None = None) -> Solver:
    """The path goes on with `rows()` from the first fit that needs more precision than the covariances have."""
    reduced = Reduced(covariances.problem, covariances, on_rows(covariances.problem), alpha_max)
    return Relay(reduced, rows, first_spoilt, limits.PATH_LENGTH, COVARIANCE_BATCH)


def solver_for(problem: Problem, fits: int = 1, least_alpha: float = 0.0) -> Solver:
    """On the rows or on their covariances, whichever suits so many fits, down to this alpha if it is known."""
    rows = on_rows(problem, fits)
    if problem.data.entries < MIN_ENTRIES:
        return rows
    if (
        least_alpha
        and fits < MIN_FITS
        and suits_covariances(problem, MIN_FITS)
        and least_alpha <= DEEP * rows.alpha_max
    ):
        fits = MIN_FITS
    if not suits_covariances(problem, fits):
        return rows

    def by_covariances() -> Solver:
        covariances = row_covariances(problem)
        return rows if covariances is None else on_covariances(covariances, lambda: rows, rows.alpha_max)

    def once_they_pay(found: Solutions, tol: float, max_iter: int) -> int | None:
        nonlocal fits
        fits -= len(found)
        return len(found) if ROW_COST * fits * len(found.coefs.row(-1).indices) > problem.data.d**2 else None

    if problem.data.d > MAX_COLUMNS_AT_ONCE and isinstance(rows, Direct) and isinstance(rows.method, BlockMethod):
        return Relay(rows, by_covariances, once_they_pay, FITS_BETWEEN_LOOKS, 1)
    return by_covariances()


def streamed_solver(rows: ChunkedRows, family: LinearFamily, options: Options, positive: Mask | None) -> Solver:
    """On a Dask array, least squares on few columns takes one pass, and everything else a pass for each step."""

    def by_passes() -> Solver:
        return Direct(ChunkedMethod(chunked_problem(rows, family, options, positive), on_rows))

    if options.loss_function.is_least_squares and rows.d <= limits.STREAMED_COLUMNS:
        return on_covariances(streamed_covariances(rows, family, options, positive), by_passes)
    return by_passes()
