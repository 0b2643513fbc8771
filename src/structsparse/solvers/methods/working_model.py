"""A quadratic model on a working set, posed as least squares so that the solvers for matrices can minimise it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Indices, Mask
from ..._matrix.data import CHUNK
from ...structures.linear import LinearFamily
from ..options import MAX_ITER, Options
from ..problem import Problem, least_squares
from ..solutions import Start
from ..solver import Solver

TOL_RANGE = (1e-15, 1e-4)
SolverFor = Callable[[Problem], Solver]


class WorkingModel(NamedTuple):
    """sum((targets - root @ coef[columns])**2) / 2 + ridges @ coef**2, plus alpha times the norm of `family`.

    The columns outside the working set are zeros, so the family serves as it is, whatever it is.
    """

    root: Floats
    targets: Floats
    columns: Indices
    family: LinearFamily
    q: float
    ridges: Floats | float
    positive: Mask | None

    def least(
        self, alpha: float, start: Start, accuracy: float, solver_for: SolverFor, max_iter: int = MAX_ITER
    ) -> tuple[Floats, Floats, float]:
        """The minimiser and its decomposition, to about `accuracy` in the objective; also the most that it misses."""
        factor = len(self.root) ** 0.5  # the loss is a mean
        X = among_zeros(self.root * factor, self.columns, self.family.width)
        problem = least_squares(X, self.targets * factor, self.family, Options(q=self.q), self.positive)
        solver = solver_for(problem.with_ridges(self.ridges))
        if start.coef.any():
            solver.start_from(start)
        tol = float(np.clip(accuracy / (solver.yardstick or 1), *TOL_RANGE))
        found = solver.path(np.array([alpha]), tol, max_iter, False)
        return found.coefs.row(0).dense(), found.latents.row(0).dense(), min(found.gaps[0], tol) * solver.yardstick


def among_zeros(matrix: Floats, columns: Indices, width: int) -> object:
    """With its columns at these indices, among zeros."""
    from scipy.sparse import csc_array

    if len(matrix) * width <= max(4 * CHUNK, 2 * matrix.size):
        wide = np.zeros((len(matrix), width), order="F")
        wide[:, columns] = matrix
        return wide
    rows, own = np.nonzero(matrix)
    return csc_array((matrix[rows, own], (rows, columns[own])), shape=(len(matrix), width))
