"""Ill-conditioned fits on operators and on chunks, and refits on operators that are too large to write out."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import structsparse as ss
from structsparse.fitting import operators as problem
from structsparse.solvers.methods import working_newton as newton
from structsparse.solvers.methods.working_model import WorkingModel

SIDE = 600
LABELS = np.arange(SIDE) // 2
BLUR = np.exp(-((np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / 6) ** 2) / 2)
BLUR[BLUR < 1e-12] = 0
RNG = np.random.default_rng(0)
SIGNAL = BLUR[:, [40, 52, 200, 333, 480]] @ [3, -2, 2, 3, -3]
Y = SIGNAL + 0.05 * RNG.standard_normal(SIDE)
NOISY = SIGNAL + RNG.logistic(size=SIDE)


class Counted(LinearOperator):
    def __init__(self, matrix):
        super().__init__(float, matrix.shape)
        self.matrix = sparse.csr_array(matrix)
        self.transposed = self.matrix.T
        self.products = 0

    def _matvec(self, v):
        self.products += 1
        return self.matrix @ v

    def _rmatvec(self, u):
        self.products += 1
        return self.transposed @ u


@pytest.fixture(autouse=True)
def never_written_out(monkeypatch):
    monkeypatch.setattr(problem, "WRITTEN_OUT", 0)


@pytest.fixture
def models(monkeypatch):
    """The accuracy that was asked of each quadratic model."""
    asked, least = [], WorkingModel.least

    def recorded(self, alpha, start, accuracy, *rest):
        asked.append(accuracy)
        return least(self, alpha, start, accuracy, *rest)

    monkeypatch.setattr(WorkingModel, "least", recorded)
    return asked


def test_a_blur_is_undone_in_a_fraction_of_the_products(monkeypatch):
    alpha = ss.alpha_max(BLUR, Y, ss.L1()) / 100
    fit = ss.solve(fast := Counted(BLUR), Y, ss.L1(), alpha, tol=1e-8)
    assert np.abs(BLUR.T @ fit.dual / SIDE).max() <= alpha * (1 + 1e-10) and abs(fit.dual.sum()) < 1e-9
    primal = np.mean((Y - BLUR @ fit.coef - fit.intercept) ** 2) / 2 + alpha * np.abs(fit.coef).sum()
    assert primal - np.mean(fit.dual * Y - fit.dual**2 / 2) <= 1e-8 * Y.var() / 2
    monkeypatch.setattr(newton, "MAX_COLUMNS", 0)
    with pytest.warns(ss.ConvergenceWarning, match="max_iter"):
        ss.solve(Counted(BLUR), Y, ss.L1(), alpha, tol=1e-8, max_iter=2 * fast.products)


CASES = {
    "positive": (Y, ss.L1(), {"positive": True}),
    "weights and a ridge": (Y, ss.Groups(LABELS), {"sample_weight": np.arange(SIDE) % 3, "ridge": 1e-6}),
    "unpenalised": (Y, ss.Groups(LABELS, weights=(np.arange(SIDE // 2) != 20) * 1.0), {}),
    "overlapping": (Y, ss.Groups([[j, j + 1, j + 2] for j in range(SIDE - 2)]), {}),
    "sparse groups": (Y, ss.SparseGroups(LABELS, 0.5), {"fit_intercept": False}),
    "responses": (np.column_stack([Y, -2 * Y + SIGNAL]), ss.L1(), {}),
    "logistic": (NOISY > 0, ss.L1(), {"loss": "logistic"}),
    "multinomial": (np.digitize(NOISY, [-1, 1]), ss.L1(), {"loss": "multinomial"}),
    "poisson": (RNG.poisson(np.exp(SIGNAL)), ss.L1(), {"loss": "poisson", "offset": np.cos(np.arange(SIDE))}),
    "huber": (NOISY, ss.L1(), {"loss": ss.losses.Huber(0.3)}),
    "cox": (np.column_stack([np.exp(-NOISY), np.arange(SIDE) % 4 > 0]), ss.L1(), {"loss": "cox"}),
}


@pytest.mark.parametrize(("y", "structure", "options"), CASES.values(), ids=CASES)
def test_newton_steps_on_an_operator_reach_the_fits_on_its_matrix(y, structure, options, models):
    alphas = ss.alpha_max(BLUR, y, structure, **options) * np.array([0.2, 0.1])
    found = ss.path(Counted(BLUR), y, structure, alphas=alphas, tol=1e-9, max_iter=600, **options)
    expected = ss.path(BLUR, y, structure, alphas=alphas, tol=1e-9, **options)
    assert models and found.converged
    np.testing.assert_allclose(found.coefs @ BLUR, expected.coefs @ BLUR, atol=1e-3)


def test_a_path_keeps_its_hessian():
    path = ss.path(Counted(BLUR), Y, ss.L1(), n_alphas=15)
    assert path.converged and np.median([fit.n_iter for fit in path]) < newton.FIRST_STEPS / 2


def test_an_easy_operator_takes_no_newton_step(models):
    assert ss.solve(Counted(np.eye(SIDE)), Y, ss.L1(), 1e-3).converged
    assert not models


def test_a_refit_writes_out_only_the_selected_columns():
    size = 100_000
    X = sparse.diags_array([1.0, 0.5], offsets=[0, 1], shape=(size, size)).tocsc()
    y = X[:, [7, 900]] @ np.array([50.0, -40.0]) + np.random.default_rng(0).standard_normal(size)
    fit = ss.solve(operator := Counted(X), y, ss.L1(), 20 / size)
    assert fit.selected.tolist() == [7, 900] and size**2 > ss.limits.DENSE_ENTRIES
    operator.products = 0
    refit = fit.refit(operator, y)
    expected = np.linalg.lstsq(np.column_stack([X[:, [7, 900]].toarray(), np.ones(size)]), y, rcond=None)[0]
    np.testing.assert_allclose([*refit.coef[[7, 900]], refit.intercept], expected, atol=1e-8)
    assert np.count_nonzero(refit.coef) == 2 and operator.products < 20


def test_a_refit_past_the_limit_is_named(monkeypatch):
    fit = ss.solve(operator := Counted(BLUR), Y, ss.L1(), 0.01)
    monkeypatch.setattr(ss.limits, "DENSE_ENTRIES", SIDE)
    with pytest.raises(ValueError, match=f"a refit .* needs the entries of {len(fit.selected)} columns"):
        fit.refit(operator, Y)


def test_a_refit_of_the_empty_model_is_the_mean():
    operator = Counted(BLUR)
    assert ss.solve(operator, Y, ss.L1(), 10).refit(operator, Y).intercept == pytest.approx(Y.mean())


def test_an_accumulator_writes_an_operator_out():
    found, expected = (ss.Accumulator(ss.L1(), rng=0).add(X) for X in (aslinearoperator(BLUR[:9]), BLUR[:9]))
    np.testing.assert_allclose(found.signed_sums(), expected.signed_sums(), atol=1e-12)


def chunked_fit(X, y, structure, share, loss):
    alpha = share * ss.alpha_max(X, y, structure, loss=loss)
    with dask.config.set(scheduler="synchronous"):
        return ss.solve(da.from_array(X, (len(X) // 2, -1)), y, structure, alpha, loss=loss)


def test_a_narrow_corner_has_its_curvature_measured_again():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 90)) + 0.3 * rng.standard_normal((5000, 1))
    y = X[:, :6].sum(1) + rng.logistic(size=5000) > 0
    fit = chunked_fit(X, y, ss.Groups(np.arange(90) // 3), 0.01, ss.losses.SmoothHinge(0.01))
    assert fit.converged and fit.n_iter < 80


def test_models_are_not_minimised_to_rounding_while_the_gap_is_wide(models):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 150))
    y = 1000 * (X[:, :6].sum(1) + rng.standard_normal(60))
    with dask.config.set(scheduler="synchronous"), pytest.warns(ss.ConvergenceWarning, match="max_iter"):
        fit = ss.solve(da.from_array(X, (30, -1)), y, ss.L1(), 0.05, loss="huber", max_iter=12)
    assert fit.gap > 0.05 and len(models) > 5 and min(models) == max(models)
