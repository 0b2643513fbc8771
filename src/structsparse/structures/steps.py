"""The proximal step of a norm, in a diagonal metric. It serves both the gradient solver and `prox` and `project`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from structsparse_ext._partition import Partition
from structsparse_ext._steps import CalledStep, Step

from .._base.checks import Floats, Indices, conjugate
from .base import lp_norm
from .gaps import Effort, Found, Pair, first_within

Reals = NDArray[np.floating]
Metric = Floats | float  # a float, which is then 1, if all variables are alike
EVEN = 16  # curvatures within this factor share one step size, which keeps the steps simple
MIN_METRIC = 1e-60
MIN_STEP = 1e-300
ROOT_RTOL = 4 * float(np.finfo(float).eps)
MAX_BISECTIONS = 2000  # enough for the whole range of float64


def metric_for(curvatures: Floats | None, even: float = EVEN) -> Metric:
    """The curvatures relative to the largest. A variable without any counts as the flattest of the rest.

    A norm whose steps cost more in a metric takes a larger `even`.
    """
    if curvatures is None or not curvatures.any():
        return 1.0
    least = curvatures[curvatures > 0].min()
    if curvatures.max() <= even * least:
        return 1.0
    return np.maximum(np.maximum(curvatures, least) / curvatures.max(), MIN_METRIC)


class Normed(Protocol):
    width: int

    def penalties(self, latent: Floats) -> Floats: ...

    def vector_dual_norm(self, z: Floats, p: float) -> float: ...


class Thresholding(NamedTuple):
    """A step that multiplies each block of columns by max(1 - step / ratio, 0). The norm is weights**2 @ ratios."""

    ratios: Callable[[Floats], Floats]  # of the blocks, for each row of a matrix
    weights: Floats
    blocks: Indices  # of each column


class Proximal(ABC):
    """A norm on variables x, which a linear map takes to the coefficients: by default, the identity.

    A step may start where the last one ended. It replaces such state and never changes it in place, so that a shallow
    copy is independent of its original.
    """

    is_exact = False  # in the plain metric, whatever accuracy is asked for
    is_compiled = False  # `partitions` or `shrink_rows` take the step, so that NumPy does no arithmetic
    is_bracketed = False  # the norm has no closed form
    max_rounds = 1  # for which repeating a step improves it
    partitions: tuple[Partition, ...] = ()  # if shrinking by each in turn is the step, which serves many rows at once
    thresholding: Thresholding | None = None  # if the step has that form, a projection needs only a sort
    repair = "raise max_iter or tol"

    def __init__(self, family: Normed, q: float = 1, metric: Metric = 1.0) -> None:
        self.family = family
        self.q = q
        self.p = conjugate(q)
        self.metric = metric

    def compiled(self) -> Step:
        """What the solver's loop calls."""
        return CalledStep(self, self.family.width)

    def to_coef(self, x: Floats) -> Floats:
        return x

    def from_gradient(self, z: Floats) -> Floats:
        """The transpose of `to_coef`."""
        return z

    def variables(self, beta: Floats, latent: Floats | None = None) -> Floats:
        """Some x whose coefficients are beta. It may follow `latent`, a decomposition of beta."""
        return beta.copy()

    def length(self, move: Floats) -> float:
        return float(move @ (self.metric * move)) ** 0.5

    @abstractmethod
    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        """argmin(length(x - point)**2 / 2 + radius * norm(x)), to within a length of about `accuracy`."""

    def value(self, x: Floats) -> float:
        """An upper bound on the norm of the last result of `step`."""
        penalties = self.family.penalties(self.to_latent(x))
        return float(penalties.sum()) if self.q == 1 else lp_norm(penalties, self.q)

    def to_latent(self, x: Floats) -> Floats:
        """The decomposition of the last result of `step`."""
        return x

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        """An upper bound on the dual norm of z, and a tight one if x is optimal."""
        return self.family.vector_dual_norm(z, self.p)

    # The rest is for `prox` and `project`. The metric is plain, the variables are the coefficients, and v has its
    # largest entry near 1 and is 0 outside the penalised columns.

    def shrink_rows(self, rows: Reals, step: float) -> bool:
        """Takes the exact step of finite rows of any scale, in place, if there is a way to take many at once."""
        return False

    def longest_step(self, v: Floats) -> float:
        """One that leaves nothing of v."""
        return self.family.vector_dual_norm(v, self.p)

    def proved_step(self, v: Floats, step: float, effort: Effort) -> Found:
        """The step, with a bound on its distance from the true one."""
        return Found(self.step(v, step, 0.0)) if self.is_exact else self._checked_step(v, step, effort)[1]

    def _checked_step(self, v: Floats, step: float, effort: Effort) -> tuple[Pair, Found]:
        if self.longest_step(v) <= step:
            zeros = np.zeros(len(v))
            return Pair(zeros, 0.0, v / self.longest_step(v)), Found(zeros)
        pairs = (self._with_residual(v, self.step(v, step, 0.0), step) for _ in range(self.max_rounds))
        return first_within(pairs, partial(Pair.as_step, v=v, step=step), *effort)

    def _with_residual(self, v: Floats, x: Floats, step: float) -> Pair:
        # Where the step is below rounding, any dual point is better than none.
        residual = v - x if (v != x).any() else v
        return Pair(x, self.value(x), residual / self.dual_bound(residual, x, step))

    def nearest(self, v: Floats, radius: float, effort: Effort) -> Found:
        """The projection of a v outside the ball, which is the step whose result has the norm `radius`."""
        norm = self.value(v)
        if self.is_exact:
            step = self._root(lambda step: (self.value(self.step(v, step, 0.0)) if step else norm) - radius, v)
            return Found(self.step(v, step, 0.0) if step else v)
        # A multiple of v is good enough where the radius, or what v exceeds it by, is below rounding.
        scaled = Pair(v, norm, v / self.longest_step(v)).as_projection(v, radius)
        miss, nearest = np.inf, scaled

        def excess(step: float) -> float:
            nonlocal miss, nearest
            if not step:
                return norm - radius
            pair = self._checked_step(v, step, effort)[0]
            if pair.norm and abs(pair.norm - radius) < miss:
                miss, nearest = abs(pair.norm - radius), pair.as_projection(v, radius)
            return pair.norm - radius

        self._root(excess, v)
        return min(nearest, scaled, key=lambda found: found.distance)

    def _root(self, excess: Callable[[float], float], v: Floats) -> float:
        from scipy.optimize import brentq

        if excess(0.0) <= 0:
            return 0.0
        longest = 2 * self.longest_step(v)
        return float(brentq(excess, 0, longest, xtol=MIN_STEP, rtol=ROOT_RTOL, maxiter=MAX_BISECTIONS, disp=False))
