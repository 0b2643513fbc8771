"""Proximal steps for a sum of groups' norms."""

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats, sum_by
from .reweighting import reweight
from .steps import REWEIGHTINGS, Metric, Proximal

if TYPE_CHECKING:
    from .sum_of_groups import SumFamily

SWEEPS = 200
INSIDE = 1 - 1e-9  # of its radius: a share this short is inside its ball


class SumProximal(Proximal):
    """A step leaves `shares`, one per member: what each group took off metric * point."""

    def __init__(self, family: "SumFamily", metric: Metric) -> None:
        super().__init__(metric)
        self.family = family
        self.shares = np.zeros(len(family.members))
        self.radius = 1.0

    def value(self, x: Floats) -> float:
        return float(self.family.penalties(x).sum())

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        """A proximal step's shares split z among the groups, all but a remainder that vanishes at the optimum."""
        family = self.family
        self.step(x + self.radius / alpha * z / self.metric, self.radius, 0.0)
        split = self.shares * (alpha / self.radius) * family.paying
        split += (z - sum_by(family.members, split, family.width))[family.members] * family.factors
        return float((family.latent_kernel.norms(split) * family.finite_scales).max())


class DualAscent(SumProximal):
    """For the plain metric. The groups shrink in turn, and on a tree one sweep is exact."""

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        point = np.where(family.dropped, 0, point)
        self.shares *= 0 if family.is_tree else radius / self.radius
        self.radius = radius
        radii = np.where(family.weights < np.inf, family.weights, 0) * radius
        sweeps = 1 if family.is_tree else SWEEPS
        family.plain.shrink_in_turn(family.leaves_first, radii, point, self.shares, sweeps, accuracy)
        if not family.is_tree:
            # A group whose share is inside its ball is zero in the limit; later groups leave dust on it.
            inside = family.latent_kernel.norms(self.shares) < radii * INSIDE
            point[family.members[inside[family.owners]]] = 0
        return point


class GroupReweighting(SumProximal):
    """For any metric. Given the groups' norms, the step is a rescaling; they are found by iteration.

    Dual ascent would stall here: groups pass a flat column to each other at the rate of its curvature.
    A group's `size` is its norm over radius * weight, times the largest metric among its columns.
    """

    EVEN = 256  # up to this ratio of curvatures, the cheaper steps of dual ascent make up for their number
    LEAST_SIZE = 1e-18
    ZERO_SIZE = 1e-15  # the group's columns then move the gradient by less than rounding
    SIZE_RANGE = 1e-150

    def __init__(self, family: "SumFamily", metric: Floats) -> None:
        super().__init__(family, metric)
        self.peaks = np.zeros(family.count)
        np.maximum.at(self.peaks, family.owners[family.paying], metric[family.members[family.paying]])
        # At radius 1, the length of the move that changes a group's share by its whole weight.
        self.reach = np.divide(family.weights, np.sqrt(self.peaks), out=np.zeros(family.count), where=self.peaks > 0)
        self.sizes = np.ones(family.count)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        target = np.where(family.dropped, 0, point) * self.metric
        start = self.sizes * (self.radius / radius)
        self.radius = radius
        to_sizes = self.peaks * family.finite_scales / radius

        def evaluate(sizes: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
            curvatures = (self.peaks / sizes)[family.owners]
            x = target / (self.metric + sum_by(family.members, curvatures, family.width))
            self.shares = curvatures * x[family.members]
            self.sizes = np.maximum(family.plain.norms(x) * to_sizes, self.LEAST_SIZE)
            return self.sizes, (x, sizes)

        for x, sizes in islice(reweight(evaluate, start, self.SIZE_RANGE, normalize=False), REWEIGHTINGS):  # noqa: B007
            growth = self.sizes / sizes  # the length of a group's share, over its radius
            # A share may not leave its ball, and may be inside only as far as its group is near 0.
            errors = (growth - 1) * np.where(growth > 1, 1, np.minimum(sizes, 1))
            if radius * np.linalg.norm(errors * self.reach) <= accuracy:
                break
        # Sizes only tend to 0. A group is there if its ball has room for all that is left of it.
        zero = (growth * (1 + sizes) < 1) | (self.sizes < self.ZERO_SIZE)
        x[family.members[zero[family.owners] & family.paying]] = 0
        return x
