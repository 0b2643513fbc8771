"""Logarithms of the empirical l_inf covering numbers of linear classes, from the slides.

W = `w_bound` bounds the weights, B = `x_bound` the data, and L = ln(2 ceil(4 W B / eps + 2) n + 1).
The `sharp` covers may have their centres outside the class.
"""

import math
from fractions import Fraction
from math import log

import numpy as np

from .. import limits
from .._base.checks import flag, nonnegative, positive
from ._arguments import count, product, smooth_exponent


def _log_cover(constants: list[list[float]], w_bound: float, x_bound: float, eps: float, n: int, sharp: bool) -> float:
    """The sum over `constants` of each one's product, times (B / eps)**2 and the logarithm."""
    x_bound, eps, n = nonnegative(x_bound, "x_bound"), positive(eps, "eps"), count(n, "n")
    steps = 1 if sharp else math.ceil(4 * Fraction(w_bound) * Fraction(x_bound) / Fraction(eps) + 2)
    return sum(product(*each, x_bound, x_bound, 1 / eps, 1 / eps, log(2 * steps * n + 1)) for each in constants)


def log_cover_lp(*, p: float, w_bound: float, x_bound: float, eps: float, n: int, sharp: bool = False) -> float:
    """36 (p - 1) (W B / eps)**2 L for 2 <= p < inf; `sharp`: (p - 1) (W B / eps)**2 ln(2n + 1)."""
    w, sharp = nonnegative(w_bound, "w_bound"), flag(sharp, "sharp")
    return _log_cover([[1 if sharp else 36, smooth_exponent(p) - 1, w, w]], w, x_bound, eps, n, sharp)


def log_cover_entropy(
    *, entropy_bound: float, w_bound: float, x_bound: float, eps: float, n: int, sharp: bool = False
) -> float:
    """36 B**2 (W**2 + W c) L / eps**2; `sharp`: 2 B**2 (W**2 ln 2 + W c) ln(2n + 1) / eps**2.

    For max(abs(x)) <= B and w >= 0 with sum(w) <= W and sum(w ln(w / (prior sum(w)))) <= c.
    """
    w, c = nonnegative(w_bound, "w_bound"), nonnegative(entropy_bound, "entropy_bound")
    constants = [[2 * log(2), w, w], [2, w, c]] if flag(sharp, "sharp") else [[36, w, w], [36, w, c]]
    return _log_cover(constants, w, x_bound, eps, n, sharp)


def log_cover_l1(*, d: int, w_bound: float, x_bound: float, eps: float, n: int, sharp: bool = False) -> float:
    """36 (W B / eps)**2 (1 + ln d) L; `sharp`: 2 (W B / eps)**2 ln(2d) ln(2n + 1)."""
    w, d = nonnegative(w_bound, "w_bound"), count(d, "d")
    constant = 2 * log(2 * d) if flag(sharp, "sharp") else 36 * (1 + log(d))
    return _log_cover([[constant, w, w]], w, x_bound, eps, n, sharp)


def _log_binomials(total: int, most: int) -> np.ndarray:
    chosen = np.arange(1.0, most + 1)
    return np.r_[0, np.cumsum(np.log((float(total) - chosen + 1) / chosen))]


def log_cover_l0(*, support: int, d: int, n: int, sharp: bool = False, intercept: bool = True) -> float:
    """a ln d + v ln(e n / v): the log of the number of **sign patterns** of a-sparse classifiers.

    Here v = a + 1, or a without an intercept. The printed form needs n >= v. `sharp` holds for every n:
    ln min(2**n, C(d, a) sum over i <= v of C(n, i)).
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
        raise ValueError(f"Sauer's lemma in this form needs n >= support + {v - a}, got n = {n}; use sharp=True")
    return a * log(d) + (v * (1 + log(n / v)) if v else 0)
