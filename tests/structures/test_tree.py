"""`Tree`: its forms and errors, and how a forest is recognised."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
from structsparse.structures.blocks import blocks_of

PARENTS = [2, 2, -1, 0, -1, 4, 5, 4, -1, -1, 9, 10]
SUBTREES = [[0, 3], [1], [0, 1, 2, 3], [3], [4, 5, 6, 7], [5, 6], [6], [7], [8], [9, 10, 11], [10, 11], [11]]
NAMED = {"dose^2": "dose", "dose": None, "dose^3": "dose^2", "age": None}


def test_the_groups_are_the_subtrees():
    tree = ss.Tree(PARENTS, "sqrt_size")
    assert [group.tolist() for group in tree.members] == SUBTREES
    assert_allclose(tree.weights**2, [len(group) for group in SUBTREES])
    assert pickle.loads(pickle.dumps(tree)) == tree != ss.Tree(PARENTS)
    assert repr(tree) == "Tree(12 groups over 12 columns)"
    assert ss.Tree(np.arange(-1, 63)).sizes.tolist() == list(range(64, 0, -1))


@pytest.mark.parametrize("parents", [NAMED, pd.Series(NAMED), pd.Series(NAMED, dtype="string")])
def test_parents_by_name_follow_the_columns(parents):
    beta = pd.Series({"age": 1.0, "dose": 12.0, "dose^3": 4.0, "dose^2": 3.0})
    assert_allclose(ss.norm(beta, ss.Tree(parents, {"age": 2})), 2 + 13 + 5 + 4)


@pytest.mark.parametrize("parents", [[-1.0, 0.0], {1: 0, 0: -1}, pd.Series([0, None], [1, 0]), np.int8([-1, 0])])
def test_parents_by_index(parents):
    assert_allclose(ss.norm([3.0, 4.0], ss.Tree(parents)), 9)


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        ([1, 2, 1, -1], "cycle: the columns 1, 2 are"),
        ([0], "cycle"),
        ({"a": "b", "b": "a"}, "cycle: the columns 'a', 'b' are"),
        ([-1, 2], "column 1 the parent 2"),
        ([-1, -2], "the parent -2"),
        ([-1, 0.5], "the parent 0.5"),
        ([True, False], "the parent True"),
        ({"a": "b"}, "column 'a' the parent 'b'"),
        ({"a": ["b"], "b": None}, r"the parent \['b'\]"),
        ({1.5: None}, "names or indices"),
        (pd.Series([None, "a"], ["a", "a"]), "more than once"),
        ([[-1, 0]], "one entry for each column"),
        (3, "one entry for each column"),
        ([], "empty"),
    ],
)
def test_bad_parents(parents, message):
    with pytest.raises(ValueError, match=message):
        ss.Tree(parents)


def test_other_refusals():
    with pytest.raises(ValueError, match="wrong width"):
        ss.norm([1.0, 2.0, 3.0], ss.Tree([-1, 0]))
    with pytest.raises(ValueError, match="sizes of the subtrees"):
        ss.Tree(np.arange(-1, 200_000))
    with pytest.raises(TypeError, match="made from parents"):
        ss.Tree.from_prefixes(["a_1", "a_2"])


def test_a_forest_is_found_whenever_there_is_one(rng):
    outcomes = set()
    for _ in range(400):
        pool = [rng.choice(6, rng.integers(1, 6), replace=False) for _ in range(4)]
        groups = [rng.permutation(pool[i]) for i in rng.integers(4, size=5)]
        weights = rng.choice([0, 0.5, 1, 3, np.inf], 5, p=[0.1, 0.3, 0.3, 0.2, 0.1])
        structure = ss.SumOfGroups(groups, weights, uncovered=rng.choice(["drop", "unpenalized"])).for_columns(6)
        family = structure._family(6)
        paying = {frozenset(g[~family.dropped[g]]) for g, w in zip(groups, weights, strict=True) if w} - {frozenset()}
        form = blocks_of(family, np.ones(6))
        assert (form is None) == (not paying or any(a & b and a - b and b - a for a in paying for b in paying))
        outcomes.add(form and form.forest is None)
        if form is not None:
            assert (form.forest is None) == (not any(len(a) > 1 and a < b for a in paying for b in paying))
            assert sorted(form.sets.members) == sorted(set().union(*paying))
            beta = rng.standard_normal(6) * ~family.dropped
            assert_allclose(form.penalty(None).values(beta[form.sets.members]).sum(), ss.norm(beta, structure))
    assert outcomes == {None, True, False}


def test_estimators_take_a_raw_table(rng):
    dose = rng.uniform(-50, 50, 200)
    site = rng.choice(list("abc"), 200)
    table = pd.DataFrame({"age": rng.normal(50, 9, 200), "dose^3": dose**3, "dose": dose, "dose^2": dose**2})
    table["site"] = site
    y = dose / 20 + dose**2 / 500 + 2 * (site == "a") + 0.3 * rng.standard_normal(200)
    tree = ss.Tree(NAMED | {"site": "dose"})
    model = ss.GroupLasso(tree, alpha=0.1).fit(table, y)
    assert {"dose", "dose^2", "site"} <= set(model.selected_groups_) and "age" not in model.selected_groups_
    assert_allclose(model.structure_.weights**2, [2, 6, 1, 1, 3])
    assert pickle.loads(pickle.dumps(ss.GroupLassoCV(tree).fit(table, y))).score(table, y) > 0.95
