"""What an estimator chooses by default depends on no column's units, no order of the rows and no group's size."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn import config_context
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import structsparse as ss
from structsparse.estimators.alpha_grid import standard_error
from structsparse.estimators.splits import draw_splits

FIXED = [ss.GroupLasso, ss.GroupLassoClassifier, ss.GroupLassoCox]
CROSS_VALIDATED = [ss.GroupLassoCV, ss.GroupLassoClassifierCV, ss.GroupLassoCoxCV]
NUMBERS = ["dose", "age", "idle", "spare"]
N = 180


def sample(kind, seed=0):
    """A table, a y for this kind of estimator, and the order in which a file would be sorted by outcome."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((N, 4)), columns=NUMBERS)
    table["site"] = rng.choice(list("abcd"), N)
    signal = (table["dose"] - 0.7 * table["age"] + (table["site"] == "a")).to_numpy()
    noisy = signal + rng.standard_normal(N)
    if "Cox" in kind.__name__:
        return table, ss.Survival(np.exp(-noisy), rng.random(N) < 0.7), np.argsort(noisy)
    return table, np.digitize(noisy, [-0.5, 1]) if "Classifier" in kind.__name__ else noisy, np.argsort(noisy)


def in_other_units(table, seed):
    rng = np.random.default_rng(seed)
    other = table.copy()
    other[NUMBERS] = (table[NUMBERS] + rng.uniform(-50, 50, 4)) * 10.0 ** rng.uniform(-6, 6, 4)
    return other


def answers(model, table):
    if hasattr(model, "predict_survival_function"):
        return model.predict_survival_function(table, [0.5, 2])
    return getattr(model, "predict_proba", model.predict)(table)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", FIXED + CROSS_VALIDATED)
def test_units_change_no_selection_and_no_prediction(kind, seed):
    table, y, _ = sample(kind, seed)
    other = in_other_units(table, seed)
    model, converted = kind().fit(table, y), kind().fit(other, y)
    assert {"dose", "age"} <= set(model.selected_groups_)
    assert converted.selected_groups_ == model.selected_groups_
    assert_allclose(answers(converted, other), answers(model, table), atol=1e-4)
    assert_allclose(converted.feature_importances_, model.feature_importances_, atol=1e-4)


@pytest.mark.parametrize("kind", FIXED)
def test_sorting_changes_no_fit_at_a_fixed_alpha(kind):
    table, y, order = sample(kind)
    model, by_outcome = kind().fit(table, y), kind().fit(table.iloc[order], y[order])
    assert by_outcome.selected_groups_ == model.selected_groups_
    assert_allclose(answers(by_outcome, table), answers(model, table), atol=1e-4)


@pytest.mark.parametrize("kind", CROSS_VALIDATED)
def test_sorting_changes_cross_validation_no_more_than_a_seed(kind):
    table, y, order = sample(kind)
    seeds = [kind(random_state=seed).fit(table, y) for seed in range(6)]
    by_outcome = kind().fit(table.iloc[order], y[order])
    for read in (lambda model: model.cv_mean_[:100], lambda model: answers(model, table)):
        usual = np.array([read(model) for model in seeds])
        assert np.abs(read(by_outcome) - usual.mean(0)).max() <= 1.5 * np.ptp(usual, axis=0).max()
    assert all(by_outcome.selected_groups_.count(name) for name in ("dose", "age", "site"))


def test_stability_selection_follows_the_same_principle():
    table, y, order = sample(ss.GroupLasso)

    def frequencies(table, y, seed=0):
        return ss.stability_selection(table, y, ss.L1(), pairs=20, rng=seed).frequencies

    seeds = np.array([frequencies(table, y, seed) for seed in range(5)])
    assert_array_equal(frequencies(in_other_units(table, 0), y), seeds[0])
    assert np.abs(frequencies(table.iloc[order], y[order]) - seeds.mean(0)).max() <= 1.5 * np.ptp(seeds, axis=0).max()


def test_the_default_is_the_lasso_on_scaled_columns_over_shuffled_folds():
    table, y, _ = sample(ss.GroupLassoCV)
    X = table[NUMBERS].to_numpy() * [1, 1e3, 1e-3, 7]
    model = ss.GroupLassoCV(cv=3).fit(X, y)
    folds = KFold(3, shuffle=True, random_state=0)
    assert_array_equal(model.cv_scores_, ss.GroupLassoCV(cv=folds).fit(X, y).cv_scores_)
    peer = LassoCV(alphas=[model.alpha_], tol=1e-12).fit(X / X.std(0), y)
    assert_allclose(model.coef_ * X.std(0), peer.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 1, 1, 1, 2]),
        ({"groups": ss.L1()}, [1, 1, 1, 1, 2]),
        ({"groups": ss.L1(), "weights": 1}, [1, 1, 1, 1, 1]),
        ({"groups": ss.L1([1, 2, 1, 1, 1])}, [1, 2, 1, 1, 1]),
        ({"weights": 1}, [1, 1, 1, 1, 1]),
        ({"weights": 3}, [3, 3, 3, 3, 3]),
        ({"weights": {"age": 0}}, [1, 0, 1, 1, 2]),
        ({"weights": (1, {"age": 0})}, [1, 0, 1, 1, 1]),
        ({"groups": {"all": NUMBERS}, "uncovered": "singletons"}, [2, 2]),
        ({"groups": {"all": NUMBERS}, "uncovered": "singletons", "weights": {"all": 0}}, [0, 2]),
        ({"groups": {"all": NUMBERS}, "uncovered": "singletons", "weights": 1}, [1, 1]),
        ({"groups": {"all": NUMBERS}, "uncovered": "unpenalized"}, [2, 0]),
        ({"groups": ss.SparseGroups(list("aaaab"), 0.5)}, [2, 2]),
        ({"groups": ss.SumOfGroups([[0, 1, 2, 3], [0, 4]])}, [2, 5**0.5]),
        ({"groups": ss.SumOfGroups([[0, 1, 2, 3], [0, 4]]), "weights": 1}, [1, 1]),
    ],
    ids=str,
)
def test_a_group_without_a_weight_gets_the_root_of_its_size(options, expected):
    table, y, _ = sample(ss.GroupLasso)
    assert_allclose(ss.GroupLasso(**options).fit(table, y).structure_.weights, expected)


def test_a_gene_set_is_as_large_as_its_members_that_match(tmp_path):
    table, y, _ = sample(ss.GroupLasso)
    (tmp_path / "sets.gmt").write_text("a\tna\tdose\tage\tlost\tgone\nb\tna\tage\tidle\tspare\n")
    with pytest.warns(UserWarning, match="lost"):
        model = ss.GroupLasso(ss.Groups.from_gmt(tmp_path / "sets.gmt")).fit(table[NUMBERS], y)
    assert_allclose(model.structure_.weights**2, [2, 3])


@pytest.mark.parametrize("groups", [ss.Groups(list("aabbc"), "sqrt_size"), ss.L1([1, 2, 1, 1, 1])], ids=repr)
def test_weights_of_one_do_not_silently_yield_to_those_of_a_structure(groups):
    with pytest.raises(ValueError, match="already a structure"):
        ss.GroupLasso(groups, weights=1).fit(*sample(ss.GroupLasso)[:2])


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({}, "multinomial"),
        ({"groups": lambda names: ss.Euclidean()}, "multinomial"),
        ({"groups": lambda names: ss.Wedge()}, "logistic"),
        ({"groups": ss.SparseGroups(list("aabb"), 0.5)}, "multinomial"),
        ({"groups": ss.Kernels([ss.kernels.Linear()])}, "logistic"),
        ({"alpha": "bic"}, "multinomial"),
        ({"multi_class": "ovr"}, "logistic"),
        ({"loss": "smooth_hinge"}, "smooth_hinge"),
    ],
)
def test_three_classes_are_multinomial_where_that_is_possible(options, loss):
    table, y, _ = sample(ss.GroupLassoClassifier)
    model = ss.GroupLassoClassifier(**options).fit(table[NUMBERS], y)
    assert model.fits_[0].loss == loss and model.score(table[NUMBERS], y) > 0.5
    assert ss.GroupLassoClassifier().fit(table, y, 1.0 * (y > 0)).coef_.shape == (1, 8)


def test_cox_cross_validation_keeps_the_size_of_an_effect(rng):
    X = rng.standard_normal((600, 4))
    y = ss.Survival(rng.exponential(np.exp(-X[:, 0])), rng.random(600) < 0.8)
    model = ss.GroupLassoCoxCV().fit(X, y)
    assert model.coef_[0] == pytest.approx(1, abs=0.2)
    folds = StratifiedKFold(shuffle=True, random_state=0)
    assert_array_equal(model.cv_scores_, ss.GroupLassoCoxCV(scoring="neg_deviance", cv=folds).fit(X, y).cv_scores_)


@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize(("cv", "count"), [(None, 60), (4, 60), (None, 3000)])
def test_folds_keep_groups_of_rows_whole(cv, count, stratify):
    patients = np.repeat(np.arange(count), 3)
    y = (patients < count / 3).astype(int)

    def tested(seed):
        names = np.char.add("patient ", patients.astype(str))
        return [split.test for split in draw_splits(cv, y, y, stratify, {"groups": names}, seed)]

    folds = tested(np.random.default_rng(0))
    assert len(folds) == (cv or 5)
    assert sorted(np.concatenate([np.unique(patients[rows]) for rows in folds])) == list(range(count))
    assert not stratify or all(y[rows].mean() == pytest.approx(1 / 3) for rows in folds)
    assert_array_equal(tested(1)[0], tested(1)[0])
    assert not np.array_equal(tested(1)[0], tested(2)[0])


@pytest.mark.parametrize("kind", CROSS_VALIDATED)
def test_few_groups_of_rows_give_few_folds(kind):
    table, y, _ = sample(kind)
    assert len(kind().fit(table, y, row_groups=np.arange(N) % 3).cv_scores_) == 3
    with pytest.raises(ValueError, match="row_groups has 1 different"):
        kind().fit(table, y, row_groups=np.zeros(N))
    with pytest.raises(ValueError, match="random_state must be"):
        kind(random_state="seed").fit(table, y)


@pytest.mark.parametrize("kind", [*FIXED, *CROSS_VALIDATED, ss.MultipleKernelRegressor])
def test_a_fitted_offset_is_never_dropped(kind, rng):
    table, y, _ = sample(kind)
    X = table[NUMBERS]
    offset = rng.standard_normal((N, 3) if "Classifier" in kind.__name__ else N)
    model = kind().fit(X, y, offset=offset)
    for name in ("predict", "predict_proba", "decision_function", "predict_survival_function"):
        if method := getattr(model, name, None):
            assert_array_equal(method(X, offset=0), method(X, offset=0 * offset))
            with pytest.raises(ValueError, match=r"offset=0.*enable_metadata_routing"):
                method(X)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.score(X, y)
    assert_array_equal(kind().fit(X, y, offset=2).coef_, kind().fit(X, y, offset=0 * offset + 2).coef_)


def test_routing_takes_the_offset_to_fits_scores_and_predictions(rng):
    X = rng.standard_normal((400, 3))
    offset = -X[:, 0]  # it hides the effect from a score that lacks it
    counts = rng.poisson(np.exp(1 + X[:, 0] + offset))
    model = ss.GroupLasso(loss="poisson")
    by_hand = [
        model.fit(X[train], counts[train], offset=offset[train]).score(X[test], counts[test], offset=offset[test])
        for train, test in KFold().split(X)
    ]
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), model)
        routes_into_pipelines = Version(sklearn.__version__) >= Version("1.8")  # for scores, whatever the estimator
        for each in [model, pipeline] if routes_into_pipelines else [model]:
            assert_allclose(cross_val_score(each, X, counts, params={"offset": offset}), by_hand)
        search = GridSearchCV(model, {"alpha": [5, 0.01]}, error_score="raise").fit(X, counts, offset=offset)
        assert search.best_estimator_.coef_[0] == pytest.approx(1, abs=0.1)
        assert pipeline.fit(X, counts, offset=offset).predict(X, offset=offset).mean() == pytest.approx(counts.mean())
        nested = cross_val_score(ss.GroupLassoCV(loss="poisson"), X, counts, cv=2, params={"offset": offset})
        assert nested.min() > -0.1


def test_scikit_learn_cuts_a_survival():
    table, y, _ = sample(ss.GroupLassoCox)
    y = ss.Survival(y.time, y.event, strata=np.arange(N) % 2)
    plain = np.column_stack([y.time, y.event, np.arange(N) % 2])
    model = ss.GroupLassoCox()
    assert_array_equal(cross_val_score(model, table, y), cross_val_score(model, table, plain))
    assert GridSearchCV(model, {"alpha": [5, 0.01]}, error_score="raise").fit(table, y).best_params_ == {"alpha": 0.01}
    train, test, known, held_out = train_test_split(table, y, random_state=0)
    assert ss.GroupLassoCoxCV().fit(train, known).score(test, held_out) > 0.7


@pytest.mark.parametrize("kind", [ss.GroupLasso, ss.GroupLassoCV])
def test_dask_inputs_come_from_one_computation(kind, rng):
    dask = pytest.importorskip("dask")
    da = pytest.importorskip("dask.array")
    rows = np.c_[rng.standard_normal((60, 3)), rng.uniform(1, 2, 60), np.arange(60) % 6]
    rows[:, 1] = 2 * rows[:, 0] + rows[:, 2] + 0.3 * rows[:, 1]
    lazy = da.from_delayed(dask.delayed(lambda: rng.permutation(rows))(), rows.shape, float)  # a new order each time
    models = []
    for each in lazy, rows:
        more = {"row_groups": each[:, 4]} if kind is ss.GroupLassoCV else {}
        models.append(kind().fit(each[:, :1], each[:, 1], each[:, 3], offset=each[:, 2], **more))
    assert_allclose(models[0].coef_, models[1].coef_, 1e-6)
    assert models[0].score(lazy[:, :1], lazy[:, 1], lazy[:, 3], offset=lazy[:, 2]) > 0.95
    found, expected = (models[0].predict(each[:, :1], offset=each[:, 2]) for each in (lazy, rows))
    assert_allclose(np.sort(found), np.sort(expected))


@pytest.mark.parametrize("kind", [ss.GroupLasso, ss.GroupLassoCV])
def test_responses_keep_their_names(kind):
    table, y, _ = sample(kind)
    Y = pd.DataFrame({"water": y, "fat": y[::-1]})
    model = kind().fit(table, Y)
    assert model.summary().outputs == model.refit(table, Y).summary().outputs == ("water", "fat")


@pytest.mark.parametrize("kind", FIXED)
def test_select_from_model_keeps_or_drops_a_factor_whole(kind):
    table, y, _ = sample(kind)
    table = in_other_units(table, 0)[["site", *NUMBERS]]
    selector = SelectFromModel(kind(alpha=0.15 if kind is ss.GroupLasso else 0.08)).fit(table, y)
    kept = selector.estimator_.selected_groups_
    assert selector.get_feature_names_out().tolist() == kept and "dose" in kept and "idle" not in kept
    assert_array_equal(selector.transform(table), table[kept].to_numpy(object))
    assert selector.estimator_.coef_.shape[-1] == 8


def test_one_huge_score_overflows_no_standard_error():
    assert_allclose(standard_error(np.array([[-1e200], [0.0]])), 5e199)


@pytest.mark.parametrize("kind", [ss.GroupLasso, ss.GroupLassoClassifier])
def test_survival_times_are_refused_by_the_other_estimators(kind):
    with pytest.raises(ValueError, match=r"(?i)cox"):
        kind().fit(*sample(ss.GroupLassoCox)[:2])
