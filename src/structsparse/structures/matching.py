"""Members of groups, from the names of columns to their places."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .._base.alignment import ABSENT, integer_columns, repeated
from .._base.checks import Indices, format_some, warn
from .._base.frames import Names
from .membership import offsets


def match_names(
    starts: Indices, members: tuple[str | int, ...], columns: Names | None, any_case: bool
) -> tuple[Indices, Indices]:
    """Column names as indices. Members that are not columns are left out, with one warning."""
    if columns is None:
        raise ValueError(
            "groups lists columns by name, but the data has no column names: "
            "pass a DataFrame, or give the names to Groups.for_columns"
        )
    place: dict[Hashable, int] = {name: index for index, name in enumerate(columns)}
    wanted = dict.fromkeys(member for member in members if isinstance(member, str))
    if twice := [name for name in repeated(columns) if name in wanted]:
        raise ValueError(f"groups names columns that occur more than once in X: {format_some(twice)}")
    clear, unclear = _across_case(wanted, columns) if wanted.keys() - place.keys() else ({}, [])
    if any_case and clear:
        place |= {member: place[column] for member, column in clear.items()}
        member, column = next(iter(clear.items()))
        warn(
            f"{len(clear)} of the {len(wanted)} members of groups differ from a column of X only in case, "
            f"and are matched to it (such as {member!r} to {column!r})"
        )
    hint = ""
    if near := unclear if any_case else [*clear, *unclear]:
        hint = f"; {format_some(near, 3)} would match but for case{', which is ambiguous' if any_case else ''}"
    indices = np.array([place.get(m, ABSENT) if isinstance(m, str) else m for m in members], np.int64)
    if (numbered := np.array([not isinstance(member, str) for member in members])).any():
        indices[numbered] = integer_columns(indices[numbered], columns, "groups")
    unknown = [name for name in wanted if name not in place]
    starts, indices = _without_absent(starts, indices, unknown, len(wanted), columns, hint)
    if _lists_twice(starts, indices):
        raise ValueError("groups: a group lists one column both by index and by name")
    return starts, indices


def match_labels(
    starts: Indices, members: Indices, labels: Names, places: Indices, columns: Names
) -> tuple[Indices, Indices]:
    """For a Series of group labels, whose own `labels` are at `places`. A label that repeats is in several groups."""
    unknown = list(dict.fromkeys(labels[index] for index in np.flatnonzero(places == ABSENT)))
    starts, indices = _without_absent(starts, places[members], unknown, len(set(labels)), columns, "")
    if _lists_twice(starts, indices):
        raise ValueError(
            f"groups puts a column in one group more than once; its index repeats {format_some(repeated(labels))}"
        )
    return starts, indices[np.lexsort((indices, _owners(starts)))]


def places_of_covariates(covariates: Names, columns: Names) -> Indices:
    """A missing member only shortens its set, but a missing covariate would leave every effect unadjusted."""
    if wrong := [name for name in covariates if columns.count(name) != 1]:
        raise ValueError(f"covariates must each name one column of X, and these do not: {format_some(wrong)}")
    return np.array([columns.index(name) for name in covariates], np.int64)


def _across_case(members: Iterable[str], columns: Names) -> tuple[dict[str, str], list[str]]:
    """Members that are a column but for case: those with one spelling on either side, and the others."""
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    candidates: defaultdict[str, list[str]] = defaultdict(list)
    for member in members:
        spellings[member.casefold()].append(member)
    for column in columns:
        if isinstance(column, str):
            candidates[column.casefold()].append(column)
    clear, unclear = {}, []
    for key, alike in spellings.items():
        found = candidates.get(key, [])
        if len(alike) == len(found) == 1 and alike != found:
            clear[alike[0]] = found[0]
        elif found:
            unclear += [member for member in alike if member not in found]
    return clear, unclear


def _without_absent(
    starts: Indices, indices: Indices, unknown: Sequence[Hashable], count: int, columns: Names, hint: str
) -> tuple[Indices, Indices]:
    if len(unknown) == count:
        raise ValueError(
            f"no member of groups is a column of X. "
            f"Members: {format_some(unknown)}. Columns: {format_some(columns)}{hint}"
        )
    starts, indices = offsets(indices != ABSENT)[starts], indices[indices != ABSENT]
    if unknown:
        emptied = int((np.diff(starts) == 0).sum())
        also = f"; that leaves {emptied} of the groups empty" if emptied else ""
        counted = f"{len(unknown)} of the {count} members of groups"
        warn(f"{counted} are not columns of X (such as {format_some(unknown[:3])}){also}{hint}")
    return starts, indices


def _owners(starts: Indices) -> Indices:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _lists_twice(starts: Indices, indices: Indices) -> bool:
    return len(np.unique(np.column_stack([_owners(starts), indices]), axis=0)) < len(indices)
