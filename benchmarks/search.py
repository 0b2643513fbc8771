"""Finds the fastest peer, and each solver's loosest sufficient tolerance, in as few runs as it can.

A peer runs in a process that can be killed, and is stopped once it is clearly slower than the best so far.
"""

import math
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

import peers
import referee
from harness import race, timed
from peers import Adapter, Answer
from workloads import Workload

ACCURACY = 1e-6
REFERENCE_TOL = 1e-9
LOOSEST_DECADE = 1
TIGHTEST_DECADE = 18
CLEARLY_SLOWER = 1.3  # repeats of one call differ by this much
GRACE = 0.1  # seconds past a limit, for the page faults of a fresh process
SHORT_RUN = 0.5  # seconds; a first call's page faults would show, so the search runs it twice
LONG_RUN = 2.0  # seconds; the search's timing stands, and it is not run again
RACE_BUDGET = 0.6  # seconds for each rival, after two turns

# Where the search starts, as a decade for the gap and for the suboptimality. A guess changes its cost only.
# adelie and glmnet stop on squared changes, so they need smaller tolerances, and their gaps fall as the square root.
ON_SQUARED_CHANGES = {"adelie": (14, 8), "glmnet": (15, 9)}
FIRST_DECADES = (6, 4)

Judge = Callable[[object], float]


@dataclass
class Run:
    call: partial
    seconds: float
    error: float = math.nan  # the judge's figure; NaN if the run was stopped or failed
    tol: float | None = None
    lower_limit: bool = False  # it needs more than `seconds`

    @property
    def name(self) -> str:
        return self.call.func.__name__

    @property
    def finished(self) -> bool:
        return not math.isnan(self.error)


@dataclass
class Contest:
    """A problem, and the measure in which it must be solved to ACCURACY at every alpha."""

    work: Workload
    alphas: np.ndarray
    optimum: np.ndarray | None = None  # given for the suboptimality; otherwise the measure is the duality gap

    @classmethod
    def on_suboptimality(cls, work: Workload, alphas: np.ndarray) -> "Contest":
        """Measured from the referee's lower bound, which holds whoever computed the point."""
        fits = peers.structsparse(work, alphas, REFERENCE_TOL)()
        optimum = referee.lower_bounds(work, alphas, *fits)
        gap = np.max(referee.objectives(work, alphas, *fits) - optimum)
        if not gap <= ACCURACY / 10:
            raise RuntimeError(f"the reference fits have a gap of {gap:.1e}, too large to measure suboptimality from")
        return cls(work, alphas, optimum)

    def error(self, answer: Answer) -> float:
        coefs, intercepts = answer()
        if len(intercepts) != len(self.alphas):
            raise RuntimeError(f"it gave {len(intercepts)} of {len(self.alphas)} fits")
        fits = self.work, self.alphas, coefs, intercepts
        optimum = referee.lower_bounds(*fits) if self.optimum is None else self.optimum
        return float(np.max(referee.objectives(*fits) - optimum))

    def run(self, adapter: Adapter, tol: float | None, limit: float) -> Run:
        run = attempt(partial(adapter, self.work, self.alphas, tol), self.error, limit)
        run.tol = tol
        return run

    def at_default(self, adapter: Adapter, limit: float) -> Run:
        return self.run(adapter, None, limit)

    def at_loosest(
        self, adapter: Adapter, limit: float = math.inf, loosest: int = LOOSEST_DECADE, first: int | None = None
    ) -> Run:
        """The fastest accurate run, with the tolerance in decades. Failing that, the longest, as a lower limit."""
        on_gap = self.optimum is None
        library = peers.library(adapter)
        decade = first or ON_SQUARED_CHANGES.get(library, FIRST_DECADES)[0 if on_gap else 1]
        decades_per_digit = 2 if on_gap and library in ON_SQUARED_CHANGES else 1
        too_loose = loosest - 1
        no_tighter = TIGHTEST_DECADE + 1  # from here on, runs are accurate already, or too slow
        runs = []
        while no_tighter - too_loose > 1:
            decade = min(max(decade, too_loose + 1), no_tighter - 1)
            run = self.run(adapter, 10.0**-decade, limit)
            runs.append(run)
            if run.error > ACCURACY:
                too_loose = decade
                if run.seconds > limit:
                    break
            else:
                no_tighter = decade
            if 0 < run.error < math.inf:
                decade += math.ceil(decades_per_digit * math.log10(run.error / ACCURACY))
            else:
                decade = (too_loose + no_tighter) // 2
        if accurate := [run for run in runs if run.error <= ACCURACY]:
            return min(accurate, key=lambda run: run.seconds)
        longest = max(runs, key=lambda run: run.seconds)
        return Run(longest.call, longest.seconds, lower_limit=longest.seconds > 0)


def warmed_up(adapters: Iterable[Callable], work: Workload, task: str) -> list[Callable]:
    """Imports and compiles on a corner of the problem. A peer that fails there is reported and left out."""
    corner = work.corner()
    arguments = () if task == "cv" else (corner.alphas("single"), 1e-3)
    working = []
    for adapter in adapters:
        try:
            if peers.library(adapter) != "glmnet":  # R warms itself up
                adapter(corner, *arguments)
        except ImportError:
            raise
        except Exception as error:
            _report(adapter, error)
        else:
            working.append(adapter)
    return working


def attempt(call: partial, judge: Judge, limit: float) -> Run:
    library = peers.library(call.func)
    if library == "structsparse":
        return Run(call, *_measure(call, judge))
    try:
        outcome = _measure(partial(call, limit=limit), judge) if library == "glmnet" else _in_fork(call, judge, limit)
    except TimeoutError:
        return Run(call, limit, lower_limit=True)
    except (RuntimeError, EOFError) as error:
        _report(call.func, error)
        return Run(call, 0.0)
    return Run(call, *outcome)


def _report(adapter: Callable, error: Exception) -> None:
    print(f"{adapter.__name__} failed: {error!r}", file=sys.stderr, flush=True)


def _measure(call: partial, judge: Judge, on_return: Callable[[], None] = lambda: None) -> tuple[float, float]:
    seconds, answer = timed(call)
    on_return()
    if seconds < SHORT_RUN:
        seconds = min(seconds, timed(call)[0])
    return seconds, judge(answer)


def _in_fork(call: partial, judge: Judge, limit: float) -> tuple[float, float]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(_measure(call, judge, partial(sender.send, None))))
    process.start()
    sender.close()
    try:
        if not receiver.poll(limit + GRACE):
            raise TimeoutError
        receiver.recv()
        return receiver.recv()
    finally:
        process.kill()
        process.join()
        receiver.close()


def finalists(adapters: Iterable[Callable], enter: Callable[[Callable, float], Run], cap: float) -> list[Run]:
    """The peers that are not clearly slower than another. If none finishes within `cap` seconds, one lower limit."""
    limit = cap
    runs = []
    for adapter in adapters:
        runs.append(run := enter(adapter, limit))
        if run.finished:
            limit = min(limit, CLEARLY_SLOWER * run.seconds)
    if finished := [run for run in runs if run.finished]:
        best = min(run.seconds for run in finished)
        if best <= cap or not any(run.lower_limit for run in runs):
            return [run for run in finished if run.seconds <= CLEARLY_SLOWER * best]
    if stopped := [run for run in runs if run.lower_limit]:
        longest = max(run.seconds for run in runs)
        return [Run(stopped[0].call, min(cap, longest), lower_limit=True)]
    raise RuntimeError("no peer ran on this workload")


def take_turns(*runs: Run) -> None:
    """Times the runs again in turns, except the long and the unfinished."""
    again = [run for run in runs if run.finished and run.seconds < LONG_RUN]
    for run, seconds in zip(again, race(*(run.call for run in again), budget=RACE_BUDGET), strict=True):
        run.seconds = seconds


def fastest(runs: Iterable[Run]) -> Run:
    return min(runs, key=lambda run: run.seconds)
