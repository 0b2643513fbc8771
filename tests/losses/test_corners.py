"""The exact hinge, absolute and quantile losses, against linear programs. `test_losses.py` has their laws."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.sparse.linalg import aslinearoperator
from sklearn.metrics import hinge_loss, mean_absolute_error, mean_pinball_loss
from sklearn.model_selection import KFold

import structsparse as ss
from structsparse.losses import Quantile
from structsparse.solvers.methods.blocks import Hooks

N, D = 60, 6
LABELS = np.arange(D) // 2


def sample(rng, loss="absolute", n=N, d=D):
    X = rng.standard_normal((n, d))
    y = X[:, 0] - X[:, 2] + rng.standard_t(3, n)
    return X, np.where(y > 0.7, 1.0, -1.0) if loss == "hinge" else y


def slopes(loss, y):
    """The ends of the interval of u, over which the loss is the largest u * (y - f)."""
    if loss == "hinge":
        return np.minimum(y, 0), np.maximum(y, 0)
    low, high = (-1.0, 1.0) if loss == "absolute" else (loss.tau - 1, loss.tau)
    return np.full(len(y), low), np.full(len(y), high)


def mean_loss(loss, y, scores):
    low, high = slopes(loss, y)
    return np.maximum(low * (y - scores), high * (y - scores)).mean()


def least(loss, X, y, thresholds):
    """The Lasso's least objective, from its dual."""
    bounds = np.column_stack(slopes(loss, y))
    limits = np.tile(len(y) * np.broadcast_to(thresholds, X.shape[1]), 2)
    return -linprog(-y, np.r_[X.T, -X.T], limits, np.ones((1, len(y))), [0], bounds).fun / len(y)


def assert_proved(fit, loss, X, y, structure, null):
    """From the data alone: the dual point is feasible, and leaves no more than the gap that the fit states."""
    low, high = slopes(loss, y)
    assert (low - 1e-10 <= fit.dual).all() and (fit.dual <= high + 1e-10).all() and abs(fit.dual.mean()) < 1e-12
    assert ss.dual_norm(X.T @ fit.dual / len(y), structure) <= fit.alpha * (1 + 1e-8)
    objective = mean_loss(loss, y, fit.decision_function(X)) + fit.alpha * ss.norm(fit.coef, structure)
    assert fit.converged and (objective - fit.dual @ y / len(y)) / null <= fit.gap + 1e-9


@pytest.mark.parametrize("loss", ["hinge", "absolute", Quantile(0.001), Quantile(0.999)], ids=str)
@pytest.mark.parametrize(
    ("structure", "tol"), [(ss.L1(), 1e-6), (ss.SparseGroups(LABELS, 0.3), 1e-6), (ss.Wedge(), 1e-2)]
)
def test_the_gap_is_that_of_the_exact_loss(tol, structure, loss, rng):
    X, y = sample(rng, loss)
    path = ss.path(X, y, structure, n_alphas=3, eps=0.1, loss=loss, tol=tol)
    null = least(loss, 0 * X, y, 1)
    assert_allclose(path[0].null_deviance, 2 * N * null)
    for fit in path:
        assert_proved(fit, loss, X, y, structure, null)
        assert_allclose(fit.deviance, 2 * N * mean_loss(loss, y, fit.decision_function(X)))


@pytest.mark.parametrize("kind", ["rare class", "integers", "mostly zeros"])
def test_alpha_max_is_sharp_despite_ties(kind, rng):
    X, y = sample(rng)
    y = {
        "rare class": np.where(y > 1.5, 1.0, -1.0),
        "integers": np.round(y / 2),
        "mostly zeros": np.maximum(y - 0.5, 0),
    }[kind]
    loss = "hinge" if kind == "rare class" else "absolute"
    top, null = ss.alpha_max(X, y, ss.L1(), loss=loss), least(loss, 0 * X, y, 1)
    assert least(loss, X, y, 0.98 * top) < null - 1e-7 and least(loss, X, y, top) > null - 1e-9
    for alpha in top, 1.01 * top:
        fit = ss.solve(X, y, ss.L1(), alpha, loss=loss)
        assert not fit.coef.any()
        assert_proved(fit, loss, X, y, ss.L1(), null)


@pytest.mark.parametrize("wild", [1e9, -1e30])
@pytest.mark.parametrize("weights", [None, [0, 1, 1, 1, 1, 1]])
def test_one_wild_y_counts_as_any_other_beyond_the_fit(weights, wild, rng):
    X, y = sample(rng)
    tame, fit = (
        ss.solve(X, np.r_[far, y[1:]], ss.L1(weights), 0.05, loss="absolute") for far in (np.sign(wild) * 50, wild)
    )
    assert fit.converged
    assert_allclose(fit.coef, tame.coef, atol=1e-3)


@pytest.mark.parametrize("tau", [0.001, 0.999])
@pytest.mark.parametrize("seed", range(3))
def test_a_wild_y_on_the_gentle_side_of_an_extreme_quantile_neither_loosens_nor_stalls_the_gap(seed, tau):
    rng = np.random.default_rng(seed)
    X, side = rng.integers(2, size=(150, 6)).astype(float), np.sign(0.5 - tau)
    y = side * np.r_[100, np.round(5 * X[1:, 0] + rng.exponential(10, 149))]
    fit = ss.solve(X, np.r_[side * 1e12, y[1:]], ss.L1(), 2e-5, loss=Quantile(tau))
    objective = mean_loss(Quantile(tau), y, fit.predict(X)) + 2e-5 * np.abs(fit.coef).sum()
    assert fit.converged and objective <= least(Quantile(tau), X, y, 2e-5) * (1 + 3e-6)


def test_the_unpenalised_columns_are_not_minimised_after_every_model(rng, monkeypatch):
    X, y = sample(rng)
    minimize, calls = Hooks.minimize_unpenalized, []

    def counted(hooks, *given):
        calls.append(hooks.method.core)
        return minimize(hooks, *given)

    monkeypatch.setattr(Hooks, "minimize_unpenalized", counted)
    fit = ss.solve(X, y, ss.L1([0, 1, 1, 1, 1, 1]), 0.02, loss="absolute")
    objective = mean_loss("absolute", y, fit.predict(X)) + 0.02 * np.abs(fit.coef[1:]).sum()
    assert fit.converged and objective <= least("absolute", X, y, 0.02 * (np.arange(D) > 0)) * (1 + 1e-5)
    assert 0 < 2 * len(calls) < calls[0].counts["models"]


def test_a_whole_path_converges_beside_a_wild_y():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((150, 12))
    y = X[:, 0] - X[:, 3] + rng.standard_t(3, 150)
    y[0] = 1e9
    assert ss.path(X[:120], y[:120], ss.Groups(np.arange(12) // 3), loss="absolute").gaps.max() <= 1e-6


def test_a_free_column_follows_a_wild_y(rng):
    X, y = sample(rng)
    X[:, 5] = np.arange(N) == 0
    tame, fit = (ss.solve(X, np.r_[far, y[1:]], ss.L1([1] * 5 + [0]), 0.05, loss="absolute") for far in (0, 1e7))
    assert_allclose(fit.coef, tame.coef + 1e7 * (np.arange(D) == 5), atol=1e-3)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_units_of_y_do_not_matter_and_absolute_is_twice_the_median(scale, rng):
    X, y = sample(rng)
    plain = ss.solve(X, y, ss.L1(), 0.05, loss=Quantile(), ridge=0.01, tol=1e-10)
    scaled = ss.solve(X, scale * (y + 1e3), ss.L1(), 0.1, loss="absolute", ridge=0.02 / scale, tol=1e-10)
    assert_allclose(scaled.coef / scale, plain.coef, atol=1e-4)


@pytest.mark.parametrize("kind", ["constant", "linear", "separable"])
def test_nothing_is_left_for_the_penalised_columns(kind, rng):
    X, _ = sample(rng)
    y = {"constant": np.full(N, 3.0), "linear": 2 * X[:, 0] + 1, "separable": np.sign(X[:, 0])}[kind]
    loss, structure = "hinge" if kind == "separable" else Quantile(0.2), ss.L1([0] + [1] * 5)
    assert ss.alpha_max(X, y, structure, loss=loss) == 0
    fit = ss.solve(X, y, structure, 1e-3, loss=loss)
    assert fit.converged and not fit.coef[1:].any() and mean_loss(loss, y, fit.decision_function(X)) < 1e-12


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_a_radius_gives_the_penalised_fit_of_that_norm(loss, rng):
    X, y = sample(rng, loss)
    groups, kernels = ss.Groups(LABELS), ss.Kernels([ss.kernels.Linear(columns=[j, j + 1]) for j in (0, 2, 4)])
    penalised = ss.solve(X, y, groups, 0.05, loss=loss, tol=1e-9)
    radius = penalised.group_norms.sum()
    best = mean_loss(loss, y, penalised.decision_function(X))
    for structure in groups, kernels:
        fit = ss.solve(X, y, structure, radius=radius, loss=loss)
        assert fit.converged and fit.group_norms.sum() <= radius
        assert_allclose(mean_loss(loss, y, fit.decision_function(X)), best, atol=2e-6)


@pytest.mark.parametrize("loss", ["hinge", Quantile(0.3)], ids=str)
def test_batches_operators_mix_and_refits(loss, rng):
    X, y = sample(rng, loss)

    def objective(fit, y=y):
        return mean_loss(loss, y, fit.decision_function(X)) + fit.alpha * np.abs(fit.coef).sum()

    batch = ss.solve_many(X, np.c_[y, -y], ss.L1(), 0.03, loss=loss, exclude=[None, 0], workers=2)
    assert_allclose(objective(batch[0]), least(loss, X, y, 0.03), atol=1e-6)
    assert_allclose(objective(batch[1], -y), least(loss, X[:, 1:], -y, 0.03), atol=1e-6)
    assert_allclose(
        objective(ss.solve(aslinearoperator(X), y, ss.L1(), 0.03, loss=loss)), objective(batch[0]), atol=1e-6
    )
    mixed = ss.solve(X, y, ss.L1(), 0.06, mix=0.5, loss=loss, tol=1e-10)
    assert_allclose(mixed.coef, ss.solve(X, y, ss.L1(), 0.03, ridge=0.015, loss=loss, tol=1e-10).coef, atol=1e-4)
    assert_allclose(objective(mixed.refit(X, y)), least(loss, X[:, mixed.selected], y, 0), atol=1e-8)


def test_max_iter_is_shared_by_the_steps_and_the_gap_still_holds(rng):
    X, y = sample(rng)
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 3 was reached"):
        fit = ss.solve(X, y, ss.L1(), 0.02, loss="absolute", max_iter=3)
    excess = mean_absolute_error(y, fit.predict(X)) + 0.02 * np.abs(fit.coef).sum() - least("absolute", X, y, 0.02)
    assert fit.n_iter == 3 and 0 < excess <= fit.gap * least("absolute", 0 * X, y, 1)


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("hinge", hinge_loss),
        ("absolute", mean_absolute_error),
        (Quantile(0.9), lambda y, f: mean_pinball_loss(y, f, alpha=0.9)),
    ],
    ids=["hinge", "absolute", "quantile"],
)
def test_cross_validation_scores_by_the_loss(loss, metric, rng):
    X, y = sample(rng, loss)
    kind, folds = "Classifier" if loss == "hinge" else "", KFold(2)
    options = {"loss": loss, "ridge": 0.01, "tol": 1e-10}
    model = getattr(ss, f"GroupLasso{kind}CV")(LABELS, alphas=[0.01], cv=folds, **options).fit(X, y)
    errors = []
    for train, test in folds.split(X):
        alone = getattr(ss, f"GroupLasso{kind}")(LABELS, alpha=0.01, **options).fit(X[train], y[train])
        errors.append(metric(y[test], alone.fits_[0].decision_function(X[test])))
    assert_allclose(model.cv_scores_.ravel(), np.negative(errors), atol=1e-4)
    assert not hasattr(model, "predict_proba")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_certify_sees_only_the_coefficients(loss, rng):
    X, y = sample(rng, loss, 300)
    fit = ss.solve(X, y, ss.L1(), 0.05, loss=loss)
    options = {} if loss == "hinge" else {"loss": "absolute", "clip": 5}
    certificate = ss.certify(fit, X, y, **options)
    errors = fit.predict(X) != y if loss == "hinge" else np.minimum(np.abs(fit.predict(X) - y), 5)
    assert certificate.method != "holdout" and errors.mean() < certificate.bound


@pytest.mark.parametrize(
    ("options", "other"),
    [
        ({"alpha": 0.1, "penalty": "mcp"}, "penalty='mcp'"),
        ({"max_groups": 1}, "max_groups"),
        ({"alpha": 0.1, "structure": ss.Entropy()}, "Entropy"),
    ],
)
def test_what_does_not_combine_is_named(options, other, rng):
    with pytest.raises(ValueError, match=f"the absolute loss cannot be combined with {other}"):
        ss.solve(*sample(rng), loss="absolute", **{"structure": ss.L1()} | options)


def test_bad_input_is_named(rng):
    X, y = sample(rng)
    for tau in 0, 1, 90, np.nan:
        with pytest.raises(ValueError, match="tau"):
            Quantile(tau)
    with pytest.raises(ValueError, match="two classes for the hinge loss"):
        ss.solve(X, y, ss.L1(), 0.1, loss="hinge")
    with pytest.raises(ValueError, match="y has a value over 1e150 times"):
        ss.solve(X, np.r_[1e300, y[1:]], ss.L1(), 0.1, loss="absolute")


def test_one_large_tree_takes_newton_steps():
    """Sweeps alone pass 100,000 here."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((150, 12))
    y = X[:, 0] - X[:, 3] + rng.standard_t(3, 150)
    fit = ss.solve(X, y, ss.Tree([-1] + [j // 2 for j in range(11)]), 0.00389, loss="absolute")
    assert fit.converged and fit.n_iter < 2000


@pytest.mark.parametrize("loss", ["absolute", "hinge", "squared", "huber", "logistic"])
def test_columns_that_the_free_ones_span_never_enter(loss, rng):
    X, y = sample(rng, "hinge")
    X[:, 2:] = X[:, 1:2] * rng.standard_normal(4) + X[:, :1]
    structure = ss.Groups(LABELS, [0, 1, 1])
    path = ss.path(X, y, structure, n_alphas=3, loss=loss)
    assert not path.alphas.any() and not path.coefs[:, 2:].any() and path.gaps.max() < 1e-9
    X[:, 5] += 1e-9 * y
    assert ss.alpha_max(X, y, structure, loss=loss) > 1e-11


def test_a_stalled_step_gives_way_to_the_next_centre():
    rng = np.random.default_rng(3)
    X = rng.standard_normal((200, 20))
    X, y, loss = 1.0 * (X > 0.5), np.round(X[:, 0] + rng.standard_normal(200)), Quantile(0.999)
    fit = ss.solve(X, y, ss.L1(), ss.alpha_max(X, y, ss.L1(), loss=loss) / 10, loss=loss, max_iter=5000)
    assert_proved(fit, loss, X, y, ss.L1(), least(loss, 0 * X, y, 1))
