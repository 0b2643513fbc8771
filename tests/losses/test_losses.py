"""The laws that every loss obeys, and its fits against cvxpy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loss_twins
import structsparse as ss
import twins
from loss_twins import CORNERS, COX, ONE_OUTPUT, SEVERAL
from structsparse.losses.base import Rows
from structsparse.solvers.options import Options

LOSSES = loss_twins.LOSSES | CORNERS
N, D = 36, 8
GROUPS = [[0, 1], [2, 3, 4], [4, 5, 0], [6, 7]]
every_loss = pytest.mark.parametrize("name", LOSSES)


def sample(name, rng, n=N, d=D):
    X = twins.exact_in_float32(rng, n, d) + 0.5
    weights = rng.choice([0, 0.5, 1, 2], n, p=[0.1, 0.3, 0.3, 0.3])
    return X, loss_twins.response(name, X, rng), weights, rng.uniform(-1, 1, (n, 3) if name in SEVERAL else n)


@pytest.mark.kernels
@every_loss
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_value_gradient_hessian_and_conjugate(fit_intercept, name, rng):
    _, y, weights, offset = sample(name, rng)
    rows = Rows(N, weights / weights.sum(), fit_intercept, offset)
    loss = Options(LOSSES[name]).loss_function.bind(y, rows)

    def twin(point, change=0):
        f = (point.scores + change).reshape(offset.T.shape).T + point.intercept
        return loss_twins.value(name, y, f / loss.unit + loss.origin + offset, weights) * loss.unit * loss.slope_unit

    point, other = (loss.at(rng.standard_normal(loss.size)) for _ in range(2))
    assert_allclose(point.value - other.value, twin(point) - twin(other), atol=1e-12)
    change = 1e-6 * rng.standard_normal(loss.size)
    if name in CORNERS and fit_intercept:  # the intercept puts a row at the corner, where the slopes differ by side
        assert all(twin(point, step) >= twin(point) - point.residual @ step - 1e-14 for step in (change, -change))
    else:
        assert_allclose(point.residual @ change, (twin(point, -change) - twin(point, change)) / 2, rtol=1e-6)
    assert not fit_intercept or np.abs(point.residual.reshape(-1, N).sum(1)).max() < 1e-14
    if name not in ("huber", "hinge", *CORNERS):  # theirs is a stand-in
        assert_allclose(
            loss.hessian_times(point, change), point.residual - loss.moved(point, change).residual, atol=1e-11
        )
    # Fenchel and Young: equality at the point's own slope, and otherwise a lower bound at every point.
    assert_allclose(loss.dual_value(point, 1), point.value + point.residual @ point.scores, atol=1e-12)
    for shrink in (0, 0.5, 0.99):
        there = point
        for _ in range(60):
            assert loss.dual_value(point, shrink) <= there.value + shrink * point.residual @ there.scores + 1e-12
            there = loss.moved(there, 3 * (there.residual - shrink * point.residual))


def assert_optimal(fit, name, X, y, norm, best, weights, offset=None, ridge=0):
    scores = X @ fit.coef.T + fit.intercept + (0 if offset is None else offset)
    assert_allclose(fit.decision_function(X, offset), scores, atol=1e-10)
    found = loss_twins.value(name, y, scores, weights) + fit.alpha * norm + ridge * np.sum(fit.coef**2)
    assert_allclose(found, best, atol=3e-7 * max(abs(best), 1))


@every_loss
@pytest.mark.parametrize(
    "option", ["plain", "CSR", "ridge", "no intercept", "unpenalised", "positive", "positive and unpenalised", "q"]
)
def test_groups_match_cvxpy(option, name, rng):
    X, y, weights, offset = sample(name, rng)
    sizes = np.array([1, 1.5, 0.7, 0 if "unpenalised" in option else 1])
    ours = {"ridge": {"ridge": 0.05}, "no intercept": {"fit_intercept": False}, "q": {"q": 1.5}}.get(option, {})
    theirs = ours | {"weights": weights, "offset": offset, "free": [6, 7] * ("unpenalised" in option)}
    if "positive" in option:
        X[:, 1] *= -1
        ours, theirs["positive"] = {"positive": np.arange(D) != 3}, [0, 1, 2, 4, 5, 6, 7]
    structure, given = ss.Groups(GROUPS, sizes), twins.LAYOUTS["CSR" if option == "CSR" else "C"](X)
    options = ours | {"loss": LOSSES[name], "sample_weight": weights, "offset": offset}
    largest = ss.alpha_max(given, y, structure, **options)
    path = ss.path(given, y, structure, alphas=largest * np.array([1, 0.98, 0.5, 0.15]), tol=1e-9, **options)
    assert not path[0].group_norms[sizes > 0].any() and path[1].group_norms[sizes > 0].any()
    fit, operators = path[-1], twins.projections(GROUPS[: np.count_nonzero(sizes)], D, sizes[sizes > 0])
    best = loss_twins.optimum(name, X, y, fit.alpha, operators, **theirs)
    norm = np.linalg.norm(sizes * [np.linalg.norm(part) for part in fit.parts], ours.get("q", 1))
    assert_optimal(fit, name, X, y, norm, best, weights, offset, ours.get("ridge", 0))
    assert (path.coefs[..., theirs.get("positive", [])] >= 0).all()


@pytest.mark.parametrize("name", [*ONE_OUTPUT, *CORNERS])
@pytest.mark.parametrize("kind", ["wedge", "cone", "operators", "kernels", "kernels, whole"])
def test_other_structures_match_cvxpy(kind, name, rng):
    X, y, weights, offset = sample(name, rng, d=6)
    options = {"loss": LOSSES[name], "sample_weight": weights, "offset": offset}
    if kind.startswith("kernels"):
        structure = ss.Kernels([ss.kernels.Linear(columns=range(j, j + 2)) for j in (0, 2, 4)])
        case = twins.Case(structure, twins.projections(np.arange(6).reshape(3, 2), 6))
    else:
        case = twins.make_case(kind, 6, rng)
    q = 1.3 if kind == "kernels, whole" else 1
    fit = ss.path(X, y, case.structure, n_alphas=2, eps=0.2, tol=1e-8, q=q, **options)[-1]
    best = loss_twins.optimum(name, X, y, fit.alpha, case.operators, weights=weights, offset=offset, q=q)
    norm = np.linalg.norm(fit.group_norms, q) if kind.startswith("kernels") else ss.norm(fit.coef, case.structure)
    found = loss_twins.value(name, y, fit.decision_function(X, offset), weights) + fit.alpha * norm
    assert_allclose(found, best, atol=1e-6 * max(abs(best), 1))


@every_loss
@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_a_loose_gap_bounds_the_suboptimality(tol, name, rng):
    X, y, weights, offset = sample(name, rng, 40, 60)
    X += rng.standard_normal((40, 1))
    options = {"loss": LOSSES[name], "sample_weight": weights, "offset": offset, "n_alphas": 4, "eps": 0.1}
    rough, fine = (ss.path(X, y, ss.L1(), tol=each, **options) for each in (tol, 1e-9))
    values = [
        [loss_twins.value(name, y, f.decision_function(X, offset), weights) + f.alpha * f.group_norms.sum() for f in p]
        for p in (rough, fine)
    ]
    loss = Options(LOSSES[name]).loss_function.bind(y, Rows(40, weights / weights.sum(), True, offset))
    null = loss.at(np.zeros(loss.size)).value / loss.unit / loss.slope_unit
    excess = np.subtract(*values) / null
    assert (excess <= rough.gaps + 1e-13).all() and excess.max() > 1e-12
    for fit in rough:
        assert np.linalg.norm(X.T @ fit.dual.reshape(40, -1) / 40, axis=1).max() <= fit.alpha * (1 + 1e-10)


@pytest.mark.parametrize("name", [name for name in LOSSES if LOSSES[name] != "cox"])
def test_integer_weights_repeat_rows(name, rng):
    X, y, _, offset = sample(name, rng)
    counts, options = rng.integers(4, size=N), {"loss": LOSSES[name], "tol": 1e-12, "standardize": True}
    weighted = ss.solve(X, y, ss.Groups(GROUPS), 0.03, sample_weight=counts, offset=offset, **options)
    X, y, offset = (each.repeat(counts, 0) for each in (X, y, offset))
    repeated = ss.solve(X, y, ss.Groups(GROUPS), 0.03, offset=offset, **options)
    assert_allclose(weighted.decision_function(X, 0), repeated.decision_function(X, 0), atol=1e-5)


@every_loss
@pytest.mark.parametrize("layout", ["C", "CSC"])
def test_shifting_the_columns_moves_only_the_intercept(layout, name, rng):
    X, y, *_ = sample(name, rng)
    near, far = (
        ss.solve(twins.LAYOUTS[layout](A), y, ss.Groups(GROUPS), 0.03, loss=LOSSES[name], tol=1e-11)
        for A in (X, X + 1e6)
    )
    assert_allclose(far.coef, near.coef, atol=1e-5)
    if name in COX:
        strata = loss_twins.cox_columns(y)[2]
        assert_allclose(
            *(f.predict_survival_function(A, strata=strata) for f, A in ((near, X), (far, X + 1e6))), atol=1e-5
        )
    elif name == "multinomial":
        assert_allclose(far.predict_proba(X + 1e6), near.predict_proba(X), atol=1e-5)
    else:
        assert_allclose(far.decision_function(X + 1e6), near.decision_function(X), atol=1e-5)


@every_loss
def test_large_paths_workers_warm_starts_and_pickles(name, rng):
    X, y, _, offset = sample(name, rng, 100, 1500)
    structure, options = ss.Groups(np.arange(1500) // 3), {"loss": LOSSES[name], "offset": offset}
    one, two = (ss.path(X, y, structure, n_alphas=15, eps=0.3, workers=count, **options) for count in (1, 2))
    assert_array_equal(one.coefs, two.coefs)
    for fit in one:
        scores = (X.T @ fit.dual.reshape(100, -1) / 100).reshape(500, -1)
        assert np.linalg.norm(scores, axis=1).max() <= fit.alpha * (1 + 1e-10)
    last = pickle.loads(pickle.dumps(one))[-1]
    assert_allclose(one.predict(X, offset)[:, -1], last.predict(X, offset))
    assert ss.solve(X, y, structure, last.alpha, warm_start=last, **options).n_iter <= 1 and last.loss in repr(last)


@every_loss
@pytest.mark.parametrize("positive", [False, True])
def test_no_penalty(positive, name, rng):
    X, y, weights, offset = sample(name, rng, 60, 4)
    X[:, 1] *= -1
    fit = ss.solve(X, y, ss.L1(), 0, loss=LOSSES[name], sample_weight=weights, offset=offset, positive=positive)
    options = {"weights": weights, "offset": offset, "free": range(4), "positive": range(4 * positive)}
    assert_optimal(fit, name, X, y, 0, loss_twins.optimum(name, X, y, 0, [], **options), weights, offset)


@pytest.mark.parametrize("name", ["squared", "poisson"])
@pytest.mark.parametrize("kind", ["l1", "euclidean", "cone", "wedge", "sparse groups", "chain", "covariances"])
def test_positive_for_each_structure(kind, name, rng):
    X, y, *_ = sample(name, rng, 4200 if kind == "covariances" else N)
    X[:, 1] *= -1
    X += rng.standard_normal((len(X), 1))
    sums = {"sparse groups": ss.SparseGroups(np.arange(D) // 4, 0.3), "chain": ss.SumOfGroups(GROUPS)}
    structure = sums.get(kind) or twins.make_case("groups" if kind == "covariances" else kind, D, rng).structure
    fit = ss.path(X, y, structure, n_alphas=10, eps=0.03, loss=name, positive=True, tol=1e-8)[-1]
    # Optimality: the slope's positive part is in the dual ball, and supports the coefficients.
    slope = X.T @ (y - fit.predict(X)) / len(X)
    assert fit.coef.min() == 0 and slope.min() < -fit.alpha / 2
    assert ss.dual_norm(np.maximum(slope, 0), structure) <= fit.alpha * (1 + 1e-3)
    assert_allclose(slope @ fit.coef, fit.alpha * ss.norm(fit.coef, structure), rtol=1e-3)
