"""solve(..., max_groups=k), against enumeration."""

import pickle
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
from constrained import least, loss_of, mean_loss, null_loss, sample
from structsparse.fitting.fitter import fitter_for
from structsparse.solvers.options import Options
from structsparse.solvers.searches import branching, nodes, swaps
from structsparse.solvers.searches.forecast import forecast
from structsparse.solvers.searches.supports import Supports

SINGLES = [[j] for j in range(12)]


def squares(X, y, columns, ridge=0.0, weights=None, intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    roots = np.sqrt(weights / weights.sum())
    A = np.column_stack([X[:, columns], np.full(len(y), float(intercept))]) * roots[:, None]
    A = np.vstack([A, np.sqrt(2 * ridge) * np.eye(len(columns), len(columns) + 1)])
    b = np.r_[y * roots, np.zeros(len(columns))]
    return np.sum((b - A @ np.linalg.lstsq(A, b, rcond=1e-11)[0]) ** 2) / 2


def enumerated(value_of, sets, k, always=()):
    return min(value_of(sorted({*always}.union(*choice))) for choice in combinations(sets, min(k, len(sets))))


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    n=st.sampled_from([6, 12, 40]),
    k=st.integers(0, 7),
    ridge=st.sampled_from([0.0, 0.3]),
    intercept=st.booleans(),
    singles=st.booleans(),
    form=st.sampled_from([np.asarray, sparse.csc_array]),
)
def test_least_squares_is_exact(seed, n, k, ridge, intercept, singles, form):
    """With overlap, weights of all three kinds, a copied column and a constant one."""
    rng = np.random.default_rng(seed)
    X, y = sample(n, 12, seed=seed, correlation=0.9)
    X[:, 4] = X[:, 2]
    X[:, 7] = 3
    sets = SINGLES if singles else [sorted(rng.choice(12, rng.integers(1, 4), replace=False)) for _ in range(9)]
    weights = rng.integers(0, 4, n) + (np.arange(n) < 2)
    structure = ss.Groups(sets, [0, np.inf, *rng.uniform(1, 9, len(sets) - 2)], uncovered="drop")
    fit = ss.solve(form(X), y, structure, max_groups=k, ridge=ridge, sample_weight=weights, fit_intercept=intercept)
    best = enumerated(lambda columns: squares(X, y, columns, ridge, weights, intercept), sets[2:], k, sets[0])
    assert_allclose(loss_of(fit, X, y, weights=weights) + ridge * fit.coef @ fit.coef, best, atol=1e-9)
    assert fit.search == "exact" and fit.converged and fit.gap < 1e-10
    assert len(set(fit.selected) - {0}) <= k and 1 not in fit.selected
    total = np.zeros(12)
    for members, part in zip(sets, fit.parts, strict=False):
        total[members] += part
    assert_allclose(total, fit.coef)


@pytest.fixture
def no_swaps(monkeypatch):
    """The tree starts from a poor support, so that it has to find the best one itself."""

    def poor(self, start):
        return self.supports.fit(self.supports.candidates[2 : 2 + self.k].tolist(), self.supports.empty)

    monkeypatch.setattr(swaps.Swaps, "best", poor)
    monkeypatch.setattr(swaps.Swaps, "improved", lambda self, current: current)


@pytest.mark.parametrize(("n", "ridge"), [(40, 0.0), (8, 0.0), (8, 0.1)])
@pytest.mark.parametrize("sets", [SINGLES, [[0, 1, 2], [2, 3], [4], [5, 6], [6, 7, 8], [9], [10, 11], [0, 11]]])
def test_the_tree_alone_finds_the_best(no_swaps, sets, n, ridge):
    for seed in range(4):
        X, y = sample(n, 12, seed=seed)
        fit = ss.solve(X, y, ss.Groups(sets), max_groups=1 + seed, ridge=ridge)
        best = enumerated(lambda columns, X=X, y=y: squares(X, y, columns, ridge), sets, 1 + seed)
        assert_allclose(loss_of(fit, X, y) + ridge * fit.coef @ fit.coef, best, atol=1e-9)


@pytest.mark.parametrize(("loss", "ridge"), [("logistic", 0.0), ("logistic", 0.1)])
def test_other_losses_are_exact(no_swaps, loss, ridge):
    X, y = sample(60, 6, loss)

    def value_of(columns):
        coef = cp.Variable(len(columns))
        return least(mean_loss(X[:, columns] @ coef + cp.Variable(), y, loss) + ridge * cp.sum_squares(coef))

    best = enumerated(value_of, SINGLES[:6], 2)
    fit = ss.solve(X, y, ss.L1(), max_groups=2, loss=loss, ridge=ridge)
    assert fit.search == "exact" and fit.converged
    assert_allclose(loss_of(fit, X, y, loss) + ridge * fit.coef @ fit.coef, best, atol=1e-6)
    for max_iter in (1, 100, 300):
        fit = ss.solve(X, y, ss.L1(), max_groups=2, loss=loss, ridge=ridge, max_iter=max_iter)
        excess = loss_of(fit, X, y, loss) + ridge * fit.coef @ fit.coef - best
        assert excess / null_loss(y, loss) <= fit.gap + 1e-6


@pytest.mark.parametrize(("n", "ridge"), [(40, 0.0), (9, 0.0), (9, 5.0)])
def test_the_gap_holds_wherever_the_search_is_cut(no_swaps, n, ridge):
    X, y = sample(n, 12)
    best = enumerated(lambda columns: squares(X, y, columns, ridge), SINGLES, 4)
    searches = []
    for max_iter in (1, 10, 30, 100, 1000, 10_000):
        fit = ss.solve(X, y, ss.L1(), max_groups=4, ridge=ridge, max_iter=max_iter)
        value = loss_of(fit, X, y) + ridge * fit.coef @ fit.coef
        assert value - fit.gap * y.var() / 2 <= best + 1e-10
        assert fit.converged == (fit.gap <= 1e-6)
        if n > 12 or ridge:  # the bound says something
            assert value - fit.gap * y.var() / 2 > 0.5 * best
        searches.append(fit.search)
    assert searches[0] == "swaps" and searches[-1] == "exact"


@pytest.mark.parametrize("seed", range(4))
def test_no_single_swap_improves_a_fit_by_swaps(seed):
    X, y = sample(25, 40, seed=seed, correlation=0.9)
    fit = ss.solve(X, y, ss.L1(), max_groups=5, max_iter=1)
    assert fit.search == "swaps" and "swaps" in repr(fit) and not fit.converged
    for kept in combinations(fit.selected, 4):
        assert min(squares(X, y, [*kept, j]) for j in range(40)) >= loss_of(fit, X, y) - 1e-8


def test_a_wide_sparse_problem_finds_its_planted_groups(rng):
    X = sparse.random(300, 6000, 0.1, "csr", random_state=0)
    y = X[:, [30, 31, 2000, 5999]] @ np.array([3.0, -3, 3, 3]) + 0.1 * rng.standard_normal(300)
    groups = ss.Groups(np.arange(6000) // 3)
    fit = ss.solve(X, y, groups, max_groups=3)
    assert_array_equal(fit.selected, [10, 666, 1999])
    assert_array_equal(ss.solve(X, y, groups, max_groups=3, workers=2).coef, fit.coef)
    assert fit.search == "swaps"


def test_a_warm_start_is_one_more_start():
    """Only the pair explains y: neither the path nor single steps lead to it."""
    X, _ = sample(30, 300, correlation=0)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    y = X[:, 1] - X[:, 0]
    assert ss.solve(X, y, ss.L1(), max_groups=2, max_iter=1).gap > 0.1
    assert_array_equal(
        ss.solve(X, y, ss.L1(), max_groups=2, max_iter=1, warm_start=np.arange(300) < 2).selected, [0, 1]
    )
    assert_array_equal(ss.solve(X, y, ss.L1(), max_groups=2).selected, [0, 1])


def test_scales_and_shifts_of_the_columns_change_nothing():
    X, y = sample(40, 12)
    fit = ss.solve(X, y, ss.L1(), max_groups=4)
    scales = np.geomspace(1e-12, 1e12, 12)
    for standardize in (False, True):
        other = ss.solve((X + 1e4) * scales, y * 1e20, ss.L1(), max_groups=4, standardize=standardize)
        assert_allclose(other.coef * scales / 1e20, fit.coef, rtol=1e-8)


def test_separation_is_named():
    X, _ = sample()
    with pytest.warns(ss.ConvergenceWarning, match="no finite best coefficients"):
        fit = ss.solve(X, X[:, 3] > 1, ss.L1(), max_groups=1, loss="logistic")
    assert fit.selected.tolist() == [3] and not fit.converged


def test_the_result_pickles_and_is_certified():
    X, y = sample(400, loss="logistic")
    fit = pickle.loads(pickle.dumps(ss.solve(X, y, ss.L1(), max_groups=3, loss="logistic")))
    assert (fit.max_groups, fit.search, fit.selected.tolist()) == (3, "exact", [0, 1, 8])
    assert np.mean(fit.predict(X) != y) < ss.certify(fit, X, y, method="sparse").bound < 0.5


@pytest.mark.parametrize(
    ("structure", "arguments", "message"),
    [
        (ss.L1(), {"max_groups": -1}, "max_groups must"),
        (ss.L1(), {"max_groups": 1.5}, "max_groups must"),
        (ss.L1(), {"max_groups": 1, "q": 2}, "max_groups cannot be combined with q"),
        (ss.Wedge(), {"max_groups": 1}, "max_groups cannot be combined with Wedge"),
        (ss.SparseGroups([0] * 9, 0.5), {"max_groups": 1}, "max_groups cannot be combined with SparseGroups"),
    ],
)
def test_bad_arguments_are_named(structure, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.solve(*sample(), structure, **arguments)


def supports_of(X, y, structure, **options):
    return Supports(fitter_for(X, y, structure, None, Options(**options)).solver.method)


@pytest.mark.parametrize("groups", [[[j] for j in range(9)], [[0, 1, 2], [2, 3], [4], [5, 6], [6, 7, 8], [0, 8]]])
def test_the_closed_forms_of_all_exchanges(groups):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((50, 9)) + rng.standard_normal((50, 1))
    y = X @ rng.standard_normal(9)
    supports = supports_of(X, y, ss.Groups(groups))

    def loss(choice):
        return squares(X, y, sorted(set().union(*(groups[g] for g in choice))))

    for inside in [(0, 1, 2), (1, 3, 5), (0, 4, 5)]:
        others = sorted(set(range(len(groups))) - set(inside))
        current = supports.fit(inside, supports.empty)
        model = swaps.Swaps(supports, 3)._model(
            current, *supports.slopes(current), np.array([*inside, *others]), np.arange(9)
        )
        gains, costs = model.forecasts()
        expected = [[loss({*inside, new} - {old}) / loss(inside) for old in inside] for new in others]
        assert_allclose(1 - (gains[:, None] - costs) / current.value, expected)


def hard_sample(loss, seed, n=80, d=9):
    """With a full set of indicators, a copied column and a heavy tail."""
    rng = np.random.default_rng(seed)
    X, y = sample(n, d, loss, seed, 0.8)
    X[:, 2:5] = np.eye(3)[np.arange(n) % 3]
    X[:, 5] = X[:, 0]
    X[:, 6] = np.exp(X[:, 6] / 2)
    targets = {
        "cox": np.column_stack([np.exp(-y / 10).round(1), rng.random(n) < 0.8]),
        "multinomial": np.digitize(y, [-2, 5]),
    }
    return X, targets.get(loss, y)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "cox", "huber", "smooth_hinge"])
def test_small_fits_prove_what_the_general_method_finds(loss, positive, monkeypatch):
    X, y = hard_sample(loss, 0)
    supports = supports_of(X, y, ss.L1(), loss=loss, positive=positive)
    choices = [(0, 1, 8), (2, 3, 4, 6), (0, 5, 7), tuple(range(9))]
    expected = [supports.hard_fit(groups, supports.empty)[0].value for groups in choices]
    monkeypatch.setattr(Supports, "hard_fit", None)
    fit = supports.empty
    for groups, value in zip(choices, expected, strict=True):
        fit = supports.fit(groups, fit)
        assert_allclose([fit.value, fit.lower], value, rtol=1e-11)


@pytest.mark.parametrize("flaw", ["wild cell", "nearly collinear"])
def test_a_direction_that_a_small_fit_cannot_see_is_not_left_out(flaw):
    X, y = sample(200, 3, "logistic", correlation=0)
    clean = X.copy()
    if flaw == "wild cell":
        X[0, 0] = 1e9 * y[0]
        clean, weights = X, np.arange(200) > 0
    else:
        X[:, 0], weights = X[:, 2] + 1e-7 * X[:, 0], np.ones(200)
    reference = ss.solve(clean[weights > 0], y[weights > 0], ss.L1(), 0, loss="logistic")
    supports = supports_of(X, y, ss.L1(), loss="logistic")
    fit = supports.fit(range(3), supports.empty)
    least = loss_of(reference, clean, y, "logistic", 1.0 * weights) * weights.mean()
    assert_allclose(supports.method.loss.in_user_units(fit.lower), least, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::structsparse.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox", "multinomial"])
def test_the_tree_of_fits_meets_enumeration(no_swaps, loss):
    X, y = hard_sample(loss, 1)
    sets = [[0], [1, 7], [2, 3, 4], [5], [6, 7], [8]]
    fits = [
        ss.solve(X, y, ss.Groups(sets, np.where(np.isin(range(6), kept), 1, np.inf)), 0, loss=loss)
        for kept in combinations(range(6), 3)
    ]
    fit = ss.solve(X, y, ss.Groups(sets), max_groups=3, loss=loss)
    assert fit.search == "exact" and fit.gap < 1e-10
    assert_allclose(fit.deviance, min(each.deviance for each in fits))


@pytest.mark.parametrize(("noise", "from_gram"), [(1, True), (1e-6, False)])
def test_a_tall_tree_starts_from_the_gram_matrix_only_if_that_keeps_its_digits(no_swaps, noise, from_gram, monkeypatch):
    X, y = sample(200, 8, correlation=0)
    y += 4 * X[:, 3]
    X[:, 3] = X[:, 4] + noise * X[:, 3]
    monkeypatch.setattr(nodes, "MIN_GRAM_PRODUCTS", 0)
    if from_gram:
        monkeypatch.setattr(nodes, "_from_rows", None)
    fit = ss.solve(X, y, ss.L1([1] * 7 + [0]), max_groups=4, ridge=0.01 * from_gram)
    best = enumerated(lambda columns: squares(X, y, columns, 0.01 * from_gram), SINGLES[:7], 4, [7])
    assert fit.search == "exact" and fit.gap < 1e-8
    assert_allclose(loss_of(fit, X, y) + 0.01 * from_gram * fit.coef @ fit.coef, best, rtol=1e-8)


def test_the_forecast_is_near_the_count_of_nodes(rng):
    X, y = rng.standard_normal((100, 30)), rng.standard_normal(100)
    supports = supports_of(X, y, ss.L1())
    root, cutoff = nodes.squares_root(supports, 7), swaps.Swaps(supports, 7).best(None).value
    count, waiting = 0, [root]
    while waiting:
        node = waiting.pop()
        count += 1
        waiting += [child for child in node.split(cutoff) if child.missing and child.lower < cutoff]
    assert count > 500
    assert forecast(root, cutoff, lambda node: 1, count, np.inf) == count
    assert count / 2 < forecast(root, cutoff, lambda node: 1, 8, np.inf) < 2 * count


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_search_that_cannot_finish_stops_at_its_first_forecast(loss, rng, monkeypatch):
    X, y = rng.standard_normal((300, 80)), rng.random(300) < 0.5
    forecasts = []
    monkeypatch.setattr(branching, "forecast", lambda *given: forecasts.append(forecast(*given)) or forecasts[-1])
    fit = ss.solve(X, 1.0 * y, ss.L1(), max_groups=12, loss=loss)
    assert fit.search == "swaps" and len(forecasts) == 1 and fit.n_iter < 2000
    whole = ss.solve(X, 1.0 * y, ss.L1(), 0, loss=loss)
    assert 0 < fit.gap <= (fit.deviance - whole.deviance) / fit.null_deviance + 1e-9


def test_a_search_that_can_finish_goes_on_past_its_forecasts(rng, monkeypatch):
    X, y = rng.standard_normal((100, 50)), rng.standard_normal(100)
    forecasts = []
    monkeypatch.setattr(branching, "forecast", lambda *given: forecasts.append(forecast(*given)) or forecasts[-1])
    assert ss.solve(X, y, ss.L1(), max_groups=7).search == "exact" and forecasts


@pytest.mark.parametrize(("k", "search"), [(3, "exact"), (12, "swaps")])
def test_a_costly_bound_is_computed_only_if_it_may_lead_to_a_proof(k, search, monkeypatch):
    X, y = sample(1000, 200, correlation=0)
    monkeypatch.setattr(branching, "CHEAP_BOUND", 0)
    fit = ss.solve(X, y, ss.L1(), max_groups=k)
    assert fit.search == search
    assert_allclose(fit.gap, (search == "swaps") * fit.deviance / fit.null_deviance, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_no_single_swap_improves_a_logistic_fit_on_heavy_tails(seed):
    """The quadratic model misjudges such columns several times over."""
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 1.5, (600, 16)) * (rng.random((600, 16)) < 0.3)
    y = X @ rng.standard_normal(16) + rng.logistic(size=600) > 0
    fit = ss.solve(X, y, ss.L1(), max_groups=4, loss="logistic", max_iter=1)
    supports = supports_of(X, y, ss.L1(), loss="logistic")
    found = supports.fit(fit.selected.tolist(), supports.empty)
    for kept in combinations(found.groups, 3):
        assert min(supports.fit({*kept, j}, found).value for j in range(16)) >= found.value * (1 - 1e-7)
