"""From any kind of y to scores, whose products with the columns measure association.

Reordering y reorders the scores and changes no bit of them, since every sum runs over sorted values.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import limits
from .._base.checks import Floats, Indices, finite_array, format_some, labels, plain_array
from .._base.columns import is_categorical
from .._matrix.data import reciprocal_power_of_two
from .._matrix.repeats import group_means
from ..losses import BaseLoss, Cox
from ..losses.base import Rows
from ..losses.multinomial import MAX_CLASSES
from ..losses.survival import Survival, survival
from ..solvers.options import Options


class Response(NamedTuple):
    kind: str
    scores: Floats  # (n, outputs), centred, with a sum of squares of 1 or 0
    strata: Indices | None = None  # within which the rows are exchangeable
    variances: Floats = np.empty(0)  # of log-rank scores
    times: Survival | None = None  # with all the strata


def response(y: ArrayLike, loss: str | BaseLoss | None, n: int, strata: Indices | None = None) -> Response:
    kind = _evident_kind(y, n) if loss is None else Options(loss).loss_function.kind
    if kind == "survival":
        found = survival(y, n)
        codes = found.codes if strata is None else found.codes * n + strata
        return _log_rank(Survival(found.times, found.events, start=found.starts, strata=codes))
    if kind == "classes":
        scores = _class_scores(labels(y, "y", n)[1])
    else:
        values = finite_array(y, "y")
        if values.ndim not in (1, 2) or len(values) != n or not values.size:
            raise ValueError(f"y must have one entry or row per row of X ({n}), got shape {values.shape}")
        scores = standardized(values.reshape(n, -1))
    if strata is not None:
        for column, order in zip(scores.T, np.argsort(scores.T), strict=True):
            column -= group_means(column[order], strata[order])[strata]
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
        with suppress(TypeError, ValueError):  # such as the names of strata
            columns.append(column.astype(np.float64))
    return columns


def _sums(values: Floats) -> Floats:
    return np.sort(values, axis=0).sum(0)


def standardized(values: Floats) -> Floats:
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
        return standardized(codes[:, None].astype(np.float64))
    limits.require(len(counts), MAX_CLASSES, "the number of classes in y")
    limits.require(len(counts) * len(codes), limits.DENSE_ENTRIES, "the number of rows times the number of classes")
    return ((codes[:, None] == np.arange(len(counts))) - counts / len(codes)) / np.sqrt(counts)


def _log_rank(y: Survival) -> Response:
    """Each row's event, less the Nelson-Aalen hazard that it has met in its stratum."""
    n, codes = len(y), survival(y).codes
    scores = np.zeros(n)
    if y.event.any() and codes.max() < n - 1:
        scores = n * Cox("breslow").bind(y, Rows(n, None, False)).at(scores).residual
    # The event and the hazard both estimate a score's variance. This mixture of them cancels the ratio's skew.
    variances = y.event - 2 / 3 * scores
    total = _sums(scores**2) or 1
    return Response("survival", scores[:, None] / np.sqrt(total), codes if codes.any() else None, variances / total, y)
