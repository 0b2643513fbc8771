"""Structured sparsity: how much a class can overfit, its best model, and how wrong that model can be.

Names load on first use, which keeps the import short and scikit-learn, matplotlib and Dask optional.
"""

from __future__ import annotations

from threading import RLock

import lazy_loader

# Modules import `limits` from here, and must not wait for the lock. `stored` registers the old homes of pickled names.
from . import limits
from ._base import stored as _stored

_load, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_loading = RLock()


def __getattr__(name: str) -> object:
    if name not in _names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _loading:  # threads that enter one package through different modules make Python raise _DeadlockError
        return _load(name)


# `import *` leaves out the estimators, so that it works without scikit-learn.
_ESTIMATORS = ("GroupLasso", "MultipleKernel", "Certified")
__all__ = [name for name in _names if not name.startswith(("_", *_ESTIMATORS))]
