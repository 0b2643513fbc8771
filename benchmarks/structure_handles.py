"""The compiled interface's sampler, norm and projection beside the same calls from Python. Times include ctypes."""

from harness import duration, race, table, versus  # isort: skip

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

import structsparse as ss
import structsparse_ext as ext
from structsparse_ext import ctypes_api as api

DRAWS = 4096
Groups = Sequence[NDArray[np.int64]]


def windows(d: int, size: int, stride: int) -> Groups:
    return [np.arange(first, min(first + size, d)) for first in range(0, d, stride)]


def scattered(d: int, count: int, size: int) -> Groups:
    rng = np.random.default_rng(0)
    return [np.sort(rng.choice(d, size, replace=False)) for _ in range(count)]


def flat(groups: Groups) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return np.cumsum([0, *map(len, groups)]), np.concatenate(groups)


@contextmanager
def handle_for(d: int, groups: Groups) -> Iterator[int]:
    handle = api.structure_new()
    starts, members = flat(groups)
    assert api.structure_set_groups(handle, d, len(groups), starts.ctypes, members.ctypes, 0) == api.OK
    yield handle
    api.structure_free(handle)


def sampler_row(name: str, n: int, d: int, groups: Groups) -> list[object]:
    X = np.random.default_rng(0).standard_normal((n, d))
    structure, upper = ss.Groups(groups), np.empty(1)
    with handle_for(d, groups) as handle:

        def compiled() -> None:
            assert api.structure_sample(handle, X.ctypes, api.FLOAT64, n, d, d, 1, 1, DRAWS, 0, 0, 0) == api.OK
            assert api.structure_limits(handle, 0.05, 0, upper.ctypes) == api.OK

        python, handled, plain = race(
            lambda: ss.rademacher_complexity(X, structure, rng=1).upper(0.05),
            compiled,
            partial(ext.rademacher_draws, X, *flat(groups), np.ones(len(groups)), 1, DRAWS),
            budget=0.25,
        )
    return [name, f"{n} x {d}", *map(duration, (python, handled, plain)), versus(python / handled, 1)]


def vector_row(name: str, d: int, groups: Groups) -> list[object]:
    v, out = np.random.default_rng(0).standard_normal(d), np.empty(d)
    structure = ss.Groups(groups)
    radius = ss.norm(v, structure) / 2
    with handle_for(d, groups) as handle:
        calls: list[Callable[[], object]] = [
            partial(ss.norm, v, structure),
            partial(api.structure_norm, handle, v.ctypes.data, d, 0, out.ctypes.data),
            partial(ss.project, v, structure, radius),
            partial(api.structure_project, handle, v.ctypes.data, d, radius, out.ctypes.data),
        ]
        assert calls[1]() == calls[3]() == api.OK
        assert np.linalg.norm(out - ss.project(v, structure, radius)) <= 3e-6 * np.linalg.norm(v)
        return [name, d, *map(duration, race(*calls, budget=0.15, rounds=50))]


if __name__ == "__main__":
    samples = [
        ("groups of 10", 50, 20, windows(20, 10, 10)),
        ("groups of 10", 1000, 5000, windows(5000, 10, 10)),
        ("windows of 20, every 4", 1000, 5000, windows(5000, 20, 4)),
        ("windows of 20, every 4", 20_000, 500, windows(500, 20, 4)),
        ("300 random sets of 100", 500, 2000, scattered(2000, 300, 100)),
        ("2000 random sets of 20", 2000, 500, scattered(500, 2000, 20)),
    ]
    table(
        ["Groups", "Size", "Python", "structure_sample", "rademacher_draws", "Python over the handle (target)"],
        (sampler_row(*cell) for cell in samples),
    )
    vectors = [
        (name, d, windows(d, 10, stride))
        for name, stride in [("groups of 10", 10), ("windows of 10, every 5", 5)]
        for d in (100, 10_000)
    ]
    table(
        ["Groups", "Entries", "norm", "structure_norm", "project", "structure_project"],
        (vector_row(*cell) for cell in vectors),
    )
