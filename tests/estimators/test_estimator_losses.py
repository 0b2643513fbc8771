"""The estimators with each loss, offset, class weight and penalty, at one alpha and in the folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import ElasticNetCV, LogisticRegression, MultiTaskLassoCV, PoissonRegressor
from sklearn.model_selection import KFold, cross_val_score

import structsparse as ss
from loss_twins import LogCosh
from released import record
from structsparse.fitting.folds import Folds

N = 90
GROUPS = ss.Groups(list("aabbcc"), 1)
FOLDS = KFold(3, shuffle=True, random_state=0)
SHORT_GRID = pytest.mark.filterwarnings("ignore:the score still improves")


def huber(residuals):
    return np.where(abs(residuals) < 0.5, residuals**2 / 2, (abs(residuals) - 0.25) / 2)


def hinge(model, scores, y):
    signs = np.where(y[:, None] == model.classes_, 1, -1)
    short = 1 - (signs[:, 1:] * scores[:, None] if scores.ndim == 1 else signs * scores)
    return np.select([short < 0, short < 0.5], [0, short**2], short - 0.25).sum(1)


# The kind of y, the estimator's parameters, and the columns of the offset.
CASES = {
    "squared": ("real", {}, ()),
    "responses": ("matrix", {}, (2,)),
    "poisson": ("counts", {"loss": "poisson"}, ()),
    "huber": ("real", {"loss": ss.losses.Huber(0.5)}, ()),
    "own": ("real", {"loss": LogCosh()}, ()),
    "logistic": ("two", {}, ()),
    "ovr": ("three", {"multi_class": "ovr"}, (3,)),
    "multinomial": ("three", {"multi_class": "multinomial"}, (3,)),
    "multinomial of two": ("two", {"multi_class": "multinomial"}, (2,)),
    "hinge": ("two", {"loss": ss.losses.SmoothHinge(0.5)}, ()),
    "hinge of three": ("three", {"loss": ss.losses.SmoothHinge(0.5)}, (3,)),
}


@pytest.fixture
def X(rng):
    return rng.standard_normal((N, 6))


def response(kind, X, rng):
    signal = X[:, 0] - 0.5 * X[:, 1]
    noisy = signal + rng.standard_normal(len(X))
    return {
        "real": noisy,
        "matrix": np.c_[noisy, X[:, 1] + rng.standard_normal(len(X))],
        "counts": rng.poisson(np.exp(signal / 2)),
        "two": np.where(noisy > 0, "yes", "no"),
        "three": np.array(list("xyz"))[np.digitize(noisy, [-0.6, 0.6])],
    }[kind]


def case(name, X, rng):
    kind, parameters, columns = CASES[name]
    stem = "GroupLassoClassifier" if kind in ("two", "three") else "GroupLasso"
    offset = 0.3 * rng.standard_normal((len(X), *columns))
    return getattr(ss, stem), getattr(ss, stem + "CV"), parameters, response(kind, X, rng), offset


def mean_loss(name, model, X, y, weights, offset):
    if name.startswith("hinge"):
        return np.average(hinge(model, model.decision_function(X, offset=offset), y), weights=weights)
    if hasattr(model, "classes_"):
        return metrics.log_loss(y, model.predict_proba(X, offset=offset), sample_weight=weights)
    predicted = model.predict(X, offset=offset)
    if name in ("huber", "own"):
        return np.average(huber(y - predicted) if name == "huber" else np.log(np.cosh(y - predicted)), weights=weights)
    metric = metrics.mean_poisson_deviance if name == "poisson" else metrics.mean_squared_error
    return metric(y, predicted, sample_weight=weights)


@pytest.mark.parametrize("name", CASES)
def test_an_estimator_is_its_solve(name, X, rng):
    kind, _, parameters, y, offset = case(name, X, rng)
    weights = rng.uniform(0, 2, N)
    model = pickle.loads(pickle.dumps(kind(GROUPS, 0.03, **parameters).fit(X, y, weights, offset=offset)))
    loss = parameters.get("loss", "squared" if kind is ss.GroupLasso else "logistic")
    loss = "multinomial" if name.startswith("multinomial") else loss
    scores = getattr(model, "decision_function", model.predict)(sparse.csr_array(X), offset=offset)
    coef = model.coef_
    if name in ("ovr", "hinge of three"):
        y, offset, scores, coef = y == "z", offset[:, 2], scores[:, 2], coef[2]
    fit = ss.solve(X, y, GROUPS, 0.03, loss=loss, sample_weight=weights, offset=offset, standardize=True, tol=1e-9)
    expected = X @ fit.coef.T + fit.intercept + offset
    assert fit.coef.any()
    assert_allclose(coef[0] if name in ("logistic", "hinge") else coef, fit.coef, atol=1e-7)
    if name == "multinomial of two":
        assert_allclose(model.predict_proba(X, offset=offset), softmax(expected, 1), atol=1e-6)
        expected = expected[:, 1] - expected[:, 0]
    assert_allclose(scores, np.exp(expected) if name == "poisson" else expected, atol=1e-6)


@SHORT_GRID
@pytest.mark.parametrize("name", CASES)
def test_folds_are_separate_fits(name, X, rng):
    kind, cv_kind, parameters, y, offset = case(name, X, rng)
    weights = rng.integers(0, 4, N)
    search = cv_kind(GROUPS, alphas=[0.1, 0.02], cv=FOLDS, cv_tol=1e-12, **parameters)
    default = search.fit(X, y, weights, offset=offset).cv_scores_
    assert_array_equal(default, clone(search).set_params(workers=2).fit(X, y, weights, offset=offset).cv_scores_)
    search.set_params(scoring="r2" if kind is ss.GroupLasso else "accuracy").fit(X, y, weights, offset=offset)
    for fold, (train, test) in enumerate(FOLDS.split(X)):
        alone = kind(GROUPS, 0.02, tol=1e-12, **parameters)
        alone.fit(X[train], y[train], weights[train], offset=offset[train])
        assert_allclose(-default[fold, 1], mean_loss(name, alone, X[test], y[test], weights[test], offset[test]), 1e-5)
        expected = alone.score(X[test], y[test], weights[test], offset=offset[test])
        assert_allclose(search.cv_scores_[fold, 1], expected, atol=1e-5)
    final = kind(GROUPS, search.alpha_, **parameters).fit(X, y, weights, offset=offset)
    assert_allclose(search.coef_, final.coef_)


@pytest.mark.parametrize("name", ["responses", "poisson", "huber", "multinomial", "hinge"])
def test_the_grid_reaches_small_columns(name, rng):
    X = rng.standard_normal((300, 4))
    _, cv_kind, parameters, y, _ = case(name, X, rng)
    X[:, 3] *= 1e4
    assert 0 in cv_kind(cv=3, standardize=False, **parameters).fit(X, y).selected_groups_


@pytest.mark.parametrize("name", ["responses", "poisson", "huber", "multinomial", "hinge"])
def test_small_columns_of_noise_leave_the_grid_alone(name, rng):
    X = rng.standard_normal((300, 4))
    _, cv_kind, parameters, y, _ = case(name, X, rng)
    X[:, 3] /= 1e4
    assert len(cv_kind(cv=3, standardize=False, **parameters).fit(X, y).alphas_) == 100


@SHORT_GRID
def test_against_scikit_learn(X, rng):
    counts, three, matrix = (response(kind, X, rng) for kind in ("counts", "three", "matrix"))
    X = X / X.std(0)
    ours = ss.GroupLasso(alpha=0.1, mix=0, loss="poisson").fit(X, counts)
    assert_allclose(ours.predict(X), PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, counts).predict(X), rtol=1e-4)
    ours = ss.GroupLassoClassifier(alpha=1 / N, mix=0, standardize=False, class_weight="balanced").fit(X, three)
    peer = LogisticRegression(class_weight="balanced", tol=1e-10).fit(X, three)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-4)
    ours = ss.GroupLassoCV(n_alphas=10, cv=KFold(), standardize=False, cv_tol=1e-10).fit(X, matrix)
    assert_allclose(-ours.cv_scores_, MultiTaskLassoCV(alphas=ours.alphas_, tol=1e-12).fit(X, matrix).mse_path_.T, 1e-4)


@SHORT_GRID
def test_shared_covariances_keep_offset_mix_and_signs(rng, monkeypatch):
    X = rng.standard_normal((2000, 20))
    y, offset = response("real", X, rng), rng.standard_normal(2000)
    shared, plain = [], Folds._downdated
    monkeypatch.setattr(Folds, "_downdated", lambda *given: shared.append(plain(*given)) or shared[-1])
    ours = ss.GroupLassoCV(n_alphas=12, cv=KFold(), standardize=False, mix=0.5, positive=True, cv_tol=1e-8)
    ours.fit(X, y + offset, offset=offset)
    peer = ElasticNetCV(alphas=ours.alphas_, positive=True, tol=1e-12).fit(X, y)
    assert shared and None not in shared
    assert_allclose(-ours.cv_scores_, peer.mse_path_.T, rtol=1e-5)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)


@SHORT_GRID
@pytest.mark.parametrize(
    "options", [{"mix": 0}, {"standardize": "groups"}, {"penalty": "mcp", "gamma": 5}, {"penalty": "scad", "mix": 0.7}]
)
def test_penalties_follow_their_paths(options, X, rng):
    y, alphas = response("real", X, rng), [0.5, 0.2, 0.05]
    options = {"standardize": True} | options
    model = ss.GroupLassoCV(GROUPS, alphas=alphas, cv=FOLDS, cv_tol=1e-9, **options).fit(X, y)
    train, test = next(FOLDS.split(X))
    errors = ss.path(X[train], y[train], GROUPS, alphas=alphas, tol=1e-9, **options).predict(X[test]) - y[test, None]
    assert_allclose(-model.cv_scores_[0], (errors**2).mean(0), rtol=1e-5)
    whole = ss.path(X, y, GROUPS, alphas=alphas, tol=1e-9, **options)
    assert_allclose(model.coef_, whole[alphas.index(model.alpha_)].coef, atol=1e-5)
    single = ss.solve(X, y, GROUPS, 0.2, tol=1e-9, **options)
    assert_allclose(ss.GroupLasso(GROUPS, 0.2, **options).fit(X, y).coef_, single.coef)


def test_a_mask_of_positive_columns_follows_its_labels(X, rng):
    table, y = pd.DataFrame(X, columns=list("abcdef")), response("real", X, rng)
    mask = pd.Series([True] + [False] * 5, list("bacdef"))
    assert ss.GroupLasso().fit(table, y).coef_[1] < 0
    for kind in ss.GroupLasso, ss.GroupLassoCV:
        assert kind(positive=mask).fit(table, y).coef_[1] == 0


def test_noise_alpha_sees_the_offset(X, rng):
    y, offset = response("real", X, rng), 10 * rng.standard_normal(N)
    shifted = ss.GroupLasso(alpha="noise").fit(X, y + offset, offset=offset)
    assert_allclose(shifted.alpha_, ss.GroupLasso(alpha="noise").fit(X, y).alpha_)


def test_one_column_of_y_is_a_vector(X):
    with pytest.warns(DataConversionWarning):
        assert ss.GroupLasso().fit(X, X[:, :1]).predict(X).shape == (N,)


@SHORT_GRID
@pytest.mark.parametrize("kind", ["GroupLassoClassifier", "GroupLassoClassifierCV", "MultipleKernelClassifier"])
def test_class_weights_are_sample_weights(kind, X, rng):
    y, weights = response("three", X, rng), rng.uniform(0.5, 2, N)
    model = getattr(ss, kind)(**({"n_alphas": 4} if kind.endswith("CV") else {}))
    totals = np.array([weights[y == label].sum() for label in y])
    for class_weight, factors in [({"x": 3}, np.where(y == "x", 3, 1)), ("balanced", 1 / totals)]:
        ours = clone(model).set_params(class_weight=class_weight).fit(X, y, weights)
        assert_allclose(ours.predict_proba(X), model.fit(X, y, weights * factors).predict_proba(X), atol=1e-4)


def test_a_class_of_no_weight_is_left_out(X, rng):
    y = response("three", X, rng)
    model = ss.GroupLassoClassifier(multi_class="multinomial", class_weight={"x": 0}).fit(X, y)
    alone = ss.GroupLassoClassifier(multi_class="multinomial").fit(X[y != "x"], y[y != "x"])
    assert list(model.classes_) == ["y", "z"]
    assert_allclose(model.predict_proba(X), alone.predict_proba(X), atol=1e-4)


@SHORT_GRID
@pytest.mark.parametrize("kind", ["two", "three"])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_multinomial_fold_that_lacks_a_class(kind, scoring, X, rng):
    y = response(kind, X, rng) if kind == "three" else np.full(N, "x")
    y[0] = "a"
    offset = 0.3 * rng.standard_normal((N, len(set(y))))
    train, test = np.arange(30, N), np.arange(30)
    model = ss.GroupLassoClassifierCV(alphas=[0.02], cv=[(train, test)], multi_class="multinomial", scoring=scoring)
    with pytest.warns(UserWarning, match=r"lack a class \('a'\)"):
        model.set_params(cv_tol=1e-12).fit(X, y, offset=offset)
    others = np.ones((30, 1))
    if kind == "three":
        options = {"loss": "multinomial", "offset": offset[train, 1:], "standardize": True, "tol": 1e-12}
        fit = ss.solve(X[train], y[train], ss.L1(), 0.02, **options)
        others = fit.predict_proba(X[test], offset[test, 1:])
    expected = np.c_[np.ones(30), 121 * others] / 122
    assert_allclose(-model.cv_scores_[0, 0], metrics.log_loss(y[test], expected), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:the training rows", "ignore:the score still improves")
@pytest.mark.parametrize("parameters", [{"multi_class": "multinomial"}, {"loss": "smooth_hinge"}])
def test_a_class_with_one_row_under_each_score(parameters, X, rng):
    y = response("three", X, rng)
    y[0] = "a"
    for scoring in [None, "accuracy", *(["roc_auc_ovr"] if "multi_class" in parameters else [])]:
        model = ss.GroupLassoClassifierCV(n_alphas=5, scoring=scoring, **parameters)
        model.fit(X, y, offset=np.zeros((N, 4)))
        assert np.isfinite(model.cv_scores_).all() and model.coef_.shape == (4, 6) and 0 in model.selected_groups_


def test_a_fold_without_counts(X):
    y = np.r_[3, 1, np.zeros(N - 2)]
    with pytest.warns(UserWarning, match="1 of the 3 folds have no positive count"):
        model = ss.GroupLassoCV(alphas=[0.1], cv=KFold(3), loss="poisson").fit(X, y)
    assert_allclose(-model.cv_scores_[0], metrics.mean_poisson_deviance(y[:30], np.full(30, 0.5 / 60)))


def test_offsets_are_routed(X, rng):
    y, offset = response("real", X, rng), rng.standard_normal(N)
    with config_context(enable_metadata_routing=True):
        model = ss.GroupLasso().set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, y, cv=FOLDS, params={"offset": offset})
    train, test = next(FOLDS.split(X))
    predicted = ss.GroupLasso().fit(X[train], (y - offset)[train]).predict(X[test]) + offset[test]
    assert_allclose(scores[0], metrics.r2_score(y[test], predicted))


@SHORT_GRID
def test_plots_of_several_outputs_and_other_scores(X, rng):
    path = ss.path(X, response("matrix", X, rng), GROUPS, n_alphas=5)
    ax = ss.plots.path(path, Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata()[0], np.linalg.norm(path[-1].coef[:, :2]))
    assert ax.get_ylabel() == "group norm over 2 outputs"
    model = ss.GroupLassoCV(n_alphas=3, loss="poisson").fit(X, response("counts", X, rng))
    assert "Poisson deviance" in ss.plots.cross_validation(model, Figure().subplots()).get_ylabel()


def test_the_hinge_has_no_probabilities(X):
    model = ss.GroupLassoClassifier(loss="smooth_hinge")
    assert not hasattr(model, "predict_proba") and not hasattr(model.fit(X, X[:, 0] > 0), "predict_log_proba")


@pytest.mark.parametrize(
    ("model", "kind", "given", "message"),
    [
        (ss.GroupLasso(loss="logistic"), "counts", {}, "loss of a regressor"),
        (ss.GroupLassoCV(loss=ss.losses.Cox()), "counts", {}, "loss of a regressor"),
        (ss.GroupLasso(loss="huber"), "matrix", {}, "2 columns, but the huber loss"),
        (ss.GroupLassoCV(loss="poisson"), "real", {}, "must not be negative"),
        (ss.GroupLasso(alpha="noise", loss="poisson", mix=0.5), "counts", {}, "combined with mix"),
        (ss.GroupLassoCV(mix=0), "real", {}, "give alphas"),
        (ss.GroupLassoCV(), "real", {"offset": np.zeros(N + 1)}, "offset must have one entry"),
        (ss.GroupLasso(), "matrix", {"offset": np.zeros(N)}, "offset must have one entry"),
        (ss.GroupLassoClassifier(), "three", {"offset": np.zeros(N)}, "offset must have one entry"),
        (ss.GroupLassoClassifier(loss="poisson"), "two", {}, "loss of a classifier"),
        (ss.GroupLassoClassifier(multi_class="softmax"), "two", {}, "multi_class"),
        (ss.GroupLassoClassifier(multi_class="multinomial", loss="smooth_hinge"), "two", {}, "needs loss='logistic'"),
        (ss.GroupLassoClassifier(class_weight="even"), "two", {}, "class_weight"),
        (ss.GroupLassoClassifier(class_weight={"Yes": 2}), "two", {}, "names 'Yes'"),
        (ss.GroupLassoClassifier(class_weight={"yes": -2}), "two", {}, r"class_weight\['yes'\]"),
        (ss.MultipleKernelRegressor(), "matrix", {}, "several outputs"),
    ],
)
def test_bad_input(model, kind, given, message, X, rng):
    with pytest.raises(ValueError, match=message):
        model.fit(X, response(kind, X, rng), **given)


def test_an_offset_of_the_wrong_shape_is_not_broadcast(X):
    with pytest.raises(ValueError, match="offset must have one entry"):
        ss.GroupLasso().fit(X, X[:, :2]).predict(X, offset=np.zeros((N, 1)))


def test_released_estimators_gain_the_parameters_that_they_lacked():
    for old in pickle.loads((record.HERE / "version-1.pickle").read_bytes()).values():
        if hasattr(old, "get_params"):
            assert old.get_params().keys() <= vars(old).keys() and "loss" not in repr(old)
            assert old.get_params().get("multi_class", "ovr") == "ovr"
