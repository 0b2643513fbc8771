"""The folds' rows, drawn once, so that a longer grid is scored on the same ones."""

import warnings
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.checks import Indices, integer, labels
from .._base.types import Seed
from .._sampler.signs import draw_key
from ..losses.base import Labels

DEFAULT_FOLDS = 5
MAX_BALANCED_GROUPS = 2000  # StratifiedGroupKFold tries each group in each fold, in Python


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
    def train(self) -> Indices:
        return np.delete(np.arange(self.n), self.test) if self.listed is None else self.listed


def _seed(random_state: Seed) -> int | np.random.RandomState | None:
    """As scikit-learn takes it."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return random_state
    try:
        key = draw_key(random_state)
    except (TypeError, ValueError):
        raise ValueError(f"random_state must be None, a seed or a Generator, got {random_state!r}") from None
    return int(random_state if isinstance(random_state, int | np.integer) else key) % 2**32


def _shuffled(
    count: int, y: Labels, stratify: bool, groups: object, random_state: Seed
) -> Iterator[tuple[Indices, Indices]]:
    seed = _seed(random_state)
    if groups is None:
        kind = StratifiedKFold if stratify else KFold
        yield from kind(count, shuffle=True, random_state=seed).split(y, y)
        return
    names, codes = labels(groups, "row_groups", len(y))
    if len(names) < count:
        raise ValueError(f"row_groups has {len(names)} different value(s), which is too few for {count} folds")
    if stratify and len(names) > MAX_BALANCED_GROUPS:
        # Among so many groups, it is enough that the folds share evenly those that hold each rare class.
        _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        rarest = np.full(len(names), len(sizes))
        np.minimum.at(rarest, codes, np.argsort(np.argsort(sizes, kind="stable"))[classes])
        for train, test in _shuffled(count, rarest, True, None, seed):
            yield np.flatnonzero(np.isin(codes, train)), np.flatnonzero(np.isin(codes, test))
        return
    # The groups are renumbered at random, since in older versions StratifiedGroupKFold's shuffle loses their classes.
    renumbered = check_random_state(seed).permutation(len(names))[codes]
    yield from (StratifiedGroupKFold if stratify else GroupKFold)(count).split(y, y, renumbered)


def _default_count(y: Labels, stratify: bool, groups: object) -> int:
    """Fewer than DEFAULT_FOLDS if a class has fewer rows, or there are fewer groups. No number suits just one."""
    counts = np.unique(y, return_counts=True)[1] if stratify else np.empty(0, np.int64)
    if groups is not None:
        counts = np.append(counts, max(len(labels(groups, "row_groups", len(y))[0]), 2))
    return int(counts[counts > 1].min(initial=DEFAULT_FOLDS))


def draw_splits(
    cv: object, X: object, y: Labels, stratify: bool, metadata: Mapping[str, object], random_state: Seed
) -> list[Split]:
    """Without a splitter the folds are shuffled, keep the rows' groups whole, and with `stratify` share y evenly."""
    others = dict(metadata)
    groups = others.pop("groups", None)
    splitter = None if cv is None or isinstance(cv, Integral) else check_cv(cv, y, classifier=stratify)
    if splitter is None:
        count = _default_count(y, stratify, groups) if cv is None else integer(cv, "cv", 2)
        pairs = _shuffled(count, y, stratify, groups, random_state)
    try:
        with warnings.catch_warnings():
            # It names no label. A class that a fold lacks is reported by name, where that matters.
            warnings.filterwarnings("ignore", "The least populated class")
            if splitter is not None:
                pairs = splitter.split(X, y, groups, **others)
            splits = [Split.of(len(y), *rows) for rows in pairs]
    except ValueError as error:
        if groups is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
            hint = "needs fit(X, y, row_groups=...); the estimator's groups= is for the columns"
            raise ValueError(f"{type(splitter).__name__} {hint} ({error})") from error
        raise
    if not splits:
        raise ValueError("cv gave no splits")
    return splits
