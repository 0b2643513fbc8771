"""The compiled interface's `lasso_fit` against `solve`, on centred column-major data, in processor time."""

from harness import duration, table, versus  # isort: skip

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import structsparse as ss
from structsparse_ext import lasso_fit

SIZE = 5


def processor_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=5))


def row(n: int, d: int, correlation: float) -> list[str | float]:
    rng = np.random.default_rng(0)
    X = (1 - correlation) ** 0.5 * rng.standard_normal((n, d)) + correlation**0.5 * rng.standard_normal((n, 1))
    X = np.asfortranarray(X - X.mean(0))
    y = X[:, :SIZE].sum(1) + rng.standard_normal(n)
    y -= y.mean()
    groups = ss.Groups(np.arange(d) // SIZE)
    alpha = ss.alpha_max(X, y, groups) / 20
    plain = processor_seconds(
        partial(lasso_fit, X, np.arange(0, d + 1, SIZE), np.arange(d), np.ones(d // SIZE), y, alpha)
    )
    solver = processor_seconds(partial(ss.solve, X, y, groups, alpha))
    return [f"{n} x {d}", correlation, duration(plain), duration(solver), versus(solver / plain)]


if __name__ == "__main__":
    cells = [(50, 20, 0.0), (200, 100, 0.0), (500, 2000, 0.0), (200, 100, 0.5), (500, 2000, 0.5)]
    table(["Size", "Correlation", "lasso_fit", "solve", "solve over lasso_fit"], (row(*cell) for cell in cells))
