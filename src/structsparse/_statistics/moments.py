"""The moment bound on a Rademacher average: compare each norm's even moments with the Gaussian ones."""

from math import inf, log, sqrt

import numpy as np

from structsparse_ext._bounds import gaussian_moments
from structsparse_ext._matrix import power_sums
from structsparse_ext._sampler import rank_one_bound

from .._base.checks import Floats, nonnegative
from ..structures.base import Spectra, lp_norm

ORDERS = 32
ROUND_UP = 1 + 2.0**-42  # these bounds can equal the truth, so rounding must not lower them
POWERS = np.arange(1, ORDERS + 2)
ROOTS = 0.5 / POWERS
NORMAL_MOMENTS = np.cumprod(2.0 * POWERS - 1)  # E g**(2k)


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
    mixed = bool(spectra.shares) or np.count_nonzero(spectra.op != hs) > 0
    if p == inf and not mixed:
        return rank_one_bound(hs)
    plain, others = _by_rank(spectra, largest) if mixed else (hs, [])
    sums = power_sums(plain, largest, orders + 1) * NORMAL_MOMENTS[: orders + 1]
    between = 0.0  # the moment of order p, by interpolation
    if fraction:
        normal = NORMAL_MOMENTS[orders - 1] ** (1 - fraction) * NORMAL_MOMENTS[orders] ** fraction
        between = normal * np.sum((plain / largest) ** p)
    for sizes, eigenvalues in others:
        moments = gaussian_moments(sizes, eigenvalues, orders + 1, fraction)
        sums += moments[:-1]
        between += moments[-1]
    bound = min((sums[:-1] ** ROOTS[:orders]).tolist())
    if fraction:
        bound = min(bound, float(between) ** (1 / p))
    if p == inf:  # for high ranks, where more than ORDERS moments would help
        reach = float(spectra.op.max()) / largest
        bound = min(bound, 1 + reach * sqrt(2 * log(len(hs))))
    return largest * bound * ROUND_UP


def _by_rank(spectra: Spectra, unit: float) -> tuple[Floats, list[tuple[Floats, Floats]]]:
    """The norms of the operators that may have rank one; and the others, as `gaussian_moments` takes them."""
    traces = (spectra.hs / unit) ** 2
    unknown = np.ones(len(traces), bool)
    others = []
    for operators, shares in spectra.shares:
        unknown[operators] = False
        eigenvalues = np.ascontiguousarray(shares * traces[operators, None])
        others.append((eigenvalues, eigenvalues))
    # Where only two norms are known, all the eigenvalues may be as large as the largest.
    higher = unknown & (spectra.op != spectra.hs)
    others.append((traces[higher, None], (spectra.op[higher, None] / unit) ** 2))
    return spectra.hs[unknown & ~higher], others
