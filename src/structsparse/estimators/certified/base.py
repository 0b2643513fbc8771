"""What the certified estimators share: a checked sample, with its independent units in a random order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from hashlib import sha256
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from ..._base.checks import Indices, plain_array
from ..._base.frames import is_tabular
from ..._base.lazy import rows_in_memory
from ..._base.stored import Stored
from ..._base.types import Seed
from ..._matrix.fingerprint import MAX_ROWS, Fingerprint, scattered_rows
from ..._matrix.raw import RawTable
from ..._matrix.repeats import checked_row_groups
from ...certificates import Certificate
from ..inputs import gathered, take
from .additive import Additive

Method = TypeVar("Method")

GRADES = 2**16  # of a column's range, in the hash of a sample
GRADE_OFFSET = 0.3183  # keeps round values away from the edges of the grades


class Learner(Protocol):
    """A scikit-learn estimator. That library has no types, so naming its class would say Any."""

    def get_params(self, deep: bool = True) -> dict[str, object]: ...


class Predictor(Learner, Protocol):
    """One that has been fitted."""

    def predict(self, X: object) -> NDArray[np.generic]: ...


def _digest(X: object, y: NDArray[np.generic]) -> list[int]:
    """A hash of all of y and some of X. Their container, their units and the platform do not change it."""
    digest = sha256()
    for table, most in (RawTable(y), len(y)), (RawTable(X), MAX_ROWS):
        for values in table.block(scattered_rows(table.n, most), table.some_columns())[0].T:
            is_finite = np.isfinite(values)
            halves = values[is_finite] / 2  # so that their range is finite
            grades = np.full(len(values), -1, "<i4")
            if len(halves) and (span := np.ptp(halves)):
                grades[is_finite] = (halves - halves.min()) / span * GRADES + GRADE_OFFSET
            digest.update(grades.tobytes())
    return np.frombuffer(digest.digest(), "<u4").tolist()


def _shuffled(n: int, seed: Seed, digest: list[int]) -> Indices:
    """With the seed alone, a file that is sorted by y would be split at the same ranks in every sample."""
    try:
        if seed is None or isinstance(seed, int | np.integer | np.random.RandomState):
            key = check_random_state(seed).bytes(16)
        else:
            key = np.random.default_rng(seed).bytes(16)
    except (TypeError, ValueError) as error:
        raise type(error)(f"random_state must be None, a seed or a Generator: {error}") from None
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    return np.random.RandomState([*key, *digest]).permutation(n)


class ShuffledUnits(NamedTuple):
    """`order` lists the rows unit by unit, at random. Unit k of that order begins at `starts[k]`."""

    X: object
    y: NDArray[np.generic]
    groups: Indices | None  # each row's unit, numbered in that order; None if the units are the rows
    order: Indices
    starts: Indices

    @property
    def units(self) -> int:
        return len(self.starts) - 1

    def rows(self, first: int, stop: int) -> Indices:
        """Of a range of the units."""
        return self.order[self.starts[first] : self.starts[stop]]

    def groups_of(self, rows: Indices) -> Indices | None:
        return None if self.groups is None else self.groups[rows]

    def teach(self, model: BaseEstimator, rows: Indices, **arguments: object) -> None:
        """Fits the model on these rows. One that draws its own folds keeps their groups whole there."""
        if isinstance(model, Additive) or getattr(model, "_draws_folds", False):
            arguments["row_groups"] = self.groups_of(rows)
        model.fit(take(self.X, rows), self.y[rows], **arguments)


def if_learner_has(method: str) -> Callable[[Method], Method]:
    """`available_if`, with the method's type kept."""
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._learner()), method))


@dataclass(eq=False, repr=False)
class CertifiedParameters:
    estimator: Learner | None = None
    _: KW_ONLY
    delta: float = 0.05
    random_state: Seed = 0


class Certified(CertifiedParameters, Stored, BaseEstimator):
    certificate_: Certificate
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    _default: type[BaseEstimator]
    _raw_fingerprint: Fingerprint | None = None  # of the rows that were learnt from, which a hold-out refuses

    def _learner(self) -> BaseEstimator:
        return self._default() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(learner := self._learner(), "__sklearn_tags__"):
            inner = get_tags(learner).input_tags
            tags.input_tags.allow_nan = inner.allow_nan
            tags.input_tags.sparse = inner.sparse
        return tags

    def _unfitted(self, kind: str) -> BaseEstimator:
        """A new copy of the learner, which has to be a "classifier" or a "regressor"."""
        learner = self._learner()
        is_estimator = hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type)
        if not is_estimator or get_tags(learner).estimator_type != kind:
            raise TypeError(f"estimator must be a scikit-learn {kind} or None, got {learner!r}")
        if get_tags(learner).input_tags.pairwise:
            raise ValueError("estimator takes a precomputed kernel, whose columns would be the certifying rows too")
        if (copy := clone(learner)) is learner:
            raise ValueError(
                "estimator is frozen, and may have seen the certifying rows. "
                "If it has not, use certify(estimator, X, y, method='holdout')"
            )
        return copy

    def _sample(self, X: object, y: ArrayLike, row_groups: ArrayLike | None) -> ShuffledUnits:
        """With X in a form whose rows can be picked, and y as a vector."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X, y, row_groups = rows_in_memory(X=X, y=y, row_groups=row_groups)
        X = gathered(X, "X")
        if is_tabular(X) and not hasattr(X, "__len__"):
            raise TypeError("X is a lazy frame; collect it first")
        if X is None or type(X) is dict:  # a sparse dok matrix is a subclass
            raise TypeError(f"X must be a table, an array or a list of rows, got {type(X).__name__}")
        targets = column_or_1d(plain_array(y, "y"), warn=True)
        X, targets = indexable(X, targets)
        if (n := len(targets)) < 2:
            raise ValueError(f"X has {n} sample(s), but at least 2 are needed: one to learn from and one to certify on")
        groups = checked_row_groups(row_groups, X, n, targets)
        units = np.arange(n) if groups is None else groups
        if not units.any():
            raise ValueError("row_groups names one group, but two are needed: one to learn from and one to certify on")
        places = _shuffled(int(units.max()) + 1, self.random_state, _digest(X, targets))[units]
        starts = np.r_[0, np.cumsum(np.bincount(places))]
        return ShuffledUnits(X, targets, None if groups is None else places, np.argsort(places, kind="stable"), starts)

    def _describe_columns(self, model: BaseEstimator) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
