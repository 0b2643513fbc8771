"""`stability_selection`: against fine paths on the same halves, its bound, and awkward half-samples."""

import dataclasses
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import structsparse as ss
from structsparse._sampler.signs import draw_key
from structsparse.inference.halves import Race, halves

N = 81
LABELS = np.arange(24) // 2
GROUPS = ss.Groups(LABELS)


def sample(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, 24))
    return X, 2 * X[:, 0] + X[:, 2] + rng.standard_normal(N)


@pytest.fixture
def seen(monkeypatch):
    """The rows of each half that is fitted, and what it chose."""
    calls = []
    on = Race.on
    monkeypatch.setattr(Race, "on", lambda self, rows: calls.append((rows, on(self, rows))) or calls[-1][1])
    return calls


def first_to_enter(X, y, structure, count, **options):
    """From a fine path, and by bisection with cold fits where that is not fine enough."""
    entered = set()
    for fit in ss.path(X, y, structure, n_alphas=40, eps=0.05, **options):
        if len(entered.union(fit.selected)) >= count:
            break
        entered.update(fit.selected)
        above = fit.alpha
    below = fit.alpha
    while (found := len(entered.union(fit.selected))) != count:
        above, below = (above, fit.alpha) if found > count else (fit.alpha, below)
        fit = ss.solve(X, y, structure, (above + below) / 2, **options)
    return list(entered.union(fit.selected))


class Quartic(ss.losses.Loss):
    def value(self, y, scores):
        return (y - scores) ** 2 / 2 + (y - scores) ** 4 / 40

    def gradient(self, y, scores):
        return (scores - y) + (scores - y) ** 3 / 10


X0, Y0 = sample()
TIMES = np.column_stack([np.exp(-Y0), np.arange(N) % 4 > 0, np.arange(N) % 3 > 0])
CASES = {
    "squared": (Y0, GROUPS, {}),
    "outputs": (np.column_stack([Y0, X0[:, 4] + Y0]), GROUPS, {}),
    "logistic": (np.where(Y0 > 1, "ill", "well"), GROUPS, {"loss": "logistic", "standardize": False}),
    "hinge": (Y0 > 0, GROUPS, {"loss": "smooth_hinge"}),
    "multinomial": (np.digitize(Y0, [-1, 1]), GROUPS, {"loss": "multinomial"}),
    "poisson": (np.round(np.exp(Y0 / 3)), GROUPS, {"loss": "poisson", "offset": X0[:, 5] / 9}),
    "huber": (Y0, ss.L1(), {"loss": "huber", "sample_weight": np.arange(N) % 3}),
    "cox": (TIMES, GROUPS, {"loss": "cox"}),
    "own loss": (Y0, GROUPS, {"loss": Quartic()}),
    "overlap": (Y0, ss.Groups([range(j, j + 4) for j in range(0, 21, 2)]), {"fit_intercept": False, "ridge": 0.1}),
    "sparse groups": (Y0, ss.SparseGroups(LABELS, 0.5), {"positive": True}),
    "orthonormal": (Y0, GROUPS, {"standardize": "groups"}),
    "mix": (Y0, GROUPS, {"mix": 0.5}),
    "mcp": (Y0, GROUPS, {"penalty": "mcp"}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_half_chooses_the_first_groups_of_its_own_path(case, seen):
    y, structure, options = CASES[case]
    # So few alphas that several groups enter at a step, which must then be refined.
    found = ss.stability_selection(X0, y, structure, max_groups=3, pairs=1, n_alphas=8, rng=0, **options)
    counts = np.zeros(len(found.names))
    for rows, _ in seen:
        own = {name: value[rows] if isinstance(value, np.ndarray) else value for name, value in options.items()}
        counts[first_to_enter(X0[rows], y[rows], structure, 3, **{"standardize": True} | own)] += 1
    assert np.array_equal(found.frequencies, counts / 2) and found.mean_groups == 3


def test_a_half_ignores_the_other_rows(seen):
    ss.stability_selection(X0, Y0, GROUPS, pairs=1, n_alphas=4, rng=0)
    (rows, choice), (others, _) = seen
    X, y = X0.copy(), Y0.copy()
    y[others] = 1e9 * X[others, 20]
    ss.stability_selection(X, y, GROUPS, pairs=1, n_alphas=4, rng=0)
    assert np.array_equal(seen[2][0], rows) and np.array_equal(seen[2][1].groups, choice.groups)
    assert seen[3][1].groups[10] and choice.groups.sum() == 2


def test_halves_are_disjoint_and_alike():
    strata = [np.arange(7), np.arange(7, 11)]
    drawn = np.array(list(halves(strata, 400, draw_key(0))))
    assert drawn.shape == (800, 5) and ((drawn < 7).sum(1) == 3).all()
    assert all(len(set(pair)) == 10 for pair in drawn.reshape(400, 10))
    np.testing.assert_allclose(np.bincount(drawn[::2].ravel()) / 400, [3 / 7] * 7 + [0.5] * 4, atol=0.08)


def test_the_bound_holds_in_simulation():
    rng = np.random.default_rng(0)
    false, true = [], []
    for _ in range(40):
        X = rng.standard_normal((60, 20))
        y = X[:, 0] + rng.standard_normal(60) > 0.6
        found = ss.stability_selection(X, y, ss.L1(), loss="logistic", max_groups=3, pairs=2, threshold=0.75, rng=rng)
        false.append(np.sum(found.selected > 0))
        true.append(0 in found.selected)
    assert found.bound == 0.9 and 0 < np.mean(false) <= found.bound and np.mean(true) > 0.8


def test_by_default_units_and_sizes_favour_no_group(rng):
    labels = np.repeat(np.arange(40), [15] * 3 + [1] * 37)
    X = rng.standard_normal((100, len(labels)))
    y = X[:, -1] + rng.standard_normal(100)
    found = ss.stability_selection(X, y, ss.Groups(labels), pairs=10, rng=0)
    assert 39 in found.selected and found.frequencies[:3].max() < 0.3 and found.bound == 0.8 and not found.refutation
    rescaled = X * 10.0 ** rng.integers(-6, 7, len(labels)) + 1
    explicit = ss.stability_selection(rescaled, y, ss.Groups(labels, "sqrt_size"), pairs=10, rng=0)
    assert np.array_equal(explicit.frequencies, found.frequencies)


@pytest.mark.parametrize("loss", ["squared", "logistic", "cox"])
@pytest.mark.parametrize("cause", ["size", "units"])
def test_a_shuffled_y_refutes_the_bound(cause, loss, rng):
    labels = np.repeat(np.arange(40), [15 if cause == "size" else 1] * 2 + [1] * 38)
    X = rng.standard_normal((80, len(labels))) * np.where(labels < 2, 100 if cause == "units" else 1, 1)
    noise = rng.standard_normal(80)
    y = {"squared": noise, "logistic": noise > 0, "cox": ss.Survival(np.exp(noise), np.arange(80) % 3 > 0)}[loss]
    found = ss.stability_selection(X, y, ss.Groups(labels, 1), loss=loss, standardize=False, pairs=2, rng=0)
    assert found.bound == np.inf and re.search("favoured (0, 1|1, 0):", found.refutation)
    assert "no bound" in repr(found) and "Shah" not in repr(found)


def test_strong_true_groups_refute_nothing(rng):
    """So many rows are fitted on shared covariances, which the shuffled halves must not use."""
    X = rng.standard_normal((2000, 30))
    found = ss.stability_selection(X, X[:, 0] + X[:, 1], ss.L1(), max_groups=2, pairs=2, rng=0)
    assert found.selected.tolist() == [0, 1] and found.bound < 1


def test_the_bound_and_the_number_of_groups():
    def run(**options):
        found = ss.stability_selection(X0[:, :20], Y0, ss.L1(), pairs=1, rng=0, **options)
        return found.max_groups, found.bound

    assert run() == (3, 0.9)
    assert run(threshold=0.6) == (2, 1.0)
    assert run(threshold=1, expected_false=2) == (6, 1.8)
    assert run(max_groups=20, threshold=0.51) == (20, 20)
    with pytest.warns(UserWarning, match="out of reach"):
        assert run(expected_false=0.01) == (1, 0.1)


@pytest.mark.parametrize("kind", [ss.Groups, ss.SumOfGroups])
def test_only_groups_that_can_compete_are_counted(kind):
    X = X0.copy()
    X[:, 20:22] = 3
    X[1:, 18:20] = 0  # constant in one half of each pair
    found = ss.stability_selection(X, Y0, kind(LABELS, [0] + [1] * 10 + [np.inf]), max_groups=1, pairs=3, rng=0)
    assert (found.candidates, found.unpenalized.tolist(), found.selected.tolist()) == (9, [0], [0, 1])
    assert found.bound == pytest.approx(2 / 9) and found.mean_groups == 1 and "constant" in found.assumptions[-1]


def test_groups_that_enter_together_past_the_limit_are_all_left_out():
    X = np.column_stack([X0[:, 0], X0[:, 2], X0[:, 2]])
    found = ss.stability_selection(X, Y0, ss.L1(), max_groups=2, mix=0.5, pairs=2, rng=0)
    assert found.frequencies.tolist() == [1, 0, 0]


def test_given_alphas_end_the_path():
    options = {"max_groups": 3, "pairs": 2, "rng": 0}
    assert ss.stability_selection(X0, 3 * X0[:, 0], GROUPS, alphas=[0.5, 90], **options).mean_groups == 1
    assert ss.stability_selection(X0, Y0, GROUPS, alphas=[0], **options).mean_groups == 3


def test_rare_classes(seen):
    y = np.isin(np.arange(N), np.argsort(Y0)[-2:])
    found = ss.stability_selection(X0, y, GROUPS, loss="logistic", pairs=4, rng=0)
    assert [y[rows].sum() for rows, _ in seen] == [1] * 8 and "size of each class" in found.assumptions[1]
    with pytest.warns(UserWarning, match="of the 12 half-samples have nothing to fit"):
        found = ss.stability_selection(X0, y, GROUPS, loss="logistic", pairs=6, stratify=False, rng=0)
    assert found.mean_groups == 2 * np.mean([y[rows].any() for rows, _ in seen[8:]]) < 2
    three = np.r_[2, Y0[1:] > 0]
    with pytest.warns(UserWarning, match="single row of some class"):
        assert 0 in ss.stability_selection(X0, three, GROUPS, loss="multinomial", pairs=2, rng=0).selected
    options = {"loss": "multinomial", "offset": np.zeros((N, 3)), "stratify": False}
    assert 0 in ss.stability_selection(X0, three, GROUPS, pairs=2, rng=0, **options).selected


def test_any_input_and_any_workers_give_the_same():
    options = {"pairs": 4, "max_groups": 4, "loss": "cox", "rng": 0}
    signs = np.arange(24) % 3 == 1
    weights = 1 + np.arange(24) / 24
    expected = ss.stability_selection(X0, TIMES, ss.L1(weights), positive=signs, **options).frequencies
    for X, workers in [(X0, 3), (sparse.csr_array(X0), 1), (sparse.coo_matrix(X0), 2), (np.asfortranarray(X0), 1)]:
        found = ss.stability_selection(X, TIMES, ss.L1(weights), positive=signs, workers=workers, **options)
        assert np.array_equal(found.frequencies, expected)
    names = [f"x{j}" for j in range(24)]
    y = ss.Survival(TIMES[:, 0], TIMES[:, 1], strata=np.where(TIMES[:, 2], "b", "a"))
    structure = ss.L1(pd.Series(weights, names)[::-1])
    table = pd.DataFrame(X0, columns=names)
    found = ss.stability_selection(table, y, structure, positive=pd.Series(signs, names)[::-1], **options)
    assert np.array_equal(found.frequencies, expected) and found.names == tuple(names)
    by_name = ss.Groups({"first": ["x0", "x1"], "second": ["x9"]}, uncovered="singletons")
    assert ss.stability_selection(table, y, by_name, **options).selected_names[:2] == ["first", "x2"]


def test_kernels():
    functions = ss.Kernels([ss.kernels.Linear(columns=[j]) for j in range(8)])
    stack = [np.outer(column, column) for column in X0.T[:8]]
    expected = ss.stability_selection(X0[:, :8], Y0, ss.L1(), pairs=1, rng=0).frequencies
    for X, structure in [(X0, functions), (stack, ss.Kernels("precomputed"))]:
        assert np.array_equal(ss.stability_selection(X, Y0, structure, pairs=1, rng=0).frequencies, expected)


def test_only_half_of_x_is_copied(rng):
    X = rng.standard_normal((2000, 500))
    tracemalloc.start()
    ss.stability_selection(X, X[:, 0] + X[:, 1], ss.L1(), max_groups=2, pairs=2, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.9 * X.nbytes  # the half, and the solver's cache of the columns that compete


def test_progress_and_one_warning_for_all_halves(capsys):
    with pytest.warns(ss.ConvergenceWarning, match="of the 4 half-samples stopped short") as caught:
        ss.stability_selection(X0, Y0, GROUPS, max_groups=8, pairs=2, max_iter=1, tol=1e-13, progress=True, rng=0)
    assert len(caught) == 1 and "4/4" in capsys.readouterr().err


def test_the_result_is_frozen_pickles_and_prints():
    table = pd.DataFrame(X0).rename(columns=str).rename(columns={"0": "<b>x</b>"})
    found = pickle.loads(pickle.dumps(ss.stability_selection(table, Y0, ss.L1(), max_groups=2, pairs=2, rng=0)))
    assert "<b>x</b>  1          selected" in repr(found) and "at most 0.334" in repr(found)
    assert "&lt;b&gt;x" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert not found.frequencies.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.bound = 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": 0.5}, "threshold must lie in"),
        ({"mix": 0}, "needs mix > 0"),
        ({"pairs": 0}, "pairs must be at least 1"),
        ({"max_groups": 13}, "max_groups must be at most"),
        ({"max_groups": 2, "expected_false": 1}, "not both"),
        ({"expected_false": 0}, "expected_false must lie in"),
        ({"X": X0[:3], "y": Y0[:3]}, "too few rows"),
        ({"y": np.ones(N)}, "every half-sample with nothing to fit"),
        ({"y": Y0[1:]}, "y must have one entry per"),
        ({"structure": ss.Groups(LABELS, np.zeros(12))}, "nothing to select"),
        ({"X": np.where(np.arange(N)[:, None] == 80, np.nan, X0)}, "X contains NaN at row 80"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        ss.stability_selection(**{"X": X0, "y": Y0, "structure": GROUPS, "pairs": 2} | changes)


def test_close_calls_are_named():
    def printed(pairs):
        frequencies = np.array([1, 0.77, 0.74, 0.3])
        return repr(ss.Stability(frequencies, tuple("abcd"), 1.0, (), 0.75, 3, pairs, 4, np.zeros(0, int), 3.0))

    assert "(raise pairs): b, c\n" in printed(50)
    assert "raise pairs" not in printed(50_000)
