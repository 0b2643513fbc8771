"""A certificate is about what `predict` returns, or is refused."""

from dataclasses import replace
from decimal import Decimal, localcontext
from math import comb, log
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, RidgeClassifier, SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import structsparse as ss
from structsparse._base import report
from structsparse._matrix.data import Data
from structsparse.certificates.binomial import binomial_limit

HOLDOUT = {"method": "holdout", "loss": "zero_one"}
PLAIN = {"structure": ss.L1(), "sampled": False}
FORMS = {
    "array": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "csr_matrix": sparse.csr_matrix,
    "csc_array": sparse.csc_array,
    "pandas": lambda X: pd.DataFrame(X, columns=list("abc")),
    "pandas, numbered": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X, schema=list("abc")),
}


@pytest.fixture
def X(rng):
    return rng.standard_normal((400, 3))


@pytest.fixture
def truth(X, rng):
    return X[:, 0] + 0.5 * rng.standard_normal(400) > -0.8


def rule(predict, **more):
    return SimpleNamespace(predict=predict, **more)


def with_threshold(kind, threshold):
    class Moved(kind):
        def predict(self, X):
            classes = self.classes_ if hasattr(self, "classes_") else self.classes
            return classes[(self.decision_function(X) > threshold).astype(int)]

    return Moved


def recast(kind, frozen):
    other = object.__new__(kind)
    vars(other).update(vars(frozen))
    return other


@pytest.mark.parametrize("labels", [(1, 2), (0, 1), (-2, -1), (1.0, 2.5), (False, True), ("no", "yes")], ids=str)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)], ids=["vector", "column"])
def test_labels_are_compared_as_labels(shape, labels, X, truth):
    labels = np.array(labels)
    errors = np.sum((X[:, 0] > 0.5) != truth)
    for more in ({}, {"classes_": labels}, {"coef_": np.eye(3)[0], "intercept_": 0.0}):
        model = rule(lambda X: labels[1 * (X[:, 0] > 0.5)].reshape(shape), **more)
        found = ss.certify(model, X, labels[1 * truth], **HOLDOUT)
        assert_allclose(found.bound, stats.beta.ppf(0.95, errors + 1, 400 - errors))


def test_a_predicted_class_that_the_rows_lack(X):
    found = ss.certify(rule(lambda X: X.argmax(1)), X, X[:, :2].argmax(1), **HOLDOUT)
    assert found.terms["errors"] == np.sum(X.argmax(1) == 2)


def test_other_values_are_refused(X, truth):
    models = [
        rule(lambda X: special.expit(X[:, 0])),
        rule(lambda X: X[:, 0]),
        rule(lambda X: special.expit(X[:, 0]), coef_=np.eye(3)[0], intercept_=0.0),
        rule(lambda X: np.where(X[:, 0] > 0, "yes", "no")),
        PoissonRegressor().fit(X, truth),
    ]
    for model in models:
        with pytest.raises(ValueError, match="not the labels of y"):
            ss.certify(model, X, 1 * truth, **HOLDOUT)
    with pytest.raises(ValueError, match="one value per row"):
        ss.certify(rule(lambda X: X[:, :2]), X, truth, **HOLDOUT)


@pytest.mark.parametrize("options", [HOLDOUT, {"loss": "zero_one", **PLAIN}], ids=["holdout", "auto"])
@pytest.mark.parametrize("fit", [lambda X, y: ss.solve(X, y, ss.L1(), 0.01), lambda X, y: LinearRegression().fit(X, y)])
def test_a_regression_is_cut_at_zero_only_if_that_is_its_middle(fit, options, X, truth):
    seen = X + 0.01  # a hold-out refuses the very rows of the fit
    model = fit(seen, 2.0 * truth - 1)
    for y in (2 * truth - 1, 1 * truth, np.where(truth, "yes", "no")):
        found = ss.certify(model, X, y, **options)
        assert found.training_error == np.mean((model.predict(X) > 0) != truth) and "above 0" in repr(found)
    for y in (1 * truth, 1 + truth):
        with pytest.raises(ValueError, match="on the scale of the labels"):
            ss.certify(fit(seen, y), X, y, **options)


def test_a_regression_loss_is_about_a_classifiers_labels(X, truth):
    model = LogisticRegression().fit(X, 1 * truth)
    found = ss.certify(model, X, 1 * truth, method="holdout", loss="absolute", y_range=(0, 1))
    assert found.training_error == np.mean(model.predict(X) != truth)


@pytest.mark.parametrize("kind", [RidgeClassifier, ss.GroupLassoClassifier, ss.GroupLassoClassifierCV])
@pytest.mark.parametrize("threshold", [1e-3, -0.2, 50])
def test_a_moved_threshold_is_seen_even_where_no_row_falls(threshold, kind, X):
    X[:, 0] += 3 * np.sign(X[:, 0])
    model = with_threshold(kind, threshold)(**{"alphas": [0.1]} if kind is ss.GroupLassoClassifierCV else {})
    model.fit(X, X[:, 0] > 0)
    assert threshold == 50 or model.score(X, X[:, 0] > 0) == 1
    for wrapped in (model, FrozenEstimator(model), make_pipeline(FunctionTransformer(), model)):
        with pytest.raises(ValueError, match="does not predict"):
            ss.certify(wrapped, X, X[:, 0] > 0, **PLAIN)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_honest_models_pass_and_moved_ones_do_not(form, X, truth):
    rows = form(X + 2)
    for model in (
        LogisticRegression(),
        LinearSVC(),
        SGDClassifier(random_state=0),
        with_threshold(RidgeClassifier, 0)(),
    ):
        found = ss.certify(model.fit(rows, truth), rows, truth, **PLAIN)
        assert found.training_error == pytest.approx(1 - model.score(rows, truth))
    assert ss.certify(LinearRegression().fit(rows, X[:, 0]), rows, X[:, 0], clip=1, **PLAIN).training_error < 1e-6
    with pytest.raises(ValueError, match="does not predict"):
        ss.certify(with_threshold(RidgeClassifier, 1e-4)().fit(rows, truth), rows, truth, **PLAIN)


def test_a_moved_threshold_among_very_many_or_very_large_terms(X, truth):
    d = 600_000
    wide = sparse.csr_array((np.ones(8), np.arange(8), np.arange(9)), (8, d))
    for rows, coef, intercept in [(wide, np.resize([1.0, -1.0], d), 0.0), (X[:8] + 1e9, np.eye(3)[0], -1e9)]:
        model = SimpleNamespace(coef_=coef, intercept_=intercept, classes_=np.arange(2))
        model.predict = lambda X, model=model: 1 * (X @ model.coef_ + model.intercept_ > 1.5)
        with pytest.raises(ValueError, match="does not predict"):
            ss.certify(model, rows, np.arange(8) % 2, **PLAIN)


def test_subclasses_of_results_and_replaced_methods(X, truth):
    fit, card = ss.solve(X, truth, ss.L1(), 0.01, loss="logistic"), ss.fit_certified(X, truth, ss.L1())
    for model in (fit, card):
        assert ss.certify(recast(with_threshold(type(model), 0), model), X, truth, rng=0).bound == pytest.approx(
            ss.certify(model, X, truth, rng=0).bound
        )
        with pytest.raises(ValueError, match="does not predict"):
            ss.certify(recast(with_threshold(type(model), 1.5), model), X, truth)
    patched = ss.GroupLassoClassifier().fit(X, truth)
    patched.decision_function = lambda X: X @ patched.coef_[0] + patched.intercept_ - 1e-4
    with pytest.raises(ValueError, match="does not predict"):
        ss.certify(patched, X, truth)


def test_what_cannot_be_checked_is_refused(X, truth):
    class Negated(Pipeline):
        def predict(self, X):
            return ~super().predict(X)

    models = [
        Negated([("last", ss.GroupLassoClassifier())]).fit(X[:60], truth[:60]),
        with_threshold(ss.MultipleKernelClassifier, 1e-9)().fit(X[:60], truth[:60]),
        recast(with_threshold(ss.Path, 1), ss.path(X, truth, ss.L1(), n_alphas=2, loss="logistic")),
    ]
    for model in models:
        with pytest.raises(ValueError, match="predict of its own"):
            ss.certify(model, X[:60], truth[:60])


def test_a_regression_that_clips_its_predictions(X):
    model = rule(lambda X: np.minimum(X[:, 0], 10), coef_=np.eye(3)[0], intercept_=0.0)
    with pytest.raises(ValueError, match="does not predict"):
        ss.certify(model, X, X[:, 0], clip=1, **PLAIN)


@pytest.mark.parametrize("method", ["rademacher", "sparse"])
def test_rows_that_differ_by_rounding_count_as_errors(method):
    """In float32 the two columns are equal, so `predict` always says 0."""
    y = np.resize([0, 1], 4000)
    X = np.c_[1e8 + 2 * y - 1, np.full(4000, 1e8)]
    coef = np.array([1, -1], np.float32)
    model = rule(lambda X: 1 * (X.astype(np.float32) @ coef > 0), coef_=coef, intercept_=0.0, classes_=np.arange(2))
    found = ss.certify(model, X, y, method=method, **PLAIN)
    assert found.bound >= found.training_error == np.mean(model.predict(X) != y) == 0.5


def test_frozen_steps_are_known_by_their_type(X, truth):
    class Kept(FrozenEstimator):
        pass

    last = ss.GroupLassoClassifier().fit(X, truth)
    kept = make_pipeline(Kept(StandardScaler().fit([[-1] * 3, [1] * 3])), last)
    assert ss.certify(FrozenEstimator(kept), X, truth, rng=0).bound == ss.certify(last, X, truth, rng=0).bound
    with pytest.raises(ValueError, match="preprocessing fitted on data"):
        ss.certify(make_pipeline(type("FrozenEstimator", (StandardScaler,), {})().fit(X), last), X, truth)


def test_a_weighted_fit_is_certified_on_equal_rows(X, truth):
    model = ss.GroupLassoClassifier().fit(X, truth, 1 + 4 * ~truth)
    twin = SimpleNamespace(coef_=model.coef_, intercept_=model.intercept_, classes_=model.classes_)
    for weighted in (model, model.fits_[0]):
        found = ss.certify(weighted, X, truth, **PLAIN)
        assert found.bound == ss.certify(twin, X, truth, **PLAIN).bound
        assert found.training_error == np.mean(model.predict(X) != truth)


def test_precomputed_kernels_in_either_layout(X, truth):
    kernels, X, truth = [ss.kernels.Linear(), ss.kernels.Gaussian(0.1)], X[:80], truth[:80]
    expected = ss.certify(ss.MultipleKernelClassifier(kernels).fit(X, truth), X, truth, sampled=False)
    for axis in (0, 2):
        grams = np.stack([kernel(X, X) for kernel in kernels], axis)
        found = ss.certify(ss.MultipleKernelClassifier("precomputed").fit(grams, truth), grams, truth, sampled=False)
        assert found.terms == pytest.approx(expected.terms, rel=1e-3)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_sparse_rows_stay_sparse(form, X, truth, monkeypatch):
    X = (X * (np.abs(X) > 0.5)).astype(np.float32)
    fit = ss.solve(X, truth, ss.L1(), 0.01, loss="logistic")
    expected = ss.certify(fit, X, truth, sampled=False)
    monkeypatch.delattr(Data, "row_blocks")
    found = ss.certify(fit, form(X), truth, sampled=False)
    assert found.terms == pytest.approx(expected.terms) and found.bound == expected.bound


@pytest.mark.parametrize("n", [10**3, 3 * 10**6, 7 * 10**7, 4 * 10**8, 10**10])
def test_the_binomial_limit_holds_for_many_rows(n):
    with localcontext(prec=50):
        for errors in (0, 1, 2, 3, 5, 9, 17, 30):
            for delta in (0.5, 0.05, 1e-9):
                public = ss.formulas.binomial_upper(errors=errors, n=n, delta=delta)
                for p in map(Decimal, (public, binomial_limit(errors, n, -log(delta)))):
                    tail = sum(comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(errors + 1))
                    assert 0.999 * delta < tail <= delta


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(-1e300, 1e300, allow_subnormal=False), st.integers(1, 9))
def test_limits_print_outwards(value, digits):
    low, high = float(report.at_least(value, digits)), float(report.at_most(value, digits))
    assert low <= value <= high == float(report.at_most(value, digits, "e"))
    assert high - low <= 1.001 * abs(value) * 10.0 ** (1 - digits)


def test_a_printed_certificate_is_one(X, truth):
    found = ss.certify(LogisticRegression().fit(X, truth), X, truth, **HOLDOUT)
    shown = replace(found, bound=0.123412, delta=1e-14, terms={"sparse_bound": 0.500001})
    for text in (repr(shown), shown._repr_html_()):
        assert all(part in text for part in ("0.1235", "at most 0.124.", "0.5001", "99.99999999%"))
    assert "With 95% confidence" in found.verdict and "at most 0.1." in replace(found, bound=0.1).verdict
    assert (report.at_most(np.inf), report.at_most(np.float64(0))) == ("inf", "0")
