"""A penalty chosen from the noise, after Lederer and Vogt (2021), with signs for multipliers.

The noise is minus the loss's gradient in the scores, as the dual point has it. So any loss will do: for the Cox loss
it is the martingale residuals. No dispersion is assumed, since each row's own residual stands for its variance.
"""

from math import ceil, inf

import numpy as np

from structsparse_ext._sampler import Fold

from .._base.checks import Floats, Indices, conjugate
from .._base.stored import changed
from .._base.types import Seed
from .._matrix.data import CHUNK, Data
from .._matrix.scaled import Scaled
from .._sampler.signs import ExplicitSigns, HadamardSigns, Signs, draw_key
from ..losses.base import row_weights
from ..solvers.problem import Problem
from ..solvers.solver import Reduced, Solver

EXCEEDANCES = 20  # permutations expected above the quantile; the sampler gets more
TOL = 1e-4


class Permutations(ExplicitSigns):
    """Shuffles of `values` among some of the rows, in the place of signs. Copies with other values share them."""

    method = "permutations"
    values: Floats

    def __init__(self, n: int, rows: Indices, draws: int, key: int) -> None:
        self.n, self.rows, self.draws, self.key = n, rows, draws, key
        self.per_round = min(-(-draws // 32), max(CHUNK // 8 // n, 1), 32) * 32
        self.held = [(-1, rows)]

    def matrix(self, round: int, rows: slice) -> Floats:
        held = self.held[0]  # another thread may replace it
        if held[0] != round:
            orders = np.tile(np.arange(self.n), (self.per_round, 1))
            orders[:, self.rows] = np.random.default_rng([self.key, round]).permuted(orders[:, self.rows], axis=1)
            self.held[0] = held = round, orders
        return self.values[held[1].T[rows]]


class AcrossOutputs(Signs):
    """The length of a column's signed sums over the outputs, each with its multipliers. A group spans them all."""

    def __init__(self, outputs: list[tuple[Signs, Floats]]) -> None:
        self.outputs = outputs
        self.draws, self.per_round = outputs[0][0].draws, outputs[0][0].per_round

    def task_width(self, data: Data, columns: int) -> int:
        return max(CHUNK // 8 // self.per_round, 1)

    def feed(self, round: int, data: Data, columns: Indices, scale: Floats, to: Fold | Floats, start: int) -> Floats:
        sums, lengths = np.zeros((2, len(columns), self.per_round))
        squares = np.zeros(len(columns))
        for signs, multipliers in self.outputs:
            with np.errstate(all="ignore"):  # the sampler sees such squares, and comes back with another scale
                squares += signs.feed(round, changed(data, multipliers=multipliers), columns, scale, sums, 0)
                lengths += sums * sums
        if isinstance(to, Fold):
            to.add(start, np.sqrt(lengths))
        else:
            np.sqrt(lengths, out=to)
        return squares


class Noise:
    """Quantiles of the dual norm of X.T @ residuals, when those are only noise. They have a row for each output."""

    def __init__(self, problem: Problem, has_offset: bool, level: float, key: int) -> None:
        self.problem = problem
        self.level = level
        self.key = key
        self.family = problem.column_family.penalized_only()
        design = problem.design and problem.design.stored
        standardized = design is not None and problem.options.standardize
        self.data = Scaled(problem.data, design.scale) if design and standardized else Data(problem.data.array)
        self.data.center = problem.loss.fit_intercept
        if design:  # the means are weighted, if the rows are
            means, curvature, function = design.means, problem.null.curvature, problem.options.loss_function
            if has_offset and function.is_likelihood and self.data.center and problem.loss.has_diagonal_hessian:
                means = design.data.weighted_means(curvature / curvature.sum())  # an exposure weighs a row too
            self.data.shift = means * (design.scale if standardized else 1)

    def _quantile(self, outputs: list[tuple[Signs, Floats]]) -> float:
        signs, self.data.multipliers = outputs[0]
        if len(outputs) > 1:
            signs = AcrossOutputs(outputs)
            self.data.multipliers = np.hypot.reduce([multipliers for _, multipliers in outputs])
        options = self.problem.options
        draws = np.sort(self.family.sample(self.data, signs, conjugate(options.q), options.workers)[0])
        rank = ceil((1 - self.level) * (len(draws) + 1) - 1e-9)
        return float(draws[max(rank, 1) - 1]) if rank <= len(draws) else inf

    def by_signs(self, residuals: Floats) -> float:
        """Keeps each row's variance, but not the noise's skew."""
        size = np.abs(residuals).max() or 1.0
        draws = ceil(2.5 * EXCEEDANCES / self.level)
        return size * self._quantile([(HadamardSigns(draws, self.key), each / size) for each in residuals])

    def by_permutation(self, residuals: Floats) -> float:
        """Keeps the skew, but not each row's variance. A row's weight, such as its trials, goes with its y."""
        size = np.abs(residuals).max() or 1.0
        counted = np.sign(row_weights(self.problem.loss.weights, self.data.n))
        shuffles = Permutations(self.data.n, np.flatnonzero(counted), ceil(EXCEEDANCES / self.level) - 1, self.key)
        return size * self._quantile([(changed(shuffles, values=each / size), counted) for each in residuals])


def choose_alpha(solver: Solver, has_offset: bool, alphas: Floats, level: float, rng: Seed) -> float:
    """The last of the decreasing `alphas`, from alpha_max on, before the noise's quantile first exceeds one."""
    key = draw_key(rng)
    if alphas[0] == 0:
        return 0.0
    while isinstance(solver, Reduced):  # which has the same alphas and residuals
        solver = solver.inner
    problem = solver.problem

    def residuals_at(place: int) -> Floats:
        found = solver.path(alphas[[place]], TOL, problem.options.max_iter, True)
        return np.ascontiguousarray(np.atleast_2d(found.dual(0).T)) / (problem.loss.n * (found.dual_scales[0] or 1.0))

    noise, residuals = Noise(problem, has_offset, level, key), residuals_at(0)
    by_signs = noise.by_signs(residuals)
    if by_signs > alphas[0] or (by_permutation := noise.by_permutation(residuals)) >= alphas[0] * (1 - 1e-9):
        return float(alphas[0])
    # What the signs miss at the empty model, they are taken to miss along the path.
    skew = max(by_permutation / by_signs, 1.0) if by_signs else 1.0
    chosen, failed, quantile = 0, len(alphas), skew * by_signs
    while chosen + 1 < failed:
        # The quantile nearly always falls with alpha, so the alphas above it need no fit.
        place = int(np.clip(np.count_nonzero(alphas >= quantile) - 1, chosen + 1, failed - 1))
        if (quantile := skew * noise.by_signs(residuals_at(place))) > alphas[place]:
            failed = place
        else:
            chosen = place
    return float(alphas[chosen])
