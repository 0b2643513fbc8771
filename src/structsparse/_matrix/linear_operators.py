"""Matrices that are known only by their products: SciPy's LinearOperator, and whatever looks like one."""

from collections.abc import Sequence
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices, real_array
from .._base.threads import spans
from .data import CHUNK


def is_linear_operator(value: object) -> bool:
    return hasattr(value, "matvec") and hasattr(value, "shape")


class Products:
    """A LinearOperator whose products are checked, and are float64."""

    def __init__(self, operator: object, name: str) -> None:
        from scipy.sparse.linalg import aslinearoperator

        self.operator = aslinearoperator(operator)
        self.name = name
        self.n, self.d = map(int, self.operator.shape)
        if 0 in (self.n, self.d):
            raise ValueError(f"{name} is empty: its shape is {(self.n, self.d)}")
        if np.dtype(self.operator.dtype).kind == "c":
            raise ValueError(f"{name} must hold real numbers, got dtype {self.operator.dtype}")

    def has_transpose(self) -> bool:
        try:
            self.operator.rmatvec(np.zeros(self.n))
        except NotImplementedError:
            return False
        return True

    def times(self, right: Floats) -> Floats:
        return self._checked(self.operator.matmat(right), (self.n, right.shape[1]))

    def transpose_times(self, right: Floats) -> Floats:
        return self._checked(self.operator.rmatmat(right), (self.d, right.shape[1]))

    def _checked(self, product: ArrayLike, shape: tuple[int, int]) -> Floats:
        values = real_array(product, self.name)
        if values.shape != shape:
            raise ValueError(f"{self.name} gave a product of shape {values.shape}, where {shape} was due")
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name} gave a product that contains NaN or infinity")
        return values.astype(np.float64, copy=False)

    def entries(self) -> Floats:
        """The matrix itself, from a product for each of its columns, or of its rows if they are fewer."""
        limits.require(self.n * self.d, limits.DENSE_ENTRIES, f"the size of {self.name}, a LinearOperator,")
        by_rows = self.n < self.d and self.has_transpose()
        product = self.transpose_times if by_rows else self.times
        length, count = (self.d, self.n) if by_rows else (self.n, self.d)
        out = np.empty((length, count), order="F")
        for span in spans(count, CHUNK // max(self.n, self.d)):
            out[:, span] = product(np.eye(count, span.stop - span.start, -span.start))
        return out.T if by_rows else out


class ImplicitStack:
    """Operators side by side, of which only rows @ stack can be asked. It equals its own copies."""

    __array_ufunc__ = None  # so that NumPy leaves `array @ stack` to __rmatmul__

    def __init__(self, operators: Sequence[Products], starts: Indices) -> None:
        for operator in operators:
            if not operator.has_transpose():
                raise ValueError(f"{operator.name} needs rmatvec: the dual norm applies its transpose")
        self.operators = tuple(operators)
        self.starts = starts
        self.shape = (operators[0].n, int(starts[-1]))
        self.identity = uuid4()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImplicitStack) and self.identity == other.identity

    def __rmatmul__(self, vector: Floats) -> Floats:
        return self.images(vector[None], np.arange(self.shape[1]))[0]

    def images(self, rows: Floats, columns: Indices) -> Floats:
        """rows @ stack[:, columns], by the operators that hold those columns."""
        out = np.empty((len(rows), len(columns)))
        owners = np.searchsorted(self.starts, columns, "right") - 1
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            owner = owners[places[0]]
            operator = self.operators[owner]
            for span in spans(len(rows), CHUNK // max(operator.n, operator.d)):
                # A copy, since an operator may write to its argument.
                product = operator.transpose_times(rows[span].T.copy())
                out[span, places] = product[columns[places] - self.starts[owner]].T
        return out
