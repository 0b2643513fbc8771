"""Dual norms of signed sums over index sets, without ever holding draws x columns numbers.

The columns are visited once, in an order that keeps few sets open. They are cut into tasks that do not
depend on the number of threads, and a set that spans tasks is summed in their order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structsparse_ext._matrix import Matrix
from structsparse_ext._sampler import (
    FEW_OPEN,
    FOLD_SUMS,
    KEPT_COLUMNS,
    MIN_SCALED_NORM,
    RUNNING_STEP,
    TASK_SUMS,
    Fold,
    Pool,
    fits_data,
    fits_diagonals,
    gram_allowance,
    grams_pay,
)
from structsparse_ext._sets import Sets

from .._base.checks import Floats, Indices
from .._base.threads import ordered_map, spans
from .._matrix.data import Data, reciprocal_power_of_two
from .forms import norms_by_forms
from .rounding import RoundedSigns, Rounding, is_worthwhile
from .signs import Signs

GATHERED_ROWS = 400  # from which gathering a column of row-major data costs more than keeping its set open
TALL_ROWS = 800  # and from which it costs over twice as much as one fold for all sets, which has one thread
HANDOVER = 40  # entries' worth of work for each open sum, below which handing the sums between tasks would show


@dataclass(frozen=True)
class Plan:
    """Visit `columns`; the c-th adds to the sets owners[starts[c]:starts[c + 1]], times `diagonals`."""

    columns: Indices
    starts: Indices
    owners: Indices
    diagonals: Floats
    spans: Indices  # each set's first and last c
    max_open: int = 1  # a set is open from its first column to its last, and its partial sums take memory
    running: Floats | None = None  # given where the sets are the prefixes of `columns`, as in the wedge

    @cached_property
    def factors(self) -> Floats:
        return self.diagonals**2

    @cached_property
    def ones(self) -> Floats:
        return np.ones(len(self.columns))

    @cached_property
    def extreme(self) -> float:
        """The largest of the diagonals and their reciprocals."""
        return max(float(self.diagonals.max()), 1 / float(self.diagonals.min()))

    @cached_property
    def largest_set(self) -> int:
        return int(np.bincount(self.owners).max())

    @property
    def set_count(self) -> int:
        return len(self.spans if self.running is None else self.running)

    def task_width(self, data: Data, signs: Signs) -> int:
        step = signs.task_width(data, len(self.columns))
        # Handing over the open sets should cost little beside the task itself.
        return step * (1 + min(8 * self.max_open * len(self.columns) // (step * len(self.owners)), 7))

    def is_one_fold(self, data: Data, signs: Signs) -> bool:
        """Whether one fold goes from task to task, on one thread: for a running sum, or for many open sets."""
        sums = self.max_open * signs.per_round
        work = len(self.columns) * (data.entries // data.d + signs.per_round // 2)
        return self.running is not None or sums > TASK_SUMS or (self.max_open > FEW_OPEN and HANDOVER * sums > work)

    def longest_sum(self, data: Data, signs: Signs) -> int:
        """The most additions that a square passes in one fold."""
        if self.running is not None:
            return min(self.largest_set, RUNNING_STEP) + self.largest_set // RUNNING_STEP + 1
        return (
            self.largest_set if self.is_one_fold(data, signs) else min(self.largest_set, self.task_width(data, signs))
        )

    def fold(self, draws: int, p: float, span: slice, single: bool, crowded: bool = False) -> Fold:
        sets = self.starts, self.owners, self.factors, self.spans, self.running
        return Fold(draws, p, span.start, span.stop, *sets, single, crowded)


def gathering_cost(data: Data) -> int:
    """How many open sums it is worth to read scattered columns in memory order."""
    if data.n < GATHERED_ROWS or data.is_sparse or not data.by_rows:
        return 0
    return TASK_SUMS if data.n < TALL_ROWS else FOLD_SUMS


def sample_plans(
    kernel: Sets, plans: list[Plan], data: Data, signs: Signs, p: float, workers: int
) -> tuple[Floats, Floats]:
    """The dual norm of each signed sum, and the Hilbert-Schmidt norms, which the same pass yields."""
    if len(plans) > 1 and data.d * signs.per_round <= KEPT_COLUMNS:
        return _sample_keeping_columns(kernel, data, signs, p, workers)
    if isinstance(signs, RoundedSigns) and plans and is_worthwhile(signs, data):
        rounding = Rounding(signs, data, max(plan.longest_sum(data, signs) for plan in plans))
        sets = sum(plan.set_count for plan in plans)
        if rounding.is_promising(sets, _members(plans), p):
            if by_grams := _sample_by_grams(kernel, plans, data, signs, p, workers):
                return by_grams
            samples, hs = _sample(kernel, plans, data, signs, p, workers, True)
            signs.allowance += rounding.allowance(hs, p, largest(samples))
            return samples, hs
    return _sample(kernel, plans, data, signs, p, workers, False)


def largest(values: Floats) -> float:
    """values.max(), without the microseconds that it takes to start."""
    return float(values[values.argmax()])


def _members(plans: list[Plan]) -> int:
    return sum([len(plan.owners) for plan in plans])


def _sample_by_grams(
    kernel: Sets, plans: list[Plan], data: Data, signs: RoundedSigns, p: float, workers: int
) -> tuple[Floats, Floats] | None:
    """As `sample_plans`, or None if the sets' Gram matrices would be slower, or could leave the range."""
    sets, columns = sum(plan.set_count for plan in plans), sum(len(plan.columns) for plan in plans)
    if (
        data.is_sparse
        or plans[0].running is not None
        or not grams_pay(data.n, signs.per_round, p, sets, _members(plans), columns)
    ):
        return None
    norms = data.column_norms(workers)
    hs, extreme, top = kernel.norms(norms), max(plan.extreme for plan in plans), largest(norms)
    if not (
        fits_diagonals(False, extreme) and fits_data(False, extreme, data.n, _members(plans), top * top, largest(hs))
    ):
        return None
    signs.allowance += gram_allowance(hs, p, data.n, max(plan.largest_set for plan in plans))
    return norms_by_forms(kernel, len(hs), data, signs, p, workers), hs


def _sample(
    kernel: Sets, plans: list[Plan], data: Data, signs: Signs, p: float, workers: int, single: bool
) -> tuple[Floats, Floats]:
    extreme = max([1.0] + [plan.extreme for plan in plans])
    if fits_diagonals(single, extreme):
        samples, squares = _run(plans, None, data, signs, p, workers, single)
        hs = kernel.norms(np.sqrt(squares))
        if fits_data(single, extreme, data.n, max(_members(plans), 1), largest(squares), largest(hs)):
            if np.count_nonzero(squares) < data.d:
                data.require_finite(np.flatnonzero(squares == 0))
            return samples, hs
    if single and data.multipliers is not None:  # a column is scaled before it is multiplied, and could overflow
        return _sample(kernel, plans, data, signs, p, workers, False)
    # The squares left the range, or the data is not finite: bring every column to length 1.
    norms, hs = checked_norms(kernel, data, workers)
    scale, unit = reciprocal_power_of_two(norms), float(reciprocal_power_of_two(hs.max()))
    for index, plan in enumerate(plans := list(plans)):
        columns = np.repeat(plan.columns, np.diff(plan.starts))
        with np.errstate(over="ignore"):
            diagonals = np.where(norms[columns] > 0, plan.diagonals / scale[columns] * unit, 0)
        plans[index] = replace(plan, diagonals=diagonals)
    single = single and bool(hs.max() > MIN_SCALED_NORM)
    return _run(plans, scale, data, signs, p, workers, single)[0] / unit, hs


def checked_norms(kernel: Sets, data: Data, workers: int) -> tuple[Floats, Floats]:
    """The columns' norms and the Hilbert-Schmidt norms, if no draw can overflow."""
    norms = data.column_norms(workers)
    if not (hs := kernel.norms(norms)).max() < 1e308 / np.sqrt(data.n):
        raise data.too_large()
    return norms, hs


class Task(NamedTuple):
    round: int
    plan: Plan
    carried: Fold | None  # a fold that goes from each task to the next
    span: slice  # of the plan's columns
    piece: Data
    columns: Indices  # of the piece


def _run(
    plans: list[Plan], scale: Floats | None, data: Data, signs: Signs, p: float, workers: int, single: bool
) -> tuple[Floats, Floats]:
    """The draws, and the scaled columns' sums of squares."""
    draws = signs.per_round

    def tasks() -> Iterator[Task]:
        for round in range(signs.rounds):
            for plan in plans:
                whole = slice(0, len(plan.columns))
                carried = plan.fold(draws, p, whole, single, True) if plan.is_one_fold(data, signs) else None
                for piece in data.column_pieces(plan.columns, plan.task_width(data, signs)):
                    yield Task(round, plan, carried, *piece)

    def run(task: Task) -> tuple[Task, Fold, Floats]:
        round, plan, carried, span, piece, columns = task
        fold = carried or plan.fold(draws, p, span, single)
        scales = plan.ones[span] if scale is None else scale[plan.columns[span]]
        return task, fold, signs.feed(round, piece, columns, scales, fold, span.start)

    samples = np.zeros((signs.rounds, draws))
    squares = np.zeros(data.d)
    pool = Pool(draws, p)
    threads = 1 if workers == 1 or any(plan.is_one_fold(data, signs) for plan in plans) else workers
    for (round, plan, carried, span, _, _), fold, column_squares in ordered_map(run, tasks(), threads):
        if round == 0:
            squares[plan.columns[span]] = column_squares
        last = span.stop == len(plan.columns)
        if last or not carried:
            pool.add_fold(fold)
        if last and plan is plans[-1]:
            pool.take_norms(samples[round])
    return samples.ravel()[: signs.draws], squares


def signed_sums(data: Data, signs: Signs, round: int, scale: Floats, workers: int = 1) -> Floats:
    """One round of signed sums of the scaled columns, as (columns, draws)."""
    sums = np.empty((data.d, signs.per_round))

    def run(task: tuple[slice, Data, Indices]) -> None:
        span, piece, columns = task
        signs.feed(round, piece, columns, scale[span], sums[span], 0)

    for _ in ordered_map(run, data.column_pieces(np.arange(data.d), signs.task_width(data, data.d)), workers):
        pass
    return sums


def _sample_keeping_columns(kernel: Sets, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
    norms = data.column_norms(workers)
    if not norms.max() < 1e308 / np.sqrt(data.n):
        raise data.too_large()
    samples = np.empty((signs.rounds, signs.per_round))
    for round in range(signs.rounds):
        sums = signed_sums(data, signs, round, np.ones(data.d), workers)
        for draws in spans(signs.per_round, 256):
            kernel.dual_norms(Matrix(sums.T[draws]), p, samples[round, draws])
    return samples.ravel()[: signs.draws], kernel.norms(norms)
