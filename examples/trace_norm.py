"""A structure of one's own: the trace norm, which favours matrices of low rank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import structsparse as ss

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class TraceNorm(ss.Norm):
    """The sum of the singular values of a matrix, whose rows are laid end to end."""

    shape: tuple[int, int]

    def norm(self, b: Floats) -> float:
        return float(np.linalg.norm(b.reshape(self.shape), "nuc"))

    def dual_norm(self, z: Floats) -> float:
        return float(np.linalg.norm(z.reshape(self.shape), 2))

    def prox(self, v: Floats, step: float) -> Floats:
        left, values, right = np.linalg.svd(v.reshape(self.shape), full_matrices=False)
        return np.ravel(left * np.maximum(values - step, 0) @ right)

    def dual_norms(self, rows: Floats) -> NDArray[np.floating]:
        return np.linalg.svd(rows.reshape(-1, *self.shape), compute_uv=False)[:, 0]

    def l2_bound(self, width: int) -> float:
        return 1.0


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((8, 2)) @ rng.standard_normal((2, 6))
    X = rng.standard_normal((200, truth.size))
    y = X @ truth.ravel() + rng.standard_normal(200)
    structure = TraceNorm((8, 6))
    fit = ss.solve(X, y, structure, alpha=0.5)
    print(f"rank {np.linalg.matrix_rank(fit.coef.reshape(8, 6))}, converged: {fit.converged}")
    print(ss.rademacher_complexity(X, structure, sharp=True, rng=0))
