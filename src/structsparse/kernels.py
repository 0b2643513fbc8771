"""The usual kernel functions, for `Kernels`. Each maps two sets of rows to their Gram matrix."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._base.checks import Floats, integer, is_sparse, nonnegative, positive


@dataclass(frozen=True)
class _Kernel:
    _: KW_ONLY
    columns: Sequence[int] | None = None  # the kernel sees only these
    scale: float = 1.0  # multiplies its values

    def __post_init__(self) -> None:
        nonnegative(self.scale, "scale")
        if self.columns is not None:
            columns = tuple(integer(column, "each of columns", 0) for column in np.atleast_1d(self.columns).tolist())
            if not columns:
                raise ValueError("columns is empty")
            object.__setattr__(self, "columns", columns)

    def _rows(self, X: Any) -> Floats:
        X = X if is_sparse(X) else np.asarray(X)
        if self.columns is not None:
            if max(self.columns) >= X.shape[1]:
                raise ValueError(f"columns holds {max(self.columns)}, but X has only {X.shape[1]} columns")
            X = X[:, list(self.columns)]
        return np.asarray(X.toarray() if is_sparse(X) else X, np.float64)

    def _of_products(self, products: Floats) -> Floats:
        return products

    def __call__(self, A: Any, B: Any) -> Floats:
        return self.scale * self._of_products(self._rows(A) @ self._rows(B).T)

    def diag(self, X: Any) -> Floats:
        rows = self._rows(X)
        return self.scale * self._of_products(np.einsum("ij,ij->i", rows, rows))


@dataclass(frozen=True)
class Linear(_Kernel):
    """scale * <a, b>"""


@dataclass(frozen=True)
class Polynomial(_Kernel):
    """scale * (gamma * <a, b> + coef0) ** degree"""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        integer(self.degree, "degree")
        positive(self.gamma, "gamma")
        nonnegative(self.coef0, "coef0")

    def _of_products(self, products: Floats) -> Floats:
        return (self.gamma * products + self.coef0) ** self.degree


@dataclass(frozen=True)
class Gaussian(_Kernel):
    """scale * exp(-gamma * norm(a - b) ** 2)"""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive(self.gamma, "gamma")

    def __call__(self, A: Any, B: Any) -> Floats:
        A, B = self._rows(A), self._rows(B)
        centre = B.mean(0)  # distances from inner products cancel less near the origin
        A, B = A - centre, B - centre
        left, right = np.einsum("ij,ij->i", A, A), np.einsum("ij,ij->i", B, B)
        if self.gamma * right.max() < 1e4:
            exponent = (2 * self.gamma * A) @ B.T
            exponent -= self.gamma * left[:, None]
            exponent -= self.gamma * right
        else:
            from scipy.spatial.distance import cdist

            exponent = -self.gamma * cdist(A, B, "sqeuclidean")
        np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)
        exponent *= self.scale
        return exponent

    def diag(self, X: Any) -> Floats:
        return np.full(len(self._rows(X)), float(self.scale))
