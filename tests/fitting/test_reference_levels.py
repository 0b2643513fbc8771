"""A summary reads as a regression table: levels against a reference, with their counts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import structsparse as ss

RNG = np.random.default_rng(0)
COUNTS = {"ignore": 10, "owner": 50, "rent": 30, None: 60}
HOMES = [level for level, count in COUNTS.items() for _ in range(count)]
TABLE = pd.DataFrame({"age": RNG.standard_normal(150), "home": HOMES})
SCORE = TABLE["age"].to_numpy() + 2 * (TABLE["home"] == "rent").to_numpy(bool) + RNG.logistic(size=150)
THREE = np.digitize(SCORE, [-0.5, 1])
ORDER = ["unused", "rent", "ignore", "owner"]


def by_name(model):
    return {term.name: term for term in model.summary().terms}


@pytest.mark.parametrize(
    ("table", "reference"),
    [
        (TABLE, "owner"),
        (TABLE.assign(home=pd.Categorical(HOMES, ORDER)), "rent"),
        (pl.DataFrame({"home": HOMES}), "owner"),
        (pl.DataFrame({"home": HOMES}, {"home": pl.Categorical}), "owner"),
        (pl.DataFrame({"home": HOMES}, {"home": pl.Enum(ORDER)}), "rent"),
    ],
)
def test_the_reference_is_the_commonest_level_unless_an_order_is_declared(table, reference):
    terms = [term for term in ss.GroupLasso().fit(table, SCORE).summary().terms if term.name != "age"]
    assert {term.reference for term in terms} == {f"home[{reference}]"}
    assert {term.name: term.rows for term in terms} == {f"home[{k or '<missing>'}]": n for k, n in COUNTS.items()}


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("groups", "multi_class", "y"),
    [(None, "ovr", SCORE > 0), (ss.SparseGroups([0, 1], 0.9), "ovr", THREE), (None, "multinomial", THREE)],
)
def test_a_summary_gives_the_models_scores(groups, multi_class, y, fit_intercept):
    model = ss.GroupLassoClassifier(groups, 0.02, multi_class=multi_class, fit_intercept=fit_intercept).fit(TABLE, y)
    summary = model.summary()
    columns = pd.get_dummies(TABLE["home"].fillna("<missing>")).rename(columns="home[{}]".format).join(TABLE["age"])
    scores = np.tile(summary.intercepts, (150, 1))
    for term in summary.terms:
        scores[:, summary.outputs.index(term.output)] += term.coef * columns[term.name].to_numpy(float)
        assert term.ratio == pytest.approx(np.exp(term.coef))
        assert term.name != "home[owner]" or term.coef == 0
    expected = model.decision_function(TABLE).reshape(150, -1)
    assert_allclose(scores, expected - expected[:, :1] * (multi_class == "multinomial"), atol=1e-12)


def test_a_refit_is_least_squares_with_the_reference_left_out():
    model = ss.GroupLasso().fit(TABLE, SCORE).refit(TABLE, SCORE)
    others = [TABLE["home"] == "ignore", TABLE["home"] == "rent", TABLE["home"].isna()]
    expected = np.linalg.lstsq(np.column_stack([np.ones(150), TABLE["age"], *others]), SCORE, rcond=None)[0]
    coefs = [by_name(model)[name].coef for name in ("age", "home[ignore]", "home[rent]", "home[<missing>]")]
    assert_allclose([*model.summary().intercepts, *coefs], expected, atol=1e-6)
    assert ["home", "home[owner]", "50", "reference"] in [line.split() for line in repr(model.summary()).splitlines()]


def test_a_refit_counts_its_own_rows_and_keeps_the_reference():
    model = ss.GroupLasso().fit(TABLE, SCORE)
    kept = np.r_[:15, 60:150]
    for refit in (model.refit, model.fits_[0].refit):
        term = by_name(refit(TABLE.iloc[kept], SCORE[kept]))["home[owner]"]
        assert (term.reference, term.rows) == ("home[owner]", 5)
    assert by_name(model)["home[owner]"].rows == 50


def test_a_level_that_separates_is_traced_to_its_factor():
    y = (SCORE > 0) | (TABLE["home"] == "ignore").to_numpy(bool)
    model = ss.GroupLassoClassifier().fit(TABLE, y)
    with pytest.warns(ss.ConvergenceWarning, match="by the columns 'home', so .* merge rare levels") as caught:
        refit = model.refit(TABLE, y)
    assert not any(option in str(caught[0].message) for option in ("alpha", "ridge", "tol"))
    assert "NOT converge" in ss.plots.summary(refit, Figure().subplots()).get_xlabel()


def test_a_forest_of_several_classes_counts_the_levels():
    ax = ss.plots.summary(ss.GroupLassoClassifier().fit(TABLE, THREE), Figure().subplots())
    assert [text.get_text() for text in ax.texts] == [f"(n = {count})" for count in COUNTS.values()]
