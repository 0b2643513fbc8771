"""Judges any solver from its coefficients alone, in plain NumPy.

Coefficients have the shape (d, alphas). Objectives and gaps are relative to the objective of the intercept alone.
"""

import numpy as np
from scipy.special import entr, expit

from workloads import Workload

INTERCEPT_STEPS = 50
BALANCED = 1e-15  # a mean residual that is zero but for rounding


def objectives(work: Workload, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    y = work.y[:, None]
    scores, norms = work.scores_and_norms(coefs)
    fitted = scores + intercepts
    losses = (y - fitted) ** 2 / 2 if work.loss == "squared" else np.logaddexp(0, fitted) - y * fitted
    return (losses.mean(0) + alphas * norms) / _null_objective(work)


def lower_bounds(work: Workload, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Dual objectives. The dual point is the residual, made to sum to zero and scaled into the feasible set."""
    y = work.y[:, None]
    residuals = _balanced_residuals(work, work.scores_and_norms(coefs)[0] + intercepts)
    point = residuals * (alphas / np.maximum(work.dual_norms(residuals), alphas))
    terms = point * (y - y.mean()) - point**2 / 2 if work.loss == "squared" else _entropy(y - point)
    return terms.mean(0) / _null_objective(work)


def _entropy(p: np.ndarray) -> np.ndarray:
    p = np.clip(p, 0, 1)
    return entr(p) + entr(1 - p)


def _null_objective(work: Workload) -> float:
    return work.y.var() / 2 if work.loss == "squared" else _entropy(work.y.mean())


def _balanced_residuals(work: Workload, fitted: np.ndarray) -> np.ndarray:
    """The residuals at the best intercept."""
    y = work.y[:, None]
    if work.loss == "squared":
        return y - fitted - (y - fitted).mean(0)
    for _ in range(INTERCEPT_STEPS):
        means = expit(fitted)
        residuals = y - means
        if np.abs(residuals.mean(0)).max() < BALANCED:
            break
        fitted = fitted + np.clip(residuals.sum(0) / np.maximum((means * (1 - means)).sum(0), 1e-300), -1, 1)
    return residuals
