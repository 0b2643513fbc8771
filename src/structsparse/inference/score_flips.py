"""The test given covariates: one sign for each independent unit flips its share of the efficient scores."""

from typing import TYPE_CHECKING

import numpy as np

from structsparse_ext._inference import EfficientScores

from .._base.checks import Floats, Indices
from .._matrix.data import CHUNK, Data
from .._sampler.flips import FlipGroup
from ..fitting.likelihood import FLAT
from .null_model import NullModel
from .resampling import Resampling, Squares
from .step_down import Roots

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class ScoreFlips(Resampling):
    """A column's square is scaled by its variance under the model. Its own draws would be too noisy a scale."""

    def __init__(self, data: Data, model: NullModel, groups: Indices | None, draws: int, key: int) -> None:
        super().__init__(data)
        fitted = model.loss, model.point, model.basis, model.curved, model.baseline
        self.scores = EfficientScores(self.data.matrix, self.means, self.units * self.varies, *fitted, groups)
        self.varies = self.scores.factors > 0
        self.flips = FlipGroup(draws, len(self.scores.multipliers), key)
        self.draws = self.flips.draws
        self.per_round = self.flips.per_round
        self.width = max(CHUNK // 8 // max(self.per_round, data.n), 8)

    def squares_in(self, round: int) -> Squares:
        sampler = self.flips.sampler(round, self.scores.multipliers)

        def squares(columns: Indices) -> Floats:
            shares = Data(self.scores.shares(columns).T)
            return self.flips.sums(sampler, shares, np.sqrt(self.scores.factors[columns]))[0] ** 2

        return squares


class ScoreRoots(Roots):
    """Standardised as the root of a chi-square with the group's effective degrees of freedom (Wilson and Hilferty)."""

    error = 0.0  # the level is not exact, and the leverages leave no ties

    def __init__(self, flips: ScoreFlips, members: "csr_array", workers: int) -> None:
        super().__init__(flips, members, workers)
        self.observed = np.cbrt(members @ flips.scores.observed / self.sizes)
        # A rare column that met none of the rare labels has only small residuals, and its draws would be too narrow.
        self.widening = 1 / np.cbrt(np.clip(members @ flips.scores.expected / self.sizes, FLAT, 1))
        self.variances = 2 / 9 * flips.scores.overlaps(members.indptr, members.indices)

    def moments(self) -> tuple[Floats, Floats, Floats]:
        return self.observed, 1 - self.variances, np.sqrt(self.variances)

    def _computed(self, groups: Indices, draws: slice) -> Floats:
        roots = super()._computed(groups, draws) * self.widening[groups, None]
        if draws.start == 0:
            roots[:, 0] = self.observed[groups]
        return roots
