"""What the hinge and the quantiles' losses share: each is the largest u * (y - f) over an interval of u."""

from dataclasses import dataclass
from typing import Any

from structsparse_ext._solver.loss import CornerLoss

from .._base.checks import Floats
from .base import BoundLoss, Rows, row_weights


@dataclass(frozen=True)
class BoundCorner(BoundLoss):
    """No method takes steps on it; see `solvers/methods/multipliers.py`."""

    @classmethod
    def of(cls, targets: Floats, low: Floats, high: Floats, rows: Rows, **fields: Any) -> "BoundCorner":
        """The ordinary residuals must be near 1. Most have the gentler slope, by which their loss is then judged."""
        loss = CornerLoss(targets, low, high, rows.each, rows.fit_intercept)
        ordinary = 2 * float(min(-low[0], high[0])) or 1.0  # the hinge has only one slope
        return cls(loss, rows.weights, row_losses=loss.row_losses, ordinary_loss=ordinary, **fields)

    def rise(self, point: object, errors: Floats) -> float:
        """No slope is steeper than 1."""
        return float(row_weights(self.weights, self.n) @ errors)
