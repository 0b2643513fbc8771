"""Formulas: the test error of splines, the time for all pairs of 50 variables, and the fits in formula-fits.json.

Those are from R, on the data sets in --data. Differences are the largest absolute ones, in the first 10 fitted values
or in the coefficients. The exit status is 1 if one is above 1e-3, but for pairs of factors, which glinternet scales
otherwise.
"""

from harness import data_folder, duration, table, timed  # isort: skip

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import SplineTransformer

import structsparse as ss

ALLOWED = 1e-3
TOL = 1e-12
DISTRICT_LIMIT = 0.1  # the upper limit that the monotone fits from R also put on the districts' coefficients
Reference = dict[str, list]


def spline_errors(seed: int, is_skewed: bool) -> list[float]:
    """Against the true function, in 3 of 10 variables; each model has 5 directions for a variable."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((5400, 10))
    truth = np.sin(1.5 * z[:, 0]) + np.tanh(2 * z[:, 1]) + np.exp(-(z[:, 2] ** 2))
    X = pd.DataFrame(np.exp(z) if is_skewed else z).add_prefix("x")
    y = truth[:400] + 0.5 * rng.standard_normal(400)
    basis = SplineTransformer(4).fit(X[:400]).transform(X)
    formula = " + ".join(f"ns(x{j}, 5)" for j in range(10))
    models = (ss.GroupLassoCV(formula=formula), X), (ss.GroupLassoCV(6), basis)
    return [np.mean((model.fit(rows[:400], y).predict(rows[400:]) - truth[400:]) ** 2) for model, rows in models]


def pairs_times(n: int) -> list[str]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((n, 50))).add_prefix("x")
    y = X["x0"] + X["x1"] * X["x2"] + rng.standard_normal(n)
    models = ss.GroupLasso(formula="(.)**2", alpha=0.1), ss.GroupLassoCV(formula="(.)**2")
    return [duration(timed(lambda model=model: model.fit(X, y))[0]) for model in models]


def splines(reference: Reference, X: pd.DataFrame, y: np.ndarray) -> Iterator[float]:
    for alpha, fitted, rss in zip(reference["alphas"], reference["fitted"], reference["rss"], strict=True):
        formula = " + ".join(f"ns(x{j}, 3)" for j in range(6))
        found = ss.GroupLasso(formula=formula, alpha=alpha, tol=TOL).fit(X, y).predict(X)
        yield max(np.abs(found[:10] - fitted).max(), abs(np.sum((y - found) ** 2) - rss))


def pairs(reference: Reference, X: pd.DataFrame, y: np.ndarray) -> Iterator[float]:
    """glinternet's columns have a length of 1, and not a variance of 1."""
    for alpha, fitted in zip(reference["alphas"], reference["fitted"], strict=True):
        model = ss.GroupLasso(formula="(.)**2", alpha=alpha * np.sqrt(len(y)), tol=TOL).fit(X, y)
        yield np.abs(model.predict(X)[:10] - fitted).max()


def steps(reference: Reference, folder: Path, is_monotone: bool) -> Iterator[float]:
    file = np.load(folder / "insurance.npz")
    X = pd.DataFrame(file["X"][:, :3]).add_prefix("district")
    X["group"], X["age"] = file["X"][:, 3:6] @ [1, 2, 3], file["X"][:, 6:] @ [1, 2, 3]
    ordered = ["steps(group)", "steps(age, decreasing=True)"]
    for alpha, intercept, coef in zip(reference["alphas"], reference["intercepts"], reference["coefs"], strict=True):
        # A district at its limit is held there by the offset.
        held = is_monotone * (np.array(coef[:3]) == DISTRICT_LIMIT)
        model = ss.GroupLasso(
            formula=" + ".join([*X.columns[:3], *ordered]),
            alpha=alpha,
            loss="poisson",
            standardize=False,
            positive=ordered * is_monotone,
            weights=dict.fromkeys(X.columns[:3][held], np.inf),
            tol=TOL,
        ).fit(X, file["y"], offset=file["offset"] + DISTRICT_LIMIT * file["X"][:, :3] @ held)
        # A decreasing step is 1 below it, and R's are 1 above.
        districts, groups, ages = np.split(model.coef_, 3)
        found = np.r_[model.intercept_ + ages.sum(), districts + DISTRICT_LIMIT * held, groups, -ages]
        yield np.abs(found - [intercept, *coef]).max()


def differences(folder: Path) -> dict[str, float]:
    references = json.loads(Path(__file__).with_name("formula-fits.json").read_text())
    glass, quine = np.load(folder / "fgl.npz")["X"], np.load(folder / "quine.npz")
    oxides = pd.DataFrame(glass[:, 1:7]).add_prefix("x"), glass[:, 0]
    codes = np.column_stack([quine["X"][:, :2], quine["X"][:, 2:5] @ [1, 2, 3], quine["X"][:, 5]])
    found = {
        "splines": splines(references["splines"], *oxides),
        "steps": steps(references["steps"], folder, False),
        "monotone steps": steps(references["monotone steps"], folder, True),
        "pairs of numbers": pairs(references["pairs of numbers"], *oxides),
        "pairs of factors": pairs(
            references["pairs of factors"], pd.DataFrame(codes).astype("category"), np.log1p(quine["y"])
        ),
    }
    return {name: max(each) for name, each in found.items()}


def main() -> None:
    kinds = {"normal": False, "lognormal": True}
    errors = {name: np.median([spline_errors(seed, kind) for seed in range(5)], 0) for name, kind in kinds.items()}
    rows = ([name, *(f"{error:.3f}" for error in own)] for name, own in errors.items())
    table(["Columns", "Test error of ns", "Of standardised B-splines"], rows)
    table(["Rows", "All pairs of 50, one fit", "Cross-validated"], ([n, *pairs_times(n)] for n in (1000, 5000)))
    if (folder := data_folder()) is None:
        print("The fits from R are skipped: they need --data.")
        return
    found = differences(folder)
    table(["Fits from R", "Largest difference"], ([name, f"{value:.0e}"] for name, value in found.items()))
    sys.exit(int(any(value > ALLOWED for name, value in found.items() if name != "pairs of factors")))


if __name__ == "__main__":
    main()
