"""A structure's norm, its dual, and the Hilbert-Schmidt norms of its operators on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._base.alignment import order_for
from ._base.checks import ConvergenceWarning, Floats, conjugate, integer, is_sparse, probability, real_array, warn
from ._base.report import Report, Rows, at_least, at_most, interval
from ._base.tables import Names, column_names, entry_names, in_memory
from ._base.threads import worker_count
from ._matrix.data import Data
from ._statistics.sources import sample_of
from .structures import Kernels
from .structures.base import Structure, checked

FLOAT = np.dtype(np.float64)


def hs_norms(X: Any, structure: Structure, *, workers: int = 1) -> Floats:
    """The Hilbert-Schmidt norm of M @ X.T for each operator M: the root of sum_i norm(M @ x_i)**2."""
    return sample_of(X, structure, worker_count(workers)).hs


def _in_column_order(vectors: Any, names: Names | None, structure: Structure, X: Any, what: str) -> Any:
    """Labelled vectors, in the order of the columns of X. Those of kernels belong to its rows."""
    if X is None or isinstance(structure, Kernels):
        return vectors
    order = order_for(names, column_names(X), what)
    return vectors if order is None else vectors[..., order]


def dual_norm(z: Any, structure: Structure, *, q: float = 1, X: Any = None, workers: int = 1) -> Any:
    """The l_p norm of (norm(M @ z) for each operator M), where 1/p + 1/q = 1; the maximum at q = 1.

    A float for a vector, and an array for the rows of a dense or sparse matrix. `Kernels` needs `X`.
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
    X: Any = None,
    tol: float = 1e-6,
    max_iter: int = 20_000,
) -> Decomposition:
    """Split beta into the operators' parts, with a certified bracket on its norm.

    Norms without a closed form need q <= 2. They take up to `max_iter` steps to bring the bracket's
    relative width below `tol`, and warn if it stays wider.
    """
    p, tol, max_iter = conjugate(q), probability(tol, "tol"), integer(max_iter, "max_iter")
    beta = in_memory(beta, "beta")
    names = entry_names(beta)
    coefs = _in_column_order(checked(structure)._coefficients(beta, "beta"), names, structure, X, "beta")
    family = structure._for_vectors(coefs.shape[-1] if coefs.ndim else 1, names, X)
    family.check_exponent(p)
    lower, upper, parts, steps = family.decompose(coefs, float(q), tol, max_iter)
    converged = steps == 0 or upper == lower or upper - lower <= tol * upper
    if not converged:
        warn(
            f"after {steps} steps the norm is only known to lie in {interval(lower, upper)}; raise max_iter or tol",
            ConvergenceWarning,
        )
    return Decomposition(float(lower), float(upper), parts, steps, bool(converged))


def norm(beta: ArrayLike, structure: Structure, *, q: float = 1, X: Any = None) -> float:
    """The structure's norm of beta, never below the true value: `decompose(...).upper`."""
    return decompose(beta, structure, q=q, X=X).upper
