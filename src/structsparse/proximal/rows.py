"""A family's step, applied to rows: their units, the free and dropped columns, and staying inside the ball."""

from collections.abc import Callable
from copy import copy

import numpy as np

from structsparse_ext._partition import shares_within

from .._base.checks import Floats, finite_array
from .._base.threads import spans
from .._matrix.data import CHUNK, reciprocal_power_of_two
from ..norms import NORM_STEPS, NORM_TOL
from ..structures.gaps import Effort, Found
from ..structures.linear import LinearFamily
from ..structures.steps import MIN_STEP, Proximal, Reals

Solve = Callable[[Proximal, Floats, float, Effort], Found]
ITERATION_SHARE = 1 / 4  # of a projection's tol
NORM_SHARE = 1 / 2  # for the bracket on the norm, by whose width the result may have to shrink
MARGIN_GROWTH = 4


class RowSteps:
    """Works on C-ordered rows. `out` has their shape and type, and either is `rows` or shares no memory with them.

    `prox` and `project` return the largest distance from the true answer, relative to a row's penalised part.
    """

    def __init__(self, family: LinearFamily, q: float) -> None:
        family.require_norm()
        self.family = family
        self.q = q
        self.steps = family.plain_proximal(q)
        self.penalized = np.zeros(family.width, bool)
        self.penalized[family.reachable] = True
        self.dropped = np.flatnonzero(~self.penalized)
        self.penalized[family.free] = False

    def norms(self, rows: Reals, tol: float) -> Floats:
        """What the public `norm` gives, if tol is its own."""
        if len(self.steps.partitions) == 1:
            return self.steps.partitions[0].norms(rows) * (1 + self.family.rounding)
        return np.array([self.family.decompose(row.astype(np.float64), self.q, tol, NORM_STEPS).upper for row in rows])

    def prox(self, rows: Reals, step: float, out: Reals, tol: float, max_iter: int) -> float:
        if not self.steps.partitions:
            self._copy(rows, out)
            if not step or self.steps.shrink_rows(out, step):
                return 0.0
            return self._each_row(type(self.steps).proved_step, out, step, tol, max_iter)
        if out is rows:  # an error must leave the input whole
            require_finite(rows)
        for partition in self.steps.partitions:
            if not partition.shrink(rows, step, out):
                require_finite(rows)
            rows = out
        return 0.0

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
        far = norms[outside] * (1 - norm_tol * self.steps.is_bracketed) > radius
        surface = moved[far]
        distance = self.to_surface(surface, radius, ITERATION_SHARE * tol, max_iter)
        moved[far] = surface
        lengths = np.minimum(self._peaks(moved) / before * self.family.width**0.5, 1)  # relative to v, at most
        taken = self._pull_inside(moved, radius, norm_tol)
        out[outside] = moved
        return 0.0 if self.steps.is_exact else distance + float((taken * lengths).max())

    def to_surface(self, rows: Reals, radius: float, tol: float, max_iter: int) -> float:
        if self.steps.thresholding is None:
            return self._each_row(type(self.steps).nearest, rows, radius, tol, max_iter)
        ratios, weights, blocks = self.steps.thresholding
        for span in spans(len(rows), CHUNK // self.family.width):
            v = np.where(self.penalized, rows[span], 0).astype(np.float64, copy=False)
            units = reciprocal_power_of_two(np.abs(v).max(axis=1))
            shares = shares_within(ratios(v * units[:, None]), weights, radius * units)
            np.copyto(rows[span], v * shares[:, blocks] + 0.0, where=self.penalized)
        return 0.0

    def _peaks(self, rows: Reals) -> Floats:
        return np.abs(rows * self.penalized).max(axis=1).astype(np.float64)

    def _copy(self, rows: Reals, out: Reals) -> None:
        require_finite(rows)
        out[:] = rows
        if len(self.dropped):
            out[:, self.dropped] = 0

    def _each_row(self, solve: Solve, rows: Reals, size: float, tol: float, max_iter: int) -> float:
        """In place. `size` is the step or the radius."""
        worst = 0.0
        for row in rows:
            v = np.where(self.penalized, row, 0).astype(np.float64, copy=False)
            if not v.any():
                continue
            unit = float(reciprocal_power_of_two(np.abs(v).max()))
            v *= unit
            length = float(np.linalg.norm(v))
            scaled = float(np.clip(size * unit, MIN_STEP, 1 / MIN_STEP))
            # On a copy, no row depends on earlier rows, calls or threads.
            found = solve(copy(self.steps), v, scaled, Effort(tol * length, max_iter))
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
    if np.count_nonzero(np.isfinite(rows)) < rows.size:  # for a short row, this is faster than all()
        finite_array(rows[0] if len(rows) == 1 else rows, "v")
