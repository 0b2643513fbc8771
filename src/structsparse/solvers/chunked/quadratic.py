"""The loss's quadratic model on a working set, and its penalised minimum, which the solvers for matrices find."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._base.checks import Floats, Indices
from ...structures.linear import LinearFamily
from ..methods.linear_systems import upper_root
from ..methods.working_model import SolverFor, WorkingModel
from ..problem import Problem
from ..solutions import Start

# Shares of the curvature at the start, which keep the Hessian definite. The multinomial one is always singular.
FLOOR = 1e-14
COUPLED_FLOOR = 1e-9
FLAT_SHARE = 0.01  # of that curvature, in the damping that a step gets after one was too long
SECANT_RANGE = (1e-3, 1e3)  # of the curvature along a step over the model's; outside it that is rounding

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
    measured: Floats | None = None  # the matrix before the secant corrections, which may invent a little curvature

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

    def damped(self, damping: float | None) -> Floats:
        """Levenberg and Marquardt's: a matrix that is definite, and gives shorter steps as `damping` grows.

        None asks for the measured matrix with the least change, by which a step is judged and not taken.
        """
        matrix = self.matrix if damping is not None or self.measured is None else self.measured
        floor = COUPLED_FLOOR if self.is_intercept.sum() > 1 and damping is not None else FLOOR
        damping = damping or 0.0
        diagonal = (floor + FLAT_SHARE * damping) * self.typical + floor * len(matrix) * matrix.diagonal()
        return (1 + damping) * matrix + np.diag(diagonal)

    def corrected(self, step: Floats, change: Floats) -> "Hessian":
        """BFGS, from the fall of the slopes over a step."""
        modelled, seen = self.along(step), float(np.vdot(step, change))
        if len(step) > 1 or not SECANT_RANGE[0] * modelled < seen < SECANT_RANGE[1] * modelled:
            return self
        image = step @ self.matrix
        matrix = self.matrix + change.T @ (change / seen) - image.T @ (image / modelled)
        return replace(self, matrix=matrix, measured=self.matrix if self.measured is None else self.measured)


class Quadratic:
    """The model about `at`, where the loss has these slopes, packed as the Hessian's variables."""

    def __init__(self, problem: Problem, at: Model, slopes: Floats, hessian: Hessian, damping: float | None) -> None:
        self.problem = problem
        self.at = at
        self.slopes = slopes
        self.hessian = hessian
        self.matrix = hessian.damped(damping)
        self.start = hessian.pack(at.coef, at.intercept)

    def least_over(self, free: Indices, ridges: Floats | float) -> Model:
        """Over the intercepts and these columns of X, which pay no norm; the others stay."""
        from scipy.linalg import solve_triangular
        from scipy.optimize import lsq_linear

        problem, hessian = self.problem, self.hessian
        design, family = problem.linear
        intercepts = np.full(hessian.outputs, problem.options.fit_intercept)
        moving = hessian.pack(np.isin(design.every % design.data.d, free), intercepts)[0]
        ridges = 2 * hessian.pack(np.broadcast_to(ridges, design.d), np.zeros(hessian.outputs))[0]
        root = upper_root((self.matrix + np.diag(ridges))[np.ix_(moving, moving)])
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
        return Model(coef, intercept, family.with_free(self.at.latent.copy(), coef))

    def least(
        self, alpha: float, ridges: Floats | float, accuracy: float, solver_for: SolverFor
    ) -> tuple[Model, float]:
        """With the penalty, to within about `accuracy` of the objective; also the most by which it may miss.

        With the intercepts first, the lower rows of the root are least squares on the columns, intercepts eliminated.
        """
        from scipy.linalg import solve_triangular

        hessian = self.hessian
        first = np.flatnonzero(hessian.is_intercept & self.problem.options.fit_intercept)
        rest = np.flatnonzero(~hessian.is_intercept)
        order, count = np.append(first, rest), len(first)
        root = upper_root(self.matrix[np.ix_(order, order)])
        negative_gradient = solve_triangular(root, self.slopes[:, order].T, trans="T")
        lower = root[count:, count:]
        targets = negative_gradient[count:] + lower @ self.start[:, rest].T
        model = self._as_least_squares(lower, targets, ridges)
        coef, latent, slack = model.least(alpha, Start(self.at.coef, self.at.latent), accuracy, solver_for)
        variables = hessian.pack(coef, self.at.intercept)
        if count:
            left = negative_gradient[:count] - root[:count, count:] @ (variables - self.start)[:, rest].T
            variables[:, first] += solve_triangular(root[:count, :count], left).T
        return Model(*hessian.unpack(variables, coef), latent), slack

    def _as_least_squares(self, root: Floats, targets: Floats, ridges: Floats | float) -> WorkingModel:
        problem, hessian, d = self.problem, self.hessian, self.problem.data.d
        copies = len(root) // len(hessian.columns)  # of the columns, one for each output that the Hessian couples
        places = (d * np.arange(copies)[:, None] + hessian.columns).ravel()
        # Coupled outputs are one flat problem, and several responses share the root.
        family = problem.family if copies > 1 else problem.column_family
        assert isinstance(family, LinearFamily)
        positive = None if problem.positive is None else np.tile(problem.positive, copies)
        y = targets if problem.loss.outputs and copies == 1 else targets[:, 0]
        return WorkingModel(root, y, places, family, problem.terms.q, ridges, positive)
