"""General operators, as a group Lasso on the design X @ [M_1, ..., M_m]."""

from dataclasses import replace

import numpy as np

from ..._base.checks import Floats, is_sparse
from ..._base.threads import spans
from ..._matrix.data import EVERY, Data
from ..._matrix.nonzeros import Sparse, SparseRows
from ...structures.operators import MatrixFamily
from ..problem import Problem, pose
from ..solutions import Solutions, Start
from ..solver import Solver

BLOCK_ENTRIES = 2**20  # of the matrices, multiplied at once


class Lifted:
    """The lifted design's coefficients are the parts. Under `standardize` the operators act on the scaled columns."""

    def __init__(self, problem: Problem) -> None:
        design, family = problem.design, problem.family
        assert design is not None and isinstance(family, MatrixFamily)
        self.family = family
        self.means = design.means
        scale = design.scale / design.unit
        self.scale = np.where(scale > 0, scale, 1)  # a constant column's coefficient is tied to the others
        lifted = np.empty((design.n, family.size), order="F")
        for span in spans(family.size, BLOCK_ENTRIES // design.d):
            stack = family.stack[:, span]
            stack = stack.multiply(scale[:, None]).tocsc() if is_sparse(stack) else stack * scale[:, None]
            lifted[:, span] = design.data.times(stack, EVERY) - design.means @ stack
        self.problem = pose(
            Data(lifted), family.blocks, problem.response, replace(problem.options, standardize=False), None
        )

    def forward(self, start: Start) -> Start:
        return Start(self.family.any_latent(start.coef / self.scale) if start.latent is None else start.latent)

    def solve(self, inner: Solver, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        found = inner.path(alphas, tol, max_iter, duals)
        found.latents = parts = found.coefs
        found.coefs = SparseRows.of([Sparse.of(self.family.to_coef(row.dense()) * self.scale) for row in parts.rows()])
        found.intercepts = self.problem.loss.intercepts(found.intercepts - found.coefs.times(self.means))
        return found
