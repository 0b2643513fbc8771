"""The samplers against enumeration, and against the sign vectors written out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hadamard
import structsparse as ss
import twins

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("layout", twins.LAYOUTS)
@pytest.mark.parametrize("kind", twins.KINDS)
def test_draws_are_dual_norms_of_signed_sums(kind, layout, rng):
    n = 41 if twins.KINDS.index(kind) % 2 else 301
    X, case = twins.exact_in_float32(rng, n, 75), twins.make_case(kind, 75, rng)
    X[:, 3], X[:, 5] = 0, X[:, 5] + 64
    signs, multipliers = hadamard.signs(n, 256, 5), rng.standard_normal(n)
    for q, center, rows in [
        (1, False, None),
        (1.5, True, multipliers),
        (1.3, True, None),
        (np.inf, False, multipliers),
    ]:
        seen = (X - center * X.mean(0)) * (1 if rows is None else rows[:, None])
        options = {"q": q, "center": center, "multipliers": rows, "rng": 5}
        found = ss.rademacher_complexity(twins.LAYOUTS[layout](X), case.structure, draws=256, **options)
        assert_allclose(found.samples, 2 / n * twins.dual_norms(signs @ seen, case.operators, q), rtol=1e-10)
        assert_allclose(
            found.upper(0.3), ss.rademacher_complexity(seen, case.structure, q=q, draws=256, rng=5).upper(0.3)
        )
        independent = ss.rademacher_complexity(
            twins.LAYOUTS[layout](X), case.structure, draws=20, method="iid", **options
        )
        plain = ss.rademacher_complexity(seen, ss.Operators(case.operators), q=q, draws=20, method="iid", rng=5)
        assert_allclose([*independent.samples, independent.upper(0.5)], [*plain.samples, plain.upper(0.5)])


@pytest.mark.parametrize(
    ("asked", "made"),
    [
        (1, 256),
        (300, 512),
        (1024, 1024),
        (2000, 2048),
        (4096, 4096),
        (4097, 8192),
        (2**14, 2**14),
        (40000, 65536),
    ],
)
def test_every_transform_size(asked, made, rng):
    X, case = rng.standard_normal((30, 19)), twins.make_case("overlap", 19, rng)
    found = hadamard.in_float64(X, case.structure, draws=asked, rng=1)
    assert found.draws == made
    assert_allclose(found.samples, 2 / 30 * twins.dual_norms(hadamard.signs(30, made, 1) @ X, case.operators))


@pytest.mark.parametrize("layout", ["C", "F", "CSR"])
@pytest.mark.parametrize("shape", ["one group", "scattered", "few open sets", "narrow", "wide", "wedge"])
def test_groups_that_span_tasks_and_threads(shape, layout, rng):
    d = 300 if shape == "narrow" else 2500
    X = rng.standard_normal((150, d))
    groups = {
        "one group": [np.arange(d)],
        "scattered": np.split(rng.permutation(d), [1, 700, 710, 2000]),
        "few open sets": [np.arange(j, j + 100) for j in range(0, d - 99, 40)],
    }.get(shape, [rng.choice(d, 20, replace=False) for _ in range(2500 if shape == "narrow" else 700)])
    squares = (hadamard.signs(150, 4096, 2) @ X) ** 2
    sums = (
        squares.cumsum(1) / np.arange(1, d + 1)
        if shape == "wedge"
        else np.array([squares[:, g].sum(1) for g in groups]).T
    )
    structure = ss.Wedge() if shape == "wedge" else ss.Groups(groups, uncovered="drop")
    for q, expected in [(1, sums.max(1)), (2, sums.sum(1))]:
        given, exact = twins.LAYOUTS[layout](X), 2 / 150 * np.sqrt(expected)
        for sample in (hadamard.in_float64, ss.rademacher_complexity):
            one, three = (sample(given, structure, q=q, rng=2, workers=w) for w in (1, 3))
            assert_array_equal([*one.samples, one.upper(0.1)], [*three.samples, three.upper(0.1)])
            # The narrow groups have so few columns that their signed sums are kept, in float64.
            if sample is hadamard.in_float64 or shape == "narrow":
                assert_allclose(one.samples, exact)
            else:
                hadamard.assert_within_allowance(one, exact)


@pytest.mark.parametrize("n", [1, 2, 6, 13, 15])
def test_enumeration(n, rng):
    X, case = rng.standard_normal((n, 7)), twins.make_case("overlap", 7, rng)
    found, truth = (
        ss.rademacher_complexity(X, case.structure, method="exact"),
        twins.enumerated(X, case.operators),
    )
    assert_allclose([found.estimate, found.upper(0.01), found.lower(0.01)], truth.mean())
    assert_allclose(found.quantile([0, 1]), [truth.min(), truth.max()])
    assert ss.rademacher_complexity(X, case.structure).method == ("exact" if n <= 13 else "hadamard")


@pytest.mark.parametrize("method", ["hadamard", "iid"])
@pytest.mark.parametrize("tails", ["standard_normal", "standard_cauchy"])
def test_mean_variance_and_coverage(tails, method, rng):
    X, case = getattr(rng, tails)((12, 8)), twins.make_case("groups", 8, rng)
    truth = twins.enumerated(X, case.operators)
    runs = [ss.rademacher_complexity(X, case.structure, method=method, draws=256, rng=seed) for seed in range(600)]
    estimates, variance = np.array([run.estimate for run in runs]), truth.var() / 256
    assert abs(estimates.mean() - truth.mean()) < 4 * np.sqrt(variance / 600)
    assert_allclose([estimates.var(), np.mean([run.stderr**2 for run in runs])], variance, rtol=0.35)
    assert np.mean([run.upper(0.1) < truth.mean() for run in runs]) <= 0.1
    assert np.mean([run.lower(0.1) > truth.mean() for run in runs]) <= 0.1
    assert np.mean([run.upper(0.1) - run.lower(0.1) for run in runs]) < 0.6 * truth.mean()


@pytest.mark.parametrize("method", ["hadamard", "iid"])
@pytest.mark.parametrize("sharp", [False, True])
def test_coverage_at_q_two_on_identical_columns(sharp, method, rng):
    """The largest single norm is no stand-in for the sensitivity here."""
    column = rng.standard_normal((12, 1))
    truth = np.sqrt(200) * twins.enumerated(column, [np.eye(1)]).mean()
    options = {"q": 2, "draws": 256, "method": method, "sharp": sharp}
    assert all(
        ss.rademacher_complexity(np.tile(column, 200), ss.L1(), rng=s, **options).upper(0.005) >= truth
        for s in range(150)
    )


def test_sharp_narrows_the_limits(rng):
    X, groups = rng.standard_normal((500, 100)), ss.Groups(np.arange(100) // 10)
    plain, sharp = (ss.rademacher_complexity(X, groups, rng=0, sharp=flag) for flag in (False, True))
    assert plain.lower(0.01) < sharp.lower(0.01) < plain.estimate < sharp.upper(0.01) < plain.upper(0.01)


@pytest.mark.parametrize("method", ["hadamard", "iid"])
@pytest.mark.parametrize("form", ["callable", "precomputed", "transposed float32"])
def test_linear_kernels_sample_as_groups(form, method, rng):
    X, multipliers = twins.exact_in_float32(rng, 1100, 6), rng.standard_normal(1100)
    kernels = [ss.kernels.Linear(columns=[0, 1]), lambda A, B: A[:, 2:] @ B[:, 2:].T]
    grams = np.array([kernel(X, X) for kernel in kernels])
    grams = grams if form == "precomputed" else grams.astype(np.float32).transpose(0, 2, 1)
    problem = (X, ss.Kernels(kernels)) if form == "callable" else (grams, ss.Kernels("precomputed"))
    for options in ({}, {"q": 1.5, "center": True, "multipliers": multipliers, "workers": 2}):
        options = options | {"method": method, "draws": 256, "rng": 3}
        ours, theirs = (
            ss.rademacher_complexity(*each, **options) for each in (problem, (X, ss.Groups.from_sizes([2, 4])))
        )
        assert_allclose(ours.samples, theirs.samples, rtol=1e-8)
        # The limits of a centred kernel also allow for its rounding.
        assert_allclose(ours.upper(0.1), theirs.upper(0.1), rtol=0.05 if options.get("center") else 1e-8)


def test_a_sum_of_groups_gives_a_surrogate(rng):
    X, structure = rng.standard_normal((6, 5)), ss.SumOfGroups([[0, 1, 2], [2, 3], [3, 4, 0]])
    found = ss.rademacher_complexity(X, structure)
    assert found.is_surrogate and found.estimate >= ss.dual_norm(twins.all_signs(6) @ X, structure).mean() / 3
    with pytest.raises(ValueError, match="surrogate"):
        found.lower(0.1)
    with pytest.raises(ValueError, match="q = 1"):
        ss.rademacher_complexity(X, structure, q=2)


def test_weights_of_zero_and_infinity(rng):
    X = rng.standard_normal((30, 3))
    unbounded = ss.rademacher_complexity(X, ss.L1([1, 0, 1]))
    assert unbounded.estimate == unbounded.upper(0.1) == unbounded.quantile(0.5) == np.inf
    assert set(ss.bounds.compare(X, ss.L1([1, 0, 1])).bounds.values()) == {np.inf}
    dropped, smaller = (
        ss.rademacher_complexity(X, ss.L1([1, 1, np.inf]), rng=0),
        ss.rademacher_complexity(X[:, :2], ss.L1(), rng=0),
    )
    assert_allclose(dropped.samples, smaller.samples)
    assert ss.rademacher_complexity(X, ss.L1([np.inf] * 3)).upper(0.1) == 0


def test_seeds_and_results(rng):
    X = sparse.random(40, 9, 0.5, random_state=rng)
    first, again = (ss.rademacher_complexity(X, ss.L1(), rng=np.random.RandomState(1)) for _ in range(2))
    assert_array_equal(first.samples, again.samples)
    assert (
        ss.rademacher_complexity(X, ss.L1(), rng=rng).estimate != ss.rademacher_complexity(X, ss.L1(), rng=rng).estimate
    )
    restored = pickle.loads(pickle.dumps(first))
    assert restored.upper(0.1) == first.upper(0.1) and not restored.samples.flags.writeable
    assert "4096 (hadamard)" in repr(restored)
