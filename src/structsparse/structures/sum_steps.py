"""Proximal steps for a sum of groups' norms, where the groups overlap in any way."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from structsparse_ext._sets import Sets
from structsparse_ext._sums import SumStep

from .._base.checks import Floats, sum_by
from .gaps import Pair
from .reweighted_steps import Iterate, Quadratic, Reweighting, diagonal_quadratic
from .reweighting import reweight
from .sets import SetFamily
from .steps import MIN_STEP, Metric

DUST = (1e-7, 1e-9, 1e-12)  # a group is tried as 0 if it keeps so little of its length, beside the others
MAX_CLAIM = 1e290
MIN_SIZE = 1e-18
SIZE_RANGE = 1e-150
ZERO_SIZE = 1e-15  # the group's columns then move the gradient by less than rounding


class GroupReweighting(Reweighting):
    """Each group claims weight**2 / eta of its columns, and C = 1 / (the sum of the claims). `family` is a `SumFamily`.

    A step leaves `shares`, one per member: what each group took off metric * point. Ascent on those would stall in an
    uneven metric, where groups pass a flat column to each other at the rate of its curvature, and beside tiny groups.
    """

    family: SetFamily
    EVEN = 256  # up to this ratio of curvatures, the cheaper steps of dual ascent make up for their number

    def __init__(self, family: SetFamily, plain: Sets, metric: Metric = 1.0) -> None:
        super().__init__(family, 1, metric)
        self.plain = plain  # the groups without their weights
        self.paying = family.diagonals > 0
        self.is_reachable = np.bincount(family.reachable, minlength=family.width) > 0
        live = np.flatnonzero(family.finite_scales)
        # Neighbours in a list tend to overlap. Taking every other one lets the processor work on several at once.
        self.leaves_first = live[np.lexsort((live % 2, sum_by(family.owners, self.paying, family.count)[live]))]
        self.shares = np.zeros(len(family.members))
        self.radius = 1.0

    @cached_property
    def peaks(self) -> Floats:
        """The largest metric among each group's columns."""
        family = self.family
        peaks = np.zeros(family.count)
        np.maximum.at(peaks, family.owners, np.broadcast_to(self.metric, family.width)[family.members] * self.paying)
        return peaks

    def to_latent(self, x: Floats) -> Floats:
        return x

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        """A proximal step's shares split z among the groups, all but a remainder that vanishes at the optimum."""
        family = self.family
        assert family.factors is not None
        self.step(x + self.radius / alpha * z / self.metric, self.radius, 0.0)
        split = self.shares * (alpha / self.radius) * self.paying
        split += (z - sum_by(family.members, split, family.width))[family.members] * family.factors
        return float(self._filled(split).max())

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        """A group's size is its norm over radius * weight, times the largest metric among its columns."""
        family = self.family
        target = point * self.is_reachable * self.metric
        start = self.eta * (self.radius / radius)
        self.radius = radius
        to_sizes = self.peaks * family.finite_scales / radius
        # The length of the move that changes a group's share by its whole radius.
        reach = radius * np.divide(
            family.weights, np.sqrt(self.peaks), out=np.zeros(family.count), where=self.peaks > 0
        )

        def evaluate(sizes: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
            curvatures = (self.peaks / sizes)[family.owners]
            x = target / (self.metric + sum_by(family.members, curvatures, family.width))
            self.shares = curvatures * x[family.members]
            self.eta = np.maximum(self.plain.norms(x) * to_sizes, MIN_SIZE)
            return self.eta, (x, sizes)

        for x, sizes in islice(reweight(evaluate, start, SIZE_RANGE, normalize=False), self.max_reweightings):  # noqa: B007
            growth = self.eta / sizes  # the length of a group's share, over its radius
            # A share may not leave its ball, and may be inside only as far as its group is near 0.
            errors = (growth - 1) * np.where(growth > 1, 1, np.minimum(sizes, 1))
            if np.linalg.norm(errors * reach) <= accuracy:
                break
        # Sizes only tend to 0. A group is there if its ball has room for all that is left of it.
        zero = (growth * (1 + sizes) < 1) | (self.eta < ZERO_SIZE)
        x[family.members[zero[family.owners] & self.paying]] = 0
        return x

    def _split(self, eta: Floats) -> tuple[Floats, Floats]:
        """C, and each member's fraction of its column."""
        family = self.family
        claims = np.minimum(family.weights**2 / np.maximum(eta, MIN_STEP), MAX_CLAIM)
        claims = claims[family.owners] * self.paying
        totals = sum_by(family.members, claims, family.width)
        entries = np.divide(1, totals, out=np.zeros(family.width), where=totals > 0)
        return entries, claims * entries[family.members]

    def _filled(self, shares: Floats) -> Floats:
        return self.family.latent_kernel.norms(shares) * self.family.finite_scales

    def _quadratic(self, eta: Floats) -> Quadratic:
        entries, fractions = self._split(eta)
        return diagonal_quadratic(entries, lambda z: self._filled(fractions * z[self.family.members]))

    def _first_sizes(self, v: Floats) -> Floats:
        return self.family.penalties(v)

    def _pair(self, iterate: Iterate, v: Floats) -> Pair:
        family = self.family
        x = iterate.quadratic.times(iterate.z)
        shares = self._split(iterate.eta)[1] * iterate.z[family.members] / np.maximum(iterate.images, 1)[family.owners]
        self.plain.shrink_in_turn(self.leaves_first, family.weights, v / iterate.step, shares)
        z = sum_by(family.members, shares, family.width) / self._filled(shares).max()
        return Pair(x, float(family.penalties(x).sum()), z)

    def _pruned(self, iterate: Iterate, v: Floats) -> Iterator[Pair]:
        family = self.family
        x, _, z = self._pair(iterate, v)
        lengths = self.plain.norms(x)
        whole = self.plain.norms(v) * (np.abs(x).max() / np.abs(v).max())
        for dust in DUST:
            pruned = x.copy()
            pruned[family.members[(lengths < dust * whole)[family.owners] & self.paying]] = 0
            yield Pair(pruned, float(family.penalties(pruned).sum()), z)


class DualAscent(GroupReweighting):
    """In the plain metric the groups may instead shrink in turn, which is cheaper."""

    def compiled(self) -> SumStep:
        assert self.family.factors is not None
        return SumStep(self.plain, self.leaves_first, self.family.weights, self.family.factors, self.is_reachable)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return self.compiled().step(point, radius, accuracy)
