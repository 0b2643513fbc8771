import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import structsparse as ss
import twins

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
