"""The certificate itself."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field

from .._base.report import Report, Rows, at_least, at_most, cell, confidence

IID = "the rows are independent, and come from the same distribution as the new data"
GROUPED = "the row groups are independent, and come from the same distribution as a new one"
FIXED = "features, their scaling, the groups and their weights were fixed before these rows were seen"
TAIL = "the whole family of operators was fixed beforehand, and `tail` bounds the unlisted ones on these rows"
CUT = "the model is used as a classifier that predicts the larger label where its value is above 0"
UNSEEN = "these rows played no part in fitting or choosing the model, or its preprocessing"
ONE_SEED = "the seed and all settings were fixed beforehand, and this fit is not the best of several"
ERROR_RATE = "error rate"
MEAN_CLASS_ERROR = "mean class error"
ERROR_NAMES = {"holdout": "hold-out error", "split": "hold-out error", "sequential": "error on unseen rows"}


def mean_limit(limits: Sequence[float]) -> float:
    """The limits are rounded up by far more than their mean can lose."""
    return sum(limits) / len(limits)


@dataclass(frozen=True, repr=False, eq=False)
class Certificate(Report):
    """With probability at least 1 - delta over the n rows, the model's expected `loss` is at most `bound`.

    Attributes
    ----------
    bound, delta : float
        The limit, and the probability with which it may fail.
    method : str
        "rademacher", "sparse", "scorecard", "holdout", "split" or "sequential".
    n : int
        The number of rows that certify.
    loss : str
        What is bounded, such as "error rate".
    training_error : float
        The model's mean loss on the n rows, which for the last three methods it had not seen.
    constant_error : float
        That of the best constant prediction on those rows.
    worst : float
        The largest value that the loss can take.
    terms : dict
        How the bound came about.
    assumptions : tuple of str
        What has to be true for it to hold.
    class_bounds : dict
        From each label to a limit on the error among new rows of that class; empty for a regression.
        They hold at once with probability at least 1 - delta. That is a claim of its own: it holds together with
        `bound` with probability at least 1 - 2 * delta, unless `bound` is their mean.
    n_row_groups : int or None
        With `row_groups`, how many of them certify. Every error is then a mean over the rows of one group, such as a
        patient, and the limits are on its expectation for a new group. A class's is for a new group that has the class.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).choice([-1.0, 1.0], (200, 1))
    >>> fit = ss.solve(X[:100], X[:100, 0] > 0, ss.L1(), 0.1, loss="logistic")
    >>> certificate = ss.certify(fit, X[100:], X[100:, 0] > 0, method="holdout")
    >>> certificate.verdict
    'With 95% confidence, the error rate on new data is at most 0.0296.'
    >>> list(certificate.class_bounds)
    [False, True]
    """

    bound: float
    method: str
    delta: float
    n: int
    loss: str
    training_error: float
    constant_error: float
    worst: float
    terms: dict[str, float]
    assumptions: tuple[str, ...]
    class_bounds: dict[Hashable, float] = field(default_factory=dict)
    n_row_groups: int | None = None

    @property
    def balanced_bound(self) -> float | None:
        """A limit on the mean error of the classes in `class_bounds`, which holds whenever they do; or None."""
        return mean_limit(list(self.class_bounds.values())) if self.class_bounds else None

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound would be true of any model."""
        return self.bound >= self.worst

    @property
    def beats_constant(self) -> bool:
        """Whether the bound is below `constant_error`, which is itself an estimate."""
        return self.bound < self.constant_error

    @property
    def verdict(self) -> str:
        """The claim of `bound`, in words."""
        if self.is_vacuous:
            return f"The bound is vacuous: the {self.loss} of any model is at most {at_most(self.worst, 6)}."
        limit = at_most(self.bound, 3)
        claim = f"With {confidence(self.delta)} confidence, the {self.loss} on new data is at most {limit}."
        if self.n_row_groups:
            claim = (
                f"With {confidence(self.delta)} confidence, the {self.loss} on the rows of a new row group, "
                f"such as a new patient, is on average at most {limit}."
            )
        return claim if self.beats_constant else f"{claim} That is no better than the best constant prediction."

    def to_dict(self) -> dict[str, object]:
        """Plain values only, ready for JSON; so the labels of `class_bounds` become text."""
        derived = {name: getattr(self, name) for name in ("balanced_bound", "is_vacuous", "beats_constant", "verdict")}
        class_bounds = {str(label): limit for label, limit in self.class_bounds.items()}
        return asdict(self) | derived | {"assumptions": list(self.assumptions), "class_bounds": class_bounds}

    def _table(self) -> tuple[str, Rows]:
        groups = f" in {self.n_row_groups} row groups" if self.n_row_groups else ""
        return f"Certificate: {self.method}, {self.n} rows{groups}", [
            ("bound", at_most(self.bound)),
            (ERROR_NAMES.get(self.method, "training error"), self.training_error),
            ("best constant's error", self.constant_error),
            *(
                (f"  {name.replace('_', ' ')}", at_most(value) if name.endswith("_bound") else value)
                for name, value in self.terms.items()
            ),
        ]

    def _class_claims(self) -> list[str]:
        if self.balanced_bound is None:
            return []
        limits = ", ".join(f"{at_most(limit, 3)} on {cell(label)}" for label, limit in self.class_bounds.items())
        errors = "errors, each in a new row group that has the class," if self.n_row_groups else "errors"
        claims = [f"With {confidence(self.delta)} confidence, the classes' {errors} are all at once at most: {limits}."]
        follows = f"Then the {MEAN_CLASS_ERROR} is at most {at_most(self.balanced_bound, 3)}"
        if len(self.class_bounds) == 2:
            (_, false_alarms), (positive, misses) = self.class_bounds.items()
            follows += (
                f"; with {cell(positive)} as the positive class, the sensitivity is at least "
                f"{at_least(1 - misses, 3)} and the specificity at least {at_least(1 - false_alarms, 3)}"
            )
        joint_delta = self.delta if self.loss == MEAN_CLASS_ERROR else min(2 * self.delta, 1)
        return [*claims, f"{follows}.", f"All these claims hold together with {confidence(joint_delta)} confidence."]

    def _notes(self) -> Sequence[str]:
        return [self.verdict, *self._class_claims(), *(f"Assumes {assumption}." for assumption in self.assumptions)]
