"""Tables are read as the functions read them. scikit-learn checks the arrays, and words the errors about names."""

import sys
from collections.abc import Mapping, Sized
from traceback import walk_stack
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, validate_data

from structsparse_ext._matrix import peak

from .._base.alignment import is_shuffled, require_columns
from .._base.checks import Floats, Indices, labels, plain_array, refuse_records, require_unmasked
from .._base.frames import Names, column_names, is_tabular, row_labels
from .._base.lazy import in_memory, require_fixed_order, rows_in_memory
from .._matrix.data import Data
from .._matrix.inputs import BYTE_TYPES, checked_matrix
from .._matrix.linear_operators import is_linear_operator

Input = TypeVar("Input")
ARRAYS = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32, *BYTE_TYPES)}


def gathered(value: Input, name: str) -> Input:
    """scikit-learn would gather a Dask collection of any size, and would drop a mask."""
    if is_linear_operator(value):
        raise TypeError(f"{name} is a LinearOperator, which the estimators cannot take; use solve or path")
    require_fixed_order(value)
    value = in_memory(value, name)
    require_unmasked(value, name)
    return value


def aligned(**per_row: object) -> list[Any]:
    """X and the arguments that have an entry for each of its rows, in memory and in the order given."""
    values = zip(per_row, rows_in_memory(**per_row), strict=True)
    return [None if value is None else gathered(value, name) for name, value in values]


def refuse_unrouted_offset() -> None:
    """Without metadata routing, scikit-learn's searches give an offset to `fit` and never to `score`.

    They turn an error in `score` into NaN and pick the first candidate, but stop if every `fit` fails. Nothing
    tells an estimator that it is in a search, so the callers are read. Any other code among them may pass the offset
    to `score` by itself.
    """
    if get_config()["enable_metadata_routing"]:
        return
    for frame, _ in walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("sklearn.model_selection"):
            raise ValueError(
                "scikit-learn passed offset to fit, but will not pass it to score or predict; "
                "call sklearn.set_config(enable_metadata_routing=True) first, and leave scoring=None"
            )
        if not module.startswith(("sklearn.", "structsparse.")):
            return


def take(X: object, rows: Indices) -> object:
    if not is_tabular(X) or row_labels(X) is not None:
        return _safe_indexing(X, rows)
    import narwhals.stable.v2 as nw

    return nw.from_native(X, allow_series=True)[rows].to_native()  # type: ignore[call-overload]


def _is_finite(array: object, ndim: int) -> TypeGuard[Floats]:
    """Whether it is a plain, contiguous array of finite float64 numbers."""
    if type(array) is not np.ndarray or array.ndim != ndim or array.dtype != np.float64:
        return False
    return array.flags.aligned and array.flags.forc and array.size > 0 and peak(array) < np.inf


def as_matrix(X: ArrayLike, names: Names | None) -> ArrayLike:
    """`names` are those of a table's columns."""
    if names is None:
        return X
    if not _is_finite(matrix := checked_matrix(X, "X"), 2):
        Data(matrix, "X", names).require_finite()  # while the columns have their names
    return matrix


def validated_sample(model: BaseEstimator, X: ArrayLike, target: Mapping[str, object]) -> object:
    """`validate_data`, which takes as long as a small fit. Arrays that it would only hand back are spared it."""
    y = target.get("y")
    is_whole = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biu" and y.flags.c_contiguous
    if (is_whole or _is_finite(y, 1)) and _is_finite(X, 2) and len(cast(Sized, y)) == len(X):
        vars(model).pop("feature_names_in_", None)
        model.n_features_in_ = X.shape[1]
        return X, y
    return validate_data(model, X, **target, **ARRAYS)


def as_targets(y: ArrayLike) -> ArrayLike:
    if not (is_tabular(y) or len(getattr(y, "shape", ())) == 1):
        return y
    values = plain_array(y, "y")
    refuse_records(values, "y")
    if is_tabular(y) and values.dtype == object:
        labels(values.ravel(), "y")  # locates a missing one
    return values


def are_text(names: Names | None) -> bool:
    """Only such names are scikit-learn's `feature_names_in_`."""
    return names is not None and all(issubclass(kind, str) for kind in set(map(type, names)))


def new_matrix(model: BaseEstimator, X: ArrayLike, fitted: Names | None) -> ArrayLike:
    """Rows to predict on, for a model that was fitted on columns with these labels."""
    X = gathered(X, "X")
    names = column_names(X)
    if names is None:
        return validate_data(model, X, reset=False, **ARRAYS)
    if names != fitted:
        # scikit-learn passes over labels that are not text, and its older versions see only those of pandas.
        if are_text(names) != are_text(fitted) or (are_text(names) and row_labels(X) is not None):
            validate_data(model, X, reset=False, skip_check_array=True)
        if is_shuffled(names, fitted) or (are_text(names) and are_text(fitted)):
            require_columns(names, fitted)
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"X has {len(names)} features, but {type(model).__name__} is expecting {model.n_features_in_} as input"
        )
    return check_array(as_matrix(X, names), estimator=model, input_name="X", **ARRAYS)
