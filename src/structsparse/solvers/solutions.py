"""What goes into a solver and what comes out: plain arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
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
    dual: Floats | None = None  # for a loss with a corner, where the model does not determine it


class Diagnosis(NamedTuple):
    """What a method knows of a solution, beside its gap."""

    diverging: frozenset[int] = frozenset()  # the columns whose best coefficients are infinite
    is_forced: bool = False  # they diverge because they have the weight 0, and not because of alpha or the penalty
    obstacle: str | None = None  # why rounding may stop the method short, and the repair
    stationarity: float | None = None  # the distance from the first-order conditions, under a concave penalty


HEALTHY = Diagnosis()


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
    """A stretch of a path, with a row or an entry for each alpha.

    A method gives it in its own units, and a solver in the user's. Reductions rewrite it on its way out.
    """

    coefs: SparseRows
    latents: SparseRows
    intercepts: Floats
    losses: Floats
    gaps: Floats
    dual_scales: Floats
    n_iter: Indices
    diagnoses: Sequence[Diagnosis]
    duals: Floats | Sequence[Floats | partial[Floats]] | None  # those in a list are in the user's units already
    norms: Floats | None = None
    orthonormal: SparseRows | None = None  # the latent vectors in the groups' own orthonormal bases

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

    @classmethod
    def joined(cls, parts: Sequence["Solutions"]) -> "Solutions":
        """The dual points are not copied, since they may be as large as X."""
        first = parts[0]
        if len(parts) == 1:
            return first
        coefs = SparseRows.joined([part.coefs for part in parts])
        is_shared = any(part.latents is part.coefs for part in parts) and all(
            part.latents is part.coefs or not (len(part.latents.values) or len(part.coefs.values)) for part in parts
        )
        return cls(
            coefs,
            coefs if is_shared else SparseRows.joined([part.latents for part in parts]),
            np.concatenate([part.intercepts for part in parts]),
            np.concatenate([part.losses for part in parts]),
            np.concatenate([part.gaps for part in parts]),
            np.concatenate([part.dual_scales for part in parts]),
            np.concatenate([part.n_iter for part in parts]),
            list(chain.from_iterable(part.diagnoses for part in parts)),
            None if first.duals is None else [each for part in parts if part.duals is not None for each in part.duals],
            None if first.norms is None else np.concatenate([part.norms for part in parts]),
            first.orthonormal and SparseRows.joined([part.orthonormal for part in parts if part.orthonormal]),
        )

    def part(self, first: int, stop: int) -> "Solutions":
        """At some of the alphas. It keeps no share in the others' coefficients."""
        return Solutions(
            self.coefs.part(first, stop),
            self.latents.part(first, stop),
            self.intercepts[first:stop],
            self.losses[first:stop],
            self.gaps[first:stop],
            self.dual_scales[first:stop],
            self.n_iter[first:stop],
            self.diagnoses[first:stop],
            None if self.duals is None else self.duals[first:stop],
            None if self.norms is None else self.norms[first:stop],
            self.orthonormal and self.orthonormal.part(first, stop),
        )

    def __len__(self) -> int:
        return len(self.gaps)

    def dual(self, index: int) -> Floats:
        """One that was put off is computed now."""
        assert self.duals is not None
        dual = self.duals[index]
        return dual() if isinstance(dual, partial) else dual

    def start(self, index: int) -> Start:
        return Start(self.coefs.row(index).dense(), self.latents.row(index).dense(), self.intercepts[index])

    def converged(self, tol: float) -> list[bool]:
        return [
            gap <= tol and not diagnosis.diverging and (diagnosis.stationarity or 0) <= tol
            for gap, diagnosis in zip(self.gaps.tolist(), self.diagnoses, strict=True)
        ]
