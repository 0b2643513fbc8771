"""Reproduces the fits in r-fits.json, from R's glmnet, grpreg, survival, MASS and stats, on the data sets in --data.

Differences are the largest absolute ones, in the data's own units; that of alpha_max is relative. The exit status is 1
if any is above 1e-3.
"""

from harness import data_folder, table  # isort: skip

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import structsparse as ss

ALLOWED = 1e-3
TOL = 1e-12
# The other families have R's names.
LOSSES = {"gaussian": "squared", "mgaussian": "squared", "binomial": "logistic", "shares": "binomial"}
RESPONSES = {"mgaussian": "Y", "binomial": "y_binary"}
FAMILIES = {"tweedie": ss.losses.Tweedie, "negative binomial": ss.losses.NegativeBinomial}
CONCAVE = {"grMCP": "mcp", "grSCAD": "scad"}
AGE, SEX = 1, 2  # columns of pbc
DAYS = 365.25  # in a year


class Reference(NamedTuple):
    package: str
    data: str
    family: str
    penalty: str
    alpha: float
    coef: list[float] | list[list[float]]  # (outputs, d) for several outputs
    intercept: float | list[float] = 0.0
    alpha_max: float | None = None
    gamma: float | None = None
    ties: str | None = None
    parameter: float | None = None  # the power of the Tweedie loss, or the theta of the negative binomial
    rates: bool = False  # y is divided by the exposure, which is then the weight
    deviance: float | None = None
    ages: str | None = None  # "days" or "years": pbc with age as the scale of time, so that its patients enter late
    log_ratio: float | None = None  # of the partial likelihood, over that without columns
    concordance: float | None = None
    hazard: list[list[float]] | None = None  # times, and the cumulative baseline hazard at each


def by_age(file: Mapping[str, np.ndarray], unit: str) -> tuple[np.ndarray, ss.Survival]:
    """Whole years give many ties, also of starts with stops; there the sexes are strata."""
    X, time, event = file["X"], file["time"], file["event"]
    if unit == "days":
        start = np.round(DAYS * X[:, AGE])
        return np.delete(X, AGE, 1), ss.Survival(start + time, event, start=start)
    start = np.floor(X[:, AGE])
    return np.delete(X, [AGE, SEX], 1), ss.Survival(start + np.ceil(time / DAYS), event, start=start, strata=X[:, SEX])


def survival_difference(reference: Reference, X: np.ndarray, y: ss.Survival) -> float:
    """The largest in the log likelihood ratio, the concordance and, relatively, the baseline hazard."""
    model, null = (ss.GroupLassoCox(alpha=alpha, ties=reference.ties, tol=TOL).fit(X, y) for alpha in (0, 1e3))
    found = [(null.fits_[0].deviance - model.fits_[0].deviance) / 2 - reference.log_ratio]
    if reference.concordance:
        found.append(model.score(X, y) - reference.concordance)
    if reference.hazard:
        times, hazards = np.array(reference.hazard)
        found.extend((model.baseline_hazard_.cumulative(times) - hazards) / np.where(hazards, hazards, 1))
    return float(np.abs(found).max())


def differences(reference: Reference, folder: Path) -> list[float | None]:
    """In the coefficients, the intercepts, alpha_max and what else is known of the fit."""
    file = np.load(folder / f"{reference.data}.npz")
    family = reference.family
    if family == "cox":
        y, loss = np.column_stack([file["time"], file["event"]]), ss.losses.Cox(reference.ties)
    else:
        y, loss = file[RESPONSES.get(family, "y")], LOSSES.get(family, family)
    if reference.parameter:
        loss = FAMILIES[family](reference.parameter)
    rows = {"sample_weight": np.exp(file["offset"]).round()} if reference.rates else {"offset": file.get("offset")}
    y = y / rows["sample_weight"] if reference.rates else y
    X, y = by_age(file, reference.ages) if reference.ages else (file["X"], y)
    grouped = reference.package == "grpreg"
    problem = X, y, ss.Groups(file["groups"], "sqrt_size") if grouped else ss.L1()
    options = {"loss": loss, "standardize": "groups" if grouped else True, **rows}
    shape = {"penalty": CONCAVE[reference.penalty], "gamma": reference.gamma} if reference.penalty in CONCAVE else {}
    fit = ss.solve(*problem, reference.alpha, tol=TOL, **options, **shape)
    shifts = np.subtract(fit.intercept, reference.intercept)
    if family == "multinomial":  # only the differences between its intercepts matter
        shifts -= shifts.mean()
    return [
        float(np.abs(fit.coef - reference.coef).max()),
        None if family == "cox" else float(np.abs(shifts).max()),
        reference.alpha_max and abs(ss.alpha_max(*problem, **options) / reference.alpha_max - 1),
        survival_difference(reference, X, y)
        if reference.log_ratio
        else reference.deviance and abs(fit.deviance - reference.deviance),
    ]


def main() -> None:
    if (folder := data_folder()) is None:
        print("The fits from R are skipped: they need --data.")
        return
    references = [Reference(**fit) for fit in json.loads(Path(__file__).with_name("r-fits.json").read_text())["fits"]]
    worst = []

    def row(reference: Reference) -> list[str | float]:
        found = differences(reference, folder)
        worst.append(np.max([value for value in found if value is not None]))
        family = reference.family + (f", {reference.ties}" if reference.ties else "")
        family += f", late entry in {reference.ages}" if reference.ages else ""
        cells = ["" if value is None else f"{value:.0e}" + ("" if value <= ALLOWED else ", MISSED") for value in found]
        return [reference.package, reference.data, family, reference.penalty, reference.alpha, *cells]

    header = ["Package", "Data", "Family", "Penalty", "Alpha", "Coefficients", "Intercepts", "alpha_max", "Others"]
    table(header, map(row, references))
    agreeing = sum(value <= ALLOWED for value in worst)
    print(f"\n{agreeing} of {len(worst)} fits agree to {ALLOWED:g}; the largest difference is {np.max(worst):.1e}.")
    sys.exit(int(agreeing < len(worst)))


if __name__ == "__main__":
    main()
