"""The solver beside its peers, on one thread, at equal accuracy as judged by `referee`.

Each solver's tolerance falls by decades until it is accurate enough. A peer runs in a forked process
and is stopped once it is clearly slower than the best so far.
"""

from harness import duration, peak_megabytes, race, table, timed, versus  # isort: skip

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
LONGEST_RUN = 60
LONGEST_REPEATED = 5  # seconds; shorter runs are timed again, taking turns
# adelie's tolerance is on squared changes, so its search starts lower, and goes either way from there.
FIRST_DECADE = {"duality gap": 14, "suboptimality": 8}


Ratios = dict[str, list[tuple[float, float]]]  # per measure and cell: for the default call, and for the best mode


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


def cell(name: str, work: Workload, task: str, ratios: Ratios, prefix: str) -> Iterator[list[Any]]:
    """A row for the default call, and one for duals=False where the dual points are a pass of their own."""
    alphas = work.alphas(task)
    objectives, gaps = referee.score(work, alphas, *peers.structsparse(work, alphas, 1e-10)())
    optimum = objectives - gaps  # a lower bound, whoever computed the point
    ours, theirs = ({measure: Entry() for measure in MEASURES} for _ in range(2))
    loosest(peers.structsparse, work, alphas, optimum, ours)
    for adapter in peers.applicable(work, task):
        if adapter.__name__.startswith(prefix):
            warm_up(adapter, work)
            loosest(adapter, work, alphas, optimum, theirs)
    tall = task == "path" and work.loss == "squared" and work.X.shape[0] >= 10 * work.X.shape[1]
    modes = {"": peers.structsparse} | ({", duals=False": peers.without_duals} if tall else {})
    rows: list[list[Any]] = [[f"{name}, {task}{label}"] for label in modes]
    for measure in MEASURES:
        tol, peer = ours[measure].tol, theirs[measure]
        calls = [partial(mode, work, alphas, tol) for mode in modes.values()]
        if peer.adapter and peer.seconds < LONGEST_REPEATED:
            *seconds, peer.seconds = race(*calls, partial(peer.adapter, work, alphas, peer.tol), budget=3)
        else:
            seconds = race(*calls, rounds=1)
        ratios[measure].append((peer.seconds / seconds[0], peer.seconds / min(seconds)))
        who = f"{peer.adapter.__name__}, {peer.tol:.0e}" if peer.adapter else "none accurate by then"
        for row, mine in zip(rows, seconds, strict=True):
            row += [f"{duration(mine)} ({tol:.0e})", f"{duration(peer.seconds)} ({who})", versus(peer.seconds / mine)]
    for row, mode in zip(rows, modes.values(), strict=True):
        yield [*row, f"{peak_megabytes(partial(mode, work, alphas, ACCURACY)):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with p53.npz, bardet.npz and adult.npz")
    parser.add_argument("--task", choices=["single", "path"])
    parser.add_argument("--peer", default="", help="race only this peer, in all its modes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("only", nargs="*", help="workloads to run: a to g, or a real set's name")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios: Ratios = {measure: [] for measure in MEASURES}

    def rows() -> Iterator[list[Any]]:
        for name in options.only or [*workloads.SYNTHETIC, *(workloads.REAL if options.data else ())]:
            known = name in workloads.SYNTHETIC
            work = workloads.synthetic(name, options.seed) if known else workloads.real(name, options.data)
            for task in [options.task] if options.task else ["single", "path"]:
                yield from cell(f"{name} {workloads.SYNTHETIC.get(name, '')}".strip(), work, task, ratios, options.peer)

    race_columns = ["Fastest peer", "Ratio"]
    table(["Cell", "Gap: ours", *race_columns, "Suboptimality: ours", *race_columns, "Peak MB"], rows())
    summary = []
    for measure, (mean, worst) in TARGETS.items():
        default, best = np.transpose(ratios[measure])
        summary.append([measure, versus(np.exp(np.log(best).mean()), mean), versus(best.min(), worst)])
        summary[-1] += [versus(np.exp(np.log(default).mean())), versus(default.min())]
    header = ["Geometric mean (target)", "Worst cell (target)", "Default call: mean", "Default call: worst"]
    table(["Accuracy 1e-6 in", *header], summary)


if __name__ == "__main__":
    main()
