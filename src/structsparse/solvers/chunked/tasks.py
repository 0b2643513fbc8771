"""What a task computes from its chunk: for each of a few models the loss, its gradient, and perhaps a Gram matrix.

Everything here is in the user's units, and is a share of the mean over all the rows, so the chunks' results add up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import MultinomialLoss

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK, EVERY, Data
from ..._matrix.nonzeros import Sparse, SparseRows
from ..._matrix.scores import all_scores
from ...losses import BaseLoss, BoundLoss, Multinomial
from ...losses.base import Labels, Rows
from .rows import Chunk

# The dual point is the residual times a scale that is known only after the pass. The loss's excess is convex in that,
# so its chords between these scales lie above it.
DUAL_SCALES = 1 - np.array([1, 1e-1, 1e-2, 1e-3, 1e-5, 0])
TILE = CHUNK // 4  # entries of a dense chunk that are handled at once, in the cache
MIN_TILE_ROWS = 64


@dataclass(frozen=True)
class Context:
    """What tasks need to know of the whole sample. Scores are (X - origin) @ coef + intercept + shift + offset."""

    loss: BaseLoss
    classes: Labels | None
    outputs: int
    weight: float
    origin: Sparse
    shift: Floats | float


class Request(NamedTuple):
    coef: Sparse  # (outputs, d)
    intercept: Floats
    columns: Indices | None  # of the Gram matrix, if one is wanted


@dataclass
class Sums:
    """Slopes are minus gradients. In `gram` each output has its intercept, then the columns.

    Outputs that do not interact have the same Gram matrix, and then that of one is given.
    """

    value: float
    capped: float  # the value with each chunk's wild residuals capped
    excesses: Floats  # at DUAL_SCALES
    slopes: Floats  # (outputs, d)
    intercept_slopes: Floats
    size: float  # the sum of the residuals' absolute values
    noise: float  # below which that is rounding
    curvature: float  # its sum over the rows, for an average output
    peak: float  # the largest score, in absolute value
    gram: Floats | None

    def __add__(self, other: "Sums") -> "Sums":
        with np.errstate(all="ignore"):
            sums = {name: None if own is None else own + vars(other)[name] for name, own in vars(self).items()}
        return Sums(**sums | {"peak": max(self.peak, other.peak)})  # type: ignore[arg-type]


def added(first: list[Sums], second: list[Sums]) -> list[Sums]:
    """A chunk without weight has none."""
    return [one + other for one, other in zip(first, second, strict=True)] if first and second else first or second


class _CodedRows(Rows):
    """Their y is 0 or 1, and one of the classes may be absent."""

    def signs(self, y: ArrayLike, loss: str) -> tuple[Labels, Floats]:
        return np.arange(2), 2.0 * np.asarray(y) - 1


class _Loss:
    """The loss on one chunk, with no intercept of its own. Vectors have a row for each output."""

    def __init__(self, chunk: Chunk, context: Context, weights: Floats) -> None:
        n = len(weights)
        self.share = weights.sum() / context.weight
        self.each = each = weights / weights.sum()
        self.offset = np.broadcast_to(chunk.offset() + context.shift, (n, context.outputs) if context.outputs else n)
        y = chunk.y if context.classes is None else np.searchsorted(context.classes, chunk.y)
        rows = _CodedRows(n, None if chunk.given_weights is None else each, False, self.offset, is_checked=True)
        if isinstance(context.loss, Multinomial):
            compiled = rows.with_offset(
                MultinomialLoss(y.astype(np.int64), context.outputs, each, False), context.outputs
            )
            self.bound = BoundLoss(compiled, each, outputs=context.outputs)
        else:
            self.bound = context.loss.bind(y, rows)
        self.to_slopes = self.share / self.bound.slope_unit

    def at(self, scores: Floats) -> tuple[float, float, Floats, Floats, Floats]:
        """The value, the capped value, the excesses at DUAL_SCALES, the residual and the curvature."""
        bound = self.bound
        point = bound.at(scores.ravel() * bound.unit)
        excesses = np.array([bound.excess(point, scale) if scale else point.value for scale in DUAL_SCALES])
        to_values = self.to_slopes / bound.unit
        residual = point.residual.reshape(scores.shape) * self.to_slopes
        curvature = point.curvature.reshape(scores.shape) * (self.to_slopes * bound.unit)
        return point.value * to_values, bound.capped_value(point) * to_values, excesses * to_values, residual, curvature

    def links(self, scores: Floats) -> Iterator[tuple[int, int, Floats]]:
        """The multinomial Hessian is a Laplacian: each pair of classes, and its weight in each row."""
        from scipy.special import softmax

        chances = softmax(scores + self.offset.T, axis=0)
        for one, other in combinations(range(len(scores)), 2):
            yield one, other, self.share * self.each * chances[one] * chances[other]


class _Matrix:
    """A chunk of X, less the origin."""

    def __init__(self, data: Data, origin: Sparse) -> None:
        self.origin = origin.dense() if len(origin.indices) else None
        if data.is_sparse and self.origin is not None:  # those columns are nearly full already
            from scipy.sparse import csr_array

            data = Data.of(data.array - csr_array(np.ones((data.n, 1))) @ csr_array(self.origin[None]))
        self.data = data

    def _tiles(self, columns: Indices | slice = EVERY) -> Iterator[tuple[slice, Floats]]:
        data = self.data
        width = data.d if isinstance(columns, slice) else len(columns)
        for rows in spans(data.n, max(TILE // max(width, 1), MIN_TILE_ROWS)):
            tile = data.raw(rows, columns)
            yield rows, tile if self.origin is None else tile - self.origin[columns]

    def scores(self, request: Request) -> Floats:
        """As (outputs, rows), without the intercept.

        A product for several requests at once would round differently, and a dual point that is computed later
        would then not be the one that proved the gap.
        """
        return all_scores(self.data, SparseRows.of([request.coef]), None if self.data.is_sparse else self.origin)[0]

    def correlate(self, vectors: Floats) -> Floats:
        if self.data.is_sparse:
            return np.asarray(vectors @ self.data.array)
        total = np.zeros((len(vectors), self.data.d))
        for rows, tile in self._tiles():
            total += vectors[:, rows] @ tile
        return total

    def gram(self, columns: Indices, weights: Floats) -> Floats:
        """Of a column of ones, and `columns`."""
        data, count = self.data, len(columns)
        gram = np.zeros((count + 1, count + 1))
        if data.is_sparse:
            gram[1:, 1:] = data.grams(columns[None], np.zeros((1, count)), np.ones((1, count)), weights)[0]
            gram[0, 1:] = (weights @ data.array)[columns]
        else:
            roots = np.sqrt(weights)
            for rows, tile in self._tiles(EVERY if count == data.d else columns):
                tile = tile * roots[rows, None]
                gram[1:, 1:] += tile.T @ tile
                gram[0, 1:] += roots[rows] @ tile
        gram[0, 0] = weights.sum()
        gram[:, 0] = gram[0]
        return gram


def _gram(matrix: _Matrix | None, columns: Indices, loss: _Loss, scores: Floats, curvature: Floats) -> Floats:
    def weighted(weights: Floats) -> Floats:
        return matrix.gram(columns, weights) if matrix and len(columns) else np.full((1, 1), weights.sum())

    if not loss.bound.is_coupled:
        return weighted(curvature[0])
    outputs, side = len(scores), len(columns) + 1
    gram = np.zeros((outputs, side, outputs, side))
    for one, other, weights in loss.links(scores):
        link = weighted(weights)
        gram[one, :, other] = gram[other, :, one] = -link
        gram[one, :, one] += link
        gram[other, :, other] += link
    return gram.reshape(outputs * side, -1)


def evaluate(chunk: Chunk, job: tuple[Context, list[Request]]) -> list[Sums]:
    """A chunk without its block of X stands for zeros, which will do for the model without features."""
    context, requests = job
    if not (weights := chunk.weights()).any():
        return []
    loss = _Loss(chunk, context, weights)
    matrix = None if chunk.block is None else _Matrix(chunk.data(), context.origin)
    shape = len(requests), context.outputs or 1, len(weights)
    found = []
    with np.errstate(all="ignore"):  # a step that is too long may overflow, and is then taken back
        scores = np.array([matrix.scores(request) for request in requests]) if matrix else np.zeros(shape)
        for request, own in zip(requests, scores, strict=True):
            own += request.intercept[:, None]
            value, capped, excesses, residual, curvature = loss.at(own)
            gram = None if request.columns is None else _gram(matrix, request.columns, loss, own, curvature)
            sizes = np.abs(residual).sum(), loss.bound.residual_noise * loss.to_slopes, curvature.sum() / len(own)
            peak = np.abs(own[:, weights > 0]).max()
            found.append(
                Sums(value, capped, excesses, np.zeros(request.coef.shape), residual.sum(1), *sizes, peak, gram)
            )
            own[:] = residual
        if matrix:
            slopes = matrix.correlate(scores.reshape(-1, len(weights)))
            for sums, own in zip(found, np.split(slopes, len(found)), strict=True):
                sums.slopes = own
    return found


def plain_gram(chunk: Chunk, job: tuple[Context, Indices]) -> Floats:
    """With the sample's weights, and not the loss's curvature."""
    context, columns = job
    return _Matrix(chunk.data(), context.origin).gram(columns, chunk.weights() / context.weight)


def dual_point(chunk: Chunk, job: tuple[Context, Request, float]) -> Floats:
    """The residuals, times a factor."""
    context, request, factor = job
    residual = np.zeros((context.outputs or 1, len(chunk.y)))
    if (weights := chunk.weights()).any():
        scores = _Matrix(chunk.data(), context.origin).scores(request) + request.intercept[:, None]
        residual = factor * _Loss(chunk, context, weights).at(scores)[3]
    return residual.T if context.outputs else residual[0]
