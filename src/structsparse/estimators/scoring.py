"""A scikit-learn scorer on a fold: the metadata that it takes, and test rows that lack a class."""

import copy
from collections.abc import Callable, Mapping
from inspect import Parameter, signature

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.utils import _safe_indexing

from .._base.checks import Indices

Scorer = Callable[..., float]


def _metric(scorer: Scorer) -> Scorer:
    """scikit-learn has no public way to ask a scorer what it wraps."""
    return getattr(scorer, "_score_func", scorer)


def takes_weights(scorer: Scorer) -> bool:
    parameters = signature(_metric(scorer)).parameters
    return "sample_weight" in parameters or any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())


def ranks_classes(scorer: Scorer) -> bool:
    """Whether it is an area under the ROC curve, which only the classes among the rows have."""
    return _metric(scorer) is roc_auc_score


def told_classes(scorer: Scorer, classes: NDArray[np.generic]) -> Scorer:
    """A metric of probabilities or scores would take their columns for the classes that it finds among the rows."""
    if getattr(scorer, "_response_method", "predict") == "predict":
        return scorer
    parameters = signature(_metric(scorer)).parameters
    known = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    unset = {name: value for name, value in known.items() if name in parameters and parameters[name].default is None}
    told = copy.copy(scorer)
    vars(told)["_kwargs"] = unset | vars(scorer)["_kwargs"]
    return told


def on_rows(metadata: Mapping[str, object], n: int, rows: Indices) -> dict[str, object]:
    """Values with an entry per row are cut, and the others passed whole."""
    return {name: _safe_indexing(value, rows) if _per_row(value, n) else value for name, value in metadata.items()}


def _per_row(value: object, n: int) -> bool:
    return len(value) == n if isinstance(value, list | tuple) else getattr(value, "shape", ())[:1] == (n,)
