"""Fits with `Entropy`: what they refuse, and their units."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, is_dask
from .._base.tables import rows_in_memory
from ..structures import L1
from ..structures.entropy import Entropy
from .combinations import refuse, refuse_options
from .fitter import Fitter
from .methods.simplex import SimplexSolver
from .options import Options
from .problem import Problem


class EntropyFitter(Fitter):
    solver: SimplexSolver

    @property
    def alpha_max(self) -> float:
        """Where a default path starts: no coefficient is much more than a factor of e from the prior."""
        return self.solver.first_range / self.solver.unit / self.problem.loss.slope_unit

    @cached_property
    def scale(self) -> Floats:
        return np.asarray(1.0)


def entropy_fitter(
    X: object,
    y: ArrayLike,
    structure: Entropy,
    sample_weight: ArrayLike | None,
    options: Options,
    fits: int,
    offset: ArrayLike | None,
) -> Fitter:
    refuse("Entropy", {"a Dask array": is_dask(X)})
    refuse_options("Entropy", options)
    X, y, sample_weight, offset = rows_in_memory(X=X, y=y, sample_weight=sample_weight, offset=offset)
    problem = Problem(X, y, L1(), sample_weight, options, offset)
    refuse("Entropy", {"several outputs": bool(problem.loss.outputs)})
    data, design = problem.data, problem.design
    assert design is not None
    what = "the number of entries in a path with Entropy"
    limits.require(fits * (data.d + data.n * options.duals), limits.DENSE_ENTRIES, what, "use fewer alphas")
    structure = structure._resolve(data.d, data.names)
    problem.setting = replace(problem.setting, structure=structure)
    prior = structure._prior_for(data.d)
    return EntropyFitter(problem, SimplexSolver(design, problem.loss, problem.null, prior, options.ridge))
