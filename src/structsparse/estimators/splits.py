"""The folds' rows, drawn once, so that a longer grid is scored on the same ones."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.checks import Indices

DEFAULT_FOLDS = 5


class Split(NamedTuple):
    """`listed` is None if all other rows train, since leave-one-out would otherwise hold n * n indices."""

    n: int
    test: Indices
    listed: Indices | None

    @classmethod
    def of(cls, n: int, train: ArrayLike, test: ArrayLike) -> "Split":
        every = np.arange(n)
        try:
            listed, tested = (every[np.asarray(rows)] if np.size(rows) else every[:0] for rows in (train, test))
        except IndexError as error:
            raise ValueError(f"cv gave a split that does not index the {n} rows of X: {error}") from None
        if not len(listed):
            raise ValueError("cv gave a split without training rows")
        split = cls(n, tested, None)
        return split if np.array_equal(split.train, listed) else cls(n, tested, listed)

    @property
    def size(self) -> int:
        return self.n - len(self.test) if self.listed is None else len(self.listed)

    @property
    def train(self) -> Indices:
        return np.delete(np.arange(self.n), self.test) if self.listed is None else self.listed


def draw_splits(
    cv: object, X: object, y: NDArray[np.generic], classifies: bool, metadata: Mapping[str, object]
) -> list[Split]:
    if cv is None and classifies:
        counts = np.unique(y, return_counts=True)[1]
        cv = int(counts[counts > 1].min(initial=DEFAULT_FOLDS))  # no number of folds suits a class of one row
    splitter = check_cv(cv, y, classifier=classifies)
    others = dict(metadata)
    groups = others.pop("groups", None)
    try:
        with warnings.catch_warnings():
            # It names no label. A class that a fold lacks is reported by name, where that matters.
            warnings.filterwarnings("ignore", "The least populated class")
            splits = [Split.of(len(y), *rows) for rows in splitter.split(X, y, groups, **others)]
    except ValueError as error:
        if groups is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
            hint = "needs fit(X, y, row_groups=...); the estimator's groups= is for the columns"
            raise ValueError(f"{type(splitter).__name__} {hint} ({error})") from error
        raise
    if not splits:
        raise ValueError("cv gave no splits")
    return splits
