"""A checked problem: a loss, a design and a family of operators. It decides nothing."""

import numpy as np
from numpy.typing import ArrayLike

from .._base.alignment import warn_of_row_order
from .._base.checks import conjugate
from ..losses import LOSSES
from ..structures.base import Structure, checked
from ..structures.linear import LinearFamily
from .design import Design
from .options import Options, normalized_weights
from .results import Setting

LARGEST_RIDGE = 1e100  # times the largest variance


class Problem:
    """`design` is None for kernels, and `null` is the loss of the model without features."""

    def __init__(
        self, X: object, y: ArrayLike, structure: Structure, sample_weight: ArrayLike | None, options: Options
    ) -> None:
        self.options = options
        structure, self.family, self.data = checked(structure)._with_sample(X)
        self.family.check_exponent(conjugate(options.q))
        self.family.require_norm()
        warn_of_row_order(self.data.row_labels, y=y, sample_weight=sample_weight)
        weights = normalized_weights(sample_weight, self.data.n)
        self.loss = LOSSES[options.loss].bind(y, self.data.n, weights, options.fit_intercept)
        self.null = self.loss.at(np.zeros(self.data.n))
        self.design: Design | None = None
        if isinstance(self.family, LinearFamily):
            self.design = Design(self.data, weights, options.fit_intercept, options.standardize, self.null.residual)
            if options.ridge * self.design.unit * self.design.unit > LARGEST_RIDGE:
                raise ValueError("ridge is more than 1e100 times the variance of X; rescale one of them")
        elif options.standardize:
            raise ValueError("standardize does not apply to Kernels; scale the kernels themselves")
        self.setting = Setting(
            structure=structure,
            loss=options.loss,
            q=options.q,
            ridge=options.ridge,
            fit_intercept=options.fit_intercept,
            standardize=options.standardize,
            weighted=weights is not None,
            classes=self.loss.classes,
            feature_names=self.data.names,
            training_rows=structure._training_rows(self.data),
        )
