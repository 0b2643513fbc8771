"""Matrices that are known only by their products: SciPy's LinearOperator, and whatever looks like one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices, real_array
from .._base.frames import is_tabular
from .._base.threads import spans
from .data import CHUNK, Data

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Product = Callable[[Floats], ArrayLike]
WRITTEN_OUT = 4 * CHUNK  # entries up to which an operator becomes a matrix, which is then the faster
BATCH = 4 * CHUNK  # entries in the vectors of one product
PROBES = 2  # random vectors on each side, in the tests of an operator
# By how much two ways to one product may differ, relative to its size, in float64 and in float32.
DOUBLE_MISMATCH = 1e-10
SINGLE_MISMATCH = 1e-5


def is_linear_operator(value: object) -> bool:
    return not is_tabular(value) and hasattr(value, "matvec") and hasattr(value, "shape")


def _defines(operator: object, product: str) -> bool:
    """Whether "matmat" or "rmatmat" is the operator's own, and that of every operator that it is made of.

    SciPy's stand-in hands `matvec` matrices of one column. Code for vectors may then give other numbers, or broadcast
    them to an n x n array, so it cannot even be tried.
    """
    from scipy.sparse.linalg import LinearOperator

    def overrides(name: str) -> bool:
        return getattr(type(operator), name) is not getattr(LinearOperator, name)

    is_given = vars(operator).get(f"_CustomLinearOperator__{product}_impl", True) is not None
    is_own = overrides(product) or overrides(f"_{product}") or (overrides("_matmat") and overrides("_adjoint"))
    parts = [part for part in getattr(operator, "args", ()) if isinstance(part, LinearOperator)]
    return is_given and is_own and all(_defines(part, either) for part in parts for either in ("matmat", "rmatmat"))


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
        self.is_single = self.operator.dtype == np.float32  # or it has given a product of that type

    def has_transpose(self) -> bool:
        try:
            self.operator.rmatvec(np.zeros(self.n))
        except NotImplementedError:
            return False
        return True

    def times(self, right: Floats) -> Floats:
        if right.shape[1] > 1 and self._has_matmat:
            return self._checked(self.operator.matmat, right, self.n)
        return self._by_columns(self.operator.matvec, right, self.n)

    def transpose_times(self, right: Floats) -> Floats:
        if right.shape[1] > 1 and self._has_rmatmat:
            return self._checked(self.operator.rmatmat, right, self.d)
        return self._by_columns(self.operator.rmatvec, right, self.d)

    def _by_columns(self, product: Product, right: Floats, length: int) -> Floats:
        out = np.empty((length, right.shape[1]), order="F")
        for index, column in enumerate(right.T):
            out[:, index] = self._checked(product, column, length)
        return out

    def _checked(self, product: Product, right: Floats, length: int) -> Floats:
        """Both ways go copies, since an operator may write to its argument, or use its result's memory again."""
        values = real_array(product(right.copy()), self.name)
        if values.shape != (shape := (length, *right.shape[1:])):
            raise ValueError(f"{self.name} gave a product of shape {values.shape}, where {shape} was due")
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name} gave a product that contains NaN or infinity")
        self.is_single |= values.dtype == np.float32
        return values.astype(np.float64)

    @cached_property
    def _has_matmat(self) -> bool:
        operator = self.operator
        return _defines(operator, "matmat") and self._agree(operator.matmat, operator.matvec, self.n, self.d)

    @cached_property
    def _has_rmatmat(self) -> bool:
        operator = self.operator
        return _defines(operator, "rmatmat") and self._agree(operator.rmatmat, operator.rmatvec, self.d, self.n)

    def _agree(self, of_many: Product, of_one: Product, length: int, width: int) -> bool:
        probes = np.random.default_rng(0).standard_normal((width, PROBES))
        expected = self._by_columns(of_one, probes, length)
        found = self._checked(of_many, probes, length)
        return bool(np.abs(found - expected).max() <= self._allowed_mismatch * np.abs(expected).max())

    @property
    def _allowed_mismatch(self) -> float:
        return SINGLE_MISMATCH if self.is_single else DOUBLE_MISMATCH

    def require_adjoint(self) -> float:
        """Tests u @ matvec(v) = rmatvec(u) @ v on random vectors, and returns the products' machine epsilon.

        Each side is about as large as the matrix's Frobenius norm, and the two differ by about that of the error.
        """
        rng = np.random.default_rng(0)
        left, right = rng.standard_normal((self.n, PROBES)), rng.standard_normal((self.d, PROBES))
        images = self._by_columns(self.operator.matvec, right, self.n)
        back = self._by_columns(self.operator.rmatvec, left, self.d)
        peak = max(np.abs(images).max(), np.abs(back).max()) or 1.0
        images /= peak
        back /= peak
        size = np.hypot(np.linalg.norm(images), np.linalg.norm(back)) or 1.0
        mismatch = np.abs(left.T @ images - back.T @ right).max() / size
        if mismatch > self._allowed_mismatch:
            raise ValueError(
                f"the rmatvec of {self.name} is not the adjoint of its matvec, or they are not linear: u @ matvec(v) "
                f"and rmatvec(u) @ v differ by {mismatch:.1e} of their size; if they round to float32, give that dtype"
            )
        return float(np.finfo(np.float32 if mismatch > DOUBLE_MISMATCH else np.float64).eps)

    def columns(self, columns: Indices) -> Floats:
        """These columns of the matrix, from a product for each."""
        out = np.empty((self.n, len(columns)), order="F")
        for span in spans(len(columns), CHUNK // max(self.n, self.d)):
            out[:, span] = self.times((np.arange(self.d)[:, None] == columns[span]).astype(np.float64))
        return out

    def entries(self, need: str = "this call") -> Floats:
        """The matrix itself, from a product for each of its columns, or of its rows if they are fewer."""
        what = f"{need} needs the entries of {self.name}, a LinearOperator, and their number"
        limits.require(self.n * self.d, limits.DENSE_ENTRIES, what)
        if has_transpose := self.has_transpose():
            self.require_adjoint()
        if self.n >= self.d or not has_transpose:
            return self.columns(np.arange(self.d))
        out = np.empty((self.n, self.d))
        for span in spans(self.n, CHUNK // self.d):
            out[span] = self.transpose_times(np.eye(self.n, span.stop - span.start, -span.start)).T
        return out


class OperatorData(Data):
    """Stands where a `Data` would, with its shape and its products. None of its entries are stored."""

    def __init__(self, products: Products) -> None:
        super().__init__(products.operator, products.name)
        self.products = products
        self.is_sparse = False

    @property
    def entries(self) -> int:
        return 0

    def scores(self, coefs: "csr_array") -> Floats:
        """The matrix times each row of `coefs`, as columns."""
        out = np.zeros((self.n, coefs.shape[0]))
        used = np.flatnonzero(np.diff(coefs.indptr))
        for span in spans(len(used), BATCH // max(self.n, self.d)):
            out[:, used[span]] = self.products.times(coefs[used[span]].toarray().T)
        return out


def data_of(X: object) -> Data:
    """For predictions, which need only products."""
    return OperatorData(Products(X, "X")) if is_linear_operator(X) else Data.of(X, keep_bytes=True)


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
        for indices in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            owner = owners[indices[0]]
            operator = self.operators[owner]
            for span in spans(len(rows), CHUNK // max(operator.n, operator.d)):
                product = operator.transpose_times(rows[span].T)
                out[span, indices] = product[columns[indices] - self.starts[owner]].T
        return out
