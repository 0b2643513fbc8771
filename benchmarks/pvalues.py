"""`group_pvalues`: its family-wise error, power, speed and memory. And `stability_selection` beside its bound."""

from harness import duration, peak_megabytes, race, table, versus  # isort: skip

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit

import designs
import structsparse as ss

Floats = NDArray[np.float64]
Draw = Callable[[np.random.Generator, tuple[int, ...]], Floats]
Row = list[str | float]

N, COUNT, SIZE, TRUE = 100, 20, 5, 3  # rows, groups, columns in each, and groups that depend on y
GROUPS = ss.Groups(np.arange(COUNT * SIZE) // SIZE)
LEVEL = 0.05
FDR_LEVEL = 0.2  # a lower one would need many more draws
DRAWS = 512
METHODS = ("permutation", "paired")
LARGE = (20_000, 500)
LARGE_DRAWS = 4096
SPEED_TARGETS = {"paired": 20, "signs": 8}
MEMORY_TARGET = 64  # MB


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return rng.standard_normal(shape)


def skewed(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return rng.lognormal(size=shape)


def correlated(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Every two columns have correlation 0.5."""
    return (rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))) / np.sqrt(2)


def heavy(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Multivariate t with 2 degrees of freedom."""
    rows = rng.standard_normal(shape) if len(shape) == 1 else correlated(rng, shape)
    return (rows.T / np.sqrt(rng.chisquare(2, shape[0]) / 2)).T


def indicators(share: float) -> Draw:
    return lambda rng, shape: (rng.random(shape) < share) * 1.0


def sample(rng: np.random.Generator, n: int, columns: Draw, target: Draw, effect: float) -> tuple[Floats, Floats]:
    X = columns(rng, (n, COUNT * SIZE))
    y = target(rng, (n,))
    X[:, : TRUE * SIZE] += effect * ((y - y.mean()) / (y.std() or 1))[:, None]
    return X, y


def allowed(runs: int) -> float:
    return LEVEL + 2 * np.sqrt(LEVEL * (1 - LEVEL) / runs)


def judged(rate: float, runs: int) -> str:
    return f"{rate:.3f}" + ", MISSED" * bool(rate > allowed(runs))


def error_rows(runs: int) -> Iterator[Row]:
    cases = {
        "Gaussian, 31 rows": (31, normal, normal),
        "skewed X and y": (N, skewed, skewed),
        "heavy tails, correlated": (N, heavy, heavy),
        "rare indicators, 10% labels": (N, indicators(0.03), indicators(0.1)),
        "skewed X, 10% labels": (N, skewed, indicators(0.1)),
    }
    for seed, (name, case) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        errors = np.zeros(len(METHODS))
        for _ in range(runs):
            X, y = sample(rng, *case, effect=2)
            for place, method in enumerate(METHODS):
                found = ss.group_pvalues(X, y, GROUPS, draws=DRAWS, method=method, rng=rng)
                errors[place] += found.pvalues[TRUE:].min() <= LEVEL
        yield [name, *(judged(rate, runs) for rate in errors / runs), f"{allowed(runs):.3f}"]


def design(folder: Path | None, name: str) -> tuple[Floats, list[NDArray[np.int64]]]:
    """Standardised columns, and those of each group. Without the real data, a made-up design of its kind stands in."""
    if folder is None:
        rng = np.random.default_rng(0)
        is_binary = name in ("dna", "krvskp")
        data = {"X": designs.genotypes(rng, 3000, 100) if is_binary else designs.with_factors(rng, 3000, 100, 0.3, 3)}
    else:
        data = dict(np.load(folder / f"{name}.npz"))
    X = (data["X"] - data["X"].mean(0)) / np.maximum(data["X"].std(0), 1e-12)
    if "indptr" in data:
        return X, np.split(data["indices"], data["indptr"][1:-1])
    labels = data.get("groups", np.arange(X.shape[1]) // (1 if folder else SIZE))
    return X, [np.flatnonzero(labels == label) for label in np.unique(labels)]


def outcome(rng: np.random.Generator, kind: str, score: Floats, spread: Floats) -> tuple[object, str | None]:
    """y, and the loss that names it. About a tenth of the labels are positive, and half of the times are censored."""
    n = len(score)
    if kind == "rare labels":
        return rng.random(n) < expit(score - 2.2), None
    if kind == "overdispersed counts":
        return rng.poisson(np.exp(score) * rng.gamma(2, 0.5, n)), "poisson"
    if kind == "survival":
        time, end = rng.exponential(np.exp(-score)), rng.exponential(1, n)
        return ss.Survival(np.minimum(time, end), time <= end), None
    return score + rng.standard_normal(n) * (spread if kind == "unequal variance" else 1), None


# The design, its units, the rows of each, and y.
ADJUSTED = [
    ("dna", 300, 1, "normal"),
    ("yeast", 300, 1, "unequal variance"),
    ("p53", 50, 1, "normal"),
    ("krvskp", 500, 1, "rare labels"),
    ("yeast", 300, 1, "rare labels"),
    ("krvskp", 500, 1, "overdispersed counts"),
    ("krvskp", 500, 1, "survival"),
    ("yeast", 300, 1, "survival"),
    ("dna", 30, 4, "normal"),
    ("krvskp", 150, 4, "rare labels"),
    ("dna", 60, 4, "survival"),
]


def adjusted_row(folder: Path | None, case: tuple[str, int, int, str], runs: int) -> Row:
    """y follows three principal components, which are the covariates. A unit's rows share their columns and an effect.

    The true groups get their columns from other rows, so that every other group is still independent of y.
    """
    name, units, visits, kind = case
    whole, members = design(folder, name)
    components = np.linalg.svd(whole, full_matrices=False)[0][:, :3] * np.sqrt(len(whole))
    rng = np.random.default_rng(ADJUSTED.index(case))
    patients = np.arange(units * visits) // visits
    effect = (12 if kind == "rare labels" else 6) / np.sqrt(units)
    added = whole.shape[1] + np.arange(TRUE)
    groups = ss.Groups([*added[:, None], *members])
    common = np.flatnonzero(np.abs(whole).max(0) < np.median(np.abs(whole).max(0)) + 1e-9)
    draws = 1024 if whole.shape[1] < 1000 else 256
    results = []
    for has_effects in [False, True] * runs:
        rows, others = (rng.choice(len(whole), units, replace=False)[patients] for _ in range(2))
        X = np.column_stack([whole[rows], whole[others][:, rng.choice(common, TRUE, replace=False)]])
        Z = components[rows]
        score = Z @ [0.4, 0.3, 0.2] + has_effects * effect / np.sqrt(TRUE) * X[:, added].sum(1)
        score += (visits > 1) * rng.standard_normal(units)[patients]
        y, loss = outcome(rng, kind, score, np.abs(Z[:, 0]))
        found = ss.group_pvalues(X, y, groups, covariates=Z, row_groups=patients, loss=loss, draws=draws, rng=rng)
        is_false = found.significant(FDR_LEVEL, control="fdr") >= TRUE * has_effects
        is_found = found.pvalues <= LEVEL
        results.append([is_found[TRUE * has_effects :].any(), is_false.sum() / max(len(is_false), 1), *is_found[:TRUE]])
    without, having = np.mean(results[::2], 0), np.mean(results[1::2], 0)
    rates = judged(without[0], runs), judged(having[0], runs), f"{having[1]:.2f}"
    size = f"{units} x {visits}" if visits > 1 else units
    return [f"{name if folder else 'made up'}, {size}, {kind}", *rates, f"{having[2:].mean():.2f}"]


def leverage_rows(runs: int) -> Iterator[Row]:
    """The columns follow a lognormal covariate in a curve, and the noise grows with it. One row often dominates."""
    cases = {
        "100 rows, columns by its square": (100, np.square, 1),
        "100 rows, columns by its logarithm": (100, np.log, 1),
        "400 rows, columns by its square": (400, np.square, 1),
        "100 rows, columns and noise by its square": (100, np.square, 2),
    }
    for seed, (name, (n, curve, power)) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        errors = 0
        for _ in range(runs):
            z = skewed(rng, (n,))
            X, y = curve(z)[:, None] + normal(rng, (n, COUNT * SIZE)), z + z**power * normal(rng, (n,))
            errors += ss.group_pvalues(X, y, GROUPS, covariates=z, draws=DRAWS, rng=rng).pvalues.min() <= LEVEL
        yield [name, judged(errors / runs, runs)]


def follow_up_rows(runs: int) -> Iterator[Row]:
    """Two arms have the same hazard, but the small one is followed for a different time."""
    for n, share, ends in [(200, 0.1, (0.3, 3)), (200, 0.1, (3, 0.3)), (40, 0.25, (0.3, 3))]:
        rng = np.random.default_rng(n)
        arm = (np.arange(n) < share * n).astype(int)
        errors = np.zeros(2)
        for _ in range(runs):
            time, end = rng.exponential(1, n), rng.exponential(np.take(ends, arm))
            y = ss.Survival(np.minimum(time, end), time <= end)
            for place, method in enumerate(("permutation", "signs")):
                found = ss.group_pvalues(arm[:, None], y, ss.L1(), draws=256, method=method, rng=rng)
                errors[place] += found.pvalues[0] <= LEVEL
        name = f"{arm.sum()} of {n} rows, followed {ends[1] / ends[0]:.2g} times as long"
        yield [name, *(judged(rate, runs) for rate in errors / runs)]


def holm(pvalues: Floats) -> NDArray[np.bool_]:
    order = np.argsort(pvalues)
    rejected = np.logical_and.accumulate(pvalues[order] * np.arange(len(order), 0, -1) <= LEVEL)
    return rejected[np.argsort(order)]


def f_tests(X: Floats, y: Floats, size: int) -> Floats:
    """The p-value of regressing y on each block of `size` columns. It assumes Gaussian data."""
    blocks = (X - X.mean(0)).reshape(len(X), -1, size).transpose(1, 0, 2)
    explained = ((stats.zscore(y) @ np.linalg.qr(blocks).Q) ** 2).sum(1) / len(y)
    return stats.beta.sf(explained, size / 2, (len(y) - size - 1) / 2)


def power_rows(runs: int) -> Iterator[Row]:
    cases = {
        "Gaussian y": (normal, normal, 0.18),
        "the same, correlated columns": (correlated, normal, 0.3),
        "balanced labels": (normal, indicators(0.5), 0.18),
        "10% labels": (normal, indicators(0.1), 0.18),
    }
    for seed, (name, case) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        found = []
        for _ in range(runs):
            X, y = sample(rng, N, *case)
            ours = [ss.group_pvalues(X, y, GROUPS, draws=DRAWS, method=m, rng=rng).pvalues <= LEVEL for m in METHODS]
            found.append([*ours, holm(f_tests(X, y, SIZE)), holm(f_tests(X, y, 1)).reshape(-1, SIZE).any(1)])
        yield [name, *(f"{power:.2f}" for power in np.array(found)[..., :TRUE].mean((0, 2)))]


def numpy_permutations(X: Floats, y: Floats, size: int, draws: int) -> Floats:
    """The step-down test for equal groups, with one matrix product for each 256 permutations."""
    rng = np.random.default_rng(0)
    y = y - y.mean()
    scale = 1 / X.var(0)
    squares = [(y @ X)[None] ** 2]
    squares += [(rng.permuted(np.tile(y, (256, 1)), axis=1) @ X) ** 2 for _ in range(draws // 256)]
    statistics = (np.vstack(squares) * scale).reshape(draws + 1, -1, size).sum(2)
    order = np.argsort(statistics[0])
    shares = (np.maximum.accumulate(statistics[:, order], axis=1) >= statistics[0, order]).mean(0)
    return np.maximum.accumulate(shares[::-1])[::-1][np.argsort(order)]


def speed_rows(quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal(LARGE)
    y = rng.standard_normal(len(X))
    given = {"covariates": rng.standard_normal((len(X), 3))}
    cases = [
        ("groups of 5", SIZE, y, {}),
        ("groups of 5, 10% labels, 3 covariates", SIZE, y > 1.28, given),
        ("the same, 4 rows to a unit", SIZE, y > 1.28, given | {"row_groups": np.arange(len(X)) // 4}),
        ("single columns", 1, y, {}),
        ("groups of 5, 10% labels", SIZE, y > 1.28, {}),
    ]
    for name, size, target, options in cases[: 2 if quick else None]:
        groups = ss.Groups(np.arange(X.shape[1]) // size)
        ours = partial(ss.group_pvalues, X, target, groups, draws=LARGE_DRAWS, rng=0, **options)
        seconds, plain = race(ours, partial(numpy_permutations, X, target * 1.0, size, LARGE_DRAWS), budget=0.5)
        method = ours().method
        memory = peak_megabytes(ours)
        ratio = versus(plain / seconds, SPEED_TARGETS.get(method))
        verdict = f"{memory:.0f} ({MEMORY_TARGET}{', MISSED' * (memory > MEMORY_TARGET)})"
        yield [name, method, duration(seconds), duration(plain), ratio, verdict]


def stability_rows(runs: int) -> Iterator[Row]:
    cases = {
        "squared loss, pure noise": (normal, normal, 0, "squared"),
        "squared loss": (normal, normal, 0.3, "squared"),
        "squared loss, skewed X and y": (skewed, skewed, 0.6, "squared"),
        "logistic loss, 20% labels": (normal, indicators(0.2), 0.3, "logistic"),
    }
    for seed, (name, (columns, target, effect, loss)) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        counts = []
        for _ in range(runs):
            X, y = sample(rng, N, columns, target, effect)
            found = ss.stability_selection(X, y, GROUPS, loss=loss, max_groups=4, pairs=10, rng=rng)
            true = np.count_nonzero(found.selected < TRUE) if effect else 0
            counts.append([true, len(found.selected) - true])
        true, false = np.mean(counts, 0)
        yield [name, f"{true:.2f}", f"{false:.2f}" + ", MISSED" * bool(false > found.bound), found.bound]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the runs, and two timings")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/appendix/benchmarks.md")
    arguments = parser.parse_args()
    quick = arguments.quick
    warnings.filterwarnings("ignore", "groups with the least p-value")
    runs = 100 if quick else 1000
    table([f"Family-wise error, {TRUE} true groups of {COUNT}", "Permutation", "Paired", "Allowed"], error_rows(runs))
    table(
        ["Power", "Permutation", "Paired", "Holm, F test per group", "Holm, t test per column"], power_rows(runs // 4)
    )
    table(
        [
            f"Given covariates (allowed: {allowed(runs * 2 // 5):.3f})",
            "Error",
            "With true groups",
            f"FDR at {FDR_LEVEL}",
            "Power",
        ],
        (adjusted_row(arguments.data, case, runs * 2 // 5) for case in ADJUSTED),
    )
    table([f"A lognormal covariate (allowed: {allowed(runs):.3f})", "Error"], leverage_rows(runs))
    table(["Unequal follow-up", "Permutation", "Signs"], follow_up_rows(runs // 2))
    header = [
        "{} x {}".format(*LARGE),
        "Method",
        "Time",
        "NumPy permutations",
        "Ratio (target)",
        "MB beyond X (target)",
    ]
    table(header, speed_rows(quick))
    table(["Stability selection", "True groups selected", "False groups", "Bound"], stability_rows(runs // 20))
