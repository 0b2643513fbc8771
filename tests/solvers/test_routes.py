"""Each fast route runs where it should, and gives what the plain one gives."""

import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gap_twin
import structsparse as ss
import twins
from routes import is_on_covariances
from structsparse.fitting.fitter import Fitter, fit_path, fitter_for
from structsparse.fitting.folds import Folds
from structsparse.fitting.prepare import Call
from structsparse.solvers.methods import newton
from structsparse.solvers.methods.blocks import BlockMethod
from structsparse.solvers.options import TUNING, Options


def run(X, y, structure, count=20, eps=0.05, sample_weight=None, **options):
    fitter = fitter_for(X, y, structure, sample_weight, Options(**options), count)
    return fitter, fit_path(fitter, fitter.alpha_max * np.geomspace(1, eps, count))


def objectives(path, X, y):
    """Relative to the null objective, as gaps are."""
    loss = path[0].loss
    values = [twins.mean_loss(loss, y, X @ f.coef + f.intercept) + f.alpha * ss.norm(f.coef, f.structure) for f in path]
    return np.array(values) / twins.null_objective(loss, y)


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("n", "d", "count", "density", "structure"),
    [
        (3000, 40, 20, 1, ss.L1()),
        (3000, 12, 10, 1, ss.Wedge()),
        (2700, 1050, 60, 1, ss.L1()),
        (20_000, 60, 20, 0.1, ss.Groups(np.arange(60) // 4)),
    ],
)
def test_covariances(n, d, count, density, structure, rng, monkeypatch):
    X = rng.standard_normal((n, d)) if density == 1 else sparse.random(n, d, density, "csr", random_state=rng)
    y = X @ (np.arange(d) < d // 4) + rng.standard_normal(n)
    fitter, path = run(X, y, structure, count, 0.1)
    assert is_on_covariances(fitter.solver)
    monkeypatch.setattr(TUNING, "covariances", False)
    fitter, plain = run(X, y, structure, count, 0.1, tol=1e-10)
    assert not is_on_covariances(fitter.solver)
    assert (objectives(path, X, y) - objectives(plain, X, y) <= path.gaps + 1e-14).all()
    for fit in path[::5]:
        assert ss.dual_norm(X.T @ fit.dual / n, structure) <= fit.alpha * (1 + 1e-12)
        assert objectives([fit], X, y)[0] - twins.dual_objective("squared", y, fit.dual) / (y.var() / 2) <= 1e-6


@pytest.mark.parametrize(("share", "is_deep"), [(0.1, False), (0.001, True)])
def test_one_fit_far_down_the_path_uses_covariances(share, is_deep, rng, monkeypatch):
    X = rng.standard_normal((3000, 40))
    y, routes = twins.response(X, rng, "squared"), []
    monkeypatch.setattr(Fitter, "failure", lambda self, fits: routes.append(is_on_covariances(self.solver)))
    fit = ss.solve(X, y, ss.L1(), share * ss.alpha_max(X, y, ss.L1()))
    assert routes == [is_deep] and ss.dual_norm(X.T @ fit.dual / 3000, ss.L1()) <= fit.alpha * (1 + 1e-9)
    assert objectives([fit], X, y)[0] - twins.dual_objective("squared", y, fit.dual) / (y.var() / 2) <= 1e-6


def test_few_columns_in_use_among_many_stay_on_the_rows(rng):
    X = rng.standard_normal((2700, 1050))
    fitter, path = run(X, X[:, :5].sum(1), ss.L1(), 60, 0.1)
    assert not fitter.solver.has_handed_over and list(path[-1].selected) == [0, 1, 2, 3, 4]


def test_covariances_give_way_to_the_rows_where_they_lose_the_digits(rng):
    X = rng.standard_normal((6000, 6))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    y = (X[:, 1] - X[:, 0]) * 1e6 + X[:, 2] + rng.standard_normal(6000)
    fitter, path = run(X, y, ss.Groups(np.arange(6) // 2), 15, 1e-8)
    assert fitter.solver.has_handed_over and path.converged and path[-1].coef[1] > 9e5


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}])
@pytest.mark.parametrize("layout", ["C", "CSR"])
def test_a_fold_downdates_the_covariances(layout, options, weighted, rng):
    X = twins.exact_in_float32(rng, 3000, 20) * np.arange(1, 21) + 2
    y, weights = twins.response(X, rng, "squared"), rng.uniform(0, 2, 3000) if weighted else None
    train, options = rng.permutation(3000)[:2400], Options(**options, tol=1e-8, duals=False)
    folds = Folds(Call(twins.LAYOUTS[layout](X), y, ss.L1(), weights, options), 10)
    assert folds._downdated(train, 1) is not None
    alphas = folds.alpha_max * np.geomspace(1, 0.01, 10)
    alone = fitter_for(X[train], y[train], ss.L1(), weights[train] if weighted else None, options)
    ours, theirs = fit_path(folds.fitter_on(train, 1), alphas), fit_path(alone, alphas)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)


def test_a_fold_that_leaves_out_most_of_a_column_is_not_downdated(rng):
    X = rng.standard_normal((3000, 20))
    X[-1, 0] = 1e9
    folds = Folds(Call(X, twins.response(X[:, 1:], rng, "squared"), ss.L1(), None, Options(duals=False)), 10)
    assert folds._downdated(np.arange(2400), 1) is None and folds._downdated(np.arange(600, 3000), 1) is not None


@pytest.mark.kernels
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("layout", ["C", "F", "float32 C", "CSR"])
def test_screening_reads_fewer_columns(layout, loss, rng, monkeypatch):
    X = twins.exact_in_float32(rng, 100, 3000) * rng.integers(1, 4, 3000)
    y, given, groups = twins.response(X, rng, loss), twins.LAYOUTS[layout](X), ss.Groups(np.arange(3000) // 3)
    fitter, path = run(given, y, groups, 40, 0.2, loss=loss)
    assert layout == "CSR" or fitter.solver.problem.design.compiled.sketch_passes > 0
    for fit in path:
        assert ss.dual_norm(X.T @ fit.dual / 100, groups) <= fit.alpha * (1 + 1e-12)
    monkeypatch.setattr(TUNING, "screening", False)
    plain, _ = run(given, y, groups, 40, 0.2, loss=loss)
    assert fitter.solver.method.core.counts["columns_read"] < plain.solver.method.core.counts["columns_read"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("overlap", [False, True])
def test_groups_far_from_entering_are_cleared_without_reading(overlap, weighted, rng):
    X = rng.standard_normal((1000, 1000))
    X[:, -1] = 3 * (X[:, 0] - X[:, 1]) + 0.3 * X[:, -1]  # it matters only once the first column is fitted
    y, weights = X[:, 0] + 0.8 * X[:, 1], rng.choice([0, 1, 5], 1000) if weighted else None
    groups = ss.Groups([[0], [1], *(range(j, j + 1 + overlap) for j in range(2, 999 - overlap)), [999]])
    fitter, _ = run(X[:, :-1], X[:, 0], ss.L1(), 200, 0.6, weights)
    assert (
        fitter.solver.problem.design.compiled.sketch_passes == 0
        and fitter.solver.method.core.counts["columns_read"] < 10_000
    )
    for fit in run(X, y, groups, 300, 0.3, weights, fit_intercept=not overlap)[1][::3]:
        assert ss.dual_norm(X.T @ fit.dual / 1000, groups) <= fit.alpha * (1 + 1e-12)


@pytest.mark.parametrize("switch", ["anderson", "extrapolation", "newton"])
def test_accelerations_save_sweeps(switch, rng, monkeypatch):
    sweeps = np.zeros(2)
    monkeypatch.setattr(TUNING, "deflation", False)
    for _ in range(4):  # on one problem, rounding alone moves the count by a tenth
        X = rng.standard_normal((80, 200)) + 3 * rng.standard_normal((80, 1))
        y, groups = twins.response(X, rng, "squared"), ss.Groups(np.arange(200) // 4)
        monkeypatch.setattr(TUNING, "newton", switch == "newton")
        monkeypatch.setattr(TUNING, switch, True)
        fitter, path = run(X, y, groups, 50, 0.01)
        monkeypatch.setattr(TUNING, switch, False)
        plain, slow = run(X, y, groups, 50, 0.01)
        sweeps += fitter.solver.method.core.counts["sweeps"], plain.solver.method.core.counts["sweeps"]
        assert_allclose(objectives(path, X, y), objectives(slow, X, y), atol=1e-6)
    assert sweeps[0] < 0.9 * sweeps[1]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_one_large_group_of_unscaled_columns_takes_newton_steps(loss, rng, monkeypatch):
    """It is too large to factor, and here too large for a direct Newton system."""
    X = (rng.standard_normal((600, 530)) + 2 * rng.standard_normal((600, 1))) * rng.lognormal(0, 1.5, 530)
    y, iterative, original = twins.response(X / X.std(0), rng, loss), [], newton._iterative_inverse
    monkeypatch.setattr(newton, "MAX_SYSTEM", 500)
    monkeypatch.setattr("structsparse.solvers.methods.member_hessian.MAX_SYSTEM", 500)
    monkeypatch.setattr(newton, "_iterative_inverse", lambda *given: iterative.append(None) or original(*given))
    fit = ss.solve(X, y, ss.Euclidean(), 0.02, loss=loss, max_iter=1000)
    assert iterative and np.linalg.norm(X.T @ fit.dual / 600) <= 0.02 * (1 + 1e-9)
    assert objectives([fit], X, y)[0] - twins.dual_objective(loss, y, fit.dual) / twins.null_objective(loss, y) <= 1e-6


def test_a_partition_with_singletons_takes_the_block_solver(rng):
    X, blocks = rng.standard_normal((30, 6)), [[0, 1, 2], [3, 4, 5]]
    for structure in ss.SparseGroups(blocks, 0.3), ss.SumOfGroups([*blocks, *([j] for j in range(6))]):
        assert isinstance(run(X, X[:, 0], structure)[0].solver.method, BlockMethod)


@pytest.mark.parametrize(
    ("n", "d", "loss", "layout"),
    [
        (300, 3000, "squared", "C"),
        (300, 3000, "logistic", "F"),
        (9000, 60, "logistic", "C"),
        (9000, 60, "squared", "C"),
        (600, 3000, "logistic", "CSR"),
    ],
)
def test_workers_give_the_same_bits(n, d, loss, layout, rng):
    X = twins.exact_in_float32(rng, n, d, 0.8) + (layout != "CSR") * rng.standard_normal((n, d))
    y, X, groups = twins.response(X, rng, loss), twins.LAYOUTS[layout](X), ss.Groups(np.arange(d) // 5)
    threads = threading.active_count()
    one, three = (run(X, y, groups, 12, 0.2, loss=loss, workers=workers)[1] for workers in (1, 3))
    for ours, theirs in zip(one, three, strict=True):
        assert_array_equal(np.r_[ours.coef, ours.dual, ours.gap], np.r_[theirs.coef, theirs.dual, theirs.gap])
    assert threading.active_count() == threads


def test_a_second_worker_takes_a_share(rng):
    X = rng.standard_normal((300, 3000))
    y = twins.response(X, rng, "squared")
    # A busy machine may keep the helper waiting for one short path, but not for all.
    assert any(run(X, y, ss.L1(), 100, 0.01, workers=2)[0].solver.problem.design.team.helped for _ in range(50))


@pytest.mark.plain_build
@pytest.mark.parametrize(("shape", "order"), [((600, 8000), "C"), ((600, 8000), "F"), ((16_000, 300), "C")])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_memory_map_is_not_copied(loss, shape, order, rng, tmp_path):
    np.save(tmp_path / "X.npy", np.asarray(rng.standard_normal(shape), order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y = twins.response(X, rng, loss)
    assert peak_megabytes(lambda: ss.path(X, y, ss.L1(), n_alphas=12, eps=0.3, loss=loss, duals=False)) < 0.4 * 38.4


@pytest.mark.plain_build
def test_the_noise_rule_standardizes_without_a_copy(rng):
    X = rng.standard_normal((4000, 2000), np.float32)
    y = twins.response(X, rng, "squared")
    assert peak_megabytes(lambda: ss.noise_alpha(X, y, ss.L1(), 0.2, standardize=True, n_alphas=3, rng=0)) < 2 * 32


@pytest.mark.parametrize(
    ("loss", "size", "options"),
    [
        ("squared", 1, {}),
        ("squared", 5, {"fit_intercept": False}),
        ("squared", 5, {"ridge": 0.01, "sample_weight": np.arange(200) % 3}),
        ("logistic", 5, {}),
    ],
)
def test_a_dominant_component_is_deflated(loss, size, options, rng, monkeypatch):
    X = rng.standard_normal((200, 600)) + rng.standard_normal((200, 1)) * rng.uniform(1, 2, 600) + 1
    y, groups = twins.response(X, rng, loss), np.arange(600).reshape(-1, size)
    monkeypatch.setattr(TUNING, "newton", False)
    fitter, path = run(X, y, ss.Groups(groups.tolist()), 30, 0.005, loss=loss, **options)
    monkeypatch.setattr(TUNING, "deflation", False)
    plain = run(X, y, ss.Groups(groups.tolist()), 30, 0.005, loss=loss, **options)[0].solver.method.core.counts
    counts = fitter.solver.method.core.counts
    assert counts["deflated_sweeps"] and not plain["deflated_sweeps"] and counts["sweeps"] < 0.9 * plain["sweeps"]
    gap_twin.check(path[-1], loss, X, y, [(own, 1) for own in groups], **options)


def test_independent_columns_are_not_deflated(rng):
    X = rng.standard_normal((100, 600))
    fitter, path = run(X, X @ rng.standard_normal(600), ss.Groups(np.arange(600) // 5), 30, 0.005)
    assert np.count_nonzero(path[-1].coef) > 150 and not fitter.solver.method.core.counts["deflated_sweeps"]


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 3, 10])
@pytest.mark.parametrize("weighted", [False, True])
def test_panels_take_the_steps_of_single_columns(weighted, size, rng):
    """A sparse X has no panels, and is swept one column and response at a time."""
    X = rng.standard_normal((50, 60)) + rng.standard_normal((50, 1))
    Y, groups = (
        X[:, :20] @ rng.standard_normal((20, 11)) + rng.standard_normal((50, 11)),
        np.arange(60).reshape(-1, size),
    )
    weights = rng.choice([0, 1, 3], 50) if weighted else None
    (fitter, path), (plain, _) = (
        run(given, Y, ss.Groups(groups.tolist()), 10, 0.1, weights) for given in (X, sparse.csc_array(X))
    )
    counts, plain_counts = (each.solver.method.core.counts for each in (fitter, plain))
    assert bool(counts["panels"]) == (size <= 8) and not plain_counts["panels"]
    assert counts["sweeps"] < 1.3 * plain_counts["sweeps"]
    gap_twin.check(path[-1], "responses", X, Y, [(own, 1) for own in groups], weights)
