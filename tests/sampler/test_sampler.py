"""The sampler's kernels: float32 against float64 within the allowance, and float64 against the signs written out."""

import pickle
import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hadamard
import structsparse as ss
import twins
from hadamard import assert_within_allowance, in_float64, margin
from structsparse._matrix.data import Data
from structsparse._sampler import forms, rounding
from structsparse._sampler.rounding import Rounding
from structsparse._sampler.signs import HadamardSigns, draw_key
from structsparse_ext._matrix import Matrix, power_sums
from structsparse_ext._sampler import CHUNK_ROWS, SHORT_COLUMN, Limits, block_moments, crowding

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def float32_for_small_problems_too(monkeypatch):
    monkeypatch.setattr(rounding, "MIN_WORK", 0)


@pytest.mark.parametrize("layout", twins.LAYOUTS)
def test_float32_takes_every_structure_and_layout(layout, rng):
    n, d = 301, 53
    X, multipliers = twins.exact_in_float32(rng, n, d), rng.standard_normal(n)
    X[:, 3], X[:, 5] = 0, X[:, 5] + 64
    signs = hadamard.signs(n, 512, 5)
    options = [(1, False, None), (1.5, True, multipliers), (1, True, None), (np.inf, False, multipliers)]
    for kind in twins.KINDS:
        case = twins.make_case(kind, d, rng)
        for q, center, rows in options:
            seen = (X - center * X.mean(0)) * (1 if rows is None else rows[:, None])
            found = ss.rademacher_complexity(
                twins.LAYOUTS[layout](X), case.structure, q=q, draws=512, center=center, multipliers=rows, rng=5
            )
            exact = 2 / n * twins.dual_norms(signs @ seen, case.operators, q)
            assert_within_allowance(found, exact)
            assert_allclose(found.samples, exact, rtol=0, atol=1e-6 * exact.max())


@pytest.mark.parametrize("draws", [256 << k for k in range(9)])
@pytest.mark.parametrize("layout", ["C", "F", "CSC"])
def test_both_precisions_at_every_size(layout, draws, rng):
    X, case = rng.standard_normal((40, 37)), twins.make_case("overlap", 37, rng)
    X[:, :5] = 0
    given_X = twins.LAYOUTS[layout](X)
    exact = 2 / 40 * twins.dual_norms(hadamard.signs(40, draws, 1) @ X, case.operators)
    assert_allclose(in_float64(given_X, case.structure, draws=draws, rng=1).samples, exact, rtol=1e-12)
    found = ss.rademacher_complexity(given_X, case.structure, draws=draws, rng=1)
    if draws == 256:  # a block of 64 is too short for the float32 kernels
        assert found._allowance == 0
    else:
        assert_within_allowance(found, exact)


@pytest.mark.parametrize(("n", "draws"), [(8, 512), (9, 512), (128, 512), (129, 512), (64, 4096), (65, 4096)])
def test_each_first_stage_at_the_ends_of_its_range(n, draws, rng):
    """Images give way to gathering, and that to buckets. The sums of whole numbers are exact in all three."""
    X, multipliers = rng.integers(-9, 9, (n, 75)), rng.integers(-3, 4, n)
    options = {"draws": draws, "method": "hadamard", "rng": 2}
    for rows in (None, multipliers):
        sums = hadamard.signs(n, draws, 2) @ (X if rows is None else X * rows[:, None])
        for dtype, order in product((np.float64, np.float32, np.int8), "CF"):
            given_X = np.asarray(X, dtype, order)
            assert_array_equal(ss.signed_sums(given_X, multipliers=rows, **options), sums)
            found = ss.rademacher_complexity(given_X, ss.L1(), multipliers=rows, **options)
            assert_allclose(found.samples, 2 / n * np.abs(sums).max(1), rtol=1e-14)


@pytest.mark.parametrize("order", "CF")
def test_gathered_rows_round_as_buckets_do(order, rng):
    """So they have the same allowance. Rows of zeros change no sum, but are too many to gather."""
    X = rng.standard_cauchy((1024, 40))
    gathered, scattered = (
        ss.rademacher_complexity(np.asarray(each, order=order), ss.L1(), rng=0) for each in (X, np.r_[X, 0 * X])
    )
    assert gathered._allowance > 0 < scattered._allowance
    assert_array_equal(gathered.samples, 2 * scattered.samples)


def test_few_rows_take_no_buckets(rng):
    peaks = []
    for n in (64, 65):
        X = rng.standard_normal((n, 8))
        tracemalloc.start()
        ss.signed_sums(X, rng=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] > 200_000


def swallowed(rng, n, d):
    """In each bucket, a first entry so large that adding any of the others leaves it as it was."""
    X = np.full((n, d), 0.99 * 2.0**-24)
    X[:4096] = 1
    return X * hadamard.codes(n, 4096, 7)[1][0][:, None]


HOSTILE = {
    "mixed scales": lambda rng, n, d: rng.standard_normal((n, d)) * 10.0 ** rng.integers(-12, 12, (n, 1)),
    "mixed columns": lambda rng, n, d: rng.standard_normal((n, d)) * np.logspace(-200, 200, d),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)) ** 3,
    "far from zero": lambda rng, n, d: rng.standard_normal((n, d)) + 1e9,
    "swallowed": swallowed,
    **{
        f"entries of {scale:g}": lambda rng, n, d, scale=scale: rng.standard_normal((n, d)) * scale
        for scale in (1e-300, 1e-42, 1e-22, 1e-9, 1e13, 1e19, 1e39, 1e300)
    },
}


@pytest.mark.parametrize("layout", ["C", "F", "CSC"])
@pytest.mark.parametrize("name", HOSTILE)
def test_the_allowance_on_hostile_data(name, layout, rng):
    X = twins.LAYOUTS[layout](HOSTILE[name](rng, CHUNK_ROWS + 999, 6))
    for structure, options in [
        (ss.L1(), {}),
        (ss.Groups([[0, 1, 2], [2, 3], [4, 5]], [1, 3, 0.5]), {"center": True, "q": 1.5}),
    ]:
        found = ss.rademacher_complexity(X, structure, rng=7, **options)
        exact = in_float64(X, structure, rng=7, **options)
        assert_within_allowance(found, exact.samples)
        assert found.lower(0.05) < exact.lower(0.05)
        assert margin(found) + found.estimate > margin(exact) + exact.estimate


@pytest.mark.parametrize("n", [64, 1000])
@pytest.mark.parametrize("name", HOSTILE)
def test_the_allowance_on_hostile_data_without_buckets(name, n, rng):
    X = HOSTILE[name](rng, n, 6)
    assert_within_allowance(ss.rademacher_complexity(X, ss.L1(), rng=7), in_float64(X, ss.L1(), rng=7).samples)


@pytest.mark.parametrize("order", "CF")
def test_a_million_rows(order, rng):
    n = 10**6 + 3
    X = np.asarray(rng.standard_cauchy((n, 2)), np.float32, order)
    buckets, flips = hadamard.codes(n, 4096, 3)
    transform = (-1.0) ** hadamard.popcount(np.arange(1024)[:, None] & np.arange(1024))
    sums = [
        transform @ np.column_stack([np.bincount(bucket, column * flip, 1024) for column in X.T])
        for bucket, flip in zip(buckets, flips, strict=True)
    ]
    assert_allclose(ss.signed_sums(X, rng=3), np.vstack(sums), rtol=0, atol=1e-12 * np.abs(X).sum())
    assert_within_allowance(ss.rademacher_complexity(X, ss.L1(), rng=3), 2 / n * np.abs(np.vstack(sums)).max(1))


@pytest.mark.parametrize("weight", [1e-95, 1e-25, 1e-5, 1e8, 1e25, 1e95])
def test_extreme_weights(weight, rng):
    X, weights = rng.standard_normal((60, 3)), np.array([1, 2, 1e-3])
    exact = np.abs(hadamard.signs(60, 512, 0) @ X / weights).max(1) / 30 / weight
    assert_within_allowance(ss.rademacher_complexity(X, ss.L1(weights * weight), draws=512, rng=0), exact)


def test_the_allowance_is_within_reach_of_real_rounding():
    """So the tests above would notice a bound that is far too small."""
    X = np.eye(31, 1) * (1 + 0.99 * 2.0**-24)
    found = ss.rademacher_complexity(X, ss.L1(), rng=0)
    error = np.abs(found.samples - in_float64(X, ss.L1(), rng=0).samples).min()
    assert error < found._allowance < 200 * error


@pytest.mark.parametrize("forecast", ["as it is", "always float32"])
def test_float64_takes_over_where_the_allowance_would_show(forecast, rng, monkeypatch):
    X, options = np.eye(64) + rng.random((64, 64)) / 1000, {"draws": 2**17, "rng": 0}  # the draws hardly vary
    exact = in_float64(X, ss.Euclidean(), **options)
    allowances, allowance = [], Rounding.allowance
    monkeypatch.setattr(Rounding, "allowance", lambda *given: allowances.append(allowance(*given)) or allowances[-1])
    if forecast == "always float32":
        monkeypatch.setattr(Rounding, "is_promising", lambda *arguments: True)
    found = ss.rademacher_complexity(X, ss.Euclidean(), **options)
    assert found._allowance == 0
    assert_array_equal(found.samples, exact.samples)
    assert [2 / len(X) * each > 0.05 * margin(exact) for each in allowances] == [True] * (forecast == "always float32")


def test_only_problems_with_some_work_take_float32(rng, monkeypatch):
    monkeypatch.undo()
    X = rng.standard_normal((50, 40))
    assert (
        ss.rademacher_complexity(X[:, :20], ss.L1())._allowance == 0 < ss.rademacher_complexity(X, ss.L1())._allowance
    )


def test_the_allowance_widens_both_limits_and_pickles(rng):
    found = pickle.loads(pickle.dumps(ss.rademacher_complexity(rng.standard_normal((500, 40)), ss.L1(), rng=0)))
    bare = replace(found, _allowance=0.0)
    assert found.upper(0.05) - bare.upper(0.05) >= found._allowance > 0
    assert bare.lower(0.05) - found.lower(0.05) >= found._allowance


@given(seed=st.integers(0, 2**32), allowance=st.floats(1e-4, 0.3), delta=st.floats(0.001, 0.9))
def test_limits_with_an_allowance_hold_those_of_the_exact_draws(seed, allowance, delta):
    rng = np.random.default_rng(seed)
    exact = 2 + rng.uniform(0.01, 0.5) * rng.standard_normal((4, 128))
    # The worst errors move a block's mean, or shrink its spread.
    errors = rng.standard_normal((4, 1)) - rng.random() * (exact - exact.mean(1, keepdims=True)) / exact.std()
    rounded = exact + errors * allowance / np.sqrt(np.mean(errors**2, axis=1, keepdims=True))
    plain, wide = (
        Limits(draws.mean(1).tolist(), draws.std(1).tolist(), 128, 1.0, False, given_allowance)
        for draws, given_allowance in [(exact, 0.0), (rounded, allowance)]
    )
    nats = -np.log(delta)
    assert wide.lower(nats) <= plain.lower(nats) + 1e-12 and plain.upper(nats) <= wide.upper(nats) + 1e-12


def test_crowding_counts_the_buckets():
    n, size = 2 * CHUNK_ROWS + 77, 128
    depths, filled = np.zeros((2, 4, size))
    for block, buckets in enumerate(hadamard.codes(n, 4 * size, 9)[0]):
        for start in range(0, n, CHUNK_ROWS):
            counts = np.bincount(buckets[start : start + CHUNK_ROWS], minlength=size)
            depths[block] += [np.sum(np.arange(count + 1) ** 2) for count in counts]
            filled[block] += counts
    assert crowding(draw_key(9), size, 0, n) == (depths.sum(1).max(), depths.max(), filled.max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 7, 17, 31, 33])
def test_what_lies_beside_a_view_is_ignored(width, dtype, rng):
    """Rows are read in whole panels."""
    whole = np.full((1100, 40), np.nan, dtype)
    whole[:, 2 : 2 + width] = X = twins.exact_in_float32(rng, 1100, width)
    sums = hadamard.signs(1100, 512, 0) @ X
    view = whole[:, 2 : 2 + width]
    assert_array_equal(ss.signed_sums(view, draws=512, rng=0), sums)
    assert_within_allowance(ss.rademacher_complexity(view, ss.L1(), draws=512, rng=0), np.abs(sums).max(1) / 550)


@pytest.mark.parametrize("layout", ["CSC", "CSR", "float32 CSR", "64-bit CSR", "unsorted"])
def test_short_and_long_sparse_columns(layout, rng):
    n, lengths = 700, [0, 1, SHORT_COLUMN, SHORT_COLUMN + 1, 0, 699, 700]
    X = np.column_stack([rng.permutation(np.arange(n) < length) * rng.integers(1, 99, n) / 8 for length in lengths])
    signs, multipliers = hadamard.signs(n, 4096, 4), rng.standard_normal(n)
    for center, rows in [(False, None), (False, multipliers), (True, multipliers)]:
        sums = signs @ ((X - center * X.mean(0)) * (1 if rows is None else rows[:, None]))
        given_X, options = twins.LAYOUTS[layout](X), {"center": center, "multipliers": rows, "rng": 4}
        assert_allclose(ss.signed_sums(given_X, **options), sums, atol=1e-10)
        assert_within_allowance(
            ss.rademacher_complexity(given_X, ss.L1(), q=2, **options), np.hypot.reduce(sums, 1) / 350
        )


@pytest.mark.parametrize("layout", ["CSR", "float32 CSR", "64-bit CSR", "unsorted"])
def test_the_counting_sort_of_csr_columns(layout, rng):
    X = twins.exact_in_float32(rng, 90, 50, zeros=0.6)
    X[7], X[:, 11] = 0, 0
    data, columns = Data.of(twins.LAYOUTS[layout](X)), rng.permutation(50)[:35]
    assert_array_equal(data.matrix.column_counts(), np.count_nonzero(X, axis=0))
    expected = sparse.csc_array(X[:, columns].astype(data.array.dtype))
    slab = twins.wide_indices(expected.copy()) if layout == "64-bit CSR" else expected.copy()
    slab.data[:], slab.indices[:] = 0, 0
    data.matrix.copy_columns(columns, Matrix(slab))
    assert_array_equal([slab.data, slab.indices], [expected.data, expected.indices])


@pytest.mark.parametrize(("n", "draws"), [(1, 256), (2, 256), (9, 4096), (203, 512), (501, 4096), (30, 65536)])
@pytest.mark.parametrize("tile_width", [13, 211, 4096])
def test_quadratic_forms(n, draws, tile_width, rng, monkeypatch):
    monkeypatch.setattr(forms, "TILE_WIDTH", tile_width)
    upper = np.triu(rng.integers(-9, 9, (n, n)), 1).astype(float)
    K = upper + np.tril(np.full((n, n), np.nan))  # only the entries above the diagonal count
    signs, vectors = HadamardSigns(draws, draw_key(6)), hadamard.signs(n, draws, 6)
    for workers in (1, 3):
        found = [forms.off_diagonal_forms(lambda *at: K[at], n, signs, r, workers) for r in range(signs.rounds)]
        assert_array_equal(np.concatenate(found), 2 * np.sum(vectors @ upper * vectors, axis=1))


@pytest.mark.parametrize("n", [0, 1, 31, 33, 2500])
def test_power_sums_and_moments(n, rng):
    values = rng.random(n) ** 9 * 1e200
    expected = [np.sum((values / 1e200) ** (2 * k)) for k in range(1, 34)]
    assert_allclose(power_sums(values, 1e200, 33), expected, rtol=1e-13, atol=1e-95)
    rows = 1e6 + rng.standard_normal((3, n + 1))
    mean, stderr, *blocks = block_moments(rows, rows.max(), 0.25)
    assert_allclose(blocks, [rows.mean(1) / 4, rows.std(1) / 4], rtol=1e-13)
    assert_allclose([mean, stderr], [rows.mean() / 4, rows.std(ddof=1) / 4 / np.sqrt(rows.size)], rtol=1e-9)
