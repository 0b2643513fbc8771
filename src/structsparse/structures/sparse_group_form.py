"""Sums of groups that are a partition plus singletons: how to recognise them, and their exact dual norm."""

from typing import NamedTuple

import numpy as np

from .._base.checks import Floats, Indices, sum_by
from .linear import UNIT_ROUNDOFF
from .membership import offsets

NEWTON_STEPS = 100
NUDGE = 1 + 8 * UNIT_ROUNDOFF  # a step that rounding cannot undo


class SparseGroupForm(NamedTuple):
    """The norm sum(weights[g] * norm(b_g)) + sum(l1_weights * abs(b)), over disjoint groups.

    Group g is members[starts[g]:starts[g + 1]], and is never empty. Dropped and free columns are in no
    group. Weights are finite, and `l1_weights` has one per member. A group of weight 0 is a single
    column whose l1 weight is positive.
    """

    starts: Indices
    members: Indices
    weights: Floats
    l1_weights: Floats

    def dual_norm(self, z: Floats) -> float:
        """The least t with norm(soft_threshold(z_g, t * l1_weights)) <= t * weights[g] in every group.

        The difference of the two sides is convex in t, so Newton's method rises to the root, and groups
        drop out as they are satisfied. The result is exact but for rounding. `z` must be finite.
        """
        owners = np.repeat(np.arange(len(self.weights)), np.diff(self.starts))
        weights = self.weights[owners]
        with np.errstate(over="ignore"):
            alone = np.abs(z[self.members]) / (weights + self.l1_weights)
        unit = float(alone.max(initial=0))  # the answer if each group had one nonzero
        if not 0 < unit < np.inf:
            return unit
        grouped = weights > 0
        owners = owners[grouped]
        slopes = self.l1_weights[grouped] / weights[grouped]
        sizes = alone[grouped] / unit * (1 + slopes)
        level = NUDGE
        for _ in range(NEWTON_STEPS):
            excess = np.maximum(sizes - level * slopes, 0)
            lengths = np.sqrt(sum_by(owners, excess**2))
            violated = lengths > level
            if not violated.any():
                return level * unit
            rates = 1 + sum_by(owners, excess * slopes)[violated] / lengths[violated]
            level = (level + float(((lengths[violated] - level) / rates).max())) * NUDGE
            kept = violated[owners] & (excess > 0)
            owners = owners[kept]
            sizes = sizes[kept]
            slopes = slopes[kept]
        # The triangle inequality covers whatever is left.
        excess = np.maximum(sizes - level * slopes, 0)
        return (level + float(np.linalg.norm(excess / (1 + slopes)))) * unit


def sparse_group_form(width: int, owners: Indices, members: Indices, weights: Floats) -> SparseGroupForm | None:
    """Column members[k] is in group owners[k], whose weight is positive and finite. None if groups overlap."""
    count = len(weights)
    sizes = np.bincount(owners, minlength=count)
    single = sizes[owners] == 1
    l1_weights = sum_by(members[single], weights[owners[single]], width)
    owners = owners[~single]
    members = members[~single]
    # A column's home is one of its groups, or else a new group of its own.
    homes = count + np.arange(width)
    np.minimum.at(homes, members, owners)
    originals = np.zeros(count, np.int64)
    originals[owners] = homes[members]
    # Groups may meet only if they are copies: each lies within one home, and is as large.
    if (originals[owners] != homes[members]).any() or (sizes[originals[owners]] != sizes[owners]).any():
        return None
    home_weights = sum_by(originals[sizes > 1], weights[sizes > 1], count + width)
    columns = np.flatnonzero((homes < count) | (l1_weights > 0))
    columns = columns[np.argsort(homes[columns], kind="stable")]
    home_sizes = np.bincount(homes[columns], minlength=count + width)
    used = home_sizes > 0
    return SparseGroupForm(offsets(home_sizes[used]), columns, home_weights[used], l1_weights[columns])
