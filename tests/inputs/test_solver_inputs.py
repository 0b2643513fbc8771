"""The inputs that break other solvers, each with its right answer."""

import pickle
import signal
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from sklearn.linear_model import Ridge

import structsparse as ss
import twins

pytestmark = pytest.mark.kernels
LABELS = np.arange(12) // 3
GROUPS = ss.Groups(LABELS)


@pytest.fixture(params=["squared", "logistic"])
def loss(request):
    return request.param


@pytest.fixture
def X(rng):
    return twins.exact_in_float32(rng, 60, 12)


@pytest.fixture
def y(X, rng, loss):
    return twins.response(X, rng, loss)


@pytest.fixture
def solve(loss):
    return lambda X, y, structure=GROUPS, alpha=0.05, **options: ss.solve(
        X, y, structure, alpha, **{"loss": loss, "tol": 1e-10} | options
    )


def assert_same(fit, coef, intercept):
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], atol=1e-6)


@pytest.mark.parametrize("wrap", [np.array, lambda a: a / 2, lambda a: [f"g{k}" for k in a], pd.Series])
def test_scattered_labels(wrap, X, y, solve, rng):
    order, sorted_fit = rng.permutation(12), solve(X, y)
    assert_same(solve(X[:, order], y, ss.Groups(wrap(LABELS[order]))), sorted_fit.coef[order], sorted_fit.intercept)


@pytest.mark.parametrize("kind", twins.KINDS)
def test_alpha_max_is_the_threshold(kind, X, y, loss, rng):
    structure = twins.make_case(kind, 12, rng).structure
    largest = ss.alpha_max(X, y, structure, loss=loss)
    assert not ss.solve(X, y, structure, largest, loss=loss).coef.any()
    assert len(ss.solve(X, y, structure, 0.99 * largest, loss=loss).selected) >= 1


@pytest.mark.parametrize("layout", ["C", "CSR"])
@pytest.mark.parametrize(("structure", "alpha"), [(GROUPS, 0), (ss.Groups(LABELS, [0] * 4), 1), (ss.Wedge(), 0)])
def test_no_penalty(structure, alpha, layout, X, y, loss, solve, rng):
    y = rng.permutation(y)
    if loss == "squared":
        expected = np.linalg.lstsq(np.c_[X, np.ones(60)], y, rcond=None)[0]
    else:
        Z = np.c_[X, np.ones(60)]
        expected = optimize.fsolve(lambda coef: Z.T @ (y - special.expit(Z @ coef)), np.zeros(13))
    assert_same(solve(twins.LAYOUTS[layout](X), y, structure, alpha), expected[:-1], expected[-1])


@pytest.mark.parametrize("shape", [(60, 12), (10, 40)])
def test_ridge_alone(shape, rng):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    peer = Ridge(alpha=2 * shape[0] * 0.1).fit(X, y)
    assert_same(ss.solve(X, y, ss.L1(), 0, ridge=0.1), peer.coef_, peer.intercept_)


def test_least_squares_on_a_large_sparse_matrix(rng):
    X, y = sparse.random(9000, 2500, 0.004, "csc", random_state=rng), rng.standard_normal(9000)
    fit = ss.solve(X, y, ss.L1(), 0)
    assert fit.converged and np.abs(X.T @ (y - fit.predict(X))).max() < 1e-8


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_weight_zero_on_a_collinear_group(ridge, X, y, loss, solve):
    X[:, 10], X[:, 11] = X[:, 9], 1 - X[:, 9]
    structure = ss.Groups(LABELS, [1, 1, 1, 0])
    largest = ss.alpha_max(X, y, structure, loss=loss, ridge=ridge)
    assert list(solve(X, y, structure, largest, ridge=ridge).selected) == [3]
    assert len(solve(X, y, structure, 0.99 * largest, ridge=ridge).selected) == 2
    fit = solve(X, y, structure, ridge=ridge)
    value = (
        twins.mean_loss(loss, y, fit.decision_function(X))
        + 0.05 * ss.norm(fit.coef, structure)
        + ridge * fit.coef @ fit.coef
    )
    assert_allclose(
        value,
        twins.cvxpy_optimum(X, y, 0.05, loss, groups=[(np.arange(j, j + 3), 1) for j in (0, 3, 6)], ridge=ridge),
        rtol=1e-6,
    )
    assert np.abs(fit.coef).max() < 10


def test_weights_divide_or_drop_columns(X, y, solve):
    weights = np.array([0.5, 2, 1, np.inf])
    plain = solve((X / weights[LABELS])[:, :9], y, ss.Groups(LABELS[:9]))
    assert_same(solve(X, y, ss.Groups(LABELS, weights)), np.r_[plain.coef, 0, 0, 0] / weights[LABELS], plain.intercept)


@pytest.mark.parametrize("structure", [GROUPS, ss.Wedge(), ss.Kernels([ss.kernels.Gaussian()])])
def test_constant_y_and_one_row(structure, X):
    for rows in (X, X[:1]):
        path = ss.path(rows, np.full(len(rows), 0.1), structure, n_alphas=3)
        assert not path.coefs.any() and not path.gaps.any() and (path.intercepts == 0.1).all()


@pytest.mark.parametrize("layout", ["C", "CSC"])
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_zero_and_duplicated_columns(standardize, layout, X, y, solve):
    X[:, 3], X[:, 4], X[:, 6:9], X[:, 9:] = 0.1, 0, X[:, :3], 0
    fit = solve(twins.LAYOUTS[layout](X), y, standardize=standardize)
    assert fit.converged and not fit.coef[[3, 4, 9, 10, 11]].any()
    assert solve(0 * X, y).gap <= 1e-10


@pytest.mark.parametrize("structure", [GROUPS, ss.Wedge()])
@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_extreme_scales(scale, structure, X, y, loss, solve):
    plain = solve(X, y, structure)
    assert_allclose(solve(X * scale, y, structure, 0.05 * scale).coef * scale, plain.coef, atol=1e-6)
    if loss == "squared":
        assert_allclose(solve(X, y * scale, structure, 0.05 * scale).coef / scale, plain.coef, atol=1e-6)
        assert_allclose(solve(X * scale, y * scale, structure, 0.05 * scale**2).coef, plain.coef, atol=1e-6)


@pytest.mark.parametrize("layout", ["C", "F", "CSC"])
def test_shifted_columns(layout, X, y, solve):
    plain, shifted = solve(X, y), solve(twins.LAYOUTS[layout](X + 1e6), y, tol=1e-7)
    assert_allclose(shifted.decision_function(X + 1e6), plain.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("layout", twins.LAYOUTS)
def test_layouts(layout, X, y, solve):
    given, plain = twins.LAYOUTS[layout](X), solve(X, y)
    before = pickle.dumps((given, y))
    assert_same(solve(given, y), plain.coef, plain.intercept)
    assert pickle.dumps((given, y)) == before


def test_integers_booleans_and_memory_maps(X, y, solve, tmp_path):
    np.save(tmp_path / "X.npy", (X > 0).astype(float))
    plain = solve(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    for dtype in (bool, np.int8, np.uint64, object):
        assert_same(solve((X > 0).astype(dtype), y), plain.coef, plain.intercept)


@pytest.mark.parametrize("layout", ["C", "CSR"])
@pytest.mark.parametrize("standardize", [False, True])
def test_integer_sample_weights_repeat_rows(standardize, layout, X, y, solve, rng):
    counts = rng.integers(4, size=60)
    repeated = solve(X.repeat(counts, 0), y.repeat(counts), standardize=standardize)
    assert_same(
        solve(twins.LAYOUTS[layout](X), y, sample_weight=counts, standardize=standardize),
        repeated.coef,
        repeated.intercept,
    )


@pytest.mark.parametrize("kind", twins.KINDS)
def test_standardize(kind, X, y, solve, rng):
    X, structure = X * rng.uniform(0.01, 100, 12) + 3, twins.make_case(kind, 12, rng).structure
    scaled = solve(X / X.std(0), y, structure)
    assert_allclose(solve(X, y, structure, standardize=True).coef * X.std(0), scaled.coef, atol=1e-6)


def test_separable_classes(X):
    y = np.where(X[:, 0] + X[:, 1] > 0.01, "yes", "no")
    fit = ss.solve(X, y, GROUPS, 1e-4, loss="logistic")
    assert fit.converged and (fit.predict(X) == y).all() and (fit.predict_proba(X)[y == "yes", 1] > 0.5).all()
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        assert not ss.solve(X, y, GROUPS, 0, loss="logistic").converged


@pytest.mark.parametrize("structure", [GROUPS, ss.Wedge(), ss.Kernels([ss.kernels.Gaussian(0.1), ss.kernels.Linear()])])
def test_iteration_limit(structure, X, y, solve):
    with pytest.warns(ss.ConvergenceWarning, match=r"duality gap \d.*max_iter"):
        fit = solve(X, y, structure, 0.01, max_iter=1)
    assert not fit.converged and fit.gap > 1e-10


def test_an_unreachable_tolerance_stops(X, y, solve):
    with pytest.warns(ss.ConvergenceWarning, match="rounding"):
        assert solve(X, y, alpha=1e-30).n_iter < 10_000


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("job", ["path", "sampler"])
def test_ctrl_c_interrupts(job, rng):
    """benchmarks/scaling.py measures how soon."""
    X, y = rng.standard_normal((300, 3000)), rng.standard_normal(300)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            if job == "path":
                ss.path(X, y, ss.L1(), n_alphas=50_000)
            else:
                ss.rademacher_complexity(X, ss.L1(), draws=2**23, workers=2)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_overlap_equals_duplicated_columns(X, y, solve, rng):
    groups = twins.overlapping_groups(12, rng)
    copied = solve(X[:, np.concatenate(groups)], y, ss.Groups.from_sizes(map(len, groups)))
    assert_allclose(np.concatenate(solve(X, y, ss.Groups(groups)).parts), copied.coef, atol=1e-6)


@pytest.mark.parametrize("kind", twins.KINDS)
def test_warm_starts(kind, X, y, solve, rng):
    structure = twins.make_case(kind, 12, rng).structure
    cold = solve(X, y, structure, tol=1e-13)
    for start in (solve(X, y, structure, 0.01), rng.standard_normal(12)):
        assert_same(solve(X, y, structure, warm_start=start, tol=1e-13), cold.coef, cold.intercept)
    assert solve(X, y, structure, warm_start=cold, tol=1e-6).n_iter <= 1


def test_a_path_keeps_the_order_given(X, y, loss, solve, capsys):
    alphas = [0.02, 0.3, 0.02, 0.1, 50]
    path = pickle.loads(pickle.dumps(ss.path(X, y, GROUPS, alphas=alphas, loss=loss, tol=1e-10, progress=True)))
    assert list(path.alphas) == alphas and "5/5" in capsys.readouterr().err and "Path of 5" in repr(path)
    for index, alpha in enumerate(alphas):
        assert_same(solve(X, y, alpha=alpha), path.coefs[index], path.intercepts[index])
    assert_allclose(path.decision_function(X), X @ path.coefs.T + path.intercepts)
    assert_allclose(path.predict(X).T * 1.0, [fit.predict(X) for fit in path])
    assert list(path[[3, 1]].alphas) == [0.1, 0.3] and list(path[path.alphas > 0.2].alphas) == [0.3, 50]
    with pytest.raises(ValueError, match="the path is empty"):
        path[5:].predict(X)
    with pytest.raises(TypeError, match=r"warm_start.*got a Path"):
        ss.path(X, y, GROUPS, loss=loss, warm_start=path)
    with pytest.raises(TypeError, match="'tol' is not one"):
        ss.noise_alpha(X, y, GROUPS, tol=1e-3)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"standardize": True, "ridge": 0.01}])
@pytest.mark.parametrize("shift", [0, 1e4])
@pytest.mark.parametrize("structure", [GROUPS, ss.Wedge()])
def test_tall_paths_equal_single_fits(structure, shift, options, rng):
    X = rng.standard_normal((2500, 12)) + shift * options.get("fit_intercept", True)
    X[:, 4], X[:, 5], y = 0.3, X[:, 3], twins.response(X, rng, "squared")
    path = ss.path(X, y, structure, n_alphas=12, tol=1e-9, **options)
    assert not path[0].coef.any()
    for fit in path[::4]:
        single = ss.solve(X, y, structure, fit.alpha, tol=1e-9, **options)
        assert_allclose([fit.predict(X), fit.dual], [single.predict(X), single.dual], atol=np.sqrt(1e-9) * 10)


def test_a_path_without_duals_keeps_its_gaps(X, rng):
    y = twins.response(X, rng, "squared")
    for structure in GROUPS, ss.Wedge():
        kept, dropped = (ss.path(X, y, structure, n_alphas=12, duals=duals) for duals in (True, False))
        assert np.array_equal(kept.coefs, dropped.coefs) and np.array_equal(kept.gaps, dropped.gaps)
        assert {len(fit.dual) for fit in kept} == {len(y)} and {len(fit.dual) for fit in dropped} == {0}


def test_a_wide_sparse_path_stays_sparse(rng):
    X = sparse.csr_array(
        (rng.standard_normal(20_000), (rng.integers(200, size=20_000), rng.integers(10**6, size=20_000))),
        (200, 10**6),
    )
    tracemalloc.start()
    path = ss.path(X, rng.standard_normal(200), ss.L1(), n_alphas=60, eps=0.7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 8e6 and path.sparse_coefs.shape == (60, 10**6) and path[-1].coef.any()


def test_names_stay_text_in_html(X):
    fit = ss.solve(X, X[:, 0], ss.Groups({"<script>&": range(12)}), 0.01)
    assert "&lt;script&gt;&amp;" in fit._repr_html_() and "<script>" not in fit._repr_html_()
