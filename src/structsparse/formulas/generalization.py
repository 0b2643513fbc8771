"""Bounds on the risk, each holding with probability at least 1 - delta over an iid sample of size n."""

from __future__ import annotations

from collections.abc import Sequence
from math import expm1, log, sqrt
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import Floats, finite_array, flag, nonnegative, number, positive, probability
from .._base.types import Integer
from ._arguments import TooFewRows, count, product
from .complexity import contraction, rademacher_lp

# SciPy's inverse loses digits as n grows: against 40-digit sums, up to a fifth of n units in the last place.
INVERSE_ERROR = 4e-13  # on few rows it was low by at most 1e-13
INVERSE_ERROR_PER_ROW = 2.0**-50


def risk(
    *,
    empirical: float,
    lipschitz: float,
    rademacher: float,
    n: Integer,
    delta: float,
    sharp: bool = False,
    expected: bool = False,
) -> float:
    """Theorem 1, a bound on the risk: empirical + L R + sqrt(9 ln(2 / delta) / (2n)).

    The loss lies in [0, 1], and the loss and the ball are fixed before the sample is seen. For a fitted model,
    whose norm the rows chose, use `certify`.

    Parameters
    ----------
    empirical : float
        The model's mean loss on the sample, in [0, 1].
    lipschitz : float
        L, the Lipschitz constant of the loss as a function of the score.
    rademacher : float
        R, a bound on the sample's complexity of the ball, in the 2/n convention. For a ball of radius W it is W
        times that of the unit ball.
    n : int
        The number of rows.
    delta : float
        The probability that the bound fails, in (0, 1).
    sharp : bool, default False
        Shrink the last term to sqrt(2 ln(1 / delta) / n).
    expected : bool, default False
        R bounds the expected complexity instead. The last term is then sqrt(ln(1 / delta) / (2n)), whatever `sharp`
        is.

    Returns
    -------
    float
        A bound on the expected loss that holds with probability at least 1 - delta over n independent rows from one
        distribution. It is not clipped to 1.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.risk(empirical=0.1, lipschitz=1, rademacher=0.05, n=10_000, delta=0.05), 4)
    0.1907
    >>> round(ss.formulas.risk(empirical=0.1, lipschitz=1, rademacher=0.05, n=10_000, delta=0.05, sharp=True), 4)
    0.1745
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


@overload
def ramp(*, values: float, margin: float) -> float: ...
@overload
def ramp(*, values: NDArray[Any] | Sequence[float], margin: float) -> Floats: ...
@overload
def ramp(*, values: ArrayLike, margin: float) -> float | Floats: ...
def ramp(*, values: ArrayLike, margin: float) -> float | Floats:
    """The ramp loss, clip(1 - values / margin, 0, 1).

    It is at least the 0-1 loss, and its Lipschitz constant is 1 / margin. The slides' version is 2 at 0; this one
    is 1.

    Parameters
    ----------
    values : array_like
        The products y * f(x) of labels in {-1, 1} and scores.
    margin : float
        The value from which the loss is 0. Positive.

    Returns
    -------
    float or ndarray
        The losses, in the shape of `values`.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.formulas.ramp(values=[-1, 0, 0.5, 3], margin=2).tolist()
    [1.0, 1.0, 0.75, 0.0]
    """
    array = finite_array(values, "values")
    with np.errstate(over="ignore"):
        loss = np.clip(1 - array / positive(margin, "margin"), 0, 1)
    return loss if array.ndim else float(loss)


def margin_risk(
    *, margin_error: float, margin: float, p: float, w_bound: float, x_bound: float, n: Integer, delta: float
) -> float:
    """The slides' margin bound: e + 2 sqrt(p - 1) W B / (margin sqrt(n)) + sqrt(ln(1 / delta) / (2n)).

    It is for linear classifiers without an intercept. W and the margin are fixed before the sample is seen.

    Parameters
    ----------
    margin_error : float
        e, the share of the rows with y * f(x) below the margin. The mean of `ramp` serves too.
    margin : float
        The margin, which is positive.
    p : float
        The exponent of the rows' norm, with 2 <= p < inf.
    w_bound : float
        W, a bound on the l_q norm of the weights, where 1/p + 1/q = 1.
    x_bound : float
        B, which bounds the l_p norm of a row almost surely. It is not the sample's maximum.
    n : int
        The number of rows.
    delta : float
        The probability that the bound fails, in (0, 1).

    Returns
    -------
    float
        A bound on the error rate that holds with probability at least 1 - delta over n independent rows from one
        distribution. It is not clipped to 1.

    Raises
    ------
    ValueError
        Unless 2 <= p < inf. The slides print that range for q.

    Examples
    --------
    >>> import structsparse as ss
    >>> bound = ss.formulas.margin_risk(margin_error=0.1, margin=0.5, p=2, w_bound=1, x_bound=1, n=10_000, delta=0.05)
    >>> round(bound, 4)
    0.1522
    """
    complexity = product(rademacher_lp(p=p, w_bound=w_bound, x_bound=x_bound, n=n), 1 / positive(margin, "margin"))
    error = number(margin_error, "margin_error", 0, 1, "[]")
    return risk(empirical=error, lipschitz=1, rademacher=complexity, n=n, delta=delta, expected=True)


def covering_margin_alpha(*, rate: float) -> float:
    """The alpha of the covering margin bound: 2 (exp(rate) - rate - 1) / rate.

    Parameters
    ----------
    rate : float
        The slides' lambda, in (0, 700].

    Returns
    -------
    float
        The alpha that `covering_margin_risk` uses. It is below 1 for rate < 0.7627.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.covering_margin_alpha(rate=0.5), 4)
    0.5949
    """
    rate = number(rate, "rate", 0, 700, "(]")
    return rate * (1 + rate / 3 + rate**2 / 12) if rate < 1e-4 else 2 * (expm1(rate) - rate) / rate


def covering_margin_risk(
    *, margin_error: float, margin: float, rate: float, constant: float, n: Integer, delta: float
) -> float:
    """How the slides' covering margin bound scales. **The result is no bound on the risk.**

    It is (e + C (ln(n / delta) + ln(1 / margin)) / (rate n margin**2)) / (1 - alpha), for rows and weights in unit
    l_2 balls. The slides never give the constant C.

    Parameters
    ----------
    margin_error : float
        e, the share of the rows with y * f(x) below the margin.
    margin : float
        The margin, in (0, 1].
    rate : float
        The slides' lambda, from which `covering_margin_alpha` gives alpha.
    constant : float
        C, which is positive.
    n : int
        The number of rows.
    delta : float
        The probability of failure in the slides' statement, in (0, 1).

    Returns
    -------
    float
        The value of the formula, which is not a bound.

    Raises
    ------
    ValueError
        Unless alpha < 1, that is rate < 0.7627.

    Examples
    --------
    >>> import structsparse as ss
    >>> value = ss.formulas.covering_margin_risk(margin_error=0, margin=1, rate=0.5, constant=1, n=1000, delta=0.05)
    >>> round(value, 4)
    0.0489
    """
    error, margin = number(margin_error, "margin_error", 0, 1, "[]"), number(margin, "margin", 0, 1, "(]")
    alpha, n, delta = covering_margin_alpha(rate=rate), count(n, "n"), probability(delta, "delta")
    if alpha >= 1:
        raise ValueError(f"this bound needs alpha < 1, that is rate < 0.7627, got rate = {rate!r}")
    logs = log(n) - log(delta) - log(margin)
    return (error + product(positive(constant, "constant"), logs / n, 1 / rate, 1 / margin, 1 / margin)) / (1 - alpha)


def stability(*, gradient_bound: float, ridge: float, n: Integer, delta: float, sharp: bool = False) -> float:
    """How far a ridge fit is from the population's: M (1 + sqrt(2 ln(1 / delta))) / (ridge sqrt(n)).

    From the slides, for the minimisers of a convex mean loss plus ridge * norm(w)**2. It is no risk, and it does
    not cover a free intercept or a tuned `ridge`.

    Parameters
    ----------
    gradient_bound : float
        M, a bound on the Euclidean norm of the gradient in w of one row's loss.
    ridge : float
        The factor of norm(w)**2, which is positive and fixed beforehand.
    n : int
        The number of rows.
    delta : float
        The probability that the bound fails, in (0, 1).
    sharp : bool, default False
        Give half the printed value, which is still a bound.

    Returns
    -------
    float
        A bound on the Euclidean distance between the two minimisers, which holds with probability at least 1 -
        delta over n independent rows from one distribution.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.stability(gradient_bound=1, ridge=0.1, n=10_000, delta=0.05), 4)
    0.3448
    """
    factor = (1 + sqrt(-2 * log(probability(delta, "delta")))) / sqrt(count(n, "n")) / (1 + flag(sharp, "sharp"))
    return product(factor, nonnegative(gradient_bound, "gradient_bound"), 1 / positive(ridge, "ridge"))


def binomial_upper(*, errors: Integer, n: Integer, delta: float) -> float:
    """The exact (Clopper-Pearson) upper limit on an error rate, rounded up.

    The rows are independent, and had no part in fitting or choosing the model.

    Parameters
    ----------
    errors : int
        The number of rows that the model got wrong.
    n : int
        The number of rows.
    delta : float
        The probability that the bound fails, in (0, 1).

    Returns
    -------
    float
        A bound on the error rate that holds with probability at least 1 - delta.

    Raises
    ------
    ValueError
        If errors > n.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.binomial_upper(errors=0, n=100, delta=0.05), 4)  # 1 - 0.05**(1 / 100)
    0.0295
    """
    from scipy.special import betainccinv

    errors, n, delta = count(errors, "errors", 0), count(n, "n"), probability(delta, "delta")
    if errors > n:
        raise TooFewRows(f"errors must be at most n, got {errors} > {n}")
    # The inverse is NaN for an n near the end of float64. Then only the bound 1 is known.
    limit = float(np.nan_to_num(betainccinv(errors + 1.0, float(n - errors), delta), nan=1.0)) if errors < n else 1.0
    return min(limit * (1 + INVERSE_ERROR + INVERSE_ERROR_PER_ROW * n), 1.0)
