"""The columns whose Gram matrix a pass returns."""

import numpy as np

from ... import limits
from ..._base.checks import Floats, Indices, sum_by
from ...structures.blocks import blocks_of
from ..problem import Problem
from .design import is_dense, require_working_set

FEW = 64  # columns, whose Gram matrix costs little beside reading them
MIN_GROWTH = 100  # columns; a working set has room for these, or for as many again as are in use


class WorkingSets:
    def __init__(self, problem: Problem) -> None:
        design, family = problem.linear
        self.family = family
        self.form = blocks_of(family)
        self.d = problem.data.d
        self.live = design.scale[: self.d] > 0
        self.free = self._columns(family.free)
        self.reachable = self._columns(family.reachable)
        self.copies = problem.loss.outputs if problem.loss.compiled.is_coupled else 1  # of a column, in a Gram matrix
        few = len(self.reachable) * self.copies <= min(FEW, limits.STREAMED_COLUMNS)
        self.is_whole = is_dense(family, problem.options) or few

    def _columns(self, places: Indices) -> Indices:
        """Those of X that these coefficients belong to, but for the constant ones."""
        columns = np.unique(places % self.d)
        return columns[self.live[columns]]

    def checked(self, columns: Indices) -> Indices:
        require_working_set(len(columns) * self.copies)
        return columns

    def in_use(self, coef: Floats) -> Indices:
        return np.union1d(self.free, self._columns(np.flatnonzero(coef)))

    def fits(self, columns: Indices) -> bool:
        return len(columns) * self.copies <= limits.STREAMED_COLUMNS

    def _violating(self, coef: Floats, z: Floats, level: float, curvature: float) -> tuple[Indices, Indices]:
        """The columns that would move under this alpha, the most urgent first; and for each a label of its group."""
        if (form := self.form) is None:
            # A point that is best on a working set is best of all, if a proximal step keeps to that set.
            sizes = np.abs(self.family.proximal().step(coef + z / curvature, level / curvature, 0.0))
            order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
            return order % self.d, order
        sets = form.sets
        negative_gradient = np.abs(z[sets.members]) * (1 if sets.factors is None else sets.factors)
        if form.l1_weights is not None:
            negative_gradient = np.maximum(negative_gradient - level * form.l1_weights, 0)
        scores = np.sqrt(sum_by(sets.owners, negative_gradient**2, sets.count)) * sets.finite_scales
        members = np.flatnonzero((scores[sets.owners] > level) & (negative_gradient > 0))
        members = members[np.argsort(-scores[sets.owners[members]], kind="stable")]
        return sets.members[members] % self.d, sets.owners[members]

    def lacks(self, held: Indices, coef: Floats, z: Floats, alpha: float, curvature: float) -> bool:
        """Whether some column outside `held` violates the conditions for a minimum."""
        wanted = self.reachable if self.is_whole else self._columns(self._violating(coef, z, alpha, curvature)[0])
        return not np.isin(wanted, held).all()

    def choose(self, coef: Floats, z: Floats, alpha: float, level: float, curvature: float) -> Indices:
        """The columns in use, and whole groups of those that would enter by the time alpha has fallen to `level`."""
        if self.is_whole:
            return self.checked(self.reachable)
        used = self.in_use(coef)
        most = limits.STREAMED_COLUMNS // self.copies
        room = most if self.form is None else min(len(used) + max(len(used), MIN_GROWTH), most)
        chosen = used
        for threshold in (alpha, level):
            columns, groups = self._violating(coef, z, threshold, curvature)
            firsts = np.sort(np.unique(columns, return_index=True)[1])
            new = firsts[self.live[columns[firsts]] & ~np.isin(columns[firsts], chosen)]
            ends = np.append(np.flatnonzero(np.diff(groups[new])) + 1, len(new))
            taken = ends[ends <= room - len(chosen)].max(initial=0)
            if threshold == alpha:  # without one violating group there is no way on
                taken = max(taken, ends[0])
            chosen = np.union1d(chosen, columns[new[:taken]])
        return self.checked(chosen)
