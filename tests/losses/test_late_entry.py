"""Cox's loss, concordance and folds, where a row is at risk on (start, time]."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import structsparse as ss
from structsparse.estimators.concordance import Pairs
from structsparse.losses.base import Rows
from structsparse.losses.survival import survival
from structsparse_ext._solver.loss import LateCoxLoss

both_ties = pytest.mark.parametrize("ties", ["efron", "breslow"])


def intervals(rng, n, grid):
    """Of all lengths, on so many possible times."""
    start = rng.integers(grid, size=n)
    time = start + np.ceil(grid ** rng.random(n))
    return ss.Survival(time, np.r_[True, rng.random(n - 1) < 0.7], start=start, strata=np.arange(n) % 5 == 4)


def by_definition(y, scores, weights, ties, change):
    """The loss, residual, Hessian's diagonal, Hessian times `change`, and the log hazards, one term at a time."""
    dead = y.event & (weights > 0)
    value, residual, diagonal, product, jumps = 0, weights * dead, 0, 0, []
    for stratum, time in sorted(set(zip(y.strata[dead], y.time[dead], strict=True))):
        at_risk = (y.strata == stratum) & (y.start < time) & (time <= y.time) & (weights > 0)
        tied = at_risk & dead & (y.time == time)
        peak, mass, jump = scores[at_risk].max(), weights[tied].mean(), 0
        for lost in np.arange(tied.sum()) / tied.sum() * (ties == "efron"):
            risks = weights * np.exp(np.where(at_risk, scores - peak, -np.inf)) * (1 - lost * tied)
            shares = risks / risks.sum()
            value += mass * np.log(risks.sum())
            residual = residual - mass * shares
            diagonal += mass * shares * (1 - shares)
            product += mass * shares * (change - shares @ change)
            jump += mass / risks.sum()
        value += weights[tied] @ (peak - scores[tied])
        jumps.append(np.log(jump) - peak)
    return value, residual, diagonal, product, jumps


def assert_as_defined(y, scores, weights, ties, rng):
    weights = weights / weights.sum()
    loss = ss.losses.Cox(ties).bind(y, Rows(len(y), weights, False))
    assert isinstance(loss.compiled, LateCoxLoss)
    change = rng.standard_normal(len(y))
    value, residual, diagonal, product, jumps = by_definition(y, scores, weights, ties, change)
    point, null = loss.at(scores), loss.at(0 * scores)
    assert_allclose(
        point.value - null.value, value - by_definition(y, 0 * scores, weights, ties, change)[0], 1e-12, 1e-13
    )
    assert_allclose(point.residual, residual, 1e-11, 1e-14)
    assert_allclose(point.curvature, diagonal, 1e-11, 1e-14)
    assert_allclose(loss.hessian_times(point, change), product, 1e-11, 1e-14)
    assert_allclose(loss.baseline(scores).log_jumps, jumps, 1e-13, 1e-12)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 150), st.sampled_from([2, 20, 5000]), st.sampled_from([1, 20, 1e3, 1e8]))
def test_the_loss_is_as_defined_however_far_apart_the_scores_and_weights(seed, n, grid, spread):
    rng = np.random.default_rng(seed)
    weights = np.r_[1, rng.choice([0, 1e-40, 0.5, 1, 3], n - 1)]
    ties = rng.choice(["efron", "breslow"])
    assert_as_defined(intervals(rng, n, grid), spread * rng.standard_normal(n), weights, ties, rng)


@pytest.mark.parametrize("spread", [15, 500])
def test_intervals_over_many_blocks_of_times(spread, rng):
    assert_as_defined(intervals(rng, 800, 4000), spread * rng.standard_normal(800), np.ones(800), "efron", rng)


@pytest.mark.parametrize("score", [45, 90, 800, 1e15])
def test_a_huge_risk_that_has_left_leaves_no_trace(score):
    y = ss.Survival([1, 2, 4, 5, 5], [1, 0, 1, 1, 0], start=[0, 0, 3, 0, 0])
    loss = ss.losses.Cox().bind(y, Rows(5, None, False))
    scores = np.array([0, 0, score, 0, 0.0])
    assert_allclose(5 * loss.at(scores).residual, [3 / 4, -1 / 4, 0, 1 / 4, -3 / 4], atol=1e-14)
    assert_allclose(loss.baseline(scores).log_jumps, [-np.log(4), -logsumexp([score, 0, 0]), -np.log(2)])


def patients(rng, count=80, visits=3):
    """Each patient's X, y and place, and the same follow-up cut into intervals."""
    X = rng.standard_normal((count, 2))
    y = ss.Survival(
        np.ceil(20 * rng.exponential(np.exp(-X[:, 0]))), rng.random(count) < 0.7, strata=np.arange(count) % 2
    )
    cuts = np.c_[np.zeros(count), np.sort(rng.random((count, visits - 1))), np.ones(count)] * y.time[:, None]
    ids = np.arange(count).repeat(visits)
    last = np.arange(len(ids)) % visits == visits - 1
    return (
        X,
        y,
        ids,
        ss.Survival(cuts[:, 1:].ravel(), y.event[ids] & last, start=cuts[:, :-1].ravel(), strata=y.strata[ids]),
    )


@both_ties
def test_cutting_follow_up_into_intervals_changes_nothing(ties, rng):
    X, y, ids, cut = patients(rng)
    whole = ss.GroupLassoCox(alpha=0.06, ties=ties, tol=1e-12).fit(X, y)
    parts = pickle.loads(pickle.dumps(ss.GroupLassoCox(alpha=0.02, ties=ties, tol=1e-12).fit(X[ids], cut)))
    assert_allclose(parts.coef_, whole.coef_, atol=1e-6)
    assert_allclose(*(model.predict_survival_function(X, strata=y.strata) for model in (parts, whole)), atol=1e-6)
    assert_allclose(whole.score(X[ids], cut), whole.score(X, y))


@pytest.mark.parametrize("scoring", ["neg_deviance", "concordance"])
def test_folds_of_patients_score_their_intervals_as_they_do_the_whole(scoring, rng):
    X, y, ids, cut = patients(rng)
    folds = list(KFold(3).split(X))
    alphas = np.array([0.3, 0.03, 0])
    whole = ss.GroupLassoCoxCV(alphas=alphas, cv=folds, scoring=scoring, cv_tol=1e-12).fit(X, y)
    folds = [[np.flatnonzero(np.isin(ids, rows)) for rows in fold] for fold in folds]
    parts = ss.GroupLassoCoxCV(alphas=alphas / 3, cv=folds, scoring=scoring, cv_tol=1e-12).fit(X[ids], cut)
    assert_allclose(parts.cv_scores_ * (3 if scoring == "neg_deviance" else 1), whole.cv_scores_, 1e-5)


def test_default_folds_keep_a_patient_whole(rng):
    X, _, ids, cut = patients(rng)
    tested = []

    def scorer(model, rows, y):
        tested.append(np.unique(rows[:, 0], return_counts=True)[1])
        assert y.dtype.names == ("event", "time", "stratum", "start")
        return model.score(rows, y)

    ss.GroupLassoCoxCV(alphas=[0.01], scoring=scorer).fit(X[ids], cut, row_groups=ids)
    assert_array_equal(np.concatenate(tested), np.full(len(X), 3))
    assert cross_val_score(ss.GroupLassoCox(), X[ids], cut, groups=ids, cv=GroupKFold(3)).min() > 0.6


@pytest.mark.parametrize("split", [300, 10])
def test_intervals_without_their_patients_are_not_split(split, rng):
    time = rng.exponential(size=300)
    start = np.r_[time[:split] / 2, np.zeros(300)]
    y = ss.Survival(np.r_[time, time[:split] / 2], np.arange(len(start)) < 300, start=start)
    X = rng.standard_normal((len(y), 4))
    cause = f"{split} rows of y start at the time at which another stops.*row_groups"
    for given_y in y, np.asarray(y):
        with pytest.raises(ValueError, match=cause):
            ss.GroupLassoCoxCV().fit(X, given_y)
    with pytest.raises(ValueError, match=cause):
        ss.stability_selection(X, y, ss.L1(), loss="cox")


def test_late_entry_needs_no_patients_and_removes_the_bias_of_entry(rng):
    # The first column only delays entry. Were the rows at risk from 0, it would seem to protect.
    X = rng.standard_normal((300, 6))
    start = np.round(3000 * np.exp(X[:, 0] / 3))
    y = ss.Survival(start + np.ceil(1500 * rng.exponential(np.exp(-X[:, 1] / 2))), np.ones(300), start=start)
    assert_allclose(ss.GroupLassoCoxCV().fit(X, y).coef_[:2], [0, 0.5], atol=0.15)
    found, naive = (
        ss.stability_selection(X, each, ss.L1(), loss="cox", max_groups=1, pairs=5, rng=0).frequencies
        for each in (y, ss.Survival(y.time, y.event))
    )
    assert found[1] == 1 and naive[0] > 0.5


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 70), st.sampled_from([2, 20, 5000]))
def test_concordance_counts_the_pairs_at_risk(seed, n, grid):
    rng = np.random.default_rng(seed)
    y, risks, weights = intervals(rng, n, grid), rng.integers(6, size=n) / 2, rng.choice([0, 1e-30, 0.1, 1], n)
    time = y.time[:, None]
    outlasts = (time < y.time) | ((time == y.time) & ~y.event)
    pairs = np.outer(weights * y.event, weights) * (outlasts & (y.start < time) & (y.strata[:, None] == y.strata))
    found = Pairs(survival(y), weights)
    assert_allclose(found.total, pairs.sum(), 1e-12)
    if pairs.any():
        wins = (1 + np.sign(risks[:, None] - risks)) / 2
        assert_allclose(found.concordance(risks), (pairs * wins).sum() / pairs.sum(), 1e-12)


def test_records_are_checked_as_a_survival_is():
    records = np.asarray(ss.Survival([1, 2, 3], [1, 1, 0], start=[0, 1, 2])).copy()
    records["start"][1] = 2
    with pytest.raises(ValueError, match=r"start must be below time, got 2\.0 and 2\.0 at row 1"):
        ss.solve(np.eye(3), records, ss.L1(), 0.1, loss="cox")


def test_intervals_that_meet_but_for_rounding_put_no_patient_at_risk_twice(rng):
    X, visit, event = rng.standard_normal((200, 2)), rng.integers(30, size=200), rng.random(200) < 0.5
    assert (0.1 * visit + 0.1 != 0.1 * (visit + 1)).any()
    in_tenths = ss.Survival(0.1 * visit + 0.1, event, start=np.where(X[:, 0] > 0, 0.1 * visit, visit / 10))
    exact = ss.Survival(visit + 1, event, start=visit)
    found, expected = (ss.GroupLassoCox(alpha=0).fit(X, y) for y in (in_tenths, exact))
    assert_allclose([*found.coef_, found.score(X, in_tenths)], [*expected.coef_, expected.score(X, exact)], 1e-9)
    with pytest.raises(ValueError, match=r"start must be below time.* the 1 row"):
        ss.Survival([0.2 + 0.1, 1], [1, 1], start=[0.3, 0])
