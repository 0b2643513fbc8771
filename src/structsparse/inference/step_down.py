"""Westfall and Young's step-down p-values, a tile of groups and draws at a time. See docs/appendix/inference.md."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from structsparse_ext._inference import StepDown, add_moments

from .._base.checks import Floats, Indices
from .._base.threads import ordered_map, spans
from ..structures.linear import UNIT_ROUNDOFF
from .resampling import Resampling

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TILE = 2**19  # groups times draws in a task
MAX_KEPT = 2**22  # groups times draws; more are computed twice instead
MIN_SPREAD = 1e-3  # of a group's roots, which are near 1; rounding alone must not be standardised
SPARE_ROUNDINGS = 64  # for the levels of the transform, and the single operations around the sums


class Roots:
    """For each group and draw, the cube root of its columns' mean square. That is close to normal."""

    def __init__(self, resampling: Resampling, members: "csr_array", workers: int) -> None:
        """`members` is (groups, columns), with at least one entry in each row."""
        self.resampling = resampling
        self.members = members
        self.workers = workers
        self.sizes = np.diff(members.indptr)
        self.kept: Floats | None = None

    @property
    def error(self) -> float:
        """A bound on the rounding error of each root, and of their mean and standard deviation over the draws."""
        resampling = self.resampling
        roundings = resampling.terms + int(self.sizes.max()) + SPARE_ROUNDINGS
        before_root = 4 * roundings * UNIT_ROUNDOFF * resampling.reach
        moments = 4 * (resampling.draws + SPARE_ROUNDINGS) * UNIT_ROUNDOFF * resampling.reach ** (2 / 3)
        return before_root ** (2 / 3) + moments

    def tiles(self, order: Indices) -> Iterator[tuple[slice, slice, Floats]]:
        """Places in `order`, draws, and their roots. Each round goes through all of `order` before the next."""
        per_round = self.resampling.per_round
        batches = spans(len(order), TILE // per_round)
        tasks = ((batch, draws) for draws in spans(self.resampling.draws, per_round) for batch in batches)

        def tile(task: tuple[slice, slice]) -> tuple[slice, slice, Floats]:
            groups, draws = order[task[0]], task[1]
            return *task, self._computed(groups, draws) if self.kept is None else self.kept[groups, draws]

        return ordered_map(tile, tasks, self.workers if self.kept is None else 1)

    def moments(self) -> tuple[Floats, Floats, Floats]:
        """Each group's observed root, and the mean and standard deviation over all draws. Few roots are kept."""
        count, total = len(self.sizes), self.resampling.draws
        kept = np.empty((count, total)) if count * total <= MAX_KEPT else None
        observed, means, squares = np.zeros((3, count))
        for batch, draws, tile in self.tiles(np.arange(count)):
            if kept is not None:
                kept[batch, draws] = tile
            if draws.start == 0:
                observed[batch] = tile[:, 0]
            add_moments(tile, draws.start, means[batch], squares[batch])
        self.kept = kept
        return observed, means, np.sqrt(squares / total)

    def _computed(self, groups: Indices, draws: slice) -> Floats:
        squares = self.resampling.squares_in(draws.start // self.resampling.per_round)
        members = self.members[groups].tocsc()
        columns = np.flatnonzero(np.diff(members.indptr))
        sums = np.zeros((len(groups), draws.stop - draws.start))
        for span in spans(len(columns), self.resampling.width):
            piece = members[:, columns[span]]
            touched = np.unique(piece.indices)
            sums[touched] += piece[touched] @ squares(columns[span])
        sums /= self.sizes[groups, None]
        return np.cbrt(sums, out=sums)


def step_down(roots: Roots) -> Floats:
    """Three rows: the family-wise p-values, those of each group by itself, and the observed statistics."""
    observed, means, deviations = roots.moments()
    stds = np.hypot(deviations, MIN_SPREAD)
    counter = StepDown(observed, means, stds, roots.error / np.maximum(stds - roots.error, MIN_SPREAD))
    for batch, _, tile in roots.tiles(counter.order):
        counter.add(tile, batch.start)
    return np.vstack([counter.counts() / roots.resampling.draws, counter.statistics])
