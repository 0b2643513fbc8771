"""With `tail`, a statement on the first operators holds for the whole family."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifier

import structsparse as ss
import twins
from structsparse import formulas


@given(st.integers(0, 2**32), st.sampled_from([1, 1.1, 1.4, 2]), st.sampled_from([0.01, 0.3, 1, 30]))
def test_every_bound_covers_the_enumerated_family(seed, q, size):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((8, 5))
    listed = [rng.standard_normal((5, rank)) for rank in rng.integers(1, 4, 2)]
    rest = [size * rng.standard_normal((5, rank)) for rank in rng.integers(1, 4, rng.integers(1, 9))]
    head, tail, p = ss.Operators(listed), np.sum(twins.hs_norms(X, rest) ** 2), twins.conjugate(q)
    table = ss.bounds.compare(X, head, q=q, tail=tail)
    hs = {"hs": twins.hs_norms(X, listed), "tail": tail}
    sums = [formulas.expected_supremum_moments(p=p, **hs)]
    found = {"moments": ss.bounds.moments(X, head, q=q, tail=tail)}
    if q == 1:
        sums += [formulas.expected_supremum_split(offset=3, **hs)]
        for name in ("second_moment", "dimension_free", "subgaussian", "tightest"):
            found[name] = getattr(ss.bounds, name)(X, head, tail=tail)
    else:
        sums += [formulas.expected_lp(p=p, sharp=True, **hs)]
        found["lq"] = ss.bounds.lq(X, head, q=q, tail=tail)
        found["lq_sharp"] = ss.bounds.lq(X, head, q=q, tail=tail, sharp=True)
    assert table.bounds == pytest.approx(found)
    truth = twins.enumerated(X, listed + rest, q).mean()
    assert min(*found.values(), *np.multiply(sums, 2 / 8), table.complexity.upper(0.5)) >= truth
    assert table.complexity.lower(0.5) <= truth


def test_the_theorems_with_a_tail_are_above_those_of_the_whole_family(rng):
    X, weights = rng.uniform(-1, 1, (50, 400)), np.arange(1.0, 401) / 10
    tail = np.sum((X / weights)[:, 5:] ** 2)
    for bound, options in (ss.bounds.second_moment, {}), (ss.bounds.lq, {"q": 2}):
        whole = bound(X, ss.L1(weights), **options)
        assert bound(X[:, :5], ss.L1(weights[:5]), **options) < whole
        assert_allclose(bound(X[:, :5], ss.L1(weights[:5]), tail=tail, **options), whole)


def test_the_sampler_with_a_tail(rng):
    X, multipliers = rng.standard_normal((14, 30)), 1e3 * rng.standard_normal(14)
    seen = X * multipliers[:, None]
    tail, truth = np.sum(seen[:, 2:] ** 2), twins.enumerated(seen, list(np.eye(30)[:, :, None])).mean()
    without, found = (
        ss.rademacher_complexity(X[:, :2], ss.L1(), multipliers=multipliers, tail=t, rng=0) for t in (0, tail)
    )
    assert without.upper(0.05) < truth <= found.upper(0.05)
    assert (found.estimate, found.lower(0.05)) == (without.estimate, without.lower(0.05))
    assert "tail" in repr(found) and "tail" not in repr(without)
    held = ss.Accumulator(ss.L1(), rng=0).add(seen[:, :2])
    assert_allclose(
        [held.complexity(tail=tail).upper(0.05), held.compare(tail=tail).complexity.upper(0.05)], found.upper(0.05)
    )


@pytest.mark.parametrize("sampled", [False, True])
def test_a_certificate_pays_for_the_tail(sampled, rng):
    X = rng.standard_normal((3000, 3))
    y = X[:, 0] > 0
    model, options = RidgeClassifier().fit(X, y), {"structure": ss.L1(), "sampled": sampled, "rng": 0}
    without, found = (ss.certify(model, X, y, method="rademacher", tail=tail, **options) for tail in (0, 9000))
    assert without.bound < found.bound
    assert any("tail" in each for each in found.assumptions)
    assert ss.certify(model, X, y, tail=9000, **options).method == "rademacher"
    with pytest.raises(ValueError, match="takes no tail"):
        ss.certify(model, X, y, method="sparse", tail=1, **options)


@pytest.mark.parametrize("call", [ss.rademacher_complexity, ss.bounds.moments, ss.bounds.compare])
def test_a_tail_is_checked(call):
    with pytest.raises(ValueError, match="tail needs q <= 2"):
        call(np.eye(3), ss.L1(), q=3, tail=1)
    for tail in (-1, np.nan):
        with pytest.raises(ValueError, match="tail must"):
            call(np.eye(3), ss.L1(), tail=tail)
