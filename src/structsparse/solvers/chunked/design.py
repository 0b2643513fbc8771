"""A design whose rows stay in their chunks, and the problem on it."""

from dataclasses import replace
from operator import add

import numpy as np

from structsparse_ext._matrix import SPREAD_NOISE

from ... import limits
from ..._base.checks import Floats, Indices, Mask
from ..._matrix.data import Data
from ..._matrix.nonzeros import Sparse
from ...losses import BoundLoss, Point
from ...losses.base import Rows
from ...structures.linear import LinearFamily
from ..designs.stored import NEAR_ORIGIN, Design
from ..options import NO_WEIGHT, Options
from ..problem import Problem, Response, pose
from .rows import ChunkedRows
from .survey import Survey
from .tasks import Context, plain_gram

NO_ROWS: Floats = np.empty(0)
SPREAD_RANGE = (1e-140, 1e140)


def require_working_set(size: int) -> None:
    repair = "raise alpha, or limits.STREAMED_COLUMNS if the workers can hold several Gram matrices of that side"
    limits.require(size, limits.STREAMED_COLUMNS, "the working set of a fit on a Dask array", repair)


class ChunkedData(Data):
    """Stands where a `Data` would, with its shape. None of its entries are in memory."""

    @property
    def entries(self) -> int:
        return 0


class ChunkedDesign(Design):
    """The scales alone, repeated for each output. `means` is 0 for the columns that need no centring."""

    def __init__(
        self, rows: ChunkedRows, survey: Survey, loss: BoundLoss, options: Options, positive: Mask | None
    ) -> None:
        self._set_shape(ChunkedData(rows.X), loss.outputs or 1, positive)
        self.rows = rows
        self.is_centred = options.fit_intercept
        means, stds = survey.means, survey.stds
        if not options.fit_intercept:
            means, stds = np.zeros(len(means)), np.hypot(means, stds)
        live = stds > SPREAD_NOISE * np.abs(means)
        if not (stds[live] > SPREAD_RANGE[0]).all() or not (stds < SPREAD_RANGE[1]).all():
            raise ValueError("X is too large or too small: its Gram matrix leaves the range of float64; rescale it")
        self.true_means = means
        far = np.where(np.abs(means) > NEAR_ORIGIN * stds, means, 0)
        self.means = np.tile(far, self.outputs)
        self._set_scale(np.tile(stds, self.outputs), np.tile(live, self.outputs), bool(options.standardize))
        self.context = Context(
            options.loss_function, loss.classes, loss.outputs, survey.weight, Sparse.of(far), loss.origin
        )

    @property
    def stored(self) -> None:
        return None

    def covariances(self, columns: Indices) -> Floats:
        """Of these columns of the design, in one pass; without an intercept they are not centred."""
        gram = self.rows.total(plain_gram, (self.context, columns), add)
        means = gram[0, 1:] * self.is_centred
        return (gram[1:, 1:] - np.outer(means, means)) * np.outer(self.scale[columns], self.scale[columns])


def is_dense(family: LinearFamily, options: Options) -> bool:
    """Whether every column is in the working set."""
    return options.q > 1 or family.mixes_columns


def chunked_problem(rows: ChunkedRows, family: LinearFamily, options: Options, positive: Mask | None) -> Problem:
    """From a first pass. The loss is bound to a few rows that stand for y, and serves only for its classes and units.

    Those are the user's, about an origin that is a guess at the intercept. The method fills in the `null` loss.
    """
    require_working_set(len(family.reachable if is_dense(family, options) else family.free))
    function = options.loss_function
    survey = rows.total(Survey.of, function, Survey.merge)
    if not survey.count:
        raise ValueError(NO_WEIGHT)
    shares = None if survey.shares is None else survey.shares / survey.weight
    guesses = options.fit_intercept and function.takes_mean
    y = survey.y if function.takes_mean else survey.first_y
    loss = function.bind(y, Rows(len(y), shares, guesses, is_checked=True))
    rows.require_offset_for(loss.outputs)
    origin: Floats | float = 0.0
    if guesses:
        origin = loss.origin + loss.at(np.zeros(loss.size)).intercept / loss.unit - survey.offset
    loss = replace(loss, origin=origin, unit=1.0, slope_unit=1.0, targets=None)
    response = Response(loss, Point(NO_ROWS, 0.0, np.nan, NO_ROWS, NO_ROWS), survey.count, survey.weight)
    design = ChunkedDesign(rows, survey, loss, options, positive)
    return pose(design.data, family, response, options, positive, design)
