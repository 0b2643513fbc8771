"""A quadratic model on a working set, posed as least squares so that the solvers for matrices can minimise it."""

from collections.abc import Callable

import numpy as np

from .._base.checks import Floats, Indices
from .._matrix.data import CHUNK
from ..structures.base import Family, Structure
from ..structures.linear import LinearFamily
from ..structures.operators import MatrixFamily
from .base import Solver
from .fitter import Fitter
from .options import Options
from .problem import Problem

TOL_RANGE = (1e-15, 1e-4)
LEAST_LIFT = 1e-14  # of a diagonal


class GivenFamily(Structure):
    """A family that is already built, such as one that spans the outputs."""

    def __init__(self, family: Family) -> None:
        self._set(family=family)

    def _build(self, width: int) -> Family:
        family: Family = vars(self)["family"]
        return family


def upper_root(matrix: Floats) -> Floats:
    """Upper triangular, with root.T @ root = matrix, or a little more where rounding has left that indefinite."""
    from scipy.linalg.lapack import dpotrf

    root, failed = dpotrf(matrix)
    extra = LEAST_LIFT
    while failed and (extra := 100 * extra) < 1e3:
        root, failed = dpotrf(matrix + extra * np.diag(np.abs(matrix.diagonal())))
    if failed:
        raise ValueError("X or y is too large or too small: the Hessian leaves the range of float64; rescale them")
    return np.asarray(root)


class WorkingModel(Problem):
    """sum((targets - root @ coef[places])**2) / 2, over `width` coefficients.

    The columns outside the working set are zeros, so the structure serves as it is, whatever it is.
    """

    family: LinearFamily

    def __init__(
        self, root: Floats, targets: Floats, places: Indices, width: int, structure: Structure, options: Options
    ) -> None:
        factor = len(root) ** 0.5  # the loss is a mean
        super().__init__(among_zeros(root * factor, places, width), targets * factor, structure, None, options)
        self.at_zero = float(np.sum(targets**2)) / 2

    def least(
        self, alpha: float, coef: Floats, latent: Floats, accuracy: float, solver_for: Callable[[Problem], Solver]
    ) -> tuple[Floats, Floats, float]:
        """From `coef` and its decomposition, those of the penalised minimum; also the most by which they may miss."""
        family = self.family
        fitter = Fitter(self, solver := solver_for(self))
        inverse = np.divide(1, fitter.scale, out=np.zeros(len(fitter.scale)), where=fitter.scale > 0)
        if coef.any():
            solver.start_from(coef * inverse, family.rescaled(latent, inverse, self.loss.unit / solver.unit))
        tol = float(np.clip(accuracy / (self.at_zero or 1), *TOL_RANGE))
        solution = solver.solve(float(fitter.scaled(np.array([alpha]))[0]), tol, self.options.max_iter)
        latent = solution.latent.dense() * fitter.latent_scale
        coef = family.to_coef(latent) if isinstance(family, MatrixFamily) else solution.coef.dense() * fitter.scale
        return coef, latent, min(solution.gap, tol) * self.at_zero


def among_zeros(matrix: Floats, places: Indices, width: int) -> object:
    """With its columns at `places`, among zeros."""
    from scipy.sparse import csc_array

    if len(matrix) * width <= max(4 * CHUNK, 2 * matrix.size):
        wide = np.zeros((len(matrix), width), order="F")
        wide[:, places] = matrix
        return wide
    rows, columns = np.nonzero(matrix)
    return csc_array((matrix[rows, columns], (rows, places[columns])), shape=(len(matrix), width))
