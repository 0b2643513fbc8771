"""An information criterion in the place of alpha, and the relaxed fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import structsparse as ss

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 12)) + RNG.standard_normal((200, 1))
SIGNAL = X[:, :4] @ [1, -1, 0.5, -0.5]
Y = SIGNAL + RNG.standard_normal(200)
GROUPS = ss.Groups(np.arange(12) // 2, "sqrt_size")
CASES = {
    "squared": (ss.GroupLasso, {}, Y),
    "responses": (ss.GroupLasso, {}, np.c_[Y, Y[::-1]]),
    "poisson": (ss.GroupLasso, {"loss": "poisson"}, RNG.poisson(np.exp(SIGNAL / 2))),
    "logistic": (ss.GroupLassoClassifier, {}, Y > 0),
    "multinomial": (ss.GroupLassoClassifier, {}, np.digitize(Y, [-1, 1])),
    "cox": (ss.GroupLassoCox, {}, np.c_[RNG.exponential(np.exp(-SIGNAL)), RNG.random(200) < 0.7]),
}


@pytest.mark.parametrize(("case", "name"), zip(CASES, ["aic", "bic", "ebic"] * 2, strict=True))
def test_it_is_the_choice_of_the_path(case, name):
    kind, options, y = CASES[case]
    weights = np.arange(200) % 3
    model = kind(GROUPS, name, **options).fit(X, y, weights)
    fit = ss.path(X, y, GROUPS, loss=model.fits_[0].loss, standardize=True, sample_weight=weights, tol=1e-9).select(
        name
    )
    assert model.alpha_ == pytest.approx(fit.alpha) and {0, 1} <= set(model.selected_groups_)
    assert getattr(model.fits_[0], name) == pytest.approx(getattr(fit, name), abs=0.02)


def test_one_against_the_rest_the_criteria_add_up():
    y = CASES["multinomial"][2]
    model = ss.GroupLassoClassifier(GROUPS, "bic", multi_class="ovr").fit(X, y)
    alphas = model.alpha_ * 0.01 ** (np.arange(-10, 11) / 99)
    total = sum(ss.path(X, y == k, GROUPS, alphas=alphas, loss="logistic", standardize=True).bic for k in range(3))
    assert total.argmin() == 10


def test_a_concave_fit_is_the_one_that_was_judged():
    fit = ss.path(X, Y, GROUPS, standardize=True, penalty="mcp", tol=1e-9).select("bic")
    assert_allclose(ss.GroupLasso(GROUPS, "bic", penalty="mcp").fit(X, Y).coef_, fit.coef, atol=1e-5)


@pytest.mark.parametrize(("units", "effect"), [(1e5, 1), (1e5, 0), (1, 1e3)])
def test_the_grid_goes_on_to_small_units_and_small_effects(units, effect):
    Z, y = X * np.r_[np.ones(11), units], Y + effect * X[:, 11]
    model = ss.GroupLasso(alpha="bic", standardize=units == 1).fit(Z, y)
    assert {0, 1, 2, 3} <= set(model.selected_groups_)
    assert model.alpha_ < 0.01 * ss.alpha_max(Z, y, ss.L1(), standardize=units == 1)


def test_samples_without_noise_or_without_signal_end():
    assert_allclose(ss.GroupLasso(alpha="bic").fit(X, SIGNAL).predict(X), SIGNAL, atol=1e-3)
    assert ss.GroupLassoClassifier(alpha="bic").fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) == 1
    assert ss.GroupLasso(alpha="bic", relax=0.5).fit(X, np.ones(200)).selected_groups_ == []


def test_a_raw_sorted_table():
    table = pd.DataFrame({"income": 3e4 + 1e4 * X[:, 0], "site": np.array(list("abcd"))[np.arange(200) % 4]})
    table["y"] = X[:, 0] + RNG.standard_normal(200)
    table = table.sort_values("y")
    assert ss.GroupLasso(alpha="bic", relax=0).fit(table[["income", "site"]], table["y"]).selected_groups_ == ["income"]


@pytest.mark.parametrize("case", CASES)
def test_relaxing_is_a_fit_on_the_selected_columns(case):
    kind, options, y = CASES[case]
    alpha = ss.alpha_max(X, y, GROUPS, loss=case.replace("responses", "squared"), standardize=True) / 2
    first = kind(GROUPS, alpha, **options).fit(X, y)
    columns = np.concatenate([GROUPS.members[g] for g in first.selected_groups_])
    relaxed = kind(GROUPS, alpha, relax=0.02, **options).fit(X, y)
    assert_allclose(
        relaxed.coef_[..., columns], kind(2, 0.02 * alpha, **options).fit(X[:, columns], y).coef_, atol=1e-3
    )
    assert relaxed.selected_groups_ == first.selected_groups_ and len(columns) < 12
    assert (relaxed.alpha_, relaxed.fits_[0].alpha, relaxed.fits_[0].structure) == (alpha, 0.02 * alpha, GROUPS)


@pytest.mark.parametrize(
    "structure",
    [
        ss.L1(np.arange(12) % 6 > 0),
        ss.Groups([range(j, j + 4) for j in range(0, 9, 2)]),
        ss.SumOfGroups([range(j, j + 4) for j in range(0, 9, 2)]),
        ss.SparseGroups(np.arange(12) // 2, 0.5),
        ss.Tree([-1, 0, 0, 1] + [-1] * 8),
        ss.Euclidean(),
    ],
)
@pytest.mark.parametrize("alpha", [0.12, 100])
def test_relaxing_adds_no_group_and_lowers_the_loss(structure, alpha):
    first, same, relaxed = (ss.GroupLasso(structure, alpha, relax=each).fit(X, Y) for each in (None, 1, 0.01))
    assert_allclose(same.coef_, first.coef_, atol=1e-3)
    assert set(relaxed.selected_groups_) <= set(first.selected_groups_)
    assert relaxed.score(X, Y) > first.score(X, Y) or alpha == 100


def test_relaxing_to_zero_is_the_refit_also_after_cross_validation():
    first, relaxed = (ss.GroupLassoCV(GROUPS, rule="1se", relax=each).fit(X, Y) for each in (None, 0))
    assert_allclose(relaxed.coef_, first.refit(X, Y).coef_, atol=1e-6)
    assert relaxed.alpha_ == first.alpha_


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": "cp"}, "alpha.*'bic'"),
        ({"alpha": "bic", "loss": "huber"}, "needs a likelihood"),
        ({"alpha": "bic", "groups": ss.Wedge()}, "not for Wedge"),
        ({"relax": 2}, "relax must"),
        ({"relax": 0.5, "groups": ss.Wedge()}, "relax needs.*not Wedge"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        ss.GroupLasso(**options).fit(X, Y)


def test_a_criterion_that_rewards_interpolation_is_refused():
    """The least value may lie a few steps before half the rows."""
    for wide in np.random.default_rng(0).standard_normal((6, 60, 500)):
        with pytest.raises(ValueError, match="half the rows"):
            ss.GroupLasso(alpha="aic").fit(wide[:, 1:], wide[:, :6].sum(1))
