"""Bounds on the Rademacher complexity (2/n convention) that hold for a whole distribution."""

from math import log, sqrt

from .._base.checks import flag, nonnegative, number
from . import _arguments as arguments
from ._arguments import product


def expected_finite_family(*, x_bound: float, count: int, n: int, sharp: bool = False) -> float:
    """2**1.5 C (2 + sqrt(ln m)) / sqrt(n): the display after Theorem 2, and eq. 5.

    For `count` operators and data whose dual norm is at most `x_bound`. It holds for every such sample,
    hence in expectation. `sharp` gives 2 C sqrt(min(m, 2 ln(2m)) / n).
    """
    x_bound, m, n = nonnegative(x_bound, "x_bound"), arguments.count(count, "count"), arguments.count(n, "n")
    factor = 2 * sqrt(min(m, 2 * log(2 * m))) if flag(sharp, "sharp") else 2**1.5 * (2 + sqrt(log(m)))
    return factor / sqrt(n) * x_bound


def expected_second_moment(*, x_bound: float, second_moment: float, n: int, sharp: bool = False) -> float:
    """(2**1.5 C (2 + sqrt(ln+ R2)) + 2) / sqrt(n): eq. 4, with ln+ for the printed ln.

    For a countable family, where the dual norm of X is at most `x_bound` almost surely and R2 =
    `second_moment` bounds E sum(norm(M X)**2). It bounds the **expected** complexity only: a single
    sample's can be larger. `sharp` gives 2 c sqrt(2 ln(e R2 / c**2) / n), with c = min(C, sqrt(R2)).
    """
    x_bound, moment = nonnegative(x_bound, "x_bound"), nonnegative(second_moment, "second_moment")
    n = arguments.count(n, "n")
    if not flag(sharp, "sharp"):
        return (2**1.5 * x_bound * (2 + sqrt(log(max(moment, 1)))) + 2) / sqrt(n)
    c = min(x_bound, sqrt(moment))
    return 0.0 if c == 0 else 2 * sqrt(2 * (1 + max(log(moment) - 2 * log(c), 0)) / n) * c


def _linear(factor: float, w_bound: float, x_bound: float, n: int) -> float:
    w_bound, x_bound = nonnegative(w_bound, "w_bound"), nonnegative(x_bound, "x_bound")
    return product(2 * factor / sqrt(arguments.count(n, "n")), w_bound, x_bound)


def rademacher_lp(*, p: float, w_bound: float, x_bound: float, n: int) -> float:
    """2 sqrt(p - 1) W B / sqrt(n) for norm_p(x) <= B and norm_q(w) <= W, with 2 <= p < inf (slides)."""
    return _linear(sqrt(arguments.smooth_exponent(p) - 1), w_bound, x_bound, n)


def rademacher_l1(*, d: int, w_bound: float, x_bound: float, n: int) -> float:
    """2 W B sqrt(2 ln(2d) / n) for max(abs(x)) <= B and norm_1(w) <= W (the slides give no formula)."""
    return _linear(sqrt(2 * log(2 * arguments.count(d, "d"))), w_bound, x_bound, n)


def rademacher_entropy(*, entropy_bound: float, x_bound: float, n: int) -> float:
    """2 B sqrt(2c / n) for max(abs(x)) <= B and w on the simplex, within relative entropy c of a prior."""
    return _linear(sqrt(2 * nonnegative(entropy_bound, "entropy_bound")), 1.0, x_bound, n)


def contraction(*, lipschitz: float, rademacher: float) -> float:
    """L R: the complexity of a class after an L-Lipschitz function (the slides' comparison theorem)."""
    return product(nonnegative(lipschitz, "lipschitz"), number(rademacher, "rademacher", 0, ends="[]"))
