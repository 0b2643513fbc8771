"""Wald limits against NumPy twins, and the fits that have none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from scipy.special import expit, softmax

import structsparse as ss

RNG = np.random.default_rng(0)
N = 120
X = RNG.standard_normal((N, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
ONES = np.c_[X, np.ones(N)]
SCORES = X @ [0.5, -0.4, 0] + 0.3
OFFSET = RNG.normal(0, 0.3, N)
UNITS = RNG.integers(25, size=N)
TIMES = np.c_[np.ceil(8 * RNG.exponential(np.exp(-SCORES))), RNG.random(N) < 0.8]
Y = {
    "squared": SCORES + RNG.standard_normal(N),
    "logistic": 1.0 * (RNG.random(N) < expit(SCORES)),
    "poisson": RNG.poisson(np.exp(SCORES + OFFSET)),
    "multinomial": np.digitize(SCORES + RNG.logistic(size=N), [-0.5, 1]),
    "cox": TIMES,
}
# The mean, its slope in the score, and the variance at that mean.
TWEEDIE, NEGATIVE = ss.losses.Tweedie(1.3), ss.losses.NegativeBinomial(2.0)
MODELS = {
    "squared": (lambda f: f, np.ones_like, np.ones_like),
    "logistic": (expit, lambda m: m * (1 - m), lambda m: m * (1 - m)),
    "poisson": (np.exp, lambda m: m, lambda m: m),
    "gamma": (np.exp, lambda m: m, lambda m: m**2),
    "binomial": (expit, lambda m: m * (1 - m), lambda m: m * (1 - m)),
    TWEEDIE: (np.exp, lambda m: m, lambda m: m**1.3),
    NEGATIVE: (np.exp, lambda m: m, lambda m: m + m**2 / 2),
}
TABLE = pd.DataFrame({"age": X[:, 0], "site": RNG.choice(list("abc"), N, p=[0.25, 0.5, 0.25])})
TRIALS = RNG.integers(2, 9, N)
MORE = {
    "gamma": RNG.gamma(3, np.exp(SCORES)),
    "binomial": RNG.binomial(TRIALS, expit(SCORES + OFFSET)) / TRIALS,
    TWEEDIE: Y["poisson"] * RNG.gamma(5, 0.2, N),
    NEGATIVE: RNG.poisson(RNG.gamma(2, np.exp(SCORES) / 2)),
}


def limits(X, y, loss="squared", level=0.95, fit_intercept=True, sample_weight=None, offset=None, **options):
    rows = {"sample_weight": sample_weight, "offset": offset}
    return ss.solve(X, y, ss.L1(), 0, loss=loss, fit_intercept=fit_intercept, **rows).intervals(
        X, y, level, **rows, **options
    )


def around(coef, variances, quantile):
    return coef[..., None] + (quantile * np.sqrt(variances))[..., None] * [-1, 1]


def robust_limits(coef, moves, shares, leverages, sizes):
    """From each unit's pull on the coefficients, its share of their variances under the model, and its leverage."""
    kept, ratios = 1 - np.array(leverages), leverages / (sizes * np.sum(leverages) / sizes.sum())
    moves = moves * (np.sqrt(kept) * np.minimum(kept ** -np.maximum(ratios / 4, 0.5), 1.5 / kept))[:, None]
    freedom = np.sum(shares, 0) ** 2 / np.sum(np.square(shares), 0) - 1
    return around(coef, np.sum(np.square(moves), 0), stats.t.ppf(0.975, freedom))


def scored(model, A, y, weights, offset):
    """By Fisher's scoring: the coefficients, and the rows and Pearson's residuals of the last least squares."""
    mean, slope, variance = model
    coef = np.zeros(A.shape[1])
    for _ in range(150):
        means = mean(A @ coef + offset)
        roots = np.sqrt(weights / variance(means))
        rows, residuals = A * (roots * slope(means))[:, None], roots * (y - means)
        coef = coef + np.linalg.lstsq(rows, residuals, rcond=None)[0] / 4
    return coef, rows, residuals


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", MODELS)
def test_limits_are_those_of_the_inverse_information(loss, fit_intercept):
    A, y = ONES if fit_intercept else X, (Y | MORE)[loss]
    weights = TRIALS if loss in ("binomial", "gamma") else np.ones(N)  # y is the mean of so many
    coef, rows, residuals = scored(MODELS[loss], A, y, weights, OFFSET)
    variances, quantile = np.linalg.inv(rows.T @ rows).diagonal(), stats.norm.ppf(0.95)
    if loss in ("squared", "gamma", TWEEDIE):
        left = N - A.shape[1]
        variances, quantile = variances * (residuals @ residuals) / left, stats.t.ppf(0.95, left)
    found = limits(X, y, loss, 0.9, fit_intercept, weights, OFFSET, robust=None if fit_intercept else False)
    assert_allclose(found, around(coef, variances, quantile)[:3], atol=1e-7)


@pytest.mark.parametrize("units", [UNITS, None])
@pytest.mark.parametrize("loss", MODELS)
def test_robust_limits_are_those_of_bell_and_mccaffrey_with_more_for_outliers(loss, units):
    y, weights = (Y | MORE)[loss], np.linspace(0.5, 2, N)
    coef, rows, residuals = scored(MODELS[loss], ONES, y, weights, OFFSET)
    bread, moves, shares, leverages = np.linalg.inv(rows.T @ rows), [], [], []
    labels = np.arange(N) if units is None else units
    for own in labels == np.unique(labels)[:, None]:
        values, vectors = np.linalg.eigh(np.eye(own.sum()) - rows[own] @ bread @ rows[own].T)
        moves.append(bread @ rows[own].T @ (vectors / np.sqrt(values) @ vectors.T) @ residuals[own])
        shares.append(np.sum((rows[own] @ bread) ** 2, 0))
        leverages.append(np.sum(1 - values))
    found = limits(X, y, loss, sample_weight=weights, offset=OFFSET, row_groups=units)
    assert_allclose(found, robust_limits(coef, moves, shares, leverages, np.bincount(labels))[:3], atol=1e-5)


def test_robust_limits_cover_where_the_rows_of_most_leverage_have_the_most_noise(rng):
    """Bell and McCaffrey's correction alone misses in a quarter of the samples."""
    z = np.exp(stats.norm.ppf(np.arange(0.5, 100) / 100))
    A = np.c_[z**2 + rng.standard_normal(100), z]
    lower, upper = np.transpose([limits(A, z**2 * rng.standard_normal(100), robust=True)[0] for _ in range(50)])
    assert np.isfinite(upper).all() and np.count_nonzero((lower > 0) | (upper < 0)) <= 5


def breslow(coef, starts):
    """The information; and each row's score residual, curvature, and entries of the Hessian times X."""
    risks, information, diagonal = np.exp(X @ coef), 0, 0
    observed, curved = np.zeros((2, *X.shape))
    for row in np.flatnonzero(TIMES[:, 1]):
        chances = risks * (TIMES[:, 0] >= TIMES[row, 0]) * (starts < TIMES[row, 0])
        chances /= chances.sum()
        centred = X - chances @ X
        information, diagonal = information + (centred.T * chances) @ centred, diagonal + chances * (1 - chances)
        curved += centred * chances[:, None]
        observed[row] = centred[row]
    return information, observed - curved, diagonal, curved


@pytest.mark.parametrize("starts", [None, np.floor(TIMES[:, 0] * RNG.random(N) ** 2)])
def test_cox_limits_and_their_sandwich(starts):
    loss, y = ss.losses.Cox("breslow"), ss.Survival(*TIMES.T, start=starts)
    found = limits(X + 1e4, y, loss, row_groups=np.arange(N))
    information, scores, diagonal, curved = breslow(coef := found.mean(1), -1 if starts is None else starts)
    bread, moves, shares, leverages = np.linalg.inv(information), [], [], []
    assert_allclose(scores.sum(0), 0, atol=1e-6)
    assert_allclose(found, around(coef, bread.diagonal(), stats.norm.ppf(0.975)), atol=1e-7)
    for own in np.unique(UNITS)[:, None] == UNITS:
        part = curved[own].T / np.maximum(diagonal[own], 1e-300) @ curved[own]
        moves.append(np.linalg.solve(linalg.sqrtm(np.eye(3) - bread @ part), bread @ scores[own].sum(0)))
        shares.append((bread @ part @ bread).diagonal())
        leverages.append(np.trace(bread @ part))
    expected = robust_limits(coef, moves, shares, leverages, np.bincount(UNITS, diagonal > 0))
    assert_allclose(limits(X, y, loss, row_groups=UNITS), expected, atol=1e-5)


def test_classes_are_compared_with_the_first():
    y = Y["multinomial"]
    fit = ss.solve(X, y, ss.L1(), 0, loss="multinomial", tol=1e-12)
    chances = softmax(fit.decision_function(X), 1)[:, 1:]
    information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(a, a)) for p, a in zip(chances, ONES, strict=True))
    variances = np.linalg.inv(information).diagonal().reshape(2, 4)[:, :3]
    found = fit.intervals(X, y)
    assert_allclose(found[1:], around(fit.coef[1:] - fit.coef[0], variances, stats.norm.ppf(0.975)), atol=1e-6)
    assert not found[0].any()
    two = limits(X, Y["logistic"], "multinomial", row_groups=UNITS)
    assert_allclose(two[1], limits(X, Y["logistic"], "logistic", row_groups=UNITS), atol=1e-5)


def test_each_response_has_its_own_variance():
    both = np.c_[Y["squared"], 10 * Y["poisson"]]
    assert_allclose(limits(X, both), [limits(X, y) for y in both.T], atol=1e-9)


@settings(max_examples=10)
@given(st.sampled_from(list(Y)), st.integers(0, 99), st.integers(-8, 8))
def test_whole_weights_repeat_rows_and_units_scale_limits(loss, seed, power):
    counts, y = np.random.default_rng(seed).integers(4, size=N), Y[loss]
    loss = ss.losses.Cox("breslow") if loss == "cox" else loss
    options = {"robust": False, "row_groups": np.arange(counts.sum())}
    repeated = limits(X.repeat(counts, 0), y.repeat(counts, 0), loss, **options)
    scale = np.array([10.0**power, 1, 1])
    weighted = limits(sparse.csr_array((X + 5) * scale), y, loss, sample_weight=counts, robust=False)
    assert_allclose(weighted * scale[:, None], repeated, atol=1e-6)


def test_a_loss_of_ones_own_may_have_a_rough_curvature():
    class Counts(ss.losses.Loss):
        is_likelihood = True

        def value(self, y, scores):
            return np.exp(scores) - y * scores

        def gradient(self, y, scores):
            return np.exp(scores) - y

        def curvature(self, y, scores):
            return 1.3 * np.exp(scores)

        def least(self, y):
            return y - y * np.log(np.maximum(y, 1))

    assert_allclose(limits(X, Y["poisson"], Counts()), limits(X, Y["poisson"], "poisson"), atol=1e-6)


def test_overdispersed_counts_get_robust_limits():
    y = 10 * Y["poisson"]
    with pytest.warns(UserWarning, match="varies more than the poisson loss allows"):
        found = limits(X, y, "poisson")
    assert_allclose(found, limits(X, Y["poisson"], "poisson", robust=True), atol=1e-7)


@pytest.mark.parametrize("loss", Y)
def test_collinear_and_constant_columns_leave_the_others_their_limits(loss):
    wide = np.c_[X, 3 * X[:, 0] - X[:, 1], np.full(N, 0.1)]
    with pytest.warns(UserWarning, match="do not determine the columns 0, 1, 3, 4"):
        found = limits(wide, Y[loss], loss)
    assert_allclose(found[..., 2, :], limits(X, Y[loss], loss)[..., 2, :], atol=1e-7)
    assert (found.reshape(-1, 5, 2)[-1, [0, 1, 3, 4]] == [-np.inf, np.inf]).all()


@pytest.mark.filterwarnings("ignore::structsparse.ConvergenceWarning")
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox"])
def test_a_column_that_separates_some_rows_leaves_the_limits_of_the_other_rows(loss, robust):
    y = Y[loss]
    apart = (y.reshape(N, -1)[:, -1] == 0) & (np.arange(N) < 40)
    with pytest.warns(UserWarning, match="do not determine the columns 3,"):
        found = limits(np.c_[X, apart], y, loss, robust=robust)
    assert_allclose(found, [*limits(X[~apart], y[~apart], loss, robust=robust), [-np.inf, np.inf]], atol=1e-5)


@pytest.mark.filterwarnings("ignore::structsparse.ConvergenceWarning")
def test_nothing_is_determined_by_separable_classes_or_by_one_unit():
    with pytest.warns(UserWarning, match="do not determine"):
        assert np.isinf(limits(X, SCORES > 0, "logistic")).all()
    with pytest.warns(UserWarning, match="do not determine the columns 3,"):
        limits(np.c_[X, UNITS == 3], Y["squared"], row_groups=UNITS)


@pytest.mark.parametrize(
    ("kind", "loss"), [(ss.GroupLasso, "squared"), (ss.GroupLassoClassifier, "logistic"), (ss.GroupLassoCox, "cox")]
)
def test_levels_are_compared_with_their_reference(kind, loss):
    y = np.where(Y[loss], "yes", "no") if loss == "logistic" else Y[loss]
    model = kind(alpha=0).fit(TABLE, y)
    found = model.intervals(TABLE, y).reshape(4, 2)
    coded = np.c_[TABLE["age"], TABLE["site"] == "a", TABLE["site"] == "c"]
    assert_allclose(found, np.insert(limits(coded, y, loss), 2, 0, 0), atol=1e-7)
    summary = model.summary(TABLE, y)
    term = next(term for term in summary.terms if term.name == "site[c]")
    assert [term.lower, term.upper] == found[3].tolist() and term.coef == pytest.approx(found[3].mean(), abs=1e-4)
    printed = next(line for line in repr(summary).splitlines() if "site[c]" in line).split()[-2:]
    assert_allclose(np.array(printed, float), found[3] if loss == "squared" else np.exp(found[3]), 1e-3)
    assert "95% Wald limits" in repr(summary) and "lower" not in repr(model.summary())


def test_a_main_effect_has_the_limits_of_its_mean_over_an_interaction():
    y, shares = Y["squared"], pd.get_dummies(TABLE["site"]).to_numpy(float)
    model = ss.GroupLasso(formula="age * site", alpha=0).fit(TABLE, y)
    term = next(term for term in model.summary(TABLE, y).terms if term.name == "age")
    centred = (shares - shares.mean(0))[:, 1:]
    assert_allclose([term.lower, term.upper], limits(np.c_[X[:, 0], centred, X[:, :1] * centred], y)[0], atol=1e-7)
    assert term.coef == pytest.approx((term.lower + term.upper) / 2, abs=1e-5)


def test_the_fit_of_a_formula_shows_the_coefficients_that_its_limits_belong_to():
    model = ss.GroupLasso(formula="age * site", alpha=0).fit(TABLE, Y["squared"])
    terms = model.fits_[0].summary(TABLE, Y["squared"]).terms
    assert [term.name for term in terms] == [term.name for term in model.summary(TABLE, Y["squared"]).terms]
    assert_allclose([term.coef for term in terms], [(term.lower + term.upper) / 2 for term in terms], atol=1e-5)


def test_class_weights_count_no_rows():
    y = Y["logistic"]
    found = ss.GroupLassoClassifier(alpha=0, class_weight={1: 5}).fit(X, y).intervals(X, y)
    assert_allclose(found[0], limits(X, y, "logistic", sample_weight=1 + 4 * y, robust=True), atol=1e-7)


@pytest.mark.parametrize("X", [X, 1.0 * (X > 0)], ids=["fine", "coarse"])
def test_a_refit_has_limits_only_on_other_rows(X):
    y = Y["squared"] + 3 * X[:, 0]
    fit = ss.path(X[:60], y[:60], ss.L1(), alphas=[0.9 * ss.alpha_max(X[:60], y[:60], ss.L1())])[0]
    other = pickle.loads(pickle.dumps(fit.refit(X[60:], y[60:])))
    assert_allclose(other.intervals(X[60:], y[60:]), [*limits(X[60:, :1], y[60:]), *[[np.nan] * 2] * 2])
    for again in fit, other:
        with pytest.raises(ValueError, match="these rows selected the groups"):
            again.refit(X[59::-1], y[59::-1]).intervals(X[59::-1], y[59::-1])


def test_rows_that_selected_are_found_among_others():
    y = Y["squared"] + X[:, 0]
    model = ss.GroupLassoCV(cv=3).fit(TABLE[:60].assign(u=X[:60, 1], v=X[:60, 2]), y[:60])
    table = TABLE.assign(u=X[:, 1], v=X[:, 2])
    with pytest.raises(ValueError, match="these rows selected the groups"):
        model.refit(table[40:], y[40:]).intervals(table[40:], y[40:])
    with pytest.raises(ValueError, match="these rows selected the groups"):
        ss.GroupLasso(alpha=0.3, relax=0).fit(X, y).intervals(X, y)
    assert np.isfinite(model.refit(table[60:], y[60:]).intervals(table[60:], y[60:])[0]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.1}, "without a penalty"),
        ({"alpha": 0, "ridge": 0.1}, "without a penalty"),
        ({"alpha": 0, "positive": True}, "without a penalty"),
        ({"max_groups": 1}, "without a penalty"),
        ({"alpha": 0, "loss": "huber"}, "needs a likelihood"),
        ({"alpha": 0, "loss": ss.losses.Quantile(0.3)}, "needs a likelihood"),
        ({"alpha": 0, "offset": OFFSET}, "needs it too"),
    ],
)
def test_fits_without_limits(options, message):
    with pytest.raises(ValueError, match=message):
        ss.solve(X, Y["squared"], ss.L1(), **options).intervals(X, Y["squared"])


def test_samples_without_limits():
    y = Y["squared"]
    with pytest.raises(ValueError, match="that the model was fitted on"):
        ss.solve(X, y, ss.L1(), 0).intervals(X, y[::-1])
    with pytest.raises(ValueError, match="level"):
        limits(X, y, level=95)
    with pytest.raises(ValueError, match="interpolate"):
        limits(X[:4], y[:4])
    with pytest.raises(ValueError, match="Pass row_groups"):
        limits(X.repeat(3, 0), y.repeat(3))
    weights = 1.0 * (np.arange(N) < 60)
    with pytest.raises(ValueError, match="cannot tell which rows"):
        ss.solve(X, y, ss.L1(), 0.1, sample_weight=weights).refit(X, y, sample_weight=np.ones(N)).intervals(X, y)
