"""Seeded solver workloads, and real ones from a folder of .npz files.

The objective is mean loss + alpha * sum(sqrt(size) * norm(group)), with a free intercept and logistic
labels in {0, 1}. Group g is the columns starts[g]:starts[g + 1] of X; dense X is float64 in F order.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

SYNTHETIC = {
    "a": "wide, 500 x 20000",
    "b": "tall, 20000 x 500",
    "c": "correlated, 1000 x 5000",
    "d": "sparse, 10000 x 50000",
    "e": "Lasso, 500 x 20000",
    "f": "logistic, 2000 x 5000",
    "g": "overlap, 300 x 5000",
}
REAL = {"p53": "logistic", "bardet": "squared", "adult": "logistic"}


@dataclass
class Workload:
    X: Any
    y: np.ndarray
    starts: np.ndarray
    loss: str = "squared"
    # With overlap, X is original[:, members]: the copy that the peers and the referee need.
    original: np.ndarray | None = None
    members: np.ndarray | None = None

    @cached_property
    def weights(self) -> np.ndarray:
        return np.sqrt(np.diff(self.starts))

    @cached_property
    def alpha_max(self) -> float:
        correlations = self.X.T @ (self.y - self.y.mean()) / len(self.y)
        return float(np.max(np.sqrt(np.add.reduceat(correlations**2, self.starts[:-1])) / self.weights))

    def alphas(self, task: str) -> np.ndarray:
        return self.alpha_max * (np.array([1 / 20]) if task == "single" else np.geomspace(1, 1e-2, 100))


def autoregressive(rng: np.random.Generator, n: int, d: int, rho: float = 0.5) -> np.ndarray:
    X = rng.standard_normal((d, n)).T
    for j in range(1, d):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def planted(rng: np.random.Generator, X: Any, starts: Any, true_groups: int, loss: str = "squared") -> Workload:
    """Normal coefficients on some groups, with three times as much signal variance as noise variance."""
    n, d = X.shape
    starts = np.arange(0, d + 1, starts) if isinstance(starts, int) else starts
    coef = np.zeros(d)
    for g in rng.choice(len(starts) - 1, true_groups, replace=False):
        coef[starts[g] : starts[g + 1]] = rng.standard_normal(starts[g + 1] - starts[g])
    signal = X @ coef
    signal /= signal.std()
    if loss == "squared":
        return Workload(X, 1 + signal + rng.standard_normal(n) / np.sqrt(3), starts)
    return Workload(X, (rng.random(n) < 1 / (1 + np.exp(-0.5 - 3 * signal))).astype(float), starts, loss)


def synthetic(name: str, seed: int = 0) -> Workload:
    rng = np.random.default_rng([seed, ord(name)])
    if name == "a":
        return planted(rng, autoregressive(rng, 500, 20000), 10, 10)
    if name == "b":
        return planted(rng, autoregressive(rng, 20000, 500), 5, 20)
    if name == "c":
        common = np.repeat(rng.standard_normal((250, 1000)), 20, axis=0).T
        X = np.sqrt(0.95) * common + np.sqrt(0.05) * rng.standard_normal((5000, 1000)).T
        return planted(rng, np.asfortranarray(X), 20, 10)
    if name == "d":
        n, d, count = 10000, 50000, 500000
        at = rng.choice(n * d, count, replace=False)
        return planted(rng, sparse.csc_matrix((rng.standard_normal(count), (at % n, at // n)), shape=(n, d)), 10, 50)
    if name == "e":
        return planted(rng, autoregressive(rng, 500, 20000), 1, 50)
    if name == "f":
        return planted(rng, autoregressive(rng, 2000, 5000), 10, 10, "logistic")
    original = rng.standard_normal((5000, 300)).T
    groups = [np.sort(rng.choice(5000, size, replace=False)) for size in rng.integers(10, 101, 600)]
    members, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    workload = planted(rng, np.asfortranarray(original[:, members]), starts, 3)
    workload.original, workload.members = original, members
    return workload


def real(name: str, folder: Path) -> Workload:
    """With standardised columns."""
    file = np.load(folder / f"{name}.npz")
    X, y = file["X"], file["y"].astype(float)
    X = np.asfortranarray((X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1))
    if "indptr" in file:
        members = file["indices"]
        return Workload(np.asfortranarray(X[:, members]), y, file["indptr"], REAL.get(name, "logistic"), X, members)
    order, starts = (
        np.argsort(file["groups"], kind="stable"),
        np.r_[0, np.cumsum(np.bincount(file["groups"]))],
    )
    return Workload(np.asfortranarray(X[:, order]), y, starts, REAL.get(name, "logistic"))
