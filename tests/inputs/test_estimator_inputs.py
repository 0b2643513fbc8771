"""The estimators and the certificates read tables and labels as the functions do."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

import structsparse as ss
import test_labels as labelled
import test_tables as tables

X, Y, NAMES = labelled.X, labelled.Y, labelled.NAMES
BACKWARDS = X[NAMES[::-1]]


@pytest.mark.parametrize("kind", tables.TABLES)
def test_tables(kind):
    table, classes = tables.TABLES[kind](), tables.Y > 0
    model = ss.GroupLasso(alpha=0.3, standardize=False).fit(table, tables.Y)
    assert list(model.feature_names_in_) == list(tables.COLUMNS) and model.selected_groups_ == ["size"]
    assert_allclose(model.predict(table), tables.FIT.predict(tables.X), atol=1e-5)
    with pytest.raises(ValueError, match="same order"):
        ss.GroupLasso().fit(tables.FRAME.iloc[:, ::-1], tables.Y).predict(table)
    found, expected = (
        ss.certify(ss.GroupLassoClassifier().fit(data, classes), data, classes, sampled=False).training_error
        for data in (table, tables.X)
    )
    assert found == expected


@pytest.mark.parametrize(("cause", "column"), tables.BAD_COLUMNS)
def test_errors_name_the_column(cause, column):
    table = tables.beside_age(column)
    fitted = ss.GroupLasso().fit(pd.DataFrame(np.eye(3, 2), columns=["age", "income"]), [1, 2, 3])
    model = ss.MultipleKernelRegressor() if cause == "categorical" else ss.GroupLasso()  # which takes factors
    for call in lambda: model.fit(table, [1, 2, 3]), lambda: fitted.predict(table):
        with pytest.raises(ValueError, match="column 'income'") as error:
            call()
        assert cause in str(error.value)


@pytest.mark.parametrize("kind", tables.VECTORS)
def test_vectors(kind):
    vector, y, weights = tables.VECTORS[kind], 1.0 * (tables.Y > 0), tables.X[:, 1]
    for make in ss.GroupLasso, ss.GroupLassoClassifier:
        model = make().fit(tables.X, vector(y), vector(weights))
        assert_allclose(model.coef_, make().fit(tables.X, y, weights).coef_)
        assert model.score(tables.X, vector(y)) == model.score(tables.X, y)


def test_masks_and_limits(monkeypatch):
    masked = np.ma.masked_less(tables.X, 0)
    for data, y in (masked, tables.Y), (tables.X, da.from_array(masked[:, 2], 7, asarray=False)):
        with pytest.raises(ValueError, match="masked"):
            ss.GroupLasso().fit(data, y)
    with pytest.raises(ValueError, match="y has a missing label"):
        ss.GroupLassoClassifier().fit(np.eye(3), pd.Series([True, None, False], dtype="boolean"))
    monkeypatch.setattr(ss.limits, "DENSE_ENTRIES", 50)
    with pytest.raises(ValueError, match="past the limit"):
        ss.GroupLasso().fit(tables.TABLES["Dask"](), tables.Y)


@pytest.mark.parametrize(
    "model",
    [
        ss.GroupLasso(labelled.LABELS),
        ss.GroupLasso(weights=labelled.WEIGHTS),
        ss.GroupLasso(labelled.TWINS["sparse prefixes"][0]),
        ss.GroupLassoCV(labelled.LABELS, alphas=[0.05], cv=2),
        ss.MultipleKernelRegressor([ss.kernels.Linear(columns=["a_1"]), ss.kernels.Gaussian(columns=["b_2"])]),
    ],
)
def test_labels_are_matched(model):
    assert_allclose(model.fit(BACKWARDS, Y).predict(BACKWARDS), model.fit(X, Y).predict(X), atol=1e-4)


@pytest.mark.parametrize("model", [ss.GroupLasso(alpha=0.3), ss.GroupLassoCV(alphas=[0.3])], ids=repr)
@pytest.mark.parametrize("labels", [[2020, 2021, 2022, 2023, 2024], [4, 3, 2, 1, 0]])
def test_selected_columns_are_named_by_their_integer_labels(labels, model):
    table = X.set_axis(labels, axis=1)
    model.fit(table, table[labels[1]] / table[labels[1]].std())
    assert model.selected_groups_ == list(model.summary().groups) == [labels[1]]


def test_integer_labels():
    years = X.set_axis(range(2020, 2025), axis=1)
    model = ss.GroupLasso({"early": [2020, 2023], "late": [2021, 2022, 2024]}, 0.3).fit(years, Y)
    assert model.selected_groups_ == ["early"] and not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="same order"):
        model.predict(years.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        ss.certify(model, years.iloc[:, ::-1], Y, loss="absolute", clip=1, method="holdout")
    with pytest.warns(UserWarning, match="positions or labels"):
        ss.GroupLasso([[0, 1], [2, 3, 4]]).fit(X.set_axis([4, 3, 2, 1, 0], axis=1), Y)


CLASSES = Y > 0
CLASSIFIER = ss.GroupLassoClassifier().fit(X, CLASSES)
ON_ROWS = {
    "fit y": lambda v: ss.GroupLasso().fit(X, v),
    "fit sample_weight": lambda v: ss.GroupLasso().fit(X, Y, v),
    "folds row_groups": lambda v: ss.GroupLassoCV(alphas=[0.1], cv=GroupKFold(2)).fit(X, Y, row_groups=v),
    "score y": lambda v: CLASSIFIER.score(X, v),
    "certify y": lambda v: ss.certify(CLASSIFIER, X, v, sampled=False),
    "holdout y": lambda v: ss.certify(CLASSIFIER, X + 1, v, method="holdout"),
    "scorecard y": lambda v: ss.fit_certified(X, v, ss.L1()),
}


@pytest.mark.parametrize("call", ON_ROWS)
def test_rows_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match=f"{call.split()[1]} has the index of X in another order"):
        ON_ROWS[call](CLASSES[::-1])


@pytest.mark.parametrize(
    "estimator", [ss.GroupLasso(), ss.GroupLassoClassifierCV(), ss.CertifiedClassifier()], ids=repr
)
def test_a_linear_operator_is_refused_by_name(estimator, rng):
    with pytest.raises(TypeError, match="X is a LinearOperator"):
        clone(estimator).fit(aslinearoperator(rng.standard_normal((40, 3))), np.arange(40) % 2)


def test_the_certified_estimators_refuse_repeated_column_names():
    table = tables.FRAME.set_axis(["same"] * tables.FRAME.shape[1], axis=1)
    with pytest.raises(ValueError, match="repeated column names: 'same'"):
        ss.CertifiedClassifier().fit(table, tables.Y > 0)
