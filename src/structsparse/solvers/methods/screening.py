"""Proof that the groups outside the working set are optimal at zero, without reading most of them.

A residual u is a combination of earlier residuals, whose correlations with every column are known, plus a small
rest e. So a group's score is at most the combination's score plus its Hilbert-Schmidt norm times |e|.
Only the groups that this does not clear are read.
"""

import numpy as np

from ..._base.checks import Floats, Indices
from ...structures.sets import SetFamily
from ..design import Design

ANCHORS = 6
WORTHWHILE = 2**19  # entries of a dense design; a smaller or sparse one is simply read


class Screen:
    def __init__(self, design: Design, blocks: SetFamily, weights: Floats | None) -> None:
        self.design, self.blocks = design, blocks
        self.active = not design.data.is_sparse and design.n * design.d >= WORTHWHILE and design.n >= 20 * ANCHORS
        self.count, self.spent, self.checks = 0, 0.0, 0
        if not self.active:
            return
        # In this metric a column's length is its spread.
        roots = np.full(design.n, design.n**-0.5) if weights is None else np.sqrt(weights)
        self.metric = np.divide(1, roots, out=np.zeros(design.n), where=roots > 0)
        self.reach = blocks.operator_norms(design.spreads) * (1 + 1e-9)
        self.residuals, self.images = np.zeros((ANCHORS, design.n)), np.zeros((ANCHORS, design.d))

    def anchor(self, residual: Floats, correlations: Floats) -> None:
        slot = self.count % ANCHORS
        self.residuals[slot], self.images[slot] = residual * self.metric, correlations
        self.inverse = np.linalg.pinv(self.residuals @ self.residuals.T, 1e-13, hermitian=True)
        self.count, self.spent, self.checks = self.count + 1, 1.0, 1

    def complete(self, residual: Floats, known: Indices, values: Floats, alpha: float) -> tuple[Floats, Indices | None]:
        """The gradient, given its `values` on the columns `known`, and where it is exact (None for everywhere).

        Elsewhere it is residual @ design, or an estimate of that in groups whose true score is at most alpha.
        """
        design, blocks = self.design, self.blocks
        if self.count:
            target = residual * self.metric
            mix = self.inverse @ (self.residuals @ target)
            rest = np.linalg.norm(target - mix @ self.residuals) + 1e-9 * np.abs(mix).sum() * np.linalg.norm(target)
            estimate = mix @ self.images
            estimate[known] = values
            with np.errstate(invalid="ignore"):
                doubtful = np.flatnonzero(blocks.operator_norms(estimate) + self.reach * rest > alpha)
            needed = np.zeros(design.d, bool)
            needed[blocks.members[blocks.kernel.positions(doubtful)]] = True
            needed[known] = False
            columns = np.flatnonzero(needed)
            cost = len(columns) / design.d * (4 if design.data.by_rows else 1)
            # A new anchor pays once a check costs more than the average since the last one.
            if cost < min(self.spent / self.checks, 0.6):
                self.spent, self.checks = self.spent + cost, self.checks + 1
                estimate[columns] = design.correlate(residual, columns, True)
                return estimate, np.concatenate([known, columns])
        if design.data.by_rows or 8 * len(known) < design.d:
            exact = design.correlate(residual, None, True)
        else:
            exact, unknown = np.empty(design.d), np.ones(design.d, bool)
            unknown[known] = False
            exact[unknown] = design.correlate(residual, np.flatnonzero(unknown), True)
        exact[known] = values
        return exact, None
