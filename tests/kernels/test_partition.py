"""The compiled norm and step of disjoint groups, against arithmetic with 40 digits."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
from structsparse.structures.sets import SetFamily

pytestmark = pytest.mark.kernels
LAYOUTS = {str(size): np.arange(size * max(3, 300 // size)) // size for size in [*range(1, 19), 33, 100, 2100]}
LAYOUTS["ragged"] = np.repeat(np.arange(200), np.arange(200) % 37 + 1)
LAYOUTS["scattered"] = np.arange(700) % 150


def exactly(v, labels, weights, step):
    """The norm, and the step as floats."""
    with localcontext(prec=40):
        entries = [Decimal(entry) for entry in v.tolist()]
        squares = [Decimal(0)] * len(weights)
        for label, entry in zip(labels, entries, strict=True):
            squares[label] += entry * entry
        pairs = [(Decimal(weight), total.sqrt()) for weight, total in zip(weights, squares, strict=True)]
        kept = [max(1 - Decimal(step) * weight / length, 0) if length else 0 for weight, length in pairs]
        shrunk = [float(entry * kept[label]) for label, entry in zip(labels, entries, strict=True)]
        return sum(weight * length for weight, length in pairs), np.array(shrunk)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_at_every_scale(layout, rng):
    labels = LAYOUTS[layout]
    count = labels.max() + 1
    for scale, dtype in [(1, "f8"), (1e-300, "f8"), (1e-160, "f8"), (1e300, "f8"), (1, "f4"), (1e30, "f4")]:
        weights = np.full(count, 1.5) if rng.random() < 0.5 else rng.choice([0, 0.5, 1, 2], count)
        v = (rng.standard_normal(len(labels)) * scale * (rng.random(count) < 0.8)[labels]).astype(dtype)
        step = 0.6 * scale * (len(labels) / count) ** 0.5
        norm, shrunk = exactly(v, labels, weights, step)
        groups = ss.Groups(labels, weights)
        found = ss.decompose(v, groups)
        assert Decimal(found.lower) <= norm <= Decimal(ss.norm(v, groups)) <= norm * Decimal(1 + 1e-12)
        assert found.upper == ss.norm(v, groups)
        assert_allclose(ss.prox(v, groups, step), shrunk, rtol=0, atol=20 * np.finfo(dtype).eps * scale)


def test_scales_that_differ_within_one_vector():
    v = np.array([3e-300, 4e-300, 3e300, 4e300, 1.5e308, 1.5e308])
    assert_allclose(ss.prox(v, ss.Groups([0, 0, 1, 1, 2, 2]), 1e-300), [2.4e-300, 3.2e-300, *v[2:]], rtol=1e-15)
    assert ss.norm(v, ss.Groups([0, 0, 1, 1, 2, 2])) == np.inf
    assert ss.norm(v, ss.Groups([0, 0, 1, 1, 2, 2], [1e100, 0, 0])) == pytest.approx(5e-200, rel=1e-13, abs=0)
    assert ss.norm(v, ss.Groups([0, 0, 1, 1, 2, 2], [0, 0, 1e-8])) == pytest.approx(1.5e300 * 2**0.5, rel=1e-13)
    assert ss.norm(v, ss.Groups([0, 0, 1, 1, 2, 2], [np.inf, 0, 0])) == np.inf


@pytest.mark.parametrize("kind", [ss.Groups, ss.SumOfGroups])
@pytest.mark.parametrize("groups", [[[0, 1], [2]], [[0, 1], [1, 2]]])
def test_a_norm_that_underflows_is_rounded_up(kind, groups):
    assert 0 < ss.norm(np.full(3, 1e-300), kind(groups, [1e-100] * 2)) < 1e-320


def test_many_small_terms_are_not_lost():
    v = np.r_[1, np.full(10**6, 2.0**-62)]
    assert ss.norm(v, ss.L1()) >= 1 + 10**6 * 2.0**-62


def test_norm_makes_no_parts_and_still_checks(monkeypatch):
    groups = ss.Groups([[0, 1]], uncovered="drop")
    for place in range(3):
        with pytest.raises(ValueError, match=f"beta contains NaN at index {place}"):
            ss.norm(np.where(np.arange(3) == place, np.nan, 1), groups)
    monkeypatch.delattr(SetFamily, "parts")
    monkeypatch.delattr(SetFamily, "decompose")
    assert ss.norm(np.array([3, 4, 0]), groups) == pytest.approx(5)
