"""Judges any solver from its coefficients alone, in plain NumPy.

Coefficients have the shape (d, outputs, alphas), and intercepts (outputs, alphas); a single output needs no axis.
Objectives and gaps are relative to the objective of the intercept alone, and a loss starts from the saturated model's.
"""

import numpy as np
from scipy.special import entr, expit, logsumexp, xlogy

from workloads import GAMMAS, Workload

INTERCEPT_STEPS = 50
BALANCED = 1e-15  # a mean residual that is zero but for rounding


def objectives(work: Workload, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    coefs = coefs.reshape(-1, work.outputs, len(alphas))
    fitted = _scores(work, coefs) + np.reshape(intercepts, (work.outputs, -1))
    return (_mean_losses(work, fitted) + _penalties(work, alphas, coefs)) / _null_objective(work)


def lower_bounds(work: Workload, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Dual objectives of the group Lasso, for the squared and logistic losses with one output.

    The dual point is the residual, made to sum to zero and scaled into the feasible set.
    """
    y = work.responses
    residuals = _balanced_residuals(work, work.X @ coefs.reshape(-1, len(alphas)) + np.ravel(intercepts))
    correlations = (work.X.T @ residuals)[:, None] / len(y)
    dual_norms = (_group_norms(work, correlations) / work.weights[:, None]).max(0)
    point = residuals * (alphas / np.maximum(dual_norms, alphas))
    terms = point * (y - y.mean()) - point**2 / 2 if work.loss == "squared" else _entropy(y - point)
    return terms.mean(0) / _null_objective(work)


def _scores(work: Workload, coefs: np.ndarray) -> np.ndarray:
    X = np.hstack(work.X) if work.has_kernels else work.X
    return (X @ coefs.reshape(len(coefs), -1)).reshape(-1, *coefs.shape[1:])


def _mean_losses(work: Workload, fitted: np.ndarray) -> np.ndarray:
    """`fitted` is (n, outputs, alphas), without the offset."""
    if work.loss == "cox":
        return _breslow(*work.y.T, fitted[:, 0]) / len(fitted)
    y = work.responses[:, :, None]
    if work.offset is not None:
        fitted = fitted + work.offset[:, None, None]
    if work.loss == "multinomial":
        return (logsumexp(fitted, axis=1) - (y * fitted).sum(1)).mean(0)
    if work.loss == "squared":
        terms = (y - fitted) ** 2 / 2
    elif work.loss == "logistic":
        terms = np.logaddexp(0, fitted) - y * fitted
    elif work.loss == "binomial":
        terms = np.logaddexp(0, fitted) - y * fitted - _entropy(y)
    elif work.loss == "negative_binomial":
        terms = (y + 1) * (np.logaddexp(0, fitted) - _entropy(y / (y + 1))) - y * fitted
    elif work.loss == "gamma":
        terms = y * np.exp(-fitted) + fitted - (np.log(y) + 1)
    elif work.loss == "tweedie":
        roots = np.exp(fitted / 2)
        terms = 2 * (roots - np.sqrt(y)) ** 2 / roots
    else:
        terms = np.exp(fitted) - y * fitted + (xlogy(y, y) - y)
    return terms.mean(0).sum(0)


def _breslow(times: np.ndarray, events: np.ndarray, scores: np.ndarray) -> np.ndarray:
    _, ranks, counts = np.unique(-times, return_inverse=True, return_counts=True)
    deaths = np.bincount(ranks, events)
    scores = scores - scores.max(0)
    at_risk = np.exp(scores[np.argsort(ranks)]).cumsum(0)[counts.cumsum() - 1]
    return deaths @ np.log(at_risk) - xlogy(deaths, deaths).sum() - events @ scores


def _null_objective(work: Workload) -> float:
    means = work.responses.mean(0)
    if work.loss == "squared":
        intercepts = means
    elif work.loss == "cox":
        intercepts = np.zeros(1)
    elif work.loss in ("logistic", "binomial"):
        intercepts = np.log(means / (1 - means))
    else:
        intercepts = np.log(means if work.offset is None else means / np.exp(work.offset).mean())
    return _mean_losses(work, np.tile(intercepts[:, None], (len(work.y), 1, 1)))[0]


def _group_norms(work: Workload, coefs: np.ndarray) -> np.ndarray:
    if work.has_kernels:
        blocks = coefs.reshape(*work.X.shape[:2], -1)
        return np.sqrt(np.maximum((work.X @ blocks * blocks).sum(1), 0))
    squares = (coefs**2).sum(1)
    if work.subtree_sizes is not None:
        return np.sqrt([squares[subtree].sum(0) for subtree in work.subtrees])
    return np.sqrt(np.add.reduceat(squares, work.starts[:-1], axis=0))


def _penalties(work: Workload, alphas: np.ndarray, coefs: np.ndarray) -> np.ndarray:
    norms = _group_norms(work, coefs)
    slopes = np.outer(work.weights, alphas)
    if work.penalty == "lasso":
        return (1 - work.l1_ratio) * (slopes * norms).sum(0) + work.l1_ratio * alphas * np.abs(coefs).sum((0, 1))
    # The slope holds up to a knee, which for MCP is at 0, and then falls evenly to nothing at gamma times itself.
    knee = int(work.penalty == "scad")
    fall = GAMMAS[work.penalty] - knee
    capped = np.minimum(norms, GAMMAS[work.penalty] * slopes)
    past_knee = np.maximum(capped - knee * slopes, 0)
    return (slopes * capped - past_knee**2 / (2 * fall)).sum(0)


def _entropy(p: np.ndarray) -> np.ndarray:
    p = np.clip(p, 0, 1)
    return entr(p) + entr(1 - p)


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
