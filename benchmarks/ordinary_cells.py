"""Cells on seeded data of the kinds that people fit, and the cells of the race at equal duality gap.

The latter are in F order or CSC. The others are in C order or CSR, as people hold their data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import sparse

import designs
from designs import autoregressive
from workloads import Cell, Matrix, Workload, starts_of

OUTPUTS = {"poisson": 1, "multinomial": 5, "responses": 5, "cox": 1}
SHAPES = {"wide": (300, 3000), "tall": (10000, 100)}
PATH_ENDS = {"wide": 1 / 20, "tall": 1 / 100}  # of alpha_max; further down, a wide model is nearly saturated
TRUE_COLUMNS = 25


def _named_generator(name: str, seed: int) -> Generator:
    """A name seeds its workload, so renaming a cell changes its data."""
    return np.random.default_rng([seed, *name.encode()])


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

    def make(self, name: str, seed: int) -> Workload:
        rng = _named_generator(name, seed)
        drawn = self.design(rng, *self.shape)
        X, groups = drawn if self.groups is None else (drawn, self.groups)
        if callable(groups):
            groups = groups(rng, X.shape[1])
        if not sparse.issparse(X):
            X = np.ascontiguousarray(X)
        options = {"l1_ratio": self.l1_ratio, "among": self.among, "centred": True}
        return planted(rng, X, groups, self.true_groups, self.loss, **options)


def _cells(recipes: dict[str, Recipe]) -> dict[str, Cell]:
    return {name: Cell(partial(recipe.make, name)) for name, recipe in recipes.items()}


def kernels(width: int, seed: int = 0, n: int = 500, count: int = 20) -> Workload:
    rng = np.random.default_rng([seed, n, count])
    points = autoregressive(rng, n, count)
    y = np.sin(2 * points[:, 0]) + points[:, 5] ** 2 / 2 + np.tanh(points[:, 10]) + rng.standard_normal(n) / 2
    return Workload(designs.gaussian_kernels(points, width), y, n * np.arange(count + 1), path_length=20)


def _chained(n: int, d: int, size: int, true_groups: int, loss: str, rng: Generator) -> Workload:
    return planted(rng, autoregressive(rng, n, d), size, true_groups, loss)


def _correlated_in_groups(rng: Generator) -> Workload:
    common = np.repeat(rng.standard_normal((250, 1000)), 20, axis=0).T
    X = np.sqrt(0.95) * common + np.sqrt(0.05) * rng.standard_normal((5000, 1000)).T
    return planted(rng, np.asfortranarray(X), 20, 10)


def _scattered(rng: Generator, n: int = 10000, d: int = 50000, count: int = 500000) -> Workload:
    at = rng.choice(n * d, count, replace=False)
    return planted(rng, sparse.csc_matrix((rng.standard_normal(count), (at % n, at // n)), shape=(n, d)), 10, 50)


def _overlapping(rng: Generator) -> Workload:
    original = rng.standard_normal((5000, 300)).T
    groups = [np.sort(rng.choice(5000, size, replace=False)) for size in rng.integers(10, 101, 600)]
    members, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    workload = planted(rng, np.asfortranarray(original[:, members]), starts, 3)
    workload.original, workload.members = original, members
    return workload


def _seeded(make: Callable[[Generator], Workload], name: str, seed: int) -> Workload:
    return make(_named_generator(name, seed))


def standardised(loss: str, path: Path) -> Workload:
    file = np.load(path)
    X, y = file["X"], file["y"].astype(float)
    X = np.asfortranarray((X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1))
    if "indptr" in file:
        members = file["indices"]
        return Workload(np.asfortranarray(X[:, members]), y, file["indptr"], loss, original=X, members=members)
    order = np.argsort(file["groups"], kind="stable")
    return Workload(np.asfortranarray(X[:, order]), y, starts_of(np.bincount(file["groups"])), loss)


def _outcomes(rng: Generator, family: str, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """y and the offset."""
    n = len(signal)
    if family == "poisson":
        offset = np.log(rng.uniform(0.2, 3, n))
        return rng.poisson(np.exp(offset + 0.8 * signal[:, 0])).astype(float), offset
    if family == "multinomial":
        return np.argmax(2.5 * signal + rng.gumbel(size=signal.shape), axis=1), None
    if family == "responses":
        return 1 + signal + rng.standard_normal(signal.shape) / np.sqrt(3), None
    lifetimes = rng.exponential(365 / np.exp(signal[:, 0]))
    follow_ups = rng.exponential(900, n)
    days = np.ceil(np.minimum(lifetimes, follow_ups))  # whole, so that there are ties
    return np.column_stack([days, lifetimes <= follow_ups]), None


def of_family(family: str, shape: str, size: int, seed: int = 0) -> Workload:
    """Counts, classes, several responses or survival times, on groups of one size."""
    rng = _named_generator(f"{family}_{shape}_{size}", seed)
    X = np.ascontiguousarray(autoregressive(rng, *SHAPES[shape]))
    d = X.shape[1]
    blocks = np.zeros((d // size, size, OUTPUTS[family]))
    true_groups = rng.choice(len(blocks), TRUE_COLUMNS // size, replace=False)
    blocks[true_groups] = rng.standard_normal(blocks[true_groups].shape)
    signal = X @ blocks.reshape(d, -1)
    y, offset = _outcomes(rng, family, signal / signal.std())
    loss = "squared" if family == "responses" else family
    return Workload(X, y, np.arange(0, d + 1, size), loss, offset, path_end=PATH_ENDS[shape])


SMALL = _cells(
    {
        "small_groups": Recipe(autoregressive, (100, 50), 5, 3),
        "small_lasso": Recipe(autoregressive, (100, 50), 1, 8),
        "small_logistic_groups": Recipe(autoregressive, (100, 50), 5, 3, "logistic"),
        "small_logistic_lasso": Recipe(autoregressive, (100, 50), 1, 8, "logistic"),
    }
)
ORDINARY = _cells(
    {
        "wide_groups": Recipe(autoregressive, (500, 10000), 10, 10),
        "wide_lasso": Recipe(autoregressive, (500, 10000), 1, 50),
        "wide_logistic_lasso": Recipe(autoregressive, (500, 10000), 1, 30, "logistic"),
        "tall_logistic_groups": Recipe(autoregressive, (10000, 200), 5, 10, "logistic"),
        "tall_logistic_lasso": Recipe(autoregressive, (10000, 200), 1, 30, "logistic"),
        "tall_lasso": Recipe(autoregressive, (5000, 1200), 1, 100),
        "correlation_0.5_groups": Recipe(partial(designs.equicorrelated, rho=0.5), (300, 3000), 5, 10),
        "correlation_0.9_groups": Recipe(partial(designs.equicorrelated, rho=0.9), (300, 3000), 5, 10),
        "correlation_0.8_lasso": Recipe(partial(designs.equicorrelated, rho=0.8), (300, 3000), 1, 30),
        "correlation_0.7_logistic_groups": Recipe(
            partial(designs.equicorrelated, rho=0.7), (300, 3000), 5, 10, "logistic"
        ),
        "genotypes_lasso": Recipe(designs.genotypes, (1000, 5000), 1, 50),
        "genotypes_logistic_groups": Recipe(designs.genotypes, (600, 3000), designs.genes, 8, "logistic"),
        "one_hot_groups": Recipe(designs.one_hot, (20000, 30), None, 8),
        "one_hot_logistic_groups": Recipe(designs.one_hot, (10000, 30), None, 8, "logistic"),
        "spline_groups": Recipe(partial(designs.splines, size=8), (1000, 200), 8, 10),
        "text_logistic_lasso": Recipe(designs.text, (5000, 30000), 1, 200, "logistic", among=2000),
        "groups_of_250": Recipe(autoregressive, (600, 5000), 250, 2),
    }
)
ORDINARY |= SMALL
SPARSE_GROUP = _cells({"sparse_group": Recipe(autoregressive, (300, 3000), 10, 8, l1_ratio=0.5)})
CROSS_VALIDATION = _cells(
    {
        "cv_wide_groups": Recipe(autoregressive, (200, 2000), 10, 5),
        "cv_wide_lasso": Recipe(autoregressive, (200, 2000), 1, 20),
        "cv_wide_logistic_groups": Recipe(autoregressive, (200, 2000), 10, 5, "logistic"),
        "cv_wide_logistic_lasso": Recipe(autoregressive, (200, 2000), 1, 20, "logistic"),
        "cv_tall_lasso": Recipe(autoregressive, (20000, 300), 1, 30),
    }
)
KERNELS = {"low_rank_kernels": Cell(partial(kernels, 1)), "full_rank_kernels": Cell(partial(kernels, 8))}
LARGE_RECIPES = {
    "large_wide": partial(_chained, 500, 20000, 10, 10, "squared"),
    "large_tall": partial(_chained, 20000, 500, 5, 20, "squared"),
    "large_correlated": _correlated_in_groups,
    "large_sparse": _scattered,
    "large_wide_lasso": partial(_chained, 500, 20000, 1, 50, "squared"),
    "large_logistic": partial(_chained, 2000, 5000, 10, 10, "logistic"),
    "large_overlap": _overlapping,
}
LARGE = {name: Cell(partial(_seeded, make, name)) for name, make in LARGE_RECIPES.items()}
REAL = {
    name: Cell(partial(standardised, loss), f"{name}.npz")
    for name, loss in [("p53", "logistic"), ("bardet", "squared"), ("adult", "logistic")]
}
LOSSES = {
    f"{family}_{shape}_{kind}": Cell(partial(of_family, family, shape, size))
    for family in OUTPUTS
    for shape in SHAPES
    for kind, size in (("lasso", 1), ("groups", 5))
}
