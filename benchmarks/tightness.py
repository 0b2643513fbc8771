"""Each limit and bound as a multiple of the complexity; with --data, plans from pilots and the birthwt fit."""

from harness import data_folder, duration, table, timed  # isort: skip

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import structsparse as ss

DELTA = 0.05
SEEDS = 30
TRUTH_DRAWS = 2**20
PILOTS = (100, 1000)  # rows


def designs() -> Iterator[tuple[str, np.ndarray, ss.Structure, float]]:
    """Each with the most that upper(DELTA) may be, as a multiple of the complexity."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 200))
    kernels = [ss.kernels.Gaussian(gamma=gamma) for gamma in np.geomspace(0.01, 10, 8)]
    grams = np.array([kernel(X[:500, :5], X[:500, :5]) for kernel in kernels])
    yield "Lasso", X, ss.L1(), 1.01
    yield "Groups of 10", X, ss.Groups.from_sizes([10] * 20), 1.01
    yield "Wedge", X[:, :100], ss.Wedge(), 1.02
    yield "8 kernels", grams, ss.Kernels("precomputed"), 1.02
    yield "Correlation 0.9", 0.1**0.5 * X + 0.9**0.5 * rng.standard_normal((2000, 1)), ss.L1(), 1.02
    yield "Decaying columns", X / np.sqrt(np.arange(1, 201)), ss.L1(), 1.02


def limit_row(name: str, X: np.ndarray, structure: ss.Structure, target: float) -> list[Any]:
    truth = ss.rademacher_complexity(X, structure, draws=TRUTH_DRAWS, rng=SEEDS).estimate
    runs = [ss.rademacher_complexity(X, structure, rng=seed) for seed in range(SEEDS)]
    uppers = np.array([run.upper(DELTA) for run in runs]) / truth
    lowers = np.array([run.lower(DELTA) for run in runs]) / truth
    verdict = f"{target:g}" + ", MISSED" * bool(uppers.mean() > target)
    ratios = (f"{ratio:.4f}" for ratio in (uppers.mean(), uppers.max(), lowers.mean()))
    return [name, verdict, *ratios, ss.rademacher_complexity(X, structure, rtol=0.01, rng=0).draws]


def row(name: str, X: np.ndarray, structure: ss.Structure, targets: bool = False) -> list[Any]:
    found = ss.bounds.compare(X, structure, rng=0)
    truth = ss.rademacher_complexity(X, structure, draws=2**16, rng=1).estimate
    uppers = ss.rademacher_complexity(X, structure, rng=0).upper(0.005), found.complexity.upper(0.005)
    seconds, tightest = timed(lambda: ss.bounds.tightest(X, structure))
    ratios = np.array([found["dimension_free"], found["subgaussian"], found["moments"], tightest, *uppers]) / truth
    missed = ratios[3] > 1.1 or (targets and (ratios[2] > 1.2 or ratios[4] > 1.07))
    cost = duration(seconds) + ", not in compare" * ("tightest" not in found.bounds)
    return [name + ", MISSED" * bool(missed), *(f"{ratio:.3f}" for ratio in ratios), cost]


def real_designs(folder: Path | None) -> Iterator[tuple[str, np.ndarray, ss.Structure]]:
    for file in sorted(folder.glob("*.npz")) if folder else ():
        data = np.load(file)
        groups = np.split(data["indices"], data["indptr"][1:-1]) if "indptr" in data else data["groups"]
        X = (data["X"] - data["X"].mean(0)) / np.maximum(data["X"].std(0), 1e-12)
        yield file.stem, X, ss.Groups(groups, "sqrt_size", uncovered="drop")


def plan_row(name: str, X: np.ndarray, structure: ss.Structure) -> list[Any]:
    """The target is the complexity of all the rows, so the right plan is their number."""
    target, rng = ss.rademacher_complexity(X, structure, draws=2**16, rng=1).estimate, np.random.default_rng(0)
    cells = []
    for size in PILOTS:
        pilots = (X[rng.choice(len(X), size)] for _ in range(SEEDS))
        plans = [ss.estimate_sample_size(pilot, structure, target=target, delta=None, rng=rng) for pilot in pilots]
        cells.append("{:.2f} ({:.2f} to {:.2f})".format(*np.quantile(plans, [0.5, 0, 1]) / len(X)))
    return [name, len(X), *cells]


def rows(folder: Path | None) -> Iterator[list[Any]]:
    X = np.random.default_rng(0).standard_normal((2000, 200))
    yield row("Gaussian, Lasso", X, ss.L1(), True)
    yield row("Gaussian, 20 groups of 10", X, ss.Groups.from_sizes([10] * 20), True)
    yield row("Gaussian, 96 windows of 10", X, ss.Groups([range(j, j + 10) for j in range(0, 191, 2)]), True)
    yield row("Gaussian, Lasso, correlation 0.9", 0.1**0.5 * X[:, 1:] + 0.9**0.5 * X[:, :1], ss.L1())
    yield from (row(*design) for design in real_designs(folder))


def birthwt(folder: Path) -> list[list[Any]]:
    """grpreg penalises groups that it has orthonormalised, with weights sqrt(size)."""
    data, published = (
        np.load(folder / "birthwt.npz"),
        json.loads((Path(__file__).parent / "grpreg-birthwt.json").read_text()),
    )
    X, y, labels = data["X"], data["y"], data["group_names"][data["groups"]]
    groups, basis = ss.Groups(labels, "sqrt_size"), np.zeros((16, 16))
    for members in groups.members:
        basis[np.ix_(members, members)] = np.linalg.inv(np.linalg.qr((X - X.mean(0))[:, members] / len(X) ** 0.5)[1])
    printed = published["birthwt_grpreg_gaussian_bic"]
    fit, sparser = ss.path(X @ basis, y, groups, alphas=[printed["lam"], 0.1], tol=1e-10)
    largest = published["birthwt_grpreg_lambda_max_gaussian"]["lam_max"]
    return [
        [
            "largest difference in a coefficient",
            np.abs(np.r_[basis @ fit.coef - printed["coef"], fit.intercept - printed["intercept"]]).max(),
        ],
        ["difference in alpha_max", abs(ss.alpha_max(X @ basis, y, groups) - largest)],
        [
            "same groups at alpha = 0.1",
            set(sparser.selected_names) == set(published["birthwt_grpreg_gaussian_0.1"]["active"]),
        ],
    ]


if __name__ == "__main__":
    folder = data_folder()
    table(
        ["Design", "Target", f"upper({DELTA}), mean", "largest", f"lower({DELTA}), mean", "draws for rtol=0.01"],
        (limit_row(*design) for design in designs()),
    )
    table(
        [
            "Data",
            "Theorem 2",
            "subgaussian",
            "moments (target 1.2)",
            "tightest (target 1.1)",
            "upper (target 1.07)",
            "upper, sharp",
            "Time of tightest",
        ],
        rows(folder),
    )
    if folder:
        table(
            ["Data", "Rows", *(f"Plan from {size} rows" for size in PILOTS)],
            (plan_row(*design) for design in real_designs(folder) if len(design[1]) > 2 * max(PILOTS)),
        )
        table(["birthwt against grpreg", ""], birthwt(folder))
