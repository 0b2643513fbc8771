"""8 GB of generated rows on a local Dask cluster whose workers may use 1 GB each."""

from harness import duration, table, timed, versus  # isort: skip

import resource
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import structsparse as ss

N, D, ROWS_PER_CHUNK = 5_000_000, 200, 50_000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(workers: int) -> dict[str, tuple[float, float]]:
    X, groups = da.random.default_rng(0).random((N, D), chunks=(ROWS_PER_CHUNK, D)), ss.Groups(np.arange(D) // 10)
    jobs = {
        "generating and summing the rows": X.sum().compute,
        "rademacher_complexity": partial(ss.rademacher_complexity, X, groups, center=True, rng=0),
        "path": partial(ss.path, X, X[:, :20].sum(1), groups),
    }
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        return {name: (timed(job)[0], max(client.run(peak_megabytes).values())) for name, job in jobs.items()}


if __name__ == "__main__":
    one, two = measure(1), measure(2)
    rows = [
        [
            name,
            duration(one[name][0]),
            duration(two[name][0]),
            versus(one[name][0] / two[name][0]),
            f"{max(one[name][1], two[name][1]):.0f}",
        ]
        for name in one
    ]
    table(["8 GB", "One worker", "Two workers", "Speed-up", "Peak MB of a worker so far"], rows)
