"""Many small fits on one X, beside SPAMS, scikit-learn and a plain numba loop. Times are per fit, with all set-up.

Every gap is recomputed from X. The last table has the C handles from threads, and one `solve`.
"""

from harness import duration, race, table, versus  # isort: skip

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import spams
from numpy.typing import NDArray
from sklearn.linear_model import Lasso

import structsparse as ss
from structsparse_ext import ctypes_api as api

TOL = 1e-6
SKLEARN_TARGET = 5
WORKERS_TARGET = 1.7
Floats = NDArray[np.float64]


class Cell(NamedTuple):
    name: str
    X: Floats
    Y: Floats
    alpha: float
    spams_target: float | None = None


def correlated(rng: np.random.Generator, n: int, d: int, neighbours: float) -> Floats:
    X = rng.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] = neighbours * X[:, j - 1] + (1 - neighbours**2) ** 0.5 * X[:, j]
    return X


def signals(rng: np.random.Generator, X: Floats, fits: int, density: float, noise: float) -> Floats:
    shape = X.shape[1], fits
    return X @ (rng.standard_normal(shape) * (rng.random(shape) < density)) + noise * rng.standard_normal(
        (len(X), fits)
    )


def cells() -> Iterator[Cell]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 20))
    yield Cell("bootstrap, 50 x 20", X, X[:, :3].sum(1, keepdims=True) + rng.standard_normal((50, 8000)), 0.15, 1 / 3)
    atoms = correlated(rng, 64, 128, 0) / 8
    yield Cell("coding, 64 x 128", atoms, signals(rng, atoms, 4000, 0.04, 0.02), 0.1 / 64, 1 / 3)
    yield Cell("the same, a tenth of alpha", atoms, signals(rng, atoms, 1000, 0.04, 0.02), 0.01 / 64)
    atoms = correlated(rng, 64, 128, 0.95) / 8
    yield Cell("the same, coherent atoms", atoms, signals(rng, atoms, 1000, 0.04, 0.02), 0.05 / 64)
    X = correlated(rng, 500, 2000, 0.5)
    yield Cell("responses, 500 x 2000", X, signals(rng, X, 1000, 0.005, 1), 0.12, 1.5)


@numba.njit(fastmath=True)
def plain_descent(gram: Floats, products: Floats, squares: Floats, alpha: float) -> Floats:
    """Coordinate descent on the Gram matrix, with a gap after each sweep."""
    coefs = np.zeros(products.shape)
    for k, coef in enumerate(coefs):
        slopes = products[k].copy()
        while True:
            for j in range(len(gram)):
                target = coef[j] * gram[j, j] + slopes[j]
                change = (target - min(max(target, -alpha), alpha)) / gram[j, j] - coef[j]
                if change:
                    coef[j] += change
                    for i in range(len(gram)):
                        slopes[i] -= change * gram[j, i]
            fitted = aligned = norm = 0.0
            largest = alpha
            for j in range(len(gram)):
                fitted += coef[j] * products[k, j]
                aligned += coef[j] * slopes[j]
                norm += abs(coef[j])
                largest = max(largest, abs(slopes[j]))
            share = alpha / largest
            gap = (1 - share) ** 2 * (squares[k] - fitted - aligned) + 2 * (alpha * norm - share * aligned)
            if gap <= TOL * squares[k]:
                break
    return coefs


def worst_gap(X: Floats, Y: Floats, alpha: float, coefs: Floats) -> float:
    residuals = Y - X @ coefs.T
    duals = residuals * np.minimum(1, alpha * len(X) / np.abs(X.T @ residuals).max(0))
    gaps = np.mean(residuals**2 + duals**2 - 2 * duals * Y, 0) + 2 * alpha * np.abs(coefs).sum(1)
    return float((gaps / np.mean(Y**2, 0)).max())


def batch_row(cell: Cell, budget: float) -> list[str]:
    name, X, Y, alpha, spams_target = cell
    X, Y, n = np.asfortranarray(X), np.asfortranarray(Y), len(X)
    ours = partial(ss.solve_many, X, Y, ss.L1(), alpha, fit_intercept=False)
    lasso = Lasso(alpha, fit_intercept=False, tol=TOL / 2, precompute=True, max_iter=10**5)
    rivals: list[Callable[[], object]] = [
        lambda: ours().sparse_coefs,
        lambda: spams.lasso(Y, D=X, lambda1=alpha * n, numThreads=1).T,
        lambda: lasso.fit(X, Y).coef_,
        lambda: plain_descent(X.T @ X / n, Y.T @ X / n, np.mean(Y**2, 0), alpha),
        lambda: ours(workers=2).sparse_coefs,
    ]
    found: dict[int, object] = {}
    calls = [lambda k=k: found.update({k: rivals[k]()}) for k in range(len(rivals))]
    one, lars, sklearn, plain, two = race(*calls, budget=budget)
    for coefs in found.values():
        assert worst_gap(X, Y, alpha, coefs.toarray() if hasattr(coefs, "toarray") else coefs) <= 1.01 * TOL
    return [
        name,
        str(Y.shape[1]),
        duration(one / Y.shape[1]),
        versus(lars / one, spams_target),
        versus(sklearn / one, SKLEARN_TARGET if spams_target else None),
        versus(plain / one),
        versus(one / two, WORKERS_TARGET),
    ]


@numba.njit(nogil=True)
def refit_each(X: Floats, responses: Floats, loss: int, alpha: Floats, coef: Floats) -> None:
    n, d = X.shape
    solver = api.solver_new()
    api.solver_set_dense(solver, X.ctypes, api.FLOAT64, n, d, d, 1)
    for y in responses:
        api.solver_set_response(solver, loss, y.ctypes, n, 1, 0, 0)
        assert api.solver_solve(solver, alpha.ctypes, 1, coef.ctypes, 0, 0) == api.OK
    api.solver_free(solver)


def handle_row(n: int, loss: str, fits: int, budget: float) -> list[str]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 20))
    responses = rng.poisson(np.exp(X[:, :3].sum(1) / 3), (fits, n)).astype(float)
    if loss == "logistic":
        responses = np.minimum(responses, 1)
    code = getattr(api, f"LOSS_{loss.upper()}")

    def by_handles(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            shares = np.split(responses, threads)
            list(pool.map(lambda share: refit_each(X, share, code, np.array([0.05]), np.empty(20)), shares))

    by_handles(1)
    alone, batch, one, two = race(
        lambda: [ss.solve(X, y, ss.L1(), 0.05, loss=loss) for y in responses[:100]],
        lambda: ss.solve_many(X, responses.T, ss.L1(), 0.05, loss=loss),
        partial(by_handles, 1),
        partial(by_handles, 2),
        budget=budget,
    )
    return [f"{loss}, {n} x 20", duration(alone / 100), duration(batch / fits), duration(one / fits), versus(one / two)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--budget", type=float, default=2.0, help="seconds for each rival in each cell")
    budget = parser.parse_args().budget
    plain_descent(np.eye(2), np.ones((1, 2)), np.full(1, 3.0), 0.1)
    header = ["Lasso", "Fits", "solve_many", "SPAMS", "scikit-learn", "numba", "Two workers"]
    table(header, (batch_row(cell, budget) for cell in cells()))
    handles = [(50, "squared", 16000), (50, "logistic", 6000), (500, "poisson", 3000)]
    table(["Loss", "solve", "solve_many", "One handle", "Two threads"], (handle_row(*each, budget) for each in handles))
