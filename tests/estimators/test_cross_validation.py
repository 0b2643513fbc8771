"""The CV estimators' grid, their rare classes, and scikit-learn's contract."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, metrics
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneGroupOut, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

import structsparse as ss
from structsparse.fitting.folds import Folds

ALPHAS = [1.0, 0.1, 0.03, 1e-4]


@pytest.fixture
def X(rng):
    return rng.standard_normal((90, 6))


@pytest.fixture
def y(X, rng):
    return X[:, 0] + rng.standard_normal(90)


@pytest.fixture
def faint(X, rng):
    """The second group matters, but enters only below alpha_max / 100."""
    return X @ np.repeat([10, 0.05], 3) + 0.02 * rng.standard_normal(90)


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), " ".join(str(warning.message) for warning in caught)


def test_the_grid_goes_on_over_the_same_folds(X, faint):
    def folds():
        return KFold(4, shuffle=True, random_state=np.random.RandomState(0))  # each split() differs

    model = ss.GroupLassoCV(cv=folds(), standardize=False, cv_tol=1e-12).fit(X, faint)
    assert model.alpha_ < model.alphas_[99] / 10
    assert_allclose(np.diff(np.log(model.alphas_)), np.log(0.01) / 99)
    assert_allclose(
        -model.cv_scores_, LassoCV(alphas=model.alphas_, cv=folds(), tol=1e-14).fit(X, faint).mse_path_.T, 1e-4
    )
    short = ss.GroupLassoCV(alphas=model.alphas_[:100], cv=folds(), standardize=False, cv_tol=1e-12)
    said(lambda: short.fit(X, faint))
    assert_array_equal(model.cv_scores_[:, :100], short.cv_scores_)
    assert model.cv_converged_.shape == model.cv_scores_.shape and model.cv_mean_.max() > short.cv_mean_.max() / 20


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_the_grid_goes_on_for_other_scores(scoring, X, faint):
    assert ss.GroupLassoCV(3, scoring=scoring, cv=2).fit(X, faint).alpha_ < ss.alpha_max(X, faint, ss.L1()) / 300


def test_a_grid_that_is_long_enough_is_left_alone(X, y):
    model = ss.GroupLassoCV().fit(X, y)
    assert_allclose(model.alphas_, ss.alpha_max(X, y, ss.L1(), standardize=True) * np.geomspace(1, 0.01, 100))
    # Here the last alpha wins by far, but a smaller one would be no better.
    assert ss.GroupLassoCV(alphas=[5, model.alpha_]).fit(X, y).alpha_ == model.alpha_


@pytest.mark.parametrize(
    ("grid", "length"),
    [({"n_alphas": 7}, 7), ({"eps": 0.05}, 100), ({"n_alphas": 100, "eps": 0.01}, 100), ({"alphas": [0.5, 3]}, 2)],
    ids=str,
)
def test_a_given_grid_is_kept_with_a_warning(grid, length, X, faint):
    model, message = said(lambda: ss.GroupLassoCV(3, **grid).fit(X, faint))
    assert len(model.alphas_) == length and "still improves at the smallest alpha" in message
    assert "standardize" not in message


def test_the_search_ends_without_noise(X):
    assert ss.GroupLassoCV().fit(X, X[:, 0]).score(X, X[:, 0]) > 1 - 1e-8
    assert len(ss.GroupLassoClassifierCV().fit(X + 3 * np.sign(X), X[:, 0] > 0).alphas_) <= 250


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, columns=list("abcdef"))])
@pytest.mark.parametrize("kind", [ss.GroupLassoCV, ss.GroupLassoClassifierCV])
def test_a_large_idle_column_does_not_hide_the_others(kind, form, X, rng):
    """The score is flat, or falls, over all of the first hundred alphas."""
    y = X[:, 0] + 0.3 * rng.standard_normal(90)
    y = y if kind is ss.GroupLassoCV else y > 0
    raw = form(X * [1, 1, 1, 1, 1, 1e6])
    assert kind(cv=3, standardize=False).fit(raw, y).score(raw, y) > 0.85
    for grid in {"n_alphas": 5}, {"alphas": [1e5, 1e4, 1e3, 100, 10]}:
        model, message = said(lambda grid=grid: kind(cv=3, standardize=False, **grid).fit(raw, y))
        assert len(model.alphas_) == 5 and "still improves" in message and "standardize=True" in message


@pytest.mark.parametrize(("n", "d"), [(50, 3), (150, 40)])
def test_small_columns_that_share_the_signal(n, d, rng):
    X = rng.standard_normal((n, d + 1))
    y = X[:, 1:].sum(1) + 0.3 * rng.standard_normal(n)
    X[:, 0] *= 1e4
    assert ss.GroupLassoCV(standardize=False).fit(X, y).score(X, y) > 0.9


def test_a_search_that_gives_up_says_so(X, y):
    with pytest.warns(UserWarning, match="search stopped.*standardize=True"):
        ss.GroupLassoCV(standardize=False).fit(X * [1, 1, 1, 1, 1, 1e15], y)


def test_small_columns_that_cannot_help_change_nothing(X, y):
    for raw, weights in [(X * [1, 1, 1, 1, 1, 1e-6], None), (X * [1e-6, 1, 1, 1, 1, 1], [np.inf, 1, 1, 1, 1, 1])]:
        assert len(ss.GroupLassoCV(weights=weights, standardize=False).fit(raw, y).alphas_) == 100


@pytest.mark.parametrize("case", ["covariances", "extended", "classes"])
def test_workers_do_not_change_a_bit(case, X, faint, rng, monkeypatch):
    kind, y, downdates = ss.GroupLassoCV, faint, []
    if case == "covariances":
        X = rng.standard_normal((6000, 24))
        y = X[:, 0] + rng.standard_normal(6000)
        plain = Folds._downdated
        monkeypatch.setattr(Folds, "_downdated", lambda *given: downdates.append(plain(*given)) or downdates[-1])
    elif case == "classes":
        kind, y = ss.GroupLassoClassifierCV, (X[:, :3] + rng.standard_normal((90, 3))).argmax(1)
    one, *others = (kind(3, workers=workers).fit(X, y) for workers in (1, 2, 3, 7))
    for other in others:
        for name in ("alphas_", "cv_scores_", "alpha_", "coef_", "intercept_"):
            assert_array_equal(getattr(other, name), getattr(one, name))
    assert case != "covariances" or (downdates and None not in downdates)
    assert case != "extended" or len(one.alphas_) > 100


@pytest.mark.parametrize("workers", [1, 2])
def test_a_custom_scorer(workers, X, y):
    def scorer(model, X, y):
        return -np.median(np.abs(y - model.predict(X))) - 0.01 * len(model.selected_groups_)

    model, _ = said(
        lambda: ss.GroupLassoCV(3, alphas=ALPHAS, cv=KFold(), scoring=scorer, cv_tol=1e-13, workers=workers).fit(X, y)
    )
    expected = np.array([cross_val_score(ss.GroupLasso(3, a, tol=1e-13), X, y, scoring=scorer) for a in ALPHAS])
    assert_allclose(model.cv_scores_, expected.T, atol=1e-6)
    assert model.alpha_ == ALPHAS[expected.mean(1).argmax()]


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda model, X, y: -np.abs(y - model.predict(X)).max()])
def test_a_scorer_without_weights(scoring, X, y):
    weights = np.linspace(1, 9, 90)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model = ss.GroupLassoCV(alphas=[0.1], scoring=scoring, cv=KFold(2), cv_tol=1e-13).fit(X, y, weights)
    alone = ss.GroupLasso(alpha=0.1).fit(X[45:], y[45:], weights[45:])
    assert_allclose(-model.cv_scores_[0, 0], np.abs(y - alone.predict(X))[:45].max(), 1e-5)


@pytest.mark.parametrize("scoring", [["r2"], {"a": "r2"}, lambda model, X, y: {"a": 1}, lambda model, X, y: y])
def test_one_score_only(scoring, X, y):
    with pytest.raises(TypeError, match="scoring must"):
        ss.GroupLassoCV(alphas=[0.1], scoring=scoring).fit(X, y)


SCORES = [None, "accuracy", "neg_log_loss", "f1_macro", "roc_auc_ovr", "roc_auc_ovo", "top_k_accuracy"]


@pytest.mark.parametrize("scoring", SCORES)
@pytest.mark.parametrize("common", [["a", "b"], ["a", "b", "c"]], ids=["three", "four"])
def test_a_class_with_one_row(common, scoring, X):
    y = np.array(common, object)[X[:, : len(common)].argmax(1)]
    y[7] = "odd"
    model, message = said(lambda: ss.GroupLassoClassifierCV(alphas=[1, 0.02], scoring=scoring).fit(X, y))
    assert model.cv_scores_.shape == (5, 2) and np.isfinite(model.cv_scores_).all() and len(model.coef_) > 2
    assert "lack a class ('odd')" in message and "least populated" not in message


@pytest.mark.parametrize("groups", [None, ss.Wedge(), ss.Kernels([ss.kernels.Gaussian()])], ids=repr)
@pytest.mark.parametrize("rare", [1, 2])
def test_a_fold_that_trains_on_one_class(rare, groups, X):
    y = np.r_[rare, np.full(89, 3 - rare)]
    for scoring in (None, "neg_log_loss"):
        model = ss.GroupLassoClassifierCV(groups, alphas=[0.1], cv=KFold(2), scoring=scoring)
        with pytest.warns(UserWarning, match=rf"1 of the 2 folds lack a class \({rare}\)"):
            model.fit(X, y)
        assert_allclose(model.cv_scores_[0, 0], (np.log(0.5 / 46) + 44 * np.log(45.5 / 46)) / 45)


@pytest.mark.parametrize("labels", [(1, 2), ("no", "yes")])
def test_test_rows_of_one_class(labels, X, y):
    y = np.where(y > 0, *labels[::-1])
    test = np.flatnonzero(y == labels[0])[:9]
    train = np.delete(np.arange(90), test)
    chances = ss.GroupLassoClassifier(alpha=0.05).fit(X[train], y[train]).predict_proba(X[test])

    def fitted(scoring, *more):
        return ss.GroupLassoClassifierCV(alphas=[0.05], cv=[(train, test), *more], scoring=scoring, cv_tol=1e-12).fit(
            X, y
        )

    assert_allclose(fitted("neg_log_loss").cv_mean_, np.log(chances[:, 0]).mean(), 1e-4)
    brier = metrics.make_scorer(
        metrics.brier_score_loss, response_method="predict_proba", greater_is_better=False, pos_label=labels[1]
    )
    assert_allclose(
        fitted("neg_brier_score" if labels == (1, 2) else brier).cv_mean_, -np.mean(chances[:, 1] ** 2), 1e-4
    )
    with pytest.warns(UserWarning, match=rf"left out.*lack a class \({labels[1]!r}\)"):
        assert fitted("roc_auc", (train, train)).cv_mean_ > 0.7
    with pytest.raises(ValueError, match=rf"no finite score.*lack a class \({labels[1]!r}\)"):
        fitted("roc_auc")


@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss", "top_k_accuracy"])
def test_a_class_that_the_test_rows_lack_does_not_distort_a_score(scoring, X, rng):
    y = (X[:, :4] + rng.standard_normal((90, 4))).argmax(1)
    test = np.flatnonzero((y < 3) & (X[:, 3] < 0))[:20]
    train = np.delete(np.arange(90), test)
    alone = ss.GroupLassoClassifier(alpha=0.05).fit(X[train], y[train])
    chances = alone.predict_proba(X[test])
    expected = {
        "f1_macro": metrics.f1_score(y[test], alone.predict(X[test]), average="macro"),
        "neg_log_loss": -metrics.log_loss(y[test], chances, labels=range(4)),
        "top_k_accuracy": metrics.top_k_accuracy_score(y[test], chances, labels=range(4)),
    }
    model = ss.GroupLassoClassifierCV(alphas=[0.05], cv=[(train, test)], scoring=scoring, cv_tol=1e-10)
    assert_allclose(model.fit(X, y).cv_mean_, expected[scoring], 1e-4)


def test_a_class_without_weight_is_no_class(X):
    y = X[:, :3].argmax(1)
    default, named = (
        ss.GroupLassoClassifierCV(alphas=[0.05], scoring=scoring).fit(X, y, 1.0 * (y < 2))
        for scoring in (None, "neg_log_loss")
    )
    assert_allclose(named.cv_scores_, default.cv_scores_)


def test_messages_name_the_label(X):
    y = np.array(["x", "y", "z"])[X[:, :3].argmax(1)]
    message = said(lambda: ss.GroupLassoClassifierCV(alphas=[1e-4], multi_class="ovr", max_iter=1).fit(X, y))[1]
    assert "in fold 0, for class 'x'" in message and "for class 'z' against the rest" in message
    with pytest.raises(ValueError, match=r"one class: 'x'$"):
        ss.GroupLassoClassifier().fit(X, np.full(90, "x"))


def test_groups_are_routed_to_the_splitter(X, y):
    rows = np.arange(90) % 6
    model = ss.GroupLassoCV(alphas=[0.1], cv=GroupKFold(3))
    expected = model.fit(StandardScaler().fit_transform(X), y, row_groups=rows).cv_scores_
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, y, groups=rows)
    with config_context(enable_metadata_routing=True):
        assert_array_equal(make_pipeline(StandardScaler(), model).fit(X, y, groups=rows)[-1].cv_scores_, expected)
        model.set_params(cv=LeaveOneGroupOut()).set_fit_request(sample_weight=True).set_score_request(
            sample_weight=True
        )
        metadata = {"groups": rows, "sample_weight": 1 + rows}
        nested = cross_validate(model, X, y, cv=GroupKFold(2), params=metadata, return_estimator=True)
        assert nested["estimator"][0].cv_scores_.shape == (3, 1)
        assert ss.GroupLassoCV(alphas=[0.1], cv=KFold(3).split(X)).fit(X, y, 1 + rows).cv_scores_.shape == (3, 1)
        with pytest.raises(TypeError, match="grups"):
            model.fit(X, y, grups=rows)
        with pytest.raises(ValueError, match="not both"):
            model.fit(X, y, groups=rows, row_groups=rows)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_scorer_gets_what_it_requests(workers, X, y):
    def metric(truth, predicted, sample_weight=None, cost=None):
        return sum(0 if each is None else np.sum(each) for each in (sample_weight, cost))

    def scores(requests, **metadata):
        scorer = metrics.make_scorer(metric).set_score_request(**requests)
        model = ss.GroupLassoCV(alphas=[0.1], cv=KFold(2), scoring=scorer, workers=workers)
        return model.fit(X, y, np.repeat([1, 2], 45), **metadata).cv_scores_[:, 0].tolist()

    with config_context(enable_metadata_routing=True):
        assert scores({"sample_weight": False}) == [0, 0]
        assert scores({"sample_weight": True}) == [45, 90]
        assert scores({"sample_weight": "other"}, other=[3] * 90) == [135, 135]
        assert scores({"sample_weight": False, "cost": True}, cost=pd.Series(np.repeat([0, 1], 45))[::-1]) == [45, 0]
        with pytest.raises(UnsetMetadataPassedError):
            scores({"sample_weight": None})


def test_a_splitter_is_not_judged_by_its_name(X, y):
    class AgeGroupSplit(KFold):
        pass

    class BySite(GroupKFold):
        pass

    assert len(ss.GroupLassoCV(alphas=[0.1], cv=AgeGroupSplit(3)).fit(X, y).cv_scores_) == 3
    with pytest.raises(ValueError, match=r"BySite needs fit\(X, y, row_groups"):
        ss.GroupLassoCV(alphas=[0.1], cv=BySite(3)).fit(X, y)


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        *((ss.GroupLassoClassifier, bad) for bad in [{"alpha": -1}, {"groups": 4}, {"warm_start": "no"}]),
        (ss.GroupLassoClassifier, {"alpha": "noise", "random_state": "seed"}),
        *((ss.GroupLassoClassifierCV, bad) for bad in [{"cv": 1}, {"eps": 2}, {"scoring": "?"}, {"n_jobs": 0}]),
        (ss.GroupLassoClassifierCV, {"cv": [([0, 900], [1])]}),
        (ss.MultipleKernelClassifier, {"kernels": "precomputed"}),
    ],
)
def test_a_failed_fit_changes_nothing(kind, bad, X, y):
    model = kind().fit(X, np.where(y > 0, "a", "b"))
    before, state = model.predict(X), dict(vars(model.set_params(**bad)))
    with pytest.raises((TypeError, ValueError)):
        model.fit(pd.DataFrame(X[:, :5], columns=list("abcde")), np.where(y > 0, "y", "x"))
    assert_array_equal(model.predict(X), before)
    assert vars(model).keys() == state.keys() and all(vars(model)[name] is state[name] for name in state)


def test_random_state_none_is_the_global_state(X, y):
    def alpha(seed, random_state):
        np.random.seed(seed)  # noqa: NPY002
        return ss.GroupLasso(alpha="noise", random_state=random_state).fit(X, y).alpha_

    found = [alpha(seed, None) for seed in range(12)]
    assert found == [alpha(0, np.random.RandomState(seed)) for seed in range(12)] and len(set(found)) > 1


@pytest.mark.parametrize(("n", "m"), [(30, 2), (9, 6), (6, 6)], ids=["plain", "folds are cubes", "a cube"])
def test_precomputed_kernels_are_cut_on_both_axes(n, m, X, y):
    X, y, kernels = X[:n], y[:n], [ss.kernels.Gaussian(0.1 + j / 10) for j in range(m)]
    first = np.array([kernel(X, X) for kernel in kernels])
    last = np.stack(list(first), axis=-1)
    model, plain = ss.MultipleKernelRegressor("precomputed"), ss.MultipleKernelRegressor(kernels)
    assert_allclose(cross_val_score(model, last, y, cv=3), cross_val_score(plain, X, y, cv=3), 1e-3)
    assert GridSearchCV(model, {"alpha": [0.01, 0.1]}, cv=3).fit(last, y).predict(last[:4]).shape == (4,)
    for scoring in (None, "neg_mean_squared_error"):
        options = {"alphas": [0.05], "cv": 3, "cv_tol": 1e-9, "scoring": scoring}
        expected = ss.GroupLassoCV(ss.Kernels(kernels), **options).fit(X, y)
        for grams in (first, last, list(first)):
            found = pickle.loads(pickle.dumps(ss.GroupLassoCV(ss.Kernels("precomputed"), **options).fit(grams, y)))
            assert_allclose(found.cv_scores_, expected.cv_scores_, 1e-3)
            assert_allclose(found.predict(grams), expected.predict(X), atol=1e-3)


def test_tags_follow_the_input():
    for model in (ss.MultipleKernelClassifier("precomputed"), ss.GroupLassoCV(ss.Kernels("precomputed"))):
        tags = get_tags(model).input_tags
        assert (tags.pairwise, tags.three_d_array, tags.two_d_array, tags.sparse) == (True, True, False, False)
    tags = get_tags(ss.MultipleKernelClassifier()).input_tags
    assert (tags.pairwise, tags.three_d_array, tags.two_d_array, tags.sparse) == (False, False, True, True)


def test_dual_coefficients_give_the_scores(X, y):
    kernels = [ss.kernels.Linear(), ss.kernels.Gaussian(0.3)]
    grams = np.array([kernel(X[60:], X[:60]) for kernel in kernels])
    model = ss.MultipleKernelRegressor(kernels)
    assert not hasattr(model, "dual_coef_")
    model.fit(X[:60], y[:60])
    assert_allclose(np.einsum("jab,jb->a", grams, model.dual_coef_) + model.intercept_, model.predict(X[60:]))
    model = ss.MultipleKernelClassifier(kernels).fit(X[:60], X[:60, :3].argmax(1))
    assert_allclose(
        np.einsum("jab,cjb->ac", grams, model.dual_coef_) + model.intercept_, model.decision_function(X[60:])
    )
