"""Confidence limits for the mean T of a draw F, from independent blocks of pairwise independent draws.

F is a seminorm of a vector of fair signs: a maximum of linear forms no longer than the *sensitivity*.
Failure probabilities are given as nats = ln(1 / delta), so that no share of one underflows.
docs/theory.md has the proofs.
"""

from dataclasses import dataclass, replace
from math import expm1, hypot, inf, log, prod, sqrt

VARIANCE_SHARE = 0.1  # of delta, spent on the bound on the variance
BERNSTEIN_SHARE = 0.1  # of delta, where all the draws are independent
REFINEMENTS = 3  # any number is valid, and more gain next to nothing
NEWTON_STEPS = 60  # any number is valid
NEWTON_TOL = 1e-15


@dataclass(frozen=True)
class Blocks:
    """Each block's mean and standard deviation (with divisor `size`), and the sensitivity."""

    means: list[float]
    deviations: list[float]
    size: int
    sensitivity: float
    independent: bool  # all the draws are, and not only pairs
    allowance: float = 0.0  # bounds the root mean square of each block's rounding errors; 0 if `independent`

    def upper(self, nats: float) -> float:
        if not self.independent:
            return self._limit(1, nats)
        # Four blocks pay a power of 1 / delta where Bernstein's inequality pays its logarithm.
        return min(self._limit(1, nats - log(1 - BERNSTEIN_SHARE)), self._bernstein(nats - log(BERNSTEIN_SHARE)))

    def lower(self, nats: float) -> float:
        return self._limit(-1, nats)

    def margin_reaches(self, width: float, nats: float) -> bool:
        """Whether the upper limit would be `width` or more above the mean, if there were no rounding."""
        # No draws bring the limit closer than this, and it takes no iteration to find.
        shortfall = sqrt(_odds(nats - log(VARIANCE_SHARE), len(self.means)) / self.size)
        if width <= self.sensitivity * min(2 * shortfall, 1) * sqrt(_odds(nats, len(self.means)) / self.size):
            return True
        return width <= replace(self, allowance=0.0).upper(nats) - sum(each / len(self.means) for each in self.means)

    def _limit(self, side: int, nats: float) -> float:
        """The upper limit for side = 1, and for side = -1 the lower: minus the upper limit of -F."""
        unit = self.sensitivity  # in this unit no square overflows
        if unit == inf:
            return side * inf
        if unit == 0:
            return side * max(side * mean for mean in self.means)
        # Rounding moves a block's mean, and its root mean square about any point, by at most the allowance.
        allowance = self.allowance / unit
        means = [side * mean / unit + allowance for mean in self.means]
        deviations = [deviation / unit for deviation in self.deviations]
        mean_odds = _odds(nats - log(1 - VARIANCE_SHARE), len(means))
        shortfall = sqrt(_odds(nats - log(VARIANCE_SHARE), len(means)) / self.size)
        std = 1.0  # a bound on the standard deviation of F
        limit = _product_limit(means, std / sqrt(self.size), mean_odds)
        for _ in range(REFINEMENTS):
            # Only a T between the largest mean and the limit is in question.
            observed = max(hypot(deviation, limit - mean) for mean, deviation in zip(means, deviations, strict=True))
            largest = max(abs(limit), abs(max(means)))
            std = min(std, _std_limit(observed + 2 * allowance, shortfall, largest))
            limit = _product_limit(means, std / sqrt(self.size), mean_odds)
        return side * limit * unit

    def _bernstein(self, nats: float) -> float:
        rate = nats / (self.size * len(self.means))
        mean = sum(each / len(self.means) for each in self.means)
        return (mean + self.sensitivity * sqrt(2 * rate)) / (1 - rate / 3) if rate < 3 else inf


@dataclass(frozen=True)
class ReleasedBlocks:
    """The wider limits of version 0.1, for the results that it pickled: those hold no deviations."""

    means: list[float]
    size: int
    sensitivity: float
    independent: bool

    def upper(self, nats: float) -> float:
        if not self.independent:
            return max(self.means) + self._cantelli(nats)
        rate = nats / (self.size * len(self.means))
        mean = sum(each / len(self.means) for each in self.means)
        return (mean + 2 * self.sensitivity * sqrt(rate)) / (1 - rate / 3) if rate < 3 else inf

    def lower(self, nats: float) -> float:
        return min(self.means) - self._cantelli(nats)

    def _cantelli(self, nats: float) -> float:
        return self.sensitivity * sqrt(2 * _odds(nats, len(self.means)) / self.size)


def _odds(nats: float, blocks: int) -> float:
    """delta**(-1 / blocks) - 1: the odds against an event that all the blocks meet with probability delta."""
    return expm1(nats / blocks)


def _product_limit(means: list[float], stderr: float, odds: float) -> float:
    """The least U >= max(means) with prod(U - mean + offset) >= (offset * (1 + odds))**len(means).

    `stderr` bounds the standard deviation of a block's mean, and offset = stderr / sqrt(odds).
    """
    offset = stderr / sqrt(odds)
    scale = offset * (1 + odds)
    top = max(means)
    gaps = [(top - mean) / scale for mean in means]
    # prod(root + gap) = 1 is convex in the root, so Newton's method never steps below it.
    root = 1.0
    for _ in range(NEWTON_STEPS):
        factors = [root + gap for gap in gaps]
        step = (1 - 1 / prod(factors)) / sum(1 / factor for factor in factors)
        if step < NEWTON_TOL:
            break
        root -= step
        if root * scale <= offset:
            return top
    return top + root * scale - offset


def _std_limit(observed: float, shortfall: float, largest_mean: float) -> float:
    """The largest s = sd(F) with s**2 <= observed**2 + shortfall * sd((F - T)**2), at sensitivity 1.

    sd((F - T)**2) is at most 2 * (s + 1), and at most max(2, T) * s.
    """
    by_flips = shortfall + sqrt(shortfall**2 + 2 * shortfall + observed**2)
    half = shortfall * max(2, largest_mean) / 2
    by_tails = half + hypot(half, observed)
    return min(by_flips, by_tails)
