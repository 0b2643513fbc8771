"""radius, max_groups, Entropy and large q, with every loss, offsets and signs."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import structsparse as ss
from constrained import least, loss_of, mean_loss, null_loss, sample

SETS = [[0, 1], [2], [3, 4], [5]]
GROUPS = ss.Groups(SETS)
LOSSES = {"squared": "squared", "poisson": "poisson", "huber": ss.losses.Huber(1.0)}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("problem", ["radius", "max_groups", "entropy", "q"])
@pytest.mark.parametrize("positive", [False, True])
def test_against_cvxpy(name, problem, positive):
    X, y = sample(40, 6, name)
    offset = np.linspace(-1, 1, 40)
    options = {"loss": LOSSES[name], "offset": offset, "positive": positive, "ridge": 0.01}
    b = cp.Variable(6, nonneg=positive or problem == "entropy")
    loss = mean_loss(X @ b + cp.Variable() + offset, y, name) + 0.01 * cp.sum_squares(b)
    sizes = cp.hstack([cp.norm(b[members]) for members in SETS])
    penalty = cp.Constant(0)
    if problem == "radius":
        best = least(loss, [cp.sum(sizes) <= 0.15])
        fit = ss.solve(X, y, GROUPS, radius=0.15, **options)
        assert ss.norm(fit.coef, GROUPS) <= 0.15
    elif problem == "max_groups":
        best = min(least(loss, [b[first + second] == 0]) for first, second in combinations(SETS, 2))
        fit = ss.solve(X, y, GROUPS, max_groups=2, **options)
        assert len(fit.selected) <= 2 and fit.search == "exact"
    elif problem == "entropy":
        penalty = 0.3 * cp.sum(cp.rel_entr(b, 1 / 6))
        best = least(loss + penalty, [cp.sum(b) == 1])
        fit = ss.solve(X, y, ss.Entropy(), 0.3, **options)
    else:
        penalty = 0.3 * cp.norm(sizes, 4)
        best = least(loss + penalty)
        fit = ss.solve(X, y, GROUPS, 0.3, q=4, **options)
    b.value = fit.coef  # which checks the signs
    value = loss_of(fit, X, y, name, offset=offset) + 0.01 * fit.coef @ fit.coef + penalty.value
    assert fit.converged
    assert -1e-6 <= (value - best) / null_loss(y, name, offset=offset) <= fit.gap + 1e-7


def other_sample(loss):
    X, y = sample(60, 6)
    targets = {
        "squared": np.column_stack([y, X[:, 2] * 3]),
        "multinomial": np.digitize(y, [-2, 5]),
        "cox": np.column_stack([np.exp(-y / 10), np.arange(60) % 4 > 0]),
        "smooth_hinge": y > 2,
    }
    return X, targets[loss]


@pytest.mark.parametrize("loss", ["squared", "multinomial", "cox", "smooth_hinge"])
def test_other_losses_and_several_outputs_meet_the_penalised_fits(loss):
    X, y = other_sample(loss)
    alpha = 0.2 * ss.alpha_max(X, y, GROUPS, loss=loss)
    penalised = ss.solve(X, y, GROUPS, alpha, loss=loss, tol=1e-10)
    ball = ss.solve(X, y, GROUPS, radius=penalised.group_norms.sum(), loss=loss, tol=1e-9)
    assert_allclose(ball.decision_function(X), penalised.decision_function(X), atol=2e-3)
    assert_allclose(ball.alpha, alpha, rtol=1e-2)

    subset = ss.solve(X, y, GROUPS, max_groups=2, loss=loss)
    rough = ss.solve(X, y, GROUPS, max_groups=2, loss=loss, max_iter=1)
    assert (subset.search, rough.search) == ("exact", "swaps")
    assert_array_equal(rough.selected, subset.selected)
    only = ss.Groups(SETS, np.where(np.isin(range(4), subset.selected), 1, np.inf))
    assert_allclose(subset.coef, ss.solve(X, y, only, 0, loss=loss).coef, atol=1e-6)


def test_several_responses_share_the_best_subset():
    X, y = other_sample("squared")
    centred = X - X.mean(0)
    best = min(combinations(range(6), 3), key=lambda kept: np.linalg.lstsq(centred[:, kept], y, rcond=None)[1].sum())
    assert tuple(ss.solve(X, y, ss.L1(), max_groups=3).selected) == best
    with pytest.raises(ValueError, match="Entropy cannot be combined with several outputs"):
        ss.solve(X, y, ss.Entropy(), 1)


def test_the_best_nonnegative_subset():
    X, y = sample(30, 10)
    best = min(nnls(X[:, kept], y)[1] for kept in combinations(range(10), 3))
    fit = ss.solve(X, y, ss.L1(), max_groups=3, positive=True, fit_intercept=False)
    assert_allclose(np.linalg.norm(y - X @ fit.coef), best)


def test_a_radius_where_the_norm_jumps():
    """With a narrow Huber loss the path is nearly a staircase."""
    X, y = sample(20, 6)
    b = cp.Variable(6)
    loss = cp.sum(cp.huber(y - X @ b - cp.Variable(), 0.01)) / 0.4
    for radius in (0.3, 1.0, 2.0):
        fit = ss.solve(X, y, ss.L1(), radius=radius, loss=ss.losses.Huber(0.01))
        assert fit.converged and np.abs(fit.coef).sum() <= radius
        value = cp.huber(y - fit.predict(X), 0.01).value.sum() / 0.4
        assert_allclose(value, least(loss, [cp.norm1(b) <= radius]), 1e-5)


class Square(ss.losses.Loss):
    def value(self, y, scores):
        return (y - scores) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y


@pytest.mark.parametrize(
    ("structure", "limit"), [(GROUPS, {"radius": 1}), (GROUPS, {"max_groups": 2}), (ss.Entropy(), {"alpha": 1})]
)
def test_a_loss_of_the_users_own(structure, limit):
    X, y = sample(40, 6)
    own, built_in = (ss.solve(X, y, structure, loss=loss, tol=1e-9, **limit) for loss in (Square(), "squared"))
    assert_allclose(own.coef, built_in.coef, atol=1e-3)
