"""What nobody reads is not computed; and what is read later is what would have been computed at once."""

import pickle
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
from structsparse._matrix import scores
from structsparse.fitting.records import Records


def is_deferred(fit, name):
    return isinstance(vars(fit)[name], partial)


@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize("kind", ["rows", "columns", "far", "sparse", "weighted"])
def test_dual_points_on_covariances(kind, outputs, rng, monkeypatch):
    entries = rng.standard_normal((3000, 12)) + 1000 * (kind == "far")
    y = entries[:, :4] @ rng.standard_normal((4, *outputs)) + rng.standard_normal((3000, *outputs))
    weights = rng.random(3000) if kind == "weighted" else np.ones(3000)
    X = {"columns": np.asfortranarray, "sparse": sparse.csr_array}.get(kind, np.array)(entries)
    later = ss.path(X, y, ss.L1(), n_alphas=12, sample_weight=weights)
    monkeypatch.setattr(scores, "MAX_COPY", 0)
    at_once = ss.path(X, y, ss.L1(), n_alphas=12, sample_weight=weights)
    assert is_deferred(later[5], "dual") and not is_deferred(at_once[5], "dual")

    values = X.data if kind == "sparse" else X
    values[:] = np.nan
    alive = weakref.ref(values)
    del X, values
    assert alive() is None

    stored = pickle.loads(pickle.dumps(later))
    assert not is_deferred(stored[5], "dual")
    for fits in zip(later, at_once, stored, strict=True):
        residuals = ((y - fits[0].predict(entries)).T * (weights / weights.mean())).T
        for fit in fits:
            assert_allclose(fit.dual, residuals, rtol=1e-4, atol=1e-8)
            assert_allclose(fit.dual, fits[1].dual, atol=1e-10)
            assert not fit.dual.flags.writeable
            assert np.linalg.norm((entries.T @ fit.dual).reshape(12, -1), axis=1).max() / 3000 <= fit.alpha * (1 + 1e-8)


def test_baseline_hazards(rng):
    entries, offset = rng.standard_normal((60, 4)), rng.standard_normal(60)
    times = rng.exponential(np.exp(-entries[:, 0]))
    X = entries.copy()
    path = ss.path(X, np.c_[times, np.ones(60)], ss.L1(), n_alphas=5, loss="cox", offset=offset)
    X[:] = np.nan
    assert is_deferred(path[3], "_baseline")
    risks = np.exp(entries @ path[3].coef + offset)[np.argsort(times)]
    for fit in pickle.loads(pickle.dumps(path[3])), path[3]:
        assert_allclose(fit.baseline_hazard.cumulative(), np.cumsum(1 / np.cumsum(risks[::-1])[::-1]))


@pytest.mark.parametrize("kind", ["GroupLassoCV", "GroupLassoClassifierCV", "GroupLassoCoxCV"])
def test_folds_build_only_the_fit_that_they_go_on_from(kind, rng, monkeypatch):
    X = rng.standard_normal((80, 4))
    y = X[:, 0] + rng.standard_normal(80)
    y = {"GroupLassoCV": y, "GroupLassoClassifierCV": y > 0}.get(kind, np.c_[np.exp(y), np.ones(80)])
    built, plain = [], Records.each.func
    monkeypatch.setattr(Records.each, "func", lambda fits: built.append(len(fits)) or plain(fits))
    model = getattr(ss, kind)().fit(X, y)
    assert [count for count in built if count > 1] == [len(model._paths[0])]
