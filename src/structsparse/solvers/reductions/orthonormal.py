"""`standardize="groups"`: the same problem on a copy of X in which the groups are orthonormal and disjoint."""

from dataclasses import replace

import numpy as np

from ..._base.checks import Floats, format_some
from ..._matrix.data import Data
from ..._matrix.nonzeros import Sparse, SparseRows
from ...structures.sets import SetFamily
from ..problem import Problem, pose
from ..solutions import Solutions, Start
from ..solver import Solver
from .bases import Bases


class Orthonormal:
    """The copy has a column for each member of each group."""

    def __init__(self, problem: Problem) -> None:
        design = problem.design and problem.design.stored
        sets, family = problem.column_family, problem.family
        assert design is not None and isinstance(sets, SetFamily) and isinstance(family, SetFamily)
        self.sets = sets
        self.family = family
        self.outputs = problem.loss.outputs or 1
        self.bases = bases = Bases(design, sets, problem.loss.weights)
        positive = None if problem.positive is None else problem.positive[sets.members]
        if positive is not None and len(turned := np.unique(sets.members[positive & bases.rotated[sets.owners]])):
            raise ValueError(
                'positive cannot be combined with standardize="groups" on the columns of a larger penalised '
                f"group, such as {format_some(turned.tolist())}; use standardize=True"
            )
        width = len(sets.members)
        groups = SetFamily(width, sets.starts, np.arange(width), sets.weights)
        data = Data.of(bases.columns())
        self.problem = pose(data, groups, problem.response, replace(problem.options, standardize=True), positive)

    def forward(self, start: Start) -> Start:
        latent = self.family.any_latent(start.coef) if start.latent is None else start.latent
        rotated = self.bases.from_parts().applied(SparseRows.of([Sparse.of(latent)]), self.outputs)
        return Start(rotated.row(0).dense().reshape(-1, self.outputs).T.ravel())

    def solve(self, inner: Solver, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        found = inner.path(alphas, tol, max_iter, duals)
        loss, members = self.problem.loss, self.sets.members
        found.orthonormal = found.latents
        found.latents = parts = self.bases.to_parts.applied(found.latents, self.outputs)
        if not np.isfinite(parts.values).all():
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        found.coefs = parts._replace(shape=(self.family.width,), indices=self.family.members[parts.indices]).summed()
        # The copy's scores lack shift @ coef.
        found.intercepts = loss.intercepts(found.intercepts - found.coefs.times(self.bases.shift, loss.outputs))
        found.diagnoses = [
            each._replace(diverging=frozenset(int(members[j % len(members)]) for j in each.diverging))
            if each.diverging
            else each
            for each in found.diagnoses
        ]
        return found
