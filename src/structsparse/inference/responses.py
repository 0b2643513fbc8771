"""From any kind of y to scores, whose products with the columns measure association.

Reordering y reorders the scores and changes no bit of them, since every sum runs over sorted values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import limits
from .._base.checks import Floats, Indices, finite_array, format_some, labels, plain_array
from .._base.columns import is_categorical
from .._matrix.data import reciprocal_power_of_two
from ..losses import BaseLoss
from ..losses.multinomial import MAX_CLASSES
from ..losses.survival import survival
from ..solvers.options import Options


class Response(NamedTuple):
    kind: str
    scores: Floats  # (n, outputs), centred, with a sum of squares of 1 or 0
    strata: Indices | None = None  # within which the rows are exchangeable


def response(y: ArrayLike, loss: str | BaseLoss | None, n: int) -> Response:
    kind = _evident_kind(y, n) if loss is None else Options(loss).loss_function.kind
    strata = None
    if kind == "classes":
        scores = _class_scores(labels(y, "y", n)[1])
    elif kind == "survival":
        found = survival(y, n)
        scores = _log_rank_scores(found.times, found.events, found.codes)[:, None]
        strata = found.codes if found.codes.any() else None
    else:
        values = finite_array(y, "y")
        if values.ndim not in (1, 2) or len(values) != n or not values.size:
            raise ValueError(f"y must have one entry or row per row of X ({n}), got shape {values.shape}")
        scores = _standardized(values.reshape(n, -1))
    return Response(kind, scores / (np.sqrt(_sums(scores**2).sum()) or 1), strata)


def _evident_kind(y: ArrayLike, n: int) -> str:
    array = plain_array(y, "y")
    if array.ndim == 1 and is_categorical(y):
        return "classes"
    if array.dtype.names:
        return "survival"
    if array.ndim == 2 and array.shape[1] in (2, 3):
        binary = [bool(((column == 0) | (column == 1)).all()) for column in _numeric_columns(array)]
        if any(binary) and not all(binary):
            raise ValueError("y could be times and events, or several responses; pass loss='cox' or loss='squared'")
    is_text = array.dtype.kind in "US" or (array.dtype == object and any(isinstance(v, str) for v in array.flat))
    if array.ndim != 1 or not (is_text or array.dtype == bool):
        return "numbers"
    classes = labels(array, "y", n)[0]
    if len(classes) > max(n / 2, 2):
        raise ValueError(
            f"y is text, and most of its values differ ({format_some(classes.tolist(), 3)}); "
            "convert it to numbers, or pass loss='multinomial' if they are classes"
        )
    return "classes"


def _numeric_columns(array: NDArray[np.generic]) -> list[Floats]:
    columns = []
    for column in array.T:
        try:
            columns.append(column.astype(np.float64))
        except (TypeError, ValueError):  # such as the names of strata
            continue
    return columns


def _sums(values: Floats) -> Floats:
    return np.sort(values, axis=0).sum(0)


def _standardized(values: Floats) -> Floats:
    """Each column with a sum of squares of 1, or 0 if it is constant."""
    values = values * reciprocal_power_of_two(np.abs(values).max(0))
    values -= values.min(0)
    values -= _sums(values) / len(values)
    norms = np.sqrt(_sums(values**2))
    return values / np.where(norms > 0, norms, 1)


def _class_scores(codes: Indices) -> Floats:
    """Their squared products with a column add up to its sum of squares between the classes."""
    counts = np.bincount(codes)
    if len(counts) <= 2:
        return _standardized(codes[:, None].astype(np.float64))
    limits.require(len(counts), MAX_CLASSES, "the number of classes in y")
    limits.require(len(counts) * len(codes), limits.DENSE_ENTRIES, "the number of rows times the number of classes")
    return ((codes[:, None] == np.arange(len(counts))) - counts / len(codes)) / np.sqrt(counts)


def _log_rank_scores(times: Floats, events: Floats, strata: Indices) -> Floats:
    """Each row's event, less the Nelson-Aalen hazard of its stratum up to its time."""
    scores = np.empty(len(times))
    for rows in np.split(np.argsort(strata), np.cumsum(np.bincount(strata))[:-1]):
        places = np.unique(times[rows], return_inverse=True)[1]
        at_risk = np.cumsum(np.bincount(places)[::-1])[::-1]
        scores[rows] = events[rows] - np.cumsum(np.bincount(places, events[rows]) / at_risk)[places]
    return scores
