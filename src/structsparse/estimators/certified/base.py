"""What the certified estimators share. Rows are only counted, shuffled and handed on; their values are not read."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from ..._base.alignment import warn_of_row_order
from ..._base.checks import Indices, plain_array
from ..._base.stored import Stored
from ..._base.tables import is_tabular, row_labels
from ..._base.types import Seed
from ...certificates import Certificate
from ..inputs import gathered

Method = TypeVar("Method")


class Learner(Protocol):
    """A scikit-learn estimator. That library has no types, so naming its class would say Any."""

    def get_params(self, deep: bool = True) -> dict[str, object]: ...


class Predictor(Learner, Protocol):
    """One that has been fitted."""

    def predict(self, X: object) -> NDArray[np.generic]: ...


def take(X: object, rows: Indices) -> object:
    if not is_tabular(X) or row_labels(X) is not None:
        return _safe_indexing(X, rows)
    import narwhals.stable.v2 as nw

    return nw.from_native(X, allow_series=True)[rows].to_native()  # type: ignore[call-overload]


def _shuffled(n: int, seed: Seed) -> Indices:
    """The seeds that scikit-learn takes mean what they do there; the others, what they do in NumPy."""
    try:
        if seed is None or isinstance(seed, int | np.integer | np.random.RandomState):
            return check_random_state(seed).permutation(n)
        return np.random.default_rng(seed).permutation(n)
    except (TypeError, ValueError) as error:
        raise type(error)(f"random_state must be None, a seed or a Generator: {error}") from None


def if_learner_has(method: str) -> Callable[[Method], Method]:
    """`available_if`, with the method's type kept."""
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._learner()), method))


class Certified(Stored, BaseEstimator):
    estimator: Learner | None
    random_state: Seed
    certificate_: Certificate
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    _default: type[BaseEstimator]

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

    def _sample(self, X: Any, y: ArrayLike) -> tuple[object, NDArray[np.generic], Indices]:
        """X in a form whose rows can be picked, y as a vector, and an order that depends only on their number."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X = gathered(X, "X")
        if is_tabular(X) and not hasattr(X, "__len__"):
            raise TypeError("X is a lazy frame; collect it first")
        if X is None or type(X) is dict:  # a sparse dok matrix is a subclass
            raise TypeError(f"X must be a table, an array or a list of rows, got {type(X).__name__}")
        warn_of_row_order(row_labels(X), y=y)
        targets = column_or_1d(plain_array(y, "y"), warn=True)
        X, targets = indexable(X, targets)
        if (n := len(targets)) < 2:
            raise ValueError(f"X has {n} sample(s), but at least 2 are needed: one to learn from and one to certify on")
        return X, targets, _shuffled(n, self.random_state)

    def _describe_columns(self, model: BaseEstimator) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
