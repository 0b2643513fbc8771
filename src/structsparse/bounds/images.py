"""The operators' images of the rows, as one dense matrix and weighted sets of its columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from .._base.checks import Floats, Indices
from ..structures.linear import MIN_FLOAT


@dataclass(frozen=True)
class Images:
    """Operator g gives columns[:, members] * factors, both cut to starts[g]:starts[g + 1]. No operator is empty."""

    columns: Floats  # of length 1 or 0, which the allowances for rounding rely on
    starts: Indices
    members: Indices
    factors: Floats

    @classmethod
    def of(cls, columns: Floats, starts: Indices, members: Indices, factors: Floats, unit: float = 1.0) -> Self:
        """From columns of any length, with the images divided by `unit`."""
        peaks = np.abs(columns).max(0)
        columns = np.divide(columns, np.maximum(peaks, MIN_FLOAT), order="C")
        lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
        columns /= np.maximum(lengths, 1)
        return cls(columns, starts, members, factors * peaks[members] / unit * lengths[members])

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def blocks(self, rows: Floats) -> Iterator[Floats]:
        """Each operator's images of other rows over the same columns."""
        return (rows[:, self.members[a:b]] * self.factors[a:b] for a, b in pairwise(self.starts))

    def part(self, operators: slice) -> "Images":
        """Those operators, with only the columns that they use."""
        if operators == slice(0, self.count):
            return self
        starts = self.starts[operators.start : operators.stop + 1]
        used, members = np.unique(self.members[starts[0] : starts[-1]], return_inverse=True)
        return Images(self.columns.take(used, 1), starts - starts[0], members, self.factors[starts[0] : starts[-1]])
