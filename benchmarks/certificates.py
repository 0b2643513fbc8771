"""Certificates on public data sets: delta = 0.05, 80% of the rows, mean of 20 splits.

Needs --data, scikit-learn and pandas. optbinning takes part if it is installed.
"""

from harness import duration, table, timed  # isort: skip

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structsparse as ss

# Targets are text, since a figure is compared with them at their digits.
SPLIT_TARGETS = {"adult": "0.148", "mushroom": "0.002", "spambase": "0.075", "krvskp": "0.046"}
SECONDS_ON_ADULT = 5
# Published: the best PAC-Bayes bound in Biggs and Guedj (AISTATS 2023), for a randomised classifier.
PUBLISHED_AND_TARGET = {
    "adult": (0.211, "0.200"),
    "mushroom": (0.055, "0.015"),
    "spambase": (0.306, "0.130"),
    "krvskp": (0.164, "0.110"),
}
CREDIT_LABELS = {"germancredit": "creditability", "credit_data": "Status", "lending_club": "Class"}
AUC_ALLOWANCE = 0.03
BINNING_ROWS = 100  # set aside to choose a scorecard's thresholds and levels
# The range of y, and the targets for the mean absolute and the root mean squared error: ridge regression's figures.
REGRESSIONS = {
    "adult's age": ((17, 90), "8.16", "10.42"),
    "diabetes": ((0, 400), "53.4", "77.8"),
    "birthwt": ((0, 6), "0.84", "1.43"),
}

Rows = Iterator[list[object]]


def measured(measure: Callable[[np.ndarray, np.ndarray], list[float]], n: int, seeds: range) -> np.ndarray:
    """A row of figures for each split into training and test rows."""
    return np.array([measure(*np.split(np.random.default_rng(seed).permutation(n), [int(0.8 * n)])) for seed in seeds])


def against(value: float, target: float | str, is_met: bool, style: str) -> str:
    return f"{value:{style}} ({target}{'' if is_met else ', MISSED'})"


def at_most(value: float, target: str, style: str = ".4f") -> str:
    digits = len(target.partition(".")[2])
    return against(value, target, round(value, digits) <= float(target), style)


def split_figures(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    seconds, model = timed(partial(ss.CertifiedClassifier().fit, X[train], y[train]))
    refit = ss.certify(clone(model.estimator_).fit(X[train], y[train]), X[test], y[test], method="holdout")
    error = 1 - model.score(X[test], y[test])
    limits = model.certificate_.class_bounds
    return [model.certificate_.bound, error, refit.bound, refit.training_error, limits[1], limits[0], seconds]


def split_rows(folder: Path, seeds: range) -> Rows:
    for name, target in SPLIT_TARGETS.items():
        data = np.load(folder / f"{name}.npz")
        figures = measured(partial(split_figures, data["X"], data["y"]), len(data["y"]), seeds)
        bound, *others, _ = figures.mean(0)
        slowest = figures[:, -1].max()
        goal = f" ({SECONDS_ON_ADULT} s{', MISSED' * bool(slowest > SECONDS_ON_ADULT)})" * (name == "adult")
        yield [name, at_most(bound, target), *(f"{v:.4f}" for v in others), duration(slowest) + goal]


def scaled(name: str, X: np.ndarray) -> np.ndarray:
    """By constants, not by statistics of the rows."""
    if name == "adult":
        X[:, X.max(0) > 1] /= [100, 1.5e6, 16, 1e5, 5e3, 100]
    if name == "spambase":
        caps = np.r_[np.ones(54), 9, 9, 9]
        X = np.minimum(np.log1p(X), caps) / caps
    return X


def card_figures(X: np.ndarray, y: np.ndarray, groups: ss.Groups, train: np.ndarray, test: np.ndarray) -> list[float]:
    seconds, card = timed(partial(ss.fit_certified, X[train], y[train], groups))
    held = ss.certify(card, X[test], y[test], method="holdout")
    return [card.certificate.bound, held.training_error, held.bound, len(card.columns), seconds]


def card_rows(folder: Path, seeds: range) -> Rows:
    for name, (published, target) in PUBLISHED_AND_TARGET.items():
        data = np.load(folder / f"{name}.npz")
        measure = partial(card_figures, scaled(name, data["X"]), data["y"], ss.Groups(data["groups"]))
        figures = measured(measure, len(data["y"]), seeds)
        bound, error, limit, columns, _ = figures.mean(0)
        certificate = at_most(bound, target)
        yield [name, published, certificate, f"{error:.4f}", f"{limit:.4f}", columns, duration(figures[:, -1].max())]


def credit_table(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    X = pd.read_csv(folder / f"{name}.csv")
    return X, (X.pop(CREDIT_LABELS[name]) == "bad").to_numpy(int)


def optbinning_auc(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
    """Its scorecard with the default binning, from all the training rows."""
    from optbinning import BinningProcess, Scorecard

    factors = list(X.select_dtypes(exclude="number"))
    X = X.astype(dict.fromkeys(factors, object))
    card = Scorecard(BinningProcess(list(X), categorical_variables=factors), LogisticRegression(max_iter=1000))
    return roc_auc_score(y[test], card.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])[:, 1])


def credit_figures(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    model = ss.CertifiedClassifier(class_weight="balanced").fit(X.iloc[train], y[train])
    return [
        model.certificate_.balanced_bound,
        1 - balanced_accuracy_score(y[test], model.predict(X.iloc[test])),
        roc_auc_score(y[test], model.predict_proba(X.iloc[test])[:, 1]),
        optbinning_auc(X, y, train, test) if find_spec("optbinning") else np.nan,
    ]


def credit_rows(folder: Path, seeds: range) -> Rows:
    for name in CREDIT_LABELS:
        X, y = credit_table(folder, name)
        bound, error, auc, peer = measured(partial(credit_figures, X, y), len(y), seeds).mean(0)
        least = round(peer - AUC_ALLOWANCE, 3)
        aucs = [auc, "not installed"] if np.isnan(peer) else [against(auc, least, auc >= least, ".3f"), f"{peer:.3f}"]
        yield [name, against(bound, 0.5, bound < 0.5, ".3f"), f"{error:.3f}", *aucs]


def binned(X: pd.DataFrame, aside: pd.DataFrame) -> tuple[np.ndarray, ss.Groups]:
    """Indicators of the levels, and of lying above the quartiles, that the rows of `aside` have."""
    columns, owners = [], []
    for name in X:
        if pd.api.types.is_numeric_dtype(X[name]):
            new = [X[name] > cut for cut in aside[name].quantile([0.25, 0.5, 0.75]).unique()]
        else:
            new = [X[name] == level for level in aside[name].dropna().unique()]
        columns += new
        owners += [name] * len(new)
    return np.array(columns, float).T, ss.Groups(owners)


def balanced_figures(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    aside, train = np.split(train, [BINNING_ROWS])
    indicators, groups = binned(X, X.iloc[aside])
    card = ss.fit_certified(indicators[train], y[train], groups, objective="balanced")
    return [
        card.certificate.bound,
        1 - balanced_accuracy_score(y[test], card.predict(indicators[test])),
        roc_auc_score(y[test], card.decision_function(indicators[test])),
        len(card.columns),
    ]


def balanced_rows(folder: Path, seeds: range) -> Rows:
    for name in CREDIT_LABELS:
        X, y = credit_table(folder, name)
        figures = measured(partial(balanced_figures, X, y), len(y), seeds)
        *rates, columns = figures.mean(0)
        empty = np.count_nonzero(figures[:, -1] == 0)
        yield [name, *(f"{rate:.3f}" for rate in rates), columns, against(empty, 0, not empty, "d")]


def regression_data(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "diabetes":
        return load_diabetes(return_X_y=True, scaled=False)
    if name == "birthwt":
        data = np.load(folder / "birthwt.npz")
        return data["X"], data["y"]
    X = np.load(folder / "adult.npz")["X"]
    age = np.flatnonzero(X.max(0) > 1)[0]
    return np.delete(X, age, 1), X[:, age]


def regression_figures(
    model: BaseEstimator, X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[float]:
    """For each loss: the certificate, the test error, and the hold-out limit of the learner fitted on all rows."""
    figures = []
    refit = None
    for loss, power in (("absolute", 1), ("squared", 2)):
        model.set_params(loss=loss).fit(X[train], y[train])
        refit = refit or clone(model.estimators_[0]).fit(X[train], y[train])
        held = ss.certify(refit, X[test], y[test], method="holdout", loss=loss, y_range=model.y_range)
        error = np.mean(np.abs(model.predict(X[test]) - y[test]) ** power)
        figures += [value ** (1 / power) for value in (model.certificate_.bound, error, held.bound)]
    return figures


def regression_rows(folder: Path, seeds: range) -> Rows:
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(0.1, 1e4, 11)))
    for name, (y_range, *targets) in REGRESSIONS.items():
        X, y = regression_data(folder, name)
        for label, learner in {"default": None, "ridge": ridge}.items():
            measure = partial(regression_figures, ss.CertifiedRegressor(learner, y_range=y_range), X, y)
            means = measured(measure, len(y), seeds).mean(0).reshape(2, 3)
            row: list[object] = [name, label]
            for (bound, *others), target in zip(means, targets, strict=True):
                row += [at_most(bound, target, "#.4g")]
                row += [f"{value:.4g}" for value in others]
            yield row


SECTIONS = {
    "split": (
        "Certificate (target)|Test error|Hold-out limit of a refit|Its test error|Limit on 1 - sensitivity"
        "|Limit on 1 - specificity|Slowest fit",
        split_rows,
    ),
    "credit": ("Certified mean class error (target)|Its test value|Test AUC (target)|optbinning's AUC", credit_rows),
    "regression": (
        "Learner|Certified MAE (target)|Test MAE|Hold-out limit|Certified RMSE (target)|Test RMSE|Hold-out limit",
        regression_rows,
    ),
    "scorecard": ("Published|Certificate (target)|Test error|Hold-out limit|Columns|Slowest fit", card_rows),
    "balanced": ("Certified mean class error|Its test value|Test AUC|Columns|Empty cards (target)", balanced_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/appendix/benchmarks.md")
    parser.add_argument("--section", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--quick", dest="splits", action="store_const", const=1, help="one split")
    arguments = parser.parse_args()
    for section in arguments.section if arguments.data else ():
        header, rows = SECTIONS[section]
        table(["Data", *header.split("|")], rows(arguments.data, range(arguments.splits)))
