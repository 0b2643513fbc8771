import pickle

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import structsparse as ss
import twins
from released import record

matplotlib.use("Agg")
AWKWARD = ["_hidden", r"$\frac{$", "<b>"]


@pytest.fixture
def ax():
    axes = Figure(figsize=(8, 4.5), layout="constrained").subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_path_names_its_largest_groups_literally(ax, rng):
    X = rng.standard_normal((100, 300))
    groups = ss.Groups({name: [j] for j, name in enumerate([*AWKWARD, *range(297)])})
    path = ss.path(X, twins.response(X, rng, "squared"), groups, n_alphas=20)
    assert ss.plots.path(path, ax) is ax
    assert set(legend(ax)[:3]) == set(AWKWARD) and len(legend(ax)) == 11 and legend(ax)[-1].endswith("others")
    assert_allclose(ax.lines[-10].get_ydata()[0], abs(path[-1].coef[AWKWARD.index(legend(ax)[0])]))


def test_cross_validation(ax, rng):
    X = rng.standard_normal((50, 6))
    model = ss.GroupLassoCV(n_alphas=8).fit(X, twins.response(X, rng, "squared"))
    curve, chosen = ss.plots.cross_validation(model, ax).lines
    assert_allclose(curve.get_ydata(), model.cv_scores_.mean(0))
    assert chosen.get_xdata()[0] == model.alpha_


def test_bounds(ax, rng):
    table = ss.bounds.compare(rng.standard_normal((50, 6)), ss.L1(), rng=0)
    assert [line.get_xdata()[0] for line in ss.plots.bounds(table, ax).lines] == [
        table.complexity.estimate,
        *sorted(table.bounds.values()),
    ]


def test_kernel_weights(ax, rng):
    X = rng.standard_normal((40, 30))
    kernels = {name: ss.kernels.Linear(columns=[j]) for j, name in enumerate([*AWKWARD, *range(27)])}
    ss.plots.kernel_weights(ss.MultipleKernelRegressor(kernels).fit(X, twins.response(X, rng, "squared")), ax)
    assert {label.get_text() for label in ax.get_yticklabels()[:3]} == set(AWKWARD) and len(ax.patches) == 21
    assert_allclose(sum(bar.get_width() for bar in ax.patches), 1)


def test_certificates(ax, rng):
    X = rng.standard_normal((500, 6))
    y = twins.response(X, rng, "logistic")
    bound, training, _ = ss.plots.certificates(
        ss.path(X, y, ss.L1(), loss="logistic", n_alphas=6), X, y, ax, rng=0
    ).lines
    assert (np.array(bound.get_ydata()) > training.get_ydata()).all()


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def dots(ax):
    """From the name of each row to its values."""
    found = {}
    for line in ax.lines[1:]:
        for value, place in line.get_xydata():
            found.setdefault(rows(ax)[round(place)], []).append(value)
    return found


@pytest.fixture
def patients(rng):
    table = pd.DataFrame({"stage": rng.choice(["I", "II", "III"], 150), "age": rng.normal(60, 10, 150)})
    risk = 1.5 * (table["stage"] == "III") + 0.1 * (table["age"] - 60)
    return table, np.column_stack([rng.exponential(np.exp(-risk)), rng.random(150) < 0.8])


@pytest.mark.parametrize("standardize", [True, "groups"])
@pytest.mark.parametrize("coefficients", [False, True])
def test_a_standardized_path_ignores_the_units(standardize, coefficients, rng):
    X = rng.standard_normal((80, 4))
    y = X @ [-3, 2, 0.5, 0.2] + rng.standard_normal(80)
    groups = ss.Groups(["big", "big", "small", "small"])
    fits = [ss.path(X * units, y, groups, standardize=standardize, n_alphas=6) for units in (1, [1e3, 1e3, 1e-3, 1])]
    plain, rescaled = (ss.plots.path(each, Figure().subplots(), coefficients=coefficients) for each in fits)
    assert legend(plain) == legend(rescaled) == ["big", "small"]
    assert_allclose(
        [line.get_ydata() for line in plain.lines], [line.get_ydata() for line in rescaled.lines], atol=1e-4
    )
    if coefficients:
        assert_allclose([line.get_ydata()[0] for line in plain.lines], fits[0][-1].coef * X.std(0))
        assert [line.get_color() for line in plain.lines] == ["C0", "C0", "C1", "C1"]


@pytest.mark.parametrize("n", [60, 3000])  # on rows, and on the folds' covariances
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_estimators_path_is_that_of_all_its_rows(n, fit_intercept, ax, rng):
    X = pd.DataFrame(rng.standard_normal((n, 4)) * [1, 10, 1, 1] + 1, columns=list("abcd"))
    y = 2 * X["c"] - 0.1 * X["b"] + np.sqrt(n) / 4 * rng.standard_normal(n)
    options = {"standardize": True, "fit_intercept": fit_intercept}
    weights = rng.uniform(1, 2, n)
    model = ss.GroupLassoCV(rule="1se", cv_tol=1e-12, **options).fit(X, y, weights)
    ss.plots.path(pickle.loads(pickle.dumps(model)), ax)
    *curves, chosen = ax.lines
    alphas = curves[0].get_xdata()
    assert chosen.get_xdata()[0] == model.alpha_ and alphas[0] < model.best_alpha_ and legend(ax)[0] == "c"
    expected = ss.path(X, y, ss.L1(), alphas=alphas, sample_weight=weights, tol=1e-12, **options)
    for name, curve in zip(legend(ax), curves, strict=False):
        assert_allclose(curve.get_ydata(), [fit.penalized_norms["abcd".index(name)] for fit in expected], atol=1e-4)


def test_a_path_over_factors_and_classes(ax, patients):
    table, outcomes = patients
    classes = np.digitize(outcomes[:, 0], [0.2, 1])
    model = ss.GroupLassoClassifierCV(standardize=True, cv=3).fit(table, classes)
    ss.plots.path(model, ax)
    assert legend(ax)[:2] == list(model.summary().groups) and "3 outputs" in ax.get_ylabel()
    at = list(ax.lines[0].get_xdata()).index(model.alpha_)
    assert_allclose([line.get_ydata()[at] for line in ax.lines[:2]], model.summary().group_norms, rtol=0.01)
    assert len(ss.plots.path(model.refit(table, classes), Figure().subplots()).lines) == 2


def test_a_path_to_alpha_zero_shows_it(ax, rng):
    X = rng.standard_normal((30, 2))
    ss.plots.path(ss.path(X, X[:, 0], ss.L1(), alphas=[1, 0.01, 0]), ax)
    assert ax.get_xlim() == (1, 0) and ax.get_xscale() == "symlog"


def test_released_pickles_plot(ax):
    for thing in pickle.loads((record.HERE / "version-1.pickle").read_bytes()).values():
        if isinstance(thing, ss.Path):
            assert ss.plots.path(thing, ax).get_ylabel() == "group norm"
        elif isinstance(thing, ss.Fit):
            assert "standard deviation" not in ss.plots.summary(thing, ax).get_xlabel()
        elif isinstance(thing, ss.GroupLassoCV):
            with pytest.raises(ValueError, match="earlier version"):
                ss.plots.path(thing)
        ax.clear()


@pytest.mark.parametrize("standardized", [False, True])
def test_a_forest_has_the_ratios(standardized, ax, patients):
    table, outcomes = patients
    table = table.astype({"stage": "category"})
    model = ss.GroupLassoCox(standardize=True).fit(table, outcomes)
    assert ss.plots.summary(model, ax, standardized=standardized) is ax
    first, second, third, age = model.coef_
    effects = {"stage[I]": 0, "stage[II]": second - first, "stage[III]": third - first}
    effects["age"] = age * (table["age"].std(ddof=0) if standardized else 1)
    assert dots(ax) == {name: [pytest.approx(np.exp(effect))] for name, effect in effects.items()}
    printed = dict(zip(rows(ax), (text.get_text() for text in ax.texts), strict=True))
    assert printed["stage[I]"] == f"reference (n = {(table['stage'] == 'I').sum()})"
    assert float(printed["age"]) == pytest.approx(np.exp(effects["age"]), 1e-3)
    assert ax.get_xscale() == "log" and ax.get_xlabel().startswith("hazard ratio") and not ax.collections


def test_a_forest_keeps_the_reference_of_a_level(ax, patients):
    table = patients[0].astype({"stage": "category"})
    ss.plots.summary(ss.GroupLasso().fit(table, 5.0 * (table["stage"] == "III") + 0.01 * table["age"]), ax, top=1)
    assert rows(ax) == ["stage[I]", "stage[III]", "2 smaller effects not shown"]
    assert dots(ax)["stage[III]"] == [pytest.approx(5, abs=0.1)]


def test_a_forest_compares_classes_with_the_first(ax, rng):
    X = rng.standard_normal((90, 1))
    classes = np.array(AWKWARD)[np.digitize(X[:, 0] + rng.standard_normal(90), [-1, 1])]
    fit = ss.solve(X, classes, ss.L1(), 0.01, loss="multinomial")
    ss.plots.summary(fit, ax)
    assert legend(ax) == fit.classes[1:].tolist()
    assert_allclose(dots(ax)["0"], np.exp((fit.coef[1:, 0] - fit.coef[0, 0]) * X.std()))


def test_a_forest_of_nothing_and_of_kernels(ax, rng):
    X = rng.standard_normal((30, 2))
    assert (
        ss.plots.summary(ss.solve(X, X[:, 0], ss.L1(), 9.0), Figure().subplots()).texts[0].get_text().startswith("no")
    )
    model = ss.MultipleKernelRegressor({"_k": ss.kernels.Linear()}).fit(X, X[:, 0])
    assert dots(ss.plots.summary(model, ax)) == {"_k": [pytest.approx(model.group_norms_[0])]}


def test_survival_curves(ax, patients):
    table, outcomes = patients
    model = ss.GroupLassoCox(standardize=True).fit(table, outcomes)
    expected = model.predict_survival_function(table)
    ss.plots.survival(model, table, ax, labels="_" + table["stage"])
    for name, line in zip(legend(ax), ax.lines, strict=True):
        own = table["stage"] == name.split()[0][1:]
        assert name.endswith(f"(mean of {own.sum()})") and line.get_drawstyle() == "steps-post"
        assert_allclose(line.get_xydata().T, [[0, *model.baseline_hazard_.times], [1, *expected[own].mean(0)]])
    many = ss.plots.survival(model, pd.concat([table] * 3), Figure().subplots(), top=2, times=[2, 1])
    risks = model.predict(table)
    assert legend(many) == [f"row {risks.argmin()}", f"row {risks.argmax()}", "300 of 448 others"]
    assert_allclose(many.lines[-1].get_ydata(), model.predict_survival_function(table, [1, 2])[risks.argmax()])


def test_survival_curves_of_a_fit_with_strata(ax, patients):
    table, outcomes = patients
    X = table[["age"]].to_numpy()
    fit = ss.solve(X, np.column_stack([outcomes, np.arange(150) % 2]), ss.L1(), 0.1, loss="cox")
    ss.plots.survival(fit, X[:1], ax, strata=[1], offset=[0.5])
    assert_allclose(ax.lines[0].get_ydata()[1:], fit.predict_survival_function(X[:1], strata=[1], offset=[0.5])[0])


@pytest.fixture(scope="module")
def crowd():
    """300 groups, most with long names that differ only in their middle."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 300))
    y = X @ (3 / np.arange(1, 301)) + rng.standard_normal(150)
    long = (f"REACTOME_REGULATION_OF_THE_{k}_SIGNALLING_BY_RECEPTOR_TYROSINE_KINASES" for k in range(296))
    groups = ss.Groups([*AWKWARD, "Größe Ωμέγα Жук", *long], ("sqrt_size", {"<b>": 0}))
    path = ss.path(X, y, groups, n_alphas=10)
    stable = ss.stability_selection(X, y, groups, pairs=4, rng=0)
    return {"path": path, "summary": path[-1], "stability": stable, "pvalues": ss.group_pvalues(X, y, groups, rng=0)}


@pytest.mark.parametrize("name", ["path", "summary", "stability", "pvalues"])
def test_300_groups_stay_readable(name, crowd):
    ax = getattr(ss.plots, name)(crowd[name])
    ax.figure.draw_without_rendering()
    texts = ax.get_legend().get_texts() if name == "path" else ax.get_yticklabels()
    shown = [text.get_text() for text in texts]
    assert len(set(shown)) == len(shown) and set(AWKWARD) <= set(shown) and max(map(len, shown)) <= 40
    boxes = [text.get_window_extent() for text in texts]
    assert all(box.count_overlaps(boxes) == 1 and box.x0 >= 0 and box.x1 <= ax.figure.bbox.x1 for box in boxes)
    assert min(text.get_fontsize() for text in texts) > 8 and ax.bbox.width > ax.figure.bbox.width / 2
    matplotlib.pyplot.close(ax.figure)


@pytest.mark.parametrize(("name", "field"), [("stability", "frequencies"), ("pvalues", "pvalues")])
def test_every_group_is_drawn_at_its_value(name, field, ax, crowd):
    result = crowd[name]
    values = getattr(result, field)
    _, named, rest = getattr(ss.plots, name)(result, ax, top=3).collections
    assert rows(ax)[-1] == "297 others" and "_hidden" in rows(ax)
    assert named.get_offsets()[rows(ax).index("_hidden"), 0] == values[result.names.index("_hidden")]
    # Selected groups come before an unpenalised one.
    strongest = np.sort(np.delete(values, result.unpenalized))[::-1] if name == "stability" else np.sort(values)
    assert_allclose(np.sort(named.get_offsets()[:, 0]), np.sort(strongest[:3]))
    assert_allclose(np.sort([*named.get_offsets()[:, 0], *rest.get_offsets()[:, 0]]), np.sort(values))
    assert ax.lines[0].get_xdata()[0] == (0.75 if name == "stability" else 0.05)


def test_bad_input_opens_no_figure(crowd):
    before = matplotlib.pyplot.get_fignums()
    for name in ("path", "cross_validation", "summary", "stability", "pvalues", "kernel_weights", "bounds"):
        with pytest.raises(TypeError, match=r"must be .*, got GroupLassoCV"):
            getattr(ss.plots, name)(ss.GroupLassoCV())
    for name, thing in crowd.items():
        with pytest.raises(ValueError, match="top"):
            getattr(ss.plots, name)(thing, top=-1)
        with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
            getattr(ss.plots, name)(thing, Figure())
    with pytest.raises(ValueError, match="empty path"):
        ss.plots.path(crowd["path"][:0])
    with pytest.raises(ValueError, match="cox"):
        ss.plots.survival(crowd["summary"], np.zeros((1, 300)))
    assert matplotlib.pyplot.get_fignums() == before


def test_the_largest_bound_lies_clear_of_the_frame(ax):
    table = ss.bounds.compare(np.random.default_rng(0).standard_normal((50, 4)), ss.L1(), rng=0)
    assert ss.plots.bounds(table, ax).get_xlim()[1] > 1.03 * max(table.bounds.values())
