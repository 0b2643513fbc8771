"""The compiled passes that surround a fit, each beside a plain NumPy twin."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_expit, log_softmax

from structsparse._matrix.data import Data
from structsparse._matrix.nonzeros import Sparse, SparseRows
from structsparse._matrix.scores import all_scores
from structsparse_ext._matrix import codes_of, joined, joint_ties, normalized, peak, quartiles, successors
from structsparse_ext._scoring import log_losses


@pytest.mark.parametrize("n", [1, 2, 5, 64, 101])
def test_quartiles(n, rng):
    block = np.c_[rng.standard_normal((n, 20)), rng.integers(3, size=(n, 20)), np.arange(n), np.ones(n)]
    assert_allclose(quartiles(block), np.quantile(block, [0.25, 0.75], axis=0), atol=1e-15)


@pytest.mark.parametrize("n", [1, 3, 8, 37])
def test_a_peak_sees_every_entry(n):
    for place in range(n):
        for value, expected in (-7.0, 7.0), (1.7e308, 1.7e308), (np.nan, np.inf), (-np.inf, np.inf):
            assert peak(np.where(np.arange(n) == place, value, 1.0)) == expected
    assert peak(np.full(n, 1.7e308)) == 1.7e308 and peak(np.empty((0, n))) == 0


@pytest.mark.parametrize("size", [1e-300, 1.0, 1e307])
@pytest.mark.parametrize("center", [False, True])
def test_normalized_responses(size, center, rng):
    y, weights = size * (3 + rng.standard_normal((30, 2))), rng.dirichlet(np.ones(30))
    targets, origins, unit = normalized(y, weights, center)
    assert_allclose(origins, weights @ y * center)
    assert_allclose(targets.T / unit + origins, y)
    assert np.frexp(unit)[0] == 0.5 and 0.25 < np.abs(targets).max() < 2


def test_codes_and_their_ties(rng):
    values = rng.choice([-0.0, 0.0, 1.5, -2.0, np.inf, np.nan], 200)
    codes = codes_of(values)
    missing = np.isnan(values)
    assert_array_equal(codes[~missing], np.unique(values[~missing], return_inverse=True)[1])
    assert sorted(codes[missing]) == list(range(4, 4 + missing.sum()))
    repeats = 200 - 4 - missing.sum()
    assert codes_of(values, repeats) is not None and codes_of(values, repeats + 1) is None

    table = rng.integers(-1, 5, (3, 60))
    assert_array_equal(joined(*table + 1), np.unique(table, axis=1, return_inverse=True)[1].ravel())
    equal = np.triu((table[:, None] == table[:, :, None]) & (table[:, None] >= 0), 1).reshape(3, -1).astype(int)
    assert_array_equal(joint_ties(table), np.triu(equal @ equal.T))
    order = rng.permutation(60)
    expected = {pair for code in range(5) for pair in pairwise(order[table[0, order] == code])}
    assert set(zip(*successors(table[0], order), strict=True)) == expected


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e3])
def test_log_losses(size, rng):
    scores, weights = size * rng.standard_normal((4, 3, 21)), rng.random(21)
    codes = rng.integers(3, size=21)
    assert_allclose(
        log_losses(scores, codes, weights), -log_softmax(scores, 1)[:, codes, np.arange(21)] @ weights, 1e-13
    )
    expected = -log_expit(scores[:, 0] * np.where(codes % 2, 1, -1)) @ weights
    assert_allclose(log_losses(scores[:, :1].copy(), codes % 2, weights), expected, 1e-13)


def test_summed_rows(rng):
    rows = SparseRows((150,), np.array([0, 0, 200, 230]), rng.integers(150, size=230), rng.integers(-2, 3, 230) * 1.0)
    expected = rows.as_csr().toarray()
    for found, row in zip(rows.summed().rows(), expected, strict=True):
        assert_array_equal(found.indices, np.flatnonzero(row))
        assert_array_equal(found.dense(), row)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("share", [0, 0.02, 1])
def test_the_scores_of_many_models(layout, share, rng):
    X = rng.standard_normal((25, 40))
    coefs = rng.standard_normal((5, 3, 40)) * (rng.random((5, 3, 40)) < share)
    rows = SparseRows.of([Sparse.of(coef) for coef in coefs])
    assert_allclose(all_scores(Data.of(layout(X)), rows), coefs @ X.T, atol=1e-13)
    assert_allclose(rows.times(X[0], 3), coefs @ X[0], atol=1e-13)
