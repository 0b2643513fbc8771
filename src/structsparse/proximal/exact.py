"""Closed forms and finite algorithms."""

from abc import abstractmethod

import numpy as np

from structsparse_ext._partition import Partition

from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.data import CHUNK, reciprocal_power_of_two
from ..structures.disjoint_steps import shrunk
from ..structures.sets import SetFamily, partition_of
from ..structures.sparse_group_form import SparseGroupForm
from ..structures.sum_of_groups import SumFamily
from ..structures.sum_steps import DualAscent
from ..structures.wedge import WedgeProximal, levels
from .base import Effort, Method, Reals, require_finite
from .gaps import Found


def shares_within(ratios: Floats, weights: Floats, radii: Floats) -> Floats:
    """For each row, max(1 - t / ratios, 0) at the t >= 0 where sum(weights**2 * max(ratios - t, 0)) = radius.

    Only differences of neighbouring ratios are added up, so a radius far below them loses nothing.
    """
    order = np.argsort(-ratios, axis=1)
    falling = np.take_along_axis(ratios, order, 1)
    slopes = np.cumsum(weights[order] ** 2, axis=1)
    reached = np.zeros(ratios.shape)  # the sum, at t = falling
    np.cumsum(slopes[:, :-1] * (falling[:, :-1] - falling[:, 1:]), axis=1, out=reached[:, 1:])
    last = np.arange(len(ratios)), np.count_nonzero(reached <= radii[:, None], axis=1) - 1
    least = falling[last][:, None]
    below = ((radii - reached[last]) / slopes[last])[:, None]
    shares = np.divide(
        ratios - least + below, ratios, out=np.zeros(ratios.shape), where=(ratios >= least) & (ratios > 0)
    )
    return np.minimum(shares, 1)


class Thresholding(Method):
    """A step multiplies each column by max(1 - step / ratio, 0), with one ratio for each block of columns."""

    weights: Floats  # of the blocks; the norm is sum(weights**2 * ratios)
    blocks: Indices  # of each column

    @abstractmethod
    def ratios(self, rows: Floats) -> Floats: ...

    def to_surface(self, rows: Reals, radius: float, tol: float, max_iter: int) -> float:
        for span in spans(len(rows), CHUNK // self.family.width):
            v = np.where(self.penalized, rows[span], 0).astype(np.float64, copy=False)
            units = reciprocal_power_of_two(np.abs(v).max(axis=1))
            shares = shares_within(self.ratios(v * units[:, None]), self.weights, radius * units)
            np.copyto(rows[span], v * shares[:, self.blocks] + 0.0, where=self.penalized)
        return 0.0


class DisjointGroups(Thresholding):
    def __init__(self, family: SetFamily, partition: Partition) -> None:
        super().__init__(family, 1.0)
        self.partition = partition
        self.rounding = family.rounding
        # The ratio of a free or a dropped group is 0, so its weight plays no part.
        self.weights = np.where((family.weights > 0) & (family.weights < np.inf), family.weights, 1)
        self.blocks = np.zeros(family.width, np.int64)
        self.blocks[family.members] = family.owners

    def ratios(self, rows: Floats) -> Floats:
        return self.partition.lengths(rows)[:, : len(self.weights)] / self.weights

    def norms(self, rows: Reals, tol: float) -> Floats:
        return self.partition.norms(rows) * (1 + self.rounding)

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        x = np.empty_like(v)
        self.partition.shrink(v[None], step, x[None])
        return Found(x)

    def prox(self, rows: Reals, step: float, out: Reals, tol: float, max_iter: int) -> float:
        _shrink(self.partition, rows, step, out)
        return 0.0


class SparseDisjointGroups(Method):
    """The columns shrink, and then the groups."""

    def __init__(self, family: SumFamily, form: SparseGroupForm) -> None:
        super().__init__(family, 1.0)
        l1_weights = np.where(family.dropped, np.inf, 0)
        l1_weights[form.members] = form.l1_weights
        self.columns = Partition(np.arange(family.width + 1), np.arange(family.width), l1_weights)
        self.groups = partition_of(family.width, form.starts, form.members, form.weights, 0.0)

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        x = np.empty_like(v)
        self.prox(v[None], step, x[None], *effort)
        return Found(x)

    def prox(self, rows: Reals, step: float, out: Reals, tol: float, max_iter: int) -> float:
        _shrink(self.columns, rows, step, out)
        self.groups.shrink(out, step, out)
        return 0.0


def _shrink(partition: Partition, rows: Reals, step: float, out: Reals) -> None:
    if out is rows:  # an error must leave the input whole
        require_finite(rows)
    if not partition.shrink(rows, step, out):
        require_finite(rows)


class WedgeLevels(Thresholding):
    def __init__(self, steps: WedgeProximal) -> None:
        super().__init__(steps.family, 1.0)
        self.steps = steps
        self.weights = np.ones(steps.family.width)
        self.blocks = steps.family.columns

    def ratios(self, rows: Floats) -> Floats:
        return np.array([levels(row) for row in rows])

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        return Found(self.steps.step(v, step, 0.0))


class Tree(Method):
    """Groups that are disjoint or nested shrink once each, from the leaves up."""

    family: SumFamily

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        return Found(DualAscent(self.family, 1.0).step(v, step, 0.0))


class PowerOfGroups(Method):
    """Disjoint groups at q >= 2, where the groups' new lengths follow from one root."""

    family: SetFamily

    def step(self, v: Floats, step: float, effort: Effort) -> Found:
        family = self.family
        sizes = family.penalties(v[family.members])
        live = np.flatnonzero(sizes)
        kept = np.zeros(family.count)
        kept[live] = shrunk(sizes[live], family.weights[live] ** -2, step, self.q) / sizes[live]
        return Found(v * family.assemble(kept[family.owners]))
