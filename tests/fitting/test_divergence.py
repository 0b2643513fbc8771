"""`Fit.divergence` and `Fit.df`, against the derivatives of fits that are solved again."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import structsparse as ss

RNG = np.random.default_rng(0)
N = 16
X = (RNG.standard_normal((N, 6)) + 1.5 * RNG.standard_normal((N, 1))) * np.geomspace(0.5, 2, 6) + 1
SIGNAL = (X - 1) @ [1, -1, 0.5, 0.3, 0, 0.2]
Y = 10 * (SIGNAL + RNG.standard_normal(N))
COUNTS = 1.0 + RNG.poisson(3 * np.exp(SIGNAL / 3))
GROUPS = ss.Groups.from_sizes([3, 2, 1], "sqrt_size")
OVERLAP = [[0, 1, 2], [2, 3, 4], [0, 4, 5]]
STEP = 1e-2


def fitted(y, structure, share=0.1, **options):
    return ss.solve(X, y, structure, share * ss.alpha_max(X, y, structure, **options), tol=1e-12, **options)


@pytest.mark.parametrize(
    ("y", "structure", "options"),
    [
        (Y, GROUPS, {}),
        (Y, GROUPS, {"fit_intercept": False, "standardize": True}),
        (Y, GROUPS, {"standardize": "groups", "ridge": 0.05}),
        (Y, GROUPS, {"standardize": "groups", "penalty": "mcp", "gamma": 30}),
        (Y, GROUPS, {"positive": True, "sample_weight": np.arange(N) % 3}),
        (Y, ss.Groups([0, 0, 0, 1, 1, 1], [0, 1]), {"standardize": "groups", "ridge": 0.05}),
        (Y, ss.Groups(OVERLAP), {"standardize": True, "mix": 0.9}),
        (Y, ss.Groups(OVERLAP), {"standardize": "groups"}),
        (Y, ss.SumOfGroups(OVERLAP), {"standardize": True}),
        (Y, ss.SparseGroups([0, 0, 0, 1, 1, 1], 0.5), {}),
        (np.column_stack([Y, COUNTS]), GROUPS, {"standardize": "groups"}),
        (COUNTS, GROUPS, {"loss": "poisson", "offset": np.linspace(0, 1, N)}),
    ],
)
def test_it_is_the_sum_of_the_derivatives(y, structure, options):
    fit = fitted(y, structure, **options)
    total = 0
    for cell in np.ndindex(y.shape):
        for sign in (1, -1):
            moved = y.copy()
            moved[cell] += sign * STEP
            again = ss.solve(X, moved, structure, fit.alpha, tol=1e-12, **options)
            total += sign * again.predict(X, options.get("offset"))[cell] / (2 * STEP)
    given = {name: options.get(name) for name in ("sample_weight", "offset")}
    assert fit.divergence(X, y, **given) == pytest.approx(total, abs=2e-3)
    assert fit.df == pytest.approx(total, abs=2e-3) or "penalty" in options


def test_two_classes_count_alike_under_both_losses():
    """The multinomial coefficients are -b/2 and b/2, whose norm is that of b over sqrt(2)."""
    y = np.median(Y) < Y
    fit = fitted(y, GROUPS, loss="logistic")
    twin = ss.solve(X, y, GROUPS, fit.alpha * np.sqrt(2), loss="multinomial", tol=1e-12)
    s = fit.coef != 0
    Z = np.column_stack([X[:, s], np.ones(N)])
    H = (Z.T * fit.predict_proba(X).prod(1)) @ Z / N
    P = np.zeros_like(H)
    for members in (GROUPS.members[g] for g in fit.selected):
        b, at = fit.coef[members], np.cumsum(s)[members] - 1
        P[np.ix_(at, at)] = fit.alpha * np.sqrt(len(b) / (b @ b)) * (np.eye(len(b)) - np.outer(b, b) / (b @ b))
    expected = np.trace(np.linalg.solve(H + P, H))
    assert fit.divergence(sparse.csr_array(X), y) == pytest.approx(expected, abs=1e-4)
    assert [twin.divergence(X, y), twin.df, fit.df] == pytest.approx([expected] * 3, abs=1e-4)


def test_counts_of_coefficients():
    outcomes = np.column_stack([np.argsort(np.argsort(-Y)) // 2 + 1, np.arange(N) % 4 > 0])
    cox = fitted(outcomes, ss.L1(), loss="cox")
    assert cox.divergence(X, outcomes) == pytest.approx(len(cox.selected))
    assert fitted(Y, GROUPS, 2).divergence(X, Y) == 1
    table = pd.DataFrame({"site": list("abcd") * 4, "age": X[:, 0]})
    (fit,) = ss.GroupLasso(alpha=0.01).fit(table, Y).refit(table, Y).fits_
    assert fit.divergence(table, Y) == pytest.approx(5)


def test_refusals():
    for other in ((X, Y[::-1]), (X[::-1], Y), (X, np.column_stack([Y, Y]))):
        with pytest.raises(ValueError, match="that the model was fitted on"):
            fitted(Y, GROUPS).divergence(*other)
    with pytest.raises(TypeError, match="cannot take a LinearOperator"):
        fitted(Y, GROUPS).divergence(aslinearoperator(X), Y)
    with pytest.raises(ValueError, match="needs a likelihood"):
        fitted(Y, GROUPS, loss="huber").divergence(X, Y)
    with pytest.raises(ValueError, match="radius or max_groups"):
        ss.solve(X, Y, GROUPS, radius=1).divergence(X, Y)


def test_select_takes_other_degrees_of_freedom():
    path = ss.path(X, Y, GROUPS, n_alphas=6, eps=1e-4)[[3, 0, 5, 1, 4, 2]]
    assert path.select("aic", dfs=path.dfs) is path.select("aic")
    for place in np.flatnonzero(path.alphas > path.alphas.min()):
        assert path.select("aic", dfs=100 * (np.arange(6) != place), max_df=np.inf) is path[place]
    with pytest.raises(ValueError, match="for each of the 6 fits"):
        path.select(dfs=[1, 2])


def test_a_summary_names_its_estimate(monkeypatch):
    assert "uncorrelated" not in repr(fitted(Y, GROUPS).summary())
    monkeypatch.setattr(ss.limits, "SPECTRUM_SIDE", 0)
    fit = fitted(Y, GROUPS)
    assert "columns to be uncorrelated" in repr(fit.summary())
    assert "df is the rank" in repr(fit.refit(X, Y).summary())
