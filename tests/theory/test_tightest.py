"""The two theorems behind `bounds.tightest`, each step against an independent value."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, sparse, stats

import structsparse as ss
import twins
from structsparse._statistics.sources import sample_of
from structsparse.bounds import gaussian, quadratic, routes
from structsparse.bounds.images import Images
from structsparse.structures.membership import offsets
from structsparse_ext import _bounds

HOSTILE = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "orthogonal signs": lambda rng, n, d: linalg.hadamard(16, float)[:n, :d],
    "one row each": lambda rng, n, d: np.eye(n, d),
    "constant": lambda rng, n, d: np.full((n, d), 0.1),
    "rare ones": lambda rng, n, d: np.maximum(rng.random((n, d)) < 0.1, np.eye(n, d)),
    "collinear": lambda rng, n, d: rng.normal(rng.standard_normal((n, 1)), 10 ** rng.uniform(-15, 0), (n, d)),
    "rows apart": lambda rng, n, d: rng.standard_normal((n, d)) * 10 ** rng.uniform(-8, 8, (n, 1)),
    "columns apart": lambda rng, n, d: rng.standard_normal((n, d)) * 10 ** rng.uniform(-100, 100, d),
    "cancelling rows": lambda rng, n, d: np.repeat(rng.standard_normal((n, d)), 2, 0)[:n],
}


def hostile_case(kind, rng, copies):
    """Images whose rows are repeated so many times, and their exact T from binomial sums."""
    d = rng.integers(1, 7)
    X = HOSTILE[kind](rng, len(copies), d)
    groups = [[0], *(rng.choice(d, rng.integers(1, d + 1), replace=False) for _ in range(rng.integers(5)))]
    factors = [rng.uniform(0.5, 2, len(group)) for group in groups]
    unit = max(np.linalg.norm(X[:, group] * each) for group, each in zip(groups, factors, strict=True))
    heads = np.indices(copies + 1).reshape(len(copies), -1).T
    sums = (2 * heads - copies) @ X / unit
    draws = np.max([np.linalg.norm(sums[:, g] * each, axis=1) for g, each in zip(groups, factors, strict=True)], 0)
    chances = np.prod([stats.binom.pmf(np.arange(k + 1), k, 0.5)[heads[:, i]] for i, k in enumerate(copies)], 0)
    starts = offsets([len(group) for group in groups])
    images = Images.of(X.repeat(copies, 0), starts, np.concatenate(groups), np.concatenate(factors), unit)
    return images, chances @ draws


def repeated_rows(kind, rng):
    rows = rng.integers(1, 4)
    return hostile_case(kind, rng, rng.integers(1, [1000, 100, 20][rows - 1], rows))


@pytest.mark.parametrize("kind", HOSTILE)
def test_no_theorem_is_below_the_enumerated_mean(kind, rng):
    for _ in range(30):
        n = rng.integers(1, 12)
        images, truth = hostile_case(kind, rng, np.ones(n, int))
        found = [gaussian.by_gaussian(images, size, 2) for size in (1, images.count)]
        found += [quadratic.by_elimination(images, keep) for keep in (1, rng.integers(1, n + 1), n)]
        assert truth <= np.min(found) * routes.MARGIN and np.max(found) < 4 * truth
        assert found[-1] <= truth * (1 + 1e-5)


@pytest.mark.parametrize("kind", HOSTILE)
def test_the_gaussian_bound_holds_where_it_is_nearly_exact(kind, rng):
    ratios = []
    for _ in range(15):
        images, truth = repeated_rows(kind, rng)
        ratios += [gaussian.by_gaussian(images, size, 2) / truth for size in (1, images.count)]
    assert 1 <= np.min(ratios) < 1.02


def test_control_the_sample_covariance_is_too_narrow(rng, monkeypatch):
    monkeypatch.setattr(gaussian, "covariance_root", lambda columns, order, ridge: columns)
    cases = (hostile_case(kind, rng, np.ones(rng.integers(1, 12), int)) for kind in [*HOSTILE] * 3)
    assert sum(gaussian.by_gaussian(images, images.count, 2) < truth for images, truth in cases) >= 5


def test_control_the_other_signs_cannot_be_dropped(rng, monkeypatch):
    def dropped(grams, shared, rate, stretches, keep):
        return rate * np.einsum("gii->g", grams), rate * grams, None

    monkeypatch.setattr(quadratic, "_search", lambda grams: (None, 100.0, None))
    monkeypatch.setattr(quadratic, "eliminate", dropped)
    cases = (hostile_case("normal", rng, np.ones(10, int)) for _ in range(30))
    assert sum(quadratic.by_elimination(images, 5) < truth for images, truth in cases) >= 3


@pytest.mark.parametrize("leverage", [1e-3, 0.1, 0.499, 0.5, 3, 1e4])
def test_the_inflation_is_just_enough_for_every_hinge(leverage):
    def hinge(mean, sd):
        return sd * stats.norm.pdf((mean - knots) / sd) + (mean - knots) * stats.norm.cdf((mean - knots) / sd)

    s, inflation = leverage**-0.5, _bounds.inflation(leverage)
    knots = np.linspace(0, 6, 200) * np.hypot(s, 1)
    signs = (hinge(1, s) + hinge(-1, s)) / 2
    assert (signs <= hinge(0, np.sqrt(s**2 + inflation)) + 1e-14).all()
    assert signs[0] > hinge(0, np.sqrt(s**2 + inflation - 1e-3 * min(leverage, 1)))[0]


def test_the_covariance_is_above_that_of_exact_arithmetic(rng):
    """On two nearly equal columns, where the leverages lose most digits."""
    columns = rng.normal(rng.standard_normal((40, 1)), 1e-5, (40, 2))
    columns /= np.linalg.norm(columns, axis=0)
    exactly = np.vectorize(Fraction)
    S = exactly(np.eye(2) * 2.0**-24)
    for x in exactly(columns):
        adjugate = np.array([[S[1, 1], -S[0, 1]], [-S[0, 1], S[0, 0]]])
        leverage = x @ adjugate @ x / (S[0] @ adjugate[0])
        S = S + Fraction(_bounds.inflation(float(leverage))) * np.outer(x, x)
    root = exactly(_bounds.covariance_root(columns, np.arange(40), 0))
    excess = root.T @ root - S
    assert 0 < excess[0, 0] < 1e-7 and excess[0, 0] * excess[1, 1] > excess[0, 1] ** 2


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("count", [1, 20])
def test_the_largest_norm_against_chi_squared(size, count):
    """With 1000 equal values, the chance of a count of 0 is far below the range of a float."""
    t, spectra = np.linspace(0, 50, 20001), [np.ones(size)] * count
    above = stats.chi.sf(t, size)
    for parts, tail in [([spectra], 1 - (1 - above) ** count), ([[each] for each in spectra], count * above)]:
        assert 1 < _bounds.expected_largest_norm(parts) / integrate.trapezoid(np.minimum(tail, 1), t) < 1.006


def test_the_largest_norm_of_unequal_values():
    angles = np.linspace(0, np.pi, 1000, endpoint=False)
    truth = np.sqrt(np.pi / 2) * np.hypot(3 * np.cos(angles), np.sin(angles)).mean()
    assert 1 < _bounds.expected_largest_norm([[np.array([3.0, 1, 0])]]) / truth < 1.003


@pytest.mark.parametrize("kind", twins.KINDS)
def test_every_structure_on_few_rows_and_on_many(kind, rng):
    X, case = rng.standard_normal((300, 12)), twins.make_case(kind, 12, rng)
    truth = twins.enumerated(X[:12], case.operators).mean()
    assert truth <= ss.bounds.tightest(X[:12], case.structure) <= truth * (1 + 1e-8)
    sums = rng.choice([-1.0, 1.0], (8000, 300)) @ X
    sampled = np.max([np.linalg.norm(sums @ M, axis=1) for M in case.operators], 0).mean() / 150
    bound = ss.bounds.tightest(X, case.structure)
    assert 0.99 * sampled < bound <= ss.bounds.moments(X, case.structure)
    assert ss.bounds.compare(X, case.structure)["tightest"] == pytest.approx(bound)


@pytest.mark.parametrize("chunked", [False, True])
def test_nested_groups_are_bounded_through_their_true_dual_norm(chunked, rng):
    X, structure = rng.standard_normal((10, 600)), ss.SparseGroups(np.arange(600) // 300, 0.9)
    truth = 2 / 10 * ss.dual_norm(ss.signed_sums(X), structure).mean()
    by_columns = 2 / 10 * ss.dual_norm(np.linalg.norm(X, axis=0), structure) * np.sqrt(2 * np.log(1200))
    X = da.from_array(X, (5, 600)) if chunked else X
    bound = ss.bounds.tightest(X, structure)
    assert truth < bound < ss.bounds.moments(X, structure) / 2
    assert bound == pytest.approx(by_columns, rel=1e-4)
    assert ss.bounds.compare(X, structure, draws=256)["tightest"] == pytest.approx(bound)


def designs(rng):
    tall, groups = rng.standard_normal((1000, 20)), ss.Groups.from_sizes([40] * 15)
    yield "tall", tall, ss.L1(), 1.02
    yield "wide", rng.standard_normal((150, 200)), ss.L1(), 1.1
    yield "one factor", tall + 5 * rng.standard_normal((1000, 1)), ss.L1(), 1.1
    yield "few rows", rng.standard_normal((40, 5)) @ rng.standard_normal((5, 600)), groups, 1.15


def test_each_route_beats_moments_on_its_kind_of_design(rng):
    for name, X, structure, most in designs(rng):
        truth = ss.rademacher_complexity(X, structure, draws=2**15, rng=0)
        bound = ss.bounds.tightest(X, structure)
        assert truth.lower(1e-3) < bound < min(most * truth.estimate, 0.97 * ss.bounds.moments(X, structure)), name


@pytest.mark.parametrize("rows", [9, 25, 200])
def test_storage_scale_and_idle_columns_do_not_matter(rows, rng):
    X, groups = rng.integers(0, 3, (rows, 6)).astype(float), ss.Groups([0, 0, 1, 1, 1, 2])
    X[:, [1, 5]] = 0
    X.flags.writeable = False
    bound = ss.bounds.tightest(X, groups)
    assert bound < ss.bounds.moments(X, groups)
    for form in (sparse.csr_array, sparse.csc_array, np.asfortranarray, np.float32, np.int8):
        assert_allclose(ss.bounds.tightest(form(X), groups), bound)
    for scale in (2.0**-900, 2.0**900):
        assert_allclose(ss.bounds.tightest(X * scale, groups), bound * scale)
    assert ss.bounds.tightest(0 * X, groups) == 0
    assert ss.bounds.tightest(X, ss.Groups([0, 0, 1, 1, 1, 2], [1, 0, 1])) == np.inf
    with pytest.raises(ValueError, match="X"):
        ss.bounds.tightest(X * np.nan, groups)


def test_where_no_theorem_applies_it_is_moments(rng, monkeypatch):
    X, lasso, kernels = rng.standard_normal((100, 5)), ss.L1(), ss.Kernels([ss.kernels.Gaussian()])
    cases = [
        (X, lasso, 1.5),
        (X, kernels, 1),
        (da.from_array(X, 50), lasso, 1),
        (ss.Accumulator(lasso).add(X), lasso, 1),
    ]
    for A, structure, q in cases:
        assert ss.bounds.tightest(A, structure, q=q) == ss.bounds.moments(A, structure, q=q)
    for limit in ("BOUND_ENTRIES", "BOUND_WORK"):
        assert ss.bounds.tightest(X, lasso) < ss.bounds.moments(X, lasso)
        with monkeypatch.context() as patch:
            patch.setattr(ss.limits, limit, 499)
            assert ss.bounds.tightest(X, lasso) == ss.bounds.moments(X, lasso)
            assert "tightest" not in ss.bounds.compare(X, lasso).bounds


def test_compare_leaves_out_what_would_take_seconds(rng):
    X = rng.standard_normal((4000, 1000), np.float32)
    assert routes.Routes(sample_of(X, ss.L1()), np.inf).work > routes.SECOND
    assert "tightest" not in ss.bounds.compare(X, ss.L1(), draws=256).bounds
    assert "least of all" in repr(ss.bounds.compare(X[:200, :20], ss.L1(), draws=256))
