"""The wedge norm, which favours coefficients that decrease in size."""

from collections.abc import Sequence

import numpy as np

from structsparse_ext._sets import Sets
from structsparse_ext._wedge import WedgeStep, wedge_levels

from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.data import Data
from .._sampler.plans import Plan
from .base import Bracket, Spectra, Structure
from .parts import PrefixParts
from .reweighted_steps import Reweighting
from .sets import DiagonalFamily
from .steps import Metric, Proximal, Thresholding, metric_for

BAND = 64  # columns whose Gram matrix is formed together


class Wedge(Structure):
    """The norm of the cone lambda_1 >= ... >= lambda_d > 0.

    It equals `Groups` on the prefixes 0..k with weights sqrt(k + 1), and has the same parts, but both
    norms take O(d) time and memory.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([7.0, 1.0], ss.Wedge()), 4), round(ss.norm([1.0, 7.0], ss.Wedge()), 4)
    (8.0, 10.0)
    """

    def _build(self, width: int) -> "WedgeFamily":
        return WedgeFamily(width)


class WedgeFamily(DiagonalFamily):
    """A latent vector is d multiples and then a direction: part k is multiples[k] * direction[:k + 1]."""

    def __init__(self, width: int) -> None:
        self.width = self.count = width
        self.lengths = np.arange(1.0, width + 1)
        self.columns, self.starts = np.arange(width), np.arange(width + 1)
        self.kernel = Sets(width, self.starts, self.columns, self.lengths**-0.5, None, True)

    def plans(self, draws: int, spare_sums: int) -> list[Plan]:
        never_closed = np.array([[0, self.width]])
        owners = np.zeros(self.width, np.int64)
        return [Plan(self.columns, self.starts, owners, np.ones(self.width), never_closed, 1, 1 / self.lengths)]

    def gram_blocks(self, data: Data, hs: Floats, largest: int) -> list[tuple[Indices, Floats]]:
        """Bands of columns, each scaled as in the prefix that it ends."""
        weights = None if data.multipliers is None else data.multipliers**2
        blocks = []
        for band in spans(self.width, BAND):
            columns, size = self.columns[None, band], hs[band.stop - 1] * np.sqrt(band.stop)
            scale = np.full(columns.shape, 1 / size if size > 1e-300 else 0.0)
            blocks.append((np.array([band.stop - 1]), data.grams(columns, data.shift[columns], scale, weights)))
        return blocks

    def spectra(self, data: Data, hs: Floats) -> Spectra:
        return self.spectra_from(hs, self.gram_blocks(data, hs, BAND))

    def spectra_from(self, hs: Floats, blocks: list[tuple[Indices, Floats]]) -> Spectra:
        """Exact in the first band. Later, a squared operator norm is at most the sum of its bands'."""
        spectra = Spectra.of_traces(hs)
        first = blocks[0][1][0]
        for k in range(1, len(first)):
            if (trace := np.trace(first[: k + 1, : k + 1])) > 1e-200:
                spectra.add(np.array([k]), first[None, : k + 1, : k + 1] / trace)
        reach = 0.0
        for index, ((last,), gram) in enumerate(blocks):
            share = max(np.linalg.eigvalsh(gram[0])[-1], 0) * (1 + 1e-13)
            reach = np.hypot(reach, hs[last] * np.sqrt(share * (last + 1)))
            if index and hs[last] > 1e-290:
                band = slice(index * BAND, last + 1)
                spectra.op[band] = np.minimum(hs[band], reach / np.sqrt(self.lengths[band]))
        return spectra

    def covariance(self, eta: Floats) -> Floats:
        return np.cumsum((eta / self.lengths)[::-1])[::-1]

    def latent(self, eta: Floats, z: Floats) -> Floats:
        return np.r_[eta / self.lengths, z]

    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        return np.r_[latent[: self.width], latent[self.width :] * scale]

    def penalties(self, latent: Floats) -> Floats:
        return latent[: self.width] * self.lengths * self.kernel.norms(latent[self.width :])

    def part_norms(self, latent: Floats) -> Floats:
        return self.penalties(latent) / np.sqrt(self.lengths)

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return PrefixParts(latent[: self.width], latent[self.width :])

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        if q > 1:
            return super().decompose(beta, q, tol, max_iter)
        steps = self.proximal()
        return self.exactly(steps.value(beta), steps.to_latent(beta))

    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        return (WedgeProximal if q == 1 else Reweighting)(self, q, metric_for(curvatures))


class WedgeProximal(Proximal):
    """The step is exact in any metric."""

    family: WedgeFamily
    is_exact = True

    def __init__(self, family: WedgeFamily, q: float, metric: Metric) -> None:
        super().__init__(family, q, metric)
        self.thresholding = Thresholding(wedge_levels, np.ones(family.width), family.columns)

    def compiled(self) -> WedgeStep:
        return WedgeStep(self.family.width, None if isinstance(self.metric, float) else self.metric)

    def to_latent(self, x: Floats) -> Floats:
        best = wedge_levels(np.ascontiguousarray(x)[None])[0]
        return np.append(-np.diff(best, append=0) + 0.0, np.divide(x, best, out=np.zeros_like(x), where=best > 0))

    def value(self, x: Floats) -> float:
        return self.compiled().value(np.ascontiguousarray(x))

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return self.compiled().step(point, radius, accuracy)
