"""From the forms in which people write groups and weights to flat arrays."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._base.checks import Floats, Indices, labels, real_array, require_vector, some, warn

WEIGHT_RANGE = (1e-100, 1e100)


class Membership(NamedTuple):
    """Group g holds members[starts[g]:starts[g + 1]]: column indices, or a tuple with names among them."""

    names: tuple[Any, ...]
    starts: Indices
    members: Indices | tuple[Any, ...]
    width: int | None  # known only if there is a label per column


def offsets(sizes: Any) -> Indices:
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes
    return starts.cumsum()


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def parse_groups(groups: Any) -> Membership:
    if isinstance(groups, Mapping):
        return _from_lists(tuple(groups), list(groups.values()))
    if hasattr(groups, "__array__"):
        groups = np.asanyarray(groups)
    if not _is_collection(groups) or isinstance(groups, Set):
        raise TypeError(f"groups must be a label per column, a list of index lists or a dict, got {groups!r}")
    if isinstance(groups, np.ndarray) and groups.dtype != object:
        nested = groups.ndim > 1
    else:
        kinds = {type(item): item for item in groups}
        nested = any(map(_is_collection, kinds.values()))
    if nested:
        return _from_lists(tuple(range(len(groups))), list(groups))
    names, codes = labels(groups, "groups")
    return Membership(tuple(names.tolist()), offsets(np.bincount(codes)), np.argsort(codes, kind="stable"), len(codes))


def _from_index_arrays(names: tuple[Any, ...], lists: list[Any]) -> Membership | None:
    """Checks all groups at once; None unless they are faultless arrays of indices."""
    if not all(type(group) is np.ndarray and group.dtype.kind == "i" and group.ndim == 1 for group in lists):
        return None
    sizes, members = [len(group) for group in lists], np.concatenate(lists, dtype=np.int64)
    if not min(sizes) or not 0 <= members.min() <= members.max() < 2**32:
        return None
    pairs = np.sort(np.repeat(np.arange(len(lists), dtype=np.int64) << 32, sizes) + members)
    return None if (pairs[1:] == pairs[:-1]).any() else Membership(names, offsets(sizes), members, None)


def _from_lists(names: tuple[Any, ...], lists: list[Any]) -> Membership:
    if not lists:
        raise ValueError("groups is empty")
    if (plain := _from_index_arrays(names, lists)) is not None:
        return plain
    named = False
    for index, (name, group) in enumerate(zip(names, lists, strict=True)):
        if not _is_collection(group):
            raise ValueError(f"groups: group {name!r} must be a list of columns, got {group!r}")
        group = group.tolist() if hasattr(group, "tolist") else list(group)
        if not group:
            raise ValueError(f"groups: group {name!r} is empty")
        for kind in set(map(type, group)):
            if kind is bool or not issubclass(kind, str | int | np.integer):
                wrong = next(member for member in group if type(member) is kind)
                raise ValueError(f"groups: group {name!r} holds {wrong!r}, which is no column index or name")
            named |= issubclass(kind, str)
        if len(set(group)) < len(group):
            twice = [member for member, count in Counter(group).items() if count > 1]
            raise ValueError(f"groups: group {name!r} lists a column more than once: {some(twice)}")
        indices = [member for member in group if not isinstance(member, str)] if named else group
        if indices and not 0 <= min(indices) <= max(indices) < 2**62:
            outside = [member for member in indices if not 0 <= member < 2**62]
            raise ValueError(f"groups: group {name!r} has a negative or impossible column index: {some(outside)}")
        lists[index] = sorted(group, key=lambda m: (isinstance(m, str), m)) if isinstance(lists[index], Set) else group
    flat = tuple(chain.from_iterable(lists))
    return Membership(
        names, offsets([len(group) for group in lists]), flat if named else np.array(flat, np.int64), None
    )


def match_names(starts: Indices, members: tuple[Any, ...], columns: tuple[Any, ...] | None) -> tuple[Indices, Indices]:
    """Column names as indices. Members that are not columns are left out, with one warning."""
    if columns is None:
        raise ValueError(
            "groups lists columns by name, but the data has no column names: "
            "pass a DataFrame, or give the names to Groups.for_columns"
        )
    place = {name: index for index, name in enumerate(columns)}
    wanted = dict.fromkeys(member for member in members if isinstance(member, str))
    repeated = [name for name, count in Counter(columns).items() if count > 1 and name in wanted]
    if repeated:
        raise ValueError(f"groups names columns that occur more than once in X: {some(repeated)}")
    unknown = [name for name in wanted if name not in place]
    if len(unknown) == len(wanted):
        raise ValueError(f"no member of groups is a column of X. Members: {some(unknown)}. Columns: {some(columns)}")
    indices = np.array([place.get(m, -1) if isinstance(m, str) else m for m in members], np.int64)
    starts, indices = offsets(indices >= 0)[starts], indices[indices >= 0]
    owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    if len(np.unique(np.column_stack([owners, indices]), axis=0)) < len(indices):
        raise ValueError("groups: a group lists one column both by index and by name")
    if unknown:
        emptied = int((np.diff(starts) == 0).sum())
        also = f"; that leaves {emptied} of the groups empty" if emptied else ""
        counted = f"{len(unknown)} of the {len(wanted)} members of groups"
        warn(f"{counted} are not columns of X (such as {some(unknown[:3])}){also}")
    return starts, indices


def penalty_weights(weights: Any, names: Sequence[Any] | None) -> Floats:
    """One weight per name, from a sequence or from a dict, in which a missing name means 1."""
    if isinstance(weights, str):
        raise ValueError(f"weights must be numbers or 'sqrt_size', got {weights!r}")
    if names is not None and hasattr(weights, "to_dict") and set(weights.index) == set(names):
        weights = weights.to_dict()  # a Series indexed by group
    if isinstance(weights, Mapping) and names is not None:
        known = set(names)
        if unknown := [name for name in weights if name not in known]:
            raise ValueError(f"weights names groups that do not exist: {some(unknown)}")
        weights = [weights.get(name, 1.0) for name in names]
    array = real_array(weights, "weights").astype(np.float64)
    require_vector(array, "weights", None if names is None else len(names), "group")
    if not (array >= 0).all():
        index = int(np.argmin(array >= 0))
        raise ValueError(f"weights must not be negative or NaN, got {array[index]} at index {index}")
    low, high = WEIGHT_RANGE
    if (extreme := (array > 0) & (array < np.inf) & ((array < low) | (array > high))).any():
        raise ValueError(f"weights must be 0, inf or between {low:g} and {high:g}, got {array[extreme][0]}")
    return array
