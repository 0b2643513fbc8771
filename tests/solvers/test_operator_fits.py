"""A LinearOperator gives the fit of its matrix, from few products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import gap_twin
import loss_twins
import structsparse as ss
import twins
from structsparse.fitting import operators as problem

N, D = 150, 400
WEIGHTS = np.r_[2, 0, np.inf, np.full(D // 4 - 3, 2)]


class Counted(LinearOperator):
    """It takes only vectors, overwrites them, and returns the same memory each time."""

    def __init__(self, X):
        super().__init__(float, X.shape)
        self.X, self.count, self.out = X, 0, {length: np.empty(length) for length in X.shape}

    def _product(self, matrix, v):
        assert v.ndim == 1
        self.count += 1
        np.matmul(matrix, v, self.out[len(matrix)])
        v[:] = np.nan
        return self.out[len(matrix)]

    def _matvec(self, v):
        return self._product(self.X, v)

    def _rmatvec(self, v):
        return self._product(self.X.T, v)


@pytest.fixture
def matrix_free(monkeypatch):
    monkeypatch.setattr(problem, "WRITTEN_OUT", 0)
    monkeypatch.setattr(problem.Products, "entries", None)


def subsampled_cosines(n, d, rng):
    rows, calls = np.sort(rng.choice(d, n, replace=False)), []

    def adjoint(u):
        calls.append(1)
        return fft.idct(np.bincount(rows, u, d), norm="ortho")

    return LinearOperator((n, d), lambda v: calls.append(1) or fft.dct(v, norm="ortho")[rows], adjoint), calls


@pytest.mark.parametrize("name", [name for name in loss_twins.LOSSES if name not in loss_twins.COX])
@pytest.mark.parametrize("plain", [True, False])
def test_every_loss_has_a_true_gap(name, plain, rng, matrix_free):
    X = rng.standard_normal((N, D)) + (0 if plain else 3)
    y, loss = loss_twins.response(name, X, rng), loss_twins.LOSSES[name]
    weights = np.full(D // 4, 2.0) if plain else np.where(np.inf > WEIGHTS, WEIGHTS, 9)
    structure, groups = ss.Groups(np.arange(D) // 4, weights), [*zip(np.arange(D).reshape(-1, 4), weights, strict=True)]
    offset = rng.standard_normal((N, 3) if name in loss_twins.SEVERAL else N) / 3
    options = {"fit_intercept": False} if plain else {"sample_weight": rng.integers(0, 4, N), "offset": offset}
    operator = Counted(X)
    ours, theirs = (ss.path(A, y, structure, n_alphas=3, eps=0.5, loss=loss, **options) for A in (operator, X))
    assert 0 < operator.count < 700 * np.size(ours[0].intercept)
    assert ours.converged
    assert_allclose(ours.alphas, theirs.alphas, 1e-9)
    for pair in zip(ours, theirs, strict=True):
        (found, null), (best, _) = (gap_twin.check(fit, name, X, y, groups, **options) for fit in pair)
        assert abs(found - best) <= 1e-6 * null
    assert_allclose(ours.decision_function(operator, 0), ours.decision_function(X, 0), atol=1e-10)
    assert_allclose(ours[-1].predict(operator, 0), ours[-1].predict(X, 0), atol=1e-10)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("overlap", "cone", "wedge", "operators")),
        ("groups", {"q": 1.5}),
        ("groups", {"positive": True, "mix": 0.5}),
        ("l1", {"loss": "cox", "ridge": 0.1}),
        ("sparse groups", {}),
        ("l1", {"alpha": 0}),
        ("groups", {"alpha": None, "radius": 0.3}),
    ],
)
def test_structures_and_options(kind, options, rng, matrix_free):
    X = rng.standard_normal((N, 12)) * 10 ** rng.uniform(-1, 1, 12)
    X[:, 5] = 2
    y = loss_twins.response("efron" if "loss" in options else "squared", X, rng)
    groups = ss.SparseGroups(np.arange(12) // 3, 0.5)
    structure = groups if kind == "sparse groups" else twins.make_case(kind, 12, rng).structure
    ours, theirs = (ss.solve(A, y, structure, tol=1e-10, **{"alpha": 0.05} | options) for A in (Counted(X), X))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-3)


def test_many_unpenalised_columns_are_not_written_out(rng, matrix_free):
    X, y = rng.standard_normal((3000, 130)), rng.standard_normal(3000)
    weights = np.r_[np.zeros(120), np.ones(10)]
    fit = ss.solve(aslinearoperator(X), y, ss.L1(weights), 0.01)
    assert fit.converged and fit.coef[120:].any()
    gap_twin.check(fit, "squared", X, y, [([j], weight) for j, weight in enumerate(weights)])


def test_a_transform_far_past_the_dense_limit(rng):
    n, d = 2**15, 2**17
    X, calls = subsampled_cosines(n, d, rng)
    truth = np.zeros(d)
    truth[rng.choice(d, 100)] = rng.choice([-1, 1], 100)
    y = X @ truth + 5
    fit = ss.solve(X, y, ss.L1(), ss.alpha_max(X, y, ss.L1()) / 10)
    assert n * d > 10 * ss.limits.DENSE_ENTRIES and len(calls) < 100
    assert np.array_equal(np.sign(fit.coef), truth)
    assert np.abs(X.rmatvec(fit.dual) / n).max() <= fit.alpha * (1 + 1e-10) and abs(fit.dual.mean()) < 1e-15
    primal = np.mean((y - fit.predict(X)) ** 2) / 2 + fit.alpha * np.abs(fit.coef).sum()
    assert primal - twins.dual_objective("squared", y, fit.dual) <= (fit.gap + 1e-10) * y.var() / 2 < 1e-6 * y.var()
    cold, again = fit.n_iter, ss.solve(X, y, ss.L1(), fit.alpha, warm_start=fit).n_iter
    assert again <= 2 < cold


def test_a_summary_leaves_out_what_is_only_estimated(rng, matrix_free):
    X, y = rng.standard_normal((N, 8)), rng.standard_normal(N)
    ours, theirs = (ss.solve(A, y, ss.L1(), 0.02, tol=1e-10) for A in (Counted(X), X))
    assert_allclose([ours.deviance, ours.df], [theirs.deviance, theirs.df], 1e-6)
    assert {term.standardized for term in ours.summary().terms} == {None}


def test_outputs_share_a_product(rng, matrix_free):
    X, widths = rng.standard_normal((N, 20)), []
    operator = LinearOperator(X.shape, X.dot, X.T.dot, lambda V: widths.append(V.shape[1]) or X @ V, float)
    fit = ss.solve(operator, X[:, :5], ss.L1(), 0.1)
    assert widths.count(5) >= fit.n_iter > 1


@pytest.mark.parametrize("built", [lambda A: A, lambda A: (2 * A + aslinearoperator(np.eye(30))).T, lambda A: A.H @ A])
def test_code_for_vectors_gets_only_vectors(built, rng):
    X, y, shapes = rng.standard_normal((30, 30)), rng.standard_normal(30), set()
    A = LinearOperator(X.shape, *(lambda v, M=M: shapes.add(v.shape) or M @ v for M in (X, X.T)), dtype=float)
    plain = ss.solve(built(aslinearoperator(X)) @ np.eye(30), y, ss.L1(), 0.1)
    assert_allclose(ss.solve(built(A), y, ss.L1(), 0.1).coef, plain.coef, atol=1e-6)
    assert shapes == {(30,)}


@pytest.mark.parametrize("shape", [(40, 30), (30, 40), (2100, 2100)])
@pytest.mark.parametrize("fault", ["scaled", "one entry", "affine"])
def test_a_wrong_adjoint_is_caught(shape, fault, rng):
    n, d = shape

    def forward(v):
        return np.resize(np.r_[v, np.zeros(n)], n) + (fault == "affine")

    def backward(u):
        return np.r_[u, np.zeros(d)][:d] * {"scaled": 1 + 1e-6, "one entry": 1 + 1e-3 * (np.arange(d) == 7)}.get(
            fault, 1
        )

    with pytest.raises(ValueError, match="rmatvec of X is not the adjoint"):
        ss.solve(LinearOperator(shape, forward, backward, dtype=float), rng.standard_normal(n), ss.L1(), 1e-4)


def test_float32_products_are_allowed_for(rng, matrix_free):
    X, y = rng.standard_normal((N, 30), np.float32), rng.standard_normal(N)
    single = LinearOperator(X.shape, lambda v: X @ np.float32(v), lambda u: X.T @ np.float32(u), dtype=np.float32)
    assert_allclose(ss.solve(single, y, ss.L1(), 0.05).coef, ss.solve(X, y, ss.L1(), 0.05).coef, atol=1e-4)
    with pytest.warns(ss.ConvergenceWarning, match="float32"):
        assert ss.solve(single, y, ss.L1(), 0.05, tol=1e-9).gap > 1e-7


NEED_ENTRIES = {
    "standardize=True": lambda X, y: ss.solve(X, y, ss.L1(), 0.1, standardize=True),
    "standardize='groups'": lambda X, y: ss.solve(X, y, ss.L1(), 0.1, standardize="groups"),
    "penalty='mcp'": lambda X, y: ss.solve(X, y, ss.L1(), 0.1, penalty="mcp"),
    "max_groups": lambda X, y: ss.solve(X, y, ss.L1(), max_groups=2),
    'alpha="noise"': lambda X, y: ss.solve(X, y, ss.L1(), "noise"),
    "Entropy": lambda X, y: ss.solve(X, y, ss.Entropy(), 0.1),
    "Kernels": lambda X, y: ss.solve(X, y, ss.Kernels([ss.kernels.Linear()]), 0.1),
}


@pytest.mark.parametrize("option", NEED_ENTRIES)
def test_options_that_need_the_entries(option, rng):
    X, call = rng.standard_normal((40, 8)), NEED_ENTRIES[option]
    y = X[:, 0] + X[:, 1]
    assert_allclose(call(Counted(X), y).predict(X), call(X, y).predict(X), atol=1e-6)
    large, calls = subsampled_cosines(2**14, 2**15, rng)
    with pytest.raises(ValueError, match=f"{option} needs the entries of X.*past the limit"):
        call(large, np.ones(2**14))
    assert len(calls) <= 2


def test_bad_operators(rng):
    shape, y = (2**15, 2**15), rng.standard_normal(2**15)
    for message, X in {
        "without rmatvec": LinearOperator(shape, np.cumsum, dtype=float),
        "NaN": LinearOperator(shape, lambda v: v * np.nan, lambda v: v, dtype=float),
        "real numbers": LinearOperator(shape, np.fft.fft, np.fft.ifft, dtype=float),
    }.items():
        with pytest.raises(ValueError, match=message):
            ss.solve(X, y, ss.L1(), 0.1)
    with pytest.raises(ValueError, match="wrong width"):
        ss.solve(np.eye(3), y[:3], ss.L1(), 0.1).predict(aslinearoperator(np.eye(4)))
