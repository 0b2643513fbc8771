"""Every printed limit is still a limit."""

from dataclasses import replace

import numpy as np

import structsparse as ss


def after(label, result):
    return float(repr(result).split(label)[-1].split()[0])


def test_limits_on_the_complexity(rng):
    assert after("upper limit", ss.rademacher_complexity(np.array([[0.61724]]), ss.L1())) == 1.235
    for _ in range(5):
        found = ss.bounds.compare(rng.standard_normal((30, 4)), ss.L1(), draws=64, rng=0)
        for name, value in (found.bounds | {"sampled upper": found.complexity.upper(found.delta)}).items():
            assert value <= after(f"\n  {name} ", found) <= value * 1.001


def test_a_norms_bracket():
    found = replace(ss.decompose([1.0], ss.L1()), lower=1.0000000099, upper=1.0000000101)
    assert (after("lower", found), after("upper", found)) == (1, 1.00000002)


def test_gaps():
    fit = replace(ss.solve(np.eye(3), [1, 2, 3], ss.L1(), 0.1), gap=1.21e-7)
    assert after("duality gap", fit) == 1.3e-7 and "1.3e-07" in repr(ss.Path((fit,)))
