"""Rows that are not independent: units with several rows, tables that repeat them, and a model's own rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

import structsparse as ss
from structsparse._matrix.data import Data
from structsparse._matrix.fingerprint import Fingerprint
from structsparse._matrix.repeats import checked_row_groups
from structsparse.estimators.certified import additive
from structsparse.inference.halves import Race


def clinic(seed=0, patients=60, most=8):
    """Each patient's outcome is a coin flip, which a model can only learn by heart."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(patients), rng.integers(1, most + 1, patients)))
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 90, patients)[who],
            "height": rng.normal(170, 9, patients).round(1)[who],
            "weight": rng.normal(75, 12, patients).round(1)[who],
            "pulse": rng.normal(70, 1, len(who)),
        }
    )
    return table, rng.integers(2, size=patients)[who], who


X, Y, WHO = clinic()
FIT = ss.solve(*clinic(1)[:2], ss.L1(), 0.01, loss="logistic")
CALLS = {
    "classifier": lambda **groups: ss.CertifiedClassifier(DummyClassifier()).fit(X, Y, **groups).certificate_,
    "regressor": lambda **groups: (
        ss.CertifiedRegressor(KNeighborsRegressor(1), y_range=(0, 1)).fit(X, Y, **groups).certificate_
    ),
    "holdout": lambda **groups: ss.certify(FIT, X, Y, method="holdout", **groups),
    "stability": lambda **groups: ss.stability_selection(X, Y, ss.L1(), pairs=1, rng=0, **groups),
    "auto": lambda **groups: ss.certify(FIT, X, Y, rng=0, **groups),
    "sparse": lambda **groups: ss.certify(FIT, X, Y, method="sparse", **groups),
    "scorecard": lambda **groups: ss.fit_certified(X / 200, Y, ss.L1(), max_columns=1, **groups).certificate,
}


@pytest.mark.parametrize("name", CALLS)
def test_repeated_units_are_refused_until_they_are_named(name):
    call = CALLS[name]
    with pytest.raises(ValueError, match=rf"'age', 'height', 'weight' with.*row_groups=np.arange\({len(Y)}\)"):
        call()
    assert call(row_groups=np.arange(len(Y))).assumptions[0].startswith("the rows are")
    if name in ("auto", "sparse", "scorecard"):
        with pytest.raises(ValueError, match="needs independent rows"):
            call(row_groups=WHO)
    else:
        assert "the row groups are independent" in repr(call(row_groups=[f"p{k}" for k in WHO]))
    for bad, message in (WHO[1:], "one entry per"), ([None, *WHO[1:]], "missing label"), (X, "one-dimensional"):
        with pytest.raises(ValueError, match=f"row_groups.*{message}"):
            call(row_groups=bad)


REPEATED = {
    "array": lambda rng: X.to_numpy(),
    "lists with text": lambda rng: X.assign(ward="north").to_numpy().tolist(),
    "polars with gaps": lambda rng: pl.from_pandas(X.assign(age=X["age"].where(WHO % 9 > 0))),
    "sparse": lambda rng: sparse.csr_array(X.to_numpy()),
    "standardised": lambda rng: StandardScaler().fit_transform(X).astype(np.float32),
    "with derived columns": lambda rng: X.assign(square=X["age"] ** 2, index=X["weight"] / X["height"] ** 2),
    "wide": lambda rng: np.c_[rng.standard_normal((len(X), 2000)), X],
    "tall, two rows each": lambda rng: rng.permutation(np.tile(rng.standard_normal((20_000, 3)), (2, 1))),
    "with a yes or no": lambda rng: np.c_[rng.integers(2, size=60), rng.standard_normal((60, 3))][WHO],
    "resampled": lambda rng: rng.standard_normal((300, 5))[rng.integers(300, size=300)],
}


@pytest.mark.parametrize("make", REPEATED.values(), ids=REPEATED)
def test_repeats_are_found_in_any_form(make, rng):
    table = make(rng)
    with pytest.raises(ValueError, match="not independent"):
        checked_row_groups(None, table, np.shape(table)[0])


def body_sizes(rng, n):
    height = rng.normal(170, 9, n).round()
    weight = (height - 100 + rng.normal(0, 9, n)).round()
    return np.c_[height, weight, weight / height**2, np.sqrt(height * weight), weight - height]


def harmonics(rng, n):
    angles = np.outer(rng.integers(52, size=n), [1, 2, 3]) * 2 * np.pi / 52
    return np.c_[np.sin(angles), np.cos(angles)]


ORDINARY = {
    "scores": lambda rng, n: rng.integers(20, size=(n, 3)),
    "rounded and collinear": lambda rng, n: (rng.standard_normal((n, 1)) + rng.normal(0, 0.02, (n, 6))).round(1),
    "rounded sums": lambda rng, n: (rng.normal(0, 5, (n, 2)) @ [[1, 0, 1, 1], [0, 1, 1, -2]]).round(),
    "one-hot": lambda rng, n: np.eye(30)[rng.integers(30, size=n)],
    "sparse": lambda rng, n: sparse.csr_array(rng.standard_normal((n, 20)) * (rng.random((n, 20)) < 0.05)),
    "ratios": body_sizes,
    "products": lambda rng, n: PolynomialFeatures(3).fit_transform(rng.integers(1, 11, (n, 3))),
    "splines": lambda rng, n: SplineTransformer(6).fit_transform(rng.integers(20, 70, (n, 2))),
    "orthogonal polynomials": lambda rng, n: np.polynomial.legendre.legvander(rng.integers(-10, 10, n) / 10, 6),
    "harmonics": harmonics,
    "nested levels": lambda rng, n: np.char.add(["a", "b", "c"], rng.integers(40, size=(n, 1)).astype(str)),
    "a few copied rows": lambda rng, n: rng.standard_normal((n, 5))[np.arange(n) % (n - n // 20)],
    "images": lambda rng, n: np.zeros((n, 2, 2)),
}


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_tables_pass(make, n, rng):
    assert checked_row_groups(None, make(rng, n), n) is None


def visits(rng, patients=80, each=12):
    """Only the identifier and the age are the same at each visit."""
    who = rng.permutation(np.repeat(np.arange(patients), each))
    table = pd.DataFrame({"age": rng.integers(20, 90, patients)[who], "pulse": rng.normal(70, 9, len(who))})
    return table, who


OUTCOMES = {
    "classes": lambda rng, who: rng.choice(["ill", "well", "unknown"], who.max() + 1)[who],
    "a rare class": lambda rng, who: who % 19 == 5,
    "cases first": lambda rng, who: pd.Series(who < who.max() // 2),
    "a few changes": lambda rng, who: rng.integers(2, size=who.max() + 1)[who] ^ (rng.random(len(who)) < 0.02),
    "numbers": lambda rng, who: rng.standard_normal(who.max() + 1)[who],
    "responses": lambda rng, who: rng.standard_normal((who.max() + 1, 2))[who],
    "survival": lambda rng, who: ss.Survival(rng.exponential(size=who.max() + 1)[who], who % 2),
}


@pytest.mark.parametrize("shape", [(80, 12), (20_000, 2), (70, 400)])
@pytest.mark.parametrize("kind", [str, int, float])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_an_identifier_whose_rows_share_their_y_is_named(outcome, kind, shape, rng):
    table, who = visits(rng, *shape)
    table["patient"] = who.astype(kind)
    with pytest.raises(ValueError, match=r"column 'patient' has many small levels.*Pass row_groups"):
        checked_row_groups(None, table, len(who), OUTCOMES[outcome](rng, who))


@pytest.mark.parametrize("method", ["auto", "holdout"])
def test_certify_looks_for_an_identifier(method, rng):
    table, who = visits(rng)
    table["patient"] = who
    fit = ss.solve(table + 0.5, table["pulse"] > 70, ss.L1(), 0.1, loss="logistic")
    with pytest.raises(ValueError, match="column 'patient'"):
        ss.certify(fit, table, who % 3 == 0, method=method)


@pytest.mark.parametrize(
    "fit",
    [
        ss.CertifiedClassifier().fit,
        ss.CertifiedRegressor(y_range=(0, 1)).fit,
        lambda X, y: ss.stability_selection(X, y, ss.L1()),
    ],
)
def test_a_text_identifier_gets_no_bound(fit, rng):
    table, who = visits(rng)
    table["patient"] = [f"P{k}" for k in who]
    with pytest.raises(ValueError, match=r"column 'patient'.*row_groups"):
        fit(table, rng.integers(2, size=80)[who])


EFFECTS = {
    "none": lambda rng, x: rng.integers(2, size=len(x)),
    "a rare class": lambda rng, x: rng.random(len(x)) < 0.01,
    "a threshold": lambda rng, x: x > 30,
    "the last level": lambda rng, x: x == x.max(),
    "a band": lambda rng, x: abs(x - 30) < 9,
    "a line": lambda rng, x: 2 * x,
    "a parabola": lambda rng, x: (x - 30) ** 2,
    "strong and erratic": lambda rng, x: rng.standard_normal(60)[x] + rng.standard_normal(len(x)) > 0,
}


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize("effect", EFFECTS.values(), ids=EFFECTS)
def test_a_column_with_an_effect_on_y_is_no_identifier(effect, n, rng):
    x = rng.integers(60, size=n)
    y = effect(rng, x)
    order = np.argsort(y, kind="stable")
    assert checked_row_groups(None, np.c_[x, x**2, rng.integers(9, size=n)][order], n, y[order]) is None


def test_the_noise_in_a_steep_effect_is_not_erratic(rng):
    for _ in range(300):
        x = rng.integers(30, size=400)
        assert checked_row_groups(None, x, 400, 0.6 * (x - 15) + rng.logistic(size=400) > 0) is None


def test_a_factor_with_large_levels_may_fix_y(rng):
    grade = rng.integers(20, size=3000)
    assert checked_row_groups(None, grade.astype(str), 3000, rng.random(20)[grade]) is None


def kl_limit(losses, delta):
    mean = np.mean(losses)

    def excess(p):
        return len(losses) * (special.rel_entr(mean, p) + special.rel_entr(1 - mean, 1 - p)) + np.log(delta)

    return optimize.brentq(excess, mean, 1 - 1e-15)


def test_the_limits_are_those_of_the_groups_means():
    y = Y ^ (X["pulse"] > 71).to_numpy()  # so that a patient may have both classes
    wrong = pd.Series(FIT.predict(X) != y)
    found = ss.certify(FIT, X, y, method="holdout", row_groups=WHO)
    assert_allclose(found.bound, kl_limit(wrong.groupby(WHO).mean(), 0.05), rtol=1e-6)
    for label, limit in found.class_bounds.items():
        assert_allclose(limit, kl_limit(wrong[y == label].groupby(WHO[y == label]).mean(), 0.025), rtol=1e-6)
    assert (found.n, found.n_row_groups, len(found.class_bounds)) == (len(y), 60, 2) and "new patient" in found.verdict

    line = ss.solve(*clinic(1)[:2], ss.L1(), 0.01)
    found = ss.certify(line, X, y, method="holdout", loss="absolute", clip=2, row_groups=WHO)
    losses = pd.Series(np.abs(line.predict(X) - y) / 2).groupby(WHO).mean()
    assert_allclose([found.bound, found.training_error], [2 * kl_limit(losses, 0.05), 2 * losses.mean()], rtol=1e-6)


def test_a_model_without_a_list_of_classes_gets_no_class_limits():
    class Rule:
        def predict(self, X):
            return (X["age"] > 50).astype(int)

    assert ss.certify(Rule(), X, Y, method="holdout", loss="zero_one", row_groups=WHO).class_bounds == {}


@pytest.mark.parametrize("is_named", [True, False])
def test_the_limits_hold_for_a_new_patient_only_if_whole_patients_are_split(is_named):
    """Every model errs on half of the new patients, and at delta = 0.5 a limit may miss half of the time."""
    misses = []
    for seed in range(25):
        table, y, who = clinic(seed, 40)
        groups = who if is_named else np.arange(len(y))
        classifier = ss.CertifiedClassifier(KNeighborsClassifier(1), delta=0.5)
        regressor = ss.CertifiedRegressor(KNeighborsRegressor(1), y_range=(0, 1), delta=0.5)
        first, second = (model.fit(table.to_numpy(), y, row_groups=groups) for model in (classifier, regressor))
        misses.append(
            np.array([first.certificate_.bound, first.certificate_.balanced_bound, second.certificate_.bound]) < 0.5
        )
        assert second.weights_.sum() == pytest.approx(1)
    assert ((stats.binom.sf(np.sum(misses, 0) - 1, 25, 0.5) > 0.005) == is_named).all()


def test_the_default_learner_validates_on_whole_groups(monkeypatch):
    calls = []
    deal = additive._validation_rows
    monkeypatch.setattr(additive, "_validation_rows", lambda *given: calls.append(given) or deal(*given))
    model = ss.CertifiedClassifier().fit(X, Y, row_groups=WHO)
    is_held = np.isin(np.arange(len(Y)), model.holdout_rows_)
    assert not set(WHO[is_held]) & set(WHO[~is_held]) and len(set(WHO[is_held])) == 18
    ((strata, groups),) = calls
    assert sorted(np.bincount(groups)) == sorted(np.unique(WHO[~is_held], return_counts=True)[1])
    assert all(not set(groups[held]) & set(groups[~held]) for held in deal(strata, groups))
    # The last class lies in two groups of one fold, which therefore always train.
    strata = np.array([0] * 20 + [1] * 6 + [2] * 8)
    groups = np.r_[np.arange(26), [20] * 4, [25] * 4]
    assert all(set(strata[~held]) == {0, 1, 2} for held in deal(strata, groups))


def test_a_short_y_is_not_blamed_on_the_groups():
    with pytest.raises(ValueError, match=r"^y must have one entry per row"):
        ss.certify(FIT, X, Y[1:], method="holdout", row_groups=WHO)


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="row_groups names one group"):
        CALLS["classifier"](row_groups=np.zeros(len(Y)))
    with pytest.raises(ValueError, match="too few row groups"):
        CALLS["stability"](row_groups=WHO % 3)


def test_half_samples_hold_whole_groups(monkeypatch):
    seen = []
    on = Race.on
    monkeypatch.setattr(Race, "on", lambda self, rows: seen.append(rows) or on(self, rows))
    ss.stability_selection(X, Y, ss.L1(), loss="logistic", row_groups=WHO, pairs=1, rng=0)
    for rows in seen:
        assert_array_equal(np.sort(rows), np.flatnonzero(np.isin(WHO, WHO[rows])))
    assert not set(WHO[seen[0]]) & set(WHO[seen[1]])
    assert len({(len(set(WHO[rows])), len(set(WHO[rows][Y[rows] == 1]))) for rows in seen}) == 1


def test_dask_columns_are_computed_with_their_table():
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(X.assign(y=Y, who=WHO), npartitions=3)
    found = ss.certify(FIT, lazy[list(X)], lazy["y"], method="holdout", row_groups=lazy["who"])
    assert found.bound == CALLS["holdout"](row_groups=WHO).bound


def noise(seed, n=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.standard_normal((n, 6)), columns=list("abcdef")), rng.integers(2, size=n)


def classifier():
    return ss.GroupLassoClassifier(alpha=0.02)


MODELS = {
    "Fit": lambda X, y: pickle.loads(pickle.dumps(ss.solve(X, y, ss.L1(), 0.02, loss="logistic"))),
    "Path": lambda X, y: ss.path(X, y, ss.L1(), loss="logistic", n_alphas=3),
    "orthonormal": lambda X, y: ss.solve(
        X, y, ss.Groups([0, 0, 1, 1, 2, 2]), 0.02, loss="logistic", standardize="groups"
    ),
    "sparse": lambda X, y: ss.solve(sparse.csc_array(X.to_numpy()), y, ss.L1(), 0.02, loss="logistic"),
    "kernels": lambda X, y: ss.solve(X, y, ss.Kernels([ss.kernels.Linear()]), 0.02, loss="logistic"),
    "card": lambda X, y: ss.fit_certified(X, y, ss.L1(), max_columns=1),
    "estimator": lambda X, y: classifier().fit(X, y),
    "pipeline": lambda X, y: make_pipeline(StandardScaler(), "passthrough", classifier()).fit(X, y),
    "search": lambda X, y: GridSearchCV(make_pipeline(StandardScaler(), classifier()), {}, cv=2).fit(X, y),
    "frozen": lambda X, y: FrozenEstimator(classifier().fit(X, y)),
    "certified": lambda X, y: ss.CertifiedClassifier(DummyClassifier()).fit(X, y),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_holdout_refuses_the_models_own_rows(name, rng):
    (old, y), (new, new_y) = noise(0), noise(1)
    model = MODELS[name](old, y)
    ss.certify(model, new, new_y, method="holdout")
    both, labels = pd.concat([old, new], ignore_index=True), np.r_[y, new_y]
    for rows in np.arange(120), rng.permutation(120), np.arange(40, 55), np.arange(110, 240):
        with pytest.raises(ValueError, match="rows that it was fitted on"):
            ss.certify(model, both.iloc[rows], labels[rows], method="holdout")


def test_own_rows_of_a_table_with_factors_and_of_a_path_on_covariances(rng):
    table, y = noise(0, 6000)
    towns = table[:200].assign(town=rng.choice(["Ely", "Rye"], 200))
    path = ss.path(table, y, ss.L1())
    for model, rows in (path, table), (ss.GroupLasso(alpha=0.1).fit(towns, y[:200]), towns):
        with pytest.raises(ValueError, match="rows that it was fitted on"):
            ss.certify(model, rows, y[: len(rows)], method="holdout", y_range=(0, 1))


@pytest.mark.parametrize("columns", [1, 4, 8, 12, 16, 24])
def test_new_rows_of_discrete_data_may_coincide(columns, rng):
    for old, new in (30, 30), (400, 20), (400, 400), (5000, 100), (50, 5000):
        seen, unseen = (rng.random((n, columns)) < 0.3 for n in (old, new))
        in_order = seen[np.lexsort(seen.T)]
        for rows in seen, in_order, np.unique(seen, axis=0):
            assert not Fingerprint.of(Data.of(rows)).recognised(Data.of(unseen))
        if columns >= 8 and old >= 400:
            assert Fingerprint.of(Data.of(seen, keep_bytes=True)).recognised(Data.of(sparse.csr_array(seen)))
