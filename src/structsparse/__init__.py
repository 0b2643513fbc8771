"""Structured sparsity: how much a class can overfit, its best model, and how wrong that model can be.

Names load on first use, which keeps the import short and scikit-learn, matplotlib and Dask optional.
"""

import lazy_loader

from . import _released  # registers the old homes of pickled names

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# `import *` leaves out the estimators, so that it works without scikit-learn.
_ESTIMATORS = ("GroupLasso", "MultipleKernel", "Certified")
__all__ = [name for name in _names if not name.startswith(("_", *_ESTIMATORS))]
