"""A fit's duality gap on a matrix in memory, in plain NumPy, from its coefficients and its dual point."""

import numpy as np
from scipy.special import xlogy

import loss_twins
import structsparse as ss


def dual_objective(name, y, slopes, offset, weights):
    """Minus the mean conjugate, for each row's slope. It asserts that they are in its domain."""

    def within(values, low, high):
        assert low - 1e-12 <= values.min() and values.max() <= high + 1e-12
        return np.clip(values, low, high)

    def entropy(chances):
        return -xlogy(within(chances, 0, 1), within(chances, 0, 1))

    def tweedie():
        """The least of loss + slope * f, by bisection on its derivative."""
        within(slopes * (y == 0), -np.inf, 0)
        f = np.zeros(len(y))
        for step in 64 / 2 ** np.arange(40):
            f -= step * np.sign(np.exp(0.75 * f) - y * np.exp(-0.25 * f) + slopes)
        return y * np.exp(-0.25 * f) / 0.25 + np.exp(0.75 * f) / 0.75 + slopes * f

    def negative_binomial(chances):
        return (y + 2) * (entropy(chances) + entropy(1 - chances)) + (slopes + 2) * np.log(2)

    each = {
        "gamma": lambda: (1 + slopes) * (1 + np.log(y / within(1 + slopes, 0, np.inf))),
        "tweedie": tweedie,
        "binomial": lambda: entropy(y - slopes) + entropy(1 - y + slopes),
        "negative binomial": lambda: negative_binomial((y - slopes) / (y + 2)),
        "logistic": lambda: entropy(y - slopes) + entropy(1 - y + slopes),
        "multinomial": lambda: entropy(np.eye(3)[y] - slopes),
        "poisson": lambda: y - slopes - xlogy(within(y - slopes, 0, np.inf), within(y - slopes, 0, np.inf)),
        "huber": lambda: within(slopes, -0.4, 0.4) * y - slopes**2 / 2,
        "hinge": lambda: within(slopes * (2 * y - 1), 0, 1) - 0.5 * slopes**2 / 2,
        "custom": lambda: slopes * y + entropy((1 + slopes) / 2) + entropy((1 - slopes) / 2) - np.log(2),
    }.get(name, lambda: slopes * y - slopes**2 / 2)()
    return np.average((each - slopes * offset).reshape(len(y), -1).sum(1), weights=weights)


def check(fit, name, X, y, groups, sample_weight=None, offset=None, fit_intercept=True, standardize=False, ridge=0):
    """For disjoint `groups`, a list of columns and a weight each. Returns the objective, and that without features."""
    n, weights = len(y), np.ones(len(y)) if sample_weight is None else sample_weight
    shifts = 0 if offset is None else offset
    dual = np.asarray(fit.dual)
    centred = X - np.average(X, 0, weights) * fit_intercept
    stds = np.sqrt(np.average(centred**2, 0, weights)) if standardize else np.ones(X.shape[1])
    coef = np.atleast_2d(fit.coef) * stds
    z = np.atleast_2d(dual.T @ centred) / n / stds
    size = np.abs(dual).mean() * centred.std()
    assert not fit_intercept or np.abs(dual.mean(0)).max() <= 1e-11 * np.abs(dual).mean()
    conjugate = 0
    for columns, weight in groups:
        excess = max(np.linalg.norm(z[:, columns]) - fit.alpha * weight, 0)
        conjugate += excess**2 / (4 * ridge) if ridge else 0
        assert ridge or excess <= 1e-10 * size
    penalty = fit.alpha * sum(weight * np.linalg.norm(coef[:, columns]) for columns, weight in groups)
    primal = loss_twins.value(name, y, X @ fit.coef.T + fit.intercept + shifts, weights) + penalty
    primal += ridge * np.sum(coef**2)
    slopes = (dual.T / np.where(weights > 0, weights / weights.mean(), 1)).T
    assert not dual[weights == 0].any()
    options = {"sample_weight": sample_weight, "offset": offset, "fit_intercept": fit_intercept}
    empty = ss.solve(np.zeros((n, 1)), y, ss.L1(), 1, loss=loss_twins.LOSSES[name], **options)
    null = loss_twins.value(name, y, np.zeros((n, *np.shape(fit.intercept))) + empty.intercept + shifts, weights)
    if name in ("poisson", *loss_twins.GLMS):  # the saturated model's loss is the dual objective at 0
        null -= dual_objective(name, y, np.zeros(n), 0, weights)
    gap = (primal - dual_objective(name, y, slopes, shifts, weights) + conjugate) / null
    assert -1e-11 <= gap <= fit.gap + 1e-11
    return primal, null


def check_against(fits, exact_fits, name, X, y, weights=None, offset=0, mix=1):
    """For any structure: no fit is further above a far more exact one than its gap allows."""

    def objective(fit):
        penalty = mix * ss.norm(fit.coef, fit.structure) + (1 - mix) / 2 * fit.coef @ fit.coef
        return loss_twins.value(name, y, X @ fit.coef + fit.intercept + offset, weights) + fit.alpha * penalty

    for fit, exact in zip(fits, exact_fits, strict=True):
        yardstick = fit.null_deviance / 2 / (len(y) if weights is None else weights.sum())
        assert -1e-9 <= (objective(fit) - objective(exact)) / yardstick <= fit.gap + 1e-9
