"""Named, weighted groups of columns: what `Groups` and `SumOfGroups` share."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import integer_columns, places_among, require_columns
from .._base.checks import Floats, Indices, choice, format_some, integer, plain_array
from .._base.columns import listed_names
from .._base.factors import Coding
from .._base.frames import Names, index_of, is_tabular
from .._base.types import Shaped
from .base import Family, require_width
from .gmt import read_gmt
from .labelled import Labelled
from .matching import match_labels, match_names, places_of_covariates
from .membership import (
    ROOT_SIZE,
    Members,
    Membership,
    group_names,
    group_weights,
    offsets,
    parse_groups,
    with_root_sizes,
)

Weights = ArrayLike | Mapping[Any, float] | str | tuple[str | float, Mapping[Any, float]] | None
POLICIES = ("error", "singletons", "unpenalized", "drop")


class Grouping(Labelled):
    names: Names
    uncovered: str
    _starts: Indices
    _members: Members
    _width: int | None
    _weights: Floats | None  # None, or ROOT_SIZE for some: the root of each size, once the members are matched
    _weighted: Names | None  # the groups that were given a weight, or None if all were
    _columns: Names | None  # that members by name were matched to
    _covariates: Names  # columns that become groups of weight 0, once the members are matched
    _any_case: bool = False  # members may differ from their columns in case
    _what = "groups"

    def __init__(self, groups: Any, weights: Weights = None, *, uncovered: str = "error") -> None:
        found = groups if isinstance(groups, Membership) else parse_groups(groups)
        values, weighted = group_weights(weights, found.names)
        self._set(
            names=found.names,
            uncovered=choice(uncovered, "uncovered", POLICIES),
            _starts=found.starts,
            _members=found.members,
            _width=found.width,
            _weights=values,
            _weighted=weighted,
            _columns=None,
            _covariates=(),
            _labels=found.labels,
        )

    @classmethod
    def from_sizes(cls, sizes: Iterable[int], weights: Weights = None) -> Self:
        """Consecutive groups of the given sizes.

        Parameters
        ----------
        sizes : sequence of int, dict or Series
            One for each group. The keys of a dict or the index of a Series name them.
        weights : array_like, dict, str or tuple, optional
            As in `Groups`.

        Returns
        -------
        Groups

        Examples
        --------
        >>> import structsparse as ss
        >>> ss.Groups.from_sizes({"town": 4, "age": 1}, ("sqrt_size", {"age": 0})).weights.tolist()
        [2.0, 0.0]
        """
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes must be a sequence with one size per group, got {sizes!r}")
        index = tuple(sizes) if isinstance(sizes, Mapping) else index_of(sizes)
        if isinstance(sizes, Mapping) or is_tabular(sizes):
            sizes = sizes.values() if isinstance(sizes, Mapping) else plain_array(sizes, "sizes")
        counts = sizes.tolist() if isinstance(sizes, np.ndarray) else list(sizes)
        if set(map(type, counts)) != {int} or min(counts) < 1:
            counts = [integer(size, "each of sizes") for size in counts]
        if not counts:
            raise ValueError("sizes is empty")
        limits.require(sum(counts), limits.DENSE_ENTRIES, "the sum of sizes")
        names = group_names(index, len(counts), "sizes")
        return cls(Membership(names, offsets(counts), np.arange(sum(counts)), sum(counts)), weights)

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

        Parameters
        ----------
        columns : iterable of str
            The names, or a table. A ColumnTransformer's ``step__`` is skipped. A formula's "race[T.2]" belongs to
            "race", and "race[T.2]:age" to "race:age".
        weights : array_like, dict, str or tuple, optional
            As in `Groups`.
        sep : str
            Any other column's group is its name up to the first of these.
        prefixes : iterable of str, optional
            The original names, where they contain `sep` too. The longest that fits is used, and a column that none fits
            is a group of its own.

        Returns
        -------
        Groups
            They remember the names, and match a table that has them in another order.

        Examples
        --------
        >>> import structsparse as ss
        >>> ss.Groups.from_prefixes(["town_a", "town_b", "race[T.2]", "race[T.3]", "age"]).names
        ('town', 'race', 'age')
        """
        if isinstance(columns, str) or isinstance(prefixes, str):
            raise TypeError("columns and prefixes must be lists of names, not single strings")
        if not isinstance(sep, str) or not sep:
            raise ValueError(f"sep must be a non-empty string, got {sep!r}")
        names = listed_names(columns)
        known = None if prefixes is None else set(map(str, listed_names(prefixes)))
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            groups.setdefault(_prefix(str(name), sep, known), []).append(index)
        return cls(parse_groups(groups)._replace(width=len(names), labels=names), weights)._changed(_in_order=True)

    @classmethod
    def from_gmt(
        cls,
        path: str | os.PathLike[str],
        weights: Weights = None,
        *,
        uncovered: str = "error",
        covariates: Iterable[str] = (),
        columns: Iterable[str] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """The sets of a .gmt file.

        Parameters
        ----------
        path : str or path-like
            A plain or gzipped file.
        weights, uncovered
            As in `Groups`.
        covariates : iterable of str
            Columns that are in every fit, such as age and sex. Each becomes a group of weight 0 under its own name,
            after all the others, and leaves any set that lists it. One that X lacks is an error.
        columns : iterable of str
            The names to match the members to; by default those of a table, when the groups are used. A member that
            differs from one column only in case is matched to it, with a warning.
        encoding : str, optional
            Needed only if the file is not UTF-8, UTF-16 or Windows-1252.

        Returns
        -------
        Groups

        Examples
        --------
        >>> import pathlib, tempfile, structsparse as ss
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "sets.gmt")
        ...     _ = file.write_text("p53\\tna\\tTP53\\tMDM2")
        ...     ss.Groups.from_gmt(file).members
        [('TP53', 'MDM2')]
        """
        forced = tuple(dict.fromkeys([covariates] if isinstance(covariates, str) else listed_names(covariates)))
        groups = cls(read_gmt(path, encoding), weights, uncovered=uncovered)
        groups = groups._changed(_any_case=True, _covariates=forced)
        return groups if columns is None else groups.for_columns(columns)

    def for_columns(self, columns: Iterable[Hashable] | Shaped | int) -> Self:
        """These groups, matched to columns.

        Parameters
        ----------
        columns : iterable, table or int
            Their names, a table, or their number.

        Returns
        -------
        Groups
            Its members are indices, with `uncovered` applied.

        Examples
        --------
        >>> import structsparse as ss
        >>> ss.Groups({"size": ["w", "h"]}, uncovered="singletons").for_columns(["h", "w", "age"]).names
        ('size', 'age')
        """
        if isinstance(columns, str):
            raise TypeError("columns must be a list of names or their number, not a single string")
        if not isinstance(columns, Iterable) and not is_tabular(columns):
            return self._resolve(integer(columns, "columns"), None)
        names = listed_names(columns)
        resolved = self._resolve(len(names), names)
        remembers = resolved._columns is not None or resolved._labels is not None
        return resolved if remembers else resolved._changed(_labels=names, _in_order=True)

    @property
    def weights(self) -> Floats:
        """One for each group."""
        return with_root_sizes(self._weights, self.sizes)

    @property
    def sizes(self) -> Indices:
        """How many members each group has."""
        return np.diff(self._starts)

    @property
    def members(self) -> list[Indices | Names]:
        """Each group's columns: an array of indices, or a tuple while there are names among them."""
        return [self._members[start:stop] for start, stop in zip(self._starts[:-1], self._starts[1:], strict=True)]

    def __repr__(self) -> str:
        over = "" if self._width is None else f" over {self._width} columns"
        return f"{type(self).__name__}({len(self.names)} groups{over})"

    def _fits(self, width: int, names: Names | None) -> bool:
        if self._width is None or not super()._fits(width, names):
            return False
        require_width(width, self._width, "groups")
        require_columns(names, self._columns, "groups was matched to")
        return True

    def _matched(self, width: int, names: Names | None) -> Self:
        if self._in_order:
            resolved = super()._matched(width, names)
            assert resolved._width is not None
            require_width(width, resolved._width, "groups")
            return resolved
        starts, members = self._starts, self._members
        if isinstance(members, tuple):
            found = match_names(starts, members, names, self._any_case)
            return self._spelled_out(*found, width, names)._changed(_columns=names)
        if self._labels is None:
            places = integer_columns(members, names, "groups")
            return self._spelled_out(starts, places, width, names)._changed(
                _columns=None if places is members else names
            )
        if (matches := places_among(self._labels, names, "groups")) is None:
            require_width(width, len(self._labels), "groups")
            resolved = self
        else:
            assert names is not None
            resolved = self._spelled_out(*match_labels(starts, members, self._labels, matches, names), width, names)
        return resolved._changed(_labels=self._labels_after(names, matches is not None), _in_order=True)

    def _has_all_weights(self) -> bool:
        return self._weighted is None

    def _with_default_weights(self) -> Self:
        if self._weighted is None:
            return self
        given = set(self._weighted)
        # The group that uncovered="unpenalized" adds keeps its weight of 0.
        by_size = np.array([name not in given for name in self.names]) & (self.weights > 0)
        weights = None if by_size.all() else np.where(by_size, ROOT_SIZE, self.weights)
        return self._changed(_weights=weights, _weighted=None)

    def _known_names(self) -> Names | None:
        return self._columns or self._labels

    def _reordered(self, order: Indices) -> dict[str, object]:
        assert isinstance(self._members, np.ndarray)
        return {"_members": np.argsort(order)[self._members]}

    def _spelled_out(self, starts: Indices, members: Indices, width: int, columns: Names | None) -> Self:
        """With members as indices, and with the groups that `uncovered` and the covariates add."""
        if members.max() >= width:
            raise ValueError(f"groups holds column index {members.max()}, but the width is only {width} columns")
        forced = places_of_covariates(self._covariates, columns or ())
        stays = ~np.isin(members, forced)
        sizes, names, members = np.diff(offsets(stays)[starts]), self.names, members[stays]
        weights = with_root_sizes(self._weights, sizes)
        left = np.flatnonzero(np.bincount(np.r_[members, forced], minlength=width) == 0)
        left_names = tuple(j if columns is None else columns[j] for j in left.tolist())
        if len(left) and self.uncovered == "error":
            raise ValueError(
                f"these columns are in no group: {format_some(left_names)}; "
                "add them, or pass uncovered='singletons', 'unpenalized' or 'drop'"
            )
        if len(left) and self.uncovered != "drop":
            alone, taken = self.uncovered == "singletons", set(names)
            names += tuple(f"column {n}" if n in taken else n for n in left_names) if alone else ("unpenalized",)
            sizes = np.r_[sizes, np.ones(len(left), np.int64) if alone else len(left)]
            weights, members = np.r_[weights, np.ones(len(left)) if alone else 0.0], np.r_[members, left]
        names += tuple(f"column {name}" if name in names else name for name in self._covariates)
        starts = offsets(np.r_[sizes, np.ones_like(forced)])
        weights, members = np.r_[weights, np.zeros(len(forced))], np.r_[members, forced]
        return self._changed(
            names=names, _starts=starts, _members=members, _width=width, _weights=weights, _covariates=()
        )

    def _over_levels(self, coding: Coding) -> Self:
        """From a table's columns to those of its matrix, where a factor is all its indicators."""
        resolved = self._resolve(len(coding.columns), coding.columns)
        assert isinstance(resolved._members, np.ndarray)
        counts = coding.sizes[resolved._members]
        ends = offsets(counts)
        members = np.arange(ends[-1]) + np.repeat(coding.starts[resolved._members] - ends[:-1], counts)
        starts = ends[resolved._starts]
        weights = resolved.weights.copy()
        by_size = np.full(len(self.names), True) if self._weights is None else self._weights == ROOT_SIZE
        weights[: len(by_size)][by_size] = ROOT_SIZE
        if by_size.any():  # so do the singletons that were added
            weights[len(by_size) :] *= ROOT_SIZE
        return resolved._changed(
            _starts=starts,
            _members=members,
            _width=len(coding.names),
            _weights=np.abs(with_root_sizes(weights, np.diff(starts))),
            _columns=None,
            _labels=coding.names,
            _in_order=True,
        )

    def _build(self, width: int) -> Family:
        assert isinstance(self._members, np.ndarray)
        return self._family_of(width, self._starts, self._members, self.weights)

    def _family_of(self, width: int, starts: Indices, members: Indices, weights: Floats) -> Family:
        raise NotImplementedError

    def _operator_names(self, operators: Indices, columns: Names | None) -> list[Hashable]:
        return [self.names[g] for g in operators.tolist()]


def _without_levels(name: str) -> str:
    """ "race" from "race[T.2]", and "race:sex" from "race[T.2]:sex[T.m]". Brackets within a call are its own."""
    kept = []
    calls = 0
    place = 0
    while place < len(name):
        letter = name[place]
        if letter == "[" and not calls:  # a level may hold any brackets, as in [T.(0, 5]]
            end = name.find("]:", place)
            place = len(name) if end < 0 else end + 1
            continue
        calls += (letter == "(") - (letter == ")")
        kept.append(letter)
        place += 1
    return "".join(kept)


def _prefix(name: str, sep: str, known: set[str] | None) -> str:
    bare = name if "__" in sep else name.partition("__")[2] or name
    if known is not None and (whole := next((each for each in (name, bare) if each in known), None)):
        return whole
    # A formula's term is a whole name, whatever it or its levels hold.
    term = _without_levels(name) if name.endswith("]") or "]:" in name else name
    if term != name and not term.endswith((sep, " ")):  # "age_[0, 5]" and "town_Perth [WA]" are no formula's
        term = term if "__" in sep else term.partition("__")[2] or term
        if term and (known is None or term in known or not any(bare.startswith(each + sep) for each in known)):
            return term
    if known is None:
        return bare.partition(sep)[0] or bare
    for candidate in (name, bare):
        while candidate and candidate not in known:
            candidate = candidate.rpartition(sep)[0]
        if candidate:
            return candidate
    return bare
