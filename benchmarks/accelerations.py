"""What each of the solver's accelerations is worth: it is switched off alone, at a gap of 1e-6."""

from harness import duration, race, table, versus  # isort: skip

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import peers
import structsparse as ss
import workloads
from structsparse.solvers.gram import products as tall
from structsparse.solvers.methods import blocks, screening, working_set

# Beside the race's workloads: name, then rows, columns, correlation of neighbours and group size.
OTHERS = {"collinear": (200, 400, 0.999, 5), "small": (120, 100, 0.5, 5)}
TASKS = {"path": None, "fit at alpha_max / 20": 1 / 20, "fit at alpha_max / 10000": 1e-4}
SWITCHES = [
    ("Anderson acceleration", "g", "path", blocks, "ACCELERATE", False),
    ("extrapolation along the path", "g", "path", blocks, "EXTRAPOLATE", False),
    ("screening by earlier residuals", "e", "path", screening, "WORTHWHILE", np.inf),
    ("diagonal curvatures", "d", "path", working_set, "WEAK_CORRELATION", 0),
    ("covariances", "b", "path", tall, "LEAST_FITS", np.inf),
    ("Newton steps", "collinear", "fit at alpha_max / 10000", blocks, "newton_seconds", lambda *sizes: np.inf),
    ("a rough path to a far alpha", "collinear", "fit at alpha_max / 10000", blocks, "LONG_JUMP", np.inf),
    ("a large first working set", "small", "fit at alpha_max / 20", blocks, "FIRST_ENTRIES", 0),
]


def workload(name: str) -> workloads.Workload:
    if name in workloads.SYNTHETIC:
        return workloads.synthetic(name)
    rng, (n, d, correlation, size) = np.random.default_rng(0), OTHERS[name]
    return workloads.planted(rng, workloads.autoregressive(rng, n, d, correlation), size, 4)


def rows() -> Iterator[list[Any]]:
    for acceleration, name, task, *switch in SWITCHES:
        work, share = workload(name), TASKS[task]
        call = partial(peers.structsparse, work, [share * work.alpha_max] if share else work.alphas("path"), 1e-6)
        with warnings.catch_warnings(record=True, action="always", category=ss.ConvergenceWarning) as caught:
            on, off = race(call, mock.patch.object(*switch)(lambda call=call: call()), budget=4)
        without = duration(off) + (", not converged" if caught else "")
        yield [acceleration, f"{name}, {task}", duration(on), without, versus(off / on)]


if __name__ == "__main__":
    table(["Acceleration", "Workload", "With", "Without", "Worth"], rows())
