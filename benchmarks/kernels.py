"""The kernels beside NumPy, one thread each. Arguments keep only the rows whose name contains one."""

from harness import duration, peak_megabytes, race, table, versus  # isort: skip

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import numpy_baselines as baseline
import structsparse as ss

SIZE, DRAWS = 10, 4096
DENSE = {(1000, 10000): 40, (20000, 500): 70, (100000, 400): 70, (200, 2000): 8}
rng = np.random.default_rng(0)
Row = list[Any]


def wanted(name: str) -> bool:
    return len(sys.argv) < 2 or any(word in name for word in sys.argv[1:])


def even_groups(d: int) -> ss.Groups:
    return ss.Groups(np.arange(d) // SIZE)


def row(name: str, ours: Callable[[], Any], plain: Callable[[], Any], target: float | None, *same_method: Any) -> Row:
    seconds, theirs, *others = race(ours, plain, *same_method)
    same = versus(others[0] / seconds, 2 if target else None) if others else ""
    memory = f"{peak_megabytes(ours):.1f} / {peak_megabytes(plain):.1f}"
    return [name, duration(seconds), duration(theirs), versus(theirs / seconds, target), same, memory]


def sampler_row(name: str, X: Any, target: float | None) -> Row:
    ours = partial(ss.rademacher_complexity, X, even_groups(X.shape[1]), rng=0)
    plain = partial(baseline.independent_draws, X, SIZE, DRAWS, rng)
    same_method = [] if sparse.issparse(X) else [partial(baseline.hadamard_draws, X, SIZE, rng)]
    for twin in same_method or [partial(baseline.independent_draws, X, SIZE, 512, rng)]:
        np.testing.assert_allclose(twin().mean(), ours().estimate, rtol=0.02)
    return row(name, ours, plain, target, *same_method)


def sampler_rows() -> Iterator[Row]:
    for dtype in ("float64", "float32"):
        for (n, d), target in DENSE.items():
            if wanted(name := f"4096 draws, {n} x {d}, {dtype}"):
                yield sampler_row(name, rng.standard_normal((n, d), dtype), target if dtype == "float64" else None)
    for layout in ("csr", "csc"):
        if wanted(name := f"4096 draws, {layout.upper()} 100000 x 20000 at 0.1%"):
            yield sampler_row(name, sparse.random(100000, 20000, 1e-3, layout, random_state=rng), 20)
    if wanted(name := "4096 draws, one 2000 x 2000 kernel"):
        points = rng.standard_normal((2000, 10))
        K = ss.kernels.Gaussian(gamma=0.1)(points, points)
        ours = partial(ss.rademacher_complexity, K[None], ss.Kernels("precomputed"), rng=0)
        yield row(name, ours, partial(baseline.kernel_draws, K, DRAWS, rng), 60)


def norm_rows() -> Iterator[Row]:
    X, starts = rng.standard_normal((10000, 1000)), np.arange(0, 1000, SIZE)
    for order in "CF":
        if wanted(name := f"hs_norms, 80 MB, {order} order"):
            array = np.asarray(X, order=order)
            yield row(
                name,
                partial(ss.hs_norms, array, even_groups(1000)),
                partial(baseline.hs_norms, array, starts),
                1,
            )
    for kind in ("contiguous", "scattered"):
        if wanted(name := f"dual_norm, 10000 x 1000, {kind}"):
            labels = np.arange(1000) // SIZE if kind == "contiguous" else rng.permutation(1000) // SIZE
            columns = None if kind == "contiguous" else np.argsort(labels)
            twins = [
                partial(f, X, SIZE, columns) for f in (baseline.dual_norms_by_einsum, baseline.dual_norms_by_reduceat)
            ]
            ours = partial(ss.dual_norm, X, ss.Groups(labels))
            np.testing.assert_allclose(ours(), twins[0]())
            yield row(name, ours, twins[int(np.argmin(race(*twins)))], 1.5)
    if wanted(name := "dual_norm, one vector, d = 100, 1000 calls"):
        z, groups, starts = X[0, :100], even_groups(100), starts[:10]
        yield row(
            name,
            lambda: [ss.dual_norm(z, groups) for _ in range(1000)],
            lambda: [np.add.reduceat(z * z, starts).max() ** 0.5 for _ in range(1000)],
            1,
        )


def scaling_rows() -> Iterator[Row]:
    for n, d in list(DENSE)[:3]:
        if wanted(name := f"workers, {n} x {d}"):
            call = partial(ss.rademacher_complexity, rng.standard_normal((n, d)), even_groups(d), rng=0)
            one, two = race(call, partial(call, workers=2), rounds=30)
            yield [name, duration(one), duration(two), versus(one / two, 1.7)]


def overlap_rows() -> Iterator[Row]:
    """Sampling overlapping groups costs one pass, plus a term in the memberships that n does not enter."""
    for n in (2000, 20000) if wanted("overlap") else ():
        X = rng.standard_normal((n, 2000))
        windows = [ss.Groups([range(j, j + 20) for j in range(0, 1981, step)]) for step in (20, 4, 1)]
        yield [
            f"{n} x 2000",
            *map(duration, race(*(partial(ss.rademacher_complexity, X, w) for w in windows))),
        ]


if __name__ == "__main__":
    header = ["Work", "structsparse", "NumPy", "Ratio (target)", "To NumPy Hadamard", "Peak MB, ours / NumPy"]
    table(header, (row for rows in (sampler_rows(), norm_rows()) for row in rows))
    table(["4096 draws", "One worker", "Two workers", "Ratio (target)"], scaling_rows())
    table(["Windows of 20 columns", "1 per column", "5 per column", "20 per column"], overlap_rows())
