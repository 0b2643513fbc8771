"""The sequential bound: each block of rows is predicted by a model that was fitted on the blocks before it.

docs/appendix/certificates.md has the proof.
"""

from math import log, sqrt

import numpy as np

from .._base.checks import Floats, Indices
from .._matrix.repeats import group_means
from .losses import RegressionLoss
from .result import GROUPED, IID, ONE_SEED, Certificate

PERCENTAGES = np.array([15, 25, 40, 55, 70, 85, 100])  # of the rows or row groups, at the ends of the blocks
RATES = 0.95 * 2.0 ** (-np.arange(12) / 2)
ROUNDING = 1e-10  # of the largest loss; far above the error of the sums and of the root


def block_ends(n: int) -> Indices:
    """The first block only trains, and the last only tests. None is empty."""
    return np.unique(np.maximum(PERCENTAGES * n // 100, 1))


def sequential_limit(losses: Floats, delta: float) -> float:
    """A limit on the mean of the losses' expectations, each given those before it. They lie in [0, 1]."""
    from scipy.optimize import brentq
    from scipy.special import logsumexp

    n = len(losses)
    forecasts = (0.5 + np.r_[0, np.cumsum(losses[:-1])]) / np.arange(1, n + 1)
    gains = np.array([np.log1p(rate * (forecasts - losses)).sum() for rate in RATES])
    centre = forecasts.mean()

    def excess(risk: float) -> float:
        """The log of the evidence against this mean risk, less what it takes to rule it out."""
        return float(logsumexp(gains + RATES * n * (risk - centre))) - log(len(RATES)) + log(delta)

    if excess(1) <= 0:
        return 1.0
    # At a risk of 0 no factor exceeds 1, so the root lies above it.
    return min(float(brentq(excess, -1, 1, xtol=ROUNDING / 100)) + ROUNDING, 1.0)


def sequential_certificate(
    y: Floats, predictions: Floats, groups: Indices | None, loss: RegressionLoss, delta: float
) -> Certificate:
    """For the average of the clipped models that made `predictions`, each weighted by the units that it predicted.

    The rows, and the numbers of their groups, are in the order of prediction. `loss` has a range, so it is convex.
    """
    assert loss.y_range is not None
    losses = np.minimum(np.abs(y - np.clip(predictions, *loss.y_range)) / loss.clip, 1) ** loss.power
    means = group_means(losses, groups)
    bound = sequential_limit(means, delta) * loss.worst
    return Certificate(
        bound=bound,
        method="sequential",
        delta=delta,
        n=len(y),
        loss=loss.name,
        training_error=loss.mean(y, predictions, groups=groups),
        constant_error=loss.best_constant(y, groups),
        worst=loss.worst,
        terms={"root_bound": sqrt(bound)} if loss.power == 2 else {},
        assumptions=(IID if groups is None else GROUPED, ONE_SEED, loss.assumption),
        n_row_groups=None if groups is None else len(means),
    )
