"""Least squares with several responses runs on covariances, and proves there what it proves on the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
from routes import is_on_covariances, method_of
from structsparse.fitting.fitter import fit_path, fitter_for
from structsparse.fitting.folds import Folds
from structsparse.fitting.prepare import Call
from structsparse.solvers.options import TUNING, Options
from structsparse.solvers.reductions.cross_products import CrossProducts

N, D = 6000, 12
GROUPS = np.arange(D).reshape(-1, 3).tolist()
OVERLAPPING = [*GROUPS, [2, 3, 7]]


def sample(rng, responses=3):
    X = rng.standard_normal((N, D)) * (rng.random((N, D)) < 0.5)
    Y = X[:, :5] @ rng.standard_normal((5, responses)) + rng.standard_normal((N, responses))
    return X, Y + 10 * np.arange(responses)


def run(X, Y, groups=GROUPS, weights=None, offset=None, eps=0.01, **options):
    fitter = fitter_for(X, Y, ss.Groups(groups, np.ones(len(groups))), weights, Options(**options), 12, offset)
    return fitter, fit_path(fitter, fitter.alpha_max * np.geomspace(1, eps, 12))


def check_proofs(path, X, Y, groups=GROUPS, weights=None, positive=False, fit_intercept=True):
    """Each dual point is feasible on the rows, and its gap there is no more than the one reported."""
    shares = np.full(N, 1 / N) if weights is None else weights / weights.sum()
    centred = Y - fit_intercept * (shares @ Y)
    null = shares @ (centred**2).sum(1) / 2
    for fit in path:
        assert fit.converged and fit.dual.shape == Y.shape and not fit.dual.flags.writeable
        slopes = (X - fit_intercept * (shares @ X)).T @ fit.dual / N
        slopes = np.maximum(slopes, 0) if positive else slopes
        assert max(np.linalg.norm(slopes[group]) for group in groups) <= fit.alpha * (1 + 1e-12)
        assert not fit_intercept or np.abs(fit.dual.mean(0)).max() < 1e-12
        assert not positive or fit.coef.min() >= 0
        primal = shares @ ((Y - X @ fit.coef.T - fit.intercept) ** 2).sum(1) / 2 + fit.alpha * fit.group_norms.sum()
        dual = (fit.dual * centred).sum() / N - (fit.dual**2).sum(1) @ (1 / shares) / N**2 / 2
        assert -1e-12 <= (primal - dual) / null <= fit.gap + 1e-12


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("case", ["plain", "overlap", "weights", "offset", "positive", "no intercept", "far", "one"])
def test_the_route_runs_and_its_gaps_hold_on_the_rows(case, layout, rng):
    X, Y = sample(rng, 1 if case == "one" else 3)
    X[:, 0] += 8 * (case == "far")
    X[:, -1] = 3
    offset = rng.standard_normal(Y.shape) if case == "offset" else None
    options = {
        "overlap": {"groups": OVERLAPPING},
        "weights": {"weights": rng.uniform(0.1, 2, N)},
        "positive": {"positive": True},
        "no intercept": {"fit_intercept": False},
    }.get(case, {})
    fitter, path = run(layout(X), Y, offset=offset, **options)
    assert is_on_covariances(fitter.solver)
    assert method_of(fitter.solver).problem.data.n == D + Y.shape[1] - (
        case != "no intercept"
    )  # centring empties a column
    check_proofs(path, X, Y if offset is None else Y - offset, **options)


@pytest.mark.parametrize("options", [{"ridge": 0.1}, {"standardize": True}, {"q": 1.5}, {"mix": 0.5}])
def test_it_gives_the_fits_of_the_rows(options, rng, monkeypatch):
    X, Y = sample(rng)
    fitter, path = run(X, Y, tol=1e-8, **options)
    assert is_on_covariances(fitter.solver)
    assert_array_equal(run(X, Y, tol=1e-8, workers=2, **options)[1][-1].dual, path[-1].dual)
    monkeypatch.setattr(TUNING, "covariances", False)
    assert_allclose(path.decision_function(X), run(X, Y, tol=1e-11, **options)[1].decision_function(X), atol=1e-3)


@pytest.mark.parametrize("factor", [0, 1, 1e-8, 1e-158, 1e-200])
def test_a_response_may_be_constant_repeated_or_tiny(factor, rng):
    X, Y = sample(rng)
    Y[:, 1] = factor * Y[:, 0]
    check_proofs(run(X, Y)[1], X, Y)


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_allowance_covers_errors_as_large_as_the_products_admit(sign, rng, monkeypatch):
    square_root = CrossProducts.square_root

    def spoiled(sums):
        errors = 1e-4 * sums.products.diagonal()
        sizes = np.sqrt(errors)
        sums.products[:D, D:] += sign * np.outer(sizes[:D], sizes[D:])
        sums.products[D:, :D] = sums.products[:D, D:].T
        sums.errors = errors
        return square_root(sums)

    monkeypatch.setattr(CrossProducts, "square_root", spoiled)
    monkeypatch.setattr("structsparse.solvers.reductions.covariances.INNER_SHARE", 1e-8)
    X, Y = sample(rng, 8)
    Y = Y[:, :1] + Y / 10  # alike, so that the errors add up over the responses
    fitter, path = run(X, Y, eps=0.1, tol=0.1)
    assert is_on_covariances(fitter.solver)
    check_proofs(path[1:], X, Y)


def test_many_responses_stay_on_the_rows(rng):
    X = rng.standard_normal((N, D))
    assert not is_on_covariances(fitter_for(X, np.tile(X, N // 24), ss.L1(), None, Options(duals=False), 12).solver)


def test_a_fold_downdates_the_covariances(rng):
    X, Y = sample(rng)
    weights = rng.uniform(0, 2, N)
    train = rng.permutation(N)[:4800]
    options = Options(tol=1e-8, duals=False)
    folds = Folds(Call(X, Y, ss.L1(), weights, options), 10)
    assert folds._downdated(train, 1) is not None
    alphas = folds.alpha_max * np.geomspace(1, 0.01, 10)
    alone = fit_path(fitter_for(X[train], Y[train], ss.L1(), weights[train], options), alphas)
    assert_allclose(
        fit_path(folds.fitter_on(train, 1), alphas).decision_function(X), alone.decision_function(X), 0, 1e-4
    )


def test_dask_takes_several_responses(rng):
    da = pytest.importorskip("dask.array")
    X, Y = sample(rng)
    plain = ss.solve(X, Y, ss.L1(), 0.1, tol=1e-9)
    for given in (Y, da.from_array(Y)):
        assert_allclose(ss.solve(da.from_array(X), given, ss.L1(), 0.1, tol=1e-9).coef, plain.coef, atol=1e-4)
