"""Signed sums for any dual norm, operators that do not span, and operators known only by their products."""

import pickle
import tracemalloc
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.linear_model import LogisticRegression

import structsparse as ss
import twins
from structsparse.structures import operators


@pytest.mark.parametrize("method", ["hadamard", "iid", "exact"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array, da.from_array, aslinearoperator])
def test_signed_sums_are_the_draws(form, method, rng):
    X, case = rng.standard_normal((11, 7)) + 1, twins.make_case("overlap", 7, rng)
    options = {"draws": 300, "method": method, "rng": 2}
    signs = ss.signed_sums(np.eye(11), **options)
    assert set(signs.ravel()) == {-1, 1}
    assert_allclose(ss.signed_sums(form(X), **options), signs @ X, atol=1e-12)
    options |= {"center": True, "multipliers": (multipliers := 100 * rng.standard_normal(11))}
    sums = ss.signed_sums(form(X), **options)
    assert_allclose(sums, signs * multipliers @ (X - X.mean(0)), atol=1e-10)
    samples = ss.rademacher_complexity(form(X), case.structure, **options).samples
    assert_allclose(samples, 2 / 11 * twins.dual_norms(sums, case.operators))


def test_signed_sums_over_rounds_threads_maps_and_accumulators(rng, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.int8, (40, 3))
    X[:] = rng.integers(-9, 9, X.shape)
    options = {"draws": 40_000, "rng": 1}
    sums = ss.signed_sums(np.array(X), **options)
    assert_allclose(np.abs(sums).max(1) / 20, ss.rademacher_complexity(X, ss.L1(), **options).samples)
    assert_array_equal(ss.signed_sums(X, workers=2, **options), sums)
    held = ss.Accumulator(ss.L1(), **options).add(X[:9]).add(X[9:])
    held.signed_sums()[:] = 0  # the caller's own array
    assert_array_equal(held.signed_sums(), sums)


def test_signed_sums_refuse():
    for message, call in {
        "NaN at row 1": lambda: ss.signed_sums([[1], [np.nan]]),
        "too large": lambda: ss.signed_sums(np.full((30, 1), 3e307)),
        "draws times columns.*past the limit": lambda: ss.signed_sums(np.ones((30, 300)), draws=2**20),
        "its signed_sums": lambda: ss.signed_sums(ss.Accumulator(ss.L1())),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def assert_sampled_like(structure, matrices, X):
    """Every function that needs only the dual norm, against the matrices written out."""
    assert_allclose(ss.hs_norms(X, structure), twins.hs_norms(X, matrices))
    for q in (1, 1.5):
        expected = twins.dual_norms(X, matrices, q)
        assert_allclose(ss.dual_norm(X, structure, q=q), expected)
        assert_allclose(ss.dual_norm(X[0], structure, q=q), expected[0])
        truth, table = twins.enumerated(X, matrices, q).mean(), ss.bounds.compare(X, structure, q=q)
        assert_allclose(table.complexity.estimate, truth)
        assert min(table.bounds.values()) >= truth
    options = {"draws": 256, "method": "hadamard", "center": True, "multipliers": X[:, 0], "rng": 0}
    expected = 2 / len(X) * twins.dual_norms(ss.signed_sums(X, **options), matrices)
    for form in (X, sparse.csr_array(X), sparse.csc_array(X), da.from_array(X, (4, -1))):
        assert_allclose(ss.rademacher_complexity(form, structure, sharp=True, **options).samples, expected, atol=1e-12)
    held = ss.Accumulator(structure, draws=256, rng=0).add(X[:4])
    held.merge(pickle.loads(pickle.dumps(ss.Accumulator(structure, draws=256, rng=0).add(X[4:], 4))))
    assert_allclose(ss.bounds.moments(held, structure), ss.bounds.moments(X, structure))


def assert_no_norm(structure, X, message):
    y = X[:, 0] > 0
    model = LogisticRegression().fit(X, y)
    for call in (
        lambda: ss.norm(X[0], structure),
        lambda: ss.solve(X, y, structure, 0.1),
        lambda: ss.path(X, y, structure, q=1.5),
        lambda: ss.alpha_max(X, y, structure),
        lambda: ss.certify(model, X, y, structure=structure, method="rademacher"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("kind", ["few columns", "differences", "zero"])
def test_operators_that_do_not_span(kind, form, rng):
    X, differences = rng.standard_normal((9, 6)), np.diff(np.eye(6))
    matrices = {
        "few columns": [rng.standard_normal((6, 2)), np.eye(6, 1)],
        "differences": [differences, differences[:, :3] * 2],
        "zero": [np.zeros((6, 6))],
    }[kind]
    structure = ss.Operators([form(M) for M in matrices])
    assert_sampled_like(structure, matrices, X)
    assert_no_norm(structure, X, "Condition 6")


def test_small_linear_operators_are_matrices(rng):
    matrices = [rng.standard_normal((5, k)) for k in (2, 9)]
    assert ss.Operators([LinearOperator(M.shape, M.dot) for M in matrices]) == ss.Operators(matrices)
    assert ss.Operators(map(aslinearoperator, matrices)) == ss.Operators(matrices)


def test_large_linear_operators_are_only_applied(rng, monkeypatch):
    monkeypatch.setattr(operators, "WRITTEN_OUT", 0)
    monkeypatch.setattr(operators, "SLAB", 0)
    X, matrices = rng.standard_normal((9, 6)), [rng.standard_normal((6, k)) for k in (1, 8, 3)]
    structure = ss.Operators([aslinearoperator(matrices[0]), matrices[1], sparse.csr_array(matrices[2])])
    assert_sampled_like(structure, matrices, X)
    assert_allclose(ss.bounds.moments(X, structure), ss.bounds.moments(X, ss.Operators(matrices)))
    assert_no_norm(structure, X, "need them as dense or sparse matrices")


def test_an_operator_of_20_gigabytes(rng):
    d = 50_000
    X = rng.standard_normal((6, d))
    running_sums = LinearOperator((d, d), lambda v: np.cumsum(v[::-1])[::-1], np.cumsum, dtype=float)
    tracemalloc.start()
    found = ss.rademacher_complexity(X, ss.Operators([running_sums]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6
    assert_allclose(found.estimate, np.linalg.norm(twins.all_signs(6) @ X.cumsum(1), axis=1).mean() / 3)


def test_bad_linear_operators():
    def of(shape, matvec=None, rmatvec=None, dtype=float):
        return ss.Operators([LinearOperator(shape, matvec, rmatvec, dtype=dtype)])

    for message, call in {
        r"matrices\[0\] needs rmatvec": lambda: of((4000, 4000), np.cumsum),
        r"matrices\[0\] must hold real": lambda: of((3, 3), np.fft.fft, dtype=complex),
        r"matrices\[0\] is empty": lambda: of((3, 0), np.cumsum),
        r"matrices\[0\] gave a product that contains NaN": lambda: of((3, 3), lambda v: v * np.nan),
        "X, a LinearOperator.*past the limit": lambda: ss.hs_norms(aslinearoperator(sparse.eye(10**5)), ss.L1()),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("nearness", [1e-2, 1e-5])
def test_the_bracket_of_a_nearly_singular_operator_holds_exactly(nearness, form, rng):
    for _ in range(20):
        M = np.array([[1, 1], [1, 1 + nearness]]) * rng.lognormal(0, 3, (2, 1))
        beta = M @ rng.standard_normal(2)
        (a, b), (c, d), (u, v) = (map(Fraction, row) for row in (*M, beta))
        square = ((d * u - b * v) ** 2 + (a * v - c * u) ** 2) / (a * d - b * c) ** 2
        found = ss.decompose(beta, ss.Operators([form(M)]))
        assert found.converged and Fraction(found.lower) ** 2 <= square <= Fraction(found.upper) ** 2


class AllButFirst(ss.Norm):
    def norm(self, b):
        return np.abs(b[1:]).sum()

    def dual_norm(self, z):
        return np.abs(z[1:]).max()

    def prox(self, v, step):
        return np.r_[v[0], np.sign(v[1:]) * np.maximum(np.abs(v[1:]) - step, 0)]


class AllButTheMean(ss.Norm):
    def norm(self, b):
        return np.linalg.norm(b - b.mean())

    def dual_norm(self, z):
        return np.linalg.norm(z - z.mean())

    def prox(self, v, step):
        return v.mean() + (v - v.mean()) * max(1 - step / self.norm(v), 0)


@pytest.mark.parametrize("structure", [AllButFirst(), AllButTheMean()])
def test_a_norm_that_leaves_a_direction_free_is_refused(structure, rng):
    X = rng.standard_normal((30, 6))
    with pytest.raises(ValueError, match=r"no norm|below the dual"):
        ss.solve(X, X.sum(1), structure, 2.0)


class SumOfSizes(ss.Norm):
    def norm(self, b):
        return np.abs(b).sum()

    def dual_norm(self, z):
        return np.abs(z).max()

    def prox(self, v, step):
        return np.sign(v) * np.maximum(np.abs(v) - step, 0)


@pytest.mark.parametrize("units", [np.r_[2e4, np.ones(7)], np.geomspace(1e-2, 1e3, 8)])
def test_unscaled_columns_take_few_steps(units, rng):
    X = rng.standard_normal((200, 8))
    y = X[:, 1:5].sum(1) + rng.standard_normal(200)
    fit = ss.solve(X * units, y, SumOfSizes(), 0.05, max_iter=300)
    np.testing.assert_allclose(fit.coef * units, ss.solve(X * units, y, ss.L1(), 0.05).coef * units, atol=2e-3)
