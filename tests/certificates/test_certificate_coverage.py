"""Each limit holds where the true risk is known, and the same test catches a version that cheats.

At delta = 0.5 a valid limit may miss half of the time, so a small loss of validity is not hidden by a small delta.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import structsparse as ss
from structsparse.certificates import cells, code, sequential
from structsparse.estimators.certified import additive, regressor

DELTA = 0.5


def is_valid(misses):
    """Whether so many misses are believable at a rate of DELTA."""
    return stats.binom.sf(sum(misses) - 1, len(misses), DELTA) > 0.005


def coin_flips(seed, n, d):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)), rng.permutation(np.r_[0, 1, rng.integers(2, size=n - 2)])


class Stump(ClassifierMixin, BaseEstimator):
    """The best single threshold; `seen` are rows from which it is chosen in place of those given to `fit`."""

    def __init__(self, seen=None):
        self.seen = seen

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        X, y = self.seen or (X, y)
        order = X.argsort(0)
        row, self.column_ = np.unravel_index((1 - 2 * y[order]).cumsum(0).argmax(), X.shape)
        self.threshold_ = X[order[row, self.column_], self.column_]
        return self

    def predict(self, X):
        return (X[:, self.column_] > self.threshold_).astype(int)

    def class_errors(self, shift=0):
        """On standard normal columns, of which the first is moved by `shift` in class 1."""
        return stats.norm.sf(self.threshold_), stats.norm.cdf(self.threshold_ - shift * (self.column_ == 0))


def exceeded(certificate, class_errors):
    return any(certificate.class_bounds[label] < error for label, error in enumerate(class_errors))


@pytest.mark.parametrize("leaks", [False, True])
def test_the_split_on_coin_flips_and_with_leaked_thresholds(leaks):
    misses = []
    for seed in range(100):
        X, y = coin_flips(seed, 50, 500)
        model = ss.CertifiedClassifier(Stump((X, y) if leaks else None), delta=DELTA).fit(X, y)
        misses.append([model.certificate_.bound < 0.5, exceeded(model.certificate_, model.estimator_.class_errors())])
    assert [is_valid(each) for each in np.transpose(misses)] == [not leaks] * 2


@pytest.mark.parametrize("refits", [False, True])
def test_the_default_model_on_coin_flips_and_refitted_on_all_rows(refits, monkeypatch):
    monkeypatch.setattr(additive, "ALPHAS", np.array([0.05]))  # a model that fits its rows, whatever they hold
    monkeypatch.setattr(additive, "FOLDS", 2)
    if refits:
        learn = ss.CertifiedClassifier._learn
        monkeypatch.setattr(ss.CertifiedClassifier, "_learn", lambda *a: learn(*a[:-1], np.arange(len(a[2].y))))
    models = [ss.CertifiedClassifier(delta=DELTA).fit(*coin_flips(seed, 20, 100)) for seed in range(24)]
    assert is_valid([model.certificate_.bound < 0.5 for model in models]) != refits
    assert is_valid([model.certificate_.balanced_bound < 0.5 for model in models]) != refits


def test_class_limits_with_a_rare_class_are_valid_and_not_idle():
    misses = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        y = (rng.random(600) < 0.15).astype(int)
        X = rng.standard_normal((600, 2)) + np.outer(y, [2, 0])
        model = ss.CertifiedClassifier(Stump(), delta=DELTA).fit(X, y)
        errors = model.estimator_.class_errors(2)
        misses.append([model.certificate_.bound < np.dot([0.85, 0.15], errors), exceeded(model.certificate_, errors)])
    assert all(is_valid(each) and each.mean() > 0.2 for each in np.transpose(misses))


def test_the_limits_of_many_classes_hold_at_once():
    rates = np.linspace(0.1, 0.5, 6)
    model = SimpleNamespace(predict=lambda X: X[:, 0])
    misses = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        y = rng.integers(6, size=600)
        X = ((y + (rng.random(600) < rates[y])) % 6)[:, None]
        misses.append(exceeded(ss.certify(model, X, y, method="holdout", loss="zero_one", delta=DELTA), rates))
    assert is_valid(misses) and np.mean(misses) > 0.2


def test_limits_from_training_rows_need_their_union_term(monkeypatch):
    """Every model errs on half of each class; the best of 4000 columns looks far better."""
    problems = []
    for seed in range(12):
        X, y = coin_flips(seed, 24, 4000)
        X = np.sign(X)
        coef = np.eye(1, 4000, ((2 * y - 1) @ X).argmax())[0]
        model = SimpleNamespace(coef_=coef, intercept_=0, fit_intercept=False, classes_=np.array([0, 1]))
        problems.append((model, X, y))

    def misses(method):
        options = {"structure": ss.L1(), "method": method, "delta": DELTA, "sampled": False}
        return [exceeded(ss.certify(*problem, **options), [0.5, 0.5]) for problem in problems]

    assert is_valid(misses("sparse")) and is_valid(misses("rademacher"))
    monkeypatch.setattr(cells, "cell_nats", lambda *_: 0)
    assert not is_valid(misses("sparse"))


def test_balanced_cards_on_coin_flips_need_their_code(monkeypatch):
    """Cards that were found as if their code were free overfit the most. The true limit has to cover even those."""
    problems = [(np.sign(X), y) for X, y in (coin_flips(seed, 30, 100) for seed in range(9))]
    with monkeypatch.context() as patch:
        patch.setattr("structsparse.certificates.search.EFFORT", 1e5)
        patch.setattr(code.Code, "nats", lambda *_: 0.0)
        cards = [ss.fit_certified(X, y, ss.L1(), objective="balanced", delta=DELTA, max_columns=4) for X, y in problems]
    assert not is_valid([card.certificate.bound < 0.5 for card in cards])
    paid = [ss.certify(card, *problem, delta=DELTA) for card, problem in zip(cards, problems, strict=True)]
    assert is_valid([each.bound < 0.5 for each in paid]) and {each.loss for each in paid} == {"mean class error"}


class Interpolator(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(X, y, rcond=None)[0]
        return self

    def predict(self, X):
        return X @ self.coef_


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("refits", [False, True])
def test_the_sequential_bound_on_coin_flips_and_refitted_on_all_rows(loss, refits, monkeypatch):
    """Any prediction in [0, 1] has the absolute error 1/2 there, and a squared error of 1/4 or more."""
    misses = []
    for seed in range(20):
        X, y = coin_flips(seed, 50, 200)
        if refits:
            fitted = Interpolator().fit(X, y)
            monkeypatch.setattr(regressor.CertifiedRegressor, "_unfitted", lambda *_, fitted=fitted: fitted)
            fitted.fit = lambda X, y: None
        model = ss.CertifiedRegressor(Interpolator(), y_range=(0, 1), loss=loss, delta=DELTA).fit(X, y)
        spread = np.mean((model.predict(coin_flips(100 + seed, 300, 200)[0]) - 0.5) ** 2)
        misses.append(model.certificate_.bound < (0.5 if loss == "absolute" else 0.25 + spread))
    assert is_valid(misses) != refits


@pytest.mark.parametrize(("scale", "slack"), [(0.02, 0.04), (1, 0.12)])
def test_the_sequential_limit_where_each_risk_depends_on_the_past(scale, slack):
    margins = []
    for draws in np.random.default_rng(0).random((200, 150)).tolist():
        risks, losses = [0.5 * scale], []
        for draw in draws:
            losses.append(float(draw < risks[-1]))
            risks.append(scale * (0.1 if losses[-1] else 0.9))
        margins.append(sequential.sequential_limit(np.array(losses), DELTA) - np.mean(risks[:-1]))
    assert is_valid(np.less(margins, 0)) and np.mean(margins) < slack
