"""The default `df` on correlated columns, by each way of keeping them, against a plain NumPy twin."""

import gc
import pickle
import weakref

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
from structsparse.fitting import kept

RNG = np.random.default_rng(0)
N, D, SIZE = 3000, 12, 3
X = (RNG.standard_normal((N, D)) + 3 * RNG.standard_normal((N, 1))) * np.geomspace(0.1, 0.5, D) + 2
SIGNAL = (X - 2)[:, ::2] @ [2, -1, 1, 0.5, -1, 0.5]
Y = SIGNAL + RNG.standard_normal(N)
GROUPS = ss.Groups(np.arange(D) // SIZE)
TARGETS = {
    "squared": Y,
    "logistic": Y > 0,
    "poisson": RNG.poisson(np.exp(SIGNAL / 2)),
    "multinomial": np.digitize(Y, [-0.5, 0.5]),
    "cox": np.column_stack([RNG.exponential(np.exp(-SIGNAL)), RNG.random(N) < 0.7]),
}


def loss_hessian(fit, X, y):
    """In all the coefficients, output by output, and then the intercepts."""
    Z, f = np.c_[X, np.ones(len(X))], fit.decision_function(X)
    if fit.loss == "cox":
        order = np.argsort(-y[:, 0])
        Z, risks, events = X[order], np.exp(f[order] - f.max()), y[order, 1] > 0
        totals = risks.cumsum()
        means = ((Z * risks[:, None]).cumsum(0) / totals[:, None])[events]
        return ((Z.T * risks * (events / totals)[::-1].cumsum()[::-1]) @ Z - means.T @ means) / len(X)
    if fit.loss == "multinomial":
        p = fit.predict_proba(X)
        W = p[:, :, None] * (np.eye(3) - p[:, None])
        H = np.block([[(Z.T * W[:, k, m]) @ Z for m in range(3)] for k in range(3)]) / len(X)
        order = np.argsort(np.arange(len(H)) % Z.shape[1] == X.shape[1], kind="stable")
        return H[order][:, order]
    variances = fit.predict_proba(X).prod(1) if fit.loss == "logistic" else np.exp(f * (fit.loss == "poisson"))
    return (Z.T * variances) @ Z / len(X)


def twin(fit, X, y):
    H, coef = loss_hessian(fit, X, y), fit.coef.ravel()
    P = np.zeros_like(H)
    for group in fit.selected:
        at = np.flatnonzero(np.arange(len(coef)) % D // SIZE == group)
        length = np.linalg.norm(coef[at])
        P[np.ix_(at, at)] = fit.alpha / length * (np.eye(len(at)) - np.outer(coef[at], coef[at]) / length**2)
    used = np.r_[coef, np.ones(len(H) - len(coef))] != 0
    return np.trace(np.linalg.pinv((H + P)[used][:, used], 1e-11, hermitian=True) @ H[used][:, used])


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_every_fit_of_a_path_is_exact_also_in_a_pickle_that_holds_no_rows(loss, container):
    data, y = container(X[:400]), TARGETS[loss][:400]
    path = ss.path(data, y, GROUPS, loss=loss, n_alphas=5, duals=False)
    stored, alive = pickle.dumps(path), weakref.ref(data)
    (data.data if sparse.issparse(data) else data)[:] = 0
    del data
    gc.collect()
    assert alive() is None and len(stored) < X[:400].nbytes / 3
    for each in path, pickle.loads(stored):
        assert_allclose(each.dfs, [twin(fit, X[:400], y) for fit in path], 1e-5, 1e-9)


@pytest.mark.parametrize("container", [np.array, lambda X: da.from_array(X, (1000, D))])
def test_covariances_stand_for_the_rows(container):
    path = ss.path(container(X), Y, GROUPS, n_alphas=10)
    assert path[0].setting.kept.copy.n <= D + 1
    assert_allclose(path.dfs, [twin(fit, X, Y) for fit in path], 1e-6)


@pytest.mark.parametrize("loss", TARGETS)
def test_a_tall_sample_leaves_only_its_gram_matrix(loss, monkeypatch):
    monkeypatch.setattr(kept, "MAX_ENTRIES", N)
    path = ss.path(X, TARGETS[loss], GROUPS, loss=loss, n_alphas=5)
    assert not hasattr(path[0].setting.kept, "copy")
    assert_allclose(path.dfs, [twin(fit, X, TARGETS[loss]) for fit in path], 1e-6 if loss == "squared" else 0.05)


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "bytes": lambda X: np.rint(10 * X).astype(np.int8),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("copies", [True, False])
def test_a_lone_weighted_fit_is_exact_from_the_columns_that_the_solver_gathered(layout, copies, monkeypatch):
    monkeypatch.setattr(kept, "MAX_ENTRIES", N * D * copies)
    data, y, counts = LAYOUTS[layout](X[:700]), Y[:700], np.arange(700) % 3
    fit = ss.solve(data, y, GROUPS, 0.02, sample_weight=counts)
    assert hasattr(fit.setting.kept, "copy") == copies
    assert fit.df == pytest.approx(twin(fit, np.repeat(data, counts, axis=0).astype(float), y), 1e-6)


def test_past_the_limit_the_first_fits_stay_exact(monkeypatch):
    monkeypatch.setattr(ss.limits, "SPECTRUM_SIDE", 2 * SIZE)
    path = ss.path(X[:400], Y[:400], GROUPS, n_alphas=9)
    is_exact = np.isclose(path.dfs, [twin(fit, X[:400], Y[:400]) for fit in path])
    assert is_exact[:2].all() and not is_exact[-1]
    assert [fit.summary().sees_correlations for fit in path] == is_exact.tolist()


def test_a_batch_and_a_lone_fit_keep_it_in_a_pickle():
    batch = ss.solve_many(X, np.c_[Y, SIGNAL], GROUPS, 0.02)
    for fit in *pickle.loads(pickle.dumps(batch)), pickle.loads(pickle.dumps(ss.solve(X, Y, GROUPS, 0.02))):
        assert fit.df == pytest.approx(twin(fit, X, Y))


def test_collinear_columns_count_once():
    thrice = np.tile(X[:400, :4], 3)
    fit = ss.solve(thrice, Y[:400], ss.L1(), 1e-3, warm_start=np.ones(D), ridge=1e-14)
    assert np.count_nonzero(fit.coef) > 4 and fit.df == pytest.approx(5, abs=1e-3)
    fit = ss.solve(thrice, Y[:400], GROUPS, 1e-3)
    assert fit.df == pytest.approx(twin(fit, thrice, Y[:400]), abs=1e-4)


@pytest.mark.parametrize("size", [1e-170, 1e170])
def test_extreme_units(size):
    fit = ss.solve(X * size, Y, GROUPS, 0.02 * size, tol=1e-12)
    assert fit.df == pytest.approx(twin(ss.solve(X, Y, GROUPS, 0.02, tol=1e-12), X, Y), 1e-4)
