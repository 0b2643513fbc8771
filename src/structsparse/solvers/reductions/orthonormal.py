"""`standardize="groups"`: the same problem on a copy of X in which the groups are orthonormal and disjoint."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..._base.checks import Floats, format_some, frozen
from ..._matrix.data import Data
from ..._matrix.nonzeros import SparseRows
from ...structures.sets import SetFamily
from ..problem import Problem, pose
from ..solutions import Answer, Start
from ..solver import Solver
from ..units import by_output
from .bases import Bases

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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

    @cached_property
    def to_parts(self) -> "csr_array":
        """It acts on rows of latent vectors, in which a member's outputs are neighbours."""
        from scipy import sparse

        return sparse.csr_array(sparse.kron(self.bases.to_parts().T, sparse.identity(self.outputs), "csr"))

    def forward(self, start: Start) -> Start:
        latent = self.family.any_latent(start.coef) if start.latent is None else start.latent
        return Start((self.bases.from_parts() @ latent.reshape(-1, self.outputs)).T.ravel())

    def solve(self, inner: Solver, alphas: Floats, tol: float, max_iter: int, duals: bool) -> list[Answer]:
        from scipy import sparse

        answers = inner.path(alphas, tol, max_iter, duals)
        loss, members = self.problem.loss, self.sets.members
        found = SparseRows.of([answer.latent for answer in answers])
        parts = sparse.csr_array((found.values, found.indices, found.pointers), (len(answers), *found.shape))
        parts = parts @ self.to_parts
        parts.sort_indices()
        if not np.isfinite(parts.data).all():
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        latents = SparseRows(found.shape, parts.indptr.astype(np.int64), parts.indices.astype(np.int64), parts.data)
        coefs = SparseRows((self.family.width,), latents.pointers, self.family.members[latents.indices], latents.values)
        coefs = coefs.summed()
        # The copy's scores lack shift @ coef.
        intercepts = np.array([answer.intercept for answer in answers])
        intercepts = loss.intercepts(
            intercepts - by_output(coefs, self.bases.shift, self.outputs).reshape(intercepts.shape)
        )
        each = frozen(intercepts) if loss.outputs else intercepts.tolist()
        for answer, coef, latent, intercept in zip(answers, coefs.rows(), latents.rows(), each, strict=True):
            answer.orthonormal, answer.latent, answer.coef, answer.intercept = answer.latent, latent, coef, intercept
            if diverging := answer.diagnosis.diverging:
                columns = frozenset(int(members[j % len(members)]) for j in diverging)
                answer.diagnosis = answer.diagnosis._replace(diverging=columns)
        return answers
