"""Normalised kernels, against matrices that were normalised by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel
from sklearn.svm import SVC

import structsparse as ss

KERNELS = [
    ss.kernels.Linear(columns=[0, 1], scale=1e4),
    ss.kernels.Polynomial(2),
    ss.kernels.Gaussian(0.3, scale=1e-3),
    linear_kernel,
]
TRAIN = 70


@pytest.fixture
def X(rng):
    X = rng.standard_normal((90, 4))
    X[TRAIN:] *= 3
    X[[3, -1]] = 0
    return X


@pytest.fixture
def y(X):
    return (np.sin(2 * X[:, 0]) + X[:, 1] + X[:, 2] * X[:, 3] - X[:, 2])[:TRAIN]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("normalize", ["trace", "diagonal"])
def test_new_rows(normalize, layout, X, y, rng):
    weights = rng.uniform(0, 2, TRAIN)
    grams = np.array([kernel(X, X) for kernel in KERNELS])
    sizes = np.einsum("jii->ji", grams)
    if normalize == "trace":
        grams = grams / np.average(sizes[:, :TRAIN], 1, weights)[:, None, None]
    else:
        grams = grams / np.sqrt(np.maximum(sizes[:, None] * sizes[:, :, None], 1e-300))
    expected = ss.MultipleKernelRegressor("precomputed", q=1.5).fit(grams[:, :TRAIN, :TRAIN], y, weights)
    model = ss.MultipleKernelRegressor(KERNELS, q=1.5, normalize=normalize).fit(layout(X[:TRAIN]), y, weights)
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict(layout(X[TRAIN:])), expected.predict(grams[:, TRAIN:, :TRAIN]), atol=2e-3)
    assert_allclose(model.kernel_weights_, expected.kernel_weights_, atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, list, lambda grams: np.moveaxis(grams, 0, 2)])
def test_precomputed_kernels_keep_the_scales_of_the_fit(layout, X, y):
    grams = np.array([kernel(X, X[:TRAIN]) for kernel in KERNELS])
    grams.flags.writeable = False
    model = ss.MultipleKernelRegressor("precomputed", normalize="trace").fit(layout(grams[:, :TRAIN]), y)
    expected = ss.MultipleKernelRegressor(KERNELS, normalize="trace").fit(X[:TRAIN], y)
    assert_allclose(model.predict(layout(grams[:, TRAIN:])), expected.predict(X[TRAIN:]), atol=2e-3)
    with pytest.raises(ValueError, match="precomputed kernels lack"):
        model.set_params(normalize="diagonal").fit(layout(grams[:, :TRAIN]), y)
    with pytest.raises(ValueError, match="normalize"):
        model.set_params(normalize=True).fit(layout(grams[:, :TRAIN]), y)


def test_a_narrow_hinge_on_one_kernel_is_a_support_vector_machine(X, y):
    """The penalty alpha * norm has the slope of norm**2 / (2 * C * n) at C = norm / (alpha * n)."""
    hinge = ss.losses.SmoothHinge(0.01)
    model = ss.MultipleKernelClassifier([ss.kernels.Gaussian(0.3)], 0.05, loss=hinge).fit(X[:TRAIN], y > 0)
    peer = SVC(C=model.group_norms_[0] / (0.05 * TRAIN), gamma=0.3, tol=1e-8).fit(X[:TRAIN], y > 0)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=0.03)
