"""Norms without a closed form, for q <= 2, by reweighting.

Each is the least of the Euclidean norms sqrt(x @ inverse(C) @ x) over weights eta, with one C for each eta. For
fixed weights both problems are solved by x = C @ z, with z = inverse(C + shift) @ v. The best weights for that x
are in proportion to sizes**(2 - q), where the sizes are the terms of its norm.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._base.checks import Floats, sum_by
from ..structures.base import lp_norm
from ..structures.operators import MatrixFamily
from ..structures.reweighting import reweight
from ..structures.sum_of_groups import SumFamily
from .base import LEAST_STEP, Effort, Method
from .gaps import Found, Pair, first_within

STEPS_PER_CHECK = 5
PRUNING = 1e-3  # a part is tried as 0 if its share of the norm is below this times its slack in the dual
DUST = (1e-7, 1e-9, 1e-12)  # a group is tried as 0 if it keeps so little of its length, beside the others
PRUNING_ROOM = 0.5  # of the goal, left for what pruning adds
SHIFT_STEPS = 100
SHIFT_RTOL = 1e-7  # of the last Newton step; its square is at rounding
SHIFT_RETREAT = 0.01
LARGEST_CLAIM = 1e290

Linear = Callable[[Floats], Floats]


class Quadratic(NamedTuple):
    """What one choice of weights gives."""

    times: Linear  # C @ z
    solver: Callable[[float], Linear]  # for a shift, inverse(C + shift) @ v
    images: Linear  # the sizes of C @ z, over eta; their l_p norm bounds the dual norm of z


class Iterate(NamedTuple):
    """v = (C + step) @ z"""

    eta: Floats
    quadratic: Quadratic
    z: Floats
    images: Floats
    step: float


def _diagonal(entries: Floats, images: Linear) -> Quadratic:
    return Quadratic(lambda z: entries * z, lambda shift: lambda v: v / (entries + shift), images)


class Reweighting(Method):
    """For diagonal operators. C = covariance(eta), and x is the sum of the parts eta * M.T @ z."""

    is_exact = False
    is_bracketed = True
    floor = 1e-250  # of the largest weight; it leaves room for the whole range of penalty weights

    def _quadratic(self, eta: Floats) -> Quadratic:
        return _diagonal(self.family.covariance(eta), self.family.operator_norms)

    def _first_sizes(self, v: Floats) -> Floats:
        return self.family.penalties(self.family.any_latent(v))

    def _pair(self, iterate: Iterate, v: Floats) -> Pair:
        eta, quadratic, z, images, _ = iterate
        return Pair(quadratic.times(z), lp_norm(eta * images, self.q), z / lp_norm(images, self.p))

    def _pruned(self, iterate: Iterate, v: Floats) -> Iterator[Pair]:
        """Weights only tend to 0. These are pairs with true zeros, the sparsest first."""
        if self.q == 1:
            sizes = iterate.eta * iterate.images
            vanishing = sizes / sizes.sum() < PRUNING * (1 - iterate.images / iterate.images.max())
            eta = np.where(vanishing, 0, iterate.eta)
            yield self._pair(iterate._replace(eta=eta, quadratic=self._quadratic(eta)), v)

    def _weights_for(self, sizes: Floats) -> Floats:
        if self.q == 1:
            return sizes
        norm = lp_norm(sizes, self.q)
        return (sizes / norm) ** (2 - self.q) * norm

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        longest = self.longest_step(v)
        empty = Pair(np.zeros(len(v)), 0.0, v / longest).as_step(v, step)
        if longest <= step or empty.distance <= effort.goal:
            return empty

        def evaluate(eta: Floats) -> tuple[Floats, Iterate]:
            quadratic = self._quadratic(eta)
            z = quadratic.solver(step)(v)
            images = quadratic.images(z)
            return self._weights_for(eta * images), Iterate(eta, quadratic, z, images, step)

        iterates = reweight(evaluate, self._weights_for(self._first_sizes(v)), self.floor, normalize=False)
        return self._best(iterates, v, lambda pair: pair.as_step(v, step), effort)

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        """The ball is a union of ellipsoids, one for each eta. Each step projects onto one, and picks a better."""
        step = self.longest_step(v)

        def evaluate(eta: Floats) -> tuple[Floats, Iterate]:
            nonlocal step
            eta = eta / lp_norm(eta, self.q / (2 - self.q) if self.q < 2 else np.inf)
            quadratic = self._quadratic(eta * radius)
            step, z = _onto_ellipsoid(quadratic, v, radius, step)
            images = quadratic.images(z)
            return self._weights_for(eta * images), Iterate(eta * radius, quadratic, z, images, step)

        iterates = reweight(evaluate, self._weights_for(self._first_sizes(v)), self.floor)
        return self._best(iterates, v, lambda pair: pair.as_projection(v, radius), effort)

    def _best(self, iterates: Iterator[Iterate], v: Floats, judge: Callable[[Pair], Found], effort: Effort) -> Found:
        iterate, found = first_within(
            islice(iterates, 0, None, STEPS_PER_CHECK),
            lambda iterate: judge(self._pair(iterate, v)),
            PRUNING_ROOM * effort.goal,
            -(-effort.max_iter // STEPS_PER_CHECK),
        )
        allowed = max(effort.goal, found.distance)
        return next((each for each in map(judge, self._pruned(iterate, v)) if each.distance <= allowed), found)


def _onto_ellipsoid(quadratic: Quadratic, v: Floats, radius: float, shift: float) -> tuple[float, Floats]:
    """The shift at which z @ C @ z = radius, and that z. Newton's method, on the concave 1 / sqrt(z @ C @ z)."""
    for _ in range(SHIFT_STEPS):
        solve = quadratic.solver(shift)
        z = solve(v)
        x = quadratic.times(z)
        drift = solve(z)
        squares = float(z @ x)
        slope = float(x @ drift)
        excess = (squares / radius) ** 0.5 - 1
        change = squares / slope * excess if slope > 0 else 0.0
        if abs(change) <= SHIFT_RTOL * shift:
            return shift + change, z - change * drift
        if abs(excess) <= SHIFT_RTOL**2 or (excess < 0 and shift <= LEAST_STEP):
            break
        shift = max(shift + change, SHIFT_RETREAT * shift, LEAST_STEP)
    return shift, z


class MatrixReweighting(Reweighting):
    """Each step factors a matrix."""

    family: MatrixFamily
    floor = 1e-20

    def _quadratic(self, eta: Floats) -> Quadratic:
        family = self.family
        return Quadratic(
            lambda z: family.to_coef(family.latent(eta, z)),
            lambda shift: family.inverse(eta, shift),
            family.operator_norms,
        )


class SumReweighting(Reweighting):
    """For a sum of overlapping groups. Each claims weight**2 / eta of its columns, and C = 1 / (their sum).

    Ascent on the groups' shares of v - x would stall beside tiny groups, so it only polishes the dual point.
    """

    family: SumFamily

    def _split(self, eta: Floats) -> tuple[Floats, Floats]:
        """C, and each member's fraction of its column."""
        family = self.family
        claims = np.minimum(family.weights**2 / np.maximum(eta, LEAST_STEP), LARGEST_CLAIM)
        claims = claims[family.owners] * family.paying
        totals = sum_by(family.members, claims, family.width)
        entries = np.divide(1, totals, out=np.zeros(family.width), where=totals > 0)
        return entries, claims * entries[family.members]

    def _filled(self, shares: Floats) -> Floats:
        return self.family.latent_kernel.norms(shares) * self.family.finite_scales

    def _quadratic(self, eta: Floats) -> Quadratic:
        entries, fractions = self._split(eta)
        return _diagonal(entries, lambda z: self._filled(fractions * z[self.family.members]))

    def _first_sizes(self, v: Floats) -> Floats:
        return self.family.penalties(v)

    def _pair(self, iterate: Iterate, v: Floats) -> Pair:
        family = self.family
        x = iterate.quadratic.times(iterate.z)
        shares = self._split(iterate.eta)[1] * iterate.z[family.members] / np.maximum(iterate.images, 1)[family.owners]
        family.plain.shrink_in_turn(family.leaves_first, family.weights, v / iterate.step, shares, 1, 0.0)
        z = sum_by(family.members, shares, family.width) / self._filled(shares).max()
        return Pair(x, float(family.penalties(x).sum()), z)

    def _pruned(self, iterate: Iterate, v: Floats) -> Iterator[Pair]:
        family = self.family
        x, _, z = self._pair(iterate, v)
        lengths = family.plain.norms(x)
        whole = family.plain.norms(v) * (np.abs(x).max() / np.abs(v).max())
        for dust in DUST:
            pruned = x.copy()
            pruned[family.members[(lengths < dust * whole)[family.owners] & family.paying]] = 0
            yield Pair(pruned, float(family.penalties(pruned).sum()), z)
