"""The certified estimators: what they ship is what they certified, and it saw none of the certifying rows."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import config_context
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import structsparse as ss
from structsparse.certificates import sequential
from structsparse.estimators.certified import additive, base
from structsparse.estimators.certified.columns import Table

N = 600


@pytest.fixture
def short_path(monkeypatch):
    monkeypatch.setattr(additive, "ALPHAS", additive.ALPHAS[4:9:4])
    monkeypatch.setattr(additive, "FOLDS", 2)


@pytest.fixture
def same_split(model, monkeypatch):
    """Any sample is split as that of `model` was, so that a test can choose what lies in each part."""
    digest = base._digest(X, Y)
    monkeypatch.setattr(base, "_digest", lambda *_: digest)


@parametrize_with_checks([ss.CertifiedClassifier(), ss.CertifiedRegressor(y_range=(-1000, 1000))])
@pytest.mark.filterwarnings("ignore", "error::structsparse.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check, short_path, monkeypatch):
    monkeypatch.setattr(sequential, "PERCENTAGES", np.array([40, 70, 100]))  # fewer fits
    monkeypatch.setattr(additive, "ALPHAS", np.r_[1, additive.ALPHAS])  # extreme class weights call for a constant
    check(estimator)


def raw_table(seed=0, n=N):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "pay": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(10, 1, n)),
            "town": rng.choice(["Ely", "Rye", "<b>", None], n),
            "age": rng.integers(18, 90, n),
            "owner": rng.random(n) < 0.5,
            "id": [f"row {i}" for i in range(n)],
        }
    )
    signal = 2.0 * X["pay"].isna() + 2 * (X["town"] == "Ely") + 2 * X["age"].between(40, 65)
    return X, signal.to_numpy() + 0.4 * rng.standard_normal(n)


X, VALUES = raw_table()
Y = np.where(VALUES > 3, "bad", "good")
NUMBERS = np.random.default_rng(1).standard_normal((N, 3))
SIDES = (NUMBERS[:, 0] + NUMBERS[:, 1] * NUMBERS[:, 2] > 1).astype(int)


@pytest.fixture(scope="module")
def model():
    return ss.CertifiedClassifier().fit(X, Y)


def test_the_certificate_counts_the_errors_of_predict(model):
    held, certificate = model.holdout_rows_, model.certificate_
    wrong = (model.predict(X) != Y)[held]
    assert certificate.n == len(held) == 180 and certificate.beats_constant
    assert_allclose(certificate.bound, stats.beta.isf(0.05, wrong.sum() + 1, 180 - wrong.sum()), rtol=1e-6)
    for label, limit in certificate.class_bounds.items():
        own = wrong[Y[held] == label]
        assert_allclose(limit, stats.beta.isf(0.025, own.sum() + 1, (~own).sum()), rtol=1e-6)
    assert ss.certify(model, X.iloc[held], Y[held], method="holdout").class_bounds == certificate.class_bounds
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert_array_equal(model.decision_function(X[:1]), model.decision_function(X)[:1])


@pytest.mark.parametrize("leaks", [False, True])
def test_nothing_is_learnt_from_the_certifying_rows(leaks, model, same_split, short_path, monkeypatch):
    """Other values, levels, gaps and class sizes there change no bit, unless the thresholds come from all rows."""
    held = model.holdout_rows_
    other, labels = X.astype({"age": float, "town": object}), Y.copy()
    other.loc[held, ["pay", "town", "age"]] = [1e12, "Hull", np.nan]
    labels[held] = "bad"
    learn_terms = additive.learn_terms
    scores = []
    for table, y in (X, Y), (other, labels):
        table = table.astype({"town": "category"})
        if leaks:
            monkeypatch.setattr(additive, "learn_terms", lambda _, t=table, **k: learn_terms(Table(t), **k))
        fitted = ss.CertifiedClassifier(class_weight="balanced").fit(table, y)
        assert_array_equal(fitted.holdout_rows_, held)
        scores.append(fitted.decision_function(X))
    assert np.array_equal(*scores) != leaks


FORMS = {
    "nullable": lambda X: X.convert_dtypes(),
    "category": lambda X: X.astype({"town": pd.CategoricalDtype(["Rye", "unused", "Ely", "<b>"])}),
    "numbered": lambda X: X.set_axis([4, 3, 2, 1, 0], axis=1),
    "objects": lambda X: X.astype(object),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "polars": pl.from_pandas,
    "polars, categorical": lambda X: pl.from_pandas(X).cast({"town": pl.Categorical}),
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_kind_of_table_gives_the_same_model(form, short_path):
    expected, found = (ss.CertifiedClassifier().fit(table, Y[:90]) for table in (X[:90], form(X[:90])))
    assert len(expected.selected_groups_) >= 3
    assert_array_equal(found.predict_proba(form(X)), expected.predict_proba(X))


def test_the_summary_is_the_whole_model(model):
    summary = json.loads(json.dumps(model.summary().to_dict()))
    assert {"pay", "town", "age"} <= set(model.selected_groups_) and "id" not in model.selected_groups_

    def holds(cell, value):
        if pd.isna(value) or cell == "(missing)":
            return pd.isna(value) and cell == "(missing)"
        if isinstance(value, str):
            return cell == (value if value != "Hull" else "(other)")
        if cell[0] == "(":
            return float(cell[1:-1].split(",")[0]) < value <= float(cell[1:-1].split(",")[1])
        return (value <= float(cell.split()[1])) == (cell[0] == "<")

    new = pd.concat([X[:40], X[:2].assign(town="Hull", age=[np.nan, 1e9])])
    totals = [
        sum(each["effect"][0] for each in summary["effects"] if holds(each["cell"], row[each["variable"]]))
        for row in new.to_dict("records")
    ]
    assert_allclose(special.expit(np.add(totals, summary["intercept"])), model.predict_proba(new)[:, 1])
    assert "log odds of good" in repr(model.summary()) and "&lt;b&gt;" in model.summary()._repr_html_()


@pytest.mark.parametrize("classes", [2, 3])
def test_whole_variables_of_noise_are_left_out(classes, rng, monkeypatch):
    monkeypatch.setattr(additive, "ALPHAS", additive.ALPHAS[2:9:2])  # the best one lies among these
    table = rng.standard_normal((1500, 12))
    y = np.digitize(table[:, 3] + 0.5 * rng.standard_normal(1500), [0, 1][: classes - 1])
    table *= 10.0 ** rng.integers(-200, 200, 12)
    pruned = ss.CertifiedClassifier().fit(table, y)
    monkeypatch.setattr(additive, "MIN_PRUNING_ROWS", np.inf)
    assert {3} <= set(pruned.selected_groups_) < set(ss.CertifiedClassifier().fit(table, y).selected_groups_)
    assert len(pruned.selected_groups_) <= 6 and pruned.certificate_.beats_constant


def test_several_classes_and_those_that_one_part_lacks(model, same_split, short_path):
    held = model.holdout_rows_
    y = np.digitize(VALUES, [1, 3]) + 1
    y[held[0]] = 0
    y[np.setdiff1d(np.arange(N), held)[0]] = 4
    with pytest.warns(UserWarning, match="no pilot row has the class 0"):
        fitted = ss.CertifiedClassifier().fit(X, y)
    limits, probabilities = fitted.certificate_.class_bounds, fitted.predict_proba(X)
    assert limits[0] == limits[4] == 1 and max(limits[1], limits[2], limits[3]) < 0.45
    assert not probabilities[:, 0].any() and fitted.estimator_.classes_.tolist() == [1, 2, 3, 4]
    for scores in probabilities, fitted.decision_function(X):
        assert_array_equal(scores.argmax(1), fitted.predict(X))


def test_a_pilot_with_one_class_or_nothing_to_learn(model, same_split):
    y = np.arange(N) == model.holdout_rows_[0]
    with pytest.warns(UserWarning, match="no pilot row"):
        fitted = ss.CertifiedClassifier().fit(X, y)
    assert not fitted.predict(X).any() and (fitted.decision_function(X) < 0).all()
    assert fitted.certificate_.class_bounds[True] == 1 and (fitted.predict_proba(X) == [1, 0]).all()
    blank = np.tile([1, np.nan], (N, 1))
    assert set(ss.CertifiedClassifier().fit(blank, Y).predict(blank)) == {"good"}
    assert not additive.AdditiveClassifier().fit(np.arange(63)[:, None] % 3, np.arange(63) // 21).selected_groups_


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 5}])
@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_is_fitted_on_the_pilot_with_its_class_weights(class_weight, routing):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    with config_context(enable_metadata_routing=routing):
        fitted = ss.CertifiedClassifier(pipeline, class_weight=class_weight).fit(NUMBERS, SIDES)
    assert not hasattr(pipeline, "classes_") and not hasattr(fitted, "summary")
    pilot = np.setdiff1d(np.arange(N), fitted.holdout_rows_)
    pipeline.set_params(logisticregression__class_weight=class_weight).fit(NUMBERS[pilot], SIDES[pilot])
    assert_allclose(fitted.predict_proba(NUMBERS), pipeline.predict_proba(NUMBERS), atol=1e-7)


def test_class_weights_reach_a_pipeline_inside_a_search():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    direct, searched = (
        ss.CertifiedClassifier(learner, class_weight="balanced").fit(NUMBERS, SIDES)
        for learner in (pipeline, GridSearchCV(pipeline, {"logisticregression__tol": [1e-4]}, cv=2))
    )
    assert_allclose(searched.predict_proba(NUMBERS), direct.predict_proba(NUMBERS))


def test_balanced_weights_find_a_rare_class(short_path):
    plain, balanced = (ss.CertifiedClassifier(class_weight=w).fit(NUMBERS, SIDES) for w in (None, "balanced"))
    assert balanced.certificate_.class_bounds[1] < plain.certificate_.class_bounds[1]
    assert balanced.certificate_.balanced_bound < 0.5


def test_a_given_estimator_takes_its_own_kind_of_input():
    texts = [f"so {label}" for label in Y]
    words = make_pipeline(CountVectorizer(), LogisticRegression())
    for given in texts, pd.Series(texts), pl.Series(texts):
        assert ss.CertifiedClassifier(words).fit(given, Y).certificate_.training_error == 0
    fitted = ss.CertifiedClassifier(SVC()).fit(sparse.coo_matrix(NUMBERS), SIDES)
    assert fitted.certificate_.beats_constant and not hasattr(fitted, "predict_proba")


def test_the_split_follows_the_data_but_not_their_units_or_the_platform():
    def held(table, y):
        return ss.CertifiedClassifier(DummyClassifier()).fit(table, y).holdout_rows_.tolist()

    table = pd.DataFrame({"dose": np.arange(20) ** 2 / 7, "arm": ["drug", "placebo"] * 10})
    y = np.arange(20) > 7
    assert held(table, y) == held(table.assign(dose=table["dose"] * 1.8 + 32), y) == [3, 5, 6, 8, 9, 16]
    assert held(table, y) != held(table, np.arange(20) > 8)
    assert held(table, y) != held(table.assign(dose=table["dose"] ** 2), y)


def test_a_file_that_is_sorted_by_class_keeps_the_confidence():
    """If the split were fixed, the limit would fail in nearly all samples for some seeds, and never for the others."""
    rng = np.random.default_rng(0)
    for seed in range(3):
        misses = 0
        for _ in range(60):
            y = np.sort(rng.random(1000) < 0.2)
            model = ss.CertifiedClassifier(DummyClassifier(), delta=0.5, random_state=seed)
            misses += model.fit(rng.standard_normal((1000, 1)), y).certificate_.bound < 0.2
        assert 18 <= misses <= 40


def test_the_search_for_alpha_ends_where_it_overfits_and_chooses_the_same(monkeypatch):
    calls = []
    fit_path = additive.fit_path
    monkeypatch.setattr(additive, "fit_path", lambda *given: calls.append(1) or fit_path(*given))
    y = np.digitize(VALUES[:200] + NUMBERS[:200, 0], [1, 3])
    early = additive.AdditiveClassifier().fit(X[:200], y)
    count = len(calls)
    monkeypatch.setattr(additive, "PATIENCE", np.inf)
    assert_array_equal(additive.AdditiveClassifier().fit(X[:200], y).predict_proba(X), early.predict_proba(X))
    assert count < 0.7 * (len(calls) - count)


def test_seeds():
    def held(seed):
        return ss.CertifiedClassifier(SVC(), random_state=seed).fit(NUMBERS[:60], SIDES[:60]).holdout_rows_.tolist()

    assert held(3) == held(np.random.RandomState(3)) != held(np.random.default_rng(3))
    assert held(np.random.default_rng(3)) == held(np.random.SeedSequence(3)) == held(np.random.PCG64(3)) == held([3])
    assert held(None) != held(None)
    for bad in -1, 1.5, "three":
        with pytest.raises((TypeError, ValueError), match="random_state must be"):
            held(bad)


@pytest.mark.parametrize(("loss", "power"), [("absolute", 1), ("squared", 2)])
def test_the_sequential_certificate_against_its_formula(loss, power, monkeypatch):
    y = np.clip(3 * NUMBERS[:200, 0], -2, 3)
    order, ends = np.random.RandomState(0).permutation(200), [30, 50, 80, 110, 140, 170, 200]
    monkeypatch.setattr(base, "_shuffled", lambda *_: np.argsort(order))
    fitted = ss.CertifiedRegressor(Ridge(), y_range=(-2, 3), loss=loss).fit(NUMBERS[:200], y)
    losses, average = [], 0
    for start, stop in pairwise(ends):
        values = Ridge().fit(NUMBERS[order[:start]], y[order[:start]]).predict(NUMBERS[:200]).clip(-2, 3)
        losses += list((np.abs(values - y)[order[start:stop]] / 5) ** power)
        average += values * (stop - start) / 170
    risk, wealth, rates = fitted.certificate_.bound / 5**power, 1, 0.95 / np.sqrt(2) ** np.arange(12)
    for t, value in enumerate(losses):
        centre = (0.5 + sum(losses[:t])) / (t + 1)
        wealth *= (1 + rates * (centre - value)) * np.exp(rates * (risk - centre))
    assert 20 <= wealth.mean() < 20.0001
    assert_allclose(fitted.set_params(y_range=(0, 1)).predict(NUMBERS[:200]), average)
    assert ("root bound" in repr(fitted.certificate_)) == (power == 2) and not fitted.certificate_.class_bounds


def test_the_default_regressor_in_any_units(short_path):
    new, truth = raw_table(1)
    fitted, scaled = (ss.CertifiedRegressor(y_range=(-3 * k, 9 * k)).fit(X, VALUES * k) for k in (1, 2.0**40))
    certificate = fitted.certificate_
    assert np.abs(fitted.predict(new) - truth).mean() < certificate.bound < 0.7 * certificate.constant_error
    assert_allclose(pickle.loads(pickle.dumps(scaled)).predict(new), fitted.predict(new) * 2.0**40)


@pytest.mark.parametrize("n", [2, 3, 7])
def test_very_few_rows(n):
    fitted = ss.CertifiedRegressor(y_range=(-3, 9)).fit(X[:n], VALUES[:n])
    assert fitted.certificate_.n == n - 1 and fitted.weights_.sum() == pytest.approx(1)
    assert not fitted.certificate_.beats_constant


REFUSALS = {
    "holdout must lie": (ss.CertifiedClassifier(holdout=1), X, Y),
    "delta must lie": (ss.CertifiedClassifier(delta=0), X, Y),
    "at least two classes": (ss.CertifiedClassifier(), X, np.ones(N)),
    "missing label": (ss.CertifiedClassifier(), X, [None, *Y[1:]]),
    "inconsistent numbers": (ss.CertifiedClassifier(), X, Y[1:]),
    "class_weight names 'Bad'": (ss.CertifiedClassifier(class_weight={"Bad": 2}), X, Y),
    "takes sample_weight": (ss.CertifiedClassifier(KNeighborsClassifier(), class_weight="balanced"), NUMBERS, Y),
    "must be a scikit-learn classifier": (ss.CertifiedClassifier(Ridge()), NUMBERS, SIDES),
    "precomputed": (ss.CertifiedClassifier(SVC(kernel="precomputed")), NUMBERS @ NUMBERS.T, SIDES),
    "frozen": (ss.CertifiedRegressor(FrozenEstimator(DummyRegressor().fit(X, VALUES)), y_range=(-3, 9)), X, VALUES),
    "'pay' contains infinity": (ss.CertifiedClassifier(), X.fillna({"pay": np.inf}), Y),
    "'day' has the type": (ss.CertifiedClassifier(), X.assign(day=pd.Timestamp(0)), Y),
    "no sparse X": (ss.CertifiedClassifier(), sparse.csr_array(NUMBERS), Y),
    "must be a table": (ss.CertifiedClassifier(), None, Y),
    "lazy frame": (ss.CertifiedClassifier(), pl.from_pandas(X).lazy(), Y),
    "outside y_range": (ss.CertifiedRegressor(y_range=(0, 1)), X, VALUES),
    "y_range must be": (ss.CertifiedRegressor(y_range=None), X, VALUES),
    "width of y_range": (ss.CertifiedRegressor(y_range=(9, -3)), X, VALUES),
    "loss must be": (ss.CertifiedRegressor(y_range=(-3, 9), loss="huber"), X, VALUES),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    estimator, table, y = REFUSALS[message]
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(table, y)
    assert not hasattr(estimator, "certificate_")


def test_new_rows_must_be_like_the_old(model):
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"'age' held numbers.*'old'"):
        model.predict(X.assign(age="old"))
    assert_array_equal(model.predict(X.assign(town=np.nan)), model.predict(X.assign(town=None)))


@pytest.mark.parametrize(
    ("learnt", "given"),
    [
        (["1", "2", "A"], [1, 2]),
        (["True", "False", "?"], [True, False]),
        (pd.Categorical([1, 2, 3]), ["1", "2"]),
        ([b"a", b"b", b"c"], ["a", "b"]),
        (pd.cut([1, 2, 3], [0, 1, 2, 3]), ["(0, 1]", "(1, 2]"]),
    ],
)
def test_a_factor_that_comes_back_in_another_type_is_refused(learnt, given, short_path):
    """A file of new rows whose codes happen to be all digits is read as numbers."""
    codes = np.arange(90) % 3
    table = pd.DataFrame({"grade": learnt}).iloc[codes]
    fitted = ss.CertifiedClassifier().fit(table, codes == 0)
    assert fitted.predict(table[:2]).tolist() == [True, False]
    with pytest.raises(ValueError, match=r"'grade' held .* but now holds"):
        fitted.predict(pd.DataFrame({"grade": given}))


def test_certify_points_to_the_certificate_that_a_model_has(model):
    with pytest.raises(TypeError, match="its own certificate_"):
        ss.certify(model, X, Y)


def test_a_regression_on_factors_is_cut_at_zero_on_new_rows():
    table, signs = X[["town", "age"]].fillna("none"), np.where(X["town"] == "Ely", 1, -1) * np.where(SIDES, -1, 1)
    fitted = ss.GroupLasso(alpha=0.01).fit(table[:300], signs[:300])
    found = ss.certify(fitted, table[300:], signs[300:], method="holdout", loss="zero_one")
    assert 0 < found.training_error == np.mean(np.sign(fitted.predict(table[300:])) != signs[300:]) < 0.4
