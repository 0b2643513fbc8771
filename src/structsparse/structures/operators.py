"""Any finite family of matrices. It is the group Lasso of the lifted design X @ [M_1, ..., M_m]."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import limits
from .._base.alignment import are_positions, order_for
from .._base.checks import Floats, Indices, Mask, conjugate, is_sparse
from .._base.frames import Names
from .._base.threads import spans
from .._base.types import MatrixLike
from .._matrix.data import CHUNK, EVERY, Data, reciprocal_power_of_two
from .._matrix.linear_operators import WRITTEN_OUT, ImplicitStack, Products, is_linear_operator
from .._sampler.signs import Signs
from .base import Bracket, Spectra, lp_norm, require_width
from .blocks import BlockSteps
from .labelled import Labelled
from .least_singular_value import least_singular_value
from .linear import UNIT_ROUNDOFF, LinearFamily
from .membership import offsets
from .reweighted_steps import Iterate, Quadratic, Reweighting
from .sets import SetFamily
from .sparse_covariance import long_columns, sparse_inverse
from .steps import EVEN, Proximal, metric_for

if TYPE_CHECKING:
    from scipy.sparse import csc_array

EVEN_RANGE = (256, 1e6)  # of the ratio of curvatures past which steps take a metric
DAMPING = 1e-15  # per row, of the diagonal: it keeps a weighted covariance definite despite rounding
CONDITION_6 = (
    "matrices violate Condition 6 of Maurer and Pontil: some nonzero vector is sent to zero by all of "
    "them (the sum of M @ M.T is singular to working precision), so they define no norm; "
    "only dual_norm, the sampler and the bounds take them"
)
SINGULAR = 1e13  # the norm of the inverse of sum(M @ M.T), scaled to a unit diagonal, that counts as infinite
INVERSE_STEPS = 3
SLAB = 4 * CHUNK  # entries of X @ M held at once for an implicit M, or as many as X has


class Operators(Labelled):
    """The least sum(norm(v_M)) over all ways to write beta = sum(M @ v_M); the dual is max norm(M.T @ z).

    `matrices` are dense, sparse or `LinearOperator` objects, each with one row per column of the data; they need not
    be square or symmetric. The parts are the v_M. The index of a DataFrame is matched to the data's columns.

    Norms and fits need the ranges to span the space (Condition 6). `dual_norm`, the sampler and the bounds
    do not, and they alone take `LinearOperator` objects of more than 2**22 entries in all, which are never formed.

    Parameters
    ----------
    matrices : iterable of matrices
        Each has d rows.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0], ss.Operators([[[2, 0], [0, 2]]])), 4)
    2.5
    """

    _stack: Any
    _starts: Indices
    _what = "matrices"

    def __init__(self, matrices: Iterable[MatrixLike]) -> None:
        if is_sparse(matrices) or not isinstance(matrices, Iterable):
            raise TypeError("matrices must be a list of matrices")
        blocks = [_block(matrix, f"matrices[{index}]") for index, matrix in enumerate(matrices)]
        if not blocks:
            raise ValueError("matrices is empty")
        for block in blocks:
            if block.n != blocks[0].n:
                raise ValueError(f"{block.name} has {block.n} rows, but matrices[0] has {blocks[0].n}")
        labels = _align_rows(blocks)
        starts = offsets([block.d for block in blocks])
        stack: Floats | csc_array | ImplicitStack
        if sum(block.n * block.d for block in blocks if isinstance(block, Products)) > WRITTEN_OUT:
            stack = ImplicitStack([_implicit(block) for block in blocks], starts)
        else:
            stack = _stacked([_explicit(block) for block in blocks])
        self._set(_stack=stack, _starts=starts, _labels=labels)

    def __repr__(self) -> str:
        return f"Operators({len(self._starts) - 1} matrices over {self._stack.shape[0]} columns)"

    def _reordered(self, order: Indices) -> dict[str, object]:
        if isinstance(self._stack, ImplicitStack):
            raise ValueError(
                "beside large LinearOperators, X must have its columns in the order of the rows of matrices"
            )
        return {"_stack": self._stack[order]}

    def _build(self, width: int) -> MatrixFamily:
        require_width(width, self._stack.shape[0], "matrices")
        return (ImplicitFamily if isinstance(self._stack, ImplicitStack) else MatrixFamily)(self._stack, self._starts)


def _block(matrix: object, name: str) -> Data | Products:
    return Products(matrix, name) if is_linear_operator(matrix) else Data.of(matrix, name)


def _align_rows(blocks: list[Data | Products]) -> Names | None:
    """Puts the rows of every labelled block in the order of the first, whose labels it returns."""
    first = None
    for place, block in enumerate(blocks):
        if not isinstance(block, Data) or block.row_labels is None:
            continue
        labels = tuple(block.row_labels.tolist())
        if first is None or are_positions(first):
            first = labels
        elif (order := order_for(labels, first, block.name, "the rows of the other matrices")) is not None:
            blocks[place] = Data(block.array[order], block.name, block.names)
    return first


def _explicit(block: Data | Products) -> Data:
    return block if isinstance(block, Data) else Data(block.entries(), block.name)


def _implicit(block: Data | Products) -> Products:
    if isinstance(block, Products):
        return block
    block.require_finite()
    return Products(block.array.astype(np.float64), block.name)


def _stacked(blocks: list[Data]) -> Floats | csc_array:
    """The matrices side by side: dense if all of them are, and else CSC."""
    width = blocks[0].n
    size = sum(block.d for block in blocks)
    dense = not any(block.is_sparse for block in blocks)
    if dense:
        if size >= width:  # fewer columns cannot span, and are never factored
            limits.require(width, limits.GRAM_SIDE, "the number of rows of dense matrices", "pass sparse ones")
        limits.require(width * size, limits.DENSE_ENTRIES, "the number of entries in matrices")
    for block in blocks:
        block.require_finite()
    stack: Floats | csc_array
    if dense:
        stack = np.hstack([block.array for block in blocks], dtype=np.float64)
    else:
        from scipy import sparse

        stack = sparse.hstack([sparse.csc_array(block.array) for block in blocks], "csc", np.float64)
    peaks = abs(stack).max(axis=1)
    peaks = peaks.toarray() if is_sparse(peaks) else peaks
    if not ((peaks == 0) | ((peaks > 1e-100) & (peaks < 1e100))).all():
        raise ValueError("the largest entry of each nonzero row of matrices must lie between 1e-100 and 1e100")
    return stack


class Lifted(Data):
    """source @ stack, computed a block at a time."""

    def __init__(self, source: Data, stack: Any) -> None:
        self.source, self.stack = source, stack
        self.n, self.d = source.n, stack.shape[1]
        self.name, self.names, self.is_sparse = source.name, None, False
        self.multipliers, self.first_row = source.multipliers, source.first_row
        source.require_finite()
        self.shift = source.shift @ stack

    @property
    def by_rows(self) -> bool:
        return True

    def raw(self, rows: slice, columns: Indices | slice = EVERY) -> Floats:
        block = self.source.times(self.stack if columns is EVERY else self.stack[:, columns], rows)
        if not np.isfinite(block).all():
            raise self.too_large()
        return block

    def require_finite(self, columns: Indices | None = None) -> None:
        """The source was checked, and so is every block."""

    def column_pieces(self, columns: Indices, step: int) -> Iterator[tuple[slice, Data, Indices]]:
        for span in spans(len(columns), min(step, max(CHUNK // self.n, 8))):
            chosen = columns[span]
            yield span, self.like(self.raw(EVERY, chosen), self.shift[chosen]), np.arange(len(chosen))

    def column_norms(self, workers: int = 1) -> Floats:
        return np.concatenate([piece.column_norms() for _, piece, _ in self.column_pieces(np.arange(self.d), self.d)])

    def row_pieces(self) -> Iterator[tuple[slice, Floats]]:
        return ((rows, self.raw(rows)) for rows in spans(self.n, CHUNK // self.d))


class ImplicitLifted(Lifted):
    """source @ stack, for an `ImplicitStack`."""

    def raw(self, rows: slice, columns: Indices | slice = EVERY) -> Floats:
        start, stop, _ = rows.indices(self.n)
        chosen = np.arange(self.d)[columns]
        block = np.empty((stop - start, len(chosen)))
        for span in spans(stop - start, CHUNK // self.source.d):
            block[span] = self.stack.images(self.source.raw(slice(start + span.start, start + span.stop)), chosen)
        return block

    def column_pieces(self, columns: Indices, step: int) -> Iterator[tuple[slice, Data, Indices]]:
        # An operator gives all its columns at the price of one, so slabs are wide.
        for slab in spans(len(columns), max(SLAB, self.source.entries) // self.n):
            chosen = columns[slab]
            piece = self.like(self.raw(EVERY, chosen), self.shift[chosen])
            for span in spans(len(chosen), step):
                yield slice(slab.start + span.start, slab.start + span.stop), piece, np.arange(span.start, span.stop)


class MatrixFamily(LinearFamily):
    """A latent vector is the v_M, one after another."""

    mixes_columns = True
    lifted = Lifted

    def __init__(self, stack: Any, starts: Indices) -> None:
        self.stack, self.count = stack, len(starts) - 1
        self.width, self.size = stack.shape
        self.blocks = SetFamily(self.size, starts, np.arange(self.size), np.ones(self.count))

    def require_norm(self) -> None:
        if not self.inverse_norm < SINGULAR:
            raise ValueError(CONDITION_6)

    @cached_property
    def row_lengths(self) -> Floats:
        return np.sqrt((self.stack**2).sum(1))

    @cached_property
    def inverse_norm(self) -> float:
        """An estimate of the norm of the inverse of sum(M @ M.T), with the rows scaled to length 1."""
        if self.size < self.width or not self.row_lengths.all():
            return np.inf
        # Inverse iteration finds the direction that the matrices shrink most.
        roots = self.row_lengths
        probe = np.random.default_rng(0).standard_normal(self.width)
        try:
            for _ in range(INVERSE_STEPS):
                probe = roots * self.unweighted(roots * probe / np.linalg.norm(probe))
        except (np.linalg.LinAlgError, RuntimeError):
            return np.inf
        return float(np.linalg.norm(probe))

    @cached_property
    def least_singular_value(self) -> float:
        """A proved lower bound on that of stack / row_lengths. The estimate only suggests what to prove."""
        if not is_sparse(self.stack):
            return least_singular_value(self.stack / self.row_lengths[:, None], None, 1 / self.inverse_norm)
        factor = self.stack.copy()
        factor.data /= self.row_lengths[factor.indices]
        return least_singular_value(factor, self.long_columns, 1 / self.inverse_norm)

    @cached_property
    def product_rounding(self) -> float:
        """A bound on the length of the rounding error in stack @ v / row_lengths, for v of length 1.

        It also bounds that in stack.T @ z and z @ beta, for z * row_lengths of length 1.
        """
        magnitudes = abs(self.stack)
        # Schur's test, or the Frobenius norm, bounds the norm of the scaled magnitudes.
        by_sums = (magnitudes.sum(1) / self.row_lengths).max() * (magnitudes.T @ (1 / self.row_lengths)).max()
        terms = max((magnitudes != 0).sum(1).max(), self.width) + 2
        return float(terms * UNIT_ROUNDOFF * np.sqrt(min(by_sums, self.width)))

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        self.require_norm()
        if not self.least_singular_value:
            raise ValueError(CONDITION_6)
        # The norm of any r is at most this, times the length of r / row_lengths.
        magnification = self.count ** max(1 / q - 0.5, 0) / self.least_singular_value
        allowance = magnification * self.product_rounding
        lower, upper, parts, steps = super().decompose(beta, q, max(tol - 4 * allowance, tol / 10), max_iter)
        # The parts add up to beta only nearly, and what they miss has a norm too.
        unit = float(reciprocal_power_of_two(np.abs(beta).max()))
        missed = beta * unit - self.to_coef(np.concatenate(list(parts)) * unit)
        upper = upper * (1 + allowance) + magnification * lp_norm(np.abs(missed) / self.row_lengths, 2) / unit
        return Bracket(lower / (1 + allowance) ** 2, upper, parts, steps)

    def hs_norms(self, data: Data, workers: int = 1) -> Floats:
        return self.blocks.hs_norms(self.lifted(data, self.stack))

    def spectra(self, data: Data, hs: Floats) -> Spectra:
        return self.blocks.spectra(self.lifted(data, self.stack), hs)

    def gram_blocks(self, data: Data, hs: Floats, largest: int) -> list[tuple[Indices, Floats]]:
        return self.blocks.gram_blocks(self.lifted(data, self.stack), hs, largest)

    def row_norms(self, data: Data, p: float, workers: int = 1) -> Floats:
        return self.blocks.row_norms(self.lifted(data, self.stack), p, workers)

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        return self.blocks.sample(self.lifted(data, self.stack), signs, p, workers)

    def largest_dual_norm(self, sizes: Floats, p: float) -> float:
        return self.blocks.vector_dual_norm(abs(self.stack).T @ sizes, p)

    def operator_norms(self, z: Floats) -> Floats:
        return self.blocks.operator_norms(self.from_gradient(z))

    def vector_dual_norm(self, z: Floats, p: float) -> float:
        if not np.isfinite(z).all():
            return np.nan
        unit = float(reciprocal_power_of_two(np.abs(z).max()))
        return self.blocks.vector_dual_norm(self.from_gradient(z * unit), p) / unit

    def covariance(self, eta: Floats) -> Floats:
        """Of a dense stack. That of a sparse one may be dense too, and is never formed whole."""
        return (self.stack * eta[self.blocks.owners]) @ self.stack.T

    @cached_property
    def long_columns(self) -> Mask:
        return long_columns(self.stack)

    def inverse(self, eta: Floats, shift: Floats | float = 0.0, damping: float = DAMPING) -> Callable[[Floats], Floats]:
        """Solves with covariance(eta), its diagonal raised by `shift`, and by the fraction `damping` per row."""
        from scipy import linalg

        damping *= self.width
        if is_sparse(self.stack):
            factor = self.stack.copy()
            factor.data *= np.repeat(np.sqrt(eta)[self.blocks.owners], np.diff(factor.indptr))
            return sparse_inverse(factor, self.long_columns, damping * (factor**2).sum(1) + shift)
        covariance = self.covariance(eta)
        covariance.flat[:: self.width + 1] += damping * covariance.diagonal() + shift
        factor = linalg.cho_factor(covariance, overwrite_a=True)
        return lambda right: linalg.cho_solve(factor, right)

    @cached_property
    def unweighted(self) -> Callable[[Floats], Floats]:
        return self.inverse(np.ones(self.count), damping=0)

    def latent(self, eta: Floats, z: Floats) -> Floats:
        return eta[self.blocks.owners] * self.from_gradient(z)

    def split(self, eta: Floats, beta: Floats) -> tuple[Floats, Floats]:
        z = (self.unweighted if (eta == 1).all() else self.inverse(eta))(beta)
        return z, self.completed(self.latent(eta, z), beta)

    def completed(self, latent: Floats, beta: Floats) -> Floats:
        """Whatever a solve missed, the parts must add up to beta."""
        for _ in range(3):
            latent = latent + self.from_gradient(self.unweighted(beta - self.to_coef(latent)))
        return latent

    def first_lower_bound(self, beta: Floats, latent: Floats, q: float) -> float:
        """Tight when the ranges are orthogonal, where the first parts are pinv(M) @ beta (Proposition 8)."""
        sizes = self.part_norms(latent)
        pulls = np.power(sizes / sizes.max(), q - 2, out=np.zeros(self.count), where=sizes > 1e-14 * sizes.max())
        z = self.unweighted(self.to_coef(latent * pulls[self.blocks.owners]))
        return float(z @ beta) / self.vector_dual_norm(z, conjugate(q))

    def part_norms(self, latent: Floats) -> Floats:
        return self.blocks.part_norms(latent)

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return self.blocks.parts(latent)

    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        return latent * unit

    def to_coef(self, latent: Floats) -> Floats:
        return self.stack @ latent

    def from_gradient(self, z: Floats) -> Floats:
        return self.stack.T @ z

    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        self.require_norm()
        # A metric costs factorisations, which are dearer beside a plain step the wider the matrices are.
        metric = metric_for(curvatures, float(np.clip(self.width**2 / EVEN, *EVEN_RANGE)))
        if isinstance(metric, float):
            return LatentProximal(self, q)
        return MatrixReweighting(self, q, metric)

    def plain_proximal(self, q: float) -> Proximal:
        return MatrixReweighting(self, q)


class ImplicitFamily(MatrixFamily):
    """Operators that are known only by their transposes' products, which is all that the dual norm needs."""

    lifted = ImplicitLifted

    def require_norm(self) -> None:
        raise ValueError(
            f"matrices has LinearOperators of more than {WRITTEN_OUT:,} entries, so Condition 6 cannot be checked; "
            "norms and fits need them as dense or sparse matrices"
        )

    def from_gradient(self, z: Floats) -> Floats:
        return z @ self.stack


class LatentProximal(Proximal):
    """On the parts v_M, where the norm is that of disjoint groups. The metric is plain."""

    family: MatrixFamily

    def __init__(self, family: MatrixFamily, q: float) -> None:
        super().__init__(family, q)
        self.blocks = family.blocks.proximal(q) if q > 1 else BlockSteps(family.blocks, np.ones(family.size))

    def to_coef(self, x: Floats) -> Floats:
        return self.family.to_coef(x)

    def from_gradient(self, z: Floats) -> Floats:
        return self.family.from_gradient(z)

    def variables(self, beta: Floats, latent: Floats | None = None) -> Floats:
        return self.family.any_latent(beta)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return self.blocks.step(point, radius, accuracy)

    def value(self, x: Floats) -> float:
        return self.blocks.value(x)


class MatrixReweighting(Reweighting):
    """On the coefficients, so each reweighting factors a matrix.

    Fits need it for columns of unlike scales: once operators mix those, no metric on the parts helps.
    """

    family: MatrixFamily
    floor = warm_floor = 1e-20
    max_reweightings = 20

    @cached_property
    def magnitudes(self) -> Floats | csc_array:
        return abs(self.family.stack)

    @cached_property
    def steepness(self) -> Floats:
        """For each operator, a bound on the metric's curvature in its part."""
        return self.family.part_norms(np.sqrt((self.family.stack**2).T @ self.metric)) ** 2

    def _quadratic(self, eta: Floats) -> Quadratic:
        family = self.family
        return Quadratic(
            lambda z: family.to_coef(family.latent(eta, z)), partial(family.inverse, eta), family.operator_norms
        )

    def _coef(self, iterate: Iterate, v: Floats) -> Floats:
        return v - iterate.step / self.metric * iterate.z

    def _result(self, iterate: Iterate, v: Floats) -> tuple[Floats, Floats]:
        family = self.family
        # Weights only tend to 0. A part is there if its ball has room for all that is left of it.
        if self.q == 1 and (zero := iterate.images * (1 + self.eta * self.steepness / iterate.step) < 1).any():
            eta = np.where(zero, 0, self.eta)
            iterate = iterate._replace(eta=eta, z=family.inverse(eta, iterate.step / self.metric)(v))
        latent = family.latent(iterate.eta, iterate.z)
        # Of the two formulas for a coefficient, take the one with less to cancel.
        is_small = self.magnitudes @ np.abs(latent) <= np.abs(v)
        return np.where(is_small, family.to_coef(latent), self._coef(iterate, v)), latent

    def value(self, x: Floats) -> float:
        """The parts add up to x only as far as the solve was exact, so the rest is paid for too."""
        return lp_norm(self.family.part_norms(self.family.completed(self.latent, x)), self.q)
