"""The few facts about its sample that a fit keeps, so that it can be read without X."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats
from .._base.stored import Stored
from .._matrix.fingerprint import Fingerprint
from .._matrix.linear_operators import OperatorData
from ..losses import BoundLoss
from ..losses.cox import BoundCox
from ..solvers.problem import Problem


@dataclass(frozen=True, eq=False)
class Facts(Stored):
    """In the user's units. The loss and the curvature are those of the model without features."""

    rows: int  # of positive weight
    weight: float  # the sum of the sample weights, which count as repeated rows
    null_loss: float
    curvature: float  # the loss's second derivative in a score, averaged over the rows and outputs
    stds: Floats | None  # the columns' standard deviations, or root mean squares if they were not centred
    positive: NDArray[np.bool_] | None = None
    event_share: float = 1.0  # of the weight, for survival times
    has_exact_stds: bool = True  # those of a large LinearOperator are estimates
    fingerprint: Fingerprint | None = None  # by which a hold-out recognises these rows
    counted: str = ""  # what the loss found in y, for printing

    @classmethod
    def of(cls, problem: Problem, has_rows: bool) -> "Facts":
        """Only a problem that `has_rows` in memory can be fingerprinted."""
        design, loss, null, response = problem.design, problem.loss, problem.null, problem.response
        stds = fingerprint = None
        is_stored = not isinstance(problem.data, OperatorData)
        if design is not None:
            stds = design.user_stds()[: problem.data.d]
            # A row without weight did not train the model, and the fingerprint cannot leave it out.
            if has_rows and is_stored and response.rows == loss.n:
                fingerprint = Fingerprint.of(design.data)
        return cls(
            response.rows,
            response.weight,
            loss.in_user_units(null.value),
            float(null.curvature.sum()) / (loss.outputs or 1) * (loss.unit / loss.slope_unit),
            stds,
            problem.positive,
            loss.event_share if isinstance(loss, BoundCox) else 1.0,
            is_stored,
            fingerprint,
            _counted(loss),
        )


def _counted(loss: BoundLoss) -> str:
    """A reader who sees these counts can tell whether a survival y was understood."""
    if not isinstance(loss, BoundCox):
        return ""
    strata = "" if loss.strata is None else f", in {loss.stratum_count} strata"
    return f"{loss.event_count} events{strata}"
