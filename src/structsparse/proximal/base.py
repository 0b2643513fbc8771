"""What every method shares: rows, units, the columns that are free or dropped, and staying inside the ball."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, conjugate, finite_array
from .._matrix.data import reciprocal_power_of_two
from ..norms import NORM_STEPS, NORM_TOL
from ..structures.base import lp_norm
from ..structures.linear import LinearFamily
from .gaps import Found

Reals = NDArray[np.floating]
ROOT_RTOL = 4 * float(np.finfo(float).eps)
ROOT_STEPS = 2000  # enough to bisect the whole range of float64
LEAST_STEP = 1e-300
ITERATION_SHARE = 1 / 4  # of a projection's tol
NORM_SHARE = 1 / 2  # for the bracket on the norm, by whose width the result may have to shrink
MARGIN_GROWTH = 4


class Effort(NamedTuple):
    goal: float  # a distance
    max_iter: int


class Method(ABC):
    """Works on C-ordered rows. `out` has their shape and type, and either is `rows` or shares no memory with them.

    `prox` and `project` return the largest distance from the true answer, relative to a row's penalised part.
    """

    is_exact = True
    is_bracketed = False  # the norm has no closed form

    def __init__(self, family: LinearFamily, q: float) -> None:
        self.family = family
        self.q = q
        self.p = conjugate(q)
        self.penalized = np.zeros(family.width, bool)
        self.penalized[family.reachable] = True
        self.dropped = np.flatnonzero(~self.penalized)
        self.penalized[family.free] = False

    @abstractmethod
    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        """For step > 0, and a v whose largest entry is near 1, and which is 0 outside the penalised columns."""

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        """The projection of such a v, outside the ball: the exact step whose result has the norm `radius`."""

        def excess(step: float) -> float:
            return self.norm((self.step(v, step, effort).x if step else v), NORM_TOL) - radius

        step = self.root(excess, v)
        return self.step(v, step, effort) if step else Found(v)

    def root(self, excess: Callable[[float], float], v: Floats) -> float:
        from scipy.optimize import brentq

        if excess(0.0) <= 0:
            return 0.0
        longest = 2 * self.longest_step(v)
        return float(brentq(excess, 0, longest, xtol=LEAST_STEP, rtol=ROOT_RTOL, maxiter=ROOT_STEPS, disp=False))

    def longest_step(self, v: Floats) -> float:
        """One that leaves nothing of v: a bound on its dual norm."""
        return lp_norm(self.family.operator_norms(v), self.p)

    def norm(self, x: Floats, tol: float) -> float:
        """What the public `norm` gives, if tol is its own."""
        return self.family.decompose(x, self.q, tol, NORM_STEPS).upper

    def norms(self, rows: Reals, tol: float) -> Floats:
        return np.array([self.norm(row.astype(np.float64), tol) for row in rows])

    def prox(self, rows: Reals, step: float, out: Reals, tol: float, max_iter: int) -> float:
        self._copy(rows, out)
        return self._each_row(self.step, out, step, tol, max_iter) if step else 0.0

    def project(self, rows: Reals, radius: float, out: Reals, tol: float, max_iter: int) -> float:
        self._copy(rows, out)
        radius = max(radius - self.family.underflow, 0)  # `norm` adds this; only a subnormal radius feels it
        if radius == 0:
            out[:, self.penalized] = 0
        if radius in (0, np.inf):
            return 0.0
        norm_tol = min(NORM_TOL, NORM_SHARE * tol)
        norms = self.norms(out, norm_tol)
        outside = norms > radius
        if not outside.any():
            return 0.0
        moved = out[outside]
        before = self._peaks(moved)
        # Within the bracket's width a row may be inside after all, and scaling it is good enough.
        far = norms[outside] * (1 - norm_tol * self.is_bracketed) > radius
        surface = moved[far]
        distance = self.to_surface(surface, radius, ITERATION_SHARE * tol, max_iter)
        moved[far] = surface
        lengths = np.minimum(self._peaks(moved) / before * self.family.width**0.5, 1)  # relative to v, at most
        taken = self._pull_inside(moved, radius, norm_tol)
        out[outside] = moved
        return 0.0 if self.is_exact else distance + float((taken * lengths).max())

    def to_surface(self, rows: Reals, radius: float, tol: float, max_iter: int) -> float:
        return self._each_row(self.nearest, rows, radius, tol, max_iter)

    def _peaks(self, rows: Reals) -> Floats:
        return np.abs(rows * self.penalized).max(axis=1).astype(np.float64)

    def _copy(self, rows: Reals, out: Reals) -> None:
        require_finite(rows)
        out[:] = rows
        out[:, self.dropped] = 0

    def _each_row(
        self, solve: Callable[[Floats, float, Effort], Found], rows: Reals, size: float, tol: float, max_iter: int
    ) -> float:
        """In place. `size` is the step or the radius."""
        worst = 0.0
        for row in rows:
            v = np.where(self.penalized, row, 0).astype(np.float64, copy=False)
            if not v.any():
                continue
            unit = float(reciprocal_power_of_two(np.abs(v).max()))
            v *= unit
            length = float(np.linalg.norm(v))
            found = solve(v, float(np.clip(size * unit, LEAST_STEP, 1 / LEAST_STEP)), Effort(tol * length, max_iter))
            np.copyto(row, found.x / unit + 0.0, where=self.penalized)  # adding 0 turns -0 into 0
            worst = max(worst, found.distance / length)
        return worst

    def _pull_inside(self, rows: Reals, radius: float, norm_tol: float) -> Floats:
        """Scales rows until `norms` finds them inside. Returns the share taken of each, less rounding."""
        margin = rounding = float(np.finfo(rows.dtype).eps)
        left = np.arange(len(rows))
        kept = np.ones(len(rows))
        norms = self.norms(rows, norm_tol)
        while (outside := norms > radius).any():
            left = left[outside]
            factors = radius / np.minimum(norms[outside], np.finfo(float).max) * max(1 - margin, 0)
            rows[left] *= np.where(self.penalized, factors[:, None], 1)
            kept[left] *= factors
            margin *= MARGIN_GROWTH
            norms = self.norms(rows[left], norm_tol)
        return np.maximum(1 - kept - 2 * rounding, 0)


def require_finite(rows: Reals) -> None:
    if not np.isfinite(rows).all():
        finite_array(rows[0] if len(rows) == 1 else rows, "v")
