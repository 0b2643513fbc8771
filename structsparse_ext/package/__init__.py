"""The compiled arithmetic of structsparse, for callers who want no overhead. See docs/reference/compiled.md."""

import os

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
    "get_include",
    "group_prox",
    "hs_norms",
    "lasso_curvatures",
    "lasso_fit",
    "lasso_gap",
    "lasso_sweep",
    "rademacher_draws",
]


def get_include() -> str:
    """The folder of the C header, structsparse.h.

    Returns
    -------
    str

    Examples
    --------
    >>> import os, structsparse_ext
    >>> os.listdir(structsparse_ext.get_include())
    ['structsparse.h']
    """
    # In an editable install the header is not beside this file. The import is slow, and few callers need it.
    from importlib.resources import files

    return os.path.dirname(str(files(__name__) / "include" / "structsparse.h"))
