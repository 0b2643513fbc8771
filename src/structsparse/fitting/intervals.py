"""Which fits have limits, and on which rows. `wald` computes them."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, flag, format_some, probability, warn
from .._base.lazy import rows_in_memory
from .._base.types import MatrixLike
from .._matrix.data import Data
from .._matrix.linear_operators import is_linear_operator
from .._matrix.repeats import checked_row_groups
from ..solvers.options import Options
from ..structures import L1
from .prepare import Call
from .record import Record
from .refit import matrix_for, selectable

OTHER_SAMPLE = 1e-5  # of the loss without features; more than float32 data can explain
ADVICE = "use split_inference, or select on some rows and call refit and intervals on the others"


class RowOptions(TypedDict, total=False):
    sample_weight: ArrayLike | None
    offset: ArrayLike | None
    row_groups: ArrayLike | None
    robust: bool | None


def intervals_of(
    fit: Record,
    X: MatrixLike,
    y: ArrayLike,
    level: float,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    row_groups: ArrayLike | None = None,
    robust: bool | None = None,
) -> Floats:
    setting, facts = fit.setting, fit._facts("intervals")
    level = probability(level, "level")
    selectable(fit, "intervals")
    if not setting.loss_function.is_likelihood:
        raise ValueError(f"intervals needs a likelihood, and the {fit.loss} loss is none")
    if fit.alpha or setting.ridge or fit.max_groups is not None or facts.positive is not None:
        raise ValueError(f"intervals needs a fit without a penalty, a ridge, max_groups or positive; {ADVICE}")
    if is_linear_operator(X):
        raise TypeError("intervals needs X in memory, and cannot take a LinearOperator")
    X, y, sample_weight, offset, row_groups = rows_in_memory(
        X=X, y=y, sample_weight=sample_weight, offset=offset, row_groups=row_groups
    )
    data = Data.of(matrix := matrix_for(fit, X, sample_weight, offset, "intervals"), keep_bytes=True)
    if fit._rank is not None or setting.selector is not None:
        _require_unseen(fit, data)
    units = checked_row_groups(row_groups, X, data.n, y)
    call = Call(matrix, y, L1(), sample_weight, Options(setting.loss_function, setting.fit_intercept, True), offset)
    return limits_of(fit, call, units, None if robust is None else flag(robust, "robust"), level)


def _require_unseen(fit: Record, data: Data) -> None:
    own, selector = fit._facts("intervals"), fit.setting.selector
    if selector is None or selector.fingerprint is None:
        cause = "after a selection on a Dask array, a LinearOperator or rows of weight 0, or by an earlier version"
        raise ValueError(f"intervals cannot tell which rows selected the groups {cause}; {ADVICE}")
    # Rows of a few coarse columns have no telling hashes, but the whole sample still has its moments.
    ours, theirs = (np.r_[each.rows, each.null_loss, each.stds] for each in (own, selector))
    if selector.fingerprint.recognised(data) or np.allclose(ours, theirs, 1e-9, 0):
        raise ValueError(f"some or all of these rows selected the groups, so limits on them would be false; {ADVICE}")


def limits_of(fit: Record, call: Call, units: Indices | None, robust: bool | None, level: float) -> Floats:
    """Of the coefficients that a summary shows: a level's against its reference, and a class's against the first."""
    from .wald import Wald  # it loads SciPy, which importing the package must not

    setting = fit.setting
    columns = selectable(fit, "intervals").reachable if setting.refitted is None else setting.refitted
    wald = Wald(fit, call, columns, units, robust)
    if not abs(wald.first_loss - (fit._mean_loss or 0)) <= OTHER_SAMPLE * fit._facts("intervals").null_loss:
        raise ValueError("intervals needs the X, y, sample_weight and offset that the model was fitted on")
    width = fit.coef.shape[-1]
    by_column, by_output = np.eye(len(columns)), np.eye(setting.outputs or 1)
    if setting.coding is not None:
        by_column -= setting.coding.references[columns, None] == columns
        by_column = by_column @ setting.coding.averaged(1.0 * (columns[:, None] == np.arange(width)))[:, columns].T
    by_output[:, 0] -= setting.loss_function.has_relative_scores
    found = np.full((len(by_output), width, 2), np.nan)
    found[:, columns] = wald.limits(by_output, by_column, level)
    if wald.is_overdispersed and robust is None and units is None:
        warn(f"y varies more than the {fit.loss} loss allows, so the limits are those of robust=True")
    if len(unknown := np.flatnonzero(np.isinf(found).any((0, 2))).tolist()):
        names = [setting.column_names[j] for j in unknown] if setting.column_names else unknown
        causes = "they are constant or collinear, separate y, or rest on a single unit"
        warn(f"the rows do not determine the columns {format_some(names)}, whose limits are infinite: {causes}")
    return found.reshape(*fit.coef.shape, 2)
