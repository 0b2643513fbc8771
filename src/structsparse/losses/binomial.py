"""Binomial shares, and negative binomial counts: both are a logistic loss on successes and failures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from structsparse_ext._solver.loss import BinomialLoss

from .._base.checks import Floats, number
from .mean import MeanLoss

THETAS = 1e-12, 1e12  # the least and the greatest


def _deviances(successes: Floats, failures: Floats | float, logits: Floats) -> Floats:
    from scipy.special import xlogy

    trials = successes + failures
    saturated = xlogy(successes, successes / trials) + xlogy(failures, failures / trials)
    unlikely = np.where(logits > 0, failures, -successes)
    return 2 * (trials * np.log1p(np.exp(-np.abs(logits))) + unlikely * logits + saturated)


@dataclass(frozen=True)
class Binomial(MeanLoss):
    """log(1 + exp(f)) - y * f, for shares from 0 to 1. The numbers of trials go in as `sample_weight`.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 2, [0.1, 0.5], ss.L1(), 1.0, loss=ss.losses.Binomial(), sample_weight=[30, 10])
    >>> fit.predict([[0.0]]).round(6).tolist()
    [0.2]
    """

    name = "binomial"
    score_name = "mean binomial deviance"
    ratio_name = "odds ratio"
    divergence = "the shares of 0 or 1 are separable"
    y_range = 0.0, 1.0
    requirement = "be a share from 0 to 1 (the trials are its sample_weight)"

    def link(self, means: Floats) -> Floats:
        """The log odds."""
        return np.log(means / (1 - means))

    def inverse_link(self, scores: Floats) -> Floats:
        from scipy.special import expit

        return expit(scores)

    def lacking(self, y: Floats) -> str | None:
        return "no share above 0" if not y.any() else "no share below 1" if y.min() == 1 else None

    def _compiled(self, y: Floats, weights: Floats, fit_intercept: bool) -> BinomialLoss:
        return BinomialLoss(y, 0, weights, fit_intercept)

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return _deviances(y, 1 - y, scores)


@dataclass(frozen=True)
class NegativeBinomial(MeanLoss):
    """(y + theta) * log(theta + exp(f)) - y * f, for counts that vary more than Poisson's.

    Parameters
    ----------
    theta : float
        Positive, and not estimated. The variance is mean + mean**2 / theta, as in R; statsmodels' alpha is 1 / theta.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [0, 0, 1, 11], ss.L1(), 1.0, loss=ss.losses.NegativeBinomial(0.5))
    >>> fit.predict([[0.0]]).round(6).tolist()
    [3.0]
    """

    theta: float
    name = "negative_binomial"
    score_name = "mean negative binomial deviance"

    def __post_init__(self) -> None:
        vars(self)["theta"] = number(self.theta, "theta", *THETAS, "[]")

    def _compiled(self, y: Floats, weights: Floats, fit_intercept: bool) -> BinomialLoss:
        return BinomialLoss(y, self.theta, weights, fit_intercept)

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return _deviances(y, self.theta, scores - np.log(self.theta))
