"""Duality gaps, as distances. Both objectives have curvature 1, so x is within sqrt(2 * gap) of the answer."""

from collections.abc import Callable, Iterable
from itertools import islice
from math import sqrt
from typing import NamedTuple, TypeVar

from .._base.checks import Floats

NOISE = 2.0**-49  # of the two terms that cancel in a gap; it is added, so that rounding proves nothing

Candidate = TypeVar("Candidate")


class Effort(NamedTuple):
    goal: float  # a distance
    max_iter: int


class Found(NamedTuple):
    x: Floats
    distance: float = 0.0  # from the true answer, at most
    is_final: bool = True  # rounding hides any further progress


class Pair(NamedTuple):
    """Any x with a bound on its norm, and any z of dual norm at most 1. At the answer, v - x is a multiple of z."""

    x: Floats
    norm: float
    z: Floats

    def as_step(self, v: Floats, step: float) -> Found:
        """gap = |v - x - t * z|**2 / 2 + step * norm - t * z @ x, at the best t <= step."""
        squares = float(self.z @ self.z)
        t = min(max(float(self.z @ v), 0) / squares, step) if squares else 0.0
        return _found(self.x, v - self.x - t * self.z, step * self.norm, t * float(self.z @ self.x))

    def as_projection(self, v: Floats, radius: float) -> Found:
        """With x scaled to the surface, gap = |v - x - t * z|**2 / 2 + t * (radius - z @ x), at the best t >= 0."""
        x = self.x / self.norm * radius if self.norm else self.x
        squares = float(self.z @ self.z)
        t = max(float(self.z @ v) - radius, 0) / squares if squares else 0.0
        return _found(x, v - x - t * self.z, t * radius, t * float(self.z @ x))


def _found(x: Floats, residual: Floats, bound: float, product: float) -> Found:
    gap = float(residual @ residual) / 2 + max(bound - product, 0)
    return Found(x, sqrt(2 * (gap + NOISE * bound)), gap <= NOISE * bound)


def first_within(
    candidates: Iterable[Candidate], judge: Callable[[Candidate], Found], goal: float, max_iter: int
) -> tuple[Candidate, Found]:
    """The first candidate that reaches the goal, or else the best of so many."""
    best = None
    for candidate in islice(candidates, max_iter):
        found = judge(candidate)
        if best is None or not best[1].distance <= found.distance:
            best = candidate, found
        if found.distance <= goal or found.is_final:
            break
    assert best is not None
    return best
