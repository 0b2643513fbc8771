"""Dask inputs stay paired row by row, and their chunks have the shapes that they declare."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structsparse as ss
from structsparse._base.lazy import rows_in_memory

TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((400, 2)), columns=["a", "b"]).assign(key=range(400))
APART = "come from a Dask shuffle.*persist"


def merged():
    outcomes = pd.DataFrame({"key": TABLE["key"], "y": 3 * TABLE["a"]})[::-1]
    return dd.from_pandas(TABLE, npartitions=4).merge(dd.from_pandas(outcomes, npartitions=3, sort=False), on="key")


def streamed(part):
    return part.to_dask_array(lengths=True)


def test_the_columns_of_a_merge_stay_paired():
    table = merged()
    for _ in range(3):
        X, nothing, y, weights, offset = rows_in_memory(
            X=table[["a", "b"]], nothing=None, y=table["y"], weights=table["b"].abs(), offset=0
        )
        assert_array_equal(y, 3 * X["a"])
        assert_array_equal(weights, X["b"].abs())
        assert nothing is None and offset == 0
    assert ss.group_pvalues(table[["a", "b"]], table["y"], ss.L1(), draws=256, rng=0).pvalues[0] == 1 / 256


@pytest.mark.parametrize("kinds", ["arrays", "tables", "mixed"])
def test_a_source_that_never_repeats_itself_is_read_once_for_all_inputs(kinds):
    rng = np.random.default_rng(0)
    block = dask.delayed(lambda: rng.permutation(TABLE.to_numpy()), pure=False)()
    array = da.from_delayed(block, TABLE.shape, float)
    table = dd.from_delayed([dask.delayed(pd.DataFrame)(block, columns=list("abc"))], dict.fromkeys("abc", float))
    X, y = rows_in_memory(X=array if kinds == "arrays" else table, y=table["a"] if kinds == "tables" else array[:, 0])
    assert_array_equal(np.asarray(X)[:, 0], y)


@pytest.mark.parametrize("form", [streamed, lambda column: column.compute(), lambda column: column])
def test_inputs_that_do_not_share_their_shuffle_are_refused(form):
    table = merged()
    X, y = streamed(table[["a", "b"]]), form(table["y"])
    with pytest.raises(ValueError, match=APART):
        ss.solve(X, y, ss.L1(), 0.01)
    with pytest.raises(ValueError, match=APART):
        ss.group_pvalues(X, y, ss.L1())


def test_an_array_of_the_whole_table_is_not_paired_with_a_column_of_it():
    table = merged()
    with pytest.raises(ValueError, match=APART):
        ss.solve(streamed(table), table["y"], ss.L1(), 0.01)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_streamed_fit_on_one_array_or_a_persisted_table(loss):
    whole, kept = streamed(merged()[["a", "b", "y"]]), merged().persist()
    for X, y in (whole[:, :2], whole[:, 2]), (streamed(kept[["a", "b"]]), streamed(kept["y"])):
        assert_allclose(ss.solve(X, y, ss.L1(), 1e-3, loss=loss).coef, [3, 0], atol=0.01)


ROWS, SIGNS = TABLE[["a", "b"]], TABLE["a"] > 0
TIMES = ss.Survival(np.exp(TABLE["a"] + TABLE["key"] % 3), TABLE["b"] < 1)
PREDICTORS = {
    "fit": lambda: ss.solve(ROWS, TABLE["a"], ss.L1(), 0.1).predict,
    "path": lambda: ss.path(ROWS, SIGNS, ss.L1(), loss="logistic", n_alphas=2).decision_function,
    "curves": lambda: ss.solve(ROWS, TIMES, ss.L1(), 0.1, loss="cox").predict_survival_function,
    "card": lambda: ss.fit_certified(ROWS, SIGNS, ss.L1(), max_columns=1).predict,
    "regressor": lambda: ss.GroupLasso().fit(ROWS, TABLE["a"]).predict,
    "classifier": lambda: ss.GroupLassoClassifier().fit(ROWS, SIGNS).predict_proba,
    "certified": lambda: ss.CertifiedClassifier().fit(ROWS, SIGNS).predict,
    "cox": lambda: ss.GroupLassoCox().fit(ROWS, TIMES).predict_survival_function,
}


@pytest.mark.parametrize("name", PREDICTORS)
def test_predictions_need_rows_that_keep_their_order(name):
    predict = PREDICTORS[name]()
    for rows in merged()[["a", "b"]], streamed(merged()[["a", "b"]]):
        with pytest.raises(ValueError, match=APART):
            predict(rows)
    kept = merged().persist()[["a", "b"]]
    assert_array_equal(predict(kept), predict(kept.compute()))


def test_a_score_needs_no_order():
    table = merged()
    X, y = table[["a", "b"]], table["y"]
    assert ss.GroupLasso(alpha=1e-3).fit(X, y).score(X, y) > 0.999


def test_a_survival_refuses_dask_columns():
    table = dd.from_pandas(TABLE, npartitions=2)
    with pytest.raises(ValueError, match="time is a Dask collection"):
        ss.Survival(table["key"], table["a"] > 0)


X = TABLE[["a", "b"]].to_numpy()
USES = {
    "bound": lambda A: ss.bounds.moments(A, ss.L1()),
    "sampler": lambda A: ss.rademacher_complexity(A, ss.L1(), draws=64),
    "Gram matrix": lambda A: ss.solve(A, X[:, 0], ss.L1(), 0.1),
    "Newton steps": lambda A: ss.solve(A, X[:, 0] > 0, ss.L1(), 0.1, loss="logistic"),
    "gathered": lambda A: ss.Accumulator(ss.L1()).add(A),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("change", [lambda b: b[1:], lambda b: np.r_[b, b], lambda b: b[:, :1], lambda b: b[:0]])
def test_a_chunk_of_another_shape_than_declared(use, change):
    with pytest.raises(ValueError, match=r"X declares the shape \(100, 2\) for its chunk from row"):
        USES[use](da.from_array(X, (100, 2)).map_blocks(change, dtype=float))


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_a_short_chunk_of_a_vector_is_not_broadcast(name):
    short = da.ones(400, chunks=100).map_blocks(lambda block: block[:1], dtype=float)
    with pytest.raises(ValueError, match=f"{name} declares the shape"):
        ss.solve(da.from_array(X, (100, 2)), structure=ss.L1(), alpha=0.1, **{"y": X[:, 0], name: short})


def test_recounted_chunks_give_the_bound_of_their_rows():
    kept = da.from_array(X, (100, 2)).map_blocks(lambda block: block[block[:, 0] > 0], dtype=float)
    assert_allclose(USES["bound"](kept.compute_chunk_sizes()), USES["bound"](X[X[:, 0] > 0]))


@pytest.mark.parametrize(
    ("loss", "y"),
    [("squared", X[:, 0]), ("squared", X), ("poisson", X[:, 0] ** 2), ("multinomial", np.arange(400) % 3)],
)
def test_one_number_as_the_offset_of_a_streamed_fit(loss, y):
    found = ss.solve(da.from_array(X, (150, 2)), y, ss.L1(), 0.01, loss=loss, offset=0.5, tol=1e-10)
    expected = ss.solve(X, y, ss.L1(), 0.01, loss=loss, offset=0.5, tol=1e-10)
    assert_allclose(found.decision_function(X, offset=0), expected.decision_function(X, offset=0), atol=1e-4)
