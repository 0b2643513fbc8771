"""What goes into a solver and what comes out: plain arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from .._base.checks import Floats, Indices
from .._matrix.nonzeros import Sparse, SparseRows
from ..losses import Point
from ..losses.base import Intercept


class Start(NamedTuple):
    """A model to go on from. With several outputs, `coef` holds one after another."""

    coef: Floats
    latent: Floats | None = None  # its decomposition over the groups
    intercept: Intercept | None = None


class Diagnosis(NamedTuple):
    """What a method knows of a solution, beside its gap."""

    diverging: frozenset[int] = frozenset()  # the columns whose best coefficients are infinite
    is_forced: bool = False  # they diverge because they have the weight 0, and not because of alpha or the penalty
    obstacle: str | None = None  # why rounding may stop the method short, and the repair
    stationarity: float | None = None  # the distance from the first-order conditions, under a concave penalty


HEALTHY = Diagnosis()


class Status(Enum):
    CONVERGED = "converged"
    DIVERGING = "diverging"
    MAX_ITER = "max_iter"
    STALLED = "stalled"


@dataclass(slots=True)
class Solution:
    """A method's result at one alpha, in its own units."""

    coef: Sparse
    latent: Sparse
    point: Point
    gap: float  # relative to the method's yardstick
    dual_scale: float  # the dual point is this times the residual
    n_iter: int = 0
    norms: Floats | None = None  # of the groups, where they cannot be found from `latent`
    diagnosis: Diagnosis = HEALTHY

    @classmethod
    def of(
        cls, coef: Floats, latent: Floats, point: Point, gap: float, dual_scale: float, n_iter: int = 0
    ) -> "Solution":
        return cls(Sparse.of(coef), Sparse.of(latent), point, gap, dual_scale, n_iter)


@dataclass(slots=True)
class Solutions:
    """A stretch of a method's path, with a row or an entry for each alpha."""

    coefs: SparseRows
    latents: SparseRows
    intercepts: Floats
    losses: Floats
    gaps: Floats
    dual_scales: Floats
    n_iter: Indices
    diagnoses: Sequence[Diagnosis]
    duals: Floats | Sequence[Floats] | None  # a list holds lazy arrays, which are in the user's units already
    norms: Floats | None = None

    @classmethod
    def of(cls, solutions: list[Solution], duals: bool) -> "Solutions":
        return cls(
            SparseRows.of([each.coef for each in solutions]),
            SparseRows.of([each.latent for each in solutions]),
            np.array([each.point.intercept for each in solutions]),
            np.array([each.point.value for each in solutions]),
            np.array([each.gap for each in solutions]),
            np.array([each.dual_scale for each in solutions]),
            np.array([each.n_iter for each in solutions]),
            [each.diagnosis for each in solutions],
            np.array([each.dual_scale * each.point.residual for each in solutions]) if duals else None,
            None if solutions[0].norms is None else np.array([each.norms for each in solutions]),
        )


@dataclass(slots=True)
class Answer:
    """A solver's result at one alpha, in the user's units. Reductions rewrite it on its way out."""

    coef: Sparse
    latent: Sparse
    intercept: Intercept
    loss: float
    gap: float
    dual_scale: float
    n_iter: int
    diagnosis: Diagnosis
    dual: Floats | None
    norms: Floats | None
    orthonormal: Sparse | None = None  # the latent vector in the groups' own orthonormal bases

    @property
    def start(self) -> Start:
        return Start(self.coef.dense(), self.latent.dense(), self.intercept)

    def status(self, tol: float, max_iter: int) -> Status:
        if self.diagnosis.diverging:
            return Status.DIVERGING
        if self.gap <= tol and (self.diagnosis.stationarity or 0) <= tol:
            return Status.CONVERGED
        return Status.MAX_ITER if self.n_iter >= max_iter else Status.STALLED
