"""Kernel fits: the route through factors, kernels that lose digits, and sparse rows."""

import tracemalloc
import warnings
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import structsparse as ss
import twins
from structsparse.kernels import Gaussian, Linear, Polynomial
from structsparse.solvers.methods import kernel_factors
from structsparse.structures import grams as stored
from structsparse.structures.grams import StoredGram
from structsparse.structures.kernel_spaces import FullKernels

PRECOMPUTED = ss.Kernels("precomputed")
LOSSES = ["squared", "logistic"]
SMOOTH = [Gaussian(0.5, columns=[0]), Gaussian(0.2, columns=[1]), Polynomial(2, 0.3), Linear(columns=[2, 3], scale=2)]


@pytest.fixture
def whole_matrices(monkeypatch):
    """Has an entry for each time that a fit takes up whole matrices."""
    made = []
    monkeypatch.setattr(kernel_factors, "FullKernels", lambda *given: made.append(1) or FullKernels(*given))
    return made


def smooth_problem(rng, loss, n=160):
    X = rng.standard_normal((n, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + X[:, 2] / 3 + rng.standard_normal(n) / 2
    return X, y if loss == "squared" else (y > 0.5) * 1.0, np.array([kernel(X, X) for kernel in SMOOTH])


def norms_in(grams, coef):
    return np.sqrt(np.maximum(np.einsum("jn,jnk,jk->j", coef, grams, coef), 0))


def null_loss(loss, y):
    return twins.mean_loss(loss, y, np.full(len(y), y.mean() if loss == "squared" else -np.log(1 / y.mean() - 1)))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("tol", [1e-2, 1e-8])
def test_factors_prove_their_gap_for_the_matrices(tol, loss, rng, whole_matrices):
    _, y, grams = smooth_problem(rng, loss)
    for fit in ss.path(grams, y, PRECOMPUTED, n_alphas=6, loss=loss, tol=tol):
        norms = norms_in(grams, fit.coef)
        primal = twins.mean_loss(loss, y, np.einsum("jnk,jk->n", grams, fit.coef) + fit.intercept)
        gap = (primal + fit.alpha * norms.sum() - twins.dual_objective(loss, y, fit.dual)) / null_loss(loss, y)
        assert gap <= fit.gap + 1e-13 and fit.gap <= tol
        assert norms_in(grams, np.tile(fit.dual / len(y), (4, 1))).max() <= fit.alpha * (1 + 1e-11)
        assert_allclose(fit.group_norms, norms, atol=1e-8)
    assert not whole_matrices


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("option", ["plain", "ridge", "sample_weight", "fit_intercept", "noise", "warm_start"])
def test_factors_agree_with_whole_matrices(option, loss, rng, whole_matrices, monkeypatch):
    X, y, _ = smooth_problem(rng, loss)
    weights = rng.integers(3, size=len(y)) if option == "sample_weight" else None
    kind = ss.MultipleKernelRegressor if loss == "squared" else ss.MultipleKernelClassifier
    options = {"ridge": 0.02 * (option == "ridge"), "fit_intercept": option != "fit_intercept"}

    def fitted():
        model = kind(SMOOTH, 0.1, warm_start=option == "warm_start", **options).fit(X, y, weights)
        return model.set_params(alpha="noise" if option == "noise" else 0.01).fit(X, y, weights)

    ours = fitted()
    assert not whole_matrices
    monkeypatch.setattr(kernel_factors, "factored", lambda *_: None)
    theirs = fitted()
    assert whole_matrices and ours.selected_groups_ == theirs.selected_groups_
    assert_allclose(ours.kernel_weights_, theirs.kernel_weights_, atol=1e-5)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4 * np.abs(theirs.coef_).max())
    new = 2 * rng.standard_normal((20, 4))
    assert_allclose(ours.fits_[0].decision_function(new), theirs.fits_[0].decision_function(new), atol=1e-4)


def test_many_kernels_of_low_rank_use_their_factors(rng, whole_matrices):
    X = rng.uniform(-1, 1, (80, 50))
    kernels = ss.Kernels([ss.kernels.Gaussian(1.0, columns=[j]) for j in range(50)])
    fit = ss.solve(X, np.sin(3 * X[:, 0]), kernels, 0.05)
    assert fit.converged and 0 in fit.selected and not whole_matrices


def test_a_high_rank_is_worth_factoring_for_a_path_but_not_for_one_fit(rng, whole_matrices):
    X = rng.standard_normal((100, 60))
    y = np.sin(X[:, 0]) + X[:, 2]
    kernels = ss.Kernels([Gaussian(0.3, columns=[j, j + 1]) for j in range(0, 60, 2)])
    path = ss.path(X, y, kernels, n_alphas=20, eps=0.1)
    assert path.converged and not whole_matrices
    fit = ss.solve(X, y, kernels, path.alphas[-1])
    assert whole_matrices
    assert_allclose(fit.predict(X), path[-1].predict(X), atol=1e-3)


def test_factors_of_the_highest_rank_stay_within_the_memory_allowed(rng, whole_matrices):
    count, n = 40, 450
    F = rng.standard_normal((count, n, kernel_factors.most_rank(count, n, 10**6) - 1))
    grams, y = F @ F.transpose(0, 2, 1), rng.standard_normal(n)
    tracemalloc.start()
    path = ss.path(grams, y, PRECOMPUTED, n_alphas=20, eps=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.converged and not whole_matrices and peak < 1.2 * grams.nbytes


@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 1, 0)])
def test_interleaved_matrices_are_checked_in_one_pass(axes, rng, monkeypatch):
    _, y, grams = smooth_problem(rng, "squared")
    expected = ss.solve(grams, y, PRECOMPUTED, 0.01)
    interleaved = grams.transpose(axes).copy().transpose(np.argsort(axes))
    passes, probed = [], stored._probed
    monkeypatch.setattr(stored, "_probed", lambda matrix: passes.append(1) or probed(matrix))
    assert_allclose(ss.solve(interleaved, y, PRECOMPUTED, 0.01).predict(grams), expected.predict(grams), atol=1e-6)
    assert len(passes) == 1
    for entry, message in [(5.0, r"X\[2\] is not symmetric"), (np.nan, r"X\[2\].*NaN")]:
        interleaved[2, 3, 7] = entry
        with pytest.raises(ValueError, match=message):
            ss.solve(interleaved, y, PRECOMPUTED, 0.01)


def test_a_warm_start_at_the_solution_is_kept(rng):
    _, y, grams = smooth_problem(rng, "squared")
    fit = ss.solve(grams, y, PRECOMPUTED, 0.003, tol=1e-9)
    assert ss.solve(grams, y, PRECOMPUTED, 0.003, warm_start=fit).n_iter <= 1 < fit.n_iter


def test_factors_that_are_too_coarse_give_way(rng, whole_matrices, monkeypatch):
    _, y, grams = smooth_problem(rng, "squared")
    monkeypatch.setattr("structsparse.structures.kernel_factors.CUT", 1e-10)
    assert ss.solve(grams, y, PRECOMPUTED, 0.1).converged and not whole_matrices
    assert ss.solve(grams, y, PRECOMPUTED, 1e-4, tol=1e-9).converged and whole_matrices


def test_sweeps_leave_part_of_max_iter_to_whole_matrices(rng, whole_matrices):
    """A limit that was set for Newton steps on the weights still suffices."""
    _, y, grams = smooth_problem(rng, "logistic")
    assert ss.solve(grams, y, PRECOMPUTED, 1e-3, loss="logistic", max_iter=40).converged and whole_matrices


def test_full_rank_is_noticed_early(rng, whole_matrices, monkeypatch):
    X, y, grams = smooth_problem(rng, "squared", 400)
    grams[3] = Gaussian()(X, X)
    read = []
    monkeypatch.setattr(StoredGram, "row", lambda gram, index: read.append(gram.name) or gram.matrix[index])
    assert ss.solve(grams, y, PRECOMPUTED, 0.05).converged
    assert whole_matrices and 0 < read.count("X[3]") <= 8


def test_built_in_kernels_of_low_rank_are_not_evaluated_whole(rng, monkeypatch):
    X = rng.standard_normal((3000, 1))
    sizes, call = [], Gaussian.__call__
    monkeypatch.setattr(Gaussian, "__call__", lambda k, A, B: sizes.append(len(A) * len(B)) or call(k, A, B))
    assert ss.solve(X, np.sin(X[:, 0]), ss.Kernels([Gaussian(0.5)]), 0.01).converged
    assert sum(sizes) < len(X) ** 2 / 10


@pytest.mark.parametrize("form", ["stored", "callable"])
@pytest.mark.parametrize("flaw", ["negative direction", "zero diagonal", "off the checked rows"])
def test_indefinite_matrices_of_low_rank_are_refused(flaw, form, rng):
    n = 400
    F, y = rng.standard_normal((n, 3)), rng.standard_normal(n)
    if flaw == "off the checked rows":
        y *= (np.arange(n) > 200) & (np.arange(n) % 3 > 0)
        y[y != 0] -= y[y != 0].mean()
    K = F @ F.T - np.outer(y, y) / 10
    if flaw != "negative direction":
        K += np.diag(y * y) / 10
    lookup = ss.Kernels([lambda A, B: K[np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))]])
    X, structure = (K[None], PRECOMPUTED) if form == "stored" else (np.arange(n)[:, None], lookup)
    with pytest.raises(ValueError, match="indefinite"):
        ss.solve(X, y, structure, 0.01)


def dated(rng, loss, origin=20240100, step=1):
    Z = rng.standard_normal((100, 3))
    days = rng.integers(1, 29, 100)
    y = Z[:, 0] + Z[:, 1] + days / 20 + 0.5 * rng.standard_normal(100)
    return np.c_[origin + step * days, Z], y if loss == "squared" else (y > 0.7) * 1.0


def exact_slopes(X, coef):
    return np.array([float(sum(Fraction(x) * Fraction(c) for x, c in zip(v, coef, strict=True))) for v in X.T])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("origin", "step"), [(20240100, 1), (1.7e9, 3600), (-1e11, 1)])
@pytest.mark.parametrize("q", [1, 2])
def test_a_linear_kernel_far_from_zero_is_right(q, origin, step, loss, rng):
    if q == 2:  # whole matrices square the columns' scales
        step = 1
    X, y = dated(rng, loss, origin, step)
    near = X - [origin, 0, 0, 0]
    fit = ss.solve(X, y, ss.Kernels([Linear()]), 0.01, loss=loss, q=q)
    best = ss.solve(near, y, ss.Euclidean(), 0.01, loss=loss, tol=1e-8)
    norm = np.linalg.norm(exact_slopes(X, fit.coef[0]))
    value = twins.mean_loss(loss, y, fit.decision_function(X)) + 0.01 * norm
    assert value - twins.dual_objective(loss, y, best.dual) <= (fit.gap + 2e-7) * null_loss(loss, y)
    assert_allclose(fit.group_norms, norm)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_far_column_beside_other_kernels(layout, rng):
    X, y = dated(rng, "squared")
    X = np.c_[X, rng.random((100, 1000)) < 0.01]
    near = X - np.eye(1004)[0] * 20240100
    kernels = ss.Kernels([Linear(), Gaussian(0.1)])
    for alpha in (0.02, "noise"):
        far, expected = (ss.solve(rows, y, kernels, alpha, tol=1e-9) for rows in (layout(X), near))
        assert_allclose(far.decision_function(layout(X)), expected.decision_function(near), atol=1e-4)


@pytest.mark.parametrize("q", [1, 2])
def test_a_shifted_linear_kernel_without_an_intercept(q, rng):
    X, y = dated(rng, "squared", origin=100)
    fit = ss.solve(X, y, ss.Kernels([Linear()]), 0.01, q=q, fit_intercept=False, tol=1e-8)
    best = ss.solve(X, y, ss.Euclidean(), 0.01, fit_intercept=False, tol=1e-8)
    assert fit.intercept == 0
    assert_allclose(fit.predict(X), best.predict(X), atol=1e-3)


def test_a_constant_kernel_adds_nothing_to_the_intercept(rng):
    y = rng.standard_normal(30)
    path = ss.path(np.full((1, 30, 30), 0.7), y, PRECOMPUTED, alphas=[1, 1e-12])
    assert path.converged and not path.coefs.any()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("origin", [1e2, 1e5, 20240100])
@pytest.mark.parametrize("form", ["stored", "callable", "polynomial", "linear"])
def test_lost_digits_are_in_the_gap_and_the_warning(form, origin, fit_intercept, loss, rng):
    X, y = dated(rng, loss, origin)
    kernel = {"polynomial": Polynomial(1, coef0=0), "linear": Linear()}.get(form, lambda A, B: A @ B.T)
    given, structure = ((X @ X.T)[None], PRECOMPUTED) if form == "stored" else (X, ss.Kernels([kernel]))
    options = {"loss": loss, "fit_intercept": fit_intercept}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = ss.solve(given, y, structure, 0.01, **options)
        messages = [str(warning.message) for warning in caught]
        best = ss.solve(X, y, ss.Euclidean(), 0.01, tol=1e-9, max_iter=1000, **options)
    assert len(messages) == (not fit.converged) and all("centre the columns" in text for text in messages)
    assert fit.converged or origin > 1e2
    assert fit.n_iter < 1000  # it gives up once rounding stops it
    value = twins.mean_loss(loss, y, fit.decision_function(given)) + 0.01 * np.linalg.norm(exact_slopes(X, fit.coef[0]))
    least = twins.mean_loss(loss, y, best.decision_function(X)) + 0.01 * np.linalg.norm(best.coef)
    null = null_loss(loss, y) if fit_intercept else twins.mean_loss(loss, y, np.zeros(100))
    assert value - least <= fit.gap * null + 1e-10


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2), Gaussian(0.1)])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_rows_stay_sparse(kernel, layout, rng):
    places = np.repeat(np.arange(100), 20), 1000 * rng.integers(200, size=2000)
    X = sparse.csr_array((rng.random(2000), places), shape=(100, 200_000)).asformat(layout)
    y, structure = rng.standard_normal(100), ss.Kernels([kernel])

    def results(X):
        fit = ss.solve(X, y, structure, 0.01, tol=1e-10)
        return [*fit.predict(X), *ss.hs_norms(X, structure), ss.rademacher_complexity(X, structure, rng=0).estimate]

    expected = results(X[:, ::1000].toarray())
    tracemalloc.start()
    found = results(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("origin", [0, 1e8])
def test_sparse_gaussian_keeps_its_digits(origin, rng):
    X = rng.standard_normal((80, 1000)) * (rng.random((80, 1000)) < 0.01)
    X[:70, 0] += origin
    expected = np.exp(-0.1 * cdist(X, X, "sqeuclidean"))
    rows = sparse.csr_matrix(X)
    for A, B in [(rows, rows), (X, rows), (rows, X)]:
        assert_allclose(Gaussian(0.1)(A, B), expected, atol=1e-12)


@pytest.mark.parametrize("scale", [1, 30, 3000, 10_000])
def test_a_float32_gram_matrix_that_has_lost_a_column_proves_no_false_gap(scale, rng):
    Z = rng.standard_normal((400, 2))
    y = Z.sum(1) + rng.standard_normal(400)
    narrow = (Z * [scale, 1]).astype(np.float32)
    X = narrow.astype(float)

    def objective(slopes):
        return np.var(y - X @ slopes) / 2 + 0.1 * np.linalg.norm(slopes)

    best = objective(ss.solve(X, y, ss.Euclidean(), 0.1, tol=1e-10).coef)
    with nullcontext() if scale <= 30 else pytest.warns(ss.ConvergenceWarning, match="rounding in the Gram matrix"):
        fit = ss.solve([narrow @ narrow.T], y, ss.Kernels("precomputed"), 0.1)
    assert objective(fit.coef[0] @ X) - best <= max(fit.gap, 1e-9) * y.var() / 2
