"""The sampler's limits: each step of their proof, their coverage against enumeration, and rtol."""

import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import structsparse as ss
import twins
from structsparse import complexity
from structsparse_ext._sampler import Limits


@given(st.integers(0, 2**32), st.integers(2, 9), st.sampled_from(twins.KINDS), st.sampled_from([1, 1.5, 2, np.inf]))
def test_the_variance_inequalities(seed, n, kind, q):
    rng = np.random.default_rng(seed)
    X, operators = rng.standard_normal((n, 4)) * rng.lognormal(0, seed % 3, 4), twins.make_case(kind, 4, rng).operators
    sigma = np.linalg.norm([np.linalg.norm(X @ M, 2) for M in operators], twins.conjugate(q))
    F = twins.dual_norms(twins.all_signs(n) @ X, operators, q) / sigma
    assert F.std() <= 1
    assert np.std((F - F.mean()) ** 2) <= min(2 * (F.std() + 1), max(2, F.mean()) * F.std()) + 1e-12


@pytest.mark.parametrize("delta", [0.5, 0.05, 1e-6])
def test_the_product_limit_is_attained_by_two_point_means(delta):
    """Such means all fall low with probability delta, so no smaller limit is valid."""
    chance = delta**0.25
    low, high = 3 - 0.1 * np.sqrt((1 - chance) / chance), 3 + 0.1 * np.sqrt(chance / (1 - chance))
    assert_allclose(
        [chance * low + (1 - chance) * high, chance * (3 - low) ** 2 + (1 - chance) * (high - 3) ** 2], [3, 0.01]
    )
    # With such deviations the sensitivity is the bound on a draw's spread, and a tenth of delta is spent on that.
    assert_allclose(Limits([low] * 4, [10.0] * 4, 100, 1.0, False, 0.0).upper(-np.log(delta / 0.9)), 3)


def plain_limit(blocks, sigma, delta, allowance=0.0):
    """The upper limit as docs/appendix/confidence.md and docs/appendix/sampler.md state it, by root finding."""
    blocks = blocks + allowance
    means, size, far = blocks.mean(1), blocks.shape[1], 1e4 * sigma
    odds, c = (0.9 * delta) ** -0.25 - 1, np.sqrt(((0.1 * delta) ** -0.25 - 1) / size)

    def limit(t):
        a = t / np.sqrt(size * odds)

        def evidence(U):
            return np.prod(U - means + a) - (a * (1 + odds)) ** 4

        return means.max() if evidence(means.max()) >= 0 else brentq(evidence, means.max(), far, xtol=1e-15)

    def spread(t):
        U = limit(t)
        Q = (np.sqrt(np.mean((blocks - U) ** 2, 1).max()) + 2 * allowance) ** 2
        reach = max(2 * sigma, abs(U), abs(means.max()))
        return brentq(lambda s: s * s - Q - c * min(2 * sigma * (s + sigma), reach * s), 0, far, xtol=1e-15)

    t = sigma
    for _ in range(3):
        t = min(t, spread(t))
    return limit(t)


@pytest.mark.parametrize("delta", [0.5, 0.01, 1e-6])
@pytest.mark.parametrize("columns", [1, 3, 300])
def test_the_limits_are_those_of_the_theory_page(columns, delta, rng):
    X = rng.standard_normal((60, columns))
    sigma = np.linalg.norm(X, axis=0).max() / 30
    for method in ("hadamard", "iid"):
        found = ss.rademacher_complexity(X, ss.L1(), method=method, rng=1)
        blocks = found.samples.reshape(4, -1)
        upper = plain_limit(blocks, sigma, delta, found._allowance)
        if method == "iid":
            rate = np.log(10 / delta) / 4096
            bernstein = (found.estimate + sigma * np.sqrt(2 * rate)) / (1 - rate / 3)
            upper = min(plain_limit(blocks, sigma, 0.9 * delta), bernstein)
        margins = [found.upper(delta) - found.estimate, found.estimate - found.lower(delta)]
        assert_allclose(
            margins,
            [upper - found.estimate, found.estimate + plain_limit(-blocks, sigma, delta, found._allowance)],
            rtol=1e-6,
        )


def hard_designs():
    rng = np.random.default_rng(0)
    return {
        "one column": (np.ones((12, 1)), 1),
        "two equal rows": (np.r_[np.ones((2, 1)), np.full((10, 1), 1e-3)], 1),
        "heavy tails": (rng.standard_cauchy((12, 5)), 1),
        "equal columns": (np.tile(rng.standard_normal((12, 1)), 6), 2),
        "many columns": (rng.choice([-1.0, 1.0], (12, 40)), 1),
    }


@pytest.mark.parametrize("method", ["hadamard", "iid"])
@pytest.mark.parametrize("name", hard_designs())
def test_coverage_where_a_wrong_constant_shows(name, method):
    X, q = hard_designs()[name]
    truth = twins.enumerated(X, list(np.eye(X.shape[1])[:, :, None]), q).mean()
    runs = [ss.rademacher_complexity(X, ss.L1(), q=q, method=method, draws=256, rng=seed) for seed in range(150)]
    for delta in (0.5, 0.05):
        # Cantelli's inequality has room to spare on these, so half of delta is the sharper test.
        assert np.mean([run.upper(delta) < truth for run in runs]) <= delta / 2
        assert np.mean([run.lower(delta) > truth for run in runs]) <= delta / 2


@pytest.mark.parametrize("structure", [ss.L1(), ss.Groups.from_sizes([10] * 20)], ids=["Lasso", "groups"])
def test_gaussian_designs_are_bounded_within_one_percent(structure, rng):
    X = rng.standard_normal((300, 200))
    runs = [ss.rademacher_complexity(X, structure, rng=seed) for seed in range(8)]
    assert 1 < np.mean([run.upper(0.05) for run in runs]) / np.mean([run.estimate for run in runs]) < 1.01


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_limits_scale_with_the_data(scale, rng):
    X = rng.standard_normal((30, 5))
    plain, scaled = (ss.rademacher_complexity(A, ss.L1(), rng=0) for A in (X, X * scale))
    for delta in (1e-320, 0.05, 1 - 1e-16):
        assert 0 <= plain.lower(delta) <= plain.estimate <= plain.upper(delta) < np.inf
        assert_allclose(
            [scaled.lower(delta) / scale, scaled.upper(delta) / scale], [plain.lower(delta), plain.upper(delta)]
        )


def test_a_released_complexity_keeps_its_wider_limits():
    old = pickle.loads((Path(__file__).parents[1] / "released" / "version-1.pickle").read_bytes())["Complexity"]
    means = old.samples.reshape(4, -1).mean(1)
    margin = old._sensitivity * np.sqrt(2 * (0.5**-0.25 - 1) / 64)
    assert_allclose([old.lower(0.5), old.upper(0.5)], [means.min() - margin, means.max() + margin])
    assert old.tail == 0


@pytest.mark.parametrize("method", ["hadamard", "iid"])
@pytest.mark.parametrize(("rtol", "delta"), [(0.02, 0.05), (0.1, 1e-6)])
def test_rtol_is_met_and_repeats(rtol, delta, method, rng):
    X = rng.standard_normal((40, 6))
    options = {"rtol": rtol, "delta": delta, "method": method, "rng": 0}
    found = ss.rademacher_complexity(X, ss.L1(), **options)
    assert found.draws > 4096 and found.upper(delta) <= (1 + rtol) * found.lower(delta)
    assert_array_equal(found.samples, ss.rademacher_complexity(X, ss.L1(), workers=2, **options).samples)
    assert pickle.loads(pickle.dumps(found)).upper(delta) == found.upper(delta)


def test_rtol_takes_chunks_and_at_least_draws(rng):
    X = rng.standard_normal((40, 6)) + 1
    options = {"rtol": 0.5, "draws": 8192, "center": True, "sharp": True, "rng": 0}
    whole, chunked = (ss.rademacher_complexity(A, ss.L1(), **options) for A in (X, da.from_array(X, (25, 6))))
    assert whole.draws == 8192
    assert_allclose(chunked.samples, whole.samples)


def test_rtol_covers_both_sides_at_once():
    X = hard_designs()["heavy tails"][0]
    truth = twins.enumerated(X, list(np.eye(5)[:, :, None])).mean()
    options = {"rtol": 0.1, "delta": 0.5, "draws": 1, "method": "hadamard"}
    runs = [ss.rademacher_complexity(X, ss.L1(), rng=seed, **options) for seed in range(100)]
    assert np.mean([not run.lower(0.5) <= truth <= run.upper(0.5) for run in runs]) <= 0.25


def test_each_attempt_pays_its_share_of_delta(rng, monkeypatch):
    X, attempts, measure = rng.standard_normal((40, 6)), [], complexity.measure

    def recorded(*arguments):
        attempts.append(measure(*arguments))
        return attempts[-1]

    monkeypatch.setattr(complexity, "measure", recorded)
    monkeypatch.setattr(complexity, "_draws_for", lambda *_: 1)  # a forecast that always falls short
    found = ss.rademacher_complexity(X, ss.L1(), rtol=0.05, draws=256, rng=0)
    after_the_pilot = len(attempts) - 1
    assert after_the_pilot > 2 and len({attempt.samples[0] for attempt in attempts}) == len(attempts)
    share = 1.5 / 4**after_the_pilot
    assert_allclose(
        [found.lower(0.05), found.upper(0.05)], [attempts[-1].lower(0.05 * share), attempts[-1].upper(0.05 * share)]
    )


def test_rtol_at_the_edges(rng):
    X = rng.standard_normal((30, 3))
    assert ss.rademacher_complexity(X[:16], ss.L1(), rtol=1e-9).method == "exact"
    assert ss.rademacher_complexity(0 * X, ss.L1(), rtol=1e-9).upper(0.05) == 0
    assert ss.rademacher_complexity(X, ss.L1([0, 1, 1]), rtol=0.1).upper(0.05) == np.inf
    for message, options in {
        "past the limit": {"rtol": 1e-6},
        "rtol = 1e-300": {"rtol": 1e-300},
        "rtol must": {"rtol": 0},
        "delta must": {"rtol": 0.1, "delta": 1},
        "tail alone": {"rtol": 0.01, "tail": 30},
    }.items():
        with pytest.raises(ValueError, match=message):
            ss.rademacher_complexity(X, ss.L1(), rng=0, **options)
    with_tail = ss.rademacher_complexity(X, ss.L1(), rtol=0.05, tail=0.02, rng=0)
    assert with_tail.upper(0.05) <= 1.05 * with_tail.lower(0.05)
