"""Fits of forests, and of sums of groups over several outputs, against cvxpy."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import structsparse as ss
from structsparse.solvers.methods.gradient import GradientMethod

PARENTS = [2, 2, -1, 0, -1, 4, 5, 4, -1, -1, 9, 10]
SUBTREES = [[0, 3], [1], [0, 1, 2, 3], [3], [4, 5, 6, 7], [5, 6], [6], [7], [8], [9, 10, 11], [10, 11], [11]]
D = len(PARENTS)


@pytest.fixture
def gradient_fits(monkeypatch):
    calls = []
    init = GradientMethod.__init__
    monkeypatch.setattr(GradientMethod, "__init__", lambda *args, **named: calls.append(1) or init(*args, **named))
    return calls


def sample(rng, outputs=()):
    X = rng.standard_normal((80, D)) + 0.5 * rng.standard_normal((80, 1))
    truth = (rng.standard_normal((*outputs, D)) * (np.arange(D) % 3 < 2) * (np.arange(D) < 9)).T
    return X, X @ truth + rng.standard_normal((80, *outputs))


# Columns 2 and 8 are unpenalised, node 6 has no term, and columns 10 and 11 are dropped.
MIXED = np.array([1, 2, 0, 0.5, 1, 1, 0, 1, 0, 1, np.inf, 1])
OPTIONS = [{}, {"positive": True}, {"ridge": 0.1}, {"mix": 0.5}, {"loss": "logistic", "positive": True}]


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array, aslinearoperator, da.from_array])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("weights", [np.ones(D), MIXED], ids=["ones", "mixed"])
def test_fits_reach_the_minimum(weights, options, container, rng, gradient_fits):
    X, y = sample(rng)
    y = 1.0 * (y > 0) if "loss" in options else y
    alpha, mix = 0.03, options.get("mix", 1)
    b, intercept = cp.Variable(D), cp.Variable()
    scores = X @ b + intercept
    loss = cp.logistic(scores) - cp.multiply(y, scores) if "loss" in options else cp.square(y - scores) / 2
    norm = sum(w * cp.norm(b[group]) for group, w in zip(SUBTREES, weights, strict=True) if w < np.inf)
    squares = cp.sum_squares(b[np.setdiff1d(range(D), [2, 8] if weights is MIXED else [])])
    objective = cp.mean(loss) + alpha * (mix * norm + (1 - mix) / 2 * squares)
    objective += options.get("ridge", 0) * cp.sum_squares(b)
    constraints = [b >= 0] * ("positive" in options) + [b[10:] == 0] * (weights is MIXED)
    best = cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
    expected = b.value
    for tol in 1e-2, 1e-9:
        fit = ss.solve(container(X), y, ss.Tree(PARENTS, weights), alpha, tol=tol, **options)
        b.value, intercept.value = fit.coef, fit.intercept
        assert fit.converged and -1e-7 <= objective.value - best <= fit.gap * max(y.var() / 2, np.log(2)) + 1e-7
    assert_allclose(fit.coef, expected, atol=5e-4)
    assert container is aslinearoperator or not gradient_fits


@pytest.mark.parametrize("loss", ["huber", "poisson", "smooth_hinge", "cox", "multinomial"])
def test_sweeps_agree_with_proximal_gradients(loss, rng, monkeypatch, gradient_fits):
    X, y = sample(rng)
    y = {
        "poisson": rng.poisson(np.exp(y / 4)),
        "smooth_hinge": y > 0,
        "cox": ss.Survival(np.exp(-y), rng.random(80) < 0.8),
        "multinomial": np.digitize(y, [-1, 1]),
    }.get(loss, y)
    options = {"loss": loss, "n_alphas": 5, "eps": 0.05, "tol": 1e-10}
    swept = ss.path(X, y, ss.Tree(PARENTS, MIXED), **options)
    assert swept.converged and not gradient_fits
    monkeypatch.setattr("structsparse.structures.blocks.MAX_SPREAD_RATIO_WITH_NEWTON", 0)
    assert_allclose(swept.coefs, ss.path(X, y, ss.Tree(PARENTS, MIXED), **options).coefs, atol=2e-4)
    assert gradient_fits


@pytest.mark.parametrize(
    ("parents", "ratio", "sweeps"),
    [(PARENTS, 300, True), (PARENTS, 1e4, False), (range(-1, D - 1), 2, True), (range(-1, D - 1), 8, False)],
)
def test_unlike_scales_within_a_tree_choose_the_solver(parents, ratio, sweeps, rng, gradient_fits):
    X, y = sample(rng)
    X[:, 1] *= ratio
    assert ss.solve(X, y, ss.Tree(parents), 0.02, max_iter=1000).converged and bool(gradient_fits) != sweeps


def test_newton_steps_spare_sweeps_on_correlated_trees(rng):
    """Sweeps alone take tens of thousands."""
    X = 0.05 * rng.standard_normal((100, 200)) + rng.standard_normal((100, 1))
    y = X[:, :30] @ rng.standard_normal(30) + rng.standard_normal(100)
    tree = ss.Tree([j - j % 10 + (j % 10 - 1) // 2 if j % 10 else -1 for j in range(200)])
    assert ss.path(X, y, tree, n_alphas=6, eps=1e-4, max_iter=5000).converged


def test_screening_keeps_the_path_and_the_hierarchy(rng):
    X = rng.standard_normal((60, 1500))
    y = X[:, :8] @ rng.standard_normal(8) + rng.standard_normal(60)
    parents = np.array([j - 1 if j % 4 else -1 for j in range(1500)])
    tree = ss.Tree(parents)
    for fit in ss.path(X, y, tree, n_alphas=20, eps=0.05, tol=1e-8):
        assert ss.dual_norm(X.T @ (y - fit.predict(X)) / 60, tree) <= fit.alpha * (1 + 1e-4)
        assert fit.coef[parents[(fit.coef != 0) & (parents >= 0)]].all()


PARTITION = [[0, 1, 2], [3, 4, 5], [6], [7, 8, 9, 10, 11]]
WINDOWS = [list(range(j, j + 4)) for j in range(0, D - 3, 2)]
# The structure, its groups with their common weight, and its l1 weight.
SUMS = {
    "sparse groups": (ss.SparseGroups(PARTITION, 0.6), PARTITION, 0.4, 0.6),
    "overlapping sparse groups": (ss.SparseGroups(WINDOWS, 0.6), WINDOWS, 0.4, 0.6),
    "tree": (ss.Tree(PARENTS), SUBTREES, 1, 0),
    "windows": (ss.SumOfGroups(WINDOWS), WINDOWS, 1, 0),
}


@pytest.mark.parametrize("container", [np.asarray, da.from_array])
@pytest.mark.parametrize("loss", ["squared", "multinomial"])
@pytest.mark.parametrize("name", SUMS)
def test_several_outputs(name, loss, container, rng):
    structure, groups, weight, l1_weight = SUMS[name]
    X, Y = sample(rng, (3,))
    B, intercepts = cp.Variable((3, D)), cp.Variable((1, 3))
    scores = X @ B.T + np.ones((80, 1)) @ intercepts
    if loss == "squared":
        y, total, alpha = Y, cp.sum_squares(Y - scores) / 2, 0.3
    else:
        y, alpha = Y.argmax(1), 0.03
        total = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], scores))
    norm = weight * sum(cp.norm(B[:, group], "fro") for group in groups) + l1_weight * cp.sum(cp.abs(B))
    cp.Problem(cp.Minimize(total / 80 + alpha * norm)).solve(cp.CLARABEL, canon_backend="SCIPY")
    fit = ss.solve(container(X), y, structure, alpha, loss=loss, tol=1e-9)
    assert fit.converged
    assert_allclose(fit.coef, B.value, atol=5e-4)
    assert (fit.coef.any(0) != fit.coef.all(0)).any() == bool(l1_weight)
    assert_allclose(fit.group_norms, [np.linalg.norm(fit.coef[:, group]) for group in groups])
    for part, group in zip(fit.parts, groups, strict=True):
        assert_array_equal(part, fit.coef[:, group])


@pytest.mark.parametrize("name", SUMS)
def test_a_fit_of_several_outputs_can_be_read(name, rng):
    structure, groups, *_ = SUMS[name]
    X, Y = sample(rng, (2,))
    X, Y = X[:20], Y[:20]
    fit = ss.solve(X, Y, structure, 0.4, tol=1e-13)
    refit = fit.refit(X, Y)
    assert_allclose(refit.group_norms, [np.linalg.norm(refit.coef[:, group]) for group in groups])
    assert 2 < fit.df < 2 + np.count_nonzero(fit.coef) and str(fit.summary())
    # The divergence is the trace of the Jacobian of the fitted values.
    moved = [ss.solve(X, Y + change, structure, 0.4, tol=1e-13) for change in 1e-3 * np.eye(40).reshape(40, 20, 2)]
    slopes = [(each.predict(X) - fit.predict(X)).flat[cell] / 1e-3 for cell, each in enumerate(moved)]
    assert_allclose(fit.divergence(X, Y), sum(slopes), rtol=0.01)
