"""standardize="groups" """

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import structsparse as ss
from loss_twins import LOSSES, optimum, value
from penalty_twins import DISJOINT, OVERLAPPING, centred_and_weighted, sample, whitening
from routes import is_on_covariances
from structsparse.fitting.fitter import fitter_for
from structsparse.fitting.folds import Folds
from structsparse.fitting.prepare import Call
from structsparse.solvers.options import Options

FINE = {"standardize": "groups", "tol": 1e-12}


def with_levels(seed=0):
    """All four indicators of a factor, a repeated column, a constant, and a column far from zero."""
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((2, 80)) * (rng.random((2, 80)) < 0.5)
    X = np.c_[np.eye(4)[rng.integers(0, 4, 80)], a, -3 * a, np.ones(80), b + 1000]
    return X, X[:, 0] + a + b + rng.standard_normal(80), [[0, 1, 2, 3], [4, 5, 6], [6], [4, 7]]


@pytest.mark.parametrize(("name", "fit_intercept"), [*((name, True) for name in LOSSES), ("squared", False)])
def test_each_loss_reaches_the_optimum(name, fit_intercept):
    X, y, weights, offset = sample(name, n=40)
    options = {"loss": LOSSES[name], "sample_weight": weights, "offset": offset, "fit_intercept": fit_intercept}
    groups = ss.Groups(OVERLAPPING, [2, 1, 1, 0])
    fit = ss.path(X, y, groups, n_alphas=3, eps=0.1, standardize="groups", tol=1e-9, **options)[-1]
    A = centred_and_weighted(X, weights, fit_intercept)
    norms = [np.linalg.norm(A[:, group] @ part.T) for group, part in zip(OVERLAPPING, fit.parts, strict=True)]
    found = value(name, y, fit.decision_function(X, offset), weights) + fit.alpha * groups.weights @ norms
    operators = [M / weight for M, weight in zip(whitening(A, OVERLAPPING[:3]), [2, 1, 1], strict=True)]
    del options["loss"], options["sample_weight"]
    assert found == pytest.approx(
        optimum(name, X, y, fit.alpha, operators, weights=weights, free=[6, 7], **options), abs=2e-6
    )


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
def test_deficient_groups_get_the_least_norm(form):
    X, y, groups = with_levels()
    weights = np.arange(80) % 3.0
    fit = ss.solve(form(X), y, ss.Groups(groups), 0.05, sample_weight=weights, **FINE)
    A = centred_and_weighted(X, weights)
    A[:, 6] = 0
    norms = [np.linalg.norm(A[:, group] @ part) for group, part in zip(groups, fit.parts, strict=True)]
    found = value("squared", y, fit.predict(X), weights) + 0.05 * sum(norms)
    assert found == pytest.approx(optimum("squared", X, y, 0.05, whitening(A, groups), weights=weights), abs=1e-6)
    stds = np.linalg.norm(A[:, :4], axis=0)
    least = np.linalg.pinv(A[:, :4] / stds, 1e-8) @ A[:, :4] @ fit.coef[:4] / stds
    np.testing.assert_allclose(fit.coef[:4], least, atol=1e-9)
    assert fit.coef[0] > 0 and fit.coef[6] == 0


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_a_groups_coding_does_not_matter(seed):
    X, y, _, _ = sample(seed=seed)
    rng = np.random.default_rng(seed)
    recoded = X.copy()
    for group in DISJOINT:
        recoded[:, group] = X[:, group] @ rng.standard_normal((len(group),) * 2) * 10 ** rng.uniform(-8, 8, len(group))
    fits = [ss.solve(A, y, ss.Groups(DISJOINT), 0.1, mix=0.8, **FINE).predict(A) for A in (X, recoded)]
    np.testing.assert_allclose(*fits, atol=1e-5)


def test_raw_powers_keep_their_rank_and_float32_rounding_adds_none():
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 100)
    y = np.sin(year / 4) + rng.standard_normal(100)
    raw, near = (x[:, None] ** np.arange(1, 4) for x in (year, year - 2005))
    sums = np.c_[near, near.sum(1)].astype(np.float32)
    largest = [ss.alpha_max(X, y, ss.Euclidean(), standardize="groups") for X in (near, raw, sums)]
    assert largest == pytest.approx([largest[0]] * 3, rel=1e-5)


def test_a_group_wider_than_the_sample_spans_everything():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((10, 30)), rng.standard_normal(10)
    fit = ss.solve(X, y, ss.Euclidean(), y.std() / 2, **FINE)
    np.testing.assert_allclose(fit.predict(X), (y + y.mean()) / 2, atol=1e-6)


def test_single_columns_are_only_standardised():
    X, y, _, _ = sample()
    structure = ss.L1([0, np.inf, 1, 1, 2, 1, 1, 1])
    fits = [
        ss.solve(X, y - 0.5 * X[:, 4], structure, 0.01, standardize=how, positive=True, tol=1e-12)
        for how in ("groups", True)
    ]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-6)
    assert fits[0].coef.any() and fits[0].coef[4] == 0


def test_survival_curves_are_those_of_x():
    X, y, _, _ = sample("efron")
    fits = [
        ss.solve(X + 50, y[:, :2], ss.L1(), 0.05, loss="cox", standardize=how, tol=1e-12) for how in ("groups", True)
    ]
    np.testing.assert_allclose(*(fit.predict_survival_function(X + 50) for fit in fits), atol=1e-5)


@pytest.mark.parametrize("name", ["squared", "responses"])
def test_a_warm_start_is_used(name):
    X, y, _, _ = sample(name)
    fit = ss.solve(X, y, ss.Groups(DISJOINT), 0.05, **FINE)
    for start in (fit, fit.coef):
        assert ss.solve(X, y, ss.Groups(DISJOINT), 0.05, standardize="groups", warm_start=start).n_iter == 0


def test_sparse_stays_sparse_and_tall_uses_covariances():
    rng = np.random.default_rng(0)
    X = sparse.random(2000, 20, 0.02, "csr", random_state=0)
    y = rng.standard_normal(2000)
    groups, options = ss.Groups(np.arange(20) // 2), Options(standardize="groups")
    thin, full = (fitter_for(A, y, groups, None, options, 10) for A in (X, X.toarray()))
    assert thin.solver.inner.problem.data.entries <= 2 * X.nnz and is_on_covariances(full.solver)
    alphas = thin.alpha_max * np.geomspace(1, 0.1, 10)
    np.testing.assert_allclose(thin.fits(alphas)[-1].predict(X), full.fits(alphas)[-1].predict(X), atol=1e-3)


def test_a_fold_has_its_own_bases():
    X, y, _, _ = sample()
    (fit,) = (
        Folds(Call(X, y, ss.Groups(DISJOINT), None, Options(**FINE)), 1)
        .fitter_on(np.arange(40), 1)
        .fits(np.array([0.1]))
    )
    np.testing.assert_allclose(fit.coef, ss.solve(X[:40], y[:40], ss.Groups(DISJOINT), 0.1, **FINE).coef)


def test_the_noise_rule_sees_the_orthonormal_groups():
    X, y, _, _ = sample(n=200)
    Z = X @ np.hstack(whitening(centred_and_weighted(X, np.ones(200)), DISJOINT))
    fit = ss.solve(X, y, ss.Groups(DISJOINT), "noise", standardize="groups")
    assert fit.alpha == pytest.approx(ss.noise_alpha(Z, y, ss.Groups(DISJOINT), rng=0)) and 0 in fit.selected


def test_a_separating_column_is_named():
    X, y, _, _ = sample("logistic")
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(a=y)
    groups = ss.Groups([[1, 2, 3], [4, 5, 6, 7], [0]], [1, 1, 0])
    with pytest.warns(ss.ConvergenceWarning, match="unpenalised columns 'a'"):
        ss.solve(table, y, groups, 0.1, loss="logistic", standardize="groups")


def test_refusals_name_the_option():
    X, y, _, _ = sample()
    for structure in (
        ss.Wedge(),
        ss.SparseGroups(DISJOINT, 0.5),
        ss.Cone(np.eye(8)),
        ss.Kernels([ss.kernels.Linear()]),
    ):
        with pytest.raises(
            ValueError, match=f'standardize="groups" cannot be combined with {type(structure).__name__}'
        ):
            ss.solve(X, y, structure, 0.1, **FINE)
    with pytest.raises(ValueError, match=r'positive.*standardize="groups"'):
        ss.solve(X, y, ss.Groups(DISJOINT), 0.1, positive=True, **FINE)
    with pytest.raises(ValueError, match=r'standardize="groups".*Dask'):
        ss.solve(da.from_array(X), y, ss.L1(), 0.1, **FINE)
    with pytest.raises(ValueError, match=r"standardize.*'groups'"):
        ss.solve(X, y, ss.L1(), 0.1, standardize="group")
    levels = sparse.csr_array((np.ones(10**5), np.arange(10**5) % 1000, np.arange(10**5 + 1)))
    with pytest.raises(ValueError, match=r"orthonormal copy of X is 100,000,000, past the limit"):
        ss.solve(levels, np.arange(10**5), ss.Euclidean(), 0.1, **FINE)
