"""solve(..., radius=b), against cvxpy and against the penalised fits."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
from constrained import least, loss_of, mean_loss, null_loss, sample

THIRDS = [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
CHAIN = [[0, 1, 2, 3], [3, 4, 5], [5, 6, 7, 8]]
GROUPS = ss.Groups(THIRDS)
MATRICES = list(np.random.default_rng(1).standard_normal((4, 9, 4)))


def of_operators(matrices, q=1):
    def model():
        parts = [cp.Variable(matrix.shape[1]) for matrix in matrices]
        coef = sum(matrix @ part for matrix, part in zip(matrices, parts, strict=True))
        return coef, cp.norm(cp.hstack([cp.norm(part) for part in parts]), q)

    return model


def of_sets(sets, q=1):
    return of_operators([np.eye(9)[:, members] for members in sets], q)


def of_coefficients(norm):
    return lambda: (coef := cp.Variable(9), norm(coef))


NORMS = {
    "l1": (ss.L1(), 1, of_coefficients(cp.norm1)),
    "free and dropped": (
        ss.L1([0, np.inf, 2, *[1] * 6]),
        1,
        lambda: (cp.multiply(np.arange(9) != 1, b := cp.Variable(9)), np.array([0, 0, 2, *[1] * 6]) @ cp.abs(b)),
    ),
    "overlap": (ss.Groups(CHAIN), 1, of_sets(CHAIN)),
    "q=1.5": (ss.Groups(CHAIN), 1.5, of_sets(CHAIN, 1.5)),
    "q=4": (GROUPS, 4, of_sets(THIRDS, 4)),
    "sum": (ss.SumOfGroups(CHAIN), 1, of_coefficients(lambda b: sum(cp.norm(b[g]) for g in CHAIN))),
    "sparse groups": (
        ss.SparseGroups(THIRDS, 0.5),
        1,
        of_coefficients(lambda b: (sum(cp.norm(b[g]) for g in THIRDS) + cp.norm1(b)) / 2),
    ),
    "wedge": (ss.Wedge(), 1, of_operators([np.eye(9)[:, :k] / np.sqrt(k) for k in range(1, 10)])),
    "operators": (ss.Operators(MATRICES), 1, of_operators(MATRICES)),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(("loss", "radius", "ridge"), [("squared", 1.0, 0.0), ("logistic", 0.3, 0.05)])
def test_the_gap_bounds_the_distance_to_cvxpy(name, loss, radius, ridge):
    structure, q, model = NORMS[name]
    X, y = sample(loss=loss)
    weights = np.arange(40) % 3
    coef, norm = model()
    objective = mean_loss(X @ coef + cp.Variable(), y, loss, weights) + ridge * cp.sum_squares(coef)
    best = least(objective, [norm <= radius])
    for tol in (3e-2, 1e-7):
        fit = ss.solve(X, y, structure, radius=radius, loss=loss, q=q, ridge=ridge, sample_weight=weights, tol=tol)
        excess = loss_of(fit, X, y, loss, weights) + ridge * fit.coef @ fit.coef - best
        assert -1e-7 <= excess / null_loss(y, loss, weights) <= fit.gap + 3e-8
        assert fit.converged and fit.gap <= tol and fit.radius == radius
        assert ss.decompose(fit.coef, structure, q=q).lower <= radius


@settings(max_examples=30)
@given(st.integers(0, 999), st.floats(-3, 3), st.sampled_from([5, 40]), st.sampled_from([1e-30, 1.0, 1e40]))
def test_the_dual_point_proves_the_gap(seed, exponent, n, unit):
    X, y = sample(n, seed=seed)
    X, radius = X * unit, 10**exponent / unit
    fit = ss.solve(X, y, GROUPS, radius=radius)
    assert ss.norm(fit.coef, GROUPS) <= radius and fit.converged
    assert ss.dual_norm(X.T @ fit.dual / n, GROUPS) <= fit.alpha * (1 + 1e-9) + 1e-11 * unit
    lower = np.mean(fit.dual * y - fit.dual**2 / 2) - fit.alpha * radius
    assert -1e-10 <= (loss_of(fit, X, y) - lower) / (y.var() / 2) <= fit.gap + 1e-10


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_meets_the_penalised_fit_of_the_same_norm(form):
    X, y = sample()
    penalised = ss.solve(X, y, GROUPS, 1.0, standardize=True, tol=1e-12)
    radius = ss.norm(penalised.coef * X.std(0), GROUPS)
    fit = ss.solve(form(X), y, GROUPS, radius=radius, standardize=True, tol=1e-11)
    assert_allclose(fit.coef, penalised.coef, atol=1e-4)
    assert_allclose(fit.alpha, 1, rtol=1e-4)
    assert_array_equal(fit.selected, penalised.selected)
    again = ss.solve(form(X), y, GROUPS, radius=radius, standardize=True, warm_start=fit)
    assert again.converged and again.n_iter < fit.n_iter / 4


def test_the_ends():
    X, y = sample()
    assert not ss.solve(X, y, GROUPS, radius=0).coef.any()
    assert not ss.solve(X, np.ones(40), GROUPS, radius=1).coef.any()
    idle = ss.solve(X, y, GROUPS, radius=1e300)
    assert idle.alpha == 0 and idle.converged
    assert_allclose(idle.coef, np.linalg.lstsq(X - X.mean(0), y, rcond=None)[0])


@pytest.mark.parametrize("radius", [30, 1e6])
def test_separable_classes_have_a_fit_in_the_ball(radius):
    X, _ = sample()
    fit = ss.solve(X, X[:, 0] > 1, ss.L1(), radius=radius, loss="logistic")
    assert fit.converged and np.abs(fit.coef).sum() <= radius
    assert_array_equal(fit.predict(X), X[:, 0] > 1)


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_kernels(tol):
    X, y = sample()
    grams = [X[:, :3] @ X[:, :3].T / 9, np.exp(-((X[:, None] - X) ** 2).sum(2) / 100)]
    roots = [vectors * np.sqrt(values.clip(0)) for values, vectors in map(np.linalg.eigh, grams)]
    scores, norm = of_operators(roots)()
    best = least(mean_loss(scores + cp.Variable(), y), [norm <= 20])
    fit = ss.solve(grams, y, ss.Kernels("precomputed"), radius=20, tol=tol)
    norms = [np.sqrt(c @ gram @ c) for c, gram in zip(fit.coef, grams, strict=True)]
    assert_allclose(fit.group_norms, norms, atol=1e-9)
    assert sum(norms) <= 20 and fit.converged
    assert -1e-7 < (np.mean((y - fit.predict(grams)) ** 2) / 2 - best) / (y.var() / 2) <= fit.gap + 1e-8


def test_kernels_of_low_rank_are_groups():
    X, y = sample()
    kernels = ss.Kernels([ss.kernels.Linear(columns=members) for members in THIRDS])
    fit, expected = (ss.solve(X, y, each, radius=2, ridge=0.1, tol=1e-9) for each in (kernels, GROUPS))
    assert_allclose(fit.group_norms, expected.group_norms, atol=1e-3)
    assert_allclose(fit.predict(X), expected.predict(X), atol=3e-3)
    assert ss.solve(X, y, kernels, radius=1e3, ridge=0.1).alpha == 0


def test_a_fit_that_stops_short_warns_and_stays_in_the_ball():
    X, y = sample()
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 3"):
        fit = ss.solve(X, y, GROUPS, radius=2, max_iter=3)
    best = ss.solve(X, y, GROUPS, radius=2)
    assert not fit.converged and ss.norm(fit.coef, GROUPS) <= 2
    assert 1e-4 < (loss_of(fit, X, y) - loss_of(best, X, y)) / (y.var() / 2) <= fit.gap


def test_the_result_prints_pickles_and_is_certified():
    X, y = sample(400, loss="logistic")
    fit = pickle.loads(pickle.dumps(ss.solve(X, y, GROUPS, radius=0.5, loss="logistic")))
    assert fit.radius == 0.5 and "radius" in repr(fit)
    assert np.mean(fit.predict(X) != y) < ss.certify(fit, X, y, rng=0).bound < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of alpha, radius and max_groups"),
        ({"alpha": 1, "radius": 1}, "got alpha and radius"),
        ({"alpha": "noise", "max_groups": 1}, "got alpha and max_groups"),
        ({"radius": -1}, "radius must"),
        ({"radius": np.nan}, "radius must"),
        ({"radius": "noise"}, "radius must"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.solve(*sample(), GROUPS, **arguments)


@pytest.mark.parametrize("loss", ["squared", "logistic", "huber"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_dask_array_gives_the_fit_in_memory(loss, standardize):
    import dask.array as da

    X, y = sample(200)
    y = y > np.median(y) if loss == "logistic" else y
    options = {"radius": 1.5, "loss": loss, "standardize": standardize, "tol": 1e-9}
    ours, theirs = (ss.solve(given, y, GROUPS, **options) for given in (da.from_array(X, (70, -1)), X))
    assert ours.converged and ss.norm(ours.coef * (X.std(0) if standardize else 1), GROUPS) <= 1.5
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-3)
    assert_allclose(np.asarray(ours.dual), theirs.dual, atol=1e-3)


def test_orthonormal_groups_meet_the_penalised_fit_of_the_same_norm():
    X, y = sample()
    groups = ss.Groups(THIRDS)
    penalised = ss.solve(X, y, groups, 1.0, standardize="groups", tol=1e-12)
    radius = sum(np.std(X[:, members] @ penalised.coef[members]) for members in THIRDS)
    fit = ss.solve(X, y, groups, radius=radius, standardize="groups", tol=1e-11)
    assert fit.converged and radius > 0
    assert_allclose([fit.alpha, *fit.coef], [1, *penalised.coef], atol=1e-4)


def test_entropy_takes_no_number_of_groups():
    with pytest.raises(ValueError, match="Entropy cannot be combined with max_groups"):
        ss.solve(*sample(), ss.Entropy(), max_groups=1)


@pytest.mark.filterwarnings("ignore::structsparse.ConvergenceWarning")
@pytest.mark.parametrize(("gamma", "radius", "noise"), [(0.04, 1e5, 0), (0.01, 1000, 0.3), (0.3, 3000, 0.3)])
def test_huge_kernel_coefficients_stay_in_the_ball_with_a_true_gap(gamma, radius, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 2))
    y = np.sin(2 * X[:, 0]) + noise * rng.standard_normal(60)
    fit = ss.solve(X, y, ss.Kernels([ss.kernels.Gaussian(gamma=gamma, columns=[j]) for j in (0, 1)]), radius=radius)
    # A Gaussian kernel's features are exp(-gamma x**2) * (sqrt(2 gamma) x)**k / sqrt(k!), whose sums do not cancel so.
    x, steps = X.T.astype(np.longdouble), np.sqrt(2 * gamma / np.arange(1, 60, dtype=np.longdouble))
    powers = np.cumprod(np.concatenate([np.ones((2, 60, 1)), x[..., None] * steps], 2), 2)
    slopes = np.einsum("jik,ji->jk", np.exp(-gamma * x**2)[..., None] * powers, fit.coef)
    assert np.sqrt((slopes**2).sum(1)).sum() <= radius
    assert fit.alpha or np.mean((y - fit.predict(X)) ** 2) / y.var() <= fit.gap


def test_separable_free_columns_end_the_search_on_dask():
    import dask.array as da

    X, _ = sample(50)
    free = ss.L1([0] + [1] * 8)
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        fit = ss.solve(da.from_array(X, (20, -1)), X[:, 0] > X[:, 0].mean(), free, loss="logistic", radius=5)
    assert fit.n_iter <= 500
