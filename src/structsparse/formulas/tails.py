"""The paper's tail inequalities."""

from math import exp, inf, log

from .._base.checks import positive


def _exp(exponent: float) -> float:
    return exp(exponent) if exponent < 709 else inf


def bounded_difference_tail(*, t: float, squared_ranges: float) -> float:
    """Theorem 4: P(F > EF + t) <= exp(-2 t**2 / B2).

    F is a function of independent variables, and B2 sums the squares of how far each can move it.
    """
    t = positive(t, "t")
    return exp(-2 * t * (t / positive(squared_ranges, "squared_ranges")))


def gaussian_tail_integral(*, scale: float, start: float) -> float:
    """Lemma 5: the integral of exp(-t**2 / (2 a**2)) from s up is at most (a**2 / s) exp(-s**2 / (2 a**2))."""
    scale, start = positive(scale, "scale"), positive(start, "start")
    return _exp(2 * log(scale) - log(start) - (start / scale) * (start / scale) / 2)


def norm_deviation_tail(*, t: float, hs: float) -> float:
    """Lemma 9(i): P(norm(A e) >= its mean + t) <= exp(-t**2 / (2 hs**2)), e independent in [-1, 1]."""
    ratio = positive(t, "t") / positive(hs, "hs")
    return exp(-ratio * ratio / 2)


def norm_tail(*, t: float, hs: float, r: float) -> float:
    """Lemma 9(ii), eq. 7: P(norm(A e) > t) <= exp(1 / r - t**2 / ((2 + r) hs**2)), e also orthonormal."""
    ratio, r = positive(t, "t") / positive(hs, "hs"), positive(r, "r")
    return inf if 1 / r == inf else _exp(1 / r - ratio * ratio / (2 + r))
