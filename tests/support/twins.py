"""Slow, obvious versions of the structures and of the objective, which share no code with the library."""

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

import structsparse as ss


def lists(groups):
    return dict(zip(groups.names, map(list, groups.members), strict=True))


def projections(groups, d, weights=None):
    weights = np.ones(len(groups)) if weights is None else weights
    return [np.eye(d)[:, list(group)] / weight for group, weight in zip(groups, weights, strict=True)]


@dataclass
class Case:
    structure: ss.Structure
    operators: list


KINDS = [
    "euclidean",
    "l1",
    "weighted l1",
    "groups",
    "overlap",
    "cone",
    "wedge",
    "operators",
    "sparse operators",
]


def make_case(kind, d, rng):
    """A structure on d columns, and its operators as dense matrices."""
    if kind == "euclidean":
        return Case(ss.Euclidean(), [np.eye(d)])
    if kind in ("l1", "weighted l1"):
        weights = None if kind == "l1" else rng.uniform(0.5, 2, d)
        return Case(ss.L1(weights), projections([[j] for j in range(d)], d, weights))
    if kind == "groups":
        labels = rng.integers(max(d // 3, 1), size=d)
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        weights = rng.uniform(0.5, 2, len(groups))
        return Case(ss.Groups(labels, weights), projections(groups, d, weights))
    if kind == "overlap":
        groups = overlapping_groups(d, rng)
        weights = rng.uniform(0.5, 2, len(groups))
        return Case(ss.Groups(groups, weights), projections(groups, d, weights))
    if kind == "cone":
        points = rng.random((4, d)) * (rng.random((4, d)) < 0.6)
        points[rng.integers(4, size=d), np.arange(d)] += 0.2
        points[:, 0] += 0.1
        return Case(ss.Cone(points), [np.diag(np.sqrt(mu / mu.sum())) for mu in points])
    if kind == "wedge":
        return Case(ss.Wedge(), projections([range(k + 1) for k in range(d)], d, np.sqrt(np.arange(1, d + 1))))
    matrices = [rng.standard_normal((d, k)) / np.sqrt(d) for k in (1, d, d // 2 + 1)]
    if kind == "operators":
        return Case(ss.Operators(matrices), matrices)
    matrices = [np.eye(d) / 2, *(M * (rng.random(M.shape) < 0.5) for M in matrices)]
    return Case(ss.Operators([sparse.csr_array(M) for M in matrices]), matrices)


def overlapping_groups(d, rng):
    windows = [list(range(j, min(j + 4, d))) for j in range(0, d, 3)]
    return windows + [rng.choice(d, min(d, 3), replace=False).tolist() for _ in range(3)]


def conjugate(q):
    return np.inf if q == 1 else 1 if q == np.inf else q / (q - 1)


def dual_norms(Z, operators, q=1):
    sizes = np.array([np.linalg.norm(np.atleast_2d(Z) @ M, axis=1) for M in operators])
    top = np.maximum(sizes.max(0), 1e-300)
    return top * np.linalg.norm(sizes / top, conjugate(q), axis=0)


def hs_norms(X, operators):
    return np.array([np.linalg.norm(X @ M) for M in operators])


def all_signs(n):
    return np.array(list(itertools.product([1.0, -1.0], repeat=n)))


def enumerated(X, operators, q=1):
    """(2/n) times the dual norm, for every sign vector."""
    return 2 / len(X) * dual_norms(all_signs(len(X)) @ X, operators, q)


def unsorted(X):
    A = sparse.csr_matrix(X)
    order = np.concatenate([np.arange(a, b)[::-1] for a, b in itertools.pairwise(A.indptr)])
    return sparse.csr_matrix((A.data[order], A.indices[order], A.indptr), shape=A.shape)


def duplicated(X):
    A = sparse.csc_matrix(X)
    return sparse.csc_matrix((np.repeat(A.data / 2, 2), np.repeat(A.indices, 2), 2 * A.indptr), shape=A.shape)


def wide_indices(A):
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32 C": lambda X: np.ascontiguousarray(X, np.float32),
    "float32 F": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "swapped bytes": lambda X: X.astype(X.dtype.newbyteorder()),
    "read-only": read_only,
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_matrix,
    "float32 CSR": lambda X: sparse.csr_matrix(X.astype(np.float32)),
    "64-bit CSC": lambda X: wide_indices(sparse.csc_array(X)),
    "64-bit CSR": lambda X: wide_indices(sparse.csr_array(X)),
    "COO": sparse.coo_array,
    "unsorted": unsorted,
    "duplicates": duplicated,
}


def exact_in_float32(rng, n, d, zeros=0.3):
    return np.round(rng.standard_normal((n, d)) * 64) / 64 * (rng.random((n, d)) > zeros)


def response(X, rng, loss):
    signal = X[:, :3].sum(1)
    y = (signal - signal.mean()) / (signal.std() or 1) + 0.7 * rng.standard_normal(len(X))
    return y + 2 if loss == "squared" else (y > np.quantile(y, 0.4)).astype(int)


def mean_loss(loss, y, fitted, weights=None):
    each = (y - fitted) ** 2 / 2 if loss == "squared" else np.logaddexp(0, fitted) - y * fitted
    return np.average(each, weights=weights)


def null_objective(loss, y, weights=None, fit_intercept=True):
    mean = np.average(y, weights=weights)
    return mean_loss(
        loss, y, 0 * y + fit_intercept * (mean if loss == "squared" else np.log(mean / (1 - mean))), weights
    )


def dual_objective(loss, y, dual, weights=None):
    """`dual` is scaled so that its constraint reads dual_norm(X.T @ dual / n) <= alpha."""
    weights = np.ones(len(y)) if weights is None else weights / np.mean(weights)
    residual = np.divide(dual, weights, out=np.zeros(len(y)), where=weights > 0)
    if loss == "squared":
        return np.mean(weights * (residual * y - residual**2 / 2))
    p = np.abs(residual)
    assert (p <= 1 + 1e-12).all() and (residual * (2 * y - 1) >= 0).all()
    return -np.mean(weights * (xlogy(p, p) + xlogy(1 - np.minimum(p, 1), 1 - np.minimum(p, 1))))


def cvxpy_optimum(X, y, alpha, loss, *, operators=None, groups=None, q=1, ridge=0, weights=None, fit_intercept=True):
    """The least objective for `operators`, or for the sum over `groups` of (columns, weight)."""
    import cvxpy as cp

    if operators is None:
        coef = cp.Variable(X.shape[1])
        penalty = sum(weight * cp.norm(coef[columns]) for columns, weight in groups)
    else:
        parts = [cp.Variable(M.shape[1]) for M in operators]
        coef = sum(M @ v for M, v in zip(operators, parts, strict=True))
        penalty = cp.pnorm(cp.hstack([cp.norm(v) for v in parts]), q)
    fitted = X @ coef + (cp.Variable() if fit_intercept else 0)
    each = cp.square(y - fitted) / 2 if loss == "squared" else cp.logistic(fitted) - cp.multiply(y, fitted)
    weights = np.ones(len(y)) if weights is None else weights
    objective = weights @ each / weights.sum() + alpha * penalty + (ridge * cp.sum_squares(coef) if ridge else 0)
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
