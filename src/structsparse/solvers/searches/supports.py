"""Fits without a penalty, on a choice of groups. Their "loss" includes the ridge."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.subset import SmallFits

from ..._base.checks import Floats, Indices
from ..._matrix.nonzeros import Sparse
from ...losses import Point
from ...structures.sets import SetFamily
from ..methods.base import LinearMethod
from ..methods.hessian import Hessian
from ..methods.unpenalized import MAX_FACTORED
from ..terms import ridge_term

Choice = tuple[int, ...]  # groups, in increasing order
MAX_SMALL = 256  # columns; on more, the matrix products of the general method are faster
# Newton's decrements, relative to the yardstick, at which a fit stops.
PROVED = 1e-14
COMPARED = 1e-8
# Work is counted in nominal nanoseconds, so that results do not depend on the machine's speed.
CALL_WORK = 4e4
HARD_FIT_WORK = 3e6
GRAM_WORK = 0.04  # for each row and pair of columns
SPECTRUM_WORK = 0.5  # times the cube of the columns
USUAL_HESSIANS = 3  # in a fit that is not least squares


class Support(NamedTuple):
    groups: Choice
    entries: Sparse
    value: float
    lower: float  # `value`, or 0 if that is not known to be the least

    @property
    def coef(self) -> Floats:
        return self.entries.dense()


class Supports:
    """`candidates` are the groups that count. Those of weight 0 are in every fit, and those of weight inf in none."""

    def __init__(self, method: LinearMethod) -> None:
        assert isinstance(method.family, SetFamily)
        self.method = method
        self.family = family = method.family
        useful = method.design.scale > 0
        useful[family.free] = False
        self.useful = useful
        self.norming = np.divide(
            1, method.design.stds, out=np.zeros(len(useful)), where=useful & (method.design.stds > 0)
        )
        self.sizes = np.bincount(family.owners[useful[family.members]], minlength=family.count)
        self.candidates = np.flatnonzero((self.sizes > 0) & (family.weights < np.inf))
        self.every_column = self.columns(self.candidates.tolist())
        self.ridge = float(method.terms.ridge)
        design, loss = method.design, method.loss
        self.small = SmallFits(
            design.compiled, loss.compiled, self.ridge, design.positive, method.null.value, MAX_SMALL
        )
        self.empty = Support((), Sparse.of(np.zeros(design.d)), method.null.value, 0.0)
        self.fits = 0
        self.work = 0.0
        self.easy_work = 0.0  # what the same fits were expected to take

    def members(self, groups: Indices) -> Indices:
        """Group after group, the columns that are neither constant nor in every fit."""
        columns = self.family.members[self.family.kernel.positions(groups)]
        return columns[self.useful[columns]]

    def columns(self, groups: Sequence[int]) -> Indices:
        return np.union1d(self.method.free.columns, self.members(np.array(groups, np.int64)))

    def largest(self, latent: Floats, k: int) -> list[int]:
        """The candidates with the k largest parts, if so many are not zero."""
        stds = self.method.design.stds[self.family.members]
        sizes = self.family.part_norms(latent * stds)[self.candidates]
        order = np.argsort(-sizes, kind="stable")[:k]
        return self.candidates[order[sizes[order] > 0]].tolist()

    def has_bound(self, groups: Sequence[int]) -> bool:
        """Whether the fit on all these groups can be factored, and can have a loss above 0."""
        count = len(self.columns(groups))
        return count <= MAX_FACTORED and bool(self.ridge or count < self.method.loss.size)

    def fit_work(self, count: float) -> float:
        """What an easy fit on so many columns is expected to take."""
        step = self.small.step_work(int(count))
        if count > MAX_SMALL:
            step += SPECTRUM_WORK * count * min(count, self.method.loss.size) ** 2
        return CALL_WORK + step * (1 if self.method.loss.is_quadratic else USUAL_HESSIANS)

    def fit(self, groups: Iterable[int], start: Support, proves: bool = True, goal: float = 0.0) -> Support:
        """Unless it `proves`, the value is only good enough to compare. It may stop once that is below `goal`."""
        groups = tuple(sorted(groups))
        columns = self.columns(groups)
        entries = Sparse(start.entries.shape, columns, start.coef[columns])
        self.fits += 1
        self.easy_work += self.fit_work(len(columns))
        if len(columns) <= MAX_SMALL:
            tolerance = (PROVED if proves else COMPARED) * self.method.yardstick
            before = self.small.work
            value, is_optimal = self.small.fit(columns, entries.values, tolerance, goal, proves)
            self.work += CALL_WORK + self.small.work - before
            if is_optimal or not proves or value < goal:
                return Support(groups, entries, value, value if is_optimal else 0.0)
        return self.hard_fit(groups, Support(groups, entries, 0.0, 0.0))[0]

    def hard_fit(self, groups: Choice, start: Support) -> tuple[Support, Point, frozenset[int]]:
        """By the method that copes with separation and collinearity. Also the point, and the columns that separate."""
        method = self.method
        minimizer = method.minimizer(self.columns(groups), self.ridge)
        point = method.point_at(start.coef)
        if not (point.intercept_optimal and point.value < method.null.value):
            start, point = self.empty, method.null
        point, values, is_optimal = minimizer.minimize(point, start.coef[minimizer.columns])
        self.work += HARD_FIT_WORK + self.fit_work(len(values))
        value = point.value + ridge_term(self.ridge, values)
        entries = Sparse(start.entries.shape, minimizer.columns, values)
        lower = value if is_optimal and point.intercept_optimal else 0.0
        return Support(groups, entries, value, lower), point, frozenset(minimizer.separating)

    def slopes(self, support: Support) -> tuple[Point, Floats]:
        """Its point, and minus the gradient in all the columns."""
        coef = support.coef
        point = self.method.point_at(coef)
        return point, self.method.design.correlate(point.residual) - 2 * self.ridge * coef

    def hessian(self, point: Point, columns: Indices) -> Floats:
        """With the ridge. That of least squares is the same at every point, so most of it is worth keeping whole."""
        if self.method.loss.is_quadratic and len(self.every_column) <= 2 * len(columns):
            places = np.searchsorted(self.every_column, columns)
            matrix = self._whole_hessian[places][:, places]
        else:
            matrix = Hessian(self.method.design, self.method.loss, point, columns).dense()
        matrix[np.diag_indices(len(columns))] += 2 * self.ridge
        return matrix

    @cached_property
    def _whole_hessian(self) -> Floats:
        return Hessian(self.method.design, self.method.loss, self.method.null, self.every_column).dense()
