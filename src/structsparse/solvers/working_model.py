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
from .terms import Terms

TOL_RANGE = (1e-15, 1e-4)


class GivenFamily(Structure):
    """A family that is already built, such as one that spans the outputs."""

    def __init__(self, family: Family) -> None:
        self._set(family=family)

    def _build(self, width: int) -> Family:
        family: Family = vars(self)["family"]
        return family


class WorkingModel(Problem):
    """sum((targets - root @ coef[places])**2) / 2 + ridges @ coef**2, over `width` coefficients.

    The columns outside the working set are zeros, so the structure serves as it is, whatever it is.
    """

    family: LinearFamily

    def __init__(
        self,
        root: Floats,
        targets: Floats,
        places: Indices,
        width: int,
        structure: Structure,
        options: Options,
        ridges: Floats | float,
    ) -> None:
        factor = len(root) ** 0.5  # the loss is a mean
        super().__init__(among_zeros(root * factor, places, width), targets * factor, structure, None, options)
        self.terms = Terms(options.q, ridges * (self.loss.slope_unit / self.loss.unit))

    def least(
        self, alpha: float, coef: Floats, latent: Floats, accuracy: float, solver_for: Callable[[Problem], Solver]
    ) -> tuple[Floats, Floats, float]:
        """From `coef` and its decomposition, those of the penalised minimum; also the most by which they may miss."""
        family = self.family
        fitter = Fitter(self, solver := solver_for(self))
        inverse = np.divide(1, fitter.scale, out=np.zeros(len(fitter.scale)), where=fitter.scale > 0)
        if coef.any():
            solver.start_from(coef * inverse, family.rescaled(latent, inverse, self.loss.unit / solver.unit))
        yardstick = self.loss.in_user_units(solver.yardstick)
        tol = float(np.clip(accuracy / (yardstick or 1), *TOL_RANGE))
        solution = solver.solve(float(fitter.scaled(np.array([alpha]))[0]), tol, self.options.max_iter)
        latent = solution.latent.dense() * fitter.latent_scale
        coef = family.to_coef(latent) if isinstance(family, MatrixFamily) else solution.coef.dense() * fitter.scale
        return coef, latent, min(solution.gap, tol) * yardstick


def among_zeros(matrix: Floats, places: Indices, width: int) -> object:
    """With its columns at `places`, among zeros."""
    from scipy.sparse import csc_array

    if len(matrix) * width <= max(4 * CHUNK, 2 * matrix.size):
        wide = np.zeros((len(matrix), width), order="F")
        wide[:, places] = matrix
        return wide
    rows, columns = np.nonzero(matrix)
    return csc_array((matrix[rows, columns], (rows, places[columns])), shape=(len(matrix), width))
