"""Growth with the data, the other structures, and responsiveness."""

from harness import duration, peak_megabytes, race, table, timed  # isort: skip

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import structsparse as ss

rng = np.random.default_rng(0)
Row = list[Any]


def planted(n: int, d: int) -> tuple[np.ndarray, np.ndarray, ss.Groups]:
    X = rng.standard_normal((d, n)).T
    return X, X[:, :50].sum(1) + rng.standard_normal(n), ss.Groups(np.arange(d) // 10)


def measured(*calls: Callable[[], Any]) -> list[str]:
    seconds = race(*calls, budget=1)
    return [f"{duration(best)}, {peak_megabytes(call):.0f} MB" for call, best in zip(calls, seconds, strict=True)]


def growth_rows() -> Iterator[Row]:
    """Each size, then ten times its rows or its columns. The support stays at five groups."""
    for n, d in [
        (2000, 5000),
        (20000, 5000),
        (2000, 50000),
        (500, 20000),
        (5000, 20000),
        (500, 200000),
        (20000, 500),
        (200000, 500),
    ]:
        X, y, groups = planted(n, d)
        solve = partial(ss.solve, X, y, groups, 2)
        others = (partial(f, X, groups) for f in (ss.rademacher_complexity, ss.hs_norms, ss.bounds.moments))
        path = partial(ss.path, X, y, groups, eps=0.6)
        yield [f"{n} x {d}", X.nbytes // 10**6, len(solve().selected), *measured(solve, path, *others)]


def limit_rows() -> Iterator[Row]:
    """Work at or near the stated limits, or at ten times the other benchmarks' sizes."""
    X, y, groups = planted(200, 2000)
    wide = sparse.random(10000, 500000, 1e-3, "csc", random_state=rng)
    tall = sparse.random(10**6, 20000, 1e-3, "csr", random_state=rng)
    points, matrices = rng.standard_normal((20000, 10)), list(rng.standard_normal((20, 2000, 100)))
    kernel = ss.Kernels([ss.kernels.Gaussian(0.1)])
    target = wide[:, :500] @ np.ones(500) + rng.standard_normal(10000)
    calls = {
        "enumeration of 24 rows, 100 columns": partial(
            ss.rademacher_complexity, X[:24, :100], ss.Groups(np.arange(100) // 10), method="exact"
        ),
        "40960 draws, 200 x 2000": partial(ss.rademacher_complexity, X, groups, draws=40960),
        "2^24 draws, 200 x 20": partial(ss.rademacher_complexity, X[:, :20], ss.L1(), draws=2**24),
        "4096 draws, CSR 1000000 x 20000 at 0.1%": partial(
            ss.rademacher_complexity, tall, ss.Groups(np.arange(20000) // 10)
        ),
        "4096 draws, one kernel, n = 20000": partial(ss.rademacher_complexity, points, kernel),
        "4096 draws, 20 dense operators of 2000 x 100": lambda: ss.rademacher_complexity(X, ss.Operators(matrices)),
        "path of 1000 alphas, 200 x 2000": partial(ss.path, X, y, groups, n_alphas=1000),
        "path to alpha_max / 3, CSC 10000 x 500000": partial(
            ss.path, wide, target, ss.Groups(np.arange(500000) // 10), eps=1 / 3
        ),
    }
    for name, call in calls.items():
        yield [name, duration(timed(call)[0]), f"{peak_megabytes(call):.0f}"]


def structure_rows() -> Iterator[Row]:
    X, y, _ = planted(500, 2000)
    points = rng.standard_normal((2000, 10))
    target = np.sin(2 * points[:, 0]) + points[:, 1] ** 2 + 0.3 * rng.standard_normal(2000)
    kernels = ss.Kernels([ss.kernels.Gaussian(gamma, columns=[j]) for j in range(10) for gamma in (0.3, 3)])
    tens = [range(j, j + 10) for j in range(0, 2000, 10)]
    cases = {
        "Wedge, 500 x 2000": (X, y, ss.Wedge(), 1),
        "sparse group Lasso, 500 x 2000": (X, y, ss.SumOfGroups(tens + [[j] for j in range(2000)]), 1),
        "SumOfGroups of windows, 500 x 2000": (
            X,
            y,
            ss.SumOfGroups([range(j, j + 10) for j in range(0, 1991, 5)]),
            1,
        ),
        "Groups at q = 1.5, 500 x 2000": (X, y, ss.Groups(tens), 1.5),
        "20 kernels, n = 2000": (points, target, kernels, 1),
        "20 kernels at q = 1.5": (points, target, kernels, 1.5),
    }
    for name, (A, values, structure, q) in cases.items():
        row: Row = [name]
        for loss, labels in (("squared", values), ("logistic", values > np.median(values))):
            alpha = ss.alpha_max(A, labels, structure, loss=loss, q=q) / 20
            row.append(duration(timed(partial(ss.solve, A, labels, structure, alpha, loss=loss, q=q))[0]))
        yield row


def interruption_delay(call: Callable[[], Any]) -> float:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    delays = []
    for after in (0.1, 0.25, 0.5, 0.9):
        start = time.perf_counter()
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, after)
            while True:
                call()
        delays.append(time.perf_counter() - start - after)
    return max(delays)


def responsiveness_rows() -> Iterator[Row]:
    X, y, groups = planted(2000, 20000)
    yield [
        "Ctrl-C in a path, 2000 x 20000",
        duration(interruption_delay(partial(ss.path, X, y, groups))),
        "200 ms",
    ]
    yield [
        "Ctrl-C in the sampler, two workers",
        duration(interruption_delay(partial(ss.rademacher_complexity, X, groups, workers=2))),
        "200 ms",
    ]
    # Names load on first use, so a bare import would time nothing.
    for name, statement in [
        ("import and a first small fit", "import structsparse as ss; ss.solve(numpy.eye(3), [1, 2, 4], ss.L1(), 0.1)"),
        ("import of every name but the estimators", "from structsparse import *"),
    ]:
        code = f"import numpy, time; start = time.process_time(); {statement}; print(time.process_time() - start)"
        yield [name, duration(min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))), ""]


if __name__ == "__main__":
    table(["Size", "MB", "Groups", "solve", "path", "4096 draws", "hs_norms", "bounds.moments"], growth_rows())
    table(["Near the limits", "Time", "Peak MB"], limit_rows())
    table(["One fit at alpha_max / 20", "Squared", "Logistic"], structure_rows())
    table(["Responsiveness", "Measured", "Target"], responsiveness_rows())
