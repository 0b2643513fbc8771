"""Fits with q above 2."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import structsparse as ss
from constrained import least, loss_of, mean_loss, null_loss, sample

SETS = [[4, 0, 2], [1], [3, 5], [6, 7], [8]]
WEIGHTS = [1, 0, 3, 0.5, np.inf]
GROUPS = ss.Groups(SETS, WEIGHTS)


@pytest.mark.parametrize("q", [2.5, 8, np.inf])
@pytest.mark.parametrize(("loss", "spread"), [("squared", 0), ("logistic", 2)])
@pytest.mark.parametrize("grouped", [False, True])
def test_the_gap_bounds_the_distance_to_cvxpy(q, loss, spread, grouped):
    X, y = sample(loss=loss)
    X = X * np.logspace(-spread, spread, 9)
    structure = GROUPS if grouped else ss.L1()
    alpha = 0.01 * ss.alpha_max(X, y, structure, q=q, loss=loss)
    b = cp.Variable(9)
    sizes = cp.hstack([w * cp.norm(b[g]) for g, w in zip(SETS[:4], WEIGHTS, strict=False)]) if grouped else b
    best = least(mean_loss(X @ b + cp.Variable(), y, loss) + alpha * cp.norm(sizes, q), [b[8] == 0] * grouped)
    for tol in (1e-2, 1e-8):
        fit = ss.solve(X, y, structure, alpha, q=q, loss=loss, tol=tol)
        excess = loss_of(fit, X, y, loss) + alpha * ss.norm(fit.coef, structure, q=q) - best
        assert -1e-6 <= excess / null_loss(y, loss) <= fit.gap + 3e-8
        assert fit.converged and fit.n_iter < 500


@settings(max_examples=60)
@given(
    st.integers(0, 999),
    st.sampled_from([2 + 1e-9, 3, 50, 1e5, 1e300, np.inf]),
    st.floats(1e-4, 0.9999),
    st.sampled_from([0, 3]),
)
def test_the_step_is_optimal(seed, q, share, spread):
    """What it takes off the point is a subgradient of the norm at the result."""
    rng = np.random.default_rng(seed)
    structure = ss.Groups(SETS, [1, 2, 3, 0.5, 9])
    steps = structure._resolve(9, None)._family(9).proximal(q, 10 ** rng.uniform(-spread, spread, 9))
    point = rng.standard_normal(9) * (np.arange(9) != seed % 9)
    radius = share * ss.dual_norm(steps.metric * point, structure, q=q)
    x = steps.step(point, radius, 0.0)
    slope = steps.metric * (point - x) / radius
    assert_allclose(ss.dual_norm(slope, structure, q=q), 1, rtol=1e-6)
    assert_allclose(slope @ x, ss.norm(x, structure, q=q), rtol=1e-6)


def test_paths_on_covariances_the_noise_and_certificates():
    X, y = sample(4000)
    path = ss.path(X, y, ss.L1(), q=3, n_alphas=10)
    assert path.converged and not path.coefs[0].any() and path.coefs[1].all()
    assert_allclose(path.coefs[-1], ss.solve(X, y, ss.L1(), path.alphas[-1], q=3).coef, atol=1e-3)
    fit = ss.solve(X[:300], y[:300] > 2, ss.L1(), "noise", q=3, loss="logistic")
    assert 0 < fit.alpha < ss.alpha_max(X[:300], y[:300] > 2, ss.L1(), q=3, loss="logistic")
    assert np.mean(fit.predict(X) != (y > 2)) < ss.certify(fit, X, y > 2, method="rademacher", rng=0).bound < 1


def test_kernels_are_refused():
    with pytest.raises(ValueError, match=r"q above 2 .*Kernels"):
        ss.solve(*sample(), ss.Kernels([ss.kernels.Linear()]), 1, q=3)


def written_out(kind):
    """A structure on 9 columns whose norm has no closed form, and its operators as matrices."""
    rng, eye = np.random.default_rng(1), np.eye(9)
    if kind == "overlap":
        sets, weights = [range(5), range(3, 7), range(4, 9), [0, 8]], [1, 0.2, 3, 1]
        return ss.Groups(sets, weights), [eye[:, list(each)] / w for each, w in zip(sets, weights, strict=True)]
    if kind == "wedge":
        return ss.Wedge(), [eye[:, :k] / np.sqrt(k) for k in range(1, 10)]
    if kind == "cone":
        rays = rng.random((4, 9)) * (rng.random((4, 9)) < 0.5) + eye[0]
        rays[0] += 0.1
        return ss.Cone(rays), [np.diag(np.sqrt(ray / ray.sum())) for ray in rays]
    matrices = [rng.standard_normal((9, 3)) for _ in range(5)]
    return ss.Operators(matrices), matrices


def lifted(matrices, q):
    """Coefficients and their norm, as expressions in the parts."""
    parts = [cp.Variable(matrix.shape[1]) for matrix in matrices]
    sizes = cp.Variable(len(parts))
    limits = [cp.norm(part) <= size for part, size in zip(parts, sizes, strict=True)]
    return sum(matrix @ part for matrix, part in zip(matrices, parts, strict=True)), cp.norm(sizes, q), limits


@pytest.mark.parametrize("q", [3, np.inf])
@pytest.mark.parametrize("kind", ["overlap", "wedge", "cone", "operators"])
def test_norms_steps_and_fits_without_a_closed_form(kind, q):
    structure, matrices = written_out(kind)
    b, size, limits = lifted(matrices, q)
    v = np.array([3, 0, -1, 0, 0, 2, 0.01, 0, -4])
    norm = least(size, [*limits, b == v])
    for found in (ss.decompose(v, structure, q=q), ss.decompose(v, structure, q=q, tol=0.1)):
        assert found.converged and found.lower * (1 - 1e-7) <= norm <= found.upper * (1 + 1e-7)

    step = 0.3 * ss.dual_norm(v, structure, q=q)
    least(cp.sum_squares(b - v) / 2 + step * size, limits)
    assert_allclose(ss.prox(v, structure, step, q=q, tol=1e-4), b.value, atol=1e-3)
    least(cp.sum_squares(b - v), [*limits, size <= norm / 2])
    assert_allclose(ss.project(v, structure, norm / 2, q=q, tol=1e-4), b.value, atol=1e-3)

    X, y = sample()
    X = X * np.logspace(-1, 1, 9)
    alpha = 0.02 * ss.alpha_max(X, y, structure, q=q)
    loss = mean_loss(X @ b + cp.Variable(), y, "squared")
    best = least(loss + alpha * size, limits)
    for tol in (1e-2, 1e-6):
        fit = ss.solve(X, y, structure, alpha, q=q, tol=tol)
        norm = ss.decompose(fit.coef, structure, q=q).lower
        excess = loss_of(fit, X, y, "squared") + alpha * norm - best
        assert fit.converged and -1e-6 <= excess / null_loss(y, "squared") <= fit.gap + 3e-8
    ball = ss.solve(X, y, structure, radius=norm, q=q)
    assert ball.converged and ss.decompose(ball.coef, structure, q=q).lower <= norm
    assert_allclose(loss_of(ball, X, y, "squared"), loss_of(fit, X, y, "squared"), atol=1e-3)
