"""MCP and SCAD: the Python side of the compiled descent to a stationary point.

The penalty lies below its tangent, which is a group Lasso with other weights, and a solution's gap is that of its
tangent. A group is flat where its slope is 0, so that the tangent does not penalise it. The compiled loop solves its
own Newton systems, and calls the hooks here for those that are large or nearly singular.
"""

from collections.abc import Callable
from functools import cached_property, partial
from weakref import proxy

import numpy as np

from structsparse_ext._solver.path import BlockDescent, ConcaveDescent

from ..._base.checks import Floats, Indices, Mask
from ...losses import Point
from ...structures.sets import SetFamily
from ..problem import Problem
from ..solutions import Diagnosis, Solution, Solutions, Start
from .blocks import BlockMethod, CorePoint, Hooks, from_core, to_core
from .newton import Support, newton_step

STRETCH_RANGE = (1e-200, 1e200)
FAR = 1000  # times the coefficients; unless they separate the rows, the loss is huge there


class ConcaveMethod(BlockMethod):
    family: SetFamily

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # It takes a norm to the units of a threshold.
        self.stretch = self.design.unit * self.design.unit * (self.loss.slope_unit / self.loss.unit)
        if not STRETCH_RANGE[0] < self.stretch < STRETCH_RANGE[1]:
            raise ValueError("a concave penalty needs X on a scale from 1e-100 to 1e100; rescale or standardize it")
        self.diagnoses: list[Diagnosis] = []  # one for each alpha of the compiled loop's latest run

    def loop(self) -> tuple[Callable[..., BlockDescent], Hooks]:
        shape = self.terms.shape
        assert shape is not None
        descent = partial(ConcaveDescent, shape.gamma, shape.knee, self.stretch, self.null_slope, self.null_mass)
        return descent, ConcaveHooks(proxy(self))

    @cached_property
    def null_slope(self) -> float:
        """The largest norm of a group's gradient in the best model on the unpenalised columns."""
        gradient = (
            self.first_gradient if self.yardstick != self.null.value and self.alpha_max else self.design.null_gradient
        )
        norms = self.family.part_norms(gradient[self.family.members])
        return float(norms[self.family.weights < np.inf].max(initial=0)) or 1.0

    def start_from(self, start: Start) -> None:
        super().start_from(start)
        self.separating = self.always_separating

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if 0 < alpha < self.alpha_max and self.terms.has_norm:
            solution = self.iterate(alpha, tol, max_iter)
            solution.diagnosis = self.diagnoses[-1]
            return solution
        self.separating = self.always_separating
        solution = super().solve(alpha, tol, max_iter)
        solution.diagnosis = solution.diagnosis._replace(stationarity=self._convex_stationarity(solution, alpha))
        return solution

    def _convex_stationarity(self, solution: Solution, alpha: float) -> float:
        """Of the empty model, or of a model without the norm. In both, every group with a threshold is zero."""
        family, coef = self.family, solution.coef.dense()
        alpha = min(alpha, self.alpha_max) if self.terms.has_norm else alpha
        gradient = self.design.correlate(solution.point.residual) - 2 * self.ridges(alpha) * coef
        gradient = np.where(coef == 0, self.design.feasible(gradient), gradient)
        kept = family.weights < np.inf
        thresholds = alpha * self.terms.has_norm * family.weights[kept]
        return float((family.part_norms(gradient[family.members])[kept] - thresholds).max(initial=0)) / self.null_slope

    def _descend(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        self.diagnoses = []
        found = super()._descend(alphas, tol, max_iter, duals)
        found.diagnoses = self.diagnoses
        return found


class ConcaveHooks(Hooks):
    """`slopes` and `curvatures` have an entry for each block, and are the penalty's derivatives at its norm."""

    method: ConcaveMethod

    def finish(self, stationarity: float) -> None:
        self.method.diagnoses.append(self.method.diagnosis()._replace(stationarity=stationarity))

    def concave_step(
        self, x: Floats, gradient: Floats, point: CorePoint, alpha: float, slopes: Floats, curvatures: Floats
    ) -> Floats:
        method, blocks = self.method, self.method.blocks
        tangent = SetFamily(blocks.width, blocks.starts, blocks.members, slopes / alpha)
        support = Support(tangent, method.form.l1_weights, method.design.positive, x, alpha)
        support.bends = curvatures[support.groups]
        at = from_core(point, method.loss)
        ridges = method.damped_ridges(alpha, blocks.members[(slopes == 0)[blocks.owners]])
        with np.errstate(all="ignore"):  # an indefinite system may give anything, and the caller checks the step
            x[support.at] = newton_step(method.design, method.loss, at, support, gradient, ridges)
        return x

    def minimize_flat(
        self, x: Floats, coef: Floats, point: CorePoint, alpha: float, slopes: Floats
    ) -> tuple[Floats, CorePoint, bool]:
        method, ridges = self.method, self.method.ridges(alpha)
        flat = (slopes == 0)[method.blocks.owners]
        columns = np.unique(method.blocks.members[flat])
        start = from_core(point, method.loss)
        may_diverge = method.loss.may_diverge and not np.any(ridges)
        # Newton's method would only crawl after a separation, whether an earlier alpha found it or this one does.
        if method.separating > method.always_separating or (may_diverge and self._separates(start, coef, columns, FAR)):
            return x, point, False
        best, is_optimal = method.minimize_unpenalized(start, coef, method.minimizer(columns, ridges))
        if may_diverge and not method.separating:  # the steps can get so far out that none of them shows it
            self._separates(best, coef, columns, 2)
        return self._with_flat(x, coef, flat), to_core(best), is_optimal and best.intercept_optimal

    def _with_flat(self, x: Floats, coef: Floats, flat: Mask) -> Floats:
        """x, changed on its `flat` members so as to add up to `coef` on their columns."""
        blocks, positive = self.method.blocks, self.method.design.positive
        indices = np.flatnonzero(flat)
        columns, first = np.unique(blocks.members[indices], return_index=True)
        if positive is not None:  # one part takes all, since a share of the change could make it negative
            x[np.isin(blocks.members, columns[positive[columns]])] = 0
        x[indices[first]] += (coef - blocks.assemble(x))[columns]
        return x

    def _separates(self, point: Point, coef: Floats, columns: Indices, factor: float) -> bool:
        """Whether these columns' coefficients can grow by `factor` at no cost. If so, the method is told of them."""
        method = self.method
        change = method.design.times(columns, coef[columns])
        grown = point.scores + (factor - 1) * change, factor * point.intercept
        if not (np.ptp(change) > 1 and method.loss.at(*grown).value <= point.value):
            return False
        method.separating |= set(columns[coef[columns] != 0].tolist())
        return True
