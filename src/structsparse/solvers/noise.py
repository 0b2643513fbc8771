"""A penalty chosen from the noise, after Lederer and Vogt (2021), with signs for multipliers."""

from math import ceil, inf
from typing import Any

import numpy as np

from .._base.checks import Floats
from .._matrix.data import CHUNK, Data
from .._sampler.signs import ExplicitSigns, HadamardSigns, draw_key
from .problem import Problem

EXCEEDANCES = 20  # permutations expected above the quantile; the sampler gets more


class Permutations(ExplicitSigns):
    """Shuffles of one vector, in the place of signs."""

    method = "permutations"

    def __init__(self, values: Floats, draws: int, key: int) -> None:
        self.values, self.draws, self.key = values, draws, key
        self.per_round = min(-(-draws // 32), max(CHUNK // 8 // len(values), 1), 32) * 32
        self.held: tuple[int, Any] = (-1, None)

    def matrix(self, round: int, rows: slice) -> Floats:
        if self.held[0] != round:
            shuffled = np.tile(self.values, (self.per_round, 1))
            self.held = (
                round,
                np.random.default_rng([self.key, round]).permuted(shuffled, axis=1, out=shuffled),
            )
        return self.held[1].T[rows].copy()


class Noise:
    """Quantiles of the dual norm of X.T @ residuals / n, when the residuals are only noise."""

    def __init__(self, problem: Problem, level: float, key: int) -> None:
        self.problem, self.level, self.key = problem, level, key
        self.family, self.data = problem.family.penalized_only(), problem.data
        if problem.setting.standardize:
            X, scale = self.data.array, problem.scale
            self.data = Data.of(X.multiply(scale).asformat(X.format) if self.data.is_sparse else X * scale)
        self.data.center = problem.setting.fit_intercept
        if problem.design and self.data.center:  # weighted, if the rows are
            self.data.shift = problem.design.means * (problem.scale if problem.setting.standardize else 1)

    def _draws(self, signs: Any, multipliers: Floats) -> Floats:
        size = np.abs(multipliers).max()
        self.data.multipliers = multipliers / size
        samples = self.family.sample(self.data, signs, self.problem.solver.p, 1)[0]
        return np.sort(samples) * (size / self.problem.loss.unit)

    def _quantile(self, draws: Floats) -> float:
        rank = ceil((1 - self.level) * (len(draws) + 1) - 1e-9)
        return float(draws[max(rank, 1) - 1]) if rank <= len(draws) else inf

    def by_signs(self, residual: Floats) -> float:
        """Keeps each row's variance, but not the noise's skew."""
        signs = HadamardSigns(ceil(2.5 * EXCEEDANCES / self.level), self.key)
        return self._quantile(self._draws(signs, residual))

    def by_permutation(self, residual: Floats) -> float:
        """Keeps the skew, but not each row's variance."""
        weights = np.broadcast_to(self.problem.loss.row_weights, residual.shape)
        residuals = np.divide(residual, weights, out=np.zeros(len(residual)), where=weights > 0)
        residuals[weights == 0] = np.resize(residuals[weights > 0], int((weights == 0).sum()))
        size = np.abs(residuals).max()
        shuffles = Permutations(residuals / size, ceil(EXCEEDANCES / self.level) - 1, self.key)
        return self._quantile(self._draws(shuffles, weights * size))


def choose_alpha(problem: Problem, alphas: Floats, level: float, rng: Any, max_iter: int) -> float:
    """The last of the decreasing `alphas`, from alpha_max on, before the noise's quantile first exceeds one."""
    chosen, key = float(alphas[0]), draw_key(rng)
    if chosen == 0:
        return chosen
    noise, residual = Noise(problem, level, key), problem.solver.empty().point.residual
    by_signs = noise.by_signs(residual)
    if by_signs > chosen or (by_permutation := noise.by_permutation(residual)) >= chosen * (1 - 1e-9):
        return chosen
    # What the signs miss at the empty model, they are taken to miss along the path.
    skew = max(by_permutation / by_signs, 1.0) if by_signs else 1.0
    for alpha in alphas[1:].tolist():
        if skew * noise.by_signs(problem.solve(alpha, 1e-4, max_iter).point.residual) > alpha:
            break
        chosen = alpha
    return chosen
