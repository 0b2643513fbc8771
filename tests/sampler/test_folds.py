"""From signed sums to dual norms: powers, long running sums and crowded sets, against the signs written out."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hadamard
import structsparse as ss
import twins
from hadamard import assert_within_allowance
from structsparse._sampler import plans

pytestmark = pytest.mark.kernels

DRAWS = 512


def lp_norms(lengths, q):
    top = lengths.max(1)
    if q == 1:
        return top
    p = 1 if q == np.inf else q / (q - 1)
    return top * np.sum((lengths / np.where(top > 0, top, 1)[:, None]) ** p, axis=1) ** (1 / p)


def signed_sums(X):
    return 2 / len(X) * hadamard.signs(len(X), DRAWS, 0) @ X


def sample(X, structure, **options):
    return ss.rademacher_complexity(X, structure, draws=DRAWS, rng=0, **options)


COLUMN_SCALES = {
    "equal": np.ones(300),
    "rising": np.logspace(-25, 9, 300),  # so the reference of the powers is raised again and again
    "falling": np.logspace(9, -25, 300),
    "rising slowly": 1.0001 ** np.arange(300),
    "mostly zero": np.arange(300) % 100 == 99,
    "tiny": np.full(300, 1e-150),
    "huge": np.logspace(100, 150, 300),
}


@pytest.mark.parametrize("q", [1 + 1e-9, 1.00002, 1.01, 1.3, 4 / 3, 1.5, 1.9, 2, 7, np.inf])
@pytest.mark.parametrize("scales", COLUMN_SCALES)
def test_powers_in_float32(scales, q, rng):
    X = rng.standard_normal((20, 1 if scales == "rising slowly" else 300)) * COLUMN_SCALES[scales]
    found, exact = sample(X, ss.L1(), q=q), lp_norms(np.abs(signed_sums(X)), q)
    assert_within_allowance(found, exact)
    assert_allclose(found.samples, exact, rtol=0, atol=3e-6 * exact.max())


@pytest.mark.parametrize("q", [1.001, 1.3, 50])
def test_a_power_alone_is_within_its_share_of_the_allowance(q, rng):
    """The signed sums are exact in float32. The first column sets the reference, and the second is far above it."""
    X = np.zeros((20, 300))
    X[0, 0] = 2.0**-8
    X[:, 1] = rng.integers(-(2**18), 2**18, 20) / 2**10
    found = sample(X, ss.L1(), q=q)
    assert found._allowance > 170 * 2.0**-24 * found.samples.max()
    assert_allclose(found.samples, lp_norms(np.abs(signed_sums(X)), q), rtol=170 * 2.0**-24)


@pytest.mark.parametrize("q", [1, 1.3])
@pytest.mark.parametrize("d", [255, 256, 257, 513, 30000])
def test_a_long_wedge_stays_in_float32(d, q, rng):
    X = rng.standard_normal((20, d)) * np.linspace(1, 3, d)  # so the last prefixes are the largest
    exact = lp_norms(np.sqrt(np.cumsum(signed_sums(X) ** 2, axis=1) / np.arange(1, d + 1)), q)
    found = sample(X, ss.Wedge(), q=q)
    assert_within_allowance(found, exact)
    assert found._allowance < 1000 * 2.0**-24 * exact.max()
    assert_allclose(hadamard.in_float64(X, ss.Wedge(), q=q, draws=DRAWS, rng=0).samples, exact, rtol=1e-12)


def test_a_wedge_whose_terms_one_running_sum_would_swallow():
    X = np.zeros((20, 20000))
    X[0] = 0.99 * 2.0**-12
    X[0, 0] = 1
    exact = lp_norms(np.sqrt(np.cumsum(signed_sums(X) ** 2, axis=1) / np.arange(1, 20001)), np.inf)
    assert_within_allowance(sample(X, ss.Wedge(), q=np.inf), exact)


@pytest.fixture
def folds(monkeypatch):
    """The columns of each fold's plan, and whether the fold is crowded."""
    made, fold = [], plans.Plan.fold

    def spy(plan, draws, p, span, single, crowded=False):
        made.append((plan.columns, crowded))
        return fold(plan, draws, p, span, single, crowded)

    monkeypatch.setattr(plans.Plan, "fold", spy)
    return made


def set_lengths(sums, groups, weights):
    unit = np.abs(sums).max()
    return np.array([np.linalg.norm(sums[:, group] / unit, axis=1) for group in groups]).T * unit / weights


@pytest.mark.parametrize(("order", "increasing"), [("C", True), ("F", False)])
def test_scattered_groups_are_read_in_memory_order_where_gathering_is_slow(order, increasing, rng, folds):
    X, groups = rng.standard_normal((500, 300)), np.split(rng.permutation(300), 30)
    found = sample(np.asarray(X, order=order), ss.Groups([group.tolist() for group in groups]))
    assert_within_allowance(found, set_lengths(signed_sums(X), groups, 1).max(1))
    assert {((np.diff(columns) > 0).all(), crowded) for columns, crowded in folds} == {(increasing, False)}


HOSTILE = {
    "plain": lambda rng, shape: rng.standard_normal(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "mixed columns": lambda rng, shape: rng.standard_normal(shape) * np.logspace(-100, 100, shape[1]),
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-22,
}


@pytest.mark.parametrize("layout", ["C", "CSR"])
@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("d", [300, 1024, 1300])
def test_crowded_sets_go_in_slabs(d, name, layout, rng, folds):
    """The windows open and close within slabs, so that slots change hands there."""
    X = HOSTILE[name](rng, (130, d))
    groups = [rng.choice(d, rng.integers(1, 30), replace=False) for _ in range(200)]
    groups += [np.arange(j, j + 3) for j in range(0, d - 3, 7)]
    weights = 10.0 ** rng.uniform(-0.2, 0.2, len(groups)) * 1e-7
    structure = ss.Groups([group.tolist() for group in groups], weights, uncovered="drop")
    lengths, given = set_lengths(signed_sums(X), groups, weights), twins.LAYOUTS[layout](X)
    for q in (1, 1.3):
        found, exact = sample(given, structure, q=q), lp_norms(lengths, q)
        assert_within_allowance(found, exact)
        assert_array_equal(sample(given, structure, q=q, workers=3).samples, found.samples)
        double = hadamard.in_float64(given, structure, q=q, draws=DRAWS, rng=0)
        assert_allclose(double.samples, exact, rtol=0, atol=1e-12 * exact.max())
    assert {crowded for _, crowded in folds} == {True}


@pytest.mark.parametrize("method", ["iid", "exact"])
def test_slabs_take_signs_that_are_written_out(method, rng, folds):
    X, groups = rng.standard_normal((7, 600)), [rng.choice(600, 9, replace=False) for _ in range(200)]
    structure = ss.Groups([group.tolist() for group in groups], uncovered="drop")
    sums = ss.signed_sums(X, draws=DRAWS, method=method, rng=0) * 2 / 7
    assert_allclose(sample(X, structure, q=1.3, method=method).samples, lp_norms(set_lengths(sums, groups, 1), 1.3))
    assert {crowded for _, crowded in folds} == {True}


def test_batches_of_crowded_sets_over_two_rounds(rng, folds):
    X, groups = rng.standard_normal((130, 140)), [rng.choice(140, 4, replace=False) for _ in range(600)]
    structure = ss.Groups([group.tolist() for group in groups], uncovered="drop")
    found = ss.rademacher_complexity(X, structure, draws=2**16, rng=0)
    sums = ss.signed_sums(X, draws=2**16, rng=0)[::97] / 65
    assert_allclose(found.samples[::97], set_lengths(sums, groups, 1).max(1), rtol=1e-5)
    assert sum(crowded for _, crowded in folds) >= 4


@pytest.fixture
def by_grams(monkeypatch):
    calls, norms_by_forms = [], plans.norms_by_forms
    monkeypatch.setattr(plans, "norms_by_forms", lambda *given: calls.append(1) or norms_by_forms(*given))
    return calls


def pathways(rng, d):
    return [rng.choice(d, size, replace=False) for size in [1, 40, 41, 80, *rng.integers(100, 300, 6)]]


@pytest.mark.parametrize("layout", ["C", "F", "int8", "float32"])
@pytest.mark.parametrize("n", [14, 16, 17])
def test_few_rows_go_by_gram_matrices(n, layout, rng, by_grams):
    X, groups, multipliers = rng.integers(-9, 30, (n, 2000)).astype(float), pathways(rng, 2000), rng.standard_normal(n)
    weights = np.r_[rng.uniform(1, 2, 9), np.inf]
    structure = ss.Groups([group.tolist() for group in groups], weights, uncovered="drop")
    given = np.asarray(X, order=layout) if layout in "CF" else X.astype(layout)
    for q, center, rows in [(1, False, None), (1.3, True, multipliers), (np.inf, True, None)]:
        seen = (X - center * X.mean(0)) * (1 if rows is None else rows[:, None])
        found = sample(given, structure, q=q, center=center, multipliers=rows)
        assert_within_allowance(found, lp_norms(set_lengths(signed_sums(seen), groups, weights), q))
    assert len(by_grams) == 3


@pytest.mark.parametrize(("scale", "runs"), [(1, True), (1e-60, True), (1e120, True), (1e-200, False), (1e200, False)])
def test_gram_matrices_whose_forms_cancel(scale, runs, rng, by_grams):
    """The rows are nearly equal, so a draw with as many signs of each kind is nearly 0."""
    X, groups = (rng.standard_normal(2000) + 1e-9 * rng.standard_normal((16, 2000))) * scale, pathways(rng, 2000)
    found = sample(X, ss.Groups([group.tolist() for group in groups], uncovered="drop"))
    exact = set_lengths(signed_sums(X), groups, 1).max(1)
    assert exact.min() < 1e-8 * exact.max()
    assert np.abs(found.samples - exact).max() < found._allowance
    assert bool(by_grams) == runs


def test_gram_matrices_of_sets_that_fill_their_packs(rng, by_grams):
    X, sizes = rng.standard_normal((21, 705)), [87, 88, 89, 176, 177, 88]
    found = sample(X, ss.Groups.from_sizes(sizes, "sqrt_size"), q=2)
    lengths = set_lengths(signed_sums(X), np.split(np.arange(705), np.cumsum(sizes)[:-1]), np.sqrt(sizes))
    assert by_grams
    assert_allclose(found.samples, lp_norms(lengths, 2), rtol=1e-12)


def test_gram_matrices_over_tasks_threads_and_rounds(rng, by_grams):
    X, structure = rng.standard_normal((20, 3000)), ss.Groups(np.arange(3000) // 20)
    one, three = (ss.rademacher_complexity(X, structure, draws=2**16, rng=0, workers=w) for w in (1, 3))
    sums = hadamard.signs(20, 2**16, 0)[::199] @ X / 10
    assert_allclose(one.samples[::199], np.linalg.norm(sums.reshape(-1, 150, 20), axis=2).max(1), rtol=1e-12)
    assert_array_equal(one.samples, three.samples)
    assert len(by_grams) == 2
    X[3, 5] = np.nan
    with pytest.raises(ValueError, match="X"):
        sample(X, structure)


def test_open_sets_leave_room_for_a_slab_where_the_draws_are_padded(rng):
    count = 110_000
    X, pairs = rng.standard_normal((3, count + 1)), [[0, j + 1] for j in range(count)]
    squares = (ss.signed_sums(X) * 2 / 3) ** 2
    assert_allclose(ss.rademacher_complexity(X, ss.Groups(pairs)).samples ** 2, squares[:, 0] + squares[:, 1:].max(1))


@pytest.mark.parametrize(("n", "crowded"), [(400, False), (4000, True)])
def test_only_tall_data_opens_many_sets_for_the_sake_of_memory_order(n, crowded, rng, folds):
    X, labels = rng.standard_normal((n, 400), np.float32), rng.permutation(400) // 4
    found = ss.rademacher_complexity(X, ss.Groups(labels), draws=2**15, rng=0)
    sums = ss.signed_sums(X[:, np.argsort(labels)], draws=2**15, rng=0)[::97] * 2 / n
    assert_allclose(found.samples[::97], np.linalg.norm(sums.reshape(-1, 100, 4), axis=2).max(1), rtol=1e-5)
    assert {each for _, each in folds} == {crowded}


def test_many_scattered_disjoint_groups_take_one_fold_and_no_slab(rng, folds):
    X, labels = rng.standard_normal((800, 1000), np.float32), rng.permutation(1000) // 2.5
    tracemalloc.start()
    found = ss.rademacher_complexity(X, ss.Groups(labels.astype(int)), draws=2**13, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    groups = [np.flatnonzero(labels == label) for label in range(400)]
    sums = hadamard.signs(800, 2**13, 0)[::97] @ X / 400
    assert_allclose(found.samples[::97], set_lengths(sums, groups, 1).max(1), rtol=1e-5)
    assert [(list(columns), crowded) for columns, crowded in folds] == [(list(range(1000)), True)]
    open_sets = np.cumsum(np.bincount([g[0] for g in groups], None, 1001) - np.bincount([g[-1] + 1 for g in groups]))
    assert peak < open_sets.max() * 4 * 2**13 + 3e6  # a slab would take 5 MB more


def polynomial_in_the_kernel(name):
    source = (Path(__file__).parents[2] / "structsparse_ext/simd/sampler/powers.h").read_text()
    coefficients = re.search(rf"{name}\[\] = {{(.*?)}}", source)[1].replace("f", "").split(",")
    return np.poly1d(np.array(coefficients, np.float32).astype(float))


def test_the_polynomials_errors_are_bounded_between_the_points_of_a_grid_too():
    """Between points h apart, a function is within max(abs(its second derivative)) * h**2 / 8 of their chord."""
    unit, points = 2.0**-24, 1_000_001
    between = 100 * 1e-6**2 / 8 + 1e-14  # the last term covers this test's own rounding
    log2, exp2 = polynomial_in_the_kernel("LOG2") * np.poly1d([1, 0]), polynomial_in_the_kernel("EXP2")
    # These bound the second derivatives of both errors, for arguments within 1/2.
    assert np.poly1d(np.abs(log2.coeffs)).deriv(2)(0.5) + 4 / np.log(2) < 100
    assert 2 * sum(np.poly1d(np.abs(exp2.coeffs)).deriv(order)(0.5) for order in range(3)) * 2**0.5 < 100
    m, f = np.linspace(0.5**0.5 - 1 - unit, 2**0.5 - 1 + unit, points), np.linspace(-0.5, 0.5, points)
    assert np.abs(log2(m) - np.log2(1 + m)).max() + between < 11 * unit
    assert np.abs(exp2(f) / 2**f - 1).max() + between < 3 * unit
