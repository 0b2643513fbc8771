"""The sparse group Lasso against its formula and cvxpy, and the recognition of its form."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structsparse as ss
import twins

PARTITION = [[0, 4, 2], [1, 3], [5], [6, 7, 8]]
OVERLAP = [[0, 1, 2, 3], [3, 4, 5], [5], [5, 6, 7, 8]]
WEIGHTS = [1.5, 0.0, 2.0, 0.7]


def terms(groups, ratio):
    return [(g, (1 - ratio) * w) for g, w in zip(groups, WEIGHTS, strict=True)] + [([j], ratio) for j in range(9)]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("ratio", [0, 0.05, 0.9, 1])
@pytest.mark.parametrize("groups", [PARTITION, OVERLAP])
def test_fits_match_cvxpy_and_count_the_groups(groups, ratio, loss, rng):
    X = rng.standard_normal((80, 10))
    y = twins.response(X, rng, loss)
    structure = ss.SparseGroups(groups, ratio, WEIGHTS, uncovered="unpenalized")
    fit = ss.solve(X, y, structure, 0.3 * ss.alpha_max(X, y, structure, loss=loss), loss=loss, tol=1e-9)
    penalty = sum(w * np.linalg.norm(fit.coef[g]) for g, w in terms(groups, ratio))
    assert_allclose(ss.norm(fit.coef, structure), penalty)
    value = twins.mean_loss(loss, y, X @ fit.coef + fit.intercept, None) + fit.alpha * penalty
    assert_allclose(value, twins.cvxpy_optimum(X, y, fit.alpha, loss, groups=terms(groups, ratio)), rtol=1e-6)
    parts = [fit.coef[g] for g in [*groups, [9]]]
    assert_allclose(np.concatenate(fit.parts), np.concatenate(parts))
    assert_allclose(fit.group_norms, [np.linalg.norm(part) for part in parts])
    assert fit.selected_names[-1] == "unpenalized"


@pytest.mark.parametrize("ratio", [1e-3, 0.05, 0.5, 0.99, 1 - 1e-12, 1])
@pytest.mark.parametrize("groups", [PARTITION, OVERLAP])
def test_dual_norm_matches_cvxpy(groups, ratio, rng):
    z = rng.standard_normal(9)
    z[1:4] *= min(10 * ratio, 1)
    beta = cp.Variable(9)
    ball = sum(w * cp.norm(beta[g]) for g, w in terms(groups, ratio)) <= 1
    structure = ss.SparseGroups(groups, ratio, WEIGHTS)
    expected = cp.Problem(cp.Maximize(z @ beta), [ball]).solve(solver="CLARABEL")
    for scale in 1, 1e-300, 1e300:
        assert_allclose(ss.dual_norm(z * scale, structure), expected * scale, rtol=1e-6)


@pytest.mark.parametrize("spread", [0, 2, 40])
def test_dual_norm_is_the_root_rounded_upwards(spread, rng):
    groups = np.arange(200).reshape(5, 40)
    for _ in range(20):
        weights = 10 ** rng.uniform(-spread, spread, 205)
        z = rng.standard_normal(200) * (weights[5:] + weights[:5].repeat(40))
        found = ss.dual_norm(z, ss.SumOfGroups([*groups, *np.arange(200)[:, None]], weights))
        for level, holds in (found, True), (found * (1 - 1e-12), False):
            excess = np.maximum(np.abs(z) - level * weights[5:], 0)
            assert (np.linalg.norm(excess[groups], axis=1) <= level * weights[:5]).all() == holds


@pytest.mark.parametrize("ratio", [0, 0.25, 1])
def test_weights_and_uncovered_columns(ratio):
    def norm(beta, weights=None, uncovered="error"):
        return ss.norm(beta, ss.SparseGroups([[0, 1], [2]], ratio, weights, uncovered=uncovered))

    assert_allclose(norm([3, 4, 0], [0, 1]), 7 * ratio)
    assert norm([3, 4, 0], [np.inf, 1]) == np.inf
    assert_allclose(norm([0, 0, 2], [np.inf, 1]), 2)
    assert_allclose(norm([0, 0, 2], uncovered="unpenalized"), 2)
    for uncovered, expected in ("singletons", 5), ("unpenalized", 0), ("drop", np.inf):
        assert_allclose(norm([0, 0, 0, 5], uncovered=uncovered), expected)


def test_every_way_to_write_the_groups(tmp_path):
    columns = ["a_1", "a_2", "b_1"]
    (tmp_path / "sets.gmt").write_text("a\t\ta_1\ta_2\nb\t\tb_1\n")
    for structure in (
        ss.SparseGroups(list("aab"), 0.25, "sqrt_size"),
        ss.SparseGroups({"a": columns[:2], "b": columns[2:]}, 0.25, "sqrt_size").for_columns(columns),
        ss.SparseGroups.from_sizes([2, 1], 0.25, "sqrt_size"),
        ss.SparseGroups.from_prefixes(columns, 0.25, "sqrt_size"),
        ss.SparseGroups.from_gmt(tmp_path / "sets.gmt", 0.25, "sqrt_size", columns=columns),
    ):
        assert_allclose(ss.norm([3, 4, 1], structure), 0.75 * (5 * 2**0.5 + 1) + 0.25 * 8)
        assert repr(structure) == "SparseGroups(2 groups over 3 columns, l1_ratio=0.25)"
        assert pickle.loads(pickle.dumps(structure)) == structure
    assert ss.SparseGroups.from_sizes([2, 1], 0.25) == ss.SparseGroups([0, 0, 1], 0.25) != ss.SparseGroups([0, 0, 1], 1)


@pytest.mark.parametrize("ratio", [-0.1, 1.1, np.nan, 1e-200, "half", None, [1.0, 2.0]])
def test_a_bad_l1_ratio_is_named(ratio):
    for make in ss.SparseGroups, ss.SparseGroups.from_sizes:
        with pytest.raises((ValueError, TypeError), match="l1_ratio"):
            make([1, 2], ratio)


@pytest.mark.parametrize("ratio", [0, 0.3, 1])
def test_bounds_certificates_and_estimators(ratio, rng):
    X = pd.DataFrame(rng.uniform(-1, 1, (300, 6)), columns=["a_1", "a_2", "b_1", "b_2", "c_1", "c_2"])
    y = X["b_1"] > 0
    structure = ss.SparseGroups.from_prefixes(X, ratio)
    exact = ss.dual_norm(twins.all_signs(8) @ X[:8].to_numpy(), structure).mean() / 4
    assert exact <= ss.rademacher_complexity(X[:8], structure).estimate * (1 + 1e-12) <= 1.3 * exact
    assert exact <= min(ss.bounds.compare(X[:8], structure, rng=0).bounds.values())
    model = ss.GroupLassoClassifier(structure, alpha=0.1).fit(X, y)
    assert model.selected_groups_ == ["b"]
    assert_array_equal(model.group_norms_ > 0, [False, True, False])
    assert ss.certify(model, X, y).bound < 0.5
    assert ss.fit_certified(X, y, structure).certificate.bound < 0.2
    with pytest.raises(ValueError, match="q = 1"):
        ss.norm(np.ones(6), structure, q=2)
