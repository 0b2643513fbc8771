"""A user's script. tests/package/test_types.py runs it, and `mypy --strict` on it, where an unused ignore fails."""

from typing import TYPE_CHECKING, assert_type

import numpy as np
from numpy.typing import NDArray

import structsparse as ss
import structsparse_ext as ext
from structsparse import Groups, solve
from structsparse.formulas import risk

Floats = NDArray[np.float64]

rng = np.random.default_rng(0)
X: Floats = rng.standard_normal((80, 6))
y: Floats = X[:, :2].sum(axis=1) + rng.standard_normal(80) / 4
labels = ["ill" if value > 0 else "well" for value in y]
groups = Groups(np.arange(6) // 2)
overlapping = ss.Groups({"left": [0, 1, 2, 3], "right": [2, 3, 4, 5]}, weights=[1, 2.5])

complexity = ss.rademacher_complexity(X.astype(np.float32), groups, draws=256, rng=rng, workers=2)
assert_type(complexity.upper(0.05), float)
assert_type(ss.bounds.moments(X, overlapping), float)
assert_type(ss.hs_norms([[1, 2], [3, 4]], ss.L1()), Floats)
assert_type(ss.norm(X[0], ss.Wedge()), float)
assert_type(ss.dual_norm([3.0, 4.0], ss.Euclidean()), float)
assert_type(ss.dual_norm(np.ones(6), groups), float)
assert_type(ss.dual_norm(y @ X, groups), float)
rows: np.ndarray[tuple[int, int], np.dtype[np.float64]] = X
assert_type(ss.dual_norm(rows, groups), Floats)
assert_type(ss.decompose(X[0], overlapping).upper, float)
assert_type(risk(empirical=0.1, lipschitz=1, rademacher=complexity.estimate, n=len(X), delta=0.05), float)
assert_type(ss.formulas.ramp(values=0.5, margin=1), float)
assert_type(ss.formulas.ramp(values=y, margin=1), Floats)
for name, bound in ss.bounds.compare(X, groups, draws=256, rng=0).bounds.items():
    print(name.upper(), round(bound, 3))

accumulator = ss.Accumulator(groups, draws=256, rng=0)
accumulator.add(X)
assert_type(accumulator.complexity().estimate, float)

fit = solve(X, y, groups, ss.alpha_max(X, y, groups) / 2, loss=ss.losses.Huber(1.0), sample_weight=[1] * 80)
assert_type(fit, ss.Fit)
assert_type(fit.coef, Floats)
assert_type(fit.gap, float)
assert_type(fit.decision_function(X), Floats)
print(ss.solve(X, y, ss.SparseGroups([0, 0, 1, 1, 2, 2], 0.5), radius=1).selected.tolist())

path = ss.path(X, labels, groups, n_alphas=4, eps=0.1, loss="logistic")
assert_type(path[-1], ss.Fit)
assert_type(path[1:], ss.Path)
assert_type(path[-1].predict_proba(X), Floats)
print([each.converged for each in path])
assert_type(ss.certify(path[-1], X, labels, delta=0.05).bound, float)

kernels = ss.Kernels({"smooth": ss.kernels.Gaussian(gamma=0.1), "first": ss.kernels.Linear(columns=np.arange(2))})
print(ss.solve(X, y, kernels, 0.1).predict(X).shape)
assert_type(ss.kernels.Polynomial(2)(X, X), Floats)

model = ss.GroupLassoCV(groups, cv=2).fit(X, y)
assert_type(model, ss.GroupLassoCV)
assert_type(model.coef_, Floats)
assert_type(model.alpha_, float)
assert_type(model.predict(X), Floats)
assert_type(model.score(X, y), float)
assert_type(ss.GroupLassoClassifier(groups, alpha=0.05).fit(X, labels).predict_proba(X), Floats)
ss.plots.cross_validation(model).set_title("Scores")

assert_type(ext.dual_norm(X[0], np.array([0, 6]), np.arange(6), np.ones(1)), float)

if TYPE_CHECKING:
    ss.slove(X, y, groups, 0.1)  # type: ignore[attr-defined]
    ss.bounds.momnets(X, groups)  # type: ignore[attr-defined]
    ext.dual_nrom(X)  # type: ignore[attr-defined]
    print(fit.coefs)  # type: ignore[attr-defined]
    print(model.ceof_)  # type: ignore[attr-defined]
    ss.rademacher_complexity(X, groups, darws=256)  # type: ignore[call-arg]
    ss.solve(X, y, groups, 0.1, fit_intercpet=False)  # type: ignore[call-arg]
    ss.solve(X, y, "groups", 0.1)  # type: ignore[arg-type]
