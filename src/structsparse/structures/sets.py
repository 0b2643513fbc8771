"""Diagonal operators, stored as weighted index sets: the family behind most structures."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from structsparse_ext._latent import LatentNorm
from structsparse_ext._matrix import Matrix
from structsparse_ext._partition import Partition
from structsparse_ext._sampler import plan_sets
from structsparse_ext._sets import ROW_BLOCK, Sets

from .. import limits
from .._base.checks import Floats, Indices, sum_by
from .._base.threads import ordered_map, spans
from .._matrix.data import CHUNK, EVERY, Data
from .._sampler.plans import Plan, gathering_cost, sample_plans
from .._sampler.signs import Signs
from .base import Bracket, Family, Spectra, lp_norm
from .disjoint_steps import DisjointProximal, PartitionProximal
from .linear import UNIT_ROUNDOFF, LinearFamily
from .parts import SlicedParts
from .reweighted_steps import Balancing, Reweighting
from .steps import Metric, Proximal, Thresholding, metric_for


class DiagonalFamily(LinearFamily):
    """Operators that a compiled `Sets` applies."""

    kernel: Sets
    weight_floor = 1e-30
    least_image = 1e-15

    def operator_norms(self, z: Floats) -> Floats:
        return self.kernel.norms(z)

    def vector_dual_norm(self, z: Floats, p: float) -> float:
        return self.kernel.dual_norm(z, p)

    def hs_norms(self, data: Data, workers: int = 1) -> Floats:
        return self.kernel.norms(data.column_norms(workers))

    def row_norms(self, data: Data, p: float, workers: int = 1) -> Floats:
        out = np.empty(data.n)

        def run(task: tuple[slice, Any]) -> None:
            rows, piece = task
            if data.is_sparse:
                self.sparse_row_norms(piece, p, out[rows])
            else:
                self.kernel.dual_norms(Matrix(piece), p, out[rows])

        pieces = data.row_pieces()
        if not (data.is_sparse or data.by_rows):  # short pieces of columns would be read slowly
            pieces = ((rows, data.array[rows]) for rows in spans(data.n, max(ROW_BLOCK, 2 * CHUNK // data.d)))
        for _ in ordered_map(run, pieces, workers):
            pass
        if np.isnan(out).any():
            data.require_finite()
        return out

    def sparse_row_norms(self, piece: Any, p: float, out: Floats) -> None:
        for rows in spans(len(out), CHUNK // self.width):
            self.kernel.dual_norms(Matrix(piece[rows].toarray()), p, out[rows])

    def plans(self, draws: int, spare_sums: int) -> list[Plan]:
        """How the sampler visits the columns, within the memory that `draws` per open set allows."""
        raise NotImplementedError

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        return sample_plans(self.kernel, self.plans(signs.per_round, gathering_cost(data)), data, signs, p, workers)


def is_sets(family: Family) -> TypeGuard["SetFamily"]:
    """Whether its norm is that of its sets. A sum of groups has sets too, but they only bound its dual norm."""
    return isinstance(family, SetFamily) and not family.is_surrogate


def partition_of(width: int, starts: Indices, members: Indices, weights: Floats, rest: float) -> Partition:
    """Disjoint sets, and then one of weight `rest` for any columns that they leave out."""
    if len(members) < width:
        starts = np.r_[starts, width]
        members = np.r_[members, np.flatnonzero(np.bincount(members, minlength=width) == 0)]
        weights = np.r_[weights, rest]
    return Partition(starts, members, weights)


class SetFamily(DiagonalFamily):
    """Operator g is diag(factors) on members[starts[g]:starts[g + 1]], divided by weights[g].

    A latent vector has one entry x per member, with beta = sum(factors * x) and norm sum(weights * |x_g|).
    """

    def __init__(
        self, width: int, starts: Indices, members: Indices, weights: Floats, factors: Floats | None = None
    ) -> None:
        self.width, self.count = width, len(weights)
        self.starts, self.members, self.weights, self.factors = starts, members, weights, factors
        self.sizes = np.diff(starts)
        with np.errstate(divide="ignore"):
            self.scales = 1 / weights
        self.kernel = Sets(width, starts, members, self.scales, factors)
        self.unpenalized = bool(((weights == 0) & (self.sizes > 0)).any())
        self._plans: dict[tuple[int, int], list[Plan]] = {}
        if self.unpenalized:
            costless = np.flatnonzero(weights[self.owners] == 0)
            self.free, first = np.unique(members[costless], return_index=True)
            self.free_positions = costless[first]

    @cached_property
    def owners(self) -> Indices:
        return np.repeat(np.arange(self.count), self.sizes)

    @cached_property
    def overlaps(self) -> bool:
        return bool(np.bincount(self.members, minlength=1).max() > 1)

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the members are distinct columns, in increasing order."""
        return bool((self.members[1:] > self.members[:-1]).all())

    @cached_property
    def finite_scales(self) -> Floats:
        return np.where(self.weights > 0, self.scales, 0)

    @cached_property
    def diagonals(self) -> Floats:
        """Per member, its entry in its operator; 0 for the unpenalised."""
        return self.finite_scales[self.owners] * (1 if self.factors is None else self.factors)

    @cached_property
    def finite_kernel(self) -> Sets:
        """The operators of the penalised sets, and 0 for the others."""
        return Sets(self.width, self.starts, self.members, self.finite_scales, self.factors)

    @cached_property
    def latent_kernel(self) -> Sets:
        return Sets(len(self.members), self.starts, np.arange(len(self.members)), np.ones(self.count))

    @cached_property
    def penalty_kernel(self) -> Sets:
        return Sets(len(self.members), self.starts, np.arange(len(self.members)), self.weights)

    @cached_property
    def by_column(self) -> Sets:
        order = np.argsort(self.members, kind="stable")
        starts = np.r_[0, np.cumsum(np.bincount(self.members, minlength=self.width))]
        factors = None if self.factors is None else self.factors[order]
        return Sets(self.count, starts, self.owners[order], np.ones(self.width), factors)

    @cached_property
    def partition(self) -> Partition | None:
        """The norm at q = 1, if it is that of plain disjoint groups."""
        if self.factors is not None or self.overlaps:
            return None
        return partition_of(self.width, self.starts, self.members, self.weights, np.inf)

    @cached_property
    def rounding(self) -> float:
        return (int(self.sizes.max()) / 2 + 64 + (self.count if self.overlaps else 0)) * UNIT_ROUNDOFF

    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        metric = metric_for(curvatures)
        return self._disjoint(q, metric) if q > 2 and not self.overlaps else Reweighting(self, q, metric)

    def _disjoint(self, q: float, metric: Metric) -> Proximal:
        return DisjointProximal(self, self.members, self.owners, self.weights, self.factors, q, metric)

    def plain_proximal(self, q: float) -> Proximal:
        if q == 1 and self.partition is None and self.finite_kernel.moderate:
            return Balancing(self, self.finite_kernel)
        if (partition := self.partition) is None or (1 < q < 2 and self.count > 1):
            return self.proximal(q)
        if q > 1 and self.count > 1:
            return self._disjoint(q, 1.0)
        # The ratio of a free or a dropped group is 0, so its weight plays no part.
        weights = np.where(self.finite_scales > 0, self.weights, 1)
        blocks = np.zeros(self.width, np.int64)
        blocks[self.members] = self.owners
        thresholding = Thresholding(lambda rows: partition.lengths(rows)[:, : len(weights)] / weights, weights, blocks)
        return PartitionProximal(self, partition, thresholding=thresholding)

    def spanning(self, outputs: int) -> "SetFamily":
        """The norm of several outputs, where column k * width + j is column j in output k. Each set spans them all."""
        factors = None if self.factors is None else self.factors.repeat(outputs)
        return SetFamily(self.width * outputs, self.starts * outputs, self._in_outputs(outputs), self.weights, factors)

    def _in_outputs(self, outputs: int) -> Indices:
        """A member's outputs are neighbours, so that a sweep reads its column once for all of them."""
        return (self.members[:, None] + self.width * np.arange(outputs)).ravel()

    def by_output(self, latent: Floats, outputs: int) -> Floats:
        """From a latent vector of `spanning(outputs)`, one of this family for each output, as rows."""
        return np.ascontiguousarray(latent.reshape(-1, outputs).T)

    def penalized_only(self) -> "SetFamily":
        if not self.unpenalized:
            return self
        return SetFamily(
            self.width,
            self.starts,
            self.members,
            np.where(self.weights > 0, self.weights, np.inf),
            self.factors,
        )

    def sparse_row_norms(self, piece: Any, p: float, out: Floats) -> None:
        self.kernel.sparse_dual_norms(Matrix(piece), self.by_column, p, out)

    def plans(self, draws: int, spare_sums: int) -> list[Plan]:
        if (key := (draws, spare_sums)) not in self._plans:
            self._plans[key] = [Plan(*fields) for fields in plan_sets(self.finite_kernel, *key)]
        return self._plans[key]

    def by_size(self, sets: Indices) -> Iterator[tuple[Indices, Indices]]:
        """`sets` in batches of one size, each with its members' positions as rows."""
        sizes = self.sizes[sets]
        for size in sorted(set(sizes.tolist())):
            alike = sets[sizes == size]
            for span in spans(len(alike), CHUNK // max(size * size, 1)):
                yield alike[span], self.starts[alike[span], None] + np.arange(size)

    def gram_blocks(self, data: Data, hs: Floats, largest: int) -> list[tuple[Indices, Floats]]:
        return list(self._gram_blocks(data, hs, largest))

    def _gram_blocks(self, data: Data, hs: Floats, largest: int) -> Iterator[tuple[Indices, Floats]]:
        weights = None if data.multipliers is None else data.multipliers**2
        for sets, at in self.by_size(np.flatnonzero((self.sizes > 1) & (self.sizes <= largest))):
            scale = self.diagonals[at] / np.where(hs[sets] > 1e-300, hs[sets], np.inf)[:, None]
            yield sets, data.grams(self.members[at], data.shift[self.members[at]], scale, weights)

    def spectra(self, data: Data, hs: Floats) -> Spectra:
        spectra = Spectra.of_traces(hs)
        if self.unpenalized or not 1e-290 < spectra.hs.max() < np.inf:
            return spectra
        for sets, grams in self._gram_blocks(data, spectra.hs, min(data.n, limits.SPECTRUM_SIDE)):
            spectra.add(sets, grams)
        if 1 < data.n <= limits.SPECTRUM_SIDE:
            for g in np.flatnonzero((self.sizes > data.n) & (spectra.hs > 1e-300)):
                at = np.arange(self.starts[g], self.starts[g + 1])
                spectra.add(np.array([g]), self._row_gram(data, at, spectra.hs[g])[None])
        return spectra

    def _row_gram(self, data: Data, positions: Indices, hs: float) -> Floats:
        gram = np.zeros((data.n, data.n))
        for span in spans(len(positions), CHUNK // data.n):
            columns = self.members[positions[span]]
            block = (data.raw(EVERY, columns) - data.shift[columns]) * (self.diagonals[positions[span]] / hs)
            gram += block @ block.T
        return gram if data.multipliers is None else gram * np.outer(data.multipliers, data.multipliers)

    def covariance(self, eta: Floats) -> Floats:
        return sum_by(self.members, eta[self.owners] * self.diagonals**2, self.width)

    def latent(self, eta: Floats, z: Floats) -> Floats:
        return (eta * self.finite_scales)[self.owners] * self.diagonals * z[self.members]

    def assemble(self, latent: Floats) -> Floats:
        return sum_by(self.members, latent if self.factors is None else latent * self.factors, self.width)

    def part_norms(self, latent: Floats) -> Floats:
        return self.latent_kernel.norms(latent)

    def penalties(self, latent: Floats) -> Floats:
        return self.penalty_kernel.norms(latent)

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return SlicedParts(latent, self.starts)

    @cached_property
    def reachable(self) -> Indices:
        return np.flatnonzero(np.bincount(self.members[self.weights[self.owners] < np.inf], minlength=self.width))

    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        return latent * scale[self.members]

    def with_free(self, latent: Floats, beta: Floats) -> Floats:
        if self.unpenalized:
            latent[self.free_positions] = 0
            latent[self.free_positions] = (beta - self.assemble(latent))[self.free]
        return latent

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        if q == 1 and self.partition is not None and (value := self.partition.norms(beta[None])[0]) < np.inf:
            return self.exactly(float(value), beta[self.members])
        if np.count_nonzero(beta[self.reachable]) < np.count_nonzero(beta):
            return Bracket(np.inf, np.inf, ())
        if not self.overlaps:
            latent = beta[self.members] / (1 if self.factors is None else self.factors)
            return self.exactly(lp_norm(self.penalties(latent), q), latent)
        return super().decompose(beta, q, tol, max_iter)

    def _bracket(self, penalized: Floats, q: float, tol: float, max_iter: int) -> tuple[float, float, Floats, int]:
        if q > 1 or not self.finite_kernel.moderate:
            return super()._bracket(penalized, q, tol, max_iter)
        norm = LatentNorm(self.finite_kernel, penalized)
        lower, upper, eta = norm.bracket(tol, max_iter)
        return lower, upper, self.split(eta, penalized)[1], sum(norm.work)
