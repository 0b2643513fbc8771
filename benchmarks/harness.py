"""Timing, memory and tables for all the benchmarks. Importing it gives BLAS one thread and its own tuning."""

import argparse
import math
import os
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[_variable] = "1"
# These would hold the BLAS of every library, R's too, to the kernels of another processor.
for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)


class SelfTimed(NamedTuple):
    """Returned by a call that kept its own time, in another process."""

    seconds: float
    result: Any


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result if isinstance(result, SelfTimed) else (seconds, result)


def race(*calls: Callable[[], Any], budget: float = 2.0, rounds: int = 15) -> list[float]:
    """Each call's best time. They take turns, so that a noisy moment hits all alike."""
    best, spent = [math.inf] * len(calls), [0.0] * len(calls)
    for turn in range(rounds):
        for index, call in enumerate(calls):
            if spent[index] < budget or (turn < 2 and best[index] < 5 * budget):
                seconds = timed(call)[0]
                best[index], spent[index] = min(best[index], seconds), spent[index] + seconds
    return best


def peak_megabytes(call: Callable[[], Any]) -> float:
    """The most that the call had allocated at once, its result included."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def extra_megabytes(call: Callable[[], Any]) -> float:
    """That peak, less what the result holds."""
    tracemalloc.start()
    try:
        _result = call()
        held, peak = tracemalloc.get_traced_memory()
        return (peak - held) / 1e6
    finally:
        tracemalloc.stop()


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def versus(ratio: float, target: float | None = None) -> str:
    text = f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2f}x" if ratio >= 0.01 else f"{ratio:.1g}x"
    return text if target is None else f"{text} ({target:g}x{'' if ratio >= target else ', MISSED'})"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints Markdown, a row at a time."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(f"{v:.3g}" if isinstance(v, float) else str(v) for v in row) + " |", flush=True)


def data_folder() -> Path | None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/appendix/benchmarks.md")
    return parser.parse_args().data
