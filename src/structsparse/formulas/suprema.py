"""Bounds on T = E l_p(norm(A e) for each operator A), from the operators' Hilbert-Schmidt norms `hs`.

The signs e must be **independent**; the paper's Lemmas 10, 12 and 14 omit this and are false without it.
H = max(hs), and N = sum(hs**2) / H**2 is the effective number of operators. The complexity is 2 T / n.
For a countable family, `tail` bounds the sum of hs**2 over the operators that are not listed.
"""

from __future__ import annotations

from math import exp, inf, log, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, flag, nonnegative, nonnegative_vector, number, positive
from .._statistics.moments import ROUND_UP, checked_tail, moment_bound
from ..structures.base import Spectra, lp_norm
from ._arguments import product, smooth_exponent


def largest_and_count(hs: Floats, tail: float = 0.0) -> tuple[float, float]:
    """H and N, where the operators not listed have squared norms that sum to at most `tail`."""
    rest = sqrt(nonnegative(tail, "tail"))
    largest = max(float(hs.max()), rest)
    if largest in (0, inf):
        return largest, 1.0
    return largest, max(float(np.sum((hs / largest) ** 2)) + (rest / largest) ** 2, 1.0)


def expected_norm(*, hs: float) -> float:
    """Lemma 9(ii), eq. 6: E norm(A e) <= hs.

    The entries of e are orthonormal random variables, such as independent fair signs.

    Parameters
    ----------
    hs : float
        The Hilbert-Schmidt norm of A.

    Returns
    -------
    float
        A bound on E norm(A e).

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.formulas.expected_norm(hs=3)
    3.0
    """
    return nonnegative(hs, "hs")


def expected_supremum(*, hs: ArrayLike, tail: float = 0.0, sharp: bool = False) -> float:
    """Lemma 10: T <= sqrt(2) H (2 + sqrt(ln N)).

    The signs e are **independent** and fair. H = max(hs), and N = sum(hs**2) / H**2.

    Parameters
    ----------
    hs : array_like
        The Hilbert-Schmidt norm of each operator A = M X^T, as from `hs_norms`.
    tail : float, default 0.0
        For a countable family, a bound on the sum of hs**2 over the operators that are not listed.
    sharp : bool, default False
        Give the tighter H sqrt(min(N, 2 ln(2N))).

    Returns
    -------
    float
        A bound on T = E max(norm(A e)), over the operators A. The complexity is 2 T / n.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_supremum(hs=[1, 1, 1, 1]), 4)
    4.4935
    >>> round(ss.formulas.expected_supremum(hs=[1, 1, 1, 1], sharp=True), 4)
    2.0
    """
    largest, count = largest_and_count(nonnegative_vector(hs, "hs"), tail)
    if flag(sharp, "sharp"):
        return largest * sqrt(min(count, 2 * log(2 * count))) * ROUND_UP
    return largest * sqrt(2) * (2 + sqrt(log(count)))


def expected_supremum_split(*, hs: ArrayLike, offset: float, tail: float = 0.0) -> float:
    """Eq. 8: T <= H + t + (N H**2 / t) exp(-t**2 / (2 H**2)).

    The signs e are **independent** and fair. H = max(hs), and N = sum(hs**2) / H**2.

    Parameters
    ----------
    hs : array_like
        The Hilbert-Schmidt norm of each operator A = M X^T, as from `hs_norms`.
    offset : float
        t, where the integral of the tail is split. Every t > 0 gives a bound.
    tail : float, default 0.0
        For a countable family, a bound on the sum of hs**2 over the operators that are not listed.

    Returns
    -------
    float
        A bound on T = E max(norm(A e)), over the operators A. The complexity is 2 T / n.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_supremum_split(hs=[1, 1, 1, 1], offset=2), 4)  # 3 + 2 exp(-2)
    3.2707
    """
    largest, count = largest_and_count(nonnegative_vector(hs, "hs"), tail)
    offset = positive(offset, "offset")
    ratio = offset / largest if largest else inf
    return largest + offset + product(count, largest, largest, 1 / offset, exp(-ratio * ratio / 2))


def lp_constant(p: float) -> float:
    return float(1 + (pi / 2) ** (1 / (2 * p)) * sqrt(p))


def expected_lp(*, hs: ArrayLike, p: float, tail: float = 0.0, sharp: bool = False) -> float:
    """Lemma 12: T <= (1 + (pi / 2)**(1 / 2p) sqrt(p)) l_p(hs).

    The signs e are **independent** and fair.

    Parameters
    ----------
    hs : array_like
        The Hilbert-Schmidt norm of each operator A = M X^T, as from `hs_norms`.
    p : float
        The exponent of the norm over the operators, with 2 <= p < inf.
    tail : float, default 0.0
        For a countable family, a bound on the sum of hs**2 over the operators that are not listed.
    sharp : bool, default False
        Give the tighter sqrt(p - 1) l_p(hs).

    Returns
    -------
    float
        A bound on T = E l_p(norm(A e) for each operator A). The complexity is 2 T / n.

    Raises
    ------
    ValueError
        Unless 2 <= p < inf.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_lp(hs=[3, 4], p=2), 3)
    12.916
    >>> round(ss.formulas.expected_lp(hs=[3, 4], p=2, sharp=True), 3)
    5.0
    """
    p = smooth_exponent(p)
    norms = np.r_[nonnegative_vector(hs, "hs"), sqrt(checked_tail(tail, p))]
    return (sqrt(p - 1) * ROUND_UP if flag(sharp, "sharp") else lp_constant(p)) * lp_norm(norms, p)


def expected_lp_finite_family(*, hs: ArrayLike, p: float, sharp: bool = False) -> float:
    """Lemma 14: T <= 2 m**(1/p) H (2 + sqrt(ln N)), for m operators.

    The signs e are **independent** and fair. H = max(hs), and N = sum(hs**2) / H**2.

    Parameters
    ----------
    hs : array_like
        The Hilbert-Schmidt norm of each operator A = M X^T, as from `hs_norms`.
    p : float
        The exponent of the norm over the operators, from 1 to inf.
    sharp : bool, default False
        Put sqrt(2) for the first factor 2.

    Returns
    -------
    float
        A bound on T = E l_p(norm(A e) for each operator A). The complexity is 2 T / n.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_lp_finite_family(hs=[1, 1, 1, 1], p=2), 2)
    12.71
    """
    norms, p = nonnegative_vector(hs, "hs"), number(p, "p", 1, ends="[]")
    return float((1 if flag(sharp, "sharp") else sqrt(2)) * len(norms) ** (1 / p) * expected_supremum(hs=norms))


def expected_supremum_moments(*, hs: ArrayLike, p: float = inf, tail: float = 0.0) -> float:
    """The moment bound of `bounds.moments`, from `hs` alone.

    It holds for operators of any rank, and equals that function's bound on T if they have rank one. The signs e are
    **independent** and fair.

    Parameters
    ----------
    hs : array_like
        The Hilbert-Schmidt norm of each operator A = M X^T, as from `hs_norms`.
    p : float, default inf
        The exponent of the norm over the operators, from 1 to inf.
    tail : float, default 0.0
        For a countable family, a bound on the sum of hs**2 over the operators that are not listed.

    Returns
    -------
    float
        A bound on T = E l_p(norm(A e) for each operator A). The complexity is 2 T / n.

    Raises
    ------
    ValueError
        If there is a `tail` and p < 2.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_supremum_moments(hs=[3, 4], p=2), 4)
    5.0
    """
    p = number(p, "p", 1, ends="[]")
    return moment_bound(Spectra.of_traces(nonnegative_vector(hs, "hs")), p, sqrt(checked_tail(tail, p)))
