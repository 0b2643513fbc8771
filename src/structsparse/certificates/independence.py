"""The rows that certify must be independent: of each other, and for a hold-out of the model, which may know them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Indices
from .._matrix.data import EVERY, Data
from .._matrix.fingerprint import MAX_ROWS, Fingerprint, scattered_rows
from .._matrix.linear_operators import is_linear_operator
from .._matrix.raw import RawTable
from .._matrix.repeats import checked_row_groups
from ..fitting import Fit
from ..structures import Kernels
from .models import own_fit
from .scorecard import Scorecard

Trace = tuple[Fingerprint | None, Data]
# Of the wrappers that hand X on as it is, those that are no searches.
WRAPPED_AS = {
    "FrozenEstimator": "estimator",
    "FixedThresholdClassifier": "estimator_",
    "TunedThresholdClassifierCV": "estimator_",
}


def raw_fingerprint(X: object, rows: Indices) -> Fingerprint | None:
    """Of some rows of a table that may hold text and gaps; None if X has no columns to read."""
    table = RawTable(X)
    if not table.d:
        return None
    return Fingerprint.of(Data(table.block(rows[scattered_rows(len(rows), MAX_ROWS)], table.some_columns())[0]))


def require_single_rows(row_groups: ArrayLike | None, X: object, n: int, y: object = None) -> None:
    """For the bounds on training rows, which count every row as a draw of its own."""
    if checked_row_groups(row_groups, X, n, y) is not None:
        raise ValueError(
            "row_groups puts several rows in one group, but a bound on the training rows needs independent rows. "
            "Keep one row of each group; or give row_groups to CertifiedClassifier or CertifiedRegressor, "
            "or to certify(method='holdout') on groups that the model never saw"
        )


def require_unseen(models: Sequence[object], X: object) -> None:
    if is_linear_operator(X):
        return
    # The fits of one call share their setting, and so their rows.
    for model in {id(getattr(model, "setting", model)): model for model in models}.values():
        fingerprint, data = _trace(model, X) or (None, None)
        if fingerprint and data and (count := fingerprint.recognised(data)):
            raise ValueError(
                f"method='holdout' needs rows that the model never saw, but at least {count} of the {data.n} rows "
                "of X are rows that it was fitted on. Certify it on other rows; or, on its training rows, use "
                "method='auto', or the certificate_ of CertifiedClassifier or CertifiedRegressor"
            )


def _trace(model: object, X: object) -> Trace | None:
    """What the model keeps of its training rows, with X in the form that those had."""
    model, transforms = _unwrapped(model)
    fit = own_fit(model) if isinstance(model, Fit) or hasattr(model, "_new_rows") else None
    of_raw_rows = getattr(model, "_raw_fingerprint", None)
    if not (fit or of_raw_rows or isinstance(model, Scorecard)):
        return None
    for transform in transforms:
        X = transform(X)
    if isinstance(model, Scorecard):
        return _of_scorecard(model, X)
    if fit:
        return _of_fit(fit, getattr(model, "_new_rows", fit.setting.encoded)(X))
    table = RawTable(X)
    return of_raw_rows, Data(table.block(EVERY, table.some_columns())[0])


def _of_scorecard(card: Scorecard, X: object) -> Trace | None:
    """A card also takes a table with other columns besides its own, or with fewer."""
    table, names = RawTable(X), card.feature_names
    if table.names is None:
        return card._fingerprint, Data.of(X)
    if names is None or names == table.names:
        return card._fingerprint, Data(table.block(EVERY, np.arange(table.d))[0])
    if set(names) <= set(table.names):
        return card._fingerprint, Data(table.block(EVERY, np.array([table.names.index(name) for name in names]))[0])
    return None


def _of_fit(fit: Fit, matrix: object) -> Trace | None:
    setting = fit.setting
    if not isinstance(fit.structure, Kernels):
        return None if setting.facts is None else setting.facts.fingerprint, Data.of(matrix, keep_bytes=True)
    if isinstance(fit.structure.kernels, str):
        return None
    return Fingerprint.of(Data.of(setting.training_rows)), Data.of(matrix)


def _unwrapped(model: object) -> tuple[object, list[Callable[[object], object]]]:
    """The fitted model at the end of any pipelines, searches and other wrappers, and what those do to X."""
    if hasattr(model, "steps"):
        *before, last = (step for _, step in model.steps if step is not None and not isinstance(step, str))
        model, later = _unwrapped(last)
        # A sampler has no transform, since it acts only in `fit`.
        return model, [step.transform for step in before if hasattr(step, "transform")] + later
    held = getattr(model, "__dict__", {})
    inner = held.get(WRAPPED_AS.get(type(model).__name__, "best_estimator_"), held.get("regressor_"))
    return (model, []) if inner is None else _unwrapped(inner)
