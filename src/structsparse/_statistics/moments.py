"""The moment bound on a Rademacher average: compare each norm's even moments with the Gaussian ones."""

from collections.abc import Iterator
from math import inf, log, sqrt

import numpy as np

from structsparse_ext._matrix import power_sums
from structsparse_ext._sampler import rank_one_bound

from .._base.checks import Floats, Indices, nonnegative
from .._base.threads import spans
from ..structures.base import Spectra, lp_norm

ORDERS = 32
ROUND_UP = 1 + 2.0**-42  # these bounds can equal the truth, so rounding must not lower them
POWERS = np.arange(1, ORDERS + 2)
ROOTS = 0.5 / POWERS
NORMAL_MOMENTS = np.cumprod(2.0 * POWERS - 1)  # E g**(2k)


def _gaussian_moments(traces: Floats) -> Floats:
    """Row k is E (sum(eigenvalues * g**2))**k, from rows j = 1, 2, ... of sum(eigenvalues**j)."""
    series = np.ones((len(traces) + 1, traces.shape[1]))
    for k in range(1, len(series)):
        series[k] = np.einsum("jm,jm->m", traces[:k], series[k - 1 :: -1][:k]) / (2 * k)
    return series * np.r_[1, np.cumprod(2.0 * np.arange(1, len(series)))][:, None]


def checked_tail(tail: float, p: float) -> float:
    """A bound on the sum of the squared Hilbert-Schmidt norms of a countable family's unlisted operators."""
    tail = nonnegative(tail, "tail")
    if tail and p < 2:
        raise ValueError("tail needs q <= 2 (p >= 2): beyond that, a sum of squares does not bound the dual norm")
    return tail


def moment_bound(spectra: Spectra, p: float, rest: float = 0.0) -> float:
    """A bound on E l_p(norm(A e)) over the operators, for independent signs e.

    `rest` is the root of a `checked_tail`.
    """
    if rest:  # every moment of the unlisted operators is at most that of one operator of rank one
        spectra = Spectra(np.r_[spectra.hs, rest], np.r_[spectra.op, rest], spectra.shares)
    hs = spectra.hs
    largest = float(hs[hs.argmax()])
    if largest in (0, inf) or p <= 2:
        return lp_norm(hs, p) * ROUND_UP
    orders = int(min(p / 2, ORDERS))
    fraction = p / 2 - orders if p < 2 * ORDERS + 2 else 0.0
    powers = POWERS[: orders + 1]
    mixed = bool(spectra.shares) or np.count_nonzero(spectra.op != hs) > 0
    if p == inf and not mixed:
        return rank_one_bound(hs)
    plain, others = _by_rank(spectra) if mixed else (hs, powers[:0])
    sums = power_sums(plain, largest, orders + 1) * NORMAL_MOMENTS[: orders + 1]
    between = 0.0  # the moment of order p, by interpolation
    if fraction:
        normal = NORMAL_MOMENTS[orders - 1] ** (1 - fraction) * NORMAL_MOMENTS[orders] ** fraction
        between = normal * np.sum((plain / largest) ** p)
    for moments in _other_moments(spectra, others, largest, powers) if mixed else ():
        sums += moments[1:].sum(1)
        if fraction:
            between += np.sum(moments[-2] ** (1 - fraction) * moments[-1] ** fraction)
    bound = min((sums[:-1] ** ROOTS[:orders]).tolist())
    if fraction:
        bound = min(bound, float(between) ** (1 / p))
    if p == inf:  # for high ranks, where more than ORDERS moments would help
        reach = float(spectra.op.max()) / largest
        bound = min(bound, 1 + reach * sqrt(2 * log(len(hs))))
    return largest * bound * ROUND_UP


def _by_rank(spectra: Spectra) -> tuple[Floats, Indices]:
    """Of the operators without eigenvalues: the norms of those that may have rank one, and the others' indices."""
    unknown = np.ones(len(spectra.hs), bool)
    for operators, _ in spectra.shares:
        unknown[operators] = False
    rank_one = spectra.op == spectra.hs
    return spectra.hs[unknown & rank_one], np.flatnonzero(unknown & ~rank_one)


def _other_moments(spectra: Spectra, others: Indices, unit: float, powers: Indices) -> Iterator[Floats]:
    """`_gaussian_moments` of the operators whose eigenvalues are known, then of `others`, from their two norms."""
    traces = (spectra.hs / unit) ** 2
    for operators, shares in spectra.shares:
        term, eigenvalues = np.ones_like(shares), shares * traces[operators, None]
        yield _gaussian_moments(np.array([(term := term * eigenvalues).sum(1) for _ in powers]))
    for span in spans(len(others), 8192):
        top = (spectra.op[others[span]] / unit) ** 2
        yield _gaussian_moments(traces[others[span]] * top ** (powers - 1)[:, None])
