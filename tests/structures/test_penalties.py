"""The contract of the compiled penalties, against NumPy twins and cvxpy. Each is a sum of the norms of some groups."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
from structsparse.structures.blocks import blocks_of

D = 12  # the last two columns are unpenalised
PARTITION = [[4, 0, 9], [1, 2, 7, 8], [3], [5, 6]]
NESTED = [*PARTITION, [0, 9], [9], [2, 1], [1, 2], [7, 8], [8], [3]]
CASES = {
    "GroupPenalty": (PARTITION, False),
    "SparseGroupPenalty": ([*PARTITION, [0], [2], [3], [8]], False),
    "SparseGroupPenalty with signs": (PARTITION, True),
    "TreePenalty": (NESTED, False),
    "TreePenalty with signs": (NESTED, True),
}


class Case:
    def __init__(self, name, rng):
        self.groups, has_signs = CASES[name]
        self.weights = rng.uniform(0.2, 2, len(self.groups))
        self.positive = has_signs & (np.arange(D) % 2 == 0)
        family = ss.SumOfGroups(self.groups, self.weights, uncovered="unpenalized").for_columns(D)._family(D)
        positive = self.positive if has_signs else None
        self.form = blocks_of(family, np.ones(D)).with_constraints(family.free, positive)
        self.penalty = self.form.penalty(positive)
        self.members = self.form.sets.members
        assert type(self.penalty).__name__ == name.split()[0]

    def value(self, b, norm=np.linalg.norm):
        return sum(weight * norm(b[group]) for group, weight in zip(self.groups, self.weights, strict=True))

    def feasible(self, b):
        return np.where(self.positive, np.maximum(b, 0), b)

    def stepped(self, diagonal, alpha, x, gradient):
        at = self.members
        return self.form.sets.assemble(self.penalty.stepped(diagonal[at], alpha, x[at], gradient[at]))


@pytest.fixture(params=CASES)
def case(request, rng):
    return Case(request.param, rng)


def leftover(groups, weights, z, radius):
    """What the proximal step leaves of z, in extended precision where the platform has it."""
    z = z.astype(np.longdouble)
    for g in np.argsort([len(group) for group in groups], kind="stable"):
        length = np.sqrt(np.sum(z[groups[g]] ** 2))
        z[groups[g]] *= max(1 - np.longdouble(radius) * weights[g] / length, 0) if length else 0
    return z


def test_values(case, rng):
    x = rng.standard_normal(D)
    assert_allclose(case.penalty.values(x[case.members]).sum(), case.value(x), rtol=1e-14)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_score_is_the_least_radius_that_leaves_nothing(case, scale, rng):
    for _ in range(20):
        z = rng.standard_normal(D) * (rng.random(D) < 0.8)
        *scores, unpenalized = case.penalty.scores(z * scale) / scale
        assert unpenalized == 0
        for block, score in zip(PARTITION, scores, strict=True):
            assert not leftover(case.groups, case.weights, case.feasible(z), score * (1 + 1e-15))[block].any()
            assert not score or leftover(case.groups, case.weights, case.feasible(z), score * (1 - 1e-11))[block].any()


@pytest.mark.parametrize("alpha", [0.1, 1, 30])
def test_steps_descend_to_the_minimum_of_a_diagonal_model(case, alpha, rng):
    diagonal, target = rng.uniform(0.5, 2, D), 2 * rng.standard_normal(D)
    x, last = case.feasible(rng.standard_normal(D)), np.inf
    for _ in range(100):
        x = case.stepped(diagonal, alpha, x, diagonal * (target - x))
        value = diagonal @ (x - target) ** 2 / 2 + alpha * case.value(x)
        assert value <= last + 1e-12 and (x[case.positive] >= 0).all()
        last = value
    b = cp.Variable(D)
    objective = diagonal @ cp.square(b - target) / 2 + alpha * case.value(b, cp.norm)
    best = cp.Problem(cp.Minimize(objective), [cp.multiply(case.positive, b) >= 0]).solve(cp.CLARABEL)
    assert_allclose(last, best, rtol=1e-6)


def test_one_step_is_exact_on_an_even_model(case, rng):
    x, gradient = case.feasible(rng.standard_normal(D)), 4 * rng.standard_normal(D)
    expected = leftover(case.groups, case.weights, case.feasible(x + gradient / 2), 0.4).astype(float)
    assert_allclose(case.stepped(np.full(D, 2.0), 0.8, x, gradient), expected, atol=1e-9)


def test_the_majorant_lies_above_the_penalty_and_touches_it(case, rng):
    sets = case.form.sets

    def excess(b):
        l1_term = 0 if l1_weights is None else l1_weights @ abs(b[case.members])
        return sets.penalties(b[case.members]).sum() + l1_term + np.sum(ridges * b**2) - case.value(b)

    for _ in range(30):
        x = rng.standard_normal(D) * (rng.random(D) < 0.6)
        l1_weights, ridges = case.form.majorant(x[case.members])
        for size in 1e-3, 0.1, 3:
            assert excess(x + size * rng.standard_normal(D) * (rng.random(D) < 0.3)) >= excess(x) - 1e-12


@pytest.mark.parametrize("digits", [1, 8, 100])
def test_the_dual_norm_of_a_tree_is_a_tight_upper_bound_at_any_weights(digits, rng):
    for _ in range(30):
        parents = [-1, *(rng.integers(max(j - 3, 0), j) if j % 13 else -1 for j in range(1, 40))]
        tree = ss.Tree(parents, 10 ** rng.uniform(-digits, digits, 40))
        z = rng.standard_normal(40) * 10 ** rng.uniform(-digits, digits, 40)
        found = ss.dual_norm(z, tree)
        assert not leftover(tree.members, tree.weights, z, found).any()
        assert leftover(tree.members, tree.weights, z, found * (1 - 1e-11)).any()
