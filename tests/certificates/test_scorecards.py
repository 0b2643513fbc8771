"""Balanced and small scorecards, how a card is used, and the limits per class from training rows."""

import itertools
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, roc_auc_score

import structsparse as ss
from released import record
from structsparse.certificates import search
from structsparse.certificates.code import Code
from structsparse_ext._scoring import best_offset

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(2, size=(3000, 6)), columns=list("abcdef"))
Y = np.where(RNG.random(3000) < np.where(X["a"] + X["c"] + X["e"] >= 2, 0.16, 0.01), "ill", "well")
SIGNS = np.where(Y == "well", 1, -1)


@pytest.fixture(scope="module", autouse=True)
def short_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "EFFORT", 3e6)
        yield


@pytest.fixture(scope="module")
def card(short_search):
    return ss.fit_certified(X, Y, ss.L1(), objective="balanced")


def limit(wrong, delta):
    return stats.beta.isf(delta, wrong.sum() + 1, (~wrong).sum()) if not wrong.all() else 1


def test_the_balanced_card_finds_a_rule_where_the_plain_one_is_constant(card):
    assert card.columns == ("a", "c", "e") and not card.advice
    certificate, wrong = card.certificate, card.predict(X) != Y
    share = 0.025 * np.exp(-certificate.terms["code_nats"])
    expected = {label: limit(wrong[label == Y], share) for label in ("ill", "well")}
    assert certificate.class_bounds == pytest.approx(expected)
    assert certificate.bound == pytest.approx(np.mean(list(expected.values()))) and certificate.beats_constant
    assert ss.certify(card, X, Y).to_dict() == certificate.to_dict()
    assert ss.certify(card, X, Y, loss="zero_one").bound == pytest.approx(limit(wrong, 2 * share))
    plain = ss.fit_certified(X, Y, ss.L1())
    assert plain.columns == () and "next best card" in plain.advice and "objective='balanced'" in repr(plain)
    assert "scaled" not in plain.advice and "scaled" in ss.fit_certified(X * 1e4, Y, ss.L1()).advice
    assert set(plain.predict(X[["b"]])) == set(plain.predict(X.to_numpy())) == {"well"}
    assert "no column" in ss.fit_certified(X * 0, Y, ss.L1(), objective="balanced").advice


@pytest.mark.parametrize("most", [1, 2])
def test_max_columns_against_enumeration(most, card):
    small = ss.fit_certified(X, Y, ss.L1(), objective="balanced", max_columns=most)
    code, bounds = Code(ss.L1()._family(6)), []
    for used in itertools.chain(*(itertools.combinations(range(6), k + 1) for k in range(most))):
        for offset in (0, 1):
            wrong = (offset + 0.5 - X.to_numpy()[:, used].sum(1)) * SIGNS < 0
            share = 0.025 * np.exp(-code.nats(np.array(used), np.full(len(used), -1), offset))
            bounds.append(np.mean([limit(wrong[sign == SIGNS], share) for sign in (-1, 1)]))
    assert 0 < len(small.columns) <= most and card.certificate.bound < small.certificate.bound <= min(bounds) + 1e-6


@pytest.mark.parametrize("objective", ["error", "balanced"])
@pytest.mark.parametrize("low", [0, -1])
def test_no_points_on_both_levels_of_a_factor(objective, low):
    rng = np.random.default_rng(1)
    yes = rng.random((4000, 6)) < 0.3
    y = yes @ [7, -5, 4, 3, -2, 2] + rng.logistic(size=4000) / 2 > 2
    both = np.where(np.c_[~yes, yes], 1, low)
    found = ss.fit_certified(both, y, ss.Groups(np.arange(12) % 6), objective=objective)
    assert len(found.points) >= 4 and all(len(levels) == 1 for levels in found.points.values())
    assert low or min(found.columns) >= 6  # the rarer level


def test_a_card_reads_only_its_columns(card):
    expected = X.to_numpy() @ card.coef + card.intercept
    needed = X[["e", "a", "c"]].assign(note="text")
    gaps = X.assign(b=np.nan, d=np.inf)
    for rows in needed, pl.from_pandas(needed), pa.table(needed), gaps, gaps.to_numpy(), sparse.csr_array(gaps):
        assert_array_equal(card.decision_function(rows), expected)
    for message, rows in {
        "lacks 'c'": X.drop(columns="c"),
        "NaN at row 0, column 'c'": X.assign(c=np.nan),
        "NaN at row 0, column 2": X.assign(c=np.nan).to_numpy(),
        "more than once": X[["a", "a", "c", "e"]],
        "wrong width": X.to_numpy()[:, :3],
    }.items():
        with pytest.raises(ValueError, match=message):
            card.predict(rows)


def test_scorers_and_calibration(card):
    assert get_scorer("roc_auc")(card, X, Y) == roc_auc_score(Y, card.decision_function(X))
    assert get_scorer("accuracy")(card, X, Y) == card.score(X, Y) == np.mean(card.predict(X) == Y)
    assert get_scorer("balanced_accuracy")(card, X, Y) == pytest.approx(1 - card.certificate.training_error)
    chances = CalibratedClassifierCV(FrozenEstimator(card), method="isotonic").fit(X, Y).predict_proba(X)[:, 0]
    assert_allclose(chances, np.where(card.predict(X) == "ill", 0.16, 0.01), atol=0.03)
    with pytest.raises(TypeError, match="FrozenEstimator"):
        CalibratedClassifierCV(card).fit(X, Y)


def test_the_dict_is_enough_to_apply_the_card(card):
    plain = json.loads(json.dumps(card.to_dict(), allow_nan=False))
    totals = plain["intercept"] + sum(each["points"] * X[each["column"]] for each in plain["points"])
    assert plain == card.to_dict()
    assert_array_equal(np.take(plain["classes"], totals > 0), card.predict(X))


def test_each_printed_claim_has_its_confidence(card):
    assert "mean class error on new data" in repr(card) and "hold together with 95% confidence" in repr(card)
    held = ss.certify(card, RNG.integers(2, size=X.shape), Y, method="holdout", delta=0.01)
    assert repr(held).count("With 99% confidence") == 2 and "hold together with 98% confidence" in repr(held)
    sensitivity = float(repr(held).split("sensitivity is at least ")[1].split()[0])
    assert 0 <= 1 - held.class_bounds["well"] - sensitivity < 1e-3


def test_released_cards_and_certificates_gain_the_new_fields():
    stored = pickle.loads((record.HERE / "version-1.pickle").read_bytes())
    assert stored["Certificate"].to_dict()["class_bounds"] == {} and stored["Certificate"].balanced_bound is None
    assert stored["Scorecard"].to_dict()["objective"] == "error"


def test_class_limits_from_training_rows_against_their_formulas(rng):
    rows = rng.standard_normal((3000, 2))
    y = np.where(rows[:, 0] + 0.3 * rng.standard_normal(3000) > 0.2, 1, -1)
    model = SimpleNamespace(coef_=np.array([1.0, 0]), intercept_=0, fit_intercept=False, classes_=np.array([-1, 1]))
    complexity = ss.bounds.moments(rows, ss.L1())

    def limits(method, delta):
        return ss.certify(model, rows, y, structure=ss.L1(), method=method, delta=delta, sampled=False).class_bounds

    for label in (-1, 1):
        margins = label * rows[y == label, 0]
        cell = limit(margins <= 0, 0.025 / (6 * 2 * 13 * 3))
        ramps = [
            np.clip(1 - margins * 2 ** (j / 4), 0, 1).mean()
            + 2 ** (j / 4) * complexity * 3000 / len(margins)
            + np.sqrt(2 * np.log(1.5 * (j + 1) * (j + 2) / 0.025) / len(margins))
            for j in range(40)
        ]
        assert_allclose([limits("sparse", 0.05)[label], limits("rademacher", 0.05)[label]], [cell, min(ramps)], 1e-6)
        assert_allclose(limits("auto", 0.1)[label], min(cell, *ramps), 1e-6)


@pytest.mark.parametrize("method", ["auto", "holdout", "sparse"])
def test_a_class_without_rows_is_not_limited(method, card):
    found = ss.certify(card, X[Y == "well"], Y[Y == "well"], method=method)
    assert found.class_bounds["ill"] == 1 and found.class_bounds["well"] < 0.7 and found.balanced_bound > 0.5


@pytest.mark.parametrize("options", [{"objective": "auc"}, {"max_columns": 0}, {"max_columns": 1.5}])
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ss.fit_certified(X, Y, ss.L1(), **options)


@pytest.mark.parametrize("costs", [(1, 1), (3, 0.5), (0.25, 7)])
@pytest.mark.parametrize("spread", [0.1, 3, 30])
def test_the_best_offset_is_that_of_trying_each(spread, costs):
    rng = np.random.default_rng(0)
    for n in 1, 2, 7, 200:
        totals, codes = rng.normal(1, spread, n), rng.integers(2, size=n)
        offset, errors = best_offset(totals, codes, costs, 20)
        wrong = {each: (totals.clip(-20, 20) + each + 0.5 > 0) != codes for each in range(-21, 21)}
        counts = {each: tuple(np.bincount(codes[rows], minlength=2)) for each, rows in wrong.items()}
        assert errors == counts[offset]
        assert np.dot(costs, errors) == min(np.dot(costs, each) for each in counts.values())
