"""The Gamma, Tweedie, negative binomial and binomial losses, beyond the laws that every loss obeys."""

import pickle
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance
from sklearn.model_selection import KFold

import gap_twin
import loss_twins
import structsparse as ss
from loss_twins import GLMS
from routes import method_of
from structsparse.fitting.fitter import fit_path, fitter_for
from structsparse.fitting.many import ManyFitter
from structsparse.losses import Binomial, Gamma, NegativeBinomial, Tweedie
from structsparse.losses.base import Rows
from structsparse.solvers.options import Options

every_glm = pytest.mark.parametrize("name", GLMS)


def sample(name, rng, n=120, d=6):
    X = rng.standard_normal((n, d))
    return X, loss_twins.response(name, X, rng)


def claims(rng, means, power, dispersion):
    counts = rng.poisson(means ** (2 - power) / (dispersion * (2 - power)))
    return rng.gamma(counts * (2 - power) / (power - 1), dispersion * (power - 1) * means ** (power - 1))


def half_deviance(loss, y, score):
    """To 80 digits."""

    def value(f):
        if isinstance(loss, Binomial):
            return (1 + f.exp()).ln() - y * f
        if isinstance(loss, NegativeBinomial):
            return (y + Decimal(loss.theta)) * (Decimal(loss.theta) + f.exp()).ln() - y * f
        fall, rise = Decimal(loss.power) - 1, 2 - Decimal(loss.power)
        return y * (-fall * f).exp() / fall + ((rise * f).exp() / rise if rise else f)

    with localcontext(prec=80):
        y = Decimal(y)
        return float(value(Decimal(score)) - value((y / (1 - y) if isinstance(loss, Binomial) else y).ln()))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "loss",
    [Gamma(), *map(Tweedie, [1 + 1e-9, 1.4, 2 - 1e-9]), *map(NegativeBinomial, [1e-6, 1, 1e9]), Binomial()],
    ids=repr,
)
def test_values_keep_their_digits_near_and_far(loss):
    for y in (1e-9, 0.3, 1 - 1e-9 if loss == Binomial() else 1e9):
        bound = loss.bind([y], Rows(1, None, False))
        for distance in (1e-5, -0.009, 0.011, -3, 40, *[-500, 500] * (not hasattr(loss, "power"))):
            score = float(loss.link(np.array(y))) + distance
            point = bound.at(np.array([score]))
            assert_allclose(bound.in_user_units(point.value), half_deviance(loss, y, score), rtol=1e-8)


@pytest.mark.kernels
def test_the_gamma_loss_finds_its_intercept_beside_a_far_score(rng):
    y, scores = rng.gamma(2, size=9), np.r_[5000, rng.standard_normal(8)] - 2000
    point = Gamma().bind(y / y.mean(), Rows(9, None, True)).at(scores)
    logs = np.log(y / y.mean()) - scores - point.intercept
    assert_allclose([np.exp(logs).mean(), point.value], [1, np.mean(np.exp(logs) - logs - 1)])


@every_glm
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_tall_paths_share_passes_and_prove_their_gaps(fit_intercept, name, rng):
    X, y = sample(name, rng, 2000, 24)
    rows = {"sample_weight": rng.choice([0, 1, 2.5], 2000), "offset": rng.normal(0, 0.3, 2000)}
    groups, weights = np.arange(24).reshape(-1, 3), np.r_[not fit_intercept, np.ones(7)]
    options, structure = Options(GLMS[name], fit_intercept), ss.Groups(groups.tolist(), weights)
    fitter = fitter_for(X, y, structure, rows["sample_weight"], options, 50, rows["offset"])
    path = fit_path(fitter, fitter.alpha_max * np.geomspace(1, 0.01, 50))
    assert method_of(fitter.solver).core.counts["lane_fits"] >= 12 and path.converged
    for fit in path[::-12]:
        gap_twin.check(fit, name, X, y, list(zip(groups, weights, strict=True)), fit_intercept=fit_intercept, **rows)


@every_glm
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_batch_stays_compiled(fit_intercept, name, rng, monkeypatch):
    X = rng.standard_normal((60, 6))
    Y = np.column_stack([loss_twins.response(name, X, rng) / k for k in (1, 2, 5)])
    options = {"loss": GLMS[name], "fit_intercept": fit_intercept, "offset": np.sin(np.arange(60)), "tol": 1e-11}
    with pytest.raises(ValueError, match="column 1 of Y: y must"):
        ss.solve_many(X, Y * [1, -1, 1], ss.L1(), 0.02, **options)
    monkeypatch.delattr(ManyFitter, "_alone")
    for fit, y in zip(ss.solve_many(sparse.csr_array(X), Y, ss.L1(), 0.02, **options), Y.T, strict=True):
        alone = ss.solve(X, y, ss.L1(), 0.02, **options)
        assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[alone.coef, alone.intercept], atol=1e-4)
        assert_allclose([fit.deviance, fit.null_deviance], [alone.deviance, alone.null_deviance], rtol=1e-4)


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e-100, 1e8])
def test_the_units_of_y_move_only_the_intercept(unit, name, rng):
    X, y = sample(name, rng)
    one, other = (ss.GroupLassoCV(loss=GLMS[name], cv=3).fit(X, y * each) for each in (1, unit))
    assert_allclose(other.predict(X), unit * one.predict(X), rtol=1e-5)
    assert_allclose(other.score(X, y * unit), one.score(X, y), rtol=1e-5)
    paths = [ss.path(X, y * each, ss.L1(), loss=GLMS[name], n_alphas=8) for each in (1, unit)]
    assert_allclose(*(np.diff([fit.bic for fit in path]) for path in paths), atol=1e-3)


@pytest.mark.parametrize(("name", "power"), [("gamma", 2), ("tweedie", 1.25)])
def test_scores_are_those_of_scikit_learn(name, power, rng):
    (X, y), weights = sample(name, rng), rng.uniform(0.5, 2, 120)
    model = ss.GroupLasso(alpha=0.05, loss=GLMS[name]).fit(X, y, weights)
    means, given = model.predict(X), {"sample_weight": weights, "power": power}
    assert_allclose(means, np.exp(X @ model.coef_ + model.intercept_))
    assert_allclose(model.fits_[0].deviance, weights.sum() * mean_tweedie_deviance(y, means, **given))
    assert_allclose(model.score(X, y, weights), d2_tweedie_score(y, means, **given))
    with pytest.raises(ValueError, match="y must"):
        model.score(X, -y)


@every_glm
def test_the_held_out_deviance_is_that_of_the_fit(name, rng):
    X, y = sample(name, rng)
    table = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    model = pickle.loads(pickle.dumps(ss.GroupLassoCV(loss=GLMS[name], cv=3).fit(table, y)))
    fit = model.fits_[0]
    assert model.selected_groups_ == ["x", "side"]
    assert_allclose(model.score(table, y), 1 - fit.deviance / fit.null_deviance)
    assert fit.setting.loss_function.ratio_name in str(model.summary())


def test_binomial_shares_are_repeated_trials(rng):
    X, trials = rng.standard_normal((40, 4)), rng.integers(1, 6, 40)
    successes = rng.binomial(trials, expit(X[:, 0]))
    labels = np.concatenate([np.arange(m) < k for m, k in zip(trials, successes, strict=True)])
    shares = ss.path(X, successes / trials, ss.L1(), loss="binomial", sample_weight=trials, n_alphas=4, tol=1e-12)
    rows = ss.path(X.repeat(trials, 0), labels, ss.L1(), loss="logistic", n_alphas=4, tol=1e-12)
    assert_allclose(shares[-1].predict(X), rows[-1].predict_proba(X)[:, 1], atol=1e-6)
    assert_allclose(*(np.diff([fit.bic for fit in path]) for path in (shares, rows)), atol=1e-4)


def test_successes_and_failures_as_in_r_are_told_the_form_to_take():
    with pytest.raises(ValueError, match="share of successes, with the trials as sample_weight"):
        ss.GroupLasso(loss="binomial").fit(np.eye(3), [[1, 4], [2, 2], [0, 3]])


def test_one_large_share_among_small_ones_is_not_wild(rng):
    y, trials = np.r_[1, rng.uniform(1e-4, 2e-4, 59)], np.r_[1, np.full(59, 1e5)]
    model = ss.GroupLassoCV(loss="binomial", cv=3).fit(X := rng.standard_normal((60, 2)), y, trials)
    assert_allclose(model.predict(X), 1.5e-4, rtol=0.3)


@pytest.mark.parametrize("shape", [0.5, 50])
def test_criteria_follow_the_gamma_likelihood_at_its_best_shape(shape, rng):
    X = rng.standard_normal((300, 3))
    y = rng.gamma(shape, np.exp(X[:, 0] / np.sqrt(shape) / 3))
    path = ss.path(X, y, ss.L1(), loss="gamma", n_alphas=2)

    def misfit(means):
        return minimize_scalar(lambda a: -2 * stats.gamma.logpdf(y, a, scale=means / a).sum(), bounds=(0.1, 99)).fun

    found = np.diff([fit.aic - 2 * fit.df for fit in path])
    assert_allclose(found, np.diff([misfit(fit.predict(X)) for fit in path]), rtol=0.05)


@pytest.mark.parametrize(("power", "dispersion"), [(1.5, 0.01), (1.5, 2), (1.2, 10), (1.8, 30)])
def test_tweedie_criteria_find_the_dispersion_among_zeros(power, dispersion, rng):
    X = rng.standard_normal((20_000, 2))
    y = claims(rng, np.exp(X[:, 0] / 5), power, dispersion)
    near, best = ss.path(X, y, ss.L1(), loss=Tweedie(power), n_alphas=3)[1:]
    found = (near.deviance - best.deviance) / (near.aic - best.aic - 2 * (near.df - best.df))
    assert_allclose(found, dispersion, rtol=0.1)
    with pytest.raises(ValueError, match="only with an intercept"):
        _ = ss.solve(X[:99], y[:99], ss.L1(), 1, loss=Tweedie(power), fit_intercept=False).aic


@pytest.mark.parametrize("unit", [1e-5, 1, 365])
@pytest.mark.parametrize(("power", "dispersion"), [(2, 3), (1.5, 3), (1.5, 300)])
def test_criteria_take_an_amount_for_a_mean_over_its_weight(power, dispersion, unit, rng):
    X, weights = rng.standard_normal((10_000, 2)), rng.uniform(2, 20, 10_000)
    means, each = np.exp(X[:, 0] / 5), dispersion / weights
    y = rng.gamma(1 / each, means * each) if power == 2 else claims(rng, means, power, each)
    loss = "gamma" if power == 2 else Tweedie(power)
    near, best = ss.path(X, y, ss.L1(), loss=loss, sample_weight=unit * weights, n_alphas=3)[1:]
    found = (near.deviance - best.deviance) / (near.aic - best.aic - 2 * (near.df - best.df))
    assert_allclose(found, unit * dispersion, rtol=0.12)
    assert_allclose(best.bic - best.aic, best.df * (np.log(len(y)) - 2))


@pytest.mark.parametrize(
    ("loss", "usual", "lacking"),
    [("tweedie", 0, "no positive amount"), ("binomial", 0, "no share above 0"), ("binomial", 1, "no share below 1")],
)
def test_rows_without_a_best_intercept(loss, usual, lacking, rng):
    X, y = rng.standard_normal((30, 2)), np.r_[0.4, 0.6, np.full(28, usual)]
    with pytest.raises(ValueError, match=f"y has {lacking}, so"):
        ss.solve(X, y, ss.L1(), 0.1, loss=loss, sample_weight=y == usual)
    with pytest.warns(UserWarning, match=f"1 of the 3 folds have {lacking}"):
        model = ss.GroupLassoCV(loss=loss, cv=KFold(3), alphas=[10, 1]).fit(X, y)
    assert_allclose(model.predict(X), y.mean())


@pytest.mark.parametrize("name", ["tweedie", "binomial", "negative binomial"])
def test_an_unpenalised_level_of_zeros_is_named(name, rng):
    X, y = sample(name, rng)
    X[:, 5] = (y == 0) & (np.arange(120) % 2)
    with pytest.warns(ss.ConvergenceWarning, match="separable"):
        ss.solve(X, y, ss.L1([1, 1, 1, 1, 1, 0]), 0.05, loss=GLMS[name])


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("gamma", [1, 0, 2], r"y must be positive .* gamma loss, got 0.0 at index 1"),
        ("tweedie", [1, 0, -2], "y must not be negative for the tweedie loss, got -2.0 at index 2"),
        (NegativeBinomial(1), [-1, 0, 2], "y must not be negative for the negative_binomial loss"),
        ("binomial", [0, 3, 1], r"y must be a share from 0 to 1 .*sample_weight.* got 3.0 at index 1"),
        ("binomial", [0, np.nan, 1], "y .*NaN"),
    ],
)
def test_bad_y_is_refused_by_name(loss, y, message):
    with pytest.raises(ValueError, match=message):
        ss.solve(np.eye(3), y, ss.L1(), 0.1, loss=loss)


def test_bad_parameters_and_offsets_are_refused_by_name():
    for make, value in (Tweedie, 1), (Tweedie, 2), (NegativeBinomial, 0), (NegativeBinomial, np.inf):
        with pytest.raises(ValueError, match=r"(power|theta) .*must lie in"):
            make(value)
    with pytest.raises(ValueError, match="pass its logarithm"):
        ss.solve(np.eye(3), [1, 2, 3], ss.L1(), 0.1, loss="tweedie", offset=[1, 30, 3650])


class OwnGamma(ss.losses.Loss):
    def value(self, y, scores):
        return y * np.exp(-scores) + scores - np.log(y) - 1

    def gradient(self, y, scores):
        return 1 - y * np.exp(-scores)

    def inverse_link(self, scores):
        return np.exp(scores)


def test_a_loss_of_ones_own_predicts_through_its_link(rng):
    X, y = sample("gamma", rng)
    own, built_in = (ss.path(X, y, ss.L1(), loss=loss, n_alphas=3, tol=1e-10) for loss in (OwnGamma(), "gamma"))
    assert_allclose(own.predict(X), built_in.predict(X), rtol=1e-4)
    model = ss.GroupLasso(alpha=0.1, loss=OwnGamma()).fit(X, y)
    assert_allclose(model.predict(X), np.exp(model.fits_[0].decision_function(X)))


@pytest.mark.parametrize(("name", "call"), [("negative_binomial", "NegativeBinomial"), ("quantile", "Quantile")])
def test_the_name_of_a_loss_that_needs_a_parameter_points_to_its_class(name, call):
    X, y = np.eye(3), [1, 2, 3]
    with pytest.raises(ValueError, match=rf"pass loss=structsparse\.losses\.{call}\("):
        ss.solve(X, y, ss.L1(), 1.0, loss=name)
    with pytest.raises(ValueError, match=rf"pass loss=structsparse\.losses\.{call}\("):
        ss.GroupLasso(loss=name).fit(X, y)
