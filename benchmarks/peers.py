"""Each solver on the objective of `workloads`. All that it needs (centring, Gram matrix, copies) is timed.

An adapter returns a function that gives the coefficients, (d, alphas), and the intercepts; converting
them is not timed. Iteration limits are lifted, so that only `tol` stops a solver.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import structsparse as ss
from workloads import Workload

Answer = Callable[[], tuple[np.ndarray, np.ndarray]]
Adapter = Callable[[Workload, np.ndarray, float], Answer]


def structsparse(work: Workload, alphas: np.ndarray, tol: float, duals: bool = True) -> Answer:
    if work.members is None:
        X, groups = work.X, ss.Groups.from_sizes(np.diff(work.starts), "sqrt_size")
    else:
        X, groups = work.original, ss.Groups(np.split(work.members, work.starts[1:-1]), "sqrt_size", uncovered="drop")
    path = ss.path(X, work.y, groups, alphas=alphas, loss=work.loss, tol=tol, duals=duals)
    return lambda: (np.array([np.concatenate(fit.parts) for fit in path]).T, path.intercepts)


def without_duals(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    """structsparse still stops on its gaps, and returns them; like the peers, it returns no dual points."""
    return structsparse(work, alphas, tol, duals=False)


def _adelie_options(work: Workload, alphas: np.ndarray, tol: float) -> dict[str, Any]:
    limits = {"tol": tol, "max_iters": 10**8, "early_exit": False, "progress_bar": False}
    return {"groups": work.starts[:-1], "penalty": work.weights, "lmda_path": alphas, **limits}


def adelie(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    import adelie as ad

    X = ad.matrix.sparse(work.X) if sparse.issparse(work.X) else work.X
    glm = ad.glm.gaussian(work.y) if work.loss == "squared" else ad.glm.binomial(work.y)
    state = ad.grpnet(X, glm, irls_tol=tol, **_adelie_options(work, alphas, tol))
    return lambda: (state.betas.T.toarray(), state.intercepts)


def adelie_warm(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    """A single fit at the end of a 10-point path, which is how its screening is meant to work."""
    answer = adelie(work, np.geomspace(work.alpha_max, alphas[0], 10), tol)
    return lambda: (answer()[0][:, -1:], answer()[1][-1:])


def adelie_gram(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    import adelie as ad

    X, y, means = work.X, work.y, work.X.mean(0)
    gram = X.T @ X / len(y) - np.outer(means, means)
    state = ad.gaussian_cov(gram.T, X.T @ (y - y.mean()) / len(y), **_adelie_options(work, alphas, tol))
    return lambda: (state.betas.T.toarray(), y.mean() - state.betas @ means)


def _centred(work: Workload) -> tuple[Any, np.ndarray, np.ndarray]:
    means = np.asarray(work.X.mean(0)).ravel()
    return work.X if sparse.issparse(work.X) else work.X - means, work.y - work.y.mean(), means


def celer(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    from celer import celer_path

    X, y, means = _centred(work)
    options: dict[str, Any] = {"X_offset": means, "X_scale": np.ones_like(means)} if sparse.issparse(X) else {}
    if len(work.weights) < X.shape[1]:
        options |= {"groups": np.diff(work.starts).tolist(), "weights": work.weights}
    kind = "grouplasso" if "groups" in options else "lasso"
    coefs = celer_path(X, y, kind, alphas=alphas, tol=tol, prune=True, max_iter=1000, **options)[1]
    return lambda: (coefs, work.y.mean() - means @ coefs)


def skglm(work: Workload, alphas: np.ndarray, tol: float, newton: bool = False) -> Answer:
    from skglm import datafits, penalties, solvers

    (n, d), y = work.X.shape, work.y
    layout = work.starts.astype(np.int32), np.arange(d, dtype=np.int32)
    options, lasso = {"tol": tol, "fit_intercept": True, "max_iter": 1000}, len(work.weights) == d
    datafit, solver = datafits.QuadraticGroup(*layout), solvers.GroupBCD(max_epochs=50000, **options)
    if work.loss == "logistic":
        y, datafit = 2 * y - 1, datafits.LogisticGroup(*layout)
        solver = solvers.GroupProxNewton(**options) if newton else solver
    elif lasso:
        datafit, solver = datafits.Quadratic(), solvers.AndersonCD(**options)
    coef, fitted, coefs = np.zeros(d + 1), np.zeros(n), np.empty((d + 1, len(alphas)), order="F")
    for index, alpha in enumerate(alphas):  # coef and fitted are updated in place: a warm start
        penalty = penalties.L1(alpha) if lasso else penalties.WeightedGroupL2(alpha, work.weights, *layout)
        coefs[:, index] = coef = solver.solve(work.X, y, datafit, penalty, coef, fitted)[0]
    return lambda: (coefs[:-1], coefs[-1])


def skglm_newton(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    return skglm(work, alphas, tol, newton=True)


def sklearn(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    from sklearn.linear_model import lasso_path

    X, y, means = _centred(work)
    coefs = lasso_path(X, y, alphas=alphas, tol=tol, max_iter=10**6, copy_X=False)[1]
    return lambda: (coefs, work.y.mean() - means @ coefs)


def spams(work: Workload, alphas: np.ndarray, tol: float) -> Answer:
    """FISTA, for dense data in groups of one size."""
    from spams import fistaFlat

    (n, d), size, logistic = work.X.shape, int(work.starts[1]), work.loss == "logistic"
    X, y, means = (np.asfortranarray(np.c_[work.X, np.ones(n)]), 2 * work.y - 1, None) if logistic else _centred(work)
    options = {"regul": "l1"} if size == 1 else {"regul": "group-lasso-l2", "size_group": size}
    options |= {"tol": tol, "it0": 10, "max_it": 10**6, "numThreads": 1, "L0": 0.1, "compute_gram": n > 4 * d}
    options |= {"loss": "logistic" if logistic else "square", "intercept": logistic}
    coef, coefs = np.zeros((X.shape[1], 1), order="F"), np.empty((X.shape[1], len(alphas)))
    for index, alpha in enumerate(alphas * work.weights[0] * (1 if logistic else n)):
        coefs[:, [index]] = coef = fistaFlat(np.asfortranarray(y[:, None]), X, coef, lambda1=alpha, **options)
    return lambda: (coefs[:-1], coefs[-1]) if logistic else (coefs, work.y.mean() - means @ coefs)


def applicable(work: Workload, task: str) -> list[Adapter]:
    """The likely fastest come first, so that the others can be stopped early."""
    (n, d), dense, squared = work.X.shape, not sparse.issparse(work.X), work.loss == "squared"
    applies = {
        adelie_gram: squared and dense and n > d,
        adelie_warm: task == "single",
        adelie: True,
        skglm: True,
        skglm_newton: not squared,
        celer: squared,
        sklearn: squared and len(work.weights) == d,
        spams: dense and np.ptp(work.weights) == 0,
    }
    return [adapter for adapter, wanted in applies.items() if wanted]
