"""The survival estimators, against counts of pairs and sums over risk sets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structsparse as ss
from structsparse import GroupLassoCox, GroupLassoCoxCV
from structsparse.estimators.concordance import Pairs
from structsparse.losses.survival import survival

N = 90
FOLDS = KFold(3, shuffle=True, random_state=0)
SHORT_GRID = pytest.mark.filterwarnings("ignore:the score still improves")


@pytest.fixture
def X(rng):
    return rng.standard_normal((N, 6))


@pytest.fixture
def y(X, rng):
    """With ties, censoring and two strata."""
    return np.c_[rng.exponential(np.exp(X[:, 1] - X[:, 0])).round(1), rng.random(N) < 0.7, np.arange(N) % 2]


def by_pairs(y, risks, weights):
    times, events, strata = y.T
    outlasts = (times[:, None] < times) | ((times[:, None] == times) & (events == 0))
    pairs = np.outer(weights * events, weights) * outlasts * (strata[:, None] == strata)
    return (pairs * (1 + np.sign(risks[:, None] - risks)) / 2).sum(), pairs.sum()


def breslow_deviance(y, risks, weights):
    times, events, strata = y.T
    total = 0
    for i in np.flatnonzero(events * weights):
        at_risk = (times >= times[i]) & (strata == strata[i])
        tied = at_risk & (times == times[i]) & (events == 1)
        total += weights[i] * (logsumexp(risks[at_risk], b=weights[at_risk]) - risks[i] - np.log(weights[tied].sum()))
    return 2 * total


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 50))
def test_concordance_counts_the_pairs(seed, n, levels):
    rng = np.random.default_rng(seed)
    y = np.c_[rng.integers(0, levels, n), rng.integers(0, 2, n), rng.integers(0, 2, n)]
    risks, weights = rng.integers(0, levels, n) / 7, np.r_[1.0, rng.integers(0, 4, n - 1)]
    (right, total), pairs = by_pairs(y, risks, weights), Pairs(survival(y), weights)
    assert pairs.total == total
    if total:
        assert_allclose(pairs.concordance(risks), right / total)


def test_concordance_of_many_rows(rng):
    """Their pairs would not fit in memory."""
    from scipy.stats import kendalltau

    times = rng.random(100_000)
    risks = rng.random(len(times)) - times
    found = Pairs(survival(np.c_[times, np.ones(len(times))]), None).concordance(risks)
    assert_allclose(found, (1 - kendalltau(times, risks)[0]) / 2)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_estimator_is_its_solve(ties, X, y, rng):
    weights, offset = rng.uniform(0, 2, N), rng.standard_normal(N)
    model = pickle.loads(pickle.dumps(GroupLassoCox(2, 0.05, ties=ties).fit(X, y, weights, offset=offset)))
    options = {"loss": ss.losses.Cox(ties), "sample_weight": weights, "offset": offset, "tol": 1e-9}
    fit = ss.solve(X, y, ss.Groups([0, 0, 1, 1, 2, 2], "sqrt_size"), 0.05, standardize=True, **options)
    assert_allclose(model.predict(sparse.csr_array(X), offset=offset), X @ fit.coef + offset)
    curves = {"times": [0.5, 2], "strata": y[:, 2], "offset": offset}
    assert_allclose(model.predict_survival_function(X, **curves), fit.predict_survival_function(X, **curves))
    assert_allclose(model.score(X, y, weights, offset=offset), np.divide(*by_pairs(y, X @ fit.coef + offset, weights)))


@SHORT_GRID
def test_the_forms_of_y(X, y):
    table = pd.DataFrame({"event": y[:, 1] > 0, "days": y[:, 0], "stratum": np.where(y[:, 2], "north", "east")})
    records = np.array(list(zip(y[:, 1], y[:, 0], strict=True)), [("seen", bool), ("days", float)])
    for model in GroupLassoCox(), GroupLassoCoxCV(n_alphas=4):
        for form, plain in (table, y), (records, y[:, :2]), (y.tolist(), y):
            ours, expected = clone(model).fit(X, form), clone(model).fit(X, plain)
            assert_allclose(ours.coef_, expected.coef_)
            assert ours.score(X, form) == expected.score(X, plain)
    search = GridSearchCV(make_pipeline(StandardScaler(), GroupLassoCox()), {"grouplassocox__alpha": [9, 0.05]})
    assert search.fit(X, table).best_score_ > 0.7 and search.cv_results_["mean_test_score"][0] == 0.5


@SHORT_GRID
def test_folds_are_separate_fits(X, y, rng):
    weights, offset = rng.integers(0, 4, N).astype(float), rng.standard_normal(N)

    def chance(model, X, y, sample_weight):
        return model.predict_survival_function(X, [1], strata=y["stratum"]).mean()

    search = GroupLassoCoxCV(2, alphas=[0.2, 0.03], cv=FOLDS, cv_tol=1e-12, ties="breslow")
    found = {}
    for scoring in "concordance", None, chance:
        found[scoring], threaded = (
            search.set_params(scoring=scoring, workers=workers).fit(X, y, weights, offset=offset).cv_scores_
            for workers in (1, 2)
        )
        assert_array_equal(found[scoring], threaded)
    for fold, (train, test) in enumerate(FOLDS.split(X)):
        alone = GroupLassoCox(2, 0.03, tol=1e-12, ties="breslow")
        risks = alone.fit(X[train], y[train], weights[train], offset=offset[train]).predict(X, offset=offset)
        assert_allclose(found["concordance"][fold, 1], np.divide(*by_pairs(y[test], risks[test], weights[test])))
        added = breslow_deviance(y, risks, weights) - breslow_deviance(y[train], risks[train], weights[train])
        assert_allclose(-found[None][fold, 1], added / weights[test].sum(), rtol=1e-5)
        curves = alone.predict_survival_function(X[test], [1], strata=y[test, 2], offset=offset[test])
        assert_allclose(found[chance][fold, 1], curves.mean(), rtol=1e-5)


@SHORT_GRID
def test_default_folds_share_few_events(X, y):
    y = np.c_[y[:, 0], np.arange(N) < 3]
    y[:3, 0] = 0.2
    scores = GroupLassoCoxCV(n_alphas=3, eps=0.3).fit(X, y).cv_scores_
    assert scores.shape == (3, 3) and np.isfinite(scores).all()


def test_folds_without_events(X, y):
    y[30:, 1] = 0
    with pytest.warns(UserWarning, match="folds") as caught:
        model = GroupLassoCoxCV(alphas=[0.05], cv=KFold(3), scoring="concordance").fit(X, y)
    assert "1 of the 3 folds have no event" in str(caught[0].message) and "left out" in str(caught[1].message)
    assert_array_equal(model.cv_scores_[:, 0], [0.5, np.nan, np.nan])
    with pytest.warns(UserWarning, match="no event"):
        model.set_params(scoring="neg_deviance", ties="breslow").fit(X, y)
    assert_allclose(-model.cv_scores_[0], breslow_deviance(y, np.zeros(N), np.ones(N)) / 30)


def test_single_test_rows_need_the_deviance(X, y):
    model = GroupLassoCoxCV(alphas=[0.1], cv=LeaveOneOut(), scoring="concordance")
    with pytest.raises(ValueError, match="neg_deviance"):
        model.fit(X[:20], y[:20])
    assert np.isfinite(model.set_params(scoring="neg_deviance").fit(X[:20], y[:20]).cv_scores_).all()


@pytest.mark.parametrize("scoring", [None, "concordance"])
def test_the_grid_reaches_small_columns(scoring, X, y):
    X[:, 5] *= 1e4
    assert GroupLassoCoxCV(cv=3, standardize=False, scoring=scoring).fit(X, y).score(X, y) > 0.7


@SHORT_GRID
def test_precomputed_kernels(X, y):
    kernel = ss.kernels.Gaussian(0.1)
    stored = GroupLassoCoxCV(ss.Kernels("precomputed"), n_alphas=3, eps=0.1, cv=2).fit(kernel(X, X)[None], y)
    computed = GroupLassoCoxCV(ss.Kernels([kernel]), n_alphas=3, eps=0.1, cv=2).fit(X, y)
    assert_allclose(stored.predict(kernel(X[:5], X)[None]), computed.predict(X[:5]), atol=1e-4)


def test_bad_input(X, y):
    for model, target, message in [
        (GroupLassoCox(), y[:, 0], "columns time, event"),
        (GroupLassoCox(), y[1:], "times in y"),
        (GroupLassoCoxCV(), y * [1, 0, 1], "no events"),
        (GroupLassoCoxCV(), y * [1, 2, 1], "1 for an event"),
        (GroupLassoCox(alpha="cv"), y, "if it is not a number"),
        (GroupLassoCox(ties="exact"), y, "ties"),
        (GroupLassoCoxCV(scoring="r2"), y, "scoring"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, target)
    with pytest.raises(ValueError, match="needs a pair"):
        GroupLassoCox().fit(X, y).score(X, y * [1, 0, 1])


@pytest.mark.parametrize("held", [pd.DataFrame, np.array, list])
@pytest.mark.parametrize("model", [ss.GroupLassoCox(), ss.GroupLassoCoxCV()])
def test_events_in_words_are_told_how_to_be_coded(model, held):
    y = held([[time, ["dead", "alive"][time % 2]] for time in range(20)])
    with pytest.raises(ValueError, match="1 for an event and 0 for a censored time; got the text 'dead', 'alive'"):
        model.fit(np.arange(20.0)[:, None], y)
