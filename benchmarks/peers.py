"""Each solver on the objective of `workloads`. All that it needs (copies, centring, Gram matrix, factors) is timed.

An adapter reads the library's result, and returns a function that lays it out for the referee, which is not timed:
dense coefficients, (d, alphas), and intercepts. Iteration limits are lifted, so that only `tol` stops a solver.
A `tol` of None is the library's default. The adapters of cross-validation return the alpha chosen.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

import r_session
import structsparse as ss
from harness import SelfTimed
from workloads import Matrix, Workload, by_columns

Tolerance = float | None
Answer = Callable[[], tuple[np.ndarray, np.ndarray]]
Adapter = Callable[[Workload, np.ndarray, Tolerance], Answer | SelfTimed]
CrossValidator = Callable[[Workload], float | SelfTimed]

LIBRARIES = ("adelie", "glmnet", "sklearn", "celer", "skglm", "spams")
MIN_PIVOT = 1e-10  # where a kernel's Cholesky factor is cut off


def given(**options: float | None) -> dict[str, float]:
    return {name: value for name, value in options.items() if value is not None}


def _column_means(X: Matrix) -> np.ndarray:
    return np.asarray(X.mean(0)).ravel()


def _centred(work: Workload) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """X by columns, y, and the means of X. A sparse X is left uncentred."""
    means = _column_means(work.X)
    X = work.X.tocsc() if sparse.issparse(work.X) else np.subtract(work.X, means, order="F")
    return X, work.y - work.y.mean(), means


def _structure(work: Workload) -> ss.Structure:
    if work.has_kernels:
        return ss.Kernels("precomputed")
    if work.members is not None:
        return ss.Groups(np.split(work.members, work.starts[1:-1]), "sqrt_size", uncovered="drop")
    if work.is_lasso:
        return ss.L1()
    labels = np.repeat(np.arange(len(work.sizes)), work.sizes)
    return ss.SparseGroups(labels, work.l1_ratio, work.weights) if work.l1_ratio else ss.Groups(labels, work.weights)


def structsparse(work: Workload, alphas: np.ndarray, tol: Tolerance, workers: int | None = None) -> Answer:
    X = work.X if work.original is None else work.original
    path = ss.path(X, work.y, _structure(work), alphas=alphas, loss=work.loss, **given(tol=tol, workers=workers))
    intercepts = path.intercepts
    if work.has_kernels:
        blocks = [fit.coef for fit in path]
        return lambda: (np.reshape(blocks, (len(alphas), -1)).T, intercepts)
    coefs = path.sparse_coefs
    if work.members is not None:
        return lambda: (np.array([np.concatenate(fit.parts) for fit in path]).T, intercepts)
    return lambda: (coefs.T.toarray(), intercepts)


def _adelie_data(work: Workload) -> tuple[object, object]:
    import adelie as ad

    X = by_columns(work.X)
    glm = ad.glm.gaussian(work.y) if work.loss == "squared" else ad.glm.binomial(work.y)
    return ad.matrix.sparse(X) if sparse.issparse(X) else X, glm


def _adelie_options(starts: np.ndarray, weights: np.ndarray, alphas: np.ndarray) -> dict[str, object]:
    limits = {"max_iters": 10**8, "early_exit": False, "progress_bar": False}
    return {"groups": starts[:-1], "penalty": weights, "lmda_path": alphas, **limits}


def adelie(work: Workload, alphas: np.ndarray, tol: Tolerance, weights: np.ndarray | None = None) -> Answer:
    import adelie as ad

    options = _adelie_options(work.starts, work.weights if weights is None else weights, alphas)
    state = ad.grpnet(*_adelie_data(work), **options, **given(tol=tol, irls_tol=tol))
    coefs = state.betas
    return lambda: (coefs.T.toarray(), state.intercepts)


def adelie_warm(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """A single fit at the end of a 10-point path, which is how its screening is meant to work."""
    answer = adelie(work, np.geomspace(work.alpha_max, alphas[0], 10), tol)
    return lambda: (answer()[0][:, -1:], answer()[1][-1:])


def adelie_gram(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """Its covariance mode."""
    import adelie as ad

    n = len(work.y)
    means = _column_means(work.X)
    products = work.X.T @ work.X
    covariances = (products.toarray(order="C") if sparse.issparse(products) else products) / n - np.outer(means, means)
    correlations = work.X.T @ (work.y - work.y.mean()) / n
    options = _adelie_options(work.starts, work.weights, alphas)
    coefs = ad.gaussian_cov(covariances.T, correlations, **options, **given(tol=tol)).betas
    intercepts = work.y.mean() - coefs @ means
    return lambda: (coefs.T.toarray(), intercepts)


def adelie_factors(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """Kernels as a group Lasso on their pivoted Cholesky factors."""
    factors = []
    for kernel in work.X:
        triangle, pivots, rank, _ = linalg.lapack.dpstrf(kernel.T, tol=MIN_PIVOT, lower=True)
        factors.append((np.tril(triangle[:, :rank]), pivots - 1))
    starts = np.cumsum([0, *(factor.shape[1] for factor, _ in factors)])
    features = np.empty((len(work.y), starts[-1]), order="F")
    for g, (factor, pivots) in enumerate(factors):
        features[pivots, starts[g] : starts[g + 1]] = factor
    on_features, intercepts = adelie(Workload(features, work.y, starts, work.loss), alphas, tol, work.weights)()
    coefs = np.zeros((work.starts[-1], len(intercepts)))
    for g, (factor, pivots) in enumerate(factors):
        rank = factor.shape[1]
        block = on_features[starts[g] : starts[g + 1]]
        coefs[work.starts[g] + pivots[:rank]] = linalg.solve_triangular(factor[:rank].T, block)
    return lambda: (coefs, intercepts)


def glmnet(work: Workload, alphas: np.ndarray, tol: Tolerance, limit: float | None = None) -> SelfTimed:
    """Timed inside R, on R's own matrix types."""
    seconds, values = r_session.SESSION.run("path", work, limit, alphas=alphas, thresh=[] if tol is None else [tol])
    fits = values.reshape(-1, work.X.shape[1] + 1).T
    return SelfTimed(seconds, lambda: (fits[1:], fits[0]))


def celer(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from celer import celer_path

    X, y, means = _centred(work)
    options: dict[str, object] = {"X_offset": means, "X_scale": np.ones_like(means)} if sparse.issparse(X) else {}
    if not work.is_lasso:
        options |= {"groups": work.sizes.tolist(), "weights": work.weights}
    kind = "lasso" if work.is_lasso else "grouplasso"
    coefs = celer_path(X, y, kind, alphas=alphas, prune=True, max_iter=1000, **options, **given(tol=tol))[1]
    intercepts = work.y.mean() - means @ coefs
    return lambda: (coefs, intercepts)


def _skglm_groups(work: Workload) -> tuple[np.ndarray, np.ndarray]:
    return work.starts.astype(np.int32), np.arange(work.starts[-1], dtype=np.int32)


def _skglm_path(X: Matrix, y: np.ndarray, solver: object, datafit: object, penalties: list[object]) -> np.ndarray:
    """A column for each penalty, with the intercept last if there is one."""
    coef = np.zeros(X.shape[1] + solver.fit_intercept)
    fitted = np.zeros(len(y))
    coefs = np.empty((len(coef), len(penalties)), order="F")
    for index, penalty in enumerate(penalties):  # coef and fitted are updated in place: a warm start
        coefs[:, index] = coef = solver.solve(X, y, datafit, penalty, coef, fitted)[0]
    return coefs


def skglm(work: Workload, alphas: np.ndarray, tol: Tolerance, newton: bool = False) -> Answer:
    from skglm import datafits, penalties, solvers

    y = work.y
    groups = _skglm_groups(work)
    options = {"fit_intercept": True, "max_iter": 1000, **given(tol=tol)}
    if work.is_lasso:
        steps = [penalties.L1(alpha) for alpha in alphas]
        datafit = datafits.Quadratic() if work.loss == "squared" else datafits.Logistic()
        solver = solvers.ProxNewton(**options) if newton else solvers.AndersonCD(**options)
    else:
        steps = [penalties.WeightedGroupL2(alpha, work.weights, *groups) for alpha in alphas]
        datafit = datafits.QuadraticGroup(*groups) if work.loss == "squared" else datafits.LogisticGroup(*groups)
        solver = solvers.GroupProxNewton(**options) if newton else solvers.GroupBCD(max_epochs=50000, **options)
    coefs = _skglm_path(by_columns(work.X), y if work.loss == "squared" else 2 * y - 1, solver, datafit, steps)
    return lambda: (coefs[:-1], coefs[-1])


def skglm_newton(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    return skglm(work, alphas, tol, newton=True)


def skglm_sparse_groups(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """On centred data, because this penalty fails with an intercept in skglm 0.5."""
    from skglm import datafits, penalties, solvers

    X, y, means = _centred(work)
    groups = _skglm_groups(work)
    weights = (1 - work.l1_ratio) * work.weights, np.full(len(means), work.l1_ratio)
    steps = [penalties.WeightedL1GroupL2(alpha, *weights, *groups) for alpha in alphas]
    limits = {"max_iter": 1000, "max_epochs": 50000, **given(tol=tol)}
    solver = solvers.GroupBCD(ws_strategy="fixpoint", fit_intercept=False, **limits)
    coefs = _skglm_path(X, y, solver, datafits.QuadraticGroup(*groups), steps)
    intercepts = work.y.mean() - means @ coefs
    return lambda: (coefs, intercepts)


def sklearn(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from sklearn.linear_model import lasso_path

    X, y, means = _centred(work)
    coefs = lasso_path(X, y, alphas=alphas, max_iter=10**6, copy_X=False, **given(tol=tol))[1]
    intercepts = work.y.mean() - means @ coefs
    return lambda: (coefs, intercepts)


def spams(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """FISTA, for dense data in groups of one size."""
    from spams import fistaFlat

    (n, d), size, logistic = work.X.shape, int(work.starts[1]), work.loss == "logistic"
    X, y, means = (by_columns(np.c_[work.X, np.ones(n)]), 2 * work.y - 1, None) if logistic else _centred(work)
    options = {"regul": "l1"} if size == 1 else {"regul": "group-lasso-l2", "size_group": size}
    options |= given(tol=tol)
    options |= {"it0": 10, "max_it": 10**6, "numThreads": 1, "L0": 0.1, "compute_gram": n > 4 * d}
    options |= {"loss": "logistic" if logistic else "square", "intercept": logistic}
    coef, coefs = np.zeros((X.shape[1], 1), order="F"), np.empty((X.shape[1], len(alphas)))
    for index, alpha in enumerate(alphas * work.weights[0] * (1 if logistic else n)):
        coefs[:, [index]] = coef = fistaFlat(np.asfortranarray(y[:, None]), X, coef, lambda1=alpha, **options)
    return lambda: (coefs[:-1], coefs[-1]) if logistic else (coefs, work.y.mean() - means @ coefs)


def structsparse_cv(work: Workload, workers: int | None = None) -> float:
    """On X as it is given, as the peers fit it. The workload's structure has its own weights."""
    estimator = ss.GroupLassoCV if work.loss == "squared" else ss.GroupLassoClassifierCV
    return estimator(_structure(work), standardize=False, **given(workers=workers)).fit(work.X, work.y).alpha_


def adelie_cv(work: Workload) -> float:
    """Its grid stops at alpha_max / 10. The others end with a fit on all the rows, so that is added here."""
    import adelie as ad

    X, glm = _adelie_data(work)
    options = {"groups": work.starts[:-1], "progress_bar": False}
    search = ad.cv_grpnet(X, glm, seed=0, **options)
    alphas = search.lmdas[: search.best_idx + 1]
    ad.grpnet(X, glm, lmda_path=alphas, early_exit=False, **options)
    return alphas[-1]


def glmnet_cv(work: Workload, limit: float | None = None) -> SelfTimed:
    """It standardises, and stops its grid early."""
    seconds, values = r_session.SESSION.run("cv", work, limit)
    return SelfTimed(seconds, values[0])


def sklearn_cv(work: Workload) -> float:
    """Its grid goes down to alpha_max / 1000."""
    from sklearn.linear_model import LassoCV

    return LassoCV().fit(work.X, work.y).alpha_


def celer_cv(work: Workload) -> float:
    """Its groups have weight 1. celer 0.7.4 fails here with scikit-learn 1.9, and works with 1.6."""
    from celer import GroupLassoCV, LassoCV

    estimator = LassoCV() if work.is_lasso else GroupLassoCV(work.sizes.tolist())
    return estimator.fit(work.X, work.y).alpha_


def library(adapter: Adapter | CrossValidator) -> str:
    return adapter.__name__.partition("_")[0]


def applicable(work: Workload, task: str) -> list[Adapter]:
    """The likely fastest come first, so that the others can be stopped early."""
    if work.has_kernels:
        return [adelie_factors]
    if work.l1_ratio:
        return [skglm_sparse_groups]
    n, d = work.X.shape
    dense = not sparse.issparse(work.X)
    squared = work.loss == "squared"
    applies = {
        adelie_gram: squared and n > d,
        adelie_warm: task == "single",
        glmnet: work.is_lasso and r_session.available(),
        adelie: True,
        sklearn: squared and dense and work.is_lasso,
        celer: squared,
        skglm: True,
        skglm_newton: not squared,
        spams: dense and np.ptp(work.sizes) == 0,
    }
    return [adapter for adapter, wanted in applies.items() if wanted]


def cross_validators(work: Workload) -> list[CrossValidator]:
    squared = work.loss == "squared"
    applies = {
        glmnet_cv: work.is_lasso and r_session.available(),
        adelie_cv: True,
        sklearn_cv: squared and work.is_lasso,
        celer_cv: squared,
    }
    return [adapter for adapter, wanted in applies.items() if wanted]
