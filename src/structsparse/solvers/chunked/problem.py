"""A problem whose rows stay in their chunks."""

from dataclasses import replace
from operator import add

import numpy as np

from ... import limits
from ..._base.checks import Floats, Indices
from ..._matrix.data import Data
from ..._matrix.nonzeros import Sparse
from ...losses import Loss
from ...losses.base import Rows
from ...structures.base import Structure, checked
from ...structures.linear import LinearFamily
from ..design import NEAR_ORIGIN, SPREAD_NOISE, Design
from ..options import NO_WEIGHT, Options
from ..problem import Problem
from ..reading.facts import Facts
from .passes import Sample, plain_gram
from .rows import ChunkedRows
from .survey import Survey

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

    def __init__(self, problem: "ChunkedProblem", survey: Survey) -> None:
        outputs = problem.loss.outputs or 1
        self._set_shape(problem.data, outputs, problem.positive)
        means, spreads = survey.means, survey.spreads
        if not problem.options.fit_intercept:
            means, spreads = np.zeros(len(means)), np.hypot(means, spreads)
        live = spreads > SPREAD_NOISE * np.abs(means)
        if not (spreads[live] > SPREAD_RANGE[0]).all() or not (spreads < SPREAD_RANGE[1]).all():
            raise ValueError("X is too large or too small: its Gram matrix leaves the range of float64; rescale it")
        self.means = np.tile(np.where(np.abs(means) > NEAR_ORIGIN * spreads, means, 0), outputs)
        self.true_means = means
        self._set_scale(np.tile(spreads, outputs), np.tile(live, outputs), bool(problem.options.standardize))


class ChunkedProblem(Problem):
    """`loss` is bound to a few rows that stand for y, and serves only for its classes and its units.

    Those are the user's, about an origin that is a guess at the intercept. There is no `null`: the solver finds it.
    """

    design: ChunkedDesign
    family: LinearFamily

    def __init__(self, rows: ChunkedRows, structure: Structure, options: Options) -> None:
        """Checks all that needs no data."""
        self.rows = rows
        self.X = rows.X
        self.given = rows.y, rows.weights, rows.offset
        self.options = options
        self.data = ChunkedData(rows.X)
        self.structure = checked(structure)._resolve(rows.d, None)
        family = self.structure._family(rows.d)
        assert isinstance(family, LinearFamily)
        self.family = family
        self._check_structure()
        self.is_dense = options.q > 1 or family.mixes_columns  # every column is in the working set
        require_working_set(len(family.reachable if self.is_dense else family.free))

    def read(self) -> None:
        """The first pass, which completes the problem."""
        function, rows = self.options.loss_function, self.rows
        self.survey = survey = rows.total(Survey.of, function, Survey.merge)
        if not survey.count:
            raise ValueError(NO_WEIGHT)
        shares = None if survey.shares is None else survey.shares / survey.weight
        # A mean need not be a value that a user's loss takes.
        guesses = self.options.fit_intercept and not isinstance(function, Loss)
        y = survey.first_y if isinstance(function, Loss) else survey.y
        loss = function.bind(y, Rows(len(y), shares, guesses, is_checked=True))
        rows.require_offset_for(loss.outputs)
        origin: Floats | float = 0.0
        if guesses:
            origin = loss.origin + loss.at(np.zeros(loss.size)).intercept / loss.unit - survey.offset
        self.loss = replace(loss, origin=origin, unit=1.0, slope_unit=1.0, targets=None)
        self._pose(rows.weights is not None)
        centre = Sparse.of(self.design.means[: rows.d])
        self.sample = Sample(function, loss.classes, loss.outputs, survey.weight, centre, origin)

    def _design(self) -> ChunkedDesign:
        return ChunkedDesign(self, self.survey)

    def _facts(self) -> None:
        """They wait for the model without features."""

    def record_null(self, loss: float, curvature: float) -> None:
        design, survey = self.design, self.survey
        scale = design.scale[: self.data.d]
        spreads = design.spreads[: self.data.d] / np.where(scale, scale, 1)
        facts = Facts(survey.count, survey.weight, loss, curvature, spreads, self.positive)
        self.setting = replace(self.setting, facts=facts)

    def covariances(self, columns: Indices) -> Floats:
        """Of these columns of the design, in one pass; without an intercept they are not centred."""
        gram = self.rows.total(plain_gram, (self.sample, columns), add)
        means = gram[0, 1:] * self.options.fit_intercept
        scale = self.design.scale[columns]
        return (gram[1:, 1:] - np.outer(means, means)) * np.outer(scale, scale)
