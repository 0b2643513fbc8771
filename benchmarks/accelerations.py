"""What each of the solver's accelerations is worth: it is switched off alone, at a gap of 1e-6."""

from harness import duration, race, table, versus  # isort: skip

import warnings
from collections.abc import Iterator
from functools import partial
from unittest import mock

import numpy as np

import ordinary_cells
import peers
import structsparse as ss
from designs import autoregressive
from structsparse.solvers.options import TUNING
from workloads import Workload

COLLINEAR = 200, 400, 0.999  # rows, columns, and the correlation of neighbours
TASKS = {"path": None, "fit at alpha_max / 10000": 1e-4}
SWITCHES = [
    ("Anderson acceleration", "large_overlap", "path", "anderson", False),
    ("extrapolation along the path", "large_overlap", "path", "extrapolation", False),
    ("screening", "large_wide_lasso", "path", "screening", False),
    ("diagonal curvatures", "large_sparse", "path", "weak_correlation", 0),
    ("covariances", "large_tall", "path", "covariances", False),
    ("the kept Hessian", "correlation_0.8_lasso", "path", "kept_hessian", False),
    ("several alphas to a pass", "tall_logistic_groups", "path", "lanes", False),
    ("deflation", "correlation_0.5_groups", "path", "deflation", False),
    ("Newton steps", "collinear", "fit at alpha_max / 10000", "newton", False),
    ("a rough path to a far alpha", "collinear", "fit at alpha_max / 10000", "long_jump", np.inf),
]


def workload(name: str) -> Workload:
    if cell := (ordinary_cells.LARGE | ordinary_cells.ORDINARY).get(name):
        return cell.make()
    rng = np.random.default_rng(0)
    return ordinary_cells.planted(rng, autoregressive(rng, *COLLINEAR), 5, 4)


def rows() -> Iterator[list[str]]:
    for acceleration, name, task, *switch in SWITCHES:
        work, share = workload(name), TASKS[task]
        call = partial(peers.structsparse, work, [share * work.alpha_max] if share else work.alphas("path"), 1e-6)
        with warnings.catch_warnings(record=True, action="always", category=ss.ConvergenceWarning) as caught:
            on, off = race(call, mock.patch.object(TUNING, *switch)(lambda call=call: call()), budget=4)
        without = duration(off) + (", not converged" if caught else "")
        yield [acceleration, f"{name}, {task}", duration(on), without, versus(off / on)]


if __name__ == "__main__":
    table(["Acceleration", "Workload", "With", "Without", "Worth"], rows())
