"""Bounds on the risk, each holding with probability at least 1 - delta over an iid sample of size n."""

from math import expm1, log, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import finite_array, flag, nonnegative, number, positive, probability
from ._arguments import count, product
from .complexity import contraction, rademacher_lp

# SciPy's inverse loses digits as n grows: against 40-digit sums, up to a fifth of n units in the last place.
INVERSE_ERROR = 4e-13  # on few rows it was low by at most 1e-13
INVERSE_ERROR_PER_ROW = 2.0**-50


def risk(
    *,
    empirical: float,
    lipschitz: float,
    rademacher: float,
    n: int,
    delta: float,
    sharp: bool = False,
    expected: bool = False,
) -> float:
    """Theorem 1: empirical + L R + sqrt(9 ln(2 / delta) / (2n)).

    The loss lies in [0, 1], and the loss and the ball are fixed before the sample is seen; for a fitted
    model use `certify`. R is the sample's complexity (2/n), and `sharp` shrinks the last term to
    sqrt(2 ln(1 / delta) / n). With `expected`, R is its expectation and the term is sqrt(ln(1 / delta) / (2n)).
    """
    empirical, n, delta = (
        number(empirical, "empirical", 0, 1, "[]"),
        count(n, "n"),
        probability(delta, "delta"),
    )
    spread = -2 * log(delta) if flag(sharp, "sharp") else 4.5 * (log(2) - log(delta))
    if flag(expected, "expected"):
        spread = -log(delta) / 2
    return empirical + contraction(lipschitz=lipschitz, rademacher=rademacher) + sqrt(spread / n)


def ramp(*, values: ArrayLike, margin: float) -> Any:
    """The ramp loss clip(1 - values / margin, 0, 1) of y * f(x). The slides' version is 2 at 0; this is 1."""
    array = finite_array(values, "values")
    with np.errstate(over="ignore"):
        loss = np.clip(1 - array / positive(margin, "margin"), 0, 1)
    return loss if array.ndim else float(loss)


def margin_risk(
    *, margin_error: float, margin: float, p: float, w_bound: float, x_bound: float, n: int, delta: float
) -> float:
    """The slides' margin bound: e + 2 sqrt(p - 1) W B / (margin sqrt(n)) + sqrt(ln(1 / delta) / (2n)).

    It needs 2 <= p < inf (the slides print that range for q). W and the margin are fixed beforehand, and
    B holds almost surely: it is not the sample's maximum.
    """
    complexity = product(rademacher_lp(p=p, w_bound=w_bound, x_bound=x_bound, n=n), 1 / positive(margin, "margin"))
    error = number(margin_error, "margin_error", 0, 1, "[]")
    return risk(empirical=error, lipschitz=1, rademacher=complexity, n=n, delta=delta, expected=True)


def covering_margin_alpha(*, rate: float) -> float:
    """2 (exp(rate) - rate - 1) / rate: the alpha of the covering margin bound, for the slides' lambda."""
    rate = number(rate, "rate", 0, 700, "(]")
    return rate * (1 + rate / 3 + rate**2 / 12) if rate < 1e-4 else 2 * (expm1(rate) - rate) / rate


def covering_margin_risk(
    *, margin_error: float, margin: float, rate: float, constant: float, n: int, delta: float
) -> float:
    """(e + C (ln(n / delta) + ln(1 / margin)) / (rate n margin**2)) / (1 - alpha), for unit l2 balls.

    **The result certifies nothing.** The slides never give the `constant` C, so it shows only how the
    bound scales. It needs 0 < margin <= 1 and alpha < 1, that is rate < 0.7627.
    """
    error, margin = number(margin_error, "margin_error", 0, 1, "[]"), number(margin, "margin", 0, 1, "(]")
    alpha, n, delta = covering_margin_alpha(rate=rate), count(n, "n"), probability(delta, "delta")
    if alpha >= 1:
        raise ValueError(f"this bound needs alpha < 1, that is rate < 0.7627, got rate = {rate!r}")
    logs = log(n) - log(delta) - log(margin)
    return (error + product(positive(constant, "constant"), logs / n, 1 / rate, 1 / margin, 1 / margin)) / (1 - alpha)


def stability(*, gradient_bound: float, ridge: float, n: int, delta: float, sharp: bool = False) -> float:
    """M (1 + sqrt(2 ln(1 / delta))) / (ridge sqrt(n)), from the slides; `sharp` halves it.

    It bounds the distance between the sample's and the population's minimiser of a convex loss plus
    ridge * norm(w)**2, where M bounds the loss's gradient. It is no risk, and it does not cover a free
    intercept or a tuned `ridge`.
    """
    factor = (1 + sqrt(-2 * log(probability(delta, "delta")))) / sqrt(count(n, "n")) / (1 + flag(sharp, "sharp"))
    return product(factor, nonnegative(gradient_bound, "gradient_bound"), 1 / positive(ridge, "ridge"))


def binomial_upper(*, errors: int, n: int, delta: float) -> float:
    """The exact (Clopper-Pearson) upper limit on an error rate, after `errors` in n untouched rows, rounded up."""
    from scipy.special import betainccinv

    errors, n, delta = count(errors, "errors", 0), count(n, "n"), probability(delta, "delta")
    if errors > n:
        raise ValueError(f"errors must be at most n, got {errors} > {n}")
    limit = 1.0 if errors == n else float(betainccinv(errors + 1.0, float(n - errors), delta))
    return min(limit * (1 + INVERSE_ERROR + INVERSE_ERROR_PER_ROW * n), 1.0)
