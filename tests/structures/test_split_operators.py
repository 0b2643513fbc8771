"""The operators that stand in for a sum of groups are valid, and near its dual norm."""

import numpy as np
import pytest

import structsparse as ss
from structsparse._matrix.data import Data
from structsparse._sampler.signs import HadamardSigns
from structsparse._statistics.summary import all_signed_sums

SHARES = [0.01, 0.05, 0.1, 0.5, 0.9]
WINDOWS = [range(j, j + 10) for j in range(0, 91, 5)]
SUMS = {
    **{
        f"{share} of l1, groups of {size}": ss.SparseGroups(np.arange(100) // size, share, "sqrt_size")
        for share in SHARES
        for size in (5, 50)
    },
    "windows": ss.SumOfGroups(WINDOWS, np.resize([1, 0.02], 19)),
    "windows and l1": ss.SparseGroups(WINDOWS, 0.05),
    "tree": ss.SumOfGroups([range(j, j + size) for size in (100, 20, 4) for j in range(0, 100, size)], "sqrt_size"),
}


@pytest.mark.parametrize("columns", ["independent", "correlated", "unscaled"])
@pytest.mark.parametrize("name", SUMS)
def test_the_noise_is_sampled_near_its_dual_norm(name, columns, rng):
    X = rng.standard_normal((64, 100))
    if columns == "correlated":
        X += 3 * rng.standard_normal((64, 1))
    if columns == "unscaled":
        X *= rng.lognormal(0, 2, 100)
    signs = HadamardSigns(8, 0)
    sampled = SUMS[name].for_columns(100)._family(100).penalized_only().sample(Data.of(X), signs, np.inf, 1)[0]
    ratios = sampled / ss.dual_norm(all_signed_sums(Data.of(X), signs).T, SUMS[name])
    assert ratios.min() >= 1 - 1e-6
    assert ratios.mean() < 1.4


@pytest.mark.parametrize("share", SHARES)
def test_noise_alpha_keeps_a_strong_signal(share, rng):
    X = rng.standard_normal((300, 100))
    y = X[:, :3].sum(1) + rng.standard_normal(300)
    groups = [*np.arange(100).reshape(20, 5), *np.arange(100)[:, None]]
    structure = ss.SumOfGroups(groups, [(1 - share) * 5**0.5] * 20 + [share] * 100)
    fit = ss.solve(X, y, structure, "noise")
    assert fit.coef[:3].all() and not fit.coef[5:].any()
    quantile = np.quantile(ss.dual_norm(rng.standard_normal((400, 300)) @ X / 300, structure), 0.95)
    assert 0.85 * quantile < fit.alpha < 1.5 * quantile
