"""The sampler's limits for stored results of version 0.1. All others come from the compiled `Limits`.

Failure probabilities are given as nats = ln(1 / delta).
"""

from dataclasses import dataclass
from math import expm1, inf, sqrt


@dataclass(frozen=True)
class ReleasedBlocks:
    """The wider limits of version 0.1, for the results that it pickled: those hold no deviations."""

    means: list[float]
    size: int
    sensitivity: float
    independent: bool

    def upper(self, nats: float) -> float:
        if not self.independent:
            return max(self.means) + self._cantelli(nats)
        rate = nats / (self.size * len(self.means))
        mean = sum(each / len(self.means) for each in self.means)
        return (mean + 2 * self.sensitivity * sqrt(rate)) / (1 - rate / 3) if rate < 3 else inf

    def lower(self, nats: float) -> float:
        return min(self.means) - self._cantelli(nats)

    def _cantelli(self, nats: float) -> float:
        return self.sensitivity * sqrt(2 * expm1(nats / len(self.means)) / self.size)
