"""`group_pvalues` given covariates, strata and row groups: against a NumPy twin, R's score tests, and by its level."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import expit, xlogy

import structsparse as ss
from structsparse._matrix.data import Data
from structsparse._sampler import flips
from structsparse._sampler.signs import draw_key
from structsparse.inference import resampling, step_down
from structsparse.inference.null_model import NullModel
from structsparse.inference.responses import response
from structsparse.inference.score_flips import ScoreFlips

SETS = [[0, 1, 2], [2, 3], [4], [5, 6, 7, 8], [0, 8], [9]]
GROUPS = ss.Groups(SETS)
OPTIONS = {"draws": 256, "rng": 0}


def sample(kind="squared", n=90, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, 2))
    X = rng.lognormal(size=(n, 10)) * (rng.random((n, 10)) < 0.6)
    X[:, 3] = 1e3 + Z[:, 0] + rng.standard_normal(n)
    score = 0.6 * Z[:, 0] + 0.3 * np.minimum(X[:, 0], 3) + 0.5 * rng.standard_normal(n)[np.arange(n) // 3]
    outcomes = {
        "squared": score + rng.standard_normal(n),
        "logistic": (rng.random(n) < expit(score - 1)) * 1.0,
        "poisson": rng.poisson(np.exp(score)),
        "cox": ss.Survival(rng.exponential(np.exp(-score)), rng.random(n) < 0.7),
    }
    return X, outcomes[kind], Z


def twin(X, y, Z, kind, units, draws=256):
    """The manual's steps, with whole matrices, on the same signs."""
    Z = np.column_stack([np.ones(len(y)), Z])
    score = np.zeros(len(y))
    for _ in range(30):
        mean = {"squared": np.positive, "logistic": expit, "poisson": np.exp}[kind](score)
        w = {"squared": np.ones(len(y)), "logistic": mean * (1 - mean), "poisson": mean}[kind]
        hat = Z @ np.linalg.solve(Z.T * w @ Z, Z.T * w)
        score += hat @ ((y - mean) / w)
    r, X = y - mean, X - hat @ X
    in_unit = (units == np.unique(units)[:, None]) * 1.0
    h = in_unit @ hat.diagonal()
    kept, ratios = 1 - np.minimum(h, 0.75), h / in_unit.sum(1) / hat.diagonal().mean()
    inflation = np.minimum(kept ** -np.maximum(ratios / 4, 0.5), 1.5 / kept)
    e, roots = r / np.sqrt(kept[units]), np.outer(w, w) ** 0.5
    together = (units == units[:, None]) & ~np.eye(len(y), dtype=bool)
    dispersion = e @ e / w.sum()
    shared = np.clip(np.outer(e, e)[together].sum() / roots[together].sum(), 0, dispersion) if together.any() else 0
    covariance = X.T @ (dispersion * np.diag(w) + shared * roots * together) @ X
    scale = covariance.diagonal() ** -0.5
    shares = inflation[:, None] * in_unit @ (r[:, None] * X * scale)
    group = flips.FlipGroup(draws, len(shares), draw_key(0))
    ones, eye = np.ones(len(shares)), Data(np.eye(len(shares)))
    signs = np.hstack([group.sums(group.sampler(k, ones), eye, ones)[0] for k in range(draws // group.per_round)]).T
    T = np.empty((draws, len(SETS)))
    for g, own in enumerate(SETS):
        squares = ((signs @ shares[:, own]) ** 2).mean(1) / min((shares[:, own] ** 2).sum(0).mean(), 1)
        squares[0] = ((r @ X * scale)[own] ** 2).mean()
        v = 2 / 9 * np.mean((covariance * np.outer(scale, scale))[np.ix_(own, own)] ** 2)
        T[:, g] = (np.cbrt(squares) - 1 + v) / np.sqrt(v + 1e-6)
    raw = np.array([np.mean(T[:, T[0] <= t].max(1) >= t) for t in T[0]])
    return [raw[T[0] >= t].max() for t in T[0]], (T[0] <= T).mean(0).tolist(), T[0]


@pytest.mark.parametrize("kind", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize(("visits", "layout"), [(1, np.array), (3, np.asfortranarray), (1, sparse.csr_array)])
def test_it_follows_its_definition(kind, visits, layout):
    X, y, Z = sample(kind)
    units = np.arange(len(y)) // visits
    loss = "poisson" if kind == "poisson" else None
    found = ss.group_pvalues(layout(X), y, GROUPS, covariates=Z, row_groups=units, loss=loss, **OPTIONS)
    pvalues, marginal, statistics = twin(X, y, Z, kind, units)
    assert found.method == "signs" and found.pvalues.tolist() == pvalues and len(set(pvalues)) > 2
    assert found.marginal_pvalues.tolist() == marginal
    np.testing.assert_allclose(found.statistics, statistics, atol=1e-7)


def test_rounds_tiles_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(flips, "MAX_BLOCK", 64)
    monkeypatch.setattr(step_down, "TILE", 128)
    X, y, Z = sample()
    found = ss.group_pvalues(X, y, GROUPS, covariates=Z, workers=3, **OPTIONS)
    assert found.pvalues.tolist() == twin(X, y, Z, "squared", np.arange(len(y)))[0]
    X, y, Z = sample("cox", 3000)
    one, three = (ss.group_pvalues(X, y, GROUPS, covariates=Z, workers=w, **OPTIONS) for w in (1, 3))
    assert np.array_equal(one.marginal_pvalues, three.marginal_pvalues)


# From survival 3.8.3: coxph's score test of x given z and strata(site), and the same from its score residuals by id.
@pytest.mark.parametrize(
    ("is_late", "ties", "rao", "robust"),
    [
        (False, "efron", 14.8176744887, 16.0312395578),
        (False, "breslow", 12.1820555702, 14.9449238956),
        (True, "efron", 9.7081563938, 13.0564111986),
        (True, "breslow", 7.86880809368, 12.4218714625),
    ],
)
def test_cox_scores_are_those_of_r(is_late, ties, rao, robust):
    i = np.arange(120)
    z = np.sin(1.3 * i)
    x = np.cos(0.7 * i**2) + 0.5 * z
    time = 2 + np.round(6 * (1 + np.sin(2.1 * i**2)) * np.exp(-0.3 * x - 0.4 * z))
    y = ss.Survival(time, i % 4 != 1, start=np.floor(time * (i % 5) / 6) if is_late else None)
    loss = ss.losses.Cox(ties)
    model = NullModel(z, y, loss, response(y, loss, 120, i % 3), 120)
    by_id, by_row = (ScoreFlips(Data(x[:, None]), model, groups, 64, 0).scores for groups in (i // 2, None))
    shares = by_id.shares(np.array([0]))
    assert shares.sum() ** 2 / (shares**2).sum() == pytest.approx(robust, rel=1e-7)
    found = ss.group_pvalues(x[:, None], y, ss.L1(), covariates=z, strata=i % 3, row_groups=i, loss=loss, draws=64)
    square = (7 / 9 + found.statistics[0] * np.sqrt(2 / 9 + 1e-6)) ** 3
    assert square * by_row.own * 120 == pytest.approx(rao, rel=1e-7)


def test_a_rough_curvature_in_a_likelihood_of_ones_own_changes_nothing():
    class Counts(ss.losses.Loss):
        is_likelihood = True

        def value(self, y, scores):
            return np.exp(scores) - y * scores - y + xlogy(y, y)

        def gradient(self, y, scores):
            return np.exp(scores) - y

        def curvature(self, y, scores):
            return np.exp(scores) + 1

    X, y, Z = sample("poisson")
    found = ss.group_pvalues(X, y, GROUPS, covariates=Z, loss=Counts(), **OPTIONS)
    np.testing.assert_allclose(found.statistics, twin(X, y, Z, "poisson", np.arange(len(y)))[2], atol=1e-5)


def test_the_gamma_loss_has_the_expected_information():
    """With the log link it is the same for all rows, so the scores are those of least squares on y / mean - 1."""
    X, y, Z = sample()
    y = np.exp(y / 2)
    ratios = y / ss.solve(Z, y, ss.L1(), 0, loss="gamma", tol=1e-12).predict(Z)
    found = ss.group_pvalues(X, y, GROUPS, covariates=Z, loss="gamma", **OPTIONS)
    np.testing.assert_allclose(found.statistics, twin(X, ratios, Z, "squared", np.arange(len(y)))[2], atol=1e-5)


def test_groups_that_only_follow_a_table_of_covariates_are_not_found(rng):
    table = pd.DataFrame({"age": rng.uniform(20, 80, 300), "site": rng.choice(["north", "south", "west"], 300)})
    risk = (table["age"].to_numpy() - 50) / 15 + 2 * (table["site"] == "west").to_numpy()
    X = rng.standard_normal((300, 10)) + np.outer(risk, np.arange(10) != 4)
    y = np.where(rng.random(300) < expit(risk + 1.5 * X[:, 4]), "ill", "well")
    assert len(ss.group_pvalues(X, y, GROUPS, **OPTIONS).significant()) == 6
    found = ss.group_pvalues(X, y, GROUPS, covariates=table, **OPTIONS)
    assert found.significant().tolist() == [2]
    numbers = pd.get_dummies(table, drop_first=True, dtype=float).to_numpy()
    for same in (
        {"covariates": pl.DataFrame(table.to_dict("list"))},
        {"covariates": sparse.csr_array(numbers)},
        {"covariates": table["age"], "strata": table["site"]},
        {"covariates": table["age"].tolist(), "strata": table["site"].tolist()},
    ):
        np.testing.assert_allclose(ss.group_pvalues(X, y, GROUPS, **same, **OPTIONS).statistics, found.statistics)


@pytest.mark.parametrize("form", [pd.Categorical, lambda codes: pa.array(codes).dictionary_encode()])
def test_one_categorical_covariate_is_a_factor_whatever_its_codes(form):
    X, y, _ = sample()
    codes = np.arange(len(y)) % 3
    for covariate, matrix in [(form(codes), np.eye(3)[codes]), (pa.array(codes), codes[:, None])]:
        found, expected = (ss.group_pvalues(X, y, GROUPS, covariates=each, **OPTIONS) for each in (covariate, matrix))
        np.testing.assert_allclose(found.statistics, expected.statistics)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(["squared", "logistic", "cox"]))
def test_only_the_span_of_the_covariates_matters_and_no_unit_does(seed, kind):
    X, y, Z = sample(kind, seed=seed)
    rng = np.random.default_rng(seed)
    mixed = np.column_stack([Z @ [[1, 1, 2], [0, 1, -1]] + 50, np.ones(len(Z))]) * 10.0 ** rng.integers(-200, 200, 4)
    moved = (X + Z @ rng.standard_normal((2, 10))) * 10.0 ** rng.integers(-200, 200, 10)
    plain, other = (ss.group_pvalues(A, y, GROUPS, covariates=B, **OPTIONS) for A, B in [(X, Z), (moved, mixed)])
    np.testing.assert_allclose(other.statistics, plain.statistics, atol=1e-6)


@pytest.mark.parametrize("kind", ["squared", "logistic", "cox"])
def test_a_column_that_the_covariates_or_strata_span_is_not_tested(kind):
    X, y, Z = sample(kind)
    site = np.arange(len(Z)) % 2
    wider = np.column_stack([X[:, 0], Z @ [3, 1], site, np.full(len(Z), 0.1)])
    found = ss.group_pvalues(wider, y, ss.L1(), covariates=Z, strata=site, **OPTIONS)
    assert np.isinf(found.statistics).tolist() == [False, True, True, True] and (found.pvalues[1:] == 1).all()


def test_a_level_without_cases_counts_as_rows_left_out():
    X, y, Z = sample("logistic")
    level = (np.arange(len(y)) < 20) & (y == 0)
    found = ss.group_pvalues(X, y, GROUPS, covariates=np.column_stack([Z, level]), **OPTIONS)
    without = ss.group_pvalues(X[~level], y[~level], GROUPS, covariates=Z[~level], **OPTIONS)
    np.testing.assert_allclose(found.statistics, without.statistics, atol=1e-6)


def test_a_rare_column_that_meets_no_rare_label_is_no_finding(rng):
    """That happens one time in eight. Its 20 residuals are equal, which their own signs would find remarkable."""
    y = np.arange(1000) < 100
    column = np.arange(1000)[:, None] >= 980
    found = ss.group_pvalues(column, y, ss.L1(), covariates=rng.standard_normal(1000), rng=0)
    assert found.marginal_pvalues[0] == pytest.approx(stats.chi2.sf(2**2 / (20 * 0.98 * 0.09), 1), abs=0.03)


def test_a_large_group_is_standardised_from_some_of_its_columns(rng):
    X = rng.standard_normal((200, 300)) + rng.standard_normal((200, 1))
    y = rng.standard_normal(200)
    scores = ScoreFlips(Data(X), NullModel(None, y, None, response(y, None, 200), 200), None, 64, 0).scores
    assert scores.overlaps(np.array([0, 300]), np.arange(300)) == pytest.approx(np.mean(np.corrcoef(X.T) ** 2), rel=0.1)


def test_row_groups_keep_the_level_where_rows_lose_it(rng):
    patients = rng.permutation(120) // 4
    errors = np.zeros(2)
    for _ in range(40):
        X, y = rng.standard_normal((30, 10))[patients], rng.standard_normal(30)[patients] + rng.standard_normal(120)
        for place, units in enumerate([patients, np.arange(120)]):
            errors[place] += len(ss.group_pvalues(X, y, GROUPS, row_groups=units, draws=64, rng=rng).significant()) > 0
    assert errors[0] <= 4 and errors[1] >= 12


@pytest.mark.parametrize("visits", [1, 2])
def test_a_unit_with_the_most_leverage_and_the_most_noise_keeps_the_level(visits, rng):
    """Every column's score is mostly that unit's noise. Dividing by sqrt(1 - h) would err in half of the samples."""
    units = np.arange(100 * visits) // visits
    z = np.r_[15, rng.lognormal(size=99)]
    errors = 0
    for _ in range(40):
        X, y = z[:, None] ** 2 + rng.standard_normal((100, 3)), z + z**2 * rng.standard_normal(100)
        found = ss.group_pvalues(X[units], y[units], ss.L1(), covariates=z[units], row_groups=units, draws=64, rng=rng)
        errors += len(found.significant()) > 0
    assert errors <= 4


def test_a_patient_with_a_site_of_their_own_is_no_outlier():
    X, y, _ = sample()
    patients = np.arange(len(y)) // 3
    model = NullModel(patients == 0, y, None, response(y, None, len(y)), 30)
    assert ScoreFlips(Data(X), model, patients, 64, 0).scores.multipliers[0] == 2


def test_a_table_that_repeats_its_units_is_refused(rng):
    patients = np.arange(200) // 4
    facts, visits, y = rng.standard_normal((50, 4))[patients], rng.standard_normal((200, 3)), rng.standard_normal(200)
    for X, covariates in [(facts, None), (visits, facts)]:
        with pytest.raises(ValueError, match=r"not independent.*Pass row_groups"):
            ss.group_pvalues(X, y, ss.L1(), covariates=covariates)
        found = ss.group_pvalues(X, y, ss.L1(), covariates=covariates, row_groups=patients.astype(str), **OPTIONS)
        assert "the 50 row groups are independent" in repr(found)


def test_cutting_a_patients_time_into_rows_changes_no_score():
    X, y, Z = sample("cox")
    twice = np.tile(np.arange(len(y)), 2)
    cut = ss.Survival(np.r_[y.time / 2, y.time], np.r_[0 * y.event, y.event], start=np.r_[0 * y.time, y.time / 2])
    shares = [
        ScoreFlips(Data(X[rows]), NullModel(Z[rows], each, None, response(each, None, len(rows)), 90), rows, 64, 0)
        for rows, each in [(twice[:90], y), (twice, cut)]
    ]
    whole, parts = (each.scores.shares(np.arange(10)) * len(each.data.array) / each.units[:, None] for each in shares)
    np.testing.assert_allclose(parts, whole, atol=1e-8)
    with pytest.raises(ValueError, match="intervals of one patient"):
        ss.group_pvalues(X[twice], cut, GROUPS)


@pytest.mark.parametrize("y", [[0.1, 0.2, 0.9, 5.0, 5.5, 7.0], list("abcaab"), "survival"])
def test_the_level_within_strata_is_exact_over_all_orders(y, monkeypatch):
    if y == "survival":
        y = ss.Survival([3, 5, 6, 2, 4, 9], [1, 1, 0, 1, 1, 1], start=[0, 1, 4, 0, 1, 3])
    orders = np.array([a + b for a in itertools.permutations(range(3)) for b in itertools.permutations(range(3, 6))])
    monkeypatch.setattr(resampling.Permutations, "orders", lambda self, round: orders)
    X = np.array([[0.1, 0.3, 0.7, 9.1, 9.2, 9.6], [1, 0, 0, 1, 0, 0]]).T
    options = {"strata": list("nnnsss"), "row_groups": range(6), "draws": 36}
    found = [ss.group_pvalues(X[order], y, ss.L1(), **options) for order in orders]
    for least in ([each.pvalues.min() for each in found], [each.marginal_pvalues[0] for each in found]):
        assert (np.sort(least) >= np.arange(1, 37) / 36).all() and min(least) <= 1 / 6
    assert found[0].exact and "in each stratum" in repr(found[0])


def test_strata_remove_a_batch_effect_and_keep_an_effect_of_either_sign(rng):
    batch = np.arange(200) % 4
    noise = rng.standard_normal((200, 3))
    X, y = noise + batch[:, None], 3 * batch + noise @ [1, -1, 0]
    assert ss.group_pvalues(X, y, ss.L1(), **OPTIONS).significant().tolist() == [0, 1, 2]
    assert ss.group_pvalues(X, y, ss.L1(), strata=batch, **OPTIONS).significant().tolist() == [0, 1]


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_the_log_rank_test_is_studentised_in_each_draw(layout):
    X, y, _ = sample("cox", 40)
    site, start = np.arange(40) % 2, y.time * (np.arange(40) % 3) / 3
    y = ss.Survival(y.time, y.event, start=start, strata=site)
    at_risk = (start < y.time[:, None]) & (y.time >= y.time[:, None]) & (site == site[:, None])
    hazards = y.event / at_risk.sum(1) @ at_risk
    orders = resampling.Permutations(Data(X), response(y, None, 40), 256, draw_key(0)).orders(0)
    within = X - np.array([X[site == k].mean(0) for k in (0, 1)])[site]
    squares = ((y.event - hazards)[orders] @ within) ** 2 / ((y.event + 2 * hazards)[orders] / 3 @ within**2)
    roots = np.cbrt(np.transpose([squares[:, own].mean(1) for own in SETS]))
    found = ss.group_pvalues(layout(X), y, GROUPS, **OPTIONS)
    assert found.exact and found.marginal_pvalues.tolist() == (roots >= roots[0]).mean(0).tolist()
    np.testing.assert_allclose(found.statistics, (roots[0] - roots.mean(0)) / np.hypot(roots.std(0), 1e-3), atol=1e-7)


@pytest.mark.parametrize("sites", [1, 3, 20])
def test_the_log_rank_test_reads_only_the_stored_entries_of_a_very_sparse_x(sites, rng, monkeypatch):
    y, site = sample("cox", 200)[1], np.arange(200) % sites
    X = rng.lognormal(size=(200, 80)) * (rng.random((200, 80)) < 0.02) * np.geomspace(1e-150, 1e150, 80)
    X[:, 0] = (site == 0) * (1e7 + rng.standard_normal(200))
    dense = ss.group_pvalues(X, y, ss.L1(), strata=site, **OPTIONS)
    filled, centred = set(), resampling.centred
    monkeypatch.setattr(resampling, "centred", lambda *given: filled.update(given[1].tolist()) or centred(*given))
    found = ss.group_pvalues(sparse.csr_array(X), y, ss.L1(), strata=site, **OPTIONS)
    assert filled == {0} and found.pvalues.tolist() == dense.pvalues.tolist()
    np.testing.assert_allclose(found.statistics, dense.statistics, atol=1e-7)


def test_survival_on_a_large_and_very_sparse_x_is_permuted(rng):
    y = ss.Survival(rng.random(1000), np.arange(1000) % 2)
    X = sparse.eye_array(1000, 50, format="csc")
    assert [ss.group_pvalues(X, y, ss.L1(), draws=draws).method for draws in (64, 256)] == ["permutation", "signs"]


def test_survival_is_never_paired_unasked(rng):
    y = ss.Survival(rng.random(1000), np.arange(1000) % 2)
    assert [ss.group_pvalues(rng.random((n, 1)), y[:n], ss.L1(), draws=2).method for n in (999, 1000)] == [
        "permutation",
        "signs",
    ]


def result(marginal, draws=10_000):
    marginal = np.array(marginal)
    statistics = np.where(marginal < 1, 1.0, -np.inf)
    names = tuple("abcdefgh"[: len(marginal)])
    return ss.GroupPValues(np.minimum(6 * marginal, 1), names, statistics, "signs", draws, "numbers", marginal)


def test_the_false_discovery_rate_is_that_of_p_adjust():
    """R's values of p.adjust for six score tests. Groups that were not tested do not count."""
    found = result([0.09047, 0.03997, 0.000136, 0.004685, 0.07949, 0.28129, 1, 1])
    by_rule = {
        "fdr": [0.108565, 0.079942, 0.000815, 0.014056, 0.108565, 0.281287],
        "fdr_by": [0.265985, 0.195857, 0.001997, 0.034437, 0.265985, 0.689152],
    }
    for control, adjusted in by_rule.items():
        for level in np.outer(adjusted, [0.99, 1.01]).ravel():
            assert found.significant(level, control=control).tolist() == np.flatnonzero(adjusted <= level).tolist()
    assert found.significant_names(0.02, control="fdr") == ["c", "d"] and found.significant_names(0.02) == ["c"]
    assert result([0.01]).significant(control="fdr").tolist() == [0] and not len(result([1]).significant(control="fdr"))
    with pytest.warns(UserWarning, match="raise draws"):
        assert not len(result([1 / 64, 0.5, 0.6, 0.7], 64).significant(control="fdr"))
    with pytest.raises(ValueError, match="control must be one of"):
        found.significant(control="holm")


def test_the_result_says_what_it_assumes():
    X, y, Z = sample("logistic")
    exact, adjusted = (ss.group_pvalues(X, y, GROUPS, covariates=each, **OPTIONS) for each in (None, Z))
    assert exact.exact and "Exact permutation test" in repr(exact) and "identically distributed" in repr(exact)
    text = repr(pickle.loads(pickle.dumps(adjusted)))
    assert not adjusted.exact and "Asymptotic" in text and "logistic model on 2 column(s)" in text
    assert (adjusted.marginal_pvalues <= adjusted.pvalues).all() and not adjusted.marginal_pvalues.flags.writeable


def test_x_is_neither_copied_nor_changed(rng):
    X, Z = rng.standard_normal((4000, 600)), rng.standard_normal((4000, 2))
    X.flags.writeable = Z.flags.writeable = False
    y = rng.random(4000) < 0.1
    ss.group_pvalues(X[:, :2], y, ss.L1(), covariates=Z, draws=64)  # for its imports
    tracemalloc.start()
    ss.group_pvalues(X, y, ss.Groups(np.arange(600) // 5), covariates=Z, row_groups=np.arange(4000), draws=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


ROWS = np.arange(30)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"covariates": ROWS[:29]}, r"covariates must have one row per row of X \(30\), got 29"),
        ({"covariates": np.where(ROWS == 4, np.nan, ROWS)}, "covariates contains NaN at row 4"),
        ({"covariates": pd.DataFrame({"f": list("ab") * 15, "age": np.nan})}, "covariates contains NaN.*'age'"),
        ({"covariates": pd.Series(["1", "2", "n/a"] * 10, name="age")}, "covariates: column 'age'.*'n/a'"),
        ({"covariates": np.zeros((30, 2, 2))}, "covariates must be two-dimensional"),
        ({"covariates": "age"}, "covariates must"),
        ({"covariates": ["age", "sex"]}, r"covariates must hold values, not names: pass X\[names\]"),
        ({"y": ROWS % 2, "strata": ROWS // 2}, "For matched sets, pass y=Survival"),
        ({"covariates": np.eye(30)[:, :11]}, "take 12 coefficient.*too many for 30"),
        ({"covariates": sparse.eye_array(30, 10**6)}, "columns in covariates is 1,000,000, past the limit"),
        ({"y": ROWS == 7}, "too many for 1 "),
        ({"row_groups": ROWS // 15}, "too many for 2 "),
        ({"row_groups": 0 * ROWS, "covariates": None}, "too many for 1 "),
        ({"y": 2 * ROWS + 1}, "covariates and strata determine it"),
        ({"y": ROWS > 14}, "covariates and strata determine it"),
        ({"y": np.ones(30)}, "y is constant"),
        ({"y": np.full(30, 2.0), "loss": "gamma"}, "y is constant"),
        ({"y": list("abc") * 10}, "take one response or two classes"),
        ({"loss": "huber"}, "need a likelihood, and 'huber' is none"),
        ({"method": "permutation"}, "cannot take covariates or row_groups"),
        ({"method": "paired", "covariates": None, "strata": ROWS % 2}, "cannot take strata"),
        ({"strata": ROWS[:29]}, "strata must have one entry per row"),
        ({"strata": "site"}, "strata must .* values, not its name"),
        ({"row_groups": "patient"}, "row_groups must .* values, not its name"),
        ({"strata": ROWS}, "each of the strata has a single row"),
        ({"row_groups": [None, *ROWS[1:]]}, "row_groups has a missing label"),
        ({"y": pd.Series(np.sin(ROWS)), "covariates": pd.Series(ROWS)[::-1]}, "covariates has the index of y in"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"X": np.cos(ROWS)[:, None], "y": np.sin(ROWS), "structure": ss.L1(), "covariates": ROWS}
    with pytest.raises(ValueError, match=message):
        ss.group_pvalues(**arguments | changes)
