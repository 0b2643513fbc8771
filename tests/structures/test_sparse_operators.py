"""Sparse operators with long columns stay sparse, and agree with their dense copies."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg

import structsparse as ss


def with_long_columns(kind, d):
    ones = sparse.csc_array(np.ones((d, 1)))
    eye = sparse.eye_array(d, format="csc")
    if kind == "identity":
        return [eye[:, : d // 2], eye[:, d // 2 :], ones]
    if kind == "differences":  # they span the space only with the long column
        return [eye[:, 1:] - eye[:, :-1], ones]
    return [eye[:, 2:], sparse.csc_array(np.random.default_rng(0).standard_normal((d, 3)))]


KINDS = ["identity", "differences", "rows that only long columns reach"]


@pytest.mark.parametrize("kind", KINDS)
def test_long_columns_agree_with_dense_operators(kind, rng):
    matrices = with_long_columns(kind, 300)
    structure = ss.Operators(matrices)
    assert structure._family(300).long_columns.any()
    beta = rng.standard_normal(300) + 1
    found = ss.decompose(beta, structure)
    assert_allclose(found.upper, ss.norm(beta, ss.Operators([M.toarray() for M in matrices])), rtol=2e-6)
    assert_allclose(sum(M @ part for M, part in zip(matrices, found.parts, strict=True)), beta, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_long_columns_are_not_expanded(kind, rng, monkeypatch):
    d = 3000
    factors = []
    splu = linalg.splu
    monkeypatch.setattr(linalg, "splu", lambda *args, **options: factors.append(splu(*args, **options)) or factors[-1])
    matrices = with_long_columns(kind, d)
    X = rng.standard_normal((20, d))
    tracemalloc.start()
    try:
        structure = ss.Operators(matrices)
        ss.norm(X[0] + 1, structure)
        ss.bounds.subgaussian(X, structure)
        ss.solve(X, X[:, 0], structure, 0.5 * ss.alpha_max(X, X[:, 0], structure), ridge=0.1, tol=1e-2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * d * d  # a quarter of one dense square
    assert max(factor.nnz for factor in factors) < 50 * d  # tracemalloc cannot see these


def test_singular_operators_with_a_long_column_are_refused(rng):
    eye = sparse.eye_array(400, format="csc")
    centred = rng.standard_normal((400, 1))
    for short, long in (eye[:, 2:], np.ones((400, 1))), (eye[:, 1:] - eye[:, :-1], centred - centred.mean()):
        with pytest.raises(ValueError, match="Condition 6"):
            ss.norm(np.ones(400), ss.Operators([short, long]))


def test_a_dense_product_is_refused_by_its_true_size(rng, monkeypatch):
    monkeypatch.setattr(ss.limits, "DENSE_ENTRIES", 100_000)
    scattered = ss.Operators([sparse.eye_array(1000), sparse.csc_array(1.0 * (rng.random((1000, 1000)) < 0.03))])
    with pytest.raises(ValueError, match=r"M @ M\.T .* past the limit"):
        ss.norm(np.ones(1000), scattered)
    ss.norm(np.ones(1000), ss.Operators([sparse.block_diag([rng.standard_normal((40, 40)) for _ in range(25)])]))
