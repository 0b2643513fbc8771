"""The solver interface, which speaks the user's units, and the three ways in which a solver is put together.

`Direct` runs a method on the problem itself. `Reduced` solves an equivalent problem in its place, and `Relay` hands a
path from one solver to another. Each feature is written against `Solver` alone, so the features compose.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import numpy as np

from .._base.checks import Floats
from .._base.threads import helped
from .methods.base import Method
from .problem import MAX_RIDGE, Problem, require_modest
from .solutions import Solutions, Start

MIN_ALPHA = 1e-150  # in a method's units
MIN_SHARED_ENTRIES = 2**17  # of X; on fewer, starting a thread costs more than it saves
ALPHA_ROUNDING = 1e-15


class Solver(ABC):
    """It solves one alpha after another, each from the answers before it."""

    problem: Problem  # its design and its loss describe the sample
    batch = 1  # alphas that it solves much faster together than one by one

    @property
    @abstractmethod
    def alpha_max(self) -> float:
        """The least alpha at which all penalised coefficients are 0. It needs a positive `mix`."""

    @property
    @abstractmethod
    def yardstick(self) -> float:
        """The objective that gaps are relative to."""

    @abstractmethod
    def start_from(self, start: Start) -> None:
        """For the next alpha. A start that is worse than none is ignored."""

    @abstractmethod
    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        """At decreasing alphas, with the dual points if they are asked for."""


class Direct(Solver):
    def __init__(self, method: Method) -> None:
        self.method = method
        self.problem = method.problem
        self.batch = method.batch

    @property
    def alpha_max(self) -> float:
        mix = self.problem.options.mix
        threshold = self.method.alpha_max / self.method.unit / self.problem.loss.slope_unit
        if (value := threshold / mix) == np.inf:
            raise ValueError("X and y are too large: alpha_max would overflow float64; rescale them")
        return value if value * mix >= threshold else float(np.nextafter(value, np.inf))

    @property
    def yardstick(self) -> float:
        return self.problem.loss.in_user_units(self.method.yardstick)

    def start_from(self, start: Start) -> None:
        if (scaled := self.method.units.forward(start)) is not None:
            self.method.start_from(scaled)

    def scaled(self, alphas: Floats) -> Floats:
        """The norm's share of these decreasing alphas, in the method's units."""
        method, options = self.method, self.problem.options
        share, unit, slope_unit = options.norm_share, float(method.unit), float(self.problem.loss.slope_unit)
        scaled = np.array([alpha * share * unit * slope_unit for alpha in alphas.tolist()])  # floats overflow quietly
        if scaled[-1] < MIN_ALPHA and (tiny := (alphas > 0) & (scaled < min(MIN_ALPHA, method.alpha_max))).any():
            raise ValueError(
                f"alpha = {alphas[tiny][0]:g} is below 1e-150 in the units of X and y; use 0, or rescale them"
            )
        if self.problem.design and (growth := method.terms.ridge_per_alpha):
            largest = float(scaled.max(initial=0))
            if growth * largest > MAX_RIDGE:  # alpha_max may take fits of its own
                require_modest(growth * (min(largest, method.alpha_max) if options.mix else largest), options)
        return scaled

    def threads(self) -> AbstractContextManager[None]:
        """Within this, the other workers share the products with X."""
        design, workers = self.problem.design, self.problem.options.workers
        if workers == 1 or design is None or design.data.entries < MIN_SHARED_ENTRIES:
            return nullcontext()
        return helped(design.team, workers)

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        units = self.method.units
        with self.threads():
            return units.back(*self.method.path(self.scaled(alphas), tol, max_iter, duals))


class Reduction(Protocol):
    """The way to an equivalent problem, which has the same alphas, and the way back."""

    problem: Problem

    def forward(self, start: Start) -> Start: ...

    def solve(self, inner: Solver, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        """The answers of `inner`, which solves `problem`, as answers to the original problem."""


class Reduced(Solver):
    """`problem` is the original one. Where its own `alpha_max` is known, that stands for the inner solver's."""

    def __init__(self, problem: Problem, reduction: Reduction, inner: Solver, alpha_max: float | None = None) -> None:
        self.problem = problem
        self.reduction = reduction
        self.inner = inner
        self.batch = inner.batch
        self.known_alpha_max = alpha_max

    @property
    def alpha_max(self) -> float:
        return self.inner.alpha_max if self.known_alpha_max is None else self.known_alpha_max

    @property
    def yardstick(self) -> float:
        return self.inner.yardstick

    def start_from(self, start: Start) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.inner.start_from(self.reduction.forward(start))

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        if self.known_alpha_max is not None:  # the two differ by rounding, which must not let a group in too early
            raised = np.maximum(alphas, self.inner.alpha_max * (1 + ALPHA_ROUNDING))
            alphas = np.where(alphas >= self.known_alpha_max, raised, alphas)
        return self.reduction.solve(self.inner, alphas, tol, max_iter, duals)


Handover = Callable[[Solutions, float, int], int | None]


class Relay(Solver):
    """`first` solves stretches of up to `length` alphas, until `handover` sends the rest to `second()`.

    That sees each stretch with `tol` and `max_iter`. It returns None to go on, or else how many answers to keep.
    """

    def __init__(
        self, first: Solver, second: Callable[[], Solver], handover: Handover, length: int, batch: int
    ) -> None:
        self.first = self.current = first
        self.problem = first.problem
        self.second = second
        self.handover = handover
        self.length = length
        self.batch = batch
        self.has_handed_over = False

    @property
    def alpha_max(self) -> float:
        return self.first.alpha_max

    @property
    def yardstick(self) -> float:
        return self.current.yardstick

    def start_from(self, start: Start) -> None:
        self.current.start_from(start)

    def path(self, alphas: Floats, tol: float, max_iter: int, duals: bool) -> Solutions:
        stretches = []
        while not self.has_handed_over and len(alphas):
            found = self.first.path(alphas[: self.length], tol, max_iter, duals)
            if (kept := self.handover(found, tol, max_iter)) is not None:
                self.has_handed_over = True
                self.current = self.second()
                self.current.start_from(found.start(min(kept, len(found) - 1)))
                found = found.part(0, kept)
            stretches.append(found)
            alphas = alphas[len(found) :]
        if len(alphas):
            stretches.append(self.current.path(alphas, tol, max_iter, duals))
        return Solutions.joined(stretches)
