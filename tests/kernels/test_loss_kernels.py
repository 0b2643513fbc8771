"""A fit of every loss on every build of the kernels. It needs no extra, so that each platform can run it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loss_twins
import structsparse as ss
import twins

pytestmark = pytest.mark.kernels
N, D, SIZE = 45, 9, 3
STEP = 1e-6


@pytest.mark.parametrize("layout", ["C", "F", "CSR"])
@pytest.mark.parametrize("name", loss_twins.LOSSES)
def test_fits_meet_the_optimality_conditions(name, layout, rng):
    X = rng.standard_normal((N, D)) + 0.5
    y, loss = loss_twins.response(name, X, rng), loss_twins.LOSSES[name]
    given, groups = twins.LAYOUTS[layout](X), ss.Groups(np.arange(D) // SIZE, np.ones(D // SIZE))
    alpha = 0.3 * ss.alpha_max(given, y, groups, loss=loss)
    fit = ss.solve(given, y, groups, alpha, loss=loss, tol=1e-12)
    coef = fit.coef.T

    def value(change):
        return loss_twins.value(name, y, X @ (coef + change) + fit.intercept)

    changes = STEP * np.eye(coef.size).reshape(-1, *coef.shape)
    gradient = np.reshape([(value(change) - value(-change)) / (2 * STEP) for change in changes], (D // SIZE, -1))
    assert coef.any()
    for block, slope in zip(coef.reshape(D // SIZE, -1), gradient, strict=True):
        if block.any():
            assert_allclose(slope, -alpha * block / np.linalg.norm(block), atol=1e-5)
        else:
            assert np.linalg.norm(slope) <= alpha + 1e-5
