"""The default classifier as a table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..._base.report import Report, Rows, cell


@dataclass(frozen=True, repr=False, eq=False)
class AdditiveSummary(Report):
    """The whole model: a row's scores are `intercept` plus, for each variable, the effects of the cell it falls in.

    Attributes
    ----------
    classes : tuple
        The classes that have a score. Of two that is only the second, and its score is its log odds.
    intercept : tuple of float
        A number for each of `classes`.
    effects : dict
        From each variable in use to its cells: their names, each with a number for each of `classes`.
    variables : int
        How many the table had.
    """

    classes: tuple[Hashable, ...]
    intercept: tuple[float, ...]
    effects: dict[Hashable, tuple[tuple[str, tuple[float, ...]], ...]]
    variables: int

    def to_dict(self) -> dict[str, object]:
        """Plain values only, ready for JSON; so the names of classes and variables become text."""
        return {
            "classes": [str(label) for label in self.classes],
            "intercept": list(self.intercept),
            "effects": [
                {"variable": str(variable), "cell": name, "effect": list(effect)}
                for variable, cells in self.effects.items()
                for name, effect in cells
            ],
        }

    def _table(self) -> tuple[str, Rows]:
        rows = [
            ("" if place else variable, name, *(f"{value:+.3f}" for value in effect))
            for variable, cells in self.effects.items()
            for place, (name, effect) in enumerate(cells)
        ]
        start = ("(start from)", "", *(f"{value:+.3f}" for value in self.intercept))
        title = f"Additive model on {len(self.effects)} of {self.variables} variables"
        return title, [("variable", "value", *self.classes), start, *rows]

    def _notes(self) -> Sequence[str]:
        if len(self.classes) > 1:
            return ["Add up each class's column; the largest sum is the prediction."]
        return [f"The sum is the log odds of {cell(self.classes[0])}."]
