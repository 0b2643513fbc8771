"""Models that are minimised on the kept Hessian, by compiled Newton steps, in the place of sweeps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gap_twin
import loss_twins
import structsparse as ss
import twins
from routes import method_of
from structsparse.fitting.fitter import fit_path, fitter_for
from structsparse.solvers.options import TUNING, Options


def correlated(rng, n, d, correlation=0.98):
    X = rng.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def run(X, y, structure, name="squared", eps=1e-4, sample_weight=None, **options):
    fitter = fitter_for(X, y, structure, sample_weight, Options(loss=loss_twins.LOSSES[name], **options), 30)
    path = fit_path(fitter, fitter.alpha_max * np.geomspace(1, eps, 30))
    return path, method_of(fitter.solver).core.counts


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(("n", "d", "layout"), [(130, 100, "C"), (130, 100, "CSC"), (70, 300, "float32 F")])
def test_least_squares_needs_one_hessian_and_few_sweeps(n, d, layout, size, rng, monkeypatch):
    X = correlated(rng, n, d).astype(np.float32).astype(float)
    y, groups = loss_twins.response("squared", X, rng), np.arange(d).reshape(-1, size)
    path, counts = run(twins.LAYOUTS[layout](X), y, ss.Groups(groups.tolist()))
    assert counts["kept_steps"] and counts["hessians"] == 1 and path.converged
    for fit in path[::-5]:
        gap_twin.check(fit, "squared", X, y, [(own, 1) for own in groups])
    monkeypatch.setattr(TUNING, "kept_hessian", False)
    plain = run(twins.LAYOUTS[layout](X), y, ss.Groups(groups.tolist()))[1]
    assert not plain["kept_steps"] and counts["sweeps"] < plain["sweeps"] / 2


@pytest.mark.parametrize("name", ["logistic", "poisson", "huber", "custom"])
@pytest.mark.parametrize("options", [{}, {"ridge": 1e-4}, {"fit_intercept": False}])
def test_other_losses(options, name, rng):
    X = correlated(rng, 70, 40, 0.995)
    y, weights = loss_twins.response(name, X, rng), rng.choice([0, 1, 2.5], 70, p=[0.1, 0.5, 0.4])
    path, counts = run(X, y, ss.L1(), name, 1e-3, weights, **options)
    assert counts["kept_steps"] and path.converged
    for fit in path[::-9]:
        gap_twin.check(fit, name, X, y, [([j], 1) for j in range(40)], weights, **options)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("kind", ["sparse groups", "overlap", "repeated columns"])
def test_corners_and_dependent_members(kind, positive, rng, monkeypatch):
    X = correlated(rng, 80, 60, 0.995)
    y = X @ rng.uniform(-0.2, 1, 60) + rng.standard_normal(80)
    X[:, 30:] = X[:, :30] if kind == "repeated columns" else X[:, 30:]
    structure = {
        "sparse groups": ss.SparseGroups(np.arange(60) // 5, 0.5),
        "overlap": ss.Groups([range(j, j + 6) for j in range(0, 55, 3)]),
    }.get(kind, ss.L1())
    path, counts = run(X, y, structure, eps=1e-5, positive=positive)
    assert counts["kept_steps"] and path.converged and (path.coefs.min() >= 0 or not positive)
    monkeypatch.setattr(TUNING, "kept_hessian", False)
    plain = run(X, y, structure, eps=1e-5, positive=positive, tol=1e-10)[0]
    gap_twin.check_against(path[::-5], plain[::-5], "squared", X, y)


@given(st.integers(0, 2**32), st.integers(5, 60), st.integers(2, 45), st.sampled_from([1, 2, 3]))
def test_any_shape_and_rank(seed, n, count, size):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, count * size + 1)
    X = rng.standard_normal((n, rank)) @ correlated(rng, rank, count * size) * rng.lognormal(0, 1, count * size)
    y, groups = rng.standard_normal(n), np.arange(count * size).reshape(-1, size)
    path = run(X, y, ss.Groups(groups.tolist()))[0]
    assert path.converged
    gap_twin.check(path[-1], "squared", X, y, [(own, 1) for own in groups])


def test_the_hinge_with_unpenalised_levels_keeps_modest_coefficients():
    """Beyond the margin nothing curves, and an undamped step is the ratio of two rounding errors."""
    rng = np.random.default_rng(8)
    levels = [np.eye(4)[rng.choice(4, 40, p=[0.5, 0.3, 0.15, 0.05])] for _ in range(4)]
    X = np.hstack([*levels, rng.standard_normal((40, 4))])
    scores = X @ rng.standard_normal(20) + rng.standard_normal(40)
    groups = ss.Groups(np.arange(20) // 4, [0, 0, 1, 1, 1])
    path = ss.path(X, scores > np.median(scores), groups, loss="smooth_hinge", n_alphas=4)
    assert path.converged and np.abs(path.coefs).max() < 1e6


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(
    ("name", "layout"), [("poisson", "CSR"), ("logistic", "CSC"), ("poisson", "float32 CSR"), ("poisson", "64-bit CSC")]
)
def test_a_single_fit_on_a_tall_table_of_factors_starts_on_it(name, layout, is_grouped, rng, monkeypatch):
    """The rows span several blocks of the transposition, and the columns are indicators, scaled ones and numbers."""
    n, sizes = 2500, [2, 3, 5, 6, 8, 9]
    blocks = [np.eye(size)[rng.integers(size, size=n)] * (1 + size % 3) for size in sizes]
    X = np.c_[np.hstack(blocks), rng.integers(3, size=(n, 2))]
    y, weights = loss_twins.response(name, X / 3, rng), rng.choice([0, 1, 2.5], n)
    groups = np.split(np.arange(35), np.cumsum(sizes)) if is_grouped else np.arange(35)[:, None]

    def counts_of_a_checked_fit():
        structure, options = ss.Groups([own.tolist() for own in groups]), Options(loss=name)
        fitter = fitter_for(twins.LAYOUTS[layout](X), y, structure, weights, options, 1)
        fit = fit_path(fitter, np.array([fitter.alpha_max / 500]))[0]
        gap_twin.check(fit, name, X, y, [(own, 1) for own in groups], weights)
        assert fit.converged
        return method_of(fitter.solver).core.counts

    counts = counts_of_a_checked_fit()
    assert counts["kept_steps"] and not counts["sweeps"] and counts["rounds"] == 1
    monkeypatch.setattr(TUNING, "kept_hessian", False)
    assert counts_of_a_checked_fit()["sweeps"]


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_an_unpenalised_level_without_cases_keeps_a_modest_coefficient(seed, is_kept, monkeypatch):
    """Its curvature and its slope are both rounding errors. A step of their ratio would leave the scores no digits."""
    rng = np.random.default_rng(seed)
    X = np.c_[np.eye(3)[rng.choice(3, 1000, p=[0.1, 0.7, 0.2])], correlated(rng, 1000, 16, 0.995)]
    y = (rng.random(1000) < 0.02) * (X[:, 0] == 0) * 1
    structure = ss.L1(np.arange(19) > 2)
    monkeypatch.setattr(TUNING, "kept_hessian", is_kept)
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        path, counts = run(X, y, structure, "logistic", 1e-3, standardize=True, max_iter=1000)
    assert bool(counts["kept_steps"]) == is_kept
    assert max(path.gaps) <= 1e-6 and np.abs(path.coefs).max() < 1e6
    for fit in path:
        assert 2000 * loss_twins.value("logistic", y, X @ fit.coef + fit.intercept) == pytest.approx(fit.deviance)
