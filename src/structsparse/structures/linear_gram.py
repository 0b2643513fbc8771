"""The linear kernel, whose features are at hand, so that it need not lose the digits that its Gram matrix does."""

from collections.abc import Iterator
from functools import cached_property
from math import fsum, sqrt
from typing import Any

import numpy as np

from .._base.checks import Floats, is_sparse
from .._base.threads import spans
from .._matrix.data import CHUNK, EVERY, reciprocal_power_of_two
from ..kernels import Linear
from .grams import ComputedGram, Gram

LEADING_BITS = 20  # two such numbers multiply exactly, and 2**13 of their products add exactly


def _leading(values: Floats, peaks: Floats) -> Floats:
    """`values`, rounded to the first bits of `peaks`."""
    unit = reciprocal_power_of_two(peaks)
    return np.rint(values * unit * 2.0**LEADING_BITS) / 2.0**LEADING_BITS / unit


def _with_entries(pattern: Any, entries: Floats) -> Any:
    return type(pattern)((entries, pattern.indices, pattern.indptr), shape=pattern.shape)


class Features:
    """A linear kernel's columns, as `shift` + `rows`. Sparse rows stay sparse: only full columns are shifted."""

    def __init__(self, kernel: Linear, X: Any) -> None:
        rows = kernel._rows(X)
        self.root = sqrt(kernel.scale)
        if is_sparse(rows):
            full = np.bincount(rows.indices, minlength=rows.shape[1]) == rows.shape[0]
            self.shift = _far_origin(rows.min(0).toarray().ravel(), rows.max(0).toarray().ravel()) * full
            self.rows = _with_entries(rows, rows.data - self.shift[rows.indices])
        else:
            self.shift = _far_origin(rows.min(0), rows.max(0))
            self.rows = rows - self.shift if self.shift.any() else rows

    def slopes(self, coef: Floats) -> Floats:
        """coef @ (shift + rows), with LEADING_BITS of extra precision: dual coefficients cancel heavily."""
        leading = _leading(coef, np.abs(coef).max())
        slopes = self.shift * fsum(coef.tolist())
        for columns, high, low in self._halves():
            slopes[columns] += leading @ high
            slopes[columns] += (coef - leading) @ high + coef @ low
        return slopes

    def _halves(self) -> Iterator[tuple[slice, Any, Any]]:
        """Ranges of columns, as their leading bits and the rest."""
        rows = self.rows
        if is_sparse(rows):
            high = _leading(rows.data, abs(rows).max(0).toarray().ravel()[rows.indices])
            yield EVERY, _with_entries(rows, high), _with_entries(rows, rows.data - high)
            return
        for columns in spans(rows.shape[1], CHUNK // 4 // len(rows)):
            block = rows[:, columns]
            high = _leading(block, np.abs(block).max(0))
            yield columns, high, block - high


def _far_origin(lowest: Floats, highest: Floats) -> Floats:
    """The middle of each column that lies within a factor of 2, where subtracting it is exact; else 0."""
    spread = highest / 2 - lowest / 2
    return np.where(spread <= np.minimum(np.abs(lowest), np.abs(highest)) / 2, lowest + spread, 0)


class LinearGram(ComputedGram):
    kernel: Linear

    @cached_property
    def features(self) -> Features:
        self.diagonal()  # refuses what would overflow
        return Features(self.kernel, self.rows)

    def shifted(self) -> Gram:
        return ComputedGram(Linear(scale=self.kernel.scale), self.features.rows, self.name)

    def square(self, coef: Floats) -> float:
        slopes = self.features.slopes(coef) * self.features.root
        return float(slopes @ slopes)
