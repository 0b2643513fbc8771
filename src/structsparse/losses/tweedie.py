"""The Gamma and Tweedie losses, for amounts whose variance grows as a power of their mean."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, ulp

import numpy as np

from structsparse_ext._solver.loss import TweedieLoss

from .._base.checks import Floats, number
from .mean import MeanLoss


class PowerVariance(MeanLoss):
    power: float

    def _compiled(self, y: Floats, weights: Floats, fit_intercept: bool) -> TweedieLoss:
        return TweedieLoss(y, self.power, weights, fit_intercept)

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        """It is written in log(mean / y), which keeps its digits in any units."""
        fall, rise = self.power - 1, 2 - self.power
        excess = scores - np.log(np.where(y > 0, y, 1))
        falling = np.expm1(-fall * excess) / fall
        if not rise:
            return 2 * (falling + excess)
        rising = np.expm1(rise * excess) / rise
        return 2 * np.where(y > 0, y**rise * (falling + rising), np.exp(rise * scores) / rise)


@dataclass(frozen=True)
class Gamma(PowerVariance):
    """y * exp(-f) + f, for positive amounts whose spread is proportional to their mean, such as the sizes of claims.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 3, [100, 200, 900], ss.L1(), 1.0, loss=ss.losses.Gamma())
    >>> fit.predict([[0.0]]).round(6).tolist()
    [400.0]
    """

    name = "gamma"
    score_name = "mean Gamma deviance"
    power = 2.0
    y_range = ulp(0), inf
    requirement = "be positive (losses.Tweedie takes zeros)"


@dataclass(frozen=True)
class Tweedie(PowerVariance):
    """y * exp((1 - p) * f) / (p - 1) + exp((2 - p) * f) / (2 - p), for amounts that are often 0, such as yearly claims.

    Parameters
    ----------
    power : float
        p, strictly between 1, which is "poisson", and 2, which is "gamma". The variance is proportional to mean**p.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [0, 0, 300, 900], ss.L1(), 1.0, loss=ss.losses.Tweedie(1.6))
    >>> fit.predict([[0.0]]).round(6).tolist()
    [300.0]
    """

    power: float = 1.5
    name = "tweedie"
    score_name = "mean Tweedie deviance"
    divergence = "the amounts of zero are separable"

    def __post_init__(self) -> None:
        vars(self)["power"] = number(self.power, "power (1 is loss='poisson', and 2 is 'gamma')", 1, 2, "()")

    def lacking(self, y: Floats) -> str | None:
        return None if y.any() else "no positive amount"
