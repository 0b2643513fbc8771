"""A classifier with a few small integer coefficients, and its certificate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.checks import Floats
from .._base.report import Report, Rows, cell
from ..structures import Structure
from .result import Certificate


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Report):
    """Predicts classes[1] where X @ coef + intercept > 0.

    The coefficients are even and the intercept is odd, so that rows of yes-or-no features never tie.
    `points` maps each group in use to its columns' coefficients, by name.
    """

    coef: Floats
    intercept: float
    certificate: Certificate
    classes: Any
    points: dict[Any, dict[Any, int]]
    structure: Structure
    feature_names: tuple[Any, ...] | None

    def decision_function(self, X: Any) -> Floats:
        return self.structure._scores(X, self.coef, None, self.feature_names) + self.intercept

    def predict(self, X: Any) -> Any:
        return self.classes[(self.decision_function(X) > 0).astype(np.intp)]

    def _table(self) -> tuple[str, Rows]:
        rows = [(group, column, f"{value:+d}") for group, each in self.points.items() for column, value in each.items()]
        title = f"Scorecard: predict {cell(self.classes[1])} if the total is positive, else {cell(self.classes[0])}"
        return title, [
            ("group", "column", "points per unit"),
            *rows,
            ("", "(start from)", f"{int(self.intercept):+d}"),
        ]

    def _notes(self) -> Sequence[str]:
        return self.certificate._notes()
