"""Complementary half-samples, and the first groups to enter the path of each.

What a half chooses depends on its own rows alone, its alphas included. That makes two disjoint halves independent.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._base.checks import Floats, Indices, Mask, plain_array
from .._base.threads import spans
from ..fitting import Fit
from ..fitting.fitter import Fitter
from ..fitting.prepare import Call
from ..fitting.setting import Setting
from ..losses.base import checked_offset
from ..losses.survival import survival
from ..solvers.options import normalized_weights
from ..solvers.problem import Problem
from ..structures import Kernels

if TYPE_CHECKING:
    from ..fitting.folds import Folds

ALPHAS_PER_COUNT = 5  # alphas that are fitted before the groups are counted
# A step at which too many groups enter is cut into so many parts, at most so many times over.
PARTS = 8
REFINEMENTS = 4


def folds_of(problem: Problem, setting: Setting, call: Call) -> "Folds":
    """The same problem on plain arrays, whose rows can be picked."""
    from ..fitting.folds import Folds  # it loads SciPy, which importing the package must not

    X, y, _, sample_weight, _, offset, _ = call
    structure = setting.structure
    X = np.asarray(X) if isinstance(structure, Kernels) and isinstance(structure.kernels, str) else problem.data.array
    targets = survival(y).records() if setting.loss_function.kind == "survival" else plain_array(y, "y")
    options = replace(problem.options, positive=False if problem.positive is None else problem.positive)
    weights = normalized_weights(sample_weight, problem.data.n)
    offsets = None if offset is None else checked_offset(offset, (problem.data.n, *np.shape(problem.null.intercept)))
    return Folds(Call(X, targets, structure, weights, options, offsets), 1, needs_grid=False)


def strata_of(folds: "Folds", stratify: bool, units: Indices) -> list[Indices]:
    """The units that have weight: by class, or by event, or all together. `units` has each row's.

    A unit with several classes counts for the last of them. Its stratum must depend on its own rows alone.
    """
    rows = np.arange(len(folds.y)) if folds.weights is None else np.flatnonzero(folds.weights)
    kind = folds.setting.loss_function.kind
    if not stratify or kind == "numbers":
        return [np.unique(units[rows])]
    kinds = survival(folds.y).events if kind == "survival" else folds.y
    strata = np.full(units.max() + 1, -1)
    np.maximum.at(strata, units[rows], np.unique(kinds[rows], return_inverse=True)[1])
    return [np.flatnonzero(strata == code) for code in np.unique(strata[strata >= 0])]


def halves(strata: list[Indices], pairs: int, key: int | list[int]) -> Iterator[Indices]:
    """Pair after pair. Both halves have the same number of units from each stratum, so an odd one sits out."""
    rng = np.random.default_rng(key)
    for _ in range(pairs):
        yield from np.hstack([rng.permutation(units)[: len(units) // 2 * 2].reshape(2, -1) for units in strata])


def rows_of(chosen: Indices, units: Indices) -> Indices:
    """The rows of the chosen units, unit by unit in that order."""
    places = np.full(units.max() + 1, -1)
    places[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(places[units] >= 0)
    return rows[np.argsort(places[units[rows]], kind="stable")]


def mismatched_halves(strata: list[Indices], units: Indices, count: int, key: int) -> Iterator[tuple[Indices, Indices]]:
    """The rows of a half, and the same with the units in a random order. A unit's rows stay together, as its y does."""
    rng = np.random.default_rng([key, 1])
    for half in halves(strata, count // 2, [key, 2]):
        yield rows_of(half, units), rows_of(rng.permutation(half), units)


class Choice(NamedTuple):
    """Of one half-sample. `failure` says what did not converge."""

    groups: Mask
    fitted: bool
    failure: str | None


@dataclass(frozen=True)
class Race:
    """The `candidates` race to enter a path. `alphas` decrease, and are shares of alpha_max if `relative`."""

    folds: "Folds"
    column_names: tuple[object, ...] | None
    candidates: Mask
    max_groups: int
    alphas: Floats
    relative: bool

    def on(self, rows: Indices) -> Choice:
        return self._run(self.folds, rows)

    def on_mismatched(self, half: tuple[Indices, Indices]) -> Choice:
        """On the X of the first rows and the y of the second, where every group is false."""
        rows, donors = half
        order = np.arange(len(self.folds.y))
        order[rows] = donors
        folds = copy(self.folds)
        folds.shared = None  # these covariances are those of the true y
        folds.y = folds.y[order]
        folds.weights = None if folds.weights is None else folds.weights[order]
        folds.offset = None if folds.offset is None else folds.offset[order]
        return self._run(folds, rows)

    def _run(self, folds: "Folds", rows: Indices) -> Choice:
        chosen = np.zeros(len(self.candidates), bool)
        if folds.has_no_fit(rows):
            return Choice(chosen, False, None)
        try:
            fitter = folds.fitter_on(rows, 1)
            largest = fitter.alpha_max
        except ValueError as error:
            raise ValueError(f"a half-sample of {len(rows)} rows cannot be fitted: {error}") from error
        if largest == 0:  # as for a constant y
            return Choice(chosen, False, None)
        fitter.column_names = self.column_names
        alphas = self.alphas * largest if self.relative else self.alphas
        accepted: list[Fit] = []
        for _ in range(1 + REFINEMENTS):
            crowded = self._walk(fitter, alphas, chosen, accepted)
            if crowded is None:
                break
            last = min(accepted[-1].alpha, largest) if accepted else largest
            alphas = np.linspace(last, crowded, PARTS + 1)[1:]
            fitter.start_from(accepted[-1] if accepted else np.zeros(fitter.coef_shape))
        return Choice(chosen, True, fitter.failure(accepted))

    def _walk(self, fitter: Fitter, alphas: Floats, chosen: Mask, accepted: list[Fit]) -> float | None:
        """Adds to `chosen` and `accepted` until enough groups are in. Returns the alpha at which too many were."""
        for span in spans(len(alphas), ALPHAS_PER_COUNT):
            for fit in fitter.fits(alphas[span]):
                entered = chosen | ((fit.group_norms > 0) & self.candidates)
                count = np.count_nonzero(entered)
                if count > self.max_groups:
                    return fit.alpha
                chosen |= entered
                accepted.append(fit)
                if count == self.max_groups:
                    return None
        return None
