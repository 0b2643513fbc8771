"""A sample seen through a structure: the statistics that bounds and samplers need, each computed once."""

from functools import cached_property
from math import log, sqrt
from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats
from .._sampler.plans import largest
from .._sampler.signs import Signs
from ..structures.base import Spectra, Structure, checked, lp_norm
from .moments import ROUND_UP, moment_bound
from .summary import all_signed_sums

if TYPE_CHECKING:
    import pandas as pd


class SampleStatistics:
    """Rows in memory. `streams` has the version for rows in chunks."""

    row_labels: "pd.Index | None" = None

    def __init__(self, X: object, structure: Structure, workers: int = 1) -> None:
        _, self.family, self.data = checked(structure)._with_sample(X)
        self.n, self.workers = self.data.n, workers
        self.row_labels = self.data.row_labels
        self._row_norms: dict[float, float] = {}

    def view_as(self, center: bool, multipliers: Floats | None) -> None:
        self.data.center, self.data.multipliers = center, multipliers

    def expect(self, *, spectra: bool = False, row_norms: float | None = None, signs: Signs | None = None) -> None:
        """Announce what will be asked for, so that a stream can gather it all in one pass."""

    @cached_property
    def hs(self) -> Floats:
        return self.family.hs_norms(self.data, self.workers)

    @cached_property
    def spectra(self) -> Spectra:
        return self.family.spectra(self.data, self.hs)

    def row_norm(self, p: float) -> float:
        """The root of the sum of the rows' squared dual norms."""
        if p not in self._row_norms:
            self._row_norms[p] = lp_norm(self.family.row_norms(self.data, p, self.workers), 2)
        return self._row_norms[p]

    def draw(self, signs: Signs, p: float) -> Floats:
        samples, hs = self.family.sample(self.data, signs, p, self.workers)
        vars(self).setdefault("hs", hs)
        return samples

    def sensitivity_and_ceiling(self, p: float, sharp: bool, rest: float) -> tuple[float, float]:
        """Bounds on the length of the linear forms whose maximum is a draw, and on a draw's expectation.

        `rest` is the root of a tail.
        """
        spectra = self.spectra if sharp else Spectra.of_traces(self.hs)
        by_operators = largest(spectra.op) if p == np.inf else lp_norm(spectra.op, p)
        by_columns = self.family.sensitivity(self.hs)
        # A draw is at most `by_columns` times the largest signed sum of a column of length 1.
        ceiling = (by_columns * sqrt(2 * log(2 * max(self.family.width, 1))) + rest) * ROUND_UP
        return min(by_operators, by_columns), min(moment_bound(spectra, p, rest), ceiling)

    def signed_sums(self, signs: Signs, unit: float = 1.0) -> Floats:
        """unit * signs @ X, as (draws, columns)."""
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self._column_sums(signs)
            sums *= unit
        if not (np.isfinite(sums.max()) and np.isfinite(sums.min())):
            raise ValueError("X is too large: its signed sums would overflow float64; rescale it")
        return sums.T

    def _column_sums(self, signs: Signs) -> Floats:
        """(columns, draws), in an array of its own."""
        self.data.require_finite()
        return all_signed_sums(self.data, signs, self.workers)
