"""From a structure over a table's columns to one over its matrix, where a factor is all its indicators."""

import numpy as np

from .._base.checks import format_some
from .._base.factors import Coding
from .._base.frames import Names
from .base import Structure
from .euclidean import Euclidean
from .grouping import Grouping, Weights
from .groups import Groups
from .l1 import L1
from .membership import Membership


def by_column(width: int, names: Names | None, weights: Weights) -> Groups:
    """A group for each column, under its name."""
    return Groups(Membership(names or tuple(range(width)), np.arange(width + 1), np.arange(width), width), weights)


def over_levels(structure: Structure, coding: Coding) -> Structure:
    width, names = len(coding.columns), coding.columns
    if isinstance(structure, Euclidean):
        return structure._resolve(width, names)
    if isinstance(structure, L1):
        structure = by_column(width, names, structure._resolve(width, names).weights)
    if not isinstance(structure, Grouping):
        factors = [name for name, levels in zip(names, coding.levels, strict=True) if levels]
        raise ValueError(
            f"{type(structure).__name__} does not take factors, such as the columns {format_some(factors)}; "
            "use L1 or a structure of groups, or encode those columns as numbers first"
        )
    return structure._over_levels(coding)
