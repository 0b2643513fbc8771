"""A Pipeline is certified as its last step, if the steps before it are a fixed function of each row."""

from collections.abc import Callable
from copy import deepcopy
from inspect import getattr_static
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.checks import is_sparse, plain_array
from .agreement import ROOM

TRIED_ROWS = 8


def without_pipeline(model: Any, X: object) -> tuple[object, object]:
    """The last step of a Pipeline whose other steps learned nothing from these rows, and its input."""
    while hasattr(model, "steps"):
        from sklearn.frozen import FrozenEstimator
        from sklearn.pipeline import Pipeline
        from sklearn.utils import get_tags

        if type(model) is FrozenEstimator:
            model = model.estimator
            continue
        if getattr_static(model, "predict", None) is not getattr_static(Pipeline, "predict"):
            raise ValueError(
                "the Pipeline has a predict of its own, which the bound does not cover; use method='holdout'"
            )
        for name, step in model.steps[:-1]:
            if step is None or isinstance(step, str):
                continue
            frozen = isinstance(step, FrozenEstimator)
            if not frozen and (hasattr(step, "transformers") or hasattr(step, "steps") or get_tags(step).requires_fit):
                raise ValueError(
                    f"the Pipeline's step {name!r} is preprocessing fitted on data, which the bound does not cover. "
                    "Fit it on separate rows and wrap it in FrozenEstimator, use standardize=True in place of a "
                    "scaler, or use method='holdout'"
                )
            first = None if frozen else deepcopy(_first_rows(X))  # a step may work in place
            X = step.transform(X)
            if first is not None and not _takes_rows_alone(step.transform, first, X):
                raise ValueError(
                    f"what the Pipeline's step {name!r} makes of a row depends on the other rows, which the bound "
                    "does not cover. Fit a transformer on separate rows and wrap it in FrozenEstimator"
                )
        model = model.steps[-1][1]
    return model, X


def _takes_rows_alone(transform: Callable[[object], object], first: object, after: object) -> bool:
    """Whether the first rows come out the same without the rest, as they do not from `scale`, which has no fit."""
    if (rows := _first_rows(after)) is None:
        return True
    alone, together = _dense(transform(first)), _dense(rows)
    if alone.shape != together.shape:
        return False
    if together.dtype.kind != "f":
        return together.dtype == object or np.array_equal(alone, together)  # objects may be NaN, which equals nothing
    room = ROOM * np.abs(together).max(axis=0)
    return not (np.abs(alone - together) > room).any()


def _first_rows(X: Any) -> object:
    """None where the first axis need not be the rows, as in a stack of kernels or a dict of columns."""
    entry = X[0] if isinstance(X, list | tuple) and X else None
    if not (len(getattr(X, "shape", ())) in (1, 2) or (entry is not None and np.ndim(entry) < 2)):
        return None
    return (X.tocsr() if is_sparse(X) else getattr(X, "iloc", X))[:TRIED_ROWS]


def _dense(X: Any) -> NDArray[Any]:
    return X.toarray() if is_sparse(X) else plain_array(X, "X")
