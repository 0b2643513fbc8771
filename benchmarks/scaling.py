"""Growth with the data, the other structures, what each acceleration is worth, and responsiveness."""

from harness import duration, peak_megabytes, race, table, timed, versus  # isort: skip

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import peers
import structsparse as ss
import workloads
from structsparse.solvers import blocks, compressed, screening, working_set

rng = np.random.default_rng(0)
Row = list[Any]


def planted(n: int, d: int) -> tuple[np.ndarray, np.ndarray, ss.Groups]:
    X = rng.standard_normal((d, n)).T
    return X, X[:, :50].sum(1) + rng.standard_normal(n), ss.Groups(np.arange(d) // 10)


def growth_rows() -> Iterator[Row]:
    for n, d in [(2000, 5000), (20000, 5000), (2000, 50000)]:
        X, y, groups = planted(n, d)
        calls = (
            partial(ss.solve, X, y, groups, 0.5),
            partial(ss.rademacher_complexity, X, groups),
            partial(ss.hs_norms, X, groups),
        )
        cells = [
            f"{duration(seconds)}, {peak_megabytes(call):.0f} MB"
            for call, seconds in zip(calls, race(*calls, budget=1), strict=True)
        ]
        yield [f"{n} x {d}", len(calls[0]().selected), *cells]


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


def acceleration_rows() -> Iterator[Row]:
    switches = {
        "Anderson acceleration": ("g", blocks, "ACCELERATE", False),
        "extrapolation along the path": ("g", blocks, "EXTRAPOLATE", False),
        "screening by earlier residuals": ("e", screening, "WORTHWHILE", np.inf),
        "Newton steps": ("Lasso, neighbours correlated 0.999", blocks, "newton_seconds", lambda *sizes: np.inf),
        "diagonal curvatures": ("d", working_set, "WEAK_CORRELATION", 0),
        "the Gram matrix's square root": ("b", compressed, "LEAST_FITS", np.inf),
    }
    for name, (workload, *switch) in switches.items():
        if workload in workloads.SYNTHETIC:
            work = workloads.synthetic(workload)
        else:
            work = workloads.planted(rng, workloads.autoregressive(rng, 200, 400, 0.999), 1, 10)
        call = partial(peers.structsparse, work, work.alphas("path"), 1e-6)
        on, off = race(call, mock.patch.object(*switch)(lambda call=call: call()), rounds=2)
        yield [name, workload, duration(on), duration(off), versus(off / on)]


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
    for name, statement in [
        ("import structsparse", "import structsparse"),
        ("with every name but the estimators", "from structsparse import *"),
    ]:
        code = f"import numpy, time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        yield [
            name,
            duration(min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))),
            "50 ms" * (name == statement),
        ]


if __name__ == "__main__":
    table(["Size", "Groups selected", "solve", "4096 draws", "hs_norms"], growth_rows())
    table(["One fit at alpha_max / 20", "Squared", "Logistic"], structure_rows())
    table(["Acceleration", "Path of workload", "With", "Without", "Worth"], acceleration_rows())
    table(["Responsiveness", "Measured", "Target"], responsiveness_rows())
