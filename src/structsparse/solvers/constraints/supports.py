"""Fits without a penalty, on a choice of groups. Their "loss" includes the ridge."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Indices
from ...losses import Point
from ...structures.sets import SetFamily
from ..base import LinearSolver, Sparse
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

    def __init__(self, solver: LinearSolver) -> None:
        assert isinstance(solver.family, SetFamily)
        self.solver = solver
        self.family = family = solver.family
        useful = solver.design.scale > 0
        useful[family.free] = False
        self.useful = useful
        self.sizes = np.bincount(family.owners[useful[family.members]], minlength=family.count)
        self.candidates = np.flatnonzero((self.sizes > 0) & (family.weights < np.inf))
        self.fits = 0

    def members(self, group: int) -> Indices:
        """The group's columns that are neither constant nor in every fit."""
        columns = self.family.members[self.family.starts[group] : self.family.starts[group + 1]]
        return columns[self.useful[columns]]

    def columns(self, groups: Iterable[int]) -> Indices:
        return np.unique(np.concatenate([self.solver.free.columns, *map(self.members, groups)]))

    def largest(self, latent: Floats, k: int) -> list[int]:
        """The candidates with the k largest parts, if so many are not zero."""
        spreads = self.solver.design.spreads[self.family.members]
        sizes = self.family.part_norms(latent * spreads)[self.candidates]
        order = np.argsort(-sizes, kind="stable")[:k]
        return self.candidates[order[sizes[order] > 0]].tolist()

    def fit(self, groups: Iterable[int]) -> Support:
        solver = self.solver
        groups = tuple(sorted(groups))
        self.fits += 1
        method = solver.minimizer(self.columns(groups), solver.terms.ridge)
        point, values, is_optimal = method.minimize(solver.null, np.zeros(len(method.columns)))
        value = point.value + ridge_term(solver.terms.ridge, values)
        entries = Sparse((solver.design.d,), method.columns, values)
        lower = value if is_optimal and point.balanced else 0.0
        return Support(groups, entries, point, value, lower, frozenset(method.separating))
