"""Bounds on the Rademacher complexity (2/n convention) that hold for a whole distribution."""

from __future__ import annotations

from math import log, sqrt

from .._base.checks import flag, nonnegative, number
from .._base.types import Integer
from . import _arguments as arguments
from ._arguments import product


def expected_finite_family(*, x_bound: float, count: Integer, n: Integer, sharp: bool = False) -> float:
    """The complexity of m operators: 2**1.5 C (2 + sqrt(ln m)) / sqrt(n).

    This is the display after Theorem 2, and eq. 5, at q = 1. It holds for every sample whose rows have dual norms
    of at most C, and hence in expectation.

    Parameters
    ----------
    x_bound : float
        C, a bound on the dual norm of every row.
    count : int
        m, the number of operators.
    n : int
        The number of rows.
    sharp : bool, default False
        Give the tighter 2 C sqrt(min(m, 2 ln(2m)) / n).

    Returns
    -------
    float
        A bound on the complexity, in the 2/n convention.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_finite_family(x_bound=1, count=1, n=32), 4)
    1.0
    >>> round(ss.formulas.expected_finite_family(x_bound=1, count=1, n=100, sharp=True), 4)
    0.2
    """
    x_bound, m, n = nonnegative(x_bound, "x_bound"), arguments.count(count, "count"), arguments.count(n, "n")
    factor = 2 * sqrt(min(m, 2 * log(2 * m))) if flag(sharp, "sharp") else 2**1.5 * (2 + sqrt(log(m)))
    return factor / sqrt(n) * x_bound


def expected_second_moment(*, x_bound: float, second_moment: float, n: Integer, sharp: bool = False) -> float:
    """The expected complexity of a countable family: (2**1.5 C (2 + sqrt(ln+ R2)) + 2) / sqrt(n).

    This is eq. 4, at q = 1, with ln+ = ln max(1, .) for the printed ln. It bounds the **expected** complexity only:
    a single sample's can be larger.

    Parameters
    ----------
    x_bound : float
        C, which bounds the dual norm of a row x almost surely.
    second_moment : float
        R2, a bound on E sum(norm(M x)**2), where the sum is over the operators M.
    n : int
        The number of rows.
    sharp : bool, default False
        Give the tighter 2 c sqrt(2 ln(e R2 / c**2) / n), with c = min(C, sqrt(R2)).

    Returns
    -------
    float
        A bound on the expected complexity, in the 2/n convention.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.expected_second_moment(x_bound=1, second_moment=1, n=100), 4)
    0.7657
    >>> round(ss.formulas.expected_second_moment(x_bound=1, second_moment=1, n=100, sharp=True), 4)
    0.2828
    """
    x_bound, moment = nonnegative(x_bound, "x_bound"), nonnegative(second_moment, "second_moment")
    n = arguments.count(n, "n")
    if not flag(sharp, "sharp"):
        return (2**1.5 * x_bound * (2 + sqrt(log(max(moment, 1)))) + 2) / sqrt(n)
    c = min(x_bound, sqrt(moment))
    return 0.0 if c == 0 else 2 * sqrt(2 * (1 + max(log(moment) - 2 * log(c), 0)) / n) * c


def _linear(factor: float, w_bound: float, x_bound: float, n: Integer) -> float:
    w_bound, x_bound = nonnegative(w_bound, "w_bound"), nonnegative(x_bound, "x_bound")
    return product(2 * factor / sqrt(arguments.count(n, "n")), w_bound, x_bound)


def rademacher_lp(*, p: float, w_bound: float, x_bound: float, n: Integer) -> float:
    """The complexity of an l_q ball of linear functions: 2 sqrt(p - 1) W B / sqrt(n).

    This is the slides' bound, which holds for every sample within B.

    Parameters
    ----------
    p : float
        The exponent of the rows' norm, with 2 <= p < inf.
    w_bound : float
        W, a bound on the l_q norm of the weights, where 1/p + 1/q = 1.
    x_bound : float
        B, a bound on the l_p norm of every row.
    n : int
        The number of rows.

    Returns
    -------
    float
        A bound on the complexity, in the 2/n convention.

    Raises
    ------
    ValueError
        Unless 2 <= p < inf.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.rademacher_lp(p=5, w_bound=3, x_bound=1, n=144), 4)
    1.0
    """
    return _linear(sqrt(arguments.smooth_exponent(p) - 1), w_bound, x_bound, n)


def rademacher_l1(*, d: Integer, w_bound: float, x_bound: float, n: Integer) -> float:
    """The complexity of an l_1 ball of linear functions: 2 W B sqrt(2 ln(2d) / n).

    It holds for every sample within B. The slides state no formula; docs/appendix/theory.md proves this one.

    Parameters
    ----------
    d : int
        The number of columns.
    w_bound : float
        W, a bound on the l_1 norm of the weights.
    x_bound : float
        B, a bound on the absolute value of every entry of the rows.
    n : int
        The number of rows.

    Returns
    -------
    float
        A bound on the complexity, in the 2/n convention.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.rademacher_l1(d=1000, w_bound=1, x_bound=1, n=10_000), 4)
    0.078
    """
    return _linear(sqrt(2 * log(2 * arguments.count(d, "d"))), w_bound, x_bound, n)


def rademacher_entropy(*, entropy_bound: float, x_bound: float, n: Integer) -> float:
    """The complexity of weights on the simplex that are near a prior: 2 B sqrt(2c / n).

    It holds for every sample within B, and any prior that is fixed beforehand. The slides state no formula;
    docs/appendix/theory.md proves this one.

    Parameters
    ----------
    entropy_bound : float
        c, a bound on the relative entropy sum(w ln(w / prior)).
    x_bound : float
        B, a bound on the absolute value of every entry of the rows.
    n : int
        The number of rows.

    Returns
    -------
    float
        A bound on the complexity, in the 2/n convention.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.formulas.rademacher_entropy(entropy_bound=2, x_bound=1, n=100), 4)
    0.4
    """
    return _linear(sqrt(2 * nonnegative(entropy_bound, "entropy_bound")), 1.0, x_bound, n)


def contraction(*, lipschitz: float, rademacher: float) -> float:
    """The complexity of a class after a Lipschitz function: L R.

    This is the slides' comparison theorem.

    Parameters
    ----------
    lipschitz : float
        L, the Lipschitz constant of the function, such as a loss.
    rademacher : float
        R, the complexity of the class, or a bound on it. It may be infinite.

    Returns
    -------
    float
        A bound on the complexity of the composed class, in the convention of R.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.formulas.contraction(lipschitz=0.5, rademacher=0.25)
    0.125
    """
    return product(nonnegative(lipschitz, "lipschitz"), number(rademacher, "rademacher", 0, ends="[]"))
