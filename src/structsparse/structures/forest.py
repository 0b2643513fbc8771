"""Sums of groups in which any two are disjoint or nested: how to recognise them, their penalty and their step."""

from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.penalty import TreePenalty

from .._base.checks import Floats, Indices, Mask, sum_by
from .membership import offsets
from .sets import SetFamily
from .steps import Proximal, Reals

NO_PARENT = -1


class Forest(NamedTuple):
    """A node is a group. Each tree's nodes are consecutive, and a node comes after its parent."""

    trees: SetFamily  # the roots, with their weights; dropped and unpenalised columns are in none
    roots: Indices  # each tree's first node, and then the number of nodes
    groups: Indices  # each node's number in the family
    parents: Indices
    weights: Floats  # of the nodes: positive and finite
    homes: Indices  # for each member of a tree, the smallest node that holds it
    is_flat: bool  # every node below a root is a single column, as in the sparse group Lasso

    @property
    def l1_weights(self) -> Floats:
        """For each member of a flat forest, what it pays beside its root's term."""
        return np.where(self.parents == NO_PARENT, 0, self.weights)[self.homes]

    def penalty(self, blocks: SetFamily, positive: Mask | None = None) -> TreePenalty:
        """`blocks` are the trees, and then any sets of unpenalised columns. `positive` has one entry a member."""
        return TreePenalty(blocks.kernel, blocks.weights, self.roots, self.parents, self.weights, self.homes, positive)


class TreeProximal(Proximal):
    """In the plain metric, nested groups shrink once each, from the leaves up."""

    family: SetFamily
    is_exact = True
    is_compiled = True

    def __init__(self, family: SetFamily, forest: Forest) -> None:
        super().__init__(family)
        self.penalty = forest.penalty(forest.trees)

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        x = np.zeros(len(point))
        x[self.family.reachable] = point[self.family.reachable]
        self.shrink_rows(x[None], radius)
        return x

    def shrink_rows(self, rows: Reals, step: float) -> bool:
        self.penalty.shrink(rows, step)
        return True


def forest_of(width: int, owners: Indices, members: Indices, weights: Floats) -> Forest | None:
    """Column members[k] is in group owners[k], and `owners` is sorted. None if two groups overlap only in part."""
    count = len(weights)
    sizes = np.bincount(owners, minlength=count)
    # List each column's groups from the largest down. In a forest, that is the path from its root.
    order = np.argsort(members * (width + 1) - sizes[owners], kind="stable")
    columns, paths = members[order], owners[order]
    is_root = np.diff(columns, prepend=-1) > 0
    above = np.where(is_root, NO_PARENT, np.roll(paths, 1))
    parents = np.full(count, NO_PARENT)
    parents[paths] = above
    if (parents[paths] != above).any():
        return None
    # A group as large as its parent is a copy of it, and the first of the copies takes all their weight.
    is_node = is_root | (sizes[above] > sizes[paths])
    originals = np.arange(count)
    originals[paths] = paths[is_node][is_node.cumsum() - 1]
    tops = np.arange(count)
    tops[paths] = paths[is_root][is_root.cumsum() - 1]
    nodes = np.flatnonzero((originals == np.arange(count)) & (sizes > 0))
    nodes = nodes[np.argsort(tops[nodes] * (width + 1) - sizes[nodes], kind="stable")]
    numbers = np.zeros(count, np.int64)
    numbers[nodes] = np.arange(len(nodes))
    numbers = numbers[originals]
    is_top = tops[nodes] == nodes
    node_weights = sum_by(originals, weights, count)[nodes]
    homes = np.zeros(width, np.int64)
    np.maximum.at(homes, members, numbers[owners])
    members = members[tops[owners] == owners]
    return Forest(
        trees=SetFamily(width, offsets(sizes[nodes[is_top]]), members, node_weights[is_top]),
        roots=np.append(np.flatnonzero(is_top), len(nodes)),
        groups=nodes,
        parents=np.where(is_top, NO_PARENT, numbers[parents[nodes]]),
        weights=node_weights,
        homes=homes[members],
        is_flat=bool((sizes[nodes[~is_top]] == 1).all()),
    )
