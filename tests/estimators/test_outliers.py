"""No single cell makes cross-validation return a wrong model in silence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import structsparse as ss

N = 200


def sample(kind):
    """An estimator, a table whose factor comes before the numbers, and y."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.choice(list("abc"), N)} | {name: rng.standard_normal(N) for name in "uvw"})
    signal = (table["u"] + table["v"]).to_numpy()
    noisy = signal + 0.5 * rng.standard_normal(N)
    model, y = {
        "squared": (ss.GroupLassoCV(), noisy),
        "scorer": (ss.GroupLassoCV(scoring="r2", n_alphas=10), noisy),
        "poisson": (ss.GroupLassoCV(loss="poisson"), rng.poisson(np.exp(signal / 2))),
        "logistic": (ss.GroupLassoClassifierCV(), noisy > 0),
        "cox": (ss.GroupLassoCoxCV(), ss.Survival(np.exp(-noisy), np.ones(N))),
    }[kind]
    return model, table, y


@pytest.mark.parametrize("count", [1, 2, 10])
@pytest.mark.parametrize("code", [9999, -99999999])
@pytest.mark.parametrize("kind", ["squared", "poisson", "logistic", "cox"])
def test_a_code_in_a_column_is_named(kind, code, count):
    model, table, y = sample(kind)
    table.loc[7 : 6 + count, "u"] = code
    with pytest.raises(ValueError, match=f"column 'u' holds {code} at row 7"):
        model.fit(table, y)


@pytest.mark.parametrize("kind", ["squared", "scorer", "poisson"])
def test_a_smaller_code_is_refused_if_it_throws_a_prediction_far_out(kind):
    model, table, y = sample(kind)
    table.loc[7, "u"] = 300
    with pytest.raises(ValueError, match="column 'u' holds 300 at row 7, over 50 times"):
        model.fit(table, y)


def test_a_code_in_a_mostly_empty_sparse_column_is_named(rng):
    X = rng.standard_normal((N, 3)) * (rng.random((N, 3)) < 0.2)
    y = X[:, 1] + 0.1 * rng.standard_normal(N)
    X[7, 1] = 9999
    with pytest.raises(ValueError, match="column 1 holds 9999 at row 7"):
        ss.GroupLassoCV().fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("kind", ["squared", "poisson"])
def test_a_code_in_y_is_named(kind):
    model, table, y = sample(kind)
    y[7] = 9999
    with pytest.raises(ValueError, match="y holds 9999 at row 7"):
        model.fit(table, y)


def test_a_robust_loss_takes_a_code_in_y_and_a_row_without_weight_may_hold_any():
    model, table, y = sample("squared")
    y[7] = 9999
    assert_allclose(ss.GroupLassoCV(loss="huber").fit(table, y).coef_[3:5], 1, atol=0.15)
    table.loc[7, "u"] = 9999
    assert_allclose(model.fit(table, y, sample_weight=np.arange(N) != 7).coef_[3:5], 1, atol=0.15)


def test_a_heavy_tail_is_fitted_but_does_not_choose_alpha():
    _, table, y = sample("squared")
    X = table[list("uvw")].to_numpy(copy=True)
    X[7, 0] = 60
    with pytest.warns(UserWarning, match=r"leave out the row\(s\) 7.*column 0 holds 60"):
        model = ss.GroupLassoCV(cv=KFold(), standardize=False, n_alphas=30, eps=1e-3).fit(X, y)
    splits = [(train, test[test != 7]) for train, test in KFold().split(X)]
    reference = LassoCV(alphas=model.alphas_, cv=splits, tol=1e-10).fit(X, y)
    assert_allclose(-model.cv_scores_, reference.mse_path_.T, rtol=1e-3)
    assert model.coef_[1] > 0.7 > LassoCV(alphas=model.alphas_, cv=KFold()).fit(X, y).coef_[1]


def test_a_far_row_that_the_model_predicts_well_is_scored(rng):
    X = rng.standard_normal((N, 3))
    X[7, 0] = 60
    model = ss.GroupLassoCV().fit(X, X[:, 0] + 0.5 * rng.standard_normal(N))
    assert model.cv_mean_[0] < -(60**2) / N / 2


@pytest.mark.parametrize(
    "fit",
    [
        ss.GroupLassoClassifier().fit,
        ss.GroupLassoClassifier(alpha="noise").fit,
        ss.GroupLassoClassifierCV().fit,
        lambda X, y: ss.stability_selection(X, y, ss.L1(), loss="logistic"),
    ],
)
@pytest.mark.parametrize("columns", [["site", "u", "v"], ["u", "v"]])
def test_a_drowned_column_has_the_name_of_the_table(fit, columns):
    _, table, y = sample("logistic")
    table.loc[7, "v"] = 1e18
    with pytest.raises(ValueError, match="column 'v' has a value over 1e12"):
        fit(table[columns], y)


class PseudoHuber(ss.losses.Loss):
    def value(self, y, scores):
        return np.hypot(1, y - scores) - 1

    def gradient(self, y, scores):
        return (scores - y) / np.hypot(1, y - scores)


@pytest.mark.parametrize("loss", ["huber", "absolute", ss.losses.Quantile(0.7), PseudoHuber()])
def test_one_wild_y_decides_no_alpha_under_a_robust_loss(loss):
    _, table, y = sample("squared")
    models = []
    for wild in (1e3, 1e15):
        y[3] = wild
        models.append(ss.GroupLassoCV(loss=loss, n_alphas=6, cv=3, rule="1se").fit(table, y))
    assert_allclose(models[0].cv_scores_, models[1].cv_scores_, rtol=1e-3)
    assert (models[1].coef_[-3:-1] > 0.7).all()


def test_a_pulled_in_y_takes_the_same_from_every_alpha_of_an_extended_grid():
    """The last column enters only on the added alphas, and then explains the rows that had looked wild."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal(60), 1e-3 * (np.arange(60) % 10 == 0)]
    y = X[:, 0] + 1e5 * X[:, 1] + 0.1 * rng.standard_normal(60)
    model = ss.GroupLassoCV(loss="huber", standardize=False, cv=KFold(2)).fit(X, y)
    path = ss.path(X[30:], y[30:], ss.L1(), alphas=model.alphas_, loss="huber")
    sizes = np.abs(y[:30] - path.coefs @ X[:30].T - path.intercepts[:, None])
    losses = np.where(sizes < 1.35, sizes**2 / 2, 1.35 * (sizes - 1.35 / 2)).mean(1)
    assert np.ptp(model.cv_scores_[0] + losses) < 1e-3
    assert_allclose(model.coef_, [1, 1e5], rtol=0.05)
