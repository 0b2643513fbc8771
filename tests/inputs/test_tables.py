"""Tables, tensors, sparse vectors and Dask collections give the answer of the plain array, or a clear error."""

import subprocess
import sys
import tracemalloc
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
from structsparse._base.columns import Columns, cells_of
from structsparse._matrix.data import Data

RNG = np.random.default_rng(0)
COLUMNS = {"flag": RNG.random(30) < 0.3, "count": RNG.integers(0, 3, 30), "size": RNG.integers(-9, 9, 30) / 4}
FRAME = pd.DataFrame(COLUMNS)
X = FRAME.to_numpy(float)
Y = X[:, 2] + 0.1 * RNG.standard_normal(30)
L1 = ss.L1()
FIT = ss.solve(X, Y, L1, 0.3)

TABLES = {
    "pandas": lambda: FRAME,
    "nullable": FRAME.convert_dtypes,
    "pandas on Arrow": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda: FRAME.astype({"count": object}).assign(size=FRAME["size"].map(Decimal)),
    "half": lambda: FRAME.astype(np.float16),
    "sparse": lambda: FRAME.astype(pd.SparseDtype(float, 0)),
    "partly sparse": lambda: FRAME.astype({"flag": pd.SparseDtype(bool), "count": pd.SparseDtype(int, 1)}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars floats": lambda: pl.DataFrame(COLUMNS).cast(pl.Float32),
    "polars decimals": lambda: pl.DataFrame(COLUMNS).cast({"size": pl.Decimal(9, 2), "count": pl.UInt8}),
    "Arrow": lambda: pa.table(COLUMNS),
    "Arrow batch": lambda: pa.RecordBatch.from_pydict(COLUMNS),
    "Dask": lambda: dd.from_pandas(FRAME, npartitions=2),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_its_array_with_names(kind):
    table = TABLES[kind]()
    data = Data.of(table)
    assert data.is_sparse == ("sparse" in kind)
    assert_array_equal(data.raw(slice(None)), X)
    fit = ss.solve(table, Y, L1, 0.3)
    assert fit.selected_names == ["size"]
    assert_allclose(fit.predict(table), FIT.predict(X), atol=1e-6)
    assert_allclose(ss.dual_norm(table, L1), np.abs(X).max(1))
    assert_allclose(ss.kernels.Linear()(table, table), X @ X.T)
    assert ss.Groups.from_prefixes(table).names == tuple(COLUMNS)


def test_floats_are_borrowed_and_names_may_repeat():
    for dtype in np.float32, np.float64:
        table = pd.DataFrame(X.astype(dtype), columns=list("aab"))
        assert np.shares_memory(Data.of(table).array, table.to_numpy())
        assert ss.solve(table, Y, L1, 0.3).selected_names == ["b"]
    assert_array_equal(Data.of(pl.Series(X)).array, X)
    assert Data.of(pa.table({"big": [2**60 + 1], "flag": [True]})).array[0, 0] == 2.0**60


def peak_bytes(work):
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["plain", "nullable", "sparse"])
def test_indicators_beside_floats_make_no_objects_and_stay_sparse(kind):
    table = pd.get_dummies(np.arange(5000) % 100, sparse=kind == "sparse").assign(age=np.linspace(0, 1, 5000))
    table = table.astype("Float64") if kind == "nullable" else table
    assert peak_bytes(lambda: ss.hs_norms(table, L1)) < table.size * 8 * (0.25 if kind == "sparse" else 1.5)


GAPS = [1.0, None, 2.0]
BAD_COLUMNS = [
    *(("NaN at row 1", pd.Series(GAPS, dtype=kind)) for kind in ("Float64", "Int8", "double[pyarrow]", object)),
    ("NaN at row 1", pd.Series([1, pd.NA, 2], dtype=object)),
    ("NaN at row 1", pd.Series([True, None, False], dtype="boolean")),
    ("gaps that stand for NaN", pd.Series(GAPS, dtype="Sparse[float]")),
    ("categorical", pd.Series([10, 20, 10], dtype="category")),
    *(("text", pd.Series(["1", "2", "3"], dtype=kind)) for kind in (str, object)),
    ("real numbers", pd.Series([1, "2", 3])),
    ("real numbers", pd.Series([1j, 2, 3])),
    ("Datetime", pd.Series(pd.date_range("2020", periods=3))),
    *(("NaN at row 1", make(values)) for make in (pl.Series, pa.array) for values in (GAPS, [True, None, True])),
    ("categorical", pl.Series(["1", "2", "1"], dtype=pl.Categorical)),
    ("categorical", pl.Series(["1", "2", "1"], dtype=pl.Enum(["1", "2"]))),
    ("categorical", pa.array([10, 20, 10]).dictionary_encode()),
    *(("text", make(["1", "2", "3"])) for make in (pl.Series, pa.array)),
    ("Date", pl.Series([1, 2, 3]).cast(pl.Date)),
]


def beside_age(column):
    make = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    return make({"age": [1.0, 2.0, 4.0], "income": column})


@pytest.mark.parametrize(("cause", "column"), BAD_COLUMNS)
def test_errors_name_the_column(cause, column):
    tables = [beside_age(column)]
    if isinstance(column, pd.Series):
        tables.append(tables[0].astype({"age": pd.SparseDtype(float, 0)}))
    for table in tables:
        for call in ss.hs_norms, ss.dual_norm, lambda table, structure: ss.solve(table, [1, 2, 3], structure, 1):
            with pytest.raises(ValueError, match="column 'income'") as error:
                call(table, L1)
            assert cause in str(error.value)


def test_a_list_of_rows_hides_no_mask_or_order():
    with pytest.raises(ValueError, match="masked"):
        ss.hs_norms(list(np.ma.masked_less(X, 0)), L1)
    row = pd.Series({"a": 3, "b": 0})
    assert_allclose(ss.hs_norms([row, row * 4 / 3], L1), [5, 0])
    with pytest.raises(ValueError, match="different orders"):
        ss.hs_norms([row, row[::-1]], L1)


def test_nan_may_label_a_column():
    table = pd.get_dummies(pd.Series(GAPS), dummy_na=True)
    assert_allclose(ss.hs_norms(table.iloc[:, ::-1], ss.L1(pd.Series([1, 2, 4], table.columns))), [0.25, 0.5, 1])


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="X is a lazy frame"):
        ss.hs_norms(pl.LazyFrame(COLUMNS), L1)


def test_a_sparse_table_is_not_filled_past_the_limit(monkeypatch):
    monkeypatch.setattr(ss.limits, "DENSE_ENTRIES", 50)
    with pytest.raises(ValueError, match="fill value is not 0 is 90"):
        ss.hs_norms(FRAME.astype(pd.SparseDtype(float, 1)), L1)


class Tensor:
    """Like those of the deep learning libraries, it has an `index` that is no list of labels."""

    def __init__(self, values):
        self.values, self.ndim, self.shape = values, values.ndim, values.shape

    def __array__(self, dtype=None, copy=None):
        return self.values

    def index(self):
        raise AssertionError

    columns = index


def of_unknown_size(values):
    chunked = da.from_array(values, 7)
    return chunked[chunked == chunked]


VECTORS = {
    "tensor": Tensor,
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "categories": lambda values: pd.Series(values, dtype="category"),
    "sparse Series": lambda values: pd.Series(values, dtype=pd.SparseDtype(float, 0)),
    "polars": pl.Series,
    "Arrow": pa.array,
    "chunked Arrow": lambda values: pa.chunked_array([values[:1], values[1:]]),
    "Dask": of_unknown_size,
    "Dask Series": lambda values: dd.from_pandas(pd.Series(values), npartitions=2),
}
if sparse.coo_array(np.ones(2)).ndim == 1:  # since SciPy 1.13
    VECTORS["sparse"] = sparse.coo_array


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors(kind):
    vector, z, signs = VECTORS[kind], np.array([3.0, 0, -4]), 1.0 * (Y > 0)
    assert ss.dual_norm(vector(z), L1) == 4
    assert_allclose(ss.norm(vector(z), ss.L1(vector(np.abs(z)))), 25)
    assert ss.Groups(vector(z)).names == (-4, 0, 3)
    for data, loss in (X, "logistic"), (da.from_array(X, (11, 3)), "squared"):
        found = ss.alpha_max(data, vector(signs), L1, loss=loss, sample_weight=vector(X[:, 1]))
        assert_allclose(found, ss.alpha_max(X, signs, L1, loss=loss, sample_weight=X[:, 1]))


def test_a_tensor_that_will_not_be_read():
    class OnDevice:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("detach it first")

    with pytest.raises(TypeError, match="beta cannot be read as an array: detach it first"):
        ss.norm(OnDevice(), L1)


@pytest.mark.parametrize(
    "labels",
    [
        pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]),
        pl.Series([True, None, False]),
        pd.Series(["a", None, "b"], dtype="category"),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series(pd.to_datetime(["2020", None, "2021"])),
    ],
)
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(ValueError, match=r"groups has a missing label .* index 1"):
        ss.Groups(labels)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_duplicates_are_summed_as_scipy_sums_them(layout, dtype):
    A = layout((np.full(3, 100).astype(dtype), [0, 0, 1], [0, 2, 3]), shape=(2, 2))
    assert_allclose(ss.hs_norms(A, L1), np.abs(A.toarray().diagonal().astype(float)))
    assert A.nnz == 3


def test_dask_masks_are_refused():
    masked = da.ma.masked_equal(da.from_array(1.0 * (np.arange(30) % 3), 7), 2)
    for call in (
        lambda: ss.solve(X, masked, L1, 0.1),
        lambda: ss.solve(X, masked, L1, 0.1, loss="logistic"),
        lambda: ss.solve(da.from_array(X, (11, 3)), Y, L1, 0.1, sample_weight=masked),
        lambda: ss.hs_norms(da.ma.masked_equal(da.from_array(X, (11, 2)), 0), L1),
        lambda: FIT.predict(da.ma.masked_equal(da.from_array(X, (11, 2)), 0)),
        lambda: ss.rademacher_complexity(X, L1, multipliers=masked),
        lambda: ss.Groups(masked),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()


def test_a_dask_frame_streams_as_an_array():
    chunked = TABLES["Dask"]().astype(float).to_dask_array(lengths=True)
    assert_allclose(ss.solve(chunked.map_blocks(np.asfortranarray), Y, L1, 0.3).coef, FIT.coef, atol=1e-6)


def test_nothing_is_gathered_past_the_limit(monkeypatch):
    monkeypatch.setattr(ss.limits, "DENSE_ENTRIES", 20)
    frame = TABLES["Dask"]()
    for call in (
        lambda: FIT.predict(frame),
        lambda: ss.hs_norms(frame, L1),
        lambda: FIT.predict(frame.astype(float).to_dask_array()),
        lambda: ss.norm(frame["size"], L1),
        lambda: ss.dual_norm(of_unknown_size(Y), L1),
        lambda: ss.alpha_max(X, frame["flag"], L1, loss="logistic"),
    ):
        with pytest.raises(ValueError, match=r"Dask collection .* is [39]0, past the limit"):
            call()


@pytest.mark.parametrize("chunks", [(11, 3), (11, 2)])
@pytest.mark.parametrize("layout", [sparse.coo_matrix, sparse.coo_array, sparse.bsr_array])
def test_dask_chunks_in_any_sparse_format(layout, chunks):
    chunked = da.from_array(X, chunks).map_blocks(layout, meta=sparse.coo_matrix((0, 0)))
    found, expected = (ss.rademacher_complexity(A, L1, draws=1, rng=0).samples for A in (chunked, X))
    assert_allclose(found, expected)
    fit = ss.solve(chunked, Y, L1, 0.3)
    assert_allclose(fit.predict(chunked), FIT.predict(X), atol=1e-6)
    assert_allclose(fit.dual.compute(), FIT.dual, atol=1e-6)


def test_arrays_import_no_table_library():
    code = """if True:
        import sys, numpy as np, structsparse as ss
        from scipy import sparse
        groups = ss.Groups(["a", "b"], (1, 2))
        ss.solve(sparse.eye(2), range(2), groups, 0.1, sample_weight=[1, 2]).predict([[1, 2]])
        ss.norm(np.ma.array([1, 2]), groups), ss.hs_norms(np.eye(2), ss.Kernels([ss.kernels.Linear(columns=[0])]))
        assert not {"narwhals", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_the_column_reader_gives_the_same_cells_for_every_library(library):
    columns = {"dose": [1.5, None, 3.0], "site": ["a", "b", None], "visits": [1, 2, 2**53 + 1]}
    table = Columns({"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}[library](columns))
    assert {name: cells_of(table.series(j)).tolist() for j, name in enumerate(table.names)} == columns
    assert cells_of(table.series(1, np.array([2, 0]))).tolist() == [None, "a"]
    assert Columns(table.select(np.array([2, 0]))).names == ("visits", "dose")
    assert table.possible_factors() == [1]
