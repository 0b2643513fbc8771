"""Structured sparsity: how much a class can overfit, its best model, and how wrong that model can be.

Names load on first use, which keeps the import short and scikit-learn, matplotlib and Dask optional.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _released  # registers the old homes of pickled names

if TYPE_CHECKING:
    from . import bounds, formulas, kernels, limits, losses, plots
    from ._base.checks import ConvergenceWarning
    from ._base.config import show_config
    from .certificates import Certificate, Scorecard, certify, fit_certified
    from .complexity import Complexity, rademacher_complexity, signed_sums
    from .estimators import (
        GroupLasso,
        GroupLassoClassifier,
        GroupLassoClassifierCV,
        GroupLassoCox,
        GroupLassoCoxCV,
        GroupLassoCV,
        MultipleKernelClassifier,
        MultipleKernelRegressor,
    )
    from .norms import Decomposition, decompose, dual_norm, hs_norms, norm
    from .solvers import Fit, Path, alpha_max, noise_alpha, path, solve
    from .streaming import Accumulator
    from .structures import (
        L1,
        Cone,
        Entropy,
        Euclidean,
        Groups,
        Kernels,
        Operators,
        SparseGroups,
        Structure,
        SumOfGroups,
        Wedge,
        box_penalty,
    )

_MODULES = ("bounds", "formulas", "kernels", "limits", "losses", "plots")
_NAMES = {
    "_base.checks": "ConvergenceWarning",
    "_base.config": "show_config __version__",
    "certificates": "Certificate Scorecard certify fit_certified",
    "complexity": "Complexity rademacher_complexity signed_sums",
    "estimators": "GroupLasso GroupLassoCV GroupLassoClassifier GroupLassoClassifierCV "
    "GroupLassoCox GroupLassoCoxCV MultipleKernelClassifier MultipleKernelRegressor",
    "norms": "Decomposition decompose dual_norm hs_norms norm",
    "solvers": "Fit Path alpha_max noise_alpha path solve",
    "streaming": "Accumulator",
    "structures": "L1 Cone Entropy Euclidean Groups Kernels Operators SparseGroups Structure SumOfGroups Wedge "
    "box_penalty",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

# `import *` leaves out the estimators, so that it works without scikit-learn.
__all__ = [*_MODULES, *(name for name, module in _HOMES.items() if module != "estimators" and name[0] != "_")]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_HOMES])
