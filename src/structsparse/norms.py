"""A structure's norm, its dual, and the Hilbert-Schmidt norms of its operators on a sample."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ._base.alignment import order_for
from ._base.checks import ConvergenceWarning, Floats, conjugate, integer, is_sparse, probability, real_array, warn
from ._base.frames import Names, column_names, entry_names
from ._base.lazy import in_memory
from ._base.report import Report, Rows, at_least, at_most, interval
from ._base.threads import worker_count
from ._matrix.data import Data
from ._statistics.sources import sample_of
from .structures import L1, Euclidean, Groups, Kernels
from .structures.base import Structure, checked
from .structures.linear import LinearFamily
from .structures.sets import SetFamily

FLOAT = np.dtype(np.float64)
MIN_NORMAL = float(np.finfo(float).tiny)
NORM_TOL = 1e-6
NORM_STEPS = 20_000
Real = np.dtype[np.floating[Any] | np.integer[Any]]
Vector = Sequence[float] | np.ndarray[tuple[int], Real]
Vectors = Sequence[Sequence[float]] | np.ndarray[tuple[int, int], Real]


def hs_norms(X: object, structure: Structure, *, workers: int = 1) -> Floats:
    """The Hilbert-Schmidt norm of M.T @ X.T for each operator M: the root of sum_i norm(M.T @ x_i)**2.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        A family of operators.
    workers : int
        Threads, or -1 for all cores.

    Returns
    -------
    ndarray
        One entry per operator.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.hs_norms([[3.0, 1.0], [4.0, 0.0]], ss.L1()).round(6).tolist()
    [5.0, 1.0]
    """
    return sample_of(X, structure, worker_count(workers)).hs


def _in_column_order(vectors: Floats, names: Names | None, structure: Structure, X: object, what: str) -> Floats:
    """Labelled vectors, in the order of the columns of X. Those of kernels belong to its rows."""
    if X is None or isinstance(structure, Kernels):
        return vectors
    order = order_for(names, column_names(X), what)
    return vectors if order is None else vectors[..., order]


@overload
def dual_norm(z: Vector, structure: Structure, *, q: float = ..., X: object = ..., workers: int = ...) -> float: ...
@overload
def dual_norm(z: Vectors, structure: Structure, *, q: float = ..., X: object = ..., workers: int = ...) -> Floats: ...
@overload
def dual_norm(
    z: object, structure: Structure, *, q: float = ..., X: object = ..., workers: int = ...
) -> float | Floats: ...
def dual_norm(z: Any, structure: Structure, *, q: float = 1, X: object = None, workers: int = 1) -> float | Floats:
    """The l_p norm of (norm(M.T @ z) for each operator M), where 1/p + 1/q = 1; the maximum at q = 1.

    A float for a vector, and an array for the rows of a dense or sparse matrix. `Kernels` needs `X`.
    A type checker takes an array for a vector unless it is declared with two axes, by `tuple[int, int]`.

    Parameters
    ----------
    z : array_like of shape (d,) or (n, d)
        A vector, or rows.
    structure : Structure
        It defines the norm.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    X : array_like, optional
        The sample, for `Kernels`. For other structures it gives the columns' names.
    workers : int
        Threads, or -1 for all cores. The result does not depend on it.

    Returns
    -------
    float or ndarray
        One value for each vector.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.dual_norm([3.0, 4.0, 1.0], ss.Groups(["a", "a", "b"])), 6)
    5.0
    """
    p, names = conjugate(q), None
    if type(z) is np.ndarray and z.dtype is FLOAT and z.ndim == 1 and X is None and workers == 1:
        # For a short vector the checks below would cost more than the arithmetic.
        last_use, kernel = getattr(structure, "_cache", {}).get("last vector", (None, None))
        if last_use == (len(z), p) and z.flags.carray and (value := kernel(z, p)) == value:
            return value
    if type(z) is not np.ndarray:
        z = in_memory(z, "z")
        names = entry_names(z)
        if column_names(z, "z") is not None:
            table = Data.of(z, "z")
            table.require_finite()  # while the columns have their names
            z = table.array
    if type(z) is np.ndarray or not is_sparse(z) or z.ndim == 1:
        z = real_array(z, "z")
    if not z.ndim or 0 in z.shape:
        raise ValueError(f"z must be a vector or a matrix, and not empty, got shape {z.shape}")
    z = _in_column_order(z, names, structure, X, "z")
    family = checked(structure)._for_vectors(z.shape[-1], names, X)
    family.check_exponent(p)
    if X is None and names is None and z.ndim == 1:
        structure._cache["last vector"] = (len(z), p), family.vector_dual_norm  # type: ignore[attr-defined]
    return family.dual_norm(z, p, worker_count(workers))


@dataclass(frozen=True, repr=False, eq=False)
class Decomposition(Report):
    """lower <= norm <= upper, and `parts`, one per operator, that attain `upper`.

    For groups, a part holds its members' values, in order, and the parts add up to the vector.
    There are no parts when the norm is infinite.

    Attributes
    ----------
    lower, upper : float
        The ends of the bracket.
    parts : sequence of ndarray
        One for each operator.
    n_iter : int
        The steps taken; 0 for a closed form.
    converged : bool
        Whether the bracket is as narrow as was asked.

    Examples
    --------
    >>> import structsparse as ss
    >>> found = ss.decompose([3.0, -4.0], ss.L1())
    >>> round(found.lower, 6), round(found.upper, 6), found.converged
    (7.0, 7.0, True)
    """

    lower: float
    upper: float
    parts: Sequence[Floats]
    n_iter: int
    converged: bool

    def _table(self) -> tuple[str, Rows]:
        return "Norm", [
            ("lower", at_least(self.lower, 9)),
            ("upper", at_most(self.upper, 9)),
            ("steps", self.n_iter),
        ]


def decompose(
    beta: ArrayLike,
    structure: Structure,
    *,
    q: float = 1,
    X: object = None,
    tol: float = NORM_TOL,
    max_iter: int = NORM_STEPS,
) -> Decomposition:
    """Split beta into the operators' parts, with a proved bracket on its norm.

    Norms without a closed form take up to `max_iter` steps to bring the bracket's
    relative width below `tol`, and warn if it stays wider.

    Parameters
    ----------
    beta : array_like of shape (d,)
        For `Kernels`, dual coefficients.
    structure : Structure
        It defines the norm.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    X : array_like, optional
        The sample, for `Kernels`. For other structures it gives the columns' names.
    tol : float
        The relative width to reach.
    max_iter : int
        The most steps.

    Returns
    -------
    Decomposition
        The bracket and the parts.

    Examples
    --------
    >>> import structsparse as ss
    >>> found = ss.decompose([3.0, 4.0, 1.0], ss.Groups(["a", "a", "b"]))
    >>> [part.tolist() for part in found.parts]
    [[3.0, 4.0], [1.0]]
    """
    p, tol, max_iter = conjugate(q), probability(tol, "tol"), min(integer(max_iter, "max_iter"), sys.maxsize)
    beta = in_memory(beta, "beta")
    names = entry_names(beta)
    coefs = _in_column_order(checked(structure)._coefficients(beta, "beta"), names, structure, X, "beta")
    family = structure._for_vectors(coefs.shape[-1] if coefs.ndim else 1, names, X)
    family.check_exponent(p)
    lower, upper, parts, steps = family.decompose(coefs, float(q), tol, max_iter)
    converged = steps == 0 or upper == lower or upper - lower <= tol * upper
    if upper < MIN_NORMAL and isinstance(family, LinearFamily) and np.delete(coefs, family.free).any():
        lower, upper = max(lower - family.underflow, 0), upper + family.underflow
    if not converged:
        warn(
            f"after {steps} steps the norm is only known to lie in {interval(lower, upper)}; raise max_iter or tol",
            ConvergenceWarning,
        )
    return Decomposition(float(lower), float(upper), parts, steps, bool(converged))


def norm(beta: ArrayLike, structure: Structure, *, q: float = 1, X: object = None) -> float:
    """The structure's norm of beta, never below the true value: `decompose(...).upper`.

    Parameters
    ----------
    beta : array_like of shape (d,)
        For `Kernels`, dual coefficients.
    structure : Structure
        It defines the norm.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    X : array_like, optional
        The sample, for `Kernels`. For other structures it gives the columns' names.

    Returns
    -------
    float
        Infinite if beta is not 0 on a dropped column.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0, 1.0], ss.Groups(["a", "a", "b"])), 6)
    6.0
    """
    plain = type(beta) is np.ndarray and beta.ndim == 1 and beta.size and X is None and conjugate(q) == np.inf
    if plain and isinstance(structure, Euclidean | L1 | Groups):
        # Without the parts, disjoint groups take one pass over beta, which also checks it.
        row = np.ascontiguousarray(real_array(beta, "beta"))[None]
        family = structure._for_vectors(row.shape[1], None, None)
        assert isinstance(family, SetFamily)
        if family.partition is not None and not np.isnan(value := float(family.partition.norms(row)[0])):
            return value * (1 + family.rounding)
    return decompose(beta, structure, q=q, X=X).upper
