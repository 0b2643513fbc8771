"""Named, weighted groups of columns: what `Groups` and `SumOfGroups` share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices, choice, integer, some
from .base import Family, Structure, require_width
from .gmt import read_gmt
from .membership import Membership, match_names, offsets, parse_groups, penalty_weights

Weights = ArrayLike | Mapping[Any, float] | str | None
POLICIES = ("error", "singletons", "unpenalized", "drop")


class Grouping(Structure):
    names: tuple[Any, ...]
    uncovered: str
    _starts: Indices
    _members: Indices | tuple[Any, ...]
    _width: int | None
    _weights: Floats | None  # None: the root of each size, once the members are matched
    _columns: tuple[Any, ...] | None

    def __init__(self, groups: Any, weights: Weights = None, *, uncovered: str = "error") -> None:
        found = groups if isinstance(groups, Membership) else parse_groups(groups)
        given = None
        if not (isinstance(weights, str) and weights == "sqrt_size"):
            given = np.ones(len(found.names)) if weights is None else penalty_weights(weights, found.names)
        self._set(
            names=found.names,
            uncovered=choice(uncovered, "uncovered", POLICIES),
            _starts=found.starts,
            _members=found.members,
            _width=found.width,
            _weights=given,
            _columns=None,
        )

    @classmethod
    def from_sizes(cls, sizes: Iterable[int], weights: Weights = None) -> Self:
        """Consecutive groups of the given sizes."""
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes must be a sequence with one size per group, got {sizes!r}")
        counts = sizes.tolist() if isinstance(sizes, np.ndarray) else list(sizes)
        if set(map(type, counts)) != {int} or min(counts) < 1:
            counts = [integer(size, "each of sizes") for size in counts]
        if not counts:
            raise ValueError("sizes is empty")
        limits.require(sum(counts), limits.DENSE_ENTRIES, "the sum of sizes")
        return cls(
            Membership(tuple(range(len(counts))), offsets(counts), np.arange(sum(counts)), sum(counts)),
            weights,
        )

    @classmethod
    def from_prefixes(
        cls,
        columns: Iterable[str],
        weights: Weights = None,
        *,
        sep: str = "_",
        prefixes: Iterable[str] | None = None,
    ) -> Self:
        """Groups of one-hot or spline columns, such as "colour_red" and "colour_blue", in order of appearance.

        A column's group is its name up to the first `sep`. A ColumnTransformer's "step__" is skipped.
        Where the original names contain `sep` too, list them as `prefixes`: the longest that fits is used,
        and a column that none fits is a group of its own.
        """
        if isinstance(columns, str) or isinstance(prefixes, str):
            raise TypeError("columns and prefixes must be lists of names, not single strings")
        if not isinstance(sep, str) or not sep:
            raise ValueError(f"sep must be a non-empty string, got {sep!r}")
        names = [str(column) for column in getattr(columns, "columns", columns)]
        known = None if prefixes is None else {str(prefix) for prefix in getattr(prefixes, "columns", prefixes)}
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            groups.setdefault(_prefix(name, sep, known), []).append(index)
        return cls(parse_groups(groups)._replace(width=len(names)), weights)

    @classmethod
    def from_gmt(
        cls,
        path: str | os.PathLike[str],
        weights: Weights = None,
        *,
        uncovered: str = "error",
        columns: Iterable[str] | None = None,
    ) -> Self:
        """The sets of a .gmt file. They are matched to `columns` if given, else to a DataFrame when used."""
        groups = cls(read_gmt(path), weights, uncovered=uncovered)
        return groups if columns is None else groups.for_columns(columns)

    def for_columns(self, columns: Iterable[Any] | int) -> Self:
        """These groups over the named columns (or that many), as indices and with `uncovered` applied."""
        if isinstance(columns, str):
            raise TypeError("columns must be a list of names or their number, not a single string")
        if not isinstance(columns, Iterable):
            return self._resolve(integer(columns, "columns"), None)
        names = tuple(getattr(columns, "columns", columns))
        return self._resolve(len(names), names)

    @property
    def weights(self) -> Floats:
        return np.sqrt(np.maximum(self.sizes, 1)) if self._weights is None else self._weights

    @property
    def sizes(self) -> Indices:
        return np.diff(self._starts)

    @property
    def members(self) -> list[Sequence[Any]]:
        """Each group's columns."""
        return [self._members[start:stop] for start, stop in zip(self._starts[:-1], self._starts[1:], strict=True)]  # type: ignore[misc]

    def __repr__(self) -> str:
        over = "" if self._width is None else f" over {self._width} columns"
        return f"{type(self).__name__}({len(self.names)} groups{over})"

    def _resolve(self, width: int, names: tuple[Any, ...] | None) -> Self:
        if self._width is not None:
            require_width(width, self._width, "groups")
            if self._columns is not None and names is not None and names != self._columns:
                raise ValueError("X must have the columns that groups was matched to, in the same order")
            return self
        key, resolved = self._cache.get("resolved", (None, None))
        if key != (width, names):
            resolved = self._spelled_out(width, names)
            self._cache["resolved"] = (width, names), resolved
        return resolved

    def _spelled_out(self, width: int, columns: tuple[Any, ...] | None) -> Self:
        starts, members = self._starts, self._members
        if by_name := isinstance(members, tuple):
            starts, members = match_names(starts, members, columns)
        assert isinstance(members, np.ndarray)
        if members.max() >= width:
            raise ValueError(f"groups holds column index {members.max()}, but the width is only {width} columns")
        sizes, names = np.diff(starts), self.names
        weights = np.sqrt(np.maximum(sizes, 1)) if self._weights is None else self._weights
        left = np.flatnonzero(np.bincount(members, minlength=width) == 0)
        left_names = tuple(j if columns is None else columns[j] for j in left.tolist())
        if len(left) and self.uncovered == "error":
            raise ValueError(
                f"these columns are in no group: {some(left_names)}; "
                "add them, or pass uncovered='singletons', 'unpenalized' or 'drop'"
            )
        if len(left) and self.uncovered != "drop":
            alone, taken = self.uncovered == "singletons", set(names)
            names += tuple(f"column {n}" if n in taken else n for n in left_names) if alone else ("unpenalized",)
            sizes = np.r_[sizes, np.ones(len(left), np.int64) if alone else len(left)]
            weights, members = np.r_[weights, np.ones(len(left)) if alone else 0.0], np.r_[members, left]
        resolved = object.__new__(type(self))
        resolved._set(
            names=names,
            uncovered=self.uncovered,
            _starts=offsets(sizes),
            _members=members,
            _width=width,
            _weights=weights,
            _columns=columns if by_name else None,
        )
        return resolved

    def _build(self, width: int) -> Family:
        assert isinstance(self._members, np.ndarray)
        return self._family_of(width, self._starts, self._members, self.weights)

    def _family_of(self, width: int, starts: Indices, members: Indices, weights: Floats) -> Family:
        raise NotImplementedError

    def _operator_names(self, operators: Indices, columns: tuple[Any, ...] | None) -> list[Any]:
        return [self.names[g] for g in operators.tolist()]


def _prefix(name: str, sep: str, known: set[str] | None) -> str:
    bare = name if "__" in sep else name.partition("__")[2] or name
    if known is None:
        return bare.partition(sep)[0] or bare
    for candidate in (name, bare):
        while candidate and candidate not in known:
            candidate = candidate.rpartition(sep)[0]
        if candidate:
            return candidate
    return bare
