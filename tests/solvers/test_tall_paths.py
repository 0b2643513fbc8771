"""Paths on a tall X, which take several alphas to a pass and prove their gaps by a corrected residual."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gap_twin
import loss_twins
import structsparse as ss
import twins
from routes import method_of
from structsparse.fitting.fitter import fit_path, fitter_for
from structsparse.solvers.options import TUNING, Options

N, D = 2000, 24
TRIPLES = np.arange(D).reshape(-1, 3)


def table(rng, zeros=0.0):
    X = twins.exact_in_float32(rng, N, D, zeros)
    X[:, 1:] += X[:, :-1] * (not zeros)
    return X.astype(np.float32).astype(float)


def run(X, y, structure, name, sample_weight=None, offset=None, eps=0.01, **options):
    options = Options(loss=loss_twins.LOSSES[name], **options)
    fitter = fitter_for(X, y, structure, sample_weight, options, 50, offset)
    path = fit_path(fitter, fitter.alpha_max * np.geomspace(1, eps, 50))
    return path, method_of(fitter.solver).core.counts


@pytest.mark.kernels
@pytest.mark.parametrize("zeros", [0, 0.85])
@pytest.mark.parametrize("layout", ["C", "F", "float32 C", "strided", "CSR", "CSC", "unsorted", "64-bit CSR"])
def test_every_layout_gives_true_gaps(layout, zeros, rng):
    X = table(rng, zeros)
    X[:, 3] += 100
    y = loss_twins.response("logistic", X, rng)
    path, counts = run(twins.LAYOUTS[layout](X), y, ss.L1(), "logistic")
    assert counts["lane_fits"] >= 12 and counts["lane_passes"] < counts["lane_fits"]
    for fit in path[::-7]:
        gap_twin.check(fit, "logistic", X, y, [([j], 1) for j in range(D)])


@pytest.mark.parametrize("name", ["logistic", "poisson"])
@pytest.mark.parametrize("zeros", [0, 0.85])
@pytest.mark.parametrize("option", ["sample_weight", "offset", "fit_intercept", "standardize", "ridge", "free"])
def test_options_give_true_gaps(option, zeros, name, rng):
    X = table(rng, zeros)
    y, weights = loss_twins.response(name, X, rng), np.r_[option != "free", np.ones(7)]
    values = {"sample_weight": rng.choice([0, 1, 2.5], N), "offset": rng.normal(0, 0.3, N), "fit_intercept": False}
    values |= {"standardize": True, "ridge": 0.01}
    options = {option: values[option]} if option in values else {}
    path, counts = run(X, y, ss.Groups(TRIPLES.tolist(), weights), name, **options)
    assert counts["lane_fits"] >= 12 and path.converged
    for fit in path[::-7]:
        gap_twin.check(fit, name, X, y, list(zip(TRIPLES, weights, strict=True)), **options)


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"mix": 0.5}])
@pytest.mark.parametrize(
    "structure", [ss.SparseGroups(TRIPLES.tolist(), 0.4), ss.Groups([range(j, j + 6) for j in range(0, 19, 3)])]
)
def test_corners_and_overlaps_are_as_good_as_their_gaps_say(structure, options, rng):
    X = table(rng)
    y = loss_twins.response("logistic", X, rng)
    path, counts = run(X, y, structure, "logistic", **options)
    exact, exact_counts = run(X, y, structure, "logistic", tol=1e-12, **options)
    assert counts["lane_fits"] >= 12 and not exact_counts["lane_fits"]
    gap_twin.check_against(path[::-9], exact[::-9], "logistic", X, y, mix=options.get("mix", 1))
    assert path.coefs.min() >= 0 or "positive" not in options


@pytest.mark.parametrize("name", loss_twins.COX)
@pytest.mark.parametrize("weighted", [False, True])
def test_cox_fits_are_as_good_as_their_gaps_say(weighted, name, rng):
    X = table(rng)[:500]
    y, offset = loss_twins.response(name, X, rng), rng.normal(0, 0.3, 500) * weighted
    weights = rng.choice([0, 1, 2.5], 500) if weighted else None
    path, counts = run(X, y, ss.L1(), name, weights, offset, tol=1e-4)
    exact, _ = run(X, y, ss.L1(), name, weights, offset, tol=1e-12)
    assert counts["lane_fits"] >= 12
    gap_twin.check_against(path[::-12], exact[::-12], name, X, y, weights, offset)
    for fit in path[::-7]:
        assert np.abs(X.T @ fit.dual / 500).max() <= fit.alpha * (1 + 1e-10) and abs(fit.dual.sum()) < 1e-10


def test_standardised_indicators_and_bytes_are_read_like_their_numbers(rng):
    X = np.hstack([np.eye(8)[rng.integers(8, size=N)] for _ in range(3)])
    y = (X @ rng.standard_normal(D) + rng.logistic(size=N) > 0) * 1
    for given in (X - X.mean(0)) / X.std(0), X.astype(np.int8), np.asfortranarray(X, bool):
        path, counts = run(given, y, ss.Groups(np.arange(D) // 8), "logistic")
        assert counts["lane_fits"] >= 12
        gap_twin.check(path[-1], "logistic", given * 1.0, y, [(own, 1) for own in np.arange(D).reshape(3, 8)])


def test_the_sweeps_take_over_where_the_lanes_fail(rng):
    """The classes are separable, and a few wild cells come and go from the curvature."""
    X = rng.standard_normal((N, D)) * rng.lognormal(0, 3, (N, D))
    y = (X[:, :5].sum(1) > 0) * 1
    path, counts = run(X, y, ss.L1(), "logistic", eps=1e-7)
    assert counts["lane_passes"] and counts["lane_fits"] < 45 and path.converged
    for fit in path[::-7]:
        gap_twin.check(fit, "logistic", X, y, [([j], 1) for j in range(D)])


def test_dependent_unpenalised_columns_stay_out_of_the_lanes(rng):
    X = table(rng)
    y = loss_twins.response("logistic", X, rng)
    X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    path, counts = run(X, y, ss.L1(np.arange(D) > 1), "logistic")
    assert path.converged and not counts["lane_fits"] and abs(path[-1].coef[1]) > 1e7


def test_an_unpenalised_column_may_rest_at_its_bound(rng):
    X = table(rng)
    y = loss_twins.response("logistic", X, rng)
    X[:, 0] *= -1
    structure = ss.L1(np.arange(D) > 0)
    path, counts = run(X, y, structure, "logistic", positive=True)
    exact, _ = run(X, y, structure, "logistic", positive=True, tol=1e-12)
    assert counts["lane_fits"] >= 12 and not path.coefs[:, 0].any()
    gap_twin.check_against(path[::-7], exact[::-7], "logistic", X, y)
    assert all(X[:, 0] @ fit.dual < 0 for fit in path)


def test_a_single_fit_keeps_its_digits(rng):
    X = table(rng)
    y = loss_twins.response("logistic", X, rng)
    fit, best = (ss.solve(X, y, ss.L1(), 1e-4, loss="logistic", tol=tol) for tol in (1e-6, 1e-13))
    assert_allclose(fit.coef, best.coef, atol=1e-5)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_workers_give_the_same_bits(layout, rng):
    X = twins.exact_in_float32(rng, 30_000, D, 0.8 if layout is sparse.csr_array else 0)
    y = loss_twins.response("logistic", X, rng)
    (one, counts), (three, _) = (run(layout(X), y, ss.L1(), "logistic", workers=workers) for workers in (1, 3))
    assert counts["lane_fits"] >= 12
    assert_array_equal(np.c_[one.coefs, one.gaps], np.c_[three.coefs, three.gaps])


def test_lanes_save_passes(rng, monkeypatch):
    X = table(rng)
    y = loss_twins.response("logistic", X, rng)
    counts = run(X, y, ss.L1(), "logistic")[1]
    monkeypatch.setattr(TUNING, "lanes", False)
    plain = run(X, y, ss.L1(), "logistic")[1]
    assert not plain["lane_passes"] and counts["lane_passes"] + counts["models"] < 0.7 * plain["models"]
