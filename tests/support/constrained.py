"""What the tests of radius, max_groups, Entropy and large q share: samples, and the losses written out."""

import cvxpy as cp
import numpy as np


def sample(n=40, d=9, loss="squared", seed=0, correlation=0.6):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, d)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    scores = X[:, 0] - X[:, 1] + 0.7 * X[:, -1] + rng.standard_normal(n)
    labels = np.where(scores > 0, 1.0, -1.0)
    y = {"logistic": labels, "smooth_hinge": labels, "poisson": rng.poisson(np.exp(scores / 3)).astype(float)}
    return 3 * X + 1, y.get(loss, 5 * scores + 2)


def mean_loss(scores, y, loss="squared", weights=None):
    """A cvxpy expression."""
    weights = np.ones(len(y)) if weights is None else weights
    rows = {
        "squared": lambda: cp.square(y - scores) / 2,
        "logistic": lambda: cp.logistic(-cp.multiply(y, scores)),
        "poisson": lambda: cp.exp(scores) - cp.multiply(y, scores),
        "huber": lambda: cp.huber(y - scores, 1.0) / 2,
    }
    return weights @ rows[loss]() / weights.sum()


def loss_of(fit, X, y, loss="squared", weights=None, offset=0.0):
    return mean_loss(cp.Constant(X @ fit.coef + fit.intercept + offset), y, loss, weights).value


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


def null_loss(y, loss="squared", weights=None, offset=0.0):
    """Above the saturated model's."""
    value = least(mean_loss(cp.Variable() + offset + np.zeros(len(y)), y, loss, weights))
    if loss == "poisson":
        value -= np.average(y - y * np.log(np.maximum(y, 1)), weights=weights)
    return value
