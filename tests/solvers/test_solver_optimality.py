"""Every structure and loss against cvxpy, and every gap recomputed from the returned dual point."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import structsparse as ss
import twins

LOSSES = ["squared", "logistic"]


def objective(fit, X, y, penalty, weights=None, ridge=0):
    value = twins.mean_loss(fit.loss, y, X @ fit.coef + fit.intercept, weights)
    return value + fit.alpha * penalty + ridge * fit.coef @ fit.coef


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("q", "ridge"), [(1, 0), (1, 0.05), (1.1, 0), (1.5, 0.05), (2, 0)])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_matches_cvxpy(kind, q, ridge, loss, rng):
    X = rng.standard_normal((30, 8)) + 0.5
    y, weights, case = twins.response(X, rng, loss), rng.uniform(0.2, 2, 30), twins.make_case(kind, 8, rng)
    options = {"loss": loss, "q": q, "ridge": ridge, "sample_weight": weights}
    alpha = 0.2 * ss.alpha_max(X, y, case.structure, **options)
    fit = ss.solve(X, y, case.structure, alpha, tol=1e-9, **options)
    value = objective(fit, X, y, ss.decompose(fit.coef, case.structure, q=q, tol=1e-7).upper, weights, ridge)
    best = twins.cvxpy_optimum(X, y, alpha, loss, operators=case.operators, q=q, ridge=ridge, weights=weights)
    assert_allclose(value, best, rtol=1e-6)
    if not ridge:
        assert twins.dual_norms(X.T @ fit.dual / 30, case.operators, q)[0] <= alpha * (1 + 1e-10)
        assert_allclose(twins.dual_objective(loss, y, fit.dual, weights), best, rtol=1e-6)


SUMS = {
    "tree": [list(range(9)), [0, 1, 2, 3], [4, 5, 6, 7, 8], [4, 5], [8]],
    "sparse group": [[0, 1, 2], [3, 4, 5], [6, 7, 8], *([j] for j in range(9))],
    "chain": [[0, 1, 2], [2, 3, 4], [4, 5, 6], [5, 6, 7, 8], [0, 8]],
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("shape", SUMS)
def test_sum_of_groups_matches_cvxpy(shape, free, loss, rng):
    X = rng.standard_normal((60, 9 + free))
    y, weights = twins.response(X, rng, loss), rng.uniform(0.5, 1.5, len(SUMS[shape]))
    structure = ss.SumOfGroups(SUMS[shape], weights, uncovered="unpenalized")
    alpha = 0.4 * ss.alpha_max(X, y, structure, loss=loss)
    fit = ss.solve(X, y, structure, alpha, loss=loss, tol=1e-9)
    best = twins.cvxpy_optimum(X, y, alpha, loss, groups=list(zip(SUMS[shape], weights, strict=True)))
    assert_allclose(objective(fit, X, y, ss.norm(fit.coef, structure)), best, rtol=1e-6)
    assert_allclose(twins.dual_objective(loss, y, fit.dual), best, rtol=1e-6)
    assert ss.dual_norm((X.T @ fit.dual / 60)[:9], ss.SumOfGroups(SUMS[shape], weights)) <= alpha * (1 + 1e-6)
    assert free or (fit.coef == 0).any()
    assert np.abs(fit.coef[fit.coef != 0]).min() > 1e-9


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("q", "ridge"), [(1, 0), (1, 0.02), (1.05, 0), (1.5, 0), (1.9, 0.02), (2, 0)])
def test_linear_kernels_are_the_group_lasso(q, ridge, loss, rng):
    X = rng.standard_normal((40, 12)) * 3
    y, labels, weights = twins.response(X, rng, loss), np.arange(12) // 3, rng.uniform(0.5, 2, 40)
    kernels = ss.Kernels([ss.kernels.Linear(columns=range(j, j + 3)) for j in range(0, 12, 3)])
    options = {"loss": loss, "q": q, "ridge": ridge, "sample_weight": weights}
    largest = ss.alpha_max(X, y, kernels, **options)
    assert_allclose(largest, ss.alpha_max(X, y, ss.Groups(labels), **options))
    alphas = largest * np.array([1, 0.98, 0.3, 0.01, *([0] if ridge else [])])
    paths = [ss.path(X, y, s, alphas=alphas, tol=1e-10, **options) for s in (kernels, ss.Groups(labels))]
    new = rng.standard_normal((5, 12))
    for ours, theirs in zip(*paths, strict=True):
        assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-4)
        assert_allclose(ours.group_norms, theirs.group_norms, atol=1e-4)
        assert q > 1 or list(ours.selected) == list(theirs.selected)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("q", [1, 1.5])
def test_precomputed_kernels_match_cvxpy(q, loss, rng):
    points = rng.standard_normal((25, 3))
    y = twins.response(points, rng, loss)
    grams = np.array([ss.kernels.Gaussian(gamma=gamma)(points, points) for gamma in (0.1, 1, 10)])
    roots = [vectors * np.sqrt(np.maximum(values, 0)) for values, vectors in map(np.linalg.eigh, grams)]
    structure = ss.Kernels("precomputed")
    fit = ss.solve(grams, y, structure, 0.01, loss=loss, q=q, tol=1e-9)
    operators = twins.projections(np.arange(75).reshape(3, 25), 75)
    best = twins.cvxpy_optimum(np.hstack(roots), y, 0.01, loss, operators=operators, q=q)
    value = twins.mean_loss(loss, y, fit.decision_function(grams)) + 0.01 * ss.norm(fit.coef, structure, q=q, X=grams)
    assert_allclose([value, twins.dual_objective(loss, y, fit.dual)], best, rtol=1e-6)
    assert ss.dual_norm(fit.dual / 25, structure, q=q, X=grams) <= 0.01 * (1 + 1e-9)


def assert_proved(fit, X, y, groups, weights, tol, sample_weight=None, fit_intercept=True):
    """The parts add up, the dual point is feasible, and the two objectives differ by the reported gap."""
    total, correlations = np.zeros(X.shape[1]), X.T @ fit.dual / len(y)
    penalty, rounding = 0.0, 1e-9 * np.abs(X).max() * np.abs(y).max()
    for group, weight, part in zip(groups, weights, fit.parts, strict=True):
        total[group] += part
        penalty += weight * np.linalg.norm(part) if part.any() else 0
        assert weight == np.inf or np.linalg.norm(correlations[group]) <= fit.alpha * weight * (1 + 1e-9) + rounding
    assert_allclose(total, fit.coef, atol=1e-11 * np.abs(fit.coef).max())
    assert not fit_intercept or abs(fit.dual.mean()) < 1e-11
    gap = objective(fit, X, y, penalty, sample_weight) - twins.dual_objective(fit.loss, y, fit.dual, sample_weight)
    yardstick = twins.null_objective(fit.loss, y, sample_weight, fit_intercept)
    if free := [j for group, weight in zip(groups, weights, strict=True) if weight == 0 for j in group]:
        roots = np.ones(len(y)) if sample_weight is None else np.sqrt(sample_weight / sample_weight.mean())
        columns = np.c_[X[:, free], np.full(len(y), fit_intercept)] * roots[:, None]
        left = np.mean((y * roots - columns @ np.linalg.lstsq(columns, y * roots, rcond=None)[0]) ** 2) / 2
        yardstick = left if left > 1e-20 * yardstick else yardstick
    assert_allclose(gap / yardstick, fit.gap, atol=1e-9)
    assert fit.converged and fit.gap <= tol


@given(
    seed=st.integers(0, 2**32),
    n=st.integers(8, 70),
    d=st.integers(1, 90),
    loss=st.sampled_from(LOSSES),
    layout=st.sampled_from(sorted(twins.LAYOUTS)),
    correlation=st.sampled_from([0, 0.9, 0.999]),
    spread=st.sampled_from([0, 2, 6]),
    overlap=st.booleans(),
    weighted=st.booleans(),
    extreme_weights=st.booleans(),
    fit_intercept=st.booleans(),
)
def test_optimality(seed, n, d, loss, layout, correlation, spread, overlap, weighted, extreme_weights, fit_intercept):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, d)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    X = (X * 2.0 ** rng.uniform(-spread, spread, d) * (rng.random(d) > 0.05)).astype(np.float32).astype(float)
    y = twins.response(X, rng, loss)
    cuts = np.flatnonzero(rng.random(d - 1) < rng.choice([0.03, 0.3, 1])) + 1
    groups = twins.overlapping_groups(d, rng) if overlap else np.split(rng.permutation(d), cuts)
    weights = rng.uniform(0.3, 3, len(groups))
    if extreme_weights:
        weights[0] = np.inf
        weights[-1] = 0 if loss == "squared" else weights[-1]
    sample_weight = rng.uniform(0.1, 3, n) if weighted else None
    options = {"loss": loss, "sample_weight": sample_weight, "fit_intercept": fit_intercept}
    path = ss.path(twins.LAYOUTS[layout](X), y, ss.Groups(groups, weights), n_alphas=6, eps=3e-3, tol=1e-8, **options)
    for fit in path:
        assert_proved(fit, X, y, groups, weights, 1e-8, sample_weight, fit_intercept)


@given(
    seed=st.integers(0, 2**32),
    d=st.integers(1, 40),
    extra_rows=st.integers(2, 60),
    layout=st.sampled_from(["C", "F", "float32 C", "strided", "reversed"]),
    correlation=st.sampled_from([0, 0.9, 0.99999]),
    spread=st.sampled_from([0, 6]),
    shift=st.sampled_from([0, 2, 50]),
    eps=st.sampled_from([0.1, 1e-3]),
    overlap=st.booleans(),
    weighted=st.booleans(),
    fit_intercept=st.booleans(),
)
def test_paths_on_covariances(
    seed, d, extra_rows, layout, correlation, spread, shift, eps, overlap, weighted, fit_intercept
):
    rng, n = np.random.default_rng(seed), d + extra_rows
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, d)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    X = ((X + shift) * 2.0 ** rng.uniform(-spread, spread, d) * (rng.random(d) > 0.05)).astype(np.float32).astype(float)
    y, cuts = twins.response(X, rng, "squared"), np.flatnonzero(rng.random(d - 1) < rng.choice([0.2, 1])) + 1
    groups = twins.overlapping_groups(d, rng) if overlap else np.split(rng.permutation(d), cuts)
    weights = np.where(rng.random(len(groups)) < 0.1, np.inf, rng.uniform(0.3, 3, len(groups)))
    options = {"sample_weight": rng.uniform(0.1, 3, n) if weighted else None, "fit_intercept": fit_intercept}
    for fit in ss.path(twins.LAYOUTS[layout](X), y, ss.Groups(groups, weights), n_alphas=14, eps=eps, **options):
        assert_proved(fit, X, y, groups, weights, 1e-6, **options)


@pytest.mark.parametrize("structure", [ss.L1(), ss.Wedge()])
@pytest.mark.parametrize("weighted", [False, True])
def test_dual_points_are_feasible_far_from_the_origin(weighted, structure, rng):
    X = rng.standard_normal((2000, 12)) + 1e6
    y, weights = X[:, :3].sum(1) + rng.standard_normal(2000), rng.uniform(1, 2, 2000) if weighted else None
    for fit in ss.path(X, y, structure, n_alphas=20, sample_weight=weights):
        assert ss.dual_norm(X.T @ fit.dual / 2000, structure) <= fit.alpha * (1 + 1e-6)


@pytest.mark.parametrize("size", [1e3, 3e6, 2e13, 1e25])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_huge_warm_start_leaves_no_trace(loss, size, rng):
    X, singletons = rng.standard_normal((200, 12)), np.arange(12)[:, None]
    y = twins.response(X, rng, loss)
    fit = ss.solve(X, y, ss.Groups(singletons), 0.02, loss=loss, tol=1e-12, warm_start=np.full(12, size))
    assert_proved(fit, X, y, singletons, np.ones(12), 1e-12)
    assert np.abs(X.T @ fit.dual / 200).max() < 0.02 * (1 + 1e-12)
    assert_allclose(fit.coef, ss.solve(X, y, ss.L1(), 0.02, loss=loss, tol=1e-12).coef, atol=1e-10)


@pytest.mark.parametrize("structure", [ss.L1(), ss.Wedge(), ss.Operators([np.eye(3), np.ones((3, 3))])])
@pytest.mark.parametrize(("size", "alpha"), [(1e6, 1e-2), (300, 1e-3), (1e4, 1e-5)])
def test_a_warm_start_that_separates_the_classes_by_far(size, alpha, structure, rng):
    X = rng.standard_normal((60, 3))
    options = {"loss": "logistic", "tol": 1e-7, "max_iter": 5000}
    cold, warm = (ss.solve(X, X[:, 0] > 0, structure, alpha, warm_start=[s, 0, 0], **options) for s in (0, size))
    assert_allclose(warm.coef, cold.coef, atol=0.02 * cold.coef[0])


def test_a_path_returns_to_the_rows_where_covariances_lose_the_digits(rng):
    X = rng.standard_normal((400, 6))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    y, groups = (X[:, 1] - X[:, 0]) * 1e6 + X[:, 2] + rng.standard_normal(400), np.arange(6).reshape(3, 2)
    alphas = [*np.geomspace(0.5, 1e-8, 15), 0]
    path = ss.path(X, y, ss.Groups(groups), alphas=alphas, warm_start=np.ones(6))
    assert abs(path[-2].coef[1]) > 9e5
    for fit in path:
        assert_proved(fit, X, y, groups, np.ones(3), 1e-6)
    for fit in path[:-1]:
        assert ss.dual_norm(X.T @ fit.dual / 400, fit.structure) <= fit.alpha + 1e-15


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("layout", ["C", "F", "CSR", "CSC"])
@pytest.mark.parametrize(
    ("n", "d", "size"), [(200, 3000, 5), (200, 3000, 1), (3000, 200, 4), (600, 1400, 700), (60, 900, 150)]
)
def test_paths_large_enough_for_every_acceleration(n, d, size, layout, loss, rng):
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.3) + rng.standard_normal((n, 1)) * (rng.random(d) < 0.2)
    y, groups = twins.response(X, rng, loss), np.arange(d).reshape(-1, size)
    sample_weight = rng.integers(3, size=n).astype(float) if layout in ("F", "CSR") else None
    structure = ss.Groups(groups)
    path = ss.path(
        twins.LAYOUTS[layout](X), y, structure, n_alphas=25, eps=0.05, loss=loss, sample_weight=sample_weight
    )
    for fit in path[::3]:
        assert_proved(fit, X, y, groups, np.ones(len(groups)), 1e-6, sample_weight)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("q", [1, 1.2])
def test_more_kernels_than_rows(q, loss, rng):
    X = rng.standard_normal((50, 50))
    y = twins.response(X, rng, loss)
    grams = np.array([ss.kernels.Gaussian(w, columns=[j])(X, X) for j in range(50) for w in (0.1, 0.3, 1, 3)])
    structure = ss.Kernels("precomputed")
    for fit in ss.path(grams, y, structure, n_alphas=3, loss=loss, q=q, tol=1e-8):
        primal = twins.mean_loss(loss, y, fit.decision_function(grams))
        primal += fit.alpha * ss.norm(fit.coef, structure, q=q, X=grams)
        assert primal - twins.dual_objective(loss, y, fit.dual) < 1e-7
        assert ss.dual_norm(fit.dual / 50, structure, q=q, X=grams) <= fit.alpha * (1 + 1e-9)


def test_screening_with_a_ridge_on_overlapping_groups(rng):
    X, groups = rng.standard_normal((200, 3000)), ss.Groups([range(j, j + 10) for j in range(0, 2991, 5)])
    y = twins.response(X, rng, "squared")
    for fit in ss.path(X, y, groups, n_alphas=30, eps=0.1, ridge=0.5):
        shrink = fit.dual @ fit.dual / (fit.dual @ (y - fit.predict(X)))
        assert ss.dual_norm(X.T @ fit.dual / 200 - shrink * fit.coef, groups) <= fit.alpha * (1 + 1e-9)
