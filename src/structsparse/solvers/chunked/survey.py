"""The first pass: it checks every entry, and finds the columns' means and spreads, and the classes of y."""

from dataclasses import dataclass

import numpy as np

from ..._base.checks import Floats, finite_array, labels, sum_by
from ...losses import BaseLoss
from ...losses.base import Labels, Rows
from ..designs.stored import Design
from .rows import Chunk

MAX_WEIGHT = 1e280


@dataclass(frozen=True)
class Survey:
    """Means and spreads are weighted. `y` is the classes, with their weights in `shares`; or else one row, the mean."""

    loss: BaseLoss
    count: int  # of the rows that have weight
    weight: float
    means: Floats
    stds: Floats
    y: Labels
    shares: Floats | None
    first_y: Labels
    offset: Floats | float

    @classmethod
    def of(cls, chunk: Chunk, loss: BaseLoss) -> "Survey":
        weights = chunk.weights()
        if weights.max() > MAX_WEIGHT:
            raise ValueError("sample_weight is too large: its sum could overflow float64; rescale it")
        weight = float(weights.sum())
        each = weights / weight if weight else np.full(len(weights), 1 / len(weights))
        design = Design(chunk.data(), each, True, False, np.zeros(len(each)))
        offset = chunk.offset()
        shares = None
        if loss.kind == "classes":
            y, codes = labels(chunk.y, chunk.named("y"))
            shares = sum_by(codes, weights)
            _require_few(y, loss)
        else:
            values = finite_array(chunk.y, chunk.named("y"))
            loss.check(values, each, chunk.given_offset, chunk.first_row)
            y = _mean(values, each)[None]
        offset = offset if isinstance(offset, float) else _mean(offset, each)
        count, stds = int(np.count_nonzero(weights)), design.stds / design.unit
        return cls(loss, count, weight, design.means, stds, y, shares, chunk.y[:1], offset)

    def merge(self, other: "Survey") -> "Survey":
        """Chan's update, in which a constant stays exactly constant."""
        weight = self.weight + other.weight
        if other.weight > self.weight:
            return other.merge(self)
        share = other.weight / (weight or 1)
        between = (other.means - self.means) * np.sqrt(share * (1 - share))
        stds = np.hypot(np.hypot(self.stds * np.sqrt(1 - share), other.stds * np.sqrt(share)), between)
        shares = None
        if self.shares is None or other.shares is None:
            y = np.asarray(self.y, float) + share * np.subtract(other.y, self.y)
        else:
            y, codes = labels(np.concatenate([self.y, other.y]), "y")
            shares = sum_by(codes, np.concatenate([self.shares, other.shares]))
            _require_few(y, self.loss)
        means = self.means + share * (other.means - self.means)
        offset = self.offset + share * (other.offset - self.offset)
        return Survey(self.loss, self.count + other.count, weight, means, stds, y, shares, self.first_y, offset)


def _mean(values: Floats, weights: Floats) -> Floats:
    near = values[weights.argmax()]
    return np.asarray(near + weights @ (values - near))


def _require_few(classes: Labels, loss: BaseLoss) -> None:
    """The loss refuses too many, before they are gathered from all the chunks."""
    if len(classes) > 2:
        loss.bind(classes, Rows(len(classes), None, False))
