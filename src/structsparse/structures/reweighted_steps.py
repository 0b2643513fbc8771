"""Norms without a closed form, by reweighting.

Each is the least of the Euclidean norms sqrt(x @ inverse(C) @ x) over weights eta, with one C for each eta; for q
above 2 it is the largest. For fixed weights both problems are solved by x = C @ z, with z = inverse(C + shift) @ v,
and `best_weights` gives the next.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from structsparse_ext._latent import LatentNorm
from structsparse_ext._sets import Sets

from .._base.checks import Floats
from .base import lp_norm
from .gaps import Effort, Found, Pair, first_within
from .linear import LinearFamily
from .reweighting import best_weights, reweight
from .steps import MIN_STEP, Metric, Proximal

STEPS_PER_CHECK = 5
CONTRACTION = 0.1  # the share of its error that a reweighting is taken to remove at q = 1 or inf; else min(q, p) - 1
PRUNING = 1e-3  # a part is tried as 0 if its share of the norm is below this times its slack in the dual
PRUNING_ROOM = 0.5  # of the goal, left for what pruning adds
MAX_SHIFT_STEPS = 100
SHIFT_RTOL = 1e-7  # of the last Newton step; its square is at rounding
SHIFT_RETREAT = 0.01

Linear = Callable[[Floats], Floats]


class Quadratic(NamedTuple):
    """What one choice of weights gives."""

    times: Linear  # C @ z
    solver: Callable[[Metric], Linear]  # for a shift, inverse(C + shift) @ v
    images: Linear  # the sizes of C @ z, over eta; their l_p norm bounds the dual norm of z


class Iterate(NamedTuple):
    """v = (C + step / metric) @ z"""

    eta: Floats
    quadratic: Quadratic
    z: Floats
    images: Floats
    step: float


def diagonal_quadratic(entries: Floats, images: Linear) -> Quadratic:
    return Quadratic(lambda z: entries * z, lambda shift: lambda v: v / (entries + shift), images)


class Reweighting(Proximal):
    """For diagonal operators. C = covariance(eta), and x is the sum of the parts eta * M.T @ z."""

    family: LinearFamily
    is_bracketed = True
    floor = 1e-250  # of the largest weight; it leaves room for the whole range of penalty weights
    warm_floor = 1e-30  # the same in `step`, whose weights must soon recover when the point has moved
    max_reweightings = 50  # in one step; the next starts where it ended

    def __init__(self, family: LinearFamily, q: float = 1, metric: Metric = 1.0) -> None:
        super().__init__(family, q, metric)
        self.eta = np.ones(family.count)
        self.latent = family.latent(np.zeros(family.count), np.zeros(family.width))

    def _quadratic(self, eta: Floats) -> Quadratic:
        return diagonal_quadratic(self.family.covariance(eta), self.family.operator_norms)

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

    def _first_weights(self, v: Floats) -> Floats:
        return self._next_weights(np.ones(self.family.count), self._first_sizes(v))

    def _next_weights(self, eta: Floats, images: Floats) -> Floats:
        return best_weights(eta, images, self.q, self.family.least_image)

    def _iterates(self, v: Floats, step: float, start: Floats, floor: float) -> Iterator[Iterate]:
        def evaluate(eta: Floats) -> tuple[Floats, Iterate]:
            quadratic = self._quadratic(eta)
            z = quadratic.solver(step / self.metric)(v)
            images = quadratic.images(z)
            return self._next_weights(eta, images), Iterate(eta, quadratic, z, images, step)

        return reweight(evaluate, start, floor, normalize=False)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        v = point.copy()
        v[family.free] = 0
        x = np.zeros(len(v))
        self.latent = np.zeros(len(self.latent))
        if self.longest_step(v * self.metric) > radius:
            for iterate in islice(self._iterates(v, radius, self.eta, self.warm_floor), self.max_reweightings):
                previous, x = x, self._coef(iterate, v)
                if self.length(x - previous) <= accuracy * (min(self.q, self.p) - 1 or CONTRACTION):
                    break
            self.eta = self._next_weights(iterate.eta, iterate.images)
            x, self.latent = self._result(iterate, v)
        x[family.free] = point[family.free]
        return x

    def _coef(self, iterate: Iterate, v: Floats) -> Floats:
        return iterate.quadratic.times(iterate.z)

    def _result(self, iterate: Iterate, v: Floats) -> tuple[Floats, Floats]:
        """The coefficients at the end of a step, and their decomposition."""
        return self._coef(iterate, v), self.family.latent(iterate.eta, iterate.z)

    def to_latent(self, x: Floats) -> Floats:
        return self.family.with_free(self.latent.copy(), x)

    def longest_step(self, v: Floats) -> float:
        return lp_norm(self.family.operator_norms(v), self.p)

    def proved_step(self, v: Floats, step: float, effort: Effort) -> Found:
        longest = self.longest_step(v)
        empty = Pair(np.zeros(len(v)), 0.0, v / longest).as_step(v, step)
        if longest <= step or empty.distance <= effort.goal:
            return empty
        iterates = self._iterates(v, step, self._first_weights(v), self.floor)
        return self._best(iterates, v, lambda pair: pair.as_step(v, step), effort)

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        """Each step projects onto an ellipsoid, and picks a better.

        The ball is the union of those, one for each eta; for q above 2 it is their intersection.
        """
        step = self.longest_step(v)

        def evaluate(eta: Floats) -> tuple[Floats, Iterate]:
            nonlocal step
            if self.q > 2:
                eta = eta * lp_norm(1 / eta, self.p / (2 - self.p))
            else:
                eta = eta / lp_norm(eta, self.q / (2 - self.q) if self.q < 2 else np.inf)
            quadratic = self._quadratic(eta * radius)
            step, z = _onto_ellipsoid(quadratic, v, radius, step)
            images = quadratic.images(z)
            return self._next_weights(eta, images), Iterate(eta * radius, quadratic, z, images, step)

        iterates = reweight(evaluate, self._first_weights(v), self.floor)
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


class Balancing(Reweighting):
    """For overlapping sets at q = 1 whose entries are moderate, `prox` and `project` are compiled."""

    def __init__(self, family: LinearFamily, sets: Sets) -> None:
        super().__init__(family)
        self.sets = sets

    def proved_step(self, v: Floats, step: float, effort: Effort) -> Found:
        return Found(*LatentNorm(self.sets, v).step(step, *effort))

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        return Found(*LatentNorm(self.sets, v).nearest(radius, *effort))


def _onto_ellipsoid(quadratic: Quadratic, v: Floats, radius: float, shift: float) -> tuple[float, Floats]:
    """The shift at which z @ C @ z = radius, and that z. Newton's method, on the concave 1 / sqrt(z @ C @ z)."""
    for _ in range(MAX_SHIFT_STEPS):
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
        if abs(excess) <= SHIFT_RTOL**2 or (excess < 0 and shift <= MIN_STEP):
            break
        shift = max(shift + change, SHIFT_RETREAT * shift, MIN_STEP)
    return shift, z
