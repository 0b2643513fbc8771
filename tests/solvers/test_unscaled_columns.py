"""Proximal gradients on columns whose scales run from 1e-3 to 1e6, against cvxpy on the rescaled problem."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
import twins
from structsparse.solvers.methods.gradient import GradientMethod

D = 12
EYE = np.eye(D)
WINDOWS = [list(range(j, j + 4)) for j in range(0, D - 3, 2)]
SUMS = {
    "chain": WINDOWS,
    "tree": [list(range(j, j + size)) for size in (D, 4, 2, 1) for j in range(0, D, size)],
}
SELECTIONS = [EYE[:, window] for window in WINDOWS]
PREFIXES = [EYE[:, :k] / k**0.5 for k in range(1, D + 1)]
FUSED = [np.tril(np.ones((D, D)))[:, [j]] for j in range(D)]
DENSE = list(np.random.default_rng(0).standard_normal((8, D, 2)))
ONES = [*(EYE[:, [j]] for j in range(D)), np.ones((D, 1))]
# The structure, its operators, q and the ridge.
CASES = {
    "wedge": (ss.Wedge(), PREFIXES, 1, 0),
    "wedge, ridge": (ss.Wedge(), PREFIXES, 1, 0.01),
    "wedge, q": (ss.Wedge(), PREFIXES, 1.25, 0),
    "l1, q": (ss.L1(), ONES[:-1], 1.1, 0),
    "groups, q": (ss.Groups(WINDOWS), SELECTIONS, 1.5, 0),
    "selections": (ss.Operators(SELECTIONS), SELECTIONS, 1, 1e-4),
    "fused": (ss.Operators(FUSED), FUSED, 1, 1e-4),
    "dense": (ss.Operators(DENSE), DENSE, 1, 1e-4),
    "dense, q": (ss.Operators(DENSE), DENSE, 1.5, 0),
    "sparse": (ss.Operators(map(sparse.csc_array, ONES)), ONES, 1, 1e-4),
    **{name: (ss.SumOfGroups(groups), None, 1, 0) for name, groups in SUMS.items()},
}


def raw_table(rng, loss, low=-3, high=6):
    Z = rng.standard_normal((150, D)) + 0.5 * rng.standard_normal((150, 1))
    y = Z @ rng.standard_normal(D) / 2 + rng.standard_normal(150)
    return (Z + 1) * rng.permutation(np.logspace(low, high, D)), y if loss == "squared" else 1.0 * (y > 0)


def optimum(name, X, y, alpha, loss):
    _, operators, q, ridge = CASES[name]
    scale = np.maximum(X.std(0), 1)
    scaled = cp.Variable(D)
    coef = cp.multiply(scaled, 1 / scale)
    if operators is None:
        penalty, constraints = sum(cp.norm(coef[group]) for group in SUMS[name]), []
    else:
        parts = [cp.Variable(M.shape[1]) for M in operators]
        penalty = cp.pnorm(cp.hstack([cp.norm(part) for part in parts]), q)
        constraints = [coef == sum(M @ part for M, part in zip(operators, parts, strict=True))]
    fitted = X / scale @ scaled + cp.Variable()
    each = cp.square(y - fitted) / 2 if loss == "squared" else cp.logistic(fitted) - cp.multiply(y, fitted)
    objective = cp.sum(each) / len(y) + alpha * penalty + ridge * cp.sum_squares(coef)
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


@pytest.mark.filterwarnings("ignore:.*(approximated|inaccurate):UserWarning")
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", CASES)
def test_fits_converge_and_their_gaps_hold(name, loss, rng, monkeypatch):
    structure, _, q, ridge = CASES[name]
    X, y = raw_table(rng, loss)
    calls = []
    iterate = GradientMethod.iterate
    monkeypatch.setattr(GradientMethod, "iterate", lambda *args: calls.append(1) or iterate(*args))
    best = optimum(name, X, y, 0.01, loss)
    null = y.var() / 2 if loss == "squared" else np.log(2)
    for tol in 1e-2, 1e-6:
        fit = ss.solve(X, y, structure, 0.01, loss=loss, q=q, ridge=ridge, tol=tol, max_iter=500)
        value = twins.mean_loss(loss, y, X @ fit.coef + fit.intercept, None) + ridge * fit.coef @ fit.coef
        value += 0.01 * ss.norm(fit.coef, structure, q=q)
        assert fit.converged and -1e-7 <= value - best <= fit.gap * null + 1e-7
    assert len(calls) == 2


@pytest.mark.parametrize("seed", range(5))
def test_operators_select_as_block_descent_does(seed):
    X, y = raw_table(np.random.default_rng(seed), "squared", -2, 2)
    operators = ss.Operators(SELECTIONS)
    for alpha in ss.alpha_max(X, y, operators) * np.array([0.5, 0.1, 0.01]):
        fit = ss.solve(X, y, operators, alpha, ridge=1e-9, tol=1e-9)
        expected = ss.solve(X, y, ss.Groups(WINDOWS), alpha, ridge=1e-9, tol=1e-12)
        assert_array_equal(fit.selected, expected.selected)
        assert_array_equal(fit.coef != 0, expected.coef != 0)
        assert_allclose(np.hstack(SELECTIONS) @ np.concatenate(fit.parts), fit.coef, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", SUMS)
def test_sums_have_the_exact_zeros_of_plain_steps(name, seed, monkeypatch):
    X, y = raw_table(np.random.default_rng(seed), "squared", -1, 1)
    structure = ss.SumOfGroups(SUMS[name])
    options = {"n_alphas": 8, "eps": 0.01}
    found = ss.path(X, y, structure, **options).coefs
    monkeypatch.setattr("structsparse.structures.sum_steps.GroupReweighting.EVEN", np.inf)
    expected = ss.path(X, y, structure, tol=1e-11, **options).coefs
    assert_array_equal(found != 0, expected != 0)


def test_sums_with_free_dropped_and_constant_columns(rng):
    X, y = raw_table(rng, "squared")
    X[:, 5] = 7
    groups = [[0, 1], [1, 2, 3], [3, 4, 5, 6], [6, 7, 8], [8, 9], [9]]
    structure = ss.SumOfGroups(groups, [0, 1, 2, 0.5, np.inf, 1], uncovered="unpenalized")
    fit = ss.solve(X, y, structure, 0.01, max_iter=500)
    assert fit.converged and not fit.coef[[5, 8, 9]].any() and fit.coef[[0, 10, 11]].all()


@pytest.mark.parametrize("width", [1, 2, 7, 200])
def test_the_wedge_step_meets_its_optimality_conditions(width, rng):
    family = ss.Wedge()._family(width)
    for _ in range(50):
        steps = family.proximal(1, 10 ** rng.uniform(-12, 0, width))
        point = rng.standard_normal(width) * (rng.random(width) < 0.8) / np.sqrt(steps.metric)
        radius = 10 ** rng.uniform(-5, 0)
        x = steps.step(point, radius, 0.0)
        subgradient = steps.metric * (point - x) / radius
        assert ss.dual_norm(subgradient, ss.Wedge()) <= 1 + 1e-9
        assert_allclose(subgradient @ x, ss.norm(x, ss.Wedge()), rtol=1e-9)
