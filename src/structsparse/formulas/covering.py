"""Logarithms of the empirical l_inf covering numbers of linear classes, from the slides.

W = `w_bound` bounds the weights, B = `x_bound` the data, and L = ln(2 ceil(4 W B / eps + 2) n + 1).
The `sharp` covers may have their centres outside the class.
"""

from __future__ import annotations

import math
from fractions import Fraction
from math import log

import numpy as np

from .. import limits
from .._base.checks import flag, nonnegative, positive
from .._base.types import Integer
from ._arguments import TooFewRows, count, product, smooth_exponent


def _log_cover(
    constants: list[list[float]], w_bound: float, x_bound: float, eps: float, n: Integer, sharp: bool
) -> float:
    """The sum over `constants` of each one's product, times (B / eps)**2 and the logarithm."""
    x_bound, eps, n = nonnegative(x_bound, "x_bound"), positive(eps, "eps"), count(n, "n")
    steps = 1 if sharp else math.ceil(4 * Fraction(w_bound) * Fraction(x_bound) / Fraction(eps) + 2)
    return sum(product(*each, x_bound, x_bound, 1 / eps, 1 / eps, log(2 * steps * n + 1)) for each in constants)


def log_cover_lp(*, p: float, w_bound: float, x_bound: float, eps: float, n: Integer, sharp: bool = False) -> float:
    """The log covering number of an l_q ball of linear functions: 36 (p - 1) (W B / eps)**2 L.

    From the slides, with L = ln(2 ceil(4 W B / eps + 2) n + 1).

    Parameters
    ----------
    p : float
        The exponent of the rows' norm, with 2 <= p < inf.
    w_bound : float
        W, a bound on the l_q norm of the weights, where 1/p + 1/q = 1.
    x_bound : float
        B, a bound on the l_p norm of every row.
    eps : float
        The radius of the cover: how far a prediction may be from its centre's, on any row. Positive.
    n : int
        The number of rows.
    sharp : bool, default False
        Give the tighter (p - 1) (W B / eps)**2 ln(2n + 1). Its centres may lie outside the class.

    Returns
    -------
    float
        A bound on the natural logarithm of the empirical l_inf covering number.

    Raises
    ------
    ValueError
        Unless 2 <= p < inf.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.log_cover_lp(p=2, w_bound=1, x_bound=1, eps=0.5, n=100), 1)  # 144 ln 2001
    1094.6
    >>> round(ss.formulas.log_cover_lp(p=2, w_bound=1, x_bound=1, eps=0.5, n=100, sharp=True), 1)  # 4 ln 201
    21.2
    """
    w, sharp = nonnegative(w_bound, "w_bound"), flag(sharp, "sharp")
    return _log_cover([[1 if sharp else 36, smooth_exponent(p) - 1, w, w]], w, x_bound, eps, n, sharp)


def log_cover_entropy(
    *, entropy_bound: float, w_bound: float, x_bound: float, eps: float, n: Integer, sharp: bool = False
) -> float:
    """The log covering number of nonnegative weights near a prior: 36 B**2 (W**2 + W c) L / eps**2.

    From the slides, with L = ln(2 ceil(4 W B / eps + 2) n + 1).

    Parameters
    ----------
    entropy_bound : float
        c, a bound on sum(w ln(w / (prior sum(w)))).
    w_bound : float
        W, a bound on sum(w), for w >= 0.
    x_bound : float
        B, a bound on the absolute value of every entry of the rows.
    eps : float
        The radius of the cover: how far a prediction may be from its centre's, on any row. Positive.
    n : int
        The number of rows.
    sharp : bool, default False
        Give the tighter 2 B**2 (W**2 ln 2 + W c) ln(2n + 1) / eps**2. Its centres may lie outside the class.

    Returns
    -------
    float
        A bound on the natural logarithm of the empirical l_inf covering number.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.log_cover_entropy(entropy_bound=1, w_bound=1, x_bound=1, eps=0.5, n=100), 1)
    2189.2
    """
    w, c = nonnegative(w_bound, "w_bound"), nonnegative(entropy_bound, "entropy_bound")
    constants = [[2 * log(2), w, w], [2, w, c]] if flag(sharp, "sharp") else [[36, w, w], [36, w, c]]
    return _log_cover(constants, w, x_bound, eps, n, sharp)


def log_cover_l1(*, d: Integer, w_bound: float, x_bound: float, eps: float, n: Integer, sharp: bool = False) -> float:
    """The log covering number of an l_1 ball of linear functions: 36 (W B / eps)**2 (1 + ln d) L.

    From the slides, with L = ln(2 ceil(4 W B / eps + 2) n + 1).

    Parameters
    ----------
    d : int
        The number of columns.
    w_bound : float
        W, a bound on the l_1 norm of the weights.
    x_bound : float
        B, a bound on the absolute value of every entry of the rows.
    eps : float
        The radius of the cover: how far a prediction may be from its centre's, on any row. Positive.
    n : int
        The number of rows.
    sharp : bool, default False
        Give the tighter 2 (W B / eps)**2 ln(2d) ln(2n + 1). Its centres may lie outside the class.

    Returns
    -------
    float
        A bound on the natural logarithm of the empirical l_inf covering number.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.log_cover_l1(d=100, w_bound=1, x_bound=1, eps=0.5, n=100), 1)
    6135.4
    """
    w, d = nonnegative(w_bound, "w_bound"), count(d, "d")
    constant = 2 * log(2 * d) if flag(sharp, "sharp") else 36 * (1 + log(d))
    return _log_cover([[constant, w, w]], w, x_bound, eps, n, sharp)


def _log_binomials(total: int, most: int) -> np.ndarray:
    chosen = np.arange(1.0, most + 1)
    return np.r_[0, np.cumsum(np.log((float(total) - chosen + 1) / chosen))]


def log_cover_l0(*, support: Integer, d: Integer, n: Integer, sharp: bool = False, intercept: bool = True) -> float:
    """The log of the number of **sign patterns** of sparse linear classifiers: a ln d + v ln(e n / v).

    From the slides, by Sauer's lemma. Here v = a + 1, or a without an intercept.

    Parameters
    ----------
    support : int
        a, the most nonzero coefficients that a classifier may have.
    d : int
        The number of columns.
    n : int
        The number of rows.
    sharp : bool, default False
        Give ln min(2**n, C(d, a) sum over i <= v of C(n, i)), which holds for every n.
    intercept : bool, default True
        Whether the classifiers have an intercept.

    Returns
    -------
    float
        A bound on the natural logarithm of the number of ways in which the classifiers can label n rows.

    Raises
    ------
    ValueError
        If a > d, or if n < v without `sharp`.

    Examples
    --------
    >>> import structsparse as ss
    >>> import math
    >>> round(math.exp(ss.formulas.log_cover_l0(support=1, d=3, n=10)))  # 3 (5e)**2
    554
    >>> round(math.exp(ss.formulas.log_cover_l0(support=1, d=3, n=10, sharp=True)))  # 3 (1 + 10 + 45)
    168
    """
    a, d, n = count(support, "support", 0), count(d, "d"), count(n, "n")
    if a > d:
        raise ValueError(f"this bound needs support <= d, got {a} > {d}")
    v = a + flag(intercept, "intercept")
    if flag(sharp, "sharp"):
        limits.require(a, 10**7, "support")
        patterns = _log_binomials(d, min(a, d - a))[-1] + np.logaddexp.reduce(_log_binomials(n, min(v, n)))
        return min(n * log(2), float(patterns))
    if n < v:
        raise TooFewRows(f"Sauer's lemma in this form needs n >= support + {v - a}, got n = {n}; use sharp=True")
    return a * log(d) + (v * (1 + log(n / v)) if v else 0)
