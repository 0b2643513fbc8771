"""Families of operators on R^d, whatever their storage."""

from abc import abstractmethod
from itertools import islice

import numpy as np

from .._base.checks import Floats, Indices, conjugate, finite_array
from .._matrix.data import Data, reciprocal_power_of_two
from .base import Bracket, Family, Spectra, lp_norm
from .reweighting import best_weights, reweight
from .steps import Proximal

UNIT_ROUNDOFF = 2.0**-53
MIN_FLOAT = float(np.finfo(float).smallest_subnormal)


class LinearFamily(Family):
    """A *latent* vector holds a decomposition beta = sum(M @ v_M), in a layout of the family's choosing."""

    weight_floor = 1e-10  # of `reweight`: what the family's linear algebra can bear
    least_image = 1e-9  # the same, of `best_weights`
    mixes_columns = False  # some operator is not diagonal

    def largest_dual_norm(self, sizes: Floats, p: float) -> float:
        """A bound on the dual norm of the penalised part of any z with abs(z) <= sizes."""
        return self.penalized_only().vector_dual_norm(sizes, p)  # type: ignore[attr-defined]

    @abstractmethod
    def operator_norms(self, z: Floats) -> Floats:
        """norm(M.T @ z) for each M."""

    @abstractmethod
    def covariance(self, eta: Floats) -> Floats:
        """sum(eta_M * M @ M.T) over the penalised operators; a vector if that is diagonal."""

    @abstractmethod
    def latent(self, eta: Floats, z: Floats) -> Floats:
        """v_M = eta_M * M.T @ z"""

    @abstractmethod
    def part_norms(self, latent: Floats) -> Floats:
        """norm(v_M) for each M, without penalty weights."""

    def penalties(self, latent: Floats) -> Floats:
        """Each part's share of the norm."""
        return self.part_norms(latent)

    @abstractmethod
    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        """The decomposition of scale * beta. Where the operators mix columns, that of unit * beta."""

    def any_latent(self, beta: Floats) -> Floats:
        penalized = beta.copy()
        penalized[self.free] = 0
        return self.with_free(self.split(np.ones(self.count), penalized)[1], beta)

    @property
    def reachable(self) -> Indices:
        """The columns that are not dropped."""
        return np.arange(self.width)

    @abstractmethod
    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        """The proximal step, in a metric that suits the loss's curvature along each coefficient."""

    def plain_proximal(self, q: float) -> Proximal:
        """The step on the coefficients themselves, in the plain metric, as `prox` needs it."""
        return self.proximal(q)

    def with_free(self, latent: Floats, beta: Floats) -> Floats:
        """`latent`, with the free columns of beta given to the parts that carry them at no cost."""
        return latent

    @abstractmethod
    def vector_dual_norm(self, z: Floats, p: float) -> float:
        """NaN unless z is finite."""

    @abstractmethod
    def gram_blocks(self, data: Data, hs: Floats, largest: int) -> list[tuple[Indices, Floats]]:
        """Operators of up to `largest` columns, and their A @ A.T / hs**2: sums over rows."""

    def spectra_from(self, hs: Floats, blocks: list[tuple[Indices, Floats]]) -> Spectra:
        spectra = Spectra.of_traces(hs)
        for operators, grams in blocks:
            spectra.add(operators, grams)
        return spectra

    def dual_norm(self, z: Floats, p: float, workers: int) -> float | Floats:
        if z.ndim != 1:
            return self.dual_norms(Data.of(z, "z"), p, workers)
        value = self.vector_dual_norm(np.ascontiguousarray(z, np.float64), p)
        if value != value:
            finite_array(z, "z")
            raise ValueError("z is too large: its dual norm would overflow float64")
        return value

    def dual_norms(self, rows: Data, p: float, workers: int) -> Floats:
        return self.row_norms(rows, p, workers)

    @property
    def rounding(self) -> float:
        """A bound on the relative rounding error of a norm computed from its parts."""
        return (self.width / 2 + 64) * UNIT_ROUNDOFF

    @property
    def underflow(self) -> float:
        """A bound on the absolute error that is added where a norm is subnormal."""
        return (self.count + 1) * MIN_FLOAT

    def exactly(self, value: float, latent: Floats) -> Bracket:
        return Bracket(value * (1 - self.rounding), value * (1 + self.rounding), self.parts(latent))

    def split(self, eta: Floats, beta: Floats) -> tuple[Floats, Floats]:
        """The z with covariance(eta) @ z = beta, and the decomposition of beta that it gives."""
        diagonal = self.covariance(eta)
        z = np.divide(beta, diagonal, out=np.zeros_like(beta), where=diagonal > 0)
        return z, self.latent(eta, z)

    def first_lower_bound(self, beta: Floats, latent: Floats, q: float) -> float:
        return 0.0

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        """Any decomposition bounds the norm from above, and any z bounds it from below, by duality."""
        penalized = beta.copy()
        penalized[self.free] = 0
        if not penalized.any():
            return self.exactly(0.0, self.with_free(self.latent(np.zeros(self.count), penalized), beta))
        unit = float(reciprocal_power_of_two(np.abs(penalized).max()))
        lower, upper, best, steps = self._bracket(penalized * unit, q, tol - 2 * self.rounding, max_iter)
        parts = self.parts(self.with_free(self.rescaled(best, np.full(self.width, 1 / unit), 1 / unit), beta))
        return Bracket(lower * (1 - self.rounding) / unit, upper * (1 + self.rounding) / unit, parts, steps)

    def _bracket(self, penalized: Floats, q: float, tol: float, max_iter: int) -> tuple[float, float, Floats, int]:
        """The bounds before rounding, the latent vector that attains the upper, and the steps taken."""
        p = conjugate(q)

        def evaluate(eta: Floats) -> tuple[Floats, tuple[float, float, Floats]]:
            z, latent = self.split(eta, penalized)
            sizes = self.penalties(latent)
            lower = float(z @ penalized) / self.vector_dual_norm(z, p)
            return best_weights(eta, sizes / eta, q, self.least_image), (lower, lp_norm(sizes, q), latent)

        lower, upper, best, steps = 0.0, np.inf, penalized, 0
        for below, above, latent in islice(reweight(evaluate, np.ones(self.count), self.weight_floor), max_iter):
            if steps == 0:
                lower = self.first_lower_bound(penalized, latent, q)
            steps += 1
            lower = max(lower, below)
            if above < upper:
                upper, best = above, latent
            if upper - lower <= tol * upper:
                break
        return min(lower, upper), upper, best, steps
