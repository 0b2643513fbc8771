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

    def variables(self, latent: Floats, beta: Floats) -> Floats:
        """The x of a result of `with_constraints`, from a decomposition of beta over the sets that it began with."""
        sets, count = self.sets, len(latent)
        x = np.zeros(len(sets.members))
        x[:count] = np.where((sets.weights < np.inf)[sets.owners[:count]], latent, 0)
        x[count:] = (beta - sets.assemble(x))[sets.members[count:]]
        return x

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
        self.sets = form.sets
        self.form = form.with_constraints(family.free, None)
        self.blocks = blocks = self.form.sets
        self.penalty = self.form.penalty(None)
        self.factors = 1.0 if blocks.factors is None else blocks.factors
        self.is_plain = len(blocks.members) == blocks.width and blocks.is_ordered and blocks.factors is None
        # The step is exact only if a penalised block's members share one metric.
        curvatures = curvatures[blocks.members] * self.factors**2
        steepest = np.zeros(blocks.count)
        np.maximum.at(steepest, blocks.owners, curvatures)
        shared = np.where((blocks.weights > 0)[blocks.owners], steepest[blocks.owners], curvatures)
        super().__init__(family, 1, metric_for(shared, EVEN))
        self.diagonal = np.full(len(shared), self.metric)

    def to_coef(self, x: Floats) -> Floats:
        return x if self.is_plain else self.blocks.assemble(x)

    def from_gradient(self, z: Floats) -> Floats:
        return z if self.is_plain else z[self.blocks.members] * self.factors

    def variables(self, beta: Floats, latent: Floats | None = None) -> Floats:
        if latent is None or self.sets is not self.family:
            latent = self.sets.any_latent(beta)
        return self.form.variables(latent, beta)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        return self.penalty.stepped(self.diagonal, radius, np.zeros(len(point)), self.diagonal * point)

    def value(self, x: Floats) -> float:
        return float(self.penalty.values(np.ascontiguousarray(x)).sum())

    def to_latent(self, x: Floats) -> Floats:
        return x[: len(self.sets.members)] if self.sets is self.family else self.to_coef(x)
