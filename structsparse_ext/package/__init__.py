"""The compiled arithmetic of structsparse, for callers who want no overhead. See docs/cython-api.md."""

from ._checked import (
    dual_norm,
    dual_norms,
    group_prox,
    hs_norms,
    lasso_curvatures,
    lasso_fit,
    lasso_gap,
    lasso_sweep,
    rademacher_draws,
)
from ._matrix import INSTRUCTION_SET

__all__ = [
    "INSTRUCTION_SET",
    "dual_norm",
    "dual_norms",
    "group_prox",
    "hs_norms",
    "lasso_curvatures",
    "lasso_fit",
    "lasso_gap",
    "lasso_sweep",
    "rademacher_draws",
]
