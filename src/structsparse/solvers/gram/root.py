"""The Gram route: with K responses, a square root of the cross products poses the same problem on d + K rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..._base.checks import Floats, Indices
from ..base import LinearSolver, Solutions, Solver, SparseRows
from ..fitter import Fitter
from ..methods.hessian import Hessian
from ..options import Options, positive_columns
from ..problem import Problem
from ..results import Fit, Setting
from .products import CrossProducts

SOLVER_SHARE = 0.9  # of tol; the rest is for rounding


@dataclass(frozen=True)
class Source:
    """What the cross products came from. `duals(fits, shrinks)` gives each fit's dual point on its rows."""

    setting: Setting
    options: Options
    duals: Callable[[list[Fit], Floats], Sequence[Floats] | Floats] | None
    alpha_max: float | None = None  # if the rows have told it
    is_streamed: bool = False  # each return to the rows costs passes, so even alpha = 0 is tried without them


def root_problem(sums: CrossProducts, source: Source) -> tuple[Problem, float]:
    """Also the rounding in its cross products, relative to the two columns' spreads."""
    rows, rounding = sums.square_root()
    d = rows.shape[1] - (source.setting.outputs or 1)
    positive = positive_columns(source.options.positive, d, source.setting.feature_names)
    options = replace(source.options, fit_intercept=False, positive=False if positive is None else positive)
    y = rows[:, d:] if source.setting.outputs else rows[:, d]
    return Problem(rows[:, :d], y, source.setting.structure, None, options), rounding


class GramFitter(Fitter):
    """Covariances square the condition number, so its gaps allow for their rounding.

    Where that keeps a gap above tol, the rest of the path goes to `rows()`.
    """

    solver: LinearSolver

    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        means: Floats,
        rounding: float,
        source: Source,
        rows: Callable[[], Fitter],
    ) -> None:
        super().__init__(problem, solver)
        self.setting = source.setting
        self.source = source
        self.means = means
        self.rounding = rounding
        self.rows = rows
        self.fallback: Fitter | None = None
        self.start: Fit | ArrayLike | None = None
        self.responses = self.setting.outputs or 1
        # That of one response: the design repeats the spreads for each.
        self.reach = self.solver.family.largest_dual_norm(self.solver.design.spreads, solver.p) / self.responses**0.5

    @property
    def alpha_max(self) -> float:
        return super().alpha_max if self.source.alpha_max is None else self.source.alpha_max

    def start_from(self, start: Fit | ArrayLike) -> None:
        super().start_from(start)
        self.start = start

    def intercepts(self, centred: Floats, coefs: SparseRows) -> Floats:
        intercepts = self.means[-self.responses :] - self._by_response(coefs, self.means)
        return intercepts if self.setting.outputs else intercepts[:, 0]

    def _by_response(self, coefs: SparseRows, vector: Floats) -> Floats:
        """coef @ vector[:d], as (fits, responses)."""
        if self.responses == 1:
            return coefs.times(vector)[:, None]
        responses, columns = np.divmod(coefs.places, self.problem.data.d)
        firsts = np.arange(len(coefs.pointers) - 1) * self.responses
        cells = firsts.repeat(np.diff(coefs.pointers)) + responses
        sums = np.bincount(cells, coefs.values * vector[columns], len(firsts) * self.responses)
        return sums.astype(np.float64).reshape(-1, self.responses)  # it counts in integers if there are no terms

    def fits(self, alphas: Floats) -> list[Fit]:
        fits: list[Fit] = []
        if self.fallback is None:
            fits = self._on_covariances(alphas if self.source.is_streamed else alphas[alphas > 0])
        if len(fits) < len(alphas):
            if self.fallback is None:
                self.fallback = self.rows()
                if self.start is not None:
                    self.fallback.start_from(self.start)
            fits += self.fallback.fits(alphas[len(fits) :])
        return fits

    def _on_covariances(self, alphas: Floats) -> list[Fit]:
        """Up to the first fit that needs the rows."""
        fits: list[Fit] = []
        shrinks: list[float] = []
        # The root's own alpha_max differs by rounding, and must not let a group in above the true one.
        raised = alphas
        if self.options.mix:
            raised = np.where(alphas >= self.alpha_max, np.maximum(alphas, super().alpha_max * (1 + 1e-15)), alphas)
        for stretch, solutions in self.stretches(raised, SOLVER_SHARE * self.options.tol, False):
            stretch = alphas[len(fits) : len(fits) + len(stretch)]
            self._allow_for_rounding(self.scaled(stretch), solutions)
            fits += self.to_fits(stretch, solutions)
            shrinks += solutions.shrinks.tolist()
        short = [place for place, fit in enumerate(fits) if not fit.converged and fit.n_iter < self.options.max_iter]
        self.start = fits[short[0] if short else -1] if fits else self.start
        del fits[short[0] if short else len(fits) :]
        if fits and self.options.duals and self.source.duals:
            for fit, dual in zip(fits, self.source.duals(fits, np.array(shrinks[: len(fits)])), strict=True):
                vars(fit)["dual"] = dual
        return fits

    def _allow_for_rounding(self, alphas: Floats, solutions: Solutions) -> None:
        """The dual point shrinks by what rounding may hide of its dual norm, and the gap grows to match."""
        solver, coefs = self.solver, solutions.coefs
        if not (null := solver.null.value):
            return
        # A residual is a combination of the columns and y, whose absolute terms add up to its size. A group's gradient
        # and the loss err by the l2 norm of the responses' sizes, which the triangle inequality bounds by this.
        absolute = coefs._replace(values=np.abs(coefs.values))
        terms = np.linalg.norm(self._by_response(absolute, solver.design.spreads), axis=1)
        sizes = terms + np.sqrt(2 * null)
        thresholds = alphas * solver.terms.has_norm
        # The residual may have a part along the unpenalised columns, which the dual point must lose.
        leaks = self.rounding * sizes * np.array([self._magnification(alpha) for alpha in alphas.tolist()])
        dual_norms = np.minimum(thresholds, solver.alpha_max)
        with np.errstate(invalid="ignore"):
            hidden = solutions.shrinks * (self.rounding * sizes + leaks) * self.reach
            kept = np.where(thresholds > 0, np.minimum(thresholds / (dual_norms + hidden), 1), 1)
            leaked = leaks * (leaks + terms * (thresholds > 0))
        # The dual objective is linear * s - quadratic * s**2.
        linear = 2 * null - coefs.times(solver.design.null_gradient)
        squares = coefs._replace(values=coefs.values**2).times(np.ones(solver.design.d))
        quadratic = solutions.losses + solver.terms.ridge * squares  # without the ridge of `mix`, more seems lost
        before = solutions.shrinks
        after = before * kept
        lost = np.maximum((before - after) * (linear - quadratic * (before + after)), 0)
        used = np.diff(coefs.pointers) > 0
        solutions.gaps = solutions.gaps + (lost + leaked + used * self.rounding * sizes**2) / solver.yardstick
        solutions.shrinks = after

    def _magnification(self, alpha: float) -> float:
        """From errors in the slopes of the columns that pay no norm, to the residual's length along them."""
        solver = self.solver
        if not (alpha and solver.terms.has_norm):
            return self._inverse_root(solver.family.reachable, solver.ridges(alpha))
        return self._free_magnification

    @cached_property
    def _free_magnification(self) -> float:
        return self._inverse_root(self.solver.family.free, self.solver.terms.ridge)

    def _inverse_root(self, columns: Indices, ridges: Floats | float) -> float:
        """sqrt(the number of columns / the least eigenvalue of their correlations), unless rounding hides that."""
        design = self.solver.design
        columns = columns[(design.scale[columns] > 0) & (columns < design.data.d)]
        if not len(columns):
            return 0.0
        matrix = Hessian(design, self.solver.loss, self.solver.null, columns).dense()
        matrix = matrix + np.diag(2 * np.broadcast_to(ridges, design.d)[columns])
        spreads = design.spreads[columns]
        least = np.linalg.eigvalsh(matrix / spreads / spreads[:, None])[0] - 2 * len(columns) * self.rounding
        return float(np.sqrt(len(columns) / least)) if least > 0 else np.inf

    def failure(self, fits: list[Fit]) -> str | None:
        return self.fallback.failure(fits) if self.fallback else super().failure(fits)
