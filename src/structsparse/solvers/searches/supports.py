"""Fits without a penalty, on a choice of groups. Their "loss" includes the ridge."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Indices
from ..._matrix.nonzeros import Sparse
from ...losses import Point
from ...structures.sets import SetFamily
from ..methods.base import LinearMethod
from ..terms import ridge_term

Choice = tuple[int, ...]  # groups, in increasing order


class Support(NamedTuple):
    groups: Choice
    entries: Sparse
    point: Point
    value: float
    lower: float  # `value`, or 0 if the fit did not converge
    separating: frozenset[int]

    @property
    def coef(self) -> Floats:
        return self.entries.dense()


class Supports:
    """`candidates` are the groups that count. Those of weight 0 are in every fit, and those of weight inf in none."""

    def __init__(self, method: LinearMethod) -> None:
        assert isinstance(method.family, SetFamily)
        self.method = method
        self.family = family = method.family
        useful = method.design.scale > 0
        useful[family.free] = False
        self.useful = useful
        self.sizes = np.bincount(family.owners[useful[family.members]], minlength=family.count)
        self.candidates = np.flatnonzero((self.sizes > 0) & (family.weights < np.inf))
        self.fits = 0

    def members(self, groups: Indices) -> Indices:
        """Group after group, the columns that are neither constant nor in every fit."""
        columns = self.family.members[self.family.kernel.positions(groups)]
        return columns[self.useful[columns]]

    def columns(self, groups: Sequence[int]) -> Indices:
        return np.union1d(self.method.free.columns, self.members(np.array(groups, np.int64)))

    def largest(self, latent: Floats, k: int) -> list[int]:
        """The candidates with the k largest parts, if so many are not zero."""
        stds = self.method.design.stds[self.family.members]
        sizes = self.family.part_norms(latent * stds)[self.candidates]
        order = np.argsort(-sizes, kind="stable")[:k]
        return self.candidates[order[sizes[order] > 0]].tolist()

    def fit(self, groups: Iterable[int]) -> Support:
        method = self.method
        groups = tuple(sorted(groups))
        self.fits += 1
        minimizer = method.minimizer(self.columns(groups), method.terms.ridge)
        point, values, is_optimal = minimizer.minimize(method.null, np.zeros(len(minimizer.columns)))
        value = point.value + ridge_term(method.terms.ridge, values)
        entries = Sparse((method.design.d,), minimizer.columns, values)
        lower = value if is_optimal and point.intercept_optimal else 0.0
        return Support(groups, entries, point, value, lower, frozenset(minimizer.separating))
