"""Proximal steps where no column is in two groups."""

import numpy as np

from structsparse_ext._partition import Partition

from .._base.checks import Floats, Indices, sum_by
from .base import lp_norm
from .linear import LinearFamily
from .steps import MAX_BISECTIONS, Metric, Proximal, Thresholding

AS_MAXIMUM = 1e9  # from this q on, the step is that of q = inf
MAX_ROOT_STEPS = 100
ROOT_RTOL = 1e-14
PULL_RANGE = 1e300
MAX_TANGENTS = 20  # in one step; the next starts where it ended
MIN_SHARE = 1e-100  # of a group, that a step leaves


class PartitionProximal(Proximal):
    """The sum of the norms of one partition or, if the later ones are coarser, of several. The metric is plain."""

    is_exact = True
    is_compiled = True

    def __init__(self, family: LinearFamily, *partitions: Partition, thresholding: Thresholding | None = None) -> None:
        super().__init__(family)
        self.partitions = partitions
        self.thresholding = thresholding

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        rows = point[None].copy()
        for partition in self.partitions:
            partition.shrink(rows, radius, rows)
        return rows[0]

    def value(self, x: Floats) -> float:
        return float(sum(partition.norms(x[None])[0] for partition in self.partitions))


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
        for _ in range(MAX_ROOT_STEPS):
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
    norm = brentq(excess, 0, largest, xtol=1 / PULL_RANGE, rtol=ROOT_RTOL, maxiter=MAX_BISECTIONS, disp=False)
    return np.minimum(norm * shares(norm), sizes)


class DisjointProximal(Proximal):
    """For q >= 2. Each group is multiplied by metric / (metric + damping), with one damping for the group.

    The reciprocal of the group's norm is then nearly linear in its damping, and exactly so for one column or an
    even metric. Replaced by its tangent, the group acts as a single number, for which `shrunk` is the step.
    """

    family: LinearFamily
    max_rounds = 50  # one nearly always suffices

    def __init__(
        self,
        family: LinearFamily,
        members: Indices,
        owners: Indices,
        weights: Floats,
        factors: Floats | None,
        q: float,
        metric: Metric,
    ) -> None:
        super().__init__(family, q, metric)
        self.members = members
        self.weights = weights
        self.factors = np.ones(len(members)) if factors is None else factors
        self.paying = ((weights > 0) & (weights < np.inf))[owners]
        self.owners = owners[self.paying]
        self.is_exact = (isinstance(metric, float) and factors is None) or bool(np.diff(owners).all())
        self.damping = np.zeros(family.count)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        columns, factors = self.members[self.paying], self.factors[self.paying]
        x = np.zeros(len(point))
        x[columns] = point[columns]
        if self.longest_step(x * self.metric) <= radius:
            x[columns] = 0
        else:
            metric = np.broadcast_to(self.metric, len(point))[columns] * factors**2
            x[columns] = self._damped(point[columns] / factors, metric, radius, accuracy) * factors
        x[self.family.free] = point[self.family.free]
        return x

    def _damped(self, point: Floats, metric: Floats, radius: float, accuracy: float) -> Floats:
        owners, count = self.owners, self.family.count
        if self.is_exact:
            self.damping = np.zeros(count)
        x = point * metric / (metric + self.damping[owners])
        for _ in range(1 if self.is_exact else MAX_TANGENTS):
            squares = sum_by(owners, x * x, count)
            live = np.flatnonzero(squares > MIN_SHARE**2 * squares.max())
            softened = (x / np.abs(x).max()) ** 2 / (metric + self.damping[owners])
            stiffness = sum_by(owners, softened * metric, count)[live] / sum_by(owners, softened, count)[live]
            weights = self.weights[live]
            sizes = weights * np.sqrt(squares[live]) * (1 + self.damping[live] / stiffness)
            kept = shrunk(sizes, stiffness / weights**2, radius, self.q) / sizes
            damping = stiffness * (1 / np.maximum(kept, MIN_SHARE) - 1)
            if not (self.is_exact or kept.any()):  # the tangents overshot to 0, which the groups do not reach
                damping = 10 * self.damping[live] + stiffness
            self.damping = np.zeros(count)
            self.damping[live] = damping
            previous, x = x, point * metric / (metric + self.damping[owners])
            if float(metric @ (x - previous) ** 2) <= max(accuracy**2, ROOT_RTOL**2 * float(metric @ x**2)):
                break
        return x

    def to_latent(self, x: Floats) -> Floats:
        return x[self.members] / self.factors
