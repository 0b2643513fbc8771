"""The elastic net."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, Ridge

import structsparse as ss
from loss_twins import LOSSES, optimum, value
from penalty_twins import OVERLAPPING, sample, selectors
from routes import is_on_covariances
from structsparse.fitting.fitter import fitter_for
from structsparse.fitting.folds import Folds
from structsparse.fitting.prepare import Call
from structsparse.solvers.options import Options


def tall():
    rng = np.random.default_rng(1)
    X = 7 * (rng.standard_normal((1200, 30)) + rng.standard_normal((1200, 1))) + 3
    return X, X[:, :4].sum(1) + 9 * rng.standard_normal(1200)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("mix", "positive"), [(0.5, False), (0.03, True)])
def test_it_is_scikit_learns_elastic_net(form, mix, positive):
    X, y, weights, _ = sample()
    X, y = 30 * X, 500 * y
    options = {"mix": mix, "positive": positive, "sample_weight": weights, "tol": 1e-13}
    for fit in ss.path(form(X), y, ss.L1(), n_alphas=6, eps=1e-3, **options):
        peer = ElasticNet(fit.alpha, l1_ratio=mix, positive=positive, tol=1e-14).fit(X, y, weights)
        np.testing.assert_allclose(fit.coef, peer.coef_, atol=1e-4)
        assert fit.intercept == pytest.approx(peer.intercept_, rel=1e-5)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_reaches_the_optimum(name, free):
    X, y, weights, offset = sample(name, n=40)
    groups = ss.Groups(OVERLAPPING, [1, 1, 1, 0 if free else 1])
    options = {"loss": LOSSES[name], "sample_weight": weights, "offset": offset, "mix": 0.4, "ridge": 0.01}
    fit = ss.path(X, y, groups, n_alphas=4, eps=0.1, tol=1e-9, **options)[-1]
    ridge = 0.01 + 0.3 * fit.alpha * (np.arange(8) < (6 if free else 8))
    found = value(name, y, fit.decision_function(X, offset), weights) + np.sum(ridge * fit.coef**2)
    found += 0.4 * fit.alpha * groups.weights @ fit.group_norms
    operators, columns = (selectors(OVERLAPPING[:3]), [6, 7]) if free else (selectors(OVERLAPPING), [])
    best = optimum(name, X, y, 0.4 * fit.alpha, operators, weights=weights, offset=offset, ridge=ridge, free=columns)
    assert found == pytest.approx(best, abs=2e-6)


@pytest.mark.parametrize(
    ("structure", "q"),
    [
        (ss.SparseGroups(np.arange(8) // 2, 0.5), 1),
        (ss.Groups(OVERLAPPING), 1.5),
        (ss.Wedge(), 1),
        (ss.Operators([np.eye(8)[:, :5] + 0.1, np.eye(8)[:, 3:]]), 1),
        (ss.Kernels([ss.kernels.Gaussian(), ss.kernels.Linear()]), 1),
    ],
)
def test_it_is_a_ridge_that_grows_with_alpha(structure, q):
    X, y, _, _ = sample()
    path = ss.path(X, y, structure, n_alphas=3, eps=0.05, mix=0.7, q=q, tol=1e-10)
    assert not path[0].coef.any()
    for fit in path[1:]:
        twin = ss.solve(X, y, structure, 0.7 * fit.alpha, ridge=0.15 * fit.alpha, q=q, tol=1e-10)
        np.testing.assert_allclose(fit.predict(X), twin.predict(X), atol=2e-4)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("mix", [0.9, 0.3, 0.007])
@pytest.mark.parametrize("name", ["squared", "poisson", "multinomial"])
def test_the_first_group_enters_at_alpha_max(name, mix, weight):
    X, y, _, _ = sample(name)
    structure, options = ss.L1([weight] + [1] * 7), {"loss": LOSSES[name], "mix": mix}
    largest = ss.alpha_max(X, y, structure, **options)
    path = ss.path(X, y, structure, alphas=largest * np.array([3, 1, 0.999]), tol=1e-12, **options)
    assert [fit.coef[..., 1:].any() for fit in path] == [False, False, True]


def test_covariances_folds_and_dask_follow_the_ridge():
    X, y = tall()
    alphas = ss.alpha_max(X, y, ss.L1(), mix=0.2) * np.geomspace(0.9, 1e-3, 12)
    options = Options(mix=0.2, tol=1e-8)
    whole = fitter_for(X, y, ss.L1(), None, options, 12)
    fold = Folds(Call(X, y, ss.L1(), None, options), 12).fitter_on(np.arange(900), 1)
    streamed = fitter_for(da.from_array(X, (400, 30)), y, ss.L1(), None, options, 12)
    for fitter, rows in [(whole, 1200), (fold, 900), (streamed, 1200)]:
        for fit in fitter.fits(alphas)[::4]:
            peer = ElasticNet(fit.alpha, l1_ratio=0.2, tol=1e-12).fit(X[:rows], y[:rows])
            np.testing.assert_allclose(fit.coef, peer.coef_, atol=5e-4)
            assert fit.converged
        assert is_on_covariances(fitter.solver)


@pytest.mark.parametrize("weight", [0, 1])
def test_a_rough_gap_bounds_the_error(weight):
    X, y = tall()
    structure = ss.L1([weight] + [1] * 29)

    def objective(fit):
        penalty = 0.2 * ss.norm(fit.coef, structure) + 0.4 * np.sum(fit.coef[1 - weight :] ** 2)
        return np.mean((y - fit.predict(X)) ** 2) / 2 + fit.alpha * penalty

    rough, fine = (ss.path(X, y, structure, n_alphas=10, eps=1e-3, mix=0.2, tol=tol) for tol in (0.05, 1e-12))
    for fit, best in zip(rough, fine, strict=True):
        assert objective(fit) - objective(best) <= (fit.gap + 1e-14) * y.var() / 2


def test_no_mix_is_a_ridge():
    X, y, _, _ = sample()
    np.testing.assert_allclose(ss.solve(X, y, ss.L1(), 0.3, mix=0).coef, Ridge(0.3 * len(y)).fit(X, y).coef_)
    with pytest.raises(ValueError, match="mix=0 is a ridge"):
        ss.path(X, y, ss.L1(), mix=0)


def test_a_fit_that_stops_short_warns():
    X, y = tall()
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 1"):
        assert not ss.solve(X, y, ss.Wedge(), 0.01, mix=0.5, max_iter=1).converged


def test_refusals_name_mix():
    X, y, _, _ = sample()
    for mix in (-0.1, 1.1, np.nan, 1e-200, "half"):
        with pytest.raises((ValueError, TypeError), match="mix must"):
            ss.solve(X, y, ss.L1(), 0.1, mix=mix)
    with pytest.raises(ValueError, match=r"noise.*mix"):
        ss.solve(X, y, ss.L1(), "noise", mix=0.5)


@pytest.mark.parametrize("mix", [0, 0.4])
@pytest.mark.parametrize("name", ["squared", "logistic"])
@pytest.mark.parametrize(
    ("structure", "q"), [(ss.L1([0] + [1] * 7), 1), (ss.Groups(OVERLAPPING), 1.5), (ss.Wedge(), 1)]
)
def test_dask_takes_every_mix(structure, q, name, mix):
    X, y, _, _ = sample(name)
    options = {"alphas": [0.1, 0.03], "loss": name, "mix": mix, "q": q, "tol": 1e-9}
    streamed, whole = (ss.path(A, y, structure, **options) for A in (da.from_array(X, (30, 8)), X))
    np.testing.assert_allclose(streamed.coefs, whole.coefs, atol=1e-3)


@pytest.mark.parametrize("mix", [0, 0.5])
@pytest.mark.parametrize("options", [{}, {"q": 1.5}, {"penalty": "mcp"}, {"standardize": "groups"}])
def test_a_column_of_weight_0_is_not_shrunk(options, mix):
    X, y, _, _ = sample()
    fit = ss.solve(X, y, ss.L1([0] + [1] * 7), 0.2, mix=mix, **options)
    assert fit.coef[1:].any() and abs((y - fit.predict(X)) @ X[:, 0]) < 1e-9
