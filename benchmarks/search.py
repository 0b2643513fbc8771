"""Finds the fastest peer, and each solver's loosest sufficient tolerance, in as few runs as it can.

A peer runs in a process that can be killed, and is stopped once it is clearly slower than the best so far.
"""

import math
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import peers
import referee
from harness import race, timed
from libraries import IN_R, OURS, library
from peers import Adapter, Answer
from r_session import Limits
from workloads import Workload

ACCURACY = 1e-6
REFERENCE_TOL = 1e-9
LOOSEST_DECADE = 1
TIGHTEST_DECADE = 18
LOOSENING = 2  # decades at a time, at most: the error of a run that was far too accurate says little
CLEARLY_SLOWER = 1.3  # repeats of one call differ by this much
JITTER = 0.01  # seconds by which they may differ besides, in a fresh process
GRACE = 0.1  # seconds past a limit, for the page faults of a fresh process
SHORT_RUN = 0.5  # seconds; a first call's page faults would show, so the search runs it twice

# Each library's default tolerance. The search goes on from its run at that tolerance.
DEFAULT_DECADES = {
    **dict.fromkeys(["sklearn", "skglm", "glum"], 4),
    **dict.fromkeys([OURS, "celer", "spams"], 6),
    **dict.fromkeys(["adelie", "glmnet"], 7),
    "sparsegl": 8,
}
# On the duality gap it starts from a guess, which changes its cost only. adelie and glmnet stop on squared changes, so
# they need smaller tolerances, and their gaps fall as the square root.
ON_SQUARED_CHANGES = {"adelie": 14, "glmnet": 15}
GAP_DECADE = round(-math.log10(ACCURACY))

Judge = Callable[[Callable], np.ndarray]


class NoPeerError(Exception):
    """No peer that is installed ran on a workload."""


@dataclass(eq=False)
class Run:
    call: partial
    seconds: float
    figures: np.ndarray | None = None  # the judge's, for each alpha; None if the run was stopped or failed
    tol: float | None = None
    lower_limit: bool = False  # it needs more than `seconds`

    @property
    def name(self) -> str:
        return self.call.func.__name__

    @property
    def finished(self) -> bool:
        return self.figures is not None

    @property
    def error(self) -> float:
        return float(np.max(self.figures)) if self.finished else math.nan


@dataclass(frozen=True)
class Patience:
    """How much time a cell may take. All but `multiple` and `stops` are in seconds."""

    multiple: float = 15  # of our time, at which a peer is stopped
    shortest: float = 1.0
    longest: float = math.inf
    stops: float = math.inf  # a peer's search for a tolerance ends when so many of its runs have been stopped
    turns: float = 0.6  # for each rival, after two turns
    long_run: float = 2.0  # the search's timing of a longer run stands, and it is not run again

    def cap(self, ours: Run) -> float:
        return min(max(self.shortest, self.multiple * ours.seconds), self.longest)

    def take_turns(self, *runs: Run) -> None:
        """Times the runs again in turns, except the long and the unfinished."""
        again = [run for run in dict.fromkeys(runs) if run.finished and run.seconds < self.long_run]
        for run, seconds in zip(again, race(*(run.call for run in again), budget=self.turns), strict=True):
            run.seconds = seconds


@dataclass
class Contest:
    """A problem, and the measure in which it must be solved to ACCURACY at every alpha."""

    work: Workload
    alphas: np.ndarray
    optimum: np.ndarray | None = None  # what an objective is measured from; without it the measure is the duality gap
    defaults: dict[Adapter, Run] = field(default_factory=dict)

    @classmethod
    def on_suboptimality(cls, work: Workload, alphas: np.ndarray) -> "Contest":
        fits = peers.structsparse(work, alphas, REFERENCE_TOL)()
        return cls(work, alphas, referee.objectives(work, alphas, *fits))

    @classmethod
    def on_objective(cls, work: Workload, alphas: np.ndarray) -> "Contest":
        """For problems that are not convex, whose optimum nobody knows."""
        return cls(work, alphas, np.zeros(len(alphas)))

    def errors(self, answer: Answer) -> np.ndarray:
        """Infinite where a path ended early, or broke down."""
        coefs, intercepts = answer()
        count = np.shape(intercepts)[-1]
        fits = self.work, self.alphas[:count], coefs, intercepts
        optimum = referee.lower_bounds(*fits) if self.optimum is None else self.optimum[:count]
        errors = np.full(len(self.alphas), np.inf)
        errors[:count] = np.fmin(referee.objectives(*fits) - optimum, np.inf)
        return errors

    def run(self, adapter: Adapter, tol: float | None, limit: float) -> Run:
        run = attempt(partial(adapter, self.work, self.alphas, tol), self.errors, limit)
        run.tol = tol
        if run.finished and (lead := -run.figures.min()) > ACCURACY / 10:
            raise RuntimeError(f"{run.name} beat the optimum by {lead:.1e}, so that cannot judge the runs")
        return run

    def at_default(self, adapter: Adapter, limit: float) -> Run:
        self.defaults[adapter] = self.run(adapter, None, limit)
        return self.defaults[adapter]

    def at_loosest(
        self, adapter: Adapter, limit: float = math.inf, loosest: int = LOOSEST_DECADE, stops: float = math.inf
    ) -> Run:
        """The loosest accurate run, with the tolerance in decades. Failing that, the longest, as a lower limit."""
        on_gap = self.optimum is None
        name = library(adapter)
        decade = ON_SQUARED_CHANGES.get(name, GAP_DECADE) if on_gap else DEFAULT_DECADES[name]
        decades_per_digit = 2 if on_gap and name in ON_SQUARED_CHANGES else 1
        too_loose = loosest - 1
        no_tighter = TIGHTEST_DECADE + 1  # from here on, runs are accurate already, or too slow
        default = self.defaults.get(adapter)
        reuse_default = default is not None and (default.finished or default.seconds >= limit)
        runs: list[Run] = []
        while no_tighter - too_loose > 1 and stops > 0:
            decade = min(max(decade, too_loose + 1), no_tighter - 1)
            if reuse_default and not runs:
                run = default
            else:
                run = self.run(adapter, 10.0**-decade, limit)
                stops -= run.lower_limit
            runs.append(run)
            if run.error > ACCURACY:
                too_loose = decade
                if run.seconds > limit:
                    break
            else:
                no_tighter = decade
            if run.error == math.inf:
                decade += LOOSENING
            elif run.error > 0:
                decade += max(math.ceil(decades_per_digit * math.log10(run.error / ACCURACY)), -LOOSENING)
            else:
                decade -= LOOSENING
        if accurate := [run for run in runs if run.error <= ACCURACY]:
            # Each accurate run was looser than the one before, so the last is the fastest unless it is clearly not.
            return _contenders(accurate)[-1]
        longest = max(runs, key=lambda run: run.seconds)
        return Run(longest.call, longest.seconds, lower_limit=longest.seconds > 0)


def warmed_up(adapters: Iterable[Callable], *arguments: object) -> list[Callable]:
    """Imports and compiles, on a corner of the problem. A peer that fails there is reported and left out."""
    working = []
    for adapter in adapters:
        try:
            adapter(*arguments)
        except Exception as error:
            _report(adapter, error)
        else:
            working.append(adapter)
    return working


def attempt(call: partial, judge: Judge, limit: float) -> Run:
    name = library(call.func)
    if name == OURS:
        return Run(call, *_measure(call, judge))
    try:
        outcome = (_in_r if name in IN_R else _in_fork)(call, judge, limit + GRACE)
    except TimeoutError:
        return Run(call, limit, lower_limit=True)
    except (RuntimeError, EOFError) as error:
        _report(call.func, error)
        return Run(call, 0.0)
    return Run(call, *outcome)


def _report(adapter: Callable, error: Exception) -> None:
    print(f"{adapter.__name__} failed: {error!r}", file=sys.stderr, flush=True)


def _measure(call: partial, judge: Judge, on_return: Callable[[], None] = lambda: None) -> tuple[float, np.ndarray]:
    seconds, answer = timed(call)
    on_return()
    if seconds < SHORT_RUN:
        seconds = min(seconds, timed(call)[0])
    return seconds, judge(answer)


def _in_r(call: partial, judge: Judge, limit: float) -> tuple[float, np.ndarray]:
    seconds, answer = call(limits=Limits(limit, SHORT_RUN))
    return seconds, judge(answer)


def _in_fork(call: partial, judge: Judge, limit: float) -> tuple[float, np.ndarray]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(_measure(call, judge, partial(sender.send, None))))
    process.start()
    sender.close()
    try:
        if not receiver.poll(limit):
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
            return _contenders(finished)
    if stopped := [run for run in runs if run.lower_limit]:
        longest = max(run.seconds for run in runs)
        return [Run(stopped[0].call, min(cap, longest), lower_limit=True)]
    raise NoPeerError


def _contenders(runs: list[Run]) -> list[Run]:
    slowest = CLEARLY_SLOWER * fastest(runs).seconds + JITTER
    return [run for run in runs if run.seconds <= slowest]


def fastest(runs: Iterable[Run]) -> Run:
    return min(runs, key=lambda run: run.seconds)
