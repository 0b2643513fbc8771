"""A checked problem: a loss, a design and a family of operators. It decides nothing."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._base.alignment import warn_of_row_order
from .._base.checks import conjugate
from .._base.tables import column_names
from .._matrix.data import Data
from ..losses.base import Rows
from ..structures.base import Family, Structure, checked
from ..structures.linear import LinearFamily
from ..structures.sets import is_sets
from .design import Design
from .options import Options, normalized_weights, positive_columns
from .outputs import RepeatedDesign, spanning
from .penalties.choices import require_groups
from .reading.facts import Facts
from .setting import Setting
from .terms import Terms

LARGEST_RIDGE = 1e100  # times the largest variance


class Problem:
    """`design` is None for kernels, and `null` is the loss of the model without features."""

    def __init__(
        self,
        X: object,
        y: ArrayLike,
        structure: Structure,
        sample_weight: ArrayLike | None,
        options: Options,
        offset: ArrayLike | None = None,
    ) -> None:
        self.X = X
        self.given = y, sample_weight, offset
        self.options = options
        self.structure, self.family, self.data = self._sample(checked(structure))
        self._check_structure()
        warn_of_row_order(self.data.row_labels, y=y, sample_weight=sample_weight, offset=offset)
        weights = normalized_weights(sample_weight, self.data.n)
        function = options.loss_function
        self.loss = loss = function.bind(y, Rows(self.data.n, weights, options.fit_intercept, offset))
        self.null = loss.at(np.zeros(loss.size))
        if not self.null.balanced:
            raise ValueError(f"the {function.name} loss has no best intercept on this y")
        if np.abs(self.null.residual).sum() < loss.residual_noise:  # no model does better, as for a constant y
            self.null = replace(self.null, value=0.0, residual=np.zeros(loss.size))
        self._pose(weights is not None)

    def _sample(self, structure: Structure) -> tuple[Structure, Family, Data]:
        return structure._with_sample(self.X)

    def _check_structure(self) -> None:
        structure, family, options = self.structure, self.family, self.options
        family.check_exponent(conjugate(options.q))
        family.require_norm()
        if options.q > 2 and (not is_sets(family) or family.overlaps or family.factors is not None):
            raise ValueError(f"q above 2 needs L1, or Groups that do not overlap; got q = {options.q:g}, {structure!r}")
        if options.standardize == "groups":
            require_groups(structure, family, 'standardize="groups"')
        if options.penalty != "lasso":
            require_groups(structure, family, f"penalty={options.penalty!r}")
        self.positive = positive_columns(options.positive, self.data.d, self.data.names)
        if self.positive is not None and (not isinstance(family, LinearFamily) or family.mixes_columns):
            raise ValueError(f"positive does not apply to {type(structure).__name__}")

    def _design(self) -> Design:
        loss, residual = self.loss, self.null.residual
        design = Design(self.data, loss.weights, loss.fit_intercept, bool(self.options.standardize), residual[: loss.n])
        design.positive = self.positive
        if not loss.is_quadratic:
            design.require_no_drowned_column()
        return RepeatedDesign(design, loss.outputs, residual) if loss.outputs else design

    def _facts(self) -> Facts | None:
        return Facts.of(self.design, self.loss, self.null, self.given[1])

    def _pose(self, weighted: bool) -> None:
        """All that follows from the bound loss."""
        structure, family, options, loss = self.structure, self.family, self.options, self.loss
        ridge = options.ridge * (loss.slope_unit / loss.unit)  # in the loss's units, but the user's columns
        self.terms = Terms(options.q, ridge, (1 - options.mix) / (2 * options.norm_share) / loss.unit, options.mix > 0)
        self.design: Design | None = None
        if loss.outputs:
            if not is_sets(family):
                raise ValueError(f"several outputs need L1, Groups, Euclidean or Cone, not {type(structure).__name__}")
            self.family = spanning(family, loss.outputs)
        if isinstance(family, LinearFamily):
            self.design = self._design()
            self.require_modest(ridge * self.design.unit * self.design.unit)
        elif options.standardize:
            raise ValueError("standardize does not apply to Kernels; scale the kernels themselves")
        function = options.loss_function
        self.setting = Setting(
            structure=structure,
            loss=function.name,
            q=options.q,
            ridge=options.ridge,
            fit_intercept=options.fit_intercept and function.has_intercept,
            standardize=options.standardize,
            weighted=weighted,
            classes=loss.classes,
            feature_names=self.data.names,
            training_rows=structure._training_rows(self.data),
            given_loss=function,
            outputs=loss.outputs,
            response_names=column_names(self.given[0], "y") if loss.outputs and loss.classes is None else None,
            has_offset=self.given[2] is not None,
            mix=options.mix,
            penalty=options.penalty,
            gamma=options.gamma,
            facts=self._facts(),
        )

    def on(self, X: object, structure: Structure, options: Options) -> "Problem":
        """The same rows, with other columns."""
        y, sample_weight, offset = self.given
        return Problem(X, y, structure, sample_weight, options, offset)

    def require_modest(self, ridge: float) -> None:
        """`ridge` is in the solver's units."""
        if ridge > LARGEST_RIDGE:
            name = "ridge" if self.options.mix == 1 else "ridge + alpha * (1 - mix) / 2"
            raise ValueError(f"{name} is more than 1e100 times the variance of X; rescale one of them")
