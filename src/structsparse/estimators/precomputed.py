"""Precomputed kernels in either layout: (m, rows, n) as `Kernels` has them, or (rows, n, m) as splitters cut them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import real_array
from ..structures import Kernels


def is_precomputed(kernels: object) -> bool:
    return isinstance(kernels.kernels if isinstance(kernels, Kernels) else kernels, str)


def has_kernels_last(X: ArrayLike) -> bool:
    """Whether training matrices come as (n, n, m). A list is always one of matrices."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 3 or shape[0] != shape[1]:
        return False
    if shape[1] != shape[2]:
        return True
    # A fold may have just as many rows as there are kernels. Then symmetry tells the axes of the rows.
    cube = real_array(X, "X")
    return _asymmetry(np.moveaxis(cube, 2, 0)) < _asymmetry(cube)


def _asymmetry(stack: NDArray[np.floating]) -> float:
    return sum(float(np.abs(K - K.T).sum()) for K in stack)


def kernels_first(X: ArrayLike, last: bool) -> ArrayLike:
    return np.moveaxis(real_array(X, "X"), 2, 0) if last else X


def new_rows(X: ArrayLike, kernels: int, n: int, fitted_last: bool) -> ArrayLike:
    """As (m, new rows, n). The layout of the fit settles a shape that suits both."""
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) != 3:
        return X
    suits_first = shape[::2] == (kernels, n)
    suits_last = shape[1:] == (n, kernels)
    if not (suits_first or suits_last):
        expected = f"({kernels}, new rows, {n}) or (new rows, {n}, {kernels})"
        raise ValueError(f"precomputed X must have shape {expected}, got {shape}")
    return kernels_first(X, suits_last and (fitted_last or not suits_first))
