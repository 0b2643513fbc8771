"""Judges any solver from its coefficients alone, in plain NumPy.

The dual point is the residual, made to sum to zero and scaled into the feasible set.
"""

import numpy as np
from scipy.special import entr, expit

from workloads import Workload


def entropy(p: np.ndarray) -> np.ndarray:
    p = np.clip(p, 0, 1)
    return entr(p) + entr(1 - p)


def score(
    work: Workload, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Objectives and duality gaps over the intercept-only objective, for coefs of shape (d, alphas)."""

    def group_norms(columns: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(columns**2, work.starts[:-1], axis=0))

    y, fitted = work.y[:, None], work.X @ coefs + intercepts
    if work.loss == "squared":
        null, loss = work.y.var() / 2, ((y - fitted) ** 2).mean(0) / 2
        residuals = y - fitted - (y - fitted).mean(0)
    else:
        null, loss = entropy(work.y.mean()), (np.logaddexp(0, fitted) - y * fitted).mean(0)
        for _ in range(50):
            means = expit(fitted)
            residuals = y - means
            if np.abs(residuals.mean(0)).max() < 1e-15:
                break
            fitted = fitted + np.clip(residuals.sum(0) / np.maximum((means * (1 - means)).sum(0), 1e-300), -1, 1)
    primal = loss + alphas * (work.weights @ group_norms(coefs))
    dual_norms = (group_norms(work.X.T @ residuals / len(y)) / work.weights[:, None]).max(0)
    point = residuals * (alphas / np.maximum(dual_norms, alphas))
    dual = (point * (y - y.mean()) - point**2 / 2 if work.loss == "squared" else entropy(y - point)).mean(0)
    return primal / null, (primal - dual) / null
