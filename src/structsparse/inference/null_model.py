"""The model of y on the covariates alone. It is fitted once, and every group is tested against it."""

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices, Mask, finite_array, is_sparse, labels, plain_array
from .._base.columns import is_categorical
from .._base.factors import Coding
from .._base.frames import column_names
from .._base.types import MatrixLike
from .._matrix.data import EVERY, Data
from ..fitting.likelihood import FLAT, Likelihood
from ..fitting.prepare import Call
from ..losses import BaseLoss, Cox, Logistic
from ..losses.cox import BoundCox
from ..solvers.options import Options
from ..structures import L1
from .responses import Response, standardized

COLLINEAR = 1e-12  # the singular value, among columns of length 1, below which a direction is rounding
MIN_OBSERVATIONS = 3  # for each coefficient


def _indicators(codes: Indices, what: str) -> Mask:
    most = min(limits.SPECTRUM_SIDE, limits.DENSE_ENTRIES // len(codes))
    limits.require(codes.max() + 1, most, f"the number of {what}")
    return codes[:, None] == np.unique(codes)


def _columns(covariates: MatrixLike, n: int) -> Floats:
    """Dense, with a table's factors as indicators. A vector is one column."""
    table = covariates.to_frame() if hasattr(covariates, "to_frame") else covariates
    try:
        table = coding.matrix(table) if (coding := Coding.of(table)) else table
    except ValueError as error:  # the reader of factors calls every table X
        raise ValueError("covariates" + str(error).removeprefix("X")) from None
    if not is_sparse(table) and column_names(table) is None and (cells := plain_array(table, "covariates")).ndim < 2:
        if cells.dtype.kind == "U" and not is_categorical(table):
            raise ValueError("covariates must hold values, not names: pass X[names], and text as a column of a table")
        table = _indicators(labels(cells, "covariates")[1], "levels") if is_categorical(table) else cells.reshape(-1, 1)
    data = Data.of(table, "covariates")
    if data.n != n:
        raise ValueError(f"covariates must have one row per row of X ({n}), got {data.n}")
    limits.require(data.d, min(limits.SPECTRUM_SIDE, limits.DENSE_ENTRIES // n), "the number of columns in covariates")
    data.require_finite()
    return data.raw(EVERY)


def _basis(covariates: MatrixLike | None, strata: Indices | None, n: int) -> Floats:
    """Orthogonal rows with a mean square of 1, which span a constant, the covariates and the strata's indicators."""
    columns = np.ones((n, 1)) if covariates is None else _columns(covariates, n)
    if strata is not None:
        columns = np.hstack([columns, _indicators(strata, "strata")])
    vectors, sizes, _ = np.linalg.svd(standardized(columns), full_matrices=False)
    return np.vstack([np.ones(n), vectors.T[sizes > COLLINEAR] * np.sqrt(n)])


def _likelihood(y: ArrayLike, loss: str | BaseLoss | None, found: Response) -> tuple[BaseLoss, ArrayLike, int]:
    """The loss, the y that it takes, and how many rows inform it: the events, or those of the rarer class."""
    n, outputs = found.scores.shape
    if outputs > 1:
        raise ValueError("covariates, row_groups and method='signs' take one response or two classes; y has more")
    function = Options(loss or "squared").loss_function
    if found.times is not None:
        return function if loss else Cox(), found.times, int(found.times.event.sum())
    values = labels(y, "y")[1] if found.kind == "classes" else finite_array(y, "y").ravel()
    counts = np.unique(values, return_counts=True)[1]
    if found.kind == "classes" or (loss is None and len(counts) == 2):
        return Logistic(), values, int(counts.min())
    if not function.is_likelihood:
        raise ValueError(f"covariates, row_groups and method='signs' need a likelihood, and {function.name!r} is none")
    return function, values, n


class NullModel:
    """What `EfficientScores` needs of the fit. Its Hessian is Fisher's information."""

    def __init__(
        self, covariates: MatrixLike | None, y: ArrayLike, loss: str | BaseLoss | None, found: Response, units: int
    ) -> None:
        function, y, informative = _likelihood(y, loss, found)
        basis = _basis(covariates, None if found.times else found.strata, len(found.scores))
        count = len(basis)
        if count * MIN_OBSERVATIONS > (observations := min(units, informative)):
            is_matched = found.strata is not None and isinstance(function, Logistic)
            advice = ". For matched sets, pass y=Survival(np.ones(n), is_case)" if is_matched else ""
            raise ValueError(
                f"an intercept, covariates and strata take {count} coefficient(s), too many for {observations} rows, "
                f"row groups, events or rows of the rarer class; the test needs {MIN_OBSERVATIONS} for each{advice}"
            )
        given = f"on {count - 1} column(s) of covariates and strata" if count > 1 else "without covariates"
        self.assumption = f"the {function.name} model {given} is right in its mean"
        model = Likelihood(Call(basis.T, y, L1(), None, Options(function, standardize=True)), np.arange(1, count))
        self.point, _, is_optimal = model.fitted(model.columns, np.zeros(count))
        if not (is_optimal and found.scores.any() and self.point.value > FLAT * model.problem.null.value):
            raise ValueError("y is constant, or covariates and strata determine it, so there is nothing left to test")
        self.basis = model.axes(self.point)[0] @ model.basis
        self.curved = model.loss.hessian_times(self.point, self.basis)
        self.loss, self.baseline = model.loss.compiled, 0.0
        if isinstance(cox := model.loss, BoundCox):  # each event's jump of the baseline absorbs a share of its risk set
            absorbed = cox.event_count - cox.n * self.point.curvature.sum()
            self.loss, self.baseline = cox.likelihood, max(absorbed / cox.stratum_count, 1.0)
