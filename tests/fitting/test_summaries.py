"""Summaries name what they show, and their ratios are those of the predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import structsparse as ss

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": RNG.normal(50, 10, 150), "arm": RNG.choice(list("abc"), 150), "noise": RNG.random(150)})
TABLE["arm"] = TABLE["arm"].astype("category")
RISK = (TABLE["age"].to_numpy() - 50) / 10 + 2 * (TABLE["arm"] == "c").to_numpy() + RNG.standard_normal(150)
THREE = np.array(["low", "mid", "top"])[np.digitize(RISK, [0, 1.5])]
ROWS = pd.DataFrame({"age": [50.0, 51, 50], "arm": ["a", "a", "c"], "noise": 0.5})


def odds(model):
    chances = model.predict_proba(ROWS)
    return chances[:, -1] / chances[:, 0]


@pytest.mark.parametrize(
    ("model", "y", "name", "quantity"),
    [
        (ss.GroupLassoClassifier(), RISK > 0, "odds ratio", odds),
        (ss.GroupLassoClassifier(multi_class="multinomial"), THREE, "odds ratio", odds),
        (
            ss.GroupLassoClassifier(multi_class="ovr"),
            THREE,
            "odds ratio",
            lambda m: np.exp(m.decision_function(ROWS)[:, -1]),
        ),
        (ss.GroupLasso(loss="poisson"), np.round(np.exp(RISK / 2)), "rate ratio", lambda m: m.predict(ROWS)),
        (
            ss.GroupLassoCox(),
            np.c_[np.exp(-RISK), np.ones(150)],
            "hazard ratio",
            lambda m: np.log(m.predict_survival_function(ROWS, [1.0])[:, 0]),
        ),
    ],
)
def test_ratios(model, y, name, quantity):
    summary = model.set_params(alpha=0.05).fit(TABLE, y).summary()
    terms = {term.name: term for term in summary.terms}  # of the last class
    base, older, treated = quantity(model)
    assert_allclose([terms["age"].ratio, terms["arm[c]"].ratio], [older / base, treated / base])
    assert_allclose(terms["age"].standardized, np.log(older / base) * TABLE["age"].std(ddof=0))
    assert terms["arm[c]"].reference == "arm[a]" and terms["arm[c]"].groups == ("arm",)
    assert summary.ratio_name == name and name in repr(summary) and set(summary.groups) == set(model.selected_groups_)
    assert json.loads(json.dumps(summary.to_dict()))["terms"][0]["coef"] == summary.terms[0].coef


def test_groups_are_ranked_on_the_penalised_scale():
    X = RNG.standard_normal((50, 3))
    table = pd.DataFrame(X * [1e-3, 1e3, 1], columns=["weak", "strong", "idle"])
    summary = ss.solve(table, X @ [1, 3, 0], ss.L1(), 0.3, standardize=True).summary()
    assert summary.groups == ("strong", "weak") and summary.ratio_name is None and "idle" not in repr(summary)


def test_overlap_and_several_responses():
    X = RNG.standard_normal((50, 4))
    groups = ss.Groups({"p": [0, 1], "q": [1, 2], "r": [3]})
    fit = ss.solve(X, np.c_[X[:, :3].sum(1), X[:, 0]], groups, 0.1)
    terms = fit.summary().terms
    assert [(term.name, term.output) for term in terms] == [(j, k) for j in range(3) for k in range(2)]
    assert terms[2].groups == ("p", "q") and [term.coef for term in terms] == list(fit.coef.T.ravel()[:6])


def test_names_stay_text():
    table = TABLE.astype({"arm": str}).rename(columns={"age": "<b>age\n"}).replace({"c": "<script>"})
    summary = ss.GroupLassoClassifier().fit(table, np.where(RISK > 0, "<i>", "0")).summary()
    html = summary._repr_html_()
    assert "&lt;script&gt;" in html and not any(tag in html for tag in ("<b>", "<script>", "<i>"))
    assert "<b>age\\n" in repr(summary) and "odds are of '<i>' against '0'" in repr(summary)


def test_long_and_empty_summaries():
    X = RNG.standard_normal((10, 600))
    summary = ss.solve(X, X[:, 0], ss.Euclidean(), 0.1).summary()
    assert len(summary.to_dict()["terms"]) == 600 and "100 more" in repr(summary)
    assert "0 of 600 groups" in repr(ss.solve(X, X[:, 0], ss.L1(), 100).summary())


def test_nothing_is_printed_of_what_a_fit_lacks():
    X = [[0.0], [1.0], [0.0], [1.0]]
    cox = ss.solve(X, [[1, 1], [2, 0], [3, 1], [4, 0]], ss.L1(), 9.0, loss="cox")
    assert "intercept" not in repr(cox)
    assert "intercept" in repr(ss.solve(X, [1, 2, 3, 4], ss.L1(), 9.0))
    assert repr(cox.summary()).splitlines()[2].startswith("Deviance")
    assert all("4 rows with 2 events" in repr(each) for each in (cox, cox.summary()))


def test_a_long_summary_is_read_by_group():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.standard_normal((200, 90)), columns=[f"g{j}" for j in range(90)])
    y = 5 * X["g3"] - 3 * X["g7"] + 2 * X["g80"]
    X["g7"] *= 1000
    groups = ss.Groups({"p": range(50), "q": range(40, 90)})
    summary = ss.GroupLasso(groups, alpha=0.05).fit(X, y).summary()
    _, head, first, second, *_ = (line.split() for line in repr(summary).splitlines())
    assert head == ["group", "norm", "coefs", "largest"] and len(summary.terms) == 90
    assert [first[0], first[2], first[3], first[5]] == ["p", "50", "g3", "g7"] and first[6].startswith("-0.002")
    assert second[0] == "q" and second[3] == "g80"
    assert {term.name for term in summary.by_column("q").terms} == set(X.columns[40:])
    assert repr(summary.by_column()).count("\n") > 90 and repr(summary.by_column().by_group()) == repr(summary)
    with pytest.raises(ValueError, match="among the selected ones, and these are not: 'r'"):
        summary.by_column("r")


def test_a_row_by_group_counts_no_reference():
    summary = ss.GroupLassoClassifier(alpha=0.01).fit(TABLE, THREE).summary().by_group()
    row = next(line.split() for line in repr(summary).splitlines() if line.startswith("  arm"))
    assert row[2:5] == ["4", "arm[c]", "(top)"]
