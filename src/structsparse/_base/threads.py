"""Threads that live for one call, so that a fork never inherits a pool."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import TypeVar

from structsparse_ext._solver.cancel import Switch
from structsparse_ext._solver.runtime import Team

from .checks import integer

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def worker_count(workers: object) -> int:
    """Negative values count back from the number of cores, as in SciPy."""
    if type(workers) is int and workers == 1:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = integer(workers, "workers", -cores)
    if workers == 0:
        raise ValueError("workers must not be 0; use -1 for all cores")
    return min(workers, 4 * cores) if workers > 0 else cores + 1 + workers


def ordered_map(function: Callable[[Task], Outcome], tasks: Iterable[Task], workers: int) -> Iterator[Outcome]:
    """`map` on threads. Tasks never depend on `workers` and results keep their order, so sums do too."""
    if workers == 1:
        yield from map(function, tasks)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers)
    switch = Switch()
    pending: deque[Future[Outcome]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(switch.run, function, task))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        switch.stop()  # after Ctrl-C or an error, nobody waits for the fits that are still running
        pool.shutdown(cancel_futures=True)


@contextmanager
def helped(team: Team | None, workers: int) -> Iterator[None]:
    """Within this, workers - 1 more threads share the compiled work of `team`."""
    if team is None or workers == 1:
        yield
        return
    shift = team.shift
    threads = [Thread(target=team.help, args=(shift,)) for _ in range(workers - 1)]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        team.dismiss()
        for thread in threads:
            if thread.ident is not None:
                thread.join()


def spans(length: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
