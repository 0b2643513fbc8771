"""The proximal loop's working set and its extrapolations: that they run, save work, and change no answer."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
from structsparse.solvers.methods import gradient
from structsparse.solvers.methods.trend import Trend

D = 400
WINDOWS = [range(j, j + 10) for j in range(0, D - 5, 5)]
WEIGHTS = np.r_[np.ones(40), 0, 0, np.ones(20), np.inf, np.full(16, 2)]
STRUCTURES = {"wedge": ss.Wedge(), "windows": ss.SumOfGroups(WINDOWS), "mixed": ss.SumOfGroups(WINDOWS, WEIGHTS)}


@pytest.fixture
def methods(monkeypatch):
    made = []
    init = gradient.GradientMethod.__init__
    monkeypatch.setattr(gradient.GradientMethod, "__init__", lambda *args: made.append(args[0]) or init(*args))
    return made


def sample(rng, n=100, common=0.0):
    X = rng.standard_normal((n, D)) + common * rng.standard_normal((n, 1))
    return X, X[:, :15] @ rng.uniform(0.5, 1, 15) + rng.standard_normal(n)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("options", [{}, {"loss": "logistic"}, {"positive": True, "ridge": 0.01}], ids=str)
@pytest.mark.parametrize("name", STRUCTURES)
def test_a_working_set_reads_fewer_columns_for_the_same_path(name, options, container, rng, methods, monkeypatch):
    X, y = sample(rng)
    arguments = container(X), y > 0 if "loss" in options else y, STRUCTURES[name]
    options = options | {"n_alphas": 8, "eps": 0.5, "tol": 1e-10}
    found = ss.path(*arguments, **options)
    monkeypatch.setattr(gradient, "MAX_WORKING_SHARE", 0)
    expected = ss.path(*arguments, **options)
    assert found.converged and expected.converged
    assert_allclose(found.coefs, expected.coefs, atol=1e-6)
    narrow, whole = (method.descent.counts["columns_read"] for method in methods)
    assert narrow < 0.7 * whole


@pytest.mark.parametrize("name", ["wedge", "windows"])
def test_columns_that_show_only_beside_others_join_the_working_set(name, rng, methods, monkeypatch):
    """The hidden columns have no correlation with y, but cancel the noise in the first ones."""
    X = rng.standard_normal((200, D)) / 6
    signal, noise = np.linalg.qr(rng.standard_normal((200, 20)))[0].T.reshape(2, 10, 200) * 200**0.5
    X[:, :10], X[:, 20:30] = (signal + noise).T, noise.T
    y = signal.sum(0)
    X[:, 10:] -= np.outer(y, y @ X[:, 10:]) / (y @ y)
    widths = []
    prove = gradient.GradientMethod._prove
    monkeypatch.setattr(gradient.GradientMethod, "_prove", lambda *a: widths.append(a[0].steps.width) or prove(*a))
    fit = ss.solve(X, y, STRUCTURES[name], 0.1, fit_intercept=False)
    assert fit.converged and widths[0] <= 20 < widths[-1] < D and fit.coef[20:30].all()
    b = cp.Variable(40)
    if name == "wedge":
        levels = cp.Variable(40)
        norm = sum(cp.quad_over_lin(b[j], levels[j]) + levels[j] for j in range(40)) / 2
        constraints = [cp.diff(levels) <= 0]
    else:
        norm, constraints = sum(cp.norm(b[j : j + 10]) for j in range(0, 40, 5)), []
    cp.Problem(cp.Minimize(cp.sum_squares(y - X[:, :40] @ b) / 400 + 0.1 * norm), constraints).solve(cp.CLARABEL)
    assert_allclose(fit.coef, np.pad(b.value, (0, D - 40)), atol=1e-3)


@pytest.mark.parametrize("name", ["wedge", "windows"])
def test_extrapolation_copes_with_a_common_factor(name, rng, methods):
    """Momentum alone takes several times as many steps."""
    path = ss.path(*sample(rng, common=1), STRUCTURES[name], n_alphas=30, eps=0.1)
    steps = sum(fit.n_iter for fit in path)
    assert path.converged and steps < 1500 and methods[0].descent.counts["extrapolations"] > steps / 3


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_rounding_of_extrapolated_scores_does_not_shorten_the_steps(name, rng, methods):
    X, y = sample(rng)
    with pytest.warns(ss.ConvergenceWarning):
        path = ss.path(X, y, STRUCTURES[name], n_alphas=6, eps=0.1, tol=1e-30, max_iter=300)
    assert max(fit.gap for fit in path) < 1e-6 and methods[0].descent.lipschitz < 100


def test_a_trend_follows_a_parabola_and_ignores_noise(rng):
    alphas = np.geomspace(1, 0.5, 6)
    noise = rng.standard_normal((6, 1000))
    smooth, rough = Trend(1.0, np.ones(1)), Trend(1.0, noise[0])
    for alpha, row in zip(alphas[1:], noise[1:], strict=True):
        smooth.add(alpha, np.array([alpha**2]))
        rough.add(alpha, row)
    assert_allclose(smooth.continued(0.45), 0.45**2)
    assert rough.share == 0 and smooth.continued(0.1) is None and smooth.continued(0.6) is None
