import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import exceptions
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import structsparse as ss
import twins

NAMES = [
    "GroupLasso",
    "GroupLassoClassifier",
    "GroupLassoCV",
    "GroupLassoClassifierCV",
    "MultipleKernelRegressor",
    "MultipleKernelClassifier",
]


class OnOneColumn:
    """scikit-learn's checks give one column of y, which is taken for times."""

    @staticmethod
    def outcomes(y):
        times = np.abs(np.asarray(y, float)).ravel()
        return np.c_[times, np.ones(len(times))]

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, None if y is None else self.outcomes(y), sample_weight)

    def score(self, X, y):
        return super().score(X, self.outcomes(y))


class Cox(OnOneColumn, ss.GroupLassoCox):
    pass


class CoxCV(OnOneColumn, ss.GroupLassoCoxCV):
    pass


VARIANTS = [
    ss.GroupLasso(loss="poisson"),
    ss.GroupLasso(loss=ss.losses.Huber(2.0), mix=0.5),
    ss.GroupLassoClassifier(multi_class="multinomial"),
    ss.GroupLassoClassifier(multi_class="ovr"),
    ss.GroupLassoClassifier(loss="smooth_hinge"),
    Cox(ties="breslow"),  # under Efron's rule, repeated rows are ties and weights are not
    CoxCV(ties="breslow", alphas=[0.1, 0.03]),
]


@parametrize_with_checks([*(getattr(ss, name)() for name in NAMES), *VARIANTS])
@pytest.mark.filterwarnings("ignore", "error::structsparse.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check):
    if "check_sample_weight_equivalence" in repr(check) and re.search("multinomial|hinge", repr(estimator)):
        # It compares two fits to seven digits, which the default gap does not promise on these flat losses.
        estimator = clone(estimator).set_params(tol=1e-12)
    check(estimator)


@pytest.fixture
def X(rng):
    return rng.standard_normal((90, 9))


@pytest.fixture
def y(X, rng):
    return twins.response(X, rng, "squared")


def test_no_groups_is_the_lasso(X, y):
    X = X / X.std(0)
    ours, peer = ss.GroupLasso(alpha=0.1).fit(sparse.csr_array(X), y), Lasso(0.1, tol=1e-12).fit(X, y)
    assert_allclose(np.r_[ours.coef_, ours.intercept_], np.r_[peer.coef_, peer.intercept_], atol=1e-7)
    ours = ss.GroupLassoCV(n_alphas=20, cv=KFold(), standardize=False).fit(X, y)
    peer = LassoCV(alphas=ours.alphas_, tol=1e-12).fit(X, y)
    assert_allclose(-ours.cv_scores_, peer.mse_path_.T, rtol=1e-4)
    assert ours.alpha_ == peer.alpha_


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_pipelines_and_selection(frame, X, y):
    table = frame(dict(zip([f"{letter}_{k}" for letter in "zab" for k in range(3)], X.T, strict=True)))
    by_name = {letter: [f"{letter}_{k}" for k in range(3)] for letter in "abz"}
    for groups in (by_name, ss.Groups.from_prefixes, list("zzzaaabbb"), ss.SumOfGroups(by_name)):
        model = pickle.loads(pickle.dumps(ss.GroupLasso(groups, 0.3).fit(table, y)))
        assert model.selected_groups_ == ["z"] and model.dual_gap_ <= model.tol
        assert_allclose(model.group_norms_.max(), np.linalg.norm(model.coef_))
    assert set(ss.GroupLasso(alpha=0.3).fit(table, y).selected_groups_) == set(by_name["z"])
    assert (
        list(SelectFromModel(ss.GroupLassoClassifier(3, 0.1)).fit(table, y > 2).get_feature_names_out()) == by_name["z"]
    )
    search = GridSearchCV(make_pipeline(StandardScaler(), ss.GroupLasso(3)), {"grouplasso__alpha": [0.05, 5]})
    assert search.fit(table, y).best_params_ == {"grouplasso__alpha": 0.05}


def test_many_classes_may_go_one_against_the_rest(X):
    y = np.array(["x", "y", "z"])[X[:, :3].argmax(1)]
    model = ss.GroupLassoClassifier(3, multi_class="ovr").fit(X, y)
    assert_allclose(model.coef_[1], ss.GroupLassoClassifier(3).fit(X, y == "y").coef_[0])
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [
        ("GroupLasso", None),
        ("GroupLasso", "r2"),
        ("GroupLassoClassifier", None),
        ("GroupLassoClassifier", "roc_auc"),
    ],
)
def test_fold_scores_are_those_of_separate_fits(kind, scoring, X, y, rng):
    from sklearn.metrics import get_scorer

    y, weights, rows = y if kind == "GroupLasso" else y > 2, rng.uniform(0, 2, 90), np.arange(90) % 6
    model = getattr(ss, kind + "CV")(3, alphas=[0.01, 0.1], cv=GroupKFold(3), scoring=scoring, cv_tol=1e-13)
    model.fit(X, y, sample_weight=weights, row_groups=rows)
    scorer = get_scorer(scoring or ("neg_mean_squared_error" if kind == "GroupLasso" else "neg_log_loss"))
    for fold, (train, test) in enumerate(GroupKFold(3).split(X, y, rows)):
        alone = getattr(ss, kind)(3, 0.1, tol=1e-13).fit(X[train], y[train], weights[train])
        assert_allclose(
            model.cv_scores_[fold, 0], scorer(alone, X[test], y[test], sample_weight=weights[test]), rtol=1e-6
        )
    with pytest.raises(ValueError, match="row_groups"):
        model.fit(X, y)


def test_one_standard_error_rule_and_jobs(X, y):
    best, sparser = (
        ss.GroupLassoCV(3, rule=rule, n_jobs=jobs, cv=KFold(4).split(X)).fit(X, y)
        for rule, jobs in [("best", None), ("1se", 2)]
    )
    assert_allclose(best.cv_scores_, sparser.cv_scores_)
    means = best.cv_scores_.mean(0)
    within = means >= means.max() - best.cv_scores_[:, means.argmax()].std(ddof=1) / 2
    assert best.alpha_ == sparser.best_alpha_ < sparser.alpha_ == best.alphas_[within].max()


def test_a_fold_that_does_not_converge_is_reported(X, y):
    with pytest.warns(exceptions.ConvergenceWarning) as caught:
        model = ss.GroupLassoCV(3, alphas=[0.001], max_iter=1).fit(X, y)
    assert not model.cv_converged_.any() and "in fold 0" in str(caught[0].message) and "gap" in str(caught[0].message)


def test_kernel_weights_find_the_useful_kernel(X):
    y, kernels = np.sin(2 * X[:, 0]), {f"column {j}": ss.kernels.Gaussian(columns=[j]) for j in range(3)}
    weights = [ss.MultipleKernelRegressor(kernels, 0.02, q=q).fit(X, y).kernel_weights_ for q in (1, 1.5, 2)]
    assert list(weights[0]) == [1, 0, 0] and 1 / 3 < weights[1][0] < 1
    assert_allclose(weights[2], 1 / 3)
    assert cross_val_score(ss.MultipleKernelClassifier(kernels), X, y > 0).mean() > 0.85
    grams = np.array([kernel(X, X) for kernel in kernels.values()])
    stored = ss.MultipleKernelRegressor("precomputed", tol=1e-13).fit(grams[:, :70, :70], y[:70])
    assert_allclose(
        stored.predict(grams[:, 70:, :70]),
        ss.MultipleKernelRegressor(kernels, tol=1e-13).fit(X[:70], y[:70]).predict(X[70:]),
        atol=1e-6,
    )
    far, near = (
        ss.MultipleKernelRegressor([ss.kernels.Linear()]).fit(X + shift, y).predict(X + shift) for shift in (100, 0)
    )
    assert_allclose(far, near, atol=1e-6)
    with pytest.warns(UserWarning, match="still improves"):  # y has no noise
        assert ss.GroupLassoCV(ss.Kernels(kernels), n_alphas=4).fit(X, y).score(X, y) > 0.9


def test_built_in_kernels_match_scikit_learn(X):
    from sklearn.metrics import pairwise

    pairs = [
        (ss.kernels.Gaussian(0.3), pairwise.rbf_kernel(X, gamma=0.3)),
        (ss.kernels.Gaussian(1e6), np.eye(90)),
        (ss.kernels.Polynomial(2, 0.5, scale=3), 3 * pairwise.polynomial_kernel(X, degree=2, gamma=0.5)),
    ]
    for kernel, expected in pairs:
        assert_allclose(kernel(sparse.csr_array(X), X), expected, atol=1e-12)
        assert_allclose(kernel.diag(X), expected.diagonal())
