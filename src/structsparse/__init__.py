"""Structured sparsity: how much a class can overfit, its best model, and how wrong that model can be."""

from . import bounds, formulas, kernels, limits
from ._checks import ConvergenceWarning
from .complexity import Complexity, rademacher_complexity
from .norms import Decomposition, decompose, dual_norm, hs_norms, norm
from .structures import L1, Cone, Euclidean, Groups, Kernels, Operators, Structure, SumOfGroups, Wedge, box_penalty
from .solvers import Fit, Path, alpha_max, path, solve
