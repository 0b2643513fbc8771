"""A sample seen through a norm of the user's own, which has no operators."""

from functools import cached_property

import numpy as np

from .._base.checks import Floats
from .._sampler.signs import Signs
from ..structures import Euclidean
from ..structures.base import Spectra, lp_norm
from ..structures.own import OwnFamily
from .moments import ROUND_UP
from .sample import SampleStatistics


class NormStatistics(SampleStatistics):
    family: OwnFamily

    def draw(self, signs: Signs, p: float) -> Floats:
        self.family.require_norm()
        return self.family.sample(self.data, signs, p, self.workers)[0]

    @cached_property
    def _dual_norms(self) -> Floats:
        return self.family.row_norms(self.data, np.inf)

    def sensitivity_and_ceiling(self, p: float, sharp: bool, rest: float) -> tuple[float, float]:
        """A draw is the largest signs @ (X @ b) over the unit ball, where abs(x @ b) <= dual_norm(x) for each row.

        With a bound on the ball's l2 radius, it is also at most that many times a Euclidean draw.
        """
        if rest:
            self.family.refuse()
        sensitivity = lp_norm(self._dual_norms, 2)
        ceiling = lp_norm(self._dual_norms, 1)
        if (radius := self.family.l2_bound) is not None:
            euclidean = Euclidean()._family(self.family.width)
            hs = euclidean.hs_norms(self.data, self.workers)
            spectra = euclidean.spectra(self.data, hs) if sharp else Spectra.of_traces(hs)
            sensitivity = min(sensitivity, radius * float(spectra.op[0]))
            ceiling = min(ceiling, radius * float(hs[0]))
        return sensitivity, ceiling * ROUND_UP
