"""Fits with `penalty="mcp"` or `"scad"`."""

from ..._base.checks import Floats, some
from ..._base.report import at_most
from ...structures.sets import SetFamily
from ..fitter import Fitter
from ..problem import Problem
from ..results import Fit
from .reweighted import ReweightedSolver
from .shapes import SHAPES


class ConcaveFitter(Fitter):
    solver: ReweightedSolver

    def __init__(self, problem: Problem) -> None:
        design, family, options = problem.design, problem.family, problem.options
        assert design is not None and isinstance(family, SetFamily) and options.gamma is not None
        terms = problem.terms.scaled(design.unit)
        shape = SHAPES[options.penalty](options.gamma)
        super().__init__(problem, ReweightedSolver(design, family, problem.loss, problem.null, terms, shape))

    def fits(self, alphas: Floats) -> list[Fit]:
        fits = []
        for alpha in alphas[:, None]:  # one at a time, since the solver describes only its last solution
            (fit,) = super().fits(alpha)
            distance = self.solver.stationarity
            vars(fit).update(stationarity=distance, converged=fit.converged and distance <= self.options.tol)
            fits.append(fit)
        return fits

    def failure(self, fits: list[Fit]) -> str | None:
        if message := super().failure(fits):
            worst = max(fit.stationarity or 0 for fit in fits)
            return f"{message}. The largest stationarity is {at_most(worst, 3, 'e')}"
        return None

    def _cause(self, worst: Fit) -> str:
        if not self.solver.separating or self.solver.always_separating:
            return super()._cause(worst)
        places = sorted({j % self.problem.data.d for j in self.solver.separating})
        columns = [j if self.column_names is None else self.column_names[j] for j in places]
        return (
            f"{self.setting.loss_function.divergence}, on some rows or all, by the columns {some(columns)}, and "
            f"penalty={self.options.penalty!r} does not keep their coefficients finite; raise alpha, or use mix < 1"
        )
