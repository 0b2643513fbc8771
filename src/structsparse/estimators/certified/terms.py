"""The terms of an additive model. Each is learnt from one column, and is one group of the penalty."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from ..._base.checks import Floats, Indices
from .columns import NUMBER_TYPES, Column, Table

THRESHOLD_BUDGET = 200  # shared by the columns that have more than two values
THRESHOLDS_PER_COLUMN = 2, 16
MAX_LEVELS = 100  # of a factor; the rarer ones are pooled
MIN_LEVEL_ROWS = 2  # so that a column of identifiers has no levels
LINE_STD = 0.5  # the standard deviation of an indicator that is on for half of the rows
MISSING_CELL = "(missing)"
OTHER_CELL = "(other)"


@dataclass(frozen=True, eq=False)
class Cells:
    """A term that is constant on each of a few cells. `basis` has a row of features for each cell."""

    place: int  # the index of its column; released pickles fix this name
    name: Hashable
    basis: Floats

    def cells(self, column: Column) -> Indices:
        raise NotImplementedError

    def cell_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def features(self, column: Column) -> Floats:
        return self.basis[self.cells(column)]

    def scores(self, column: Column, coef: Floats) -> Floats:
        return (self.basis @ coef)[self.cells(column)]


@dataclass(frozen=True, eq=False)
class Steps(Cells):
    """The ranges between thresholds, each with its upper end; and last, what is missing."""

    thresholds: Floats

    @classmethod
    def learn(cls, index: int, name: Hashable, values: Floats, count: int) -> "Steps":
        """The first threshold is the least value, which is often a common one such as 0; the others are quantiles."""
        present = values[~np.isnan(values)]
        above = present[present > present.min()]
        thresholds = np.empty(0)
        if len(above):
            quantiles = np.quantile(above, np.arange(1, count) / count, method="lower")
            thresholds = np.unique([present.min(), *quantiles[quantiles < above.max()]])
        # Each indicator is on for the side away from the median. With a free intercept that changes no fit,
        # but it keeps the features sparse, and a value that is missing for the first time counts as the median.
        middle = np.searchsorted(thresholds, np.quantile(present, 0.5, method="lower"))
        steps = np.arange(len(thresholds))
        ranges = np.arange(len(thresholds) + 1)[:, None]
        basis = np.zeros((len(ranges) + 1, len(steps) + (len(present) < len(values))))
        basis[:-1, steps] = (ranges > steps) != (middle > steps)
        basis[-1, len(steps) :] = 1
        return cls(index, name, basis, thresholds)

    def cells(self, column: Column) -> Indices:
        values = column.numbers()
        return np.where(np.isnan(values), len(self.thresholds) + 1, np.searchsorted(self.thresholds, values))

    def cell_names(self) -> list[str]:
        ends = [repr(end).removesuffix(".0") for end in self.thresholds.tolist()]
        if not ends:
            return ["(any number)", MISSING_CELL]
        between = [f"({ends[k]}, {ends[k + 1]}]" for k in range(len(ends) - 1)]
        return [f"<= {ends[0]}", *between, f"> {ends[-1]}", MISSING_CELL]


def _kinds(labels: Iterable[Hashable]) -> set[str]:
    """Labels of different kinds are never equal, as the code "1" is not the 1 that a file reader may make of it."""
    return {
        "numbers" if isinstance(label, NUMBER_TYPES) else "text" if isinstance(label, str) else type(label).__name__
        for label in labels
        if label is not None
    }


@dataclass(frozen=True, eq=False)
class Levels(Cells):
    """The common levels of a factor, among which None is what is missing; and last, all others."""

    levels: tuple[Hashable, ...]
    kinds: set[str]  # of all labels that were seen, the rare ones too

    @classmethod
    def learn(cls, index: int, name: Hashable, labels: list[Hashable]) -> "Levels":
        """From the labels that occur, not from a categorical type's list, which other rows may have made."""
        common = [level for level, rows in Counter(labels).most_common(MAX_LEVELS) if rows >= MIN_LEVEL_ROWS]
        levels = tuple(sorted(common, key=lambda level: (level is None, str(level))))
        return cls(index, name, np.eye(len(levels) + 1, len(levels)), levels, _kinds(set(labels)))

    def cells(self, column: Column) -> Indices:
        labels = column.labels()
        given = _kinds(set(labels))
        if self.kinds and given and self.kinds.isdisjoint(given):  # every row would silently count as a new level
            raise ValueError(
                f"X: column {self.name!r} held {' and '.join(sorted(self.kinds))} in the rows that were learnt "
                f"from, but now holds {' and '.join(sorted(given))}; give it the same type"
            )
        codes = {level: index for index, level in enumerate(self.levels)}
        return np.array([codes.get(label, len(codes)) for label in labels], np.int64)

    def cell_names(self) -> list[str]:
        return [*(MISSING_CELL if level is None else str(level) for level in self.levels), OTHER_CELL]


@dataclass(frozen=True, eq=False)
class Line:
    """A number itself, held to the range that was seen. What is missing counts as the mean."""

    place: int
    name: Hashable
    ends: tuple[float, float]
    unit: float  # the largest size, by which values are divided first so that nothing overflows
    mean: float
    spread: float
    width = 1

    @classmethod
    def learn(cls, index: int, name: Hashable, values: Floats) -> "Line":
        present = values[~np.isnan(values)]
        unit = float(np.abs(present).max())
        scaled = present / unit
        return cls(index, name, (present.min(), present.max()), unit, scaled.mean(), scaled.std())

    def features(self, column: Column) -> Floats:
        centred = np.clip(column.numbers(), *self.ends) / self.unit - self.mean
        return np.nan_to_num(centred * (LINE_STD / self.spread))[:, None]

    def scores(self, column: Column, coef: Floats) -> Floats:
        return self.features(column) * coef


Term = Steps | Levels | Line


def learn_terms(table: Table, with_lines: bool) -> list[Term]:
    """In the order of the columns. A column that does not vary has none."""
    terms: list[Term] = []
    numeric = []
    for index in range(table.d):
        column = table.column(index)
        if not column.holds_numbers():
            if len(set(labels := column.labels())) > 1:
                terms.append(Levels.learn(index, column.name, labels))
        elif distinct := np.count_nonzero(~np.isnan(np.unique(column.numbers()))):
            numeric.append((index, column, distinct > 2))
    count = int(np.clip(THRESHOLD_BUDGET // max(sum(many for *_, many in numeric), 1), *THRESHOLDS_PER_COLUMN))
    for index, column, many in numeric:
        terms.append(Steps.learn(index, column.name, column.numbers(), count))
        if with_lines and many:
            terms.append(Line.learn(index, column.name, column.numbers()))
    return sorted((term for term in terms if term.width), key=lambda term: term.place)
