"""A design that is known by its products."""

import numpy as np
from numpy.typing import NDArray

from structsparse_ext._solver.proximal import CalledDesign

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..._matrix.linear_operators import BATCH, OperatorData
from ...losses import BoundLoss
from ...losses.base import row_weights
from .stored import Design

PROBES = 16  # products, from which all the columns' variances are estimated
# Such an estimate is the variance times a chi-square over PROBES. The variance of its logarithm is this,
LOG_VARIANCE = 0.133
LOG_RANGE = (-3.0, 1.5)  # and hardly one logarithm in ten million is off by more.
CONSTANT = 16  # roundings of a product; a column whose spread is less is constant
MAX_HELD = (100, 16 * CHUNK)  # unpenalised columns that are written out, at a product each; and their entries


class OperatorDesign(Design):
    """The means are exact. The spreads are estimates, which shape the steps and never enter a gap."""

    data: OperatorData

    def __init__(
        self,
        data: OperatorData,
        loss: BoundLoss,
        positive: NDArray[np.bool_] | None,
        free: Indices,
        null_residual: Floats,
    ) -> None:
        outputs = loss.outputs or 1
        self._set_shape(data, outputs, positive)
        self.products = products = data.products
        self.epsilon = products.require_adjoint()
        weights = row_weights(loss.weights, data.n)
        means = products.transpose_times(weights[:, None])[:, 0] if loss.fit_intercept else np.zeros(data.d)
        stds = self._probe(weights, loss.fit_intercept)
        # A column that is small beside the others may still explain y, so only its own mean can make it constant.
        live = stds > CONSTANT * np.finfo(float).eps * np.abs(means)
        stds[live] = _steadied(stds[live])
        self.means = np.tile(means, outputs)
        self._set_scale(np.tile(stds, outputs), np.tile(live, outputs), False)
        self._hold(np.unique(free % data.d))
        self.null_gradient = self.correlate(null_residual)

    def _probe(self, weights: Floats, center: bool) -> Floats:
        """The root mean square of each column's products with centred noise."""
        rng = np.random.default_rng(0)
        stds = np.zeros(self.data.d)
        for span in spans(PROBES, BATCH // max(self.n, self.data.d)):
            noise = rng.standard_normal((span.stop - span.start, self.n)) * np.sqrt(weights)
            if center:
                noise -= np.outer(noise.sum(1), weights)
            images = self.products.transpose_times(noise.T)
            stds = np.hypot(stds, np.hypot.reduce(images, axis=1))
        return stds / PROBES**0.5

    def _hold(self, columns: Indices) -> None:
        """Every gap begins with an exact fit of the unpenalised columns, which then needs no products."""
        if len(columns) > min(MAX_HELD[0], MAX_HELD[1] // self.n):
            columns = columns[:0]
        self.indices = np.full(self.data.d, -1)  # among the rows of `held`
        self.indices[columns] = np.arange(len(columns))
        self.held = self.products.columns(columns).T
        self.held -= self.means[columns, None]
        self.held *= self.scale[columns, None]

    def _holds(self, columns: Indices) -> bool:
        return len(columns) <= len(self.held) * self.outputs and bool((self.indices[columns % self.data.d] >= 0).all())

    def _held_at(self, columns: Indices) -> tuple[Indices, Indices]:
        """Their outputs, and their rows of `held`."""
        return columns // self.data.d, self.indices[columns % self.data.d]

    def times(self, columns: Indices, coefs: Floats) -> Floats:
        if self._holds(columns):
            mix = np.zeros((self.outputs, len(self.held)))
            mix[self._held_at(columns)] = coefs
            return (mix @ self.held).ravel()
        right = np.zeros(self.d)
        right[columns] = coefs * self.scale[columns]
        right = right.reshape(self.outputs, -1)
        return (self.products.times(right.T) - right @ self.means[: self.data.d]).T.ravel()

    def correlate(self, vector: Floats, columns: Indices | None = None) -> Floats:
        vectors = vector.reshape(self.outputs, -1)
        if columns is not None and self._holds(columns):
            return (vectors @ self.held.T)[self._held_at(columns)]
        found = self.products.transpose_times(vectors.T).T
        found -= np.outer(vectors.sum(1), self.means[: self.data.d])
        scaled = found.ravel() * self.scale
        return scaled if columns is None else scaled[columns]

    @property
    def compiled(self) -> CalledDesign:
        return CalledDesign(self.n, self.stds, self.team, self.outputs, self.times, self.correlate)

    @property
    def stored(self) -> None:
        return None


def _steadied(stds: Floats) -> Floats:
    """Drawn towards their geometric mean, as far as chance explains their differences. Noise would slow the steps."""
    if not len(stds):
        return stds
    logs = 2 * np.log(stds)
    real = 1 - LOG_VARIANCE / max(logs.var(), LOG_VARIANCE)
    drawn = logs.mean() + real * (logs - logs.mean())
    return np.exp(np.clip(drawn, logs - LOG_RANGE[1], logs - LOG_RANGE[0]) / 2)
