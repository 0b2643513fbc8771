"""Proximal steps in a diagonal metric: what every norm provides, and the step for q > 1."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats
from .base import lp_norm
from .reweighting import reweight

if TYPE_CHECKING:
    from .linear import LinearFamily

Metric = Floats | float  # a float, which is then 1, if all variables are alike
EVEN = 16  # curvatures within this factor share one step size, which keeps the steps simple
LEAST_METRIC = 1e-60
REWEIGHTINGS = 50  # in one step; the next starts where it ended


def metric_for(curvatures: Floats | None, even: float = EVEN) -> Metric:
    """The curvatures relative to the largest. A variable without any counts as the flattest of the rest.

    A norm whose steps cost more in a metric takes a larger `even`.
    """
    if curvatures is None or not curvatures.any():
        return 1.0
    least = curvatures[curvatures > 0].min()
    if curvatures.max() <= even * least:
        return 1.0
    return np.maximum(np.maximum(curvatures, least) / curvatures.max(), LEAST_METRIC)


class Proximal(ABC):
    """A norm on variables x, which a linear map takes to the coefficients: by default, the identity."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def to_coef(self, x: Floats) -> Floats:
        return x

    def from_gradient(self, z: Floats) -> Floats:
        """The transpose of `to_coef`."""
        return z

    def variables(self, beta: Floats) -> Floats:
        """Some x whose coefficients are beta."""
        return beta.copy()

    def length(self, move: Floats) -> float:
        return float(move @ (self.metric * move)) ** 0.5

    @abstractmethod
    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        """argmin(length(x - point)**2 / 2 + radius * norm(x)), to within a length of about `accuracy`."""

    @abstractmethod
    def value(self, x: Floats) -> float:
        """An upper bound on the norm of the last result of `step`."""

    def to_latent(self, x: Floats) -> Floats:
        """The decomposition of the last result of `step`."""
        return x

    @abstractmethod
    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        """An upper bound on the dual norm of z, and a tight one if x is optimal."""


class ReweightedProximal(Proximal):
    """q > 1, on diagonal operators. For fixed operator weights the step is a rescaling."""

    def __init__(self, family: "LinearFamily", q: float, metric: Metric) -> None:
        super().__init__(metric)
        self.family = family
        self.q = q
        self.p = q / (q - 1)
        self.eta = np.ones(family.count)
        self.norm = 0.0

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        penalized = point.copy()
        penalized[family.free] = 0
        damping = radius / self.metric
        x = np.zeros(len(point))
        self.norm = 0.0
        self.latent = family.latent(np.zeros(family.count), x)

        def evaluate(eta: Floats) -> tuple[Floats, Floats]:
            spread = family.covariance(eta)
            z = penalized / (spread + damping)
            self.latent = family.latent(eta, z)
            sizes = family.penalties(self.latent)
            self.norm = lp_norm(sizes, self.q)
            self.eta = (sizes / self.norm) ** (2 - self.q) * self.norm
            return self.eta, spread * z

        if family.vector_dual_norm(penalized * self.metric, self.p) > radius:
            for new in islice(reweight(evaluate, self.eta, family.weight_floor, normalize=False), REWEIGHTINGS):
                change = self.length(new - x)
                x = new
                if change <= accuracy * (self.q - 1):
                    break
        x[family.free] = point[family.free]
        return x

    def value(self, x: Floats) -> float:
        return self.norm

    def to_latent(self, x: Floats) -> Floats:
        return self.family.with_free(self.latent, x)

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.family.vector_dual_norm(z, self.p)
