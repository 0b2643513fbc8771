"""Steps that come from elsewhere, and are checked by the dual point v - x."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from .._base.checks import Floats
from ..norms import NORM_TOL
from ..structures.disjoint_steps import DisjointProximal
from ..structures.own import OwnFamily
from ..structures.sets import SetFamily
from .base import Effort, Method
from .gaps import Found, Pair, first_within

CONE_ROUNDS = 50  # each is itself an iteration, and one nearly always suffices


class Checked(Method):
    is_exact = False

    @abstractmethod
    def pairs(self, v: Floats, step: float) -> Iterator[Pair]:
        """One, or ever better ones."""

    def _pair(self, v: Floats, x: Floats, norm: float) -> Pair:
        residual = v - x
        if not residual.any():  # the step is below rounding, and any dual point is better than none
            residual = v
        return Pair(x, norm, residual / self.family.vector_dual_norm(residual, self.p))

    def _solve(self, v: Floats, step: float, effort: Effort) -> tuple[Pair, Found]:
        if self.longest_step(v) <= step:
            zeros = np.zeros(len(v))
            return Pair(zeros, 0.0, v / self.longest_step(v)), Found(zeros)
        return first_within(self.pairs(v, step), partial(Pair.as_step, v=v, step=step), *effort)

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        return self._solve(v, step, effort)[1]

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        """Searches for the step whose result has the norm `radius`."""
        norm = self.norm(v, NORM_TOL)
        # A multiple of v is good enough where the radius, or what v exceeds it by, is below rounding.
        scaled = Pair(v, norm, v / self.longest_step(v)).as_projection(v, radius)
        miss, nearest = np.inf, scaled

        def excess(step: float) -> float:
            nonlocal miss, nearest
            if not step:
                return norm - radius
            pair = self._solve(v, step, effort)[0]
            if pair.norm and abs(pair.norm - radius) < miss:
                miss, nearest = abs(pair.norm - radius), pair.as_projection(v, radius)
            return pair.norm - radius

        self.root(excess, v)
        return min(nearest, scaled, key=lambda found: found.distance)


class PowerOfCone(Checked):
    """A cone whose points share no column, at q > 2: disjoint groups of x / factors, in the metric factors**2."""

    family: SetFamily

    def pairs(self, v: Floats, step: float) -> Iterator[Pair]:
        family = self.family
        factors = family.assemble(np.ones(family.width))
        groups = SetFamily(family.width, family.starts, family.members, family.weights)
        steps = DisjointProximal(groups, self.q, factors**2)
        for _ in range(CONE_ROUNDS):
            latent = steps.step(v / factors, step, 0.0)
            yield self._pair(v, latent * factors, steps.value(latent))


class OwnStep(Checked):
    """The step of a user's norm, checked against its other two methods."""

    family: OwnFamily

    def pairs(self, v: Floats, step: float) -> Iterator[Pair]:
        x = self.family.step(v, step)
        pair = self._pair(v, x, self.family.norm(x))
        self.family.require_dual(pair.z, x, pair.norm)
        yield pair

    def longest_step(self, v: Floats) -> float:
        return self.family.vector_dual_norm(v, self.p)
