"""Each bound twice: on a `SampleStatistics`, whose statistics several bounds share, and as the public function."""

from __future__ import annotations

from collections.abc import Callable
from math import hypot, inf, log, sqrt
from typing import Any

from .._base.checks import conjugate, flag, nonnegative
from .._statistics.moments import ROUND_UP, checked_tail, moment_bound
from .._statistics.sample import SampleStatistics
from .._statistics.sources import sample_of
from ..formulas import suprema
from ..structures.base import Spectra, Structure
from .routes import Routes


def _supremum(sample: SampleStatistics, tail: float = 0.0, sharp: bool = False) -> float:
    return 2 / sample.n * suprema.expected_supremum(hs=sample.hs, tail=tail, sharp=sharp)


def _finite_family(sample: SampleStatistics) -> float:
    return 2**1.5 / sample.n * sample.row_norm(inf) * (2 + sqrt(log(sample.family.count)))


def _second_moment(sample: SampleStatistics, tail: float) -> float:
    largest, count = suprema.largest_and_count(sample.hs, tail)
    log_moment = 2 * log(largest) + log(count / sample.n) if largest else 0
    log_moment *= log_moment > 1e-14  # the root would magnify rounding at S = n; the last term has room to spare
    return 2**1.5 / sample.n * largest * (2 + sqrt(log_moment)) + 2 / sqrt(sample.n)


def _lq(sample: SampleStatistics, p: float, tail: float, sharp: bool) -> float:
    constant = sqrt(p - 1) * ROUND_UP if sharp else suprema.lp_constant(p)
    return 2 / sample.n * constant * hypot(sample.row_norm(p), sqrt(tail))


def _lq_finite_family(sample: SampleStatistics, p: float, sharp: bool) -> float:
    return 2 / sample.n * suprema.expected_lp_finite_family(hs=sample.hs, p=p, sharp=sharp)


def _moments(sample: SampleStatistics, p: float, tail: float) -> float:
    return 2 / sample.n * moment_bound(sample.spectra if p > 2 else Spectra.of_traces(sample.hs), p, sqrt(tail))


def _tightest(sample: SampleStatistics, p: float, tail: float) -> float:
    # The sampler's ceiling is `moments`, or for nested groups a bound on their true dual norm if that is less.
    _, ceiling = sample.sensitivity_and_ceiling(p, p > 2, sqrt(tail))
    return 2 / sample.n * min(ceiling, (Routes(sample, p).least() + sqrt(tail)) * ROUND_UP)


def evaluate(bound: Callable[..., float], sample: SampleStatistics, *arguments: Any) -> float:
    # The norms come first, so that bad data is an error whatever the weights.
    return inf if sample.hs.max() == inf or sample.family.unpenalized else bound(sample, *arguments)


def _sample(X: Any, structure: Structure, p: float = inf, **needs: Any) -> SampleStatistics:
    sample = sample_of(X, structure)
    sample.family.check_exponent(p)
    sample.expect(**needs)
    return sample


def dimension_free(X: Any, structure: Structure, *, tail: float = 0.0) -> float:
    """Theorem 2, first inequality: (2**1.5 / n) H (2 + sqrt(ln N)).

    H is the largest of `hs_norms`, and N the sum of their squares over H**2.

    For a countable family, `structure` holds its first operators, and `tail` bounds the sum of the other
    operators' squared Hilbert-Schmidt norms on this sample.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    tail : float
        0 for a finite family.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.dimension_free(np.eye(4), ss.L1()), 3)
    2.247
    """
    return evaluate(_supremum, _sample(X, structure), nonnegative(tail, "tail"))


def finite_family(X: Any, structure: Structure) -> float:
    """Theorem 2, second inequality: (2**1.5 / n) sqrt(V) (2 + sqrt(ln m)).

    V is the sum of the rows' squared dual norms, and m the number of operators.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.finite_family(np.eye(4), ss.L1()), 3)
    4.494
    """
    return evaluate(_finite_family, _sample(X, structure, row_norms=inf))


def second_moment(X: Any, structure: Structure, *, tail: float = 0.0) -> float:
    """Corollary 3: (2**1.5 / n) H (2 + sqrt(ln+(S / n))) + 2 / sqrt(n).

    H is the largest of `hs_norms`, S the sum of their squares, and ln+ is max(ln, 0). The paper prints ln, which leaves
    it undefined for S < n. This bound is never below `dimension_free`, and takes the same `tail`.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    tail : float
        For a countable family, as in `dimension_free`.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.second_moment(np.eye(4), ss.L1()), 3)
    2.414
    """
    return evaluate(_second_moment, _sample(X, structure), nonnegative(tail, "tail"))


def lq(X: Any, structure: Structure, *, q: float, tail: float = 0.0, sharp: bool = False) -> float:
    """Theorem 11, for 1 < q <= 2: (2 / n) (1 + (pi / 2)**(1 / 2p) sqrt(p)) sqrt(V).

    V is the sum of the rows' squared dual norms, and 1/p + 1/q = 1. `sharp` has sqrt(p - 1) for the constant. `tail`,
    as in `dimension_free`, is added to V.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    q : float
        Above 1, and at most 2.
    tail : float
        For a countable family, as in `dimension_free`.
    sharp : bool
        Use the smaller constant.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.lq(np.eye(4), ss.L1(), q=2, sharp=True), 3)
    1.0
    """
    p = conjugate(q)
    if not 1 < q <= 2:
        raise ValueError(f"Theorem 11 needs 1 < q <= 2, got q = {q!r}")
    return evaluate(_lq, _sample(X, structure, p, row_norms=p), p, checked_tail(tail, p), flag(sharp, "sharp"))


def lq_finite_family(X: Any, structure: Structure, *, q: float, sharp: bool = False) -> float:
    """Theorem 13, for any q >= 1: (4 / n) m**(1/p) H (2 + sqrt(ln N)). `sharp` has 2**1.5 for 4.

    H and N are as in `dimension_free`, m is the number of operators, and 1/p + 1/q = 1.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    sharp : bool
        Use the smaller constant.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.lq_finite_family(np.eye(4), ss.L1(), q=2), 3)
    6.355
    """
    p = conjugate(q)
    return evaluate(_lq_finite_family, _sample(X, structure, p), p, flag(sharp, "sharp"))


def subgaussian(X: Any, structure: Structure, *, tail: float = 0.0) -> float:
    """(2 / n) H sqrt(min(N, 2 ln(2N))): always below `dimension_free`, from the same inputs.

    H and N are as in that function. It is proved in docs/appendix/theory.md.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    tail : float
        For a countable family, as in `dimension_free`.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.subgaussian(np.eye(4), ss.L1()), 3)
    1.0
    """
    return evaluate(_supremum, _sample(X, structure), nonnegative(tail, "tail"), True)


def moments(X: Any, structure: Structure, *, q: float = 1, tail: float = 0.0) -> float:
    """A bound from each operator's eigenvalues on the sample. `tightest` may improve on it, with more work.

    At q = 1 it is (2 / n) times the least (sum_M E norm(M.T X.T g)**2k)**(1 / 2k), k = 1 to 32, for Gaussian
    g; see docs/appendix/theory.md. An operator whose Gram matrix would pass `limits.SPECTRUM_SIDE` enters by its trace.
    `tail` is as in `dimension_free`, and needs q <= 2.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    tail : float
        For a countable family, as in `dimension_free`.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.moments(np.eye(4), ss.L1(), q=2), 3)
    1.0
    """
    p = conjugate(q)
    return evaluate(_moments, _sample(X, structure, p, spectra=p > 2), p, checked_tail(tail, p))


def tightest(X: Any, structure: Structure, *, q: float = 1, tail: float = 0.0) -> float:
    """The least of all the deterministic bounds: `moments`, and at q = 1 those of docs/appendix/tightest.md.

    One theorem compares the signed sum with a Gaussian vector, and another sums out the signs of few rows. Both are
    left out for kernels, for rows in chunks, and past `limits.BOUND_ENTRIES` or `limits.BOUND_WORK`. Sparse groups
    and trees also have a bound from the dual norm of the columns' lengths.

    Parameters
    ----------
    X, structure, q, tail
        As in `moments`.

    Returns
    -------
    float
        An upper bound on the complexity.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.bounds.tightest(np.eye(4), ss.L1()), 3)
    0.5
    """
    p = conjugate(q)
    return evaluate(_tightest, _sample(X, structure, p, spectra=p > 2), p, checked_tail(tail, p))
