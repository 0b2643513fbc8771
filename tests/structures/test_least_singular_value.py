"""The conditioning that widens the bracket of `Operators` is proved, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import structsparse as ss
from structsparse.structures.least_singular_value import least_singular_value

exact = np.vectorize(Fraction, otypes=[object])


def eliminated(square, right):
    """The pivots of a symmetric rational matrix, and right @ inverse(square) @ right."""
    table = np.block([[square, right[:, None]], [right, Fraction(0)]])
    pivots = []
    for _ in square:
        pivots.append(table[0, 0])
        table = table[1:, 1:] - np.outer(table[1:, 0], table[0, 1:]) / table[0, 0]
    return pivots, -table[0, 0]


def conditioned(rng, least, rows=7, columns=9):
    left = np.linalg.qr(rng.standard_normal((rows, rows)))[0]
    right = np.linalg.qr(rng.standard_normal((columns, rows)))[0]
    matrix = left * np.geomspace(1, least, rows) @ right.T
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


@pytest.mark.parametrize("long", [None, 0, 1, 4])
@pytest.mark.parametrize("least", [1e-1, 1e-4, 1e-6, 1e-8, 1e-9, 0])
def test_the_bound_holds_whatever_the_guess(least, long, rng):
    matrix = conditioned(rng, least or 1e-30)
    truth = np.linalg.svd(matrix, compute_uv=False)[-1]
    square = exact(matrix) @ exact(matrix).T
    given = (matrix, None) if long is None else (sparse.csc_array(matrix), np.arange(9) < long)
    for guess in [*(truth**2 * np.array([1, 2 - 1e-9, 2 + 1e-9, 2.001, 100, 1e6])), *np.geomspace(1e-19, 1e-14, 20)]:
        if bound := least_singular_value(*given, guess):
            shifted = square - np.diag([Fraction(bound) ** 2] * 7)
            assert min(eliminated(shifted, square[0])[0]) > 0
    if least:
        assert least_singular_value(*given, truth**2) > truth / 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("least", [1e-2, 1e-4, 2e-6])
def test_the_bracket_of_an_ill_conditioned_operator_holds(least, form, rng):
    for _ in range(5):
        matrix = conditioned(rng, least) * rng.lognormal(0, 5, (7, 1))
        beta = matrix @ rng.standard_normal(9)
        square = eliminated(exact(matrix) @ exact(matrix).T, exact(beta))[1]
        found = ss.decompose(beta, ss.Operators([form(matrix)]))
        assert Fraction(found.lower) ** 2 <= square <= Fraction(found.upper) ** 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_a_poor_estimate_of_the_conditioning_is_not_trusted(form):
    matrix = np.eye(4) - 0.95 / 4
    family = ss.Operators([form(matrix)])._family(4)
    family.inverse_norm = 1.0
    truth = np.linalg.svd(matrix / np.linalg.norm(matrix, axis=1, keepdims=True), compute_uv=False)[-1]
    assert 0 < family.least_singular_value <= truth < 1 / 4


@pytest.mark.parametrize("d", [300, 30_000])
def test_differences_beside_a_long_column_are_proved(d, monkeypatch):
    """The least eigenvalue of a path's Laplacian, after the constant's, is 4 sin(pi / 2d)**2."""
    monkeypatch.setattr(ss.limits, "GRAM_SIDE", 100)  # so that no dense copy can give the proof
    eye = sparse.eye_array(d, format="csc")
    family = ss.Operators([eye[:, 1:] - eye[:, :-1], sparse.csc_array(np.ones((d, 1)))])._family(d)
    unscaled = 2 * np.sin(np.pi / 2 / d)
    assert unscaled / 8 < family.least_singular_value <= unscaled / np.sqrt(2)
