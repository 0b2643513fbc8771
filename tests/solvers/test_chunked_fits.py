"""Fits on Dask arrays give the fits in memory, with true gaps, in few passes."""

import os
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import gap_twin
import loss_twins
import structsparse as ss
import twins

N, D = 400, 120
ROW_SUMS = [name for name in loss_twins.LOSSES if name not in loss_twins.COX]


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    """The Gram matrix of all the columns is then past the limit."""
    monkeypatch.setattr(ss.limits, "STREAMED_COLUMNS", D - 1)
    with dask.config.set(scheduler="synchronous"):
        yield


def counted(X, chunks):
    """The array, and a list that gets an entry whenever its first chunk is read."""
    passes = []

    def read(block, block_id=None):
        passes.extend([1] * (block_id == (0, 0)))
        return block

    return da.from_array(X, chunks).map_blocks(read, meta=X[:0]), passes


def grouped(weights):
    return ss.Groups(np.arange(D) // 4, weights), [*zip(np.arange(D).reshape(-1, 4), weights, strict=True)]


@pytest.mark.parametrize("name", ROW_SUMS)
@pytest.mark.parametrize("plain", [True, False])
def test_every_loss_has_a_true_gap(name, plain, rng):
    X = twins.exact_in_float32(rng, N, D) + (0 if plain else 100 * (np.arange(D) % 2))
    y, loss = loss_twins.response(name, X, rng), loss_twins.LOSSES[name]
    order = np.argsort(y.reshape(N, -1)[:, 0]) if plain else np.arange(N)  # a chunk may lack a class
    X, y = X[order], y[order]
    structure, groups = grouped(np.r_[2, 2 * plain, np.full(D // 4 - 2, 2)])
    options = {"fit_intercept": name != "poisson", "ridge": 0.01}
    if not plain:
        offset = rng.standard_normal((N, 3) if name in loss_twins.SEVERAL else N) / 3
        weights = rng.integers(0, 4, N) * (np.arange(N) >= 50)
        options = {"sample_weight": weights, "offset": offset, "standardize": True}
    chunked, passes = counted(X, ((50, 0, 350), D if plain else 70))
    if not plain and name in ("logistic", "multinomial", "responses"):
        chunked = chunked.map_blocks(sparse.csr_matrix)
    ours, theirs = (ss.path(A, y, structure, n_alphas=3, eps=0.5, loss=loss, **options) for A in (chunked, X))
    assert 3 < len(passes) < 30
    assert ours.converged
    assert_allclose(ours.alphas, theirs.alphas, 1e-9)
    for pair in zip(ours, theirs, strict=True):
        (found, null), (best, _) = (gap_twin.check(fit, name, X, y, groups, **options) for fit in pair)
        assert abs(found - best) <= 1e-6 * null


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_a_fit_that_stops_short_has_a_true_gap(max_iter, rng):
    X = rng.standard_normal((N, D)) + 1
    y, (structure, groups) = loss_twins.response("logistic", X, rng), grouped(np.r_[2, 0, np.full(D // 4 - 2, 2)])
    with pytest.warns(ss.ConvergenceWarning, match="max_iter"):
        fit = ss.solve(da.from_array(X, (200, D)), y, structure, 0.03, loss="logistic", max_iter=max_iter)
    gap_twin.check(fit, "logistic", X, y, groups)


def test_alphas_share_their_passes_and_starts_save_some(rng):
    X = rng.standard_normal((N, D))
    y, (chunked, passes) = loss_twins.response("logistic", X, rng), counted(X, (N, D))
    path = ss.path(chunked, y, ss.L1(), loss="logistic", n_alphas=20, eps=0.3)
    assert path.converged and len(passes) <= 20 + 8
    passes.clear()
    assert ss.alpha_max(chunked, y, ss.L1(), loss="logistic") == path.alphas[0]
    assert len(passes) == 2
    cold, warm = (
        ss.solve(chunked, y, ss.L1(), path.alphas[-1], loss="logistic", warm_start=s) for s in (None, path[-1])
    )
    assert warm.n_iter == 0 < cold.n_iter


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("overlap", "cone", "wedge", "operators", "sparse groups", "sums")),
        ("groups", {"q": 1.5}),
        ("groups", {"positive": True, "mix": 0.5}),
        ("l1", {"alpha": 0, "positive": True}),
    ],
)
def test_structures_and_options(kind, options, rng):
    d = 80 if kind in ("overlap", "wedge", "sparse groups", "sums") else 12
    X = rng.standard_normal((N, d))
    X[:, 5] = 2
    y = loss_twins.response("poisson", X, rng)
    others = {
        "sparse groups": ss.SparseGroups(np.arange(d) // 4, 0.5),
        "sums": ss.SumOfGroups([range(j, min(j + 4, d)) for j in range(0, d, 2)]),
    }
    structure = others.get(kind) or twins.make_case(kind, d, rng).structure
    options = {"alpha": 0.2, "loss": "poisson", "tol": 1e-8} | options
    ours, theirs = (ss.solve(A, y, structure, **options) for A in (da.from_array(X, (200, d)), X))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)


@pytest.mark.parametrize("form", [np.array, list, lambda y: da.from_array(y.astype(object), 150)])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_text_labels(form, loss, rng):
    X = rng.standard_normal((N, 6))
    y = np.array(["né", "b", "a longer one"])[loss_twins.response(loss, X, rng)]
    ours = ss.solve(da.from_array(X, (200, 6)), form(y), ss.L1(), 0.02, loss=loss, tol=1e-9)
    theirs = ss.solve(X, y, ss.L1(), 0.02, loss=loss, tol=1e-9)
    assert ours.classes.tolist() == theirs.classes.tolist()
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert_allclose(pickle.loads(pickle.dumps(ours)).dual.compute(), theirs.dual, atol=1e-4)


def test_very_many_sparse_columns(rng):
    d = 100_000
    noise = sparse.coo_array((np.ones(2000), (rng.integers(N, size=2000), rng.integers(d - 3, size=2000))), (N, d - 3))
    X = sparse.csr_matrix(sparse.hstack([signal := rng.standard_normal((N, 3)), noise]))
    y, chunked = loss_twins.response("logistic", signal, rng), da.from_array(X, (200, d), asarray=False)
    ours, theirs = (ss.solve(A, y, ss.L1(), 0.02, loss="logistic", tol=1e-9) for A in (chunked, X))
    assert_allclose(ours.coef, theirs.coef, atol=1e-4)


@pytest.mark.parametrize("name", ["squared", "responses"])
def test_least_squares_on_few_columns_takes_one_pass(name, rng):
    X = rng.standard_normal((N, 8))
    y, (chunked, passes) = loss_twins.response(name, X, rng), counted(X, ((150, 0, 250), 8))
    options = {"offset": rng.standard_normal(y.shape), "sample_weight": rng.integers(0, 3, N)}
    path = ss.path(chunked, da.from_array(y, 70), ss.L1(), n_alphas=4, **options)
    assert len(passes) == 1 and path.converged
    gap_twin.check(path[2], name, X, y, [([j], 1) for j in range(8)], **options)


@pytest.mark.parametrize("name", ["poisson", "multinomial", "responses"])
def test_a_fit_reads_as_one_in_memory(name, rng, monkeypatch):
    if name == "multinomial":  # a fit by passes keeps no columns, so its df is that of one past the limit
        monkeypatch.setattr(ss.limits, "SPECTRUM_SIDE", 0)
    X = rng.standard_normal((N, 6)) * np.arange(1, 7) + 1
    y, weights, loss = loss_twins.response(name, X, rng), rng.integers(1, 4, N), loss_twins.LOSSES[name]

    def read(A):
        fit = ss.solve(A, y, ss.L1(), 0.05, loss=loss, sample_weight=weights, tol=1e-10)
        refit = fit.refit(A, y, sample_weight=weights)
        return [fit.deviance, fit.null_deviance, fit.df, refit.deviance, refit.df]

    assert_allclose(read(da.from_array(X, (200, 6))), read(X), 1e-4)


def test_degenerate_samples(rng):
    X = rng.standard_normal((N, 4))
    chunked = da.from_array(X, (150, 4))
    for loss in ("poisson", "huber"):
        fit = ss.solve(chunked, np.full(N, 3.0), ss.L1(), 0.1, loss=loss)
        assert fit.gap == 0 and not fit.coef.any()
        assert_allclose(fit.predict(X), 3)
    with pytest.warns(ss.ConvergenceWarning, match=r"separable.*columns 1,"):
        ss.solve(chunked, X[:, 1] > 0, ss.L1([1, 0, 1, 1]), 0.1, loss="logistic")
    y = 1e4 * (X[:, 0] + rng.standard_normal(N))  # nearly every row is where the loss is linear
    ours, theirs = (ss.solve(A, y, ss.L1(), 0.1, loss="huber") for A in (chunked, X))
    assert_allclose(ours.coef, theirs.coef, atol=10)


def test_refusals(rng):
    X = rng.standard_normal((N, D))
    chunked, y = da.from_array(X, (200, D)), np.arange(N) % 2

    def fit(X=chunked, y=y, structure=ss.L1(), alpha=0.1, loss="logistic", **options):  # noqa: B008
        return lambda: ss.solve(X, y, structure, alpha, loss=loss, **options)

    calls = {
        "cox.*not a sum over rows": fit(y=np.c_[y + 1, y], loss="cox"),
        "working set.*is 120, past the limit": fit(alpha=0),
        "working set.*past the limit": fit(y=X.sum(1), loss="squared", alpha=1e-4),
        "penalty='scad'": fit(penalty="scad"),
        "two classes": fit(y=np.arange(N) // 200 * 2 + y),
        "only one class": fit(sample_weight=y),
        "all zero": fit(sample_weight=0 * y),
        "not be negative.*index 300": fit(y=y - 2 * (np.arange(N) == 300), loss="poisson"),
        "no positive count": fit(y=0 * y, loss="poisson"),
        r"offset must have.*\(400, 2\)": fit(loss="multinomial", offset=y),
        "offset .* contains NaN": fit(offset=y * np.nan),
        "NaN at row 207": fit(X=chunked * np.where(np.arange(N) == 207, np.nan, 1)[:, None]),
        "X is too large": fit(X=chunked * 1e200),
        "y or offset is too large or too small": fit(y=y * 1e-200, loss="squared"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.plain_build
@pytest.mark.filterwarnings("ignore")
def test_a_worker_that_dies_in_a_step_changes_nothing(rng, tmp_path):
    X, log = rng.standard_normal((N, D)), tmp_path / "reads"
    y, (structure, groups) = loss_twins.response("logistic", X, rng), grouped(np.full(D // 4, 2))

    def dies_in_the_fourth_pass(block, block_id=None):
        if block_id[0] == 2:
            with log.open("a") as file:
                file.write(".")
            if log.stat().st_size == 4:
                os._exit(1)
        return block

    chunked, passes = counted(X, (100, D))
    local = ss.solve(chunked, y, structure, 0.03, loss="logistic")
    chunked = da.from_array(X, (100, D)).map_blocks(dies_in_the_fourth_pass, meta=X[:0])
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "4s"}),  # the other worker may be calling the dead one
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        dask.config.set(scheduler=client),
    ):
        fit = ss.solve(chunked, y, structure, 0.03, loss="logistic")
        assert log.stat().st_size > len(passes) > 4
        gap_twin.check(fit, "logistic", X, y, groups)
    assert_allclose(fit.coef, local.coef, atol=1e-12)


def test_a_norm_of_ones_own_on_chunks_and_on_an_operator(rng, monkeypatch):
    class Largest(ss.Norm):
        def norm(self, b):
            return np.abs(b).max()

        def dual_norm(self, z):
            return np.abs(z).sum()

        def prox(self, v, step):
            return v - ss.project(v, ss.L1(), step)

    monkeypatch.setattr("structsparse.fitting.operators.WRITTEN_OUT", 0)
    X = rng.standard_normal((N, 6))
    X[:, 5] = 2
    y = loss_twins.response("logistic", X, rng)
    plain, *others = (
        ss.solve(A, y, Largest(), 0.1, loss="logistic", tol=1e-9)
        for A in (X, da.from_array(X, (200, 6)), aslinearoperator(X))
    )
    for fit in others:
        assert_allclose(fit.decision_function(X), plain.decision_function(X), atol=1e-3)


class OwnSquares(ss.losses.Loss):
    def value(self, y, scores):
        return (y - scores) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y


def test_a_step_that_lands_on_the_optimum_is_no_separation(rng):
    X = rng.standard_normal((200, 6))
    y, structure = X[:, :3].sum(1) + rng.standard_normal(200), ss.L1([0, 1, 1, 1, 1, 1])
    fit = ss.solve(da.from_array(X, (100, 6)), y, structure, 0.05, loss=OwnSquares())
    assert fit.converged
    assert_allclose(fit.coef, ss.solve(X, y, structure, 0.05).coef, atol=1e-3)


@pytest.mark.filterwarnings("ignore::structsparse.ConvergenceWarning")
def test_strong_collinear_columns_without_penalty_leave_a_true_gap(rng):
    Z = np.round(rng.standard_normal((200, 6)) * 64) / 64
    X = Z.copy()
    X[:, 1] = Z[:, 0] + Z[:, 1] * 2.0**-30
    y, structure = 2.0**24 * Z[:, 0] + Z[:, 1] + Z[:, 2] + rng.standard_normal(200), ss.L1([0, 0, 1, 1, 1, 1])
    fit = ss.solve(da.from_array(X, (100, 6)), y, structure, 0.05, loss=OwnSquares(), max_iter=30)
    best = ss.solve(Z, y, structure, 0.05)
    ours, least = (each.deviance / 400 + 0.05 * np.abs(each.coef[2:]).sum() for each in (fit, best))
    assert ours - least <= fit.gap * ours + 1e-5
