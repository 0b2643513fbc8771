"""8 GB of generated rows on a local Dask cluster whose workers may use 1 GB each. Every pass generates them again."""

from harness import duration, table, timed, versus  # isort: skip

import argparse
import resource
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin

import structsparse as ss

N, D, ROWS_PER_CHUNK = 5_000_000, 200, 50_000
QUICK_N = 100_000
GROUP_SIZE = 10
SIGNAL = np.repeat([1.0, -0.7, 0.4], GROUP_SIZE)
CAP_MB = 1000
LOGISTIC = "logistic path"


class Run(NamedTuple):
    seconds: float
    passes: int
    megabytes: float


class Passes(SchedulerPlugin):
    """Each pass is one graph."""

    name = "passes"
    count = 0

    def update_graph(self, scheduler: object, **details: object) -> None:
        self.count += 1


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def labels_of(block: np.ndarray, block_id: tuple[int, ...] = (0,)) -> np.ndarray:
    scores = (block[:, : len(SIGNAL)] - 0.5) @ SIGNAL
    return (scores + np.random.default_rng([1, block_id[0]]).logistic(size=len(block)) > 0)[:, None]


def logistic_path(X: da.Array, groups: ss.Groups, n_alphas: int) -> None:
    # With drop_axis, Dask would copy each chunk of X.
    y = X.map_blocks(labels_of, chunks=(X.chunks[0], 1), meta=np.empty((0, 0), bool))[:, 0]
    path = ss.path(X, y, groups, loss="logistic", n_alphas=n_alphas, eps=0.05)
    assert path.converged and path[-1].selected.tolist() == [0, 1, 2]


def measure(workers: int, n: int, n_alphas: int, only_logistic: bool) -> dict[str, Run]:
    X = da.random.default_rng(0).random((n, D), chunks=(min(ROWS_PER_CHUNK, n // 4), D))
    groups = ss.Groups(np.arange(D) // GROUP_SIZE)
    jobs = {
        "generating and summing the rows": X.sum().compute,
        f"{LOGISTIC}, {n_alphas} alphas": partial(logistic_path, X, groups, n_alphas),
    }
    if not only_logistic:
        jobs["least-squares path, 100 alphas"] = partial(ss.path, X, X[:, :20].sum(1), groups)
        jobs["rademacher_complexity"] = partial(ss.rademacher_complexity, X, groups, center=True, rng=0)
    options = {"threads_per_worker": 1, "memory_limit": f"{CAP_MB}MB", "host": "127.0.0.1", "dashboard_address": None}
    runs = {}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        cluster.scheduler.add_plugin(passes := Passes())
        for name, job in jobs.items():
            before = passes.count
            seconds = timed(job)[0]
            runs[name] = Run(seconds, passes.count - before, max(client.run(peak_megabytes).values()))
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_N:,} rows")
    parser.add_argument("--alphas", type=int, default=6, help=f"of the {LOGISTIC}")
    parser.add_argument("--only-logistic", action="store_true", help="leave out the jobs of one pass")
    arguments = parser.parse_args()
    n = QUICK_N if arguments.quick else N
    one, two = (measure(workers, n, arguments.alphas, arguments.only_logistic) for workers in (1, 2))
    rows = [
        [
            name,
            one[name].passes,
            duration(one[name].seconds),
            duration(two[name].seconds),
            versus(one[name].seconds / two[name].seconds),
            f"{max(one[name].megabytes, two[name].megabytes):.0f} ({CAP_MB})",
        ]
        for name in one
    ]
    table(
        [f"{n * D * 8 / 1e9:g} GB", "Passes", "One worker", "Two workers", "Speed-up", "Worker's peak MB (cap)"], rows
    )
