"""A loss of the user's own, in any units, and the faults in one that a fit can see."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import structsparse as ss


class Power(ss.losses.Loss):
    def __init__(self, power):
        self.power = power

    def value(self, y, scores):
        return np.abs(y - scores) ** self.power

    def gradient(self, y, scores):
        return self.power * np.sign(scores - y) * np.abs(y - scores) ** (self.power - 1)


class WithCurvature(Power):
    def curvature(self, y, scores):
        return self.power * (self.power - 1) * np.abs(y - scores) ** (self.power - 2)


@pytest.fixture
def sample(rng):
    X = rng.standard_normal((100, 3))
    return X, np.round(10 + 3 * X[:, 0] + rng.standard_normal(100))


@pytest.mark.parametrize("power", [1.5, 4])
@pytest.mark.parametrize("unit", [1e-9, 1e-6, 1e6])
@pytest.mark.parametrize("share", [0, 0.1])
def test_the_units_of_y_change_nothing(share, unit, power, sample):
    X, y = sample
    options = {"loss": Power(power), "offset": X[:, 1] / 2}
    alpha = share * ss.alpha_max(X, y, ss.L1(), **options)
    whole = ss.solve(X, y, ss.L1(), alpha, **options)
    fit = ss.solve(X, y * unit, ss.L1(), alpha * unit ** (power - 1), loss=Power(power), offset=unit * X[:, 1] / 2)
    assert_allclose(fit.coef / unit, whole.coef, atol=1e-3)
    assert fit.deviance / unit**power == pytest.approx(whole.deviance, rel=1e-3)


def test_an_infinite_curvature_at_the_start_changes_nothing(sample):
    X, y = sample
    y[0] = 0
    loss = WithCurvature(1.5)
    best = minimize(lambda b: loss.value(y, b[0] + X @ b[1:]).mean(), [10, 3, 0, 0]).fun
    assert loss.value(y, ss.solve(X, y, ss.L1(), 0, loss=loss).predict(X)).mean() == pytest.approx(best, abs=1e-8)


class Pinball(ss.losses.Loss):
    def value(self, y, scores):
        return np.maximum(0.9 * (y - scores), 0.1 * (scores - y))

    def gradient(self, y, scores):
        return np.where(y > scores, -0.9, 0.1)


class Hinge(ss.losses.Loss):
    def value(self, y, scores):
        return np.maximum(1 - np.sign(y - 10.5) * scores, 0)

    def gradient(self, y, scores):
        return -np.sign(y - 10.5) * (self.value(y, scores) > 0)


class Single(ss.losses.Loss):
    def value(self, y, scores):
        return (scores - y) ** 2 / 2

    def gradient(self, y, scores):
        return (scores - y).astype(np.float32).astype(float)


@pytest.mark.parametrize("container", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("loss", "cause"), [(Pinball(), "corner"), (Hinge(), "corner"), (Power(1), "corner"), (Single(), "float32")]
)
def test_a_loss_that_is_not_smooth_is_refused_by_its_cause(loss, cause, container, sample):
    X, y = sample
    with pytest.raises(ValueError, match=f"{type(loss).__name__}.*{cause}"):
        ss.solve(container(X), y, ss.L1(), 0.05, loss=loss)


class Amounts(ss.losses.Loss):
    def value(self, y, scores):
        return y * np.exp(-scores) + scores

    def gradient(self, y, scores):
        return 1 - y * np.exp(-scores)

    def least(self, y):
        return 1 + np.log(y)


def test_a_loss_with_a_link_is_not_taken_for_a_robust_one_where_y_is_small(sample):
    X, y = sample
    own, gamma = (ss.GroupLassoCV(loss=loss, n_alphas=4, cv=2).fit(X, 1e-8 * y) for loss in (Amounts(), "gamma"))
    assert_allclose(2 * own.cv_scores_, gamma.cv_scores_, rtol=1e-3)
