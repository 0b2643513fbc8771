"""A loss that exists only in this file gets through the whole library."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import GammaRegressor
from sklearn.metrics import mean_gamma_deviance

import structsparse as ss


class Gamma(ss.losses.Loss):
    """Minus the log likelihood of exponential waiting times, with a log link."""

    name = "gamma"
    is_likelihood = True
    ratio_name = "mean ratio"

    def value(self, y, scores):
        return y * np.exp(-scores) + scores

    def gradient(self, y, scores):
        return 1 - y * np.exp(-scores)

    def least(self, y):
        return 1 + np.log(y)

    def predict(self, scores, classes):
        return np.exp(scores)


@pytest.fixture
def sample(rng):
    X = rng.standard_normal((300, 5))
    return X, rng.exponential(np.exp(0.8 * X[:, 0]))


def test_it_meets_a_peer_in_memory_and_on_dask(sample):
    X, y = sample
    peer = GammaRegressor(alpha=0.2, tol=1e-10).fit(X, y)
    for given in X, da.from_array(X, (100, 5)):
        fit = ss.solve(given, y, ss.L1(), 0, ridge=0.1, loss=Gamma())
        assert_allclose(fit.predict(X), peer.predict(X), rtol=1e-4)


def test_it_has_criteria_and_a_summary(sample):
    X, y = sample
    fit = ss.solve(X, y, ss.L1(), 0.2, loss=Gamma(), tol=1e-10)
    assert fit.selected_names == [0]
    assert_allclose(fit.aic, 300 * mean_gamma_deviance(y, fit.predict(X)) + 2 * 2)
    assert "gamma loss" in repr(fit.summary()) and "mean ratio" in repr(fit.summary())
    assert_allclose(fit.summary().terms[0].ratio, np.exp(fit.coef[0]))


def test_it_is_cross_validated_by_its_own_deviance(sample):
    X, y = sample
    train, test = np.arange(200), np.arange(200, 300)
    model = ss.GroupLassoCV(loss=Gamma(), alphas=[2, 0.05, 0], cv=[(train, test)], cv_tol=1e-10).fit(X, y)
    alone = ss.GroupLasso(alpha=0.05, loss=Gamma(), tol=1e-10).fit(X[train], y[train])
    assert_allclose(-2 * model.cv_scores_[0, 1], mean_gamma_deviance(y[test], alone.predict(X[test])), rtol=1e-4)
    assert model.alpha_ < 2
