"""The paper's tail inequalities."""

from math import exp, inf, log

from .._base.checks import positive


def _exp(exponent: float) -> float:
    return exp(exponent) if exponent < 709 else inf


def bounded_difference_tail(*, t: float, squared_ranges: float) -> float:
    """Theorem 4, McDiarmid's inequality: P(F > EF + t) <= exp(-2 t**2 / B2).

    F is a function of independent variables.

    Parameters
    ----------
    t : float
        The deviation, which is positive.
    squared_ranges : float
        B2, the sum over the variables of the square of how far each can move F. Positive.

    Returns
    -------
    float
        A bound on the probability.

    Examples
    --------
    More than 60 heads in 100 tosses of a fair coin:

    >>> import structsparse as ss
    >>> round(ss.formulas.bounded_difference_tail(t=10, squared_ranges=100), 4)
    0.1353
    """
    t = positive(t, "t")
    return exp(-2 * t * (t / positive(squared_ranges, "squared_ranges")))


def gaussian_tail_integral(*, scale: float, start: float) -> float:
    """Lemma 5: the integral of exp(-t**2 / (2 a**2)) from s up is at most (a**2 / s) exp(-s**2 / (2 a**2)).

    Parameters
    ----------
    scale : float
        a, which is positive.
    start : float
        s, the lower end of the integral, which is positive.

    Returns
    -------
    float
        A bound on the integral.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.gaussian_tail_integral(scale=1, start=2), 4)  # exp(-2) / 2
    0.0677
    """
    scale, start = positive(scale, "scale"), positive(start, "start")
    return _exp(2 * log(scale) - log(start) - (start / scale) * (start / scale) / 2)


def norm_deviation_tail(*, t: float, hs: float) -> float:
    """Lemma 9(i): P(norm(A e) >= E norm(A e) + t) <= exp(-t**2 / (2 hs**2)).

    The entries of e are independent, and lie in [-1, 1].

    Parameters
    ----------
    t : float
        The deviation, which is positive.
    hs : float
        The Hilbert-Schmidt norm of A, which is positive.

    Returns
    -------
    float
        A bound on the probability.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.norm_deviation_tail(t=3, hs=1), 4)  # exp(-4.5)
    0.0111
    """
    ratio = positive(t, "t") / positive(hs, "hs")
    return exp(-ratio * ratio / 2)


def norm_tail(*, t: float, hs: float, r: float) -> float:
    """Lemma 9(ii), eq. 7: P(norm(A e) > t) <= exp(1 / r - t**2 / ((2 + r) hs**2)).

    The entries of e are independent and orthonormal, and lie in [-1, 1].

    Parameters
    ----------
    t : float
        The threshold, which is positive.
    hs : float
        The Hilbert-Schmidt norm of A, which is positive.
    r : float
        A free parameter. Every r > 0 gives a bound.

    Returns
    -------
    float
        A bound on the probability. It is not clipped to 1.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.norm_tail(t=4, hs=1, r=2), 4)  # exp(-3.5)
    0.0302
    """
    ratio, r = positive(t, "t") / positive(hs, "hs"), positive(r, "r")
    return inf if 1 / r == inf else _exp(1 / r - ratio * ratio / (2 + r))
