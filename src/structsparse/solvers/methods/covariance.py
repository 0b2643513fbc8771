"""The block solver on the columns' covariances, whose steps cost d operations a column where the rows' cost n."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from structsparse_ext._columns import Columns
from structsparse_ext._descent import Model
from structsparse_ext._iterate import Iterate
from structsparse_ext._matrix import Matrix

from ..._base.checks import Floats, Indices
from ..._matrix.data import EVERY
from ...structures.sets import SetFamily
from ..design import Design
from ..gram.products import ROUNDING, covariances
from ..losses import Point
from .blocks import BlockSolver
from .newton import Inverse, Support, newton_seconds
from .working_set import WorkingSet

FACTORED_AT_ONCE = 2**15  # entries in all the blocks' Gram matrices; few enough that NumPy's overhead dominates


@dataclass(slots=True)
class Summarised(Point):
    """A point without its rows: `residual` is the rows' residual times the design."""

    aligned: float = 0.0  # coef @ residual
    rounding: float = 0.0  # what rounding may hide of the dual norm


class CovarianceSet(WorkingSet):
    def __init__(self, design: Design, blocks: SetFamily, ridge: float, gram: Floats) -> None:
        super().__init__(design, blocks, False, ridge)
        self.gram, self.ones = gram, np.ones(design.d)
        self.cache = Columns(design.d, design.d)
        self.cache.register(design.every, Matrix(gram.T), design.every)

    def forget_curvatures(self, exact_from_now: bool = False) -> None:
        super().forget_curvatures(exact_from_now)
        self.all_known = False

    def model(self, iterate: Iterate, alpha: float, point: Point, varying: bool) -> Model:
        groups, sizes = iterate.groups, self.blocks.sizes
        if not self.all_known and not self.known[groups].all():
            if sizes @ sizes <= FACTORED_AT_ONCE:
                groups, self.all_known = np.flatnonzero((sizes > 0) & (self.blocks.weights < np.inf)), True
            self._factor(groups[~self.known[groups]], point.curvature, 1.0)
        by_column = self.ones, self.means, self.design.spreads
        return Model(iterate, self.cache, self.curvatures, alpha, *by_column, None, 1, self.ridge, point.value, True)

    def grams(self, columns: Indices, factors: Floats, weights: Floats | None, mass: float) -> Floats:
        return self.gram[columns[:, :, None], columns[:, None, :]] * (factors[:, :, None] * factors[:, None, :])


class CovarianceSolver(BlockSolver):
    """For least squares with alpha > 0 and every column penalised.

    Covariances square the condition number, so the gap allows for their rounding, and may stall where the
    rows' would not.
    """

    working_set: CovarianceSet

    def __init__(self, rows: BlockSolver) -> None:
        design = rows.design
        super().__init__(design, rows.sets, rows.loss, rows.null, rows.ridge, rows.q)
        gram = covariances(design, self.loss.weights)
        gram *= design.scale
        gram *= design.scale[:, None]
        self.gram, self.working_set = Matrix(gram.T), CovarianceSet(design, self.blocks, self.ridge, gram)
        self._column_seconds = 3e-10 * design.d
        means = 0 if design.far_from_origin else design.means * design.scale
        self.magnitudes = np.hypot(design.spreads, means)
        self.reach = ROUNDING * self.sets.vector_dual_norm(self.magnitudes, np.inf)
        self.point = self.first_point = self.point_at(self.coef)
        self.resolution = 1e-14 * self.null.value
        if rows.coef.any():
            self.start_from(rows.coef, rows.x)

    def point_at(self, coef: Floats) -> Point:
        used, first = coef.nonzero()[0], self.design.null_gradient
        values = coef[used]
        residual = first - self.gram.combine(used, values)
        aligned = float(coef.dot(residual))
        value = max(self.null.value - (float(coef.dot(first)) + aligned) / 2, 0)
        rounding = self.reach * (float(self.magnitudes[used].dot(np.abs(values))) + sqrt(2 * self.null.value))
        return Summarised(values[:0], self.null.intercept, value, residual, self.loss.weights, None, aligned, rounding)

    def dual_value(self, point: Point, shrink: float) -> float:
        assert isinstance(point, Summarised)
        return shrink * (2 * point.value + point.aligned) - shrink**2 * point.value

    def _gap(self, alpha: float, dual_norm: float) -> tuple[float, float]:
        assert isinstance(self.point, Summarised)
        return super()._gap(alpha, dual_norm + self.point.rounding)

    def _anchor(self) -> None:
        """Every column's gradient is known, so there is nothing to screen."""

    def _correlations(self, columns: Indices | None) -> Floats:
        return self.point.residual[EVERY if columns is None else columns]

    def _evaluate(self, alpha: float) -> float:
        self.gradient[:] = self.point.residual - 2 * self.ridge * self.coef if self.ridge else self.point.residual
        return self._gap(alpha, self.state.score(False))[0]

    def _newton_seconds(self, members: int, groups: int) -> float:
        return newton_seconds(0, members, groups, False)

    def _newton_inverse(self, support: Support) -> Inverse:
        gram = self.working_set.grams(support.columns[None], support.factors[None], None, 1)[0]
        return support.inverse_from(gram, self.ridge)

    def _line(self, new: Floats) -> Callable[[float], Point]:
        return lambda share: self.point_at(self.coef)
