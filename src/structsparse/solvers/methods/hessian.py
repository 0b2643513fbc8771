"""The loss's Hessian in the coefficients of some columns. Every Newton method on a design gets it from here."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ...losses import BoundLoss, Point
from ..designs.stored import Design


class Hessian:
    """At `point`, in the distinct `columns`, with the intercepts kept at their best. It has no ridge."""

    def __init__(self, design: Design, loss: BoundLoss, point: Point, columns: Indices) -> None:
        self.design = design
        self.loss = loss
        self.point = point
        self.columns = columns

    @property
    def has_blocks(self) -> bool:
        """Whether it is one weighted Gram matrix for each output, which the design can form."""
        return self.design.stored is not None and not self.loss.is_coupled

    @cached_property
    def mass(self) -> float:
        """The curvature along an intercept."""
        return float(self.point.curvature.sum()) / self.design.outputs

    @property
    def rough_diagonal(self) -> Floats:
        return self.mass * self.design.stds[self.columns] ** 2

    def times(self, vector: Floats) -> Floats:
        change = self.design.times(self.columns, vector)
        return self.design.correlate(self.loss.hessian_times(self.point, change), self.columns)

    def weighted_means(self) -> Floats:
        """Of the columns, under the curvature. The best intercept centres the columns on them."""
        if not self.loss.fit_intercept or self.loss.is_quadratic or not self.mass:
            return np.zeros(len(self.columns))
        masses = self.point.curvature.reshape(self.design.outputs, -1).sum(1)
        outputs = self.columns // self.design.data.d
        return self.design.correlate(self.point.curvature, self.columns) / masses[outputs]

    def centred(self, changes: Floats) -> Floats:
        """Rows of changes in the scores, less what the intercepts take up. That part may be huge, and adds noise."""
        if not self.loss.fit_intercept:
            return changes
        curvature = self.point.curvature.reshape(self.design.outputs, -1)
        by_output = changes.reshape(-1, *curvature.shape)
        masses = curvature.sum(1, keepdims=True)
        means = (by_output * curvature).sum(2, keepdims=True) / np.where(masses > 0, masses, 1)
        return (by_output - means).reshape(changes.shape)

    def blocks(self) -> Iterator[tuple[Indices, Floats]]:
        """For each output, the positions of its columns and their Hessian. Callers must not change that."""
        stored = self.design.stored
        assert stored is not None
        outputs, columns = np.divmod(self.columns, stored.d)
        curvatures = self.point.curvature.reshape(self.design.outputs, -1)
        means = self.weighted_means()
        gram, gram_columns = np.empty((0, 0)), columns[:0]
        for output in np.unique(outputs).tolist():
            own = np.flatnonzero(outputs == output)
            # Several responses have the same curvature, and nearly always the same columns.
            if not (self.loss.is_quadratic and np.array_equal(columns[own], gram_columns)):
                gram, gram_columns = stored.gram(columns[own], means[own], curvatures[output]), columns[own]
            yield own, gram

    def dense(self) -> Floats:
        if self.has_blocks and self.design.outputs == 1:
            return next(self.blocks())[1]
        if not self.has_blocks:
            return self.last_rows(len(self.columns))
        matrix = np.zeros((len(self.columns), len(self.columns)))
        for own, gram in self.blocks():
            matrix[np.ix_(own, own)] = gram
        return matrix

    def last_rows(self, count: int) -> Floats:
        """So many of its rows, from two products with the design for each."""
        design, columns = self.design, self.columns
        first = len(columns) - count
        rows = np.empty((count, len(columns)))
        for span in spans(count, CHUNK // self.loss.size):
            changes = self.centred(
                np.array([design.times(column, np.ones(1)) for column in columns[first:][span, None]])
            )
            for row, curved in enumerate(self.loss.hessian_times(self.point, changes), span.start):
                rows[row, : first + row + 1] = design.correlate(curved, columns[: first + row + 1])
                rows[:row, first + row] = rows[row, first : first + row]
        return rows
