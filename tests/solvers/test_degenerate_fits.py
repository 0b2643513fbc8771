"""Fits whose minimiser is at infinity or involves a constant column, and starts that are worse than none."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
import twins
from structsparse.solvers.methods.patience import Patience


def separated(kind, rng, n=300):
    """Three unpenalised columns, then six others; and which rows the unpenalised ones separate."""
    X = np.c_[np.zeros((n, 2)), rng.standard_normal((n, 7))]
    y = 2 * X[:, 3] - X[:, 4] + X[:, 2] + rng.logistic(size=n) > 0
    rows = np.arange(n) < 5
    y[rows] = False
    if kind == "a rare level":
        X[rows, 0] = 1
    elif kind == "the reference level":
        X[~rows, 0] = 1
    elif kind == "two levels":
        X[:2, 0] = X[2:5, 1] = 1
        y[:2] = True
    else:  # neither column separates alone
        X[:, 0] = X[:, 1] = rng.standard_normal(n)
        X[rows, 0] += rng.uniform(1, 3, 5)
    return X, y, rows


@pytest.mark.parametrize("kind", ["a rare level", "the reference level", "two levels", "a difference"])
@pytest.mark.parametrize("layout", ["C", "CSR"])
@pytest.mark.parametrize("q", [1, 1.5])
def test_separated_rows_leave_the_other_coefficients_right(q, layout, kind, rng):
    X, y, rows = separated(kind, rng)
    structure, alphas = ss.L1([0] * 3 + [1] * 6), np.geomspace(0.1, 0.005, 8)
    options = {"loss": "logistic", "q": q, "tol": 1e-9}
    with pytest.warns(ss.ConvergenceWarning, match="separable") as caught:
        path = ss.path(twins.LAYOUTS[layout](X), y, structure, alphas=alphas, **options)
    rest = ss.path(X[~rows], y[~rows], structure, alphas=alphas * 300 / 295, **options)
    assert len(caught) == 1 and max(fit.n_iter for fit in path) < 500
    assert_allclose(path.decision_function(X[~rows]), rest.decision_function(X[~rows]), atol=1e-3)
    assert (path[-1].predict(X[rows]) == y[rows]).all()


def test_the_warning_names_the_column_and_repairs_that_work(rng):
    X, y, _ = separated("a rare level", rng)
    X = pd.DataFrame(X, columns=["small_site", "empty", "age", *"uvwxyz"])
    with pytest.warns(ss.ConvergenceWarning, match="positive penalty weight.*ridge > 0") as caught:
        ss.solve(X, y, ss.L1([0] * 3 + [1] * 6), 0.01, loss="logistic")
    message = str(caught[0].message)
    assert "small_site" in message and "'age'" not in message and "alpha > 0" not in message
    assert ss.solve(X, y, ss.L1([0] * 3 + [1] * 6), 0.01, loss="logistic", ridge=1e-4).converged
    assert ss.solve(X, y, ss.L1([0.1, 0, 0] + [1] * 6), 0.01, loss="logistic").converged


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("value", [0, 4])
@pytest.mark.parametrize(("n", "options"), [(60, {}), (60, {"ridge": 0.01}), (60, {"q": 1.5}), (4200, {})])
def test_operators_tie_a_constant_column_to_the_others(n, options, value, loss, rng):
    X = rng.standard_normal((n, 8))
    X[:, 3] = value
    y = X[:, 2:].sum(1) + rng.standard_normal(n)
    y = y if loss == "squared" else (y > np.median(y)) * 1
    steps = [np.tril(np.ones((8, 8)))[:, [j]] for j in range(8)]  # the fused Lasso
    fit = ss.path(X, y, ss.Operators(steps), alphas=np.geomspace(0.3, 0.03, 10), loss=loss, **options)[-1]
    primal = twins.mean_loss(loss, y, fit.decision_function(X)) + options.get("ridge", 0) * fit.coef @ fit.coef
    primal += 0.03 * np.linalg.norm(np.diff(fit.coef, prepend=0), options.get("q", 1))
    if n > 60:
        best = twins.dual_objective(loss, y, fit.dual)
    else:
        best = twins.cvxpy_optimum(X, y, 0.03, loss, operators=steps, **options)
    assert fit.coef[3] > 0.1 and primal - best <= fit.gap * twins.null_objective(loss, y) + 1e-7


def test_a_start_with_a_low_loss_and_a_high_penalty_is_ignored(rng):
    X = rng.standard_normal((40, 120))
    y = twins.response(X, rng, "squared")
    start = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=None)[0] + 10 * np.linalg.svd(X)[2][40:].sum(0)
    cold, warm = (ss.solve(X, y, ss.L1(), 0.1, warm_start=each) for each in (None, start))
    assert warm.n_iter <= cold.n_iter
    assert_allclose(warm.coef, cold.coef, atol=1e-4)


@pytest.mark.parametrize("offset", [1e6, 1e8, 1.7e9])
@pytest.mark.parametrize("seed", range(4))
def test_sparse_covariances_do_not_lose_a_column_far_from_zero(seed, offset):
    rng = np.random.default_rng(seed)
    X = twins.exact_in_float32(rng, 5000, 40, 0.7)
    X[:, 0] = np.round(rng.standard_normal(5000) * 64) / 64
    y, far = X[:, :2].sum(1) + 0.1 * rng.standard_normal(5000), twins.LAYOUTS["CSR"](X + offset * (np.arange(40) == 0))
    assert_allclose(*(ss.path(A, y, ss.L1(), n_alphas=10).coefs for A in (far, X)), atol=1e-4)
    assert_allclose(*(ss.GroupLassoCV(n_alphas=10, eps=1e-4).fit(A, y).coef_ for A in (far, X)), atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("offset", [1e4, 1e9])
@pytest.mark.parametrize("layout", ["CSR", "CSC"])
def test_a_far_sparse_column_whose_zeros_have_no_weight(layout, offset, loss, rng):
    X = twins.exact_in_float32(rng, 200, 20)
    y, groups, far = twins.response(X, rng, loss), ss.Groups(np.arange(20) // 5), X.copy()
    far[:, :2] += offset
    far[0] = 0
    fit = ss.solve(twins.LAYOUTS[layout](far), y, groups, 0.05, loss=loss, sample_weight=np.arange(200) > 0)
    assert_allclose(fit.coef, ss.solve(X[1:], y[1:], groups, 0.05, loss=loss).coef, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_far_sparse_columns_with_a_missing_entry_converge_as_dense_ones(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 100))
    y, groups = X[:, :5].sum(1) + rng.standard_normal(200) > 0, ss.Groups(np.arange(100) // 5)
    X *= abs(X) > 1
    X[:, :2] += 1e5
    X[0, :2] = 0
    fits = [ss.solve(A, y, groups, 0.05, loss="logistic", max_iter=600) for A in (X, twins.LAYOUTS["CSC"](X))]
    assert_allclose(fits[0].coef, fits[1].coef, atol=1e-3)


@pytest.mark.parametrize("size", [1e4, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_one_outlying_row_does_not_slow_a_logistic_fit(seed, size):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 100))
    y = X[:, :5].sum(1) + rng.standard_normal(200) > 0
    X[0] *= size
    assert ss.solve(X, y, ss.Groups(np.arange(100) // 5), 0.02, loss="logistic", max_iter=3000).converged


@pytest.mark.parametrize("objective", [2.0, 0.0, -2.0])
def test_an_objective_that_stands_still_is_no_progress(objective):
    patience = Patience(3)
    assert [patience.exhausted(1.0, objective) for _ in range(4)] == [False, False, False, True]


@pytest.mark.parametrize("strength", [1e8, 2e10, 1e11])
def test_a_signal_beside_a_far_stronger_unpenalised_one_is_fitted(strength):
    X = np.random.default_rng(0).standard_normal((200, 7))
    y, structure = X[:, 1] + X[:, 6], ss.L1([0, 1, 1, 1, 1, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)
        fit = ss.solve(X[:, :6], strength * X[:, 0] + y, structure, 0.1)
    assert_allclose(fit.coef[1:], ss.solve(X[:, :6], y, structure, 0.1).coef[1:], atol=0.05)


@pytest.mark.parametrize("alone", [0, 1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_a_class_that_is_separated_leaves_the_others_a_logistic_fit(alone, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((40, 5))
    first, second = np.delete([0, 1, 2], alone)
    y = np.where(X[:, 1] + rng.logistic(size=40) > 0, first, second)
    y[X[:, 0].argmax()] = alone
    rest, structure = y != alone, ss.L1([0, 1, 1, 1, 1])
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        fit = ss.solve(X, y, structure, 0.01, loss="multinomial", tol=1e-10)
    # Two classes share a logistic coefficient equally, so that its norm is 1 / sqrt(2) of it.
    pair = ss.solve(X[rest], y[rest] == first, structure, 0.01 / rest.mean() / 2**0.5, loss="logistic", tol=1e-12)
    assert fit.gap <= 1e-10
    assert_allclose(fit.coef[first, 1:] - fit.coef[second, 1:], pair.coef[1:], atol=1e-3)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shape", [(5, 9), (12, 20), (40, 30)])
def test_classes_that_are_wholly_separated_are_reported(shape, positive, rng):
    X, y = rng.standard_normal(shape), np.arange(shape[0]) % 3
    X[:, :3] += 4 * np.eye(3)[y]
    structure = ss.L1(np.arange(shape[1]) == shape[1] - 1)
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        fit = ss.solve(X, y, structure, 0.01, loss="multinomial", positive=positive)
    assert fit.gap == 0 and (fit.predict(X) == y).all() and np.abs(fit.coef).max() < 1e4
