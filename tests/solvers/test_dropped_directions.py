"""A gap covers every coordinate of the problem, however little the loss curves along it, and is never empty."""

import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import loss_twins
import structsparse as ss
from structsparse._matrix.data import Data
from structsparse.fitting import operators
from structsparse.solvers.methods import spectrum
from structsparse.solvers.reductions.cross_products import cross_products


def objective(name, X, y, fit):
    return loss_twins.value(name, y, X @ fit.coef.T + fit.intercept)


@pytest.mark.parametrize("name", ["squared", "logistic", "poisson", "efron", "multinomial", "responses", "custom"])
def test_a_ridge_beside_a_column_in_billions(name, rng):
    """A ridge hardly touches a large column, so making that larger still changes no other coefficient."""
    X = rng.standard_normal((120, 4))
    y, loss = loss_twins.response(name, X, rng), loss_twins.LOSSES[name]
    large, huge = (ss.solve(X * [unit, 1, 1, 1], y, ss.L1(), 0.01, mix=0, loss=loss) for unit in (1e4, 1e10))
    assert np.abs(huge.coef[..., 1]).max() > 0.1
    assert_allclose(huge.coef[..., 1:], large.coef[..., 1:], atol=1e-6)


@pytest.mark.parametrize("name", loss_twins.LOSSES)
@pytest.mark.parametrize("closeness", [1e-7, 1e-10])
@pytest.mark.parametrize("streamed", [False, True])
def test_the_difference_of_nearly_equal_columns_is_fitted_or_counted(streamed, closeness, name, rng):
    if streamed and name in loss_twins.COX:
        return pytest.skip("Cox's loss needs X in memory")
    Z = rng.standard_normal((100, 3))
    y, loss = loss_twins.response(name, Z, rng), loss_twins.LOSSES[name]
    X = np.c_[Z[:, 0], Z[:, 0] + closeness * Z[:, 1], Z[:, 2]]
    best = ss.solve(Z, y, ss.L1(), 0, loss=loss)
    with warnings.catch_warnings(action="ignore" if streamed else "error", category=ss.ConvergenceWarning):
        fit = ss.solve(da.from_array(X, (50, 3)) if streamed else X, y, ss.L1(), 0, loss=loss, max_iter=25)
    assert objective(name, X, y, fit) - objective(name, Z, y, best) <= fit.gap * best.null_deviance / 200 + 1e-6


@pytest.mark.parametrize("name", loss_twins.LOSSES)
def test_a_column_that_others_add_up_to_is_only_rounding(name, rng):
    Z = rng.standard_normal((100, 3)) + np.array([0, 1000, 0])
    y, loss = loss_twins.response(name, Z, rng), loss_twins.LOSSES[name]
    X = np.c_[Z, Z @ [0.1, 0.7, 1 / 3]]
    fit, best = (ss.solve(A, y, ss.L1(), 0, loss=loss) for A in (X, Z))
    assert np.abs(fit.coef).max() < 10 and objective(name, X, y, fit) == pytest.approx(objective(name, Z, y, best))


def test_an_operator_keeps_a_column_in_tiny_units(rng, monkeypatch):
    monkeypatch.setattr(operators, "WRITTEN_OUT", 0)
    X = rng.standard_normal((80, 9))
    y = X[:, 0] + 0.3 * rng.standard_normal(80)
    X *= np.r_[1e-9, np.full(8, 1e10)]
    found, expected = (ss.solve(A, y, ss.L1([0] + [1] * 8), 1e9) for A in (aslinearoperator(X), X))
    assert found.coef[0] == pytest.approx(1e9, rel=0.2) and found.coef[0] == pytest.approx(expected.coef[0], rel=1e-3)


@pytest.mark.parametrize("level", [5e3, 1e7])
@pytest.mark.parametrize("options", [{}, {"q": 1.5}, {"penalty": "mcp"}, {"mix": 0.5}, {"tol": 1e-9}])
def test_an_unpenalised_column_of_ones_acts_as_the_intercept(options, level, rng):
    X = rng.standard_normal((300, 3))
    y = level + X[:, 0] + rng.standard_normal(300)
    fit = ss.solve(np.c_[np.ones(300), X], y, ss.L1([0, 1, 1, 1]), 0.1, fit_intercept=False, **options)
    assert_allclose(fit.coef[1:], ss.solve(X, y, ss.L1(), 0.1, **options).coef, atol=2e-3)


@pytest.mark.parametrize("tol", [1e-6, 1e-9])
@pytest.mark.parametrize("structure", [ss.L1(), ss.Groups(np.arange(10) // 2), ss.Wedge()])
def test_a_huber_path_does_not_depend_on_how_wild_an_outlier_is(structure, tol, rng):
    X = rng.standard_normal((200, 10)) + rng.standard_normal((200, 1))
    y = X[:, :3] @ [2, -1, 0.5] + rng.standard_normal(200)
    mild, wild = (ss.path(X, np.r_[size, y[1:]], structure, loss="huber", n_alphas=15, tol=tol) for size in (99, 1e8))
    assert_allclose(wild.coefs, mild.coefs, atol=10 * tol**0.5)


def test_merged_cross_products_stay_within_their_allowance(rng):
    """Against exact integer arithmetic, on columns whose means are 1e9 times their spreads."""
    X = rng.integers(-9, 10, (320, 3)) + np.arange(320)[:, None] // 40 + np.array([10**10, 0, 3 * 10**9])
    parts = [
        cross_products(Data.of(rows[:, :2] * 1.0), rows[:, 2] - 3e9, None, rows[0, :2] * 1.0)
        for rows in np.split(X, 32)
    ]
    total = parts[0]
    for part in parts[1:]:
        total = total.merge(part)
    centred = X.astype(object) * 320 - X.astype(object).sum(0)
    exact = (centred.T @ centred / 320**2).astype(float)
    errors = np.abs(total.products - exact) / np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert 1e-10 < errors.max() <= (total.errors / exact.diagonal()).max() < 1e-2


@pytest.mark.parametrize("levels", [40, 300])
def test_an_unpenalised_factor_is_not_factored_by_rows(levels, rng, monkeypatch):
    """A QR factorisation of the indicators would take seconds."""
    monkeypatch.setattr(spectrum, "triangle_of", lambda *_: pytest.fail("the rows were factored"))
    site, x = rng.integers(levels, size=12000), rng.standard_normal(12000)
    y = x + 0.3 * rng.standard_normal(levels)[site] + rng.logistic(size=12000) > 0
    X = sparse.hstack([sparse.csc_array(x[:, None]), sparse.csc_array((np.ones(12000), (np.arange(12000), site)))])
    fit = ss.solve(X, y, ss.L1([1] + [0] * levels), 0.01, loss="logistic")
    assert np.abs(np.bincount(site, y - fit.predict_proba(X)[:, 1])).max() < 1e-8


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("code", [-1e15, 9.97e36])
@pytest.mark.parametrize("name", ["logistic", "hinge", "efron", "multinomial"])
def test_a_cell_that_drowns_its_column_is_refused(name, code, container, rng):
    X = rng.standard_normal((100, 3))
    y = loss_twins.response(name, X, rng)
    X[0, 1] = code
    with pytest.raises(ValueError, match="column 1 has a value over 1e12 times"):
        ss.solve(container(X), y, ss.L1([1, 0, 1]), 0.01, loss=loss_twins.LOSSES[name])
