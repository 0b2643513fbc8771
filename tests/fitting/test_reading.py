"""Deviance, degrees of freedom, information criteria and refits, against direct computations."""

import gc
import pickle
import weakref
from math import comb

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.linalg import hadamard
from scipy.special import huber, xlogy

import structsparse as ss
from released import record
from routes import is_on_covariances
from structsparse.fitting.fitter import Fitter

RNG = np.random.default_rng(0)
N = 64
X = RNG.standard_normal((N, 8)) * np.geomspace(0.5, 3, 8) + 1
SIGNAL = (X[:, :4] - 1) @ [1.0, -1, 0.5, 0.3]
Y = 10 * (SIGNAL + RNG.standard_normal(N))
GROUPS = ss.Groups.from_sizes([3, 2, 2, 1], "sqrt_size")
OVERLAP = [[0, 1, 2], [2, 3, 4], [4, 5, 6, 7], [0, 7]]
TARGETS = {
    "squared": Y,
    "huber": Y,
    "logistic": Y > 0,
    "smooth_hinge": Y > 0,
    "poisson": RNG.poisson(3 * np.exp(SIGNAL / 2)),
    "multinomial": np.digitize(Y, [-8, 8]),
    "cox": np.column_stack([np.ceil(5 * RNG.exponential(np.exp(-SIGNAL / 2))), RNG.random(N) < 0.7]),
}


def direct_deviance(loss, fit, X, y, offset=None):
    f = fit.decision_function(X, offset)
    if loss in ("logistic", "multinomial"):
        return -2 * np.log(fit.predict_proba(X, offset)[np.arange(len(y)), y.astype(int)]).sum()
    if loss == "poisson":
        return 2 * (xlogy(y, y / np.exp(f)) - y + np.exp(f)).sum()
    if loss == "smooth_hinge":
        return 2 * huber(1, np.maximum(1 - np.where(y, f, -f), 0)).sum()
    if loss == "cox":  # Efron's, less the same with all the risk on those who die
        total = 0
        for time in np.unique(y[y[:, 1] > 0, 0]):
            dead = (y[:, 0] == time) & (y[:, 1] > 0)
            steps = np.arange(dead.sum()) / dead.sum()
            risks = np.exp(f[y[:, 0] >= time]).sum() - steps * np.exp(f[dead]).sum()
            total += np.log(risks / (dead.sum() * (1 - steps))).sum() - f[dead].sum()
        return 2 * total
    return 2 * huber(1.35 if loss == "huber" else 1e99, y - f).sum()


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("options", [{}, {"standardize": "groups"}, {"mix": 0.5}, {"penalty": "scad"}, {"q": 1.5}])
def test_deviance(loss, options):
    y = TARGETS[loss]
    path = ss.path(X, y, GROUPS, loss=loss, n_alphas=3, eps=0.3, **options)
    assert_allclose(path.deviances, [direct_deviance(loss, fit, X, y) for fit in path], rtol=1e-6)
    assert_allclose(path[-1].null_deviance, path[0].deviance)


@pytest.mark.parametrize(
    ("structure", "options"),
    [
        (ss.Groups(OVERLAP), {"alpha": 2}),
        (ss.SumOfGroups(OVERLAP), {"alpha": 2}),
        (ss.Wedge(), {"alpha": 2}),
        (ss.Entropy(), {"alpha": 2}),
        (ss.Kernels([ss.kernels.Linear(), ss.kernels.Gaussian(0.1)]), {"alpha": 0.5}),
        (GROUPS, {"radius": 10}),
        (GROUPS, {"max_groups": 2}),
        (GROUPS, {"alpha": 0, "ridge": 0.1, "fit_intercept": False}),
    ],
)
def test_deviance_and_summary_of_every_kind_of_fit(structure, options):
    fit = ss.solve(X, Y, structure, offset=X[:, 7], **options)
    assert_allclose(fit.deviance, direct_deviance("squared", fit, X, Y, X[:, 7]), rtol=1e-6)
    assert set(fit.summary().groups) == set(fit.selected_names) and "Deviance" in repr(fit.summary())


def test_covariances_and_dask_read_as_the_rows_do(monkeypatch):
    tall = np.tile(X, (70, 1)), np.tile(Y, 70)
    options = {"n_alphas": 10, "standardize": True, "sample_weight": np.arange(70 * N) % 3 + 1.0, "tol": 1e-8}
    ran = []
    monkeypatch.setattr(Fitter, "failure", lambda self, fits: ran.append(is_on_covariances(self.solver)))

    paths = [ss.path(data, tall[1], GROUPS, **options) for data in (tall[0], da.from_array(tall[0], (2000, 8)))]
    assert ran == [True, True]
    del options["n_alphas"]
    rows = ss.solve(*tall, GROUPS, paths[0][5].alpha, **options)
    for path in paths:
        for name in "deviance", "null_deviance", "df", "bic", "penalized_norms":
            assert_allclose(getattr(path[5], name), getattr(rows, name), rtol=1e-3, err_msg=name)
    refit = rows.refit(da.from_array(tall[0], (2000, 8)), tall[1], sample_weight=options["sample_weight"])
    assert_allclose(refit.coef, rows.refit(*tall, sample_weight=options["sample_weight"]).coef)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("counts", [np.arange(N) % 4, np.full(N, 3)])
def test_weights_are_repeated_rows(loss, counts):
    y = TARGETS[loss]
    weighted = ss.solve(X, y, GROUPS, 0.05, loss=loss, sample_weight=counts, tol=1e-12)
    repeated = ss.solve(X.repeat(counts, 0), y.repeat(counts), GROUPS, 0.05, loss=loss, tol=1e-12)
    model = (ss.GroupLassoClassifier if loss == "logistic" else ss.GroupLasso)(GROUPS, 0.05, loss=loss, tol=1e-12)
    model.set_params(standardize=False)
    for fit in weighted, model.fit(X, y, counts).fits_[0]:
        for name in "deviance", "df", "aic", "ebic":
            assert_allclose(getattr(fit, name), getattr(repeated, name), rtol=1e-5)


ORTHOGONAL = hadamard(16)[:, 1:9] * np.geomspace(0.5, 2, 8) + 3


def divergence(predict, y, step=1e-4):
    nudges = step * np.eye(y.size).reshape(-1, *y.shape)
    return sum(((predict(y + nudge) - predict(y - nudge)) * nudge).sum() for nudge in nudges) / (2 * step**2)


@pytest.mark.parametrize(
    ("structure", "options", "outputs"),
    [
        (GROUPS, {}, ()),
        (GROUPS, {"standardize": True, "mix": 0.6, "ridge": 0.1}, ()),
        (GROUPS, {"standardize": "groups"}, (2,)),
        (GROUPS, {"positive": True}, ()),
        (ss.Groups.from_sizes([3, 2, 3], [0, 1, 1]), {"ridge": 0.2}, ()),
        (ss.L1(), {}, (2,)),
        (ss.Euclidean(), {}, ()),
        (ss.Groups(OVERLAP), {}, ()),
        (ss.Groups(OVERLAP, [0, 1, 1, 1]), {"standardize": True}, ()),
        (ss.SparseGroups.from_sizes([3, 2, 3], 0.5), {}, ()),
        (ss.SumOfGroups(OVERLAP), {}, ()),
    ],
)
def test_df_is_the_divergence_on_uncorrelated_columns(structure, options, outputs):
    y = 3 * np.random.default_rng(1).standard_normal((16, *outputs))

    def fit(y):
        return ss.solve(ORTHOGONAL, y, structure, 0.25, tol=1e-14, **options)

    assert len(fit(y).selected)
    assert_allclose(fit(y).df, divergence(lambda y: fit(y).predict(ORTHOGONAL), y, 1e-3), atol=5e-3)


def test_df_of_a_balanced_factor():
    import pandas as pd

    table = pd.DataFrame({"a": list("pqrs") * 3, "b": np.repeat(list("uvw"), 4)})
    y = np.random.default_rng(2).standard_normal(12)
    for standardize in False, True, "groups":
        model = ss.GroupLasso(alpha=0.05, standardize=standardize, tol=1e-14)
        expected = divergence(lambda y, model=model: model.fit(table, y).predict(table), y, 1e-3)
        assert_allclose(model.fit(table, y).summary().df, expected, atol=5e-3)


def test_df_counts_the_coefficients_of_the_lasso_and_stays_below_the_rows():
    for loss in "squared", "logistic", "poisson", "cox", "huber":
        for penalty in "lasso", "mcp":
            path = ss.path(X, TARGETS[loss], ss.L1(), loss=loss, n_alphas=4, eps=0.1, penalty=penalty)
            assert_allclose(path.dfs, np.count_nonzero(path.coefs, 1) + (loss != "cox"))
    assert ss.solve(X, TARGETS["multinomial"], GROUPS, 0, loss="multinomial").df == pytest.approx(2 * 9)
    assert 3 < ss.solve(X[:5], Y[:5], ss.Euclidean(), 0.1).df <= 5


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_df_does_not_depend_on_units(size):
    assert_allclose(ss.solve(X * size, Y, GROUPS, size, tol=1e-12).df, ss.solve(X, Y, GROUPS, 1, tol=1e-12).df, 1e-5)


def test_criteria():
    path = ss.path(X, Y, ss.Groups.from_sizes([3, 2, 2, 1], [1, 1, 1, 0]), n_alphas=20, standardize=True)
    residuals = Y[:, None] - path.predict(X)
    misfits = -2 * stats.norm.logpdf(residuals, scale=residuals.std(0)).sum(0)
    assert_allclose(path.aic, misfits + 2 * path.dfs)
    assert_allclose(path.bic, misfits + np.log(N) * path.dfs)
    assert_allclose(path.ebic, path.bic + [2 * np.log(comb(3, len(fit.selected) - 1)) for fit in path])
    for name in "aic", "bic", "ebic":
        assert path.select(name) is path[::-1].select(name) is path[getattr(path, name).argmin()]
    assert path.select("ebic", gamma=0) is path.select("bic") and path.select("aic", max_df=2.5) is path[0]
    cox = ss.solve(X, TARGETS["cox"], GROUPS, 0.1, loss="cox")
    assert_allclose(cox.bic, cox.deviance + np.log(TARGETS["cox"][:, 1].sum()) * cox.df)


def test_selection_stops_short_of_interpolation():
    wide = np.random.default_rng(3).standard_normal((40, 200))
    path = ss.path(wide[:, 1:], 5 * wide[:, 1] + wide[:, 0], ss.L1(), n_alphas=30, eps=1e-3)
    assert path.dfs[path.bic.argmin()] > 30 and path.select("bic").df < 10
    assert path.select("bic", max_df=36).df > 30
    with pytest.raises(ValueError, match="still falls at df = 20, half the rows"):
        ss.path(wide, wide[:, :15].sum(1), ss.L1(), n_alphas=30, eps=1e-3).select("aic")


@pytest.mark.parametrize("width", [40, 58, 59, 70])
def test_noise_is_not_interpolated_with_fewer_columns_than_rows_either(width, rng):
    for _ in range(15):
        path = ss.path(rng.standard_normal((60, width)), rng.standard_normal(60), ss.L1(), n_alphas=30)
        assert path.select().df < 12


@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_the_end_of_a_path_is_no_minimum(criterion, rng):
    """Beside an income, the criterion is nearly flat at the end of the path, long before the two scores enter."""
    Z = rng.standard_normal((500, 6))
    y = Z[:, :3].sum(1) + rng.standard_normal(500)
    Z[:, 0] *= 1000
    with pytest.raises(ValueError, match=f"{criterion} still falls at the path's smallest alpha.*eps="):
        ss.path(Z, y, ss.L1()).select(criterion)
    assert {0, 1, 2} <= set(ss.path(Z, y, ss.L1(), eps=1e-6).select(criterion).selected)
    # Where every group is in use and the criterion has levelled off, a longer path has nothing to add.
    whole = ss.path(Z[:, :3], y, ss.L1(), standardize=True)
    assert whole.select(criterion) is whole[-1]


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("not for Wedge", lambda: ss.solve(X, Y, ss.Wedge(), 1).df),
        ("for Entropy", lambda: ss.solve(X, Y, ss.Entropy(), 1).aic),
        ("q = 1", lambda: ss.solve(X, Y, GROUPS, 1, q=2).df),
        ("needs a likelihood", lambda: ss.solve(X, Y, GROUPS, 1, loss="huber").bic),
        ("adds up to 1", lambda: ss.solve(X, Y, GROUPS, 1, sample_weight=np.full(N, 1 / N)).bic),
        ("criterion", lambda: ss.path(X, Y, GROUPS, alphas=[1]).select("cp")),
        ("empty", lambda: ss.path(X, Y, GROUPS, alphas=[1])[:0].select()),
        ("no fit of the path", lambda: ss.path(X, Y, GROUPS, alphas=[1]).select(max_df=0.5)),
        ("selects columns", lambda: ss.solve(X, Y, ss.Entropy(), 1).refit(X, Y)),
        ("needs it too", lambda: ss.solve(X, Y, GROUPS, 1, offset=X[:, 0]).refit(X, Y)),
        ("needs it too", lambda: ss.solve(X, Y, GROUPS, 1, sample_weight=X[:, 0] ** 2).refit(X, Y)),
        ("the model has 8", lambda: ss.solve(X, Y, GROUPS, 1).refit(X[:, 1:], Y)),
        ("responses or classes", lambda: ss.solve(X, Y, GROUPS, 1).refit(X, X[:, :2])),
    ],
)
def test_conditions_are_named(cause, call):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("structure", [GROUPS, ss.Groups(OVERLAP)])
def test_refit_is_the_plain_fit_on_the_selected_columns(loss, structure):
    y = TARGETS[loss]
    fit = ss.path(X, y, structure, loss=loss, n_alphas=2, eps=0.8, mix=0.9, standardize=True)[1]
    columns = np.unique(np.concatenate([structure.members[g] for g in fit.selected]))
    assert len(columns) < 8
    refit = fit.refit(sparse.csr_array(X), y)
    plain = ss.solve(X[:, columns], y, ss.L1(), 0, loss=loss)
    assert_allclose(refit.decision_function(X), plain.decision_function(X[:, columns]), atol=1e-5)
    assert refit.selected_names == fit.selected_names and refit.structure == fit.structure and refit.alpha == 0
    assert_allclose([refit.df, refit.deviance], [plain.df, plain.deviance])
    whole = np.zeros(refit.coef.shape)
    for members, part in zip(structure.members, refit.parts, strict=True):
        whole[..., members] += part
    assert_allclose(whole, refit.coef)


def test_refit_cases():
    for structure in ss.SparseGroups.from_sizes([4, 4], 0.9), ss.L1(), ss.Wedge():
        fit = ss.solve(X, Y, structure, 4)
        used = np.flatnonzero(fit.coef)
        expected = np.linalg.lstsq(np.c_[X[:, used], np.ones(N)], Y, rcond=None)[0]
        refit = fit.refit(X, Y)
        assert_allclose([*refit.coef[used], refit.intercept], expected)
        assert list(refit.selected) == list(fit.selected)
    empty = ss.solve(X, Y, GROUPS, 1e6).refit(X, Y)
    assert (empty.intercept, empty.df) == pytest.approx((Y.mean(), 1))
    assert ss.solve(X, Y, GROUPS, 1, positive=True).refit(X, Y).coef.min() == 0
    twice = np.c_[X[:, :2], X[:, :2].sum(1)]
    assert ss.solve(twice, Y, ss.Euclidean(), 0.1).refit(twice, Y).df == 3
    with pytest.warns(UserWarning, match="interpolate"):
        assert ss.solve(X[:5], Y[:5], ss.Euclidean(), 0.1).refit(X[:5], Y[:5]).df == 5


def test_penalized_norms():
    for standardize, size in (
        (False, lambda block, coef: np.linalg.norm(coef)),
        (True, lambda block, coef: np.linalg.norm(coef * block.std(0))),
        ("groups", lambda block, coef: np.std(block @ coef)),
    ):
        fit = ss.solve(X, Y, ss.Groups(OVERLAP), 1, standardize=standardize)
        assert_allclose(fit.penalized_norms, [size(X[:, g], part) for g, part in zip(OVERLAP, fit.parts, strict=True)])
    for structure in ss.SparseGroups.from_sizes([4, 4], 0.5), ss.Wedge(), ss.Operators([np.eye(8), np.tri(8)]):
        scaled = ss.solve(X / X.std(0), Y, structure, 1, tol=1e-12)
        assert_allclose(
            ss.solve(X, Y, structure, 1, standardize=True, tol=1e-12).penalized_norms, scaled.group_norms, atol=1e-3
        )


def test_a_fit_is_read_without_its_sample():
    data = X.copy()
    alive = weakref.ref(data)
    fit = ss.solve(data, Y, GROUPS, 1, standardize=True)
    del data
    gc.collect()
    assert alive() is None and pickle.loads(pickle.dumps(fit)).summary().to_dict() == fit.summary().to_dict()


def test_released_pickles():
    stored = pickle.loads((record.HERE / "version-1.pickle").read_bytes())
    readable = [thing for thing in stored.values() if isinstance(thing, ss.Fit) or hasattr(thing, "fits_")]
    assert len(readable) > 6
    for thing in readable:
        assert thing.summary().deviance is None and "groups selected" in repr(thing.summary())
        for name in "deviance", "df", "bic":
            with pytest.raises(ValueError, match="earlier version"):
                getattr(getattr(thing, "fits_", [thing])[0], name)
