"""Each loss in plain NumPy and in cvxpy, with data for it."""

import warnings

import numpy as np
from scipy.special import logsumexp

import structsparse as ss


class LogCosh(ss.losses.Loss):
    def value(self, y, scores):
        return np.logaddexp(scores - y, y - scores) - np.log(2)

    def gradient(self, y, scores):
        return np.tanh(scores - y)


GLMS = {
    "gamma": "gamma",
    "tweedie": ss.losses.Tweedie(1.25),
    "binomial": "binomial",
    "negative binomial": ss.losses.NegativeBinomial(2),
}
LOSSES = {
    "squared": "squared",
    "logistic": "logistic",
    "poisson": "poisson",
    "huber": ss.losses.Huber(0.4),
    "hinge": ss.losses.SmoothHinge(0.5),
    "efron": "cox",
    "breslow": ss.losses.Cox("breslow"),
    "custom": LogCosh(),
    "multinomial": "multinomial",
    "responses": "squared",
    "late entry": "cox",
} | GLMS
CORNERS = {"exact hinge": "hinge", "quantile": ss.losses.Quantile(0.7)}  # they go with fewer options
SEVERAL = ("multinomial", "responses")
COX = ("efron", "breslow", "late entry")
ONE_OUTPUT = [name for name in LOSSES if name not in SEVERAL]


def response(name, X, rng):
    n = len(X)
    signal = (X[:, :3] - X[:, :3].mean(0)) / X[:, :3].std(0)
    noisy = signal.sum(1) / 2 + rng.standard_normal(n)
    if name in COX:
        time, event, stratum = np.ceil(5 * np.exp(-noisy / 2)), rng.random(n) < 0.7, np.arange(n) % 2
        if name != "late entry":
            return np.c_[time, event, stratum]
        start = rng.integers(6, size=n)
        return np.asarray(ss.Survival(start + time, event, start=start, strata=stratum))
    return {
        "gamma": 3 * np.exp(noisy),
        "tweedie": np.maximum(noisy + 0.5, 0) ** 2,
        "binomial": np.clip(noisy / 3 + 0.4, 0, 1),
        "negative binomial": np.floor(2 * np.exp(noisy)),
        "logistic": (noisy > 0.2) * 1,
        "hinge": (noisy > 0.2) * 1,
        "exact hinge": (noisy > 0.2) * 1,
        "poisson": rng.poisson(3 * np.exp(noisy / 2)),
        "multinomial": (signal + rng.gumbel(size=(n, 3))).argmax(1),
        "responses": signal + rng.standard_normal((n, 3)) + [0, 5, -2],
    }.get(name, noisy + 2)


def cox_columns(y):
    """The time, event, stratum and start."""
    return [y[name] for name in ("time", "event", "stratum", "start")] if y.dtype.names else [*y.T, -np.inf]


def cox_terms(name, y, weights):
    """For each event: its row, its weight in the denominators, and each row's share in its denominator."""
    time, event, stratum, start = cox_columns(y)
    for i in np.flatnonzero(event * weights):
        same = stratum == stratum[i]
        tied = same & (time == time[i]) & (event * weights > 0)
        lost = tied[:i].sum() / tied.sum() if name != "breslow" else 0
        yield i, weights[tied].mean(), weights * (same & (start < time[i]) & (time >= time[i])) * (1 - lost * tied)


def value(name, y, f, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    if name in COX:
        terms = (mass * logsumexp(f, b=shares) - weights[i] * f[i] for i, mass, shares in cox_terms(name, y, weights))
        return sum(terms) / weights.sum()
    if name == "multinomial":
        each = logsumexp(f, 1) - f[np.arange(len(y)), y]
    elif name in ("huber", "hinge"):
        size, corner = (np.abs(y - f), 0.4) if name == "huber" else (np.maximum(1 - (2 * y - 1) * f, 0), 0.5)
        each = np.where(size < corner, size**2 / 2, corner * (size - corner / 2)) / (1 if name == "huber" else corner)
    else:
        each = {
            "logistic": lambda: np.logaddexp(0, f) - y * f,
            "exact hinge": lambda: np.maximum(1 - (2 * y - 1) * f, 0),
            "quantile": lambda: np.maximum(0.7 * (y - f), 0.3 * (f - y)),
            "poisson": lambda: np.exp(f) - y * f,
            "gamma": lambda: y * np.exp(-f) + f,
            "tweedie": lambda: y * np.exp(-0.25 * f * (y > 0)) / 0.25 + np.exp(0.75 * f) / 0.75,
            "binomial": lambda: np.logaddexp(0, f) - y * f,
            "negative binomial": lambda: (y + 2) * np.logaddexp(np.log(2), f) - y * f,
            "custom": lambda: np.logaddexp(f - y, y - f) - np.log(2),
        }.get(name, lambda: ((y - f) ** 2).reshape(len(y), -1).sum(1) / 2)()
    return np.average(each, weights=weights)


def expression(name, y, f, weights):
    import cvxpy as cp

    if name in COX:
        terms = [
            mass * cp.log_sum_exp(f[shares > 0] + np.log(shares[shares > 0])) - weights[i] * f[i]
            for i, mass, shares in cox_terms(name, y, weights)
        ]
        return cp.sum(terms) / weights.sum()
    each = {
        "squared": lambda: cp.square(y - f) / 2,
        "logistic": lambda: cp.logistic(f) - cp.multiply(y, f),
        "poisson": lambda: cp.exp(f) - cp.multiply(y, f),
        "gamma": lambda: cp.multiply(y, cp.exp(-f)) + f,
        "tweedie": lambda: cp.multiply(y, cp.exp(-0.25 * f)) / 0.25 + cp.exp(0.75 * f) / 0.75,
        "binomial": lambda: cp.logistic(f) - cp.multiply(y, f),
        "negative binomial": lambda: cp.multiply(y + 2, cp.logistic(f - np.log(2)) + np.log(2)) - cp.multiply(y, f),
        "huber": lambda: cp.huber(y - f, 0.4) / 2,
        "hinge": lambda: cp.huber(cp.pos(1 - cp.multiply(2 * y - 1, f)), 0.5),
        "exact hinge": lambda: cp.pos(1 - cp.multiply(2 * y - 1, f)),
        "quantile": lambda: cp.maximum(0.7 * (y - f), 0.3 * (f - y)),
        "custom": lambda: cp.logistic(2 * (f - y)) - (f - y) - np.log(2),
        "multinomial": lambda: cp.log_sum_exp(f, 1) - cp.sum(cp.multiply(np.eye(3)[y], f), 1),
        "responses": lambda: cp.sum(cp.square(y - f), 1) / 2,
    }[name]()
    return weights @ each / weights.sum()


def optimum(name, X, y, alpha, operators, *, weights, offset=0, ridge=0, q=1, free=(), positive=(), fit_intercept=True):
    """The least objective, where the operators' parts and the `free` columns add up to the coefficients."""
    import cvxpy as cp

    outputs = 3 if name in SEVERAL else 1
    operators = [M for M in operators if M.size]
    parts = [cp.Variable((M.shape[1], outputs)) for M in operators]
    coef = sum(M @ v for M, v in zip(operators, parts, strict=True))
    if len(free):
        coef = coef + np.eye(X.shape[1])[:, free] @ cp.Variable((len(free), outputs))
    f = X @ coef + (np.ones((len(X), 1)) @ cp.Variable((1, outputs)) if fit_intercept and name not in COX else 0)
    objective = expression(name, y, (f if outputs > 1 else f[:, 0]) + offset, weights)
    if parts:
        objective += alpha * cp.pnorm(cp.hstack([cp.norm(v, "fro") for v in parts]), q)
    objective += np.broadcast_to(ridge, X.shape[1]) @ cp.sum(cp.square(coef), 1) if np.any(ridge) else 0
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(objective), [coef[j] >= 0 for j in positive]).solve(solver="CLARABEL")
