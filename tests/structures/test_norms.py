"""The kernels against their NumPy twins, and one set of laws for every structure."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
import twins

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("layout", twins.LAYOUTS)
@pytest.mark.parametrize("kind", twins.KINDS)
def test_every_layout_at_odd_sizes(kind, layout, rng):
    for n, d in [(1, 1), (3, 9), (37, 21), (18, 67)]:
        X, case = twins.exact_in_float32(rng, n, d), twins.make_case(kind, d, rng)
        given_X = twins.LAYOUTS[layout](X)
        before = pickle.dumps(given_X)
        assert_allclose(ss.hs_norms(given_X, case.structure), twins.hs_norms(X, case.operators), rtol=1e-12)
        for q in (1, 1.3, 1.5, 2, np.inf):
            assert_allclose(
                ss.dual_norm(given_X, case.structure, q=q), twins.dual_norms(X, case.operators, q), rtol=1e-12
            )
        assert pickle.dumps(given_X) == before


@pytest.mark.parametrize("scale", [1e-300, 1e-150, 1e150, 1e300])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_extreme_scales(kind, scale, rng):
    X, structure = twins.exact_in_float32(rng, 20, 11), twins.make_case(kind, 11, rng).structure
    calls = [
        lambda X: ss.hs_norms(X, structure),
        lambda X: ss.dual_norm(X, structure, q=1.5),
        lambda X: ss.dual_norm(sparse.csr_array(X), structure),
        lambda X: ss.norm(X[0], structure),
        lambda X: ss.rademacher_complexity(X, structure, rng=0, draws=256).samples,
        lambda X: ss.rademacher_complexity(X, structure, rng=0, draws=64, method="iid", center=True).upper(0.1),
        lambda X: ss.bounds.finite_family(X, structure),
        lambda X: ss.bounds.subgaussian(X, structure),
    ]
    for call in calls + [lambda X: ss.bounds.moments(X, structure)] * (scale > 1e-200):
        assert_allclose(call(X * scale) / scale, call(X), rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["runs", "l1", "groups", "overlap", "cone", "wedge"])
def test_dual_norms_of_more_rows_than_a_block(kind, order, dtype, rng):
    X = twins.exact_in_float32(rng, 2048 + 45, 27)
    runs = np.split(np.arange(27), [1, 2, 21])
    case = (
        twins.Case(ss.Groups(runs), twins.projections(runs, 27)) if kind == "runs" else twins.make_case(kind, 27, rng)
    )
    X[5] = 0
    for q in (1, 1.5):
        found = ss.dual_norm(np.asarray(X, dtype, order), case.structure, q=q)
        assert_allclose(found, twins.dual_norms(X, case.operators, q), rtol=1e-12)
    X[2050, 26] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2050, column 26"):
        ss.dual_norm(np.asarray(X, dtype, order), case.structure)


@pytest.mark.parametrize("d", [200_000, 1_100_000])
def test_rows_too_wide_to_fill_the_lanes(d, rng):
    Z, weights = rng.standard_normal((6, d), np.float32), rng.uniform(1, 2, 2)
    expected = np.sqrt(np.sum((np.linalg.norm(Z.reshape(6, -1, 2).astype(float), axis=1) / weights) ** 2, axis=1))
    assert_allclose(ss.dual_norm(Z, ss.Groups(np.arange(d) % 2, weights), q=2), expected, rtol=1e-12)


def test_columns_of_very_different_scales(rng):
    X, scales = rng.standard_normal((30, 4)), np.array([1e-200, 1e200, 1, 1e-170])
    assert_allclose(ss.hs_norms(X * scales, ss.L1()), np.linalg.norm(X, axis=0) * scales)
    scales = np.array([1e-90, 1e90, 1, 1e-70])
    ours, plain = (ss.rademacher_complexity(*problem, rng=0) for problem in [(X * scales, ss.L1(scales)), (X, ss.L1())])
    assert_allclose(ours.samples, plain.samples)


@pytest.mark.parametrize("order", "CF")
def test_workers_give_identical_bits(order, rng):
    X, structure = (
        np.asarray(rng.standard_normal((5000, 900)), order=order),
        ss.Groups(rng.integers(70, size=900)),
    )
    for function in (ss.hs_norms, ss.dual_norm):
        assert_array_equal(function(X, structure), function(X, structure, workers=3))
    assert_allclose(ss.hs_norms(X, ss.L1(), workers=-1), np.linalg.norm(X, axis=0))


@given(
    kind=st.sampled_from(twins.KINDS),
    d=st.integers(1, 12),
    q=st.sampled_from([1, 1.05, 1.5, 2]),
    seed=st.integers(0, 2**32),
)
def test_laws(kind, d, q, seed):
    rng = np.random.default_rng(seed)
    case = twins.make_case(kind, d, rng)
    a, b, z = rng.standard_normal((3, d))
    a *= rng.random(d) < 0.7

    def norm(beta):
        return ss.norm(beta, case.structure, q=q)

    assert norm(np.zeros(d)) == 0 < norm(b)
    assert_allclose(norm(-3 * a), 3 * norm(a), rtol=2e-6)
    assert norm(a + b) <= (norm(a) + norm(b)) * (1 + 2e-6)
    assert z @ a <= norm(a) * ss.dual_norm(z, case.structure, q=q) * (1 + 1e-12)
    assert_allclose(norm(a), ss.norm(a, ss.Operators(case.operators), q=q), rtol=2e-6)
    # Hölder's inequality is an equality at the dual norm's gradient.
    sizes = np.array([np.linalg.norm(z @ M) for M in case.operators])
    shares = sizes == sizes.max() if q == 1 else (sizes / sizes.max()) ** (twins.conjugate(q) - 2)
    partner = sum(share * M @ (z @ M) for share, M in zip(shares, case.operators, strict=True))
    assert_allclose(z @ partner, norm(partner) * ss.dual_norm(z, case.structure, q=q), rtol=2e-6)


@pytest.mark.parametrize("q", [1, 1.5])
@pytest.mark.parametrize("kind", twins.KINDS)
def test_parts_add_up_and_attain_the_upper_end(kind, q, rng):
    case, beta = twins.make_case(kind, 9, rng), rng.standard_normal(9)
    found = ss.decompose(beta, case.structure, q=q)
    # For groups, a part is in the units of beta: the paper's v divided by the weight.
    in_units_of_beta = kind != "cone" and "operators" not in kind
    parts = [part / (M.max() if in_units_of_beta else 1) for part, M in zip(found.parts, case.operators, strict=True)]
    assert_allclose(sum(M @ v for M, v in zip(case.operators, parts, strict=True)), beta, atol=1e-12)
    assert_allclose(np.linalg.norm([np.linalg.norm(v) for v in parts], q), found.upper)


def test_orthogonal_ranges_take_one_step(rng):
    basis, beta = np.linalg.qr(rng.standard_normal((6, 6)))[0], rng.standard_normal(6)
    matrices = [(part * rng.uniform(1, 3, 2)) @ part.T for part in np.split(basis, 3, axis=1)]
    found = ss.decompose(beta, ss.Operators(matrices))
    assert found.n_iter == 1
    assert_allclose([found.lower, found.upper], sum(np.linalg.norm(np.linalg.pinv(M, 1e-10) @ beta) for M in matrices))


def test_a_wide_bracket_warns_and_is_still_valid(rng):
    structure, beta = twins.make_case("overlap", 30, rng).structure, rng.standard_normal(30)
    with pytest.warns(ss.ConvergenceWarning, match="only known to lie"):
        rough = ss.decompose(beta, structure, max_iter=2)
    assert not rough.converged and rough.lower < ss.norm(beta, structure) < rough.upper


def test_q_above_two_by_hand():
    assert_allclose(ss.norm([3, 4, 12], ss.Groups([0, 0, 1]), q=np.inf), 12)
    # The shared column is split evenly between the two groups.
    assert_allclose(ss.norm([3, 8, 3], ss.Groups([[0, 1], [1, 2]]), q=3), 5 * 2 ** (1 / 3), rtol=1e-6)


def test_weights_of_zero_and_infinity():
    structure = ss.Groups([[0, 1], [1, 2], [3]], [0, 2, np.inf])
    assert_allclose(ss.norm([5, 7, 3, 0], structure), 6)
    assert ss.norm([0, 0, 0, 1], structure) == np.inf
    assert ss.dual_norm([0, 0, 3, 9], structure) == 1.5
    assert ss.dual_norm([1, 0, 3, 9], structure) == np.inf


def test_repeated_dual_norms_of_one_vector():
    structure, z = ss.L1(), np.array([3.0, -4.0, 1.0])
    assert [ss.dual_norm(v, structure) for v in (z, z, z[:1], z[::2], z[::2])] == [4, 4, 3, 3, 3]
    with pytest.raises(ValueError, match="z contains NaN"):
        ss.dual_norm(z[:2] * np.nan, structure)


def test_the_wedge_is_linear_in_d():
    beta = 1 / np.arange(1.0, 300_001)
    assert_allclose(ss.norm(beta, ss.Wedge()), beta.sum())
    assert_allclose(ss.norm(beta[::-1], ss.Wedge()), np.sqrt(len(beta)) * np.linalg.norm(beta))
    assert_allclose(ss.dual_norm(beta[::-1], ss.Wedge()), np.sqrt(np.mean(beta**2)))


@given(seed=st.integers(0, 2**32), d=st.integers(2, 12))
def test_sum_of_groups_laws(seed, d):
    rng = np.random.default_rng(seed)
    groups, (beta, z) = twins.overlapping_groups(d, rng), rng.standard_normal((2, d))
    structure = ss.SumOfGroups(groups)
    assert_allclose(ss.norm(beta, structure), sum(np.linalg.norm(beta[group]) for group in groups))
    assert z @ beta <= ss.norm(beta, structure) * ss.dual_norm(z, structure)
    assert (
        ss.dual_norm(z, structure)
        <= ss.hs_norms([z], structure).max() * (1 + 1e-12)
        <= ss.dual_norm(z, ss.Groups(groups)) * 1.01
    )


@pytest.mark.parametrize("q", [1, 1.5, np.inf])
def test_kernel_norms_take_dual_coefficients(q, rng):
    X, coefs = rng.standard_normal((9, 6)), rng.standard_normal((2, 9))
    kernels, groups = (
        ss.Kernels([ss.kernels.Linear(columns=c) for c in ([0, 1], [2, 3, 4, 5])]),
        ss.Groups.from_sizes([2, 4]),
    )
    beta = np.r_[coefs[0] @ X[:, :2], coefs[1] @ X[:, 2:]]
    for function in (ss.norm, ss.dual_norm):
        assert_allclose(function(coefs, kernels, q=q, X=X), function(beta, groups, q=q))
    with pytest.raises(ValueError, match="X="):
        ss.norm(coefs, kernels)
