"""Proximal steps and norms, beside NumPy, SPAMS and our own solver.

The first table has a million entries in disjoint groups, against the best of several reshaped NumPy versions. Its last
column is one pass over the entries by BLAS: about the least that any norm can take.
"""

from harness import SelfTimed, duration, race, table, versus  # isort: skip

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
import spams
from numpy.typing import NDArray
from scipy import sparse

import structsparse as ss

ENTRIES = 10**6
SIZES = (1, 2, 3, 4, 5, 8, 10, 16, 20, 50, 100, 1000, 5000)
QUICK_SIZES = (1, 4, 10, 100, 1000)
TARGET = 1.5
TREES = ((5, 2, 1), (10, 2, 1), (17, 2, 1), (3, 100, 1), (5, 2, 10_000), (10, 2, 1000))  # depth, children, rows
SHORT = 4  # groups up to this size are also summed one column at a time
WARM_UPS = 4  # so that each call finds the input in the cache, whatever ran before it
Array = NDArray[np.floating]


def numpy_lengths(size: int) -> list[Callable[[Array], Array]]:
    """Ways to the rows' l2 norms. None of them checks its input or guards against overflow."""
    if size == 1:
        return [lambda rows: np.abs(rows[:, 0])]
    squares = [
        lambda rows: np.einsum("ij,ij->i", rows, rows),
        lambda rows: (rows[:, None] @ rows[:, :, None]).ravel(),
        lambda rows: (rows * rows) @ np.ones(size, rows.dtype),
    ]
    if size <= SHORT:
        squares.append(lambda rows: sum((rows[:, j] ** 2 for j in range(1, size)), rows[:, 0] ** 2))
    return [lambda rows, way=way: np.sqrt(way(rows)) for way in squares]


def numpy_prox(rows: Array, step: float, lengths: Callable[[Array], Array]) -> Array:
    if rows.shape[1] == 1:
        clipped = np.clip(rows, -step, step)
        return np.subtract(rows, clipped, out=clipped)
    return rows * np.maximum(1 - step / lengths(rows), 0)[:, None]


def on_cpu(call: Callable[[], object]) -> Callable[[], SelfTimed]:
    def run() -> SelfTimed:
        for _ in range(WARM_UPS):
            call()
        start = time.process_time()
        call()
        return SelfTimed(time.process_time() - start, None)

    return run


def compared(ours: Callable[[], object], theirs: list[Callable[[], object]], rounds: int) -> list[str]:
    for call in theirs:
        np.testing.assert_allclose(np.ravel(ours())[:1000], np.ravel(call())[:1000], rtol=1e-4, atol=1e-5)
    mine, *others = race(*map(on_cpu, [ours, *theirs]), rounds=rounds)
    return [duration(mine), duration(min(others)), versus(min(others) / mine, TARGET)]


def disjoint(size: int, dtype: type[np.floating], rounds: int) -> list[object]:
    count = ENTRIES // size
    v = np.random.default_rng(0).standard_normal(count * size).astype(dtype)
    rows = v.reshape(count, size)
    groups = ss.Groups(np.arange(len(v)) // size)
    step = size**0.5  # about half of the groups become 0
    ways = numpy_lengths(size)
    steps = [lambda way=way: numpy_prox(rows, step, way) for way in ways]
    norms = [lambda way=way: way(rows).sum() for way in ways]
    return [
        size,
        np.dtype(dtype).name,
        *compared(lambda: ss.prox(v, groups, step), steps, rounds),
        *compared(lambda: ss.norm(v, groups), norms, rounds),
        duration(race(on_cpu(lambda: v @ v), rounds=rounds)[0]),
    ]


def windows_of(width: int) -> list[NDArray[np.int64]]:
    return [np.arange(first, min(first + 10, width)) for first in range(0, width, 5)]


def overlapping(width: int) -> list[object]:
    """`solve` on an identity matrix has the same answer, but proves a gap of 1e-6, where `prox` proves a distance."""
    v = np.random.default_rng(0).standard_normal(width)
    groups, identity = ss.Groups(windows_of(width)), sparse.eye_array(width, format="csc")
    step = ss.dual_norm(v, groups) / 2
    calls = [lambda: ss.prox(v, groups, step), lambda: ss.solve(identity, v, groups, step / width, fit_intercept=False)]
    mine, solver = race(*calls, budget=0.5, rounds=3)
    return [width, duration(mine), duration(solver), versus(solver / mine, 1)]


def depth_first_parents(depth: int, children: int) -> list[int]:
    """Of a full tree, in the order that SPAMS needs."""
    parents: list[int] = []

    def grow(parent: int, levels: int) -> None:
        node = len(parents)
        parents.append(parent)
        for _ in range(children * (levels > 1)):
            grow(node, levels - 1)

    grow(-1, depth)
    return parents


def tree(depth: int, children: int, rows: int, rounds: int) -> list[object]:
    parents = depth_first_parents(depth, children)
    width, structure = len(parents), ss.Tree(parents)
    v = np.random.default_rng(0).standard_normal((rows, width))
    step = ss.dual_norm(v[0], structure) / 2
    links = sparse.csc_matrix((np.ones(width - 1, bool), (np.arange(1, width), parents[1:])), (width, width))
    nodes = {
        "eta_g": np.ones(width),
        "groups": links,
        "own_variables": np.arange(width, dtype=np.int32),
        "N_own_variables": np.ones(width, np.int32),
    }

    def theirs() -> Array:
        return spams.proximalTree(v.T, nodes, lambda1=step, regul="tree-l2", numThreads=1).T

    np.testing.assert_allclose(ss.prox(v, structure, step), theirs(), atol=1e-10)
    calls = [lambda: ss.prox(v, structure, step), theirs, lambda: ss.dual_norm(v, structure)]
    mine, other, dual = race(*map(on_cpu, calls), budget=0.2, rounds=rounds)
    return [width, children, rows, duration(mine), duration(other), versus(other / mine, 1), f"{dual / mine:.1f}"]


def other_structures(width: int) -> Iterator[list[object]]:
    v = np.random.default_rng(0).standard_normal(width)
    windows = windows_of(width)
    structures = {
        "groups of 10": ss.Groups(np.arange(width) // 10),
        "sparse groups": ss.SparseGroups(np.arange(width) // 10, 0.5),
        "wedge": ss.Wedge(),
        "overlapping groups": ss.Groups(windows),
        "sum of overlapping groups": ss.SumOfGroups(windows),
    }
    for name, structure in structures.items():
        step = ss.dual_norm(v, structure) / 2
        radius = ss.norm(v, structure) / 2
        calls = [lambda s=structure, t=step: ss.prox(v, s, t), lambda s=structure, r=radius: ss.project(v, s, r)]
        yield [name, width, *map(duration, race(*map(on_cpu, calls), budget=0.2, rounds=3))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    cases = [(size, dtype) for dtype in (np.float64, np.float32) for size in (QUICK_SIZES if quick else SIZES)]
    table(
        ["group size", "type", "prox", "NumPy", "ratio (target)", "norm", "NumPy", "ratio (target)", "v @ v"],
        (disjoint(size, dtype, 2 if quick else 10) for size, dtype in cases),
    )
    table(["structure", "entries", "prox", "project"], other_structures(1000 if quick else 10_000))
    table(
        ["entries", "prox on windows", "solve", "ratio (target)"],
        [overlapping(10_000 if quick else 100_000)],
    )
    table(
        ["nodes", "children", "rows", "prox of a tree", "SPAMS", "ratio (target)", "dual norm, in steps"],
        (tree(*shape, 2 if quick else 10) for shape in TREES),
    )
