"""Random problems over every structure, loss and option, with each gap recomputed from the returned fit and X.

STRUCTSPARSE_CASES sets their number.
"""

import os
import warnings

import numpy as np
import pytest
from scipy.special import expit

import structsparse as ss
import twins

CASES = int(os.environ.get("STRUCTSPARSE_CASES", "280"))
KINDS = [*twins.KINDS, "unpenalised", "sparse groups", "tree", "chain", "kernels"]
LAYOUTS = ["C", "C", "F", "strided", "CSR", "CSC", "float32 C"]
ROUNDING = 2e-9  # of the null objective, in the recomputation


class Latent:
    """The least l_q norm of the parts v with sum(M @ v) = coef. The `free` columns cost nothing."""

    def __init__(self, structure, operators, q, free=()):
        self.structure = structure
        self.operators = operators
        self.q = q
        self.free = list(free)

    def norm(self, fit, coef, stds):
        parts = list(fit.parts)[: len(self.operators)]
        if isinstance(self.structure, ss.Cone):
            parts = [part * stds for part in parts]
        elif not isinstance(self.structure, ss.Operators):  # a part holds coefficients of its group's columns
            members = [np.nonzero(M.T)[1] for M in self.operators]
            parts = [part * stds[at] / M.sum(0) for part, at, M in zip(parts, members, self.operators, strict=True)]
        stacked, latent = np.hstack(self.operators), np.concatenate(parts)
        # Whatever the parts miss of the returned coefficients is paid for too.
        latent = latent + np.linalg.pinv(stacked) @ (coef - stacked @ latent)
        ends = np.cumsum([len(part) for part in parts])
        return np.linalg.norm([np.linalg.norm(part) for part in np.split(latent, ends[:-1])], self.q)

    def dual_norm(self, z):
        return twins.dual_norms(z, self.operators, self.q)[0]


class Summed:
    """Its dual norm has no closed form; the library's is checked against cvxpy elsewhere."""

    q = 1
    free = ()

    def __init__(self, structure, groups, weights):
        self.structure = structure
        self.terms = list(zip(groups, weights, strict=True))

    def norm(self, fit, coef, stds):
        return sum(weight * np.linalg.norm(coef[group]) for group, weight in self.terms)

    def dual_norm(self, z):
        return ss.dual_norm(z, self.structure)


def make_penalty(kind, d, q, rng):
    if kind in twins.KINDS:
        case = twins.make_case(kind, d, rng)
        return Latent(case.structure, case.operators, q)
    blocks = [list(block) for block in np.array_split(np.arange(d), max(d // 3, 2))]
    weights = rng.uniform(0.5, 2, len(blocks))
    if kind == "unpenalised":
        operators = twins.projections(blocks[:-1], d, weights[:-1])
        return Latent(ss.Groups(blocks, [*weights[:-1], 0]), operators, q, blocks[-1])
    if kind == "sparse groups":
        share = rng.choice([0.05, 0.5, 0.95])
        terms = [*blocks, *([j] for j in range(d))], [*(1 - share) * weights, *[share] * d]
        return Summed(ss.SparseGroups(blocks, share, weights), *terms)
    groups = [list(range(j, d)) for j in range(0, d, 2)] if kind == "tree" else twins.overlapping_groups(d, rng)
    weights = rng.uniform(0.5, 2, len(groups))
    return Summed(ss.SumOfGroups(groups, weights), groups, weights)


def make_design(n, d, far, rng):
    """Exact in float32, so that every layout holds the same numbers."""
    X = rng.standard_normal((n, d)) + rng.choice([0, 0, 3]) * rng.standard_normal((n, 1))
    X *= rng.random((n, d)) < rng.choice([1, 0.5])
    X += far * (rng.random(d) < 0.3)
    X *= 10 ** (rng.choice([0, 1, 3]) * rng.uniform(-1, 1, d))
    for value in (0, 7.3, X[:, 1]):
        if rng.random() < 0.3:
            X[:, rng.integers(2, d)] = value
    return X.astype(np.float32).astype(float)


def shrink_of(fit, y, scores, weights):
    """The dual point over the residuals."""
    residual = (y - (scores if fit.loss == "squared" else expit(scores))) * weights / weights.mean()
    return fit.dual @ residual / (residual @ residual)


def linear_gap(fit, X, y, penalty, options):
    weights, ridge = options["sample_weight"], options["ridge"]
    scores = X @ fit.coef + fit.intercept
    if options["fit_intercept"]:
        X = X - X[weights.argmax()]
        X -= np.average(X, 0, weights)
    stds = np.sqrt(np.average(X**2, 0, weights)) if options["standardize"] else np.ones(X.shape[1])
    stds[stds == 0] = 1
    coef, z = fit.coef * stds, X.T @ fit.dual / len(y) / stds
    primal = twins.mean_loss(fit.loss, y, scores, weights) + fit.alpha * penalty.norm(fit, coef, stds)

    def in_the_ball(share):
        inside = z - 2 * ridge * share * coef
        inside[list(penalty.free)] = 0
        return inside, fit.alpha / max(penalty.dual_norm(inside), fit.alpha)

    if ridge:  # the penalties' conjugate at z is at most its squared distance from the dual ball, over 4 ridge
        points = map(in_the_ball, (shrink_of(fit, y, scores, weights), 1))
        distance = min(np.sum((z - shrink * inside) ** 2) for inside, shrink in points)
        dual = twins.dual_objective(fit.loss, y, fit.dual, weights) - distance / (4 * ridge)
    else:
        inside, shrink = in_the_ball(0)
        dual = twins.dual_objective(fit.loss, y, shrink * fit.dual, weights) - np.abs((z - inside) * coef).sum()
    return primal + ridge * coef @ coef - dual


def kernel_gap(fit, X, y, functions, options):
    weights, ridge = options["sample_weight"], options["ridge"]
    grams = np.array([kernel(X, X) for kernel in functions], np.longdouble)

    def norms(coefs):
        return np.sqrt(np.maximum(np.einsum("ji,jik,jk->j", coefs, grams, coefs), 0)).astype(float)

    scores = np.einsum("jik,jk->i", grams, fit.coef).astype(float) + fit.intercept
    sizes = norms(fit.coef)
    primal = twins.mean_loss(fit.loss, y, scores, weights) + fit.alpha * np.linalg.norm(sizes, options["q"])
    moved = 2 * ridge * shrink_of(fit, y, scores, weights) * fit.coef
    inside = fit.dual / len(y) - moved
    shrink = fit.alpha / max(np.linalg.norm(norms(inside), twins.conjugate(options["q"])), fit.alpha)
    dual = twins.dual_objective(fit.loss, y, fit.dual * (1 if ridge else shrink), weights)
    if ridge:
        dual -= np.sum(norms(moved + (1 - shrink) * inside) ** 2) / (4 * ridge)
    return primal + ridge * sizes @ sizes - dual


@pytest.mark.parametrize("seed", range(CASES))
def test_the_gap_holds_for_the_returned_fit(seed):
    rng = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    tall = kind != "kernels" and rng.random() < 0.12  # enough for covariances
    n, d = (2800, 12) if tall else (rng.integers(25, 90), rng.choice([4, 9, 14, 30]))
    options = {
        "loss": rng.choice(["squared", "logistic"]),
        "fit_intercept": rng.random() < 0.75,
        "standardize": kind != "kernels" and rng.random() < 0.3,
        "ridge": rng.choice([0, 0, 0.01]),
        "q": rng.choice([1, 1, 1, 1.4, 2]),
        "sample_weight": rng.choice([0, 0.5, 1, 3], n, p=[0.1, 0.3, 0.3, 0.3]) if rng.random() < 0.4 else np.ones(n),
        "tol": rng.choice([1e-3, 1e-6, 1e-8]),
        "workers": rng.choice([1, 2]),
    }
    if kind == "kernels":
        X = rng.standard_normal((n, 4)) * [1, 1, 10, 0.1] + [0, rng.choice([0, 30]), 0, 0]
        functions = [ss.kernels.Linear(columns=[1, 2]), ss.kernels.Gaussian(0.1, columns=[0])]
        functions += [ss.kernels.Gaussian(rng.choice([0.01, 1]), columns=[0, 1, 3])] * rng.integers(2)
        structure = ss.Kernels(functions)
    else:
        X = make_design(n, d, rng.choice([0, 10, 1e4] if options["fit_intercept"] else [0, 3]), rng)
        penalty = make_penalty(kind, d, options["q"], rng)
        structure, options["q"] = penalty.structure, penalty.q
    y = twins.response(X / np.where(X.std(0) > 0, X.std(0), 1), rng, options["loss"])
    given = twins.LAYOUTS[rng.choice(LAYOUTS[:-1] if kind == "kernels" else LAYOUTS)](X)
    with warnings.catch_warnings(record=True, action="always", category=ss.ConvergenceWarning) as caught:
        path = ss.path(given, y, structure, n_alphas=10 if tall else 3, eps=rng.choice([0.2, 0.01]), **options)
    null = twins.null_objective(options["loss"], y, options["sample_weight"], options["fit_intercept"])
    for fit in path[::-1][:3]:
        gap = (
            kernel_gap(fit, X, y, functions, options) if kind == "kernels" else linear_gap(fit, X, y, penalty, options)
        )
        assert gap / null <= fit.gap * (1 + 1e-6) + ROUNDING
        assert fit.gap <= options["tol"]
        assert abs(fit.dual.mean()) < 1e-10 or not options["fit_intercept"]
    assert all("separable" in str(warning.message) for warning in caught)
