"""Samples that are awkward to read: wide maps of other types, rows from many threads, nearly constant kernels."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
import twins
from structsparse._matrix import converted
from structsparse._statistics import streams, summary


def mapped(values, dtype, folder):
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", dtype, values.shape)
    X[:] = values
    return X


def test_a_wide_map_of_bytes(rng, tmp_path):
    X = mapped(rng.integers(-5, 6, (20, 70_000)), np.int8, tmp_path)
    tracemalloc.start()
    found = ss.rademacher_complexity(X, ss.L1(), rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6
    assert_allclose(found.samples, ss.rademacher_complexity(np.array(X), ss.L1(), rng=0).samples)


@pytest.mark.parametrize("dtype", ["i1", "?", "f2", ">f8"])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_wide_maps_are_converted_in_pieces(kind, dtype, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "WIDEST_MAP", 10)
    monkeypatch.setattr(converted, "PIECE", 200)
    monkeypatch.setattr(streams, "all_signed_sums", None)  # the route by rows
    X, structure = mapped(rng.integers(0, 4, (30, 21)), dtype, tmp_path), twins.make_case(kind, 21, rng).structure
    for options in {"sharp": True}, {"center": True, "multipliers": rng.standard_normal(30), "q": 1.5, "workers": 2}:
        ours, theirs = (ss.rademacher_complexity(A, structure, draws=256, rng=0, **options) for A in (X, np.array(X)))
        assert_allclose([*ours.samples, ours.upper(0.1)], [*theirs.samples, theirs.upper(0.1)])


def test_a_wide_map_names_its_bad_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(converted, "PIECE", 20_000)
    X = mapped(np.ones((20, 5000)), np.float16, tmp_path)
    X[13, 4500] = np.nan
    with pytest.raises(ValueError, match="NaN at row 13, column 4500"):
        ss.rademacher_complexity(X, ss.L1(), draws=256)


def test_chunks_that_are_summed_at_once_all_count(rng, monkeypatch):
    X, together, sums = rng.standard_normal((80, 5)), Barrier(4, timeout=60), summary.all_signed_sums

    def in_step(*arguments):
        together.wait()
        return sums(*arguments)

    monkeypatch.setattr(summary, "all_signed_sums", in_step)
    held, repeated = (ss.Accumulator(ss.L1(), center=True, rng=0) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: held.add(X[start : start + 10], start), range(0, 80, 10)))
        errors = [future.exception() for future in [pool.submit(repeated.add, X, 0) for _ in range(4)]]
    assert held.n == repeated.n == 80 and sum("overlap" in str(error) for error in errors) == 3
    expected = ss.rademacher_complexity(X, ss.L1(), center=True, rng=0).samples
    for each in (held, repeated):
        assert_allclose(each.complexity().samples, expected)


def test_threads_append_and_pickle(rng):
    chunk, held = rng.standard_normal((50, 5)), ss.Accumulator(ss.L1(), draws=256, rng=0)
    with ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(lambda _: pickle.loads(pickle.dumps(held.add(chunk))), range(24)))
    assert held.n == 1200
    for each in (held, copies[5].add(chunk)):
        rows = np.tile(chunk, (each.n // 50, 1))
        assert_allclose(each.complexity().samples, ss.rademacher_complexity(rows, ss.L1(), draws=256, rng=0).samples)


@pytest.mark.parametrize("form", ["callable", "precomputed", "polynomial"])
def test_centring_that_would_cancel_is_refused(form, rng):
    def centred(X):
        if form == "precomputed":
            return ss.rademacher_complexity([X @ X.T], ss.Kernels("precomputed"), center=True)
        kernel = ss.kernels.Polynomial(degree=1, gamma=1) if form == "polynomial" else lambda A, B: A @ B.T
        return ss.rademacher_complexity(X, ss.Kernels([kernel]), center=True)

    X = rng.standard_normal((10, 1))
    # Eight digits are left in the squares, and the root of a square near 0 keeps half of them.
    assert_allclose(centred(X + 1e4).estimate, twins.enumerated(X - X.mean(), [np.eye(1)]).mean(), rtol=1e-4)
    assert centred(0 * X + 0.3).upper(0.05) == 0
    with pytest.raises(ValueError, match="too nearly constant to centre"):
        centred(X + 1e8)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_the_wedge_on_sparse_rows_whose_first_columns_are_empty(form, rng):
    X = np.c_[np.zeros((5, 64)), rng.standard_normal((5, 6))]
    assert_allclose(ss.bounds.moments(form(X), ss.Wedge()), ss.bounds.moments(X, ss.Wedge()))


ROUNDINGS = {
    "float32": lambda X: [X @ X.T],
    "widened": lambda X: [(X @ X.T).astype(float)],
    "seven digits": lambda X: [np.char.mod("%.6e", X.astype(float) @ X.T).astype(float)],
    "callable": lambda X: X,
}


@pytest.mark.parametrize(
    "options", [{"method": "exact"}, {"method": "iid"}, {"method": "hadamard", "draws": 2**16, "sharp": True}]
)
@pytest.mark.parametrize("form", ROUNDINGS)
def test_the_limits_cover_the_rounding_of_a_centred_gram_matrix(form, options, rng):
    kernels = ss.Kernels([lambda A, B: A @ B.T] if form == "callable" else "precomputed")
    rows, multipliers = rng.standard_normal((12, 2)), rng.uniform(-3, 3, 12)

    def centred(X):
        return ss.rademacher_complexity(
            ROUNDINGS[form](X), kernels, center=True, multipliers=multipliers, rng=0, **options
        )

    for offset in 0, 3, 10:
        X = (rows + offset).astype(np.float32)
        truth = twins.enumerated((X - X.mean(0, float)) * multipliers[:, None], [np.eye(2)]).mean()
        found = centred(X)
        assert 0.4 * truth < found.lower(0.01) <= truth <= found.upper(0.01) < 1.4 * truth
    for offset in 300, 1e4, 1e5:
        with pytest.raises(ValueError, match="too nearly constant to centre"):
            centred((rows + offset).astype(np.float32))


def test_a_rounded_kernel_that_is_too_small_to_matter_is_centred_beside_others(rng):
    X = rng.standard_normal((300, 2))
    grams = np.array([ss.kernels.Gaussian(gamma)(X, X) for gamma in (1, 1e-7)])
    kernels = ss.Kernels("precomputed")
    fine, coarse = (ss.rademacher_complexity(K, kernels, center=True, rng=0) for K in (grams, np.float32(grams)))
    assert 0.97 * fine.lower(0.05) < coarse.lower(0.05) < fine.lower(0.05)
    assert 1.03 * fine.upper(0.05) > coarse.upper(0.05) > fine.upper(0.05)
    with pytest.raises(ValueError, match="rounding in the centred Gram matrices keeps the limits"):
        ss.rademacher_complexity(np.float32(grams), kernels, center=True, rtol=0.01, rng=0)
