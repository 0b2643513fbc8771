"""Random problems with one wild cell, columns 1e9 apart or strong unpenalised columns, on every loss.

Each has a tame twin with the same solution. A default fit must have the coefficients of a tight fit of that twin, and
its gap must cover what the twin's coefficients gain on it. STRUCTSPARSE_CASES sets the number of problems.
"""

import os
import warnings
from dataclasses import dataclass, field, replace

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import loss_twins
import structsparse as ss
from structsparse.fitting import operators

CASES = int(os.environ.get("STRUCTSPARSE_CASES", "280"))
NAMES = list(loss_twins.LOSSES)
ADDITIVE = ("squared", "responses", "huber", "custom")  # the loss is a function of y - scores
GROUPS = np.array([0, 1, 1, 2, 3, 3, 4, 4])
N, D = 90, len(GROUPS)


@dataclass(frozen=True)
class Case:
    name: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    alpha: float
    options: dict = field(default_factory=dict)

    def fit(self, container=np.asarray, **more):
        loss, structure = loss_twins.LOSSES[self.name], ss.Groups(GROUPS, self.weights)
        return ss.solve(container(self.X), self.y, structure, self.alpha, loss=loss, **self.options, **more)

    def objective(self, coef, intercept):
        scores = self.X @ coef.T + intercept + self.options.get("offset", 0)
        norms = np.sqrt(np.bincount(GROUPS, np.sum(np.atleast_2d(coef) ** 2, 0)))
        with np.errstate(over="ignore"):
            return loss_twins.value(self.name, self.y, scores) + self.alpha * self.weights @ norms


def far_apart(tame, rng):
    """A group's units and its weight cancel."""
    units = rng.permutation([1e9, 1e9, 1, 1, 1e-3])
    return replace(tame, X=tame.X * units[GROUPS], weights=tame.weights * units), tame, units[GROUPS], 0


def strong(tame, rng):
    """The unpenalised columns take up whatever is added along them."""
    tame = replace(tame, weights=np.r_[0, tame.weights[1:]])
    shift = np.zeros((3, D) if tame.name in loss_twins.SEVERAL else D)
    if tame.name in ADDITIVE:
        shift[..., 0] = 10.0 ** rng.integers(3, 7)
        return replace(tame, y=tame.y + tame.X @ shift.T), tame, 1, shift
    shift[..., 0] = [4, -4, 0] if shift.ndim == 2 else 4
    return replace(tame, options={"offset": -tame.X @ shift.T}), tame, 1, shift


def wild_y(tame, rng):
    """A robust loss is linear far out, so one wild y acts as one that is merely large."""
    if tame.name not in ("huber", "custom"):
        return wild_cell(tame, rng)
    sign, row = rng.choice([-1, 1]), np.arange(N) == rng.integers(N)
    wild, large = (np.where(row, sign * size, tame.y) for size in (10.0 ** rng.integers(5, 10) - 1, 100))
    return replace(tame, y=wild), replace(tame, y=large), 1, 0


def wild_cell(tame, rng):
    """A code such as 99999999, on the side where its row is fitted perfectly, acts as a merely large value."""
    if tame.name in (*ADDITIVE, "multinomial", "gamma"):  # no side is right, so the twin is the problem itself
        X = tame.X.copy()
        X[rng.integers(N), rng.integers(D)] = 99999999
        return replace(tame, X=X), replace(tame, X=X), 1, 0
    # The first column raises the score, and each of these rows gains from a low one.
    is_low = loss_twins.cox_columns(tame.y)[1] == 0 if tame.name in loss_twins.COX else tame.y == 0
    wild, large = tame.X.copy(), tame.X.copy()
    row = rng.choice(np.flatnonzero(is_low))
    wild[row, 0], large[row, 0] = 1 - 10.0 ** rng.integers(6, 10), -3000
    return replace(tame, X=wild), replace(tame, X=large), 1, 0


HAZARDS = [far_apart, strong, wild_y, wild_cell]
CONTAINERS = {
    "dense": np.asarray,
    "sparse": sparse.csc_array,
    "operator": aslinearoperator,
    "Dask": lambda X: da.from_array(X, (N // 2, D)),
}


def centred(coef, name):
    """The multinomial loss sees only the differences between the classes."""
    return coef - coef.mean(0) if name == "multinomial" else coef


@pytest.mark.parametrize("seed", range(CASES))
def test_a_default_fit_has_the_coefficients_of_a_tame_twin(seed, monkeypatch):
    monkeypatch.setattr(operators, "WRITTEN_OUT", 0)
    rng = np.random.default_rng(seed)
    name, hazard = NAMES[seed % len(NAMES)], HAZARDS[seed // len(NAMES) % len(HAZARDS)]
    container = rng.choice([*CONTAINERS][: 3 if name in loss_twins.COX else 4])
    X = rng.standard_normal((N, D)) + 0.5 * rng.standard_normal((N, 1))
    weights = np.where(rng.random(5) < [0.6, 0.2, 0, 0, 0], 0, rng.uniform(0.5, 2, 5))
    tame = Case(name, X, loss_twins.response(name, X, rng), weights, rng.choice([0, 0.005, 0.03]))
    case, twin, units, shift = hazard(tame, rng)
    # Products and Gram matrices alone may lack the digits for a wild cell of X. Such a fit must then say so.
    may_stop = container in ("operator", "Dask") and hazard is not far_apart and np.abs(case.X).max() > 1e5
    with warnings.catch_warnings(record=True, action="always", category=ss.ConvergenceWarning) as caught:
        best = twin.fit(tol=1e-11)
        del caught[:]
        fit = case.fit(CONTAINERS[container], max_iter=40 if may_stop else 100_000)
    assert fit.converged != bool(caught)
    assert fit.converged or may_stop, str(caught[0].message)
    empty = replace(twin, alpha=1e100).fit()
    yardstick = (empty.deviance / 2 / N) * (1 + 1e-6)
    found, least = case.objective(fit.coef, fit.intercept), case.objective(best.coef / units + shift, best.intercept)
    assert found - least <= fit.gap * yardstick + 1e-9 + 1e-14 * abs(least)
    if fit.converged:
        np.testing.assert_allclose(centred((fit.coef - shift) * units, name), centred(best.coef, name), atol=0.02)
