"""Argument checks. Each error names the argument and the cause."""

import math
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from structsparse_ext._matrix import peak

from .. import limits
from .columns import values_of
from .frames import entry_names, index_of, is_tabular
from .lazy import in_memory
from .numeric import numbers_of

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
MISSING = ("NAType", "NaTType")  # of pandas
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it reached the accuracy asked for.

    The result is still returned, and the message says how accurate it is known to be. A fit or a decomposition then has
    `converged=False`.

    Examples
    --------
    >>> import warnings
    >>> import structsparse as ss
    >>> overlapping = ss.Groups([[0, 1], [1, 2], [2, 3]])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     bracket = ss.decompose([1, 2, 3, 4], overlapping, max_iter=1)
    >>> bracket.converged, caught[0].category is ss.ConvergenceWarning
    (False, True)
    """

    __module__ = "structsparse"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf, ends: str = "[)") -> float:
    """A real number in the interval from `low` to `high`, whose brackets are `ends`."""
    if type(value) is not float:
        if isinstance(value, str | bytes | complex | np.complexfloating) or getattr(value, "ndim", 0) > 0:
            raise TypeError(f"{name} must be a real number, got {value!r}")
        try:
            value = float(value)
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a real number, got {value!r}") from None
        except OverflowError:
            raise ValueError(f"{name} is too large for a float") from None
    above = value >= low if ends[0] == "[" and low > -math.inf else value > low
    if not (above and (value <= high if ends[1] == "]" else value < high)):
        raise ValueError(f"{name} must lie in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}")
    return value


def positive(value: object, name: str) -> float:
    return number(value, name, 0, ends="()")


def nonnegative(value: object, name: str) -> float:
    return number(value, name, 0)


def probability(value: object, name: str) -> float:
    return number(value, name, 0, 1, "()")


def integer(value: Any, name: str, low: int = 1) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise (ValueError if isinstance(value, float) else TypeError)(f"{name} must be an integer, got {value!r}")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, got {value!r}")
    return operator.index(value)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(value: object, name: str, options: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def conjugate(q: float) -> float:
    """The p with 1/p + 1/q = 1."""
    if type(q) in (int, float) and q == 1:
        return math.inf
    q = number(q, "q", 1, ends="[]")
    if q in (1, math.inf):
        return math.inf if q == 1 else 1.0
    p = q / (q - 1)
    # 1.05 means p = 21, and whole exponents are much faster.
    return float(round(p)) if math.isclose(p, round(p), rel_tol=1e-14) else p


def require_unmasked(value: object, name: str) -> None:
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill or drop them")


def _as_array(value: Any, name: str, dtype: type | None = None) -> NDArray[Any]:
    """Of anything in memory but a table. A sparse vector is filled in."""
    require_unmasked(value, name)
    if isinstance(value, dict):
        raise ValueError(f"{name} cannot be a dict; pass an array, or a pandas Series or DataFrame to keep the labels")
    if is_sparse(value):
        return _filled(value, name)
    if type(value) in (list, tuple) and value and getattr(value[0], "ndim", 0):
        _require_plain_rows(value, name)
    try:
        return np.asarray(value, dtype)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:  # such as a tensor on a GPU, or one that records its gradient
        raise TypeError(f"{name} cannot be read as an array: {error}") from None


def _require_plain_rows(rows: Sequence[object], name: str) -> None:
    """Stacking them drops their masks and their labels."""
    first = index_of(rows[0])
    for row in rows:
        require_unmasked(row, name)
        if first is not None and (index := index_of(row)) not in (None, first) and set(index or ()) == set(first):
            raise ValueError(f"the rows of {name} have their labels in different orders; put them in a DataFrame")


def _filled(vector: Any, name: str) -> NDArray[Any]:
    if vector.ndim != 1:
        raise TypeError(f"{name} must be dense, got a sparse matrix")
    limits.require(vector.shape[0], limits.DENSE_ENTRIES, f"the length of {name}, a sparse vector,")
    try:
        vector = vector.copy()  # the constructors check what `toarray` trusts
        if vector.format == "csr":
            vector.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse vector: its indices do not fit its shape") from error
    return vector.toarray()


def refuse_records(array: NDArray[np.generic], name: str) -> None:
    """A `Survival` becomes a record array, whose distinct rows could otherwise pass for classes."""
    if array.dtype.names:
        raise ValueError(f"{name} holds records ({format_some(array.dtype.names)}); survival times need the cox loss")


def real_array(value: Any, name: str) -> NDArray[Any]:
    """An aligned, native float32 or float64 array: `value` itself where it already is one."""
    if type(value) is not np.ndarray:
        value = in_memory(value, name)
        if is_tabular(value) and is_sparse(value := numbers_of(value, name)):
            limits.require(math.prod(value.shape), limits.DENSE_ENTRIES, f"the size of {name}, which is needed dense,")
            value = value.toarray()
        value = _as_array(value, name)
    if value.dtype.char in "fd" and value.dtype.isnative and value.flags.aligned:
        return value
    if value.dtype.kind not in "biufO":
        refuse_records(value, name)
        raise ValueError(f"{name} must hold real numbers, got dtype {value.dtype}")
    try:
        with np.errstate(over="ignore"):
            return value.astype(np.float32 if value.dtype.char == "f" else np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers, with none missing: {error}") from None


def not_finite(name: str, value: float, where: str) -> ValueError:
    if value == value:
        return ValueError(f"{name} contains infinity at {where}")
    remedy = "; fill in the missing numbers, or drop their rows" if name in ("X", "y") else ""
    return ValueError(f"{name} contains NaN at {where}{remedy}")


def finite_array(value: object, name: str) -> Floats:
    array = real_array(value, name).astype(np.float64, order="C", copy=False)
    if peak(array) == math.inf:
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        where = f"index {index[0] if len(index) == 1 else index}"
        if (names := entry_names(value)) is not None and names[index[-1]] != index[-1]:
            where += f", {'labelled' if len(index) == 1 else 'in column'} {names[index[-1]]!r}"
        raise not_finite(name, array[index], where)
    return array


def vector(value: object, name: str, length: int | None = None, per: str = "row of X") -> Floats:
    array = finite_array(value, name)
    require_vector(array, name, length, per)
    return array


def nonnegative_vector(value: object, name: str, length: int | None = None, per: str = "row of X") -> Floats:
    array = vector(value, name, length, per)
    if array.min() < 0:
        raise ValueError(f"{name} must not be negative, got {array.min()} at index {array.argmin()}")
    return array


def require_vector(array: NDArray[np.generic], name: str, length: int | None, per: str = "row of X") -> None:
    if array.ndim != 1:
        advice = "; pass the column's values, not its name" if array.ndim == 0 and array.dtype.kind == "U" else ""
        raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}{advice}")
    if length is not None and len(array) != length:
        raise ValueError(f"{name} must have one entry per {per} ({length}), got {len(array)}")
    if not len(array):
        raise ValueError(f"{name} is empty")


def plain_array(value: object, name: str) -> NDArray[Any]:
    """Labels of any type as an array, without the labels of their rows."""
    value = in_memory(value, name)
    if is_tabular(value):
        return values_of(value, name)
    # NumPy would turn a list of numbers and strings into strings.
    mixed = isinstance(value, list | tuple) and len({isinstance(item, str) for item in value}) > 1
    return _as_array(value, name, object if mixed else None)


def require_present(objects: NDArray[np.generic], name: str) -> None:
    for index, item in enumerate(objects):
        if item is None or (isinstance(item, float) and item != item) or type(item).__name__ in MISSING:
            raise ValueError(f"{name} has a missing label (NaN or None) at index {index}")


def labels(value: object, name: str, length: int | None = None) -> tuple[NDArray[Any], Indices]:
    """The sorted distinct labels, and each entry's index among them."""
    array = value if type(value) is np.ndarray else plain_array(value, name)
    require_vector(array, name, length)
    refuse_records(array, name)
    if array.dtype.kind in "fc":
        finite_array(array, name)
    elif array.dtype.kind == "O":
        require_present(array, name)
    elif array.dtype.kind in "mM" and np.isnat(array).any():
        raise ValueError(f"{name} has a missing label (NaT) at index {np.isnat(array).argmax()}")
    elif array.dtype == bool and 0 < np.count_nonzero(array) < len(array):
        return np.array([False, True]), array.astype(np.int64)
    try:
        distinct, codes = np.unique(array, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes labels that cannot be sorted together") from None
    return distinct, codes.astype(np.int64, copy=False)


def sum_by(indices: Indices, values: ArrayLike, length: int = 0) -> Floats:
    return np.bincount(indices, values, length).astype(np.float64, copy=False)


def is_sparse(value: object) -> bool:
    # A module that another thread is still importing is in sys.modules without its names.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(value)


def format_some(items: Sequence[Any], max_count: int = 5, text: Callable[[object], str] = repr) -> str:
    """The first few items, for a message."""
    shown = ", ".join(text(item.item() if isinstance(item, np.generic) else item) for item in items[:max_count])
    return shown + (f", ... ({len(items)} in all)" if len(items) > max_count else "")


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
