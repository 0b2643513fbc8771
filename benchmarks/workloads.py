"""Seeded solver workloads, and real ones from a folder of .npz files.

The objective is mean loss + alpha * ((1 - l1_ratio) * sum(sqrt(size) * norm(group)) + l1_ratio * sum(abs(coef))),
with a free intercept and logistic labels in {0, 1}. Group g is the columns starts[g]:starts[g + 1] of X.
For kernels, X is a stack of kernel matrices K, a group is one kernel's c, and the norm is sum(sqrt(c @ K @ c)).

The ordinary workloads are in C order or CSR, as people hold their data. The others are in F order or CSC.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import sparse

import designs
from designs import autoregressive

Matrix = np.ndarray | sparse.spmatrix

PATH_LENGTH = 100
BISECTIONS = 55  # enough for every bit of a float64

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


def by_columns(X: Matrix) -> Matrix:
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)


@dataclass
class Workload:
    X: Matrix
    y: np.ndarray
    starts: np.ndarray
    loss: str = "squared"
    # With overlap, X is original[:, members]: the copy that the peers and the referee need.
    original: np.ndarray | None = None
    members: np.ndarray | None = None
    l1_ratio: float = 0.0
    path_length: int = PATH_LENGTH

    @property
    def has_kernels(self) -> bool:
        return self.X.ndim == 3

    @property
    def is_lasso(self) -> bool:
        return len(self.sizes) == self.starts[-1]

    @property
    def megabytes(self) -> float:
        arrays = (self.X.data, self.X.indices, self.X.indptr) if sparse.issparse(self.X) else (self.X,)
        return sum(array.nbytes for array in arrays) / 1e6

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.sizes)) if self.has_kernels else np.sqrt(self.sizes)

    @cached_property
    def alpha_max(self) -> float:
        return float(self.dual_norms((self.y - self.y.mean())[:, None])[0])

    def alphas(self, task: str) -> np.ndarray:
        return self.alpha_max * (np.array([1 / 20]) if task == "single" else np.geomspace(1, 1e-2, self.path_length))

    def corner(self, groups: int = 3) -> "Workload":
        """The problem on its first few groups."""
        starts = self.starts[: groups + 1]
        X = self.X[:groups] if self.has_kernels else by_columns(self.X[:, : starts[-1]])
        return replace(self, X=X, starts=starts, original=None, members=None)

    def scores_and_norms(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """X @ coef and the norm, for each column of `coefs`."""
        if self.has_kernels:
            blocks = coefs.reshape(*self.X.shape[:2], -1)
            scores = self.X @ blocks
            return scores.sum(0), np.sqrt(np.maximum((scores * blocks).sum(1), 0)).sum(0)
        group_part = self.weights @ self._group_norms(coefs)
        return self.X @ coefs, (1 - self.l1_ratio) * group_part + self.l1_ratio * np.abs(coefs).sum(0)

    def dual_norms(self, residuals: np.ndarray) -> np.ndarray:
        """Of X.T @ residual / n, for each column of `residuals`."""
        if self.has_kernels:
            return np.sqrt((self.X @ residuals * residuals).sum(1).max(0)) / len(self.y)
        correlations = np.abs(self.X.T @ residuals) / len(self.y)
        weights = self.weights[:, None]
        if not self.l1_ratio:
            return (self._group_norms(correlations) / weights).max(0)
        # The least level at which soft thresholding leaves every group within its share.
        high = correlations.max(0) / self.l1_ratio
        low = np.zeros_like(high)
        for _ in range(BISECTIONS):
            level = (low + high) / 2
            left = self._group_norms(np.maximum(correlations - self.l1_ratio * level, 0))
            feasible = (left <= (1 - self.l1_ratio) * level * weights).all(0)
            low = np.where(feasible, low, level)
            high = np.where(feasible, level, high)
        return high

    def _group_norms(self, columns: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(columns**2, self.starts[:-1], axis=0))


def planted(
    rng: Generator,
    X: Matrix,
    groups: int | np.ndarray,
    true_groups: int,
    loss: str = "squared",
    *,
    l1_ratio: float = 0.0,
    among: int | None = None,
    centred: bool = False,
) -> Workload:
    """Normal coefficients on some groups, with three times as much signal variance as noise variance.

    `groups` is their one size, or their starts. The true ones are drawn from the first `among`.
    """
    n, d = X.shape
    starts = np.arange(0, d + 1, groups) if isinstance(groups, int) else groups
    coef = np.zeros(d)
    for g in rng.choice(among or len(starts) - 1, true_groups, replace=False):
        coef[starts[g] : starts[g + 1]] = rng.standard_normal(starts[g + 1] - starts[g])
    if l1_ratio:
        coef *= rng.random(d) < 0.4
    signal = X @ coef
    signal = (signal - signal.mean() if centred else signal) / signal.std()
    if loss == "squared":
        y = 1 + signal + rng.standard_normal(n) / np.sqrt(3)
    else:
        y = (rng.random(n) < 1 / (1 + np.exp(-0.5 - 3 * signal))).astype(float)
    return Workload(X, y, starts, loss, l1_ratio=l1_ratio)


@dataclass(frozen=True)
class Recipe:
    design: Callable[..., Matrix | tuple[Matrix, np.ndarray]]
    shape: tuple[int, ...]  # the design's arguments
    groups: int | Callable[[Generator, int], np.ndarray] | None  # None if the design gives them
    true_groups: int
    loss: str = "squared"
    l1_ratio: float = 0.0
    among: int | None = None

    def make(self, rng: Generator) -> Workload:
        drawn = self.design(rng, *self.shape)
        X, groups = drawn if self.groups is None else (drawn, self.groups)
        if callable(groups):
            groups = groups(rng, X.shape[1])
        if not sparse.issparse(X):
            X = np.ascontiguousarray(X)
        options = {"l1_ratio": self.l1_ratio, "among": self.among, "centred": True}
        return planted(rng, X, groups, self.true_groups, self.loss, **options)


# A name seeds its workload, so renaming one changes its data.
SMALL = {
    "small": Recipe(autoregressive, (100, 50), 5, 3),
    "small_lasso": Recipe(autoregressive, (100, 50), 1, 8),
    "small_logit": Recipe(autoregressive, (100, 50), 5, 3, "logistic"),
    "small_logit_lasso": Recipe(autoregressive, (100, 50), 1, 8, "logistic"),
}
ORDINARY = {
    "wide": Recipe(autoregressive, (500, 10000), 10, 10),
    "wide_lasso": Recipe(autoregressive, (500, 10000), 1, 50),
    "wide_logit_lasso": Recipe(autoregressive, (500, 10000), 1, 30, "logistic"),
    "tall_logit": Recipe(autoregressive, (10000, 200), 5, 10, "logistic"),
    "tall_logit_lasso": Recipe(autoregressive, (10000, 200), 1, 30, "logistic"),
    "tall_lasso": Recipe(autoregressive, (5000, 1200), 1, 100),
    "equi5": Recipe(partial(designs.equicorrelated, rho=0.5), (300, 3000), 5, 10),
    "equi9": Recipe(partial(designs.equicorrelated, rho=0.9), (300, 3000), 5, 10),
    "equi_lasso": Recipe(partial(designs.equicorrelated, rho=0.8), (300, 3000), 1, 30),
    "equi_logit": Recipe(partial(designs.equicorrelated, rho=0.7), (300, 3000), 5, 10, "logistic"),
    "geno_lasso": Recipe(designs.genotypes, (1000, 5000), 1, 50),
    "geno_logit": Recipe(designs.genotypes, (600, 3000), designs.genes, 8, "logistic"),
    "onehot": Recipe(designs.one_hot, (20000, 30), None, 8),
    "onehot_logit": Recipe(designs.one_hot, (10000, 30), None, 8, "logistic"),
    "spline": Recipe(partial(designs.splines, size=8), (1000, 200), 8, 10),
    "text_logit_lasso": Recipe(designs.text, (5000, 30000), 1, 200, "logistic", among=2000),
    "big_groups": Recipe(autoregressive, (600, 5000), 250, 2),
    **SMALL,
}
SPARSE_GROUP = {"sparse_group": Recipe(autoregressive, (300, 3000), 10, 8, l1_ratio=0.5)}
CROSS_VALIDATION = {
    "cv_wide": Recipe(autoregressive, (200, 2000), 10, 5),
    "cv_wide_lasso": Recipe(autoregressive, (200, 2000), 1, 20),
    "cv_wide_logit": Recipe(autoregressive, (200, 2000), 10, 5, "logistic"),
    "cv_wide_logit_lasso": Recipe(autoregressive, (200, 2000), 1, 20, "logistic"),
    "cv_tall_lasso": Recipe(autoregressive, (20000, 300), 1, 30),
}
RECIPES = ORDINARY | SPARSE_GROUP | CROSS_VALIDATION
KERNEL_WIDTHS = {"low_rank_kernels": 1, "full_rank_kernels": 8}


def kernels(width: int, seed: int = 0, n: int = 500, count: int = 20) -> Workload:
    rng = np.random.default_rng([seed, n, count])
    points = autoregressive(rng, n, count)
    y = np.sin(2 * points[:, 0]) + points[:, 5] ** 2 / 2 + np.tanh(points[:, 10]) + rng.standard_normal(n) / 2
    return Workload(designs.gaussian_kernels(points, width), y, n * np.arange(count + 1), path_length=20)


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


def make(name: str, seed: int = 0, folder: Path | None = None) -> Workload:
    if name in RECIPES:
        return RECIPES[name].make(np.random.default_rng([seed, *name.encode()]))
    if name in KERNEL_WIDTHS:
        return kernels(KERNEL_WIDTHS[name], seed)
    if name in SYNTHETIC:
        return synthetic(name, seed)
    if folder is None:
        raise ValueError(f"{name} is not a generated workload, and no folder of real data sets was given")
    return real(name, folder)
