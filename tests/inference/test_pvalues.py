"""`group_pvalues`: against a NumPy twin, by enumeration of its level, and on the inputs that people have."""

import dataclasses
import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import structsparse as ss
from structsparse._matrix.data import Data
from structsparse._sampler import flips
from structsparse._sampler.signs import draw_key
from structsparse.inference import resampling, step_down
from structsparse.inference.responses import response

METHODS = ["permutation", "paired"]
SETS = [[0, 1, 2], [2, 3], [4], [5, 6, 7, 8], [0, 8], [9, 10, 11]]
GROUPS = ss.Groups(SETS)


def sample(n=41, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(n, 12)) * (rng.random((n, 12)) < 0.7)
    X[:, 3] = 1e3 + rng.standard_normal(n)
    return X, X[:, 0] + X[:, 3] + 2 * rng.standard_normal(n)


def flip_matrix(group, rows):
    """(draws, rows), as the kernel applies them."""
    samplers = (group.sampler(r, np.ones(rows)) for r in range(group.draws // group.per_round))
    return np.hstack([group.sums(sampler, Data(np.eye(rows)), np.ones(rows))[0] for sampler in samplers]).T


def twin(X, y, method, draws, seed, loss=None):
    """The definition, on the same draws."""
    found = response(y, loss, len(X))
    if method == "paired":
        pairs = resampling.Pairs(Data(X), found, draws, draw_key(seed))
        D = (X[pairs.high] - X[pairs.low]) * (y[pairs.high] - y[pairs.low])[:, None]
        squares = (flip_matrix(pairs.flips, len(D)) @ D) ** 2 / (D**2).sum(0)
    else:
        shuffles = resampling.Permutations(Data(X), found, draws, draw_key(seed))
        orders = np.vstack([shuffles.orders(r) for r in range(-(-draws // shuffles.per_round))])
        if loss == "multinomial":  # from the analysis of variance
            ratios = np.array([stats.f_oneway(*(X[y[o] == k] for k in range(3))).statistic for o in orders])
            squares = len(X) * ratios / (ratios + (len(X) - 3) / 2) / 2
        else:
            Y = stats.zscore(y.reshape(len(X), -1))
            squares = (np.einsum("jik,ic->jck", Y[orders], stats.zscore(X)) ** 2).mean(2) / len(X)
    roots = np.cbrt(np.transpose([squares[:, members].mean(1) for members in SETS]))
    T = (roots - roots.mean(0)) / np.hypot(roots.std(0), 1e-3)
    raw = np.array([np.mean(T[:, T[0] <= t].max(1) >= t - 1e-9) for t in T[0]])
    return [raw[T[0] >= t].max() for t in T[0]], T[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, pd.DataFrame])
def test_it_follows_its_definition(method, layout):
    X, y = sample()
    given = layout(X)
    found = ss.group_pvalues(given, y, GROUPS, draws=2048, method=method, rng=3)
    pvalues, statistics = twin(X, y, method, 2048, 3)
    assert found.method == method and found.pvalues.tolist() == pvalues and len(set(pvalues)) > 3
    np.testing.assert_allclose(found.statistics, statistics, atol=1e-7)
    assert np.array_equal(given.toarray() if sparse.issparse(given) else given, X)


def test_several_responses_and_classes():
    X, y = sample()
    outputs = np.column_stack([y, 1e6 * X[:, 5] + 1e6 * y])
    classes = np.digitize(y, np.quantile(y, [0.2, 0.5]))
    for target, loss in [(outputs, None), (classes, "multinomial")]:
        found = ss.group_pvalues(X, target, GROUPS, draws=60, loss=loss, rng=1)
        pvalues, statistics = twin(X, target, "permutation", 60, 1, loss)
        assert found.pvalues.tolist() == pvalues
        np.testing.assert_allclose(found.statistics, statistics, atol=1e-7)
    as_text = ss.group_pvalues(X, np.array(["a", "b", "c"])[classes], GROUPS, draws=60, rng=1)
    assert as_text.response == "classes" and np.array_equal(as_text.pvalues, found.pvalues)


@pytest.mark.parametrize("method", METHODS)
def test_small_tiles_computed_twice_give_the_same(method, monkeypatch):
    X, y = sample()
    monkeypatch.setattr(resampling, "CHUNK", 80)
    monkeypatch.setattr(flips, "MAX_BLOCK", 64)
    monkeypatch.setattr(step_down, "TILE", 128)
    monkeypatch.setattr(step_down, "MAX_KEPT", 0)
    found, threaded = (ss.group_pvalues(X, y, GROUPS, draws=256, method=method, rng=2, workers=w) for w in (1, 3))
    assert found.pvalues.tolist() == twin(X, y, method, 256, 2)[0] == threaded.pvalues.tolist()
    assert np.array_equal(found.statistics, threaded.statistics)


def test_the_flips_form_a_group_across_rounds(monkeypatch):
    monkeypatch.setattr(flips, "MAX_BLOCK", 64)
    signs = flip_matrix(flips.FlipGroup(200, 40, key=7), 40)
    assert signs.shape == (256, 40) and (signs[0] == 1).all() and len(np.unique(signs, axis=0)) == 256
    for j in range(256):
        assert np.array_equal(signs * signs[j], signs[np.arange(256) ^ j])


def test_the_paired_level_is_exact_over_an_orbit_with_a_true_group_and_ties(rng):
    n, draws = 20, 64
    y = np.arange(n) // 10 * 1.0
    X = np.column_stack([y + 0.3 * rng.standard_normal(n), rng.choice([0.1, 0.2, 0.7], (n, 5))])
    groups = ss.Groups([[0, 1], [1, 2], [2, 3, 4], [5]])
    pairs = resampling.Pairs(Data(X), response(y, None, n), draws, draw_key(0))
    least = []
    for signs in flip_matrix(pairs.flips, n // 2):
        low, high = pairs.low[signs < 0], pairs.high[signs < 0]
        swapped = X.copy()
        swapped[np.r_[low, high], 1:] = X[np.r_[high, low], 1:]
        least.append(ss.group_pvalues(swapped, y, groups, draws=draws, method="paired", rng=0).pvalues[1:].min())
    assert (np.sort(least) >= np.arange(1, draws + 1) / draws).all() and min(least) <= 0.05


def test_the_permutation_level_is_exact_over_all_orders_with_a_true_group(monkeypatch, rng):
    orders = np.array(list(itertools.permutations(range(5))))
    monkeypatch.setattr(resampling.Permutations, "orders", lambda self, round: orders)
    y = np.array([0.1, 0.2, 0.3, 0.7, 1.9])
    null = np.array([[0.1, 0.1, 0.3, 0.6, 0.7], [0.3, 0.1, 0.2, 0.2, 5], [1, 0, 0, 0, 0]]).T
    groups = ss.Groups([[0], [1, 2], [2], [3]])
    least = [
        ss.group_pvalues(np.column_stack([y, null[order]]), y, groups, draws=120).pvalues[1:].min() for order in orders
    ]
    assert (np.sort(least) >= np.arange(1, 121) / 120).all() and min(least) <= 0.05


def test_the_orders_are_uniform_within_strata():
    y = np.column_stack([np.arange(1, 6), np.ones(5), [1, 0, 1, 0, 1]])
    orders = resampling.Permutations(Data(np.eye(5)), response(y, "cox", 5), 1024, 0).orders(0)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert (y[orders, 2] == y[:, 2]).all() and len(counts) == 12 and stats.chisquare(counts).pvalue > 1e-3


def test_ties_that_rounding_would_break_count_as_reaching(monkeypatch):
    tenths = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13])
    y = np.array([0, 1, 0, 0, 0, 1, 1, 0, 1, 0, 1, 1.0])
    orders = resampling.Permutations(Data(y[:, None]), response(y, None, 12), 1024, draw_key(0)).orders(0)
    exact = np.abs((2 * y[orders] - 1) @ tenths)

    def pvalues():
        return {ss.group_pvalues(tenths[:, None] / k, y, ss.L1(), draws=1024, rng=0).pvalues[0] for k in (10, 7, 3)}

    assert pvalues() == {np.mean(exact >= exact[0])}
    monkeypatch.setattr(step_down.Roots, "error", 0.0)
    assert min(pvalues()) < np.mean(exact >= exact[0])


def test_survival_scores_give_the_log_rank_statistic(rng):
    times, events, arm = rng.integers(1, 9, 60), rng.random(60) < 0.7, np.arange(60) % 2
    excess = sum(
        arm[(times == t) & events].sum() - ((times == t) & events).sum() * arm[times >= t].mean() for t in set(times)
    )
    hazards = np.array(
        [sum(((times == s) & events).sum() / (times >= s).sum() for s in set(times) if s <= t) for t in times]
    )
    scores = response(np.column_stack([times, events]), "cox", 60).scores[:, 0]
    assert scores @ arm * np.linalg.norm(events - hazards) == pytest.approx(excess)


@pytest.mark.parametrize(
    "declared",
    [
        pd.Categorical,
        lambda codes: pd.Series(codes / 2, dtype="category"),
        lambda codes: pa.array(codes).dictionary_encode(),
        lambda codes: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(codes).dictionary_encode())),
    ],
)
def test_a_categorical_response_is_classes_whatever_its_codes(declared, rng):
    codes = np.arange(60) % 3
    X = rng.standard_normal((60, 2)) + np.outer(codes == 1, [2, 0])
    found = ss.group_pvalues(X, declared(codes), ss.L1(), draws=256, rng=0)
    expected = ss.group_pvalues(X, codes, ss.L1(), draws=256, rng=0, loss="multinomial")
    assert found.statistics.tolist() == expected.statistics.tolist() and found.pvalues[0] == 1 / 256


def test_survival_in_all_its_forms_and_strata_as_confounders(rng):
    site = np.arange(200) % 2
    X = rng.standard_normal((200, 2)) + np.outer(site, [0, 3])
    y = pd.DataFrame({"event": rng.random(200) < 0.8, "time": rng.exponential(np.exp(X[:, 0] + 3 * site))})
    options = {"draws": 512, "rng": 0}
    pooled = ss.group_pvalues(X, y, ss.L1(), loss="cox", **options)
    records = ss.group_pvalues(X, y.to_records(index=False), ss.L1(), **options)
    assert records.response == "survival" and np.array_equal(records.statistics, pooled.statistics)
    assert pooled.significant().tolist() == [0, 1]
    assert ss.group_pvalues(X, y, ss.L1(), loss="cox", method="paired", **options).significant().tolist() == [0, 1]
    y["stratum"] = np.array(["north", "south"])[site]
    assert ss.group_pvalues(X, y, ss.L1(), loss=ss.losses.Cox(), **options).significant().tolist() == [0]
    with pytest.raises(ValueError, match="cannot take strata"):
        ss.group_pvalues(X, y, ss.L1(), loss="cox", method="paired")
    with pytest.raises(ValueError, match="pass loss='cox' or loss='squared'"):
        ss.group_pvalues(X, y, ss.L1())


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from(METHODS), st.sampled_from([np.array, sparse.csc_array]))
def test_units_do_not_matter(seed, method, layout):
    X, y = sample(25, seed)
    units = 10.0 ** np.random.default_rng(seed).integers(-290, 290, 13) * (-1) ** np.arange(13)
    plain = ss.group_pvalues(X, y, GROUPS, draws=64, method=method, rng=seed)
    scaled = ss.group_pvalues(layout(X * units[:12]), y * units[12], GROUPS, draws=64, method=method, rng=seed)
    assert np.array_equal(plain.pvalues, scaled.pvalues)


@given(st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=30), st.randoms())
def test_the_scores_follow_a_reordering_to_the_bit(values, random):
    y = np.array(values)
    order = random.sample(range(len(y)), len(y))
    for target, loss in [(y, None), (y // 4e8, "multinomial"), (ss.Survival(abs(y), y > 0, strata=y < -9), "cox")]:
        assert np.array_equal(
            response(target, loss, len(y)).scores[order], response(target[order], loss, len(y)).scores
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_constant_columns_and_dropped_groups_change_nothing(method, layout):
    X, y = sample()
    options = {"draws": 128, "method": method, "rng": 0}
    wider = np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X)), y])
    groups = ss.Groups([[*SETS[0], 12], *SETS[1:], [12], [13], [14]], [1, 0, 5, 1, 1, 1, 1, 1, np.inf])
    found = ss.group_pvalues(layout(wider), y, groups, **options)
    assert found.pvalues.tolist() == [*ss.group_pvalues(X, y, GROUPS, **options).pvalues, 1, 1, 1]
    assert (ss.group_pvalues(layout(X), np.full(len(X), 0.1), GROUPS, **options).pvalues == 1).all()
    assert (ss.group_pvalues(layout(0 * X), y, GROUPS, **options).pvalues == 1).all()
    only_the_middle_row = layout(np.array([[0.0], [1], [0]]))
    assert ss.group_pvalues(only_the_middle_row, [1, 2, 3], ss.L1(), **options).pvalues[0] == 1


@pytest.mark.parametrize("method", METHODS)
def test_float32_and_far_means_lose_nothing(method):
    X, y = sample()
    X = np.round(X * 8)
    options = {"draws": 128, "method": method, "rng": 0}
    expected = ss.group_pvalues(X, y, GROUPS, **options).pvalues
    for other in (X.astype(np.float32), X.astype(int), X + 1e12, sparse.csr_array(X + 1e12)):
        assert np.array_equal(ss.group_pvalues(other, y, GROUPS, **options).pvalues, expected)


def test_auto_looks_only_at_the_values_of_y(rng):
    def method(y):
        return ss.group_pvalues(rng.standard_normal((len(y), 1)), y, ss.L1(), draws=2).method

    normal = rng.standard_normal(1001)
    assert {method(y) for y in (normal, np.sort(normal), normal > 0)} == {"paired"}
    others = normal[:999], normal > 1, np.exp(normal), np.column_stack([normal, normal**2])
    assert {method(y) for y in others} == {"permutation"}


def test_tables_and_gene_sets(tmp_path):
    X, y = sample(80)
    table = pd.DataFrame(X, columns=[f"G{j}" for j in range(12)])
    lines = [f"P{k}\tna\t" + "\t".join(f"G{j}" for j in members) for k, members in enumerate(SETS)]
    (tmp_path / "p.gmt").write_text("\n".join(lines))
    labels = pd.Series(np.where(y > np.median(y), "ill", "well"), dtype="category")
    expected = ss.group_pvalues(X, y <= np.median(y), GROUPS, draws=200, rng=0).pvalues
    found = ss.group_pvalues(table.iloc[:, ::-1], labels, ss.Groups.from_gmt(tmp_path / "p.gmt"), draws=200, rng=0)
    assert found.names == tuple(f"P{k}" for k in range(6)) and np.array_equal(found.pvalues, expected)
    for structure in (ss.SparseGroups(SETS, 0.5), ss.SparseGroups(SETS, 1), ss.SumOfGroups(SETS)):
        assert np.array_equal(ss.group_pvalues(X, labels, structure, draws=200, rng=0).pvalues, expected)
    assert ss.group_pvalues(table, X[:, 0] + X[:, 3], ss.L1(), draws=200, rng=0).significant_names(0.01) == ["G0", "G3"]
    assert ss.group_pvalues(table, y, ss.Euclidean(), draws=200, rng=0).pvalues.tolist() == [1 / 200]
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        ss.group_pvalues(table, labels[::-1], GROUPS, draws=2)


def test_the_result_is_frozen_pickles_and_prints():
    X, y = sample(80)
    table = pd.DataFrame(X, columns=["<b>x</b>", *"abcdefghijk"])
    found = pickle.loads(pickle.dumps(ss.group_pvalues(table, y, ss.L1(), draws=300, rng=0)))
    assert "<b>x</b>  0.00334" in repr(found) and "and 2 more" in repr(found)
    assert "&lt;b&gt;x" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert not found.pvalues.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.method = "other"


def test_memory_does_not_grow_with_groups_times_draws(rng):
    X = rng.standard_normal((20, 3000))
    tracemalloc.start()
    ss.group_pvalues(X, X[:, 0], ss.L1(), draws=4096, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 4096 * 8 / 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "one_sample"}, "method must be one of"),
        ({"draws": 1}, "draws must be at least 2"),
        ({"draws": 2**30}, "draws is .* past the limit"),
        ({"loss": "probit"}, "loss must be one of"),
        ({"structure": ss.Wedge()}, "needs groups of columns.*Wedge"),
        ({"y": np.arange(5)}, "y must have one entry or row per row"),
        ({"y": [1, 2, 3, 4, 5, np.nan]}, "y contains NaN at index 5"),
        ({"y": ["a", "b", None, "a", "b", "a"]}, "missing label"),
        ({"y": ["1.5", "2", "#DIV/0!", "4", "5", "6"]}, "y is text, and most of its values differ"),
        ({"y": list("aabbcc"), "method": "paired"}, "cannot take more than two classes"),
        ({"y": np.arange(12).reshape(6, 2), "method": "paired"}, "cannot take several responses"),
        ({"X": np.diag([1, 1, np.nan, 1, 1, 1])}, "X contains NaN at row 2, column 2"),
        ({"X": sparse.csr_array(np.diag([1, 1, np.inf, 1, 1, 1])), "method": "paired"}, "X contains infinity"),
        ({"X": np.eye(6) * 1.7e308}, "X is too large"),
        ({"X": [[1.0]], "y": [1]}, "at least 2 rows"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        ss.group_pvalues(**{"X": np.eye(6), "y": np.arange(6), "structure": ss.L1()} | changes)
