"""The moment bound on a Rademacher average: compare each norm's even moments with the Gaussian ones."""

from math import inf, log, sqrt

import numpy as np

from .._base.checks import Floats, nonnegative
from .._base.threads import spans
from ..structures.base import Spectra, lp_norm

ORDERS = 32
ROUND_UP = 1 + 2.0**-42  # these bounds can equal the truth, so rounding must not lower them


def _gaussian_moments(power_sums: Floats) -> Floats:
    """Row k is E (sum(eigenvalues * g**2))**k, from rows j = 1, 2, ... of sum(eigenvalues**j)."""
    series = np.ones((len(power_sums) + 1, power_sums.shape[1]))
    for k in range(1, len(series)):
        series[k] = np.einsum("jm,jm->m", power_sums[:k], series[k - 1 :: -1][:k]) / (2 * k)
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
    largest = float(hs.max())
    if largest in (0, inf) or p <= 2:
        return lp_norm(hs, p) * ROUND_UP
    orders = int(min(p / 2, ORDERS))
    fraction = p / 2 - orders if p < 2 * ORDERS + 2 else 0.0
    powers = np.arange(1, orders + 2)
    sums, between = np.zeros(orders + 2), 0.0

    def add(moments: Floats) -> None:
        nonlocal between
        sums[:] += moments.sum(1)
        if fraction:
            between += np.sum(moments[-2] ** (1 - fraction) * moments[-1] ** fraction)

    traces = (hs / largest) ** 2
    unknown = hs > 0
    for operators, shares in spectra.shares:
        unknown[operators] = False
        term, eigenvalues = np.ones_like(shares), shares * traces[operators, None]
        add(_gaussian_moments(np.array([(term := term * eigenvalues).sum(1) for _ in powers])))
    others = np.flatnonzero(unknown)
    for span in spans(len(others), 8192):
        trace, top = traces[others[span]], (spectra.op[others[span]] / largest) ** 2
        if (trace == top).all():  # rank one: (2k - 1)!! * trace**k
            add(np.vstack([np.ones(len(trace)), np.cumprod((2 * powers - 1)[:, None] * trace, axis=0)]))
        else:
            add(_gaussian_moments(trace * top ** (powers - 1)[:, None]))
    candidates = list(sums[1:-1] ** (0.5 / powers[:-1]))
    if fraction:
        candidates.append(between ** (1 / p))
    if p == inf:  # for high ranks, where more than ORDERS moments would help
        candidates.append(1 + spectra.op.max() / largest * sqrt(2 * log(len(hs))))
    return largest * float(min(candidates)) * ROUND_UP
