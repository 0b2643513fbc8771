"""The sparse group Lasso: few groups, and few columns within each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from .._base.checks import Floats, Indices, number
from .._base.frames import Names
from .grouping import Grouping, Weights
from .groups import Groups
from .membership import WEIGHT_RANGE
from .parts import SlicedParts
from .sum_of_groups import SumFamily


class SparseGroups(Grouping):
    """The norm (1 - l1_ratio) * sum(weights[g] * norm(beta[group g])) + l1_ratio * sum(abs(beta)).

    It is `SumOfGroups` on the groups and the single columns, but `selected`, `group_norms` and `parts`
    count the groups only. Groups may overlap. Only q = 1 is defined.
    With several outputs a group's norm spans them all, and the l1 term takes each coefficient alone.

    Parameters
    ----------
    groups : array_like, list of lists or dict
        As in `Groups`.
    l1_ratio : float
        In [0, 1]. 0 leaves the sum of the groups' norms, and 1 the Lasso.
    weights : array_like, dict or str, optional
        As in `Groups`. A group of weight 0 still pays the l1 term. A weight of inf forces the
        group's columns to 0, at every `l1_ratio`.
    uncovered : str
        As in `Groups`. Columns that are "unpenalized" pay neither term.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0], ss.SparseGroups(["a", "a"], 0.5)), 4)
    6.0
    """

    l1_ratio: float
    _free_count: int  # of the last groups, which hold covariates or uncovered columns, and have no l1 term

    def __init__(self, groups: Any, l1_ratio: float, weights: Weights = None, *, uncovered: str = "error") -> None:
        super().__init__(groups, weights, uncovered=uncovered)
        self._set(l1_ratio=_checked_ratio(l1_ratio), _free_count=0)

    @classmethod
    def _from_groups(cls, groups: Groups, l1_ratio: float) -> Self:
        structure = object.__new__(cls)
        structure._set(**groups.__getstate__(), l1_ratio=_checked_ratio(l1_ratio), _free_count=0)
        return structure

    @classmethod
    def from_sizes(cls, sizes: Iterable[int], l1_ratio: float, weights: Weights = None) -> Self:  # type: ignore[override]
        """Consecutive groups of the given sizes."""
        return cls._from_groups(Groups.from_sizes(sizes, weights), l1_ratio)

    @classmethod
    def from_prefixes(  # type: ignore[override]
        cls,
        columns: Iterable[str],
        l1_ratio: float,
        weights: Weights = None,
        *,
        sep: str = "_",
        prefixes: Iterable[str] | None = None,
    ) -> Self:
        """The groups of `Groups.from_prefixes`."""
        return cls._from_groups(Groups.from_prefixes(columns, weights, sep=sep, prefixes=prefixes), l1_ratio)

    @classmethod
    def from_gmt(  # type: ignore[override]
        cls,
        path: str | os.PathLike[str],
        l1_ratio: float,
        weights: Weights = None,
        *,
        uncovered: str = "error",
        covariates: Iterable[str] = (),
        columns: Iterable[str] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """The groups of `Groups.from_gmt`."""
        groups = Groups.from_gmt(path, weights, uncovered=uncovered, covariates=covariates, encoding=encoding)
        structure = cls._from_groups(groups, l1_ratio)
        return structure if columns is None else structure.for_columns(columns)

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, l1_ratio={self.l1_ratio:g})"

    def _spelled_out(self, starts: Indices, members: Indices, width: int, columns: Names | None) -> Self:
        resolved = super()._spelled_out(starts, members, width, columns)
        return resolved._changed(_free_count=int(np.count_nonzero(resolved.weights[len(self.names) :] == 0)))

    def _family_of(self, width: int, starts: Indices, members: Indices, weights: Floats) -> SumFamily:
        group_weights = weights * np.where(weights < np.inf, 1 - self.l1_ratio, 1)
        penalized = members[: starts[-1 - self._free_count]]
        singles = np.flatnonzero(np.bincount(penalized)) if self.l1_ratio else members[:0]
        return SparseGroupFamily(
            width,
            np.r_[starts, starts[-1] + 1 + np.arange(len(singles))],
            np.r_[members, singles],
            np.r_[group_weights, np.full(len(singles), self.l1_ratio)],
            len(weights),
        )


def _checked_ratio(l1_ratio: float) -> float:
    ratio = number(l1_ratio, "l1_ratio", 0, 1, "[]")
    if 0 < ratio < WEIGHT_RANGE[0]:
        raise ValueError(f"l1_ratio must be 0 or at least {WEIGHT_RANGE[0]:g}, got {ratio}")
    return ratio


class SparseGroupFamily(SumFamily):
    """The user's groups, then the single columns. Only the former have parts."""

    def __init__(self, width: int, starts: Indices, members: Indices, weights: Floats, groups: int) -> None:
        super().__init__(width, starts, members, weights)
        self.groups = groups

    def spanning(self, outputs: int) -> SparseGroupFamily:
        """The groups span the outputs, and the l1 term takes each coefficient alone."""
        members = self._in_outputs(outputs)
        starts = self.starts[: self.groups + 1] * outputs
        starts = np.r_[starts, starts[-1] + 1 : len(members) + 1]
        weights = np.r_[self.weights[: self.groups], self.weights[self.groups :].repeat(outputs)]
        return SparseGroupFamily(self.width * outputs, starts, members, weights, self.groups)

    def part_norms(self, latent: Floats) -> Floats:
        return super().part_norms(latent)[: self.groups]

    def parts(self, latent: Floats) -> Sequence[Floats]:
        starts = self.starts[: self.groups + 1]
        return SlicedParts(latent[self.members[: starts[-1]]], starts)
