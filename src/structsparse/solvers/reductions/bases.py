"""Orthonormal bases of the groups' spans, and the design that they make up."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from structsparse_ext._matrix import block_products

from ... import limits
from ..._base.checks import Floats, Indices, sum_by
from ..._base.threads import spans
from ..._matrix.data import CHUNK, EVERY
from ..._matrix.nonzeros import SparseRows
from ...losses.base import row_weights
from ...structures.sets import SetFamily
from ..designs.stored import Design
from ..methods.linear_systems import triangle_of
from ..methods.spectrum import FLAT_ROUNDING

if TYPE_CHECKING:
    from scipy.sparse import csc_array

WELL_CONDITIONED = 1e-4  # of the largest eigenvalue; smaller ones lose too many digits in a Gram matrix
ENTRIES_PER_NUMBER = 4  # a sparse entry and its copies take as much memory as so many dense ones


class BlockDiagonal(NamedTuple):
    """Column j of the matrix has entries[starts[j] : starts[j + 1]], in the rows from firsts[j] on."""

    starts: Indices
    firsts: Indices
    entries: Floats

    def applied(self, vectors: SparseRows, outputs: int = 1) -> SparseRows:
        """To each of these latent vectors, in which a member's outputs are neighbours."""
        return SparseRows(vectors.shape, *block_products(*vectors[1:], *self, outputs)).summed()


class Bases:
    """For each group a square matrix T, such that its centred columns times T are orthonormal or zero.

    T @ c is the least-norm solution on standardised columns, where the group's rank is deficient. Groups without
    a penalty are only standardised. `design` is standardised, and has one output.
    """

    def __init__(self, design: Design, sets: SetFamily, weights: Floats | None) -> None:
        self.design = design
        self.sets = sets
        self.data = design.by_columns
        self.weights = row_weights(weights, design.n)
        self.rotated = (sets.sizes > 1) & (sets.weights > 0) & (sets.weights < np.inf)
        self._require_room()
        self.scale = design.scale[sets.members] * (sets.weights < np.inf)[sets.owners]
        self.plain = np.flatnonzero(~self.rotated[sets.owners])
        self.batches = [(at, *self._factor(at)) for _, at in sets.by_size(np.flatnonzero(self.rotated))]
        # Centring a column that lacks entries would fill it, so that is left to the solver.
        self.shift = np.where(self.data.column_counts == design.n, design.means, 0)

    def _require_room(self) -> None:
        sets, data = self.sets, self.data
        sizes = sets.sizes[self.rotated]
        option = 'with standardize="groups", '
        repair = "use standardize=True, or smaller groups"
        limits.require(int(sizes.max(initial=0)), limits.GRAM_SIDE, option + "the size of a group", repair)
        most = limits.DENSE_ENTRIES // ENTRIES_PER_NUMBER
        limits.require(int(sizes @ sizes), most, option + "the sum of the groups' squared sizes", repair)
        entries = data.n * len(sets.members)
        if data.is_sparse:  # a row with an entry in a group fills that group
            stored = sum_by(sets.owners, data.column_counts[sets.members], sets.count)
            entries = int(np.where(self.rotated, np.minimum(stored, data.n) * sets.sizes, stored).sum())
        most = max(most if data.is_sparse else limits.DENSE_ENTRIES, data.entries)
        limits.require(entries, most, option + "the number of entries in the orthonormal copy of X", repair)

    def _factor(self, at: Indices) -> tuple[Floats, Floats]:
        """For groups of one size, their singular values (0 where collinear) and right singular vectors."""
        columns = self.sets.members[at]
        values, vectors = np.linalg.eigh(
            self.data.grams(columns, self.design.means[columns], self.scale[at], self.weights)
        )
        singular = np.sqrt(np.maximum(values, 0))
        for g in np.flatnonzero(values[:, 0] <= WELL_CONDITIONED * values[:, -1]).tolist():
            singular[g], vectors[g] = self._factor_by_rows(columns[g])
        return singular, vectors

    def _factor_by_rows(self, columns: Indices) -> tuple[Floats, Floats]:
        size = len(columns)
        means = self.design.means[columns]
        scale = self.design.scale[columns]
        triangle = np.zeros((0, size))
        rows = np.arange(self.data.n)
        if self.data.is_sparse:  # the empty rows are all alike, and count as one
            slab = self.data.array[:, columns].tocsr()
            filled = np.diff(slab.indptr) > 0
            rows = rows[filled]
            triangle = -means[None] * scale * np.sqrt(self.weights[~filled].sum())

        def block(span: slice) -> Floats:
            raw = slab[rows[span]].toarray() if self.data.is_sparse else self.data.raw(span, columns)
            return (raw - means) * scale * np.sqrt(self.weights[rows[span], None])

        triangle = triangle_of(map(block, spans(len(rows), max(CHUNK // size, size))), triangle)
        _, found, right = np.linalg.svd(triangle, full_matrices=False)
        # The entries' own rounding, as in float32 or far from zero, must not pass for a direction.
        rounding = np.finfo(self.data.float_type).eps * np.sqrt(np.sum(1 + (means * scale) ** 2))
        rank = np.count_nonzero(found > max(FLAT_ROUNDING * found[0], min(rounding, found[0] / 2)))
        singular = np.zeros(size)
        vectors = np.zeros((size, size))
        singular[:rank] = found[:rank]
        vectors[:, :rank] = right[:rank].T
        return singular, vectors

    def _transforms(self, at: Indices, singular: Floats, vectors: Floats) -> Floats:
        return self.scale[at][:, :, None] * vectors * _reciprocal(singular)[:, None]

    def _block_diagonal(self, diagonal: Floats, blocks: list[Floats]) -> BlockDiagonal:
        sets = self.sets
        is_rotated = self.rotated[sets.owners]
        starts = np.append(0, np.where(is_rotated, sets.sizes[sets.owners], 1).cumsum())
        entries = np.empty(starts[-1])
        entries[starts[self.plain]] = diagonal[self.plain]
        for (at, _, _), block in zip(self.batches, blocks, strict=True):
            entries[starts[at][:, None] + np.arange(at.shape[1])[:, None]] = block
        return BlockDiagonal(starts, np.where(is_rotated, sets.starts[sets.owners], np.arange(len(diagonal))), entries)

    @cached_property
    def to_parts(self) -> BlockDiagonal:
        """The matrix from coefficients in the bases to the groups' parts, in the units of X."""
        return self._block_diagonal(self.scale, [self._transforms(*batch) for batch in self.batches])

    def from_parts(self) -> BlockDiagonal:
        """The matrix from parts to the coefficients in the bases that give the same scores."""
        stds = _reciprocal(self.scale)
        blocks = [
            singular[:, :, None] * vectors.transpose(0, 2, 1) * stds[at][:, None]
            for at, singular, vectors in self.batches
        ]
        return self._block_diagonal(stds, blocks)

    def columns(self) -> "Floats | csc_array":
        """(X - shift)[:, members] @ to_parts"""
        members = self.sets.members
        if self.data.is_sparse:
            slab = self.data.array[:, members].astype(np.float64)
            slab.data -= np.repeat(self.shift[members], np.diff(slab.indptr))
            places = np.arange(len(members) + 1)
            identity = SparseRows((len(members),), places, places[:-1], np.ones(len(members)))
            product = slab @ self.to_parts.applied(identity).as_csr().T
            product.sort_indices()
            return product
        out = np.empty((len(members), self.data.n))
        for span in spans(len(self.plain), CHUNK // self.data.n):
            at = self.plain[span]
            out[at] = self._centred(EVERY, at) * self.scale[at, None]
        for at, singular, vectors in self.batches:
            transposes = self._transforms(at, singular, vectors).transpose(0, 2, 1)
            for rows in spans(self.data.n, CHUNK // at.size):
                out[at, rows] = transposes @ self._centred(rows, at.ravel()).reshape(*at.shape, -1)
        return out.T

    def _centred(self, rows: slice, at: Indices) -> Floats:
        columns = self.sets.members[at]
        return (self.data.raw(rows, columns) - self.shift[columns]).T


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
