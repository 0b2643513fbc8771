"""The penalty from the noise. benchmarks/noise.py measures its rates precisely."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
import twins

GROUPS = ss.Groups(np.arange(40) // 4)


@pytest.mark.parametrize("case", ["equal variance", "unequal variance", "balanced labels", "rare indicator"])
def test_pure_noise_rarely_selects(case, rng):
    selections, loss = 0, "squared" if "variance" in case else "logistic"
    for _ in range(200):
        X, structure = rng.standard_normal((100, 40)), GROUPS
        y = rng.standard_normal(100) * (np.abs(X[:, 0]) if case == "unequal variance" else 1)
        y = y if loss == "squared" else y > (np.quantile(y, 0.9) if case == "rare indicator" else 0)
        if case == "rare indicator":
            X, structure = (np.arange(100)[:, None] < 15) * 1.0, ss.L1()
        selections += ss.noise_alpha(X, y, structure, 0.05, loss=loss, rng=rng) < ss.alpha_max(
            X, y, structure, loss=loss
        )
    assert selections / 200 <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 200)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_signal_is_found(loss, rng):
    X = rng.standard_normal((200, 40))
    y = twins.response(X, rng, loss)
    assert list(ss.solve(X, y, GROUPS, "noise", loss=loss).selected) == [0]
    assert (ss.GroupLasso if loss == "squared" else ss.GroupLassoClassifier)(4, "noise").fit(X, y).selected_groups_ == [
        0
    ]
    kernels = ss.Kernels([ss.kernels.Linear(columns=members) for members in GROUPS.members])
    assert_allclose(*(ss.noise_alpha(X, y, s, loss=loss, rng=1, n_alphas=20) for s in (GROUPS, kernels)))


def test_the_rule_against_a_plain_version(rng):
    X = rng.standard_normal((300, 40)) + 5
    y, signs = twins.response(X, rng, "squared"), rng.choice([-1, 1], (4000, 300))
    for fit in ss.path(X, y, GROUPS):
        sums = (signs * (y - fit.predict(X))) @ (X - X.mean(0)) / 300
        if np.quantile(np.linalg.norm(sums.reshape(4000, 10, 4), axis=2).max(1), 0.95) > fit.alpha:
            break
    assert 0.95 * fit.alpha < ss.noise_alpha(X, y, GROUPS, rng=0) < 1.2 * fit.alpha


def test_options_reach_the_noise(rng):
    X = rng.standard_normal((150, 40)) * rng.uniform(1, 50, 40)
    y = twins.response(X / X.std(0), rng, "squared")
    assert_allclose(
        ss.noise_alpha(sparse.csr_array(X), y, GROUPS, standardize=True, rng=0),
        ss.noise_alpha(X / X.std(0), y, GROUPS, rng=0),
    )
    free = ss.Groups(np.arange(40) // 4, {9: 0})
    assert list(ss.solve(X, y, free, "noise", standardize=True, sample_weight=rng.integers(3, size=150)).selected) == [
        0,
        9,
    ]
