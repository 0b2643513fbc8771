"""Group MCP and SCAD."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import structsparse as ss
from loss_twins import LOSSES, optimum, value
from penalty_twins import (
    DISJOINT,
    OVERLAPPING,
    centred_and_weighted,
    distances,
    gradient,
    group_descent,
    sample,
    selectors,
    slope,
    whitening,
)
from routes import method_of
from structsparse.fitting.fitter import fitter_for
from structsparse.fitting.folds import Folds
from structsparse.fitting.prepare import Call
from structsparse.solvers.methods.concave import ConcaveHooks
from structsparse.solvers.methods.unpenalized import Unpenalized
from structsparse.solvers.options import TUNING, Options
from structsparse.solvers.shapes import SHAPES

both = pytest.mark.parametrize("penalty", ["mcp", "scad"])


@pytest.fixture
def hook_calls(monkeypatch):
    """The names of the steps that the compiled loop has left to Python."""
    calls = []
    for hook in (ConcaveHooks.concave_step, ConcaveHooks.minimize_flat):
        monkeypatch.setattr(ConcaveHooks, hook.__name__, lambda *a, hook=hook: calls.append(hook.__name__) or hook(*a))
    return calls


@both
def test_a_shape_has_its_slope_and_curvature(penalty):
    shape, norms = SHAPES[penalty](3.5), np.array([0, 0.3, 1.1, 2.4, 9])
    thresholds = np.full(5, 0.7)
    np.testing.assert_allclose(shape.slope(norms, thresholds), [slope(penalty, t, 0.7, 3.5) for t in norms])
    falls = (shape.slope(norms, thresholds) - shape.slope(norms + 1e-6, thresholds)) / 1e-6
    np.testing.assert_allclose(shape.concavity(norms, thresholds)[1:], falls[1:], atol=1e-8)


@pytest.mark.parametrize("newton", [True, False])
@pytest.mark.parametrize(("penalty", "gamma", "used"), [("mcp", None, 3), ("scad", None, 4), ("mcp", 8, 8)])
def test_it_is_group_descent_where_the_objective_is_convex(penalty, gamma, used, newton, monkeypatch, hook_calls):
    monkeypatch.setattr(TUNING, "newton", newton)
    X, y, _, _ = sample(n=300)
    Z = (X - X.mean(0)) @ np.hstack(whitening(centred_and_weighted(X, np.ones(300)), DISJOINT))
    assert np.linalg.eigvalsh(Z.T @ Z / 300)[0] > 1 / 3
    groups, y = ss.Groups(DISJOINT, "sqrt_size"), 40 * y
    fitter = fitter_for(X, y, groups, None, Options(standardize="groups", penalty=penalty, gamma=gamma))
    for fit in fitter.fits(fitter.alpha_max * np.geomspace(1, 0.02, 6)):
        twin = group_descent(Z, y, DISJOINT, fit.alpha * groups.weights, penalty, used)
        np.testing.assert_allclose(fit.predict(X), Z @ twin + y.mean(), atol=2e-3)
        assert fit.converged
    counts = method_of(fitter.solver).core.counts
    assert counts["sweeps"] > 0 and (counts["newton_steps"] > 0) == newton and not hook_calls


@both
@pytest.mark.parametrize("name", ["squared", "logistic"])
@pytest.mark.parametrize("size", [1, 3])
def test_the_compiled_loop_proves_its_own_gaps(name, penalty, size, hook_calls):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((400, 30)) + rng.standard_normal((400, 1))
    X /= X.std(0)
    scores = X[:, :9] @ rng.standard_normal(9) / 2
    y = scores + rng.logistic(size=400)
    y = y if name == "squared" else 1.0 * (y > 0)
    groups = np.arange(30).reshape(-1, size).tolist()
    path = ss.path(X, y, ss.Groups(groups), n_alphas=20, eps=0.02, loss=name, penalty=penalty)
    assert path.converged and not hook_calls
    for fit in path:
        fitted = fit.predict(X) if name == "squared" else fit.predict_proba(X)[:, 1]
        assert distances(fit, groups, [fit.alpha] * len(groups), X.T @ (fitted - y) / 400).max() < 1e-6
        slopes = np.array([slope(penalty, norm, fit.alpha, fit.setting.gamma) for norm in fit.group_norms])
        dual_norms = np.linalg.norm((X.T @ fit.dual / 400).reshape(-1, size), axis=1)
        assert (dual_norms <= slopes + 1e-12).all() and np.allclose(fit.dual, y - fitted, atol=1e-3)
    assert np.count_nonzero(slopes == 0) >= 2


@both
def test_the_compiled_loop_proves_gaps_of_the_cox_loss(penalty, hook_calls):
    X, y, weights, offset = sample("efron", n=150)
    given = {"loss": LOSSES["efron"], "sample_weight": weights, "offset": offset, "penalty": penalty}
    path = ss.path(X, y, ss.Groups(DISJOINT), n_alphas=12, eps=0.02, **given)
    fit = path[-1]
    flat = [slope(penalty, norm, fit.alpha, fit.setting.gamma) == 0 for norm in fit.group_norms]
    columns = np.concatenate([group for group, is_flat in zip(DISJOINT, flat, strict=True) if is_flat])
    assert path.converged and not hook_calls
    assert np.abs(gradient("efron", X, y, fit, weights, offset)[columns]).max() < 1e-9


@both
def test_singular_systems_go_to_the_hooks_and_coefficients_do_not_drift(penalty, hook_calls):
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(3)[rng.integers(3, size=250)], rng.standard_normal((250, 33)) + 3 * rng.standard_normal((250, 1))]
    y = X[:, :9] @ np.r_[2, -2, 0, rng.standard_normal(6)] + rng.standard_normal(250)
    groups = ss.Groups(np.arange(36).reshape(-1, 3).tolist())
    path = ss.path(sparse.csc_array(X), y, groups, n_alphas=30, eps=1e-3, penalty=penalty)
    assert path.converged and "minimize_flat" in hook_calls
    assert max(abs(fit.coef[:3].sum()) for fit in path) < 10  # the loss does not depend on this sum


VARIANTS = [
    ("mcp", DISJOINT, {}),
    ("scad", OVERLAPPING, {"ridge": 0.01}),
    ("mcp", OVERLAPPING, {"positive": True}),
    ("scad", DISJOINT, {"mix": 0.8}),
]


@pytest.mark.parametrize(
    ("name", "penalty", "groups", "options"),
    [(name, *variant) for place, name in enumerate(LOSSES) for variant in VARIANTS[place % 2 :: 2]],
)
def test_each_loss_is_stationary(name, penalty, groups, options):
    X, y, weights, offset = sample(name, n=70)
    structure = ss.Groups(groups, [1.5, 1, 1, 0])
    given = {"loss": LOSSES[name], "sample_weight": weights, "offset": offset, "penalty": penalty}
    path = ss.path(X, y, structure, n_alphas=5, eps=0.05, **given, **options)
    assert path.converged and not path[0].group_norms[:3].any() and path[1].group_norms[:3].any()
    mix, positive = options.get("mix", 1), options.get("positive", False)
    for fit in path[1::3]:
        slopes = gradient(name, X, y, fit, weights, offset)
        slopes += (2 * options.get("ridge", 0) + fit.alpha * (1 - mix) * ~np.isin(np.arange(8), groups[3])) * fit.coef
        assert distances(fit, groups, mix * fit.alpha * structure.weights, slopes, positive).max() < 1e-5
        assert fit.stationarity <= 1e-6 and not (positive and fit.coef.min() < 0)


@both
@pytest.mark.parametrize("name", ["squared", "logistic"])
def test_a_fit_that_stops_short_tells_the_truth(name, penalty):
    X, y, weights, offset = sample(name)
    options = {"loss": name, "sample_weight": weights, "offset": offset, "penalty": penalty}
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 1.*stationarity"):
        fit = ss.solve(X, y, ss.Groups(DISJOINT), 0.06, max_iter=1, **options)
    empty = ss.solve(X, y, ss.Groups(DISJOINT), 1e9, **options)
    first = gradient(name, X, y, empty, weights, offset)
    distance = distances(fit, DISJOINT, [0.06] * 4, gradient(name, X, y, fit, weights, offset)).max()
    assert fit.stationarity == pytest.approx(distance / max(np.linalg.norm(first[g]) for g in DISJOINT), rel=1e-4)
    slopes = np.array([slope(penalty, norm, 0.06, fit.setting.gamma) for norm in fit.group_norms])
    operators = [M / each for M, each in zip(selectors(DISJOINT), slopes, strict=True) if each]
    free = [j for group, each in zip(DISJOINT, slopes, strict=True) if not each for j in group]
    tangent = value(name, y, fit.decision_function(X, offset), weights) + slopes @ fit.group_norms
    excess = tangent - optimum(name, X, y, 1, operators, weights=weights, offset=offset, free=free)
    assert 1e-7 < excess <= fit.gap * value(name, y, empty.decision_function(X, offset), weights)


def test_a_small_gap_does_not_prove_the_global_minimum():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 1)) + 0.2 * rng.standard_normal((100, 2))
    fits = [ss.solve(X, X[:, 0], ss.L1(), 0.2, penalty="mcp", warm_start=start) for start in np.eye(2)]
    assert [fit.selected.tolist() for fit in fits] == [[0], [1]] and all(fit.gap < 1e-6 for fit in fits)
    assert np.std(X[:, 0] - fits[0].predict(X)) < 1e-6 < 0.2 < np.std(X[:, 0] - fits[1].predict(X))


@both
def test_its_limits_are_the_lasso_and_least_squares(penalty):
    X, y, _, _ = sample()
    lasso = ss.solve(X, y, ss.L1(), 0.1, tol=1e-12)
    np.testing.assert_allclose(ss.solve(X, y, ss.L1(), 0.1, penalty=penalty, gamma=1e9).coef, lasso.coef, atol=1e-5)
    for alpha in (1e-4, 0):
        fit = ss.solve(X, y, ss.L1(), alpha, penalty=penalty)
        np.testing.assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(0), y, rcond=None)[0], atol=1e-6)
    assert lasso.stationarity is None and fit.stationarity < 1e-12


@both
def test_wide_sparse_data_with_dropped_and_constant_columns(penalty):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((40, 120)) * (rng.random((40, 120)) < 0.4)
    X[:, 7] = 1
    y = X[:, :6].sum(1) + rng.standard_normal(40)
    groups = np.arange(120).reshape(40, 3).tolist()
    structure = ss.Groups(groups, [np.inf] + [1] * 39)
    for fit in ss.path(sparse.csc_array(X), y, structure, n_alphas=12, penalty=penalty):
        assert distances(fit, groups, fit.alpha * structure.weights, X.T @ (fit.predict(X) - y) / 40).max() < 1e-5
        assert not fit.coef[[0, 1, 2, 7]].any()


@pytest.mark.parametrize("seed", [2, 4])
def test_a_wild_response_does_not_stop_a_huber_fit_short(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((100, 30)) + rng.standard_normal((100, 1))
    y = X[:, :6].sum(1) + rng.standard_normal(100)
    y[0] = 1e8
    assert ss.path(X, y, ss.L1(), n_alphas=15, loss="huber", penalty="mcp").converged


def rare_levels(seed, n):
    """Four factors and four numbers, and classes that are often pure within a level."""
    rng = np.random.default_rng(seed)
    factors = [np.eye(4)[rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])] for _ in range(4)]
    X = np.hstack([*factors, rng.standard_normal((n, 4))])
    scores = X @ rng.standard_normal(20) + rng.standard_normal(n)
    return X, 1 * (scores > np.median(scores))


@pytest.mark.parametrize(("seed", "size"), [(2, 1), (8, 1), (30, 1), (4, 4), (8, 4), (36, 4)])
def test_levels_beyond_the_hinge_margin_keep_their_digits(seed, size):
    X, y = rare_levels(seed, 40)
    groups = np.arange(20).reshape(-1, size).tolist()
    path = ss.path(X, y, ss.Groups(groups), n_alphas=20, loss="smooth_hinge", penalty="mcp")
    assert path.converged and np.abs(path.coefs).max() < 1e7
    signs = 2 * y - 1
    for fit in path:
        residuals = signs * np.clip(1 - signs * fit.decision_function(X), 0, 1)
        assert distances(fit, groups, [fit.alpha] * len(groups), -X.T @ residuals / 40).max() < 1e-6


@pytest.mark.parametrize("seed", [9, 28])
def test_unpenalised_levels_beyond_the_hinge_margin_keep_their_digits(seed):
    X, y = rare_levels(seed, 100 if seed % 2 else 40)
    groups = ss.Groups(np.arange(20) // 4, [0, 0, 1, 1, 1])
    path = ss.path(X, y, groups, n_alphas=4, loss="smooth_hinge")
    assert path.converged and np.abs(path.coefs).max() < 1e7


def test_no_part_is_negative_where_a_flat_group_shares_a_column():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 4))
    X[:, 1] = X[:, 0]
    y = 5 * X[:, 0] - X[:, 2] + X[:, 3]
    fitter = fitter_for(X, y, ss.Groups([[0, 1, 2], [2, 3]]), None, Options(penalty="mcp", positive=True))
    method = method_of(fitter.solver)
    x = np.array([2, 2, 0.1, 0.3, 0.3])
    method.core.start(x)
    slopes = np.array([0, 0.1])
    x, _, is_optimal = ConcaveHooks(method).minimize_flat(
        x, method.blocks.assemble(x), method.core.current(), 1, slopes
    )
    assert is_optimal and x.min() == 0 and not x[2:4].any()


def test_a_path_stops_minimising_flat_groups_once_they_separate(monkeypatch):
    X, y = load_iris(return_X_y=True)
    calls, minimize = [], Unpenalized.minimize
    monkeypatch.setattr(Unpenalized, "minimize", lambda *given: calls.append(1) or minimize(*given))
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        path = ss.path(X, y, ss.L1(), loss="multinomial", penalty="mcp")
    assert 0 < len(calls) < 20 and sum(not fit.converged for fit in path) > 80


def test_separable_classes_are_reported():
    X, _, _, _ = sample()
    with pytest.warns(ss.ConvergenceWarning, match="separable.*penalty='mcp'.*mix < 1"):
        path = ss.path(X, X[:, 0] > 0, ss.L1(), n_alphas=6, loss="logistic", penalty="mcp")
    assert [fit.converged for fit in path[[0, -2, -1]]] == [True, False, False]
    assert ss.path(X, X[:, 0] > 0, ss.L1(), n_alphas=6, loss="logistic", penalty="mcp", mix=0.9).converged


def test_separable_classes_of_three_are_reported_without_a_long_search(monkeypatch):
    X, _, _, _ = sample()
    y = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.3, 0.7]))
    monkeypatch.setattr(Unpenalized, "minimize", None)
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        assert not ss.solve(X, y, ss.L1(), 0.05, loss="multinomial", penalty="mcp").converged


def test_perfectly_ordered_events_are_reported():
    X, _, _, _ = sample(n=12)
    y = np.c_[np.exp(X[:, 0]), np.ones(12)]
    with pytest.warns(ss.ConvergenceWarning, match="does not keep their coefficients finite"):
        assert not ss.solve(X, y, ss.L1(), 0.05, loss="cox", penalty="mcp").converged


def test_folds_noise_printing_and_pickles():
    X, y, _, _ = sample(n=200)
    groups = ss.Groups(DISJOINT)
    (fit,) = (
        Folds(Call(X, y, groups, None, Options(penalty="scad")), 1).fitter_on(np.arange(90), 1).fits(np.array([0.2]))
    )
    np.testing.assert_allclose(fit.coef, ss.solve(X[:90], y[:90], groups, 0.2, penalty="scad").coef)
    assert ss.solve(X, y, groups, "noise", penalty="mcp", standardize="groups").selected.tolist() == [0]
    assert "stationarity" in repr(fit) and "duality gap" not in repr(fit)
    assert pickle.loads(pickle.dumps(fit)).stationarity == fit.stationarity


@pytest.mark.parametrize("options", [{"penalty": "mcp"}, {"mix": 0.5}, {"standardize": "groups"}])
def test_a_certificate_depends_only_on_the_model(options):
    X, y, _, _ = sample("logistic", n=400)
    groups = ss.Groups(DISJOINT)
    fit = ss.solve(X, y, groups, 0.08, loss="logistic", **options)
    with pytest.warns(ss.ConvergenceWarning):
        plain = ss.solve(X, y, groups, 0.08, loss="logistic", max_iter=1, tol=1e-15)
    vars(plain).update(_coef=fit._coef, _latent=fit._latent, intercept=fit.intercept)
    assert ss.certify(fit, X, y).bound == ss.certify(plain, X, y).bound < 1


@pytest.mark.parametrize(
    ("structure", "options", "message"),
    [
        (ss.L1(), {"penalty": "MCP"}, "penalty must be one of"),
        (ss.L1(), {"gamma": 3}, "gamma applies only"),
        (ss.L1(), {"penalty": "mcp", "gamma": 1}, "gamma, for penalty='mcp'"),
        (ss.L1(), {"penalty": "scad", "gamma": 2}, "gamma, for penalty='scad'"),
        (ss.L1(), {"penalty": "mcp", "q": 1.5}, "penalty='mcp' cannot be combined with q=1.5"),
        (ss.Wedge(), {"penalty": "mcp"}, "penalty='mcp' cannot be combined with Wedge"),
        (ss.SparseGroups(DISJOINT, 0.5), {"penalty": "scad"}, "penalty='scad' cannot be combined with SparseGroups"),
    ],
)
def test_refusals_name_the_option(structure, options, message):
    X, y, _, _ = sample()
    with pytest.raises(ValueError, match=message):
        ss.solve(X, y, structure, 0.1, **options)


def test_dask_is_refused():
    X, y, _, _ = sample()
    with pytest.raises(ValueError, match=r"penalty='mcp'.*Dask"):
        ss.solve(da.from_array(X), y, ss.L1(), 0.1, penalty="mcp")
