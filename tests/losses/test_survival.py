"""`Survival`, and the plain forms of y that are taken or refused in its place."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split

import structsparse as ss

RNG = np.random.default_rng(0)
N = 120
X = RNG.standard_normal((N, 2))
TIME = np.ceil(50 * RNG.exponential(np.exp(-X[:, 0])))
EVENT = RNG.random(N) < 0.7
SITE = np.arange(N) % 3
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def fitted(y):
    return ss.solve(X, y, ss.L1(), 0.01, loss="cox")


PLAIN = fitted(np.c_[TIME, EVENT])
STRATIFIED = fitted(np.c_[TIME, EVENT, SITE])


def records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def test_it_fits_as_the_plain_columns_do():
    assert_allclose(fitted(ss.Survival(TIME, EVENT)).coef, PLAIN.coef)
    for strata in SITE, SITE / 2, np.array(list("abc"))[SITE], pd.Categorical(SITE), 2**62 + SITE:
        assert_allclose(fitted(ss.Survival(TIME, EVENT, strata=strata)).coef, STRATIFIED.coef)


def test_scikit_learn_cuts_it():
    y, array = ss.Survival(TIME, EVENT, strata=SITE), np.c_[TIME, EVENT, SITE]
    _, part, _, rows = train_test_split(y, array, stratify=y.event, random_state=0)
    assert_array_equal(np.c_[part.time, part.event, part.strata], rows)
    assert_allclose(*(cross_val_score(ss.GroupLassoCox(), X, each, cv=KFold(3)) for each in (y, array)))
    assert GridSearchCV(ss.GroupLassoCox(), {"alpha": [10, 0.01]}, cv=3).fit(X, y).best_params_ == {"alpha": 0.01}


def test_folds_may_leave_matched_rows_alone():
    y = ss.Survival(TIME, EVENT, strata=np.minimum(np.arange(N), N - 10))
    assert np.isfinite(ss.GroupLassoCox().fit(X, y).coef_).all()
    assert ss.group_pvalues(X, y, ss.L1(), draws=64, rng=0).pvalues.shape == (2,)


def test_it_prints_pickles_and_copies():
    time = TIME.copy()
    y = ss.Survival(time, EVENT, start=TIME / 2, strata=SITE)
    time[:] = 0
    back = pickle.loads(pickle.dumps(y))[EVENT]
    assert repr(back).split()[-6:] == ["rows", str(EVENT.sum()), "events", str(EVENT.sum()), "strata", "3"]
    assert_array_equal(np.c_[back.time, back.start], np.c_[TIME, TIME / 2][EVENT])
    assert not back.time.flags.writeable
    assert_array_equal(fitted(pickle.loads(pickle.dumps(y))).coef, fitted(y).coef)


def test_its_index_is_compared_with_that_of_the_rows():
    table = pd.DataFrame({"time": TIME, "event": EVENT, "x": X[:, 0]})
    y = ss.Survival(table["time"], table["event"])
    ss.solve(table[["x"]][::-1], y[::-1], ss.L1(), 0.1, loss="cox")
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        ss.solve(table[["x"]], y[::-1], ss.L1(), 0.1, loss="cox")
    with pytest.raises(ValueError, match="event has the index of time in another order"):
        ss.Survival(table["time"], table["event"][::-1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"time": -TIME}, "time must not be negative"),
        ({"time": TIME.astype("M8[D]")}, "time must hold real numbers"),
        ({"time": TIME.astype("m8[M]")}, "time must be time deltas of a fixed length"),
        ({"time": np.r_[np.nan, TIME[1:]].astype("m8[D]")}, "time contains NaN at index 0"),
        ({"event": EVENT + 1}, "got 2.*status == 2"),
        ({"event": np.where(EVENT, "dead", "alive")}, "got the text"),
        ({"event": pd.array([None, *EVENT[1:]], "boolean")}, "event .*(missing|NaN)"),
        ({"event": EVENT[1:]}, "event must have one entry per time"),
        ({"start": TIME}, "start must be below time"),
        ({"start": TIME[1:]}, "start must have one entry per time"),
        ({"start": np.zeros(N, "m8[D]")}, "both be time deltas"),
        ({"strata": [None, *SITE[1:]]}, "strata has a missing label"),
        ({"strata": np.r_[np.nan, SITE[1:]].astype("M8[D]")}, "strata has a missing label"),
        ({"strata": 2.0**62 + SITE}, "may have been rounded"),
        ({"strata": np.arange(N)}, "single row"),
    ],
)
def test_bad_columns(changes, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(ss.Survival(**{"time": TIME, "event": EVENT} | changes))


@pytest.mark.parametrize("library", [*LIBRARIES, records])
def test_tables_that_mean_one_thing(library):
    for columns in {"years": TIME, "relapse": EVENT}, {"Status": EVENT, "days_from_entry": TIME}:
        assert_allclose(fitted(library(columns)).coef, PLAIN.coef)
    fit = fitted(
        library({"strata": 2**62 + SITE, "event": EVENT, "weeks": (24 * TIME).astype("m8[h]").astype("m8[us]")})
    )
    assert_allclose(fit.coef, STRATIFIED.coef)
    assert fit.baseline_hazard.strata.tolist() == [2**62, 2**62 + 1, 2**62 + 2]
    assert_allclose(fit.baseline_hazard.cumulative(pd.Timedelta(days=30)), STRATIFIED.baseline_hazard.cumulative(30))


@pytest.mark.parametrize("library", [*LIBRARIES, records])
@pytest.mark.parametrize(
    "columns",
    [
        {"time": TIME, "time2": TIME + 1, "event": EVENT},
        {"start_time": SITE, "stop_time": TIME + 3, "event": EVENT},
        {"entryAge": TIME, "event": EVENT},
        *({"time": TIME, "event": EVENT, name: SITE} for name in ("id", "weight", "site")),
        *({"AVAL": TIME, name: ~EVENT} for name in ("censored", "CNSR", "isAlive", "event.free", "no_event")),
        {"censored": ~EVENT, "time": TIME},
        {"time": TIME, "event": EVENT, "stratum": SITE / 2},
    ],
    ids=" ".join,
)
def test_tables_that_could_mean_something_else(library, columns):
    with pytest.raises(ValueError, match="Survival"):
        fitted(library(columns))


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.c_[TIME, EVENT, SITE + 0.5], "fractional"),
        (np.c_[TIME, EVENT, np.arange(N).clip(3)], "116 of the 120 rows are alone"),
        (np.c_[TIME, EVENT, 2**62 + SITE], "rounded"),
        (np.c_[SITE, TIME + 3, EVENT], "must be 1 for an event"),
        (pd.DataFrame({"time": TIME, "event": EVENT}).to_records(), "'index'"),
    ],
)
def test_arrays_that_could_mean_something_else(y, cause):
    with pytest.raises(ValueError, match=f"{cause}.*Survival"):
        fitted(y)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_missing_stratum(library):
    sites = ["north", "south", None] * (N // 3)
    column = pa.array(sites).dictionary_encode() if library is pa.table else sites
    with pytest.raises(ValueError, match=r"strata in y has a missing label.*index 2"):
        fitted(library({"time": TIME, "event": EVENT, "stratum": column}))


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_another_loss_refuses_it(loss):
    with pytest.raises(ValueError, match="survival times need the cox loss"):
        ss.solve(X, ss.Survival(TIME.clip(0, 2), EVENT), ss.L1(), 0.1, loss=loss)
