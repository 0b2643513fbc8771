"""The one place that chooses how a problem is solved, and the one driver of paths."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import ConvergenceWarning, Floats, is_dask, warn
from .._base.progress import progress_bar
from .._base.tables import rows_in_memory
from .._matrix.linear_operators import is_linear_operator
from ..losses import Cox, Squared
from ..structures import Kernels, Structure
from ..structures.linear import LinearFamily
from ..structures.multiple_kernels import KernelFamily
from ..structures.operators import MatrixFamily
from .base import Solver
from .chunked.problem import ChunkedProblem
from .chunked.rows import ChunkedRows
from .chunked.solver import ChunkedFitter, ChunkedSolver
from .fitter import Fitter
from .gram.dask import dask_source
from .gram.deferred import DeferredFitter
from .gram.products import CrossProducts
from .gram.root import GramFitter, Source, root_problem
from .gram.rows import rows_source
from .matrix_free.problem import OperatorProblem, matrix_or_operator
from .methods.blocks import BlockSolver
from .methods.gradient import GradientSolver
from .methods.kernel_factors import kernel_solver
from .methods.lifted import LiftedSolver
from .options import TUNING, Options
from .penalties.concave import ConcaveFitter
from .penalties.orthonormal import OrthonormalFitter
from .problem import Problem
from .results import Fit, Path

if TYPE_CHECKING:
    from dask.array import Array

LIFTED_ENTRIES = 2**23  # 64 MB; a larger lifted design is left implicit, to the proximal solver

# Covariances are used for at least so many fits, rows per column and entries, and at most so many columns per fit.
LEAST_FITS = 10
LEAST_ROWS_PER_COLUMN = 2.5
LEAST_ENTRIES = 2**15
MOST_COLUMNS_PER_FIT = 20
LEAST_STORED_PER_COVARIANCE = 0.2  # in a sparse X
MOST_COLUMNS_AT_ONCE = 1000  # with more, a path starts on the rows
LEAST_TOL = 1e-8
GRAM_BYTES = 26  # at once, per covariance
SPARE_BYTES = 60e6  # or as many as X has
UNIT_RANGE = (1e-100, 1e100)


def solver_for(problem: Problem) -> Solver:
    family, design = problem.family, problem.design
    if design is None:
        return kernel_solver(cast(KernelFamily, family), problem.loss, problem.null, problem.terms)
    assert isinstance(family, LinearFamily)
    terms = problem.terms.scaled(design.unit)
    parts = problem.loss, problem.null, terms
    if terms.q == 1 and design.stored is not None:
        if family.block_form is not None:
            return BlockSolver(design, family, *parts)
        if isinstance(family, MatrixFamily) and design.n * family.size <= LIFTED_ENTRIES and not terms.has_ridge:
            return LiftedSolver(design, family, *parts)
    return GradientSolver(design, family, *parts, solver_for)


def suits_covariances(problem: Problem, fits: int) -> bool:
    """Whether they are the faster way to least squares, and stay well inside the range and precision of float64."""
    design = problem.design
    if design is None or not TUNING.covariances or problem.family.unpenalized:
        return False
    if problem.loss.targets is None:
        return False
    if problem.options.standardize == "groups" or problem.options.penalty != "lasso" or not problem.options.mix:
        return False
    data = design.data
    if fits < LEAST_FITS or problem.options.tol < LEAST_TOL or data.entries < LEAST_ENTRIES:
        return False
    side = data.d + problem.loss.outputs
    if side > min(data.n / LEAST_ROWS_PER_COLUMN, MOST_COLUMNS_PER_FIT * fits, limits.GRAM_SIDE):
        return False
    if GRAM_BYTES * side**2 > max(SPARE_BYTES, data.entries * data.array.dtype.itemsize):
        return False
    if data.is_sparse and data.entries < LEAST_STORED_PER_COVARIANCE * data.d**2:
        return False
    units = np.append(design.scale[design.scale > 0], problem.loss.unit)
    return bool(UNIT_RANGE[0] < units.min() and units.max() < UNIT_RANGE[1])


def on_rows(problem: Problem, fits: int = 1) -> Fitter:
    if problem.options.standardize == "groups":
        return OrthonormalFitter(problem, lambda inner: on_either(inner, fits))
    if problem.options.penalty != "lasso":
        return ConcaveFitter(problem)
    return Fitter(problem, solver_for(problem))


def on_covariances(sums: CrossProducts, source: Source, rows: Callable[[], Fitter]) -> Fitter:
    """`sums` is used up. The fits that need more than its precision go to `rows()`."""
    problem, rounding = root_problem(sums, source)
    return GramFitter(problem, solver_for(problem), sums.means, rounding, source, rows)


def on_chunks(
    X: "Array",
    y: ArrayLike,
    structure: Structure,
    sample_weight: ArrayLike | None,
    options: Options,
    offset: ArrayLike | None,
) -> Fitter:
    """Least squares on few columns takes one pass, and everything else a pass for each step."""
    loss = options.loss_function
    refusals = {
        'standardize="groups"': options.standardize == "groups",
        f"penalty={options.penalty!r}": options.penalty != "lasso",
        "Kernels": isinstance(structure, Kernels),
        "loss='cox', which is not a sum over rows,": isinstance(loss, Cox),
    }
    for option, is_given in refusals.items():
        if is_given:
            raise ValueError(f"{option} needs X in memory, and cannot take a Dask array")
    rows = ChunkedRows(X, y, sample_weight, offset, loss)

    def by_passes() -> Fitter:
        problem = ChunkedProblem(rows, structure, options)
        problem.read()
        return ChunkedFitter(problem, ChunkedSolver(problem, solver_for))

    if isinstance(loss, Squared) and rows.d <= limits.STREAMED_COLUMNS:
        return on_covariances(*dask_source(rows, structure, options), by_passes)
    return by_passes()


def fitter_for(
    X: object,
    y: ArrayLike,
    structure: Structure,
    sample_weight: ArrayLike | None,
    options: Options,
    fits: int = 1,
    offset: ArrayLike | None = None,
) -> Fitter:
    """Checks the problem, and sets it up for so many fits."""
    if is_dask(X):
        return on_chunks(cast("Array", X), y, structure, sample_weight, options, offset)
    X, y, sample_weight, offset = rows_in_memory(X=X, y=y, sample_weight=sample_weight, offset=offset)
    if is_linear_operator(X):
        X = matrix_or_operator(X, structure, options)
    problem = (OperatorProblem if is_linear_operator(X) else Problem)(X, y, structure, sample_weight, options, offset)
    if options.duals:
        what = "the number of entries in the dual points"
        limits.require(fits * problem.loss.size, max(limits.DENSE_ENTRIES, problem.loss.size), what, "use duals=False")
    return on_either(problem, fits)


def on_either(problem: Problem, fits: int) -> Fitter:
    """On the rows or on their covariances, whichever suits so many fits."""
    rows = on_rows(problem, fits)
    if not suits_covariances(problem, fits):
        return rows

    def covariances() -> Fitter:
        source = rows_source(problem, rows.alpha_max)
        return rows if source is None else on_covariances(*source, lambda: rows)

    wait = problem.data.d > MOST_COLUMNS_AT_ONCE and isinstance(rows.solver, BlockSolver)
    return DeferredFitter(rows, covariances, fits) if wait else covariances()


def fit_path(fitter: Fitter, alphas: Floats, warning: type[Warning] = ConvergenceWarning) -> Path:
    """Fits from the largest alpha down, returned in the order given. Warns once of those that did not converge."""
    order = np.argsort(-alphas, kind="stable")
    fits = _with_progress(fitter, alphas[order]) if fitter.options.progress else fitter.fits(alphas[order])
    if message := fitter.failure(fits):
        warn(message, warning)
    return Path(tuple(fits[place] for place in np.argsort(order).tolist()))


def _with_progress(fitter: Fitter, alphas: Floats) -> list[Fit]:
    fits: list[Fit] = []
    # Each call on covariances reads X once more, for the dual points.
    step = max(len(alphas) // (10 if isinstance(fitter, GramFitter) else 200), 1)
    if isinstance(fitter, ChunkedFitter):  # its alphas share passes only within a call
        step = max(len(alphas) // 10, 10)
    with progress_bar("path", len(alphas), "fit") as advance:
        for first in range(0, len(alphas), step):
            fits += fitter.fits(alphas[first : first + step])
            advance(len(fits) - first)
    return fits
