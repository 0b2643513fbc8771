"""Known fits of each loss, the data that is awkward for it, and the input that it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
from loss_twins import LogCosh

ROW = np.arange(12)
X = np.c_[ROW % 2, ROW % 3 - 1, (ROW * 5 % 7 - 3) / 2, ROW // 4 - 1]
PAIRS = ss.Groups([0, 0, 1, 1])
COUNTS = np.array([0, 3, 9, 1, 0, 14, 0, 2, 4, 0, 1, 25])
SURVIVAL = np.c_[[5, 3, 1, 4, 3, 1, 6, 3, 2, 6, 5, 1], [1, 1, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1]]
CLASSES = np.array([0, 1, 2, 0, 1, 2, 0, 2, 2, 0, 1, 1])

# The figures in the next four tests are from Clarabel and SCS, or in closed form.


@pytest.mark.parametrize("factor", [1, 1e9])
@pytest.mark.parametrize(
    ("offset", "expected", "largest"),
    [
        (None, [0.8832, 1.5578, 0.0642, 0.0121, 0.3246], 4.441948),
        (np.log(1 + ROW % 4), [0.4885, 1.4217, 0.1507, -0.0074, -0.3211], 4.825153),
    ],
)
def test_poisson(offset, expected, largest, factor):
    options = {"loss": "poisson", "offset": offset}
    fit = ss.solve(X, COUNTS * factor, PAIRS, 0.5 * factor, tol=1e-10, **options)
    assert_allclose([*fit.coef, fit.intercept - np.log(factor)], expected, atol=1e-4)
    assert_allclose(ss.alpha_max(X, COUNTS * factor, PAIRS, **options), largest * factor, rtol=1e-6)
    assert_allclose(fit.predict(X, offset).sum(), COUNTS.sum() * factor)


@pytest.mark.parametrize("form", ["array", "records", "frame", "stratified"])
def test_cox(form):
    time, event = SURVIVAL.T
    y = {
        "array": SURVIVAL,
        "records": np.rec.fromarrays([event > 0, time * 1.0], names="Status,Days"),
        "frame": pd.DataFrame({"event": event > 0, "days": time}),
        "stratified": pd.DataFrame({"days": time, "Strata": 1, "Event": event}),
    }[form]
    efron, breslow = (ss.solve(X, y, PAIRS, 0.1, loss=ss.losses.Cox(ties), tol=1e-10) for ties in ("efron", "breslow"))
    assert_allclose(efron.coef, [0.2236, 2.0612, 0.4280, -0.4073], atol=1e-4)
    assert_allclose(breslow.coef, [0.1572, 1.7447, 0.3835, -0.3010], atol=1e-4)
    assert_allclose(
        breslow.predict_survival_function(X[:2], [0, 3, 3.5], strata=[1, 1] if form == "stratified" else None),
        [[1, 0.9352, 0.9352], [1, 0.3101, 0.3101]],
        atol=1e-4,
    )
    assert efron.intercept == 0 and list(efron.baseline_hazard.times) == [1, 2, 3, 5, 6]


def test_multinomial():
    fit = ss.solve(X, np.array(list("abc"))[CLASSES], PAIRS, 0.1, loss="multinomial", tol=1e-10)
    assert_allclose(
        fit.coef[[0, 2]], [[0.0180, -1.7920, -0.1510, -0.0458], [0.0101, 1.6058, -0.3095, -0.1141]], atol=1e-4
    )
    assert_allclose(fit.intercept, [-0.4422, 0.3682, 0.0739], atol=1e-4)
    assert_allclose(fit.predict_proba(X)[0], [0.8494, 0.0860, 0.0647], atol=1e-4)
    assert fit.predict(X)[0] == "a" and fit.parts[1].shape == (3, 2) and fit.dual.shape == (12, 3)


def test_several_responses():
    Z = np.c_[ROW % 2, ROW // 2 % 2, ROW % 3 == 0]
    Y = np.c_[Z[:, 0], 2 * Z[:, 0]]
    fit = ss.solve(Z, Y, ss.L1(), 0.05, tol=1e-10)
    assert_allclose(np.c_[fit.coef, fit.intercept], [[0.91056, 0, 0, 0.04472], [1.82111, 0, 0, 0.08944]], atol=1e-5)
    assert_allclose(ss.alpha_max(Z, Y, ss.L1()), 5**0.5 / 4)
    assert ss.path(Z, Y, ss.L1(), n_alphas=5).coefs.shape == (5, 2, 3) and fit.predict(Z).shape == (12, 2)


def test_the_baseline_of_the_empty_model_is_nelson_and_aalens_in_each_stratum():
    y = pd.DataFrame({"time": [1, 2, 2, 3, 1, 4], "event": [1, 1, 1, 0, 0, 1], "stratum": list("aaaabb")})
    breslow, efron = (ss.solve(X[:6], y, PAIRS, 1e9, loss=ss.losses.Cox(ties)) for ties in ("breslow", "efron"))
    assert_allclose(breslow.baseline_hazard.cumulative([1, 2, 9]), [[1 / 4, 1 / 4 + 2 / 3, 1 / 4 + 2 / 3], [0, 0, 1]])
    assert_allclose(
        efron.predict_survival_function(X[:2], 2, strata=["b", "a"]), np.exp([[0], [-1 / 4 - 1 / 3 - 1 / 2]])
    )
    for strata, cause in (None, "strata must be given"), (["a", "z"], "not seen: 'z'"):
        with pytest.raises(ValueError, match=cause):
            efron.predict_survival_function(X[:2], strata=strata)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_all_times_tied(ties):
    y = np.c_[np.ones(12), COUNTS > 2]
    fit = ss.solve(X, y, PAIRS, 0.05, loss=ss.losses.Cox(ties), tol=1e-10)
    if ties == "breslow":  # the likelihood is then Poisson's, with its intercept profiled out
        assert_allclose(fit.coef, ss.solve(X, COUNTS > 2, PAIRS, 0.05, loss="poisson", tol=1e-10).coef, atol=1e-5)
    assert fit.coef.any() and fit.converged


def test_a_far_outlier_that_dies_first_leaves_the_others_their_fit(rng):
    Z = rng.standard_normal((80, 3))
    y = np.c_[rng.exponential(np.exp(-Z[:, 0])), np.ones(80)]
    Z[0, 0], y[0, 0] = 1e4, 0
    whole, rest = (ss.solve(Z[k:], y[k:], ss.L1(), 4 / (80 - k), loss="cox", tol=1e-9) for k in (0, 1))
    assert_allclose(whole.coef, rest.coef, atol=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_huge_counts_with_poisson_noise(fit_intercept, rng):
    Z = np.c_[rng.standard_normal((200, 5)), np.ones(200)]
    y = rng.poisson(1e9 * np.exp(1e-4 * Z[:, 0]))
    fit = ss.solve(Z, y, ss.L1([1] * 5 + [0]), 1e4, loss="poisson", fit_intercept=fit_intercept)
    assert_allclose(fit.predict(Z).mean(), y.mean(), rtol=1e-9)
    # Without an intercept tol is relative to predicting 1, and such detail is far below it.
    assert not fit_intercept or np.allclose(fit.coef[:5], [9e-5, 0, 0, 0, 0], atol=6e-6)


def test_a_class_with_one_row(rng):
    Z = rng.standard_normal((200, 6))
    y = np.append((Z[1:, 0] > 0) * 1, 2)
    path = ss.path(Z, y, ss.L1(), loss="multinomial", n_alphas=20)
    assert_allclose(path[-1].predict_proba(Z).sum(0), np.bincount(y))


@pytest.mark.parametrize(
    ("loss", "cause"), [("poisson", "counts of zero"), ("multinomial", "classes are separable"), ("cox", "events")]
)
def test_an_unpenalised_column_that_separates_some_rows(loss, cause, rng):
    Z = np.c_[np.arange(90) < 3, rng.standard_normal((90, 3))]
    rest = np.arange(90) >= 3
    y = {
        "poisson": rng.poisson(np.exp(Z[:, 1])) * rest,
        "multinomial": (Z[:, 1:] + rng.gumbel(size=(90, 3))).argmax(1) * rest,
        "cox": np.c_[rng.exponential(np.exp(Z[:, 1])), rest],
    }[loss]
    with pytest.warns(ss.ConvergenceWarning, match=cause + r".*columns 0,"):
        fit = ss.solve(Z, y, ss.L1([0, 1, 1, 1]), 0.05, loss=loss, tol=1e-8)
    assert_allclose(fit.coef[..., 1:], ss.solve(Z[3:, 1:], y[3:], ss.L1(), 0.05 * 90 / 87, loss=loss).coef, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_huber_follows_the_units_of_y(scale):
    plain, scaled = (
        ss.solve(X, COUNTS * s, PAIRS, 0.1 * s, loss=ss.losses.Huber(2 * s), tol=1e-11) for s in (1, scale)
    )
    assert_allclose(scaled.coef / scale, plain.coef, atol=1e-5)


class OwnPoisson(ss.losses.Loss):
    def value(self, y, scores):
        return np.exp(scores) - y * scores

    def gradient(self, y, scores):
        return np.exp(scores) - y


def test_a_loss_that_can_be_negative_must_say_how_far():
    class Bounded(OwnPoisson):
        def least(self, y):
            return y - y * np.log(np.maximum(y, 1e-300))

    with pytest.raises(ValueError, match=r"OwnPoisson\.value is below.*override `least`"):
        ss.solve(X, COUNTS, PAIRS, 0.5, loss=OwnPoisson())
    assert_allclose(ss.solve(X, COUNTS, PAIRS, 0.5, loss=Bounded()).coef, [0.8832, 1.5578, 0.0642, 0.0121], atol=1e-3)


def flawed(**methods):
    return type("Flawed", (LogCosh,), methods)()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (-COUNTS, {"loss": "poisson"}, "y must not be negative"),
        (0 * COUNTS, {"loss": "poisson"}, "no positive count"),
        (SURVIVAL * [-1, 1], {"loss": "cox"}, "times in y must not be negative"),
        (SURVIVAL + np.array([0, 1]), {"loss": "cox"}, "events in y.*got 2"),
        (SURVIVAL * [1, 0], {"loss": "cox"}, "no events"),
        (SURVIVAL, {"loss": "cox", "sample_weight": 1 - SURVIVAL[:, 1]}, "no events of positive sample_weight"),
        (COUNTS, {"loss": "cox"}, "columns time, event"),
        (CLASSES, {"loss": "smooth_hinge"}, "two classes for the smooth_hinge"),
        (0 * CLASSES, {"loss": "multinomial"}, "two classes or more"),
        (CLASSES, {"loss": "multinomial", "sample_weight": CLASSES}, "no weight to the classes 0"),
        (CLASSES, {"loss": "multinomial", "offset": ROW}, r"offset must have.*\(12, 3\)"),
        (COUNTS, {"offset": ROW[1:]}, r"offset must have.*\(12,\)"),
        (COUNTS, {"loss": "huber", "offset": ROW * np.nan}, "offset contains NaN"),
        (SURVIVAL, {"loss": "huber"}, "y must be one-dimensional"),
        (pd.DataFrame({"start": 0, "stop": ROW, "event": 1}), {"loss": "cox"}, "'start'.*late entry"),
        (SURVIVAL, {"structure": ss.Wedge()}, "several outputs cannot be combined with Wedge"),
        (
            COUNTS,
            {"structure": ss.Operators([np.eye(4)]), "positive": True},
            "positive cannot be combined with Operators",
        ),
        (COUNTS, {"positive": [True, False]}, "positive must have one entry per column"),
        (COUNTS, {"positive": [0, 1, 2, 3]}, "boolean mask"),
        (COUNTS, {"loss": "poisson", "alpha": "noise", "mix": 0.5}, "combined with mix"),
        (COUNTS, {"loss": ss.losses.Huber}, "an instance"),
        (COUNTS, {"loss": flawed(gradient=lambda _, y, f: np.tanh(y - f))}, "not the derivative"),
        (COUNTS, {"loss": flawed(value=lambda _, y, f: 1.0)}, "one number per row"),
        (COUNTS, {"loss": flawed(value=lambda _, y, f: f * np.nan)}, "returned NaN"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.solve(X, y, **{"structure": PAIRS, "alpha": 0.1} | options)


def test_a_mask_follows_the_names_of_the_columns():
    table, mask = pd.DataFrame(X, columns=list("abcd")), pd.Series({"d": False, "b": True, "a": False, "c": False})
    fit = ss.solve(table, -COUNTS, ss.L1(), 0.1, positive=mask)
    assert fit.coef[1] == 0 and fit.coef[0] < 0


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (COUNTS, {"loss": "poisson"}, "poisson loss only with method='holdout'"),
        (CLASSES, {"loss": "multinomial"}, "multinomial loss only with method='holdout'"),
        (COUNTS, {"loss": LogCosh()}, "custom loss only"),
        (SURVIVAL, {"loss": "cox"}, "not cover the cox loss"),
        (SURVIVAL, {}, "not cover several responses"),
        (COUNTS > 2, {"loss": "logistic", "offset": ROW}, "not cover a fit with an offset"),
    ],
)
def test_certify_refuses_by_name(y, options, message):
    with pytest.raises(ValueError, match=message):
        ss.certify(ss.solve(X, y, PAIRS, 0.1, **options), X, y)


def test_certify_covers_what_the_fit_predicts(rng):
    Z, seen = rng.standard_normal((2, 3000, 4))
    counts, classes = rng.poisson(np.exp(Z[:, 0] / 2)), Z[:, :3].argmax(1)
    fit = ss.solve(seen, rng.poisson(np.exp(seen[:, 0] / 2)), PAIRS, 0.01, loss="poisson")
    limit = ss.certify(fit, Z, counts, method="holdout", loss="absolute", clip=3).bound
    assert 0 < limit - np.minimum(np.abs(counts - fit.predict(Z)), 3).mean() < 0.1
    multinomial = ss.solve(seen, seen[:, :3].argmax(1), PAIRS, 0.01, loss="multinomial")
    hinge = ss.solve(Z, classes == 1, PAIRS, 0.01, loss="smooth_hinge")
    for fit, y, method in (multinomial, classes, "holdout"), (hinge, classes == 1, "auto"):
        assert 0 < ss.certify(fit, Z, y, method=method).bound - np.mean(fit.predict(Z) != y) < 0.3


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_cox_without_a_penalty_on_too_few_rows_says_so(seed):
    rng = np.random.default_rng(seed)
    Z, y = rng.standard_normal((15, 12)), np.c_[rng.integers(1, 6, 15), rng.random(15) < 0.7]
    with pytest.warns(ss.ConvergenceWarning, match="events are ordered perfectly.*alpha > 0"):
        assert not ss.solve(Z, y, ss.L1(), 0, loss="cox").converged


@pytest.mark.parametrize("loss", ["cox", "poisson"])
@pytest.mark.parametrize("structure", [PAIRS, ss.L1([0, 1, 1, 1]), ss.Wedge()])
def test_a_y_that_needs_no_columns_gives_the_empty_model(structure, loss):
    y, offset = (np.ones((12, 2)), None) if loss == "cox" else (np.exp(ROW / 3), ROW / 3)
    path = ss.path(X + 1e3, y, structure, loss=loss, offset=offset, n_alphas=3)
    assert not path.coefs.any() and not path.gaps.any() and not path.alphas.any()


def test_an_unpenalised_column_that_is_constant_in_each_stratum_stays_at_zero(rng):
    Z = np.c_[np.arange(90) % 3 == 0, rng.standard_normal((90, 5))]
    y = np.c_[rng.exponential(np.exp(Z[:, 1])), np.ones(90), np.arange(90) % 3]
    assert np.abs(ss.path(Z, y, ss.L1([0, 0, 1, 1, 1, 1]), loss="cox").coefs[:, 0]).max() < 1e-4


@pytest.mark.parametrize("loss", ["cox", "multinomial"])
def test_a_raw_cubic_in_the_year_fits_as_a_centred_one(loss, rng):
    years = rng.integers(1990, 2020, 150) * 1.0
    risk = np.cos(years / 5) + rng.standard_normal(150)
    y = np.c_[np.exp(risk), np.ones(150)] if loss == "cox" else np.digitize(risk, [-0.5, 0.5])
    designs = [(years - shift)[:, None] ** np.arange(1, 4) for shift in (0, 2005)]
    raw, centred = (ss.solve(Z, y, ss.L1(), 0, loss=loss).decision_function(Z) for Z in designs)
    assert_allclose(raw - raw[0], centred - centred[0], atol=1e-3)


@pytest.mark.parametrize("alpha", [0, 1e6])
def test_one_count_among_huge_ones_is_no_separation(alpha, rng):
    Z = np.c_[np.arange(5000) < 20, rng.standard_normal(5000)]
    y = np.r_[1, np.zeros(19), rng.poisson(1e9 * np.exp(0.3 * Z[20:, 1]))]
    fit = ss.solve(Z, y, ss.L1([0, 1]), alpha, loss="poisson")
    assert_allclose([fit.predict(Z[:20]).sum(), fit.coef[1]], [1, 0.3], rtol=0.01)


def test_certify_refuses_kernels_scaled_by_the_sample():
    model = ss.MultipleKernelClassifier(normalize="trace").fit(X, COUNTS > 2)
    with pytest.raises(ValueError, match="learns the kernels from the sample"):
        ss.certify(model, X, COUNTS > 2)


@pytest.mark.parametrize("wild", [1e12, 1e20, 1e26, 1e32, 9.97e36])
def test_huber_passes_over_a_fill_value(wild, rng):
    X = rng.standard_normal((200, 6))
    y = X[:, 1] + rng.standard_normal(200)
    tame, fit = (ss.solve(X, np.r_[value, y[1:]], ss.L1(), 0.05, loss=ss.losses.Huber(1.0)) for value in (100, wild))
    assert fit.converged and np.abs(fit.dual).max() <= 1 + 1e-12
    assert_allclose(fit.coef, tame.coef, atol=1e-3)
