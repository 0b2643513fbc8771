"""The usual kernel functions, for `Kernels`. Each maps two sets of rows to their Gram matrix."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._base.checks import Floats, integer, is_sparse, nonnegative, positive
from ._base.threads import spans
from ._matrix.data import CHUNK

_FAR = 1e4  # a Gaussian's exponent from inner products of this size has lost four digits
_SMALL = 2**16  # entries of sparse rows that are faster dense


def _squared_norms(rows: Any) -> Floats:
    return rows.multiply(rows).sum(1) if is_sparse(rows) else np.einsum("ij,ij->i", rows, rows)


def _products(A: Any, B: Any) -> Floats:
    products = A @ B.T
    return products.toarray() if is_sparse(products) else products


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

    def _rows(self, X: Any) -> Any:
        """The columns that the kernel sees, in float64: dense, or a CSR array."""
        X = X if is_sparse(X) else np.asarray(X)
        if self.columns is not None:
            if max(self.columns) >= X.shape[1]:
                raise ValueError(f"columns holds {max(self.columns)}, but X has only {X.shape[1]} columns")
            X = X[:, list(self.columns)]
        if is_sparse(X) and X.shape[0] * X.shape[1] > _SMALL:
            from scipy import sparse

            return sparse.csr_array(X, dtype=np.float64, copy=True)  # SciPy sorts indices in place
        return np.asarray(X.toarray() if is_sparse(X) else X, np.float64)

    def _of_products(self, products: Floats) -> Floats:
        return products

    def __call__(self, A: Any, B: Any) -> Floats:
        return self.scale * self._of_products(_products(self._rows(A), self._rows(B)))

    def diag(self, X: Any) -> Floats:
        return self.scale * self._of_products(_squared_norms(self._rows(X)))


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
        exponent = self._sparse_exponent(A, B) if is_sparse(A) or is_sparse(B) else self._dense_exponent(A, B)
        np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)
        exponent *= self.scale
        return exponent

    def _dense_exponent(self, A: Floats, B: Floats) -> Floats:
        centre = B.mean(0)  # distances from inner products cancel less near the origin
        A, B = A - centre, B - centre
        left, right = _squared_norms(A), _squared_norms(B)
        if not self.gamma * right.max() < _FAR:
            from scipy.spatial.distance import cdist

            return -self.gamma * cdist(A, B, "sqeuclidean")
        exponent = (2 * self.gamma * A) @ B.T
        exponent -= self.gamma * left[:, None]
        exponent -= self.gamma * right
        return exponent

    def _sparse_exponent(self, A: Any, B: Any) -> Floats:
        """Centring would fill the rows, so the pairs whose inner products cancel are subtracted instead."""
        from scipy import sparse

        A, B = sparse.csr_array(A), sparse.csr_array(B)
        sizes = _squared_norms(A)[:, None] + _squared_norms(B)
        distances = sizes - 2 * _products(A, B)
        left, right = np.nonzero(~(sizes / _FAR < np.maximum(distances, 1 / self.gamma)))
        longest = int(np.diff(A.indptr).max() + np.diff(B.indptr).max())
        for pairs in spans(len(left), CHUNK // 4 // max(longest, 1)):
            distances[left[pairs], right[pairs]] = _squared_norms(A[left[pairs]] - B[right[pairs]])
        return -self.gamma * distances

    def diag(self, X: Any) -> Floats:
        return np.full(self._rows(X).shape[0], float(self.scale))
