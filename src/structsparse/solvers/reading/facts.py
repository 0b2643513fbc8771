"""The few facts about its sample that a fit keeps, so that it can be read without X."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._base.checks import Floats, vector
from ..._matrix.fingerprint import Fingerprint
from ..._matrix.linear_operators import OperatorData
from ...losses import BoundLoss, Point
from ...losses.cox import BoundCox
from ..design import Design


@dataclass(frozen=True, eq=False)
class Facts:
    """In the user's units. The loss and the curvature are those of the model without features."""

    rows: int  # of positive weight
    weight: float  # the sum of the sample weights, which count as repeated rows
    null_loss: float
    curvature: float  # the loss's second derivative in a score, averaged over the rows and outputs
    spreads: Floats | None  # the columns' standard deviations, or root mean squares if they were not centred
    positive: NDArray[np.bool_] | None = None
    event_share: float = 1.0  # of the weight, for survival times
    has_exact_spreads: bool = True  # those of a large LinearOperator are estimates
    fingerprint: Fingerprint | None = None  # by which a hold-out recognises these rows
    counted: str = ""  # what the loss found in y, for printing

    @classmethod
    def of(cls, design: Design | None, loss: BoundLoss, null: Point, sample_weight: ArrayLike | None) -> "Facts | None":
        """None for one row, which only ever stands in for a sample that is read in chunks."""
        if loss.n == 1:
            return None
        rows, weight = loss.n, float(loss.n)
        if sample_weight is not None:
            weights = vector(sample_weight, "sample_weight")
            with np.errstate(over="ignore"):
                rows, weight = int(np.count_nonzero(weights)), float(weights.sum())
        spreads = positive = fingerprint = None
        if design is not None:
            d = design.data.d
            scale = design.scale[:d]
            spreads = design.spreads[:d] / np.where(scale, scale, 1)
            positive = None if design.positive is None else design.positive[:d]
            # A row without weight did not train the model, and the fingerprint cannot leave it out.
            if rows == loss.n and not isinstance(design.data, OperatorData):
                fingerprint = Fingerprint.of(design.data)
        curvature = float(null.curvature.sum()) / (loss.outputs or 1) * (loss.unit / loss.slope_unit)
        events = loss.event_share if isinstance(loss, BoundCox) else 1.0
        null_loss = loss.in_user_units(null.value)
        return cls(rows, weight, null_loss, curvature, spreads, positive, events, True, fingerprint, _counted(loss))

    @classmethod
    def of_squares(cls, squares: Floats, rows: int, weight: float, positive: NDArray[np.bool_] | None) -> "Facts":
        """For least squares, from the weighted sums of squares of the columns and then of y."""
        return cls(rows, weight, float(squares[-1]) / weight / 2, 1.0, np.sqrt(squares[:-1] / weight), positive)


def _counted(loss: BoundLoss) -> str:
    """A reader who sees these counts can tell whether a survival y was understood."""
    if not isinstance(loss, BoundCox):
        return ""
    strata = "" if loss.strata is None else f", in {loss.stratum_count} strata"
    return f"{loss.event_count} events{strata}"


def unavailable(what: str) -> ValueError:
    return ValueError(
        f"{what} needs facts about the sample that this fit does not hold, since an earlier version of "
        "structsparse saved it or it has only one row; fit it again"
    )
