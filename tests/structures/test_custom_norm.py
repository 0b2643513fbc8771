"""A subclass of `Norm`, with the trace norm as the example."""

import itertools
import pickle
import runpy
from pathlib import Path

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "trace_norm.py")
SHAPE = (4, 3)
TRACE = runpy.run_path(EXAMPLE)["TraceNorm"](SHAPE)


class Lasso(ss.Norm):
    """The least that a subclass can define."""

    def __init__(self, weight=1.0):
        self.weight = weight

    def norm(self, b):
        return self.weight * np.abs(b).sum()

    def dual_norm(self, z):
        return np.abs(z).max() / self.weight

    def prox(self, v, step):
        return v - np.clip(v, -step * self.weight, step * self.weight)


def lasso_with(**methods):
    return type("Faulty", (Lasso,), methods)()


@pytest.fixture
def data(rng):
    X = rng.standard_normal((40, 12)) + 0.5
    return X, X @ np.outer([1, -2, 0, 1], [1, 0.5, -1]).ravel() + rng.standard_normal(40)


def test_the_example(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "rank 2, converged: True" in capsys.readouterr().out


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_norms_and_steps(scale, rng):
    left, values, right = np.linalg.svd(rng.standard_normal(SHAPE), full_matrices=False)
    v = (left * values @ right).ravel() * scale
    assert values.sum() <= ss.norm(v, TRACE) / scale <= values.sum() * (1 + 1e-13)
    assert_allclose(ss.dual_norm(np.array([v, 2 * v]), TRACE) / scale, [values[0], 2 * values[0]])
    assert_allclose(ss.dual_norm(v, TRACE) / scale, values[0])
    shrunk = np.maximum(values - values[1], 0)
    assert_allclose(ss.prox(v, TRACE, values[1] * scale) / scale, (left * shrunk @ right).ravel(), atol=1e-14)
    nearest = ss.project(v, TRACE, scale)
    assert_allclose(nearest / scale, (left * ss.project(values, ss.L1(), 1) @ right).ravel(), atol=1e-12)
    assert ss.norm(nearest, TRACE) <= scale


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_gap_is_true(loss, data):
    X, y = data
    y = np.sign(y) if loss == "logistic" else y
    B, intercept = cp.Variable(SHAPE), cp.Variable()
    scores = X @ cp.vec(B, order="C") + intercept
    losses = cp.square(y - scores) / 2 if loss == "squared" else cp.logistic(-cp.multiply(y, scores))
    objective = cp.sum(losses) / 40 + 0.1 * cp.normNuc(B)
    least = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)

    def value(fit):
        B.value, intercept.value = fit.coef.reshape(SHAPE), fit.intercept
        return objective.value

    empty = value(ss.solve(X, y, TRACE, ss.alpha_max(X, y, TRACE, loss=loss), loss=loss))
    assert not B.value.any()
    for tol in (0.1, 1e-3, 1e-9):
        fit = ss.solve(X, y, TRACE, 0.1, loss=loss, tol=tol)
        assert fit.converged and -1e-6 <= value(fit) - least <= fit.gap * empty + 1e-7
        assert np.linalg.norm((X.T @ fit.dual / 40).reshape(SHAPE), 2) <= 0.1 * (1 + 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.2},
        {"alpha": 0},
        {"alpha": "noise"},
        {"radius": 2},
        {"alpha": 0.2, "standardize": True, "ridge": 0.1},
        {"alpha": 0.2, "mix": 0.5, "warm_start": np.ones(12)},
    ],
)
def test_fits_equal_the_built_in_twin(options, data):
    X, y = data
    X = X * np.r_[0, np.linspace(0.5, 2, 11)] * 10
    own, built_in = (ss.solve(X, y, each, tol=1e-11, **options) for each in (Lasso(2), ss.L1([2] * 12)))
    assert_allclose(own.coef, built_in.coef, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(own)).predict(X), built_in.predict(X), atol=1e-3)
    assert "Lasso()" in str(own) and own.selected.tolist() == [0]
    assert_allclose(own.parts[0], own.coef)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_long_path_on_many_rows(form, rng):
    X = rng.standard_normal((3000, 12))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(3000)
    own, built_in = (ss.path(form(X), y, each, n_alphas=12, tol=1e-8) for each in (Lasso(), ss.L1()))
    assert_allclose(own.coefs, built_in.coefs, atol=1e-4)


def test_the_complexity_by_enumeration(rng):
    X = rng.standard_normal((11, 12))
    signs = np.array(list(itertools.product([-1, 1], repeat=11)))
    truth = 2 / 11 * np.linalg.norm((signs @ X).reshape(-1, *SHAPE), 2, axis=(1, 2)).mean()
    assert ss.rademacher_complexity(X, TRACE).estimate == pytest.approx(truth)
    for method, sharp in itertools.product(["hadamard", "iid"], [False, True]):
        found = ss.rademacher_complexity(X, TRACE, method=method, sharp=sharp, draws=1000, rng=0)
        assert 0.8 * truth < found.lower(0.05) < truth < found.upper(0.05) < 1.2 * truth


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("structure", [Lasso(), lasso_with(l2_bound=lambda self, width: 1)])
def test_the_draws_and_the_sensitivity_of_the_twin(structure, form, data, rng):
    X = data[0]
    options = {"center": True, "multipliers": 50 * rng.standard_normal(40), "rng": 1, "draws": 256}
    own, built_in = (ss.rademacher_complexity(form(X), each, **options) for each in (structure, ss.L1()))
    assert_allclose(own.samples, built_in.samples, rtol=1e-5)
    # For the Lasso the longest linear form is the longest column.
    assert built_in._sensitivity <= own._sensitivity <= 12**0.5 * built_in._sensitivity
    assert own.estimate < own._ceiling


def test_a_changed_attribute_takes_effect():
    structure = Lasso()
    assert ss.dual_norm(np.ones(2), structure) == 1
    structure.weight = 4
    assert ss.dual_norm(np.ones(2), structure) == 0.25


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: ss.hs_norms(X, TRACE), "family of operators"),
        (lambda X, y: ss.bounds.moments(X, TRACE), "family of operators"),
        (lambda X, y: ss.bounds.finite_family(X, TRACE), "family of operators"),
        (lambda X, y: ss.bounds.compare(X, TRACE, draws=1), "family of operators"),
        (lambda X, y: ss.rademacher_complexity(X, TRACE, tail=1, draws=1), "family of operators"),
        (lambda X, y: ss.Accumulator(TRACE).add(X), "family of operators"),
        (lambda X, y: ss.rademacher_complexity(da.from_array(X), TRACE), "X in memory"),
        (lambda X, y: ss.norm(X[0], TRACE, q=2), "q must be 1"),
        (lambda X, y: ss.solve(X, y, TRACE, 0.1, positive=True), "positive cannot be combined"),
        (lambda X, y: ss.solve(X, y, TRACE, 0.1, penalty="mcp"), "penalty='mcp'"),
        (lambda X, y: ss.solve(X, y, TRACE, max_groups=1), "only L1 and Groups can"),
        (lambda X, y: ss.solve(X, np.c_[y, y], TRACE, 0.1), "several outputs"),
    ],
)
def test_what_cannot_hold_is_refused(call, message, data):
    with pytest.raises(ValueError, match=message):
        call(*data)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"dual_norm": lambda self, z: np.abs(z).max() * 0.99}, "dual_norm is below the dual"),
        ({"norm": lambda self, b: (b * b).sum()}, "not abs"),
        ({"norm": lambda self, b: np.nan}, "the result of Faulty.norm"),
        ({"norm": lambda self, b: 0}, "is 0 for a vector that is not"),
        ({"prox": lambda self, v, step: v[1:]}, "Faulty.prox must have the shape"),
        ({"prox": lambda self, v, step: v * np.nan}, "Faulty.prox contains NaN"),
        ({"prox": lambda self, v, step: np.negative(v, out=v)}, "read-only"),
    ],
)
def test_broken_laws_are_named(methods, message, data):
    with pytest.raises(ValueError, match=message):
        ss.solve(*data, lasso_with(**methods), 0.1)
    with pytest.raises(ValueError, match=message):
        ss.rademacher_complexity(data[0], lasso_with(**methods), draws=1)


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_a_batch_that_disagrees_with_dual_norm_is_named(factor, data):
    faulty = lasso_with(dual_norms=lambda self, rows: factor * np.abs(rows).max(axis=1))
    with pytest.raises(ValueError, match="dual_norms differs from dual_norm"):
        ss.rademacher_complexity(data[0], faulty, draws=1)
    with pytest.raises(ValueError, match="dual_norms differs from dual_norm"):
        ss.dual_norm(data[0], faulty)


def test_a_false_l2_bound_is_named(data):
    with pytest.raises(ValueError, match="l2_bound is too small"):
        ss.rademacher_complexity(data[0], lasso_with(l2_bound=lambda self, width: 0.2), draws=1)


def test_a_wrong_step_leaves_the_gap_open(data):
    wrong = lasso_with(prox=lambda self, v, step: Lasso.prox(self, v, 0.5 * step))
    for operation in (ss.prox, ss.project):
        faulty = wrong if operation is ss.prox else lasso_with(prox=lambda self, v, step: v / (1 + 9 * step))
        with pytest.warns(ss.ConvergenceWarning, match="belong together"):
            operation(data[0][0], faulty, 0.5)
    with pytest.warns(ss.ConvergenceWarning):
        assert ss.solve(*data, wrong, 0.1, max_iter=100).gap > 1e-4
