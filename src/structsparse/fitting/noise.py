"""A penalty chosen from the noise, after Lederer and Vogt (2021), with signs for multipliers."""

from math import ceil, inf
from typing import Any

import numpy as np

from .._base.checks import Floats
from .._base.types import Seed
from .._matrix.data import CHUNK, Data
from .._matrix.scaled import Scaled
from .._sampler.signs import ExplicitSigns, HadamardSigns, Signs, draw_key
from ..losses.base import row_weights
from ..solvers.methods.base import Method
from ..solvers.solver import Direct, Reduced, Solver

EXCEEDANCES = 20  # permutations expected above the quantile; the sampler gets more
TOL = 1e-4


class Permutations(ExplicitSigns):
    """Shuffles of one vector, in the place of signs."""

    method = "permutations"

    def __init__(self, values: Floats, draws: int, key: int) -> None:
        self.values, self.draws, self.key = values, draws, key
        self.per_round = min(-(-draws // 32), max(CHUNK // 8 // len(values), 1), 32) * 32
        self.held: tuple[int, Any] = (-1, None)

    def matrix(self, round: int, rows: slice) -> Floats:
        held = self.held  # another thread may replace it
        if held[0] != round:
            shuffled = np.tile(self.values, (self.per_round, 1))
            np.random.default_rng([self.key, round]).permuted(shuffled, axis=1, out=shuffled)
            self.held = held = round, shuffled
        return held[1].T[rows].copy()


class Noise:
    """Quantiles of the dual norm of X.T @ residuals / n, when the residuals are only noise."""

    def __init__(self, method: Method, level: float, key: int) -> None:
        self.problem = problem = method.problem
        self.p = method.p
        self.level = level
        self.key = key
        self.family = problem.family.penalized_only()
        design = problem.design
        standardized = design is not None and problem.options.standardize
        self.data = Scaled(problem.data, design.scale) if design and standardized else Data(problem.data.array)
        self.data.center = problem.loss.fit_intercept
        if design:  # the means are weighted, if the rows are
            self.data.shift = design.means * (design.scale if standardized else 1)

    def _draws(self, signs: Signs, multipliers: Floats) -> Floats:
        size = np.abs(multipliers).max()
        self.data.multipliers = multipliers / size
        samples = self.family.sample(self.data, signs, self.p, self.problem.options.workers)[0]
        return np.sort(samples) * (size / self.problem.loss.slope_unit)

    def _quantile(self, draws: Floats) -> float:
        rank = ceil((1 - self.level) * (len(draws) + 1) - 1e-9)
        return float(draws[max(rank, 1) - 1]) if rank <= len(draws) else inf

    def by_signs(self, residual: Floats) -> float:
        """Keeps each row's variance, but not the noise's skew."""
        signs = HadamardSigns(ceil(2.5 * EXCEEDANCES / self.level), self.key)
        return self._quantile(self._draws(signs, residual))

    def by_permutation(self, residual: Floats) -> float:
        """Keeps the skew, but not each row's variance."""
        weights = row_weights(self.problem.loss.weights, len(residual))
        residuals = np.divide(residual, weights, out=np.zeros(len(residual)), where=weights > 0)
        residuals[weights == 0] = np.resize(residuals[weights > 0], int((weights == 0).sum()))
        size = np.abs(residuals).max()
        shuffles = Permutations(residuals / size, ceil(EXCEEDANCES / self.level) - 1, self.key)
        return self._quantile(self._draws(shuffles, weights * size))


def choose_alpha(solver: Solver, alphas: Floats, level: float, rng: Seed) -> float:
    """The last of the decreasing `alphas`, from alpha_max on, before the noise's quantile first exceeds one."""
    chosen, key = float(alphas[0]), draw_key(rng)
    if chosen == 0:
        return chosen
    while isinstance(solver, Reduced):  # which has the same alphas and residuals
        solver = solver.inner
    assert isinstance(solver, Direct)
    method = solver.method
    noise = Noise(method, level, key)
    residual = method.empty().point.residual
    by_signs = noise.by_signs(residual)
    if by_signs > chosen or (by_permutation := noise.by_permutation(residual)) >= chosen * (1 - 1e-9):
        return chosen
    # What the signs miss at the empty model, they are taken to miss along the path.
    skew = max(by_permutation / by_signs, 1.0) if by_signs else 1.0
    for alpha, scaled in zip(alphas[1:].tolist(), solver.scaled(alphas)[1:].tolist(), strict=True):
        if skew * noise.by_signs(method.solve(scaled, TOL, solver.problem.options.max_iter).point.residual) > alpha:
            break
        chosen = alpha
    return chosen
