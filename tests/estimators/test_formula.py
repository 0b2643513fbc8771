"""`formula=`: splines, interactions and steps, against plain twins and cvxpy."""

import pickle
from itertools import product
from math import prod

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel

import structsparse as ss

GRADES = ["low", "mid", "high", "top"]
FULL = "ns(age,3) + steps(grade) + site + dose:site + idle"


def sample(n=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": np.sort(rng.uniform(20, 80, n)),
            "dose": rng.normal(5, 1, n),
            "site": rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]),
            "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
            "idle": rng.standard_normal(n),
        }
    )
    truth = np.sin(table["age"] / 12) + (table["grade"] >= "high") + 2 * (table["dose"] - 5) * (table["site"] == "b")
    return table, truth.to_numpy() + 0.2 * rng.standard_normal(n)


TABLE, Y = sample()


def fitted(formula, table=TABLE, y=Y, alpha=0.05, **options):
    return ss.GroupLasso(formula=formula, alpha=alpha, **options).fit(table, y)


MODEL = fitted(FULL)


def truncated_powers(x, knots):
    """The natural cubic splines of Hastie, Tibshirani and Friedman, eq. 5.4, without the constant."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, slopes[:, :-1] - slopes[:, -1:]])


@pytest.mark.parametrize("standardize", [True, False, "groups"])
def test_a_spline_has_knots_at_the_quantiles_and_pays_for_its_spread(standardize, rng):
    x = np.round(rng.lognormal(4.8, 0.6, 200), -1)  # with ties, so these are not the quantiles of its distinct values
    y = np.log(x) + 0.1 * rng.standard_normal(200)
    knots, new = np.quantile(x, np.linspace(0, 1, 5)), np.linspace(-500, 2000, 30)
    twin = ss.solve(truncated_powers(x, knots), y, ss.Groups([0] * 4, 2), 0.03, standardize="groups", tol=1e-12)
    model = fitted("ns(x, 4)", pd.DataFrame({"x": x}), y, 0.03, standardize=standardize)
    assert_allclose(model.predict(pd.DataFrame({"x": new})), twin.predict(truncated_powers(new, knots)), atol=1e-5)


@pytest.mark.parametrize("kind", ["skewed", "mostly zero", "capped", "far from zero"])
def test_awkward_columns_are_ordinary(kind, rng):
    z = rng.standard_normal(600)
    x, truth = {
        "skewed": (np.exp(2 * z), np.tanh(z)),
        "mostly zero": (np.maximum(z - 0.8, 0), np.sin(2.5 * np.maximum(z - 0.8, 0))),
        "capped": (z.clip(-2, -0.5), np.sin(3 * z.clip(-2, -0.5))),
        "far from zero": (1.7e9 + z, np.sin(z)),
    }[kind]
    table = pd.DataFrame({"x": x})
    model = ss.GroupLassoCV(formula="ns(x, 5)", cv=3).fit(table, truth + 0.1 * rng.standard_normal(600))
    assert len(model.coef_) == 5 and np.mean((model.predict(table) - truth) ** 2) < 0.05 * truth.var()


@pytest.mark.parametrize("distinct", [1, 2, 3])
def test_a_spline_on_few_values_fits_their_means(distinct):
    table = TABLE.assign(x=0.1 * (1 + np.arange(len(Y)) % distinct))
    model = fitted("ns(x, 6)", table, alpha=0)
    assert len(model.coef_) == max(distinct - 1, 1)
    assert_allclose(model.predict(table), pd.Series(Y).groupby(table["x"]).transform("mean"), atol=1e-6)


def test_pairs_of_numbers_have_glinternets_objective():
    table = TABLE[["age", "dose", "idle"]][::5]
    units = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    y = units[:, 0] * units[:, 1] + units[:, 2] + 0.3 * Y[::5]
    blocks = [units[:, [j]] for j in range(3)]
    for i, j in (0, 1), (0, 2), (1, 2):
        both = units[:, i] * units[:, j]
        blocks.append(np.column_stack([units[:, [i, j]], (both - both.mean()) / both.std()]) / np.sqrt(3))
    parts = [cp.Variable(block.shape[1]) for block in blocks]
    scores = y.mean() + sum(block @ part for block, part in zip(blocks, parts, strict=True))
    cp.Problem(cp.Minimize(cp.sum_squares(y - scores) / 120 + 0.1 * sum(map(cp.norm, parts)))).solve("CLARABEL")
    model = fitted("(.)**2", table, y, 0.1)
    assert_allclose(model.predict(table), scores.value, atol=1e-3)
    assert model.selected_groups_ == ["age", "dose", "idle", "age:dose"]


def test_an_interaction_brings_its_main_effects_among_all_pairs_of_50(rng):
    table = pd.DataFrame(rng.standard_normal((200, 50))).add_prefix("x")
    model = fitted("(.)**2", table, table["x3"] * table["x7"], "noise")
    coef = dict(zip(model.get_feature_names_out(), model.coef_, strict=True))
    assert len(coef) == 1275 and model.selected_groups_ == ["x3", "x7", "x3:x7"] and coef["x3"] and coef["x7"]


def test_a_triple_brings_all_that_lies_below_it_whether_written_or_not():
    model = fitted("age:dose:site", alpha=0.01)
    assert model.selected_groups_ == ["age:dose:site"] and len(model.coef_) == 2 * 2 * 4 - 1 and model.coef_.all()


def test_units_zeros_and_the_order_of_rows_do_not_matter(rng):
    formula = FULL + " + age:dose + ns(age,3):site"
    other = TABLE.assign(age=TABLE["age"] * 365 - 9000, dose=1e6 - TABLE["dose"] / 1000)
    order = rng.permutation(len(Y))
    found = fitted(formula, other.iloc[order], Y[order], 0.01).predict(other)
    assert_allclose(found, fitted(formula, alpha=0.01).predict(TABLE), atol=1e-3)


def test_a_constant_column_interacts_with_nothing():
    assert not fitted("dose:same", TABLE.assign(same=0.1), alpha=1e-3).coef_[1:].any()


def test_many_levels_stay_sparse(rng):
    table = pd.DataFrame({"town": rng.integers(0, 60, 1500), "x": rng.normal(3, 1, 1500)})
    y = table["x"] * (table["town"] % 3)
    model = fitted("C(town) * x", table, y, 1e-4)
    assert sparse.issparse(model._coding.matrix(table)) and model.coef_names_[0] == "C(town)[0]"
    assert_allclose(model.predict(table), y, atol=0.05)
    assert_allclose(model.predict(table[:3]), model.predict(table)[:3])


@pytest.mark.parametrize("decreasing", [False, True])
def test_steps_fuse_and_are_monotone_with_positive(decreasing):
    sign, codes = (-1 if decreasing else 1), TABLE["grade"].cat.codes.to_numpy()
    y = sign * np.array([0, 1, 0.5, 2])[codes] + 0.1 * TABLE["idle"].to_numpy() - TABLE["dose"].to_numpy()
    term = f"steps(grade, decreasing={decreasing})"
    model = fitted(f"{term} + dose", y=y, alpha=0.02, positive=[term], standardize=False)
    levels, slope = cp.Variable(4), cp.Variable()
    scores = levels[codes] + slope * TABLE["dose"].to_numpy()
    objective = cp.sum_squares(y - scores) / 600 + 0.02 * (cp.norm1(cp.diff(levels)) + cp.abs(slope))
    cp.Problem(cp.Minimize(objective), [sign * cp.diff(levels) >= 0]).solve("CLARABEL")
    assert_allclose(model.predict(TABLE), scores.value, atol=1e-4)
    assert model.coef_[1] == 0 and model.selected_groups_ == [term, "dose"]
    (line,) = ss.plots.effects(model, Figure().subplots(), terms=[term])[0].lines
    assert_allclose(np.diff(line.get_ydata()), np.diff(levels.value), atol=1e-4)


def test_every_kind_of_table_and_of_order_gives_the_same_model():
    expected = MODEL.predict(TABLE)
    text = TABLE.astype({"grade": str})
    polars = pl.DataFrame(text.to_dict("list")).cast({"grade": pl.Enum(GRADES), "site": pl.Categorical})
    for table in polars, pa.Table.from_pandas(TABLE):
        model = fitted(FULL, table)
        assert_allclose([model.predict(table), model.predict(text)], [expected] * 2, atol=1e-6)
    assert_allclose(fitted(FULL.replace("grade", f"grade, {GRADES}"), text).predict(text), expected, atol=1e-6)
    numbered = TABLE.assign(grade=TABLE["grade"].cat.codes)
    assert_allclose(fitted(FULL, numbered).predict(numbered), expected, atol=1e-6)


ESTIMATORS = {
    ss.GroupLasso(alpha=0.1): np.column_stack([Y, -Y]),
    ss.GroupLassoCV(alphas=[0.1], cv=3, scoring="r2"): Y,
    ss.GroupLassoClassifier(alpha=0.03, multi_class="ovr"): np.digitize(Y, [-0.5, 1]),
    ss.GroupLassoClassifierCV(alphas=[0.05], cv=3): np.digitize(Y, [-0.5, 1]),
    ss.GroupLassoCox(alpha=0.05): ss.Survival(np.exp(-Y), np.arange(300) % 4 > 0),
    ss.GroupLassoCoxCV(alphas=[0.05], cv=3): ss.Survival(np.exp(-Y), np.arange(300) % 4 > 0),
}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_every_estimator_selects_terms_by_name_and_pickles(estimator):
    y = ESTIMATORS[estimator]
    table = TABLE.assign(unused=np.nan, when=pd.Timestamp("2020-01-01"))
    model = pickle.loads(pickle.dumps(clone(estimator).set_params(formula=FULL).fit(table, y)))
    assert model.selected_groups_ == ["ns(age,3)", "steps(grade)", "site", "dose:site"]
    assert sorted(model.summary().groups) == sorted(model.selected_groups_)
    assert model.n_features_in_ == 7 and len(model.get_feature_names_out()) == model.coef_.shape[-1]
    assert model.score(TABLE[TABLE.columns[::-1]], y) > 0.7
    assert_allclose(model.predict(TABLE[7:8]), model.predict(table)[7:8])
    (panel,) = ss.plots.effects(model, Figure().subplots(), terms=["ns(age,3)"])
    assert len(panel.lines) == len(np.atleast_2d(model.coef_)) - (model.fits_[0].loss == "multinomial")


def test_a_criterion_and_a_relaxed_fit_take_a_formula():
    model = fitted(FULL, alpha="bic", relax=0)
    assert {"ns(age,3)", "steps(grade)", "site", "dose:site"} <= set(model.selected_groups_)
    columns = np.column_stack([np.ones(300), model._coding.matrix(TABLE)[:, model.coef_ != 0]])
    assert model.summary().df == pytest.approx(np.linalg.matrix_rank(columns))


def test_weights_speak_of_terms():
    weights = {"idle": 0, "steps(grade)": np.inf}
    assert fitted(FULL, weights=weights).selected_groups_ == ["ns(age,3)", "site", "idle", "dose:site"]
    assert_allclose(MODEL.structure_.weights**2, [3, 1, 1, 1, 3, 7, 1])
    assert_allclose(fitted(FULL, weights=[5, 4, 3, 2, 1]).structure_.weights, [5, 4, 4, 4, 3, 2, 1])


def test_sample_weights_count_as_rows():
    def predictions(formula, counts):
        model = ss.GroupLasso(formula=formula, alpha=0.05)
        rows = np.repeat(np.arange(300), counts)
        return clone(model).fit(TABLE, Y, counts).predict(TABLE), model.fit(TABLE.iloc[rows], Y[rows]).predict(TABLE)

    assert_allclose(*predictions("poly(age, 3) + dose * site", 1 + 4 * (TABLE["age"] > 60)), atol=1e-4)
    assert_allclose(*predictions("ns(age, 4)", 1 * (TABLE["age"] < 60)), atol=1e-4)


def test_a_refit_on_new_rows_keeps_the_knots():
    table, y = sample(seed=1)
    knots = np.quantile(TABLE["age"], np.linspace(0, 1, 4))
    basis = np.column_stack([np.ones(300), truncated_powers(table["age"].to_numpy(), knots)])
    found = fitted("ns(age, 3)").refit(table, y).predict(table)
    assert_allclose(found, basis @ np.linalg.lstsq(basis, y, rcond=None)[0], atol=1e-5)


def test_a_selector_keeps_the_columns_behind_the_terms():
    selector = SelectFromModel(ss.GroupLasso(formula=FULL, alpha=0.1), threshold=1e-9).fit(TABLE, Y)
    assert selector.get_feature_names_out().tolist() == ["age", "dose", "site", "grade"]


def test_a_summary_lists_terms_and_averages_main_effects():
    model = MODEL
    found = model.summary()
    rows = {term.name: term for term in found.terms}
    assert list(dict(found.curves)) == ["dose:site", "ns(age,3)"] and found.group_count == 5
    assert all("ns(age,3) " in text and "ns(age,3)[" not in text for text in (repr(found), repr(found.by_group())))
    assert found.df == model.fits_[0].df and [name for name in rows if "grade" in name] == model.coef_names_[3:6]
    slope = model.predict(TABLE.assign(dose=1)) - model.predict(TABLE.assign(dose=0))
    assert rows["dose"].coef == pytest.approx(slope.mean()) and rows["dose"].groups == ("dose:site",)
    curve = model.predict(TABLE.assign(dose=0, site="a", grade="low", idle=0))
    assert dict(found.curves)["ns(age,3)"] == pytest.approx(curve.std())
    assert fitted("site + dose", alpha=0.01).summary().terms[0].name == "dose"


@pytest.mark.parametrize("formula", ["age * dose", "dose * site", "site * grade", "site:age + age * dose * site"])
def test_interactions_have_the_contrasts_and_limits_of_least_squares(formula):
    units = {name: {name: TABLE[name] - TABLE[name].mean()} for name in ("age", "dose")}
    for name in "site", "grade":
        indicators = pd.get_dummies(TABLE[name], drop_first=True)
        units[name] = {f"{name}[{level}]": column - column.mean() for level, column in indicators.items()}
    own = [[*units[name].items(), (None, 1)] for name in units if name in formula]
    twin = {frozenset(dict(cell)) - {None}: prod(dict(cell).values(), start=np.ones(300)) for cell in product(*own)}
    columns = np.column_stack(list(twin.values()))
    coef, (squares,) = np.linalg.lstsq(columns, Y, rcond=None)[:2]
    df = 300 - len(twin)
    widths = stats.t.ppf(0.975, df) * np.sqrt(np.linalg.inv(columns.T @ columns).diagonal() * squares / df)
    expected = dict(zip(twin, np.c_[coef, coef - widths, coef + widths], strict=True))
    found = fitted(formula, alpha=0).summary(TABLE, Y)
    rows = [term for term in found.terms if term.name != term.reference]
    assert len(rows) == len(twin) - 1 and "is averaged" in repr(found)
    for term in rows:
        assert_allclose([term.coef, term.lower, term.upper], expected[frozenset(term.name.split(":"))], atol=1e-5)


def test_an_interaction_of_one_contrast_is_listed_with_its_ratio():
    table = pd.DataFrame({"arm": list("aaabbb") * 2 + ["a"], "sex": list("ffffffmmmmmmf")})
    rates = np.array([2, 2, 2, 6, 6, 6, 4, 4, 4, 60, 60, 60, 2])
    found = fitted("arm * sex", table, rates, 0, loss="poisson").summary()
    (term,) = (term for term in found.terms if ":" in term.name)
    assert (term.name, term.reference, term.ratio) == ("arm[b]:sex[m]", "arm[a]:sex[f]", pytest.approx(5, 1e-4))
    assert not found.curves and not found.intercepts


def test_effects_are_the_models_own_predictions():
    model = MODEL
    curve, slopes = ss.plots.effects(model, Figure().subplots(), terms=["ns(age,3)", "dose:site"])
    row = TABLE.iloc[[0] * len(ages := curve.lines[0].get_xdata())]
    assert np.ptp(model.predict(row.assign(age=ages)) - curve.lines[0].get_ydata()) < 1e-9
    assert (ages[0], ages[-1], curve.get_xlabel()) == (TABLE["age"].min(), TABLE["age"].max(), "age")
    assert [text.get_text() for text in slopes.get_legend().get_texts()] == ["site = a", "site = b", "site = c"]
    pairs = zip("abc", slopes.lines, strict=True)
    gaps = [model.predict(row.assign(dose=line.get_xdata(), site=site)) - line.get_ydata() for site, line in pairs]
    assert np.ptp(gaps) < 1e-9
    assert len(ss.plots.effects(model, Figure().subplots(), top=3)) == 3
    assert ss.plots.effects(fitted("age", alpha=9), Figure().subplots())[0].get_title() == "no term is selected"
    with pytest.raises(TypeError, match="fitted with a formula"):
        ss.plots.effects(ss.GroupLasso().fit(TABLE, Y))


def test_column_names_never_become_code(rng):
    names = ["print(1/0)", "a + b", "1", "C", "ns", "x y", "class", "$\\bad{$", 'q"`']
    table = pd.DataFrame(rng.integers(0, 6, (80, len(names))), columns=names)
    y = table.sum(axis=1)
    model = fitted(".", table, y)
    assert model.selected_groups_ == names
    assert_allclose(model.coef_, ss.GroupLasso(alpha=0.05).fit(table, y).coef_, atol=1e-4)
    ss.plots.effects(model, Figure().subplots(), terms=names[-2:])[0].figure.draw_without_rendering()
    terms = ["C(C)", "ns(ns, 2)", "np.sqrt(`x y`)", "I(`print(1/0)` ** 2)"]
    assert fitted(" + ".join(terms), table, y, 1e-3).selected_groups_ == terms


def test_a_dot_stands_for_every_column_each_time():
    assert fitted(". + .:dose - idle - idle:dose", TABLE[["age", "dose", "idle"]]).coef_names_[-1] == "age:dose"


def test_small_integers_do_not_wrap_around():
    table = pd.DataFrame({"x": np.arange(100, dtype=np.int8)})
    assert fitted("I(x**2)", table, np.arange(100.0) ** 2, 0).coef_ == pytest.approx([1])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((age > 40) + (dose > 5))", 1.0 * (TABLE["age"] > 40) + (TABLE["dose"] > 5)),
        ("I(-(age > 40))", -1.0 * (TABLE["age"] > 40)),
        ("I(`is old` & ~(site == 'a'))", 1.0 * (TABLE["age"] > 60) * (TABLE["site"] != "a")),
        ("sqrt(`lambda`)", np.sqrt(TABLE["age"])),
        ("I(`bp.sys.2` - `bp.sys`)", TABLE["idle"] - TABLE["dose"]),
        ("log(bp.sys.abs())", np.log(TABLE["dose"])),
        ("I((site != '`a`') * age)", TABLE["age"]),
    ],
)
def test_expressions_mean_what_they_do_in_r(term, expected):
    more = {"lambda": TABLE["age"], "bp.sys": TABLE["dose"], "bp.sys.2": TABLE["idle"], "is old": TABLE["age"] > 60}
    model = fitted(term, TABLE.assign(**more), expected, 0)
    assert model.selected_groups_ == [term]
    assert_allclose([*model.coef_, model.intercept_], [1, 0], atol=1e-6)


def test_a_spline_takes_its_inner_knots():
    knots = np.array([TABLE["age"].min(), 30, 65, TABLE["age"].max()])
    basis = np.column_stack([np.ones(300), truncated_powers(TABLE["age"].to_numpy(), knots)])
    found = fitted("ns(age, knots=[65, 30])", alpha=0).predict(TABLE)
    assert_allclose(found, basis @ np.linalg.lstsq(basis, Y, rcond=None)[0], atol=1e-5)


@pytest.mark.parametrize("term", ["steps(grade)", "steps(code)", "steps(code, [0, 1, 2, 3], True)"])
def test_a_step_that_the_sample_lacks_is_fused_with_its_neighbour(term):
    table = TABLE.assign(code=TABLE["grade"].cat.codes)
    seen = table["code"] % 2 == 1
    means = pd.Series(Y).groupby(table["code"]).mean()
    found = fitted(term, table[seen], Y[seen], 0).predict(table)
    assert_allclose(found, np.where(table["code"] == 3, means[3], means[1]), atol=1e-6)


@pytest.mark.parametrize("column", ["age", "dose", "site", "grade"])
def test_missing_values_are_refused_by_name(column):
    table = TABLE.copy()
    table.loc[[4, 9], column] = None
    for call in lambda: fitted(FULL, table), lambda: MODEL.predict(pl.from_pandas(table)):
        with pytest.raises(ValueError, match=f"column '{column}' is missing.* in 2 of 300 rows, first in row 4; fill"):
            call()


@pytest.mark.parametrize("column", ["site", "grade", "dose", "age"])
def test_unseen_levels_and_text_for_numbers_are_refused_by_name(column):
    table = TABLE.astype({column: object})
    table.loc[3, column] = "new"
    with pytest.raises(ValueError, match=column):
        MODEL.predict(table)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ age", {}, "right side"),
        ("1", {}, "right side with terms"),
        ("age +* (", {}, "cannot be read"),
        (3, {}, "cannot be read from 3"),
        ("age - 1", {}, "fit_intercept=False"),
        ("ns(agee, 3)", {}, "column named 'agee'"),
        ("ns(age, 0)", {}, "df must be"),
        ("ns(age, 10**9)", {}, "df is .* past the limit"),
        ("ns(site, 3)", {}, r"'ns\(site, 3\)' cannot be evaluated"),
        ("log(idle)", {}, r"'log\(idle\)' is missing"),
        ("I(age - age.mean())", {}, "depends on other rows"),
        ("C(age > np.median(age))", {}, "depends on other rows"),
        ("I(1e-12 * age - 1e-12 * age.mean())", {}, "depends on other rows"),
        ("I(age^2)", {}, r"a power is written \*\*"),
        ("I(age > 40 & dose)", {}, "bind before a comparison"),
        ("age + strata(site)", {}, r"Survival\(time, event, strata="),
        ("log(lambda)", {}, "in backticks"),
        ("ns(age)", {}, "either df or knots"),
        ("ns(age, knots=[50, 90])", {}, "knots must lie between"),
        ("steps(site)", {}, "no order"),
        ("steps(site, ['a', 'b'])", {}, "not listed: 'c'"),
        ("C(age):C(dose)", {}, "size of an interaction"),
        ("age", {"groups": 1}, "groups must be None"),
        ("age", {"weights": {"dose": 0}}, "do not exist: 'dose'"),
        ("ns(age, 3) + steps(grade)", {"positive": True}, r"positive takes no.*'ns\(age, 3\)'"),
        ("dose * site", {"positive": ["dose"]}, "positive takes no.*'dose'"),
        ("dose + site", {"positive": ["doze"]}, "positive must"),
    ],
)
def test_bad_formulas_are_refused(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted(formula, **options)


def test_a_formula_needs_a_table():
    with pytest.raises(ValueError, match="table with named columns"):
        fitted(".", np.eye(300))
