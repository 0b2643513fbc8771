"""The estimators take text and categorical columns, and keep or drop each whole."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import structsparse as ss
from structsparse._base.columns import Columns, shared_cells
from structsparse._base.factors import Coding

RNG = np.random.default_rng(0)
N = 90
CELLS = {
    "home_town": RNG.choice(["b", "a", "c"], N).tolist(),
    "age": RNG.standard_normal(N).tolist(),
    "sex": RNG.choice(["f", "m"], N).tolist(),
    "pay": RNG.standard_normal(N).tolist(),
}
TABLE = pd.DataFrame(CELLS)
NAMES = ["home_town[a]", "home_town[b]", "home_town[c]", "age", "sex[f]", "sex[m]", "pay"]
BY_HAND = pd.get_dummies(TABLE).to_numpy(float)[:, [2, 3, 4, 0, 5, 6, 1]]
SIZES = {"home_town": 3, "age": 1, "sex": 2, "pay": 1}
Y = BY_HAND @ [2, 0, -1, 1, 0, 0, 0] + 0.5 * RNG.standard_normal(N)
TIMES = np.c_[np.exp(-Y), RNG.random(N) < 0.8]
GRID = {"alphas": [1.0, 0.1, 0.1], "cv": 3}
TABLES = {
    "pandas": TABLE,
    "objects": TABLE.astype(object),
    "categories": TABLE.astype({"sex": pd.CategoricalDtype(["f", "unused", "m"])}),
    "backed by Arrow": TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "sparse": TABLE.astype({"pay": pd.SparseDtype(float, 0)}),
    "polars": pl.DataFrame(CELLS),
    "polars categories": pl.DataFrame(CELLS).cast({"home_town": pl.Categorical, "sex": pl.Enum(["f", "m"])}),
    "Arrow": pa.table(CELLS | {"sex": pa.array(CELLS["sex"]).dictionary_encode()}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_kinds_of_table(kind):
    model = ss.GroupLasso(alpha=0.1).fit(TABLES[kind], Y)
    twin = ss.solve(BY_HAND, Y, ss.Groups.from_sizes(SIZES, "sqrt_size"), 0.1, standardize=True, tol=1e-9)
    assert model.selected_groups_ == ["home_town", "age"] and model.coef_names_ == NAMES
    assert list(model.feature_names_in_) == list(CELLS) and model.n_features_in_ == 4
    assert_allclose(model.coef_, twin.coef, atol=1e-9)
    for fitted in model, model.fits_[0], pickle.loads(pickle.dumps(model)):
        assert_allclose(fitted.predict(TABLE[5:7]), twin.predict(BY_HAND[5:7]))


@pytest.mark.filterwarnings("ignore:the score still improves")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ss.GroupLasso(alpha="noise"), Y),
        (ss.GroupLasso(standardize="groups", penalty="mcp"), np.c_[Y, Y**2]),
        (ss.GroupLassoClassifier(class_weight="balanced"), np.digitize(Y, [0, 1])),
        (ss.GroupLassoCox(standardize=True), TIMES),
        (ss.GroupLassoCV(**GRID, scoring="r2"), Y),
        (ss.GroupLassoClassifierCV(**GRID, multi_class="multinomial", scoring="accuracy"), np.digitize(Y, [0, 1])),
        (ss.GroupLassoCoxCV(**GRID), TIMES),
    ],
)
def test_every_estimator(model, y):
    twin = clone(model).set_params(groups=ss.Groups.from_sizes(SIZES, "sqrt_size")).fit(BY_HAND, y)
    model.set_params(weights="sqrt_size").fit(TABLE, y)
    assert_allclose(model.coef_, twin.coef_, atol=1e-7)
    assert_allclose(getattr(model, "cv_scores_", 0), getattr(twin, "cv_scores_", 0))
    assert model.selected_groups_ == twin.selected_groups_
    assert model.score(TABLE, y) == pytest.approx(twin.score(BY_HAND, y))


@pytest.mark.parametrize(
    ("options", "members", "weights"),
    [
        ({"groups": ["x", "y", "x", "y"]}, [[0, 1, 2, 4, 5], [3, 6]], np.sqrt([5, 2])),
        ({"groups": 2, "weights": "sqrt_size"}, [[0, 1, 2, 3], [4, 5, 6]], [2, 3**0.5]),
        ({"weights": ("sqrt_size", {"age": 0})}, [[0, 1, 2], [3], [4, 5], [6]], [3**0.5, 0, 2**0.5, 1]),
        ({"groups": ss.L1([1, 2, 3, 4])}, [[0, 1, 2], [3], [4, 5], [6]], [1, 2, 3, 4]),
        (
            {"groups": {"x": ["sex", "age"], "y": ["age", "pay"]}, "uncovered": "singletons", "weights": "sqrt_size"},
            [[4, 5, 3], [3, 6], [0, 1, 2]],
            np.sqrt([3, 2, 3]),
        ),
        (
            {"groups": ss.SparseGroups({"x": ["home_town", "pay"]}, 0.5, "sqrt_size", uncovered="unpenalized")},
            [[0, 1, 2, 6], [3, 4, 5]],
            [2, 0],
        ),
        ({"groups": ss.Groups.from_prefixes}, [[0, 1, 2], [3], [4, 5], [6]], np.sqrt([3, 1, 2, 1])),
    ],
)
def test_groups_speak_of_the_columns_of_the_table(options, members, weights):
    structure = ss.GroupLasso(**options).fit(TABLE, Y).structure_
    assert [list(group) for group in structure.members] == members
    assert_allclose(structure.weights, weights)


def test_positive_is_a_mask_of_the_table():
    coef = ss.GroupLasso(positive=[False, True, False, False]).fit(TABLE, -Y).coef_
    assert coef[3] == 0 and coef[0] < 0


def test_an_unseen_level_adds_nothing():
    model = ss.GroupLasso(standardize=False).fit(TABLE, Y)
    with pytest.warns(UserWarning, match="column 'home_town' has levels .*'z', '<missing>'"):
        found = model.predict(TABLE[:2].assign(home_town=["z", None]))
    assert_allclose(found, BY_HAND[:2, 3:] @ model.coef_[3:] + model.intercept_)
    assert model.coef_[:3].sum() == pytest.approx(0, abs=1e-4)


@pytest.mark.filterwarnings("ignore:the score still improves", "ignore:.*has not seen")
def test_a_level_that_a_fold_lacks_is_unseen_there():
    table = TABLE.assign(home_town=["rare", *CELLS["home_town"][1:]])
    inner = (
        ss.GroupLassoCV(alphas=[0.05], weights=1, cv=KFold(3), cv_tol=1e-12, scoring="r2")
        .fit(table, Y)
        .cv_scores_[:, 0]
    )
    assert_allclose(inner, cross_val_score(ss.GroupLasso(alpha=0.05, weights=1, tol=1e-12), table, Y, cv=3), atol=1e-5)


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (pd.Series(["y", None, "x", np.nan]), ["x", "y", "<missing>"]),
        (pl.Series(["y", None, "x", "x"]), ["x", "y", "<missing>"]),
        (pd.Series([10, 2, None, 2], dtype="Int8").astype("category"), ["2", "10", "<missing>"]),
        (pd.Series(pd.Categorical(["low", "high"] * 2, ["low", "high"])), ["low", "high"]),
        (pd.Series(pd.cut([1, 2, 11, 12], [0, 5, 20])), ["(0, 5]", "(5, 20]"]),
        (pd.Series(["0", "1-5", "6-10", "0"]), ["0", "1-5", "6-10"]),
        (pd.Series(["1", "2", "3+", "1"], dtype="category"), ["1", "2", "3+"]),
        (pd.Series(["one"] * 4), ["one"]),
    ],
)
def test_levels(column, levels):
    table = (pl if isinstance(column, pl.Series) else pd).DataFrame({"f": column})
    model = ss.GroupLasso().fit(table, [1, 2, 3, 5])
    assert model.coef_names_ == [f"f[{level}]" for level in levels]
    assert (model._coding.matrix(table).sum(1) == 1).all()


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("text", ["#DIV/0!", "n/a", "?", " ", "<0.5", "twelve"])
@pytest.mark.parametrize("numbers", [["1.5", "-2e3", "7"], ["0", "1", "0"], ["1,5", " 12%", "$1,200.50"]])
def test_a_spoilt_column_is_no_factor(library, text, numbers):
    table = library.DataFrame({"sex": list("fmfm"), "pay": [*numbers[:2], text, numbers[2]]})
    with pytest.raises(ValueError, match=r"column 'pay'.* at row 2") as error:
        ss.GroupLasso().fit(table, [1, 2, 3, 4])
    assert repr(text) in str(error.value)


@pytest.mark.parametrize(
    ("cause", "table"),
    [
        ("NaN at row 3, column 'pay'", TABLE.assign(pay=TABLE["pay"].mask(TABLE.index == 3))),
        ("NaN at row 0, column 'pay'", pl.DataFrame(CELLS | {"pay": [None, *CELLS["pay"][1:]]})),
        ("column 'pay'.*#REF!", TABLE.assign(pay=["#REF!", *CELLS["pay"][1:]])),
        ("column 'pay'", TABLE.assign(pay=pd.Categorical(["#REF!", *map(str, CELLS["pay"][1:])]))),
        ("column 'pay'.*Datetime", TABLE.assign(pay=pd.Timestamp("2020"))),
    ],
)
def test_errors_name_the_column(cause, table):
    for call in lambda: ss.GroupLasso().fit(table, Y), lambda: ss.GroupLasso().fit(TABLE, Y).predict(table):
        with pytest.raises(ValueError, match=cause):
            call()


def fitted_on(levels):
    """A model that predicts each level's place."""
    places = np.arange(60) % len(levels)
    table = pd.DataFrame({"code": pd.Categorical.from_codes(places, levels)})
    return ss.GroupLasso(alpha=1e-6).fit(table, places)


@pytest.mark.parametrize(
    "levels", [["10", "20"], ["007", "1.50", "-3"], ["TRUE", "FALSE"], [str(2**62 + k) for k in (0, 1)]]
)
def test_levels_come_back_from_a_file_as_numbers(levels):
    saved = pd.read_csv(io.StringIO("\n".join(["code", *levels])))
    assert saved["code"].dtype.kind in "bif"
    assert_allclose(fitted_on(levels).predict(saved), range(len(levels)), atol=1e-3)


def test_numbers_come_back_as_text_beside_a_new_level():
    with pytest.warns(UserWarning, match=r"has not seen \('other'\), in 1 of"):
        found = fitted_on([10, 20]).predict(pd.DataFrame({"code": ["20", "10.0", "other"]}))
    assert_allclose(found, [1, 0, 0.5], atol=1e-3)


@pytest.mark.parametrize(
    ("levels", "cells", "cause"),
    [
        (["1.1", "1.10"], [1.1], "could be any of the levels '1.1', '1.10'"),
        (["drug", "placebo"], [["drug"]], "levels: unhashable"),
        (["drug", "placebo"], [0, 1], "none of the levels"),
        ([0, 1], ["drug", "placebo"], "none of the levels"),
        (["drug", "placebo"], ["Drug", " placebo", None], "none of the levels"),
    ],
)
def test_levels_that_are_coded_otherwise(levels, cells, cause):
    with pytest.raises(ValueError, match=f"column 'code' .*{cause}"):
        fitted_on(levels).predict(pd.DataFrame({"code": cells}))


@pytest.mark.parametrize(("levels", "cell"), [(["1.1", "2"], "1.10"), (["10", "20"], 30), (["a", "b"], "c")])
def test_a_row_of_a_new_level_is_predicted(levels, cell):
    with pytest.warns(UserWarning, match="has not seen"):
        assert_allclose(fitted_on(levels).predict(pd.DataFrame({"code": [cell]})), 0.5, atol=1e-3)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("other", ["AA", "aa "])
def test_texts_that_look_alike_are_reported_unless_declared(library, other):
    cells = ["aa", other, "b"] * (N // 3)
    with pytest.warns(UserWarning, match=f"column 'g' has texts that differ only.*'aa', '{other}'"):
        assert len(ss.GroupLasso().fit(library({"g": cells}), Y).coef_) == 3
    ss.GroupLasso().fit(pd.DataFrame({"g": pd.Categorical(cells)}), Y)


@pytest.mark.parametrize("in_pandas", [False, True])
def test_an_ordered_arrow_dictionary_keeps_its_order(in_pandas):
    half = pa.DictionaryArray.from_arrays([2, 1, 0] * (N // 6), ["low", "mid", "high", "unused"], ordered=True)
    table = pa.table({"dose": pa.chunked_array([half, half])})
    model = ss.GroupLasso().fit(table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table, Y)
    assert model.coef_names_ == ["dose[low]", "dose[mid]", "dose[high]"]


def test_the_output_that_transformers_are_set_to_does_not_matter():
    with config_context(transform_output="pandas"):
        found = ss.GroupLasso().fit(TABLE, Y).predict(TABLE)
    assert_allclose(found, ss.GroupLasso().fit(TABLE, Y).predict(TABLE))


def test_other_mistakes():
    model = ss.GroupLassoClassifier().fit(TABLE, Y > 0)
    for cause, call in (
        ("must be a table", lambda: model.predict(BY_HAND)),
        ("lacks 'sex'", lambda: model.predict(TABLE.drop(columns="sex"))),
        ("same order", lambda: model.predict(TABLE.iloc[:, ::-1])),
        ("share a name", lambda: ss.GroupLasso().fit(TABLE.assign(**{"sex[f]": 1}), Y)),
        ("Wedge does not take factors.*'sex'", lambda: ss.GroupLasso(ss.Wedge()).fit(TABLE, Y)),
        ("Kernels does not take factors", lambda: ss.GroupLasso(ss.Kernels([ss.kernels.Linear()])).fit(TABLE, Y)),
        ("does not take factors", lambda: ss.GroupLasso(lambda names: ss.Wedge()).fit(TABLE, Y)),
        ("the levels", lambda: model.refit(TABLE.replace({"a": "z"}), Y > 0)),
        ("learned the levels", lambda: ss.certify(model, TABLE, Y > 0)),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    held_out = TABLE[45:], Y[45:] > 0
    assert ss.certify(model.fit(TABLE[:45], Y[:45] > 0), *held_out, method="holdout").bound > 1 - model.score(*held_out)
    with pytest.warns(UserWarning, match="column 'id' has 90 different"):
        ss.GroupLasso().fit(TABLE.assign(id=[f"p{i}" for i in range(N)]), Y)
    assert model.fit(BY_HAND, Y > 0).predict(BY_HAND).shape == (N,) and model.coef_names_[:2] == ["x0", "x1"]


def test_many_levels_are_sparse():
    table = pd.DataFrame({"u": RNG.random(900), "site": [f"s{i % 100:02}" for i in range(900)], "v": RNG.random(900)})
    matrix = ss.GroupLasso().fit(table, table["u"])._coding.matrix(table)
    assert sparse.issparse(matrix)
    assert_allclose(matrix.toarray(), np.c_[table["u"], np.tile(np.eye(100), (9, 1)), table["v"]])


def test_refit_of_an_estimator():
    model = ss.GroupLasso(alpha=0.1).fit(TABLE, Y)
    refit = model.refit(TABLE, Y)
    assert_allclose(refit.predict(TABLE), BY_HAND[:, :4] @ np.linalg.lstsq(BY_HAND[:, :4], Y, rcond=None)[0])
    assert (model.alpha_, refit.alpha_, refit.summary().df) == (0.1, 0, 4)
    assert refit.selected_groups_ == model.selected_groups_
    assert_allclose(model.fits_[0].refit(TABLE, Y).coef, refit.coef_)
    labels = np.where(Y + 2 * TABLE["pay"].to_numpy()[::-1] > 0, "ill", "well")
    chances = ss.GroupLassoClassifier().fit(TABLE, labels).refit(TABLE, labels).predict_proba(TABLE)[:, 1]
    assert_allclose((chances - (labels == "well")) @ BY_HAND[:, :4], 0, atol=1e-6)


def test_exceptions_to_sqrt_size():
    weights = "sqrt_size", {"b": 0}
    with pytest.warns(UserWarning, match="not columns"):
        groups = ss.Groups({"a": ["u", "v", "absent"], "b": ["w"]}, weights).for_columns(["u", "v", "w"])
    assert_allclose(groups.weights, [2**0.5, 0])
    assert ss.GroupLasso(alpha=1e3, weights=("sqrt_size", {"pay": 0})).fit(
        TABLE[["age", "pay"]], Y
    ).selected_groups_ == ["pay"]
    for wrong, cause in (
        (("sqrt_size", {"c": 0}), "do not exist"),
        (("sqrt_size", {"b": -1}), "negative"),
        (("size", {}), "exceptions"),
    ):
        with pytest.raises(ValueError, match=cause):
            ss.Groups(["a", "b"], wrong)


@pytest.mark.parametrize(
    ("column", "group"),
    [
        ("race[T.2]", "race"),
        ("home_town[T.new_york]", "home_town"),
        ("C(race, levels=[1, 2])[T.2]", "C(race, levels=[1, 2])"),
        ("bs(age, df=4)[0]", "bs(age, df=4)"),
        ("band[T.(0, 5]]:sex[T.m]", "band:sex"),
        ("race[T.2]:age", "race:age"),
        ("step__race[T.a__b]", "race"),
        ("age_(0, 5]", "age"),
        ("age_[0, 5]", "age"),
        ("age_[0, 5)", "age"),
        ("town_Perth [WA]", "town"),
    ],
)
def test_prefixes_of_formulas(column, group):
    assert ss.Groups.from_prefixes([column]).names == (group,)


@pytest.mark.filterwarnings("ignore:the score still improves")
@pytest.mark.parametrize("workers", [1, 2])
def test_progress(workers, capsys):
    quiet = ss.GroupLassoCV(**GRID, workers=workers).fit(TABLE, Y)
    assert not capsys.readouterr().err
    assert_allclose(clone(quiet).set_params(progress=True).fit(TABLE, Y).cv_scores_, quiet.cv_scores_)
    assert "3/3" in capsys.readouterr().err


def test_categories_are_read_once_each_and_coded_as_their_texts_are():
    texts = pd.DataFrame({"site": ["b", "b", None, "a", "b", None, "c"]})
    categories = texts.astype(pd.CategoricalDtype(["a", "unused", "b", "c"]))
    assert shared_cells(Columns(categories).series(0))[0].tolist() == ["b", None, "a", "c"]
    coding = Coding.of(categories)
    assert coding.levels == (("a", "b", "c", None),) and coding.counts.tolist() == [1, 3, 1, 2]
    assert coding.matrix(categories).tolist() == coding.matrix(texts).tolist()
    with pytest.raises(ValueError, match="'#N/A' at row 3"):
        Coding.of(pd.DataFrame({"dose": pd.Categorical(["1", "1", "2", "#N/A"])}))


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(lambda cells: pd.DataFrame({"x": cells}, dtype=object), id="objects"),
        pytest.param(lambda cells: pd.DataFrame({"x": cells}, dtype="string[pyarrow]"), id="backed by Arrow"),
        pytest.param(lambda cells: pl.DataFrame({"x": cells}), id="polars"),
        pytest.param(lambda cells: pl.DataFrame({"x": cells}).cast(pl.Categorical), id="polars categories"),
        pytest.param(lambda cells: pa.table({"x": cells}), id="Arrow"),
    ],
)
@pytest.mark.parametrize("cells", [["b", None, "a\0x", "b", "a\0y", None, "a\0x", ""], ["b", "a", "b"]])
def test_each_text_is_read_once(table, cells):
    distinct, rows = shared_cells(Columns(table(cells)).series(0))
    assert distinct.tolist() == list(dict.fromkeys(cells))
    assert distinct[rows].tolist() == cells
