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


def outcome(case, signal, rng):
    """y, and the options that go with it. The counts are overdispersed."""
    n, mean = len(signal), np.exp(signal) * rng.gamma(2, 0.5, len(signal))
    times, starts, trials = rng.exponential(np.exp(-signal)), rng.exponential(0.3, n), rng.integers(1, 50, n)
    events = rng.random(n) < 0.7
    y, loss = {
        "poisson": (rng.poisson(3 * mean), "poisson"),
        "negative binomial": (rng.poisson(3 * mean), ss.losses.NegativeBinomial(2)),
        "gamma": (mean, "gamma"),
        "tweedie": (rng.gamma(rng.poisson(np.exp(signal))), ss.losses.Tweedie(1.5)),
        "binomial": (rng.binomial(trials, mean / (1 + mean)) / trials, "binomial"),
        "cox": (ss.Survival(times, events), "cox"),
        "late entry": (ss.Survival(starts + times, events, start=starts), "cox"),
        "classes": (np.argmax(np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(n, 3)), 1), "multinomial"),
        "responses": (np.outer(signal, [1, 0, -1]) + rng.standard_normal((n, 3)), "squared"),
        "huber": (signal + rng.standard_t(2, n), "huber"),
        "quantile": (signal + rng.standard_t(2, n), ss.losses.Quantile(0.7)),
        "hinge": (2 * signal + rng.logistic(size=n) > 0, "hinge"),
    }[case]
    return y, {"loss": loss, "sample_weight": trials if case == "binomial" else None}


@pytest.mark.parametrize(
    "case",
    [
        *("poisson", "negative binomial", "gamma", "tweedie", "binomial", "cox", "late entry"),
        *("classes", "responses", "huber", "quantile", "hinge"),
    ],
)
def test_every_loss_finds_a_signal_and_leaves_noise_alone(case, rng):
    X = rng.standard_normal((250, 40))
    y, options = outcome(case, X[:, :4] @ [0.4, -0.4, 0.4, -0.4], rng)
    assert ss.solve(X, y, GROUPS, "noise", **options).selected.tolist() == [0]
    others = rng.standard_normal((6, 250, 40))
    assert sum(len(ss.solve(Z, y, GROUPS, "noise", **options).selected) > 0 for Z in others) <= 1


@pytest.mark.parametrize("structure", [GROUPS, ss.Groups([range(j, j + 8) for j in range(0, 33, 4)])])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_several_outputs_share_each_sign(structure, container, rng):
    """The responses' noise is nearly one, so signs of their own would give a quantile that is far lower."""
    X = rng.standard_normal((300, 40)) * rng.uniform(1, 3, 40) + 5
    Y = np.outer(X[:, 0], [1, 0, -1, 0]) / 2 + rng.standard_normal((300, 1)) + 0.1 * rng.standard_normal((300, 4))
    fit = ss.solve(container(X), Y, structure, "noise", standardize=True)
    sums = (rng.choice([-1, 1], (2000, 300)) * (Y - fit.predict(X)).T[:, None]) @ ((X - X.mean(0)) / X.std(0)) / 300
    squares = (sums**2).sum(0)
    quantile = np.quantile(np.max([squares[:, group].sum(1) for group in structure.members], 0), 0.95) ** 0.5
    assert 0.95 * quantile < fit.alpha < 1.15 * quantile


@pytest.mark.parametrize("size", [1e-160, 1e160])
def test_several_outputs_in_extreme_units(size, rng):
    X = rng.standard_normal((100, 40))
    Y = X[:, :2] + rng.standard_normal((100, 2))
    assert_allclose(ss.noise_alpha(X * size, Y, GROUPS, rng=0), size * ss.noise_alpha(X, Y, GROUPS, rng=0))


def test_a_column_that_follows_the_exposure_hides_no_effect(rng):
    X = rng.standard_normal((400, 40))
    offset = X[:, 36:].sum(1) / 2
    y = rng.poisson(np.exp(offset + 0.5 * X[:, 0]))
    plain = ss.noise_alpha(X[:, :36], y, ss.Groups(np.arange(36) // 4), loss="poisson", offset=offset, rng=0)
    assert ss.noise_alpha(X, y, GROUPS, loss="poisson", offset=offset, rng=0) < 1.15 * plain


def test_rows_without_weight_play_no_part(rng):
    X = rng.standard_normal((300, 40))
    y, weights = rng.poisson(np.exp(X[:, 0] / 2)), np.arange(300) < 200
    X[200:] *= 100
    alone = ss.noise_alpha(X[:200], y[:200], GROUPS, loss="poisson", rng=0)
    assert_allclose(ss.noise_alpha(X, y, GROUPS, loss="poisson", sample_weight=weights, rng=0), alone, 0.1)


@pytest.mark.parametrize(("kind", "case"), [(ss.GroupLassoCox, "late entry"), (ss.GroupLassoClassifier, "classes")])
def test_relaxing_the_estimators_choice_undoes_shrinkage(kind, case, rng):
    X = rng.standard_normal((250, 40))
    y, options = outcome(case, X[:, 0], rng)
    plain, relaxed = (kind(4, "noise", relax=each).fit(X, y) for each in (None, 0.25))
    assert (relaxed.selected_groups_, relaxed.alpha_, relaxed.fits_[0].loss) == ([0], plain.alpha_, options["loss"])
    assert 1.2 * plain.coef_.max() < relaxed.coef_.max() < 1.3
