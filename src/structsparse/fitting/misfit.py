"""Minus twice a fit's log likelihood, with the dispersion estimated where the loss leaves it open."""

from functools import lru_cache
from math import inf, lgamma, log, pi

import numpy as np

from .._base.checks import Floats
from ..losses.tweedie import PowerVariance, Tweedie
from .facts import Facts
from .record import Record

NORMAL_SHAPE = 1e5  # beyond it, Stirling's formula is nearer than the rounded log-gamma function
CLAIM_RATES = np.geomspace(1e-9, 100, 1000)[::-1]  # with more claims a row, the mean deviance is the dispersion
CLAIM_COUNTS = np.arange(1, 200)
LOG_RANGE = 1000  # wider than that of float64


def observations(fit: Record, facts: Facts) -> float:
    """A weight repeats its row, unless y is an amount: that is a mean over so many claims or years, observed once."""
    loss = fit.setting.loss_function
    if isinstance(loss, PowerVariance):
        return facts.rows
    return facts.weight * facts.event_share * ((fit.setting.outputs or 1) if loss.is_least_squares else 1)


def misfit(fit: Record, facts: Facts) -> float:
    """Except for least squares it lacks a constant of y. The units of y change no difference between two fits."""
    loss, deviance = fit.setting.loss_function, fit.deviance
    size = observations(fit, facts)
    if isinstance(loss, PowerVariance):
        deviance *= size / facts.weight  # as if the weights had a mean of 1
    elif not loss.is_least_squares:
        return deviance
    if not deviance:
        return -inf
    if isinstance(loss, Tweedie):
        if not fit.setting.fit_intercept:
            raise ValueError("the tweedie loss has information criteria only with an intercept; use cross-validation")
        product = (loss.power - 1) * (2 - loss.power)
        moment = facts.curvature - product * facts.null_loss  # the mean of y**(2 - power), by the best intercept
        return size * float(np.interp(log(product * deviance / (2 * size * moment)), *_tweedie_profile(loss.power)))
    shape = size / deviance
    if loss.is_least_squares or shape > NORMAL_SHAPE:  # one variance for all responses, at its best value
        return size * (log(2 * pi / shape) + 1)
    return size * (2 * (lgamma(shape) + shape - shape * log(shape)) + 1)


@lru_cache(8)
def _tweedie_profile(power: float) -> tuple[Floats, Floats]:
    """Logs of the relative deviance, and a row's misfit at each: the integral of the deviance over the dispersion.

    Where most y are 0, the mean deviance is far below the dispersion. So that is taken as the one under which the
    deviance is as expected, for a y that is a Poisson number of Gamma claims.
    """
    from scipy.special import gammaln, poch

    fall, rise, rates = power - 1, 2 - power, CLAIM_RATES[:, None]
    chances = np.exp(CLAIM_COUNTS * np.log(rates) - rates - gammaln(CLAIM_COUNTS + 1))
    moments = chances @ poch(CLAIM_COUNTS * rise / fall, rise) / (CLAIM_RATES * rise / fall) ** rise
    logs = np.r_[-LOG_RANGE, np.log(1 / moments - 1)]
    slopes = 2 * CLAIM_RATES * (1 - moments) / fall
    return logs, np.r_[0, np.cumsum(slopes * np.diff(logs))] - LOG_RANGE * slopes[0]
