"""8 GB of generated rows on a local Dask cluster whose workers may use 1 GB each; then 2**31 entries."""

from harness import duration, table, timed, versus  # isort: skip

import resource
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import structsparse as ss

N, D, ROWS_PER_CHUNK = 5_000_000, 200, 50_000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(workers: int) -> dict[str, tuple[float, float]]:
    X, groups = (
        da.random.default_rng(0).random((N, D), chunks=(ROWS_PER_CHUNK, D)),
        ss.Groups(np.arange(D) // 10),
    )
    jobs = {
        "generating and summing the rows": X.sum().compute,
        "rademacher_complexity": partial(ss.rademacher_complexity, X, groups, center=True, rng=0),
        "path": partial(ss.path, X, X[:, :20].sum(1), groups),
    }
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        return {name: (timed(job)[0], max(client.run(peak_megabytes).values())) for name, job in jobs.items()}


def large_index_rows() -> Iterator[list[Any]]:
    """8.6 GB of float32 zeros, but for a few entries whose offsets need more than 31 bits."""
    for order in "CF":
        X = np.zeros((2**16 + 3, 2**15), np.float32, order)
        X[-1, -1], X[-2, -1] = 3, 4
        y, found = X[:, -1].astype(float), ss.rademacher_complexity(X, ss.L1(), draws=256, rng=0)
        checks = [
            ss.hs_norms(X, ss.L1())[-1] == 5,
            ss.dual_norm(X, ss.L1())[-1] == 3,
            set(np.round(found.samples * len(X) / 2)) == {1, 7},
            abs(ss.solve(X, y, ss.L1(), 1e-6).coef[-1] - 1) < 0.01,
        ]
        yield [f"{X.size:,} entries, {order} order", "right" if all(checks) else f"WRONG: {checks}"]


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
    table(["64-bit indices", "hs_norms, dual_norm, sampler and solver"], large_index_rows())
