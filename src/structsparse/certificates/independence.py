"""The rows that certify must be independent: of each other, and for a hold-out of the model, which may know them."""

from collections.abc import Iterator, Sequence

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
from .scorecard import Scorecard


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
        for fingerprint, data in _traces(model, X):
            if fingerprint is not None and (count := fingerprint.recognised(data)):
                raise ValueError(
                    f"method='holdout' needs rows that the model never saw, but at least {count} of the {data.n} rows "
                    "of X are rows that it was fitted on. Certify it on other rows; or, on its training rows, use "
                    "method='auto', or the certificate_ of CertifiedClassifier or CertifiedRegressor"
                )


def _traces(model: object, X: object) -> Iterator[tuple[Fingerprint | None, Data]]:
    """What the model keeps of its training rows, with X in the form that those had."""
    if isinstance(model, Fit):
        yield from _of_fit(model, model.setting.encoded(X))
    elif isinstance(model, Scorecard):
        # A card also takes a table with other columns besides its own, or with fewer.
        table = RawTable(X)
        names = model.feature_names
        if table.names is None:
            yield model._fingerprint, Data.of(X)
        elif names is None or names == table.names:
            yield model._fingerprint, Data(table.block(EVERY, np.arange(table.d))[0])
        elif set(names) <= set(table.names):
            yield model._fingerprint, Data(table.block(EVERY, np.array([table.names.index(name) for name in names]))[0])
    elif (fingerprint := getattr(model, "_raw_fingerprint", None)) is not None:
        table = RawTable(X)
        yield fingerprint, Data(table.block(EVERY, table.some_columns())[0])
    elif hasattr(model, "steps"):
        steps = [step for _, step in model.steps if step is not None and not isinstance(step, str)]
        if _has_traces(steps[-1]):
            for step in steps[:-1]:
                X = step.transform(X) if hasattr(step, "transform") else X  # a sampler acts only in `fit`
            yield from _traces(steps[-1], X)
    elif (inner := _inner(model)) is not None:
        yield from _traces(inner, X)
    elif _has_traces(model):
        yield from _of_fit(model.fits_[0], model._new_rows(X))  # type: ignore[attr-defined]


def _of_fit(fit: Fit, matrix: object) -> Iterator[tuple[Fingerprint | None, Data]]:
    setting = fit.setting
    if not isinstance(fit.structure, Kernels):
        yield None if setting.facts is None else setting.facts.fingerprint, Data.of(matrix, keep_bytes=True)
    elif not isinstance(fit.structure.kernels, str):
        yield Fingerprint.of(Data.of(setting.training_rows)), Data.of(matrix)


def _inner(model: object) -> object:
    """The fitted model inside a search, a frozen estimator or another wrapper that hands X on as it is; or None."""
    if type(model).__name__ == "FrozenEstimator":
        return vars(model)["estimator"]
    if type(model).__name__ in ("FixedThresholdClassifier", "TunedThresholdClassifierCV"):
        return vars(model).get("estimator_")
    return vars(model).get("best_estimator_", vars(model).get("regressor_")) if hasattr(model, "__dict__") else None


def _has_traces(model: object) -> bool:
    """Whether one of this library's models lies at its end, so that transforming X is worth the time."""
    if hasattr(model, "steps"):
        return _has_traces(model.steps[-1][1])
    if (inner := _inner(model)) is not None:
        return _has_traces(inner)
    is_estimator = hasattr(model, "fits_") and hasattr(model, "_new_rows")
    return is_estimator or isinstance(model, Fit | Scorecard) or hasattr(model, "_raw_fingerprint")
