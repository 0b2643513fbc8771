"""The sum of the groups' norms, with overlap: trees, the sparse group Lasso."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import islice

import numpy as np

from structsparse_ext._partition import Partition
from structsparse_ext._sampler import ForestPlan, HeldPlan, OverlapPlan
from structsparse_ext._sets import Sets

from .._base.checks import ConvergenceWarning, Floats, Indices, sum_by, warn
from .._base.report import interval
from .._base.threads import spans
from .._matrix.data import CHUNK, Data, reciprocal_power_of_two
from .._sampler.held import found, sample_forest, sample_scaled
from .._sampler.plans import gathering_cost
from .._sampler.signs import Signs
from .base import Bracket
from .disjoint_steps import PartitionProximal
from .forest import Forest, TreeProximal, forest_of
from .grouping import Grouping
from .parts import SlicedParts
from .reweighting import reweight
from .sets import SetFamily, partition_of
from .steps import Proximal, metric_for
from .sum_steps import DualAscent, GroupReweighting

DUAL_TOL = 1e-9
MAX_DUAL_STEPS = 10_000
# Splitting by weight / size**power is tight if one column of each group dominates (0), if its columns
# are independent (1/4), or if they move as one (1/2).
SPLIT_POWERS = (0, 0.25, 0.5)


class SumOfGroups(Grouping):
    """The norm sum(weights[g] * norm(beta[group g])). A model's *zeros* are a union of groups.

    It takes the arguments of `Groups`. A weight of inf forces the group's columns to 0, and a column is
    unpenalised if all its groups have weight 0. Only q = 1 is defined.

    `dual_norm` is exact if any two groups are disjoint or nested, and else the upper end of a proved bracket.
    `hs_norms` and the bounds use operators that split each column among its groups by weight, whose dual norm is
    never smaller. So does the sampler if groups overlap in part and `rtol` is not given; it then sets `is_surrogate`.

    Parameters
    ----------
    groups, weights, uncovered
        As in `Groups`.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0], ss.SumOfGroups([[0, 1], [1]])), 4)
    9.0
    """

    def _family_of(self, width: int, starts: Indices, members: Indices, weights: Floats) -> SetFamily:
        return SumFamily(width, starts, members, weights)


def _fractions(members: Indices, claims: Floats) -> Floats:
    """Each member's part of its column, in proportion to the claims; 0 without a claim."""
    return np.divide(claims, sum_by(members, claims)[members], out=np.zeros(len(claims)), where=claims > 0)


class Splits(SetFamily):
    """Several splits of the columns. Each bounds the dual norm from above, so a draw takes the least."""

    def __init__(self, width: int, starts: Indices, members: Indices, weights: Floats, splits: list[Floats]) -> None:
        super().__init__(width, starts, members, weights, splits[0])
        self.others = [SetFamily(width, starts, members, weights, factors) for factors in splits[1:]]

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        draws, hs = super().sample(data, signs, p, workers)
        for other in self.others:
            draws = np.minimum(draws, other.sample(data, signs, p, workers)[0])
        return draws, hs


class SumFamily(SetFamily):
    """As a `SetFamily`, the split operators. Its latent vector is beta itself."""

    is_surrogate = True
    factors: Floats

    def __init__(self, width: int, starts: Indices, members: Indices, weights: Floats) -> None:
        member_weights = np.repeat(weights, np.diff(starts))
        self.dropped = np.bincount(members, minlength=width) == 0
        self.dropped[members[member_weights == np.inf]] = True
        self.paying = (member_weights > 0) & ~self.dropped[members]
        free = (np.bincount(members[self.paying], minlength=width) == 0) & ~self.dropped
        factors = _fractions(members, np.where(self.paying, member_weights, 0)) + free[members]
        super().__init__(width, starts, members, weights, factors)
        self.free = np.flatnonzero(free)
        self.unpenalized = bool(free.any())
        self.plain = Sets(width, starts, members, np.ones(self.count))
        self._forest_plans: dict[int, ForestPlan] = {}

    def check_exponent(self, p: float) -> None:
        if p != np.inf:
            raise ValueError("SparseGroups, SumOfGroups and Tree are defined only for q = 1")

    @cached_property
    def forest(self) -> Forest | None:
        """The groups that cost something, if there are some and any two are disjoint or nested."""
        if not self.paying.any():
            return None
        return forest_of(self.width, self.owners[self.paying], self.members[self.paying], self.weights)

    @property
    def draws_are_bounds(self) -> bool:
        return self.forest is None and not self.tolerance and bool(self.paying.any())

    def within(self, tolerance: float) -> "SumFamily":
        if not self.draws_are_bounds:
            return self
        bracketed = copy(self)
        bracketed.tolerance = tolerance
        return bracketed

    def _held_plan(self, spare_rows: int = 0) -> HeldPlan | None:
        """None if the split operators are sampled. They are exact where no group holds another."""
        if self.tolerance:
            return OverlapPlan(self.owners[self.paying], self.members[self.paying], self.weights, self.tolerance)
        if self.forest is None or len(self.forest.parents) == self.forest.trees.count:
            return None
        if spare_rows not in self._forest_plans:
            self._forest_plans[spare_rows] = ForestPlan(self.forest, spare_rows)
        return self._forest_plans[spare_rows]

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        plan = self._held_plan(gathering_cost(data) // signs.per_round)
        if isinstance(plan, ForestPlan):
            return sample_forest(self.kernel, plan, data, signs, workers)
        return (
            sample_scaled(self.kernel, plan, data, signs, workers) if plan else super().sample(data, signs, p, workers)
        )

    def draws_of(self, sums: Floats, p: float) -> Floats:
        bounds = super().draws_of(sums, p)
        if not ((plan := self._held_plan()) and bounds.max() < np.inf):
            return bounds
        return found(plan.draws_of(sums, float(reciprocal_power_of_two(bounds.max()))))

    def sensitivity(self, hs: Floats) -> float:
        return plan.sensitivity(hs) if isinstance(plan := self._held_plan(), ForestPlan) else np.inf

    def spanning(self, outputs: int) -> "SumFamily":
        return SumFamily(self.width * outputs, self.starts * outputs, self._in_outputs(outputs), self.weights)

    def by_output(self, latent: Floats, outputs: int) -> Floats:
        return latent.reshape(outputs, -1)

    def penalized_only(self) -> SetFamily:
        claims = np.where(self.paying, self.weights[self.owners], 0)
        sizes = np.maximum(sum_by(self.owners, self.paying), 1)[self.owners]
        splits = [_fractions(self.members, claims / sizes**power) for power in SPLIT_POWERS]
        if np.allclose(splits[0], splits[-1], rtol=0.01, atol=0):  # groups that meet are of a size
            del splits[1:]
        return Splits(self.width, self.starts, self.members, np.where(self.weights > 0, self.weights, np.inf), splits)

    def part_norms(self, latent: Floats) -> Floats:
        return self.plain.norms(latent)

    @cached_property
    def penalty_kernel(self) -> Sets:
        return Sets(self.width, self.starts, self.members, self.weights)

    @cached_property
    def reachable(self) -> Indices:
        return np.flatnonzero(~self.dropped)

    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        return latent * scale

    def latent(self, eta: Floats, z: Floats) -> Floats:
        return self.covariance(eta) * z

    def with_free(self, latent: Floats, beta: Floats) -> Floats:
        latent[self.free] = beta[self.free]
        return latent

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return SlicedParts(latent[self.members], self.starts)

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        return self.exactly(np.inf if beta[self.dropped].any() else float(self.penalties(beta).sum()), beta)

    def vector_dual_norm(self, z: Floats, p: float) -> float:
        if self.forest is not None:
            return float(self._forest_dual_norms(z[None])[0]) if np.isfinite(z).all() else np.nan
        lower, upper = self.dual_bracket(z, DUAL_TOL)
        if upper - lower > 1e-6 * upper:
            warn(f"the dual norm is only known to lie in {interval(lower, upper)}", ConvergenceWarning)
        return upper

    def dual_norms(self, rows: Data, p: float, workers: int) -> Floats:
        rows.require_finite()
        if self.forest is None:
            return np.array([self.dual_norm(rows.raw(slice(i, i + 1))[0], p, 1) for i in range(rows.n)])
        return np.concatenate([self._forest_dual_norms(rows.raw(span)) for span in spans(rows.n, CHUNK // self.width)])

    def _forest_dual_norms(self, rows: Floats) -> Floats:
        assert self.forest is not None
        norms = self.forest.penalty(self.forest.trees).largest_scores(np.ascontiguousarray(rows))
        return np.where(rows[:, self.free].any(axis=1), np.inf, norms) if self.unpenalized else norms

    def dual_bracket(self, z: Floats, tol: float) -> tuple[float, float]:
        """Any split of z among the groups bounds it from above, and any beta from below."""
        by_weight = self.kernel.dual_norm(z, np.inf)
        if not 0 < by_weight < np.inf:
            return by_weight, by_weight
        z = np.where(self.dropped, 0, z)
        unit = float(reciprocal_power_of_two(np.abs(z).max()))
        z *= unit
        largest = self.weights[self.weights < np.inf].max()
        weights = np.where(self.weights < np.inf, self.weights / largest, 0)
        squares = weights[self.owners] ** 2 * self.paying

        def evaluate(eta: Floats) -> tuple[Floats, tuple[float, float]]:
            totals = np.bincount(self.members, squares / eta[self.owners], self.width)
            beta = np.divide(z, totals, out=np.zeros_like(z), where=totals > 0)
            sizes = weights * self.plain.norms(beta)
            return sizes / sizes.max(), (float(z @ beta / sizes.sum()), float((sizes / eta).max()))

        lower, upper = 0.0, by_weight * unit * largest
        for below, above in islice(reweight(evaluate, np.ones(self.count), 1e-60), MAX_DUAL_STEPS):
            lower, upper = max(lower, below), min(upper, above)
            if upper - lower <= tol * upper:
                break
        return lower / unit / largest, upper * (1 + self.rounding) / unit / largest

    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        metric = metric_for(curvatures, GroupReweighting.EVEN)
        if not isinstance(metric, float):
            return GroupReweighting(self, self.plain, metric)
        return DualAscent(self, self.plain) if self.forest is None else TreeProximal(self, self.forest)

    def plain_proximal(self, q: float) -> Proximal:
        if (forest := self.forest) is None or not forest.is_flat:
            return self.proximal()
        trees = forest.trees
        l1_weights = np.where(self.dropped, np.inf, 0)
        l1_weights[trees.members] = forest.l1_weights
        columns = Partition(np.arange(self.width + 1), np.arange(self.width), l1_weights)
        groups = partition_of(self.width, trees.starts, trees.members, trees.weights, 0.0)
        return PartitionProximal(self, columns, groups)
