"""The usual kernel functions, for `Kernels`. Each maps two sets of rows to their Gram matrix."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._base.alignment import integer_columns, order_for, repeated
from ._base.checks import Floats, format_some, integer, is_sparse, nonnegative, plain_array, positive, real_array
from ._base.frames import Names, column_names
from ._base.threads import spans
from ._base.types import MatrixLike
from ._matrix.data import CHUNK, Data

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
    columns: Sequence[int | str] | NDArray[np.int_] | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        nonnegative(self.scale, "scale")
        if self.columns is not None:
            given = np.atleast_1d(plain_array(self.columns, "columns")).tolist()
            columns = tuple(each if isinstance(each, str) else integer(each, "each of columns", 0) for each in given)
            if not columns:
                raise ValueError("columns is empty")
            object.__setattr__(self, "columns", columns)

    def _for_columns(self, names: Names | None) -> Self:
        """The same kernel, with its columns as positions among these."""
        if self.columns is None:
            return self
        wanted = [column for column in self.columns if isinstance(column, str)]
        if not wanted and names is None:
            return self
        if wanted:
            if names is None:
                raise ValueError(
                    f"columns lists {format_some(wanted)} by name, but X has no column names: pass a table"
                )
            if unknown := [column for column in wanted if column not in names]:
                raise ValueError(
                    f"columns lists {format_some(unknown)}, which are not among those of X: {format_some(names)}"
                )
            if twice := [name for name in repeated(names) if name in wanted]:
                raise ValueError(f"columns names columns that occur more than once in X: {format_some(twice)}")
            places = tuple(names.index(column) if isinstance(column, str) else column for column in self.columns)
        else:
            places = tuple(integer_columns(np.array(self.columns), names, "a kernel's columns").tolist())
        if places == self.columns:
            return self
        kernel = copy(self)
        object.__setattr__(kernel, "columns", places)
        return kernel

    def _pair(self, A: MatrixLike, B: MatrixLike) -> tuple[Any, Any]:
        """`_rows` of both. The columns of a second table are matched to those of the first."""
        names, others = column_names(A, "A"), column_names(B, "B")
        if names is None and others is None:
            return self._rows(A), self._rows(B)
        order = None if names is None else order_for(others, names, "B", "the columns of A")
        kernel = self._for_columns(names or others)
        A, B = Data.of(A, "A").array, Data.of(B, "B").array
        return kernel._rows(A), kernel._rows(B if order is None else B[:, order])

    def _rows(self, X: Any) -> Any:
        """The columns that the kernel sees, in float64: dense, or a CSR array."""
        names = column_names(X)
        if names is not None or (is_sparse(X) and X.format not in ("csr", "csc")):
            X = Data.of(X).array
        elif not is_sparse(X):
            X = real_array(X, "X")
        if self.columns is not None:
            places = [int(place) for place in np.asarray(self._for_columns(names).columns)]
            if max(places) >= X.shape[1]:
                raise ValueError(f"columns holds {max(places)}, but X has only {X.shape[1]} columns")
            X = X[:, places]
        if is_sparse(X) and X.shape[0] * X.shape[1] > _SMALL:
            from scipy import sparse

            return sparse.csr_array(X, dtype=np.float64, copy=True)  # SciPy sorts indices in place
        return np.asarray(X.toarray() if is_sparse(X) else X, np.float64)

    def _of_products(self, products: Floats) -> Floats:
        return products

    def __call__(self, A: MatrixLike, B: MatrixLike) -> Floats:
        """The Gram matrix of two sets of rows.

        Parameters
        ----------
        A, B : array_like, sparse matrix or table
            Rows over the same columns. The columns of two tables are matched by name.

        Returns
        -------
        ndarray
            Entry (i, j) is the kernel of row i of A and row j of B.
        """
        return self.scale * self._of_products(_products(*self._pair(A, B)))

    def diag(self, X: MatrixLike) -> Floats:
        """The kernel of each row with itself, without the rest of the Gram matrix.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The rows.

        Returns
        -------
        ndarray
            One value per row.
        """
        return self.scale * self._of_products(_squared_norms(self._rows(X)))


@dataclass(frozen=True)
class Linear(_Kernel):
    """The kernel scale * <a, b>.

    Parameters
    ----------
    columns : sequence of int or str, optional
        The kernel sees only these columns: positions, or names in a table. By default it sees all.
    scale : float, default 1.0
        A factor on its values, at least 0.

    Examples
    --------
    >>> import structsparse as ss
    >>> rows = [[1, 0], [1, 2]]
    >>> ss.kernels.Linear()(rows, rows).tolist()
    [[1.0, 1.0], [1.0, 5.0]]
    >>> ss.kernels.Linear(columns=[1], scale=0.5).diag(rows).tolist()
    [0.0, 2.0]
    """


@dataclass(frozen=True)
class Polynomial(_Kernel):
    """The kernel scale * (gamma * <a, b> + coef0) ** degree.

    Parameters
    ----------
    degree : int, default 3
        The power, at least 1.
    gamma : float, default 1.0
        The factor of the inner product, which is positive.
    coef0 : float, default 1.0
        The constant term. It is at least 0, which keeps the kernel positive semidefinite.
    columns : sequence of int or str, optional
        The kernel sees only these columns: positions, or names in a table. By default it sees all.
    scale : float, default 1.0
        A factor on its values, at least 0.

    Examples
    --------
    >>> import structsparse as ss
    >>> rows = [[1, 0], [1, 2]]
    >>> ss.kernels.Polynomial(degree=2)(rows, rows).tolist()
    [[4.0, 4.0], [4.0, 36.0]]
    """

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
    """The kernel scale * exp(-gamma * norm(a - b) ** 2).

    Parameters
    ----------
    gamma : float, default 1.0
        Positive. For a bandwidth sigma it is 1 / (2 * sigma**2).
    columns : sequence of int or str, optional
        The kernel sees only these columns: positions, or names in a table. By default it sees all.
    scale : float, default 1.0
        A factor on its values, at least 0.

    Examples
    --------
    >>> import structsparse as ss
    >>> rows = [[1, 0], [1, 2]]
    >>> ss.kernels.Gaussian(gamma=0.25)(rows, rows).round(4).tolist()  # exp(-1) off the diagonal
    [[1.0, 0.3679], [0.3679, 1.0]]
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive(self.gamma, "gamma")

    def __call__(self, A: MatrixLike, B: MatrixLike) -> Floats:
        pair = self._pair(A, B)
        exponent = self._sparse_exponent(*pair) if any(map(is_sparse, pair)) else self._dense_exponent(*pair)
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

    def diag(self, X: MatrixLike) -> Floats:
        return np.full(self._rows(X).shape[0], float(self.scale))
