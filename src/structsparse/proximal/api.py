"""`prox` and `project`: their checks, and where their results go."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import (
    ConvergenceWarning,
    Floats,
    conjugate,
    integer,
    nonnegative,
    number,
    probability,
    real_array,
    warn,
)
from .._base.frames import entry_names
from .._base.lazy import in_memory
from .._base.report import at_most
from ..norms import FLOAT
from ..structures import Entropy, Kernels
from ..structures.base import Structure, checked
from ..structures.linear import LinearFamily
from ..structures.steps import Reals
from .rows import RowSteps

Real = TypeVar("Real", np.float64, np.float32)
Operation = Callable[[Reals, float, Reals, float, int], float]
MAX_ITER = 20_000
SHORT = 4096  # entries up to which matching the structure again would cost more than a compiled step


class _Options(TypedDict, total=False):
    q: float
    tol: float
    max_iter: int


@overload
def prox(
    v: NDArray[Real], structure: Structure, step: float, *, out: NDArray[Real] | None = ..., **options: Unpack[_Options]
) -> NDArray[Real]: ...
@overload
def prox(
    v: ArrayLike, structure: Structure, step: float, *, out: Reals | None = ..., **options: Unpack[_Options]
) -> Floats: ...
def prox(
    v: ArrayLike,
    structure: Structure,
    step: float,
    *,
    q: float = 1,
    out: Reals | None = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
) -> Reals:
    """The minimiser of sum((b - v)**2) / 2 + step * norm(b), for a vector or for each row of a matrix.

    At q = 1 it is exact for `L1`, `Euclidean`, `Tree` and `Wedge`, for `Groups` without overlap, and for `SparseGroups`
    and `SumOfGroups` whose groups are disjoint or nested. Otherwise a duality gap proves that it is within `tol` of the
    true minimiser, with an allowance for rounding that is an estimate. A `Norm` uses its own `prox`. Unpenalised
    columns are copied, and dropped ones become 0.

    Parameters
    ----------
    v : array_like of shape (d,) or (n, d)
        The labels of a Series or a table are matched to those of the structure.
    structure : Structure
        Any but `Kernels` and `Entropy`.
    step : float
        At least 0.
    q : float
        As in `norm`.
    out : ndarray, optional
        For the result, with its shape and type. It may be `v`, or overlap it.
    tol : float
        The l2 distance to prove, relative to the l2 norm of the row's penalised entries. Rounding limits what
        can be proved to about 1e-7.
    max_iter : int
        The most steps for one row.

    Returns
    -------
    ndarray
        Of the shape of `v`; float32 if `v` is, and otherwise float64.

    Raises
    ------
    ValueError
        If `v` is not finite, or the structure has no norm on vectors at this `q`.

    Warns
    -----
    ConvergenceWarning
        If `tol` was not proved. It gives the distance that was.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.prox([3.0, 4.0, 0.5], ss.Groups(["a", "a", "b"]), 1.0).round(6).tolist()
    [2.4, 3.2, 0.0]
    """
    step = nonnegative(step, "step")
    tol, max_iter = _checked_effort(tol, max_iter)
    is_short = type(v) is np.ndarray and v.dtype is FLOAT and v.ndim in (1, 2) and 0 < v.size <= SHORT
    if is_short and out is None:
        assert isinstance(v, np.ndarray)
        known: RowSteps | None = getattr(structure, "_cache", {}).get("last compiled step")
        if known and known.family.width == v.shape[-1] and type(q) is int and known.q == q:
            result = v.copy()
            rows = result if v.ndim == 2 else result[None]
            known.prox(rows, step, rows, tol, max_iter)
            return result
    values, method = _checked(v, structure, q, "prox")
    if is_short and method.steps.is_compiled:
        structure._cache["last compiled step"] = method
    return _apply(method, method.prox, values, step, out, tol, max_iter)


@overload
def project(
    v: NDArray[Real],
    structure: Structure,
    radius: float,
    *,
    out: NDArray[Real] | None = ...,
    **options: Unpack[_Options],
) -> NDArray[Real]: ...
@overload
def project(
    v: ArrayLike, structure: Structure, radius: float, *, out: Reals | None = ..., **options: Unpack[_Options]
) -> Floats: ...
def project(
    v: ArrayLike,
    structure: Structure,
    radius: float,
    *,
    q: float = 1,
    out: Reals | None = None,
    tol: float = 2e-6,
    max_iter: int = MAX_ITER,
) -> Reals:
    """The nearest point to v with norm(b) <= radius, for a vector or for each row of a matrix.

    It is exact where `prox` is, and otherwise proved to be within `tol` of the true projection. The result is
    always inside the ball, also in float32 and after a warning.

    Parameters
    ----------
    v : array_like of shape (d,) or (n, d)
        The labels of a Series or a table are matched to those of the structure.
    structure : Structure
        Any but `Kernels` and `Entropy`.
    radius : float
        From 0 to inf.
    q : float
        As in `norm`.
    out : ndarray, optional
        For the result, with its shape and type. It may be `v`, or overlap it.
    tol : float
        As in `prox`. Where `norm` is the upper end of a bracket, the default leaves room for its width, so
        that `norm` too finds the result inside.
    max_iter : int
        The most steps for one row.

    Returns
    -------
    ndarray
        Of the shape of `v`; float32 if `v` is, and otherwise float64.

    Raises
    ------
    ValueError
        If `v` is not finite, or the structure has no norm on vectors at this `q`.

    Warns
    -----
    ConvergenceWarning
        If `tol` was not proved. It gives the distance that was.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.project([[3.0, -2.0, 0.5], [0.5, 0.0, 0.5]], ss.L1(), 2.0).round(6).tolist()
    [[1.5, -0.5, 0.0], [0.5, 0.0, 0.5]]
    """
    radius = number(radius, "radius", 0, ends="[]")
    values, method = _checked(v, structure, q, "project")
    return _apply(method, method.project, values, radius, out, *_checked_effort(tol, max_iter))


def _checked_effort(tol: float, max_iter: int) -> tuple[float, int]:
    return probability(tol, "tol"), min(integer(max_iter, "max_iter"), sys.maxsize)


def _checked(v: ArrayLike, structure: Structure, q: float, name: str) -> tuple[Reals, RowSteps]:
    p = conjugate(q)
    if isinstance(checked(structure), Kernels):
        raise ValueError(f"{name} needs a norm on vectors, and that of Kernels is on functions")
    if isinstance(structure, Entropy):
        raise ValueError(f"{name} needs a norm on vectors, and Entropy is not a norm")
    v = in_memory(v, "v")
    values = real_array(v, "v")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"v must be a vector or a matrix, and not empty, got shape {values.shape}")
    family = structure._for_vectors(values.shape[-1], entry_names(v), None)
    assert isinstance(family, LinearFamily)
    family.check_exponent(p)
    method = structure._cache.get("proximal")
    if method is None or method.family is not family or method.q != q:
        method = structure._cache["proximal"] = RowSteps(family, float(q))
    return values, method


def _require_fitting(out: object, values: Reals) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    if out.shape != values.shape:
        raise ValueError(f"out must have the shape of v, {values.shape}; got {out.shape}")
    if out.dtype != values.dtype:
        raise ValueError(f"out must have the type of the result, {values.dtype}; got {out.dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _apply(
    method: RowSteps, operation: Operation, values: Reals, size: float, out: Reals | None, tol: float, max_iter: int
) -> Reals:
    if out is None:
        out = np.empty(values.shape, values.dtype)
    _require_fitting(out, values)
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    overlaps = np.may_share_memory(out, rows)
    direct = out.flags.carray and (not overlaps or out.ctypes.data == rows.ctypes.data)
    if not direct:
        result = np.empty_like(rows)
    else:
        result = rows if overlaps and rows.flags.writeable else np.asarray(out).reshape(rows.shape)
    with np.errstate(over="ignore", under="ignore"):
        distance = operation(rows, size, result, tol, max_iter)
    if not direct:
        out[...] = result.reshape(out.shape)
    if not distance <= tol:
        repair = method.steps.repair
        proved = f"{at_most(distance, 2, 'e')} of the true answer, relative to v"
        warn(f"the result is only known to be within {proved}, for tol = {tol:g}; {repair}", ConvergenceWarning)
    return out
