"""Models and pipelines that people write themselves, whose labels or rows do not line up as they seem to."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, scale

import structsparse as ss

X = np.random.default_rng(0).uniform(-1, 1, (400, 3))
TABLE = pd.DataFrame(X, columns=list("abc"))
Y = (X[:, 0] > 0).astype(int)


def linear(coef, **more):
    return SimpleNamespace(coef_=coef, intercept_=0.0, classes_=np.array([0, 1]), **more)


def held_out(predictions, y=Y, **more):
    model = SimpleNamespace(predict=lambda _: predictions, **more)
    return ss.certify(model, X, y, method="holdout", loss="zero_one")


@pytest.mark.parametrize("method", ["auto", "holdout"])
@pytest.mark.parametrize("form", [lambda coef: coef, lambda coef: coef.to_frame().T])
def test_labelled_coefficients_follow_their_columns(form, method):
    coef = pd.Series({"b": 1.0, "c": 0.0, "a": 0.0})
    found = ss.certify(linear(form(coef)), TABLE, Y, structure=ss.L1(), method=method, rng=0)
    assert found.bound > found.training_error == np.mean((TABLE @ coef > 0) != Y) > 0.4
    with pytest.raises(ValueError, match=r"labels of coef_ .* lacks 'b'"):
        ss.certify(linear(form(coef.rename({"b": "B"}))), TABLE, Y, structure=ss.L1(), method=method)


@pytest.mark.parametrize(
    ("coef", "scores"),
    [
        (pd.Series({"b": 0.0, "c": 0.0, "a": 1.0}), lambda rows, coef: rows @ coef),
        (pd.Series({"x0": 1.0, "x1": 0.0, "x2": 0.0}), lambda rows, coef: rows.to_numpy() @ coef.to_numpy()),
    ],
)
def test_labelled_coefficients_beside_a_predict(coef, scores):
    model = linear(coef, predict=lambda rows: (scores(rows, coef) > 0).astype(int))
    assert ss.certify(model, TABLE, Y, structure=ss.L1(), rng=0).training_error == 0


def test_columns_that_only_the_structure_names_keep_their_order():
    groups = ss.Groups.from_prefixes(TABLE.columns)
    fit = ss.solve(X, Y, groups, 0.01, loss="logistic")
    estimator = ss.GroupLassoClassifier(groups, alpha=0.01).fit(X, Y)
    assert ss.certify(fit, TABLE, Y, rng=0).bound == ss.certify(fit, X, Y, rng=0).bound
    for model in (fit, estimator):
        with pytest.raises(ValueError, match="in the same order"):
            ss.certify(model, TABLE[list("cba")], Y)
    with pytest.warns(UserWarning, match="without feature names"), pytest.raises(ValueError, match="same order"):
        estimator.predict(TABLE[list("cba")])


def test_made_up_rows_keep_repeated_column_names():
    model = linear(np.array([1.0, 0, 0]), predict=lambda rows: (rows.to_numpy() @ [1, 0, 0] > 0).astype(int))
    assert ss.certify(model, TABLE.set_axis(list("aab"), axis=1), Y, structure=ss.L1(), rng=0).training_error == 0


def test_a_prediction_that_is_withheld_is_not_counted_as_right():
    withheld = np.arange(len(Y)) == 7
    with pytest.raises(ValueError, match=r"predict\(X\) has masked entries"):
        held_out(np.ma.array(Y, mask=withheld))
    with pytest.raises(ValueError, match=r"predict\(X\) has a missing label .* at index 7"):
        held_out(pd.Series(Y > 0, dtype="boolean").mask(withheld))
    if (vector := sparse.coo_array(Y)).ndim == 1:  # from SciPy 1.13
        assert held_out(vector).training_error == 0


@pytest.mark.parametrize("predictions", [2 * Y - 1, Y + 1])
def test_two_classes_under_other_labels_are_refused(predictions):
    with pytest.raises(ValueError, match="not the labels of y"):
        held_out(predictions)


def test_a_classifier_without_classes_is_told_which_loss_to_name():
    with pytest.raises(ValueError, match="loss='zero_one'"):
        ss.certify(SimpleNamespace(predict=lambda _: Y), X, Y, method="holdout")


@pytest.mark.parametrize("rows", [X, TABLE])
@pytest.mark.parametrize("function", [scale, lambda rows: rows / np.abs(rows).max(axis=0)])
def test_a_step_without_a_fit_may_still_learn_from_the_rows(function, rows):
    pipeline = make_pipeline(FunctionTransformer(function), ss.GroupLassoClassifier(alpha=0.01)).fit(rows, Y)
    with pytest.raises(ValueError, match=r"'functiontransformer' .* depends on the other rows"):
        ss.certify(pipeline, rows, Y)


@pytest.mark.parametrize("rows", [X.astype(np.float32), X.tolist(), TABLE, sparse.coo_matrix(X)])
def test_a_step_that_takes_each_row_alone_is_certified(rows):
    pipeline = make_pipeline(Normalizer(), ss.GroupLassoClassifier(alpha=0.01)).fit(rows, Y)
    direct = ss.certify(pipeline[-1], pipeline[0].transform(rows), Y, rng=0)
    assert ss.certify(pipeline, rows, Y, rng=0).bound == direct.bound < 0.2


def test_trying_a_step_that_works_in_place_changes_no_row():
    negate = FunctionTransformer(lambda rows: np.negative(rows, out=rows))
    pipeline = make_pipeline(negate, ss.GroupLassoClassifier(alpha=0.01)).fit(X.copy(), Y)
    assert ss.certify(pipeline, X.copy(), Y, rng=0).bound == ss.certify(pipeline[-1], -X, Y, rng=0).bound
