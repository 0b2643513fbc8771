"""Norms that split into blocks, in the form that the solvers take."""

from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.penalty import GroupPenalty, Penalty, SparseGroupPenalty

from .._base.checks import Floats, Indices, Mask
from .base import Family
from .forest import Forest
from .linear import LinearFamily
from .sets import SetFamily
from .steps import Proximal, metric_for
from .sum_of_groups import SumFamily

EVEN = 2  # the step costs no more in a metric
# A tree's columns share one step size, so sweeps slow down as their standard deviations differ. Newton steps make up
# for much of that. Beyond these ratios, proximal gradients in a metric do better.
MAX_SPREAD_RATIO = 4
MAX_SPREAD_RATIO_WITH_NEWTON = 1000


class BlockForm(NamedTuple):
    """The norm is the least penalty of the x with sets.assemble(x) = beta. Free columns need not be in any set.

    The penalty is that of the forest, or else sets.penalties(x).sum() + l1_weights @ abs(x).
    """

    sets: SetFamily
    l1_weights: Floats | None = None  # one per member
    forest: Forest | None = None

    @property
    def takes_newton_steps(self) -> bool:
        """Where one tree holds most of the columns, sweeps are full gradient steps, and Newton's do not pay."""
        return self.forest is None or 2 * self.forest.trees.sizes.max() <= len(self.sets.members)

    def majorant(self, x: Floats) -> tuple[Floats | None, Floats | float]:
        """An l1 weight for each member and a ridge for each column, which stand in for all but the blocks' l2 norms.

        Newton steps know only those three terms. Up to a constant, their sum bounds the penalty, and touches it at x.
        """
        if self.forest is None:
            return self.l1_weights, 0.0
        l1_weights, ridges = self.forest.penalty(self.sets).majorant(x)
        return l1_weights, self.sets.assemble(ridges)

    def with_constraints(self, free: Indices, positive: Mask | None) -> "BlockForm":
        """With the unpenalised columns as one last block of weight 0, and ready for sign constraints."""
        sets, l1_weights, forest = self
        if l1_weights is None and positive is not None:  # like an l1 term, signs forbid rotating a block
            l1_weights = np.zeros(len(sets.members))
        if len(free) or not sets.weights.all():
            sets = SetFamily(
                sets.width,
                np.append(sets.starts, sets.starts[-1] + len(free)),
                np.append(sets.members, free),
                np.append(np.where(sets.weights > 0, sets.weights, np.inf), 0 if len(free) else np.inf),
            )
            if l1_weights is not None:
                l1_weights = np.append(l1_weights, np.zeros(len(free)))
        return BlockForm(sets, l1_weights, forest)

    def penalty(self, positive: Mask | None) -> Penalty:
        """The compiled penalty of a result of `with_constraints`. `positive` marks columns."""
        sets = self.sets
        positive = None if positive is None else positive[sets.members]
        if self.forest is not None:
            return self.forest.penalty(sets, positive)
        if self.l1_weights is not None:
            return SparseGroupPenalty(sets.kernel, sets.weights, self.l1_weights, positive)
        return GroupPenalty(sets.kernel, sets.weights)


def blocks_of(family: Family, stds: Floats | None = None) -> BlockForm | None:
    """The norm at q = 1, if it splits into blocks.

    Trees count as blocks only for the compiled loop, which says so by giving the columns' standard deviations.
    """
    if not isinstance(family, SumFamily):
        return BlockForm(family) if isinstance(family, SetFamily) else None
    if (forest := family.forest) is None:
        return None
    if forest.is_flat:
        return BlockForm(forest.trees, forest.l1_weights if forest.l1_weights.any() else None)
    form = BlockForm(forest.trees, None, forest)
    ratio = MAX_SPREAD_RATIO_WITH_NEWTON if form.takes_newton_steps else MAX_SPREAD_RATIO
    return form if stds is not None and _are_within(ratio, forest.trees, stds) else None


def _are_within(ratio: float, trees: SetFamily, stds: Floats) -> bool:
    """Whether the spreads of each tree's columns, but for the constant ones, differ by at most that ratio."""
    stds = stds[trees.members]
    largest = np.maximum.reduceat(stds, trees.starts[:-1])[trees.owners]
    return bool(((stds == 0) | (ratio * stds >= largest)).all())


class BlockSteps(Proximal):
    """The proximal step of all blocks at once. The variables are their members, and then the unpenalised columns."""

    family: LinearFamily

    def __init__(self, family: LinearFamily, curvatures: Floats) -> None:
        form = blocks_of(family)
        assert form is not None
        self.sets = sets = form.sets
        self.l1_weights = form.l1_weights
        self.count = len(sets.members)
        self.paying = (sets.weights > 0) & (sets.weights < np.inf)
        self.weights = np.where(self.paying, sets.weights, 0)
        self.is_plain = self.count == sets.width and sets.is_ordered and sets.factors is None and not family.unpenalized
        steepest = np.zeros(sets.count)
        np.maximum.at(steepest, sets.owners, curvatures[sets.members] * self._factors**2)
        # The step is exact only if a block's members share one metric.
        metric = metric_for(np.append(steepest, curvatures[family.free]), EVEN)
        self.block_metric = metric if isinstance(metric, float) else metric[: sets.count]
        if not isinstance(metric, float):
            metric = np.append(metric[sets.owners], metric[sets.count :])
        super().__init__(family, 1, metric)

    @property
    def _factors(self) -> Floats | float:
        return 1.0 if self.sets.factors is None else self.sets.factors

    def to_coef(self, x: Floats) -> Floats:
        if self.is_plain:
            return x
        coef = self.sets.assemble(x[: self.count])
        coef[self.family.free] += x[self.count :]
        return coef

    def from_gradient(self, z: Floats) -> Floats:
        return z if self.is_plain else np.append(z[self.sets.members] * self._factors, z[self.family.free])

    def variables(self, beta: Floats) -> Floats:
        return self.from_latent(self.sets.any_latent(beta), beta)

    def from_latent(self, latent: Floats, beta: Floats) -> Floats:
        """From a decomposition over the block form's sets."""
        members = latent * self.paying[self.sets.owners]
        return np.append(members, (beta - self.sets.assemble(members))[self.family.free])

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        x = point.copy()
        members = x[: self.count]
        if self.l1_weights is not None:
            cuts = radius * self.l1_weights / np.broadcast_to(self.metric, len(x))[: self.count]
            members -= np.clip(members, -cuts, cuts)
        cuts = radius * self.weights / self.block_metric
        norms = self.sets.part_norms(members)
        kept = np.divide(norms - cuts, norms, out=np.zeros(len(norms)), where=self.paying & (norms > cuts))
        members *= kept[self.sets.owners]
        return x

    def value(self, x: Floats) -> float:
        members = x[: self.count]
        l1_term = 0.0 if self.l1_weights is None else self.l1_weights @ np.abs(members)
        return float(self.weights @ self.sets.part_norms(members) + l1_term)

    def to_latent(self, x: Floats) -> Floats:
        return x[: self.count] if self.sets is self.family else self.to_coef(x)
