"""Upper bounds on the empirical Rademacher complexity (2/n convention) of a structure's unit ball.

H is the largest of `hs_norms`, S the sum of their squares, N = S / H**2 the effective number of the m
operators, V the sum of the rows' squared dual norms, and 1/p + 1/q = 1. Theorem numbers are those of
Maurer and Pontil (2012). `tightest` is the least of them. A zero weight makes every bound infinite.

For a countable family, `structure` holds the first operators, and `tail` bounds the sum of the others'
squared Hilbert-Schmidt norms on this sample. The two bounds that count the operators take no `tail`.
"""

from .comparison import Comparison, compare
from .theorems import dimension_free, finite_family, lq, lq_finite_family, moments, second_moment, subgaussian, tightest

__all__ = [
    "Comparison",
    "compare",
    "dimension_free",
    "finite_family",
    "lq",
    "lq_finite_family",
    "moments",
    "second_moment",
    "subgaussian",
    "tightest",
]
