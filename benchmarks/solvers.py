"""The solver beside its peers, on one thread, at equal accuracy as judged by `referee`.

Each solver's tolerance falls by decades until it is accurate enough. A peer runs in a forked process
and is stopped once it is clearly slower than the best so far.
"""

from harness import duration, peak_megabytes, table, timed, versus  # isort: skip

import argparse
import math
import multiprocessing
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import peers
import referee
import workloads
from workloads import Workload

ACCURACY = 1e-6
MEASURES = ("duality gap", "suboptimality")
TARGETS = {"duality gap": (3, 1), "suboptimality": (1.5, 0.9)}  # geometric mean, worst cell
LONGEST_RUN = 120
# adelie's tolerance is on squared changes, so its search starts lower, and goes either way from there.
FIRST_DECADE = {"duality gap": 14, "suboptimality": 8}


@dataclass
class Entry:
    adapter: Any = None
    tol: float = math.nan
    seconds: float = LONGEST_RUN


def attempt(adapter: Any, work: Workload, alphas: np.ndarray, tol: float, limit: float) -> Any:
    """Seconds, objectives and gaps; None if the solver fails or takes longer than `limit`."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run() -> None:
        seconds, answer = timed(partial(adapter, work, alphas, tol))
        if seconds < 0.5:  # a fresh process pays for page faults
            seconds = min(seconds, timed(partial(adapter, work, alphas, tol))[0])
        theirs.send(seconds)
        theirs.send(referee.score(work, alphas, *answer()))

    process = context.Process(target=run)
    process.start()
    theirs.close()
    try:
        return (ours.recv(), *ours.recv()) if ours.poll(limit + min(limit, 0.5) + 0.2) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def loosest(adapter: Any, work: Workload, alphas: np.ndarray, optimum: np.ndarray, best: dict[str, Entry]) -> None:
    """Enters `adapter` in `best` under each measure where it is the fastest so far."""
    runs: dict[int, Any] = {}

    def run(decade: int, measure: str) -> tuple[float, float]:
        """Seconds and error; both infinite if the solver was stopped."""
        if decade not in runs:
            runs[decade] = attempt(adapter, work, alphas, 10.0**-decade, 1.3 * best[measure].seconds)
        if runs[decade] is None:
            return math.inf, math.inf
        seconds, objectives, gaps = runs[decade]
        return seconds, (gaps if measure == "duality gap" else objectives - optimum).max()

    for measure in MEASURES:
        failed, decade = 0, FIRST_DECADE[measure] if adapter.__name__.startswith("adelie") else 2
        while (
            (outcome := run(decade, measure))[1] > ACCURACY and outcome[0] < 1.3 * best[measure].seconds and decade < 18
        ):
            # Jump as if the error fell with the tolerance; the loop below undoes a jump too far.
            failed, decade = decade, min(decade + max(1, int(math.log10(outcome[1] / ACCURACY))), 18)
        for looser in range(decade, failed, -1):
            seconds, error = run(looser, measure)
            if error <= ACCURACY and seconds < best[measure].seconds:
                best[measure] = Entry(adapter, 10.0**-looser, seconds)
            if ACCURACY < error < math.inf or (looser < decade and seconds == math.inf):
                break


def warm_up(adapter: Any, work: Workload) -> None:
    """Imports and compiles on a corner of the problem."""
    starts = work.starts[:4]
    small = replace(work, X=work.X[:, : starts[-1]], starts=starts, original=None, members=None)
    adapter(small, small.alphas("single"), 1e-3)


def cell(name: str, work: Workload, task: str, ratios: dict[str, list[float]], prefix: str) -> list[Any]:
    alphas = work.alphas(task)
    objectives, gaps = referee.score(work, alphas, *peers.structsparse(work, alphas, 1e-10)())
    optimum = objectives - gaps  # a lower bound, whoever computed the point
    ours, theirs = ({measure: Entry() for measure in MEASURES} for _ in range(2))
    loosest(peers.structsparse, work, alphas, optimum, ours)
    for adapter in peers.applicable(work, task):
        if adapter.__name__.startswith(prefix):
            warm_up(adapter, work)
            loosest(adapter, work, alphas, optimum, theirs)
    row: list[Any] = [f"{name}, {task}"]
    for measure in MEASURES:
        pair = [entry for entry in (ours[measure], theirs[measure]) if entry.adapter]
        for _ in range(5 if theirs[measure].seconds < 0.5 else theirs[measure].seconds < 5):  # again, side by side
            for entry in pair:
                entry.seconds = min(entry.seconds, timed(partial(entry.adapter, work, alphas, entry.tol))[0])
        mine, peer = ours[measure], theirs[measure]
        ratios[measure].append(peer.seconds / mine.seconds)
        who = f"{peer.adapter.__name__}, {peer.tol:.0e}" if peer.adapter else "none accurate in time"
        row += [
            f"{duration(mine.seconds)} ({mine.tol:.0e})",
            f"{duration(peer.seconds)} ({who})",
            versus(ratios[measure][-1]),
        ]
    return [*row, f"{peak_megabytes(partial(peers.structsparse, work, alphas, ACCURACY)):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with p53.npz, bardet.npz and adult.npz")
    parser.add_argument("--task", choices=["single", "path"])
    parser.add_argument("--peer", default="", help="race only this peer, in all its modes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("only", nargs="*", help="workloads to run: a to g, or a real set's name")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios: dict[str, list[float]] = {measure: [] for measure in MEASURES}

    def rows() -> Iterator[list[Any]]:
        for name in options.only or [*workloads.SYNTHETIC, *(workloads.REAL if options.data else ())]:
            known = name in workloads.SYNTHETIC
            work = workloads.synthetic(name, options.seed) if known else workloads.real(name, options.data)
            for task in [options.task] if options.task else ["single", "path"]:
                yield cell(f"{name} {workloads.SYNTHETIC.get(name, '')}".strip(), work, task, ratios, options.peer)

    table(
        [
            "Cell",
            "Gap: ours",
            "Fastest peer",
            "Ratio",
            "Suboptimality: ours",
            "Fastest peer",
            "Ratio",
            "Peak MB",
        ],
        rows(),
    )
    summary = [
        [measure, versus(np.exp(np.log(ratios[measure]).mean()), mean), versus(min(ratios[measure]), worst)]
        for measure, (mean, worst) in TARGETS.items()
    ]
    table(["Accuracy 1e-6 in", "Geometric mean (target)", "Worst cell (target)"], summary)


if __name__ == "__main__":
    main()
