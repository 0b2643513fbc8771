"""The columns and block curvatures of the groups that have entered the solver's working set."""

import numpy as np

from structsparse_ext._columns import Columns
from structsparse_ext._descent import Curvatures, Model
from structsparse_ext._matrix import Matrix

from .._checks import Floats, Indices
from .._data import CHUNK, EVERY
from .._threads import spans
from ..structures.sets import SetFamily
from .design import Design
from .losses import Point

LARGEST_FACTORED = 512  # a larger block gets a diagonal curvature from a power iteration
NEARLY_DIAGONAL = 0.5  # off-diagonal correlation mass up to which Gershgorin's bound replaces eigenvectors
STALE = 0.2  # relative change in the row weights at which the curvatures are computed again


class WorkingSet:
    """Builds the quadratic model that the compiled descent minimises.

    The model only shapes the steps; gradients and gaps come from the data itself. So dense columns are
    cached as float32, which halves the memory traffic, and curvatures may lag behind the weights.
    """

    def __init__(self, design: Design, blocks: SetFamily, centered: bool, ridge: float) -> None:
        self.design, self.blocks, self.centered, self.ridge = design, blocks, centered, ridge
        self.cache, self.cached = Columns(design.n, design.d), np.zeros(design.d, bool)
        self.multipliers = design.scale if design.data.is_sparse else design.spreads
        self.reference: Floats | None = None
        self.forget_curvatures()

    def forget_curvatures(self) -> None:
        self.curvatures, self.known = Curvatures(self.blocks.count), np.zeros(self.blocks.count, bool)

    def _cache(self, columns: Indices) -> None:
        design, data = self.design, self.design.data
        self.cached[columns] = True
        if data.is_sparse and not data.by_rows:
            self.cache.register(columns, data.matrix, columns)
        elif data.is_sparse:
            self.cache.register(columns, Matrix(data.column_slab(columns)), np.arange(len(columns)))
        else:
            for span in spans(len(columns), max(8 * CHUNK // design.n, 16)):
                chosen = columns[span]
                spreads = design.spreads[chosen]
                narrow = data.matrix.narrow(chosen, design.means[chosen], design.scale[chosen] / (spreads + (spreads == 0)))
                self.cache.register(chosen, Matrix(narrow.T), np.arange(len(chosen)))

    def model(
        self, groups: Indices, at: Indices, alpha: float, x: Floats, gradient: Floats, point: Point, varying: bool
    ) -> Model:
        """`at` holds the positions of the groups' members. `varying` says that the row weights change."""
        design, blocks, weights = self.design, self.blocks, point.curvature
        columns = blocks.members[at]
        if not self.cached[columns].all():
            self._cache(np.unique(columns[~self.cached[columns]]))
        mass = 1.0 if weights is None else float(weights.sum())
        multipliers = self.multipliers[columns]
        # The cached columns' means under the present weights, and the design's own offsets from those.
        means = design.means[columns] * multipliers if design.data.is_sparse else np.zeros(len(at))
        offsets = None
        if varying:
            assert weights is not None
            if self.reference is None or np.abs(weights - self.reference).sum() > STALE * mass:
                self.forget_curvatures()
                self.reference = weights
            if self.centered:
                offsets = self.cache.products(columns, weights) * multipliers / mass - means
                means += offsets
        if len(new := groups[~self.known[groups]]):
            by_column = np.zeros(design.d)
            by_column[columns] = 0 if offsets is None else offsets
            self._factor(new, by_column, weights)
        starts = np.zeros(len(groups) + 1, np.int64)
        np.cumsum(blocks.sizes[groups], out=starts[1:])
        factors = np.ones(len(at)) if blocks.factors is None else blocks.factors[at]
        by_member = gradient[columns], multipliers, means, design.spreads[columns]
        return Model(
            *(self.cache, self.curvatures, groups, starts, columns, alpha * blocks.weights[groups], x[at]),
            *(by_member if blocks.factors is None else (values * factors for values in by_member)),
            *(factors, weights, mass, self.ridge, point.value),
        )

    def _factor(self, groups: Indices, offsets: Floats, weights: Floats | None) -> None:
        design, blocks = self.design, self.blocks
        self.known[groups] = True
        for alike, at in blocks.by_size(groups):
            columns, size = blocks.members[at], at.shape[1]
            factors = np.ones(at.shape) if blocks.factors is None else blocks.factors[at]
            # Without a penalty, nothing else holds back a step along collinear columns.
            floors = np.where(blocks.weights[alike] > 0, 1e-13, 1e-7)[:, None]
            if size > min(design.n, LARGEST_FACTORED):
                thin = design.n <= LARGEST_FACTORED and size * design.n <= 4 * CHUNK
                for i in range(len(alike)):
                    arguments = columns[i], factors[i], offsets[columns[i]], weights
                    record, rank = self._thin(*arguments, floors[i, 0]) if thin else (self._diagonal(*arguments), 0)
                    self.curvatures.store(alike[i : i + 1], record[None], rank)
                continue
            grams = design.grams(columns, factors, offsets[columns], weights)
            diagonals = np.einsum("gii->gi", grams)
            diagonals += 2 * self.ridge * factors**2
            diagonals[...] = np.maximum(diagonals, floors * 1e-3 * diagonals.max(1, keepdims=True) + 1e-100)
            roots = np.sqrt(diagonals)
            masses = (np.abs(grams) @ (1 / roots)[:, :, None])[:, :, 0] / roots
            simple = masses.max(1) <= 1 + NEARLY_DIAGONAL
            if simple.any():
                self.curvatures.store(alike[simple], diagonals[simple], 0)
            if not simple.all():
                values, vectors = np.linalg.eigh(grams[~simple])
                values = np.maximum(values, floors[~simple] * values[:, -1:])
                rows = vectors.transpose(0, 2, 1).reshape(len(values), -1)
                self.curvatures.store(alike[~simple], np.hstack([values, values[:, :1], rows]), size)

    def _thin(
        self, columns: Indices, factors: Floats, offsets: Floats, weights: Floats | None, floor: float
    ) -> tuple[Floats, int]:
        """A block with more columns than rows, through the rows' Gram matrix."""
        block = (self.design.block(EVERY, columns) - offsets) * factors
        block *= self.design.n**-0.5 if weights is None else np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(block @ block.T)
        rest = 2 * self.ridge * factors.max() ** 2 + max(floor, 1e-7) * values[-1] + 1e-100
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
