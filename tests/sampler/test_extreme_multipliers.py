"""Multipliers that hide huge rows give the limits of the multiplied data, or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss

pytestmark = pytest.mark.kernels


def hidden_row(kind, size, rng):
    X, first = rng.standard_normal((500, 100)) * size, np.arange(500) == 0
    if kind == "zero":
        X[0] = 1e300
        return X, 1.0 - first
    X[1:] *= 1e170
    X[0] *= 1e-3
    return X, np.where(first, 1, 1e-170)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["zero", "tiny"])
def test_hidden_rows(kind, layout, rng):
    X, multipliers = hidden_row(kind, 1e-12, rng)
    ours = ss.rademacher_complexity(layout(X), ss.L1(), multipliers=multipliers, rng=0)
    plain = ss.rademacher_complexity(X * multipliers[:, None], ss.L1(), rng=0)
    assert_allclose([ours.estimate, ours.upper(0.05)], [plain.estimate, plain.upper(0.05)], rtol=1e-4)
    X, multipliers = hidden_row(kind, 1e-100, rng)
    with pytest.raises(ValueError, match="multiply the rows yourself"):
        ss.rademacher_complexity(layout(X), ss.L1(), multipliers=multipliers, rng=0)


def test_a_light_missing_row_of_a_far_sparse_column_counts(rng):
    X, multipliers = rng.standard_normal((500, 100)) * 1e-3 + 1e9, np.r_[1e-8, 0, np.ones(498)]
    X[0], X[1] = 0, 2e9
    options = {"multipliers": multipliers, "center": True, "rng": 0}
    ours, dense = (ss.rademacher_complexity(A, ss.L1(), **options) for A in (sparse.csc_array(X), X))
    assert ours.upper(0.05) >= dense.upper(0.05) * (1 - 1e-4) > ours.estimate
