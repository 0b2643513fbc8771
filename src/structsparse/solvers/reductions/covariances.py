"""Least squares on covariances: with K responses, a square root of them poses the same problem on d + K rows.

Covariances square the condition number, so the gaps allow for their rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..._base.checks import Floats, Indices, Mask, conjugate
from ...structures.base import Family
from ..methods.hessian import Hessian
from ..options import Options
from ..problem import least_squares
from ..solutions import Solutions, Start
from ..solver import Solver
from ..units import Units
from .cross_products import CrossProducts

INNER_SHARE = 0.9  # of tol; the rest is for rounding
Duals = Callable[[Solutions], Sequence[Floats | partial[Floats]]]


def first_spoilt(found: Solutions, tol: float, max_iter: int) -> int | None:
    """The index of the first solution whose gap rounding keeps above tol, if there is one."""
    stalled = np.flatnonzero(~(found.gaps <= tol) & (found.n_iter < max_iter)).tolist()
    return next((index for index in stalled if not found.diagnoses[index].diverging), None)


class Covariances:
    """It uses up `sums`, which are over so many `rows`. `duals` gives the solutions' dual points on those rows."""

    def __init__(
        self,
        sums: CrossProducts,
        outputs: int,
        family: Family,
        options: Options,
        positive: Mask | None,
        rows: int,
        duals: Duals | None = None,
    ) -> None:
        self.outputs = outputs
        self.duals = duals
        self.means = sums.means
        root, self.rounding = sums.square_root()
        d = root.shape[1] - (outputs or 1)
        problem = least_squares(root[:, :d], root[:, d:] if outputs else root[:, d], family, options, positive)
        self.problem = replace(problem, response=replace(problem.response, rows=rows, weight=sums.weight))
        self.design, self.family = problem.linear
        self.units = Units.of_columns(problem.loss, self.design, self.family)
        # That of one response: the design repeats the spreads for each.
        self.reach = self.family.largest_dual_norm(self.design.stds, conjugate(options.q)) / (outputs or 1) ** 0.5

    def forward(self, start: Start) -> Start:
        return start

    def solve(self, inner: Solver, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        found = inner.path(alphas, INNER_SHARE * tol, max_iter, False)
        found.intercepts = self.means[-(self.outputs or 1) :] - found.coefs.times(self.means, self.outputs)
        if inner.yardstick:
            self._allow_for_rounding(inner, alphas, found)
        if duals and self.duals:  # the spoilt ones are solved again
            kept = first_spoilt(found, tol, max_iter)
            found.duals = [] if kept == 0 else self.duals(found if kept is None else found.part(0, kept))
        return found

    def _allow_for_rounding(self, inner: Solver, alphas: Floats, found: Solutions) -> None:
        """The dual point shrinks by what rounding may hide of its dual norm, and the gap grows to match.

        It works in the design's units, where no square can overflow.
        """
        design, loss, options, null = self.design, self.problem.loss, self.problem.options, self.problem.null.value
        coefs = found.coefs._replace(values=found.coefs.values.copy())
        coefs.scale(1 / np.where(self.units.scale > 0, self.units.scale, 1))
        to_design = options.norm_share * design.unit * loss.slope_unit
        with np.errstate(over="ignore"):
            alphas = alphas * to_design
        thresholds = alphas * bool(options.mix)
        dual_norms = np.minimum(thresholds, inner.alpha_max * to_design) if options.mix else thresholds
        before = found.dual_scales
        # A residual is a combination of the columns and y, whose absolute terms add up to its size. A group's gradient
        # and the loss err by the l2 norm of the responses' sizes, which the triangle inequality bounds by this.
        absolute = coefs._replace(values=np.abs(coefs.values))
        terms = np.linalg.norm(absolute.times(design.stds, self.outputs or 1), axis=1)
        sizes = terms + np.sqrt(2 * null)
        # The residual may have a part along the unpenalised columns, which the dual point must lose.
        leaks = self.rounding * sizes * np.array([self._magnification(alpha) for alpha in alphas.tolist()])
        with np.errstate(invalid="ignore"):
            hidden = before * (self.rounding * sizes + leaks) * self.reach
            after = before * np.where(thresholds > 0, np.fmin(thresholds / (dual_norms + hidden), 1), 1)
            leaked = leaks * (leaks + terms * (thresholds > 0))
        # The dual objective is linear * s - quadratic * s**2. Leaving out the ridge of `mix` only makes more seem lost.
        linear = 2 * null - coefs.times(design.null_gradient)
        squares = coefs._replace(values=coefs.values**2).times(np.ones(design.d))
        quadratic = found.losses * loss.unit * loss.slope_unit + self.problem.terms.ridge * squares
        lost = np.maximum((before - after) * (linear - quadratic * (before + after)), 0)
        rounded = (np.diff(coefs.pointers) > 0) * self.rounding * sizes**2
        found.gaps = found.gaps + (lost + leaked + rounded) / (inner.yardstick * loss.unit * loss.slope_unit)
        found.dual_scales = after

    def _magnification(self, alpha: float) -> float:
        """From errors in the slopes of the columns that pay no norm, to the residual's length along them."""
        terms = self.problem.terms
        if not (alpha and terms.has_norm):
            return self._inverse_root(self.family.reachable, terms.ridges(alpha, self.family))
        return self._free_magnification

    @cached_property
    def _free_magnification(self) -> float:
        return self._inverse_root(self.family.free, self.problem.terms.ridge)

    def _inverse_root(self, columns: Indices, ridges: Floats | float) -> float:
        """sqrt(the number of columns / the least eigenvalue of their correlations), unless rounding hides that."""
        design = self.design
        columns = columns[(design.scale[columns] > 0) & (columns < design.data.d)]
        if not len(columns):
            return 0.0
        matrix = Hessian(design, self.problem.loss, self.problem.null, columns).dense()
        matrix = matrix + np.diag(2 * np.broadcast_to(ridges, design.d)[columns])
        stds = design.stds[columns]
        least = np.linalg.eigvalsh(matrix / stds / stds[:, None])[0] - 2 * len(columns) * self.rounding
        return float(np.sqrt(len(columns) / least)) if least > 0 else np.inf
