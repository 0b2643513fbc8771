"""General operators as a group Lasso on the design X @ [M_1, ..., M_m]."""

from dataclasses import replace

import numpy as np

from ..._base.checks import Floats, is_sparse
from ..._base.threads import spans
from ..._matrix.data import EVERY, Data
from ...losses import BoundLoss, Point
from ...structures.operators import MatrixFamily
from ..base import LinearSolver, Solution, Sparse
from ..design import Design
from ..terms import Terms
from .blocks import BlockSolver

BLOCK_ENTRIES = 2**20  # of the matrices, multiplied at once


class LiftedSolver(LinearSolver):
    def __init__(self, design: Design, family: MatrixFamily, loss: BoundLoss, null: Point, terms: Terms) -> None:
        super().__init__(design, family, loss, null, terms)
        lifted = np.empty((design.n, family.size), order="F")
        for span in spans(family.size, BLOCK_ENTRIES // design.d):
            stack = family.stack[:, span]
            stack = stack.multiply(design.scale[:, None]).tocsc() if is_sparse(stack) else stack * design.scale[:, None]
            lifted[:, span] = design.data.times(stack, EVERY) - design.means @ stack
        inner = Design(Data(lifted), loss.weights, False, False, null.residual)
        inner.team = design.team
        self.inner_unit = inner.unit
        self.to_coef = family.to_coef
        self.inner = BlockSolver(inner, family.blocks, loss, null, terms)

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        self.inner.start_from((self.family.any_latent(coef) if latent is None else latent) / self.inner_unit, None)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        solution = self.inner.solve(alpha * self.inner_unit, tol, max_iter)
        latent = solution.coef.dense() * self.inner_unit
        return replace(solution, coef=Sparse.of(self.to_coef(latent)), latent=Sparse.of(latent))
