"""A checked problem: chooses the solver, and converts between the user's units and the solver's."""

from typing import Any

import numpy as np

from .._checks import ConvergenceWarning, Floats, choice, finite_array, flag, nonnegative, number, vector, warn
from ..structures.base import Structure, checked
from .base import Solution, Solver
from .blocks import BlockSolver
from .design import Design
from .kernel_weights import KernelSolver
from .lifted import LIFTED_ENTRIES, LiftedSolver
from .losses import LOSSES, Loss
from .proximal import ProximalSolver
from .results import Fit, Setting, Sparse


def normalized_weights(sample_weight: Any, n: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = vector(sample_weight, "sample_weight", n)
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, got {weights.min()} at index {weights.argmin()}")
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
            self.solver = KernelSolver(self.family, self.loss, null, ridge, q)
            self.unit, self.scale = self.solver.unit, np.asarray(self.solver.unit**2)
        else:
            self.design = Design(data, weights, fit_intercept, standardize, null.pull)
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

    def start_from(self, start: Any) -> None:
        coef = finite_array(start.coef if isinstance(start, Fit) else start, "warm_start")
        shape = (self.data.d,) if self.design else (self.family.count, self.data.n)
        if coef.shape != shape:
            raise ValueError(f"warm_start must have coefficients of shape {shape}, got {coef.shape}")
        inverse = np.divide(self.loss.unit, self.scale, out=np.zeros(self.scale.shape), where=self.scale > 0)
        if self.design:
            inverse[np.setdiff1d(self.design.every, self.family.reachable, assume_unique=True)] = 0
        with np.errstate(over="ignore"):
            coef = coef * inverse
        if not np.abs(coef).max() < 1e30:  # no use as a start, and its squares could overflow
            return
        latent = None
        if self.design and isinstance(start, Fit) and start.structure == self.setting.structure and not self.setting.standardize:
            latent = self.family.rescaled(start._latent.dense(), inverse, self.loss.unit / self.unit)
        self.solver.start_from(coef, latent)

    def solve(self, alpha: float, tol: float, max_iter: int) -> Solution:
        scaled = alpha * self.unit * self.loss.unit
        return self.solver.solve(max(scaled, 1e-150) if alpha else 0.0, tol, max_iter)

    def fit(self, alpha: float, solution: Solution, tol: float) -> Fit:
        unit, latent, intercept = self.loss.unit, solution.latent, solution.point.intercept
        with np.errstate(over="ignore", invalid="ignore"):
            scale = self.scale / unit
            coef = solution.coef * scale
        if not np.isfinite(coef).all():
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        if self.design is None:
            latent, norms = coef.ravel(), self.family.part_norms(coef, "coef")[0]
        else:
            latent = self.family.rescaled(latent, scale, self.unit / unit)
            norms = self.family.part_norms(latent)
            intercept -= (self.design.means * self.scale) @ solution.coef
        return Fit(
            alpha,
            float(self.loss.origin + intercept / unit),
            float(solution.gap),
            solution.point.pull * (solution.shrink * self.loss.n / unit),
            bool(solution.gap <= tol and not self.solver.separates),
            solution.n_iter,
            _coef=Sparse.of(coef),
            _latent=Sparse.of(latent),
            _norms=Sparse.of(norms),
            setting=self.setting,
        )

    def report(self, fits: list[Fit], tol: float, max_iter: int) -> None:
        """One warning for all the fits that did not converge."""
        failed = [fit for fit in fits if not fit.converged]
        if not failed:
            return
        worst = max(failed, key=lambda fit: fit.gap)
        cause = f"max_iter = {max_iter} was reached; raise it or tol"
        if self.solver.separates:
            cause = "the classes are separable by unpenalised columns, so no finite minimiser exists; use alpha > 0 or ridge > 0"
        elif worst.n_iter < max_iter:
            cause = "rounding error stops further progress; raise tol or alpha, or use standardize=True"
        which = "the fit" if len(fits) == 1 else f"{len(failed)} of {len(fits)} fits"
        gap = f"duality gap {worst.gap:.2e} at alpha = {worst.alpha:.3g}, for tol = {tol:g}"
        warn(f"{which} did not converge ({gap}): {cause}", ConvergenceWarning)
