"""From the forms in which people write groups and weights to flat arrays."""

from collections.abc import Collection, Mapping, Sequence, Set
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from .._base.alignment import ABSENT, is_integer, places_among, repeated
from .._base.checks import (
    Floats,
    Indices,
    format_some,
    is_sparse,
    labels,
    plain_array,
    real_array,
    require_vector,
)
from .._base.frames import Names, index_of, is_tabular
from .._base.lazy import in_memory

WEIGHT_RANGE = (1e-100, 1e100)
ROOT_SIZE = -1.0  # stands for the root of a group's size, until its members are matched
Members = Indices | tuple[str | int, ...]


class Membership(NamedTuple):
    """Group g holds members[starts[g]:starts[g + 1]]: column indices, or a tuple with names among them."""

    names: Names
    starts: Indices
    members: Members
    width: int | None  # known only if there is a label per column
    labels: Names | None = None  # of the columns, if that was a Series


def offsets(sizes: NDArray[np.generic] | Sequence[int]) -> Indices:
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes
    return starts.cumsum()


def _is_collection(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def group_names(index: Names | None, count: int, what: str) -> Names:
    """Groups that come one to a row are named by the index. Row numbers that repeat are no names."""
    twice = repeated(index or ())
    if twice and not all(map(is_integer, twice)):
        raise ValueError(f"{what} has repeated group names in its index: {format_some(twice)}")
    return tuple(range(count)) if index is None or twice else index


def parse_groups(groups: Any) -> Membership:
    if isinstance(groups, Mapping):
        return _from_lists(tuple(groups), list(groups.values()))
    groups = in_memory(groups, "groups")
    index = index_of(groups)
    if hasattr(groups, "__array__") or is_tabular(groups) or is_sparse(groups):
        groups = plain_array(groups, "groups")
    if not _is_collection(groups) or isinstance(groups, Set):
        raise TypeError(f"groups must be a label per column, a list of index lists or a dict, got {groups!r}")
    if isinstance(groups, np.ndarray) and groups.dtype != object:
        nested = groups.ndim > 1
    else:
        kinds = {type(item): item for item in groups}
        nested = any(map(_is_collection, kinds.values()))
    if nested:
        return _from_lists(group_names(index, len(groups), "groups"), list(groups))
    names, codes = labels(groups, "groups")
    members = np.argsort(codes, kind="stable")
    return Membership(tuple(names.tolist()), offsets(np.bincount(codes)), members, len(codes), index)


def _from_index_arrays(names: Names, lists: list[Any]) -> Membership | None:
    """Checks all groups at once; None unless they are faultless arrays of indices."""
    if not all(type(group) is np.ndarray and group.dtype.kind == "i" and group.ndim == 1 for group in lists):
        return None
    sizes, members = [len(group) for group in lists], np.concatenate(lists, dtype=np.int64)
    if not min(sizes) or not 0 <= members.min() <= members.max() < 2**32:
        return None
    pairs = np.sort(np.repeat(np.arange(len(lists), dtype=np.int64) << 32, sizes) + members)
    return None if (pairs[1:] == pairs[:-1]).any() else Membership(names, offsets(sizes), members, None)


def _from_lists(names: Names, lists: list[Any]) -> Membership:
    if not lists:
        raise ValueError("groups is empty")
    if (plain := _from_index_arrays(names, lists)) is not None:
        return plain
    named = False
    for index, (name, group) in enumerate(zip(names, lists, strict=True)):
        if is_tabular(group):
            group = plain_array(group, "groups")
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
            raise ValueError(f"groups: group {name!r} lists a column more than once: {format_some(repeated(group))}")
        indices = [member for member in group if not isinstance(member, str)] if named else group
        if indices and not 0 <= min(indices) <= max(indices) < 2**62:
            outside = [member for member in indices if not 0 <= member < 2**62]
            raise ValueError(
                f"groups: group {name!r} has a negative or impossible column index: {format_some(outside)}"
            )
        lists[index] = sorted(group, key=lambda m: (isinstance(m, str), m)) if isinstance(lists[index], Set) else group
    flat = tuple(chain.from_iterable(lists))
    return Membership(
        names, offsets([len(group) for group in lists]), flat if named else np.array(flat, np.int64), None
    )


def _by_name(weights: Any, names: Names) -> Any:
    """A Series of weights as a dict, unless it is read by position."""
    index = index_of(weights)
    if index is None:
        return weights
    if set(index) == set(names):
        keys = index
    elif (places := places_among(index, _as_text(names, index), "weights", "the groups")) is not None:
        keys = tuple(label if place == ABSENT else names[place] for label, place in zip(index, places, strict=True))
    else:
        return weights
    if twice := repeated(keys):
        raise ValueError(f"weights names groups more than once: {format_some(twice)}")
    values = real_array(weights, "weights")
    require_vector(values, "weights", None)
    return dict(zip(keys, values.tolist(), strict=True))


def _as_text(names: Names, index: Names) -> Names:
    """Groups that are only numbered have names all the same, which text in the index must then be."""
    return names if all(map(is_integer, index)) else tuple(str(name) if is_integer(name) else name for name in names)


def has_exceptions(weights: object) -> TypeGuard[Sequence[object]]:
    """Whether it has the form ("sqrt_size" or a number, weights by name)."""
    if not isinstance(weights, tuple | list) or len(weights) != 2:
        return False
    return isinstance(weights[0], str) or isinstance(weights[1], Mapping) or is_tabular(weights[1])


def group_weights(weights: Any, names: Names) -> tuple[Floats | None, Names | None]:
    """The weights, and the groups that were given one, which is None if all were.

    The weights are None for "sqrt_size", and ROOT_SIZE for the groups that keep it beside exceptions.
    """
    if weights is None:
        return np.ones(len(names)), ()
    if isinstance(weights, str) and weights == "sqrt_size":
        return None, None
    if not has_exceptions(weights):
        weights = _by_name(in_memory(weights, "weights"), names)
        return penalty_weights(weights, names), tuple(weights) if isinstance(weights, Mapping) else None
    others, exceptions = weights[0], _by_name(weights[1], names)
    if isinstance(others, Real):
        return penalty_weights(exceptions, names, others), None
    if others != "sqrt_size" or not isinstance(exceptions, Mapping):
        raise ValueError(
            f"weights with exceptions must be ('sqrt_size', a dict by group name) or (a number, one), got {weights!r}"
        )
    return np.where([name in exceptions for name in names], penalty_weights(exceptions, names), ROOT_SIZE), None


def with_root_sizes(weights: Floats | None, sizes: Indices) -> Floats:
    if weights is not None and weights.min() != ROOT_SIZE:
        return weights
    roots = np.sqrt(np.maximum(sizes, 1))
    return roots if weights is None else np.where(weights == ROOT_SIZE, roots, weights)


def penalty_weights(weights: Any, names: Names | None, others: Real | float = 1.0) -> Floats:
    """One weight per name: from a number, a sequence, or a dict or a Series, whose missing names get `others`."""
    if isinstance(weights, str):
        raise ValueError(f"weights must be numbers or 'sqrt_size', got {weights!r}")
    if names is not None and isinstance(weights, Real) and not isinstance(weights, bool):
        weights = [weights] * len(names)
    if isinstance(weights, Mapping) and names is not None:
        known = set(names)
        if unknown := [name for name in weights if name not in known]:
            raise ValueError(f"weights names groups that do not exist: {format_some(unknown)}")
        weights = [weights.get(name, others) for name in names]
    array = real_array(weights, "weights").astype(np.float64)
    require_vector(array, "weights", None if names is None else len(names), "group")
    if not (array >= 0).all():
        index = int(np.argmin(array >= 0))
        raise ValueError(f"weights must not be negative or NaN, got {array[index]} at index {index}")
    low, high = WEIGHT_RANGE
    if (extreme := (array > 0) & (array < np.inf) & ((array < low) | (array > high))).any():
        raise ValueError(f"weights must be 0, inf or between {low:g} and {high:g}, got {array[extreme][0]}")
    return array
