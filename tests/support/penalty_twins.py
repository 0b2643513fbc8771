"""The elastic net, orthonormal groups, MCP and SCAD in plain NumPy, with data for them."""

import numpy as np

from loss_twins import SEVERAL, response, value

DISJOINT = [[0, 1, 2], [3], [4, 5], [6, 7]]
OVERLAPPING = [[0, 1, 2], [2, 3, 4], [4, 5], [6, 7]]


def sample(name="squared", n=60, seed=0):
    """X, y, sample weights and offsets."""
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, 8)) + 0.5 * rng.standard_normal((n, 1))) * rng.uniform(0.7, 2, 8) + rng.normal(size=8)
    offset = 0.2 * rng.standard_normal((n, 3) if name in SEVERAL else n)
    return X, response(name, X, rng), rng.uniform(0.5, 2, n), offset


def selectors(groups, width=8):
    return [np.eye(width)[:, group] for group in groups]


def centred_and_weighted(X, weights, center=True):
    """Its Gram matrix is the covariance."""
    return (X - center * np.average(X, 0, weights)) * np.sqrt(weights / weights.sum())[:, None]


def whitening(A, groups):
    """For each group, the operator that takes coefficients in an orthonormal basis to those of the columns."""
    operators = []
    for M in selectors(groups, A.shape[1]):
        _, singular, right = np.linalg.svd(A @ M, full_matrices=False)
        kept = singular > 1e-8 * singular[0]
        operators.append(M @ right[kept].T / singular[kept])
    return operators


def slope(penalty, norm, threshold, gamma):
    if penalty == "mcp":
        return max(threshold - norm / gamma, 0)
    return threshold if norm <= threshold else max(gamma * threshold - norm, 0) / (gamma - 1)


def gradient(name, X, y, fit, weights, offset):
    """Of the mean loss in the coefficients, by central differences."""
    scores = fit.decision_function(X, offset)
    found = np.zeros(fit.coef.shape)
    for place in np.ndindex(found.shape):
        step = np.zeros(found.shape)
        step[place] = 1e-5
        change = X @ step.T
        found[place] = (value(name, y, scores + change, weights) - value(name, y, scores - change, weights)) / 2e-5
    return found


def distances(fit, groups, thresholds, slopes_of_loss, positive=False):
    """Of each group from the first-order conditions."""
    found = []
    for group, part, threshold in zip(groups, fit.parts, thresholds, strict=True):
        norm = np.linalg.norm(part)
        pull = slope(fit.setting.penalty, norm, threshold, fit.setting.gamma)
        error = slopes_of_loss[..., group] + (pull * part / norm if norm else 0)
        error = np.where(positive & (part == 0), np.minimum(error, 0), error)
        found.append(max(np.linalg.norm(error) - (0 if norm else pull), 0))
    return np.array(found)


def group_descent(X, y, groups, thresholds, penalty, gamma):
    """Breheny and Huang's exact updates, for least squares on centred groups that are orthonormal."""
    coef = np.zeros(X.shape[1])
    for _ in range(500):
        for group, threshold in zip(groups, thresholds, strict=True):
            z = X[:, group].T @ (y - X @ coef) / len(y) + coef[group]
            norm = length = np.linalg.norm(z)
            if penalty == "mcp" and norm <= gamma * threshold:
                length = max(norm - threshold, 0) / (1 - 1 / gamma)
            elif penalty == "scad" and norm <= 2 * threshold:
                length = max(norm - threshold, 0)
            elif penalty == "scad" and norm <= gamma * threshold:
                length = ((gamma - 1) * norm - gamma * threshold) / (gamma - 2)
            coef[group] = z * length / norm
    return coef
