"""The kernels beside NumPy, one thread each, and optionally beside another build of this package."""

from harness import SelfTimed, duration, peak_megabytes, race, table, timed, versus  # isort: skip

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import sparse

import numpy_baselines as baseline
import structsparse as ss
from structsparse._matrix.data import Data
from structsparse._sampler.rounding import RoundedSigns
from structsparse.structures.sets import SetFamily
from structsparse_ext import INSTRUCTION_SET

DRAWS = 4096
TIMED_DRAWS = 512  # NumPy's independent draws come in chunks of this many, so one chunk is timed and multiplied
REPEATS = 200  # of a call that takes microseconds
SIZES = {"groups": 10, "Lasso": 1}
WIDE_TARGET = 90 if INSTRUCTION_SET == "avx512" else 80
# Each shape's least ratio to NumPy, in float64 and in float32, and the most reads of a float64 X.
DENSE = {
    (1000, 10000): (WIDE_TARGET, 45, None),
    (20000, 500): (200, 130, 2.2),
    (100000, 400): (200, 130, 2.2),
    (200, 2000): (25, None, None),
}
QUICK_DENSE = [("float64", "C", "groups"), ("float64", "F", "Lasso"), ("float32", "C", "groups")]
SAMPLER_GAIN = 2  # over version 0.1
rng = np.random.default_rng(0)
Call = Callable[[], object]


@dataclass
class Work:
    ours: Call
    plain: Call | None = None  # NumPy's way, or 1 / `plain_parts` of it
    plain_parts: int = 1
    target: float | None = None
    hadamard: Call | None = None  # our method in NumPy
    X: np.ndarray | None = None  # to count the time in reads of it
    most_reads: float | None = None
    repeats: int = 1
    most_seconds: float | None = None
    gain: float | None = SAMPLER_GAIN


def structure_of(d: int, size: int) -> ss.Structure:
    return ss.L1() if size == 1 else ss.Groups(np.arange(d) // size)


@lru_cache(1)
def gaussian(n: int, d: int, dtype: str, order: str) -> np.ndarray:
    draw = np.random.default_rng(0).standard_normal
    return draw((n, d), dtype) if order == "C" else draw((d, n), dtype).T


def sampling(X: np.ndarray | sparse.spmatrix, size: int, target: float | None) -> Work:
    ours = partial(ss.rademacher_complexity, X, structure_of(X.shape[1], size), rng=0)
    plain = partial(baseline.independent_draws, X, size, TIMED_DRAWS, rng)
    return Work(ours, plain, DRAWS // TIMED_DRAWS, target)


def dense_work(n: int, d: int, dtype: str, order: str, kind: str) -> Work:
    X = gaussian(n, d, dtype, order)
    double = dtype == "float64"
    work = sampling(X, SIZES[kind], DENSE[n, d][not double])
    work.hadamard = partial(baseline.hadamard_draws, X, SIZES[kind], rng)
    work.X = X
    work.most_reads = DENSE[n, d][2] if double else None
    return work


def sparse_work(layout: str, kind: str) -> Work:
    X = sparse.random(100000, 20000, 1e-3, layout, random_state=np.random.default_rng(0))
    return sampling(X, SIZES[kind], 250 if layout == "csr" else 400)


def gram_work() -> Work:
    points = gaussian(2000, 10, "float64", "C")
    K = ss.kernels.Gaussian(gamma=0.1)(points, points)
    ours = partial(ss.rademacher_complexity, K[None], ss.Kernels("precomputed"), rng=0)
    return Work(ours, partial(baseline.kernel_draws, K, TIMED_DRAWS, rng), DRAWS // TIMED_DRAWS, 130, X=K)


def tiny_work() -> Work:
    work = sampling(gaussian(50, 20, "float64", "C"), SIZES["groups"], None)
    work.repeats = REPEATS
    work.most_seconds = 80e-6
    return work


def hs_work(order: str) -> Work:
    X = gaussian(10000, 1000, "float64", order)
    plain = partial(baseline.hs_norms, X, np.arange(0, 1000, 10))
    return Work(partial(ss.hs_norms, X, structure_of(1000, 10)), plain, target=1, X=X, most_reads=1.5, gain=None)


def dual_work(order: str, kind: str) -> Work:
    X = gaussian(10000, 1000, "float64", order)
    consecutive = kind == "consecutive"
    labels = (np.arange(1000) if consecutive else np.random.default_rng(0).permutation(1000)) // 10
    columns = None if consecutive else np.argsort(labels)
    ways = [baseline.dual_norms_by_einsum, baseline.dual_norms_by_reduceat]
    twins = [partial(way, X, 10, columns) for way in (ways if order == "C" else [baseline.dual_norms_by_columns])]
    plain = twins[int(np.argmin(race(*twins, rounds=2)))]
    ours = partial(ss.dual_norm, X, ss.Groups(labels))
    return Work(ours, plain, target=1.5, X=X, most_reads=1.5 if consecutive else None, gain=None)


def vector_work() -> Work:
    z = gaussian(1, 100, "float64", "C")[0]
    starts = np.arange(0, 100, 10)
    ours = partial(ss.dual_norm, z, structure_of(100, 10))
    return Work(ours, lambda: np.add.reduceat(z * z, starts).max() ** 0.5, target=1, repeats=REPEATS, gain=None)


def works(quick: bool) -> Iterator[tuple[str, Callable[[], Work]]]:
    for (n, d), case in product(DENSE, QUICK_DENSE if quick else list(product(("float64", "float32"), "CF", SIZES))):
        yield "4096 draws, {} x {}, {}, {} order, {}".format(n, d, *case), partial(dense_work, n, d, *case)
    for layout, kind in product(("csr", "csc"), ["groups"] if quick else SIZES):
        yield f"4096 draws, {layout.upper()} 100000 x 20000 at 0.1%, {kind}", partial(sparse_work, layout, kind)
    yield "4096 draws, one 2000 x 2000 Gram matrix", gram_work
    yield "4096 draws, a tiny call, 50 x 20", tiny_work
    for order in "CF":
        yield f"hs_norms, 10000 x 1000, {order} order", partial(hs_work, order)
        for kind in ("consecutive", "scattered"):
            yield f"dual_norm, 10000 x 1000, {order} order, {kind} groups", partial(dual_work, order, kind)
    yield "dual_norm, one vector, d = 100", vector_work


def repeated(call: Call, repeats: int) -> SelfTimed:
    seconds, results = timed(lambda: [call() for _ in range(repeats)])
    return SelfTimed(seconds / repeats, results[-1])


class OtherBuild:
    """This script in another process, with `folder` as its PYTHONPATH. It works only while this one waits."""

    def __init__(self, folder: str) -> None:
        if not os.path.isdir(os.path.join(folder, "structsparse")):
            raise SystemExit(f"{folder} holds no structsparse")
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=os.environ | {"PYTHONPATH": folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, name: str) -> SelfTimed:
        assert self.process.stdin and self.process.stdout
        print(name, file=self.process.stdin, flush=True)
        return SelfTimed(*map(float, self.process.stdout.readline().split()))


def serve() -> None:
    builders = dict(works(quick=False))
    build = lru_cache(1)(lambda name: builders[name]())
    for line in sys.stdin:
        work = build(line.strip())
        seconds, result = repeated(work.ours, work.repeats)
        print(seconds, mean_of(result), flush=True)


def mean_of(result: object) -> float:
    return float(np.mean(np.asarray(getattr(result, "samples", result))))


def at_most(text: str, value: float, limit: float | None, shown: str) -> str:
    return text if limit is None else f"{text} ({shown}{'' if value <= limit else ', MISSED'})"


def kernel_row(name: str, work: Work, other: OtherBuild | None, budget: float) -> list[str]:
    calls = {"ours": work.ours, "plain": work.plain, "hadamard": work.hadamard}
    racing: dict[str, Call] = {key: partial(repeated, call, work.repeats) for key, call in calls.items() if call}
    expected = mean_of(work.ours())
    for twin in filter(None, (work.plain, work.hadamard)):
        np.testing.assert_allclose(mean_of(twin()), expected, rtol=0.1 if work.plain_parts > 1 else 1e-9)
    if other:
        np.testing.assert_allclose(other.run(name).result, expected, rtol=1e-5)
        racing["other"] = partial(other.run, name)
    if work.X is not None:
        flat = work.X.ravel("K")
        racing |= {"max": flat.max, "dot": partial(np.dot, flat, flat)}
    best = dict(zip(racing, race(*racing.values(), budget=budget), strict=True))
    seconds = best["ours"]
    plain = best["plain"] * work.plain_parts
    reads = seconds / min(best.get("max", np.inf), best.get("dot", np.inf))
    return [
        name,
        at_most(duration(seconds), seconds, work.most_seconds, duration(work.most_seconds or 0)),
        duration(plain),
        versus(plain / seconds, work.target),
        versus(best["hadamard"] / seconds, 2) if work.hadamard else "",
        at_most(f"{reads:.2f}", reads, work.most_reads, f"{work.most_reads}") if reads else "",
        f"{peak_megabytes(work.ours):.1f}",
        *([duration(best["other"]), versus(best["other"] / seconds, work.gain)] if other else []),
    ]


def scaling_row(n: int, d: int, budget: float) -> list[str]:
    call = partial(ss.rademacher_complexity, gaussian(n, d, "float64", "C"), structure_of(d, 10), rng=0)
    one, two = race(call, partial(call, workers=2), budget=budget, rounds=30)
    return [f"{n} x {d}", duration(one), duration(two), versus(one / two, 1.7)]


def overlap_row(n: int, budget: float) -> list[str]:
    """Sampling overlapping groups costs one pass, plus a term in the memberships that n does not enter."""
    X = gaussian(n, 2000, "float64", "C")
    windows = [ss.Groups([range(j, j + 20) for j in range(0, 1981, step)]) for step in (20, 4, 1)]
    calls = (partial(ss.rademacher_complexity, X, structure) for structure in windows)
    return [f"{n} x 2000", *map(duration, race(*calls, budget=budget))]


def random_sets(d: int, count: int) -> ss.Structure:
    draw = np.random.default_rng(0)
    sets = [draw.choice(d, draw.integers(15, 200), replace=False).tolist() for _ in range(count)]
    return ss.Groups(sets, "sqrt_size", uncovered="drop")


def scattered_groups(d: int) -> ss.Structure:
    return ss.Groups(np.random.default_rng(0).permutation(d) // SIZES["groups"])


def binary_trees(nodes: int, trees: int) -> ss.Structure:
    tree, node = np.divmod(np.arange(nodes * trees), nodes)
    return ss.Tree(np.where(node, tree * nodes + (node - 1) // 2, -1))


def tree_row(n: int, nodes: int, trees: int, budget: float) -> list[str]:
    """Beside the upper bound that splits each column among its groups, which takes no search for a root."""
    X, structure = gaussian(n, nodes * trees, "float64", "C"), binary_trees(nodes, trees)
    call = partial(ss.rademacher_complexity, X, structure, rng=0)
    family = structure._family(X.shape[1])

    def split() -> np.ndarray:
        return SetFamily.sample(family, Data(X), RoundedSigns(DRAWS, 0), np.inf, 1)[0] * (2 / n)

    seconds, split_seconds = race(call, split, budget=budget)
    ratio = seconds / split_seconds
    return [
        f"{trees} of {nodes} nodes, {n} rows",
        duration(seconds),
        duration(split_seconds),
        at_most(f"{ratio:.2f}x", ratio, 3, "3x"),
        f"{split().mean() / call().estimate:.2f}x",
        f"{peak_megabytes(call):.1f}",
    ]


def hard_cases(data: Path | None) -> Iterator[tuple[str, np.ndarray, ss.Structure, float, int, float | None]]:
    """A name, X, a structure and q; then the plain case's group size, and the most time as a multiple of its time."""
    wide = gaussian(1000, 10000, "float64", "C")
    tall = wide.reshape(20000, 500)
    for q in (1.3, 1.5):
        yield f"Lasso at q = {q}", wide, ss.L1(), q, 1, 2.2
    yield "Wedge", wide, ss.Wedge(), 1, 1, 1.3
    for X, size, most in ((wide, 10, 1.7), (tall, 10, 1.7), (tall[:200], 50, 3)):
        structure = ss.SparseGroups(np.arange(X.shape[1]) // size, 0.5, "sqrt_size")
        yield f"Sparse groups of {size}", X, structure, 1, size, most
    yield "Scattered groups", tall, scattered_groups(500), 1, SIZES["groups"], 1.3
    yield "Scattered groups", wide, scattered_groups(10000), 1, SIZES["groups"], None
    yield "1500 random sets of 15 to 199", wide[:200], random_sets(10000, 1500), 1, 1, 7
    for name in ("p53", "leukemia_hallmark"):
        if data and (data / f"{name}.npz").exists():
            file = np.load(data / f"{name}.npz")
            sets = [each.tolist() for each in np.split(file["indices"], file["indptr"][1:-1])]
            yield name, file["X"] - file["X"].mean(0), ss.Groups(sets, "sqrt_size", uncovered="drop"), 1, 1, None


def hard_rows(data: Path | None, budget: float) -> Iterator[list[str]]:
    """Each beside the Lasso or consecutive groups at q = 1, on the same X in C order."""
    for name, X, structure, q, size, most in hard_cases(data):
        call = partial(ss.rademacher_complexity, X, structure, q=q, rng=0)
        plain = partial(ss.rademacher_complexity, X, structure_of(X.shape[1], size), rng=0)
        seconds, plain_seconds = race(call, plain, budget=budget)
        ratio = seconds / plain_seconds
        shown = at_most(f"{ratio:.2f}x", ratio, most, f"{most}x")
        yield [
            "{}, {} x {}".format(name, *X.shape),
            duration(seconds),
            duration(plain_seconds),
            shown,
            f"{peak_megabytes(call):.1f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="keep only the rows whose name contains one of these")
    parser.add_argument("--quick", action="store_true", help="fewer layouts and fewer repeats")
    parser.add_argument("--against", metavar="FOLDER", help="also time the structsparse that is installed there")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/appendix/benchmarks.md")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
        return

    def wanted(name: str) -> bool:
        return not options.words or any(word in name for word in options.words)

    budget = 0.4 if options.quick else 1.5
    other = OtherBuild(options.against) if options.against else None
    header = ["Work", "structsparse", "NumPy", "Ratio (target)", "To NumPy Hadamard", "Reads of X", "Peak MB"]
    ss.show_config()
    table(
        header + ["Other build", "Ratio to it"] * bool(other),
        (kernel_row(name, build(), other, budget) for name, build in works(options.quick) if wanted(name)),
    )
    if other:
        other.process.communicate()
    if wanted("workers"):
        rows = (scaling_row(n, d, budget) for n, d in list(DENSE)[:3])
        table(["4096 draws", "One worker", "Two workers", "Ratio (target)"], rows)
    if wanted("hard"):
        table(["4096 draws", "Time", "Plain case", "Ratio (target)", "Peak MB"], hard_rows(options.data, budget))
    if wanted("trees"):
        rows = (tree_row(*case, budget) for case in ((200, 15, 134), (200, 511, 1), (1000, 4095, 1), (200, 16383, 1)))
        table(["Binary trees", "Time", "Split by weight", "Ratio (target)", "Split / truth", "Peak MB"], rows)
    if wanted("overlap"):
        rows = (overlap_row(n, budget) for n in (2000, 20000))
        table(["Windows of 20 columns", "1 per column", "5 per column", "20 per column"], rows)


if __name__ == "__main__":
    main()
