"""Bounds on T = E l_p(norm(A e) for each operator A), from the operators' Hilbert-Schmidt norms `hs`.

The signs e must be **independent**; the paper's Lemmas 10, 12 and 14 omit this and are false without it.
H = max(hs), and N = sum(hs**2) / H**2 is the effective number of operators. The complexity is 2 T / n.
For a countable family, `tail` bounds the sum of hs**2 over the operators that are not listed.
"""

from math import exp, inf, log, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, flag, nonnegative, number, positive, vector
from .._statistics.moments import ROUND_UP, checked_tail, moment_bound
from ..structures.base import Spectra, lp_norm
from ._arguments import product, smooth_exponent


def _norms(hs: ArrayLike) -> Floats:
    norms = vector(hs, "hs")
    if norms.min() < 0:
        raise ValueError(f"hs must not be negative, got {norms.min()}")
    return norms


def largest_and_count(hs: Floats, tail: float = 0.0) -> tuple[float, float]:
    """H and N, where the operators not listed have squared norms that sum to at most `tail`."""
    rest = sqrt(nonnegative(tail, "tail"))
    largest = max(float(hs.max()), rest)
    if largest in (0, inf):
        return largest, 1.0
    return largest, max(float(np.sum((hs / largest) ** 2)) + (rest / largest) ** 2, 1.0)


def expected_norm(*, hs: float) -> float:
    """Lemma 9(ii), eq. 6: E norm(A e) <= hs, for orthonormal e."""
    return nonnegative(hs, "hs")


def expected_supremum(*, hs: ArrayLike, tail: float = 0.0, sharp: bool = False) -> float:
    """Lemma 10: T <= sqrt(2) H (2 + sqrt(ln N)) at p = inf; `sharp`: H sqrt(min(N, 2 ln(2N)))."""
    largest, count = largest_and_count(_norms(hs), tail)
    if flag(sharp, "sharp"):
        return largest * sqrt(min(count, 2 * log(2 * count))) * ROUND_UP
    return largest * sqrt(2) * (2 + sqrt(log(count)))


def expected_supremum_split(*, hs: ArrayLike, offset: float, tail: float = 0.0) -> float:
    """Eq. 8: T <= H + t + (N H**2 / t) exp(-t**2 / (2 H**2)) at p = inf, for any `offset` t > 0."""
    largest, count = largest_and_count(_norms(hs), tail)
    offset = positive(offset, "offset")
    ratio = offset / largest if largest else inf
    return largest + offset + product(count, largest, largest, 1 / offset, exp(-ratio * ratio / 2))


def lp_constant(p: float) -> float:
    return float(1 + (pi / 2) ** (1 / (2 * p)) * sqrt(p))


def expected_lp(*, hs: ArrayLike, p: float, tail: float = 0.0, sharp: bool = False) -> float:
    """Lemma 12: T <= (1 + (pi / 2)**(1 / 2p) sqrt(p)) l_p(hs), for 2 <= p < inf; `sharp`: sqrt(p - 1) l_p(hs)."""
    p = smooth_exponent(p)
    norms = np.r_[_norms(hs), sqrt(checked_tail(tail, p))]
    return (sqrt(p - 1) * ROUND_UP if flag(sharp, "sharp") else lp_constant(p)) * lp_norm(norms, p)


def expected_lp_finite_family(*, hs: ArrayLike, p: float, sharp: bool = False) -> float:
    """Lemma 14: T <= 2 m**(1/p) H (2 + sqrt(ln N)) for m operators and p >= 1; `sharp` has sqrt(2) for 2."""
    norms, p = _norms(hs), number(p, "p", 1, ends="[]")
    return float((1 if flag(sharp, "sharp") else sqrt(2)) * len(norms) ** (1 / p) * expected_supremum(hs=norms))


def expected_supremum_moments(*, hs: ArrayLike, p: float = inf, tail: float = 0.0) -> float:
    """The moment bound of `bounds.moments` from `hs` alone, which is its value for operators of rank one."""
    p = number(p, "p", 1, ends="[]")
    return moment_bound(Spectra.of_traces(_norms(hs)), p, sqrt(checked_tail(tail, p)))
