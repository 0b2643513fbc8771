"""Reproduces the fits in r-fits.json, from R's glmnet, grpreg, survival and stats, on the data sets in --data.

Differences are the largest absolute ones, in the data's own units; that of alpha_max is relative. The exit status is 1
if any is above 1e-3.
"""

from harness import data_folder, table  # isort: skip

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import structsparse as ss

ALLOWED = 1e-3
TOL = 1e-12
LOSSES = {"gaussian": "squared", "mgaussian": "squared", "binomial": "logistic"}  # the others have R's names
RESPONSES = {"mgaussian": "Y", "binomial": "y_binary"}
CONCAVE = {"grMCP": "mcp", "grSCAD": "scad"}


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


def differences(reference: Reference, folder: Path) -> list[float | None]:
    """In the coefficients, the intercepts and alpha_max."""
    file = np.load(folder / f"{reference.data}.npz")
    family = reference.family
    if family == "cox":
        y, loss = np.column_stack([file["time"], file["event"]]), ss.losses.Cox(reference.ties)
    else:
        y, loss = file[RESPONSES.get(family, "y")], LOSSES.get(family, family)
    grouped = reference.package == "grpreg"
    problem = file["X"], y, ss.Groups(file["groups"], "sqrt_size") if grouped else ss.L1()
    options = {"loss": loss, "standardize": "groups" if grouped else True, "offset": file.get("offset")}
    shape = {"penalty": CONCAVE[reference.penalty], "gamma": reference.gamma} if reference.penalty in CONCAVE else {}
    fit = ss.solve(*problem, reference.alpha, tol=TOL, **options, **shape)
    shifts = np.subtract(fit.intercept, reference.intercept)
    if family == "multinomial":  # only the differences between its intercepts matter
        shifts -= shifts.mean()
    return [
        float(np.abs(fit.coef - reference.coef).max()),
        None if family == "cox" else float(np.abs(shifts).max()),
        reference.alpha_max and abs(ss.alpha_max(*problem, **options) / reference.alpha_max - 1),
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
        cells = ["" if value is None else f"{value:.0e}" + ("" if value <= ALLOWED else ", MISSED") for value in found]
        return [reference.package, reference.data, family, reference.penalty, reference.alpha, *cells]

    header = ["Package", "Data", "Family", "Penalty", "Alpha", "Coefficients", "Intercepts", "alpha_max"]
    table(header, map(row, references))
    agreeing = sum(value <= ALLOWED for value in worst)
    print(f"\n{agreeing} of {len(worst)} fits agree to {ALLOWED:g}; the largest difference is {np.max(worst):.1e}.")
    sys.exit(int(agreeing < len(worst)))


if __name__ == "__main__":
    main()
