"""The objects that a release is asked to store, and their samples. No random numbers, so any NumPy gives the same."""

import numpy as np
from scipy import sparse

import structsparse as ss

ROWS, COLUMNS = 40, 6


class Expectile(ss.losses.Loss):
    def __init__(self, share):
        self.share = share

    def value(self, y, scores):
        return np.where(y > scores, self.share, 1 - self.share) * (y - scores) ** 2

    def gradient(self, y, scores):
        return np.where(y > scores, self.share, 1 - self.share) * 2 * (scores - y)


class Length(ss.Norm):
    def __init__(self, factor):
        self.factor = factor

    def norm(self, b):
        return self.factor * np.linalg.norm(b)

    def dual_norm(self, z):
        return np.linalg.norm(z) / self.factor

    def prox(self, v, step):
        return v * max(1 - step * self.factor / max(np.linalg.norm(v), 1e-300), 0)


class OwnEstimator(ss.GroupLasso):
    """A user's subclass, which a pickle names by this module."""


def sample():
    X = np.sin(np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) ** 2.0)
    y = 2 * X[:, 0] - X[:, 1] + 0.3 * np.cos(np.arange(ROWS) ** 2.0)
    return X, y


def table():
    import pandas as pd

    X, _ = sample()
    grades = np.array(["low", "middle", "high"])[np.digitize(X[:, 1], [-0.5, 0.5])]
    columns = {"dose": 30 * X[:, 0], "grade": pd.Categorical(grades, ["low", "middle", "high"], ordered=True)}
    return pd.DataFrame(columns | {"arm": np.where(X[:, 2] > 0, "drug", "placebo"), "age": 50 + 9 * X[:, 3]})


def offset():
    return np.sin(np.arange(ROWS)) / 3


def strata():
    return np.arange(ROWS) % 2


def responses():
    X, y = sample()
    noisy = y + 1.5 * np.sin(np.arange(ROWS) ** 3.0)
    labels = np.where(noisy > 0, "yes", "no")
    return {
        "squared": y,
        "noisy": noisy,
        "several": np.c_[y, X[:, 2] + noisy],
        "huber": y,
        "custom": y,
        "logistic": labels,
        "smooth_hinge": labels,
        "multinomial": np.digitize(noisy, [-0.7, 0.7]),
        "poisson": np.round(np.exp(noisy / 2)),
        "cox": np.c_[np.ceil(4 * np.exp(-noisy / 2)) / 4, np.arange(ROWS) % 4 > 0],
        "gamma": np.exp(noisy / 2),
        "tweedie": np.maximum(noisy, 0),
        "negative_binomial": np.round(np.exp(noisy / 2)),
        "binomial": np.clip(np.round(noisy + 2), 0, 4) / 4,
        "hinge": labels,
        "absolute": y,
        "quantile": y,
    }


def late_entry():
    time, event = responses()["cox"].T
    return ss.Survival(time, event, start=time * (np.arange(ROWS) % 3) / 4, strata=strata())


def response_for(loss):
    return responses()[loss.name]


def structures():
    windows = [[0, 1, 2], [2, 3, 4], [4, 5]]
    steps = np.tril(np.ones((COLUMNS, COLUMNS)))
    return {
        "Euclidean": ss.Euclidean(),
        "L1": ss.L1([1, 2, 1, 1, 1, np.inf]),
        "Groups": ss.Groups(list("aabbcc"), "sqrt_size"),
        "overlap": ss.Groups(windows),
        "SumOfGroups": ss.SumOfGroups(windows),
        "sparse group": ss.SumOfGroups([[0, 1, 2], [3, 4, 5], *([j] for j in range(COLUMNS))]),
        "Cone": ss.Cone(steps),
        "Wedge": ss.Wedge(),
        "Operators": ss.Operators([steps[:, [j]] for j in range(COLUMNS)]),
        "sparse Operators": ss.Operators([sparse.csc_array(np.eye(COLUMNS)), sparse.csc_array(steps)]),
        "Kernels": ss.Kernels([ss.kernels.Linear(), ss.kernels.Polynomial(2), ss.kernels.Gaussian(0.5)]),
        "SparseGroups": ss.SparseGroups(list("aaabbc"), 0.4),
        "unpenalised group": ss.Groups.from_sizes({"kept": 1, "tried": 5}, {"kept": 0}),
        "singletons": ss.Groups([[0, 1, 2]], uncovered="singletons"),
        "Entropy": ss.Entropy(np.arange(1, COLUMNS + 1) / 21),
        "Tree": ss.Tree([-1, 0, 0, 1, 1, 2]),
    }


def losses():
    built_in = ss.losses.Squared(), ss.losses.Logistic(), ss.losses.Poisson(), ss.losses.Multinomial()
    with_parameters = ss.losses.Huber(0.2), ss.losses.SmoothHinge(0.5), ss.losses.Cox("breslow"), Expectile(0.8)
    for_means = ss.losses.Gamma(), ss.losses.Tweedie(1.3), ss.losses.NegativeBinomial(2), ss.losses.Binomial()
    with_corners = ss.losses.Hinge(), ss.losses.Absolute(), ss.losses.Quantile(0.8)
    return {f"loss, {loss.name}": loss for loss in (*built_in, *with_parameters, *for_means, *with_corners)}


def estimators():
    """Each with the arguments of its `fit`. Most settings are left to the release's defaults."""
    (X, y), ys, frame = sample(), responses(), table()
    uneven = list("aaabbc")
    stratified = np.c_[ys["cox"], strata()]
    formula = "ns(age, 3) + steps(grade) + dose * arm"
    return {
        "GroupLasso": (ss.GroupLasso(uneven, 0.05), X, y, {}),
        "GroupLasso, a structure": (ss.GroupLasso(ss.Groups(uneven), 0.05), X, y, {}),
        "GroupLasso, sparse groups": (ss.GroupLasso(ss.SparseGroups(uneven, 0.4), 0.05), X, y, {}),
        "GroupLasso, some weights": (ss.GroupLasso(uneven, 0.05, weights={"c": 0}), X, y, {}),
        "GroupLasso, subclass": (OwnEstimator(uneven, 0.05), X, y, {}),
        "GroupLasso, table": (ss.GroupLasso(alpha=0.05), frame, y, {}),
        "GroupLasso, several": (ss.GroupLasso(uneven, 0.05), X, ys["several"], {}),
        "GroupLasso, offset": (ss.GroupLasso(uneven, 0.05, loss="poisson"), X, ys["poisson"], {"offset": offset()}),
        "GroupLasso, table and formula": (ss.GroupLasso(alpha=0.01, formula=formula), frame, y, {}),
        "GroupLasso, relaxed": (ss.GroupLasso(uneven, "noise", relax=0.25), X, y, {}),
        "GroupLasso, by a criterion": (ss.GroupLasso(uneven, "bic"), X, ys["noisy"], {}),
        "GroupLassoCox, late entry in strata": (ss.GroupLassoCox(uneven, 0.05), X, late_entry(), {}),
        "GroupLassoClassifier": (ss.GroupLassoClassifier(uneven, 0.02), X, ys["multinomial"], {}),
        "GroupLassoClassifier, table": (
            ss.GroupLassoClassifier(alpha=0.02, multi_class="multinomial", standardize=True),
            frame,
            ys["multinomial"],
            {},
        ),
        "GroupLassoCV": (ss.GroupLassoCV(uneven), X, ys["noisy"], {}),
        "GroupLassoCV, three folds": (ss.GroupLassoCV(uneven, cv=3, n_alphas=8), X, ys["noisy"], {}),
        "GroupLassoClassifierCV": (ss.GroupLassoClassifierCV(uneven, n_alphas=8), X, ys["multinomial"], {}),
        "GroupLassoClassifierCV, table": (ss.GroupLassoClassifierCV(n_alphas=8), frame, ys["logistic"], {}),
        "GroupLassoCox, strata": (ss.GroupLassoCox(uneven, 0.05), X, stratified, {}),
        "GroupLassoCoxCV, table": (ss.GroupLassoCoxCV(n_alphas=8), frame, ys["cox"], {}),
        "MultipleKernelRegressor": (ss.MultipleKernelRegressor(normalize="trace"), X, y, {}),
        "MultipleKernelClassifier": (ss.MultipleKernelClassifier(), X, ys["multinomial"], {}),
        "CertifiedClassifier, table": (ss.CertifiedClassifier(), frame, ys["logistic"], {}),
        "CertifiedRegressor, table": (ss.CertifiedRegressor(y_range=(-4, 4)), frame, y, {}),
    }


def fits():
    import dask.array as da

    (X, y), ys = sample(), responses()
    groups = structures()["Groups"]
    chunks = da.from_array(X, (15, COLUMNS))
    found = {f"Fit, {name}": ss.solve(X, y, structure, 0.05) for name, structure in structures().items()}
    found |= {
        f"Fit, {name}": ss.solve(X, response_for(loss), groups, 0.03, loss=loss) for name, loss in losses().items()
    }
    return found | {
        "Fit, Norm": ss.solve(X, y, Length(2.0), 0.05),
        "Fit, options": ss.solve(X, y, groups, 0.05, ridge=0.1, standardize=True, sample_weight=1 + y**2, q=1.5),
        "Fit, several": ss.solve(X, ys["several"], groups, 0.05),
        "Fit, offset": ss.solve(X, ys["poisson"], groups, 0.05, loss="poisson", offset=offset()),
        "Fit, strata": ss.solve(X, np.c_[ys["cox"], strata()], groups, 0.05, loss="cox"),
        "Fit, positive": ss.solve(X, y, groups, 0.05, positive=True),
        "Fit, mix": ss.solve(X, y, groups, 0.05, mix=0.5),
        "Fit, orthonormal": ss.solve(X, y, groups, 0.05, standardize="groups"),
        "Fit, mcp": ss.solve(X, y, groups, 0.05, penalty="mcp"),
        "Fit, radius": ss.solve(X, y, groups, radius=1.0),
        "Fit, max_groups": ss.solve(X, y, groups, max_groups=1),
        "Fit, Entropy in a radius": ss.solve(X, y, ss.Entropy(), radius=0.3),
        "Batch": ss.solve_many(X, ys["several"], groups, 0.05),
        "Fit, refit": ss.solve(X, y, groups, 0.2).refit(X, y),
        "Fit, Dask": ss.solve(chunks, y, groups, 0.05),
        "Fit, Dask by passes": ss.solve(chunks, ys["logistic"], groups, 0.02, loss="logistic"),
        "Path": ss.path(X, y, groups, n_alphas=12),
        "Path, cox": ss.path(X, ys["cox"], ss.L1(), n_alphas=3, loss="cox", duals=False),
    }


def objects():
    (X, y), ys = sample(), responses()
    labels = ys["logistic"]
    found = structures() | losses() | fits() | {"Norm": Length(2.0)}
    found |= {name: model.fit(X, y, **more) for name, (model, X, y, more) in estimators().items()}
    groups, logistic = found["Groups"], found["Fit, loss, logistic"]
    return found | {
        "Complexity": ss.rademacher_complexity(X, groups, draws=64, rng=0),
        "Complexity, sharp": ss.rademacher_complexity(X, groups, draws=64, sharp=True, center=True, rng=0),
        "Comparison": ss.bounds.compare(X, groups, draws=64, rng=0),
        "Decomposition": ss.decompose(X[0], found["overlap"]),
        "Decomposition, Cone": ss.decompose(X[0], found["Cone"]),
        "Decomposition, Wedge": ss.decompose(X[0], found["Wedge"]),
        "Certificate": ss.certify(logistic, X, labels),
        "Certificate, holdout": found["CertifiedClassifier, table"].certificate_,
        "Scorecard": ss.fit_certified(X, labels, groups),
        "Scorecard, balanced": ss.fit_certified(X, labels, groups, objective="balanced"),
        "Summary": logistic.summary(),
        "Summary, factors": found["GroupLassoCoxCV, table"].summary(),
        "Summary, certified": found["CertifiedClassifier, table"].summary(),
        "BaselineHazard": found["Fit, strata"].baseline_hazard,
        "Stability": ss.stability_selection(X, y, ss.L1(), pairs=5, rng=0),
        "GroupPValues": ss.group_pvalues(X, y, groups, draws=256, rng=0),
        "GroupPValues, adjusted": ss.group_pvalues(X, y, groups, covariates=offset(), draws=256, rng=0),
        "SplitInference": ss.split_inference(X, y, groups, splits=3, rng=0),
        "Summary, with limits": ss.solve(X, y, groups, 0).summary(X, y),
        "Complexity, of a tree": ss.rademacher_complexity(X, found["Tree"], draws=64, rng=0),
        "Survival": late_entry(),
    }
