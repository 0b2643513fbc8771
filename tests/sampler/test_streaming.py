"""Rows in chunks give the answers of rows in memory: accumulators, memory maps and Dask."""

import os
import pickle
import tracemalloc
import weakref

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse

import hadamard
import structsparse as ss
import twins
from structsparse._statistics import streams


def closed_forms(table):
    """`tightest` is listed only for rows in memory."""
    return {name: value for name, value in table.bounds.items() if name != "tightest"}


def assert_same_tables(ours, theirs):
    assert ours.bounds == pytest.approx(closed_forms(theirs), rel=1e-9)
    assert_same_draws(ours.complexity, theirs.complexity)


def assert_same_draws(ours, theirs):
    assert_allclose([*ours.samples, ours.upper(0.1)], [*theirs.samples, theirs.upper(0.1)], rtol=1e-9)


@pytest.mark.parametrize("q", [1, 1.5])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_accumulators_merge_in_any_order(kind, q, rng):
    X, structure = rng.standard_normal((100, 70)) + 1, twins.make_case(kind, 70, rng).structure
    for center in (False, True):
        options = {"q": q, "draws": 256, "rng": 4}
        late, early = (ss.Accumulator(structure, center=center, **options) for _ in range(2))
        late.add(X[61:], 61).add(sparse.csr_array(X[60:61]), 60)
        late.merge(pickle.loads(pickle.dumps(early.add(X[:7]).add(X[7:60]))))
        assert (late.n, early.n) == (100, 60)
        assert_same_draws(late.complexity(), ss.rademacher_complexity(X, structure, center=center, **options))
        if not center:
            assert_same_tables(late.compare(), ss.bounds.compare(X, structure, **options))
            assert_allclose(ss.bounds.moments(late, structure, q=q), ss.bounds.moments(X, structure, q=q))


def test_accumulators_refuse_what_would_be_wrong(rng):
    X = rng.standard_normal((10, 3))
    held = ss.Accumulator(ss.L1(), rng=0).add(X, 5)
    calls = {
        "overlap": lambda: held.add(X, 0),
        "rows 5 to 14 overlap": lambda: held.merge(held),
        "rng seed": lambda: held.merge(ss.Accumulator(ss.L1(), rng=1).add(X, 50)),
        "wrong width": lambda: held.add(X[:, :2]),
        "NaN at row 15": lambda: held.add(X * np.nan),
        "same q": lambda: ss.bounds.lq(held, ss.L1(), q=2),
        "made with": lambda: ss.hs_norms(held, ss.Wedge()),
        "empty": lambda: ss.Accumulator(ss.L1()).complexity(),
        "Kernels": lambda: ss.Accumulator(ss.Kernels("precomputed")),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert_allclose(ss.hs_norms(held, ss.L1()), np.linalg.norm(X, axis=0))


def test_large_groups_fall_back_to_traces(rng, monkeypatch):
    monkeypatch.setattr(ss.limits, "STREAMED_GROUP_SIZE", 4)
    X, groups = rng.standard_normal((50, 40)), ss.Groups(np.arange(40) // 5)
    expected = ss.formulas.expected_supremum_moments(hs=ss.hs_norms(X, groups)) / 25
    assert ss.bounds.moments(X, groups) < ss.bounds.moments(da.from_array(X, 20), groups) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float64])
def test_a_memory_map_takes_bounded_memory(dtype, tmp_path, rng):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", dtype, (200_000, 100))
    X[:] = rng.integers(-5, 6, X.shape, np.int8)
    groups = ss.Groups(np.arange(100) // 10)
    tracemalloc.start()
    found = ss.rademacher_complexity(X, groups, center=True, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 2
    sample = hadamard.in_float64 if dtype is np.int16 else ss.rademacher_complexity  # converted chunks are float64
    assert_same_draws(found, sample(np.array(X, float), groups, center=True, rng=0))


@pytest.mark.parametrize("chunks", [(100, 30), (17, 30), ((1, 0, 99), (7, 23))])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_dask_whatever_the_chunks(kind, chunks, rng, monkeypatch):
    monkeypatch.setattr(streams, "TILE", 256 * 8)
    X, structure = rng.standard_normal((100, 30)) + 2, twins.make_case(kind, 30, rng).structure
    chunked = da.from_array(X, chunks)
    assert_same_tables(*(ss.bounds.compare(A, structure, draws=256, rng=1) for A in (chunked, X)))
    options = {"draws": 256, "rng": 1, "center": True, "multipliers": rng.standard_normal(100), "q": 1.5}
    for method in ("hadamard", "iid"):
        assert_same_draws(*(ss.rademacher_complexity(A, structure, method=method, **options) for A in (chunked, X)))


def test_dask_reads_each_chunk_once(rng):
    X, reads = rng.standard_normal((90, 8)), []

    def read(block):
        reads.append(1)
        return block

    chunked = da.from_array(X, (30, 4)).map_blocks(read, meta=X[:0])
    for call in (
        ss.bounds.compare,
        ss.hs_norms,
        ss.bounds.finite_family,
        lambda A, s: ss.path(A, X[:, 0], s, n_alphas=12),
    ):
        reads.clear()
        call(chunked, ss.Groups(np.arange(8) // 2))
        assert len(reads) == 6


@pytest.mark.parametrize("columns_per_tile", [8, 3])
@pytest.mark.parametrize("job", ["sampler", "centred sampler", "table", "path"])
def test_dask_lets_go_of_the_chunks_it_has_read(job, columns_per_tile, rng, monkeypatch):
    monkeypatch.setattr(streams, "TILE", 256 * columns_per_tile)
    X, groups, made, alive = rng.standard_normal((6400, 8)), ss.Groups(np.arange(8) // 2), [], []

    def read(block):
        made.append(weakref.ref(block := block.copy()))
        alive.append(sum(chunk() is not None for chunk in made))
        return block

    call = {
        "sampler": lambda A: ss.rademacher_complexity(A, groups, draws=256, rng=0).samples,
        "centred sampler": lambda A: ss.rademacher_complexity(A, groups, draws=256, rng=0, center=True).samples,
        "table": lambda A: list(closed_forms(ss.bounds.compare(A, groups, draws=256, rng=0)).values()),
        "path": lambda A: ss.path(A, A[:, :2].sum(1), groups, n_alphas=3, tol=1e-12).coefs,
    }[job]
    with dask.config.set(scheduler="synchronous"):
        assert_allclose(call(da.from_array(X, (100, 8)).map_blocks(read, meta=X[:0])), call(X), atol=1e-9)
    assert len(made) == 64 and max(alive) <= 8


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False, "ridge": 0.1},
        {"standardize": True, "sample_weight": np.arange(400) // 60},
    ],
)
@pytest.mark.parametrize("kind", ["overlap", "wedge"])
def test_dask_fits(kind, options, rng):
    X = twins.exact_in_float32(rng, 400, 10) + 1e6 * options.get("fit_intercept", True)
    y, structure = twins.response(X, rng, "squared"), twins.make_case(kind, 10, rng).structure
    ours = ss.path(da.from_array(X, (50, 6)), da.from_array(y, 170), structure, n_alphas=3, tol=1e-8, **options)
    for fit, plain in zip(ours, ss.path(X, y, structure, n_alphas=3, tol=1e-8, **options), strict=True):
        assert_allclose([fit.predict(X), fit.dual.compute()], [plain.predict(X), plain.dual], atol=2e-4)


@pytest.mark.parametrize("degree", [8, 12])
def test_dask_gaps_allow_for_the_gram_matrix_rounding(degree, rng):
    t = rng.uniform(0, 1, 500)
    X, y = t[:, None] ** np.arange(1, degree + 1), np.sin(12 * t) + 0.1 * rng.standard_normal(500)
    path = ss.path(da.from_array(X, 100), y, ss.L1(), eps=1e-8, n_alphas=9)
    assert path.converged  # the last ones by passes over the rows
    for fit in path:
        dual = fit.dual.compute()
        # The dual point sums to 0 up to the rounding of the scores, and the columns' means are below 1.
        assert abs(dual.mean()) <= np.finfo(float).eps * (1 + np.abs(fit.coef).sum())
        assert np.abs((X - X.mean(0)).T @ dual / 500).max() <= fit.alpha + abs(dual.mean()) + 1e-16
        primal = np.mean((y - fit.predict(X)) ** 2) / 2 + fit.alpha * np.abs(fit.coef).sum()
        assert primal - twins.dual_objective("squared", y, dual) <= (fit.gap + 1e-9) * y.var() / 2


def test_a_fit_on_sparse_chunks_has_its_dual(rng):
    X = rng.standard_normal((200, 12)) * (rng.random((200, 12)) < 0.5)
    y, chunked = X[:, 0] + rng.standard_normal(200), da.from_array(X, (50, 7)).map_blocks(sparse.csr_matrix)
    fit, plain = (ss.solve(A, y, ss.L1(), 0.1, tol=1e-12) for A in (chunked, X))
    assert_allclose(fit.dual.compute(), plain.dual, atol=1e-8)


def test_dask_refusals():
    X, y = da.ones((20, 3), chunks=5), np.arange(20)
    calls = {
        "limit of 2,048": lambda: ss.solve(da.ones((20, 10**4)), y, ss.L1(), 1, q=2),
        "Kernels: it needs X in memory": lambda: ss.solve(X, y, ss.Kernels([ss.kernels.Linear()]), 1),
        "Kernels": lambda: ss.hs_norms(X, ss.Kernels([ss.kernels.Linear()])),
        "unknown size": lambda: ss.hs_norms(X[X[:, 0] > 0], ss.L1()),
        "NaN at row 7": lambda: ss.rademacher_complexity(X * np.where(y == 7, np.nan, 1)[:, None], ss.L1()),
        "one entry per row": lambda: ss.solve(X, y[1:], ss.L1(), 1),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.plain_build
@pytest.mark.filterwarnings("ignore")
def test_on_a_cluster_that_loses_a_worker(rng, tmp_path):
    X, groups, marker = rng.standard_normal((4000, 40)), ss.Groups(np.arange(40) // 4), tmp_path / "killed"
    y = twins.response(X, rng, "squared")

    def dies_once(block, block_id=None):
        if block_id[0] == 9 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    chunked = da.from_array(X, (250, 40))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        assert_allclose(
            ss.solve(chunked, y, groups, 0.05, tol=1e-10).coef,
            ss.solve(X, y, groups, 0.05, tol=1e-10).coef,
            atol=1e-6,
        )
        with joblib.parallel_config(backend="dask"):
            remote = ss.GroupLassoCV(4, n_alphas=5, n_jobs=2).fit(X, y)
        assert_allclose(remote.cv_scores_, ss.GroupLassoCV(4, n_alphas=5).fit(X, y).cv_scores_)
        survivor = ss.bounds.compare(chunked.map_blocks(dies_once, meta=X[:0]), groups, rng=0)
    assert marker.exists()
    assert_same_tables(survivor, ss.Accumulator(groups, rng=0).add(X).compare())  # in float64, as Dask is
