"""No bound is below the truth; each erratum's counterexample; known limits."""

import itertools
from inspect import signature

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, sparse

import structsparse as ss
import twins
from structsparse import formulas
from structsparse_ext._bounds import gaussian_moments

ENTRIES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "positive": lambda rng, shape: rng.random(shape) * 1e-3,
}


@given(
    kind=st.sampled_from(twins.KINDS),
    entries=st.sampled_from(sorted(ENTRIES)),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 12)),
    q=st.sampled_from([1, 1, 1.01, 1.2, 1.5, 2, 3, np.inf]),
    seed=st.integers(0, 2**32),
)
def test_no_bound_is_below_the_enumerated_complexity(kind, entries, shape, q, seed):
    rng = np.random.default_rng(seed)
    X, case = ENTRIES[entries](rng, shape), twins.make_case(kind, shape[1], rng)
    truth, table = twins.enumerated(X, case.operators, q).mean(), ss.bounds.compare(X, case.structure, q=q)
    assert min(table.bounds.values()) >= truth
    assert table["moments"] <= min(value for name, value in table.bounds.items() if name != "tightest") * (1 + 1e-9)
    assert ss.bounds.tightest(X, case.structure, q=q) == pytest.approx(min(table.bounds.values()), rel=1e-9)
    for name, value in table.bounds.items():
        options = {"q": q} if name.startswith(("lq", "moments")) else {}
        options |= {"sharp": True} if name.endswith("_sharp") else {}
        assert_allclose(
            getattr(ss.bounds, name.removesuffix("_sharp"))(sparse.csr_array(X), case.structure, **options),
            value,
        )


@given(seed=st.integers(0, 2**32), offset=st.floats(0.1, 20), p=st.floats(2, 30), t=st.floats(0.1, 10))
def test_lemmas_against_enumeration(seed, offset, p, t):
    A = np.random.default_rng(seed).standard_normal((5, 8, 2))
    sizes, hs = np.linalg.norm(twins.all_signs(8) @ A, axis=2), np.linalg.norm(A, axis=(1, 2))
    supremum, lp = sizes.max(0).mean(), np.linalg.norm(sizes, p, axis=0).mean()
    assert supremum <= formulas.expected_supremum(hs=hs, sharp=True) <= formulas.expected_supremum(hs=hs)
    assert supremum <= min(
        formulas.expected_supremum_split(hs=hs, offset=offset), formulas.expected_supremum_moments(hs=hs)
    )
    for lemma in (formulas.expected_lp, formulas.expected_lp_finite_family):
        assert lp <= lemma(hs=hs, p=p, sharp=True) <= lemma(hs=hs, p=p)
    assert sizes[0].mean() <= formulas.expected_norm(hs=hs[0])
    assert np.mean(sizes[0] >= sizes[0].mean() + t) <= formulas.norm_deviation_tail(t=t, hs=hs[0])
    assert np.mean(sizes[0] > t) <= formulas.norm_tail(t=t, hs=hs[0], r=offset)
    assert integrate.quad(lambda u: np.exp(-(u**2) / 18), t, np.inf)[0] <= formulas.gaussian_tail_integral(
        scale=3, start=t
    )


def test_distribution_level_bounds(rng):
    X = rng.choice([-1.0, 1.0], (10, 40))
    truth, sizes = (
        twins.enumerated(X, twins.projections(np.arange(40)[:, None], 40)).mean(),
        {"x_bound": 1, "n": 10},
    )
    for bound, more in [
        (formulas.expected_finite_family, {"count": 40}),
        (formulas.expected_second_moment, {"second_moment": 40}),
    ]:
        assert truth <= bound(**sizes, **more, sharp=True) < bound(**sizes, **more)
    assert_allclose(formulas.expected_second_moment(x_bound=3, second_moment=4, n=8, sharp=True), 2)
    corners = 2 / 10 * (twins.all_signs(10) @ X).max(1).mean()
    assert (
        corners
        <= formulas.rademacher_entropy(entropy_bound=np.log(40), **sizes)
        <= formulas.rademacher_l1(d=40, w_bound=1, **sizes)
    )
    assert_allclose(
        formulas.risk(empirical=0.1, lipschitz=2, rademacher=0.1, n=50, delta=np.exp(-1), expected=True), 0.4
    )


def test_sample_size_is_the_first_that_suffices():
    n = formulas.sample_size(formulas.expected_finite_family, target=0.1, x_bound=1, count=1000)
    assert n == np.ceil(8 * (2 + np.sqrt(np.log(1000))) ** 2 / 0.01) == 17137
    with pytest.raises(ValueError, match="never falls"):
        formulas.sample_size(formulas.risk, target=0.1, empirical=0.2, lipschitz=1, rademacher=0, delta=0.1)


def test_a_tail_covers_the_operators_left_out(rng):
    X, weights = rng.uniform(-1, 1, (50, 400)), np.arange(1.0, 401)
    for bound, head in itertools.product((ss.bounds.dimension_free, ss.bounds.subgaussian), (1, 20)):
        with_tail = bound(X[:, :head], ss.L1(weights[:head]), tail=50 / head)
        assert bound(X[:, :head], ss.L1(weights[:head])) < bound(X, ss.L1(weights)) <= with_tail


def test_known_limits(rng):
    X, groups = rng.standard_normal((20, 12)), ss.Groups(np.arange(12) // 3)
    for bound in (ss.bounds.moments, ss.bounds.lq_finite_family):
        assert_allclose(bound(X, groups, q=1 + 1e-9), bound(X, groups, q=1), rtol=1e-6)
    assert_allclose(ss.bounds.subgaussian(X, ss.Euclidean()), np.linalg.norm(X) / 10)
    zero = ss.bounds.compare(0 * X, groups)
    assert zero.bounds == dict.fromkeys(zero.bounds, 0) | {"second_moment": 2 / np.sqrt(20)}
    assert "nan" not in repr(zero)


def test_moments_of_large_operators_fall_back_on_bounds(rng, monkeypatch):
    X, prefixes = rng.standard_normal((200, 150)), [range(k) for k in range(1, 151)]
    exact = ss.bounds.moments(X, ss.Groups(prefixes, "sqrt_size"))
    assert exact <= ss.bounds.moments(X, ss.Wedge()) <= 1.01 * exact
    monkeypatch.setattr(ss.limits, "SPECTRUM_SIDE", 1)
    assert 1.2 * exact < ss.bounds.moments(X, ss.Groups(prefixes, "sqrt_size")) <= ss.bounds.subgaussian(X, ss.Wedge())


def test_kernel_bounds_are_those_of_their_features(rng):
    X, entries = rng.standard_normal((400, 4)), []

    def counted(A, B):
        entries.append(len(A) * len(B))
        return A[:, 2:] @ B[:, 2:].T

    kernels, groups = ss.Kernels([ss.kernels.Linear(columns=[0, 1]), counted]), ss.Groups([0, 0, 1, 1])
    assert_allclose(ss.bounds.subgaussian(X, kernels), ss.bounds.subgaussian(X, groups))
    assert sum(entries) <= 8 * 400
    for q in (1, 1.5):
        expected = ss.bounds.compare(X, groups, q=q).bounds
        expected.pop("tightest", None)  # it needs the features themselves
        assert ss.bounds.compare(X, kernels, q=q).bounds == pytest.approx(expected)


def test_erratum_1_corollary_3_on_small_data(rng):
    X = 1e-3 * rng.standard_normal((8, 3))
    assert np.log(np.sum(X**2) / 8) < 0
    assert ss.bounds.dimension_free(X, ss.L1()) <= ss.bounds.second_moment(X, ss.L1()) < np.inf


def test_erratum_2_eq_4_does_not_bound_a_single_sample():
    found = ss.rademacher_complexity(twins.all_signs(16).T, ss.L1(), draws=256, rng=0)
    assert found.samples.min() == 2 > formulas.expected_second_moment(x_bound=1, second_moment=1, n=16)
    assert np.isfinite(formulas.expected_second_moment(x_bound=1, second_moment=0.25, n=16))


def test_erratum_3_cones_need_the_square_root():
    X, cone = np.eye(12), ss.Cone(np.ones((1, 12)))
    truth = ss.rademacher_complexity(X, cone).estimate
    assert_allclose(truth, 1 / 6)
    assert ss.bounds.dimension_free(X, ss.Operators([np.eye(12) / 12])) < truth <= ss.bounds.dimension_free(X, cone)


def test_erratum_4_the_lemmas_need_independence():
    """For a random row of a Hadamard matrix, with the rows as operators, the left side is n."""
    for n, lemma, p in [
        (32, formulas.expected_supremum, None),
        (128, formulas.expected_lp, 4),
        (128, formulas.expected_lp_finite_family, 20),
    ]:
        rows = linalg.hadamard(n)
        left = np.linalg.norm(rows @ rows.T, p or np.inf, axis=1).mean()
        assert lemma(hs=np.linalg.norm(rows, axis=1), **({"p": p} if p else {})) < left


def test_errata_5_6_and_12_the_sharper_constants(rng):
    terms = {"empirical": 0, "lipschitz": 1, "rademacher": 0, "n": 100, "delta": 0.05}
    assert_allclose(formulas.risk(**terms, sharp=True) / formulas.risk(**terms), 0.6, atol=0.01)
    X = rng.standard_normal((9, 5))
    assert_allclose(ss.bounds.lq_finite_family(X, ss.L1(), q=1, sharp=True), ss.bounds.dimension_free(X, ss.L1()))
    # With a linear loss the minimiser is the mean over 2 * ridge, so the halved bound can be checked.
    distances = np.abs(rng.choice([-1, 1], (2000, 50)).mean(1)) / (2 * 0.3)
    assert np.mean(distances > formulas.stability(gradient_bound=1, ridge=0.3, n=50, delta=0.1, sharp=True)) <= 0.1


def test_erratum_7_duplicates_count():
    once, twice = ss.Groups([[0, 1]]), ss.Groups([[0, 1], [0, 1]])
    assert_allclose(ss.norm([3, 4], twice, q=2), ss.norm([3, 4], once, q=2) / np.sqrt(2))
    assert ss.bounds.compare(np.eye(2), twice).effective_operators == 2


def test_erratum_8_the_margin_bound():
    truth = ss.rademacher_complexity(np.eye(12), ss.L1(), q=3).estimate
    assert truth > 2 * np.sqrt(0.5 / 12)
    with pytest.raises(ValueError, match="2 <= p < inf"):
        formulas.margin_risk(margin_error=0, margin=1, p=1.5, w_bound=1, x_bound=1, n=12, delta=0.1)
    assert list(formulas.ramp(values=[-1, 0, 1, 3], margin=2)) == [1, 1, 0.5, 0]


def test_erratum_9_the_sharp_cover_has_short_codes(rng):
    X, w = rng.standard_normal((40, 30)), rng.standard_normal(30)
    X, w, centre, steps = X / np.linalg.norm(X, axis=1, keepdims=True), w / np.linalg.norm(w), np.zeros(30), 0
    while (errors := np.abs(X @ (w - centre))).max() > 0.1:
        centre, steps = (
            centre + 0.1 * X[errors.argmax()] * np.sign(X[errors.argmax()] @ (w - centre)),
            steps + 1,
        )
    sizes = {"p": 2, "w_bound": 1, "x_bound": 1, "eps": 0.1, "n": 40}
    assert 0 < steps * np.log(81) <= formulas.log_cover_lp(**sizes, sharp=True) < formulas.log_cover_lp(**sizes) / 36


def test_erratum_10_the_covering_margin_bound():
    assert_allclose(
        optimize.brentq(lambda rate: formulas.covering_margin_alpha(rate=rate) - 1, 0.1, 2),
        0.76269,
        atol=1e-5,
    )
    sizes = {"margin_error": 0, "margin": 0.5, "n": 100, "delta": 0.1}
    with pytest.raises(TypeError, match="constant"):
        formulas.covering_margin_risk(**sizes, rate=0.5)
    with pytest.raises(ValueError, match="alpha < 1"):
        formulas.covering_margin_risk(**sizes, rate=0.8, constant=1)


def test_erratum_11_sauer_needs_enough_rows():
    with pytest.raises(ValueError, match="n >= support"):
        formulas.log_cover_l0(support=5, d=5, n=2)
    assert (np.e * 2 / 6) ** 6 < 4 == pytest.approx(np.exp(formulas.log_cover_l0(support=5, d=5, n=2, sharp=True)))


def test_theorem_11_names_its_condition():
    for q in (1, 2.5):
        with pytest.raises(ValueError, match="1 < q <= 2"):
            ss.bounds.lq(np.eye(2), ss.L1(), q=q)


def test_compare_renders(rng):
    table = ss.bounds.compare(rng.standard_normal((30, 4)), ss.L1(), rng=0)
    for text in (repr(table), table._repr_html_()):
        assert f"{table['moments'] / table.complexity.estimate:.2f}x" in text and "effective" in text


LINEAR = {"w_bound": 2, "x_bound": 3}
FALLING = {
    "binomial_upper": {"errors": 37, "delta": 0.05},
    "covering_margin_risk": {"margin_error": 0.01, "margin": 0.5, "rate": 0.5, "constant": 1, "delta": 0.05},
    "expected_finite_family": {"x_bound": 1, "count": 10},
    "expected_second_moment": {"x_bound": 1, "second_moment": 10},
    "margin_risk": {"margin_error": 0.01, "margin": 0.5, "p": 2, "delta": 0.05, **LINEAR},
    "rademacher_entropy": {"entropy_bound": 2, "x_bound": 1},
    "rademacher_l1": {"d": 50, **LINEAR},
    "rademacher_lp": {"p": 3, **LINEAR},
    "risk": {"empirical": 0.01, "lipschitz": 1, "rademacher": 0.01, "delta": 0.05},
    "stability": {"gradient_bound": 1, "ridge": 0.1, "delta": 0.05},
}
COVERS = {
    "log_cover_entropy": {"entropy_bound": 1, "eps": 0.5, **LINEAR},
    "log_cover_l0": {"support": 4, "d": 100},
    "log_cover_l1": {"d": 100, "eps": 0.5, **LINEAR},
    "log_cover_lp": {"p": 2, "eps": 0.5, **LINEAR},
}


@pytest.mark.parametrize("target", [0.5, 0.05])
@pytest.mark.parametrize(
    "name", [name for name in formulas.__all__ if "n" in signature(getattr(formulas, name)).parameters]
)
def test_sample_size_inverts_every_bound(name, target):
    function = getattr(formulas, name)

    def bound(n):
        return function(n=n, **COVERS[name]) / n if name in COVERS else function(n=n, **FALLING[name])

    n = formulas.sample_size(bound, target=target)
    assert bound(n) <= target < bound(n - 1)


def test_sample_size_starts_where_the_bound_is_defined():
    # 59 trials without a failure are the textbook's proof of 95% reliability at 95% confidence, and 93 with one.
    assert [formulas.sample_size(formulas.binomial_upper, target=0.05, errors=k, delta=0.05) for k in (0, 1)] == [
        59,
        93,
    ]
    assert formulas.sample_size(formulas.binomial_upper, target=1, errors=5, delta=0.05) == 5
    assert formulas.sample_size(formulas.log_cover_l0, target=24, support=4, d=100) == 5
    with pytest.raises(ValueError, match=r"never falls to target = 1: it is 23\.4.* at n = 5"):
        formulas.sample_size(formulas.log_cover_l0, target=1, support=4, d=100)
    with pytest.raises(ValueError, match="support <= d"):
        formulas.sample_size(formulas.log_cover_l0, target=1, support=4, d=3)


@pytest.mark.parametrize("operators", [1, 32, 77])
def test_the_gaussian_moments_are_those_of_chi_squared_laws(operators, rng):
    scales, ranks = rng.uniform(0.1, 1, (2, operators, 1)) * [[[1]], [[9]]]
    each = np.cumprod(scales * (ranks + 2 * np.arange(33)), axis=1)
    expected = [*each.sum(0), np.sum(each[:, -2] ** 0.7 * each[:, -1] ** 0.3)]
    np.testing.assert_allclose(gaussian_moments(scales * ranks, scales, 33, 0.3), expected, rtol=1e-13)
    split = gaussian_moments(scales * ranks * [0.25, 0.75], scales.repeat(2, 1), 33, 0.3)
    np.testing.assert_allclose(split, expected, rtol=1e-13)
