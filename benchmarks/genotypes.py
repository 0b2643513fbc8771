"""Genotypes as bytes, beside their float64 copy: CPU time, and the peak of memory beyond X.

The targets: bytes are at least as fast, and take under half the memory of a float32 copy. Where adelie is installed,
its paths are timed too, on its own format for genotypes; writing that file is not timed.
"""

import argparse
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import harness  # isort: skip

import numpy as np

import structsparse as ss

GROUP = 10
CAUSAL = 20
ALPHAS = 50
SHAPES = {"wide": (2000, 20_000), "tall": (40_000, 400)}
QUICK_SHAPES = {"wide": (1000, 8000), "tall": (20_000, 200)}

Task = Callable[[np.ndarray], object]


def genotypes(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Counts of minor alleles, which neighbours mostly share, and a trait that a few of them explain by half."""
    rng = np.random.default_rng(0)
    X = np.empty((n, d), np.int8, order="F")
    chances = rng.random((2, n), np.float32)
    for j, frequency in enumerate(rng.uniform(0.05, 0.5, d)):
        fresh = rng.random((2, n), np.float32)
        chances = np.where(fresh < 0.25, 4 * fresh, chances)
        X[:, j] = (chances < frequency).sum(0)
    signal = X[:, rng.choice(d, CAUSAL, replace=False)] @ rng.standard_normal(CAUSAL)
    return X, signal + signal.std() * rng.standard_normal(n)


def cpu_times(*calls: Callable[[], object], rounds: int) -> list[float]:
    """Each call's best. They take turns."""
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.process_time()
            call()
            best[index] = min(best[index], time.process_time() - start)
    return best


def grid(X: np.ndarray, y: np.ndarray, structure: ss.Structure) -> np.ndarray:
    return ss.alpha_max(X, y, structure) * np.geomspace(1, 0.05 if len(X) < X.shape[1] else 0.01, ALPHAS)


def tasks(X: np.ndarray, y: np.ndarray) -> dict[str, Task]:
    groups = ss.Groups(np.arange(X.shape[1]) // GROUP)
    cases = y > np.median(y)
    alphas, lasso_alphas = grid(X, y, groups), grid(X, y, ss.L1())
    logistic_alphas = ss.alpha_max(X, cases, groups, loss="logistic") * alphas / alphas[0]
    fit = ss.solve(X, y, groups, alphas[ALPHAS // 2])
    return {
        "hs_norms": lambda A: ss.hs_norms(A, groups),
        "rademacher_complexity": lambda A: ss.rademacher_complexity(A, groups, center=True, rng=0),
        "solve": lambda A: ss.solve(A, y, groups, alphas[ALPHAS // 2]),
        "path, groups": lambda A: ss.path(A, y, groups, alphas=alphas, duals=False),
        "path, Lasso": lambda A: ss.path(A, y, ss.L1(), alphas=lasso_alphas, duals=False),
        "path, logistic": lambda A: ss.path(A, cases, groups, alphas=logistic_alphas, loss="logistic", duals=False),
        "predict": fit.predict,
    }


def rows(name: str, X: np.ndarray, y: np.ndarray, words: list[str], rounds: int) -> Iterator[list[object]]:
    todo = tasks(X, y)
    for order in "CF":
        ours, copy = np.asarray(X, order=order), X.astype(np.float64, order=order)
        for task, call in todo.items():
            label = f"{name} {X.shape[0]} x {X.shape[1]}, {order}: {task}"
            if all(word in label for word in words):
                calls = partial(call, ours), partial(call, copy)
                seconds = cpu_times(*calls, rounds=rounds)
                peaks = [harness.peak_megabytes(each) for each in calls]
                yield [
                    label,
                    *map(harness.duration, seconds),
                    harness.versus(seconds[1] / seconds[0], 1),
                    *peaks,
                    harness.versus(4 * X.size / 1e6 / peaks[0], 2),
                ]


def against_adelie(name: str, X: np.ndarray, y: np.ndarray, rounds: int) -> list[object]:
    """Each at its default tolerance, with the most by which its objective exceeds the other's."""
    import adelie as ad

    alphas = grid(X, y, ss.L1())
    ours = partial(ss.path, X, y, ss.L1(), alphas=alphas, duals=False)
    with tempfile.TemporaryDirectory() as folder:
        file = ad.io.snp_unphased(str(Path(folder) / "X.snpdat"))
        file.write(X)
        options = {"lmda_path": alphas, "early_exit": False, "progress_bar": False}
        theirs = partial(ad.grpnet, ad.matrix.snp_unphased(file), ad.glm.gaussian(y), **options)
        seconds = cpu_times(ours, theirs, rounds=rounds)
        found = ours().coefs, theirs().betas.toarray()
    copy = X.astype(np.float64)
    values = [np.var(y - coefs @ copy.T, axis=1) / 2 + alphas * np.abs(coefs).sum(1) for coefs in found]
    excess = (values[0] - values[1]) / (y.var() / 2)
    speed = harness.versus(seconds[1] / seconds[0])
    return [name, *map(harness.duration, seconds), speed, max(excess.max(), 0.0), max(-excess.min(), 0.0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller matrices, and fewer repeats")
    parser.add_argument("words", nargs="*", help="keep only the rows that contain them all")
    arguments = parser.parse_args()
    rounds = 2 if arguments.quick else 3
    data = {name: genotypes(*shape) for name, shape in (QUICK_SHAPES if arguments.quick else SHAPES).items()}
    harness.table(
        ["Task", "int8", "float64", "Speed (target)", "MB, int8", "MB, float64", "A float32 copy over that (target)"],
        (row for name, (X, y) in data.items() for row in rows(name, X, y, arguments.words, rounds)),
    )
    if importlib.util.find_spec("adelie"):
        harness.table(
            ["Lasso path", "structsparse", "adelie", "Speed", "Our excess", "Its excess"],
            (against_adelie(name, X, y, rounds) for name, (X, y) in data.items()),
        )


if __name__ == "__main__":
    main()
