"""A classifier with a few small integer coefficients, and its certificate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.alignment import repeated
from .._base.checks import Floats, Indices, format_some, labels
from .._base.columns import Columns
from .._base.frames import Names, column_names
from .._base.lazy import rows_in_memory
from .._base.report import Report, Rows, cell
from .._matrix.data import Data
from .._matrix.fingerprint import Fingerprint
from ..solvers.options import normalized_weights
from ..structures import Structure
from ..structures.base import require_width
from .result import Certificate

if TYPE_CHECKING:
    from sklearn.utils import Tags

Points = dict[Hashable, dict[Hashable, int]]  # by group, and then by column


def _plain(label: object) -> object:
    """As JSON can hold it."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) and label == label else str(label)


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Report):
    """Predicts classes[1] where X @ coef + intercept > 0.

    The coefficients are even and the intercept is odd, so that rows of yes-or-no features never tie.
    scikit-learn's scorers take a card as it is, and `CalibratedClassifierCV` takes it in a `FrozenEstimator`.

    Attributes
    ----------
    coef : ndarray
        The points of every column of X.
    intercept : float
        The points to start from.
    certificate : Certificate
        The bound on what `objective` names, with limits for both classes.
    classes : ndarray
        The two labels, in order.
    points : dict
        From each group in use to its columns' points, by name.
    structure : Structure
        The one that the card was fitted with.
    feature_names : tuple or None
        The names of all columns of X, if it had any.
    objective : str
        "error" or "balanced".
    advice : str
        If the card is a constant, why, and what to try. Otherwise it is empty.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).integers(2, size=(500, 3))
    >>> card = ss.fit_certified(X, np.where(X[:, 1], "ill", "well"), ss.L1())
    >>> card.to_dict()["points"]
    [{'group': 1, 'column': 1, 'points': -2}]
    >>> card.predict([[np.nan, 1, np.nan]]).tolist()
    ['ill']
    """

    coef: Floats
    intercept: float
    certificate: Certificate
    classes: NDArray[np.generic]
    points: Points
    structure: Structure
    feature_names: Names | None
    # Released pickles lack these, and get the defaults.
    objective: str = "error"
    advice: str = ""
    _fingerprint: Fingerprint | None = field(default=None, kw_only=True)  # of the rows that it was fitted on

    @property
    def columns(self) -> Names:
        """The columns that have points: their names, or their positions if X had no names."""
        used = np.flatnonzero(self.coef).tolist()
        return tuple(used if self.feature_names is None else [self.feature_names[j] for j in used])

    def decision_function(self, X: object) -> Floats:
        """Each row's total. Only `columns` are read: a table needs no others, and an array may hold NaN in them."""
        (X,) = rows_in_memory(X=X)
        used = np.flatnonzero(self.coef)
        indices = used
        if (names := column_names(X)) is None:
            data = Data.of(X)
            require_width(data.d, len(self.coef), "the model")
        else:
            indices = self._indices_among(names, used)
            table = Columns(X)
            if not len(used):
                return np.full(table.n, self.intercept)
            data = Data.of(table.select(indices))
            indices = np.arange(len(used))
        data.require_finite(indices)
        return data.array[:, indices] @ self.coef[used] + self.intercept

    def _indices_among(self, names: Names, used: Indices) -> Indices:
        if self.feature_names in (None, names):
            require_width(len(names), len(self.coef), "the model")
            return used
        if missing := [name for name in self.columns if name not in names]:
            raise ValueError(f"X must have the columns that the card uses, but lacks {format_some(missing)}")
        ambiguous = {*repeated(names), *repeated(self.feature_names or ())}
        if twice := [name for name in self.columns if name in ambiguous]:
            raise ValueError(f"the columns of X cannot be matched by name: {format_some(twice)} occur more than once")
        return np.array([names.index(name) for name in self.columns], np.int64)

    def predict(self, X: object) -> NDArray[np.generic]:
        """Each row's label."""
        return self.classes[(self.decision_function(X) > 0).astype(np.intp)]

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of correct predictions."""
        X, y, sample_weight = rows_in_memory(X=X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X)
        found, codes = labels(y, "y", len(predictions))
        return float(np.average(predictions == found[codes], weights=normalized_weights(sample_weight, len(codes))))

    def to_dict(self) -> dict[str, object]:
        """All that is needed to apply the card elsewhere, and its certificate, as plain values ready for JSON."""
        return {
            "classes": [_plain(label) for label in self.classes],
            "intercept": int(self.intercept),
            "points": [
                {"group": _plain(group), "column": _plain(column), "points": value}
                for group, each in self.points.items()
                for column, value in each.items()
            ],
            "objective": self.objective,
            "advice": self.advice,
            "certificate": self.certificate.to_dict(),
        }

    @property
    def classes_(self) -> NDArray[np.generic]:
        """`classes`, under scikit-learn's name."""
        return self.classes

    def fit(self, X: object, y: object = None, **ignored: object) -> NoReturn:
        """Raises a TypeError. scikit-learn recognises an estimator by this method."""
        raise TypeError(
            "a Scorecard cannot be refitted: call fit_certified for a new one, "
            "or wrap this one in sklearn.frozen.FrozenEstimator to keep it as it is"
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_class=False),
            input_tags=InputTags(sparse=True),
        )

    def _table(self) -> tuple[str, Rows]:
        rows = [(group, column, f"{value:+d}") for group, each in self.points.items() for column, value in each.items()]
        title = f"Scorecard: predict {cell(self.classes[1])} if the total is positive, else {cell(self.classes[0])}"
        return title, [
            ("group", "column", "points per unit"),
            *rows,
            ("", "(start from)", f"{int(self.intercept):+d}"),
        ]

    def _notes(self) -> Sequence[str]:
        return [*filter(None, [self.advice]), *self.certificate._notes()]
