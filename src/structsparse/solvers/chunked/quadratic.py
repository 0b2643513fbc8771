"""The loss's quadratic model on a working set, and its penalised minimum, which the solvers for matrices find."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._base.checks import Floats, Indices
from ..._matrix.data import CHUNK
from ...structures.base import Family, Structure
from ...structures.operators import MatrixFamily
from ..base import Solver
from ..fitter import Fitter
from ..options import MAX_ITER, Options
from ..problem import Problem
from .problem import ChunkedProblem

# Shares of the curvature at the start, which keep the Hessian definite. The multinomial one is always singular.
FLOOR = 1e-14
COUPLED_FLOOR = 1e-9
FLAT_SHARE = 0.01  # of that curvature, in the caution that a step gets after one was too long
SECANT_RANGE = (1e-3, 1e3)  # of the curvature along a step over the model's; outside it that is rounding
TOL_RANGE = (1e-15, 1e-4)

Entry = TypeVar("Entry", bound=np.generic)


class Model(NamedTuple):
    """In the solver's units. `coef` is flat, one output after another, and `latent` decomposes it."""

    coef: Floats
    intercept: Floats
    latent: Floats


@dataclass(frozen=True)
class Hessian:
    """Its variables are rows: one for each output if those share `matrix`, and else a single one for all.

    Each output has its intercept, then `columns`. `typical` is the diagonal that it had at the start.
    """

    columns: Indices
    matrix: Floats
    typical: Floats
    outputs: int
    drift: float = 0.0  # how far the scores have moved since it was measured

    def pack(self, flat: NDArray[Entry], intercept: NDArray[Entry]) -> NDArray[Entry]:
        by_output = flat.reshape(self.outputs, -1)[:, self.columns]
        return np.column_stack([intercept, by_output]).reshape(-1, len(self.matrix))

    def unpack(self, variables: Floats, flat: Floats) -> tuple[Floats, Floats]:
        """`flat` with these entries, and the intercepts."""
        by_output = variables.reshape(self.outputs, -1)
        flat = flat.copy()
        flat.reshape(self.outputs, -1)[:, self.columns] = by_output[:, 1:]
        return flat, by_output[:, 0].copy()

    @cached_property
    def is_intercept(self) -> NDArray[np.bool_]:
        return np.arange(len(self.matrix)) % (len(self.columns) + 1) == 0

    def along(self, step: Floats) -> float:
        return float(np.vdot(step @ self.matrix, step))

    def flat_along(self, step: Floats) -> float:
        return FLAT_SHARE * float(np.sum(step**2 @ self.typical))

    def cautious(self, caution: float) -> Floats:
        """Levenberg and Marquardt's: a matrix that is definite, and gives shorter steps as `caution` grows."""
        floor = COUPLED_FLOOR if self.is_intercept.sum() > 1 else FLOOR
        diagonal = (floor + FLAT_SHARE * caution) * self.typical + floor * len(self.matrix) * self.matrix.diagonal()
        return (1 + caution) * self.matrix + np.diag(diagonal)

    def corrected(self, step: Floats, change: Floats) -> "Hessian":
        """BFGS, from the fall of the slopes over a step."""
        modelled, seen = self.along(step), float(np.vdot(step, change))
        if len(step) > 1 or not SECANT_RANGE[0] * modelled < seen < SECANT_RANGE[1] * modelled:
            return self
        image = step @ self.matrix
        return replace(self, matrix=self.matrix + change.T @ (change / seen) - image.T @ (image / modelled))


class _Given(Structure):
    """A family that is already built, such as one that spans the outputs."""

    def __init__(self, family: Family) -> None:
        self._set(family=family)

    def _build(self, width: int) -> Family:
        family: Family = vars(self)["family"]
        return family


def _root(matrix: Floats) -> Floats:
    """Upper triangular, with root.T @ root = matrix, or a little more where rounding has left that indefinite."""
    from scipy.linalg.lapack import dpotrf

    root, failed = dpotrf(matrix)
    extra = FLOOR
    while failed and (extra := 100 * extra) < 1e3:
        root, failed = dpotrf(matrix + extra * np.diag(np.abs(matrix.diagonal())))
    if failed:
        raise ValueError("X or y is too large or too small: the Hessian leaves the range of float64; rescale them")
    return np.asarray(root)


class Quadratic:
    """The model about `at`, where the loss has these slopes, packed as the Hessian's variables."""

    def __init__(self, problem: ChunkedProblem, at: Model, slopes: Floats, hessian: Hessian, caution: float) -> None:
        self.problem = problem
        self.at = at
        self.slopes = slopes
        self.hessian = hessian
        self.matrix = hessian.cautious(caution)
        self.start = hessian.pack(at.coef, at.intercept)

    def least_over(self, free: Indices, ridge: float) -> Model:
        """Over the intercepts and these columns of X, which pay no norm; the others stay."""
        from scipy.linalg import solve_triangular
        from scipy.optimize import lsq_linear

        problem, hessian, design = self.problem, self.hessian, self.problem.design
        intercepts = np.full(hessian.outputs, problem.options.fit_intercept)
        moving = hessian.pack(np.isin(design.every % design.data.d, free), intercepts)[0]
        ridges = np.where(hessian.is_intercept, 0, 2 * ridge)
        root = _root((self.matrix + np.diag(ridges))[np.ix_(moving, moving)])
        targets = solve_triangular(root, (self.slopes - ridges * self.start)[:, moving].T, trans="T")
        steps = solve_triangular(root, targets).T
        lowest = np.full(self.start.shape, -np.inf)
        if design.positive is not None:
            lowest[hessian.pack(design.positive, np.zeros(hessian.outputs, bool))] = 0
        for step, target, room in zip(steps, targets.T, (lowest - self.start)[:, moving], strict=True):
            if (step < room).any():
                size = np.abs(target).max()
                found = lsq_linear(root, target / size, (room / size, np.inf), "bvls", tol=FLOOR)
                step[:] = np.where(found.active_mask < 0, room, found.x * size)
        variables = self.start.copy()
        variables[:, moving] += steps
        coef, intercept = hessian.unpack(np.maximum(variables, lowest), self.at.coef)
        return Model(coef, intercept, problem.family.with_free(self.at.latent.copy(), coef))

    def least(
        self, alpha: float, ridge: float, accuracy: float, solver_for: Callable[[Problem], Solver]
    ) -> tuple[Model, float]:
        """With the penalty, to within about `accuracy` of the objective; also the most by which it may miss.

        With the intercepts first, the lower rows of the root are least squares on the columns, intercepts eliminated.
        """
        from scipy.linalg import solve_triangular

        hessian = self.hessian
        first = np.flatnonzero(hessian.is_intercept & self.problem.options.fit_intercept)
        rest = np.flatnonzero(~hessian.is_intercept)
        order, count = np.append(first, rest), len(first)
        root = _root(self.matrix[np.ix_(order, order)])
        pulls = solve_triangular(root, self.slopes[:, order].T, trans="T")
        lower = root[count:, count:]
        targets = pulls[count:] + lower @ self.start[:, rest].T
        coef, latent, slack = self._least_squares(lower, targets, alpha, ridge, accuracy, solver_for)
        variables = hessian.pack(coef, self.at.intercept)
        if count:
            left = pulls[:count] - root[:count, count:] @ (variables - self.start)[:, rest].T
            variables[:, first] += solve_triangular(root[:count, :count], left).T
        return Model(*hessian.unpack(variables, coef), latent), slack

    def _least_squares(
        self,
        root: Floats,
        targets: Floats,
        alpha: float,
        ridge: float,
        accuracy: float,
        solver_for: Callable[[Problem], Solver],
    ) -> tuple[Floats, Floats, float]:
        """The columns outside the working set are zeros, so the structure serves as it is, whatever it is."""
        problem, hessian, family = self.problem, self.hessian, self.problem.family
        rows, d = len(root), problem.data.d
        copies = len(root) // len(hessian.columns)  # of the columns, one for each output that the Hessian couples
        places = (d * np.arange(copies)[:, None] + hessian.columns).ravel()
        structure = _Given(family) if copies > 1 else problem.structure
        positive = False if problem.positive is None else np.tile(problem.positive, copies)
        options = Options(fit_intercept=False, ridge=ridge, q=problem.options.q, positive=positive)
        y = targets if problem.loss.outputs and copies == 1 else targets[:, 0]
        inner = Problem(_widened(root * rows**0.5, places, d * copies), y * rows**0.5, structure, None, options)
        fitter = Fitter(inner, solver := solver_for(inner))
        inverse = np.divide(1, fitter.scale, out=np.zeros(len(fitter.scale)), where=fitter.scale > 0)
        if self.at.coef.any():
            latent = family.rescaled(self.at.latent, inverse, inner.loss.unit / solver.unit)
            solver.start_from(self.at.coef * inverse, latent)
        null = float(np.sum(targets**2)) / 2
        tol = float(np.clip(accuracy / (null or 1), *TOL_RANGE))
        solution = solver.solve(float(fitter.scaled(np.array([alpha]))[0]), tol, MAX_ITER)
        latent = solution.latent.dense() * fitter.latent_scale
        coef = family.to_coef(latent) if isinstance(family, MatrixFamily) else solution.coef.dense() * fitter.scale
        return coef, latent, min(solution.gap, tol) * null


def _widened(matrix: Floats, places: Indices, width: int) -> object:
    """With its columns at `places`, among zeros."""
    from scipy.sparse import csc_array

    if len(matrix) * width <= max(4 * CHUNK, 2 * matrix.size):
        wide = np.zeros((len(matrix), width), order="F")
        wide[:, places] = matrix
        return wide
    rows, columns = np.nonzero(matrix)
    return csc_array((matrix[rows, columns], (rows, places[columns])), shape=(len(matrix), width))
