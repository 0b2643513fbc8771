"""A checked problem: chooses the solver, and converts between the user's units and the solver's."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .._base.checks import Floats, choice, finite_array, flag, nonnegative, number, vector
from ..structures.base import Structure, checked
from .base import Solution, Solver
from .design import Design
from .gram.products import dual_points, suits_covariances
from .losses import LOSSES, Loss
from .methods.blocks import BlockSolver
from .methods.covariance import CovarianceSolver
from .methods.kernel_factors import kernel_solver
from .methods.kernel_weights import KernelSolution
from .methods.lifted import LIFTED_ENTRIES, LiftedSolver
from .methods.proximal import ProximalSolver
from .results import NO_DUAL, Fit, Path, Setting


def checked_weights(sample_weight: Any, n: int, name: str = "sample_weight") -> Floats:
    weights = vector(sample_weight, name, n)
    if weights.min() < 0:
        raise ValueError(f"{name} must not be negative, got {weights.min()} at index {weights.argmin()}")
    return weights


def normalized_weights(sample_weight: Any, n: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, n)
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    weights = weights / weights.max()
    return None if weights.min() == 1 else weights / weights.sum()


class Problem:
    def __init__(
        self,
        X: Any,
        y: Any,
        structure: Structure,
        *,
        loss: str = "squared",
        fit_intercept: bool = True,
        sample_weight: Any = None,
        ridge: float = 0.0,
        standardize: bool = False,
        q: float = 1,
    ) -> None:
        make_loss = LOSSES[choice(loss, "loss", LOSSES)]
        fit_intercept, standardize = flag(fit_intercept, "fit_intercept"), flag(standardize, "standardize")
        ridge, q = nonnegative(ridge, "ridge"), number(q, "q", 1, 2, "[]")
        family: Any
        structure, family, data = checked(structure)._with_sample(X)
        family.check_exponent(np.inf if q == 1 else q / (q - 1))
        weights = normalized_weights(sample_weight, data.n)
        self.loss: Loss = make_loss(y, data.n, weights, fit_intercept)
        self.family: Any = family
        self.data, self.design = data, None
        null = self.loss.at(np.zeros(data.n))
        self.solver: Solver
        if family.solver == "kernels":
            if standardize:
                raise ValueError("standardize does not apply to Kernels; scale the kernels themselves")
            self.solver = kernel_solver(self.family, self.loss, null, ridge, q)
            self.unit, self.scale = self.solver.unit, np.asarray(self.solver.unit**2)
        else:
            self.design = Design(data, weights, fit_intercept, standardize, null.residual)
            self.unit, self.scale = self.design.unit, self.design.scale
            make_solver: Any = ProximalSolver
            if q == 1 and family.solver == "blocks":
                make_solver = BlockSolver
            elif q == 1 and family.solver == "lifted" and not ridge and data.n * self.family.size <= LIFTED_ENTRIES:
                make_solver = LiftedSolver
            scaled_ridge = ridge * self.unit * self.unit
            if scaled_ridge > 1e100:
                raise ValueError("ridge is more than 1e100 times the variance of X; rescale one of them")
            self.solver = make_solver(self.design, family, self.loss, null, scaled_ridge, q)
        self.setting = Setting(
            *(structure, loss, q, ridge, fit_intercept, standardize, weights is not None),
            *(self.loss.classes, data.names, structure._training_rows(data)),
        )

    @property
    def alpha_max(self) -> float:
        if (value := self.solver.alpha_max / self.unit / self.loss.unit) == np.inf:
            raise ValueError("X and y are too large: alpha_max would overflow float64; rescale them")
        return value

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return (self.data.d,) if self.design else (self.family.count, self.data.n)

    def start_from(self, start: Any) -> None:
        if isinstance(start, Path):
            raise TypeError("warm_start must be a Fit or coefficients, got a Path; pass one of its fits, as path[0]")
        coef = finite_array(start.coef if isinstance(start, Fit) else start, "warm_start")
        if coef.shape != self.coef_shape:
            raise ValueError(f"warm_start must have coefficients of shape {self.coef_shape}, got {coef.shape}")
        inverse = np.divide(self.loss.unit, self.scale, out=np.zeros(self.scale.shape), where=self.scale > 0)
        if self.design:
            inverse[np.setdiff1d(self.design.every, self.family.reachable, assume_unique=True)] = 0
        with np.errstate(over="ignore"):
            coef = coef * inverse
        if not np.abs(coef).max() < 1e30:  # no use as a start, and its squares could overflow
            return
        latent = None
        if (
            self.design
            and isinstance(start, Fit)
            and start.structure == self.setting.structure
            and not self.setting.standardize
        ):
            latent = self.family.rescaled(start._latent.dense(), inverse, self.loss.unit / self.unit)
        self.solver.start_from(coef, latent)

    def _scaled(self, alpha: float) -> float:
        scaled = alpha * self.unit * self.loss.unit
        if alpha and scaled < min(1e-150, self.solver.alpha_max):
            raise ValueError(f"alpha = {alpha:g} is below 1e-150 in the units of X and y; use 0, or rescale them")
        return scaled

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        return self.solver.solve(self._scaled(alpha), tol, max_iter)

    @cached_property
    def _to_user_units(self) -> tuple[Floats, Floats, Floats | None]:
        """Factors for the coefficients and for the latent vector, and each coefficient's residual on the intercept."""
        with np.errstate(over="ignore"):
            scale = self.scale / self.loss.unit
        if not scale.max() < 1e290:
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        if self.design is None:
            return scale, scale, None
        ones = np.ones(self.solver.empty().latent.shape)
        return (
            scale,
            self.family.rescaled(ones, scale, self.unit / self.loss.unit),
            self.design.means * self.scale,
        )

    def fit(self, alpha: float, solution: Solution, tol: float, dual: Floats) -> Fit:
        scale, latent_scale, means = self._to_user_units
        coef, intercept = solution.coef.scaled(scale), solution.point.intercept
        if means is not None:
            intercept -= float(means[coef.places] @ solution.coef.values)
        return Fit(
            alpha,
            float(self.loss.origin + intercept / self.loss.unit),
            float(solution.gap),
            dual,
            bool(solution.gap <= tol and not self.solver.separates),
            solution.n_iter,
            _coef=coef,
            _latent=solution.latent.scaled(latent_scale),
            _kernel_norms=solution.norms * (self.unit / self.loss.unit)
            if isinstance(solution, KernelSolution)
            else None,
            setting=self.setting,
        )

    def fits(self, alphas: list[float], tol: float, max_iter: int, watch: Any = iter, duals: bool = True) -> list[Fit]:
        """`alphas` decrease; `watch` may wrap them in a progress bar."""
        steps, fits = iter(watch(alphas)), []
        if isinstance(self.solver, BlockSolver) and suits_covariances(self.solver, len(alphas), tol):
            fits = self._fits_by_covariances(self.solver, steps, tol, max_iter, duals)
        return fits + [self._fit_on_rows(alpha, tol, max_iter, duals) for alpha in steps]

    def _fit_on_rows(self, alpha: float, tol: float, max_iter: int, duals: bool) -> Fit:
        solution = self.solve(alpha, tol, max_iter)
        dual = solution.point.residual * (solution.shrink * self.loss.n / self.loss.unit) if duals else NO_DUAL
        return self.fit(alpha, solution, tol, dual)

    def _fits_by_covariances(
        self, rows: BlockSolver, steps: Iterator[float], tol: float, max_iter: int, duals: bool
    ) -> list[Fit]:
        """Takes alphas from `steps` until one needs the rows; that one is solved on them."""
        solver, solved, last = CovarianceSolver(rows), [], []
        for alpha in steps:
            solution = solver.solve(self._scaled(alpha), tol, max_iter) if alpha else None
            if solution is None or (solution.gap > tol and solution.n_iter < max_iter):
                rows.start_from(solver.coef, solver.x)
                last = [self._fit_on_rows(alpha, tol, max_iter, duals)]
                break
            solved.append((alpha, solution))
        points: Any = [NO_DUAL] * len(solved)
        if duals and solved:
            coefs = [solution.coef.scaled(self._to_user_units[0]) for _, solution in solved]
            points = dual_points(rows, coefs, np.array([solution.shrink for _, solution in solved]))
        return [self.fit(*pair, tol, point) for pair, point in zip(solved, points, strict=True)] + last

    def failure(self, fits: list[Fit], tol: float, max_iter: int) -> str | None:
        """One message for all the fits that did not converge."""
        failed = [fit for fit in fits if not fit.converged]
        if not failed:
            return None
        worst = max(failed, key=lambda fit: fit.gap)
        cause = f"max_iter = {max_iter} was reached; raise it or tol"
        if self.solver.separates:
            cause = "the classes are separable by unpenalised columns, so no finite minimiser exists; "
            cause += "use alpha > 0 or ridge > 0"
        elif worst.n_iter < max_iter and self.solver.obstacle:
            cause = self.solver.obstacle
        elif worst.n_iter < max_iter:
            cause = "rounding error stops further progress; raise tol or alpha"
            if 0 < worst.alpha < 1e-9 * self.alpha_max:
                cause += ", or use alpha=0 for no penalty"
            elif self.design and not self.setting.standardize:
                cause += ", or use standardize=True"
        which = "the fit" if len(fits) == 1 else f"{len(failed)} of {len(fits)} fits"
        gap = f"duality gap {worst.gap:.2e} at alpha = {worst.alpha:.3g}, for tol = {tol:g}"
        return f"{which} did not converge ({gap}): {cause}"
