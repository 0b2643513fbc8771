"""Duality gaps, as distances. Both objectives have curvature 1, so x is within sqrt(2 * gap) of the answer."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple, TypeVar

from structsparse_ext._latent import projection_distance, step_distance

from .._base.checks import Floats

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
        return Found(self.x, *step_distance(v, self.x, self.z, self.norm, step))

    def as_projection(self, v: Floats, radius: float) -> Found:
        """With x scaled to the surface."""
        x = self.x / self.norm * radius if self.norm else self.x
        return Found(x, *projection_distance(v, x, self.z, radius))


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
