"""Kernels brought to one size, so that one penalty treats them alike."""

from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, finite_array, is_sparse
from .._base.frames import is_tabular
from .._base.threads import spans
from .._matrix.data import Data
from ..kernels import Gaussian, Linear, Polynomial
from ..structures import Kernels
from ..structures.grams import SLACK, evaluate, indefinite
from ..structures.multiple_kernels import Kernel, KernelFamily, _stack

DIAGONAL_TILE = 64  # rows, for a kernel that has no `diag`
NAME = "a normalised kernel"


def _diagonal(kernel: Kernel, X: ArrayLike) -> Floats:
    if hasattr(kernel, "diag"):
        values = finite_array(kernel.diag(X), f"the diagonal of {NAME}")
    else:
        data = Data.of(X)
        rows = data.array.tocsr() if is_sparse(data.array) else data.array
        tiles = (rows[span] for span in spans(data.n, DIAGONAL_TILE))
        values = np.concatenate([evaluate(kernel, tile, tile, NAME).diagonal() for tile in tiles])
    if values.min() < -SLACK * values.max():
        raise indefinite(NAME)
    return np.maximum(values, 0)


def _reciprocals(values: Floats) -> Floats:
    """What is zero stays zero."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


@dataclass(frozen=True)
class Scaled:
    """scale * kernel(a, b)"""

    kernel: Kernel
    scale: float

    def __call__(self, A: ArrayLike, B: ArrayLike) -> Floats:
        return self.scale * evaluate(self.kernel, A, B, NAME)

    def diag(self, X: ArrayLike) -> Floats:
        return self.scale * _diagonal(self.kernel, X)


@dataclass(frozen=True)
class Cosine:
    """kernel(a, b) / sqrt(kernel(a, a) * kernel(b, b)), or 0 where one of those is."""

    kernel: Kernel

    def __call__(self, A: ArrayLike, B: ArrayLike) -> Floats:
        left, right = (_reciprocals(np.sqrt(_diagonal(self.kernel, rows))) for rows in (A, B))
        return evaluate(self.kernel, A, B, NAME) * left[:, None] * right

    def diag(self, X: ArrayLike) -> Floats:
        return np.sign(_diagonal(self.kernel, X))


def _functions(structure: Kernels) -> tuple[Kernel, ...]:
    assert not isinstance(structure.kernels, str)
    return structure.kernels


def _is_built_in(kernel: Kernel) -> TypeGuard[Linear | Polynomial | Gaussian]:
    return type(kernel) in (Linear, Polynomial, Gaussian)


def by_diagonal(structure: Kernels) -> Kernels:
    kernels = (replace(k, scale=np.sign(k.scale)) if type(k) is Gaussian else Cosine(k) for k in _functions(structure))
    return structure._changed(kernels=tuple(kernels))


def trace_scales(structure: Kernels, X: ArrayLike, weights: Floats | None) -> Floats:
    """What brings the mean of each kernel's diagonal to 1."""
    family = structure._with_sample(X)[1]
    assert isinstance(family, KernelFamily)
    if weights is not None and len(weights) != family.width:
        raise ValueError(f"y must have one entry per row of X ({family.width}), got {len(weights)}")
    means = np.array([np.average(gram.diagonal(), weights=weights) for gram in family.grams])
    return 1 / np.where(means > 0, means, 1)


def scaled(structure: Kernels, scales: Floats) -> Kernels:
    """The built-in kernels keep their types, and so their fast routes."""
    kernels = (
        replace(k, scale=k.scale * scale) if _is_built_in(k) else Scaled(k, scale)
        for k, scale in zip(_functions(structure), scales.tolist(), strict=True)
    )
    return structure._changed(kernels=tuple(kernels))


def scaled_matrices(X: ArrayLike, scales: Floats) -> list[Floats]:
    """Tables keep their labels, which are checked later."""
    stack = _stack(X)
    if len(stack) != len(scales):
        raise ValueError(f"precomputed X must hold {len(scales)} matrices, got {len(stack)}")
    given = X if isinstance(X, list | tuple) else stack
    return [(own if is_tabular(own) else K) * scale for own, K, scale in zip(given, stack, scales, strict=True)]
