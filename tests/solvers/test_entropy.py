"""Entropy, against cvxpy and against its own conditions of optimality."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp, rel_entr

import structsparse as ss
from constrained import least, loss_of, mean_loss, null_loss, sample

PRIOR = np.array([1, 2, 3, 0, 1, 1, 5, 1, 1]) / 15


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(("alpha", "ridge", "intercept"), [(2, 0, True), (0.02, 0.3, False), (0, 0, True)])
def test_the_gap_bounds_the_distance_to_cvxpy(loss, alpha, ridge, intercept):
    X, y = sample(loss=loss)
    X[:, 5] = 2
    weights = np.arange(40) % 3
    kept = PRIOR > 0
    b = cp.Variable(8, nonneg=True)
    objective = mean_loss(X[:, kept] @ b + intercept * cp.Variable(), y, loss, weights) + ridge * cp.sum_squares(b)
    best = least(objective + alpha * cp.sum(cp.rel_entr(b, PRIOR[kept])), [cp.sum(b) == 1])
    empty = null_loss(y, loss, weights) if intercept else mean_loss(np.zeros(40), y, loss, weights).value
    options = {"loss": loss, "ridge": ridge, "sample_weight": weights, "fit_intercept": intercept}
    for tol, form in [(3e-2, np.asarray), (1e-9, sparse.csr_array)]:
        fit = ss.solve(form(X), y, ss.Entropy(15 * PRIOR), alpha, tol=tol, **options)
        value = (
            loss_of(fit, X, y, loss, weights) + ridge * fit.coef @ fit.coef + alpha * rel_entr(fit.coef, PRIOR).sum()
        )
        assert -1e-7 <= (value - best) / empty <= fit.gap + 3e-8
        assert fit.converged and fit.coef.min() == fit.coef[3] == 0 and abs(fit.coef.sum() - 1) < 1e-14


@settings(max_examples=40)
@given(st.integers(0, 999), st.floats(-6, 4), st.sampled_from([1, 2, 9, 200]), st.floats(0, 3))
def test_the_dual_point_proves_the_gap(seed, exponent, d, spread):
    X, y = sample(30, 200, seed=seed)
    X, alpha = X[:, :d] * np.logspace(-spread, spread, d), 10**exponent
    prior = np.random.default_rng(seed).dirichlet(np.full(d, 0.3))
    fit = ss.solve(X, y, ss.Entropy(prior), alpha)
    primal = loss_of(fit, X, y) + alpha * rel_entr(fit.coef, prior).sum()
    dual = np.mean(fit.dual * y - fit.dual**2 / 2) - alpha * logsumexp(X.T @ fit.dual / 30 / alpha, b=prior)
    assert fit.converged
    assert_allclose((primal - dual) / (y.var() / 2), fit.gap, atol=1e-9)


def test_a_path_leaves_the_prior():
    X, y = sample()
    path = pickle.loads(pickle.dumps(ss.path(X, y, ss.Entropy(), n_alphas=12)))
    assert path.converged and (np.diff(rel_entr(path.coefs, 1 / 9).sum(1)) > 0).all()
    assert np.abs(np.log(9 * path.coefs[0])).max() < 1
    assert_allclose(path.predict(X), X @ path.coefs.T + path.intercepts)
    fit = path[6]
    assert_allclose(ss.solve(X, y, ss.Entropy(), fit.alpha, tol=1e-12).coef, fit.coef, atol=2e-3)
    assert ss.solve(X, y, ss.Entropy(), fit.alpha, warm_start=fit).n_iter == 0
    assert ss.solve(X, y, ss.Entropy(), fit.alpha, warm_start=-np.arange(9.0)).converged
    assert_allclose(ss.solve(X, y, ss.Entropy(PRIOR), 1e308).coef, PRIOR)
    assert_array_equal(fit.group_norms, fit.coef)
    assert_array_equal(np.concatenate(list(fit.parts)), fit.coef)
    assert "Entropy()" in repr(fit)


def test_a_constant_y_gives_the_portfolio_of_least_variance():
    X, _ = sample(400, correlation=0)
    direction = np.linalg.solve(np.cov(X.T), np.ones(9))
    fit = ss.solve(X, np.zeros(400), ss.Entropy(), 0, tol=1e-10)
    assert_allclose(fit.coef, direction / direction.sum(), atol=1e-6)


def test_a_series_is_matched_to_the_columns():
    X, y = sample()
    names = list("abcdefghi")
    fit = ss.solve(pd.DataFrame(X, columns=names), y, ss.Entropy(pd.Series(PRIOR, names)[::-1]), 1)
    assert_allclose(fit.coef, ss.solve(X, y, ss.Entropy(PRIOR), 1).coef)
    assert fit.selected_names == list("abcefghi")


def test_a_fit_that_stops_short_warns():
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 1"):
        assert not ss.solve(*sample(), ss.Entropy(), 1e-3, max_iter=1).converged


def test_it_is_certified_as_a_point_of_the_l1_ball():
    X, y = sample(400, loss="logistic")
    fit = ss.solve(X, y, ss.Entropy(), 0.1, loss="logistic")
    with pytest.raises(ValueError, match=r"Entropy is not a norm.*structure=L1\(\)"):
        ss.certify(fit, X, y)
    assert np.mean(fit.predict(X) != y) < ss.certify(fit, X, y, structure=ss.L1(), rng=0).bound < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: ss.Entropy([1, -1]), "prior must not be negative"),
        (lambda X, y: ss.Entropy([0, 0]), "prior is all zero"),
        (lambda X, y: ss.Entropy([1, np.nan]), "prior"),
        (lambda X, y: ss.solve(X, y, ss.Entropy([1, 1]), 1), "9 columns, but prior has 2"),
        (lambda X, y: ss.solve(X, y, ss.Entropy(), 1, standardize=True), "Entropy cannot be combined with standardize"),
        (lambda X, y: ss.solve(X, y, ss.Entropy(), 1, q=2), "Entropy cannot be combined with q"),
        (lambda X, y: ss.solve(X * 1e90, y, ss.Entropy(), 1), "rescale"),
        (lambda X, y: ss.solve(X, y, ss.Entropy(), "noise"), "Entropy cannot.*it is no norm"),
        (lambda X, y: ss.alpha_max(X, y, ss.Entropy()), "Entropy is not a norm"),
        (lambda X, y: ss.norm(X[0], ss.Entropy()), "Entropy is not a norm"),
        (lambda X, y: ss.dual_norm(X[0], ss.Entropy()), "Entropy is not a norm"),
        (lambda X, y: ss.rademacher_complexity(X, ss.Entropy()), "Entropy is not a norm"),
        (lambda X, y: ss.GroupLasso(ss.Entropy()).fit(X, y), "Entropy is not a norm"),
    ],
)
def test_what_is_refused_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*sample())


@pytest.mark.parametrize(("loss", "ridge"), [("squared", 0), ("logistic", 0.3)])
@pytest.mark.parametrize("radius", [1e-3, 0.3, 1e308])
def test_a_limit_on_the_entropy(loss, ridge, radius):
    X, y = sample(loss=loss)
    kept = PRIOR > 0
    b = cp.Variable(8, nonneg=True)
    objective = mean_loss(X[:, kept] @ b + cp.Variable(), y, loss) + ridge * cp.sum_squares(b)
    limit = cp.sum(cp.rel_entr(b, PRIOR[kept])) <= min(radius, 9)
    # cvxpy oversteps the limit a little, and gains the multiplier times as much.
    best = least(objective, [cp.sum(b) == 1, limit]) + float(limit.dual_value * limit.violation())
    for tol in (1e-1, 1e-8):
        fit = ss.solve(X, y, ss.Entropy(PRIOR), radius=radius, loss=loss, ridge=ridge, tol=tol)
        excess = loss_of(fit, X, y, loss) + ridge * fit.coef @ fit.coef - best
        assert fit.converged and rel_entr(fit.coef, PRIOR).sum() <= radius
        assert -1e-6 <= excess / null_loss(y, loss) <= fit.gap + 1e-7
        assert_allclose(fit.coef.sum(), 1, rtol=1e-14)
    assert_allclose(ss.solve(X, y, ss.Entropy(PRIOR), fit.alpha, loss=loss, ridge=ridge).coef, fit.coef, atol=3e-3)


@pytest.mark.parametrize("radius", [0, 1e-30])
def test_no_room_leaves_the_prior(radius):
    fit = ss.solve(*sample(), ss.Entropy(PRIOR), radius=radius)
    assert fit.converged and fit.n_iter == 0
    assert_allclose(fit.coef, PRIOR, rtol=1e-14)
