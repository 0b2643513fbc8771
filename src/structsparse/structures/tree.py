"""A hierarchy of columns, stated by each column's parent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import is_integer, repeated
from .._base.checks import Indices, format_some, plain_array
from .._base.frames import Names, index_of
from .._base.lazy import in_memory
from .forest import NO_PARENT
from .grouping import Weights
from .membership import Membership, offsets
from .sum_of_groups import SumOfGroups

Parents = ArrayLike | Mapping[str, str | None] | Mapping[int, int | None]


class Tree(SumOfGroups):
    """The `SumOfGroups` in which each column's group is itself and its descendants.

    Where a group is 0, so is its whole subtree. A column therefore enters a model only with all its ancestors, unless
    one of them is 0 for another reason, such as a sign constraint.

    Parameters
    ----------
    parents : array_like, dict or Series
        The index of each column's parent, or -1 for a root. There may be several roots. A dict or a Series gives the
        parent by name, is matched to the columns of a table, and names the groups; None and NaN mark roots too.
    weights : float, array_like, dict, str or tuple, optional
        One for each column's group, as in `Groups`. A column is unpenalised if its group and all those above it have
        weight 0, and inf drops a subtree. Without weights, the estimators use sqrt(size), which penalises a large
        subtree much more than a leaf; 1 treats all alike.
    uncovered : str
        As in `Groups`, for columns that a dict or a Series leaves out.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0], ss.Tree([-1, 0])), 4)
    9.0
    >>> ss.Tree({"dose": None, "dose^2": "dose", "age": None}).members
    [('dose', 'dose^2'), ('dose^2',), ('age',)]
    """

    def __init__(self, parents: Parents, weights: Weights = None, *, uncovered: str = "error") -> None:
        names, labels = _entries(parents)
        nodes = tuple(range(len(labels))) if names is None else names
        starts, members = _subtrees(_parent_indices(nodes, labels), nodes)
        if names is None:
            membership = Membership(nodes, starts, members, len(nodes))
        elif all(map(is_integer, names)):
            membership = Membership(names, starts, np.array(names, np.int64)[members], None)
        else:
            membership = Membership(names, starts, tuple(names[j] for j in members.tolist()), None)
        super().__init__(membership, weights, uncovered=uncovered)

    @classmethod
    def from_sizes(cls, *args: object, **options: object) -> NoReturn:
        """Raises a TypeError: sizes, prefixes and .gmt files state groups, and a tree needs parents."""
        raise TypeError("a Tree is made from parents; for sizes, prefixes or a .gmt file, use SumOfGroups")

    from_prefixes = from_gmt = from_sizes


def _entries(parents: object) -> tuple[Names | None, list[Hashable]]:
    """The columns' names, if they are given, and their parents."""
    if isinstance(parents, Mapping):
        names: Names | None = tuple(parents)
        labels = list(parents.values())
    else:
        parents = in_memory(parents, "parents")
        names = index_of(parents)
        values = plain_array(parents, "parents") if names is None else np.array(parents, object)
        if values.ndim != 1:
            raise ValueError(f"parents must have one entry for each column, got shape {values.shape}")
        labels = values.tolist()
    if not labels:
        raise ValueError("parents is empty")
    if wrong := [
        name for name in names or () if not (isinstance(name, str) or (is_integer(name) and cast(int, name) >= 0))
    ]:
        raise ValueError(f"parents must be labelled by column names or indices, got {format_some(wrong)}")
    if twice := repeated(names or ()):
        raise ValueError(f"a column has one parent, but parents lists {format_some(twice)} more than once")
    return names, labels


def _parent_indices(nodes: Names, labels: list[Hashable]) -> Indices:
    index: dict[Hashable, int] = {NO_PARENT: NO_PARENT} | {node: j for j, node in enumerate(nodes)}
    parents = []
    for node, label in zip(nodes, labels, strict=True):
        if label is None or (isinstance(label, float | np.floating) and np.isnan(label)) or repr(label) == "<NA>":
            label = NO_PARENT
        if not isinstance(label, Hashable) or isinstance(label, bool | np.bool_) or label not in index:
            if isinstance(label, str) and isinstance(node, int):
                raise ValueError(f"parents names {label!r}, so it must be a dict or a Series with every column's name")
            raise ValueError(
                f"parents gives column {node!r} the parent {label!r}, which is none of its {len(nodes)} columns "
                f"({format_some(nodes, 3)}); every parent needs an entry, and a root has the parent -1"
            )
        parents.append(index[label])
    return np.array(parents, np.int64)


def _subtrees(parents: Indices, nodes: Names) -> tuple[Indices, Indices]:
    """The starts and the members of each node's group."""
    # Pointer jumping doubles the distance to an ancestor in each round, so a walk that outlasts it is in a cycle.
    ancestors = parents
    depths = (parents != NO_PARENT).astype(np.int64)
    for _ in range(len(parents).bit_length()):
        climbing = ancestors != NO_PARENT
        depths += np.where(climbing, depths[ancestors], 0)
        ancestors = np.where(climbing, ancestors[ancestors], NO_PARENT)
    if len(cyclic := np.unique(ancestors[ancestors != NO_PARENT])):
        raise ValueError(
            f"parents has a cycle: the columns {format_some([nodes[j] for j in cyclic])} are their own ancestors"
        )
    limits.require(int(depths.sum()) + len(parents), limits.DENSE_ENTRIES, "the sum of the sizes of the subtrees")
    owners = [np.arange(len(parents))]
    members = [owners[0]]
    for _ in range(depths.max()):
        climbing = parents[owners[-1]] != NO_PARENT
        owners.append(parents[owners[-1][climbing]])
        members.append(members[-1][climbing])
    keys = np.sort(np.concatenate(owners) * len(parents) + np.concatenate(members))
    return offsets(np.bincount(keys // len(parents))), keys % len(parents)
