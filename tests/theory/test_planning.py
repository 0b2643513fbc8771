"""The sample size that a pilot forecasts, against studies of that size."""

import numpy as np
import pytest

import structsparse as ss


@pytest.mark.parametrize(("structure", "q"), [(ss.L1(), 1), (ss.Groups.from_sizes([5] * 6), 1.5), (ss.Wedge(), 1)])
def test_a_study_of_the_planned_size_meets_the_target(structure, q, rng):
    def rows(n):
        return rng.uniform(-1, 1, (n, 30)) + rng.uniform(0, 1, (n, 1))

    n = ss.estimate_sample_size(rows(400), structure, target=0.2, radius=3, lipschitz=2, delta=0.01, q=q, rng=0)
    complexity = ss.rademacher_complexity(rows(n), structure, q=q, rng=0).estimate
    assert n > 2000
    assert 6 * complexity + np.sqrt(2 * np.log(100) / n) == pytest.approx(0.2, rel=0.06)


def test_known_sizes():
    # Orthogonal unit rows have the complexity 2 / sqrt(n).
    assert ss.estimate_sample_size(np.eye(30), ss.Euclidean(), target=0.03, delta=None) == 4445
    assert ss.estimate_sample_size(np.eye(30), ss.Euclidean(), target=0.03, delta=np.exp(-2)) == 17778
    assert ss.estimate_sample_size(np.zeros((30, 2)), ss.L1(), target=0.03, delta=np.exp(-2)) == 4445


def test_groups_that_overlap_in_part_are_planned_by_their_true_complexity():
    # Each draw on the identity is the dual norm of a vector of signs. For all pairs of 25 columns and each column
    # alone, the largest sum(beta) / norm(beta) is at a constant vector, by symmetry.
    groups = [[i, j] for i in range(25) for j in range(i)] + [[j] for j in range(25)]
    structure = ss.SumOfGroups(groups, [1.0] * 300 + [24.0] * 25)
    complexity = 2 / 25 / (24 + 24 / np.sqrt(2))
    assert ss.rademacher_complexity(np.eye(25), structure).estimate > 1.2 * complexity
    n = ss.estimate_sample_size(np.eye(25), structure, target=complexity / 10, delta=None, rng=0)
    assert n == pytest.approx(2500, rel=0.015)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((19, 2))}, "X has 19 rows"),
        ({"structure": ss.L1([1, 0])}, "weight of 0"),
        ({"target": 0}, "target"),
        ({"target": 1e-30}, "never falls"),
        ({"radius": -1}, "radius"),
        ({"lipschitz": np.nan}, "lipschitz"),
        ({"delta": 1}, "delta"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        ss.estimate_sample_size(**{"X": np.ones((20, 2)), "structure": ss.L1(), "target": 0.1} | change)
