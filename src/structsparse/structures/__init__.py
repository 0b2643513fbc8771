"""Structures: families of operators, each of which defines a norm."""

from .base import Structure
from .box import box_penalty
from .cone import Cone
from .entropy import Entropy
from .euclidean import Euclidean
from .groups import Groups
from .l1 import L1
from .multiple_kernels import Kernels
from .operators import Operators
from .own import Norm
from .sparse_groups import SparseGroups
from .sum_of_groups import SumOfGroups
from .tree import Tree
from .wedge import Wedge

__all__ = [
    "L1",
    "Cone",
    "Entropy",
    "Euclidean",
    "Groups",
    "Kernels",
    "Norm",
    "Operators",
    "SparseGroups",
    "Structure",
    "SumOfGroups",
    "Tree",
    "Wedge",
    "box_penalty",
]
