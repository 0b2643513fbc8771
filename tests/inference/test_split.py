"""`split_inference` against tests and limits that are computed by hand on its held-out rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import structsparse as ss

RNG = np.random.default_rng(0)
N = 300
X = RNG.standard_normal((N, 12))
X[:, 2:4] += X[:, :2]
GROUPS = ss.Groups(np.arange(12) // 2)
SCORES = X[:, 0] - X[:, 1] + 0.3 * X[:, 4]
NUMBERS = SCORES + RNG.standard_normal(N)
CLASSES = RNG.random(N) < expit(1.5 * SCORES)


def design(found, without=()):
    columns = np.setdiff1d(np.flatnonzero(~np.isnan(found.lower)), without)
    return np.c_[X[found.held_out][:, columns], np.ones(len(found.held_out))]


def test_one_split_of_least_squares_gives_f_tests_and_t_limits():
    found = ss.split_inference(X, NUMBERS, GROUPS, splits=1, level=0.9, rng=0)
    A, y, selected = design(found), NUMBERS[found.held_out], np.flatnonzero(found.frequencies)
    coef, (squares,), *_ = np.linalg.lstsq(A, y, rcond=None)
    left, expected = len(y) - A.shape[1], np.ones(6)
    for group in selected:
        rise = np.linalg.lstsq(design(found, [2 * group, 2 * group + 1]), y, rcond=None)[1][0] - squares
        expected[group] = min(len(selected) * stats.f.sf(rise / 2 / (squares / left), 2, left), 1)
    assert_allclose(found.pvalues, expected, 1e-7)
    widths = stats.t.ppf(0.95, left) * np.sqrt(np.linalg.inv(A.T @ A).diagonal() * squares / left)
    known = ~np.isnan(found.coef)
    assert len(y) == N / 2 and 1 < len(selected) < 6 and known.sum() == 2 * len(selected)
    assert_allclose([found.coef[known], found.upper[known]], [coef[:-1], (coef + widths)[:-1]], atol=1e-8)


def test_one_split_of_classes_gives_raos_test():
    found = ss.split_inference(X, CLASSES, GROUPS, loss="logistic", splits=1, rng=0)
    A, null, y = design(found), design(found, [0, 1])[:, :-1], CLASSES[found.held_out]
    chances = ss.solve(null, y, ss.L1(), 0, loss="logistic", tol=1e-12).predict_proba(null)[:, 1]
    score = (y - chances) @ A
    statistic = score @ np.linalg.solve((A.T * chances * (1 - chances)) @ A, score)
    assert_allclose(found.pvalues[0], found.frequencies.sum() * stats.chi2.sf(statistic, 2), 1e-4)


@pytest.mark.parametrize("loss", ["cox", "gamma"])
def test_limits_are_of_a_small_model_and_are_widened(loss):
    rng = np.random.default_rng(1)
    wide, events = rng.standard_normal((400, 36)), np.arange(400) % 4 > 0
    times = rng.exponential(np.exp(wide @ np.linspace(0.6, 0.3, 36)))
    y, informative = (np.c_[times, events], 150) if loss == "cox" else (rng.gamma(9, times**0.3), 200)
    found = ss.split_inference(wide, y, ss.L1(), loss=loss, splits=1, rng=0)
    rows, columns = found.held_out, np.flatnonzero(~np.isnan(found.coef))
    assert np.sqrt(informative) < len(columns) <= 2 * np.sqrt(informative) < found.frequencies.sum()
    held = wide[rows][:, columns], y[rows]
    plain = ss.solve(*held, ss.L1(), 0, loss=loss).intervals(*held)
    widths = np.ptp(plain, axis=1) * np.sqrt(informative / (informative - len(columns)))
    assert_allclose([found.coef[columns], (found.upper - found.lower)[columns]], [plain.mean(1), widths], atol=1e-6)
    assert "which the first split held out; the limits are widened" in repr(found.summary())


@pytest.mark.parametrize(("loss", "y"), [("poisson", 2.0 * (np.arange(N) < 7)), ("binomial", 1.0 * (np.arange(N) > 6))])
def test_rare_counts_and_shares_leave_as_little_room_as_a_rare_class(loss, y):
    with pytest.raises(ValueError, match="too few rows"):
        ss.split_inference(X, y, GROUPS, loss=loss)


def test_a_significant_group_without_limits_is_named(monkeypatch):
    monkeypatch.setattr("structsparse.inference.split._pvalues", lambda *_: np.array([0, 1, 1, 1, 1, 0.0]))
    found = ss.split_inference(X, X[:, 0], GROUPS, splits=1, rng=0)
    assert "No limits, as the first split's model leaves them out: 5." in repr(found)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("squared", NUMBERS),
        ("squared", np.c_[NUMBERS, X[:, 0] + RNG.standard_normal(N)]),
        ("logistic", CLASSES),
        ("multinomial", np.digitize(NUMBERS, [-0.7, 0.7])),
        ("gamma", RNG.gamma(2, np.exp(SCORES / 2))),
        (ss.losses.Tweedie(), RNG.poisson(np.exp(SCORES / 2)) * RNG.gamma(5, 0.2, N)),
        ("binomial", RNG.binomial(5, expit(SCORES)) / 5),
        (ss.losses.NegativeBinomial(2), RNG.poisson(RNG.gamma(2, np.exp(SCORES) / 2))),
        ("cox", ss.Survival(1 + RNG.exponential(np.exp(-SCORES)), np.ones(N), start=RNG.random(N))),
        ("poisson", RNG.poisson(np.exp(SCORES / 2))),
        ("cox", ss.Survival(RNG.exponential(np.exp(-SCORES)), RNG.random(N) < 0.8, strata=np.arange(N) % 2)),
    ],
)
def test_a_group_that_only_follows_a_true_one_is_not_found(loss, y):
    found = ss.split_inference(X, y, GROUPS, loss=loss, splits=1, rng=0)
    assert {0} <= set(found.significant_names()) <= {0, 2}
    assert found.coef.shape == found.fit.coef.shape and found.lower.reshape(-1, 12)[-1, 0] > 0


def test_the_splits_are_pooled_by_twice_their_median(monkeypatch):
    given = iter(np.outer([0.4, 0.01, np.inf, 0.02], [1, 10, 100, 1, 1, 1]))
    monkeypatch.setattr("structsparse.inference.split._pvalues", lambda *_: next(given))
    found = ss.split_inference(X, NUMBERS, GROUPS, splits=4, rng=0)
    assert_allclose(found.pvalues[:3], [0.04, 0.4, 1])
    assert found.frequencies[0] == 0.75


def test_the_held_out_rows_take_no_part_in_the_selection():
    found = ss.split_inference(X, NUMBERS, GROUPS, splits=1, rng=1)
    y = NUMBERS.copy()
    y[found.held_out] = 9 * X[found.held_out, 11] + RNG.standard_normal(N // 2)
    assert_array_equal(ss.split_inference(X, y, GROUPS, splits=1, rng=1).frequencies, found.frequencies)


def test_a_group_that_separates_the_classes_is_found_but_has_no_limits():
    advice = "separable.*no finite best value; that fit gives only the limits"
    with pytest.warns(UserWarning, match="do not determine"), pytest.warns(ss.ConvergenceWarning, match=advice):
        found = ss.split_inference(X, X[:, 6] > 0, GROUPS, loss="logistic", splits=3, rng=0)
    assert found.significant_names(1e-6) == [3] and np.isnan(found.coef[6]) and found.upper[6] == np.inf
    assert "[0, inf]" in ss.plots.summary(found).texts[1].get_text()
    pyplot.close("all")


def test_one_number_is_the_offset_of_every_row():
    given, taken = (
        ss.split_inference(X, y, GROUPS, splits=1, rng=0, fit_intercept=False, offset=offset)
        for y, offset in [(NUMBERS + 7, 7), (NUMBERS, None)]
    )
    assert_allclose([given.lower, given.upper], [taken.lower, taken.upper], atol=1e-8)


def test_y_without_noise_or_without_signal():
    assert ss.split_inference(X, X[:, 0] + X[:, 5], GROUPS, splits=3, rng=0).significant_names() == [0, 2]
    empty = ss.split_inference(np.ones((N, 2)), NUMBERS, ss.L1(), splits=2, rng=0)
    assert (empty.pvalues == 1).all() and np.isnan(empty.coef).all() and not empty.summary().terms


@pytest.mark.parametrize("structure", [ss.Groups, ss.SumOfGroups])
def test_overlapping_groups(structure):
    groups = structure({"true": [0, 1], "neighbour": [1, 6, 7], "rest": [2, 3, 4, 5, 8, 9, 10, 11]})
    found = ss.split_inference(X, NUMBERS - 0.3 * X[:, 4], groups, splits=3, rng=0)
    # A sum of norms leaves a column out with any of its groups, so there the neighbour is needed too.
    assert found.significant_names() == ["true", "neighbour"][: 1 + (structure is ss.SumOfGroups)]


def test_outlying_rows_widen_robust_limits_and_cost_the_tests_no_power(rng, monkeypatch):
    X = rng.lognormal(size=(120, 2))
    y = X.sum(1) + rng.standard_normal(120)
    found = ss.split_inference(X, y, ss.L1(), robust=True, splits=1, rng=0)
    monkeypatch.setattr("structsparse.fitting.wald.outlier_factors", lambda leverages, sizes: np.ones(len(sizes)))
    plain = ss.split_inference(X, y, ss.L1(), robust=True, splits=1, rng=0)
    assert found.pvalues.tolist() == plain.pvalues.tolist() and (found.pvalues < 1).all()
    assert (found.upper > plain.upper).all()


def test_row_groups_stay_whole_and_weights_and_offsets_follow_their_rows():
    units, weights, offset = np.arange(N) // 3, RNG.integers(1, 4, N), 5 * X[:, 8]
    given = {"row_groups": units, "sample_weight": weights, "offset": offset}
    found = ss.split_inference(X, NUMBERS + offset, GROUPS, splits=2, rng=0, **given)
    rows = found.held_out
    assert set(np.bincount(units[rows])) == {0, 3} and found.pvalues[4] > 0.05
    own = {name: values[rows] for name, values in given.items()}
    assert_allclose(found.fit.intervals(X[rows], (NUMBERS + offset)[rows], **own), np.c_[found.lower, found.upper])
    again = pickle.loads(
        pickle.dumps(ss.split_inference(X, NUMBERS + offset, GROUPS, splits=2, rng=0, workers=2, **given))
    )
    assert_array_equal(again.pvalues, found.pvalues)


def test_a_sorted_table_with_a_forced_covariate_is_summarised_and_drawn():
    table = pd.DataFrame({"dose": 10 * X[:, 0], "age": X[:, 7], "arm": np.where(X[:, 1] > 0.3, "drug", "placebo")})
    order = np.argsort(CLASSES)
    table, y = table.iloc[order], np.where(CLASSES, "ill", "well")[order]
    groups = ss.Groups({name: [name] for name in table}, {"age": 0})
    found = ss.split_inference(table, y, groups, loss="logistic", splits=3, rng=0)
    assert found.significant_names() == ["dose", "arm"] and found.frequencies[1] == 1
    terms = {term.name: term for term in found.summary().terms}
    assert terms["arm[drug]"].lower == found.lower[2] > 0 and terms["arm[drug]"].coef == pytest.approx(found.coef[2])
    assert terms["arm[drug]"].rows + terms["arm[placebo]"].rows == len(found.held_out)
    ax = ss.plots.summary(found)
    place = [label.get_text() for label in ax.get_yticklabels()].index("dose")
    std = table["dose"].iloc[found.held_out].std(ddof=0)
    ends = np.exp(std * np.array([found.lower[0], found.upper[0]]))
    assert_allclose(ax.collections[0].get_segments()[place], np.c_[ends, [place] * 2])
    assert "95% limits" in ax.get_xlabel()
    pyplot.close("all")


def test_a_factor_takes_the_room_of_its_contrasts():
    """Half of 64 counts can test 7 coefficients, and two factors of 4 levels have 6."""
    rng = np.random.default_rng(0)
    levels = np.indices((4, 4, 4)).reshape(3, -1)
    table = pd.DataFrame(np.array(list("abcd"))[levels.T], columns=["age", "car", "district"])
    claims = rng.poisson(50 * np.exp(0.4 * levels[0] - 0.4 * levels[1]))
    claims[0] = 0  # which leaves room for 7, and not 8
    found = ss.split_inference(table, claims, ss.Groups(table.columns), loss="poisson", splits=3, robust=False, rng=0)
    assert found.significant_names() == ["age", "car"]


def test_the_printed_table_says_what_it_leaves_out():
    assert "... and 2 more" in repr(ss.split_inference(X, NUMBERS, ss.L1(), splits=1, rng=0))


def test_a_group_without_room_is_named():
    found = ss.split_inference(X[:40], 9 * X[:40, :10].sum(1), ss.Groups(["big"] * 10 + ["a", "b"]), splits=3, rng=0)
    assert found.pvalues[found.names.index("big")] == 1 and found.crowded_out == ("big",)
    assert "Too few rows to test, in most splits: big." in repr(found)


@pytest.mark.parametrize(
    ("rows", "structure", "options", "message"),
    [
        (slice(None), GROUPS, {"loss": "huber"}, "needs a likelihood"),
        (slice(None), GROUPS, {"loss": "hinge"}, "needs a likelihood"),
        (slice(None), ss.Wedge(), {}, "groups or L1"),
        (slice(None), GROUPS, {"splits": 0}, "splits"),
        (slice(None), GROUPS, {"level": 1.5}, "level"),
        (slice(4), GROUPS, {}, "too few rows"),
        (slice(20), ss.Groups(np.arange(12) // 6, [0, 1]), {}, "unpenalised groups have 6 columns"),
        (np.arange(N) // 3, GROUPS, {}, "Pass row_groups"),
    ],
)
def test_refusals(rows, structure, options, message):
    with pytest.raises(ValueError, match=message):
        ss.split_inference(X[rows], NUMBERS[rows], structure, **options)
