"""The Hessian of the loss and the ridge in some of the groups' members, held as matrices."""

from dataclasses import dataclass

import numpy as np

from ..._base.checks import Floats, Indices, Mask, sum_by
from .hessian import Hessian
from .linear_systems import Inverse, cholesky_inverse

MAX_SYSTEM = 1400  # three such matrices take 47 MB; a larger system is solved by conjugate gradients
DAMPING = 1e-14  # of the diagonal


@dataclass(frozen=True)
class MemberHessian:
    """It is block diagonal. Each block has a row of members for every output that shares its matrix."""

    size: int
    blocks: list[tuple[Indices, Floats]]

    @staticmethod
    def is_affordable(hessian: Hessian, members: int, groups: int) -> bool:
        systems = hessian.design.outputs if hessian.has_blocks else 1
        return max(members / systems, groups) <= MAX_SYSTEM

    @classmethod
    def of(cls, hessian: Hessian, ridges: Floats, which: Indices, factors: Floats) -> "MemberHessian":
        """Member i is factors[i] times column which[i] of `hessian`, whose columns are sorted and have `ridges`."""
        blocks: list[tuple[Indices, Floats]] = []
        last: tuple[Floats, Floats] | None = None
        for own, gram in hessian.blocks() if hessian.has_blocks else [(np.arange(len(ridges)), hessian.dense())]:
            members = np.flatnonzero((which >= own[0]) & (which <= own[-1]))
            columns = which[members] - own[0]
            recipe = np.array([columns, factors[members], ridges[which[members]]])
            if last is not None and last[0] is gram and np.array_equal(last[1], recipe):
                blocks[-1] = np.vstack([blocks[-1][0], members]), blocks[-1][1]
                continue
            matrix = gram[columns][:, columns]
            if ridges.any():
                matrix += (columns[:, None] == columns) * (2 * recipe[2])
            if (recipe[1] != 1).any():
                matrix *= recipe[1, :, None] * recipe[1]
            blocks.append((members[None], matrix))
            last = gram, recipe
        return cls(len(which), blocks)

    def diagonal(self) -> Floats:
        out = np.empty(self.size)
        for members, matrix in self.blocks:
            out[members] = matrix.diagonal()
        return out

    def times(self, vector: Floats) -> Floats:
        out = np.empty(self.size)
        for members, matrix in self.blocks:
            out[members] = vector[members] @ matrix
        return out

    def restricted(self, kept: Mask) -> "MemberHessian":
        indices = np.cumsum(kept) - 1
        blocks = []
        for members, matrix in self.blocks:
            is_shared = (kept[members] == kept[members[0]]).all()
            for rows in [members] if is_shared else members[:, None]:
                if (own := kept[rows[0]]).any():
                    blocks.append((indices[rows[:, own]], matrix[own][:, own]))
        return MemberHessian(int(kept.sum()), blocks)

    def inverse(self, diagonal: Floats, along: Floats, owners: Indices) -> Inverse:
        """Of this plus diag(diagonal), less outer(along, along) within each group. It uses up the matrices.

        The outputs that share a matrix must have the same diagonal and owners.
        """
        for members, matrix in self.blocks:
            matrix.flat[:: len(matrix) + 1] += diagonal[members[0]]
        if len(self.blocks) > 1 or len(self.blocks[0][0]) > 1:
            return self._woodbury(along, owners)
        matrix = self.blocks[0][1]
        if along.any():
            matrix -= np.outer(along, along) * (owners[:, None] == owners)
        return cholesky_inverse(matrix, DAMPING)

    def _woodbury(self, along: Floats, owners: Indices) -> Inverse:
        """A system for each output, and one for the groups that tie the outputs together."""
        from scipy import sparse

        count = int(owners[-1]) + 1
        solvers = [(members, cholesky_inverse(matrix, DAMPING)) for members, matrix in self.blocks]
        capacitance = np.eye(count)
        for members, solve in solvers:
            side = members.shape[1]
            to_groups = sparse.csc_array((np.ones(side), owners[members[0]], np.arange(side + 1)), (count, side))
            capacitance -= to_groups @ (to_groups @ (solve(np.eye(side)) * (along[members].T @ along[members]))).T
        solve_ties = cholesky_inverse(capacitance, DAMPING)

        def untied(right: Floats) -> Floats:
            out = np.empty(self.size)
            for members, solve in solvers:
                out[members] = solve(right[members].T).T
            return out

        def inverse(right: Floats) -> Floats:
            first = untied(right)
            return first + untied(along * solve_ties(sum_by(owners, along * first))[owners])

        return inverse
