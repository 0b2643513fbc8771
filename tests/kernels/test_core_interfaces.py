"""The compiled loss, design and penalty against NumPy, and the loop on losses that no public name reaches."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

import structsparse as ss
import twins
from structsparse._matrix.data import Data
from structsparse._matrix.nonzeros import SparseRows
from structsparse.solvers.designs.stored import Design
from structsparse.solvers.options import Tuning
from structsparse.structures.sets import SetFamily
from structsparse_ext._solver.design import RepeatedDesign
from structsparse_ext._solver.loss import LogisticLoss, PythonLoss, SquaredLoss
from structsparse_ext._solver.path import BlockDescent
from structsparse_ext._solver.penalty import GroupPenalty

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("n", [1, 7, 64, 1001])
@pytest.mark.parametrize("size", [0.1, 5, 800])
@pytest.mark.parametrize("name", ["squared", "logistic", "callbacks"])
def test_losses(name, size, n, rng):
    y, scores, weights = np.arange(n) % 2.0, size * rng.standard_normal(n), rng.dirichlet(np.ones(n))
    twin = "squared" if name == "squared" else "logistic"
    loss = {
        "squared": SquaredLoss(y, weights, n > 1),
        "logistic": LogisticLoss(2 * y - 1, weights, n > 1),
        "callbacks": PythonLoss(
            lambda f: twins.mean_loss(twin, y, f, weights),
            lambda f: (weights * np.where(y, expit(-f), -expit(f)), weights * expit(f) * expit(-f)),
            weights,
            1,
            n > 1,
        ),
    }[name]
    intercept = np.zeros(1)
    value, residual, curvature, balanced = loss.at(scores, intercept)
    f = scores + intercept
    assert_allclose(value, twins.mean_loss(twin, y, f, weights), rtol=1e-11, atol=1e-15)
    assert_allclose(residual, weights * (y - (f if name == "squared" else expit(f))), atol=1e-13 * max(size, 1))
    assert_allclose(curvature, weights * (1 if name == "squared" else expit(f) * expit(-f)), rtol=1e-7, atol=1e-100)
    assert balanced and (abs(residual.sum()) < 1e-13 * max(size, 1) if n > 1 else intercept == 0)
    for shrink in (1, 0.6):
        exact = twins.dual_objective(twin, y, shrink * residual * n, weights)
        found = loss.dual_at(scores, residual, value, shrink)
        assert found <= exact + 1e-11 * max(abs(exact), size)
        if shrink == 1 or name != "callbacks":
            assert_allclose(found, exact, rtol=1e-10, atol=1e-11 * size)


@pytest.mark.parametrize("layout", twins.LAYOUTS)
@pytest.mark.parametrize(("center", "standardize"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize("shape", [(5, 3), (300, 41), (19, 2100)])
def test_designs(shape, center, standardize, layout, rng):
    n, d = shape
    X, weights, vector = (
        twins.exact_in_float32(rng, n, d) + 3 * (rng.random(d) < 0.2),
        rng.dirichlet(np.ones(n)),
        rng.standard_normal(n),
    )
    X[:, 1] = 0
    twin = X - center * (weights @ X)
    stds = np.sqrt(weights @ twin**2)
    design = Design(Data.of(twins.LAYOUTS[layout](X)), weights, center, standardize, vector)
    twin *= np.divide(1, stds, out=np.zeros(d), where=stds > 0) if standardize else design.unit
    assert_allclose(design.null_gradient, vector @ twin, atol=1e-11)
    repeated = RepeatedDesign(design.compiled, design.stds, 2)
    for count in (1, d // 10 + 1, d):  # few columns are gathered, and many are read by rows
        columns, coefs = rng.choice(d, count, replace=False), rng.standard_normal(count)
        assert_allclose(design.times(columns, coefs), twin[:, columns] @ coefs, atol=1e-10)
        assert_allclose(design.correlate(vector, columns), vector @ twin[:, columns], atol=1e-10)
        few = columns[:5]
        assert_allclose(design.gram(few, 0.0 * few, weights), twin[:, few].T * weights @ twin[:, few], atol=1e-11)
        columns = columns + d * rng.integers(2, size=count)
        both, vectors = np.kron(np.eye(2), twin)[:, columns], rng.standard_normal(2 * n)
        assert_allclose(repeated.times(columns, coefs), both @ coefs, atol=1e-10)
        assert_allclose(repeated.correlations(columns, vectors), vectors @ both, atol=1e-10)


def descend(X, loss, alphas, tol):
    """The loop on pairs of columns that span all outputs. Returns coefficients as (alphas, outputs, d), and gaps."""
    n, d = X.shape
    design = Design(Data.of(X), None, loss.fit_intercept, False, np.zeros(n))
    members = np.arange(loss.outputs * d).reshape(loss.outputs, -1, 2).transpose(1, 0, 2).ravel()
    groups = SetFamily(len(members), np.arange(0, len(members) + 1, 2 * loss.outputs), members, np.ones(d // 2))
    null = loss.at(np.zeros(n * loss.outputs), np.zeros(loss.outputs))[0]
    repeated = RepeatedDesign(design.compiled, design.stds, loss.outputs)
    penalty = GroupPenalty(groups.kernel, groups.weights)
    core = BlockDescent(repeated, loss, penalty, null, SimpleNamespace(), Tuning(newton=False))
    core.start(np.zeros(len(members)))
    rows, intercepts, _, gaps, *_ = core.solve(np.array(alphas) * design.unit, tol, 10_000)
    coefs = np.array([groups.assemble(x.dense()) for x in SparseRows(members.shape, *rows).rows()])
    coefs = coefs.reshape(len(alphas), loss.outputs, d) * design.unit
    return coefs, intercepts - coefs @ design.means, gaps * null


@pytest.mark.parametrize("layout", ["C", "CSC"])
def test_several_responses_are_a_group_lasso_on_stacked_rows(layout, rng):
    X = twins.exact_in_float32(rng, 50, 12) + 1
    Y = (X[:, :4] @ rng.standard_normal((4, 3)) + rng.standard_normal((50, 3))).T.copy()
    alphas = [1, 0.5, 0.3, 0.05]
    coefs, intercepts, _ = descend(
        twins.LAYOUTS[layout](X), SquaredLoss(Y.ravel(), np.full(50, 0.02), True), alphas, 1e-12
    )
    stacked, y = np.kron(np.eye(3), X - X.mean(0)), (Y - Y.mean(1, keepdims=True)).ravel()
    path = ss.path(stacked, y, ss.Groups(np.arange(36) % 12 // 2), alphas=np.divide(alphas, 3), tol=1e-12)
    assert_allclose(coefs.reshape(4, 36), path.coefs, atol=1e-6)
    assert_allclose(intercepts, Y.mean(1) - coefs @ X.mean(0))


def test_a_loss_that_couples_its_outputs(rng):
    """The multinomial's Hessian is not diagonal, and only its value and derivatives are given."""
    import cvxpy as cp

    X = rng.standard_normal((60, 8))
    Y = np.eye(3)[(X[:, :3] + rng.standard_normal((60, 3))).argmax(1)].T

    def value(scores):
        scores = scores.reshape(3, 60)
        return np.mean(logsumexp(scores, 0) - (Y * scores).sum(0))

    def derivatives(scores):
        p = softmax(scores.reshape(3, 60), 0)
        return (Y - p).ravel() / 60, (p * (1 - p)).ravel() / 60

    (coef,), _, (gap,) = descend(X, PythonLoss(value, derivatives, np.full(60, 1 / 60), 3, False), [0.08], 1e-7)
    found = value(coef @ X.T) + 0.08 * np.linalg.norm(coef.reshape(3, 4, 2), axis=(0, 2)).sum()
    B = cp.Variable((3, 8))
    loss = cp.sum(cp.log_sum_exp(B @ X.T, 0)) - cp.sum(cp.multiply(Y, B @ X.T))
    penalty = sum(cp.norm(B[:, j : j + 2], "fro") for j in range(0, 8, 2))
    best = cp.Problem(cp.Minimize(loss / 60 + 0.08 * penalty)).solve(solver="CLARABEL")
    assert coef.any() and gap < 2e-7 and -1e-8 < found - best < gap + 1e-8


def test_an_error_in_a_callback_reaches_the_caller(rng):
    y, calls = rng.standard_normal(30), []

    def derivatives(scores):
        calls.append(None)
        if len(calls) > 2:
            raise ZeroDivisionError("from the loss")
        return (y - scores) / 30, np.full(30, 1 / 30)

    loss = PythonLoss(lambda scores: np.mean((y - scores) ** 2) / 2, derivatives, np.full(30, 1 / 30), 1, False)
    with pytest.raises(ZeroDivisionError, match="from the loss"):
        descend(rng.standard_normal((30, 4)), loss, [0.01], 1e-6)
