"""Inputs on which the default call would give a wrong model are refused, and the repair that is named works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structsparse as ss


def select(X, y, **options):
    return ss.stability_selection(X, y, ss.L1(), pairs=2, rng=0, **options)


@pytest.fixture
def visits(rng):
    """Five rows for each of 40 patients, whose outcomes are noise."""
    patients = np.repeat(np.arange(40), 5)
    X = np.c_[rng.standard_normal((40, 12))[patients], rng.standard_normal(200)]
    return X, rng.standard_normal(40)[patients], patients


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("kind", [ss.GroupLassoCV, ss.GroupLassoClassifierCV, ss.GroupLassoCoxCV])
def test_repeated_units_need_row_groups_or_a_splitter(kind, cv, visits):
    X, y, patients = visits
    y = {ss.GroupLassoClassifierCV: y > 0, ss.GroupLassoCoxCV: ss.Survival(np.exp(y), y < 1)}.get(kind, y)
    with pytest.raises(ValueError, match=r"not independent.*row_groups.*splitter"):
        kind(cv=cv).fit(X, y)
    whole = kind(cv=cv).fit(X, y, row_groups=patients)
    leaking = kind(cv=KFold(shuffle=True, random_state=0)).fit(X, y)
    assert whole.alpha_ > leaking.alpha_


def test_a_certified_estimator_hands_its_row_groups_to_the_folds(visits):
    X, y, patients = visits
    model = ss.CertifiedClassifier(ss.GroupLassoClassifierCV()).fit(X, y > 0, row_groups=patients)
    assert model.certificate_.bound > 0.5


def test_rows_that_coincide_by_chance_pass(rng):
    X = rng.integers(0, 3, (500, 4))
    assert 0 in ss.GroupLassoCV().fit(X, X[:, 0] + rng.standard_normal(500) > 1).selected_groups_


class LastColumnAsOffset(ss.GroupLasso):
    def fit(self, X, y):
        return super().fit(X[:, :-1], y, offset=X[:, -1])

    def score(self, X, y):
        return super().score(X[:, :-1], y, offset=X[:, -1])


def test_a_search_without_routing_stops_at_an_offset(rng):
    X, offset = rng.standard_normal((60, 2)), rng.standard_normal(60)
    y = X[:, 0] + offset
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        GridSearchCV(ss.GroupLasso(), {"alpha": [5, 0.01]}).fit(X, y, offset=offset)
    pipeline = make_pipeline(StandardScaler(), ss.GroupLassoCV())
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(pipeline, X, y, params={"grouplassocv__offset": offset})
    assert cross_val_score(LastColumnAsOffset(), np.c_[X, offset], y).min() > 0.99


def test_responses_in_uneven_units_are_refused(rng):
    X = rng.standard_normal((100, 4))
    Y = pd.DataFrame(X[:, :2] + 0.3 * rng.standard_normal((100, 2)), columns=["height", "income"])
    uneven = Y * [1, 1000]
    for fit in ss.GroupLasso().fit, ss.GroupLassoCV().fit, select:
        with pytest.raises(ValueError, match=r"'income' varies .* as column 'height'"):
            fit(X, uneven)
        fit(X, Y.assign(constant=0.1))
    scaled = TransformedTargetRegressor(ss.GroupLassoCV(), transformer=StandardScaler())
    assert_allclose(scaled.fit(X, uneven).predict(X) / [1, 1000], scaled.fit(X, Y).predict(X), atol=1e-6)
    assert ss.GroupLasso(alpha=300, standardize=False).fit(X, uneven).selected_groups_ == [1]


@pytest.mark.parametrize("names", [["time", "event"], ["years", "died"], ["OS_time", "OS"]])
def test_a_table_of_times_and_events_is_not_two_responses(names, rng):
    X = rng.standard_normal((60, 3))
    y = pd.DataFrame(dict(zip(names, [rng.exponential(size=60), rng.integers(0, 2, 60)], strict=True)))
    for fit, repair in (ss.GroupLasso().fit, "GroupLassoCox"), (ss.GroupLassoCV().fit, "CoxCV"), (select, "'cox'"):
        with pytest.raises(ValueError, match=repair):
            fit(X, y)
    assert ss.GroupLasso().fit(X, y.to_numpy()).coef_.shape == (2, 3)
    assert ss.GroupLasso().fit(X, pd.DataFrame(X[:, :2], columns=["time", "cost"])).coef_.shape == (2, 3)


@pytest.mark.parametrize(("levels", "loss"), [("ab", "logistic"), ("abc", "multinomial")])
def test_stability_selection_names_the_loss_for_text(levels, loss, rng):
    with pytest.raises(ValueError, match=f"loss='{loss}'"):
        select(rng.standard_normal((60, 3)), pd.Series(rng.choice(list(levels), 60)))


def test_a_column_that_identifies_the_patient_is_refused(rng):
    patients = np.repeat(np.arange(40), 8)
    X = pd.DataFrame({"patient": pd.Categorical([f"P{k}" for k in patients]), "pulse": rng.standard_normal(320)})
    y = rng.integers(0, 2, 40)[patients]
    for fit in ss.GroupLassoClassifierCV().fit, ss.CertifiedClassifier().fit, select:
        with pytest.raises(ValueError, match="the column 'patient' has many small levels"):
            fit(X, y)


@pytest.mark.parametrize("model", [ss.CertifiedClassifier(), ss.CertifiedRegressor(y_range=(0, 1))])
def test_a_certified_score_refuses_rows_in_another_order(model, rng):
    X = pd.DataFrame({"dose": rng.standard_normal(100)})
    y = (X["dose"] > 0).astype(int)
    assert model.fit(X, y).score(X, y) > 0.5
    with pytest.raises(ValueError, match="order"):
        model.score(X, y.sort_values())
