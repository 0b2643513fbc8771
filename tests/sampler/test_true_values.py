"""The sampled dual norms of sums of groups, against bisection on the proximal step and against enumeration."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hadamard
import structsparse as ss
import twins
from hadamard import assert_within_allowance, in_float64
from structsparse._matrix.data import Data
from structsparse._sampler.plans import gathering_cost
from structsparse._statistics import sources

DRAWS = 512
D = 300


def bisected(sums, groups, weights):
    """The least step at which shrinking each group in turn, the smaller ones first, leaves nothing."""
    unit = np.abs(sums).max()
    order = sorted(range(len(groups)), key=lambda g: len(groups[g]))
    # The search is over the bits of a float64, which are in the order of its values.
    low, high = np.zeros(len(sums), np.int64), np.full(len(sums), 1e150).view(np.int64)
    columns = np.ascontiguousarray(sums.T / unit)
    for _ in range(60):
        middle, left = low + (high - low) // 2, columns.copy()
        for g in order:
            part = left[groups[g]]
            length = np.sqrt(np.einsum("ij,ij->j", part, part))
            left[groups[g]] = part * (np.maximum(length - middle.view(float) * weights[g], 0) / (length + 1e-300))
        remains = left.any(0)
        low, high = np.where(remains, middle, low), np.where(remains, high, middle)
    return high.view(float) * unit


def random_forest(width, rng):
    """Nodes have no columns of their own, one or several, and the columns are shuffled."""

    def nested(columns):
        cuts = np.unique(rng.integers(1, len(columns) + 1, 3))
        parts = [part for part in np.split(columns, cuts) if 0 < len(part) < len(columns) and rng.random() < 0.8]
        return [columns.tolist(), *(group for part in parts for group in nested(part))]

    groups = [group for columns in np.array_split(rng.permutation(width), 3) for group in nested(columns)]
    return groups + groups[:2]


def signed_sums(X):
    return 2 / len(X) * hadamard.signs(len(X), DRAWS, 0) @ X


def sample(X, structure, **options):
    return ss.rademacher_complexity(X, structure, **{"draws": DRAWS, "rng": 0} | options)


BINARY = (np.arange(D) - 1) // 2
STRUCTURES = {
    "sparse groups": ss.SparseGroups(np.arange(D) // 10, 0.5, "sqrt_size"),
    "scattered": ss.SparseGroups(np.arange(D) % 30, 0.9),
    "binary": ss.Tree(BINARY),
    "chains": ss.Tree(np.where(np.arange(D) % 30, np.arange(D) - 1, -1), "sqrt_size"),
    "wild weights": ss.Tree(BINARY, 10 ** np.random.default_rng(0).uniform(-3, 3, D)),
    "mixed": ss.SumOfGroups(random_forest(D, np.random.default_rng(0))),
}
HOSTILE = {
    "gaussian": lambda X: X,
    "equal columns": lambda X: X[:, :1] * np.ones(D),  # so all trees tie, and many draws cancel
    "offset": lambda X: X + 1e4,
    "one row dominates": lambda X: X * np.logspace(0, 6, len(X))[:, None],
    "wild columns": lambda X: X * np.logspace(-30, 3, D)[np.arange(D) * 7 % D],
    "mostly zero": lambda X: X * (np.arange(D) % 70 == 69),
}


@pytest.mark.kernels
@pytest.mark.parametrize("data", HOSTILE)
@pytest.mark.parametrize("name", STRUCTURES)
def test_float32_stays_within_its_allowance(name, data, rng):
    X, structure = HOSTILE[data](rng.standard_normal((40, D))), STRUCTURES[name]
    found, exact = sample(X, structure), ss.dual_norm(signed_sums(X), structure)
    assert not found.is_surrogate
    assert_within_allowance(found, exact)
    assert_allclose(found.samples, exact, rtol=0, atol=5e-6 * exact.max())
    assert_allclose(in_float64(X, structure, draws=DRAWS, rng=0).samples, exact, rtol=0, atol=1e-11 * exact.max())
    assert_allclose(found._sensitivity, ss.dual_norm(np.linalg.norm(X, axis=0), structure) / 20, rtol=1e-4)
    assert found._sensitivity >= ss.dual_norm(np.linalg.norm(X, axis=0), structure) / 20


@pytest.mark.kernels
def test_the_roundings_along_a_chain_are_within_their_count(rng):
    """The signed sums are exact in float32, and the last column passes every node, which takes little off it."""
    X = np.zeros((20, D))
    X[:8] = rng.integers(-100, 100, (8, D)) * np.r_[np.ones(D - 1), 1024]
    structure = ss.Tree(np.arange(D) - 1, np.r_[1, np.full(D - 1, 1e-4)])
    found = ss.rademacher_complexity(X, structure, draws=DRAWS, rng=0)
    errors = np.abs(found.samples / ss.dual_norm(signed_sums(X), structure) - 1)
    count = structure._family(D)._held_plan().longest_sum / 2
    assert found._allowance and 4 < errors.max() * 2**24 < count == 4 * (D - 1) + 3.5 + 68


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "scale", "spread"), [(0, 1, 0), (1, 1, 2), (2, 1e-200, 1), (3, 1e200, 1), (4, 1, 60)])
def test_enumeration_equals_bisection(seed, scale, spread):
    rng = np.random.default_rng(seed)
    groups = random_forest(24, rng)
    X, weights = rng.standard_normal((7, 24)) * scale, 10 ** rng.uniform(-spread, spread, len(groups))
    found = ss.rademacher_complexity(X, ss.SumOfGroups(groups, weights))
    truth = bisected(twins.all_signs(7) @ X, groups, weights).mean() * 2 / 7
    assert found.method == "exact" and found.lower(0.05) <= truth <= found.upper(0.05) <= truth * (1 + 1e-12)
    assert truth <= found._ceiling


@pytest.mark.kernels
@pytest.mark.parametrize("scale", [1e-240, 1e-25, 1e25, 1e290])
def test_data_outside_the_range_of_float32(scale, rng):
    X, structure = rng.standard_normal((40, D)), STRUCTURES["binary"]
    found, plain = sample(X * scale, structure), sample(X, structure)
    assert_allclose(found.samples / scale, plain.samples, rtol=1e-5)
    assert_allclose(found.upper(0.05) / scale, plain.upper(0.05), rtol=1e-3)


def test_zeros_dropped_columns_and_bad_data(rng):
    X, structure = rng.standard_normal((40, D)), ss.SparseGroups(np.arange(D) // 10, 0.5, {0: np.inf, 1: 0})
    assert_allclose(sample(X, structure).samples, ss.dual_norm(signed_sums(X), structure), rtol=1e-5)
    assert sample(0 * X, structure).upper(0.05) == 0
    assert sample(X, ss.SparseGroups([[0, 1]], 0.5, uncovered="unpenalized")).lower(0.05) == np.inf
    for column, value in ((3, np.nan), (50, np.nan), (50, np.inf)):
        bad = X.copy()
        bad[2, column] = value
        with pytest.raises(ValueError, match=f"row 2, column {column}"):
            sample(bad, structure)


@pytest.mark.parametrize("name", ["scattered", "mixed"])
def test_every_input_gives_the_true_value(name, rng, tmp_path, monkeypatch):
    da = pytest.importorskip("dask.array")
    X, structure = rng.integers(0, 3, (400, D)) * (rng.random((400, D)) < 0.5) * 1.0, STRUCTURES[name]
    multipliers = rng.standard_normal(400)
    exact = ss.dual_norm(signed_sums((X - X.mean(0)) * multipliers[:, None]), structure)
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(sources, "LARGE_MAP", 0)
    mapped, chunked = np.load(tmp_path / "X.npy", "r"), da.from_array(X, (150, D))
    forms = X, np.asfortranarray(X), X.astype(np.int8), sparse.csr_array(X), sparse.csc_array(X), mapped, chunked
    results = [sample(form, structure, center=True, multipliers=multipliers) for form in forms]
    for found in results:
        assert_allclose(found.samples, exact, rtol=1e-5)
        assert_allclose(found.lower(0.05), results[0].lower(0.05), rtol=1e-3)
    streamed = ss.Accumulator(structure, draws=DRAWS, rng=0).add(X[:100]).add(X[100:]).complexity()
    assert_allclose(streamed.upper(0.05), in_float64(X, structure, draws=DRAWS, rng=0).upper(0.05), rtol=1e-9)
    independent = ss.dual_norm(ss.signed_sums(X, draws=100, method="iid", rng=0), structure) / 200
    assert_allclose(sample(X, structure, draws=100, method="iid").samples, independent, rtol=1e-11)


def test_scattered_trees_are_read_in_memory_order(rng):
    family = STRUCTURES["scattered"]._family(D)
    spare_rows = gathering_cost(Data(np.zeros((400, D)))) // 4096
    assert_array_equal(family._held_plan(spare_rows).columns, np.arange(D))
    assert_array_equal(family._held_plan().columns[:3], [0, 30, 60])


@pytest.mark.kernels
def test_tasks_and_rounds_give_the_same_bits_on_any_workers(rng):
    X, structure = rng.standard_normal((30, 900)), ss.SparseGroups(np.arange(900) // 7, 0.5)
    one, three = (sample(X, structure, draws=65536, workers=workers) for workers in (1, 3))
    assert len(structure._family(900)._held_plan().waves(96, 32768, True)) == 3
    assert_array_equal(one.samples, three.samples)
    rows = 2 / 30 * hadamard.signs(30, 65536, 0)[::257] @ X
    assert_allclose(one.samples[::257], ss.dual_norm(rows, structure), rtol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_a_large_tree_takes_windows_of_the_draws(layout, rng):
    X, structure = rng.standard_normal((30, 6000)), ss.Tree((np.arange(6000) - 1) // 8)
    assert len(structure._family(6000)._held_plan().waves(1, 4096, True)[0]) == 3
    tracemalloc.start()
    found = sample(layout(X), structure, draws=4096)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = 2 / 30 * hadamard.signs(30, 4096, 0)[::31] @ X
    assert found._allowance and peak < 64e6
    assert_allclose(found.samples[::31], ss.dual_norm(rows, structure), rtol=1e-5)


def test_the_limits_cover_the_enumerated_complexity(rng):
    X, structure = rng.standard_normal((13, 15)), ss.Tree(BINARY[:15])
    truth = ss.dual_norm(twins.all_signs(13) @ X, structure).mean() * 2 / 13
    results = [sample(X, structure, draws=256, method="hadamard", rng=seed) for seed in range(100)]
    assert sum(not found.lower(0.05) <= truth <= found.upper(0.05) for found in results) <= 3
    close = sample(X, structure, method="hadamard", rtol=0.02)
    assert close.lower(0.05) <= truth <= close.upper(0.05) <= 1.02 * close.lower(0.05)
    assert_allclose(ss.bounds.compare(X, structure).complexity.estimate, truth, rtol=1e-12)


def test_a_certificate_pays_for_the_true_complexity(rng):
    X, structure = rng.standard_normal((2000, 63)), ss.Tree(BINARY[:63])
    y = X[:, 0] > 0
    fit = ss.solve(X, y, structure, 0.05, loss="logistic")
    sampled, bounded = (ss.certify(fit, X, y, method="rademacher", sampled=each, rng=0) for each in (True, False))
    assert sampled.bound < bounded.bound
    ratio = sampled.terms["complexity"] / ss.rademacher_complexity(X, structure, rng=0).estimate
    radius = 2 ** (np.floor(4 * np.log2(ratio)) / 4)  # the classes' radii lie on this grid
    assert 1 < ratio / radius < 1.06


WINDOWS = [list(range(j, j + 6)) for j in range(0, 15, 2)]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("structure", "scale"),
    [
        (ss.SumOfGroups(WINDOWS), 1),
        (ss.SparseGroups(WINDOWS, 0.5, "sqrt_size"), 1e-200),
        (ss.SumOfGroups(WINDOWS, [1e-6, 1, 1e6, 0, 3, 1e-3, 1, np.inf]), 1e200),
    ],
)
def test_rtol_brackets_groups_that_overlap_in_part(structure, scale, rng):
    X = rng.standard_normal((5, 20)) * scale
    X[4] = X[3]
    X[:, 7] = 0
    truth = ss.dual_norm(twins.all_signs(5)[:16] @ X, structure).mean() * 2 / 5
    bound, close = ss.rademacher_complexity(X, structure), ss.rademacher_complexity(X, structure, rtol=1e-3)
    assert bound.is_surrogate and "rtol" in str(bound) and "Upper bound" in str(bound) and bound.estimate >= truth
    assert not close.is_surrogate and "surrogate" not in str(close)
    assert close.lower(0.05) <= truth <= close.upper(0.05) <= 1.001 * close.lower(0.05)
    assert ss.rademacher_complexity(X, structure).is_surrogate  # the structure has not kept the tolerance


def test_bracketed_draws_from_other_signs_and_inputs(rng):
    da = pytest.importorskip("dask.array")
    X, structure = rng.standard_normal((11, 20)), ss.SumOfGroups(WINDOWS)
    exact = ss.rademacher_complexity(X, structure, rtol=1e-3)
    forms = X, sparse.csr_array(X), da.from_array(X, (4, 20))
    results = [sample(form, structure, method="hadamard", rtol=0.05) for form in forms]
    for found in (*results, sample(X, structure, method="iid", rtol=0.05)):
        assert found.lower(0.05) <= exact.estimate <= found.upper(0.05) <= 1.05 * found.lower(0.05)
    for found in results:
        assert_allclose(found.samples, results[0].samples, rtol=1e-6)
    assert_array_equal(sample(X, structure, method="hadamard", rtol=0.05, workers=2).samples, results[0].samples)


def random_overlaps(count):
    """Few columns in many groups, so that some columns share all their groups, and some groups have one column."""
    rng = np.random.default_rng(0)
    for case in range(count):
        d, m = rng.integers(4, 40), rng.integers(3, 16)
        groups = [rng.choice(d, rng.integers(1, d // 2 + 2), replace=False) for _ in range(m)]
        X = rng.standard_normal((7, d))
        if case % 3:
            X = X * 10 ** rng.uniform(-2, 2, d) if case % 3 == 1 else np.round(0.7 * X)
        yield X, groups, 10 ** (rng.uniform(-1, 1, m) * [0, 0, 1, 3][case % 4])


@pytest.mark.kernels
@pytest.mark.parametrize("l1_ratio", [0, 0.3, 0.99])
def test_each_bracketed_draw_is_within_its_share_of_rtol(l1_ratio):
    for X, groups, weights in random_overlaps(12):
        structure = ss.SparseGroups(groups, l1_ratio, weights, uncovered="singletons")
        exact = ss.dual_norm(ss.signed_sums(X[:3]), structure) * 2 / 3
        for rtol in (0.5, 1e-4):
            assert_allclose(ss.rademacher_complexity(X[:3], structure, rtol=rtol).samples, exact, rtol=rtol / 16)


@pytest.mark.kernels
def test_brackets_close_where_groups_nearly_tie():
    for X, groups, weights in random_overlaps(180):
        found = ss.rademacher_complexity(X, ss.SumOfGroups(groups, weights, uncovered="drop"), rtol=1e-4)
        assert found.upper(0.05) <= (1 + 1e-4) * found.lower(0.05)


def test_a_bracket_that_cannot_close_is_refused(rng):
    X = rng.standard_normal((5, 20))
    with pytest.raises(ValueError, match="raise rtol"):
        ss.rademacher_complexity(X, ss.SumOfGroups(WINDOWS), rtol=1e-15)
    with pytest.raises(ValueError, match="weights"):
        ss.rademacher_complexity(X, ss.SumOfGroups(WINDOWS, np.logspace(-50, 0, 8)), rtol=0.1)
