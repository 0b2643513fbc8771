"""Proximal steps for general operators."""

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats
from .base import lp_norm
from .reweighting import reweight
from .sets import SetFamily
from .steps import Proximal

if TYPE_CHECKING:
    from .operators import MatrixFamily


class BlockProximal(Proximal):
    """The sum of the norms of consecutive blocks, in the plain metric."""

    def __init__(self, blocks: SetFamily) -> None:
        super().__init__(1.0)
        self.blocks = blocks

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return point * (1 - radius / np.maximum(self.blocks.part_norms(point), radius))[self.blocks.owners]

    def value(self, x: Floats) -> float:
        return float(self.blocks.part_norms(x).sum())

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.blocks.vector_dual_norm(z, np.inf)


class LatentProximal(Proximal):
    """On the parts v_M, where the norm is that of disjoint groups, with the step `blocks`."""

    def __init__(self, family: "MatrixFamily", blocks: Proximal) -> None:
        super().__init__(blocks.metric)
        self.family = family
        self.blocks = blocks

    def to_coef(self, x: Floats) -> Floats:
        return self.family.to_coef(x)

    def from_gradient(self, z: Floats) -> Floats:
        return self.family.from_gradient(z)

    def variables(self, beta: Floats) -> Floats:
        return self.family.any_latent(beta)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return self.blocks.step(point, radius, accuracy)

    def value(self, x: Floats) -> float:
        return self.blocks.value(x)

    def to_latent(self, x: Floats) -> Floats:
        return self.blocks.to_latent(x)

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.blocks.dual_bound(self.from_gradient(z), x, alpha)


class CoefficientProximal(Proximal):
    """On the coefficients, for columns of unlike scales: once operators mix them, no metric on the parts helps.

    For fixed operator weights eta, the step is point - damping * z with (covariance(eta) + damping) @ z = point,
    and its parts are eta * M.T @ z. Each reweighting therefore factors one matrix.
    """

    LEAST_WEIGHT = 1e-20  # of the largest
    REWEIGHTINGS = 20

    def __init__(self, family: "MatrixFamily", q: float, metric: Floats) -> None:
        super().__init__(metric)
        self.family = family
        self.magnitudes = abs(family.stack)
        self.steepness = family.blocks.latent_kernel.norms(np.sqrt((family.stack**2).T @ metric)) ** 2
        self.q = q
        self.p = np.inf if q == 1 else q / (q - 1)
        self.eta = np.ones(family.count)
        self.latent = np.zeros(family.size)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        family = self.family
        damping = radius / self.metric
        x = np.zeros(len(point))
        if family.vector_dual_norm(point * self.metric, self.p) <= radius:
            self.latent = np.zeros(family.size)
            return x

        def evaluate(eta: Floats) -> tuple[Floats, Floats]:
            z = family.inverse(eta, damping)(point)
            self.latent = family.latent(eta, z)
            sizes = family.part_norms(self.latent)
            norm = lp_norm(sizes, self.q)
            self.eta = (sizes / norm) ** (2 - self.q) * norm
            return self.eta, z

        for z in islice(reweight(evaluate, self.eta, self.LEAST_WEIGHT, normalize=False), self.REWEIGHTINGS):
            new = point - damping * z
            change = self.length(new - x)
            x = new
            if change <= accuracy / 10:
                break
        if self.q == 1:
            # Weights only tend to 0. A part is there if its ball has room for all that is left of it.
            zero = family.operator_norms(z) * (1 + self.eta * self.steepness / radius) < 1
            if zero.any():
                eta = np.where(zero, 0, self.eta)
                z = family.inverse(eta, damping)(point)
                self.latent = family.latent(eta, z)
                x = point - damping * z
        # Of the two formulas for a coefficient, take the one with less to cancel.
        return np.where(self.magnitudes @ np.abs(self.latent) <= np.abs(point), family.to_coef(self.latent), x)

    def value(self, x: Floats) -> float:
        """The parts add up to x only as far as the solve was exact, so the rest is paid for too."""
        return lp_norm(self.family.part_norms(self.family.completed(self.latent, x)), self.q)

    def to_latent(self, x: Floats) -> Floats:
        return self.latent

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.family.vector_dual_norm(z, self.p)
