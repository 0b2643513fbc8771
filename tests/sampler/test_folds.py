"""From signed sums to dual norms: powers, long running sums and crowded sets, against the signs written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hadamard
import structsparse as ss
from hadamard import assert_within_allowance

pytestmark = pytest.mark.kernels

DRAWS = 512


def lp_norms(lengths, q):
    top = lengths.max(1)
    if q == 1:
        return top
    p = 1 if q == np.inf else q / (q - 1)
    return top * np.sum((lengths / np.where(top > 0, top, 1)[:, None]) ** p, axis=1) ** (1 / p)


def signed_sums(X):
    return 2 / len(X) * hadamard.signs(len(X), DRAWS, 0) @ X


def sample(X, structure, **options):
    return ss.rademacher_complexity(X, structure, draws=DRAWS, rng=0, **options)


COLUMN_SCALES = {
    "equal": np.ones(300),
    "rising": np.logspace(-25, 9, 300),  # so the reference of the powers is raised again and again
    "falling": np.logspace(9, -25, 300),
    "rising slowly": 1.0001 ** np.arange(300),
    "mostly zero": np.arange(300) % 100 == 99,
    "tiny": np.full(300, 1e-150),
    "huge": np.logspace(100, 150, 300),
}


@pytest.mark.parametrize("q", [1 + 1e-9, 1.00002, 1.01, 1.3, 4 / 3, 1.5, 1.9, 2, 7, np.inf])
@pytest.mark.parametrize("scales", COLUMN_SCALES)
def test_powers_in_float32(scales, q, rng):
    X = rng.standard_normal((20, 1 if scales == "rising slowly" else 300)) * COLUMN_SCALES[scales]
    found, exact = sample(X, ss.L1(), q=q), lp_norms(np.abs(signed_sums(X)), q)
    assert_within_allowance(found, exact)
    assert_allclose(found.samples, exact, rtol=0, atol=3e-6 * exact.max())


@pytest.mark.parametrize("q", [1.001, 1.3, 50])
def test_a_power_alone_is_within_its_share_of_the_allowance(q, rng):
    """The signed sums are exact in float32. The first column sets the reference, and the second is far above it."""
    X = np.zeros((20, 300))
    X[0, 0] = 2.0**-8
    X[:, 1] = rng.integers(-(2**18), 2**18, 20) / 2**10
    found = sample(X, ss.L1(), q=q)
    assert found._allowance > 170 * 2.0**-24 * found.samples.max()
    assert_allclose(found.samples, lp_norms(np.abs(signed_sums(X)), q), rtol=170 * 2.0**-24)


@pytest.mark.parametrize("q", [1, 1.3])
@pytest.mark.parametrize("d", [255, 256, 257, 513, 30000])
def test_a_long_wedge_stays_in_float32(d, q, rng):
    X = rng.standard_normal((20, d)) * np.linspace(1, 3, d)  # so the last prefixes are the largest
    exact = lp_norms(np.sqrt(np.cumsum(signed_sums(X) ** 2, axis=1) / np.arange(1, d + 1)), q)
    found = sample(X, ss.Wedge(), q=q)
    assert_within_allowance(found, exact)
    assert found._allowance < 1000 * 2.0**-24 * exact.max()
    assert_allclose(hadamard.in_float64(X, ss.Wedge(), q=q, draws=DRAWS, rng=0).samples, exact, rtol=1e-12)


def test_a_wedge_whose_terms_one_running_sum_would_swallow():
    X = np.zeros((20, 20000))
    X[0] = 0.99 * 2.0**-12
    X[0, 0] = 1
    exact = lp_norms(np.sqrt(np.cumsum(signed_sums(X) ** 2, axis=1) / np.arange(1, 20001)), np.inf)
    assert_within_allowance(sample(X, ss.Wedge(), q=np.inf), exact)
