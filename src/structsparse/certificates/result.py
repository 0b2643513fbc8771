"""The certificate itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from .._base.report import Report, Rows, at_most, confidence

IID = "the rows are independent, and come from the same distribution as the new data"
FIXED = "features, their scaling, the groups and their weights were fixed before these rows were seen"
TAIL = "the whole family of operators was fixed beforehand, and `tail` bounds the unlisted ones on these rows"
CUT = "the model is used as a classifier that predicts the larger label where its value is above 0"
UNSEEN = "these rows played no part in fitting or choosing the model, or its preprocessing"


@dataclass(frozen=True, repr=False, eq=False)
class Certificate(Report):
    """With probability at least 1 - delta over the n rows, the model's expected `loss` is at most `bound`.

    `training_error` is the model's mean loss on those rows, and `constant_error` that of the best constant
    prediction. `worst` is the largest value the loss can take. `terms` shows how the bound came about.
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

    @property
    def is_vacuous(self) -> bool:
        return self.bound >= self.worst

    @property
    def beats_constant(self) -> bool:
        return self.bound < self.constant_error

    @property
    def verdict(self) -> str:
        if self.is_vacuous:
            return f"The bound is vacuous: the {self.loss} of any model is at most {at_most(self.worst, 6)}."
        limit = at_most(self.bound, 3)
        claim = f"With {confidence(self.delta)} confidence, the {self.loss} on new data is at most {limit}."
        return claim if self.beats_constant else f"{claim} That is no better than the best constant prediction."

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, ready for JSON."""
        derived = {name: getattr(self, name) for name in ("is_vacuous", "beats_constant", "verdict")}
        return asdict(self) | derived | {"assumptions": list(self.assumptions)}

    def _table(self) -> tuple[str, Rows]:
        return f"Certificate: {self.method}, {self.n} rows", [
            ("bound", at_most(self.bound)),
            ("hold-out error" if self.method == "holdout" else "training error", self.training_error),
            ("best constant's error", self.constant_error),
            *(
                (f"  {name.replace('_', ' ')}", at_most(value) if name.endswith("_bound") else value)
                for name, value in self.terms.items()
            ),
        ]

    def _notes(self) -> Sequence[str]:
        return [self.verdict, *(f"Assumes {assumption}." for assumption in self.assumptions)]
