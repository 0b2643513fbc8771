"""A checked problem: a loss, a design and a family of operators. It decides nothing."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Mask
from .._matrix.data import Data
from .._matrix.linear_operators import OperatorData
from ..losses import LOSSES, BaseLoss, BoundLoss, Point
from ..losses.base import Rows
from ..structures.base import Family
from ..structures.linear import LinearFamily
from ..structures.sets import SetFamily
from .designs.operator import OperatorDesign
from .designs.outputs import RepeatedDesign
from .designs.stored import Design
from .options import Options
from .terms import Terms

MAX_RIDGE = 1e100  # times the largest variance


@dataclass(frozen=True)
class Response:
    """y, bound to its loss. `null` is that loss in the model without features."""

    loss: BoundLoss
    null: Point
    rows: int  # that have weight
    weight: float  # the sum of the sample weights, which count as repeated rows

    @classmethod
    def of(cls, function: BaseLoss, y: ArrayLike, rows: Rows, given_weights: Floats | None = None) -> "Response":
        loss = function.bind(y, rows)
        null = loss.at(np.zeros(loss.size))
        if not null.intercept_optimal:
            raise ValueError(f"the {function.name} loss has no best intercept on this y")
        # No model does better than one whose residuals are rounding, as for a constant y.
        if loss.residual_noise and np.abs(null.residual).sum() < loss.residual_noise:
            null = replace(null, value=0.0, residual=np.zeros(loss.size))
        if given_weights is None:
            return cls(loss, null, rows.n, float(rows.n))
        with np.errstate(over="ignore"):
            return cls(loss, null, int(np.count_nonzero(given_weights)), float(given_weights.sum()))


@dataclass(frozen=True)
class Problem:
    """`design` is None for kernels. `family` spans the outputs, and `column_family` is that of one output.

    `terms` are in the units of the loss and the design. `positive` masks the columns of X that may not be negative.
    """

    data: Data
    design: Design | None
    column_family: Family
    family: Family
    response: Response
    terms: Terms
    options: Options
    positive: Mask | None

    @property
    def loss(self) -> BoundLoss:
        return self.response.loss

    @property
    def null(self) -> Point:
        return self.response.null

    @property
    def linear(self) -> tuple[Design, LinearFamily]:
        """The design and the family of a problem that is not on kernels."""
        assert self.design is not None and isinstance(self.family, LinearFamily)
        return self.design, self.family

    def with_ridges(self, ridges: Floats | float) -> "Problem":
        """With these in the place of the ridge, in the user's units, and for each coefficient if they are a vector."""
        terms = Terms(self.terms.q, ridges * (self.loss.slope_unit / self.loss.unit))
        return replace(self, terms=terms if self.design is None else terms.scaled(self.design.unit))


def pose(
    data: Data,
    family: Family,
    response: Response,
    options: Options,
    positive: Mask | None,
    design: Design | None = None,
) -> Problem:
    """Unless it is given, the design comes from one pass over `data`."""
    loss = response.loss
    spanned = family.spanning(loss.outputs) if loss.outputs and isinstance(family, SetFamily) else family
    terms = Terms.of(options, loss)
    if isinstance(spanned, LinearFamily):
        design = design or _design(data, spanned, response, bool(options.standardize), positive)
        terms = terms.scaled(design.unit)
        require_modest(float(terms.ridge), options)
    return Problem(data, design, family, spanned, response, terms, options, positive)


def least_squares(X: object, y: Floats, family: Family, options: Options, positive: Mask | None) -> Problem:
    """Without an intercept or weights, on arrays that a solver has made."""
    response = Response.of(LOSSES["squared"], y, Rows(len(y), None, False))
    return pose(Data.of(X), family, response, options, positive)


def _design(data: Data, family: LinearFamily, response: Response, standardize: bool, positive: Mask | None) -> Design:
    loss, residual = response.loss, response.null.residual
    if isinstance(data, OperatorData):
        return OperatorDesign(data, loss, positive, family.free, residual)
    design = Design(data, loss.weights, loss.fit_intercept, standardize, residual[: loss.n])
    design.positive = positive
    if not loss.is_quadratic:
        design.require_no_drowned_column()
    return RepeatedDesign(design, loss.outputs, residual) if loss.outputs else design


def require_modest(ridge: float, options: Options) -> None:
    """`ridge` is in the units of the design."""
    if ridge > MAX_RIDGE:
        name = "ridge" if options.mix == 1 else "ridge + alpha * (1 - mix) / 2"
        raise ValueError(f"{name} is more than 1e100 times the variance of X; rescale one of them")
