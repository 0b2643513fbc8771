"""The proximal step for q > 2, where no column is in two groups."""

from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats, conjugate, sum_by
from .base import lp_norm
from .steps import Metric, Proximal

if TYPE_CHECKING:
    from .sets import SetFamily

AS_MAXIMUM = 1e9  # from this q on, the step is that of q = inf
ROOT_STEPS = 100
BISECTIONS = 2000  # enough for the whole range of float64: unlike weights can put the norm anywhere in it
ROOT_RTOL = 1e-14
PULL_RANGE = 1e300
TANGENTS = 20  # in one step; the next starts where it ended
LEAST_SHARE = 1e-100  # of a group, that a step leaves


def _capped(sizes: Floats, metric: Floats, radius: float) -> Floats:
    """argmin(metric @ (u - sizes)**2 / 2 + radius * max(u))"""
    order = np.argsort(-sizes)
    levels = (np.cumsum((metric * sizes)[order]) - radius) / np.cumsum(metric[order])
    return np.minimum(sizes, max(levels.max(), 0))


def shrunk(sizes: Floats, metric: Floats, radius: float, q: float) -> Floats:
    """argmin(metric @ (u - sizes)**2 / 2 + radius * l_q(u)), for positive sizes.

    With u = norm * v, each entry solves metric * norm * v + radius * v**(q - 1) = metric * sizes. That is convex
    in v, so Newton's method falls to its root from above. The norm is the one for which l_q(v) = 1.
    """
    from scipy.optimize import brentq

    if q >= AS_MAXIMUM:
        return _capped(sizes, metric, radius)
    largest = lp_norm(sizes, q)
    gains = np.minimum(metric / radius, PULL_RANGE / max(largest, 1))
    pulls = np.maximum(gains * sizes, 1 / PULL_RANGE)
    ceiling = pulls ** (1 / (q - 1))

    def shares(norm: float) -> Floats:
        if not norm:
            return ceiling
        stiffness = gains * norm
        v = np.minimum(sizes / norm, ceiling)
        for _ in range(ROOT_STEPS):
            power = v ** (q - 2)
            step = ((stiffness + power) * v - pulls) / (stiffness + (q - 1) * power)
            v = v - step
            if (step <= ROOT_RTOL * v).all():
                break
        return v

    def excess(norm: float) -> float:
        return 1 - 1 / lp_norm(shares(norm), q)

    if lp_norm(ceiling, q) <= 1:
        return np.zeros(len(sizes))
    if excess(largest) >= 0:
        return sizes
    norm = brentq(excess, 0, largest, xtol=1 / PULL_RANGE, rtol=ROOT_RTOL, maxiter=BISECTIONS, disp=False)
    return np.minimum(norm * shares(norm), sizes)


class DisjointProximal(Proximal):
    """Each group is multiplied by metric / (metric + damping), with one damping for the group.

    The reciprocal of the group's norm is then nearly linear in its damping, and exactly so for one column or an
    even metric. Replaced by its tangent, the group acts as a single number, for which `shrunk` is the step.
    """

    def __init__(self, family: "SetFamily", q: float, metric: Metric) -> None:
        super().__init__(metric)
        self.family = family
        self.q = q
        self.p = conjugate(q)
        paying = family.diagonals > 0
        self.columns = family.members[paying]
        self.owners = family.owners[paying]
        self.is_exact = isinstance(metric, float) or family.sizes.max() == 1
        self.damping = np.zeros(family.count)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        x = np.zeros(len(point))
        x[self.columns] = point[self.columns]
        if family.vector_dual_norm(x * self.metric, self.p) <= radius:
            x[self.columns] = 0
        else:
            metric = np.broadcast_to(self.metric, len(point))[self.columns]
            x[self.columns] = self._damped(point[self.columns], metric, radius, accuracy)
        x[family.free] = point[family.free]
        return x

    def _damped(self, point: Floats, metric: Floats, radius: float, accuracy: float) -> Floats:
        owners, count = self.owners, self.family.count
        if self.is_exact:
            self.damping[:] = 0
        x = point * metric / (metric + self.damping[owners])
        for _ in range(1 if self.is_exact else TANGENTS):
            squares = sum_by(owners, x * x, count)
            live = np.flatnonzero(squares > LEAST_SHARE**2 * squares.max())
            softened = (x / np.abs(x).max()) ** 2 / (metric + self.damping[owners])
            stiffness = sum_by(owners, softened * metric, count)[live] / sum_by(owners, softened, count)[live]
            weights = self.family.weights[live]
            sizes = weights * np.sqrt(squares[live]) * (1 + self.damping[live] / stiffness)
            kept = shrunk(sizes, stiffness / weights**2, radius, self.q) / sizes
            damping = stiffness * (1 / np.maximum(kept, LEAST_SHARE) - 1)
            if not (self.is_exact or kept.any()):  # the tangents overshot to 0, which the groups do not reach
                damping = 10 * self.damping[live] + stiffness
            self.damping[:] = 0
            self.damping[live] = damping
            previous, x = x, point * metric / (metric + self.damping[owners])
            if float(metric @ (x - previous) ** 2) <= max(accuracy**2, ROOT_RTOL**2 * float(metric @ x**2)):
                break
        return x

    def value(self, x: Floats) -> float:
        return lp_norm(self.family.penalties(self.to_latent(x)), self.q)

    def to_latent(self, x: Floats) -> Floats:
        return x[self.family.members]

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.family.vector_dual_norm(z, self.p)
