"""The kernels as a skilled NumPy user would write them, for equal groups of consecutive columns."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import hadamard


def random_signs(rng: np.random.Generator, shape: tuple[int, int], dtype: Any) -> np.ndarray:
    bits = np.unpackbits(rng.integers(256, size=shape[0] * shape[1] // 8, dtype=np.uint8)).view(np.int8)
    return (1 - 2 * bits).astype(dtype).reshape(shape)


def largest_squares(sums: np.ndarray, size: int) -> np.ndarray:
    """Each row's largest squared norm of a group."""
    if size == 1:
        return np.maximum(sums.max(1), -sums.min(1)) ** 2
    groups = sums.reshape(len(sums), -1, size)
    return np.einsum("bgk,bgk->bg", groups, groups).max(1)


def independent_draws(X: Any, size: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """In chunks of draws and of rows, which keep the signs near the cache."""
    n, d = X.shape
    chunk, samples = 512, []
    transposed = X.T if sparse.issparse(X) else None
    for _ in range(draws // chunk):
        if transposed is not None:
            sums = (transposed @ random_signs(rng, (n, chunk), X.dtype)).reshape(d // size, size, chunk)
            samples.append(np.einsum("gkb,gkb->gb", sums, sums).max(0))
            continue
        first, *rest = (X[start : start + 2048] for start in range(0, n, 2048))
        sums = random_signs(rng, (chunk, len(first)), X.dtype) @ first
        for rows in rest:
            sums += random_signs(rng, (chunk, len(rows)), X.dtype) @ rows
        samples.append(largest_squares(sums, size))
    return 2 / n * np.sqrt(np.concatenate(samples))


def hadamard_draws(X: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Four blocks of 1024: a sparse bucket matrix, then the transform as two products with H_32."""
    n, d = X.shape
    buckets = rng.integers(1024, size=(n, 4)) + 1024 * np.arange(4)
    signs = rng.choice(np.array([-1, 1], X.dtype), 4 * n)
    scatter = sparse.csc_array((signs, buckets.ravel(), np.arange(0, 4 * n + 1, 4)), shape=(4096, n)).tocsr()
    factor, best = hadamard(32).astype(X.dtype), np.zeros((4, 1024), X.dtype)
    blocks = [scatter[1024 * b : 1024 * (b + 1)] for b in range(4)]
    width = d if n > 4096 else 40  # wide data is tiled, so that the transform stays in cache
    for start in range(0, d, width):
        tile = np.ascontiguousarray(X[:, start : start + width])
        for block, top in zip(blocks, best, strict=True):
            sums = factor @ (factor @ (block @ tile).reshape(32, -1)).reshape(32, 32, -1)
            np.maximum(top, largest_squares(sums.reshape(1024, -1), size), out=top)
    return 2 / n * np.sqrt(best.ravel())


def hs_norms(X: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.sqrt(np.add.reduceat(np.einsum("ij,ij->j", X, X), starts))


def dual_norms_by_einsum(Z: np.ndarray, size: int, order: np.ndarray | None) -> np.ndarray:
    out = np.empty(len(Z))
    for start in range(0, len(Z), 64):
        rows = Z[start : start + 64] if order is None else Z[start : start + 64].take(order, axis=1)
        rows = rows.reshape(len(rows), -1, size)
        out[start : start + 64] = np.einsum("igk,igk->ig", rows, rows).max(1)
    return np.sqrt(out)


def dual_norms_by_reduceat(Z: np.ndarray, size: int, order: np.ndarray | None) -> np.ndarray:
    out, starts = np.empty(len(Z)), np.arange(0, Z.shape[1], size)
    for start in range(0, len(Z), 64):
        rows = Z[start : start + 64] if order is None else Z[start : start + 64].take(order, axis=1)
        out[start : start + 64] = np.add.reduceat(rows * rows, starts, axis=1).max(1)
    return np.sqrt(out)


def dual_norms_by_columns(Z: np.ndarray, size: int, order: np.ndarray | None) -> np.ndarray:
    """For a column-major Z."""
    top = np.zeros(len(Z))
    for start in range(0, Z.shape[1], size):
        group = Z.T[start : start + size] if order is None else Z.T[order[start : start + size]]
        np.maximum(top, np.einsum("ki,ki->i", group, group), out=top)
    return np.sqrt(top)


def kernel_draws(K: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    signs = random_signs(rng, (draws, len(K)), K.dtype)
    return 2 / len(K) * np.sqrt(((signs @ K) * signs).sum(1))
