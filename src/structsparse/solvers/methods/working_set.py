"""The columns and block curvatures of the groups that have entered the solver's working set."""

import numpy as np

from structsparse_ext._columns import Columns
from structsparse_ext._descent import Curvatures, Model
from structsparse_ext._iterate import Iterate
from structsparse_ext._matrix import Matrix

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK, EVERY
from ...structures.sets import SetFamily
from ..design import Design
from ..losses import Point

LARGEST_FACTORED = 512  # a larger block gets a diagonal curvature from a power iteration
WEAK_CORRELATION = 0.4  # a column's summed squared correlations in its block, below which a diagonal will do
STALE = 0.2  # relative change in the row weights at which the curvatures are computed again


class WorkingSet:
    """Builds the quadratic model that the compiled descent minimises.

    The model only shapes the steps; gradients and gaps come from the data itself. So dense columns are
    cached as float32, which halves the memory traffic, and curvatures may lag behind the weights.
    """

    def __init__(self, design: Design, blocks: SetFamily, centered: bool, ridge: float) -> None:
        self.design, self.blocks, self.centered, self.ridge = design, blocks, centered, ridge
        self.cache = Columns(design.n, design.d)
        self.multipliers = design.scale if design.data.is_sparse else design.spreads
        # The cached columns' means, and how far the present row weights have moved them.
        self.means = design.means * design.scale if design.data.is_sparse else np.zeros(design.d)
        self.offsets = np.zeros(design.d)
        self.reference: Floats | None = None
        self.weak_correlation = WEAK_CORRELATION
        self.forget_curvatures()

    def forget_curvatures(self, exact_from_now: bool = False) -> None:
        self.curvatures, self.known = Curvatures(self.blocks.count), np.zeros(self.blocks.count, bool)
        self.weak_correlation *= not exact_from_now

    def _cache(self, columns: Indices) -> None:
        design, data = self.design, self.design.data
        if data.is_sparse and not data.by_rows:
            self.cache.register(columns, data.matrix, columns)
        elif data.is_sparse:
            self.cache.register(columns, Matrix(data.column_slab(columns)), np.arange(len(columns)))
        else:
            for span in spans(len(columns), max(8 * CHUNK // design.n, 16)):
                chosen = columns[span]
                spreads = design.spreads[chosen]
                narrow = data.matrix.narrow(
                    chosen, design.means[chosen], design.scale[chosen] / (spreads + (spreads == 0))
                )
                self.cache.register(chosen, Matrix(narrow.T), np.arange(len(chosen)))

    def model(self, iterate: Iterate, alpha: float, point: Point, varying: bool) -> Model:
        """`varying` says that the row weights change from one point to the next."""
        groups, weights, means = iterate.groups, point.curvature, self.means
        mass = 1.0 if weights is None else float(weights.sum())
        if (
            varying
            and weights is not None
            and (self.reference is None or np.abs(weights - self.reference).sum() > STALE * mass)
        ):
            self.forget_curvatures()
            self.reference = weights
        new = groups[~self.known[groups]]
        if len(new) and (missing := self.cache.missing(iterate.columns)):
            self._cache(np.array(missing, np.int64))
        if varying and self.centered and weights is not None:
            columns = iterate.columns
            self.offsets[columns] = (
                self.cache.products(columns, weights) * self.multipliers[columns] / mass - means[columns]
            )
            means = means + self.offsets
        if len(new):
            self._factor(new, weights, mass)
        by_column = self.multipliers, means, self.design.spreads
        return Model(iterate, self.cache, self.curvatures, alpha, *by_column, weights, mass, self.ridge, point.value)

    def grams(self, columns: Indices, factors: Floats, weights: Floats | None, mass: float) -> Floats:
        if self.design.data.is_sparse:
            return self.design.grams(columns, factors, self.offsets[columns], weights)
        scale = self.multipliers[columns] * factors * (self.design.n**-0.5 if weights is None else 1)
        offsets = self.offsets[columns] * factors
        grams = self.cache.grams(columns, weights) * (scale[:, :, None] * scale[:, None, :])
        return grams - mass * offsets[:, :, None] * offsets[:, None, :] if offsets.any() else grams

    def _factor(self, groups: Indices, weights: Floats | None, mass: float) -> None:
        design, blocks = self.design, self.blocks
        self.known[groups] = True
        for alike, at in blocks.by_size(groups):
            columns, size = blocks.members[at], at.shape[1]
            factors = np.ones(at.shape) if blocks.factors is None else blocks.factors[at]
            # Without a penalty, nothing else holds back a step along collinear columns.
            floors = np.where(blocks.weights[alike] > 0, 1e-13, 1e-7)[:, None]
            if size <= min(design.n, LARGEST_FACTORED):
                self._store(alike, self.grams(columns, factors, weights, mass), factors, floors)
                continue
            thin = design.n <= LARGEST_FACTORED and size * design.n <= 4 * CHUNK
            for i in range(len(alike)):
                arguments = columns[i], factors[i], self.offsets[columns[i]], weights
                record, rank = self._thin(*arguments) if thin else (self._diagonal(*arguments), 0)
                self.curvatures.store(alike[i : i + 1], record[None], rank)

    def _store(self, groups: Indices, grams: Floats, factors: Floats, floors: Floats) -> None:
        size, diagonals = grams.shape[1], np.einsum("gii->gi", grams)
        diagonals += 2 * self.ridge * factors**2
        diagonals[...] = np.maximum(diagonals, floors * 1e-3 * diagonals.max(1, keepdims=True) + 1e-100)
        if size == 1:
            self.curvatures.store(groups, grams[:, 0], 0)
            return
        norming = diagonals**-0.5
        correlations = grams * (norming[:, :, None] * norming[:, None, :])
        excess = np.maximum(np.einsum("gij,gij->g", correlations, correlations) - size, 0)
        weak = excess < self.weak_correlation * size
        if weak.any():
            # A step descends if its curvature is over half the true one. `largest` bounds the top eigenvalue.
            deviations = correlations[weak] - np.eye(size)
            squares = deviations @ deviations
            largest = 1 + np.einsum("gij,gij->g", squares, squares) ** 0.25
            self.curvatures.store(groups[weak], diagonals[weak] * np.maximum(largest / 1.9, 1)[:, None], 0)
            groups, grams, floors = groups[~weak], grams[~weak], floors[~weak]
        if len(groups):
            values, vectors = np.linalg.eigh(grams)
            values = np.maximum(values, floors * values[:, -1:])
            rows = vectors.transpose(0, 2, 1).reshape(len(values), -1)
            self.curvatures.store(groups, np.hstack([values, values[:, :1], rows]), size)

    def _thin(self, columns: Indices, factors: Floats, offsets: Floats, weights: Floats | None) -> tuple[Floats, int]:
        """A block with more columns than rows, through the rows' Gram matrix."""
        block = (self.design.block(EVERY, columns) - offsets) * factors
        block *= self.design.n**-0.5 if weights is None else np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(block @ block.T)
        rest = 2 * self.ridge * factors.max() ** 2 + 1e-7 * values[-1] + 1e-100
        kept = values > 1e-7 * values[-1] + 1e-100
        if not kept.any():
            return np.full(len(columns), rest), 0
        rows = (vectors[:, kept] / np.sqrt(values[kept])).T @ block
        return np.concatenate([values[kept] + rest, [rest], rows.ravel()]), int(kept.sum())

    def _diagonal(self, columns: Indices, factors: Floats, offsets: Floats, weights: Floats | None) -> Floats:
        """The columns' variances times the largest eigenvalue of their correlations; half of it would do."""
        design = self.design
        spreads = design.spreads[columns] + (design.spreads[columns] == 0)
        probe, largest = np.random.default_rng(0).standard_normal(len(columns)), 1.0
        for _ in range(20):
            probe /= spreads * np.linalg.norm(probe)
            image = (design.times(columns, probe) - offsets @ probe) * (1 / design.n if weights is None else weights)
            probe = design.correlate(image, columns) / spreads
            if not (largest := float(np.linalg.norm(probe))):
                break
        return (largest * spreads**2 + 2 * self.ridge) * factors**2 + 1e-100
