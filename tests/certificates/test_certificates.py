"""Certificates against plain versions of their formulas, and against risks that are known exactly."""

import itertools
import json
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import structsparse as ss
from structsparse.certificates import binomial, cells, code, norm_based

GROUPS = ss.Groups(np.arange(12) // 3)


@pytest.fixture
def X(rng):
    return rng.standard_normal((2000, 12))


@pytest.fixture
def y(X, rng):
    return np.where(X[:, 0] - X[:, 1] + 0.3 * rng.standard_normal(2000) > 0.3, 1, -1)


@pytest.fixture
def fit(X, y):
    return ss.solve(X, y, GROUPS, 0.05, loss="logistic")


def linear(coef, intercept=0.0, **more):
    return SimpleNamespace(coef_=np.array(coef, float), intercept_=intercept, classes_=np.array([-1, 1]), **more)


def test_the_weights_sum_to_at_most_one():
    assert 0.98 < sum(math.exp(-norm_based.class_nats(j, k)) for j in range(-300, 300) for k in range(300)) <= 1
    subsets = [s for size in range(5) for s in itertools.combinations([1, 2, 2, 3], size)]
    codes = [
        (2 * K + 1) ** (sum(s) + 1) * math.exp(-cells.cell_nats(4, len(s), sum(s) + 1, K))
        for s in subsets
        for K in 2.0 ** np.arange(13)
    ]
    assert 0.8 < sum(codes) <= 1
    for structure in (ss.L1(), ss.Groups([0, 1, 0]), ss.Groups([[0, 1], [1, 2]])):
        scheme, total = (
            code.Code(structure.for_columns(3)._family(3) if structure != ss.L1() else structure._family(3)),
            0,
        )
        supports = [np.array(s, int) for size in range(4) for s in itertools.combinations(range(3), size)]
        assert 0.4 < sum(math.exp(-scheme.support_nats(support)) for support in supports) <= 1
    for point, offset in itertools.product([*range(-60, 0), *range(1, 61)], range(-60, 60)):
        total += math.exp(scheme.support_nats(supports[1]) - scheme.nats(supports[1], np.array([point]), offset))
    assert 0.2 < total <= 1
    assert (np.exp(-code.size_nats(np.arange(10**5))).sum(1) <= 1 + 1e-12).all()


@pytest.mark.parametrize(
    ("errors", "n", "nats"),
    [(0, 50, 3), (7, 100, 20), (400, 5000, 149), (400, 5000, 151), (0, 9000, 900), (30, 40, 400)],
)
def test_binomial_limits(errors, n, nats):
    def log_tail(p):
        return special.logsumexp(stats.binom.logpmf(np.arange(errors + 1), n, p))

    limit = binomial.binomial_limit(errors, n, nats)
    assert log_tail(limit) <= -nats < log_tail(limit * 0.9999)
    assert limit <= binomial.bounded_limit(errors / n, n, nats) * (1 + 1e-9)


def class_terms(j, k, complexity, n, delta):
    weight = 2 / (3 * (abs(j) + 1) * (abs(j) + 2)) / (1 if k is None else (k + 1) * (k + 2))
    return 2 ** (j / 4) * complexity + (0 if k is None else 2 * 2 ** (k / 2 - 2) / n**0.5), math.sqrt(
        2 * math.log(1 / (delta * weight)) / n
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_norm_based_formula(fit_intercept, X, y):
    fit = ss.solve(X, y, GROUPS, 0.05, loss="logistic", fit_intercept=fit_intercept)
    norm, options = np.linalg.norm(fit.coef.reshape(4, 3), axis=1).sum(), {False: [], True: []}
    complexities = {
        False: ss.bounds.moments(X, GROUPS),
        True: ss.rademacher_complexity(X, GROUPS, rng=0, sharp=True).upper(0.005),
    }
    for j, sampled in itertools.product(range(-40, 61), options):
        margin = norm / 2 ** (j / 4)
        k = (
            next(k for k in itertools.count() if 2 ** (k / 2 - 2) >= abs(fit.intercept) / margin)
            if fit_intercept
            else None
        )
        ramp = np.clip(1 - y * (X @ fit.coef + fit.intercept) / margin, 0, 1).mean()
        options[sampled].append(ramp + sum(class_terms(j, k, complexities[sampled], 2000, 0.045 if sampled else 0.05)))
    for sampled, values in options.items():
        assert_allclose(
            ss.certify(fit, X, y, method="rademacher", sampled=sampled, rng=0).bound, min(values), rtol=1e-9
        )


@pytest.mark.parametrize(
    ("options", "worst", "lipschitz"),
    [
        ({"loss": "absolute", "clip": 2}, 2, 1),
        ({"clip": 3}, 9, 6),
        ({"loss": "absolute", "y_range": (-4, 6)}, 10, 1),
        ({"y_range": (-4, 6)}, 100, 20),
    ],
)
def test_the_regression_formulas(options, worst, lipschitz, X):
    y = np.clip(2 * X[:, 0] + 1, -4, 6)
    fit = ss.solve(X, y, GROUPS, 0.1)
    errors = np.abs(y - np.clip(fit.predict(X), *options.get("y_range", (None, np.inf))))
    mean = np.minimum(errors if lipschitz == 1 else errors**2, worst).mean()
    j, k = math.ceil(4 * math.log2(ss.norm(fit.coef, GROUPS))), math.ceil(2 * math.log2(fit.intercept) + 4)
    size, confidence = class_terms(j, k, ss.bounds.moments(X, GROUPS), 2000, 0.05)
    found = ss.certify(fit, X, y, sampled=False, **options)
    assert_allclose(
        [found.bound, found.training_error], [mean + lipschitz * size + worst * confidence, mean], rtol=1e-9
    )
    new = np.c_[X[:, :1], X[::-1, 1:]]  # other rows with the same errors, since the fit all but ignores those columns
    assert mean < ss.certify(fit, new, y, method="holdout", **options).bound < found.bound


def test_the_cell_formula_and_the_shared_delta(fit, X, y):
    assert list(fit.selected) == [0]
    theta, Z, options = np.r_[fit.coef[:3], fit.intercept], np.c_[X[:, :3], np.ones(2000)], []
    for K in 2 ** np.arange(13):
        errors = np.sum(y * (Z @ np.round(K * theta / np.abs(theta).max())) <= np.abs(Z).sum(1) / 2)
        options.append(stats.beta.isf(0.025 / (6 * 4 * 13 * (2.0 * K + 1) ** 4), errors + 1, 2000 - errors))
    found = ss.certify(fit, sparse.csr_array(X), y, rng=0)
    assert found.method == "sparse" and found.beats_constant
    assert_allclose(found.bound, min(options))
    assert_allclose(
        found.terms["rademacher_bound"], ss.certify(fit, X, y, method="rademacher", delta=0.025, rng=0).bound
    )
    assert json.loads(json.dumps(found.to_dict()))["bound"] == found.bound and "independent" in repr(found)
    assert found.constant_error == np.mean(y > 0)


def test_holdout(fit, X, y):
    X, y = -X, -y
    errors = np.sum(fit.predict(X) != y)
    for model in (fit, linear(fit.coef, fit.intercept)):
        assert_allclose(
            ss.certify(model, X, y, method="holdout").bound, stats.beta.ppf(0.95, errors + 1, 2000 - errors)
        )
    three = X[:, :3].argmax(1)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:1000], three[:1000])
    assert ss.certify(pipeline, X[1000:], three[1000:], method="holdout").bound < 0.06


def test_bounds_hold_where_the_risk_is_known():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((400, 12))
        y = np.sign(X[:, 0] + 0.3 * rng.standard_normal(400))
        path = ss.path(X, y, GROUPS, loss="logistic", n_alphas=4, fit_intercept=False)[1:]
        for method in ("rademacher", "sparse"):
            for fit, found in zip(path, ss.certify(path, X, y, method=method, rng=seed), strict=True):
                assert np.arccos(fit.coef[0] / np.linalg.norm(fit.coef) / np.hypot(1, 0.3)) / np.pi <= found.bound < 0.9


def coin_flips(seed):
    """The true error of every model is 1/2, yet this one fits its rows perfectly."""
    rng = np.random.default_rng(seed)
    X, y = rng.choice([-1.0, 1.0], (14, 40_000)), np.resize([-1, 1], 14)
    X = X[:, np.argsort(-np.abs(y @ X))[:20_000]][:, rng.permutation(20_000)]
    best = np.abs(y @ X).argmax()
    return linear(np.eye(1, 20_000, best)[0] * np.sign(y @ X[:, best]), fit_intercept=False), X, y


def test_coin_flips_and_that_this_test_needs_the_union_term(monkeypatch):
    problems = [coin_flips(seed) for seed in range(12)]

    def misses():
        results = [ss.certify(*problem, structure=ss.L1(), method="sparse") for problem in problems]
        assert np.mean([result.training_error == 0 for result in results]) > 0.7
        return np.mean([result.bound < 0.5 for result in results])

    assert misses() == 0
    assert all(
        ss.certify(*problem, structure=ss.L1(), method="rademacher", sampled=False).is_vacuous for problem in problems
    )
    monkeypatch.setattr(cells, "subset_nats", lambda total, chosen: 0)
    assert misses() > 0.5


def test_scorecards_on_coin_flips(rng):
    for _ in range(3):
        card = ss.fit_certified(rng.choice([-1.0, 1.0], (40, 3000)), rng.permutation(40) % 2, ss.L1())
        assert card.certificate.bound >= 0.5 and "no better than the best constant" in repr(card)


def test_a_scorecard_recovers_a_rule(rng):
    X = pd.DataFrame(rng.integers(2, size=(3000, 8)), columns=[f"{letter}_{k}" for letter in "abcd" for k in (0, 1)])
    rule = 2 * X["a_0"] + X["a_1"] + X["c_0"] >= 2
    y = np.where(rule ^ (rng.random(3000) < 0.05), "yes", "no")
    card = ss.fit_certified(X, y, ss.Groups.from_prefixes(X.columns))
    assert card.points == {"a": {"a_0": 4, "a_1": 2}, "c": {"c_0": 2}} and card.intercept == -3 and "c_0" in repr(card)
    assert ((card.predict(X) == "yes") == rule).all()
    errors, terms = np.sum(card.predict(X) != y), card.certificate.terms
    assert_allclose(
        card.certificate.bound, stats.beta.isf(0.05 * np.exp(-terms["code_nats"]), errors + 1, 3000 - errors)
    )
    assert 0.05 < card.certificate.bound == ss.certify(card, X, y).bound < 0.1


def test_a_model_from_scikit_learn(X, y):
    model = LogisticRegression().fit(X.astype(np.float32), y)
    found = ss.certify(model, X.astype(np.float32), y, structure=ss.Euclidean(), rng=0)
    assert found.training_error == pytest.approx(1 - model.score(X, y)) and found.training_error < found.bound < 0.2


def test_a_default_estimator_is_certified_in_the_units_and_the_norm_that_it_has(X, y):
    X = X * np.geomspace(1, 0.1, 12)
    estimator = ss.GroupLassoClassifier([0] * 2 + [1] * 10, 0.02).fit(X, y)
    twin = linear(estimator.coef_, estimator.intercept_)
    structure = ss.Groups([0] * 2 + [1] * 10, np.sqrt([2, 10]))
    for method in "rademacher", "sparse":
        found = ss.certify(estimator, X, y, method=method, rng=0)
        assert_allclose(found.bound, ss.certify(twin, X, y, structure=structure, method=method, rng=0).bound)
        assert found.training_error == pytest.approx(1 - estimator.score(X, y)) and not found.is_vacuous


def test_the_same_model_in_any_form(fit, X, y):
    expected = ss.certify(fit, X, y, rng=0).bound
    estimator = ss.GroupLassoClassifier(3, 0.05, tol=1e-6, weights=1, standardize=False).fit(X, y)
    frozen = make_pipeline(
        FrozenEstimator(StandardScaler().fit([[-1] * 12, [1] * 12])), FunctionTransformer(), estimator
    )
    for model, structure in [
        (estimator, None),
        (frozen, None),
        (linear([fit.coef], [fit.intercept]), GROUPS),
    ]:
        assert_allclose(ss.certify(model, X, y, structure=structure, rng=0).bound, expected)
    scaled = ss.solve(X * 7, y, GROUPS, 0.05, loss="logistic", standardize=True)
    ours, plain = (
        ss.certify(m, X * 7, y, structure=GROUPS, rng=0, method="rademacher")
        for m in (scaled, linear(scaled.coef, scaled.intercept))
    )
    assert ours.bound == plain.bound


@pytest.mark.parametrize(
    "structure", [ss.Wedge(), ss.Groups([range(4), range(2, 12)]), ss.SumOfGroups([range(12), range(2, 12)])]
)
def test_other_structures(structure, X, y):
    found = ss.certify(ss.solve(X, y, structure, 0.05, loss="logistic"), X, y, rng=0)
    assert found.training_error < found.bound < 0.25 and found.terms["rademacher_bound"] < 0.6


def test_linear_kernels_certify_as_groups(X, y):
    kernels = ss.Kernels([ss.kernels.Linear(columns=members) for members in GROUPS.members])
    fits = [ss.solve(X[:300], y[:300], structure, 0.05, loss="logistic", tol=1e-9) for structure in (kernels, GROUPS)]
    assert_allclose(
        *(ss.certify(fit, X[100:500], y[100:500], method="rademacher", sampled=False).bound for fit in fits),
        rtol=1e-5,
    )


def test_what_applies_does_not_depend_on_the_coefficients(X, y):
    assert ss.certify(linear(np.eye(12)[0]), X, y, structure=GROUPS, method="rademacher").terms["intercept"] > 0
    assert "vacuous" in repr(ss.certify(linear(np.zeros(12)), X, y, structure=GROUPS))
    free = ss.Groups(np.arange(12) // 3, {3: 0})
    assert "rademacher_bound" not in ss.certify(linear(np.eye(12)[0]), X, y, structure=free).terms


def test_rounding_never_helps():
    """The computed margins are all 1, but they are within rounding of 0."""
    y = np.resize([1, -1], 4000)
    X = np.c_[np.full(4000, 2.0**52) + y, np.full(4000, 2.0**52)]
    assert ss.certify(linear([1, -1], fit_intercept=False), X, y, structure=ss.L1()).is_vacuous


def test_refusals(fit, X, y):
    three = X[:, :3].argmax(1)
    cases = {
        "unpenalised.*positive weight": (
            fit,
            y,
            {"structure": ss.L1([0] + [1] * 11), "method": "rademacher"},
        ),
        "unbounded.*clip": (ss.solve(X, y, GROUPS, 0.1), y, {}),
        "unbounded.*zero_one": (fit, y, {"loss": "logistic"}),
        "outside y_range": (fit, y, {"loss": "squared", "y_range": (0, 1)}),
        "sample weights": (fit, y, {"sample_weight": np.ones(2000)}),
        "predicts labels, not the scores": (fit, y, {"loss": "squared", "y_range": (-1, 1)}),
        "more than two classes": (ss.GroupLassoClassifier().fit(X, three), three, {}),
        "'standardscaler'.*separate rows": (
            make_pipeline(StandardScaler(), ss.GroupLassoClassifier()).fit(X, y),
            y,
            {},
        ),
        "does not predict": (PoissonRegressor().fit(X, y + 1), y + 1, {"structure": GROUPS, "clip": 1}),
        "structure is needed": (LogisticRegression().fit(X, y), y, {}),
        "not the model's classes": (fit, (y > 0) * 1, {}),
        "delta": (fit, y, {"delta": 1}),
    }
    for message, (model, labels, options) in cases.items():
        with pytest.raises(ValueError, match=message):
            ss.certify(model, X, labels, **options)
