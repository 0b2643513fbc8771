"""Each solver on the objective of `workloads`. All that it needs (copies, centring, Gram matrix, factors) is timed.

An adapter reads the library's result, and returns a function that lays it out for `referee`, which is not timed.
Iteration limits are lifted, so that only `tol` stops a solver. A `tol` of None is the library's default.
The peers in R are timed inside R, on R's own matrix types.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import linalg, sparse

import structsparse as ss
from harness import SelfTimed
from libraries import installed
from r_session import SESSION, Limits, family
from workloads import GAMMAS, GLMS, Matrix, Workload, by_columns

Tolerance = float | None
Answer = Callable[[], tuple[np.ndarray, np.ndarray]]
Adapter = Callable[[Workload, np.ndarray, Tolerance], Answer | SelfTimed]

MIN_PIVOT = 1e-10  # where a kernel's Cholesky factor is cut off
SPAMS_LIMITS = {"it0": 10, "max_it": 10**6, "numThreads": 1}


def given(**options: float | None) -> dict[str, float]:
    return {name: value for name, value in options.items() if value is not None}


def _column_means(X: Matrix) -> np.ndarray:
    return np.asarray(X.mean(0)).ravel()


def _centred(work: Workload) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """X by columns, y, and the means of X. A sparse X is left uncentred."""
    means = _column_means(work.X)
    X = work.X.tocsc() if sparse.issparse(work.X) else np.subtract(work.X, means, order="F")
    return X, work.y - work.y.mean(), means


def structsparse(work: Workload, alphas: np.ndarray, tol: Tolerance, workers: int | None = None) -> Answer:
    path = ss.path(**work.arguments(), alphas=alphas, **given(tol=tol, workers=workers))
    intercepts = path.intercepts
    coefs = [fit.coef for fit in path] if work.has_kernels else path.sparse_coefs

    def answer() -> tuple[np.ndarray, np.ndarray]:
        if work.members is not None:
            by_alpha = [np.concatenate(fit.parts) for fit in path]
        else:
            by_alpha = coefs if work.has_kernels else coefs.toarray()
        return np.reshape(by_alpha, (len(path), work.outputs, -1)).T, intercepts.T

    return answer


def adelie_data(work: Workload) -> tuple[object, object]:
    import adelie as ad

    if work.loss == "cox":
        glm = ad.glm.cox(np.zeros(len(work.y)), *work.y.T.copy(), tie_method="breslow")
    elif work.outputs > 1:
        glm = (ad.glm.multigaussian if work.loss == "squared" else ad.glm.multinomial)(work.responses)
    else:
        glm = getattr(ad.glm, family(work))(work.y)
    X = by_columns(work.X)
    return ad.matrix.sparse(X) if sparse.issparse(X) else X, glm


def _adelie_options(starts: np.ndarray, weights: np.ndarray, alphas: np.ndarray) -> dict[str, object]:
    limits = {"max_iters": 10**8, "early_exit": False, "progress_bar": False}
    return {"groups": starts[:-1], "penalty": weights, "lmda_path": alphas, **limits}


def adelie(work: Workload, alphas: np.ndarray, tol: Tolerance, weights: np.ndarray | None = None) -> Answer:
    """It divides its loss by the number of outputs."""
    import adelie as ad

    options = _adelie_options(work.starts, work.weights if weights is None else weights, alphas / work.outputs)
    options |= {"offsets": work.offset, "intercept": work.loss != "cox", **given(tol=tol, irls_tol=tol)}
    state = ad.grpnet(*adelie_data(work), **options)
    coefs = state.betas
    return lambda: (coefs.T.toarray(), np.transpose(state.intercepts))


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


def _in_r(task: str, work: Workload, alphas: np.ndarray, limits: Limits | None, **numbers: object) -> SelfTimed:
    seconds, values = SESSION.run(task, work, limits, {"lambda": alphas, **numbers})
    fits = values.reshape(work.outputs, -1, work.X.shape[1] + 1).transpose(2, 0, 1)
    return SelfTimed(seconds, lambda: (fits[1:], fits[0]))


def glmnet(work: Workload, alphas: np.ndarray, tol: Tolerance, limits: Limits | None = None) -> SelfTimed:
    return _in_r("glmnet", work, alphas, limits, thresh=tol, offset=work.offset)


def sparsegl(work: Workload, alphas: np.ndarray, tol: Tolerance, limits: Limits | None = None) -> SelfTimed:
    return _in_r("sparsegl", work, alphas, limits, eps=tol, asparse=work.l1_ratio)


def ncvreg(work: Workload, alphas: np.ndarray, tol: Tolerance, limits: Limits | None = None) -> SelfTimed:
    return _in_r("ncvreg", work, alphas, limits, eps=tol, gamma=GAMMAS[work.penalty])


def grpreg(work: Workload, alphas: np.ndarray, tol: Tolerance, limits: Limits | None = None) -> SelfTimed:
    return _in_r("grpreg", work, alphas, limits, eps=tol, gamma=GAMMAS[work.penalty])


def _glum(X: object, work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from glum import GeneralizedLinearRegressor

    options = {"family": family(work).replace("_", "."), "l1_ratio": 1, "alpha_search": True, **given(gradient_tol=tol)}
    link = "logit" if family(work) == "binomial" else "log"
    model = GeneralizedLinearRegressor(alpha=alphas.tolist(), link=link, **options).fit(X, work.y, offset=work.offset)
    return lambda: (model.coef_path_.T, model.intercept_path_)


def glum(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    return _glum(work.X.tocsc() if sparse.issparse(work.X) else work.X, work, alphas, tol)


def glum_table(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """On categories, for which it has a matrix of its own."""
    return _glum(work.table, work, alphas, tol)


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


def _skglm_groups(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return starts.astype(np.int32), np.arange(starts[-1], dtype=np.int32)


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
    groups = _skglm_groups(work.starts)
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


@cache
def _skglm_logistic_groups() -> type:
    from skglm.datafits import LogisticGroup

    class WithGroupSteps(LogisticGroup):
        """In skglm 0.5 the solver is given the columns' Lipschitz constants, where it needs the groups'."""

        def get_lipschitz(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
            return self.lipschitz

    return WithGroupSteps


def skglm_sparse_groups(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """This penalty fails with an intercept in skglm 0.5, so an unpenalised first column of ones plays that part."""
    from skglm import datafits, penalties, solvers

    means = _column_means(work.X)
    X = np.ones((len(work.y), 1 + len(means)), order="F")
    np.subtract(work.X, means, out=X[:, 1:])
    groups = _skglm_groups(np.r_[0, 1 + work.starts])
    weights = np.r_[0, (1 - work.l1_ratio) * work.weights], np.r_[0, np.full(len(means), work.l1_ratio)]
    steps = [penalties.WeightedL1GroupL2(alpha, *weights, *groups) for alpha in alphas]
    limits = {"max_iter": 1000, "max_epochs": 50000, **given(tol=tol)}
    solver = solvers.GroupBCD(ws_strategy="fixpoint", fit_intercept=False, **limits)
    if work.loss == "squared":
        coefs = _skglm_path(X, work.y, solver, datafits.QuadraticGroup(*groups), steps)
    else:
        coefs = _skglm_path(X, 2 * work.y - 1, solver, _skglm_logistic_groups()(*groups), steps)
    intercepts = coefs[0] - means @ coefs[1:]
    return lambda: (coefs[1:], intercepts)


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
    options |= SPAMS_LIMITS | {"L0": 0.1, "compute_gram": n > 4 * d}
    options |= {"loss": "logistic" if logistic else "square", "intercept": logistic}
    coef, coefs = np.zeros((X.shape[1], 1), order="F"), np.empty((X.shape[1], len(alphas)))
    for index, alpha in enumerate(alphas * work.weights[0] * (1 if logistic else n)):
        coefs[:, [index]] = coef = fistaFlat(np.asfortranarray(y[:, None]), X, coef, lambda1=alpha, **options)
    return lambda: (coefs[:-1], coefs[-1]) if logistic else (coefs, work.y.mean() - means @ coefs)


def spams_tree(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from spams import fistaTree

    X, y, means = _centred(work)
    n, d = X.shape
    parents = np.zeros(d, int)
    for node, size in enumerate(work.subtree_sizes):  # a nearer ancestor comes later
        parents[node + 1 : node + size] = node
    tree = {
        "groups": sparse.csc_matrix((np.ones(d - 1, bool), (np.arange(1, d), parents[1:])), shape=(d, d)),
        "eta_g": work.weights,
        "own_variables": np.arange(d, dtype=np.int32),
        "N_own_variables": np.ones(d, np.int32),
    }
    options = {"loss": "square", "regul": "tree-l2", **SPAMS_LIMITS, **given(tol=tol)}
    coef = np.zeros((d, 1), order="F")
    coefs = np.empty((d, len(alphas)))
    for index, alpha in enumerate(n * alphas):
        coefs[:, [index]] = coef = fistaTree(np.asfortranarray(y[:, None]), X, coef, tree, lambda1=alpha, **options)
    intercepts = work.y.mean() - means @ coefs
    return lambda: (coefs, intercepts)


def applicable(work: Workload, task: str) -> list[Adapter]:
    """The likely fastest come first, so that the others can be stopped early."""
    if work.has_kernels:
        return [adelie_factors]
    if work.subtree_sizes is not None:
        return [spams_tree]
    if work.penalty != "lasso":
        return [ncvreg if work.is_lasso and installed("ncvreg") else grpreg]
    if work.l1_ratio:
        return [sparsegl if installed("sparsegl") else skglm_sparse_groups]
    if work.loss in GLMS:
        return [glum_table, glum]
    n, d = work.X.shape
    dense = not sparse.issparse(work.X)
    squared = family(work) == "gaussian"
    logistic = work.loss == "logistic"
    applies = {
        adelie_gram: squared and n > d,
        adelie_warm: task == "single",
        glmnet: work.is_lasso,
        adelie: True,
        sklearn: squared and dense and work.is_lasso,
        celer: squared,
        skglm: squared or logistic,
        skglm_newton: logistic,
        glum: work.is_lasso and work.loss in ("logistic", "poisson") and n > d,
        spams: (squared or logistic) and dense and np.ptp(work.sizes) == 0,
    }
    return [adapter for adapter, wanted in applies.items() if wanted]
